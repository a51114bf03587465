"""The covariates' bases, a tile of columns at a time. The expanded design is never held whole unless it is small."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..inputs.covariates import Covariates
from ..kernels import basis as kernel
from ..runtime import hosts, lanes, memory
from ..runtime.stages import Stage, resident

_quantiles = Stage(kernel.quantiles)
_spline_basis = Stage(kernel.spline_basis, stay=True)
_indicator_basis = Stage(kernel.indicator_basis, stay=True)


class Block(NamedTuple):
    """One covariate's orthonormal columns (rank, row), and the map (rank, basis * multiplier) that made them."""

    values: np.ndarray
    transform: np.ndarray


@dataclass(eq=False)
class Tile:
    columns: np.ndarray
    indicators: int
    """The width of a tile of factors; zero for numbers."""
    size: int
    """The number of columns after padding."""
    knots: np.ndarray | None = None
    basis: Any = None


class Candidates:
    """Numbers become splines of their ranks, or of their values if ``raw``; factors become indicators.

    Factors are tiled apart, by width, so that a wide one widens nothing else.
    """

    def __init__(
        self, covariates: Covariates, weights: np.ndarray, df: int = 4, *, raw: bool = False, contrasts: int = 1
    ) -> None:
        self.covariates, self.df = covariates, df
        self.n, self.count = covariates.shape
        self._levels = kernel.RAW_LEVELS if raw else kernel.RANK_LEVELS
        self._indicators = np.zeros(self.count, int)
        for column, levels in covariates.schema.levels.items():
            self._indicators[column] = memory.bucket(len(levels) - 1, least=4, steps=2)
        self.widths = np.where(self._indicators, self._indicators, df)
        values = self.n * int(self.widths.sum())
        self._small = values * contrasts <= memory.SMALL_DESIGN and (memory.on_cpu() or not lanes.lockstep.get())
        self.rows = self.n if self._small else memory.bucket(self.n)
        self._weights = self.padded(weights / weights.sum())
        self._hosts = covariates.hosts
        self._cached = memory.FLOAT * values / self._hosts <= memory.cache_bytes()
        self._tiles = hosts.mine(lambda start, stop: self._plan(start, stop, contrasts), self.count, self._hosts)

    def _plan(self, start: int, stop: int, contrasts: int) -> list[Tile]:
        tiles = []
        for width in np.unique(self._indicators[start:stop]):
            columns = start + np.flatnonzero(self._indicators[start:stop] == width)
            most = memory.tile_columns(self.rows, int(width or self.df) * contrasts)
            if self._small:
                size = len(columns)
            else:
                size = min(most, memory.bucket(-(-len(columns) // -(-len(columns) // most)), least=1, steps=8))
            tiles += [Tile(columns[at : at + size], int(width), size) for at in range(0, len(columns), size)]
        return tiles

    def padded(self, array: np.ndarray, axis: int = 0) -> np.ndarray:
        """``array`` in float32, with a zero for each row of padding."""
        return memory.pad(array, self.rows, axis, dtype=np.float32)

    def shared(self, *arrays: Any) -> Any:
        """Arrays that every tile of a sweep will read."""
        return arrays if self._small else resident(arrays)

    def call(self, stage: Stage, *args: Any, **static: Any) -> Any:
        """Run a kernel on a tile: compiled, or directly in NumPy if the whole design is small."""
        return (stage.kernel if self._small else stage)(*args, **static)

    def _build(self, tile: Tile, compiled: bool) -> Any:
        values = self.covariates.read(tile.columns)
        if values.dtype == np.float64 and not tile.indicators:
            # A typical value is removed first, so that a large offset does not use up float32's digits.
            anchor = np.sort(values[:, :9], axis=1)[:, min(4, self.n - 1)]
            anchor[np.isnan(anchor)] = np.fmin.reduce(values[np.isnan(anchor)], axis=1)
            values -= anchor[:, None]
        padded = np.zeros((tile.size, self.rows), np.float32)
        padded[: len(values), : self.n] = values
        if tile.indicators:
            build = _indicator_basis if compiled else kernel.indicator_basis
            return build(padded, self._weights, width=tile.indicators)
        if tile.knots is None:
            # XLA's sort is many times slower than NumPy's on a CPU.
            quantiles = _quantiles if compiled and not memory.on_cpu() else kernel.quantiles
            tile.knots = quantiles(padded[:, : self.n], levels=self._levels)
        options: dict[str, Any] = {"levels": self._levels, "df": self.df, "missing": bool(np.isnan(padded).any())}
        with np.errstate(over="ignore"):
            return (_spline_basis if compiled else kernel.spline_basis)(padded, tile.knots, self._weights, **options)

    def sweep(self, function: Callable[[Tile, Any], Any], label: str | None = None) -> list[tuple[np.ndarray, Any]]:
        """``(columns, function(tile, basis))`` for every tile of every host."""

        def visit(tile: Tile) -> tuple[np.ndarray, Any]:
            basis = self._build(tile, compiled=not self._small) if tile.basis is None else tile.basis
            tile.basis = basis if self._cached else None
            return tile.columns, function(tile, basis)

        def own(*_: int) -> list:
            return lanes.run(visit, self._tiles, label=label, **lanes.for_tiles(self._small))

        return [result for share in hosts.share(own, self.count, self._hosts) for result in share]

    def collect(self, results: list[tuple[np.ndarray, Any]], field: int) -> np.ndarray:
        """One field of a sweep's results, in the covariates' order."""
        ordered = np.empty((self.count, *results[0][1][field].shape[1:]))
        for columns, result in results:
            ordered[columns] = result[field][: len(columns)]
        return ordered

    def blocks(self, columns: Any, multipliers: np.ndarray, weights: np.ndarray) -> dict[int, Block]:
        """The blocks of a few covariates times ``multipliers`` (row, contrast), orthonormal under ``weights``."""
        columns = np.asarray(columns, int)
        multipliers, weights = self.padded(multipliers.T, axis=1), self.padded(weights / weights.sum())

        def orthonormal(tile: Tile) -> dict[int, Block]:
            basis = self._build(tile, compiled=False) if tile.basis is None else tile.basis
            values, transform, _ = kernel.orthonormal_blocks(basis, multipliers, weights)
            live = transform.any(axis=2)
            return {
                int(column): Block(values[at, live[at], : self.n], transform[at, live[at]])
                for at, column in enumerate(tile.columns)
            }

        def own(start: int, stop: int) -> list[dict[int, Block]]:
            mine = np.sort(columns[(columns >= start) & (columns < stop)])
            tiles, wanted = [], np.zeros(self.count, bool)
            wanted[mine] = True
            if len(self._tiles) <= 32:
                for tile in self._tiles:
                    if tile.basis is not None and (picks := np.flatnonzero(wanted[tile.columns])).size:
                        tiles.append(Tile(tile.columns[picks], 0, len(picks), basis=np.asarray(tile.basis)[picks]))
                        wanted[tile.columns] = False
            for width in np.unique(self._indicators[mine]):
                rest = mine[wanted[mine] & (self._indicators[mine] == width)]
                size = memory.tile_columns(self.rows, int(width or self.df) * len(multipliers))
                pieces = (rest[at : at + size] for at in range(0, len(rest), size))
                tiles += [Tile(piece, int(width), len(piece)) for piece in pieces]
            return lanes.run(orthonormal, tiles, together=False)

        found = {c: b for share in hosts.share(own, self.count, self._hosts) for tile in share for c, b in tile.items()}
        return {int(column): found[column] for column in columns}
