"""The user's table, checked and read as covariates."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..runtime import hosts, lanes, memory
from . import frames, gaps
from .columns import Columns, Part, as_part
from .covariates import Covariates, Schema
from .messages import some, warn
from .spelling import alike

# A code in a covariate is a value that is repeated. Once is a mistyping, which splines of ranks do not mind.
LEAST_REPEATS = 2


def open_table(X: Any, argument: str) -> Covariates:
    """The parts and labels of X, with no column examined yet."""
    columns = X if isinstance(X, Columns) else Columns(X)
    parts = [as_part(columns.array, argument, columns.missing)]
    data = parts[0].data
    labels = data.columns.to_flat_index() if isinstance(data, pd.DataFrame) else pd.RangeIndex(data.shape[1])
    if columns.names is not None:
        labels = columns.names if type(columns.names) is pd.Index else pd.Index(columns.names)
        if len(labels) != data.shape[1]:
            raise ValueError(f"Columns has {len(labels)} names for the {data.shape[1]} columns of its array.")
    named = not labels.equals(pd.RangeIndex(len(labels)))
    if columns.extra is not None:
        parts.append(extra := as_part(columns.extra, "extra"))
        if not isinstance(extra.data, pd.DataFrame) or len(extra.data) != data.shape[0]:
            raise ValueError(f"extra must be a frame of {data.shape[0]} rows, but its shape is {extra.data.shape}.")
        labels, named = labels.append(extra.data.columns), True
    indexed = [d.index for d in (columns.array, columns.extra) if isinstance(d, pd.DataFrame | pd.Series)]
    return Covariates(
        argument,
        tuple(parts),
        Schema(labels, named, {}, gaps.Gaps(columns.missing, data.shape[1])),
        {},
        indexed[0] if indexed else None,
    )


def unconverted_columns(covariates: Covariates, wanted: np.ndarray | None = None) -> Iterable[tuple[int, pd.Series]]:
    """The frame columns whose type is not a number's."""
    start = 0
    for part in covariates.parts:
        if isinstance(part.data, pd.DataFrame):
            codes, dtypes = pd.factorize(part.data.dtypes)
            others = np.flatnonzero(~np.array([frames.is_number_dtype(dtype) for dtype in dtypes], bool)[codes]) + start
            others = others if wanted is None else np.intersect1d(others, wanted)
            chosen = part.data if len(others) == len(codes) else part.data.iloc[:, others - start]
            yield from zip(others.tolist(), (series for _, series in chosen.items()), strict=True)
        start += part.data.shape[1]


def refuse_duplicates(labels: pd.Index, argument: str) -> None:
    if labels.has_duplicates:
        repeated = labels[labels.duplicated()].unique()
        raise ValueError(f"{argument} has more than one column named {some(repeated)}. Rename or drop the copies.")


def _extremes(covariates: Covariates, start: int, stop: int) -> np.ndarray:
    """(2, column) least and greatest values; NaN where no code is sought."""
    ends, offset = np.full((2, stop - start), np.nan), 0
    for part in covariates.parts:
        first, last = max(start, offset), min(stop, offset + part.data.shape[1])
        if first < last and part.missing is None:
            ends[:, first - start : last - start] = (
                gaps.extremes(covariates.read(np.arange(first, last)))
                if isinstance(part.data, pd.DataFrame)
                else part.extremes(slice(first - offset, last - offset))
            )
        offset += part.data.shape[1]
    return ends


def _with_codes_missing(covariates: Covariates) -> Covariates:
    """Only a column whose least or greatest value is one of the usual codes is examined further."""
    (rows, count), factors = covariates.shape, np.array(list(covariates.schema.levels), int)
    declared = covariates.schema.gaps
    batch = max(memory.chunk_rows(32 * rows), 16)
    width = 16 * batch if count > 64 * batch else batch
    if all(isinstance(part.data, np.ndarray) for part in covariates.parts):
        # An array is searched in place, and NumPy is slow along short rows.
        width = max(width, 256)

    def examine(first: int, last: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ends = _extremes(covariates, first, last)
        ends[:, factors[(factors >= first) & (factors < last)] - first] = np.nan
        ends[:, : max(declared.width - first, 0) * (declared.declared is not None)] = np.nan
        limits, counts, found = gaps.clean_limits(ends), np.zeros(last - first, int), np.zeros(0)
        every = np.flatnonzero(gaps.is_code(ends).any(axis=0))
        for suspects in (every[at : at + batch] for at in range(0, len(every), batch)):
            coded = gaps.find_codes(values := covariates.read(first + suspects), LEAST_REPEATS)
            limits[:, suspects], counts[suspects] = gaps.coded_limits(values, coded), coded.sum(axis=1)
            found = np.union1d(found, values[coded])
        return limits, counts, found

    def own(start: int, stop: int) -> list:
        return lanes.run(lambda first: examine(first, min(first + width, stop)), range(start, stop, width))

    tiles = [tile for host in hosts.share(own, count, covariates.hosts) for tile in host]
    limits, counts, found = map(np.hstack, zip(*tiles, strict=True))
    if counts.any():
        warn(
            f"{covariates.argument} holds {some(gaps.quoted(found))} in {counts.sum()} cells of "
            f"column{'s' * int(np.count_nonzero(counts) > 1)} {some(covariates.schema.labels[counts > 0])}, far "
            "outside the other values. They are treated as missing. Set them to NaN to silence this; if they are "
            f"real, pass jaxtem.Columns({covariates.argument}, missing=numpy.nan)."
        )
    schema = replace(covariates.schema, gaps=declared._replace(limits=limits, coded=counts > 0))
    return replace(covariates, schema=schema)


def _warn_of_spellings(schema: Schema, columns: list[int], argument: str) -> None:
    """The levels are not merged, since case may be all that tells them apart, as in the genotypes "Aa" and "aa"."""
    spellings = {tuple(schema.levels[column]): column for column in reversed(columns)}
    if doubtful := sorted(column for levels, column in spellings.items() if alike(filter(None, levels))):
        warn(
            f"The levels {some(alike(filter(None, schema.levels[doubtful[0]])))} in column "
            f"{schema.label(doubtful[0])!r} of {argument} differ only in case or spaces, and count as different. Spell "
            "each one way or, if they do differ, declare them with .astype('category')."
        )


def read_covariates(X: Any, argument: str = "X") -> Covariates:
    """Validate a training table."""
    if isinstance(X, Covariates):
        return X
    covariates = open_table(X, argument)
    if 0 in covariates.shape:
        raise ValueError(f"{argument} is empty: its shape is {covariates.shape}.")
    schema = covariates.schema
    refuse_duplicates(schema.labels, argument)
    undeclared = []
    for column, series in unconverted_columns(covariates):
        if frames.holds_numbers(series):
            covariates.decoded[column] = frames.as_floats(series)
        else:
            where = f"Column {schema.label(column)!r} of {argument}"
            covariates.decoded[column], schema.levels[column] = frames.read_factor(series, where)
            if isinstance(series.dtype, pd.CategoricalDtype):
                schema.declared[column] = list(map(frames.as_level, series.dtype.categories.tolist()))
            else:
                undeclared.append(column)
    _warn_of_spellings(schema, undeclared, argument)
    if not covariates.is_large:
        values = covariates.read(np.arange(covariates.shape[1]))
        if isinstance(covariates.parts[0].data, pd.DataFrame):
            covariates = replace(covariates, parts=(Part(values.T),), decoded={})
        else:
            covariates = replace(covariates, parts=tuple(part.copied() for part in covariates.parts))
    return _with_codes_missing(covariates)
