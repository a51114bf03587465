"""Treatment contrasts. Every method of Li et al. is a power k here and a choice of what is removed from y."""

import functools

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import helmert

from .arrays import Array, namespace


def coding(n_arms: int) -> Float[np.ndarray, "arm contrast"]:
    """An orthonormal basis of the contrasts, so that no penalty depends on which arm is the reference."""
    return helmert(n_arms).T


def method_terms(
    arm: Int[Array, "row"], propensity: Float[Array, "row arm"], power: int
) -> tuple[Float[Array, "row"], Float[Array, "row contrast"], Float[Array, "row arm"]]:
    """``(w, c, q)`` with ``q_a`` proportional to ``p_a^(1 - k)``, ``w = p_A^-k`` and ``c_a = 1{A = a} - q_a``.

    An arm that a row could not have received gets no share of q.
    """
    xp, possible = namespace(arm, propensity), propensity > 0
    mix = xp.where(possible, propensity, 1.0) ** (1 - power) * possible
    mix /= mix.sum(axis=1, keepdims=True)
    basis = xp.asarray(coding(propensity.shape[1]))
    return propensity[np.arange(len(arm)), arm] ** -float(power), basis[arm] - mix @ basis, mix


def combine(columns: Float[Array, "row in"], by: Float[Array, "in *out"]) -> Float[Array, "row *out"]:
    """``columns @ by``, summed in a fixed order. BLAS would round a row differently in another batch."""
    if namespace(columns, by) is not np:
        return columns @ by
    return functools.reduce(np.add, map(np.multiply.outer, columns.T, by))
