"""Gradient-boosted trees, with folds and resamples as lanes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8, UInt32

from ..kernels import boosting as kernel
from ..kernels import hashing, losses
from ..kernels.arrays import Array, as_long_as, namespace, put
from ..kernels.design import Design
from ..runtime import memory, progress, stages
from ..runtime.stages import Stage, by_row_tiles
from ..study import options
from ..study.covariates import Table
from ..task import Task, robust_scale
from .bands import Resampled, resampled
from .base import Fit, Learner
from .features import Features

_grow, _predict = Stage(kernel.grow, thorough=True), Stage(kernel.predict, thorough=True)

# Trees are grown this many at a time, and growth stops after two such stretches without a better held-out loss.
STRETCH = 25
TREES_PER_CALL = 128


@dataclass(frozen=True, eq=False)
class Binning:
    features: Features
    edges: list[np.ndarray]

    @classmethod
    def learn(cls, table: Table) -> "Binning":
        features, edges = Features.learn(table), []
        for column in np.sort(features.transform(table.values[:: 1 + len(table.values) // 20_000]), axis=0).T:
            distinct = np.unique(column)
            lower = np.arange(len(distinct) - 1)
            if len(distinct) > kernel.BINS:
                quantiles = column[np.arange(1, kernel.BINS) * len(column) // kernel.BINS]
                lower = np.unique(np.searchsorted(distinct, quantiles).clip(max=len(distinct) - 2))
            edges.append((distinct[lower] + distinct[lower + 1]) / 2)
        return cls(features, edges)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """(feature, row) bins, padded with empty features."""
        bins = np.zeros((memory.bucket(len(self.edges), least=32, steps=1), len(values)), np.uint8)
        for at, column in enumerate(self.features.transform(values).T):
            # Counting the edges below each value vectorises, where a binary search does not.
            (column.copy() > self.edges[at][:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8, out=bins[at])
        return bins


@dataclass(frozen=True, eq=False)
class Boosted:
    """A constant plus a sum of trees."""

    binning: Binning
    constant: np.ndarray
    feature: np.ndarray
    cut: np.ndarray
    leaf: np.ndarray

    def predict(self, values: np.ndarray) -> np.ndarray:
        if not len(self.leaf):
            return np.tile(self.constant, (len(values), 1))
        batches = [
            kernel.Trees(
                *(
                    memory.pad(each[at : at + TREES_PER_CALL], TREES_PER_CALL)
                    for each in (self.feature, self.cut, self.leaf)
                )
            )
            for at in range(0, len(self.leaf), TREES_PER_CALL)
        ]

        def tile(rows: np.ndarray) -> np.ndarray:
            bins = self.binning.transform(rows)
            return sum((_predict(bins, trees).T for trees in batches), self.constant)

        return by_row_tiles(tile, values)


def _average(models: list[Boosted]) -> Boosted:
    feature, cut, leaf = (np.concatenate([getattr(m, name) for m in models]) for name in ("feature", "cut", "leaf"))
    return Boosted(models[0].binning, models[0].constant, feature, cut, leaf / np.float32(len(models)))


class Numbers(NamedTuple):
    """The options that are data, so that changing them compiles nothing."""

    features: Int[Array, ""]
    rounds: Int[Array, ""]
    rate: Float[Array, ""]
    row_share: Float[Array, ""]
    min_leaf: Float[Array, ""]


def boost(
    bins: UInt8[Array, "feature row"],
    task: Task,
    weights: Float[Array, "lane row"],
    held_out: Float[Array, "lane row"] | None,
    key: UInt32[Array, "2"],
    numbers: Numbers,
    *,
    depth: int,
    offered: int,
    stretches: int,
) -> tuple[Float[Array, "contrast"], kernel.Trees, Int[Array, ""]]:
    """The pure fit: a constant, room for ``stretches`` of each lane's trees, and how many of them to use."""
    xp, count, live = namespace(bins, task), len(weights), task.weights > 0
    constant, unit = task.constant().astype(np.float32), live.sum(dtype=np.float32) / task.weights.sum()
    residual = task.target - task.multipliers @ constant
    least_mass = numbers.min_leaf * (task.weights @ task.spread) / task.weights.sum() / min(len(constant), 4)
    cutoff = task.judging_cutoff(residual)
    settings = kernel.Settings(task.threshold, cutoff, numbers.rate, numbers.row_share, least_mass)
    data = kernel.Data(bins, task.multipliers, hashing.split(key[:1], len(residual))[0], numbers.features)
    keys = hashing.split(hashing.split(hashing.split(key[1:], stretches)[0], count), STRETCH)
    lanes = weights * unit, (weights if held_out is None else held_out) * unit
    start = unit * task.weights @ losses.value(residual, cutoff)

    def best(curve: Float[Array, "stretch tree"]) -> Array:
        curve = xp.concatenate([start[None], curve.ravel()])
        return xp.where(xp.arange(len(curve)) <= numbers.rounds, curve, np.inf).argmin()

    def unfinished(growth: tuple) -> Array:
        grown = growth[0] * STRETCH
        return (grown < numbers.rounds) & ((held_out is None) | (grown - best(growth[3]) < 2 * STRETCH))

    def advance(growth: tuple) -> tuple:
        done, states, trees, curve = growth
        stacks = kernel.Lane(*lanes, states, keys[done])
        states, (new, loss) = _grow.over_lanes(stacks, data, settings, depth=depth, offered=offered)
        meter.update()
        trees = kernel.Trees(*(put(old, (slice(None), done), part) for old, part in zip(trees, new, strict=True)))
        return done + 1, states, trees, put(curve, done, loss.sum(axis=0))

    states = kernel.State(xp.tile(residual, (count, 1)), xp.full(count, robust_scale(residual, live), np.float32))
    room, splits = (count, stretches, STRETCH), (depth, 2 ** (depth - 1))
    leaves = xp.zeros((*room, 2**depth, len(constant)), np.float32)
    trees = kernel.Trees(xp.zeros(room + splits, np.int32), xp.zeros(room + splits, np.uint8), leaves)
    with progress.bar(None, "Boosting") as meter:
        first = xp.zeros((), np.int32), states, trees, xp.full(room[1:], np.inf, np.float32)
        _, _, trees, curve = as_long_as(unfinished, advance, first)
    trees = kernel.Trees(*(each.reshape(count, -1, *each.shape[3:]) for each in trees))
    return constant, trees, numbers.rounds if held_out is None else best(curve)


class Boosting(Learner):
    """Boosted trees. Unless ``rounds`` is fixed, one model for each fold is stopped early and they are averaged.

    Parameters
    ----------
    rounds : the number of trees, or None to stop on the pooled held-out loss, at ``max_rounds`` at the latest.
    depth, rate : the depth of each tree, and the share of its step that is taken.
    row_share, column_share : the part of the rows and of the features that each tree sees.
    min_leaf : the fewest rows of average weight in a leaf.
    resamples : how many bootstrap fits make an interval.
    """

    def __init__(
        self,
        *,
        rounds: int | None = None,
        max_rounds: int = 1000,
        depth: int = 2,
        rate: float = 0.1,
        row_share: float = 0.7,
        column_share: float = 0.5,
        min_leaf: int = 5,
        resamples: int = 30,
    ) -> None:
        self.rounds = rounds
        self.max_rounds = max_rounds
        self.depth = depth
        self.rate = rate
        self.row_share = row_share
        self.column_share = column_share
        self.min_leaf = min_leaf
        self.resamples = resamples

    def check(self) -> None:
        self._check_whole(rounds=0, max_rounds=1, min_leaf=1, resamples=2, optional=("rounds",))
        options.whole("depth", self.depth, 1, 6)
        for name in ("rate", "row_share", "column_share"):
            options.between(name, getattr(self, name), 0, 1, "(]")

    def grow(
        self, table: Table, task: Task, weights: np.ndarray, held_out: np.ndarray | None, rounds: int
    ) -> list[Boosted]:
        """One model for each row of ``weights``. With ``held_out`` weights, all stop at their best pooled round."""
        rows = np.flatnonzero(task.weights)
        binning, height = Binning.learn(table), memory.bucket(len(rows))
        bins, count = memory.pad(binning.transform(table.values[rows]), height, axis=1), len(binning.edges)
        lanes = (
            None if each is None else memory.pad(each[:, rows], height, axis=1, dtype=np.float32)
            for each in (weights, held_out)
        )
        key = task.rng("boosting").integers(2**32, size=2, dtype=np.uint32)
        shares = np.array([self.rate, self.row_share, self.min_leaf], np.float32)
        numbers = Numbers(np.int32(count), np.int32(rounds), *shares)
        constant, trees, best = stages.run(
            boost,
            bins,
            task.take(rows).but(design=Design()).padded(height),
            *lanes,
            key,
            numbers,
            depth=self.depth,
            offered=max(round(self.column_share * count), min(count, 2)),
            stretches=memory.bucket(-(-rounds // STRETCH), least=8, steps=1),
        )
        return [
            Boosted(binning, constant.astype(float), *(each[:best].copy() for each in lane))
            for lane in zip(*trees, strict=True)
        ]

    def fit(self, table: Table, task: Task) -> Fit:
        if self.rounds is not None:
            (model,) = self.grow(table, task, task.weights[None], None, self.rounds)
            return Fit(model, np.zeros(0), self.rounds)
        models = self.grow(table, task, *task.fold_weights(), self.max_rounds)
        return Fit(_average(models), task.out_of_fold(models, table.values), len(models[0].leaf))

    def resample(self, table: Table, task: Task, rounds: int) -> list[Boosted]:
        # Twice the rounds trade the bias that early stopping leaves for variance, which resampling can see.
        return self.grow(
            table,
            task,
            task.bootstrap_weights(self.resamples),
            None,
            max(2 * rounds, STRETCH) if self.rounds is None else rounds,
        )

    def band(self, table: Table, task: Task, fit: Fit) -> Resampled:
        return resampled(table, task, fit, self.resample(table, task, fit.tuned))
