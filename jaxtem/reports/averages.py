"""Doubly robust scores, and their means with standard errors."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ..recipes.balancing import Scores
from ..recipes.nuisances import Nuisances
from ..sampling import group_sums
from ..study.arms import Arms
from ..study.reading import Study

# A unit's residual is scaled up for its leverage, as far as this.
MOST_LEVERAGE = 0.75


def aipw_scores(nuisances: Nuisances) -> np.ndarray:
    """(row, arm) scores in the user's units. A column's mean estimates the outcome if everyone had that arm."""
    return nuisances.scores().scores[0]


def _leverage(study: Study, rows: np.ndarray | slice) -> tuple[np.ndarray | None, np.ndarray, float]:
    """These rows' units, each unit's leverage on the arms' means, and Satterthwaite's degrees of freedom."""
    design, weights = study.design, study.weights[rows]
    units = None if design.units is None else pd.factorize(design.units.code[rows])[0]
    in_arms = group_sums(weights[:, None] * (study.arm[rows, None] == np.arange(study.n_arms)), units)
    shares = in_arms / in_arms.sum(axis=0).clip(min=1e-300)
    overall, leverage = in_arms.sum(axis=1) / weights.sum(), shares.max(axis=1)
    if design.strata is not None:
        # A stratum's level absorbs some of each unit's noise, unless the stratum is itself the unit.
        in_stratum = group_sums(weights / design.strata.totals(study.weights)[design.strata.code[rows]], units)
        whole = in_stratum > 1 - 1e-6
        leverage = np.where(whole, overall, leverage + (in_stratum - overall).clip(min=0))
        shares = np.where(whole[:, None], overall[:, None], shares)
    variances = (shares**2).sum(axis=1)
    return units, leverage.clip(max=MOST_LEVERAGE), max(variances.sum() ** 2 / (variances**2).sum() - 1, 1)


@dataclass(frozen=True, eq=False)
class Means:
    """Weighted means of some columns of scores, with their covariance over the design's units."""

    estimate: np.ndarray
    covariance: np.ndarray
    freedom: float

    @classmethod
    def of(cls, scores: np.ndarray, study: Study, rows: np.ndarray | slice = slice(None)) -> "Means":
        """``scores`` belong to these ``rows`` of the study."""
        weights = study.weights[rows] / study.weights[rows].sum()
        estimate = weights @ scores
        units, leverage, freedom = _leverage(study, rows)
        if len(leverage) < 2:
            return cls(estimate, np.full((len(estimate),) * 2, np.nan), 1)
        influence = group_sums((scores - estimate) * weights[:, None], units) / np.sqrt(1 - leverage)[:, None]
        # When a few units carry the variance, as large weights or bills do, it is known no better than from those few.
        sizes = (influence**2).sum(axis=1) if len(estimate) == 1 else influence.var(axis=1)
        excess = (sizes**2).sum() / max(sizes.sum() ** 2, 1e-300) - 3 / (freedom + 1)
        return cls(estimate, influence.T @ influence, 1 / (1 / freedom + max(excess, 0) / 2))

    @classmethod
    def by_population(cls, found: Scores, study: Study) -> list["Means"]:
        """With the outcome model's uncertainty where it extrapolates."""
        means = [cls.of(scores, study) for scores in found.scores]
        extra = map(np.diag, found.extrapolation)
        return [replace(each, covariance=each.covariance + more) for each, more in zip(means, extra, strict=True)]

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
