"""Score statistics for a tile of covariates. Like the bases, these use the array API alone."""

from typing import NamedTuple

import jax
from jaxtyping import Float, Int

from .arrays import Array
from .basis import interact, whitener


class Scores(NamedTuple):
    statistic: Float[Array, "group shown"]
    rank: Float[Array, "group"]
    peaks: Float[Array, "rank probe"]
    """For each rank from one up, the largest statistic among the blocks of that rank."""


def _project(
    blocks: Float[Array, "group width row"], onto: Float[Array, "row probe"]
) -> Float[Array, "group width probe"]:
    return (blocks.reshape(-1, blocks.shape[2]) @ onto).reshape(*blocks.shape[:2], onto.shape[1])


def conditional(
    basis: Float[Array, "group width row"],
    multipliers: Float[Array, "contrast row"],
    span: Float[Array, "row direction"],
    probes: Float[Array, "row probe"],
    *,
    shown: int,
) -> Scores:
    """``||Q_j' r||^2`` for each probe r, with Q_j an orthonormal basis of block j's part outside ``span``.

    The columns of ``span`` are orthonormal, and the probes orthogonal to them. Only the first ``shown`` probes
    are reported for each block; the rest are bootstrap draws, of which the peaks are enough.
    """
    xp = basis.__array_namespace__()
    blocks = interact(basis, multipliers)
    gram, inside = blocks @ blocks.swapaxes(1, 2), _project(blocks, span)
    transform, rank = whitener(gram - inside @ inside.swapaxes(1, 2), gram)
    statistic = ((transform @ _project(blocks, probes)) ** 2).sum(axis=1)
    has_rank = xp.arange(1, blocks.shape[1] + 1)[:, None] == rank
    return Scores(statistic[:, :shown], rank, (has_rank[:, :, None] * statistic).max(axis=1))


def marginal(
    basis: Float[Array, "group width row"],
    scores: Float[Array, "contrast row"],
    root_weights: Float[Array, "row"],
    clusters: Int[Array, "row"] | None,
) -> tuple[Float[Array, "group"], Float[Array, "group"]]:
    """The smaller of the model-based and the sandwich statistic for ``E[u B] = 0``, with its degrees of freedom.

    ``scores`` holds u, weighted and whitened so that ``||W B u||^2`` is the model-based statistic when W whitens
    B under ``root_weights``. Pooling by ``clusters`` needs JAX arrays.
    """
    weighted = basis * root_weights
    gram = weighted @ weighted.swapaxes(1, 2)
    transform, rank = whitener(gram, gram)
    terms = interact(basis, scores)
    # Summing the terms as a product spares XLA a copy of the basis, and a reduction that it cannot vectorise.
    total = _project(terms, root_weights[:, None] * 0 + 1).reshape(*basis.shape[:2], -1)
    model_based = ((transform @ total) ** 2).sum(axis=(1, 2))

    if clusters is not None:
        terms = jax.ops.segment_sum(terms.transpose(2, 0, 1), clusters, len(clusters)).transpose(1, 2, 0)
    meat = terms @ terms.swapaxes(1, 2)
    sandwich = ((whitener(meat, meat)[0] @ total.reshape(len(total), -1, 1)) ** 2).sum(axis=(1, 2))
    return model_based.clip(max=sandwich), rank * len(scores)


def gradient_norms(
    basis: Float[Array, "group width row"],
    transform: Float[Array, "group out in"],
    probes: Float[Array, "row contrast*lane"],
) -> tuple[Float[Array, "group"]]:
    """The largest norm over lanes of each orthonormal block's gradient: what a KKT check compares with its level."""
    gradient = transform @ _project(basis, probes).reshape(*transform.shape[:2], -1)
    return ((gradient**2).sum(axis=1).max(axis=1) ** 0.5,)
