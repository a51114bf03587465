"""The groups that the solver is working on, packed into padded arrays, with each lane's warm start."""

import numpy as np

from ..kernels import gram, path
from ..runtime import lanes, memory
from ..runtime.stages import Stage, resident
from ..task import Task
from .candidates import Block
from .projection import fixed_columns

_stretch, _equivalent_rows = Stage(path.stretch), Stage(gram.equivalent_rows)

EMPTY, INTERCEPT, AVERAGES = -1, -2, -3


class WorkingSet:
    """``groups`` says what each slot of the packed design holds. The intercept and the average effects come first."""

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
        self._lanes = np.arange(memory.lane_count(self._count)) % self._count
        self._weights = np.vstack([task.weights, lane_weights], dtype=np.float32)
        self._held_out = self._weights if held_out is None else np.vstack([task.weights, held_out], dtype=np.float32)
        self._levels = [np.inf, np.inf]

    def begin(
        self, blocks: dict[int, Block], factors: np.ndarray, free_coef: dict[int, np.ndarray], size: int, compress: bool
    ) -> None:
        """Pack the first groups into ``size`` slots, and start every lane from the fit on the unpenalised ones."""
        pieces = fixed_columns(self._task) + [block.values for block in blocks.values()]
        target, weights, held_out = self._task.target, self._weights, self._held_out
        totals = weights.sum(axis=1, keepdims=True), held_out.sum(axis=1, keepdims=True)
        is_tall = len(target) > 2 * self._task.n_folds * (1 + sum(map(len, pieces)))
        if compress and is_tall and self._task.loss == "squared" and (self._by_fold or self._count == 1):
            pieces, target, weights, held_out = self._compressed(pieces)

        rows = memory.bucket(len(target), steps=8)
        lane_arrays = (
            memory.pad((each / total)[self._lanes], rows, axis=1, dtype=np.float32)
            for each, total in zip((weights, held_out), totals, strict=True)
        )
        self._rows = resident((memory.pad(target, rows, dtype=np.float32), *lane_arrays))
        self._factors, self.groups = factors, np.zeros(0, int)
        self._design, self._by_row = np.zeros((0, 0, rows), np.float32), np.zeros((rows, 0, 0), np.float32)
        empty = np.zeros((len(self._lanes), 0, 0), np.float32)
        self._start = path.Start(empty, empty, np.ones(len(empty), np.float32))
        self._fill(dict(zip([INTERCEPT, AVERAGES, *blocks], pieces, strict=True)), size)
        for group, coef in free_coef.items():
            for start in self._start[:2]:
                start[:, : len(coef), self.groups == group] = coef[:, None]

    def active(self) -> np.ndarray:
        return self.groups[self._start.coef.any(axis=(0, 1)) & (self.groups >= 0)]

    @property
    def lambda_bytes(self) -> int:
        return 16 * (self._start.coef.nbytes + self._rows[1].nbytes)

    def replace(self, groups: np.ndarray, blocks: dict[int, Block], size: int) -> None:
        """Make ``groups`` the working set. ``blocks`` are those of the newcomers; the rest keep their slots."""
        self.groups = np.where(np.isin(self.groups, [INTERCEPT, AVERAGES, *groups]), self.groups, EMPTY)
        self._fill({group: block.values for group, block in blocks.items()}, size)

    def _fill(self, pieces: dict[int, np.ndarray], size: int) -> None:
        old_width, old_size, rows = self._design.shape
        width = max([old_width, *map(len, pieces.values())])
        more = (0, width - old_width), (0, size - old_size)
        if (width, size) != (old_width, old_size):
            needed = memory.FLOAT * rows * (4 * width * size + 16 * len(self._lanes))
            memory.require(needed, "The working set", "Raise lambda_min_ratio, lower df or set early_stop=True.")
            design, by_row = memory.aligned((width, size, rows)), memory.aligned((rows, width, size))
            design[:old_width, :old_size], by_row[:, :old_width, :old_size] = self._design, self._by_row
            self._design, self._by_row = design, by_row
            self.groups = memory.pad(self.groups, size, value=EMPTY)
        vacant = np.flatnonzero(self.groups == EMPTY)
        packed = np.zeros((width, len(vacant), rows), np.float32)
        for at, piece in enumerate(pieces.values()):
            packed[: len(piece), at, : piece.shape[1]] = piece
        self._design[:, vacant], self._by_row[:, :, vacant] = packed, packed.transpose(2, 0, 1)
        self.groups[vacant[: len(pieces)]] = list(pieces)

        starts = np.pad(np.stack(self._start[:2]), ((0, 0), (0, 0), *more))
        starts[..., vacant] = 0
        self._start = path.Start(starts[0], starts[1], self._start.curvature)
        levels = np.float32(self._factors[self.groups.clip(min=0)] * (self.groups >= 0))
        self._arrays = (*resident((self._design, self._by_row.reshape(rows, -1))), *self._rows, levels)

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
