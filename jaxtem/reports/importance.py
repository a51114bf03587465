"""Each covariate's share of the effect's variation, by one definition for every learner.

It is the total Sobol index: half the mean squared change in the predicted effects when that covariate alone takes
another row's value. For an additive model this is the variance of the covariate's curve.
"""

import numpy as np

from ..learners.base import Model
from ..sampling import generator

EVALUATED_VALUES = 2**17


def importances(model: Model, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's share, and the part of it that comes from whether the value is missing."""
    total, observed = np.zeros((2, values.shape[1]))
    size = int(np.clip(EVALUATED_VALUES // max(values.shape[1], 1), 128, 8192))
    rows, donors = generator(0, "importance").choice(len(values), (2, size), p=weights / weights.sum())
    sample = values[rows]
    before = model.predict(sample)
    for column in range(values.shape[1]):
        sample[:, column] = values[donors, column]
        change = ((model.predict(sample) - before) ** 2).sum(axis=1)
        sample[:, column] = values[rows, column]
        both = ~np.isnan(values[donors, column] + values[rows, column])
        total[column] = change.mean()
        observed[column] = change[both].mean() * np.sqrt(both.mean()) if both.any() else 0
    return total / (total.sum() or 1), 1 - np.divide(observed, total, out=np.ones(len(total)), where=total > 0)
