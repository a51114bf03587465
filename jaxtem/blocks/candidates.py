"""The covariates' bases, a tile of columns at a time. The expanded design is never held whole unless it is small."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..kernels import basis as kernel
from ..kernels import scores
from ..kernels.projection import Problem
from ..runtime import hosts, lanes, memory
from ..runtime.stages import Stage, on_host, resident
from ..study.covariates import Covariates
from .tiles import Tile

# A block's cost grows with the cube of its levels times contrasts. Beyond this width the rarest levels are pooled.
WIDEST = 768

_over_slices = Stage(kernel.over_slices)


class Block(NamedTuple):
    """One covariate's orthonormal columns (rank, row), and the map (rank, basis * multiplier) that made them."""

    values: np.ndarray
    transform: np.ndarray


class Candidates:
    """Numbers become splines of their ranks, or of their values if ``raw``; factors become indicators.

    Factors are tiled apart, by width, so that a wide one widens nothing else. So is a frame beside an array.
    """

    def __init__(
        self, covariates: Covariates, weights: np.ndarray, df: int = 4, *, raw: bool = False, contrasts: int = 1
    ) -> None:
        self.covariates, self.df = covariates, df
        self.n, self.count = covariates.shape
        self._levels = kernel.RAW_LEVELS if raw else kernel.RANK_LEVELS
        self._indicators = np.zeros(self.count, int)
        for column, levels in covariates.schema.levels.items():
            self._indicators[column] = min(memory.bucket(len(levels) - 1, least=4, steps=2), WIDEST // contrasts)
        self.widths = np.where(self._indicators, self._indicators, df)
        values = self.n * int(self.widths.sum())
        self._small = on_host(values * contrasts)
        self.rows = self.n if self._small else memory.bucket(self.n)
        self._weights = self.padded(weights / weights.sum())
        self._hosts = covariates.hosts
        # How many bytes of each value may stay on the device between passes.
        self._room = memory.cache_bytes() * self._hosts / (self.rows * self.count)
        self._tiles = hosts.mine(
            lambda start, stop: self._plan(np.arange(start, stop), contrasts), self.count, self._hosts
        )

    def _plan(self, columns: np.ndarray, contrasts: int, compiled: bool = True) -> list[Tile]:
        tiles, kinds = [], 2 * self._indicators[columns] + (self.covariates.part_of(columns) > 0)
        for kind in np.unique(kinds):
            alike, indicators = columns[kinds == kind], int(kind // 2)
            width = (indicators or self.df) * contrasts
            slices, size = memory.tile_shape(self.rows, width)
            if self._small or not compiled or on_host(self.n * len(alike) * width):
                pieces = np.array_split(alike, -(-len(alike) // max(size, 128 * self._small)))
                tiles += [Tile(piece, indicators, (1, len(piece), self.rows), compiled=False) for piece in pieces]
                continue
            size = min(size, memory.bucket(-(-len(alike) // -(-len(alike) // size)), least=1, steps=8))
            shape = min(slices, memory.bucket(-(-len(alike) // size), least=1, steps=1)), size, self.rows
            starts = range(0, len(alike), shape[0] * size)
            tiles += [Tile(alike[at : at + shape[0] * size], indicators, shape, compiled=True) for at in starts]
        return tiles

    def padded(self, array: np.ndarray, axis: int = 0) -> np.ndarray:
        """``array`` in float32, with a zero for each row of padding."""
        return memory.pad(array, self.rows, axis, dtype=np.float32)

    def padded_problem(self, problem: Problem) -> Problem:
        """With padding rows of no weight, which join the design's first block."""
        return problem._replace(
            target=self.padded(problem.target),
            multipliers=self.padded(problem.multipliers, axis=1),
            weights=self.padded(problem.weights),
            design=problem.design.padded(self.rows),
        )

    def sweep(
        self,
        function: Callable,
        *arrays: Any,
        label: str | None = None,
        beside: dict[int, Any] | None = None,
        tested: bool = False,
        expansion: dict[str, Any] | None = None,
        **options: Any,
    ) -> list[tuple[np.ndarray, Any]]:
        """``function(basis, *arrays, **options)`` for every tile of every host, as (columns, results by slice).

        ``beside`` gives each tile, by its first column, one more argument. ``expansion`` varies the basis.
        Columns that are only ``tested`` get the cheapest basis of the same span. A few columns run in NumPy.
        """
        memory.recycle()
        on_device = resident((self._weights, arrays)) if any(tile.compiled for tile in self._tiles) else ()
        static: dict[str, Any] = {"kernel": function, "options": tuple(options.items())}
        keep = self._room >= 1, self._room >= memory.FLOAT

        def visit(tile: Tile) -> tuple[np.ndarray, Any]:
            # A line through three values is not the span of their indicators.
            if tested and self.df > 1:
                values = tile.tested(self.covariates, self._levels, keep)
            else:
                values = tile.units(self.covariates, self._levels, keep[1])
            kind: Any = kernel.Spanning if tested else kernel.Expansion
            expand = kind(self.df, tile.missing, tile.indicators)._replace(**expansion or {})
            own = () if beside is None else (beside[tile.columns[0]],)
            run, shared = (_over_slices, on_device) if tile.compiled else (kernel.over_slices, (self._weights, arrays))
            return tile.columns, run(values, own, *shared, expansion=expand, **static)

        def own_tiles(*_: int) -> list:
            return lanes.run(visit, self._tiles, label=label, **lanes.for_tiles(self._small))

        return [result for share in hosts.share(own_tiles, self.count, self._hosts) for result in share]

    def scored(self, problem: Problem, span: np.ndarray, probes: np.ndarray, shown: int, **options: Any) -> list:
        """A sweep of ``scores.conditional``, for residuals ``probes`` that are orthogonal to ``span``."""
        problem, span = problem.unstratified(span)
        count = probes.shape[1] + span.shape[1]
        # Products are fastest in whole vectors, and models of nearby sizes then share compiled code.
        width = count if self._small else memory.lane_count(count, 4 if count <= 8 else 16)
        onto = memory.aligned((self.rows, width))
        np.concatenate([probes, span], axis=1, out=onto[: self.n, :count])
        arrays = self.padded_problem(problem), onto
        return self.sweep(scores.conditional, *arrays, tested=True, probes=probes.shape[1], shown=shown, **options)

    def collect(self, results: list[tuple[np.ndarray, Any]], field: int) -> np.ndarray:
        """One field of a sweep's results, in the covariates' order."""
        ordered = np.empty((self.count, *results[0][1][field].shape[2:]))
        for columns, result in results:
            ordered[columns] = result[field].reshape(-1, *ordered.shape[1:])[: len(columns)]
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

        def convert(tile: Tile) -> tuple[np.ndarray, np.ndarray]:
            return tile.columns, tile.units(self.covariates, self._levels)[0]

        def own(start: int, stop: int) -> list[tuple[np.ndarray, np.ndarray]]:
            tiles = self._subset(np.sort(columns[(columns >= start) & (columns < stop)]), 1)
            return lanes.run(convert, tiles, width=1 if self._small else lanes.cores())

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
            unit = tile.units(self.covariates, self._levels)[0]
            basis = kernel.Expansion(self.df, tile.missing, tile.indicators)(unit, self._weights)
            values, transform, _ = kernel.orthonormal_blocks(basis, multipliers, weights)
            live = transform.any(axis=2)
            return {
                int(column): Block(values[at, live[at], : self.n], transform[at, live[at]])
                for at, column in enumerate(tile.columns)
            }

        def own(start: int, stop: int) -> list[dict[int, Block]]:
            tiles = self._subset(np.sort(columns[(columns >= start) & (columns < stop)]), len(multipliers))
            return lanes.run(orthonormal, tiles, width=1 if self._small else lanes.cores())

        found = {c: b for share in hosts.share(own, self.count, self._hosts) for tile in share for c, b in tile.items()}
        return {int(column): found[column] for column in columns}
