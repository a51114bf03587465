"""Gradient-boosted trees, with folds and resamples as lanes."""

from dataclasses import dataclass

import numpy as np

from ..kernels import boosting as kernel
from ..kernels import losses
from ..runtime import memory, progress
from ..runtime.stages import Stage, by_row_tiles, resident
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
        task, binning, rng = task.take(rows), Binning.learn(table), task.rng("boosting")
        height, mean_weight = memory.bucket(len(rows)), task.weights.mean()
        constant = task.constant()
        residual = task.residual(np.tile(constant, (len(rows), 1)))

        def padded(array: np.ndarray, axis: int = 0) -> np.ndarray:
            return memory.pad(array, height, axis, dtype=np.float32)

        bins = memory.pad(binning.transform(table.values[rows]), height, axis=1)
        data = resident(kernel.Data(bins, padded(task.multipliers), rng.integers(2**32, size=height, dtype=np.uint32)))
        lane_weights = resident(list(padded(weights[:, rows] / mean_weight, 1)))
        judged = lane_weights if held_out is None else resident(list(padded(held_out[:, rows] / mean_weight, 1)))
        least_mass = self.min_leaf * np.average(task.spread, weights=task.weights) / min(len(constant), 4)
        threshold, cutoff = losses.LOSSES[task.loss].newton_threshold, task.judging_cutoff(residual)
        settings = kernel.Settings(*map(np.float32, (threshold, cutoff, self.rate, self.row_share, least_mass)))
        states = [kernel.State(padded(residual), np.float32(robust_scale(residual)))] * len(weights)

        count = len(binning.edges)
        offered = max(round(self.column_share * count), min(count, 2))
        curve, grown = [task.weights @ losses.value(residual, cutoff) / mean_weight], []
        with progress.bar(rounds, "Boosting") as meter:
            while len(curve) <= max(rounds, 1) and (held_out is None or len(curve) - np.argmin(curve) <= 2 * STRETCH):
                columns = rng.random((len(weights), STRETCH, count)).argsort(axis=2)[..., :offered].astype(np.int32)
                keys = rng.integers(2**32, size=(len(weights), STRETCH), dtype=np.uint32) | 1
                calls = [
                    (data, *lane, settings) for lane in zip(lane_weights, judged, states, columns, keys, strict=True)
                ]
                states, outputs = map(list, zip(*_grow.map(calls, depth=self.depth), strict=True))
                trees, loss = zip(*outputs, strict=True)
                grown.append(trees)
                curve += list(np.sum(loss, axis=0))
                meter.update(STRETCH)
        best = rounds if held_out is None else int(np.argmin(curve[: rounds + 1]))
        return [
            Boosted(binning, constant, *(np.concatenate(field)[:best] for field in zip(*lane, strict=True)))
            for lane in zip(*grown, strict=True)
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
