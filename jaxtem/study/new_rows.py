"""The rows that a fitted model is asked about, read as its training table was."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from . import frames, gaps
from .arms import Arms
from .covariates import Covariates, Schema
from .messages import some, warn
from .spelling import tidy
from .tables import open_table, refuse_duplicates, unconverted_columns


@dataclass(frozen=True, eq=False)
class Frame:
    """How a model relates to the user's data: its covariates, its arms, and the ``columns`` that it reads."""

    schema: Schema
    arms: Arms
    columns: np.ndarray
    maximize: bool


def _recode(column: pd.Series, schema: Schema, position: int) -> np.ndarray:
    """The codes that training gave to this column's values; NaN, which counts as the average, for a new one."""
    name, levels = schema.label(position), schema.levels[position]
    codes, values = frames.factorise(column, f"Column {name!r} of X")
    values = [None if position < schema.gaps.width and value == schema.gaps.declared else value for value in values]
    known = {tidy(level): code for code, level in enumerate(levels)}
    seen = [value for value in values if value is not None]
    if seen and {isinstance(value, str) for value in seen}.isdisjoint(
        isinstance(v, str) for v in levels if v is not None
    ):
        raise TypeError(
            f"Column {name!r} of X holds {some(seen, 3)}, another kind than its levels in fit: {some(levels)}."
        )
    if new := [value for value in seen if value not in known]:
        message = f"Column {name!r} has levels not seen in fit: {some(new)}. They count as its average."
        warn(message)
    return np.array([known.get(value, np.nan) for value in values], float)[codes]


def _as_table(X: Any, schema: Schema) -> Any:
    """One person's values by name, in a series or a dict, as a frame of one row."""
    if isinstance(X, pd.Series) and schema.named and X.index.isin(schema.labels).any() and X.name not in schema.labels:
        return pd.DataFrame([X.to_dict()], [X.name or 0])
    if isinstance(X, dict) and not any(map(pd.api.types.is_list_like, X.values())):
        return pd.DataFrame([X])
    return X


def _without_codes(values: np.ndarray, schema: Schema, columns: np.ndarray) -> np.ndarray:
    """The (column, row) values, with NaN for the numbers that training took, or would have taken, for missing."""
    numeric = ~np.isin(columns, list(schema.levels))
    values[schema.gaps.is_declared(values, columns) & numeric[:, None]] = np.nan
    if schema.gaps.coded is not None and (coded := schema.gaps.locate(values, columns)).any():
        if (new := coded.any(axis=1) & ~schema.gaps.coded[columns]).any():
            warn(
                f"X holds {some(gaps.quoted(values[new][coded[new]]))} in {some(schema.labels[columns[new]])}, far "
                "outside the values seen in fit. They are treated as missing."
            )
        values[coded] = np.nan
    return values


def read_rows(X: Any, schema: Schema, needed: np.ndarray) -> tuple[np.ndarray, pd.Index | None]:
    """The needed columns of new rows as (row, column) floats, matched by name where both sides have names."""
    if isinstance(X, Covariates):
        return X.table(needed).values, X.index
    new, positions = open_table(_as_table(X, schema), "X"), needed
    labels = new.schema.labels
    numbered_frame = new.index is not None and labels.dtype.kind == schema.labels.dtype.kind == "i"
    if (schema.named and new.schema.named) or numbered_frame:
        wanted = schema.labels[needed]
        present = np.flatnonzero(labels.isin(wanted))
        refuse_duplicates(labels[present], "X")
        found = labels[present].get_indexer(wanted)
        if (found < 0).any():
            raise ValueError(f"X lacks the columns {some(wanted[found < 0])}, which the model needs.")
        positions = present[found]
    elif new.shape[1] != len(schema.labels):
        raise ValueError(f"X has {new.shape[1]} columns, but the model was fitted on {len(schema.labels)}.")

    unconverted = dict(unconverted_columns(new, positions))
    for column, position in zip(needed, positions, strict=True):
        series = unconverted.get(position)
        if column in schema.levels:
            series = pd.Series(new.read(position[None])[0]) if series is None else series
            new.decoded[position] = _recode(series, schema, column)
        elif series is not None:
            if not frames.holds_numbers(series := series.astype(object)):
                raise TypeError(
                    f"Column {schema.label(column)!r} of X held numbers in fit, but now holds "
                    f"{some(series.dropna(), 3)}. Convert it with pandas.to_numeric."
                )
            new.decoded[position] = frames.as_floats(series)
    return _without_codes(new.read(positions), schema, needed).astype(np.float64, copy=False).T, new.index
