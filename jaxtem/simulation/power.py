"""The least number of rows that gives a trial its power, by simulation."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from ..estimators.selector import ModifierSelector
from ..sampling import generator
from ..study import options
from .runs import simulate

AIMS = ("modifiers", "heterogeneity", "average")
# The search doubles or halves n from the first size, with this many replicates at each, and stays above the least.
FIRST_SIZE, LEAST_SIZE, PILOT = 200, 20, 20
# It then spends its replicates in this many rounds, by turns this factor below and above its estimate.
ROUNDS, SPREAD = 12, 1.2
# A size counts in the power curve with a normal weight of this width in log n, so the curve need only fit locally.
WINDOW = 0.6
# A weak prior on the slope of the power's log odds in log n keeps the first estimates finite.
SLOPE, SLOPE_SD = 2.5, 3.0


class SampleSize(int):
    """A number of rows, ``n``, with its 95% Monte Carlo limits ``lower`` and ``upper``.

    ``runs`` is a frame by size of the ``replicates``, the ``errors`` among them and the ``power`` that was seen.
    """

    lower: int
    upper: int
    runs: pd.DataFrame

    @classmethod
    def of(cls, sizes: np.ndarray, runs: pd.DataFrame) -> Self:
        lower, n, upper = np.ceil(sizes.round(6)).astype(int).tolist()
        size = cls(n)
        size.lower, size.upper, size.runs = lower, upper, runs
        return size

    @property
    def n(self) -> int:
        return int(self)

    @property
    def interval(self) -> tuple[int, int]:
        return self.lower, self.upper

    def __repr__(self) -> str:
        return f"SampleSize(n={self.n}, lower={self.lower}, upper={self.upper})"

    def __str__(self) -> str:
        return str(self.n)


def _success(aim: Any, model: Any, design: Any, level: float) -> Callable:
    """As a metric of ``simulate``."""
    modifiers, selects = set(getattr(design, "modifiers", None) or ()), isinstance(model, ModifierSelector)
    if callable(aim):
        return aim
    aim = aim or (("modifiers" if modifiers else "heterogeneity") if selects else "average")
    options.one_of("aim", aim, AIMS, "a function of (model, data, test)")
    if not (hasattr(model, "average_effects") if aim == "average" else selects):
        raise ValueError(
            f"aim={aim!r} needs {'RobustCATE or ' * (aim == 'average')}a ModifierSelector, not "
            f"{type(model).__name__}. For another model, pass a function of (model, data, test) as aim."
        )
    if aim == "modifiers" and not modifiers:
        raise ValueError("aim='modifiers' needs a design that lists them, as designs.planted(..., modifiers=) does.")

    def succeeds(model: Any, data: Any, test: Any) -> bool:
        if aim == "average":
            return bool(model.average_effects(level=level).eval("lower > 0 or upper < 0").any())
        return modifiers <= set(model.selected_) if aim == "modifiers" else model.heterogeneity_pvalue_ <= model.alpha

    return succeeds


def _crossing(runs: pd.DataFrame, power: float, guess: float) -> tuple[float, float]:
    """The log size at which a logistic curve through the runs near ``guess`` has this power, and its standard error."""
    sizes, counts, seen = np.log(runs.index.to_numpy(float)), runs["replicates"].to_numpy(), runs["power"].to_numpy()
    prior, coef = np.diag([1e-3, SLOPE_SD**-2]), np.array([logit(power), SLOPE])
    for _ in range(50):
        terms = np.column_stack([np.ones(len(sizes)), sizes - guess])
        window, fitted = np.exp(-0.5 * (terms[:, 1] / WINDOW) ** 2), expit(terms @ coef)
        information = terms.T * (window * counts * fitted * (1 - fitted))
        inverse = np.linalg.inv(information @ terms + prior)
        coef += (inverse @ (terms.T @ (window * counts * (seen - fitted)) - prior @ (coef - [0, SLOPE]))).clip(-1, 1)
        coef[1] = max(coef[1], 0.1)
        moved = np.clip(guess + (logit(power) - coef[0]) / coef[1], sizes.min() - WINDOW, sizes.max() + WINDOW)
        coef[0], guess = coef[0] + coef[1] * (moved - guess), moved
    return guess, np.sqrt(inverse[0] @ (information * window) @ terms @ inverse[0]) / coef[1]


def sample_size(
    design: Callable[[int], Any],
    model: Any,
    power: float = 0.8,
    *,
    aim: str | Callable | None = None,
    level: float = 0.95,
    replicates: int = 720,
    most: int = 100_000,
    random_state: int | None = 0,
    n_jobs: int = 1,
    progress: bool | str = "auto",
) -> SampleSize:
    """The least number of rows at which ``model`` achieves its aim with probability ``power``.

    The result is an integer with the Monte Carlo limits ``lower`` and ``upper``. A fit that raises counts as a failure.

    Parameters
    ----------
    design : a function from n to a design, such as ``lambda n: designs.planted(table, n, effect)``.
    aim : ``"modifiers"``, to select all that the design lists; ``"heterogeneity"``, to reject at the selector's alpha
        that the effect is constant; ``"average"``, for an arm's average effect to have an interval without zero; or a
        function of ``(model, data, test)`` that returns whether a trial succeeded. By default it is the first of the
        three that the model and the design allow.
    replicates : how many trials are simulated near the answer. The default gives the power to about 1.5 points.
    most, n_jobs : the largest size to try, and the worker processes of ``simulate``.
    """
    options.between("power", power, 0, 1)
    options.between("level", level, 0, 1)
    options.whole("replicates", replicates, ROUNDS)
    options.whole("most", most, LEAST_SIZE)
    if not callable(design):
        raise TypeError("design must be a function from n to a design, such as lambda n: designs.outliers(n).")
    rng, n = generator(options.check_run(random_state, progress), "sample size"), min(FIRST_SIZE, most)
    metrics, trials = {"success": _success(aim, model, design(n), level)}, []

    def run(n: int, count: int) -> float:
        seed = int(rng.integers(2**31))
        found = simulate(
            design(n), model, replicates=count, metrics=metrics, random_state=seed, n_jobs=n_jobs, progress=progress
        )
        if len(found) < count:
            raise KeyboardInterrupt
        if found["error"].notna().all() and n >= min(8 * FIRST_SIZE, most):
            raise ValueError(f"Every trial of {n} rows failed. The first raised {found['error'].iloc[0]}")
        trials.append(found.assign(n=n, success=found["success"].astype(float).fillna(0) != 0))
        return trials[-1]["success"].mean()

    def runs() -> pd.DataFrame:
        columns = {"replicates": ("success", "size"), "errors": ("error", "count"), "power": ("success", "mean")}
        return pd.concat(trials).groupby("n").agg(**columns)

    enough = first = run(n, PILOT) >= power
    while enough == first and n != (LEAST_SIZE if first else most):
        n = max(n // 2, LEAST_SIZE) if first else min(2 * n, most)
        enough = run(n, PILOT) >= power
    estimate, error = _crossing(runs(), power, np.log(n))
    for turn in range(ROUNDS):
        if estimate - 2 * error > np.log(most):
            break
        size = np.clip(np.exp(estimate) * SPREAD ** (-1) ** turn, LEAST_SIZE, most)
        run(round(size), (replicates + turn) // ROUNDS)
        estimate, error = _crossing(runs(), power, estimate)
        if size == most and estimate > np.log(most * SPREAD):
            break
    if estimate > np.log(most):
        raise ValueError(
            f"The power is {runs()['power'].iloc[-1]:.0%} at {runs().index[-1]:,} rows, short of {power:.0%}. Check "
            "that the design has the effect that aim asks for, or raise most=."
        )
    return SampleSize.of(np.exp(estimate + ndtri([0.025, 0.5, 0.975]) * error).clip(min=LEAST_SIZE), runs())
