"""What an estimator of effects holds: the fitted effect, the training rows, and the shape of a simulated study."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..kernels.contrasts import coding, combine
from ..learners.base import Fit
from ..recipes.balancing import Scores
from ..recipes.nuisances import ALL_ROWS, Nuisances
from ..recipes.survey import is_whole
from ..reports import averages
from ..reports.summary import Facts
from ..study.covariates import Table
from ..study.reading import Study
from ..task import Task

Plan = TypeVar("Plan")


@dataclass(frozen=True, eq=False)
class Effect:
    """A fitted effect, on an outcome that was divided by ``scale``."""

    model: Any
    scale: float
    averages: averages.Means
    facts: Facts
    span: float = np.inf
    """The most by which two arms can differ: the distance between a binary outcome's values, or a horizon."""

    def contrasts(self, values: np.ndarray) -> np.ndarray:
        """The model's (row, contrast) predictions, drawn in where two arms would differ by more than ``span``."""
        predictions = self.model.predict(values)
        if np.isinf(self.span):
            return predictions
        widest = np.ptp(combine(predictions, coding(predictions.shape[1] + 1).T), axis=1) * self.scale
        return predictions / (widest / self.span * (1 + 1e-12)).clip(min=1)[:, None]


@dataclass(frozen=True, eq=False)
class Training(Generic[Plan]):
    """The training rows. They stay in memory for work that is done on request, and are never saved."""

    nuisances: Nuisances
    table: Table
    task: Task
    fit: Fit
    scores: Scores
    """For the average over all rows."""
    plan: Plan
    """The estimator's own options, as they were at ``fit``."""
    fingerprint: int | None = None

    @property
    def study(self) -> Study:
        return self.nuisances.study

    def scores_for(self, target: str) -> Scores:
        return self.scores if target == "all" else self.nuisances.scores(target)

    def unchanged(self) -> Study:
        """The study, for work that passes over X again."""
        if self.fingerprint not in (None, self.study.covariates.fingerprint()):
            raise ValueError("X has changed since fit. It was too large to copy, so restore it or fit again.")
        return self.study


class Shape(NamedTuple):
    """What is known of a simulated study before it is drawn."""

    rows: int
    covariates: int
    modifiers: int
    intervals: bool

    @property
    def is_held_whole(self) -> bool:
        """Whether ``fit`` would neither sample its rows nor search its columns."""
        return self.rows <= ALL_ROWS and is_whole(self.rows, self.covariates)
