"""An effect planted in a real table, for planning a trial."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from ..study import frames, options
from ..study.survival import MEASURES
from .base import Sampler
from .times import dropout, observe


def planted(
    table: Any,
    n: int,
    effect: Callable,
    *,
    main_effect: Callable | None = None,
    noise: float = 1.0,
    share: float = 0.5,
    modifiers: tuple | None = None,
    outcome: str = "continuous",
    horizon: float = 1.0,
    censoring: float = 0.2,
    measure: str = "rmst",
) -> Sampler:
    """A two-arm trial on ``n`` rows drawn with replacement from a real table, for planning a trial's size.

    Each row has the index ``main_effect + (arm - 1/2) effect``. A sample's own ``effect`` is always the true
    difference in means, which is what jaxtem estimates.

    Parameters
    ----------
    table, effect, main_effect : the covariates, and two functions of its drawn rows.
    noise : the errors' standard deviation, for a continuous outcome.
    share : the chance of arm 1.
    modifiers : the columns that a selector should find.
    outcome : ``"continuous"``, whose mean is the index. ``"binary"``, whose log odds it is, so that ``effect`` is the
        log odds ratio. Or ``"survival"``, an exponential time with mean ``horizon * exp(index)``, so that ``effect`` is
        minus the log hazard ratio.
    horizon, measure, censoring : as in ``Survival``, and each row's chance of dropping out before the horizon.
    """
    from scipy.stats import expon

    options.between("share", share, 0, 1)
    options.one_of("outcome", outcome, ("continuous", "binary", "survival"))
    options.between("horizon", horizon, 0, np.inf)
    options.between("censoring", censoring, 0, 1, "[)")
    options.one_of("measure", measure, MEASURES)
    table = frames.to_pandas(table)
    table = table if isinstance(table, pd.DataFrame) else np.asarray(table)
    for name, function in {"effect": effect, "main_effect": main_effect}.items():
        if function and (count := np.count_nonzero(~np.isfinite(np.asarray(function(table), float)))):
            raise ValueError(f"{name} is missing or infinite for {count} rows of the table. Fill or drop their gaps.")

    def draw(rng: np.random.Generator, n: int) -> tuple:
        rows = rng.integers(len(table), size=n)
        X = table.iloc[rows].reset_index(drop=True) if isinstance(table, pd.DataFrame) else table[rows]
        treatment, tau = rng.binomial(1, share, n), np.broadcast_to(np.asarray(effect(X), float), n)
        main = np.asarray(main_effect(X), float) if main_effect else 0

        def index(arm: Any) -> np.ndarray:
            return main + (arm - 0.5) * tau

        if outcome == "continuous":
            return X, index(treatment) + noise * rng.normal(size=n), treatment, tau
        if outcome == "binary":
            return X, rng.binomial(1, expit(index(treatment))), treatment, expit(index(1)) - expit(index(0))
        leaves = dropout(rng, n, censoring, horizon)
        y, truth = observe(
            rng, lambda arm: expon(scale=horizon * np.exp(index(arm))), treatment, leaves, horizon, measure
        )
        return X, y, treatment, truth

    return Sampler(n, draw, modifiers=modifiers)
