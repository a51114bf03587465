"""The best shallow tree for given rewards: an exact search on bins, then each cut moved to its best exact place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..kernels import policy
from ..runtime import lanes, memory
from ..runtime.stages import Stage
from ..study.covariates import Table
from .allocation import best_arms, net_worth
from .splits import Split, candidate_splits

_root_values = Stage(policy.root_values, thorough=True)

# Rewards are rounded to whole numbers whose sizes add up to this, which no sum of them can then overflow.
TOTAL_UNITS = 2**30
# A change to a tree must gain this share of the rewards' total size. Less is rounding.
LEAST_GAIN = 1e-10
# Work is counted in table cells and rows, at about a billion a second. One call does little enough for Ctrl-C to be
# heard, and a search of hours is refused.
WORK_PER_CALL, MOST_WORK = 2e8, 1e13


@dataclass(frozen=True, eq=False)
class Node:
    """A leaf, or a split and its two branches. It describes the training rows that reach it."""

    size: int
    arm: int
    """The best single arm for these rows."""
    means: np.ndarray
    """Their mean score under each arm, before costs."""
    split: Split | None = None
    branches: tuple["Node", ...] = ()

    def nodes(self) -> Iterator["Node"]:
        yield self
        for branch in self.branches:
            yield from branch.nodes()

    @property
    def leaves(self) -> list["Node"]:
        return [node for node in self.nodes() if node.split is None]

    @property
    def columns(self) -> np.ndarray:
        return np.unique(np.array([node.split.column for node in self.nodes() if node.split], int))

    def leaf_of(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each row's position in ``leaves``. ``values`` holds these sorted ``columns`` of X."""
        if self.split is None:
            return np.zeros(len(values), int)
        left, right = (branch.leaf_of(values, columns) for branch in self.branches)
        x = values[:, np.searchsorted(columns, self.split.column)]
        return np.where(self.split.goes_left(x), left, right + len(self.branches[0].leaves))


class Goal(NamedTuple):
    """What makes a tree good, and which trees are allowed."""

    maximize: bool
    costs: np.ndarray
    reference: int
    depth: int
    min_leaf: int
    bins: int


class _Search:
    """Each method takes the ``rows`` that reach a node, and returns the tree below it."""

    def __init__(self, table: Table, scores: np.ndarray, weights: np.ndarray, goal: Goal) -> None:
        self.table, self.scores, self.weights, self.goal, self.min_leaf = table, scores, weights, goal, goal.min_leaf
        rewards = net_worth(scores, goal.maximize, goal.costs)
        self.rewards = (rewards - rewards[:, :1]) * weights[:, None]
        self.size = float(abs(self.rewards).max(axis=1).sum()) or 1.0

    def _node(self, rows: np.ndarray, split: Split | None = None, branches: tuple[Node, ...] = ()) -> Node:
        means = self.weights[rows] @ self.scores[rows] / self.weights[rows].sum()
        if len({leaf.arm for branch in branches for leaf in branch.leaves}) < 2:
            split, branches = None, ()
        arm = best_arms(net_worth(means, self.goal.maximize, self.goal.costs), self.goal.reference)
        return Node(len(rows), int(arm), means, split, branches)

    def _sides(self, split: Split, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        left = split.goes_left(self.table.values[rows, split.column])
        return rows[left], rows[~left]

    def _follow(self, node: Node, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's leaf, and its reward there."""
        leaf = node.leaf_of(self.table.values[:, node.columns][rows], node.columns)
        return leaf, self.rewards[rows, np.array([each.arm for each in node.leaves])[leaf]]

    def _beats(self, node: Node, other: Node, rows: np.ndarray) -> bool:
        return (self._follow(node, rows)[1] - self._follow(other, rows)[1]).sum() > LEAST_GAIN * self.size

    def _best_root(self, splits: policy.Splits, rows: np.ndarray, depth: int) -> tuple[int, np.ndarray]:
        """The family of the best tree's first split, and which of the rows it sends left."""
        tallies = np.zeros((splits.bins.shape[1], self.rewards.shape[1]), np.int32)
        tallies[rows] = np.rint(self.rewards[rows] * (TOTAL_UNITS / self.size))
        tallies[rows, 0] = 1
        count = int(splits.count)
        step = max(int(WORK_PER_CALL * count / _work(splits, tallies.shape[1], depth)), 1)

        def from_roots(start: int) -> np.ndarray:
            limits = np.array([self.min_leaf, start, min(start + step, count)], np.int32)
            return _root_values(splits, tallies, *limits, depth=depth)[start : start + step]

        values = np.vstack(lanes.run(from_roots, range(0, count, step), label="Searching"))
        family, split = np.unravel_index(values.argmax(), values.shape)
        return int(family), splits.left[family, split][splits.bins[family, rows]] > 0

    def grown(self, splits: policy.Splits, columns: np.ndarray, rows: np.ndarray, depth: int) -> Node:
        """The best tree on the bins. Of equally good ones, the shallowest."""
        if depth == 0 or len(rows) < 2 * self.min_leaf or not len(columns):
            return self._node(rows)
        shallower = self.grown(splits, columns, rows, depth - 1)
        family, left = self._best_root(splits, rows, depth)
        if left.all() or not left.any():
            return shallower
        split = Split.dividing(self.table, int(columns[family]), rows, left)
        branches = tuple(self.grown(splits, columns, side, depth - 1) for side in self._sides(split, rows))
        tree = self._node(rows, split, branches)
        return tree if self._beats(tree, shallower, rows) else shallower

    def _best_cut(self, node: Node, split: Split, rows: np.ndarray) -> Split:
        """The best split of the same covariate at any value, with both branches as they are."""
        (left_leaf, if_left), (right_leaf, if_right) = (self._follow(branch, rows) for branch in node.branches)
        x, gain = self.table.values[rows, split.column], if_left - if_right
        if split.levels is None:
            orderings = [np.where(np.isnan(x), end, x) for end in (np.inf, -np.inf)[: 1 + np.isnan(x).any()]]
        else:
            codes = x.astype(int)
            orderings = [-(np.bincount(codes, gain) / np.bincount(codes).clip(min=1))[codes]]
        best = gain[split.goes_left(x)].sum() + LEAST_GAIN * self.size
        for key in orderings:
            rank = np.unique(key, return_inverse=True)[1]
            first = self._enough(rank, left_leaf, len(node.branches[0].leaves))
            last = -self._enough(-rank, right_leaf, len(node.branches[1].leaves))
            totals = np.bincount(rank, gain).cumsum()[first : max(last, 0)]
            if len(totals) and totals.max() > best:
                best = totals.max()
                split = Split.dividing(self.table, split.column, rows, rank <= first + totals.argmax())
        return split

    def _enough(self, rank: np.ndarray, leaf: np.ndarray, leaves: int) -> int:
        """The least rank at which every leaf has had ``min_leaf`` rows."""
        members = [rank[leaf == each] for each in range(leaves)]
        if min(map(len, members)) < self.min_leaf:
            return len(rank)
        return int(max(np.partition(each, self.min_leaf - 1)[self.min_leaf - 1] for each in members))

    def _moved(self, node: Node, rows: np.ndarray) -> Node:
        if node.split is None:
            return self._node(rows)
        split = self._best_cut(node, node.split, rows)
        return self._node(rows, split, tuple(map(self._moved, node.branches, self._sides(split, rows))))

    def refined(self, tree: Node, rows: np.ndarray) -> Node:
        """Move the cuts between the bins' edges for as long as that gains."""
        while self._beats(moved := self._moved(tree, rows), tree, rows):
            tree = moved
        return tree

    def shortened(self, node: Node, rows: np.ndarray) -> Node:
        """The same rule. A question that both branches ask comes first, if the other then matters on one side only."""
        if (split := node.split) is None:
            return node
        first, second = map(self.shortened, node.branches, self._sides(split, rows))
        node = self._node(rows, split, (first, second))
        if first.split is None or second.split is None or first.split.column != second.split.column:
            return node
        x = self.table.values[rows, first.split.column]
        agree = np.unique(first.split.goes_left(x) == second.split.goes_left(x))
        if len(agree) > 1:
            return node
        pairs = zip(first.branches, second.branches[:: 1 if agree[0] else -1], strict=True)
        below = [
            self._node(side, split, pair) for side, pair in zip(self._sides(first.split, rows), pairs, strict=True)
        ]
        return min(node, self._node(rows, first.split, tuple(below)), key=lambda tree: len(tree.leaves))


def _work(splits: policy.Splits, arms: int, depth: int) -> float:
    return float(splits.count) ** depth * arms * (splits.bins.shape[1] + (2 * splits.left.shape[1]) ** depth)


def best_tree(table: Table, scores: np.ndarray, weights: np.ndarray, goal: Goal) -> Node:
    """Optimise ``sum_i weights_i scores[i, tree(x_i)]``, net of costs."""
    search, rows, depth, bins = _Search(table, scores, weights, goal), np.arange(len(weights)), goal.depth, goal.bins
    splits, columns = candidate_splits(table, search.rewards, bins)
    remedy = (
        "Lower depth or bins, or give the tree fewer columns (such as those that screen finds) and adjust= the rest."
    )
    if _work(splits, scores.shape[1], depth) > MOST_WORK:
        raise ValueError(
            f"An exact search of depth {depth} over {len(table.levels):,} covariates takes hours. {remedy}"
        )
    memory.require(4 * memory.FLOAT * scores.shape[1] * (2 * bins) ** depth, "The search's table", remedy)
    return search.shortened(search.refined(search.grown(splits, columns, rows, depth), rows), rows)
