"""A model that is not jaxtem's, in a module that worker processes can import."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning


class Difference:
    """A foreign model. It fails on some draws and does not converge on others."""

    def fit(self, X, y, *, treatment):
        if treatment[0]:
            raise RuntimeError("no luck")
        if treatment[1]:
            warnings.warn("tired", ConvergenceWarning, stacklevel=1)
        self.effect = y[treatment == 1].mean() - y[treatment == 0].mean()

    def predict(self, X):
        return np.full(len(X), self.effect)
