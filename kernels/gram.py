"""Tall least-squares problems, reduced to as many rows as they have columns."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from .arrays import Array, eigh

# A run of this many rows of a few hundred columns stays in the cache.
RUN = 512


def equivalent_rows(
    pieces: list[Float[Array, "column row"]], weights: Float[Array, "row"], ends: Int[Array, "part"]
) -> Float[Array, "column part*column"]:
    """For each part of the rows, unweighted rows with its Gram matrix, and so the same squared loss for every fit.

    ``pieces`` hold the columns between them, and each part is a run of rows up to its entry of ``ends``.
    """
    height, width = min(RUN, len(weights)), sum(map(len, pieces))

    def gram(span: tuple[Array, Array]) -> Array:
        def add(step: Array, total: Array) -> Array:
            first = span[0] + step * height
            at = jnp.minimum(first, len(weights) - height)
            rows = at + jnp.arange(height)
            root = lax.dynamic_slice_in_dim(weights, at, height) ** 0.5 * ((rows >= first) & (rows < span[1]))
            run = jnp.concatenate([lax.dynamic_slice_in_dim(piece, at, height, axis=1) for piece in pieces]) * root
            return total + run @ run.T

        return lax.fori_loop(0, -((span[0] - span[1]) // height), add, jnp.zeros((width, width)))

    values, vectors = eigh(lax.map(gram, (jnp.pad(ends[:-1], (1, 0)), ends)))
    return (vectors * jnp.sqrt(values.clip(min=0))[:, None]).swapaxes(0, 1).reshape(width, -1)
