"""Intervals from resamples, widened by the bias that an additive fit finds in the held-out residuals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..study.covariates import Table
from ..task import Task
from .additive import Additive, averaged_band
from .base import Fit, Model
from .curves import Curves
from .surfaces import AveragedBand


def moments(models: list, values: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance over models along one contrast, by Welford's update."""
    mean, squares = np.zeros(len(values)), np.zeros(len(values))
    for count, model in enumerate(models, start=1):
        change = model.predict(values) @ direction - mean
        mean += change / count
        squares += change**2 * (count - 1) / count
    return mean, squares / max(len(models) - 1, 1)


@dataclass(frozen=True, eq=False)
class Resampled:
    """Resampling sees variance alone. A forest's error is mostly bias, which ``bias`` estimates."""

    model: Model
    resamples: list
    bias: AveragedBand | Curves

    def interval(self, values: np.ndarray, direction: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = moments(self.resamples, values, direction)
        corrected = (self.model.predict(values) + self.bias.predict(values)) @ direction
        reach = stdtrit(len(self.resamples) - 1, 0.5 + level / 2) * np.sqrt(
            variance + self.bias.variance(values, direction)
        )
        return np.minimum(mean, corrected) - reach, np.maximum(mean, corrected) + reach


def resampled(table: Table, task: Task, fit: Fit, resamples: list) -> Resampled:
    """A fit that ran no folds takes each row's held-out prediction from the resamples that left the row out."""
    held_out: Any = fit.held_out
    if not held_out.size:
        unseen = (task.bootstrap_weights(len(resamples)) == 0) + 1e-9
        held_out = sum(out[:, None] * model.predict(table.values) for out, model in zip(unseen, resamples, strict=True))
        held_out = held_out / unseen.sum(axis=0)[:, None]
    left = task.after(held_out)
    return Resampled(fit.model, resamples, averaged_band(left, Additive().fit(table, left)))
