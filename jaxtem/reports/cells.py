"""Each arm's mean outcome in each subgroup, with everything needed for the means' joint covariance.

The outcome model first gets an intercept for each cell (an arm within a subgroup), fitted together with the strata's
levels. The AIPW estimate then has weights that sum to one in every cell, so with no covariates it is the cell's plain
mean. And a subgroup that cuts through matched pairs keeps its whole effect, which the pairs' levels would halve.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..runtime import memory
from ..sampling import group_sums
from ..study.reading import Study


@dataclass(frozen=True, eq=False)
class Scored:
    """A study with its out-of-fold (row, arm) nuisances and AIPW scores, in the outcome's units."""

    study: Study
    propensity: np.ndarray
    means: np.ndarray
    scores: np.ndarray
    inverse: np.ndarray
    """Each row's weight within its own arm: its inverse propensity, after balancing."""
    members: np.ndarray
    """Each row's membership of the target population."""

    @property
    def residual(self) -> np.ndarray:
        """Each row's outcome less its own arm's prediction."""
        return self.study.y - self.means[np.arange(len(self.scores)), self.study.arm]


def _members(groups: np.ndarray, values: Any = 1.0) -> sparse.csr_array:
    """The (row, group) matrix with each row's value in its group's column."""
    return sparse.csr_array((np.broadcast_to(values, len(groups)), (np.arange(len(groups)), groups)))


def _averaging(groups: np.ndarray, weights: np.ndarray, count: int) -> sparse.csr_array:
    """The (group, row) matrix that takes weighted means."""
    totals = np.bincount(groups, weights, count)[groups]
    shares = weights / np.where(totals, totals, 1)
    return sparse.csr_array((shares, (groups, np.arange(len(groups)))), (count, len(groups)))


class Cells:
    """``subgroup`` numbers each row's, from zero.

    ``estimate`` is (subgroup, arm), and so is ``units``, the count of independent units whose outcome is known.
    """

    def __init__(self, scored: Scored, subgroup: np.ndarray) -> None:
        study, count = scored.study, subgroup.max() + 1
        self._study, self._subgroup, shape = study, subgroup, (count, study.n_arms)
        self._cell = cell = subgroup * study.n_arms + study.arm
        self._over_cell = _averaging(cell, study.weights * scored.inverse, count * study.n_arms)
        self._over_subgroup = _averaging(subgroup, study.weights * scored.members, count)

        residual, intercepts = scored.residual, self._over_cell @ scored.residual
        level, self._carry = np.zeros(len(cell)), sparse.eye_array(len(intercepts), format="csr")
        if study.strata is not None:
            level, intercepts = self._with_strata(study.strata, residual)
        self._residual = residual - level - intercepts[cell]
        self._fitted = scored.means + level[:, None] + intercepts.reshape(shape)[subgroup]
        self.estimate = self._over_subgroup @ self._fitted
        self._correlation = float(study.design.correlated_as(self._residual, study.weights).correlation)

        unit = study.design.to_rows(np.arange(study.design.count(len(cell))))
        self._in_unit = _members(unit)
        # (cell, unit): each independent unit's share of a cell's weight, which is its leverage there.
        self._leverage = self._over_cell @ self._in_unit
        self.units = np.diff(((self._over_cell * study.outcome.known).tocsr() @ self._in_unit).indptr).reshape(shape)
        self._inflation = (1 - self._leverage[cell, unit]).clip(min=1e-9) ** -0.5
        self._residual *= self._inflation
        if study.strata is not None:
            # A stratum's level absorbs some of each unit's noise, unless the stratum is itself the unit.
            over_stratum = _averaging(study.strata, study.weights, study.strata.max() + 1)
            share = (over_stratum @ self._in_unit)[study.strata, unit]
            self._residual /= np.sqrt(np.where(share > 1 - 1e-9, 1, 1 - share))

    def _with_strata(self, strata: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's stratum's level, and the cells' intercepts, that together leave no mean residual in either."""
        cells, in_stratum = self._over_cell.shape[0], _members(strata)
        memory.require(80 * cells**2, f"A table of {cells:,} subgroups and arms within strata", "Use fewer subgroups.")
        over_stratum = _averaging(strata, self._study.weights, strata.max() + 1)
        mix = over_stratum @ self._over_cell.T.sign()
        left = np.eye(cells) - (self._over_cell @ in_stratum @ mix).toarray()
        inverse = np.linalg.pinv(left, rtol=1e-8)
        intercepts = inverse @ (self._over_cell @ (residual - (over_stratum @ residual)[strata]))
        # An error in the intercepts reaches the estimates directly, through the levels, and through the residuals.
        through_levels = (self._over_subgroup @ in_stratum @ mix).toarray().repeat(self._study.n_arms, axis=0)
        self._carry = sparse.csr_array(np.eye(cells) + (np.eye(cells) - through_levels - left) @ inverse)
        return (over_stratum @ residual - mix @ intercepts)[strata], intercepts

    def covariance(self, slopes: np.ndarray) -> sparse.csr_array:
        """Of ``(slopes * estimate).sum(axis=1)``, between subgroups."""
        spread = ((self._fitted - self.estimate[self._subgroup]) * slopes[self._subgroup]).sum(axis=1)
        totals = sparse.vstack([self._over_cell * self._residual, self._over_subgroup * spread]) @ self._in_unit
        carried = _members(np.arange(slopes.size) // slopes.shape[1], slopes.ravel()).T @ self._carry
        combination = sparse.hstack([carried, sparse.eye_array(len(slopes))], format="csr")
        return combination @ (totals @ totals.T) @ combination.T

    def _noise(self, arms: list[int], inflation: Any) -> tuple[sparse.csr_array, list[sparse.csr_array]]:
        """A working model of each unit's covariance between subgroups: a diagonal, and a shared term for each arm."""
        weights = (self._over_cell * np.sqrt(inflation)).tocsr()
        each = [weights[arm :: self._study.n_arms] for arm in arms]
        diagonal = (1 - self._correlation) * (each[0].power(2) + each[1].power(2)) @ self._in_unit
        return diagonal, [self._correlation**0.5 * part @ self._in_unit for part in each if self._correlation]

    def freedom(self, arms: list[int]) -> np.ndarray:
        """Satterthwaite's degrees of freedom for each subgroup's difference between two arms."""
        plain, inflated = (
            sum((part.power(2) for part in shared), diagonal)
            for diagonal, shared in (self._noise(arms, np.ones(len(self._cell))), self._noise(arms, self._inflation))
        )
        return (plain.sum(axis=1) ** 2 / inflated.power(2).sum(axis=1).clip(min=1e-300)).clip(min=1)

    def joint_freedom(self, arms: list[int], contrasts: np.ndarray) -> float:
        """Of the Wishart distribution that is as variable as the covariance of these (contrast, subgroup) sums."""
        diagonal, shared = self._noise(arms, np.ones(len(self._cell)))
        total = sum(((part @ part.T).toarray() for part in shared), np.diag(diagonal.sum(axis=1)))
        metric = contrasts.T @ np.linalg.solve(contrasts @ total @ contrasts.T, contrasts)
        diagonal, shared = self._noise(arms, self._inflation)
        turned = [metric @ part for part in shared]
        products = [[(part * other).sum(axis=0) for other in turned] for part in shared]
        traces = metric.diagonal() @ diagonal + sum(row[at] for at, row in enumerate(products))
        squares = ((diagonal @ diagonal.T) * metric**2).sum() + np.square(products).sum()
        squares += 2 * sum((diagonal * other**2).sum() for other in turned)
        return len(contrasts) * (len(contrasts) + 1) / (traces @ traces + squares)

    def crude(self, y: np.ndarray) -> np.ndarray:
        """(subgroup, arm) means of the values that are not NaN, with sampling weights and no other adjustment."""
        weights = self.totals(self._study.weights * ~np.isnan(y))
        return self.totals(self._study.weights * np.nan_to_num(y)) / np.where(weights > 0, weights, np.nan)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """(subgroup, arm) sums of one value for each row."""
        return group_sums(values, self._cell, self.estimate.size).reshape(self.estimate.shape)
