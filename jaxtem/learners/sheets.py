"""Covariates as the averaged learner reads them, its columns, and a fitted function of them. All of it is pure."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ..kernels import terms
from ..kernels.arrays import Array, in_turn, namespace
from ..kernels.averaging import Columns
from ..kernels.corners import WIDTH, Corners
from ..kernels.likelihoods import bent, expit

# Values in one piece of ramps, which then stays in the cache, and rows in one piece of a prediction.
PIECE, PIECE_ROWS = 2**18, 2**12


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Sheet:
    """Single-precision covariates. ``levels`` counts a factor's levels, and is zero for a number."""

    values: Float[Array, "covariate row"]
    levels: tuple[int, ...] = field(metadata={"static": True})
    gaps: bool = field(default=False, metadata={"static": True})
    """Whether any value is missing."""
    factors: tuple[int, ...] = field(default=(), metadata={"static": True})
    """The covariates that have an indicator for each value: factors, and whole numbers that may be labels."""
    known: Float[Array, "factor level"] = field(default_factory=lambda: np.zeros((0, 1), np.float32))
    """Those values, sorted and padded with at least one infinity."""
    omitted: int = field(default=0, metadata={"static": True})
    """How many weaker covariates a search left out. Without this count, the luckiest of them would seem real."""

    def take(self, rows: Array) -> "Sheet":
        # The copy keeps each covariate's values together in memory, which indexing does not.
        return replace(self, values=self.values[:, rows].copy())


class Layout(NamedTuple):
    """Which terms a model has: all that is needed to turn covariates into its columns."""

    scales: terms.Scales
    outlines: Int[Array, "outline"]
    functions: Int[Array, "function"]
    """The outlines' functions that are used."""
    curves: Int[Array, "curve"]
    means: Float[Array, "curve ramp"]
    pairs: Int[Array, "pair 2"]
    corners: Corners
    factors: Int[Array, "factor"]
    known: Float[Array, "factor level"]

    def sizes(self) -> list[int]:
        """The columns of the constant, outlines, curves, pairs, corners, factors and bend."""
        outlines, pairs = len(self.outlines) * len(self.functions), len(self.pairs) * terms.LEADING**2
        return [1, outlines, self.means.size, pairs, WIDTH * len(self.corners.middle), self.known.size, 1]

    def owners(self) -> Int[Array, "column"]:
        """The covariate of each column. It is -1 for the constant, the pairs, the corners and the bend."""
        xp, nobody = namespace(self), np.full(1, -1)
        blocks = zip(
            [nobody, self.outlines, self.curves, nobody, nobody, self.factors, nobody], self.sizes(), strict=True
        )
        return xp.concatenate([xp.repeat(owners, size // max(len(owners), 1)) for owners, size in blocks])

    def finest(self, covariates: int) -> Bool[Array, "column"]:
        """The products that hold a cubic, which is the most detail that a pair has, among the first ``covariates``."""
        sizes, cubic = self.sizes(), np.arange(terms.LEADING) == terms.LEADING - 1
        marked = (self.pairs < covariates).all(axis=1)[:, None, None] & (cubic[:, None] | cubic)
        return namespace(marked).pad(marked.ravel(), (sum(sizes[:3]), sum(sizes[4:])))


class Outlined(NamedTuple):
    """A sheet with what every model of it needs."""

    sheet: Sheet
    layout: Layout
    outlines: Float[Array, "covariate function row"]


def in_pieces(function: Callable, arguments: tuple, width: int) -> Array:
    """``function`` of (covariate, ...) arrays, a few covariates at a time."""
    count, rows = arguments[0].shape
    size = max(PIECE // (rows * width + 1), 1)
    if count <= size:
        return function(*arguments)
    picks = np.arange(-(-count // size) * size).clip(max=count - 1).reshape(-1, size)
    pieces = in_turn(lambda piece: function(*piece), jax.tree.map(lambda each: each[picks], arguments))
    return pieces.reshape(-1, *pieces.shape[2:])[:count]


def outlines_of(layout: Layout, values: Array, covariates: Array) -> Float[Array, "covariate function row"]:
    scales = layout.scales.take(covariates)
    scales = scales._replace(leading=scales.leading[:, : len(layout.functions)])
    return in_pieces(terms.outlines, (values[covariates], scales), terms.OUTLINE_RAMPS)


def expand(layout: Layout, values: Float[Array, "covariate row"], outlines: Array | None = None) -> Columns:
    """``outlines`` are those of the layout, if the caller has them."""
    xp, scales, rows = namespace(layout, values), layout.scales, values.shape[1]
    values = xp.asarray(values)
    if outlines is None:
        outlines = outlines_of(layout, values, layout.outlines)
    curved = values[layout.curves], scales.knots[layout.curves], layout.means
    curves = in_pieces(terms.ramps, curved, layout.means.shape[1])
    # A layout has every covariate's outline or none.
    sides = (outlines[side] if len(outlines) else outlines_of(layout, values, side) for side in layout.pairs.T)
    pairs = terms.products(*sides)
    blocks = [xp.ones((1, 1, rows), np.float32), outlines, curves, pairs, layout.corners.columns(values)]
    dense = xp.concatenate([block.reshape(block.shape[0] * block.shape[1], rows) for block in blocks])
    return Columns(dense, terms.level_codes(values[layout.factors], layout.known), layout.known.shape[1])


def over_rows(function: Callable[..., Any], layout: Layout, values: Float[Array, "covariate row"], *rest: Array) -> Any:
    """``function(columns, *rest)`` on a few rows at a time. Rows are the last axis of ``rest`` and of the results."""
    rows = values.shape[1]
    if rows <= 2 * PIECE_ROWS:
        return function(expand(layout, values), *rest)
    picks = np.arange(-(-rows // PIECE_ROWS) * PIECE_ROWS).clip(max=rows - 1)
    xp = namespace(layout, values)
    stacks = [xp.moveaxis(xp.take(each, picks.reshape(-1, PIECE_ROWS), axis=-1), -2, 0) for each in (values, *rest)]
    results = in_turn(lambda piece: function(expand(layout, piece[0]), *piece[1:]), stacks)
    return jax.tree.map(
        lambda each: xp.moveaxis(each, 0, -2).reshape(*each.shape[1:-1], len(picks))[..., :rows], results
    )


class Function(NamedTuple):
    """Several indices, each a sum of terms, and a link. The first lane saw all rows; each other lacks one fold.

    The link is ``low + span * expit(index)`` if ``span`` is positive. Otherwise it is ``bent`` about ``anchor``, by
    the last coefficient.
    """

    layout: Layout
    coef: Float[Array, "index lane column"]
    anchor: Float[Array, ""]
    low: Float[Array, ""]
    span: Float[Array, ""]

    def linked(self, index: Float[Array, "index row"], bend: Array) -> tuple[Array, Array]:
        """The link's value and its slope."""
        xp, risk = namespace(index, self), expit(index)
        value, slope, _ = bent(index, bend, self.anchor)
        logistic = self.span > 0
        return xp.where(logistic, self.low + self.span * risk, value), xp.where(
            logistic, self.span * risk * (1 - risk), slope
        )

    def at(self, columns: Columns) -> Float[Array, "index row"]:
        """The fit to all rows."""
        return self.linked(columns.values(self.coef[:, 0]), self.coef[:, 0, -1:])[0]

    def held_out(self, columns: Columns, folds: Int[Array, "row"]) -> Float[Array, "index row"]:
        """Each row's value by the fit without its fold."""
        xp = namespace(columns.dense, self)
        index = xp.take_along_axis(columns.values(self.coef[:, 1:]), folds[None, None], axis=1)[:, 0]
        return self.linked(index, self.coef[:, 1:, -1][:, folds])[0]

    def whole(self) -> "Function":
        """Without the folds."""
        return self._replace(coef=self.coef[:, :1])
