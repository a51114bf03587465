"""The exact search for a policy tree on binned covariates.

One table sums the rewards over the bins of the covariates on a path from the root to a leaf. Products with each
covariate's sets of bins turn it into the sums in every leaf that those covariates can form. So a search costs
``covariates^depth * (rows + bins^(depth + 1))``, however many trees there are.
"""

from typing import NamedTuple

from jaxtyping import Float, Int

from .arrays import Array, adding, namespace, put, repeat


class Splits(NamedTuple):
    """Candidate splits, in families that share one binning of one covariate."""

    bins: Int[Array, "family row"]
    left: Float[Array, "family split bin"]
    """One where a bin goes left. The last split sends every bin left, which is how a branch ends early."""
    count: Int[Array, ""]
    """The families beyond this many are padding."""


def _leaf_values(sums: Float[Array, "arm *leaf"], min_leaf: Array) -> Float[Array, "*leaf"]:
    xp, size = namespace(sums), sums[0]
    best = xp.zeros_like(size)
    for advantage in sums[1:]:
        best = xp.maximum(best, advantage)
    return xp.where((size > 0) & (size < min_leaf), -xp.inf, best)


def _last_split_values(
    cells: Int[Array, "row"], path: list[Array], tallies: Int[Array, "row arm"], min_leaf: Array
) -> Float[Array, "split *branch"]:
    xp, width = namespace(cells, tallies), path[0].shape[1]
    sums = adding(cells, width ** len(path))(tallies).T.astype(xp.float32).reshape(-1, *[width] * len(path))
    sums = xp.moveaxis(xp.tensordot(path[-1], sums, (1, 1)), 0, 1)
    for axis, left in enumerate(path[-2::-1], start=2):
        sums = xp.moveaxis(xp.tensordot(sums, xp.vstack([left, 1 - left]), (axis, 1)), -1, axis)
    return _leaf_values(sums, min_leaf) + _leaf_values(sums[:, -1:] - sums, min_leaf)


def root_values(
    splits: Splits, tallies: Int[Array, "row arm"], min_leaf: Array, start: Array, stop: Array, *, depth: int
) -> Float[Array, "family split"]:
    """The total reward of the best tree of at most ``depth`` that starts with each split of some of the families.

    The first column of ``tallies`` is one for a row that counts, and the others are its rewards less the first
    arm's. They are integers, whose sums depend on neither the device nor the order of the rows. A family outside
    ``start:stop``, or a split that leaves fewer than ``min_leaf`` rows on a side, gets minus infinity.
    """
    xp, width = namespace(splits, tallies), splits.left.shape[1]

    def values(family: Array, cells: Array, path: list[Array]) -> Float[Array, "split *branch"]:
        """Of each split of this family, in each branch (a side of a split) of every family above it."""
        cells, path = splits.bins[family].astype(xp.int32) * width ** len(path) + cells, [*path, splits.left[family]]
        if len(path) == depth:
            return _last_split_values(cells, path, tallies, min_leaf)
        nothing = xp.full((width, *[2 * width] * len(path)), -xp.inf, xp.float32)
        best = repeat(splits.count, lambda below, best: xp.maximum(best, values(below, cells, path)), nothing)
        sides = best.max(axis=0)
        return sides[:width] + sides[width:]

    found = xp.full(splits.left.shape[:2], -xp.inf, xp.float32)
    return repeat(stop - start, lambda step, found: put(found, start + step, values(start + step, 0, [])), found)
