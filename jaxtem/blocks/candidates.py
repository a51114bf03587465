"""The covariates' bases, a tile of columns at a time. The expanded design is never held whole unless it is small."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..kernels import basis as kernel
from ..kernels.design import Blocks
from ..kernels.projection import Problem
from ..runtime import hosts, lanes, memory
from ..runtime.stages import Stage, on_host, resident
from ..study.covariates import Covariates

_quantiles, _unit_scale = Stage(kernel.quantiles), Stage(kernel.unit_scale, stay=True)
_over_slices = Stage(kernel.over_slices)


class Block(NamedTuple):
    """One covariate's orthonormal columns (rank, row), and the map (rank, basis * multiplier) that made them."""

    values: np.ndarray
    transform: np.ndarray


@dataclass(eq=False)
class Tile:
    columns: np.ndarray
    indicators: int
    """The width of a tile of factors; zero for numbers."""
    shape: tuple[int, int]
    """(slice, covariate), after padding."""
    knots: np.ndarray | None = None
    missing: bool = False
    values: Any = None
    """Unit values or factor codes, if they are kept between passes."""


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
        self._small = on_host(values * contrasts)
        self.rows = self.n if self._small else memory.bucket(self.n)
        self._weights = self.padded(weights / weights.sum())
        self._hosts = covariates.hosts
        self._cached = memory.FLOAT * self.rows * self.count / self._hosts <= memory.cache_bytes()
        self._tiles = hosts.mine(
            lambda start, stop: self._plan(np.arange(start, stop), contrasts), self.count, self._hosts
        )

    def _plan(self, columns: np.ndarray, contrasts: int, compiled: bool = True) -> list[Tile]:
        tiles = []
        for width in np.unique(self._indicators[columns]):
            alike = columns[self._indicators[columns] == width]
            slices, size = memory.tile_shape(self.rows, int(width or self.df) * contrasts)
            if self._small or not compiled:
                pieces = np.array_split(alike, -(-len(alike) // max(size, 128 * self._small)))
                tiles += [Tile(piece, int(width), (1, len(piece))) for piece in pieces]
                continue
            size = min(size, memory.bucket(-(-len(alike) // -(-len(alike) // size)), least=1, steps=8))
            shape = min(slices, memory.bucket(-(-len(alike) // size), least=1, steps=1)), size
            starts = range(0, len(alike), shape[0] * size)
            tiles += [Tile(alike[at : at + shape[0] * size], int(width), shape) for at in starts]
        return tiles

    def padded(self, array: np.ndarray, axis: int = 0) -> np.ndarray:
        """``array`` in float32, with a zero for each row of padding."""
        return memory.pad(array, self.rows, axis, dtype=np.float32)

    def padded_problem(self, problem: Problem) -> Problem:
        """With padding rows of no weight, which join the design's first block."""

        def lengthened(blocks: Blocks | None) -> Blocks | None:
            return blocks and Blocks(memory.pad(blocks.code, self.rows), blocks.size)

        strata, clusters, units = map(lengthened, problem.design[:3])
        return problem._replace(
            target=self.padded(problem.target),
            multipliers=self.padded(problem.multipliers, axis=1),
            weights=self.padded(problem.weights),
            design=problem.design._replace(strata=strata, clusters=clusters, units=units),
        )

    def _load(self, tile: Tile, compiled: bool) -> Any:
        """The tile's (slice, covariate, row) unit values or codes."""
        if tile.values is not None:
            return tile.values
        values = self.covariates.read(tile.columns)
        if values.dtype == np.float64 and not tile.indicators:
            # A typical value is removed first, so that a large offset does not use up float32's digits.
            anchor = np.sort(values[:, :9], axis=1)[:, min(4, self.n - 1)]
            anchor[np.isnan(anchor)] = np.fmin.reduce(values[np.isnan(anchor)], axis=1)
            values -= anchor[:, None]
        padded = memory.aligned((*tile.shape, self.rows))
        flat = padded.reshape(-1, self.rows)[:, : self.n]
        flat[: len(values)] = values
        if tile.indicators:
            return padded
        if tile.knots is None:
            # XLA's sort is many times slower than NumPy's on a CPU.
            quantiles = _quantiles if compiled and not memory.on_cpu() else kernel.quantiles
            knots, missing = quantiles(flat, levels=self._levels)
            tile.knots, tile.missing = knots.reshape(*tile.shape, -1), bool(missing)
        with np.errstate(over="ignore"):
            return (_unit_scale if compiled else kernel.unit_scale)(padded, tile.knots, levels=self._levels)

    def sweep(
        self,
        function: Callable,
        *arrays: Any,
        label: str | None = None,
        beside: dict[int, Any] | None = None,
        compiled: bool = False,
        expansion: dict[str, Any] | None = None,
        **options: Any,
    ) -> list[tuple[np.ndarray, Any]]:
        """``function(basis, *arrays, **options)`` for every tile of every host, as (columns, results by slice).

        ``beside`` gives each tile, by its first column, one more argument. ``expansion`` varies the basis.
        A small design runs in NumPy, unless the function must be ``compiled``.
        """
        compiled = compiled or not self._small
        shared = resident((self._weights, arrays)) if compiled else (self._weights, arrays)
        static: dict[str, Any] = {"kernel": function, "options": tuple(options.items())}

        def visit(tile: Tile) -> tuple[np.ndarray, Any]:
            values = self._load(tile, compiled=not self._small)
            tile.values = values if self._cached else None
            expand = kernel.Expansion(self.df, tile.missing, tile.indicators)._replace(**expansion or {})
            own = () if beside is None else (beside[tile.columns[0]],)
            run = _over_slices if compiled else kernel.over_slices
            return tile.columns, run(values, own, *shared, expansion=expand, **static)

        def own_tiles(*_: int) -> list:
            return lanes.run(visit, self._tiles, label=label, **lanes.for_tiles(self._small))

        return [result for share in hosts.share(own_tiles, self.count, self._hosts) for result in share]

    def collect(self, results: list[tuple[np.ndarray, Any]], field: int) -> np.ndarray:
        """One field of a sweep's results, in the covariates' order."""
        ordered = np.empty((self.count, *results[0][1][field].shape[2:]))
        for columns, result in results:
            ordered[columns] = np.concatenate(result[field])[: len(columns)]
        return ordered

    def _subset(self, columns: np.ndarray, contrasts: int) -> list[Tile]:
        """Tiles of just these columns, cut from the kept values if there are any."""
        tiles = self._plan(columns, contrasts, compiled=False)
        if memory.on_cpu() and all(source.values is not None for source in self._tiles):
            home = np.empty((2, self.count), int)
            for number, source in enumerate(self._tiles):
                home[:, source.columns] = np.broadcast_arrays(number, np.arange(len(source.columns)))
            kept = [np.asarray(source.values).reshape(-1, self.rows) for source in self._tiles]
            for tile in tiles:
                tile.values = np.array([[kept[number][at] for number, at in home[:, tile.columns].T]])
                tile.missing = bool(np.isnan(tile.values).any())
        return tiles

    def units(self, columns: np.ndarray, count: int, rows: int) -> np.ndarray:
        """The unit values or codes of some covariates, padded with zeros to (count, rows)."""
        units, order = memory.aligned((count, rows)), np.argsort(columns)

        def own(start: int, stop: int) -> list[tuple[np.ndarray, np.ndarray]]:
            tiles = self._subset(np.sort(columns[(columns >= start) & (columns < stop)]), 1)
            return lanes.run(lambda tile: (tile.columns, self._load(tile, compiled=False)[0]), tiles)

        for share in hosts.share(own, self.count, self._hosts):
            for found, values in share:
                units[order[np.searchsorted(columns, found, sorter=order)], : self.n] = values[:, : self.n]
        return units

    def blocks(self, columns: Any, multipliers: np.ndarray, weights: np.ndarray) -> dict[int, Block]:
        """The blocks of a few covariates times ``multipliers`` (row, contrast), orthonormal under ``weights``."""
        columns = np.asarray(columns, int)
        if not len(columns):
            return {}
        multipliers, weights = self.padded(multipliers.T, axis=1), self.padded(weights / weights.sum())

        def orthonormal(tile: Tile) -> dict[int, Block]:
            unit = self._load(tile, compiled=False)[0]
            basis = kernel.Expansion(self.df, tile.missing, tile.indicators)(unit, self._weights)
            values, transform, _ = kernel.orthonormal_blocks(basis, multipliers, weights)
            live = transform.any(axis=2)
            return {
                int(column): Block(values[at, live[at], : self.n], transform[at, live[at]])
                for at, column in enumerate(tile.columns)
            }

        def own(start: int, stop: int) -> list[dict[int, Block]]:
            tiles = self._subset(np.sort(columns[(columns >= start) & (columns < stop)]), len(multipliers))
            return lanes.run(orthonormal, tiles, together=False, width=1 if self._small else lanes.cores())

        found = {c: b for share in hosts.share(own, self.count, self._hosts) for tile in share for c, b in tile.items()}
        return {int(column): found[column] for column in columns}
