"""Individual effects that outliers do not distort."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from ..blocks.candidates import Candidates
from ..blocks.search import Search, tamed
from ..learners import Additive, Boosting, Forest, Network
from ..learners.additive import averaged_band, averaged_fit
from ..learners.base import Band, Fit, Learner
from ..learners.foreign import Foreign
from ..learners.surfaces import Guide, code
from ..recipes import effect, pipelines, survey
from ..recipes.adjustment import METHODS
from ..recipes.nuisances import Nuisances, Recipe, fit_nuisances
from ..runtime import stages
from ..study import options
from ..study.covariates import Table
from ..study.reading import Study
from ..task import Task
from .effect import EffectEstimator
from .state import Shape, Training

LEARNERS: dict[str, Any] = {"additive": Additive, "boosting": Boosting, "forest": Forest, "network": Network}


def _promising(nuisances: Nuisances, task: Task, learner: Learner | None) -> np.ndarray:
    """All the covariates, or else those that a search finds for the effect and those that predict the outcome."""
    covariates = nuisances.study.covariates
    if covariates.shape[1] <= learner.most_columns if learner else survey.is_whole(*covariates.shape):
        return np.arange(covariates.shape[1])
    candidates = Candidates(covariates, task.weights, contrasts=task.multipliers.shape[1])
    search = Search(candidates, [tamed(task.target)], task.multipliers, task.weights)
    if learner is None:
        return np.union1d(survey.strongest(search, len(task.target)), nuisances.columns)
    present = nuisances.fitted.presence[:2, : len(nuisances.columns)].max(axis=0) > 0.5
    return np.union1d(search.choose(), nuisances.columns[present])


def _blend(nuisances: Nuisances, columns: np.ndarray, table: Table, task: Task) -> Fit:
    """``learner="auto"``."""
    (coding, sheet), fitted, places = code(table), nuisances.fitted, np.searchsorted(columns, nuisances.columns)
    prognostic = np.zeros(len(columns), np.float32)
    prognostic[places] = fitted.presence[0, : len(places)]
    sheet = effect.with_prognosis(sheet, fitted)
    blended = stages.run(effect.blend, sheet, task, fitted, prognostic)
    if fitted.function is None:
        return averaged_fit(coding, sheet, blended.direct)
    fit = averaged_fit(coding.extended(), sheet, blended.direct)
    guide = Guide(nuisances.outcome_model(columns), fitted.allocation, float(blended.share), blended.shift)
    return Fit(replace(fit.model, guide=guide), blended.held_out, fit.tuned)


class RobustCATE(EffectEstimator[Learner | None]):
    """Li et al.'s robust estimators of the conditional average treatment effect.

    Minimises ``mean_i w_i M(y_i - g_i - sum_a c_ia tau_a(x_i))``, where M is the loss and the method sets w, g and c.

    Parameters
    ----------
    method : ``"r"``, ``"a"``, ``"mcm"``, ``"mcm-ea"``, ``"ipw"``, ``"aipw"``, or ``"q"`` for robust Q-learning,
        which fits the main effect and the effect together and is additive.
    learner : ``"auto"`` averages over curves and pairs, and blends that with the outcome model's own effect. Or
        ``"additive"``, ``"boosting"``, ``"forest"``, ``"network"``, an instance from ``jaxtem.learners``, or any
        scikit-learn regressor that takes ``sample_weight``.
    """

    def __init__(
        self,
        *,
        method: str = "r",
        learner: Any = "auto",
        assignment: Any = "auto",
        main_effect: Any = "auto",
        loss: str = "auto",
        reference: Any = None,
        maximize: bool = True,
        cv: int = 5,
        random_state: int | None = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.method = method
        self.learner = learner
        self.assignment = assignment
        self.main_effect = main_effect
        self.loss = loss
        self.reference = reference
        self.maximize = maximize
        self.cv = cv
        self.random_state = random_state
        self.progress = progress

    def _check_options(self) -> tuple[Recipe, Learner | None]:
        options.one_of("method", self.method, (*METHODS, "q"))
        return self._recipe(), self._learner()

    def _learner(self) -> Learner | None:
        """None stands for the blend, which needs the nuisances."""
        if hasattr(self.learner, "fit") and not isinstance(self.learner, type):
            learner = clone(self.learner) if isinstance(self.learner, Learner) else Foreign(clone(self.learner))
        else:
            options.one_of("learner", self.learner, ("auto", *LEARNERS), "a learner or a scikit-learn regressor")
            if self.learner == "auto" and self.method != "q":
                return None
            learner = LEARNERS.get(self.learner, Additive)()
        if self.method == "q" and not isinstance(learner, Additive):
            raise ValueError(f"method='q' is an additive model. Use learner='additive', not {self.learner!r}.")
        learner.check()
        return learner

    def _fit_study(self, study: Study, checked: tuple[Recipe, Learner | None]) -> Self:
        recipe, learner = checked
        nuisances = fit_nuisances(study, recipe)
        taper = learner is None or learner.needs_taper
        task = nuisances.fitted.joint_task() if self.method == "q" else nuisances.task(self.method, taper)
        columns = _promising(nuisances, task, learner)
        table = replace(study.covariates.table(columns), omitted=study.covariates.shape[1] - len(columns))
        fit = learner.fit(table, task) if learner else _blend(nuisances, columns, table, task)
        name = type(getattr(learner, "regressor", learner)).__name__ if learner else "averaged"
        method = f"{self.method!r} of Li et al., with the {name} learner"
        return self._keep(nuisances, columns, table, task, fit, method=method, plan=learner)

    def _pipeline(self, shape: Shape) -> pipelines.Cate | None:
        recipe, learner = self._check_options()
        is_additive = isinstance(learner, Additive) and learner.penalty == "evidence"
        if not shape.is_held_whole or (learner and not (is_additive and shape.covariates <= learner.most_columns)):
            return None
        return pipelines.Cate(recipe, self.method, is_additive)

    def _fit_band(self, training: Training[Learner | None]) -> Band:
        if training.plan is None:
            return averaged_band(training.task, training.fit)
        return training.plan.band(training.table, training.task, training.fit)
