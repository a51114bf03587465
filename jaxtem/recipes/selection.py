"""The calibrated selection of a task: as one pure function, and as a host loop over the tiles of any table."""

from typing import NamedTuple

import numpy as np

from ..blocks.candidates import Block, Candidates
from ..kernels import selection, wild
from ..kernels.arrays import Array, namespace
from ..kernels.projection import Problem, Projection
from ..kernels.selection import EMPTY, Look, Selected
from ..runtime import lanes, memory
from ..task import Task
from .evidence import as_problem

# A pure function fits every slot, used or not, so it starts with few.
SLOTS = 16
# The batches of draws in one pass over the tiles. Compiled passes take one or this many, and so have two shapes.
PASS_BATCHES = 4


def _key(task: Task) -> np.ndarray:
    return task.rng("multipliers").integers(2**32, size=2, dtype=np.uint32)


def calibrated(basis: Array, task: Task, keep: Array, *, alpha: float, slots: int = SLOTS) -> Selected:
    """The selection as a pure function of fixed shapes, for ``jit`` and ``vmap``.

    ``basis`` is (covariate, width, row), as ``kernels.basis.rank_splines`` makes it, and ``keep`` holds positions.
    Unless the result says ``overflow``, it is that of ``select``. ``slots`` bounds how many covariates are selected.
    """
    problem = as_problem(task, basis, keep)
    basis, keep, key = map(namespace(problem).asarray, (basis, keep, _key(task)))
    return selection.search(selection.Held(basis), problem, keep, key, alpha=alpha, slots=slots)


class _Tiled:
    """Covariates that are read a tile at a time. Only the members of the model are held."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._blocks: dict[int, Block] = {}
        self.size = candidates.count, candidates.n * int(candidates.widths.sum())

    def columns(self, problem: Problem, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slots = np.flatnonzero(members != EMPTY)
        new = np.setdiff1d(members[slots], list(self._blocks))
        known = self._blocks | self._candidates.blocks(new, problem.multipliers.T, problem.weights)
        self._blocks = {member: known[member] for member in members[slots]}
        blocks = [block.values for block in self._blocks.values()]
        return np.vstack([problem.multipliers[:0], *blocks]), slots.repeat([len(block) for block in blocks])

    def look(self, problem: Problem, fit: Projection, key: Array, start: Array, stop: Array, seen: Look) -> Look:
        candidates, (statistic, rank, least) = self._candidates, seen
        least = least.copy()
        width = int(np.clip(12 * memory.chunk_rows(candidates.n) // wild.BATCH, 1, PASS_BATCHES))
        for first in range(start, stop, width):
            batches = np.arange(first, first + (width if stop - first > 1 else 1))
            probes, noise = wild.probes(problem, fit, key, batches)
            results = candidates.scored(problem, fit.span, probes, 1, label="Testing")
            if first == 0:
                statistic, rank = candidates.collect(results, 0)[:, 0] / noise[0], candidates.collect(results, 1)
            peaks = np.zeros((max(result.peaks.shape[1] for _, result in results), len(noise)), np.float32)
            for _, result in results:
                ranks = result.peaks.shape[1]
                peaks[:ranks] = np.maximum(peaks[:ranks], result.peaks.max(axis=0))
            wanted = batches < stop
            least[batches[wanted]] = selection.least_log_p(peaks, noise).reshape(len(batches), -1)[wanted]
        return Look(statistic, rank, least)


class Selection(NamedTuple):
    columns: np.ndarray
    """Kept and selected covariates, in order."""
    p_value: float
    """Of the test that no covariate outside ``keep`` modifies the effect."""
    at_floor: bool
    """Whether no draw of the bootstrap was as extreme, so that ``p_value`` is only an upper bound."""
    runner_up: int | None
    """When nothing beyond ``keep`` is selected, the covariate that came closest."""
    draws: int = 0

    def is_settled(self, alpha: float) -> bool:
        """Whether ``p_value`` has all its draws. If not, ``first_test`` supplies it."""
        return self.draws + 1 >= selection.least_draws(alpha)


def named(found: Selected, kept: int) -> Selection:
    """A pure result in Python's types."""
    columns = np.sort(found.members[found.members != EMPTY]).astype(int)
    extreme = round(float(found.p_value) * (int(found.draws) + 1))
    runner_up = int(found.strongest) if len(columns) == kept and found.strongest != EMPTY else None
    return Selection(columns, extreme / (int(found.draws) + 1), extreme == 1, runner_up, int(found.draws))


def _searched(candidates: Candidates, task: Task, keep: np.ndarray, alpha: float, test_only: bool) -> Selection:
    slots = min(candidates.count, selection.MOST_ENTERING * selection.MOST_ROUNDS)
    arrays = _Tiled(candidates), as_problem(task), keep, _key(task)
    return named(selection.search(*arrays, alpha=alpha, slots=slots, test_only=test_only), len(keep))


def select(candidates: Candidates, task: Task, keep: np.ndarray, alpha: float) -> Selection:
    """Add every covariate that beats the bootstrap threshold given the model so far, prune, and repeat."""
    return _searched(candidates, task, keep, alpha, test_only=False)


def first_test(candidates: Candidates, task: Task, keep: np.ndarray, alpha: float) -> Selection:
    """The first round of ``select``, with all the draws that a reported p-value needs."""
    return _searched(candidates, task, keep, alpha, test_only=True)


def picks_on_halves(
    candidates: Candidates, task: Task, keep: np.ndarray, alpha: float, halves: np.ndarray
) -> np.ndarray:
    """The covariates that each half-sample selects, pooled. A half is a weight vector on the same bases."""

    def pick(index: int) -> np.ndarray:
        half = task.but(weights=2 * task.weights * halves[index], seed=task.seed + index + 1)
        return select(candidates, half, keep, alpha).columns

    return np.concatenate(lanes.run(pick, range(len(halves)), width=candidates.covariates.lanes, label="Resampling"))
