"""Spline and indicator bases for a tile of covariates, and their orthonormal blocks.

These functions use the array API alone. They run under ``jit``, and on NumPy arrays too small to repay compilation.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .arrays import Array, eigh, in_turn, repeat

# Ranks are interpolated between these quantiles, which are closer in the tails to tame skewed covariates.
RANK_LEVELS = (0.0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1.0)
RAW_LEVELS = (0.0, 1.0)
# A direction with less than this share of its block's variance is rounding error in float32.
RANK_TOLERANCE = 2e-5
# An eigenvalue's own rounding error, as a share of the largest.
EIGEN_ERROR = 5e-7
# Elimination runs over all blocks at once, which beats a call to LAPACK for each only while they are narrow.
WIDEST_ELIMINATION = 32
# A genotype is a byte: a count of 0, 1 or 2 alleles, or this or more for a gap.
NO_CALL = 3


def decoded(tile: Array, missing: Float[Array, ""] | None) -> Float[Array, "*group row"]:
    """Values in their stored type as float32, with NaN for those that equal ``missing``."""
    xp = tile.__array_namespace__()
    values = xp.asarray(tile, xp.float32)
    return values if missing is None else xp.where(values == missing, xp.nan, values)


def quantiles(
    tile: Float[Array, "group row"], *, levels: tuple[float, ...]
) -> tuple[Float[Array, "group knot"], Array]:
    """The order statistics nearest to ``levels``, ignoring NaN, and whether there was any NaN."""
    xp = tile.__array_namespace__()
    if levels == RAW_LEVELS and isinstance(tile, np.ndarray):
        ends = np.stack([tile.min(axis=1), tile.max(axis=1)], axis=1)
        if not np.isnan(ends).any():
            return ends, False
    ordered = xp.sort(tile, axis=1, stable=False)
    missing = xp.isnan(ordered[:, -1]).any()
    is_complete = isinstance(tile, np.ndarray) and not missing
    last = np.full((len(tile), 1), tile.shape[1] - 1) if is_complete else (ordered == ordered).sum(1, keepdims=True) - 1
    positions = xp.round(last.clip(min=0) * xp.asarray(levels, dtype=xp.float32)).astype(xp.int32)
    return xp.where(last < 0, 0, xp.take_along_axis(ordered, positions, axis=1)), missing


def unit_scale(
    tile: Float[Array, "*group row"], knots: Float[Array, "*group knot"], *, levels: tuple[float, ...]
) -> Float[Array, "*group row"]:
    """The piecewise-linear map that takes each knot to its level. Tied knots take the middle of their levels."""
    middle = (knots[..., 1:] + knots[..., :-1]) / 2
    slope = 1 / (knots[..., 1:] - knots[..., :-1]).clip(min=1e-30)
    unit: Any = 0.5
    for k, (low, high) in enumerate(pairwise(levels)):
        unit = unit + (high - low) * ((tile - middle[..., k, None]) * slope[..., k, None]).clip(-0.5, 0.5)
    return unit


def _recipe(df: int, missing: bool) -> Float[np.ndarray, "term width 1"]:
    """For each column: a cubic's four coefficients, a B-spline's height and knot, and the value at NaN."""
    legendre = [[0, 1, 0, 0, 0, 0, 0], [-0.5, 0, 1.5, 0, 0, 0, 0], [0, -1.5, 0, 2.5, 0, 0, 0]]
    # A lone B-spline is 12 |t|^3 and a parabola. Removing most of the latter keeps its block well conditioned.
    bumps = [[0.75, 0, -11.25, 0, 12, 1, 0]] if df == 4 else [[0, 0, 0, 0, 0.5, knot, 0] for knot in range(1, df - 2)]
    return np.array(legendre[:df] + bumps + [[0, 0, 0, 0, 0, 0, 1]] * missing, np.float32).T[:, :, None]


def spline_columns(unit: Float[Array, "group row"], df: int, missing: bool) -> Float[Array, "group width row"]:
    """``df`` functions that, with a constant, span the cubic splines on even knots in [0, 1].

    Legendre polynomials come first, so ``df=1`` is linear; each interior knot adds its B-spline. With ``missing``
    they are zero at NaN, and a last column marks it. One formula serves all, since XLA cannot vectorise a stack.
    """
    xp = unit.__array_namespace__()
    a, b, c, d, height, knot, at_nan = _recipe(df, missing)
    unit = unit[:, None, :]
    t = 2 * unit - 1
    slope = t * d + height * abs(t) if df == 4 else t * d
    columns = a + t * (b + t * (c + slope))
    if df > 4:
        near = (2 - abs(unit * (df - 2) - knot)).clip(min=0)
        nearer = (near - 1).clip(min=0)
        columns = columns + height * (near * near * near - 4 * nearer * nearer * nearer)
    return xp.where(xp.isnan(unit), at_nan, columns) if missing else columns


class Expansion(NamedTuple):
    """How a tile becomes a basis: ``df`` splines of unit values, or indicators of levels 1 to ``indicators``."""

    df: int
    missing: bool
    indicators: int
    centred: bool = True

    def __call__(
        self, tile: Float[Array, "group row"], weights: Float[Array, "row"]
    ) -> Float[Array, "group width row"]:
        """``weights`` sum to one."""
        if self.indicators:
            columns = (tile[:, None, :] == np.arange(1, self.indicators + 1, dtype=np.float32)[:, None]).astype(
                tile.dtype
            )
        else:
            columns = spline_columns(tile, self.df, self.missing)
        if not self.centred:
            return columns
        # Subtracting a row first makes a constant column exactly zero.
        columns = columns - columns[:, :, :1]
        return columns - (columns.reshape(-1, weights.size) @ weights).reshape(*columns.shape[:2], 1)


class Indicators(NamedTuple):
    """A basis in which no row has more than one column that is not zero, so that its Gram matrix is diagonal."""

    columns: Float[Array, "group level row"]


class Spanning(NamedTuple):
    """A cheaper basis than ``Expansion``'s, for tests: with a constant, it spans the same functions.

    Each column is zero in the first row, which keeps it small beside its variation. Bytes are genotypes.
    """

    df: int
    missing: bool
    indicators: int

    def __call__(self, tile: Array, weights: Float[Array, "row"]) -> Float[Array, "group width row"] | Indicators:
        xp, count = tile.__array_namespace__(), self.indicators
        if tile.dtype == np.uint8:
            tile, count = tile.clip(max=NO_CALL), NO_CALL
        if not count:
            return spline_columns(tile, self.df, self.missing) - spline_columns(tile[:, :1], self.df, self.missing)
        levels = xp.arange(1, count + 1, dtype=tile.dtype)
        marked = xp.where(levels == tile[:, :1], 0, levels)
        return Indicators((tile[:, None, :] == marked[:, :, None]).astype(xp.float32))


def rank_splines(
    values: Float[Array, "group row"],
    weights: Float[Array, "row"],
    df: int,
    *,
    raw: bool = False,
    missing: bool = False,
) -> Float[Array, "group width row"]:
    """The centred splines of the ranks, or of the ``raw`` values, of covariates that are held whole."""
    levels = RAW_LEVELS if raw else RANK_LEVELS
    unit = unit_scale(values, quantiles(values, levels=levels)[0], levels=levels)
    return Expansion(df, missing, 0)(unit, (weights / weights.sum()).astype(unit.dtype))


def over_slices(
    slices: Float[Array, "slice group row"],
    beside: tuple[Array, ...],
    weights: Float[Array, "row"],
    shared: tuple,
    *,
    expansion: Expansion | Spanning,
    kernel: Callable,
    options: tuple,
) -> Any:
    """``kernel(basis, *beside, *shared)`` for each slice of a tile, so that only one slice's basis exists at a time."""

    def one(piece: tuple) -> Any:
        return kernel(expansion(piece[0], weights), *piece[1:], *shared, **dict(options))

    return in_turn(one, (slices, *beside))


def interact(
    basis: Float[Array, "group width row"], multipliers: Float[Array, "contrast row"]
) -> Float[Array, "group width*contrast row"]:
    """Every basis column times every multiplier. With treatment contrasts, Park's constraint holds by construction."""
    return (basis[:, :, None, :] * multipliers).reshape(basis.shape[0], -1, basis.shape[2])


def whitener(
    gram: Float[Array, "group width width"], reference: Float[Array, "group width width"]
) -> tuple[Float[Array, "group width width"], Float[Array, "group"]]:
    """W such that ``W gram W'`` is a 0/1 diagonal, and its rank, by pivoted Gram-Schmidt or, if wide, by eigenvectors.

    Directions whose variance is negligible beside ``reference`` get a row of zeros.
    """
    xp = gram.__array_namespace__()
    width = gram.shape[1]
    floor = RANK_TOLERANCE * xp.max(reference, axis=(1, 2)) + 1e-20
    if width > WIDEST_ELIMINATION:
        variances, axes = eigh(gram)
        live = variances > floor[:, None] + EIGEN_ERROR * variances[:, -1:]
        scaled = axes * (live * variances.clip(min=1e-20) ** -0.5)[:, None]
        return scaled.swapaxes(1, 2)[:, ::-1], live.sum(axis=1).astype(gram.dtype)
    eye = xp.eye(width, dtype=gram.dtype)[:, :, None]

    def eliminate(_: int, state: tuple) -> tuple:
        left, rows, done = state
        variances = (left * eye).sum(axis=0)
        largest = variances.max(axis=0)
        pivot = (xp.arange(width)[:, None] == variances.argmax(axis=0)).astype(gram.dtype)[:, None]
        pick = pivot * (largest > floor) / xp.sqrt(largest.clip(min=1e-20))
        overlap, direction = (left * pick).sum(axis=0), (rows * pick).sum(axis=0)
        return left - overlap[:, None] * overlap, rows - overlap[:, None] * direction, done + pivot * direction

    left = gram.transpose(1, 2, 0)
    done = repeat(width, eliminate, (left, eye + xp.zeros_like(left), xp.zeros_like(left)))[2].transpose(2, 0, 1)
    return done, (abs(done).max(axis=2) > 0).sum(axis=1).astype(gram.dtype)


def orthonormal_blocks(
    basis: Float[Array, "group width row"], multipliers: Float[Array, "contrast row"], weights: Float[Array, "row"]
) -> tuple[Float[Array, "group width*contrast row"], Float[Array, "group out in"], Float[Array, "group"]]:
    """Each covariate's whole block, orthonormal under ``weights``; the map that made it; and its rank."""
    blocks = interact(basis, multipliers)
    gram = (blocks * weights) @ blocks.swapaxes(1, 2)
    transform, rank = whitener(gram, gram)
    return transform @ blocks, transform, rank
