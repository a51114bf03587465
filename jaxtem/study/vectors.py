"""The study's vectors: outcome, arms, weights, blocks and known propensities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from . import frames, gaps
from .messages import plain, some, warn
from .spelling import GAP_WORDS, alike, tidy

MOST_ARMS = 32
LEAST_ARM_SIZE = 3


class Rows:
    """Checks that every argument describes the same rows, and names those rows in messages."""

    def __init__(self, count: int, index: pd.Index | None, first: str = "X") -> None:
        self.count, self.index, self._first, self._indexed = count, index, first, first

    def align(self, name: str, count: int, index: pd.Index | None) -> None:
        if count != self.count:
            raise ValueError(
                f"{name} has {count} rows but {self._first} has {self.count}. "
                f"Give one value for each row of {self._first}."
            )
        if self.index is None:
            self.index, self._indexed = index, name
        elif index is not None and not index.equals(self.index):
            ours, theirs = self.index.to_numpy(object), index.to_numpy(object)
            if (differs := ours != theirs).any():
                at = differs.argmax()
                raise ValueError(
                    f"The indexes of {self._indexed} and {name} differ, first at position {at}: {ours[at]!r} against "
                    f"{theirs[at]!r}. Align them with .loc, or pass arrays to match rows by position."
                )

    def vector(self, name: str, data: Any, hint: str = "") -> pd.Series:
        if data is None or isinstance(data, str):
            raise TypeError(f"{name} must hold a value for each row, such as frame['column'], not {data!r}.")
        index = data.index if isinstance(data, pd.Series | pd.DataFrame) else None
        data = frames.to_pandas(data)
        if isinstance(data, pd.DataFrame) and data.shape[1] == 1:
            data = data.iloc[:, 0]
        if isinstance(data, np.ma.MaskedArray):
            data = pd.Series(data.ravel()) if data.size == len(data) else data
        if not isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            data = np.asarray(data) if hasattr(data, "shape") else np.array(data, dtype=object)
            data = data.astype(object) if data.dtype.kind in "ST" else data
            data = data[:, 0] if data.shape[1:] == (1,) else data
            if data.ndim != 1 or data.dtype.names:
                raise ValueError(
                    f"{name} must be one column, but its shape is {data.shape} ({data.dtype}). {hint}".strip()
                )
        self.align(name, len(data), index)
        return frames.as_text(pd.Series(data)).infer_objects()

    def refuse(self, name: str, bad: Any, problem: str, remedy: str = "Drop those rows or correct them.") -> None:
        if len(rows := np.flatnonzero(bad)):
            labels = rows if self.index is None else self.index[rows]
            raise ValueError(f"{name} has {len(rows)} {problem}, in rows {some(labels)}. {remedy}")

    def numbers(self, name: str, data: Any, hint: str = "It must hold numbers.", *, gaps: bool = False) -> np.ndarray:
        series = self.vector(name, data, hint)
        series = series.astype(object) if isinstance(series.dtype, pd.CategoricalDtype) else series
        if not frames.holds_numbers(series):
            text = series.dropna().astype(str)
            culprits = text[pd.to_numeric(text, errors="coerce").isna()]
            shown = some((culprits if len(culprits) else text).unique(), 3)
            raise TypeError(f"{name} holds values such as {shown}, not numbers. {hint}")
        values = frames.as_floats(series)
        self.refuse(
            name, np.isinf(values) if gaps else ~np.isfinite(values), "missing or " * (not gaps) + "infinite values"
        )
        return values

    def labels(self, name: str, data: Any) -> pd.Series:
        series = self.vector(name, data)
        distinct = series.dropna().unique()
        void = [v for v in distinct if not v.strip()] if pd.api.types.infer_dtype(distinct) == "string" else []
        infinite = np.isinf(frames.as_floats(series)) if frames.is_number_dtype(series.dtype) else False
        self.refuse(
            name, series.isna().to_numpy() | series.isin(void).to_numpy() | infinite, "missing or infinite values"
        )
        return series

    def blocks(self, name: str, data: Any) -> pd.Series:
        """The labels of strata or clusters, whose text is read as a factor's is."""
        series = self.labels(name, data)
        if pd.api.types.infer_dtype(distinct := np.asarray(series.unique())) != "string":
            return series
        if not isinstance(series.dtype, pd.CategoricalDtype):
            words = [label for label in distinct if tidy(label) in GAP_WORDS]
            remedy = f"Drop those rows or, if {some(words)} is a label, use .astype('category')."
            self.refuse(name, series.isin(words), f"values that read as missing ({some(words)})", remedy)
            if twins := alike(dict.fromkeys(map(tidy, distinct))):
                warn(f"The labels {some(twins)} of {name} differ only in case or spaces, and count as different.")
        tidied = {label: tidy(label) for label in distinct}
        return series if list(tidied) == list(tidied.values()) else series.astype(object).map(tidied)


def several(data: Any) -> list:
    """The columns of a frame, or else the one vector."""
    frame = frames.to_pandas(data)
    if not isinstance(frame, pd.DataFrame):
        return [data]
    return [column if frame is data else pd.Index(column) for _, column in frame.items()]


def read_strata(rows: Rows, strata: Any, kept: np.ndarray) -> tuple[np.ndarray, pd.Index]:
    """Codes and labels. Several columns are crossed."""
    columns = [rows.blocks("strata", column).iloc[kept] for column in several(strata)]
    return pd.factorize(columns[0] if len(columns) == 1 else pd.MultiIndex.from_arrays(columns))


def read_weights(rows: Rows, sample_weight: Any) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows.count)
    weights = rows.numbers("sample_weight", sample_weight)
    rows.refuse("sample_weight", weights < 0, "negative values")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row. Give some rows a positive weight.")
    return weights


def _unknown_arms(labels: list, codes: np.ndarray) -> np.ndarray:
    """The rows whose arm is a word or a number for "missing"."""
    if any(isinstance(label, str) for label in labels):
        return np.array([tidy(label) in GAP_WORDS for label in labels])[codes]
    return gaps.find_codes(np.array(labels, float)[None, codes], 1)[0]


def read_arms(treatment: pd.Series) -> tuple[np.ndarray, list]:
    """Arms are numbered by first appearance, so that their labels cannot change a result."""
    codes, distinct = pd.factorize(treatment)
    labels = [plain(label) for label in distinct]
    counts = np.bincount(codes)
    if not all(isinstance(label, str | int | float) for label in labels):
        raise TypeError(f"treatment holds {some(labels, 3)}. Label the arms with numbers, booleans or text.")
    if len(labels) < 2:
        raise ValueError(f"treatment has one arm, {some(labels)}. At least two are needed.")
    if all(isinstance(label, int | float) for label in labels) and len(labels) > max(8, min(MOST_ARMS, len(codes) / 3)):
        raise ValueError(
            f"treatment looks continuous: it has {len(labels)} values ({some(labels)}). Group it into at most "
            f"{MOST_ARMS} arms."
        )
    if len(labels) > MOST_ARMS:
        raise ValueError(f"treatment has {len(labels)} arms ({some(labels)}). Merge them into at most {MOST_ARMS}.")
    if twins := alike(labels):
        raise ValueError(
            f"The arms {some(twins)} of treatment differ only in case, spaces or type. Spell each one way."
        )
    if len(labels) > 2 and (unknown := _unknown_arms(labels, codes)).any():
        raise ValueError(
            f"treatment is {some(treatment[unknown].unique())} in {unknown.sum()} rows, which looks like a code for a "
            "missing value. Drop those rows or, if it is an arm, give it another label."
        )
    if counts.min() < LEAST_ARM_SIZE:
        raise ValueError(
            f"Arm {labels[counts.argmin()]!r} of treatment has {counts.min()} rows, and at least {LEAST_ARM_SIZE} are "
            "needed. Drop it, or merge it with another."
        )
    return codes, labels


def read_propensity(rows: Rows, propensity: Any, labels: list) -> np.ndarray:
    """Known probabilities as (row, arm)."""
    given = frames.to_pandas(propensity)
    if isinstance(given, np.ndarray) and given.dtype.names:
        given = pd.DataFrame(given)
    if isinstance(given, pd.Series) and len(given) != rows.count and set(given.index) == set(labels):
        given = given.to_dict()

    def column(values: Any) -> np.ndarray:
        if isinstance(given, Mapping | pd.DataFrame) and np.ndim(values) and len(values) > rows.count:
            raise ValueError(
                f"propensity has {len(values)} rows but X has {rows.count}. Give one value for each row of X. In a "
                "search over a pipeline, pass a frame with a column for each arm, which is split with the rows."
            )
        return rows.numbers("propensity", np.full(rows.count, values) if np.ndim(values) == 0 else values)

    if isinstance(given, Mapping | pd.DataFrame):
        by_text = {str(plain(key)): key for key in given}
        keys = [label if label in given else by_text.get(str(label)) for label in labels]
        if None in keys:
            raise ValueError(
                f"propensity has {some(given)}, but needs an entry for each arm: {some(labels, MOST_ARMS)}."
            )
        source = propensity if isinstance(propensity, pd.DataFrame) or isinstance(given, Mapping) else None
        table = np.column_stack([column(given[key].to_numpy() if source is None else given[key]) for key in keys])
    elif len(labels) == 2 and not any(isinstance(label, str) for label in labels) and np.shape(given)[1:] in ((), (1,)):
        larger = column(propensity)
        table = np.column_stack([larger if label == max(labels) else 1 - larger for label in labels])
    else:
        raise ValueError(
            f"propensity does not say which of the arms {some(labels)} it belongs to. Pass a mapping or frame by arm."
        )
    rows.refuse("propensity", ((table <= 0) | (table >= 1)).any(axis=1), "rows with a value outside (0, 1)")
    # Probabilities typed to two decimals, such as three times 0.33, still count as summing to one.
    rows.refuse("propensity", abs(table.sum(axis=1) - 1) > 0.004 * len(labels), "rows that do not sum to 1")
    return table / table.sum(axis=1, keepdims=True)
