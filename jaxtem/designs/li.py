"""The designs of Li et al."""

import functools

import jax
import jax.numpy as jnp

from ..study import options
from .base import Design, unit_noise


# Cached, so that asking for a design again reuses its compiled code.
@functools.cache
def outliers(n: int, p: int = 10, share: float = 0.15, noise: str = "normal", additive: bool = True) -> Design:
    """Li's Simulation S, or Simulation 1 with ``additive=False``: confounded, and a ``share`` of errors are wild.

    The wild errors have variance 100, and their ``noise`` is ``"normal"`` or ``"laplace"``.
    """
    options.whole("p", p, 5)
    options.between("share", share, 0, 1, "[]")
    options.one_of("noise", noise, ("normal", "laplace"))

    def effect(X: jax.Array) -> jax.Array:
        a, b, c, d, e = X[:, :5].T
        rest = 3 * b + c + 3 * e if additive else 3 * (b + 3) * c + 3 * e * jnp.where(d < 1, 1, -1)
        return 6 * jnp.sin(2 * a) + 9 * jnp.tanh(d / 2) + rest

    def errors(key: jax.Array, X: jax.Array, treatment: jax.Array) -> jax.Array:
        calm, wild, which = jax.random.split(key, 3)
        draw, scale = (jax.random.normal, 10) if noise == "normal" else (jax.random.laplace, 50**0.5)
        replaced = jax.random.uniform(which, treatment.shape, jnp.float32) < share
        return jnp.where(replaced, scale * draw(wild, treatment.shape, jnp.float32), unit_noise(calm, X, treatment))

    return Design(
        n,
        covariates=lambda key, n: jax.random.normal(key, (n, p), jnp.float32),
        effect=effect,
        main_effect=lambda X: 100 + 4 * X[:, 0] + X[:, 1] - 3 * X[:, 2],
        propensity=lambda X: jax.nn.sigmoid(X[:, 0] - X[:, 1]),
        noise=errors,
        modifiers=(0, 1, 2, 3, 4),
    )
