"""A random forest whose bags are drawn from the study's independent units."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..kernels import forest as kernel
from ..kernels.contrasts import combine
from ..runtime import lanes, memory
from ..runtime.stages import Stage, by_row_tiles
from ..study import options
from ..study.covariates import Table
from ..task import Task
from .bands import Resampled, resampled
from .base import Fit, Learner
from .features import Features
from .reweighting import Regress, Reweighting
from .trees import are_coarse, grow, grow_coarse

_predict = Stage(kernel.predict)

# Leaf sizes are tried on small forests, from the smallest up, until the out-of-bag loss stops falling.
LEAF_SIZES, TUNING_TREES = (1, 3, 8, 20, 50, 125, 300), 30
# Trees on more rows than this grow in time and size for almost no gain.
MOST_ROWS = 20_000
# Small trees are grown together, up to this many rows or values in all, to share each level's fixed cost.
BATCH_ROWS, BATCH_VALUES = 2**14, 2**19
# On a table this small, a call to scikit-learn for each tree costs more than it can save.
FEW_VALUES = 5000
# With a fixed leaf size, no row in a bag has less than this share of the mean weight.
LIGHTEST = 0.5


def _thinned(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Light rows are drawn less often, at a greater weight, which leaves each row's expected weight as it was.

    A light row's target is divided by a tiny multiplier, so a small leaf of such rows would be wild.
    """
    least = LIGHTEST * weights[weights > 0].mean()
    return np.where(weights < least, least * (least * rng.random(len(weights)) < weights), weights)


def _bag(task: Task, weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One tree's weights, from a bootstrap of the design's units, and the rows whose unit it did not draw."""
    size = task.design.count(len(weights))
    counts = task.design.to_rows(np.bincount(rng.integers(size, size=size), minlength=size))
    if not (weights * counts).any():
        counts = np.ones(len(weights))
    drawn = np.flatnonzero(bag := weights * counts)
    bag[rng.choice(drawn, max(len(drawn) - MOST_ROWS, 0), replace=False)] = 0
    return bag, np.flatnonzero(counts == 0)


def _joined(batches: list[tuple[kernel.Nodes, np.ndarray]]) -> list[np.ndarray]:
    """The kernel's arrays for batches of trees: the nodes' fields, then roots and depths."""
    pieces, offset = [], 0
    for nodes, depths in batches:
        pieces.append([*nodes._replace(left=nodes.left + offset), offset + np.arange(len(depths), dtype="i"), depths])
        offset += len(nodes.left)
    return [np.concatenate(field) for field in zip(*pieces, strict=True)]


@dataclass(frozen=True, eq=False)
class Forests:
    """One forest for each contrast."""

    features: Features
    forests: list[list[np.ndarray]]
    rotation: np.ndarray

    def predict(self, values: np.ndarray) -> np.ndarray:
        size = memory.bucket(max(len(forest[0]) for forest in self.forests), least=2**15, steps=1)
        forests = [
            (kernel.Nodes(*(memory.pad(each, size) for each in forest[:4])), *forest[4:]) for forest in self.forests
        ]

        def tile(rows: np.ndarray) -> np.ndarray:
            features = self.features.transform(rows)
            return np.column_stack([_predict(features, *forest) for forest in forests])

        return combine(by_row_tiles(tile, values), self.rotation)


class Forest(Learner):
    """A random forest. Under LAD its leaves hold medians; under Huber its rows are reweighted.

    Each tree sees a bootstrap sample of the independent units (rows, clusters or matched sets), with their weights.

    Parameters
    ----------
    trees, column_share : the number of trees, and the part of the features that each split may use.
    min_leaf : the fewest rows in a leaf, or None to choose it by the out-of-bag loss.
    resamples : how many bootstrap fits make an interval.
    """

    needs_taper = False

    def __init__(
        self, *, trees: int = 100, column_share: float = 0.8, min_leaf: int | None = None, resamples: int = 20
    ) -> None:
        self.trees = trees
        self.column_share = column_share
        self.min_leaf = min_leaf
        self.resamples = resamples

    def check(self) -> None:
        self._check_whole(trees=1, min_leaf=1, resamples=2, optional=("min_leaf",))
        options.between("column_share", self.column_share, 0, 1, "(]")

    def _grow(
        self,
        features: np.ndarray,
        task: Task,
        trees: int,
        leaf: int,
        target: np.ndarray,
        weights: np.ndarray,
        resample: int | None = None,
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """A forest and, unless it is a ``resample``'s, each row's mean over the trees that did not see its unit."""
        coarse = task.loss != "lad" and features.size > FEW_VALUES and are_coarse(features)
        size = 1 if coarse else max(min(BATCH_ROWS // len(features), BATCH_VALUES // features.size), 1)
        offered = max(int(self.column_share * features.shape[1]), 1)

        def batch(first: int) -> tuple[tuple[kernel.Nodes, np.ndarray], np.ndarray, np.ndarray]:
            rng = task.rng(f"trees from {first} of resample {resample}")
            # A leaf size that is chosen out of bag is large enough for light rows, and thinning would only lose them.
            each_tree = (_thinned(weights, rng) if self.min_leaf else weights for _ in range(min(size, trees - first)))
            bags, unseen = zip(*(_bag(task, own, rng) for own in each_tree), strict=True)
            nodes, depths = (
                grow_coarse(features, target, bags[0], rng, leaf=leaf, offered=offered)
                if coarse
                else grow(features, target, bags, rng, leaf=leaf, offered=offered, absolute=task.loss == "lad")
            )
            unseen = tuple(each if resample is None else each[:0] for each in unseen)
            rows, node = np.concatenate(unseen), np.repeat(np.arange(len(bags)), [len(each) for each in unseen])
            for _ in range(depths.max()):
                node = kernel.descend(features, nodes, rows, node)
            return (nodes, depths), rows, nodes.value[node]

        # A row that every tree drew gets the overall mean.
        batches, totals, counts = [], 1e-9 * np.average(target, weights=weights), np.full(len(target), 1e-9)
        for grown, rows, values in lanes.run(batch, range(0, trees, size)):
            batches.append(grown)
            totals = totals + np.bincount(rows, values, len(target))
            counts += np.bincount(rows, minlength=len(target))
        return _joined(batches), totals / counts

    def fit(self, table: Table, task: Task) -> Fit:
        encoder = Features.learn(table)
        features = encoder.transform(table.values)
        reweighting = Reweighting(task, absolute=task.loss == "lad")
        sizes = [size for size in LEAF_SIZES if size >= min(len(features), MOST_ROWS) / 1000]
        sizes = sizes if self.min_leaf is None else [self.min_leaf]

        def forest(leaf: int, trees: int = TUNING_TREES) -> Regress:
            return partial(self._grow, features, task, trees, leaf)

        # Choosing the leaf size is one of the rounds, and the full forest is the last.
        leaf, held_out = sizes[0], reweighting.after(reweighting.rounds - min(len(sizes), 2), forest(sizes[0]))
        if len(sizes) > 1:
            tried: list[np.ndarray] = []
            for size in sizes:
                tried.append(reweighting.step(held_out, forest(size)).held_out)
                if (best := task.best_of(tried)) < len(tried) - 1:
                    break
            leaf, held_out = sizes[best], tried[best]
        forests, held_out, plain = reweighting.step(held_out, forest(leaf, self.trees))
        return Fit(Forests(encoder, forests, plain.rotation), held_out, (leaf, plain))

    def band(self, table: Table, task: Task, fit: Fit) -> Resampled:
        (leaf, plain), features = fit.tuned, fit.model.features.transform(table.values)

        trees, counts = min(self.trees, TUNING_TREES), task.bootstrap_weights(self.resamples) / task.weights

        def refit(resample: int) -> Forests:
            problems = zip(plain.targets, plain.weights * counts[resample], strict=True)
            forests = [self._grow(features, task, trees, leaf, *each, resample)[0] for each in problems]
            return Forests(fit.model.features, forests, plain.rotation)

        return resampled(table, task, fit, lanes.run(refit, range(self.resamples), label="Resampling"))
