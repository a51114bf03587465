"""What every learner provides."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import BaseEstimator

from ..study import options
from ..study.covariates import Table
from ..task import Task


class Model(Protocol):
    def predict(self, values: np.ndarray) -> np.ndarray:
        """(row, contrast) predictions from a table's values."""


class Band(Protocol):
    def interval(self, values: np.ndarray, direction: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Pointwise limits for the prediction along one contrast."""


class Fit(NamedTuple):
    model: Any
    held_out: np.ndarray
    """Out-of-fold predictions; empty if the options were fixed and no folds were run."""
    tuned: Any = None
    """What tuning chose, for the band to reuse."""


class Learner(BaseEstimator, ABC):
    """A learner holds options only. It fits a task and, when first asked, works out that fit's uncertainty."""

    most_columns = 256
    """A wider table is cut down to its most promising covariates first."""
    needs_taper = True
    """Whether a row of huge weight can drag a robust fit along. If not, tapering would only starve the tails."""

    @abstractmethod
    def check(self) -> None:
        """Refuse invalid options."""

    @abstractmethod
    def fit(self, table: Table, task: Task) -> Fit:
        """Minimise a method's objective. ``RobustCATE(learner=...)`` calls this, so pass the learner there."""

    @abstractmethod
    def band(self, table: Table, task: Task, fit: Fit) -> Band:
        """A fit's pointwise intervals, which ``RobustCATE.predict_interval`` asks for."""

    def _check_whole(self, optional: tuple[str, ...] = (), **least: int) -> None:
        for name, limit in least.items():
            if name not in optional or getattr(self, name) is not None:
                options.whole(name, getattr(self, name), limit)
