"""Frames and their columns: which are numbers, which are factors, and which cannot be covariates."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types

from .messages import plain, some

MOST_LEVELS = 256
_NUMBER = r"[<>=~$€£+\-\u2212(\s]*\d[\d.,'\s]*(?:[eE][+-]?\d+)?\s*[%)]?|[+-]?[.,]\d+"
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?:[ T].*)?"
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TEMPORAL_OBJECTS = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}


def _series(column: nw.Series) -> pd.Series:
    if column.dtype.is_numeric():
        return pd.Series(column.to_numpy(), name=column.name)
    is_factor = column.dtype in (nw.Categorical, nw.Enum)
    return pd.Series(column.to_list(), name=column.name, dtype="category" if is_factor else object)


def to_pandas(data: Any) -> Any:
    """Any library's frame or series as pandas'. Anything else comes back as it is."""
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray):
        return data
    native = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(native, nw.LazyFrame):
        native = native.collect()
    if isinstance(native, nw.Series):
        return _series(native)
    if not isinstance(native, nw.DataFrame):
        return data
    schema = pd.Series(dict(native.schema), dtype=object)
    pieces: list[Any] = []
    for _, group in schema.groupby(schema.astype(str), sort=False):
        names = list(group.index)
        if group.iloc[0].is_numeric():
            pieces.append(pd.DataFrame(native.select(names).to_numpy(), columns=names, copy=False))
        else:
            pieces += [_series(native[name]) for name in names]
    return pd.concat(pieces, axis=1)[schema.index] if pieces else pd.DataFrame()


def is_number_dtype(dtype: Any) -> bool:
    if isinstance(dtype, pd.CategoricalDtype):
        return False
    return types.is_bool_dtype(dtype) or (types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype))


def holds_numbers(column: pd.Series) -> bool:
    """Whether the column is numeric, by its type or, for Python objects, by its values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return is_number_dtype(column.dtype) or types.infer_dtype(column.dropna().to_numpy(object)) in _NUMERIC_OBJECTS


def as_floats(data: pd.Series | pd.DataFrame) -> np.ndarray:
    if isinstance(data, pd.Series) and data.dtype == object:
        data = data.where(data.notna(), np.nan)
    return data.to_numpy(np.float64, na_value=np.nan)


def factorise(column: pd.Series) -> tuple[np.ndarray, list]:
    """Codes and levels in order of first appearance. Text is stripped; missing or blank is the level ``None``."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    cleaned = [None if pd.isna(v) else (v.strip() or None) if isinstance(v, str) else plain(v) for v in values]
    positions = {level: index for index, level in enumerate(dict.fromkeys(cleaned))}
    return np.array([positions[level] for level in cleaned], np.int32)[codes], list(positions)


def read_factor(column: pd.Series, argument: str) -> tuple[np.ndarray, list]:
    """Codes and levels of a column that does not hold numbers, unless it is no factor either."""
    where = f"Column {column.name!r} of {argument}"
    first = column.dropna().iloc[:100].to_numpy(object)
    kind = types.infer_dtype(first)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    dates = f"{where} holds dates or times. Convert it to a number, such as days since enrolment, or drop it."
    if kind in _TEMPORAL_OBJECTS:
        raise TypeError(dates)
    if kind == "complex" or not all(map(types.is_scalar if kind != "interval" else types.is_hashable, first)):
        raise TypeError(f"{where} holds {type(first[0]).__name__} values. Convert it to numbers or text, or drop it.")
    codes, levels = factorise(column.astype(str).where(column.notna()) if kind == "interval" else column)
    text = pd.Series([level for level in levels if level is not None], dtype=object).astype(str)
    if not declared and len(text):
        if text.str.fullmatch(_DATE).mean() > 0.5:
            raise TypeError(dates)
        numeric = text.str.fullmatch(_NUMBER)
        if numeric.all() or (numeric.mean() > 0.5 and len(text) > 10):
            others = f" beside {some(text[~numeric])}" if not numeric.all() else ""
            raise TypeError(
                f"{where} holds numbers as text ({some(text[numeric], 3)}{others}). Convert it with pandas.to_numeric, "
                "or with .astype('category') if these are labels."
            )
    if len(levels) > min(max(len(column) // 2, 8), MOST_LEVELS):
        raise ValueError(
            f"{where} looks like an identifier: {len(levels)} distinct values in {len(column)} rows. Drop it, pass it "
            f"as groups= or strata=, or merge its levels (a factor may have {MOST_LEVELS})."
        )
    return codes, levels
