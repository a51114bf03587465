"""The covariates of a study."""

import re
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..runtime import hosts, memory
from .columns import Part, is_narrow
from .gaps import Gaps
from .messages import plain, some

# Up to this many values, a table is checked at once and copied, so that later changes to it cannot reach a model.
SMALL_TABLE = 2**23


@dataclass(frozen=True, eq=False)
class Schema:
    """What a model must remember of its covariates. Columns with no names are labelled by position."""

    labels: pd.Index
    named: bool
    levels: dict[int, list]
    gaps: Gaps = field(default_factory=Gaps)
    declared: dict[int, list] = field(default_factory=dict)
    """The categories of each categorical column, in the user's order."""

    def in_order(self, column: int) -> list[int]:
        """A factor's codes as reports list them: as declared, or else sorted with "site 2" before "site 10"."""
        levels, declared = self.levels[column], self.declared.get(column, [])
        place = {level: at for at, level in enumerate(declared)}
        names = [re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(20), str(level)) for level in levels]
        keys = [(level is None, place.get(level, len(place)), name) for level, name in zip(levels, names, strict=True)]
        return sorted(range(len(levels)), key=keys.__getitem__)

    def label(self, column: int | np.integer) -> Any:
        return plain(self.labels[column])

    def locate(self, labels: Any, argument: str) -> np.ndarray:
        """The positions of the columns that the user names."""
        labels = list(labels) if pd.api.types.is_list_like(labels) else [labels] * (labels is not None)
        found = self.labels.get_indexer(pd.Index(labels, dtype=object, tupleize_cols=False)) if labels else []
        if unknown := [label for label, position in zip(labels, found, strict=True) if position < 0]:
            raise ValueError(f"{argument} names {some(unknown)}, but the columns of X are {some(self.labels)}.")
        return pd.unique(np.asarray(found, int))


@dataclass(frozen=True, eq=False)
class Table:
    """A few covariates held whole. A factor is its codes; ``levels`` counts them, and is zero for a number."""

    values: np.ndarray
    levels: np.ndarray
    omitted: int = 0
    """How many weaker covariates a search left out."""

    def select(self, columns: Any) -> "Table":
        everything = np.array_equal(columns, np.arange(len(self.levels)))
        return self if everything else Table(self.values[:, columns], self.levels[columns])

    def beside(self, other: "Table") -> "Table":
        return Table(np.vstack([self.values.T, other.values.T]).T, np.concatenate([self.levels, other.levels]))


@dataclass(frozen=True, eq=False)
class Covariates:
    """A table of any width. ``decoded`` holds the columns that had to be converted: factors and Python objects."""

    argument: str
    parts: tuple[Part, ...]
    schema: Schema
    decoded: dict[int, np.ndarray]
    index: pd.Index | None
    rows: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].data.shape[0] if self.rows is None else len(self.rows), len(self.schema.labels)

    @classmethod
    def of(cls, table: Table) -> "Covariates":
        levels = {column: list(range(count)) for column, count in enumerate(table.levels) if count}
        return cls("X", (Part(table.values),), Schema(pd.RangeIndex(len(table.levels)), False, levels), {}, None)

    def take(self, rows: np.ndarray) -> "Covariates":
        """A view of some rows."""
        index = None if self.index is None else self.index[rows]
        return replace(self, rows=rows if self.rows is None else self.rows[rows], index=index)

    def read(self, columns: np.ndarray) -> np.ndarray:
        """The columns as (column, row) floats."""
        pieces, start = [], 0
        decoded = np.isin(columns, list(self.decoded)) if self.decoded else np.zeros(len(columns), bool)
        for part in self.parts:
            wanted = (columns >= start) & (columns < start + part.data.shape[1]) & ~decoded
            if wanted.any():
                pieces.append((wanted, part.read(columns[wanted] - start, self.rows)))
            start += part.data.shape[1]
        if len(pieces) == 1 and not decoded.any():
            values = pieces[0][1]
        else:
            values = np.empty((len(columns), self.shape[0]))
            for wanted, piece in pieces:
                values[wanted] = piece
            for at in np.flatnonzero(decoded):
                values[at] = self.decoded[columns[at]][slice(None) if self.rows is None else self.rows]
        if np.isinf(values).any():
            at = np.isinf(values).any(axis=1).argmax()
            rows = np.flatnonzero(np.isinf(values[at]))
            raise ValueError(
                f"Column {self.schema.label(columns[at])!r} of {self.argument} has {len(rows)} infinite values, "
                f"in rows {some(rows if self.index is None else self.index[rows])}. Correct them, or set them to NaN."
            )
        if (coded := self.schema.gaps.coded) is not None and coded[columns].any():
            values[self.schema.gaps.locate(values, columns)] = np.nan
        return values

    def part_of(self, columns: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.cumsum([part.data.shape[1] for part in self.parts]), columns, side="right")

    def stored(self, columns: np.ndarray) -> tuple[np.ndarray, float | None]:
        """The columns as (row, column), and the number that marks their gaps, if any does beside NaN.

        Those of a plain array come unconverted and unchecked, unless float32 could not hold them.
        """
        part, coded = self.parts[0], self.schema.gaps.coded
        dtype = getattr(part.data, "dtype", None)
        is_plain = isinstance(dtype, np.dtype) and is_narrow(dtype) and not self.part_of(columns).any()
        is_factor = bool(self.schema.levels) and columns[0] in self.schema.levels
        if is_plain and not is_factor and not (coded is not None and coded[columns].any()):
            return part.block(columns, self.rows), part.missing
        return self.read(columns).T, None

    def fingerprint(self) -> int:
        """A checksum of a grid of values, which tells whether a table that was too large to copy was reused."""
        if not self.is_large:
            return 0
        rows, columns = (np.unique(np.linspace(0, size - 1, 64).astype(int)) for size in self.shape)
        sample = self.take(rows)

        def own(start: int, stop: int) -> bytes:
            return sample.read(columns[(columns >= start) & (columns < stop)]).tobytes()

        return zlib.crc32(b"".join(hosts.share(own, self.shape[1], self.hosts)))

    @property
    def is_large(self) -> bool:
        return self.shape[0] * self.shape[1] > SMALL_TABLE

    @property
    def hosts(self) -> int:
        """How many hosts split these columns. A small or narrow table is not worth a message."""
        return hosts.count() if self.is_large and self.shape[1] > 4096 else 1

    @property
    def lanes(self) -> int:
        """How many fits on this table may run at once. A large one needs every core and host for its own tiles."""
        return 1 if self.is_large else memory.fits_in_flight(*self.shape)

    def table(self, columns: np.ndarray) -> Table:
        """The columns held whole, each read by the host that owns it."""
        memory.require(8 * len(columns) * self.shape[0], f"A table of {len(columns)} covariates", "Use fewer rows.")
        levels = np.array([len(self.schema.levels.get(column, ())) for column in columns], int)
        if self.hosts == 1:
            return Table(self.read(columns).astype(np.float64, copy=False).T, levels)

        def own(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            wanted = (columns >= start) & (columns < stop)
            return wanted, self.read(columns[wanted])

        values = np.empty((len(columns), self.shape[0]))
        for wanted, piece in hosts.share(own, self.shape[1], self.hosts):
            values[wanted] = piece
        return Table(values.T, levels)
