"""Individual effects that outliers do not distort."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone

from ..blocks.candidates import Candidates
from ..blocks.search import Search, tamed
from ..learners import Additive, Boosting, Forest, Network
from ..learners.base import Band, Learner
from ..learners.foreign import Foreign
from ..recipes.blend import Auto
from ..recipes.nuisances import METHODS, Nuisances, Recipe, fit_nuisances
from ..study import options
from ..study.reading import Study
from ..task import Task
from .effect import EffectEstimator, Training

LEARNERS: dict[str, Any] = {"additive": Additive, "boosting": Boosting, "forest": Forest, "network": Network}


def _promising(nuisances: Nuisances, task: Task, most: int) -> np.ndarray:
    """All the covariates, or else those that a search finds for the effect and those that predict the outcome."""
    covariates = nuisances.study.covariates
    if covariates.shape[1] <= most:
        return np.arange(covariates.shape[1])
    candidates = Candidates(covariates, task.weights, contrasts=task.multipliers.shape[1])
    return np.union1d(
        Search(candidates, [tamed(task.target)], task.multipliers, task.weights).choose(), nuisances.columns
    )


class RobustCATE(EffectEstimator):
    """Li et al.'s robust estimators of the conditional average treatment effect.

    Minimises ``mean_i w_i M(y_i - g_i - sum_a c_ia tau_a(x_i))``, where M is the loss and the method sets w, g and c.

    Parameters
    ----------
    method : ``"r"``, ``"a"``, ``"mcm"``, ``"mcm-ea"``, ``"ipw"``, ``"aipw"``, or ``"q"`` for robust Q-learning,
        which fits the main effect and the effect together and is additive.
    learner : ``"auto"`` blends an additive-then-boosted fit with the difference of the arms' outcome models. Or
        ``"additive"``, ``"boosting"``, ``"forest"``, ``"network"``, an instance from ``jaxtem.learners``, or any
        scikit-learn regressor that takes ``sample_weight``.
    assignment, main_effect, loss, reference, maximize, cv, random_state, progress : see docs/api.md.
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
        return self._recipe(by_arm=True), self._learner()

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
        kind = learner or Auto
        task = nuisances.joint_task() if self.method == "q" else nuisances.task(self.method, kind.needs_taper)
        columns = _promising(nuisances, task, kind.most_columns)
        table = study.covariates.table(columns)
        if learner is None:
            # The arms' models can predict for new rows only if they read nothing but X.
            arms = nuisances.outcome.models if study.adjust is None else None
            learner = Auto(arms, np.searchsorted(columns, nuisances.columns), nuisances.outcome.means)
        fit = learner.fit(table, task)
        name = "blended" if kind is Auto else type(getattr(learner, "regressor", learner)).__name__
        method = f"{self.method!r} of Li et al., with the {name} learner"
        return self._keep(
            nuisances, columns, table, task, fit.model, means=nuisances.means, method=method, extra=(learner, fit)
        )

    def _fit_band(self, training: Training) -> Band:
        learner, fit = training.extra
        return learner.band(training.table, training.task, fit)
