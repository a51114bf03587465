"""The objective for regressors that need a plain target: ``r / c`` with weight ``w c^2``, reweighted for robustness.

With several contrasts, each is fitted in turn to what the others leave.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels import losses
from ..task import Task, robust_scale

REWEIGHTINGS = 3
# Held-out residuals are too rough for a narrower threshold: it would give a few lucky rows all the weight.
LEAST_THRESHOLD = 0.3

Regress = Callable[[np.ndarray, np.ndarray], tuple[Any, np.ndarray]]
"""From a target and weights to a model and its held-out predictions."""


@dataclass(frozen=True, eq=False)
class PlainProblem:
    """The last round's targets and weights (contrast, row), and the map from their fits to the task's contrasts."""

    targets: np.ndarray
    weights: np.ndarray
    rotation: np.ndarray


def reweighted(task: Task, regress: Regress, absolute: bool = False) -> tuple[list, np.ndarray, PlainProblem]:
    """One model for each contrast, and held-out predictions. An ``absolute`` regressor minimises LAD by itself."""
    # In these coordinates the contrasts are uncorrelated on average, so few rounds are needed.
    covariance = (task.multipliers.T * task.weights) @ task.multipliers / task.weights.sum()
    rotation = np.linalg.inv(np.linalg.cholesky(covariance))
    multipliers = task.multipliers @ rotation.T
    held_out = np.tile(np.linalg.solve(rotation.T, task.constant()), (len(task.target), 1))
    m = multipliers.shape[1]
    threshold = np.inf if absolute else max(losses.LOSSES[task.loss].newton_threshold, LEAST_THRESHOLD)
    models, (targets, weights) = [None] * m, np.zeros((2, m, len(task.target)))
    for _ in range(REWEIGHTINGS if np.isfinite(threshold) else min(m, 2)):
        for at, c in enumerate(multipliers.T):
            residual = task.residual(held_out @ rotation)
            # A row whose multiplier is nearly zero says nothing of this contrast, and its target would be huge.
            useful = abs(c) > 0.01
            targets[at] = held_out[:, at] + np.divide(residual, c, out=np.zeros(len(c)), where=useful)
            weights[at] = task.weights * useful * c**2
            if absolute:
                # Unfloored, one row of a rare assignment would be the median of any leaf that it fell in.
                weights[at] /= abs(c).clip(min=0.6 * np.average(abs(c), weights=weights[at]))
            weights[at] *= losses.reweight(residual, threshold * robust_scale(residual))
            weights[at] /= weights[at].mean()
            models[at], held_out[:, at] = regress(targets[at], weights[at])
    return models, held_out @ rotation, PlainProblem(targets, weights, rotation)
