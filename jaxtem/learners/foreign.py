"""The user's own scikit-learn models, as learners and as nuisances."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from ..runtime import lanes
from ..study.covariates import Table
from ..task import Task
from .bands import Resampled, resampled
from .base import Fit, Learner
from .features import Features
from .reweighting import Reweighting

RESAMPLES = 20


def _weight_keyword(estimator: Any) -> str:
    if steps := getattr(estimator, "steps", None):
        return f"{steps[-1][0]}__{_weight_keyword(steps[-1][1])}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise TypeError(f"{type(estimator).__name__}.fit takes no sample_weight. Use a model that does.")
    return "sample_weight"


def fit_copy(estimator: Any, features: np.ndarray, target: np.ndarray, weights: np.ndarray, seed: int) -> Any:
    """A fitted copy, seeded if the user left it unseeded. Equal weights are not passed: not every model takes them."""
    model = clone(estimator)
    unseeded = [name for name, value in model.get_params().items() if name.endswith("random_state") and value is None]
    model.set_params(**dict.fromkeys(unseeded, seed % 2**32))
    return model.fit(features, target, **({_weight_keyword(model): weights} if np.ptp(weights) else {}))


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
        _weight_keyword(self.regressor)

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
