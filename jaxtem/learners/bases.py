"""One covariate's basis as a look-up table, so that every additive model predicts and is stored in the same way."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import BSpline

from ..kernels import basis as kernel

GRID = 256
# Beyond this many standard deviations the scale turns logarithmic, so one wild value cannot starve the rest of knots.
KNEE = 4.0
# How far past the training range, in standard deviations, a smooth curve continues before it turns flat.
MARGIN = 0.5
FEW_VALUES = 6


def _compress(z: np.ndarray, knee: float) -> np.ndarray:
    if not (far := np.abs(z) > knee).any():
        return z
    z = z.copy()
    z[far] = np.sign(z[far]) * (knee + np.log1p(np.abs(z[far]) - knee))
    return z


@dataclass(frozen=True, eq=False)
class Basis:
    """Row k of ``table`` is the basis at ``low + k * step`` on the covariate's own scale; its last row is for NaN.

    ``kinds`` groups the columns that share a penalty. A factor's codes fall exactly on the rows.
    """

    table: np.ndarray
    kinds: np.ndarray
    origin: float = 0.0
    scale: float = 1.0
    knee: float = np.inf
    low: float = 0.0
    step: float = 1.0

    def locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The table row at or before each value, and how far the value lies towards the next."""
        position = (_compress((x - self.origin) / self.scale, self.knee) - self.low) / self.step
        position = position.clip(0, len(self.table) - 2, out=position)
        position[np.isnan(position)] = len(self.table) - 1
        row = position.astype(np.intp)
        return row, position - row

    def expand(self, x: np.ndarray, table: np.ndarray | None = None, offset: np.ndarray | int = 0) -> np.ndarray:
        """(row, column) values of the basis, or of any ``table`` on the same grid that starts at ``offset``."""
        table = self.table if table is None else table
        row, fraction = self.locate(x)
        row += offset
        values = np.diff(table, axis=0, append=table[-1:]).take(row, axis=0)
        values *= fraction[:, None].astype(table.dtype)
        values += table.take(row, axis=0)
        return values

    def centred(self, x: np.ndarray, weights: np.ndarray) -> "Basis":
        """With mean zero in training. NaN gives zeros, the average, unless training had a column for it."""
        row, fraction = self.locate(x)
        size = len(self.table)
        mass = (
            np.bincount(row, weights * (1 - fraction), size) + np.bincount(row + 1, weights * fraction, size + 1)[:-1]
        )
        table = self.table - mass @ self.table / mass.sum()
        table[-1] *= mass[-1] > 0
        return replace(self, table=table.astype(np.float32))


def _indicators(levels: int, first: int, width: int) -> Basis:
    return Basis(np.eye(levels + 1, width, -first), np.zeros(width, int))


def _grid(observed: np.ndarray, margin: float, knee: float = KNEE) -> tuple[Basis, np.ndarray, np.ndarray]:
    """An empty basis over the observed range, its grid, and a sorted sample of the data on the grid's scale."""
    sample = np.sort(observed[:: 1 + len(observed) // 20_000])
    trim = len(sample) // 200
    inner = sample.clip(sample[trim], sample[-1 - trim])
    inner = inner if inner[0] < inner[-1] else observed
    origin, scale = float(inner.mean()), float(inner.std()) or 1.0
    low, high = _compress((np.array([observed.min(), observed.max()]) - origin) / scale, knee) + np.array(
        [-margin, margin]
    )
    grid = np.linspace(low, high if high > low else low + 1, GRID + 1)
    empty = Basis(np.zeros((GRID + 2, 0)), np.zeros(0, int), origin, scale, knee, float(low), float(grid[1] - low))
    return empty, grid, _compress((sample - origin) / scale, knee)


def _filled(empty: Basis, blocks: list[np.ndarray], x: np.ndarray, weights: np.ndarray) -> Basis:
    """Blocks on the grid, centred among the observed rows, and then an indicator if any row is missing."""
    kinds = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    table = np.pad(np.hstack([empty.table[:-1], *blocks]), ((0, 1), (0, 0)))
    missing = np.isnan(x)
    basis = replace(empty, table=table, kinds=kinds).centred(x[~missing], weights[~missing])
    if not missing.any():
        return basis
    table = np.column_stack([basis.table, np.arange(GRID + 2) == GRID + 1])
    return replace(basis, table=table, kinds=np.append(kinds, len(blocks))).centred(x, weights)


def _whitened(correlation: Callable, grid: np.ndarray, knots: np.ndarray, size: int) -> np.ndarray:
    """Features whose ridge prior is the Gaussian process with this correlation, as the knots see it."""
    variances, axes = np.linalg.eigh(correlation(knots[:, None] - knots))
    top = np.flatnonzero(variances > 1e-8 * variances[-1])[-size:]
    return correlation(grid[:, None] - knots) @ (axes[:, top] / np.sqrt(variances[top]))


def is_curved(x: np.ndarray, levels: int) -> bool:
    """Whether a covariate has enough distinct numbers to take many columns."""
    return not levels and len(np.unique(x[:: 1 + len(x) // 2000])) > FEW_VALUES


def _plain_basis(x: np.ndarray, levels: int, weights: np.ndarray) -> Basis:
    """For a factor, or a number with a few values: indicators, or a line and a rough process on those values."""
    if levels:
        return _indicators(levels, 0, levels if levels > 2 else levels - 1).centred(x, weights)
    observed = x[~np.isnan(x)]
    if not len(observed):
        return _indicators(1, 0, 0)
    empty, grid, sample = _grid(observed, MARGIN)
    distinct = np.unique(sample)
    blocks = [grid[:, None]] if np.ptp(observed) else []
    if 2 < len(distinct) <= FEW_VALUES:
        blocks.append(_whitened(lambda d: np.exp(-np.abs(d) / 4), grid, distinct, FEW_VALUES))
    return _filled(empty, blocks, x, weights)


def bspline_basis(x: np.ndarray, levels: int, weights: np.ndarray, knots: int, degree: int) -> Basis:
    """B-splines with ``knots`` interior knots at quantiles, as the first block; a line for two values."""
    if not is_curved(x, levels):
        return _plain_basis(x, levels, weights)
    empty, grid, sample = _grid(x[~np.isnan(x)], 0.0)
    # SCAD leaves a large block unpenalised, and a spline would then chase one outlier in a thin tail. So the
    # splines stop short of the tails, which follow a line.
    breaks = np.unique(np.quantile(sample, np.linspace(0.02, 0.98, knots + 2)))
    breaks = breaks if len(breaks) > 1 else grid[[0, -1]]
    table = BSpline.design_matrix(grid.clip(*breaks[[0, -1]]), np.pad(breaks, degree, mode="edge"), degree).toarray()
    return _filled(empty, [table, grid[:, None]], x, weights)


@functools.cache
def _spline_table(df: int) -> np.ndarray:
    return kernel.spline_columns(np.append(np.linspace(0, 1, 4 * GRID + 1), np.nan)[None], df, True)[0].T


def candidate_basis(x: np.ndarray, codes: np.ndarray, weights: np.ndarray, df: int, width: int) -> Basis:
    """The ``width`` columns that raw-scale candidates gave this covariate. A factor has ``codes`` for its levels."""
    if len(codes):
        marks = np.append(codes, 0)[:, None] == np.arange(1, width + 1)
        return Basis(marks.astype(float), np.zeros(width, int)).centred(x, weights)
    table = _spline_table(df)[:, :width]
    low, high = float(np.fmin.reduce(x)), float(np.fmax.reduce(x))
    return Basis(table, np.zeros(width, int), low, high - low or 1.0, step=1 / (4 * GRID)).centred(x, weights)
