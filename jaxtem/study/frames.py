"""Frames and their columns: which are numbers, which are factors, and which cannot be covariates."""

import functools
import re
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types

from .messages import plain, some
from .spelling import GAP_WORDS, tidy

# Text with more distinct values is taken for an identifier, unless the user has declared it a category.
MOST_LEVELS, MOST_DECLARED_LEVELS = 256, 4096
_NUMBER = re.compile(r"[<>=~$€£+\-\u2212(\s]*\d[\d.,'\s]*(?:[eE][+-]?\d+)?\s*[%)]?|[+-]?[.,]\d+")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?:[ T].*)?")
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TEMPORAL_OBJECTS = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}


# Checking categories takes longer than reading a column, and a wide frame's columns mostly share theirs.
_category = functools.lru_cache(maxsize=256)(pd.CategoricalDtype)


def _values(column: nw.Series, index: pd.Index) -> np.ndarray | pd.Series | pd.Categorical:
    if (dtype := column.dtype).is_numeric():
        return column.to_numpy()
    values = np.fromiter(column.to_list(), object, len(column))
    if not isinstance(dtype, nw.String | nw.Categorical | nw.Enum):
        return pd.Series(values, index, dtype=object, copy=False)
    codes, seen = pd.factorize(values)
    if isinstance(dtype, nw.String):
        # Equal cells then share one string, which takes an eighth of the memory.
        return pd.Series(np.array([*seen, None], object)[codes], index, dtype=object, copy=False)
    levels = tuple(dtype.categories if isinstance(dtype, nw.Enum) else sorted(seen))
    positions = {level: at for at, level in enumerate(levels)}
    codes = np.array([*map(positions.get, seen), -1])[codes]
    return pd.Categorical.from_codes(codes, dtype=_category(levels), validate=False)


def to_pandas(data: Any) -> Any:
    """Any library's frame or series as pandas'. Anything else comes back as it is."""
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray):
        return data
    native = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(native, nw.LazyFrame):
        native = native.collect()
    if isinstance(native, nw.Series):
        return pd.Series(_values(native, pd.RangeIndex(len(native))), name=native.name)
    if not isinstance(native, nw.DataFrame):
        return data
    # Columns are fetched one by one, since Polars would read a name such as "^u$" as a pattern.
    # They share one index, so that pandas aligns nothing.
    index = pd.RangeIndex(len(native))
    columns = {column.name: _values(column, index) for column in native.iter_columns()}
    return pd.DataFrame(columns, index, copy=False)


def is_number_dtype(dtype: Any) -> bool:
    if isinstance(dtype, pd.CategoricalDtype):
        return False
    return types.is_bool_dtype(dtype) or (types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype))


def holds_numbers(column: pd.Series) -> bool:
    """Whether the column is numeric, by its type or, for Python objects, by its values."""
    if isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
        return False
    if is_number_dtype(column.dtype):
        return True
    values = column.to_numpy(object)
    return not any(isinstance(first, str) for first in values[:1]) and (
        types.infer_dtype(values[pd.notna(values)]) in _NUMERIC_OBJECTS
    )


def as_floats(data: pd.Series | pd.DataFrame) -> np.ndarray:
    if isinstance(data, pd.Series) and data.dtype == object:
        data = data.where(data.notna(), np.nan)
    return data.to_numpy(np.float64, na_value=np.nan)


def as_text(column: pd.Series) -> pd.Series:
    """With any bytes decoded."""
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if is_number_dtype(values.dtype) or types.infer_dtype(values) not in ("bytes", "mixed"):
        return column
    return column.astype(object).map(plain)


def as_level(value: Any) -> Any:
    """Text is stripped, and missing or blank is ``None``."""
    value = str(value) if isinstance(value, pd.Interval) else plain(value)
    return tidy(value) if isinstance(value, str) else None if pd.isna(value) else value


def factorise(column: pd.Series, where: str) -> tuple[np.ndarray, list]:
    """Codes and levels in order of first appearance."""
    try:
        codes, values = column.array.factorize(use_na_sentinel=False)
    except (TypeError, NotImplementedError):
        kind = type(column.dropna().iloc[0]).__name__
        raise TypeError(f"{where} holds {kind} values. Convert it to numbers or text, or drop it.") from None
    cleaned = list(map(as_level, values.tolist()))
    positions = {level: index for index, level in enumerate(dict.fromkeys(cleaned))}
    return np.array([positions[level] for level in cleaned], np.int32)[codes], list(positions)


def _refuse_other_kinds(levels: list, declared: bool, where: str) -> None:
    """Refuse values that are no labels: dates, numbers held as text, and numbers of which only some have labels."""
    dates = f"{where} holds dates or times. Convert it to a number, such as days since enrolment, or drop it."
    if others := [level for level in levels if not isinstance(level, str)]:
        if (kind := types.infer_dtype(others)) in _TEMPORAL_OBJECTS:
            raise TypeError(dates)
        if kind == "complex" or not all(map(types.is_scalar, others)):
            raise TypeError(
                f"{where} holds {type(others[0]).__name__} values. Convert it to numbers or text, or drop it."
            )
    if declared:
        if 0 < len(others) < len(levels):
            words = some(level for level in levels if isinstance(level, str))
            raise TypeError(
                f"{where} mixes numbers ({some(others, 3)}) with labels ({words}). If it is a quantity, make the "
                "labels missing with pandas.to_numeric(column.astype(object), errors='coerce'). If all its values are "
                "labels, use column.cat.rename_categories(str)."
            )
        return
    text = [str(level) for level in levels]
    if 2 * sum(_DATE.fullmatch(each) is not None for each in text) > len(text):
        raise TypeError(dates)
    numeric = [each for each in text if _NUMBER.fullmatch(each)]
    if numeric and (set(text) - GAP_WORDS == set(numeric) or 2 * len(numeric) > len(text) > 10):
        words = some(each for each in text if not _NUMBER.fullmatch(each))
        commas = " To read its commas, give read_csv decimal= or thousands=." * any("," in each for each in numeric)
        raise TypeError(
            f"{where} holds numbers as text ({some(numeric, 3)}{words and f' beside {words}'}). Convert it with "
            f"pandas.to_numeric, or with .astype('category') if these are labels.{commas}"
        )


def read_factor(column: pd.Series, where: str) -> tuple[np.ndarray, list]:
    """Codes and levels of a column that does not hold numbers, unless it is no factor either."""
    if column.dtype.kind in "Mm":
        # One value is enough to refuse it, and the rest would be slow to convert.
        _refuse_other_kinds(column.dropna().iloc[:1].tolist(), False, where)
    codes, levels = factorise(column, where)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    _refuse_other_kinds([level for level in levels if level is not None], declared, where)
    share, most = (0.8, MOST_DECLARED_LEVELS) if declared else (0.5, MOST_LEVELS)
    if len(levels) > min(max(share * len(column), 8), most):
        raise ValueError(
            f"{where} looks like an identifier: {len(levels)} distinct values in {len(column)} rows. Drop it, pass it "
            f"as groups= or strata=, or merge its levels. Text may have {MOST_LEVELS}, and a factor declared with "
            f".astype('category') {MOST_DECLARED_LEVELS}."
        )
    return codes, levels
