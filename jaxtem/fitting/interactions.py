"""Boosting after an additive fit, run only where a quick test says that it will pay."""

import numpy as np
from scipy.special import ndtri

from ..inputs.covariates import Table
from ..kernels import losses
from ..learners.base import Fit
from ..learners.boosting import Boosting
from ..learners.features import Features
from ..task import Task

BOOSTER = Boosting(depth=3, rate=0.15, max_rounds=400, resamples=16)
TEST_LEVEL = 0.05
# Small trees learn little more from rows beyond these, while each row costs as much as the first.
MOST_ROWS = 50_000


def _interacts(table: Table, task: Task) -> bool:
    """A sandwich score test of each product of two features or their sizes, with Bonferroni's correction."""
    encoder = Features.learn(table)
    features = np.tanh(encoder.transform(table.values) / 1.5)[:, : len(encoder.source)]
    curved = (encoder.level == Features.VALUE) & (np.ptp(abs(features - features.mean(axis=0)), axis=0) > 0)
    features = np.hstack([features, abs(features[:, curved])])
    features -= features.mean(axis=0)
    source = np.concatenate([encoder.source, encoder.source[curved]])
    pairs = source[:, None] < source
    if not pairs.any():
        return False
    centred = task.residual(np.tile(task.constant(), (len(task.target), 1)))
    scores = (task.weights * losses.score(centred, task.judging_cutoff(centred)) * task.multipliers.T).astype(np.float32)
    limit = ndtri(TEST_LEVEL / (2 * pairs.sum() * len(scores))) ** 2
    squares = features**2
    return any((((features.T * u) @ features) ** 2 > limit * ((squares.T * u**2) @ squares))[pairs].any() for u in scores)


def thinned(task: Task) -> Task:
    """With weight on no more than ``MOST_ROWS`` rows."""
    rows = np.flatnonzero(task.weights)
    if len(rows) <= MOST_ROWS:
        return task
    chosen = task.rng("thinning").choice(rows, MOST_ROWS, replace=False)
    return task.but(weights=task.weights * np.bincount(chosen, minlength=len(task.weights)))


def boost(table: Table, task: Task) -> Fit | None:
    """Boost what an additive fit left, or return None if nothing is left that trees would find."""
    task = thinned(task)
    rows = np.flatnonzero(task.weights)
    if not _interacts(Table(table.values[rows], table.levels), task.take(rows)):
        return None
    fit = BOOSTER.fit(table, task)
    return fit if fit.tuned else None
