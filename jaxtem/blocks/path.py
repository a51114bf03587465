"""The regularisation path: its grid, working sets with a full KKT check, and early stopping."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..kernels import losses
from ..kernels.path import Settings
from ..runtime import lanes, memory
from ..task import Task
from .candidates import Block
from .dictionary import Dictionary, Held
from .projection import Projection, fixed_columns
from .working_set import WorkingSet

MAX_ITERATIONS = 50_000
# Cross-validated error that has not improved in this many lambdas is well past its best.
PATIENCE = 10


@dataclass(frozen=True)
class PathOptions:
    penalty: str = "lasso"
    solver: str = "accelerated"
    lambdas: Any = 50
    """A count, or falling values on the task's scale."""
    min_ratio: float = 0.01
    tol: float = 3e-3


class Step(NamedTuple):
    """The solutions at one lambda. Lane 0 is the full fit."""

    level: float
    average: np.ndarray
    """The coefficients of the task's multipliers."""
    active: np.ndarray
    coef: np.ndarray
    """(active group, width), on the orthonormal blocks."""
    transforms: list[np.ndarray]
    picks: np.ndarray
    """Each group once for every other lane in which it is active."""
    objective: float
    held_out_loss: np.ndarray
    gap: float

    def raw_coef(self) -> list[np.ndarray]:
        """Each active group's coefficients on the columns that its block was made from."""
        return [coef[: len(transform)] @ transform for coef, transform in zip(self.coef, self.transforms, strict=True)]


class Path:
    """Solves a task over ``dictionary`` for the full fit and for each row of ``lane_weights``."""

    def __init__(
        self,
        dictionary: Dictionary,
        task: Task,
        options: PathOptions,
        free: np.ndarray,
        lane_weights: np.ndarray,
        held_out: np.ndarray | None = None,
    ) -> None:
        self._dictionary, self._task, self._options, self._free = dictionary, task, options, free
        self._factors = np.sqrt(dictionary.ranks)
        self._factors[free] = 0

        free_blocks = [block.values for block in dictionary.blocks(free).values()]
        loss = losses.LOSSES[task.loss]
        self.threshold = loss.threshold * Projection(task, free_blocks).scale
        null = Projection(task, free_blocks, self.threshold)
        unit = self.threshold if loss.degree == 1 else 1.0
        self._pull = self._relative(dictionary.gradient_norms((null.root**2 * null.score / unit)[None]))
        self._largest = max(self._pull.max(), 1e-6)
        self.lambdas = options.lambdas
        if np.ndim(self.lambdas) == 0:
            # The margin keeps the first model empty despite rounding and the null fit's tolerance.
            self.lambdas = self._largest * 1.001 * options.min_ratio ** np.linspace(0, 1, options.lambdas)

        settings = Settings(*np.float32([self.threshold, unit, options.tol]), np.int32(MAX_ITERATIONS))
        self._set = WorkingSet(task, lane_weights, held_out, settings, options.penalty, options.solver)
        sizes = np.cumsum([len(block) for block in fixed_columns(task) + free_blocks])[:-1]
        self._set.begin(free, np.split(null.coef, sizes))

    def _relative(self, norms: np.ndarray) -> np.ndarray:
        """The lambda at which each group's gradient would reach its level."""
        return np.divide(norms, self._factors, out=np.zeros(len(norms)), where=self._factors > 0)

    def _report(self, levels: np.ndarray, solutions: list, blocks: dict[int, Block]) -> Iterator[Step]:
        groups, scales = self._set.groups, np.sqrt(np.average(self._task.multipliers**2, 0, self._task.weights))
        for level, solution in zip(levels, solutions, strict=True):
            coef = solution.coef[:, :, 2 : 2 + len(groups)]
            live = coef.any(axis=1)
            yield Step(
                level=float(level),
                average=solution.coef[0, : len(scales), 1] / scales,
                active=groups[live[0]],
                coef=coef[0].T[live[0]],
                transforms=[blocks[group].transform for group in groups[live[0]].tolist()],
                picks=np.repeat(groups, live[1:].sum(axis=0)),
                objective=float(solution.loss[0] + solution.penalty[0]),
                held_out_loss=solution.held_out_loss[1:].copy(),
                gap=float(solution.gap.max()),
            )

    def _whole(self) -> Iterator[Step]:
        groups = np.flatnonzero(self._dictionary.ranks)
        blocks = self._dictionary.blocks(groups)
        self._set.load(blocks, self._factors, compress=True)
        size = min(10 if memory.on_cpu() else memory.lanes_that_fit(self._set.lambda_bytes), len(self.lambdas))
        for start in range(0, len(self.lambdas), size):
            levels = self.lambdas[start : start + size]
            yield from self._report(levels, self._set.solve(levels, size, keep_scores=False), blocks)

    def _streamed(self) -> Iterator[Step]:
        pull, previous = self._pull, self._largest
        size = 1 if memory.on_cpu() else 5
        for start in range(0, len(self.lambdas), size):
            levels = self.lambdas[start : start + size]
            # Half-way to the strong rule: the full rule admits several times the groups that enter.
            bar, held = levels[-1] - max(previous - levels[-1], 0) / 2, np.union1d(self._free, self._set.active())
            while True:
                wanted = min(np.count_nonzero(pull > bar), 2 * len(held) + 512)
                priority = pull.copy()
                priority[held] = np.inf
                count = memory.bucket(max(wanted, len(held) + 32) + 2, least=256, steps=2) - 2
                groups = np.sort(np.argsort(-priority, kind="stable")[:count])
                blocks = self._dictionary.blocks(groups)
                self._set.load(blocks, self._factors, compress=False)
                solutions = self._set.solve(levels, size, keep_scores=True)
                ratios = np.zeros(len(pull))
                for level, solution in zip(levels, solutions, strict=True):
                    pull = self._relative(self._dictionary.gradient_norms(solution.scores))
                    ratios = np.maximum(ratios, pull / level)
                ratios[groups] = 0
                if ratios.max() <= 1 + self._options.tol:
                    break
                held, bar = np.union1d(groups, np.argsort(-ratios)[:32]), levels[-1]
            previous = levels[-1]
            yield from self._report(levels, solutions, blocks)

    def walk(self, finished: Callable[[list[Step]], bool] | None = None) -> list[Step]:
        """Solve each lambda in turn, until ``finished`` says that the rest are not needed."""
        steps = []
        with lanes.bar(len(self.lambdas), "Path") as progress:
            for step in self._whole() if isinstance(self._dictionary, Held) else self._streamed():
                steps.append(step)
                progress.update()
                if finished and finished(steps):
                    break
        if not (worst := np.max([step.gap for step in steps])) <= self._options.tol:
            message = f"The solver stopped at a relative gap of {worst:.1e}, above tol={self._options.tol:g}."
            warnings.warn(f"{message} Raise tol or lambda_min_ratio.", ConvergenceWarning, stacklevel=2)
        return steps


def cross_validated(dictionary: Dictionary, task: Task, options: PathOptions, free: np.ndarray) -> Path:
    return Path(dictionary, task, options, free, *task.fold_weights())


def cv_error(steps: list[Step]) -> tuple[np.ndarray, np.ndarray]:
    """The mean held-out loss at each lambda, and its standard error over folds."""
    loss = np.array([step.held_out_loss for step in steps], float)
    return loss.mean(axis=1), loss.std(axis=1, ddof=1) / np.sqrt(loss.shape[1])


def past_best(steps: list[Step]) -> bool:
    return len(steps) - 1 - int(np.argmin([step.held_out_loss.mean() for step in steps])) >= PATIENCE
