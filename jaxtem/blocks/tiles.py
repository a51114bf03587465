"""A tile of covariates on its way to the device, where it goes once and in its stored type."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels import basis as kernel
from ..runtime import memory
from ..runtime.stages import Stage, resident
from ..study.columns import is_narrow, transpose
from ..study.covariates import Covariates
from ..study.genotypes import as_calls


def _knots(stored: Any, missing: Any, *, rows: int, levels: tuple[float, ...]) -> Any:
    return kernel.quantiles(kernel.decoded(stored.reshape(-1, stored.shape[2])[:, :rows], missing), levels=levels)


def _units(stored: Any, missing: Any, knots: Any, *, levels: tuple[float, ...]) -> Any:
    return kernel.unit_scale(kernel.decoded(stored, missing), knots, levels=levels)


_compiled_knots, _compiled_units = Stage(_knots), Stage(_units, stay=True)


@dataclass(eq=False)
class Tile:
    columns: np.ndarray
    indicators: int
    """The width of a tile of factors; zero for numbers."""
    shape: tuple[int, int, int]
    """(slice, covariate, row), after padding."""
    compiled: bool
    knots: np.ndarray | None = None
    missing: bool = False
    values: Any = None
    """Unit values or factor codes, if they are kept between passes."""
    calls: Any = None
    """Genotypes, likewise."""

    def _padded(self, block: np.ndarray, dtype: Any) -> np.ndarray:
        padded, (rows, count) = memory.aligned(self.shape, dtype, np.empty), block.shape
        flat = padded.reshape(-1, self.shape[2])
        transpose(block, flat[:count, :rows])
        flat[count:] = flat[:, rows:] = 0
        return padded

    def _upload(self, padded: np.ndarray) -> Any:
        return resident(padded) if self.compiled and not memory.on_cpu() else padded

    def tested(self, covariates: Covariates, levels: tuple[float, ...], keep: tuple[bool, bool]) -> Any:
        """Bytes if the tile holds only allele counts, and otherwise ``units``. ``keep`` has a flag for each."""
        if self.calls is not None:
            return self.calls
        if self.knots is not None or self.indicators:
            return self.units(covariates, levels, keep[1])
        if (calls := as_calls(*(stored := covariates.stored(self.columns)))) is None:
            return self.units(covariates, levels, keep[1], stored)
        calls = self._upload(self._padded(calls, np.uint8))
        self.calls = calls if keep[0] else None
        return calls

    def units(self, covariates: Covariates, levels: tuple[float, ...], keep: bool = False, stored: Any = None) -> Any:
        """The values on the scale of [0, 1] that ``levels`` define, or a factor's codes."""
        if self.values is not None:
            return self.values
        block, missing = stored or covariates.stored(self.columns)
        values = self._converted(block, missing, levels)
        if self.knots is not None and np.isinf(self.knots).any():
            covariates.read(self.columns)  # It raises, and names the column.
        self.values = values if keep else None
        return values

    def _converted(self, block: np.ndarray, missing: Any, levels: tuple[float, ...]) -> Any:
        if self.indicators:
            codes = block.astype(np.int32)
            for at in np.flatnonzero((highest := codes.max(axis=0)) > self.indicators):
                codes[:, at] = pooling(codes[:, at], highest[at] + 1, self.indicators)[codes[:, at]]
            return self._upload(self._padded(codes, np.float32))
        if is_narrow(block.dtype):
            padded = self._padded(block, block.dtype.newbyteorder("="))
        else:
            padded = self._padded(_near_zero(block), np.float32)
        stored, missing = self._upload(padded), None if missing is None else np.float32(missing)
        if self.knots is None:
            # XLA's sort is many times slower than NumPy's on a CPU.
            find, source = (_compiled_knots, stored) if self.compiled and not memory.on_cpu() else (_knots, padded)
            knots, has_gaps = find(source, missing, rows=len(block), levels=levels)
            self.knots, self.missing = knots.reshape(*self.shape[:2], -1), bool(has_gaps)
        with np.errstate(over="ignore", invalid="ignore"):
            return (_compiled_units if self.compiled else _units)(stored, missing, self.knots, levels=levels)


def pooling(codes: np.ndarray, levels: int, most: int) -> np.ndarray:
    """A code of at most ``most`` for each of a factor's levels. If they are more, all but the commonest get zero."""
    if codes.max() <= most:
        return np.arange(levels)
    place = 1 + np.argsort(np.argsort(-np.bincount(codes.astype(int), minlength=levels), kind="stable"))
    return place * (place <= most)


def _near_zero(block: np.ndarray) -> np.ndarray:
    """Less a typical value, so that a large offset does not use up float32's digits."""
    anchor = np.sort(block[:9], axis=0)[min(4, len(block) - 1)]
    anchor[np.isnan(anchor)] = np.fmin.reduce(block[:, np.isnan(anchor)], axis=0)
    return block - anchor
