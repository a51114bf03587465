"""Designs that end in a censored time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from ..study import options
from ..study.survival import MEASURES, Survival
from .base import Sampler

# A restricted mean is the midpoint rule on the survival curve. It is exact for whole times if the horizon divides 120.
_MIDPOINTS = (np.arange(120).reshape(6, 20, 1) + 0.5) / 120
# Each scenario's horizon for the restricted mean, and for the chance of survival.
_HORIZONS = {1: (1.5, 0.8), 2: (2, 1.2), 3: (15, 10), 4: (3, 2)}


def observe(
    rng: np.random.Generator, times: Callable, arm: np.ndarray, leaves: np.ndarray, horizon: float, measure: str
) -> tuple[Survival, np.ndarray]:
    """The outcome of rows that are censored at ``leaves``, and their true effects.

    ``times(arm)`` is the rows' event times' distribution, as one of SciPy's.
    """
    time, control, treated = times(arm).rvs(len(arm), random_state=rng), times(0), times(1)
    if measure == "survival":
        effect = treated.sf(horizon) - control.sf(horizon)
    else:
        effect = (
            horizon * sum((treated.sf(t) - control.sf(t)).sum(axis=0) for t in horizon * _MIDPOINTS) / _MIDPOINTS.size
        )
    return Survival(np.minimum(time, leaves), time <= leaves, horizon, measure), effect


def dropout(rng: np.random.Generator, n: int, share: float, horizon: float) -> np.ndarray:
    """Exponential times, of which ``share`` come before the horizon."""
    return horizon * rng.exponential(size=n) / max(-np.log1p(-share), 1e-30)


def crossing_hazards(n: int, p: int = 10, censoring: float = 0.3, measure: str = "rmst") -> Sampler:
    """A confounded study up to time 1, whose treatment raises the early hazard and lowers the late one.

    The hazard is curved in column 1, and column 2 changes its ratio. Censoring depends on column 0 and on the arm;
    ``censoring`` is a typical row's chance of dropping out before the horizon.
    """
    from scipy.stats import weibull_min

    options.whole("p", p, 3)
    options.between("censoring", censoring, 0, 1, "[)")
    options.one_of("measure", measure, MEASURES)

    def draw(rng: np.random.Generator, n: int) -> tuple:
        X = rng.normal(size=(n, p))
        arm, risk = rng.binomial(1, expit(0.5 * X[:, 0])), 0.7 * X[:, 0] + 0.6 * np.cos(2 * X[:, 1])

        def times(arm: Any) -> Any:
            shape = 1.6 - 0.9 * arm
            return weibull_min(shape, scale=np.exp((arm * (0.6 + 0.6 * X[:, 2]) - risk) / shape))

        leaves = dropout(rng, n, censoring, 1) / np.exp(0.6 * X[:, 0] + 0.9 * (arm - 0.5))
        y, effect = observe(rng, times, arm, leaves, 1, measure)
        return X, y, arm, effect

    return Sampler(n, draw, modifiers=(0, 1, 2))


def censored_times(n: int, p: int = 15, scenario: int = 1, measure: str = "rmst") -> Sampler:
    """The designs ``type1`` to ``type4`` of grf's ``generate_causal_survival_data``, by ``scenario``.

    Times are log-normal in 1, Weibull in 2, and Poisson in 3 and 4. ``measure`` is as in ``Survival``.
    """
    from scipy import stats

    options.whole("p", p, 3)
    options.whole("scenario", scenario, 1, 4)
    options.one_of("measure", measure, MEASURES)

    def draw(rng: np.random.Generator, n: int) -> tuple:
        X = rng.random((n, p))
        (a, b, c), low, root = X[:, :3].T, X[:, 0] < 0.5, np.sqrt(X[:, 1])
        arm = rng.binomial(1, expit(a) * expit(b) if scenario == 4 else 0.25 + 5 * a * (1 - a) ** 3)

        def times(arm: Any) -> Any:
            if scenario == 1:
                effect = 0.7 - 0.4 * low - 0.4 * root
                return stats.lognorm(1, scale=np.exp(-1.85 - 0.8 * low + 0.7 * root + 0.2 * c + effect * arm))
            if scenario == 2:
                return stats.weibull_min(0.5, scale=np.exp(-2 * (a + (b - 0.5) * arm)))
            if scenario == 3:
                return stats.poisson(b**2 + c + 6 + 2 * (a**0.5 - 0.3) * arm)
            return stats.poisson(b + c + (a - 0.3).clip(min=0) * arm)

        if scenario == 1:
            rate = np.exp(-1.75 - 0.5 * root + 0.2 * c + (1.15 + 0.5 * low - 0.3 * root) * arm)
            leaves = np.sqrt(rng.exponential(size=n) / rate)
        elif scenario == 2:
            leaves = 3 * rng.random(n)
        else:
            leaves = rng.poisson((12 if scenario == 3 else 1) + np.logaddexp(0, c)).astype(float)
        y, effect = observe(rng, times, arm, leaves, _HORIZONS[scenario][MEASURES.index(measure)], measure)
        return X, y, arm, effect

    return Sampler(n, draw, modifiers=(0, 1) if scenario == 2 else (0, 1, 2))
