"""Tall least-squares problems, reduced to as many rows as they have columns."""

from itertools import pairwise

import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from .arrays import Array, cholesky, until_done

# A run of this many rows of a few hundred columns stays in the cache.
RUN = 512
BANDS, LEAST_BAND = 3, 96
# This share of its diagonal is added to a Gram matrix, and ten times more as often as rounding leaves it indefinite.
RIDGE, MOST_RIDGE = 1e-6, 1e-2


def _root(gram: Float[Array, "column column"]) -> Float[Array, "column column"]:
    """A matrix whose product with its transpose is ``gram``. A column of zeros stays one."""
    sizes = gram.diagonal()

    def attempt(ridge: Array) -> tuple:
        root = cholesky(gram + jnp.diag(ridge * sizes + (sizes == 0)))
        return jnp.isfinite(root).all() | (ridge > MOST_RIDGE), 10 * ridge, root

    return until_done(attempt, jnp.float32(RIDGE)) * (sizes > 0)[:, None]


def equivalent_rows(
    pieces: list[Float[Array, "column row"]], weights: Float[Array, "row"], ends: Int[Array, "part"]
) -> Float[Array, "column part*column"]:
    """For each part of the rows, unweighted rows with its Gram matrix, and so the same squared loss for every fit.

    ``pieces`` hold the columns between them, and each part is a run of rows up to its entry of ``ends``.
    """
    height, width = min(RUN, len(weights)), sum(map(len, pieces))
    # The matrix is symmetric, so each band of its rows stops at the diagonal.
    bands = list(pairwise([*range(0, width, max(-(-width // BANDS), LEAST_BAND)), width]))

    def gram(span: tuple[Array, Array]) -> Array:
        def add(step: Array, totals: list[Array]) -> list[Array]:
            first = span[0] + step * height
            at = jnp.minimum(first, len(weights) - height)
            rows = at + jnp.arange(height)
            root = lax.dynamic_slice_in_dim(weights, at, height) ** 0.5 * ((rows >= first) & (rows < span[1]))
            run = jnp.concatenate([lax.dynamic_slice_in_dim(piece, at, height, axis=1) for piece in pieces]) * root
            return [total + run[start:stop] @ run[:stop].T for total, (start, stop) in zip(totals, bands, strict=True)]

        empty = [jnp.zeros((stop - start, stop)) for start, stop in bands]
        totals = lax.fori_loop(0, -((span[0] - span[1]) // height), add, empty)
        lower = jnp.tril(jnp.vstack([jnp.pad(total, ((0, 0), (0, width - total.shape[1]))) for total in totals]))
        return lower + jnp.tril(lower, -1).T

    roots = lax.map(lambda span: _root(gram(span)), (jnp.pad(ends[:-1], (1, 0)), ends))
    return roots.swapaxes(0, 1).reshape(width, -1)
