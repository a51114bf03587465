"""Each arm's mean outcome in each subgroup, with everything needed for the means' joint covariance.

The outcome model first gets an intercept for each cell (an arm within a subgroup), fitted together with the strata's
levels. The AIPW estimate then has weights that sum to one in every cell, so with no covariates it is the cell's plain
mean. And a subgroup that cuts through matched pairs keeps its whole effect, which the pairs' levels would halve.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ..sampling import group_sums
from ..study.reading import Study


@dataclass(frozen=True, eq=False)
class Scored:
    """A study with its out-of-fold (row, arm) nuisances and AIPW scores, in the outcome's units."""

    study: Study
    propensity: np.ndarray
    means: np.ndarray
    scores: np.ndarray

    @property
    def own_propensity(self) -> np.ndarray:
        return self.propensity[np.arange(len(self.scores)), self.study.arm]

    @property
    def residual(self) -> np.ndarray:
        """Each row's outcome, as the scores have it, less its own arm's prediction."""
        return (self.scores - self.means)[np.arange(len(self.scores)), self.study.arm] * self.own_propensity


def _averaging(groups: np.ndarray, weights: np.ndarray, count: int) -> sparse.csr_array:
    """The (group, row) matrix that takes weighted means."""
    shares = weights / np.bincount(groups, weights, count)[groups]
    return sparse.csr_array((shares, (groups, np.arange(len(groups)))), (count, len(groups)))


class Cells:
    """``estimate`` and ``units`` are (subgroup, arm). ``subgroup`` numbers each row's, from zero."""

    def __init__(self, scored: Scored, subgroup: np.ndarray) -> None:
        study, count = scored.study, subgroup.max() + 1
        self._study, self._subgroup, shape = study, subgroup, (count, study.n_arms)
        self._cell = cell = subgroup * study.n_arms + study.arm
        self._over_cell = _averaging(cell, study.weights / scored.own_propensity, count * study.n_arms)
        self._over_subgroup = _averaging(subgroup, study.weights, count)

        residual, intercepts = scored.residual, self._over_cell @ scored.residual
        level, self._carry = np.zeros(len(cell)), np.eye(len(intercepts))
        if study.strata is not None:
            level, intercepts = self._with_strata(study.strata, residual)
        self._residual = residual - level - intercepts[cell]
        self._fitted = scored.means + level[:, None] + intercepts.reshape(shape)[subgroup]
        self.estimate = self._over_subgroup @ self._fitted

        unit = study.design.to_rows(np.arange(study.design.count(len(cell))))
        in_unit = sparse.csr_array((np.ones(len(cell)), (np.arange(len(cell)), unit)))
        # (cell, unit): each independent unit's share of a cell's weight, which is its leverage there.
        self._leverage = self._over_cell @ in_unit
        self.units = np.diff(self._leverage.indptr).reshape(shape)
        self._residual /= np.sqrt((1 - self._leverage[cell, unit]).clip(min=1e-9))
        if study.strata is not None:
            # A stratum's level absorbs some of each unit's noise, unless the stratum is itself the unit.
            share = (_averaging(study.strata, study.weights, study.strata.max() + 1) @ in_unit)[study.strata, unit]
            self._residual /= np.sqrt(np.where(share > 1 - 1e-9, 1, 1 - share))

    def _with_strata(self, strata: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's stratum's level, and the cells' intercepts, that together leave no mean residual in either."""
        rows, (cells, arms) = np.arange(len(strata)), (len(self._carry), self._study.n_arms)
        over_stratum = _averaging(strata, self._study.weights, strata.max() + 1)
        in_stratum = sparse.csr_array((np.ones(len(rows)), (rows, strata)))
        mix = over_stratum @ sparse.csr_array((np.ones(len(rows)), (rows, self._cell)), (len(rows), cells))
        left = np.eye(cells) - (self._over_cell @ in_stratum @ mix).toarray()
        inverse = np.linalg.pinv(left, rtol=1e-8)
        intercepts = inverse @ (self._over_cell @ (residual - (over_stratum @ residual)[strata]))
        # An error in the intercepts reaches the estimates directly, through the levels, and through the residuals.
        through_levels = (self._over_subgroup @ in_stratum @ mix).toarray().repeat(arms, axis=0)
        self._carry += (np.eye(cells) - through_levels - left) @ inverse
        return (over_stratum @ residual - mix @ intercepts)[strata], intercepts

    def covariance(self, slopes: np.ndarray) -> np.ndarray:
        """Of ``(slopes * estimate).sum(axis=1)``, between subgroups."""
        rows, count = np.arange(len(self._cell)), len(slopes)
        carried = (slopes.reshape(-1, 1) * self._carry).reshape(count, self._study.n_arms, -1).sum(axis=1)
        influence = carried.T[self._cell] * (self._over_cell.sum(axis=0) * self._residual)[:, None]
        spread = ((self._fitted - self.estimate[self._subgroup]) * slopes[self._subgroup]).sum(axis=1)
        influence[rows, self._subgroup] += self._over_subgroup.sum(axis=0) * spread
        totals = self._study.design.by_unit(influence)
        return totals.T @ totals

    def freedom(self, arms: list[int], contrasts: np.ndarray) -> float:
        """The degrees of freedom of the covariance of (contrast, subgroup) combinations of these arms' difference.

        It is Satterthwaite's approximation in the form of Tipton and Pustejovsky (2015), from the weights alone.
        """
        count, rank = len(self.estimate), len(contrasts)
        squares = self._leverage.power(2)
        noisy = squares.copy()
        noisy.data /= np.sqrt((1 - np.sqrt(squares.data)).clip(min=1e-9))
        both = sparse.kron(sparse.eye_array(count), np.isin(np.arange(self._study.n_arms), arms)[None] * 1.0)
        variances, noisy = both @ squares.sum(axis=1), both @ noisy
        inverse = contrasts.T @ np.linalg.solve(contrasts * variances @ contrasts.T, contrasts)
        moments = (noisy @ noisy.T).toarray()
        return rank * (rank + 1) / (moments * (np.outer(*[inverse.diagonal()] * 2) + inverse**2)).sum()

    @cached_property
    def crude(self) -> np.ndarray:
        """(subgroup, arm) means of the outcome, with sampling weights and no other adjustment."""
        weights = self.totals(self._study.weights)
        return self.totals(self._study.weights * self._study.y) / np.where(weights > 0, weights, np.nan)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """(subgroup, arm) sums of one value for each row."""
        return group_sums(values, self._cell, self.estimate.size).reshape(self.estimate.shape)
