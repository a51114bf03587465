"""Whether held-out effects follow the order that a model predicts: RATE, calibration and the Qini curve.

Rows are ranked within their fold. Across folds, a model's level is negatively related to its held-out rows' mean,
and that would pass for a ranking.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import xlogy

from ..recipes.allocation import Queue
from ..study.reading import Study
from .averages import Means

SHARES = np.linspace(0.05, 1, 20)
CALIBRATION_GROUPS = 5


def rank_spans(priority: np.ndarray, folds: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted share of its fold that comes before each row, and before or with it. Highest comes first."""
    before, through = np.empty((2, len(priority)))
    for rows in folds == np.unique(folds)[:, None]:
        ties = np.unique(-priority[rows], return_inverse=True)[1]
        edges = np.append(0, np.cumsum(np.bincount(ties, weights[rows]))) / weights[rows].sum()
        before[rows], through[rows] = edges[ties], edges[ties + 1]
    return before, through


def rate(
    spans: tuple[np.ndarray, np.ndarray], benefit: np.ndarray, study: Study, level: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The area under the targeting curve (AUTOC), and the curve: the extra benefit in each top share of rows."""
    before, through = spans
    width = (through - before).clip(min=1e-12)
    centred = benefit - np.average(benefit, weights=study.weights)
    area = (xlogy(before, before) - xlogy(through, through)) / width
    rank_weights = [area, *(((share - before) / width).clip(0, 1) / share - 1 for share in SHARES)]
    means = [Means.of((each.round(9) * centred)[:, None], study).along(np.eye(1), level) for each in rank_weights]
    return means[0], pd.concat(means[1:]).set_index(pd.Index(SHARES.round(2), name="share"))


def calibration(
    spans: tuple[np.ndarray, np.ndarray], predicted: np.ndarray | None, observed: np.ndarray, study: Study, level: float
) -> pd.DataFrame:
    """Observed against predicted effects, in fifths from the most to the least predicted benefit."""
    group = 1 + ((spans[0] + spans[1]) / 2 * CALIBRATION_GROUPS).astype(int).clip(max=CALIBRATION_GROUPS - 1)
    frames = {}
    for label in np.flatnonzero(np.bincount(group) >= 2):
        rows = np.flatnonzero(group == label)
        frame = Means.of(observed[rows, None], study, rows).along(np.eye(1), level)
        frames[int(label)] = frame = frame.rename(columns={"estimate": "observed"})
        if predicted is not None:
            frame.insert(0, "predicted", np.average(predicted[rows], weights=study.weights[rows]))
        frame.insert(0, "n", len(rows))
    return pd.concat(frames, names=["group"]).droplevel(1)


def qini(
    queue: Queue, means: Callable[[Callable], Means], study: Study, budget: float | None, level: float
) -> pd.DataFrame:
    """The gain over the reference arm at each budget. ``means`` averages a function of the (row, arm) net scores."""
    budgets, reference = np.union1d(SHARES.round(2), [0, budget or 0]), queue.reference
    chosen = np.column_stack([queue.within(each) for each in budgets])
    gains = means(lambda worth: np.take_along_axis(worth, chosen, 1) - worth[:, [reference]])
    curve, arms = gains.along(np.eye(len(budgets)), level), means(np.asarray).estimate
    curve.insert(0, "treated", np.average(chosen != reference, axis=0, weights=study.weights))
    best_other = np.delete(arms, reference).max() - arms[reference]
    return curve.assign(random=budgets * best_other).set_index(pd.Index(budgets, name="budget"))
