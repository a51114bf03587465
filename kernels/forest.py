"""Prediction from trees of any shape, held as flat arrays."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from .arrays import Array


class Nodes(NamedTuple):
    """A leaf is its own left child, with an infinite cut. A right child follows its sibling."""

    feature: Int[Array, "node"]
    cut: Float[Array, "node"]
    left: Int[Array, "node"]
    value: Float[Array, "node"]


def descend(features: Float[Array, "row feature"], nodes: Nodes, rows: Array, node: Array) -> Array:
    """The child of ``node`` that each of these rows goes to."""
    return nodes.left[node] + (features[rows, nodes.feature[node]] > nodes.cut[node])


def predict(
    features: Float[Array, "row feature"], nodes: Nodes, roots: Int[Array, "tree"], depths: Int[Array, "tree"]
) -> Float[Array, "row"]:
    """The mean over trees of each row's leaf."""
    rows = jnp.arange(len(features))

    def step(_: int, node: Array) -> Array:
        return descend(features, nodes, rows, node)

    def add(total: Array, tree: tuple[Array, Array]) -> tuple[Array, None]:
        return total + nodes.value[lax.fori_loop(0, tree[1], step, jnp.full(len(features), tree[0]))], None

    return lax.scan(add, jnp.zeros(len(features), nodes.value.dtype), (roots, depths))[0] / len(roots)
