"""The user's own scikit-learn models, as learners and as nuisances."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import has_fit_parameter

from ..runtime import lanes
from ..study.covariates import Table
from ..task import Task
from .bands import Resampled, resampled
from .base import Fit, Learner
from .features import Features
from .reweighting import Reweighting

RESAMPLES = 20


def _weight_keyword(estimator: Any) -> str | None:
    """What a plain model, or a pipeline that ends in one, calls its weights."""
    if steps := getattr(estimator, "steps", None):
        return (inner := _weight_keyword(steps[-1][1])) and f"{steps[-1][0]}__{inner}"
    is_plain = not any(hasattr(member, "steps") for member in _members(estimator))
    return "sample_weight" if is_plain and has_fit_parameter(estimator, "sample_weight") else None


def _members(value: Any) -> Iterator[Any]:
    """Every estimator within one, the candidates of a search included."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        yield value
        value = value.get_params(deep=False)
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _members(each)


def offers(model: Any, method: str) -> bool:
    """Whether a model will have this method once fitted. A stack hides it until its default last step is made."""
    pending = any(getattr(member, "final_estimator", "") is None for member in _members(model))
    return hasattr(type(model) if pending else model, method)


def _route_weights(model: Any) -> None:
    """Ask for the weights in every predictor and scorer within a search or a stack. Transformers do without."""
    from sklearn.ensemble import StackingClassifier, StackingRegressor
    from sklearn.linear_model import LogisticRegression, RidgeCV

    for member in _members(model):
        predicts = is_regressor(member) or is_classifier(member)
        if has_fit_parameter(member, "sample_weight") and hasattr(member, "set_fit_request"):
            member.set_fit_request(sample_weight=predicts)
        elif predicts and not isinstance(member.get_metadata_routing(), MetadataRouter):
            raise TypeError(f"{type(member).__name__}.fit takes no sample_weight. Use a model that does.")
        if hasattr(member, "set_score_request") and "sample_weight" in signature(member.score).parameters:
            member.set_score_request(sample_weight=True)
        if scoring := getattr(member, "scoring", None):
            member.scoring = _weighted_scorer(scoring)
        if isinstance(member, StackingRegressor | StackingClassifier) and member.final_estimator is None:
            # The default is made during the fit, too late to ask for anything.
            final = RidgeCV() if is_regressor(member) else LogisticRegression()
            member.final_estimator = final.set_fit_request(sample_weight=True)
    if not model.get_metadata_routing().consumes("fit", ["sample_weight"]):
        raise TypeError(f"{type(model).__name__}.fit takes no sample_weight. Use a model that does.")


def _weighted_scorer(scoring: Any) -> Any:
    from sklearn.metrics import get_scorer

    if isinstance(scoring, list | tuple | set | dict):
        return {name: _weighted_scorer(scoring[name] if isinstance(scoring, dict) else name) for name in scoring}
    scorer = get_scorer(scoring)
    return scorer.set_score_request(sample_weight=True) if hasattr(scorer, "set_score_request") else scorer


@contextmanager
def _taking_weights(model: Any) -> Iterator[str]:
    """The keyword for a copy's weights, under the routing that it needs, whichever the user has set."""
    keyword = _weight_keyword(model)
    with config_context(enable_metadata_routing=keyword is None):
        if keyword is None:
            _route_weights(model)
        yield keyword or "sample_weight"


def fit_copy(estimator: Any, features: np.ndarray, target: np.ndarray, weights: np.ndarray, seed: int) -> Any:
    """A fitted copy, seeded if the user left it unseeded. Equal weights are not passed: not every model takes them."""
    lanes.stop_if_cancelled()
    model = clone(estimator)
    unseeded = [name for name, value in model.get_params().items() if name.endswith("random_state") and value is None]
    model.set_params(**dict.fromkeys(unseeded, seed % 2**32))
    if not np.ptp(weights):
        return model.fit(features, target)
    with _taking_weights(model) as keyword:
        return model.fit(features, target, **{keyword: weights})


@dataclass(frozen=True, eq=False)
class Regressors:
    """One fitted regressor for each contrast."""

    features: Features
    regressors: list
    rotation: np.ndarray

    def predict(self, values: np.ndarray) -> np.ndarray:
        features = self.features.transform(values).astype(np.float64)
        return np.column_stack([regressor.predict(features) for regressor in self.regressors]) @ self.rotation


class Foreign(Learner):
    """Any regressor that takes ``sample_weight``. Its rows are reweighted by their out-of-fold residuals."""

    most_columns = 4096

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def check(self) -> None:
        with _taking_weights(clone(self.regressor)):
            pass

    def _refit(self, encoder: Features, features: np.ndarray, task: Task, plain: Any, counts: np.ndarray) -> Regressors:
        rows = counts > 0
        problems = zip(plain.targets[:, rows], (plain.weights * counts)[:, rows], strict=True)
        return Regressors(
            encoder, [fit_copy(self.regressor, features[rows], *p, task.seed) for p in problems], plain.rotation
        )

    def fit(self, table: Table, task: Task) -> Fit:
        encoder = Features.learn(table)
        features = encoder.transform(table.values).astype(np.float64)

        def cross_fit(target: np.ndarray, weights: np.ndarray) -> tuple[None, np.ndarray]:
            held_out = np.empty(len(target))
            for test in task.folds == np.arange(task.n_folds)[:, None]:
                model = fit_copy(self.regressor, features[~test], target[~test], weights[~test], task.seed)
                held_out[test] = model.predict(features[test])
            return None, held_out

        reweighting = Reweighting(task)
        _, held_out, plain = reweighting.step(reweighting.after(reweighting.rounds - 1, cross_fit), cross_fit)
        return Fit(self._refit(encoder, features, task, plain, np.ones(len(features))), held_out, plain)

    def band(self, table: Table, task: Task, fit: Fit) -> Resampled:
        encoder, counts = fit.model.features, list(task.bootstrap_weights(RESAMPLES) / task.weights)
        features = encoder.transform(table.values).astype(np.float64)
        models = lanes.run(
            lambda each: self._refit(encoder, features, task, fit.tuned, each), counts, width=1, label="Resampling"
        )
        return resampled(table, task, fit, models)
