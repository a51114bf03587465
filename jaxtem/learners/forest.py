"""scikit-learn's random forest, kept as plain arrays once it is grown."""

from dataclasses import dataclass
from functools import partial
from typing import Any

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

_predict = Stage(kernel.predict)

# Leaf sizes are tried on small forests, from the smallest up, until the out-of-bag loss stops falling.
LEAF_SIZES, TUNING_TREES = (1, 3, 8, 20, 50, 125, 300), 30
# Trees on more rows than this grow in time and size for almost no gain.
MOST_ROWS = 20_000


def _flatten(forest: Any) -> list[np.ndarray]:
    """The kernel's arrays: nodes renumbered so that siblings are neighbours, then roots and depths."""
    pieces, roots = [], [0]
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        inner = tree.children_left >= 0
        order = np.append(0, np.column_stack([tree.children_left[inner], tree.children_right[inner]]))
        position = roots[-1] + np.argsort(order)
        left = np.where(inner, position[tree.children_left], position)
        cut = np.where(inner, tree.threshold, np.inf)
        pieces.append([each[order] for each in (tree.feature.clip(min=0), cut, left, tree.value[:, 0, 0])])
        roots.append(roots[-1] + len(order))
    fields = [
        *map(np.concatenate, zip(*pieces, strict=True)),
        roots[:-1],
        [each.get_depth() for each in forest.estimators_],
    ]
    return [np.asarray(field, kind) for field, kind in zip(fields, "ififii", strict=True)]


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
    """A random forest. Under LAD it splits on absolute error; under Huber its rows are reweighted.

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
        self, features: np.ndarray, task: Task, trees: int, leaf: int, target: np.ndarray, weights: np.ndarray
    ) -> Any:
        from sklearn.ensemble import RandomForestRegressor

        return RandomForestRegressor(
            trees,
            criterion="absolute_error" if task.loss == "lad" else "squared_error",
            min_samples_leaf=leaf,
            max_features=float(self.column_share),
            max_samples=MOST_ROWS if len(target) > MOST_ROWS else None,
            random_state=task.seed % 2**32,
            n_jobs=1 if lanes.inside() or len(target) < 2000 else lanes.cores(),
        ).fit(features, target, sample_weight=weights)

    def _with_out_of_bag(self, features: np.ndarray, *arguments: Any) -> tuple[Any, np.ndarray]:
        forest = self._grow(features, *arguments)
        # A row that every tree drew gets the overall mean.
        totals, counts = np.full(len(features), 1e-9 * np.average(arguments[-2], weights=arguments[-1])), 1e-9
        for tree, drawn in zip(forest.estimators_, forest.estimators_samples_, strict=True):
            unseen = np.bincount(drawn, minlength=len(features)) == 0
            totals, counts = totals + unseen * tree.predict(features, check_input=False), counts + unseen
        return forest, totals / counts

    def fit(self, table: Table, task: Task) -> Fit:
        encoder = Features.learn(table)
        features = encoder.transform(table.values)
        reweighting = Reweighting(task, absolute=task.loss == "lad")
        sizes = [size for size in LEAF_SIZES if size >= min(len(features), MOST_ROWS) / 1000]
        sizes = sizes if self.min_leaf is None else [self.min_leaf]

        def forest(leaf: int, trees: int = TUNING_TREES) -> Regress:
            return partial(self._with_out_of_bag, features, task, trees, leaf)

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
        return Fit(Forests(encoder, list(map(_flatten, forests)), plain.rotation), held_out, (leaf, plain))

    def band(self, table: Table, task: Task, fit: Fit) -> Resampled:
        (leaf, plain), features = fit.tuned, fit.model.features.transform(table.values)

        def refit(counts: np.ndarray) -> Forests:
            problems = zip(plain.targets, plain.weights * counts / task.weights, strict=True)
            forests = [self._grow(features, task, min(self.trees, TUNING_TREES), leaf, *each) for each in problems]
            return Forests(fit.model.features, list(map(_flatten, forests)), plain.rotation)

        resamples = list(task.bootstrap_weights(self.resamples))
        return resampled(table, task, fit, lanes.run(refit, resamples, together=False, label="Resampling"))
