"""Kaplan-Meier curves, weighted so that the arms are alike and censoring does not depend on the covariates."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..sampling import group_sums
from ..study.outcome import Followed
from ..study.subgroups import read_factors
from ..study.survival import Censored, Survival
from .cells import Scored

# Beyond this many distinct event times, a curve's times are rounded up to their quantiles.
MOST_TIMES = 512


def _curve(
    y: Survival, weights: np.ndarray, followed: Followed, units: np.ndarray | None, level: float
) -> pd.DataFrame:
    """The limits are on the log-log scale, from each unit's influence with the weights taken as known."""
    failed = y.event & (y.time <= y.horizon)
    times, time = np.unique(y.time[failed]), y.time
    if len(times) > MOST_TIMES:
        times = np.unique(np.quantile(time[time <= times[-1]], np.linspace(0, 1, MOST_TIMES), method="lower"))
        time = np.append(times, np.inf)[np.searchsorted(times, time)]
    hazards, errors, influence = np.zeros(len(times)), np.zeros(len(times)), np.zeros(len(time))
    for at, step in enumerate(np.searchsorted(followed.grid, times)):
        exposed, ends = weights * (time >= times[at]), failed & (time == times[at])
        exposed = exposed / followed.chances[step - 1] if step else exposed
        hazards[at] = exposed @ ends / max(exposed.sum(), 1e-300)
        influence += exposed * (ends - hazards[at]) / max(exposed @ ~ends, 1e-9)
        errors[at] = np.linalg.norm(group_sums(influence, units))
    curve = np.cumprod(1 - hazards.clip(max=1))
    reach = np.exp((ndtri(0.5 + level / 2) * errors / -np.log(curve.clip(1e-300, 1 - 1e-12))).clip(max=30))
    steps = np.vstack([np.ones(3), np.column_stack([curve, curve**reach, curve ** (1 / reach)])])
    table = pd.DataFrame(np.vstack([steps, steps[-1]]), columns=["estimate", "lower", "upper"])
    table.insert(0, "time", [0, *times, min(y.horizon, y.time.max())])
    return table


class SurvivalCurves:
    """``curves`` maps each level of ``by`` and arm to a frame of ``time``, ``estimate``, ``lower`` and ``upper``."""

    def __init__(self, scored: Scored, followed: Followed | None, by: Any, level: float) -> None:
        study = scored.study
        if not isinstance(study.outcome, Censored):
            raise ValueError("Survival curves need a model that was fitted with y=Survival(time, event, horizon).")
        y, factors = study.outcome.given, read_factors(study, by)[1]
        if len(factors) > 1:
            raise ValueError(f"by names {len(factors)} covariates. Give one, or a series that crosses them.")
        grid, chances = followed or (np.array([y.horizon]), np.ones((1, len(y))))
        weights, units = study.weights * scored.inverse.clip(min=0), study.design.units
        self.name, self.horizon, self.by = y.name, y.horizon, None if by is None else factors[0].name
        self.curves: dict[tuple, pd.DataFrame] = {}
        self._times: dict[tuple, np.ndarray] = {}
        for code, label in enumerate(factors[0].cat.categories):
            for arm in study.arms.order:
                if len(rows := np.flatnonzero((factors[0].cat.codes == code) & (study.arm == arm))):
                    key, own = (label, study.arms.labels[arm]), Followed(grid, chances[:, rows])
                    codes = None if units is None else pd.factorize(units.code[rows])[0]
                    self.curves[key], self._times[key] = _curve(y[rows], weights[rows], own, codes, level), y.time[rows]

    def at_risk(self, times: np.ndarray) -> dict[tuple, np.ndarray]:
        """The rows that are still followed and event-free just before each time."""
        return {key: len(own) - np.searchsorted(np.sort(own), times) for key, own in self._times.items()}
