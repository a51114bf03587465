"""The models with which an outcome fills in what was not observed."""

from dataclasses import dataclass

import numpy as np

from ..kernels.hazards import Exposure
from ..learners.sheets import Sheet
from ..runtime import stages
from ..study.reading import Study
from ..task import Task
from . import hazard, outliers, propensity
from .adjustment import Given, Settings, adjust, base_task, settled


@dataclass(frozen=True, eq=False)
class Models:
    """The averaged learner on a study's covariates and arms. Every prediction is out of fold."""

    study: Study
    sheet: Sheet
    fields: dict
    """Of a task: the folds, their number, the design and the seed."""
    sample: tuple[np.ndarray, np.ndarray] | None

    @property
    def arm(self) -> np.ndarray:
        return self.study.arm

    @property
    def weights(self) -> np.ndarray:
        return self.study.weights

    @property
    def floor(self) -> float:
        return float(propensity.floor(np.array(0.25), len(self.arm)))

    def hazards(self, exposure: Exposure) -> np.ndarray:
        weights = self.weights
        base = Task(0 * weights, weights[:, None], weights, "squared", **self.fields)
        return stages.run(hazard.held_out, self.sheet, base, self.arm, exposure, self.sample, n_arms=self.study.n_arms)

    def means(self, y: np.ndarray, known: np.ndarray, loss: str) -> tuple[np.ndarray, str]:
        study, standard = self.study, outliers.standardise(y, loss != "squared")
        # A small stratum's level would hold the row's own outcome. Large strata are among the covariates.
        fields = self.fields | {"design": study.design._replace(strata=None)}
        taken, inverse = self.sample or (np.arange(len(y)), np.ones(len(y)))
        given = Given(sample=(taken[known[taken]], inverse[known[taken]]))
        settings = Settings(
            study.n_arms, len(self.sheet.levels), loss, len(np.unique(y)) == 2, estimates_arm=False, by_design=True
        )
        base = base_task(y, standard, study.weights * known, **fields)
        fitted = settled(stages.run(adjust, self.sheet, base, self.arm, study.weights, given, settings=settings))
        return standard.centre + standard.scale * (fitted.outcomes * study.received).sum(axis=1), fitted.base.loss
