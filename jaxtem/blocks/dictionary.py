"""The groups that a path chooses among: blocks already in memory, or covariates streamed in tiles."""

from typing import Any, Protocol

import numpy as np

from ..kernels import basis as basis_kernel
from ..kernels import scores
from ..runtime.stages import Stage
from ..task import Task
from .candidates import Block, Candidates, Tile


def _whitening(basis: Any, multipliers: Any, weights: Any) -> Any:
    return basis_kernel.orthonormal_blocks(basis, multipliers, weights)[1:]


_whiten, _gradient_norms = Stage(_whitening), Stage(scores.gradient_norms)


class Dictionary(Protocol):
    ranks: np.ndarray

    def blocks(self, groups: np.ndarray) -> dict[int, Block]: ...

    def gradient_norms(self, score: np.ndarray) -> np.ndarray:
        """For each group, the largest norm of its product with a row of ``score`` (lane, row)."""


class Held:
    """Blocks that are few enough to be in the working set from the start."""

    def __init__(self, blocks: list[Block]) -> None:
        self._blocks, self.ranks = blocks, np.array([len(block.values) for block in blocks])

    def blocks(self, groups: np.ndarray) -> dict[int, Block]:
        return {group: self._blocks[group] for group in groups}

    def gradient_norms(self, score: np.ndarray) -> np.ndarray:
        score = score.T.astype(np.float32)
        return np.sqrt([((block.values @ score) ** 2).sum(axis=0).max() for block in self._blocks])


class Streamed:
    """Covariates whose blocks are built only when they join the working set."""

    def __init__(self, candidates: Candidates, task: Task) -> None:
        self._candidates, self._task = candidates, task
        self._transforms: dict[Tile, np.ndarray] = {}
        self._built: dict[int, Block] = {}
        self._multipliers = candidates.padded(task.multipliers)
        arrays = candidates.shared(self._multipliers.T.copy(), candidates.padded(task.weights / task.weights.sum()))

        def whiten(tile: Tile, basis: Any) -> tuple[np.ndarray]:
            self._transforms[tile], rank = candidates.call(_whiten, basis, *arrays)
            return (rank,)

        self.ranks = candidates.collect(candidates.sweep(whiten), 0).astype(int)

    def blocks(self, groups: np.ndarray) -> dict[int, Block]:
        new = [group for group in groups if group not in self._built]
        built = self._built | self._candidates.blocks(new, self._task.multipliers, self._task.weights)
        self._built = {group: built[group] for group in groups}
        return self._built

    def gradient_norms(self, score: np.ndarray) -> np.ndarray:
        candidates = self._candidates
        probes = self._multipliers[:, :, None] * candidates.padded(score.T)[:, None, :]
        (probes,) = candidates.shared(probes.reshape(candidates.rows, -1))
        results = candidates.sweep(
            lambda tile, basis: (candidates.call(_gradient_norms, basis, self._transforms[tile], probes),)
        )
        return candidates.collect(results, 0)


# Up to this many columns, products with the whole design cost less than checking a working set would.
WHOLE_COLUMNS = 2048


def dictionary(candidates: Candidates, task: Task) -> Dictionary:
    if candidates.count * candidates.widths.max() * task.multipliers.shape[1] > WHOLE_COLUMNS:
        return Streamed(candidates, task)
    return Held(list(candidates.blocks(np.arange(candidates.count), task.multipliers, task.weights).values()))
