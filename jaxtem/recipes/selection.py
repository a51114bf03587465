"""Calibrated selection: stop when no covariate beats the best that noise would produce."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..blocks.candidates import Block, Candidates
from ..blocks.projection import Projection
from ..blocks.search import Evidence
from ..kernels import scores
from ..runtime import lanes, memory
from ..task import Task

# Mammen's two-point multipliers, with the chance of the lower rounded so that a random byte draws one.
_LOW_BYTES = 185
_HIGH = (_LOW_BYTES / (256 - _LOW_BYTES)) ** 0.5
_LOW = -1 / _HIGH
LEAST_DRAWS = 199
MOST_ENTERING = 32


class Selection(NamedTuple):
    columns: np.ndarray
    p_value: float
    """Of the test that no covariate outside ``keep`` modifies the effect."""


def _noise_weights(task: Task) -> np.ndarray:
    """Their product with squared root-weighted residuals is the null variance of a unit block's score."""
    spread = task.weights * task.spread
    return (spread / spread.sum()).astype(np.float32)


def _probes(task: Task, residual: np.ndarray, span: np.ndarray, draws: int, height: int) -> Iterator[tuple]:
    """The residual and its wild-bootstrap copies, with their null variances, in as few batches as memory allows."""
    n, rng, shares = len(residual), task.rng("multipliers"), _noise_weights(task)
    batches = -(-(draws + 1) // (12 * memory.chunk_rows(n)))
    size = -(-(draws + 1) // batches)
    probes, pieces = memory.aligned((height, size)), memory.cached_rows(n, size)
    for batch in range(batches):
        drawn = rng.integers(256, size=(n if task.clusters is None else task.clusters.max() + 1, size), dtype=np.uint8)
        inside, noise = np.zeros((span.shape[1], size), np.float32), np.full(size, 1e-14)
        for rows in pieces:
            probes[rows] = drawn[rows if task.clusters is None else task.clusters[rows]] >= _LOW_BYTES
            probes[rows] *= _HIGH - _LOW
            probes[rows] += _LOW
            if batch == 0:
                probes[rows, 0] = 1
            probes[rows] *= residual[rows, None]
            inside += span[rows].T @ probes[rows]
        for rows in pieces:
            probes[rows] -= span[rows] @ inside
            noise += shares[rows] @ probes[rows] ** 2
        yield probes, noise


def _test(candidates: Candidates, task: Task, fit: Projection, draws: int) -> tuple[Evidence, np.ndarray]:
    """Each covariate's evidence given the fit, and the sorted smallest p-values of the bootstrap draws."""
    span, residual = fit.span(), fit.root * fit.score
    residual = residual - span @ (span.T @ residual)
    padded_span = memory.pad(candidates.padded(span), memory.bucket(span.shape[1], least=16, steps=1), axis=1)
    arrays = candidates.padded(task.multipliers.T * fit.root, axis=1), padded_span
    smallest: list[np.ndarray] = []
    for probes, noise in _probes(task, residual, span, draws, candidates.rows):
        results = candidates.sweep(scores.conditional, *arrays, probes, label="Testing", shown=1)
        if not smallest:
            evidence = Evidence(candidates.collect(results, 0)[:, 0] / noise[0], candidates.collect(results, 1))
        peaks = np.zeros((max(result.peaks.shape[1] for _, result in results), probes.shape[1]))
        for _, result in results:
            ranks = result.peaks.shape[1]
            peaks[:ranks] = np.maximum(peaks[:ranks], result.peaks.max(axis=0))
        smallest.append(Evidence(peaks / noise, np.arange(1, len(peaks) + 1)[:, None]).p_values.min(axis=0))
    return evidence, np.sort(np.concatenate(smallest)[1 : draws + 1])


def _prune(task: Task, kept: list[np.ndarray], members: dict[int, Block], threshold: float) -> dict[int, Block]:
    """Drop the weakest member while its p-value, given the others, is above the threshold."""
    members = dict(members)
    while members:
        fit = Projection(task, kept + [block.values for block in members.values()])
        size = int(np.count_nonzero(task.weights))
        noise = (_noise_weights(task) @ (fit.root * fit.score) ** 2 + 1e-14) / fit.curvature**2
        noise *= size / max(size - len(fit.coef), 1)
        ranks = np.array([len(block.values) for block in members.values()])
        ends = len(fit.coef) - ranks.sum() + np.cumsum(ranks)
        spans = [slice(end - rank, end) for end, rank in zip(ends, ranks, strict=True)]
        inverse = np.linalg.inv(fit.gram)
        wald = [fit.coef[span] @ np.linalg.solve(inverse[span, span], fit.coef[span]) for span in spans]
        evidence = Evidence(np.array(wald) / noise, ranks)
        weakest = evidence.strongest(len(ranks))[-1]
        if evidence.p_values[weakest] <= threshold:
            break
        del members[list(members)[weakest]]
    return members


def select(candidates: Candidates, task: Task, keep: np.ndarray, alpha: float) -> Selection:
    """Add every covariate that beats the bootstrap threshold given the model so far, prune, and repeat."""
    draws = max(LEAST_DRAWS, int(np.ceil(5 / alpha)) - 1)
    kept = [block.values for block in candidates.blocks(keep, task.multipliers, task.weights).values()]
    members: dict[int, Block] = {}
    visited: list[set[int]] = []
    while set(members) not in visited:
        fit = Projection(task, kept + [block.values for block in members.values()])
        evidence, smallest = _test(candidates, task, fit, draws)
        threshold = smallest[int(alpha * (draws + 1) + 1e-9) - 1]
        strongest = evidence.strongest(MOST_ENTERING)
        p_values = evidence.take(strongest).p_values
        if not visited:
            p_value = (1 + np.count_nonzero(smallest <= p_values.min(initial=1))) / (draws + 1)
        visited.append(set(members))
        entering = strongest[p_values < threshold]
        room = np.count_nonzero(task.weights) / 2 - len(fit.coef)
        entering = entering[np.cumsum(evidence.freedom[entering]) <= room]
        members = _prune(task, kept, members | candidates.blocks(entering, task.multipliers, task.weights), threshold)
    return Selection(np.union1d(keep, np.array(list(members), int)), float(p_value))


def picks_on_halves(
    candidates: Candidates, task: Task, keep: np.ndarray, alpha: float, halves: np.ndarray
) -> np.ndarray:
    """The covariates that each half-sample selects, pooled. A half is a weight vector on the same bases."""

    def pick(index: int) -> np.ndarray:
        half = task.but(weights=2 * task.weights * halves[index], seed=task.seed + index + 1)
        return select(candidates, half, keep, alpha).columns

    return np.concatenate(lanes.run(pick, range(len(halves)), width=candidates.covariates.lanes, label="Resampling"))
