"""The rules that can be judged, and what each says of rows that it was not fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from ..estimators.fitted import FittedEstimator
from ..estimators.folds import fit_without, training_keywords
from ..estimators.tree import PolicyTree
from ..study.costs import read_cost
from ..study.messages import some
from ..study.reading import Study
from ..study.vectors import Rows

# What an evaluation takes from its models unless it is told, and what it assumes of a fixed rule.
SETTINGS = {"reference": None, "maximize": True, "assignment": "auto"}


def final_step(model: Any) -> FittedEstimator | None:
    """The jaxtem estimator in a model, or None for a fixed rule."""
    final = model.steps[-1][1] if hasattr(model, "steps") else model
    if isinstance(final, FittedEstimator):
        return final
    if not callable(model) or isinstance(model, type):
        what = f"the class {model.__name__}" if isinstance(model, type) else type(final).__name__
        raise TypeError(
            f"model must be a jaxtem estimator, a pipeline that ends in one, or a function from X to arms, not {what}."
        )
    return None


def agreed_settings(finals: list[FittedEstimator], given: dict[str, Any]) -> dict[str, Any]:
    """The ``SETTINGS`` and the costs: as given, or else as the models have them."""
    settings = {}
    for name, default in (SETTINGS | {"cost": None}).items():
        own = [value for final in finals if (value := getattr(final, name, None)) is not None]
        distinct = dict.fromkeys(map(repr, own))
        if given[name] is None and len(distinct) > 1:
            raise ValueError(f"The models differ in {name}: {', '.join(distinct)}. Pass the {name}= to judge them by.")
        settings[name] = [*own, default][0] if given[name] is None else given[name]
    return settings


@dataclass(frozen=True, eq=False)
class Refitted:
    """An estimator or a pipeline, set to the evaluation's terms. ``costs`` are those that it decides by."""

    model: Any
    final: FittedEstimator
    costs: np.ndarray

    @classmethod
    def of(cls, model: Any, settings: dict[str, Any], study: Study) -> "Refitted":
        model = clone(model)
        final = final_step(model)
        assert final is not None
        final.set_params(progress=False, **{name: settings[name] for name in SETTINGS})
        cost = settings["cost"]
        if isinstance(final, PolicyTree):
            cost = final.set_params(cost=cost if final.cost is None else final.cost).cost
        final._check_cost(cost)
        return cls(model, final, read_cost(cost, study.arms))

    @property
    def takes_scores(self) -> bool:
        """Whether this is a tree that would compute the evaluation's own scores again in every fold."""
        return isinstance(self.model, PolicyTree) and self.model.main_effect == "auto"

    def benefit_from(self, scores: np.ndarray, study: Study, held_out: np.ndarray) -> np.ndarray:
        """As ``benefit``. Held-out outcomes reach the tree only through nuisances, to which scores are orthogonal."""
        train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        rows = study.covariates.take(train), study.arms, scores[train], self.costs, study.weights[train]
        return clone(self.model)._grow(*rows, None)._benefit_by_label(study.covariates.take(test), study.arms.labels)

    def benefit(self, X: Any, study: Study, held_out: np.ndarray) -> np.ndarray:
        """Fit a copy without these rows, and return its (row, arm) benefits for them."""
        train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        model: Any
        if isinstance(self.model, FittedEstimator):
            model, new = fit_without(self.model, study, held_out), study.covariates.take(test)
        else:
            model, keywords = clone(self.model), training_keywords(study, train)
            prefix = "" if sklearn.get_config()["enable_metadata_routing"] else f"{model.steps[-1][0]}__"
            keywords = {prefix + name: value for name, value in keywords.items()}
            model.fit(_safe_indexing(X, study.kept[train]), study.outcome.as_given(train), **keywords)
            new = _safe_indexing(X, study.kept[test])
            model, new = model[-1], model[:-1].transform(new) if len(model) > 1 else new
        return model._benefit_by_label(new, study.arms.labels)


def fixed_choices(rule: Any, X: Any, study: Study) -> np.ndarray:
    """The codes of the arms that a function gives the study's rows. One label stands for every row."""
    answer, rows = rule(X), Rows(study.given.count, study.given.index)
    if answer is not None and np.ndim(answer) == 0:
        answer = [np.asarray(answer).item()] * rows.count
    codes, labels = pd.factorize(rows.labels("The rule's answer", answer).iloc[study.kept])
    if unknown := [label for label in labels if label not in study.arms.labels]:
        raise ValueError(f"The rule gave {some(unknown)}, but the arms are {study.arms.listing}. Return arms' labels.")
    return np.array([study.arms.labels.index(label) for label in labels])[codes]
