"""The splits that a policy tree may make, and the candidates that its search compares."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import floor, log10

import numpy as np

from ..kernels.policy import Splits
from ..runtime import memory
from ..sampling import group_sums
from ..study.covariates import Table

# A factor of up to this many levels is split in every possible way: 127 ways.
EVERY_SUBSET = 8
# A larger factor's levels are ordered by their gain between two arms, for this many of the best pairs of arms.
MOST_ORDERINGS = 6


@dataclass(frozen=True, eq=False)
class Split:
    """A number goes left if it is at most ``cut``, and a factor if its code is among ``levels``."""

    column: int
    cut: float
    levels: list[int] | None
    missing_left: bool
    """Where a missing number goes, or a level that training never saw."""

    def goes_left(self, x: np.ndarray) -> np.ndarray:
        return np.where(
            np.isnan(x), self.missing_left, x <= self.cut if self.levels is None else np.isin(x, self.levels)
        )

    @classmethod
    def dividing(cls, table: Table, column: int, rows: np.ndarray, left: np.ndarray) -> "Split":
        """The split that sends these of the ``rows`` left. What they do not show goes with the larger side."""
        x, larger_left = table.values[rows, column], bool(2 * left.sum() >= len(left))
        if table.levels[column]:
            everything = np.arange(table.levels[column])
            levels = np.setdiff1d(everything, x[~left]) if larger_left else np.unique(x[left])
            return cls(column, np.nan, levels.astype(int).tolist(), larger_left)
        missing = np.isnan(x)
        below, above = x[left & ~missing], x[~left & ~missing]
        if not (len(below) and len(above)):
            return cls(column, np.inf if len(below) else -np.inf, None, not len(below))
        missing_left = bool(left[missing][0]) if missing.any() else larger_left
        return cls(column, _round_number(float(below.max()), float(above.min())), None, missing_left)


def _round_number(low: float, high: float) -> float:
    """A cut of few digits from ``low`` to short of ``high``, so that the rule as printed is the rule as applied."""
    middle, coarsest = low / 2 + high / 2, -floor(log10(max(abs(low), abs(high))))
    for digits in range(coarsest, coarsest + 17):
        for cut in (round(middle, digits), round(low / 2 + middle / 2, digits)):
            if low <= cut <= middle / 2 + high / 2 and cut < high:
                return cut + 0.0
    return low


def _quantile_bins(x: np.ndarray, count: int) -> np.ndarray:
    """Each distinct value is a bin if there are few enough. Missing values are the bin ``count``."""
    ordered = np.sort(x[~np.isnan(x)])
    edges = ordered[:-1][ordered[1:] > ordered[:-1]]
    if len(edges) >= count:
        edges = np.unique(ordered[np.arange(1, count) * len(ordered) // count - 1].clip(max=edges[-1]))
    bins = np.zeros(len(x), np.uint8)
    for edge in edges:
        # Counting the edges below each value vectorises, where a binary search does not.
        bins += x > edge
    bins[np.isnan(x)] = count % 256
    return bins


def _families(x: np.ndarray, levels: int, rewards: np.ndarray, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One covariate's families: each row's bin, and (split, bin) flags of what goes left."""
    thresholds = np.tri(width, dtype=bool)
    if not levels:
        missing = np.isnan(x).any()
        yield (bins := _quantile_bins(x, width - int(missing))), thresholds
        if missing:
            yield bins, thresholds | (np.arange(width) == width - 1)
    elif levels <= min(EVERY_SUBSET, width):
        subsets = np.zeros((2 ** (levels - 1) - 1, width), bool)
        subsets[:, :levels] = np.arange(1, len(subsets) + 1)[:, None] >> np.arange(levels) & 1
        for start in range(0, len(subsets), width - 1):
            some = subsets[start : start + width - 1]
            yield x.astype(np.uint8), np.vstack([some, np.ones((width - len(some), width), bool)])
    else:
        codes = x.astype(int)
        sums, sizes = group_sums(rewards, codes, levels), np.bincount(codes, minlength=levels).clip(min=1)
        pairs = sorted(combinations(sums.T, 2), key=lambda pair: -np.maximum(*pair).sum())
        for first, second in pairs[:MOST_ORDERINGS]:
            yield _quantile_bins(((first - second) / sizes)[codes], width), thresholds


def candidate_splits(table: Table, rewards: np.ndarray, width: int) -> tuple[Splits, np.ndarray]:
    """Every covariate's splits on at most ``width`` bins, padded to shared shapes, and each family's column."""
    found = [
        (column, *family)
        for column, (x, levels) in enumerate(zip(table.values.T, table.levels, strict=True))
        for family in _families(np.ascontiguousarray(x), levels, rewards, width)
    ]
    size = memory.bucket(len(found), least=32, steps=1)
    bins, left = np.zeros((size, memory.bucket(len(rewards), least=512)), np.uint8), np.ones((size, width, width), "f")
    for family, (_, own_bins, own_left) in enumerate(found):
        bins[family, : len(rewards)], left[family] = own_bins, own_left
    return Splits(bins, left, np.int32(len(found))), np.array([column for column, *_ in found], int)
