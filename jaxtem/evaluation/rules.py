"""The rules that can be judged, and what each says of rows that it was not fitted to."""

from dataclasses import dataclass
from itertools import count
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from ..estimators.fitted import FittedEstimator
from ..estimators.tree import PolicyTree
from ..study.costs import read_cost
from ..study.messages import some
from ..study.reading import LEAST_CLUSTERS, Study
from ..study.vectors import LEAST_ARM_SIZE, Rows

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


def refuse_small_folds(study: Study, tests: np.ndarray, cv: int) -> None:
    """Each training set must be a study of its own."""
    training = ~tests @ study.received
    if training.min() < LEAST_ARM_SIZE:
        arm = study.arms.labels[training.min(axis=0).argmin()]
        raise ValueError(f"Arm {arm!r} is too small to hold some of its rows out. Drop it, or merge it with another.")
    if (groups := study.clusters) is None:
        return

    def clusters(rows: np.ndarray) -> int:
        return len(np.unique(groups[rows]))

    def needed(least: int) -> int:
        """The fewest clusters that leave this many when a fold is held out."""
        return next(total for total in count(least) if total - ceil(total / min(cv, total)) >= least)

    for code, arm in enumerate(study.arms.labels):
        if min(clusters(~test & (study.arm == code)) for test in tests) < 2:
            has = clusters(study.arm == code)
            raise ValueError(
                f"Arm {arm!r} is in {has} clusters of groups, and holding out a fold needs at least "
                f"{max(needed(2), has + 1)} in each arm. A fixed rule needs no folds."
            )
    if min(clusters(~test) for test in tests) < LEAST_CLUSTERS:
        has = groups.max() + 1
        raise ValueError(
            f"groups has {has} clusters, and {cv} folds need at least {max(needed(LEAST_CLUSTERS), has + 1)}, "
            f"so that each fit has {LEAST_CLUSTERS}. For a few sites, use strata=. A fixed rule needs no folds."
        )


def _training_keywords(study: Study, rows: np.ndarray) -> dict[str, Any]:
    keywords: dict[str, Any] = {"treatment": study.arms.name(study.arm[rows])}
    if study.adjust:
        keywords["adjust"] = study.adjust.take(rows)
    if study.strata is not None:
        keywords["strata"] = study.strata[rows]
    if study.propensity is not None:
        keywords["propensity"] = dict(zip(study.arms.labels, study.propensity[rows].T, strict=True))
    if np.ptp(study.weights):
        keywords["sample_weight"] = study.weights[rows]
    if study.clusters is not None:
        keywords["groups"] = study.clusters[rows]
    return keywords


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

    def benefit(self, X: Any, study: Study, held_out: np.ndarray) -> np.ndarray:
        """Fit a copy without these rows, and return its (row, arm) benefits for them."""
        train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        model, keywords = clone(self.model), _training_keywords(study, train)
        if isinstance(model, FittedEstimator):
            new = study.covariates.take(test)
            model.fit(study.covariates.take(train), study.y[train], **keywords)
        else:
            prefix = "" if sklearn.get_config()["enable_metadata_routing"] else f"{model.steps[-1][0]}__"
            keywords = {prefix + name: value for name, value in keywords.items()}
            model.fit(_safe_indexing(X, study.kept[train]), study.y[train], **keywords)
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
