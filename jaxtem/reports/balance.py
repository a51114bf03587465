"""Standardised differences between the arms, before and after weighting."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from ..runtime import memory, progress
from ..study.covariates import Covariates
from ..study.reading import Study


def _named_columns(covariates: Covariates) -> Iterator[tuple[Any, np.ndarray]]:
    """Each covariate's values, or indicators of a factor's levels, and an indicator of any gaps."""
    schema, (rows, count) = covariates.schema, covariates.shape
    for start in progress.watched(range(0, count, width := memory.chunk_rows(8 * rows)), "Balance"):
        columns = np.arange(start, min(start + width, count))
        for column, x in zip(columns.tolist(), covariates.read(columns), strict=True):
            label, levels = schema.label(column), schema.levels.get(column)
            for code in schema.in_order(column) if levels else ():
                yield f"{label}: {'missing' if levels[code] is None else levels[code]}", x == code  # type: ignore[index]
            if not levels:
                yield label, x
            if (gaps := np.isnan(x)).any():
                yield f"{label}: missing", gaps


def _pieces(covariates: Covariates) -> Iterator[tuple[list, np.ndarray]]:
    columns = _named_columns(covariates)
    while piece := list(islice(columns, memory.chunk_rows(8 * covariates.shape[0]))):
        yield [name for name, _ in piece], np.array([values for _, values in piece], float)


def table(study: Study, weights: np.ndarray) -> pd.DataFrame:
    """``weights`` are (population, row). Several populations are the arms' own rows."""
    plain, reference = study.received * study.weights[:, None], study.arms.baseline
    weightings = np.hstack([plain, *(plain * each[:, None] for each in weights)])
    names, rows = [], []
    for labels, values in (piece for each in filter(None, (study.covariates, study.adjust)) for piece in _pieces(each)):
        seen = ~np.isnan(values)
        values = np.where(seen, values - np.fmin.reduce(values, axis=1, keepdims=True), 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            means = (values @ weightings / (seen @ weightings)).reshape(len(values), 1 + len(weights), study.n_arms)
            spread = np.sqrt((values**2 @ plain / (seen @ plain) - means[:, 0] ** 2).mean(axis=1).clip(min=0))
            gaps = np.ptp(means, axis=2)
            if len(weights) > 1:
                own = np.stack([means[:, 0], means[:, 1:].diagonal(axis1=1, axis2=2)], axis=1)
                against = np.stack([means[:, 0, [reference] * study.n_arms], means[:, 1:, reference]], axis=1)
                gaps = abs(own - against).max(axis=2)
            rows.append(np.where(gaps == 0, 0, gaps / spread[:, None]))
        names += labels
    return pd.DataFrame(np.vstack(rows), pd.Index(names, name="covariate", tupleize_cols=False), ["before", "after"])
