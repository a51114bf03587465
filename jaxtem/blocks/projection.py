"""An unpenalised fit on a few blocks, from which tests and paths start."""

from collections.abc import Iterable

import numpy as np

from ..kernels import losses
from ..kernels.projection import REWEIGHTINGS, RIDGE
from ..task import Task, robust_scale


def fixed_columns(task: Task) -> list[np.ndarray]:
    """The intercept and the average effects, as blocks (column, row) of unit size. No penalty touches them."""
    multipliers = task.multipliers.T / np.sqrt(np.average(task.multipliers**2, axis=0, weights=task.weights))[:, None]
    return [np.ones((1, len(task.target)), np.float32), multipliers.astype(np.float32)]


class Projection:
    """The fit of a task's target on the fixed columns and ``blocks``, with every row scaled by its root weight.

    For a robust loss, ``score`` is psi of the residuals and ``curvature`` its mean slope.
    """

    def __init__(self, task: Task, blocks: Iterable[np.ndarray], cutoff: float | None = None) -> None:
        self.root = np.sqrt(task.weights / task.weights.sum()).astype(np.float32)
        self.design = np.vstack([*fixed_columns(task), *blocks])
        self.design *= self.root
        target = task.target.astype(np.float32)
        reweights = np.ones_like(target)
        self.gram = self._gram(self.design)
        gram, threshold = self.gram, losses.LOSSES[task.loss].newton_threshold
        for step in range(1 + REWEIGHTINGS[task.loss]):
            gram = self._gram(self.design * np.sqrt(reweights)) if step else gram
            self.coef = np.linalg.solve(gram, self.design @ (target * self.root * reweights))
            self.residual = target - (self.coef.astype(np.float32) @ self.design) / self.root.clip(min=1e-20)
            self.scale = robust_scale(self.residual[task.weights > 0])
            limit = threshold * self.scale if cutoff is None else cutoff
            reweights = losses.reweight(self.residual, limit)
        self.score = losses.score(self.residual, limit)
        self.curvature = losses.curvature(self.residual, task.weights, self.scale, np.float64(threshold))

    @staticmethod
    def _gram(design: np.ndarray) -> np.ndarray:
        gram = (design @ design.T).astype(np.float64)
        return gram + RIDGE * gram.diagonal().max() * np.eye(len(gram))
