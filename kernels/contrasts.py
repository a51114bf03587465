"""Treatment contrasts. Every method of Li et al. is a power k here and a choice of what is removed from y."""

import functools

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import helmert


def coding(n_arms: int) -> Float[np.ndarray, "arm contrast"]:
    """An orthonormal basis of the contrasts, so that no penalty depends on which arm is the reference."""
    return helmert(n_arms).T


def method_terms(
    arm: Int[np.ndarray, "row"], propensity: Float[np.ndarray, "row arm"], power: int
) -> tuple[Float[np.ndarray, "row"], Float[np.ndarray, "row contrast"], Float[np.ndarray, "row arm"]]:
    """``(w, c, q)`` with ``q_a`` proportional to ``p_a^(1 - k)``, ``w = p_A^-k`` and ``c_a = 1{A = a} - q_a``.

    An arm that a row could not have received gets no share of q.
    """
    possible = propensity > 0
    mix = np.where(possible, propensity, 1.0) ** (1 - power) * possible
    mix /= mix.sum(axis=1, keepdims=True)
    basis = coding(propensity.shape[1])
    return propensity[np.arange(len(arm)), arm] ** -float(power), basis[arm] - mix @ basis, mix


def combine(columns: Float[np.ndarray, "row in"], by: Float[np.ndarray, "in *out"]) -> Float[np.ndarray, "row *out"]:
    """``columns @ by``, summed in a fixed order. BLAS would round a row differently in another batch."""
    return functools.reduce(np.add, map(np.multiply.outer, columns.T, by))
