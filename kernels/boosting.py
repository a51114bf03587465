"""Gradient boosting of complete trees on binned covariates, for one lane.

Minimises ``sum_i w_i M(y_i - c_i . f(x_i))``. A leaf holds one Newton step for every contrast, taken with the
loss's mean curvature, so LAD needs no medians and costs what squared loss does.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int, UInt8, UInt32

from . import hashing, losses
from .arrays import Array

BINS = 64
# A product takes the indicators of this many rows and features at a time, which bounds its memory.
INDICATED = 2**16


class Trees(NamedTuple):
    """A row goes right at a node when its bin of ``feature`` is above ``cut``."""

    feature: Int[Array, "tree depth node"]
    cut: UInt8[Array, "tree depth node"]
    leaf: Float[Array, "tree leaf contrast"]


class State(NamedTuple):
    residual: Float[Array, "row"]
    scale: Float[Array, ""]


class Lane(NamedTuple):
    weights: Float[Array, "row"]
    held_out: Float[Array, "row"]
    state: State
    tree_keys: UInt32[Array, "tree"]


class Data(NamedTuple):
    bins: UInt8[Array, "feature row"]
    multipliers: Float[Array, "row contrast"]
    row_keys: UInt32[Array, "row"]
    features: Int[Array, ""]
    """How many are real."""


class Settings(NamedTuple):
    threshold: Float[Array, ""]
    """In robust standard deviations of the current residuals."""
    judging_cutoff: Float[Array, ""]
    """The held-out loss has a fixed threshold, so that rounds are comparable."""
    rate: Float[Array, ""]
    row_share: Float[Array, ""]
    least_mass: Float[Array, ""]
    """The least curvature that a leaf may hold."""


def histograms_by_scatter(cells: Int[Array, "feature row"], values: Float[Array, "row stat"], size: int) -> Array:
    zeros = jnp.zeros((size, values.shape[1]), values.dtype)
    return lax.map(
        lambda cell: zeros.at[cell].add(values, mode="promise_in_bounds", wrap_negative_indices=False), cells
    )


def histograms_by_product(cells: Int[Array, "feature row"], values: Float[Array, "row stat"], size: int) -> Array:
    runs = -(-cells.size // max(INDICATED, len(cells)))
    more = -len(values) % runs
    cells = jnp.pad(cells, ((0, 0), (0, more))).reshape(len(cells), runs, -1).swapaxes(0, 1)
    values = jnp.pad(values, ((0, more), (0, 0))).reshape(runs, -1, values.shape[1])

    def add(total: Array, run: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jax.nn.one_hot(run[0], size, dtype=total.dtype, axis=1) @ run[1], None

    return lax.scan(add, jnp.zeros((cells.shape[1], size, values.shape[2]), values.dtype), (cells, values))[0]


def _histograms(cells: Array, values: Array, size: int) -> Float[Array, "feature cell stat"]:
    # On a GPU a scatter-add is both slower than a product and not reproducible.
    on_cpu, elsewhere = (partial(method, size=size) for method in (histograms_by_scatter, histograms_by_product))
    return lax.platform_dependent(cells, values, cpu=on_cpu, default=elsewhere)


def _by_node(node: Int[Array, "row"], choices: list[Array]) -> Array:
    """``choices[node]`` as a chain of selects, which vectorises where a gather does not."""
    chosen = choices[0]
    for index, choice in enumerate(choices[1:], start=1):
        chosen = jnp.where(node == index, choice, chosen)
    return chosen


def _descend(bins: Array, node: Array, feature: Int[Array, "node"], cut: UInt8[Array, "node"]) -> Array:
    return 2 * node + _by_node(node, [bins[feature[k]] > cut[k] for k in range(len(cut))])


def _fit_tree(bins: Array, columns: Array, stats: Array, least_mass: Array, depth: int) -> tuple[Trees, Array]:
    """``stats`` holds each row's gradients and, last, its curvature. Returns the tree and each row's leaf."""
    nodes, offered = 2 ** (depth - 1), bins[columns]
    up_to = jnp.tri(BINS, dtype=stats.dtype)

    def split(node: Array, _: None) -> tuple[Array, tuple]:
        counts = _histograms(node * BINS + offered, stats, nodes * BINS).reshape(len(columns), nodes, BINS, -1)
        left = jnp.einsum("fnbs,cb->snfc", counts, up_to)
        sides = jnp.stack([left, left[..., -1:] - left], axis=1).reshape(len(left), 2, nodes, -1)
        gain = jnp.sum(sides[:-1] ** 2 / (sides[-1] + least_mass / 4), axis=(0, 1))
        gain = jnp.where(sides[-1].min(axis=0) >= least_mass, gain, -1.0)
        # Rounding lets the first of equally good cuts win, whatever order the sums were taken in.
        best = jnp.argmax(lax.reduce_precision(gain, 8, 12), axis=1).astype(jnp.int32)
        best = jnp.where(gain.max(axis=1) < 0, BINS - 1, best)
        feature, cut = columns[best // BINS], (best % BINS).astype(jnp.uint8)
        return _descend(bins, node, feature, cut), (feature, cut, sides[:, :, jnp.arange(nodes), best])

    leaf, (feature, cut, sums) = lax.scan(split, jnp.zeros(bins.shape[1], jnp.int32), length=depth)
    sums = sums[-1].T.reshape(2 * nodes, -1)
    return Trees(feature, cut, sums[:, :-1] / (sums[:, -1:] + least_mass / 4)), leaf


def grow(
    lane: Lane, data: Data, settings: Settings, *, depth: int, offered: int
) -> tuple[State, tuple[Trees, Float[Array, "tree"]]]:
    """Add one tree for each key, from ``offered`` features drawn at random. Returns the held-out loss after each."""
    weights, held_out, state, tree_keys = lane
    lots = hashing.uniform(tree_keys, len(data.bins))
    columns = lax.top_k(jnp.where(jnp.arange(len(data.bins)) < data.features, lots, -1), offered)[1]
    # One curvature serves all contrasts. Beyond four, their mean would let a rare arm's step overshoot.
    mass = jnp.sum(data.multipliers**2, axis=1, keepdims=True) / min(data.multipliers.shape[1], 4)
    informing = weights * mass[:, 0]

    def add_tree(state: State, draw: tuple[Array, Array]) -> tuple[State, tuple[Trees, Array]]:
        # Multiply-shift hashing draws the rows: far cheaper to compile and to run than a random stream.
        bag = weights * (((data.row_keys * draw[1]) >> 8) < settings.row_share * 2**24)
        psi = losses.score(state.residual, settings.threshold * state.scale)
        stats = bag[:, None] * jnp.concatenate([psi[:, None] * data.multipliers, mass], axis=1)
        tree, leaf = _fit_tree(data.bins, draw[0], stats, settings.least_mass, depth)
        curvature = losses.curvature(state.residual, informing, state.scale, settings.threshold)
        tree = tree._replace(leaf=tree.leaf * settings.rate / curvature)
        residual = state.residual - jnp.sum(tree.leaf[leaf] * data.multipliers, axis=1)
        # One step towards the median absolute residual keeps up with it.
        below = informing @ (jnp.abs(residual) * losses.MAD_TO_SD < state.scale) / informing.sum()
        state = State(residual, (state.scale * jnp.exp(0.5 - below)).clip(min=1e-5))
        return state, (tree, held_out @ losses.value(residual, settings.judging_cutoff))

    return lax.scan(add_tree, state, (columns, tree_keys | 1))


def predict(bins: UInt8[Array, "feature row"], trees: Trees) -> Float[Array, "contrast row"]:
    """The sum of the trees."""

    def add(total: Array, tree: Trees) -> tuple[Array, None]:
        values = list(tree.leaf[:, :, None])
        for level in reversed(range(len(tree.cut))):
            right = [bins[tree.feature[level, k]] > tree.cut[level, k] for k in range(2**level)]
            values = [jnp.where(goes, values[2 * k + 1], values[2 * k]) for k, goes in enumerate(right)]
        return total + values[0], None

    return lax.scan(add, jnp.zeros((trees.leaf.shape[2], bins.shape[1]), trees.leaf.dtype), trees)[0]
