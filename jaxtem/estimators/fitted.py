"""What all the estimators share: scikit-learn's manners, reading new rows, recommending and saving."""

import os
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ..recipes.allocation import Queue, best_arms, net_worth
from ..runtime import lanes
from ..storage import archive, document
from ..study import options
from ..study.costs import read_budget, read_cost
from ..study.new_rows import Frame, read_rows
from ..study.reading import KEYWORDS, Study, read_study
from .findings import Findings
from .routing import StudyRequest


class FittedEstimator(BaseEstimator, ABC):
    __metadata_request__fit = dict.fromkeys(KEYWORDS, True)

    assignment: Any
    main_effect: Any
    cv: int
    reference: Any
    maximize: bool
    random_state: int | None
    progress: bool | str
    _benefit_has_units = True
    """Whether differences in ``_benefit`` are effects on the outcome, or only put the arms in order."""

    def _check_common(self) -> int:
        options.one_of("maximize", self.maximize, (True, False))
        return options.check_run(self.random_state, self.progress)

    @abstractmethod
    def _check_options(self) -> Any:
        """Refuse invalid options, before any data is read. What this returns is passed to ``_fit_study``."""

    @abstractmethod
    def _fit_study(self, study: Study, checked: Any, /) -> Self:
        """The method's steps. The estimator changes only in the last, so a failed fit leaves it as it was."""

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any,
        adjust: Any = None,
        strata: Any = None,
        propensity: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit to a study, and return the model. A fit that fails or is interrupted leaves the model as it was."""
        checked = self._check_options()
        with lanes.working(self.progress):
            study = read_study(X, y, treatment, adjust, strata, propensity, sample_weight, groups, self.reference)
            return self._fit_study(study, checked)

    def _adopt(self, frame: Frame, result: Any, training: Any = None, findings: Findings | None = None) -> Self:
        self._frame, self._result, self._training, self._findings = frame, result, training, findings or Findings()
        self._fitted_params = self.get_params(deep=False)
        self.n_features_in_ = len(frame.schema.labels)
        for stale in ("feature_names_in_", "_held_out"):
            self.__dict__.pop(stale, None)
        if frame.schema.labels.inferred_type == "string":
            self.feature_names_in_ = frame.schema.labels.to_numpy(object)
        return self

    def _check_fitted(self) -> None:
        if not hasattr(self, "_frame"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    @property
    def _found(self) -> Findings:
        self._check_fitted()
        return self._findings

    def get_metadata_routing(self) -> StudyRequest:
        """What scikit-learn's searches pass on: every keyword of the study, split with the rows."""
        return StudyRequest.of(super().get_metadata_routing())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.categorical = True
        return tags

    def _read(self, X: Any) -> tuple[np.ndarray, Any]:
        self._check_fitted()
        return read_rows(X, self._frame.schema, self._frame.columns)

    @abstractmethod
    def _benefit(self, values: np.ndarray) -> np.ndarray:
        """(row, arm) numbers that order the arms as their expected outcomes do."""

    def _benefit_by_label(self, X: Any, labels: list) -> np.ndarray:
        """For another study, which numbers the arms in its own way."""
        values = self._read(X)[0]
        return self._benefit(values)[:, [self._frame.arms.code(label, "treatment") for label in labels]]

    def _check_cost(self, cost: Any) -> None:
        if cost is not None and not self._benefit_has_units:
            raise ValueError(
                f"{type(self).__name__} ranks the arms without estimating by how much they differ, so it cannot weigh "
                "a cost. Use RobustCATE or PolicyTree, or take each row's cost out of y."
            )

    def _costs(self, cost: Any) -> np.ndarray:
        self._check_cost(cost)
        return read_cost(cost, self._frame.arms)

    def recommend(self, X: Any, cost: Any = None, budget: float | None = None) -> np.ndarray:
        """The best arm for each row, in the labels of ``treatment``.

        Parameters
        ----------
        cost : a mapping from arm to its cost in the outcome's units, or one number for every arm but the reference.
            A cost counts against its arm whether larger or smaller outcomes are better.
        budget : the largest share of these rows that may leave the reference arm. Those who gain most, net of costs,
            come first, and ties go by a fixed lottery. Nobody leaves who would not gain.
        """
        values, arms = self._read(X)[0], self._frame.arms
        costs, budget = self._costs(cost), read_budget(budget, arms)
        with lanes.working():
            worth = net_worth(self._benefit(values), self._frame.maximize, costs)
        chosen = best_arms(worth, arms.baseline) if budget is None else Queue.of(worth, arms.baseline).within(budget)
        return arms.name(chosen)

    @abstractmethod
    def _finish(self) -> None:
        """Do all the work that waits for a request, since a saved model has no rows to do it from."""

    def save(self, path: str | os.PathLike) -> None:
        """Write the model to a file that ``jaxtem.load`` reads.

        The file holds the fit and its reports, and no pickle. Reports that need the training rows are left out.
        """
        self._check_fitted()
        document.refuse_foreign(self._fitted_params)
        self._finish()
        parts = {"frame": self._frame, "result": self._result, "findings": self._findings}
        archive.write(path, type(self), self._fitted_params, parts)
