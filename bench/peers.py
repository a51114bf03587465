"""Other libraries' estimators, each with its defaults, behind the interface that ``simulate`` expects."""

import numpy as np
import pandas as pd


def numeric(X) -> np.ndarray:
    return np.asarray(pd.get_dummies(X) if isinstance(X, pd.DataFrame) else X, float)


class CausalForest:
    def fit(self, X, y, *, treatment):
        from econml.dml import CausalForestDML

        self.model = CausalForestDML(discrete_treatment=True, random_state=0).fit(y, treatment, X=numeric(X))
        return self

    def predict(self, X):
        return self.model.effect(numeric(X))

    def predict_interval(self, X, level=0.95):
        return self.model.effect_interval(numeric(X), alpha=1 - level)


class MetaLearner:
    """EconML's T- or X-learner on LightGBM."""

    def __init__(self, kind):
        self.kind = kind

    def fit(self, X, y, *, treatment):
        from econml import metalearners
        from lightgbm import LGBMRegressor

        self.model = getattr(metalearners, f"{self.kind}Learner")(models=LGBMRegressor(verbose=-1))
        self.model.fit(y, treatment, X=numeric(X))
        return self

    def predict(self, X):
        return self.model.effect(numeric(X))


class BayesianCausalForest:
    def fit(self, X, y, *, treatment):
        from stochtree import BCFModel

        self.model = BCFModel()
        arrays = {"X_train": numeric(X), "Z_train": np.asarray(treatment, float), "y_train": np.asarray(y, float)}
        self.model.sample(**arrays, general_params={"random_seed": 0})
        return self

    def _draws(self, X):
        return self.model.predict(numeric(X), np.ones(len(X)), terms="cate")

    def predict(self, X):
        return self._draws(X).mean(axis=1)

    def predict_interval(self, X, level=0.95):
        return tuple(np.quantile(self._draws(X), [0.5 - level / 2, 0.5 + level / 2], axis=1))


PEERS = {
    "CausalForestDML": CausalForest(),
    "T-learner": MetaLearner("T"),
    "X-learner": MetaLearner("X"),
    "Bayesian causal forest": BayesianCausalForest(),
}
