"""The regularisation path: its grid, working sets with a full KKT check, and early stopping."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..kernels import losses
from ..kernels.path import Settings
from ..runtime import memory, progress
from ..study.messages import warn
from ..task import Task
from .dictionary import Dictionary, Held
from .projection import Projection, fixed_columns
from .working_set import AVERAGES, INTERCEPT, WorkingSet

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
    exact_lad: bool = True
    """Otherwise LAD is rounded off as the learners round it, which takes far fewer iterations."""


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
        self.threshold = (loss.threshold if options.exact_lad else loss.newton_threshold) * Projection(
            task, free_blocks
        ).scale
        null = Projection(task, free_blocks, self.threshold)
        unit = self.threshold if loss.degree == 1 else 1.0
        self._pull = self._relative(dictionary.gradient_norms((null.root**2 * null.score / unit)[None]))
        self._largest = max(self._pull.max(), 1e-6)
        self.lambdas = options.lambdas
        if np.ndim(self.lambdas) == 0:
            # The margin keeps the first model empty despite rounding and the null fit's tolerance.
            self.lambdas = self._largest * 1.001 * options.min_ratio ** np.linspace(0, 1, options.lambdas)

        settings = Settings(
            np.float32(self.threshold), np.float32(unit), np.float32(options.tol), np.int32(MAX_ITERATIONS)
        )
        self._set = WorkingSet(task, lane_weights, held_out, settings, options.penalty, options.solver)
        sizes = np.cumsum([len(block) for block in fixed_columns(task) + free_blocks])[:-1]
        free_coef = dict(zip([INTERCEPT, AVERAGES, *free], np.split(null.coef, sizes), strict=True))
        self._is_whole = isinstance(dictionary, Held)
        first = np.flatnonzero(dictionary.ranks) if self._is_whole else free
        blocks = dictionary.blocks(first)
        self._transforms = {group: block.transform for group, block in blocks.items()}
        self._set.begin(blocks, self._factors, free_coef, memory.bucket(len(first) + 2, 16, steps=8), self._is_whole)

    def _relative(self, norms: np.ndarray) -> np.ndarray:
        """The lambda at which each group's gradient would reach its level."""
        return np.divide(norms, self._factors, out=np.zeros(len(norms)), where=self._factors > 0)

    def _report(self, levels: np.ndarray, solutions: list) -> Iterator[Step]:
        groups, scales = self._set.groups, np.sqrt(np.average(self._task.multipliers**2, 0, self._task.weights))
        for level, solution in zip(levels, solutions, strict=True):
            live = solution.coef.any(axis=1) & (groups >= 0)
            yield Step(
                level=float(level),
                average=solution.coef[0, : len(scales), 1] / scales,
                active=groups[live[0]],
                coef=solution.coef[0].T[live[0]],
                transforms=[self._transforms[group] for group in groups[live[0]].tolist()],
                picks=np.repeat(groups, live[1:].sum(axis=0)),
                objective=float(solution.loss[0] + solution.penalty[0]),
                held_out_loss=solution.held_out_loss[1:].copy(),
                gap=float(solution.gap.max()),
            )

    def _whole(self) -> Iterator[Step]:
        # On a CPU a stretch is solved in turn, so what lies beyond an early stop is wasted.
        most = max(len(self.lambdas) // 5, 4) if memory.on_cpu() else memory.lanes_that_fit(self._set.lambda_bytes)
        size = min(most, len(self.lambdas))
        for start in range(0, len(self.lambdas), size):
            levels = self.lambdas[start : start + size]
            yield from self._report(levels, self._set.solve(levels, size, keep_scores=False))

    def _admit(self, held: np.ndarray, pull: np.ndarray, room: int) -> None:
        """Fill the working set with ``held``, and then with at least ``room`` of the groups that pull hardest."""
        count = max(len(held) + room + 2, len(self._set.groups))
        size = memory.bucket(count, least=256, steps=1 if count < 2048 else 2)
        priority = pull.copy()
        priority[held] = np.inf
        groups = np.argsort(-priority, kind="stable")[: size - 2]
        blocks = self._dictionary.blocks(np.setdiff1d(groups, self._set.groups))
        self._transforms |= {group: block.transform for group, block in blocks.items()}
        self._set.replace(groups, blocks, size)

    def _streamed(self) -> Iterator[Step]:
        pull, size, entered = self._pull, 2 if memory.on_cpu() else 5, 0
        for start in range(0, len(self.lambdas), size):
            levels = self.lambdas[start : start + size]
            missed = held = before = np.union1d(self._free, self._set.active())
            while True:
                # The strong rule would admit several times the groups that enter, and the check catches any miss.
                self._admit(held, pull, 128 + 3 * entered // 2)
                solutions = self._set.solve(levels, size, keep_scores=True)
                relative = [each.scores / level for each, level in zip(solutions, levels, strict=True)]
                ratios = self._relative(self._dictionary.gradient_norms(np.vstack(relative)))
                pull = ratios.copy()
                inside = self._set.groups[self._set.groups >= 0]
                ratios[inside] = 0
                if ratios.max() <= 1 + self._options.tol:
                    break
                # Groups that were missed stay in, so that the loop must end.
                missed = np.union1d(missed, np.argsort(-ratios)[: min(np.count_nonzero(ratios > 1), 128 + len(inside))])
                held = np.union1d(self._set.active(), missed)
            entered = len(np.setdiff1d(self._set.active(), before))
            yield from self._report(levels, solutions)

    def walk(self, finished: Callable[[list[Step]], bool] | None = None) -> list[Step]:
        """Solve each lambda in turn, until ``finished`` says that the rest are not needed."""
        steps = []
        with progress.bar(len(self.lambdas), "Path") as meter:
            for step in self._whole() if self._is_whole else self._streamed():
                steps.append(step)
                meter.update()
                if finished and finished(steps):
                    break
        if not (worst := np.max([step.gap for step in steps])) <= self._options.tol:
            message = f"The solver stopped at a relative gap of {worst:.1e}, above tol={self._options.tol:g}."
            warn(f"{message} Raise tol or lambda_min_ratio.", ConvergenceWarning)
        return steps


def cross_validated(dictionary: Dictionary, task: Task, options: PathOptions, free: np.ndarray) -> Path:
    return Path(dictionary, task, options, free, *task.fold_weights())


def cv_error(steps: list[Step]) -> tuple[np.ndarray, np.ndarray]:
    """The mean held-out loss at each lambda, and its standard error over folds."""
    loss = np.array([step.held_out_loss for step in steps], float)
    return loss.mean(axis=1), loss.std(axis=1, ddof=1) / np.sqrt(loss.shape[1])


def past_best(steps: list[Step], patience: int = PATIENCE) -> bool:
    return len(steps) - 1 - int(np.argmin([step.held_out_loss.mean() for step in steps])) >= patience
