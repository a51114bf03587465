"""Tall least-squares problems, reduced to as many rows as they have columns."""

import jax.numpy as jnp
from jaxtyping import Float

from .arrays import Array


def equivalent_rows(columns: Float[Array, "column row"], weights: Float[Array, "row"]) -> Float[Array, "column column"]:
    """Unweighted rows with the Gram matrix of the weighted ones, and so the same squared loss for every fit."""
    values, vectors = jnp.linalg.eigh((columns * weights) @ columns.T)
    return vectors * jnp.sqrt(values.clip(min=0))
