"""The averaged learner on the user's table: coding the covariates, and fitted models that predict and can be saved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..kernels.arrays import namespace, t_quantile
from ..kernels.averaging import Columns
from ..kernels.contrasts import coding, combine
from ..kernels.uncertainty import Spread
from ..runtime import lanes, memory, stages
from ..study.covariates import Table
from .lookup import Lookup
from .sheets import Function, Sheet, expand

# Whole numbers may be labels if they take this many values, each on this many rows on average.
LEAST_LABELS, ROWS_FOR_A_LABEL = 4, 4
# Of such columns, this many get indicators: those with the most values, which a curve can follow least.
MOST_LABELLED, MOST_LABELS = 32, 2048
# In robust standard deviations. The square of this still fits in single precision.
FARTHEST = 1e12
# Columns are built in tiles of one height, so that no row's rounding depends on its neighbours.
TILE = 512


@dataclass(frozen=True, eq=False)
class Coding:
    """From a table's values to a sheet's. Numbers are centred and scaled while still in double precision.

    ``ranks`` renumbers each factor's levels from the commonest, so that their names and order do not matter.
    """

    origin: np.ndarray
    scale: np.ndarray
    ranks: dict[int, np.ndarray]

    @classmethod
    def learn(cls, table: Table) -> "Coding":
        sample = table.values[:: 1 + len(table.values) // 1024].T
        origin, scale = np.zeros(len(sample)), np.ones(len(sample))
        if len(sample):
            origin = _middle(sample)
            distance = abs(sample - origin[:, None])
            scale = _middle(np.where(distance > 0, distance, np.nan))
        ranks = {}
        for column in np.flatnonzero(table.levels).tolist():
            codes, count = table.values[:, column], table.levels[column]
            seen, first, sizes = np.unique(codes[~np.isnan(codes)].astype(int), return_index=True, return_counts=True)
            ranks[column] = np.full(count, np.nan)
            ranks[column][seen[np.lexsort([first, -sizes])]] = np.arange(len(seen))
        # Round numbers lose no precision, and give away no row's value.
        scale = 2 ** np.log2(np.where(scale > 0, scale, abs(origin) + (origin == 0))).round()
        return cls((origin / scale).round() * scale, scale, ranks)

    def extended(self) -> "Coding":
        """With a last covariate that is coded already."""
        return replace(self, origin=np.append(self.origin, 0), scale=np.append(self.scale, 1))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """(covariate, row) values from (row, covariate) ones."""
        coded = np.empty(values.shape[::-1], np.float32)
        for at in range(0, len(coded), step := 1 + 2**16 // max(len(values), 1)):
            span = slice(at, at + step)
            with np.errstate(over="ignore"):
                coded[span] = ((values.T[span] - self.origin[span, None]) / self.scale[span, None]).clip(
                    -FARTHEST, FARTHEST
                )
        for column, ranks in self.ranks.items():
            codes = values[:, column]
            coded[column] = np.append(ranks, np.nan)[np.where(np.isnan(codes), -1, codes).astype(int)]
        return coded


def _middle(rows: np.ndarray) -> np.ndarray:
    """A middle value of each row, or zero if all are missing."""
    half = np.count_nonzero(~np.isnan(rows), axis=1, keepdims=True) // 2
    return np.nan_to_num(np.take_along_axis(np.sort(rows, axis=1), half, axis=1)[:, 0])


def _is_whole(values: np.ndarray) -> np.ndarray:
    return ~(abs(values - np.rint(values)) > 0).any(axis=0)


def code(table: Table, *, labels: bool = True) -> tuple[Coding, Sheet]:
    """With ``labels``, columns of whole numbers are also factors, as numbered sites must be."""
    found = Coding.learn(table)
    values = found.apply(table.values)
    whole = np.flatnonzero(labels & (table.levels == 0) & _is_whole(table.values[:64]))
    distinct = {int(c): np.unique(values[c][~np.isnan(values[c])]) for c in whole if _is_whole(table.values[:, c])}
    most = min(len(table.values) // ROWS_FOR_A_LABEL, MOST_LABELS)
    numbered = sorted(
        (c for c in distinct if LEAST_LABELS <= len(distinct[c]) <= most), key=lambda c: -len(distinct[c])
    )
    levels = {column: distinct[column] for column in numbered[:MOST_LABELLED]}
    levels |= {int(column): np.arange(table.levels[column]) for column in np.flatnonzero(table.levels > 2)}
    known = np.full((len(levels), max(map(len, levels.values()), default=0) + 1), np.inf, np.float32)
    for row, column in zip(known, sorted(levels), strict=True):
        row[: len(levels[column])] = levels[column]
    gaps = bool(np.isnan(values).any())
    return found, Sheet(values, tuple(table.levels.tolist()), gaps, tuple(sorted(levels)), known, table.omitted)


@dataclass(frozen=True, eq=False)
class Surface:
    """A fitted function of the table's columns ``reads``. Where that is -1, the covariate is unknown."""

    coding: Coding
    function: Function
    reads: np.ndarray

    def _coded(self, rows: np.ndarray) -> np.ndarray:
        if not np.array_equal(self.reads, np.arange(rows.shape[1])):
            rows = np.vstack([rows.T, np.full(len(rows), np.nan)])[self.reads].T
        return self.coding.apply(rows)

    @cached_property
    def _lookup(self) -> Lookup:
        with np.errstate(all="ignore"):
            return Lookup(self.function)

    def over(self, values: np.ndarray, compute: Callable[[Columns], np.ndarray]) -> np.ndarray:
        """``compute(columns)``, with rows as the first axis of ``values`` and of the result."""

        def tile(rows: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return compute(expand(self.function.layout, self._coded(rows))).T.astype(np.float64)

        return stages.by_row_tiles(tile, values, TILE)

    def predict(self, values: np.ndarray) -> np.ndarray:
        """(row, index) values."""
        if not len(values):
            return np.zeros((0, len(self.function.coef)))
        lookup = self._lookup

        def piece(run: slice) -> np.ndarray:
            with np.errstate(all="ignore"):
                return lookup.at(self._coded(values[run]))

        return np.hstack(lanes.run(piece, memory.cached_rows(len(values), lookup.width)), dtype=np.float64).T

    def alone(self, term: int, x: np.ndarray) -> np.ndarray:
        """Rows that hold ``x`` as one covariate."""
        return np.where(np.arange(len(self.reads)) == term, x[:, None], np.nan)


@dataclass(frozen=True, eq=False)
class Guide:
    """The ``arms``' expected outcomes, which help an effect in two ways.

    Their mean, by ``allocation``, is its last covariate. And it moves a ``share`` of the way to their differences, to
    which ``shift`` is added.
    """

    arms: Surface
    allocation: np.ndarray
    share: float
    shift: np.ndarray


@dataclass(frozen=True, eq=False)
class Averaged:
    """An effect of the averaged learner."""

    direct: Surface
    guide: Guide | None = None
    means: np.ndarray | None = None
    """Of the direct fit's columns over the training rows, which centre its components."""

    @property
    def share(self) -> float:
        return 0.0 if self.guide is None else self.guide.share

    def parts(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What the direct fit reads, its (row, contrast) values, and their gap to the guide's."""
        if (guide := self.guide) is None:
            return values, (direct := self.direct.predict(values)), 0 * direct
        outcomes = guide.arms.predict(values)
        values = namespace(outcomes).hstack([values, combine(outcomes, guide.allocation[:, None])])
        direct = self.direct.predict(values)
        return values, direct, combine(outcomes, coding(outcomes.shape[1])) + guide.shift - direct

    def predict(self, values: np.ndarray) -> np.ndarray:
        _, direct, gap = self.parts(values)
        return direct + self.share * gap

    def component(self, term: int, x: np.ndarray) -> np.ndarray:
        """(row, contrast) values of one covariate's centred curve, in an additive fit."""
        function = self.direct.function
        coef = function.coef[:, 0] * (function.layout.owners() == term)
        assert self.means is not None
        # A curve's columns are centred already, so their means are only rounding error.
        centre = coef @ np.where(abs(self.means) > 1e-6, self.means, 0)
        return self.direct.over(self.direct.alone(term, x), lambda columns: columns.values(coef)) - centre


@dataclass(frozen=True, eq=False)
class AveragedBand:
    """The direct fit's variance, plus its disagreement with the arms' outcomes and an ``allowance`` for omissions."""

    model: Averaged
    spread: Spread
    allowance: np.ndarray | None = None
    """(contrast, contrast)."""

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.model.predict(values)

    def component(self, term: int, x: np.ndarray) -> np.ndarray:
        return self.model.component(term, x)

    def variance(self, values: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Of the direct fit along one contrast, at the values that it reads."""
        function, contrast = self.model.direct.function, direction.astype(np.float32)
        # The prognosis nearly repeats other covariates, so its products with them are large and cancel.
        finest = function.layout.finest(values.shape[1] - (self.model.guide is not None))

        def compute(columns: Columns) -> np.ndarray:
            slope = function.linked(columns.values(function.coef[:1, 0]), function.coef[:1, 0, -1:])[1][0]
            # As in any series, the last terms that were kept gauge those that were cut off.
            cut_off = columns.values(contrast @ function.coef[:, 0] * finest)
            return (self.spread.variance(columns, contrast) + cut_off**2) * slope**2

        return self.model.direct.over(values, compute)

    def component_variance(self, term: int, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        direct = self.model.direct
        wanted = direct.function.layout.owners() == term
        return direct.over(direct.alone(term, x), lambda columns: self.spread.variance(columns, direction, wanted))

    def interval(self, values: np.ndarray, direction: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        model, (values, direct, gap) = self.model, self.model.parts(values)
        gap = combine(gap, direction)
        variance = self.variance(values, direction) + model.share * (1 - model.share) * gap**2
        variance += 0 if self.allowance is None else direction @ self.allowance @ direction
        centre = combine(direct, direction) + model.share * gap
        reach = t_quantile(self.spread.freedom, 0.5 + level / 2) * variance**0.5
        return centre - reach, centre + reach

    def allowing(self, allowance: np.ndarray) -> "AveragedBand":
        return replace(self, allowance=allowance)
