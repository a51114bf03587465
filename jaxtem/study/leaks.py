"""Columns that cannot be covariates: the outcome or the arm again, or a period, site or level that decides the arm."""

import numpy as np
import pandas as pd
from scipy.special import gammaln, logsumexp

from ..runtime import hosts, memory
from .covariates import Covariates
from .messages import plain

# Chance must be this unlikely to have sorted the arms, over all the columns together.
LEVEL = 1e-4
# Values that fewer rows share, on average, are measurements or repeated rows, and no sites.
LEAST_LEVEL_SIZE = 5
# Periods and sites are not sought among the columns of a wider array, which are measurements.
WIDEST = 4096


def _copies(
    covariates: Covariates, columns: np.ndarray, y: np.ndarray, arm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which columns are a linear function of y, and which are a function of the arm."""
    # With few rows, reductions are fast only along the columns.
    values = covariates.read(columns).T.astype(np.float64, order="C")
    first_rows = np.unique(arm, return_index=True)[1]
    varies = (values[first_rows] != values[0]).any(axis=0)
    same_in_arm = (values == values[first_rows[arm]]).all(axis=0)
    if (lacking := np.isnan(y)).any():
        values, y = values[~lacking], y[~lacking]
    values -= values[0].copy()
    values -= values.mean(axis=0)
    y, length = y - y.mean(), np.sqrt(np.einsum("ij,ij->j", values, values))
    linear = abs(y @ values) >= (1 - 1e-9) * length * np.linalg.norm(y)
    return linear & (length > 0) & y.any(), same_in_arm & varies


def _example(covariates: Covariates, column: int, arm: np.ndarray, labels: list) -> str:
    """The column's commonest value, and that value's arm."""
    values = covariates.read(np.array([column]))[0]
    distinct, rows, counts = np.unique(values, return_index=True, return_counts=True)
    value, levels = distinct[at := counts.argmax()], covariates.schema.levels.get(column)
    shown = f"{value:.10g}" if levels is None else repr(plain(levels[int(value)]))
    return f"all {counts[at]} rows in which it is {shown} have arm {labels[arm[rows[at]]]!r}"


def refuse_copies(covariates: Covariates, y: np.ndarray, arm: np.ndarray, labels: list) -> None:
    """Refuse a covariate that is the outcome or the treatment again. A few rows rule out nearly every column."""
    telling: list = [
        np.unique(arm, return_index=True)[1],
        [np.nanargmin(y), np.nanargmax(y)],
        np.linspace(0, len(y) - 1, 20),
    ]
    few = np.unique(np.concatenate(telling).astype(int))
    sample = covariates.take(few)

    def check(start: int, stop: int) -> None:
        width = memory.chunk_rows(128 * len(few))
        for first in range(start, stop, width):
            columns = np.arange(first, min(first + width, stop))
            for column in columns[np.logical_or(*_copies(sample, columns, y[few], arm[few]))]:
                is_outcome, is_arm = _copies(covariates, column[None], y, arm)
                where = f"Column {covariates.schema.label(column)!r} of {covariates.argument}"
                if is_outcome[0]:
                    raise ValueError(f"{where} is the outcome again. Drop it.")
                if is_arm[0]:
                    raise ValueError(
                        f"{where} is the treatment again: {_example(covariates, column, arm, labels)}. Drop it if it "
                        "follows from the treatment; otherwise its effect cannot be told from the treatment's."
                    )

    hosts.share(check, covariates.shape[1], covariates.hosts)


def _deciding(values: np.ndarray, arm: np.ndarray, n_arms: int) -> tuple[np.ndarray, np.ndarray]:
    """Which columns of (column, row) values give each arm a stretch of its own, and which each whole number one arm."""
    order = np.argsort(values := np.where(np.isnan(values), np.inf, values), axis=1)
    ranked, changes = np.take_along_axis(values, order, axis=1), np.diff(arm[order], axis=1) != 0
    decides = ~(changes & (ranked[:, 1:] == ranked[:, :-1])).any(axis=1)
    return decides & (changes.sum(axis=1) < n_arms), decides & (values == values.round()).all(axis=1)


def _log_chance(values: np.ndarray, arm: np.ndarray, units: np.ndarray, by_stretch: bool) -> float:
    """Of arms so well sorted, had they been dealt at random. The rows of one cluster in one arm count once."""
    cells = pd.DataFrame({"unit": units, "arm": arm, "value": 0 if by_stretch else values}).drop_duplicates()
    counts = np.bincount(cells["arm"])
    if by_stretch:
        return gammaln(len(counts) + 1) + gammaln(counts + 1).sum() - gammaln(len(cells) + 1)
    sizes = cells["value"].value_counts(dropna=False).to_numpy()
    if len(values) < LEAST_LEVEL_SIZE * len(sizes):
        return 0.0
    return logsumexp(sizes[:, None] * np.log(counts / len(cells)), axis=1).sum()


def refuse_deciding(covariates: Covariates, arm: np.ndarray, labels: list, clusters: np.ndarray | None) -> None:
    """Refuse a covariate whose value tells every row's arm, since no rows of different arms are then alike."""
    rows, count = covariates.shape
    own = covariates.parts[0].data.shape[1]
    columns = np.union1d(np.arange(0 if own <= WIDEST else own, count), list(covariates.schema.levels)).astype(int)
    for size in (32, 512):
        if len(columns):
            few = np.linspace(0, rows - 1, min(size, rows)).astype(int)
            columns = columns[np.logical_or(*_deciding(covariates.take(few).read(columns), arm[few], len(labels)))]
    for column in columns:
        values = covariates.read(column[None])
        by_stretch, by_level = (each[0] for each in _deciding(values, arm, len(labels)))
        # A factor's codes follow the order of the rows, which means nothing.
        by_stretch &= column not in covariates.schema.levels
        units = np.arange(rows) if clusters is None else clusters
        if (by_stretch or by_level) and _log_chance(values[0], arm, units, by_stretch) < np.log(LEVEL / count):
            if by_level:
                evidence = f"{_example(covariates, column, arm, labels)}, and no value has two arms"
            else:
                lowest = arm[np.nanargmin(values)]
                evidence = f"all rows up to {np.nanmax(values[0, arm == lowest]):.6g} have arm {labels[lowest]!r}"
            raise ValueError(
                f"The arms do not overlap at all: column {covariates.schema.label(column)!r} of {covariates.argument} "
                f"decides the arm ({evidence}). Drop it if it follows from the treatment. If whole clusters were "
                "assigned, pass them as groups= instead. Otherwise these arms cannot be compared."
            )
