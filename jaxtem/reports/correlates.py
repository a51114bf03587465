"""The covariates that could stand in for a selected one. No rule can tell a modifier from its close correlate."""

import numpy as np
import pandas as pd

from ..blocks.candidates import Candidates
from ..blocks.search import Search
from ..learners.curves import Curves
from ..learners.surfaces import Averaged
from ..study.covariates import Table
from ..study.reading import Study

# The share of a modifier's variance that another covariate must explain, and how many are named.
CLOSE, MOST_NAMED = 0.5, 3


def close_correlates(
    study: Study, columns: np.ndarray, table: Table, curves: Curves | Averaged
) -> dict[int, list[int]]:
    if not len(columns):
        return {}
    targets = [
        curves.component(term, x)[:, :1] if levels else pd.Series(x).rank().fillna(len(x) / 2).to_numpy()[:, None]
        for term, (x, levels) in enumerate(zip(table.values.T, table.levels, strict=True))
    ]
    n = len(study.y)
    search = Search(Candidates(study.covariates, np.ones(n)), targets, np.ones((n, 1)), np.ones(n))
    found = {}
    for column, evidence in zip(columns, search.evidence, strict=True):
        explained = (evidence.statistic - evidence.freedom) / np.maximum(n - evidence.freedom, 1)
        close = np.flatnonzero((explained > CLOSE) & (evidence.p_values < 0.01 / len(explained)))
        found[int(column)] = [int(c) for c in close[np.argsort(-explained[close])] if c != column][:MOST_NAMED]
    return found
