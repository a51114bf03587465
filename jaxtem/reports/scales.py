"""The scales on which two arms' means are compared."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from ..study import options
from ..study.arms import Arms
from .averages import Means


class Scale(NamedTuple):
    """An effect is the difference of ``link(mean)`` between two arms, turned back by ``inverse``."""

    name: str
    link: Callable[[np.ndarray], np.ndarray]
    derivative: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    means: tuple[float, float]
    """The open range in which the link is defined."""

    def linearised(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The link and its slope at these means, for the delta method. Both are NaN outside its range."""
        inside = np.where((means > self.means[0]) & (means < self.means[1]), means, np.nan)
        return self.link(inside), self.derivative(inside) + 0 * inside

    def effects(self, means: Means, arms: Arms, versus: int, level: float) -> pd.DataFrame:
        """Each other arm against ``versus``, from the arms' ``means``."""
        linked, slope = self.linearised(means.estimate)
        unknown = np.flatnonzero(np.isnan(linked))
        covariance = np.nan_to_num(np.outer(slope, slope)) * means.covariance
        table = replace(means, estimate=np.nan_to_num(linked), covariance=covariance).effects(arms, versus, level)
        lost = [versus in unknown or arms.labels.index(arm) in unknown for arm in table.index]
        table.loc[lost, ["estimate", "se", "lower", "upper"]] = np.nan
        return self.reported(table)

    def reported(self, table: pd.DataFrame) -> pd.DataFrame:
        """With estimates and limits turned back. ``se`` stays on the link's scale, where the interval is symmetric."""
        with np.errstate(over="ignore"):
            names = table.columns.intersection(["estimate", "lower", "upper", "shrunk"])
            return table.assign(**{name: self.inverse(table[name].to_numpy()) for name in names})


SCALES = {
    "difference": Scale("difference", np.asarray, np.ones_like, np.asarray, (-np.inf, np.inf)),
    "ratio": Scale("ratio", np.log, np.reciprocal, np.exp, (0, np.inf)),
    "odds": Scale("odds", logit, lambda risk: 1 / (risk * (1 - risk)), np.exp, (0, 1)),
}


def read_scale(scale: str, binary: bool, means: np.ndarray) -> Scale:
    """``means`` are the arms' means over all rows."""
    options.one_of("scale", scale, SCALES)
    if scale == "odds" and not binary:
        raise ValueError("scale='odds' needs a binary outcome. Use scale='ratio' or 'difference'.")
    if scale == "ratio" and not binary and means.min() < 0:
        raise ValueError(
            f"scale='ratio' needs positive means, and an arm's mean is {means.min():.3g}. Use scale='difference'."
        )
    return SCALES[scale]
