"""Boosting after an additive fit, run only where a quick test says that it will pay."""

import numpy as np
from scipy.special import chdtri

from ..kernels import losses
from ..learners.base import Fit
from ..learners.boosting import Boosting
from ..learners.features import Features
from ..learners.format1 import Interactions, Products
from ..study.covariates import Table
from ..task import Task

BOOSTER = Boosting(depth=3, rate=0.15, max_rounds=400, resamples=16)
TEST_LEVEL, MOST_PRODUCTS = 0.02, 8
# Small trees learn little more from rows beyond these, while each row costs as much as the first.
MOST_ROWS = 50_000


def _find_products(table: Table, task: Task) -> Products | None:
    """The pairs that pass a sandwich score test with Bonferroni's correction, strongest first."""
    encoder = Features.learn(table)
    if len(np.unique(encoder.source)) < 2:
        return None
    features = encoder.transform(table.values)
    features = np.hstack([features, abs(features)])
    centres = features.mean(axis=0)
    # The size of a two-valued feature is that feature again.
    curved = [len(np.unique(column)) > 2 for column in features[:256, : len(encoder.source)].T]
    tested = np.flatnonzero([True] * len(curved) + curved)
    bounded = np.tanh((features - centres)[:, tested] / 1.5)
    bounded -= bounded.mean(axis=0)
    source = np.tile(encoder.source, 2)[tested]
    pairs = np.argwhere(np.triu(source[:, None] != source))

    centred = task.target - task.multipliers @ task.constant()
    scores = (task.weights * losses.score(centred, task.judging_cutoff(centred)) * task.multipliers.T).astype(
        np.float32
    )
    squares = bounded**2
    each = [((bounded.T * u) @ bounded) ** 2 / ((squares.T * u**2) @ squares + 1e-12) for u in scores]
    chi = np.sum(each, axis=0)[*pairs.T]
    strongest = np.argsort(-chi)[
        : min(MOST_PRODUCTS, np.count_nonzero(chi > chdtri(len(scores), TEST_LEVEL / len(chi))))
    ]
    chosen = tested[pairs[strongest]]
    return Products(encoder, chosen, centres[chosen]) if len(chosen) else None


def boost(table: Table, task: Task) -> Fit | None:
    """Boost what an additive fit left, or return None if nothing is left that trees would find."""
    task = task.thinned(MOST_ROWS)
    rows = np.flatnonzero(task.weights)
    if (products := _find_products(Table(table.values[rows], table.levels), task.take(rows))) is None:
        return None
    fit = BOOSTER.fit(products.table(table), task)
    return fit._replace(model=Interactions(products, fit.model)) if fit.tuned else None


def resample(table: Table, task: Task, fit: Fit) -> list[Interactions]:
    products = fit.model.products
    return [
        Interactions(products, trees)
        for trees in BOOSTER.resample(products.table(table), task.thinned(MOST_ROWS), fit.tuned)
    ]
