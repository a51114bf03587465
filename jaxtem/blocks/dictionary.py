"""The groups that a path chooses among: blocks already in memory, or covariates streamed in tiles."""

from typing import Any, Protocol

import numpy as np

from ..kernels import basis as basis_kernel
from ..kernels import scores
from ..runtime import memory
from ..task import Task
from .candidates import Block, Candidates


def _whitening(basis: Any, multipliers: Any, weights: Any) -> Any:
    return basis_kernel.orthonormal_blocks(basis, multipliers, weights)[1:]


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
        self._multipliers, self._shares = (
            candidates.padded(task.multipliers),
            candidates.padded(task.weights / task.weights.sum()),
        )
        results = candidates.sweep(_whitening, self._multipliers.T.copy(), self._shares)
        self._transforms = {columns[0]: transform for columns, (transform, _) in results}
        self.ranks = candidates.collect(results, 1).astype(int)

    def blocks(self, groups: np.ndarray) -> dict[int, Block]:
        return self._candidates.blocks(groups, self._task.multipliers, self._task.weights)

    def gradient_norms(self, score: np.ndarray) -> np.ndarray:
        candidates = self._candidates
        score = memory.pad(score, memory.lane_count(len(score)))
        probes = (self._multipliers[:, :, None] * candidates.padded(score.T)[:, None, :]).reshape(candidates.rows, -1)
        # Centring the probes gives the products that centring every basis would.
        probes -= self._shares[:, None] * probes.sum(axis=0)
        results = candidates.sweep(scores.gradient_norms, probes, beside=self._transforms, expansion={"centred": False})
        return candidates.collect(results, 0)


# Up to this many columns, products with the whole design cost less than checking a working set would.
WHOLE_COLUMNS = 2048


def dictionary(candidates: Candidates, task: Task) -> Dictionary:
    if candidates.count * candidates.widths.max() * task.multipliers.shape[1] > WHOLE_COLUMNS:
        return Streamed(candidates, task)
    return Held(list(candidates.blocks(np.arange(candidates.count), task.multipliers, task.weights).values()))
