"""Rows as a sample: seeded streams, random splits that keep clusters whole, and totals within groups."""

import numpy as np
from scipy import sparse

from .kernels.arrays import Array, namespace, put


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own for each use of a seed."""
    return np.random.default_rng([seed, *purpose.encode()])


def deal(classes: Array, clusters: np.ndarray | None, hands: int, rng: np.random.Generator) -> np.ndarray:
    """Deal the rows at random into ``hands``, evenly within each class and keeping clusters whole."""
    if clusters is not None:
        return deal(classes[np.unique(clusters, return_index=True)[1]], None, hands, rng)[clusters]
    xp = namespace(classes)
    shuffled = xp.asarray(rng.permutation(len(classes)))
    return put(0 * shuffled, shuffled[xp.argsort(classes[shuffled], stable=True)], np.arange(len(classes)) % hands)


def group_sums(values: np.ndarray, groups: np.ndarray | None, size: int | None = None) -> np.ndarray:
    """Sum the rows of ``values`` within groups. With none, each row is its own."""
    if groups is None:
        return values
    shape = (size or groups.max() + 1, len(groups))
    return sparse.csc_array((np.ones(len(groups), values.dtype), groups, np.arange(len(groups) + 1)), shape) @ values
