"""Regression trees with exact splits, grown a level at a time so that each step is one pass over an array."""

from collections.abc import Sequence

import numpy as np

from ..kernels.forest import Nodes
from ..runtime import lanes

# Features are scanned in runs of this many values: few enough for the cache, and enough for threads to overlap.
SCANNED = 2**17
# Running sums are taken in fixed point, which NumPy adds seven times faster than floats. This is their unit.
ONE = 2**30
# A side with less than this share of a node's weight is lost in rounding.
LEAST_SHARE = 1e-6
# Rounding to float32 ties about this share of a continuous feature's values. A cut between them misplaces one row.
CHANCE_TIES = 1e-3
# With 2**7 distinct values in a typical feature, sorting once and sorting in every node take about as long.
COARSE_BITS = 7


class _Level:
    """The open nodes. Each is a run of ``order`` (feature, row), within which the rows are sorted by that feature."""

    def __init__(self, order: np.ndarray, sizes: np.ndarray) -> None:
        self.order, self.sizes = order, sizes
        self.starts = sizes.cumsum() - sizes
        self.node = np.repeat(np.arange(len(sizes)), sizes)
        self.rank = np.arange(len(self.node)) - self.starts[self.node]

    def _runs(self, count: int) -> list[slice]:
        height = 1 + SCANNED // len(self.node)
        return [slice(top, min(top + height, count)) for top in range(0, count, height)]

    def totals(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts)

    def first(self, chosen: np.ndarray) -> np.ndarray:
        """Each node's first position at which ``chosen`` holds."""
        return np.minimum.reduceat(np.where(chosen, np.arange(len(chosen)), len(chosen) - 1), self.starts)

    def centres(self, target: np.ndarray, shares: np.ndarray, absolute: bool) -> np.ndarray:
        """Each node's weighted mean, or the median of a ``target`` that is sorted within nodes."""
        if not absolute:
            return self.totals(shares * target)
        below = shares.cumsum() - self.node
        return (target[self.first(below >= 0.5 - 1e-9)] + target[self.first(below > 0.5 + 1e-9)]) / 2

    def gains(
        self, features: np.ndarray, tied: np.ndarray, pull: np.ndarray, shares: np.ndarray, leaf: int
    ) -> np.ndarray:
        """(feature, position): the fall in the sum of squares from a cut after it, as a multiple of its node's own."""
        size = self.sizes[self.node]
        allowed = ((self.rank >= leaf - 1) & (self.rank < size - leaf)).astype(np.float32)
        # Both parts sum to zero in every node, so one running sum serves all nodes, and carries one in each half.
        high, low = (np.rint(ONE * each.cumsum()).astype(np.int64) for each in (pull, shares - 1 / size))
        terms = np.empty(features.shape[1], "<i8")
        terms[self.order[-1]] = np.diff((high << 32) + low, prepend=0)
        even = (ONE * (self.rank + 1) / size).astype(np.float32)
        gains = np.empty((len(features), len(size)), np.float32)
        for run in self._runs(len(features)):
            sums = terms.take(self.order[run], mode="wrap")
            halves = np.cumsum(sums, axis=1, out=sums).view("<i4")
            left, pulled = halves[:, ::2].astype(np.float32), halves[:, 1::2].astype(np.float32)
            left += even
            left *= ONE - left
            pulled *= pulled
            pulled *= allowed
            np.divide(pulled, abs(left) + LEAST_SHARE * ONE**2, out=gains[run])
        for at in tied:
            gains[at, :-1] *= np.diff(features[at].take(self.order[at])) > 0
        return gains

    def divided(self, goes: np.ndarray, sizes: np.ndarray) -> "_Level":
        """The next level: the rows for which ``goes`` is 1, and then those for which it is 2, each in their order."""
        order, middle = np.empty((len(self.order), sizes.sum()), self.order.dtype), sizes[: len(sizes) // 2].sum()
        for run in self._runs(len(order)):
            rows = self.order[run].ravel()
            side = goes.take(rows, mode="wrap")
            for each, half in ((1, order[run, :middle]), (2, order[run, middle:])):
                rows.take(np.flatnonzero(side == each).reshape(half.shape), mode="wrap", out=half)
        return _Level(order, sizes)


def are_coarse(features: np.ndarray) -> bool:
    """Whether the (row, feature) values mostly repeat, as indicators and scores do."""
    sample = np.sort(features[:: 1 + len(features) // 2000], axis=0)
    distinct = 1 + np.count_nonzero(np.diff(sample, axis=0), axis=0)
    return bool(np.log2(distinct).mean() < COARSE_BITS)


def grow_coarse(
    features: np.ndarray, target: np.ndarray, weights: np.ndarray, rng: np.random.Generator, *, leaf: int, offered: int
) -> tuple[Nodes, np.ndarray]:
    """One of ``grow``'s least-squares trees, by scikit-learn, which sorts each node anew and so gains from ties."""
    from sklearn.tree import DecisionTreeRegressor

    lanes.stop_if_cancelled()
    model = DecisionTreeRegressor(min_samples_leaf=leaf, max_features=offered, random_state=rng.integers(2**31))
    tree = model.fit(features, target, weights, check_input=False).tree_
    inner = tree.children_left >= 0
    # Nodes are renumbered so that siblings are neighbours.
    order = np.append(0, np.column_stack([tree.children_left[inner], tree.children_right[inner]]))
    position = np.argsort(order)
    left, cut = np.where(inner, position[tree.children_left], position), np.where(inner, tree.threshold, np.inf)
    fields = zip((tree.feature.clip(min=0), cut, left, tree.value[:, 0, 0]), "ifif", strict=True)
    return Nodes(*(field[order].astype(kind) for field, kind in fields)), np.array([tree.max_depth], np.int32)


def _sorted(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of each (feature, row) run of float32 values, and how many of them repeat another.

    Sorting keys that carry their own position is several times faster than ``argsort``.
    """
    bits = features.view(np.int32)
    keys = np.empty((*features.shape, 2), "<i4")
    keys[..., 0], keys[..., 1] = np.arange(features.shape[1]), bits ^ ((bits >> 31) & (2**31 - 1))
    keys.view("<i8").sort(axis=1)
    return keys[..., 0], np.count_nonzero(keys[:, 1:, 1] == keys[:, :-1, 1], axis=1)


def grow(
    features: np.ndarray,
    target: np.ndarray,
    weights: Sequence[np.ndarray],
    rng: np.random.Generator,
    *,
    leaf: int,
    offered: int,
    absolute: bool,
) -> tuple[Nodes, np.ndarray]:
    """A tree on (row, feature) values for each vector of ``weights``, and their depths. The roots come first.

    A split is the best among ``offered`` random features that leaves ``leaf`` rows on each side. It minimises the
    weighted sum of squares of the target or, if ``absolute``, of its sign about the node's median.
    """
    bags = [np.flatnonzero(each) for each in weights]
    sizes, rows = np.array([len(bag) for bag in bags]), np.concatenate(bags)
    mass = np.concatenate([each[bag] for each, bag in zip(weights, bags, strict=True)]).astype(np.float64)
    features, target = np.ascontiguousarray(features[rows].T), target[rows]
    runs = [slice(end - size, end) for end, size in zip(sizes.cumsum(), sizes, strict=True)]
    orders, repeats = zip(*(_sorted(features[:, run]) for run in runs), strict=True)
    # The last row of the order is the target's own, from which medians are read.
    order = np.empty((len(features) + 1, len(rows)), np.min_scalar_type(len(rows)))
    for run, each in zip(runs, orders, strict=True):
        order[:-1, run], order[-1, run] = each + run.start, target[run].argsort() + run.start
    level, tied = _Level(order, sizes), np.flatnonzero(sum(repeats) > CHANCE_TIES * len(rows))
    tree = numbers = np.arange(len(bags))
    most, count, depths = 2 * len(rows), len(bags), np.zeros(len(bags), np.int32)
    nodes = Nodes(np.zeros(most, "i"), np.full(most, np.inf, "f"), np.arange(most, dtype="i"), np.zeros(most, "f"))

    while len(numbers):
        lanes.stop_if_cancelled()
        values, shares, node = target[level.order[-1]], mass[level.order[-1]], level.node
        shares /= level.totals(shares)[node]
        nodes.value[numbers] = centres = level.centres(values, shares, absolute)
        pull = np.sign(values - centres[node]) if absolute else values
        pull = shares * (pull - level.totals(shares * pull)[node])
        varies = values[level.starts] < values[level.starts + level.sizes - 1]
        pull *= (varies / level.totals(abs(pull)).clip(min=1e-300))[node]
        gains = level.gains(features, tied, pull, shares, leaf)

        best = np.maximum.reduceat(gains, level.starts, axis=1).astype(np.float64)
        draw = rng.random(best.shape)
        # Chance breaks ties, and a feature that was not offered is taken only if none that was can split the node.
        is_offered = draw <= np.partition(draw, offered - 1, axis=0)[offered - 1]
        feature = (best * np.where(is_offered, 1 + 1e-5 * draw, 1e-30)).argmax(axis=0)
        best, positions = best[feature, np.arange(len(feature))], np.arange(len(node))
        last = level.first(gains[feature[node], positions] == best[node])
        splits = varies & (best > 1e-9)

        goes = np.empty(len(rows), np.uint8)
        goes[level.order[feature[node], positions]] = splits[node] * (1 + (positions > last[node]))
        feature, last, parents, tree = feature[splits], last[splits], numbers[splits], tree[splits]
        low, high = (features[feature, level.order[feature, last + step]] for step in (0, 1))
        nodes.feature[parents], nodes.cut[parents] = feature, np.minimum((low + high) / 2, np.nextafter(high, low))
        nodes.left[parents] = children = count + 2 * np.arange(len(parents))
        depths[tree] += 1
        left = last + 1 - level.starts[splits]
        level = level.divided(goes, np.append(left, level.sizes[splits] - left))
        numbers, tree, count = np.append(children, children + 1), np.tile(tree, 2), count + 2 * len(parents)
    return Nodes(*(field[:count].copy() for field in nodes)), depths
