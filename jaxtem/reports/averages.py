"""Doubly robust scores, and their means with standard errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ..recipes.nuisances import Nuisances
from ..sampling import group_sums
from ..study.arms import Arms
from ..study.reading import Study


def aipw_scores(nuisances: Nuisances, means: np.ndarray) -> np.ndarray:
    """(row, arm) scores in the user's units. A column's mean estimates the outcome if everyone had that arm."""
    own = np.arange(len(means)), nuisances.study.arm
    scores = means.copy()
    scores[own] += (nuisances.base.target - means[own]) / nuisances.propensity[own]
    return nuisances.centre + nuisances.scale * scores


@dataclass(frozen=True, eq=False)
class Means:
    """Weighted means of some columns of scores, with their cluster-robust covariance."""

    estimate: np.ndarray
    covariance: np.ndarray
    freedom: int

    @classmethod
    def of(cls, scores: np.ndarray, study: Study, rows: np.ndarray | slice = slice(None)) -> "Means":
        """``scores`` belong to these ``rows`` of the study."""
        weights = study.weights[rows] / study.weights[rows].sum()
        estimate = weights @ scores
        clusters = None if study.clusters is None else pd.factorize(study.clusters[rows])[0]
        influence = group_sums((scores - estimate) * weights[:, None], clusters)
        if len(influence) < 2:
            return cls(estimate, np.full((len(estimate),) * 2, np.nan), 1)
        # Each stratum's own mean was taken out of the residuals, which costs a degree of freedom.
        share = (
            1 / len(influence)
            if study.strata is None
            else max((study.strata.max() + 1) / len(study.y), 1 / len(influence))
        )
        return cls(estimate, influence.T @ influence / (1 - min(share, 0.5)), len(influence) - 1)

    def along(self, directions: np.ndarray, level: float) -> pd.DataFrame:
        """``estimate``, ``se``, ``lower`` and ``upper`` for each row of ``directions``."""
        estimate = directions @ self.estimate
        se = np.sqrt(np.einsum("ai,ij,aj->a", directions, self.covariance, directions).clip(min=0))
        reach = stdtrit(self.freedom, 0.5 + level / 2) * se
        return pd.DataFrame({"estimate": estimate, "se": se, "lower": estimate - reach, "upper": estimate + reach})

    def effects(self, arms: Arms, versus: int, level: float) -> pd.DataFrame:
        """Each other arm against ``versus``."""
        others, unit = [code for code in arms.order if code != versus], np.eye(len(arms.labels))
        frame = self.along(unit[others] - unit[versus], level)
        frame.insert(0, "versus", arms.labels[versus])
        return frame.set_index(pd.Index([arms.labels[code] for code in others], name="arm"))
