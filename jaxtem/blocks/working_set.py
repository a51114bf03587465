"""The groups that the solver is working on, packed into padded arrays, with each lane's warm start."""

import numpy as np

from ..kernels import gram, path
from ..runtime import lanes, memory
from ..runtime.stages import Stage, resident
from ..task import Task
from .candidates import Block
from .projection import fixed_columns

_stretch, _equivalent_rows = Stage(path.stretch), Stage(gram.equivalent_rows)

# A CPU multiplies by 16 lanes faster than by 11, so lanes are padded to a multiple of its vector width.
LANE_GRAIN = 8


class WorkingSet:
    """Groups 0 and 1 of the packed design are the intercept and the average effects; ``groups`` follow."""

    def __init__(
        self,
        task: Task,
        lane_weights: np.ndarray,
        held_out: np.ndarray | None,
        settings: path.Settings,
        penalty: str,
        solver: str,
    ) -> None:
        self._task, self._settings, self._static = task, settings, {"penalty": penalty, "solver": solver}
        self._by_fold = held_out is not None
        self._count = 1 + len(lane_weights)
        self._lanes = np.arange(-(-self._count // LANE_GRAIN) * LANE_GRAIN if self._count > 1 else 1) % self._count
        self._weights = np.vstack([task.weights, lane_weights], dtype=np.float32)
        self._held_out = self._weights if held_out is None else np.vstack([task.weights, held_out], dtype=np.float32)
        self._levels = [np.inf, np.inf]

    def begin(self, groups: np.ndarray, coef: list[np.ndarray]) -> None:
        """Start every lane from the fit on the unpenalised blocks."""
        width = max(map(len, coef))
        first = np.stack([memory.pad(block, width, dtype=np.float32) for block in coef], axis=1)
        first = np.tile(first, (len(self._lanes), 1, 1))
        self.groups, self._start = groups, path.Start(first, first, np.ones(len(first), np.float32))

    def active(self) -> np.ndarray:
        return self.groups[self._start.coef[:, :, 2 : 2 + len(self.groups)].any(axis=(0, 1))]

    @property
    def lambda_bytes(self) -> int:
        return 16 * (self._start.coef.nbytes + self._arrays[2].nbytes)

    def load(self, blocks: dict[int, Block], factors: np.ndarray, compress: bool) -> None:
        """Make these the working groups, carrying over the warm starts of those that stay."""
        groups = np.array(list(blocks), int)
        pieces = fixed_columns(self._task) + [block.values for block in blocks.values()]
        target, weights, held_out = self._task.target, self._weights, self._held_out
        totals = weights.sum(axis=1, keepdims=True), held_out.sum(axis=1, keepdims=True)
        columns = 1 + sum(map(len, pieces))
        if compress and self._task.loss == "squared" and len(target) > 2 * self._task.n_folds * columns:
            if self._by_fold or self._count == 1:
                pieces, target, weights, held_out = self._compressed(pieces)

        width, size = max(map(len, pieces)), memory.bucket(len(pieces), least=16, steps=8)
        rows = memory.bucket(len(target), steps=8)
        needed = memory.FLOAT * rows * (3 * width * size + 16 * len(self._lanes))
        memory.require(needed, "The working set", "Raise lambda_min_ratio, lower df or set early_stop=True.")
        design = np.zeros((width, size, rows), np.float32)
        for at, piece in enumerate(pieces):
            design[: len(piece), at, : len(target)] = piece
        lane_arrays = (
            memory.pad((each / total)[self._lanes], rows, axis=1, dtype=np.float32)
            for each, total in zip((weights, held_out), totals, strict=True)
        )
        levels = memory.pad(np.concatenate([[0, 0], factors[groups]]), size, dtype=np.float32)
        self._arrays = resident((design, memory.pad(target, rows, dtype=np.float32), *lane_arrays, levels))

        _, old, new = np.intersect1d(self.groups, groups, return_indices=True)
        old, new = np.concatenate([[0, 1], 2 + old]), np.concatenate([[0, 1], 2 + new])
        carried = np.zeros((2, len(self._lanes), width, size), np.float32)
        shared = min(width, self._start.coef.shape[1])
        carried[:, :, :shared, new] = np.stack(self._start[:2])[:, :, :shared, old]
        self.groups, self._start = groups, path.Start(carried[0], carried[1], self._start.curvature)

    def _compressed(self, pieces: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """Replace each fold by a few rows with its Gram matrix. A lane then weights whole folds by 0 or 1."""
        task = self._task
        members = [np.flatnonzero(task.folds == fold) for fold in range(task.n_folds)]
        height, columns = memory.bucket(max(map(len, members))), [*pieces, task.target[None].astype(np.float32)]
        width = sum(map(len, columns))

        def reduce(rows: np.ndarray) -> np.ndarray:
            padded = memory.pad(rows, height)
            data = np.vstack([column.take(padded, axis=1) for column in columns])
            return _equivalent_rows(data, memory.pad(task.weights[rows], height, dtype=np.float32))

        reduced = np.hstack(lanes.run(reduce, members, together=False))
        *pieces, target = np.split(reduced, np.cumsum([len(piece) for piece in pieces]))
        firsts = [rows[0] for rows in members]
        weights, held_out = (np.repeat(each[:, firsts] > 0, width, axis=1) for each in (self._weights, self._held_out))
        return pieces, target[0], weights, held_out

    def solve(self, levels: np.ndarray, size: int, keep_scores: bool) -> list[path.Solution]:
        """One solution for each level: in turn on a CPU, where warm starts win, and all at once elsewhere."""
        padded = memory.pad(levels, size, value=levels[-1], dtype=np.float32)
        if memory.on_cpu():
            history = np.concatenate([self._levels, padded]).clip(max=1e30)
            before, ahead = history[:-2] - history[1:-1], history[1:-1] - history[2:]
            strides = np.divide(ahead, before, out=np.zeros(size), where=before > 0).clip(0, 1)
            grid, self._levels = padded[:, None], list(history[-2:])
        else:
            grid, strides = padded[None], np.zeros(1)
        arguments = (*self._arrays, grid, strides.astype(np.float32), self._start, self._settings)
        self._start, solution = _stretch(*arguments, keep_scores=keep_scores, **self._static)
        flat = path.Solution(*(field.reshape(size, *field.shape[2:])[:, : self._count] for field in solution))
        n = len(self._task.target)
        solutions = [path.Solution(*(field[at] for field in flat)) for at in range(len(levels))]
        return [each._replace(scores=np.vstack(each.scores)[:, :n]) for each in solutions]
