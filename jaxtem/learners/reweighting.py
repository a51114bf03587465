"""The objective for regressors that need a plain target: ``r / c`` with weight ``w c^2``, reweighted for robustness.

With several contrasts, each is fitted in turn to what the others leave.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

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
    """A round's targets and weights (contrast, row), and the map from their fits to the task's contrasts."""

    targets: np.ndarray
    weights: np.ndarray
    rotation: np.ndarray


class Round(NamedTuple):
    models: list
    """One for each contrast."""
    held_out: np.ndarray
    plain: PlainProblem


class Reweighting:
    """A task that takes ``rounds`` rounds of plain regressions. An ``absolute`` regressor minimises LAD by itself."""

    def __init__(self, task: Task, absolute: bool = False) -> None:
        self._task, self._absolute = task, absolute
        # In these coordinates the contrasts are uncorrelated on average, so few rounds are needed.
        covariance = (task.multipliers.T * task.weights) @ task.multipliers / task.weights.sum()
        self._rotation = np.linalg.inv(np.linalg.cholesky(covariance))
        self._threshold = np.inf if absolute else max(losses.LOSSES[task.loss].newton_threshold, LEAST_THRESHOLD)
        self.rounds = REWEIGHTINGS if np.isfinite(self._threshold) else min(len(covariance), 2)

    def after(self, rounds: int, regress: Regress) -> np.ndarray:
        """Held-out predictions after some rounds, from the best constant."""
        held_out = np.tile(self._task.constant(), (len(self._task.target), 1))
        for _ in range(rounds):
            held_out = self.step(held_out, regress).held_out
        return held_out

    def step(self, held_out: np.ndarray, regress: Regress) -> Round:
        task, rotation = self._task, self._rotation
        held_out = held_out @ np.linalg.inv(rotation)
        models, (targets, weights) = [None] * len(rotation), np.zeros((2, *held_out.T.shape))
        for at, c in enumerate(rotation @ task.multipliers.T):
            residual = task.residual(held_out @ rotation)
            # A row whose multiplier is nearly zero says nothing of this contrast, and its target would be huge.
            useful = abs(c) > 0.01
            targets[at] = held_out[:, at] + np.divide(residual, c, out=np.zeros(len(c)), where=useful)
            weights[at] = task.weights * useful * c**2
            if self._absolute:
                # Unfloored, one row of a rare assignment would be the median of any leaf that it fell in.
                weights[at] /= abs(c).clip(min=0.6 * np.average(abs(c), weights=weights[at]))
            weights[at] *= losses.reweight(residual, self._threshold * robust_scale(residual))
            weights[at] /= weights[at].mean()
            models[at], held_out[:, at] = regress(targets[at], weights[at])
        return Round(models, held_out @ rotation, PlainProblem(targets, weights, rotation))
