"""A quick, liberal search for the covariates worth modelling, when there are too many to model them all."""

from typing import NamedTuple

import numpy as np

from ..kernels import scores
from ..kernels.design import Design
from ..kernels.projection import Problem
from ..runtime import memory
from ..task import robust_scale
from .candidates import Candidates

# Leaving out a real covariate costs far more than taking in a false one.
FALSE_SHARE = 0.3
POOL, MOST_CHOSEN = 128, 64
# Among this many covariates only strong effects can be found, and a parabola shows those at half the cost.
QUADRATIC_BEYOND = 4096


class Evidence(NamedTuple):
    """A chi-square statistic and its degrees of freedom for each covariate."""

    statistic: np.ndarray
    freedom: np.ndarray

    @property
    def log_p_values(self) -> np.ndarray:
        return scores.log_p_value(np.asarray(self.statistic, float), np.asarray(self.freedom, float))

    @property
    def p_values(self) -> np.ndarray:
        return np.exp(self.log_p_values)

    def strongest(self, count: int) -> np.ndarray:
        """Wilson and Hilferty's normal scores order covariates as p-values would, and never underflow."""
        freedom = np.maximum(self.freedom, 1)
        normal = (np.cbrt(self.statistic / freedom) - 1 + 2 / (9 * freedom)) * np.sqrt(freedom)
        weakness = np.where(self.freedom > 0, -normal, np.inf).astype(np.float32)
        bar = np.partition(weakness, count)[count] if count < len(weakness) else np.inf
        best = np.flatnonzero((weakness <= bar) & (self.freedom > 0))
        return best[np.argsort(weakness[best], kind="stable")][:count]

    def take(self, covariates: np.ndarray) -> "Evidence":
        return Evidence(self.statistic[covariates], self.freedom[covariates])


def tamed(target: np.ndarray) -> np.ndarray:
    """The target as one column, with its tails pulled in so that outliers do not steer a search."""
    centred = target - np.median(target)
    limit = 3 * max(robust_scale(centred), 0.25 * centred.std())
    return centred.clip(-limit, limit)[:, None]


class Search:
    """One pass over the covariates, which asks how each explains several sets of targets (row, column)."""

    def __init__(
        self, candidates: Candidates, target_sets: list[np.ndarray], multipliers: np.ndarray, weights: np.ndarray
    ) -> None:
        self._candidates, self._multipliers, self._weights = candidates, multipliers, weights
        self._root = np.sqrt(weights / weights.sum())[:, None]
        shares, none = (weights / weights.sum()).astype(np.float32), np.float32(0)
        problem = Problem(shares, multipliers.T.astype(np.float32), shares, Design(correlation=none), none, np.int32(0))
        self._shares = problem.noise_shares
        span = np.linalg.qr(multipliers * self._root)[0]
        self._targets = []
        for targets in target_sets:
            targets = targets * self._root
            targets = targets - span @ (span.T @ targets)
            variances, axes = np.linalg.eigh(self._noise(targets))
            self._targets.append(targets @ axes / np.sqrt(variances.clip(min=1e-20)))

        probes = np.hstack(self._targets)
        expansion = {"df": min(2, candidates.df)} if candidates.count > QUADRATIC_BEYOND else None
        results = candidates.scored(problem, span, probes, probes.shape[1], label="Scanning", expansion=expansion)
        ends = np.cumsum([targets.shape[1] for targets in self._targets])[:-1]
        rank = candidates.collect(results, 1)
        parts = np.split(candidates.collect(results, 0), ends, axis=1)
        self.evidence = [Evidence(part.sum(axis=1), rank * part.shape[1]) for part in parts]

    def _noise(self, rooted: np.ndarray) -> np.ndarray:
        """The null covariance of a unit block's product with these root-weighted targets."""
        return (rooted.T * self._shares) @ rooted

    def choose(self, which: int = 0) -> np.ndarray:
        """Forward selection among the strongest covariates, with a threshold that relaxes as it goes."""
        candidates, evidence, residual = self._candidates, self.evidence[which], self._targets[which]
        room = 4 * memory.chunk_rows(candidates.n * candidates.df * self._multipliers.shape[1])
        pool = evidence.strongest(min(POOL, max(room, 24)))
        blocks = [block.values for block in candidates.blocks(pool, self._multipliers, self._weights).values()]
        if not blocks:
            return pool
        owner = np.repeat(np.arange(len(pool)), [len(block) for block in blocks])
        design = np.vstack(blocks)
        design *= self._root.T.astype(np.float32)
        freedom = np.bincount(owner, minlength=len(pool)) * residual.shape[1]
        span, residual = design[:0], residual.astype(np.float32)
        chosen: list[int] = []
        size = np.count_nonzero(self._weights)
        while len(chosen) < MOST_CHOSEN and len(span) < size / 3:
            noise = np.trace(self._noise(residual)) / residual.shape[1] * size / (size - len(span))
            current = Evidence(
                np.bincount(owner, ((design @ residual) ** 2).sum(axis=1), len(pool)) / (noise + 1e-9), freedom
            )
            best = current.strongest(1)
            if not len(best) or current.p_values[best[0]] > FALSE_SHARE * (len(chosen) + 1) / candidates.count:
                break
            block = design[owner == best[0]]
            block = block - (block @ span.T) @ span
            variances, axes = np.linalg.eigh(block @ block.T)
            block = (axes[:, variances > 1e-3] / np.sqrt(variances[variances > 1e-3])).T @ block
            span, residual = np.vstack([span, block]), residual - block.T @ (block @ residual)
            freedom[best[0]] = 0
            chosen.append(pool[best[0]])
        return np.array(chosen, int)
