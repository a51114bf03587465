"""The designs of Park et al. They are cached, so that asking for one again reuses its compiled code."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ..study import options
from .base import Design, unit_noise


def _half_noise(key: jax.Array, X: jax.Array, treatment: jax.Array) -> jax.Array:
    return 0.5 * unit_noise(key, X, treatment)


def _autoregressive(key: jax.Array, n: int, p: int, correlation: float) -> jax.Array:
    """Standard normal columns with correlation ``correlation ** |j - k|``."""
    shocks = jax.random.normal(key, (p, n), jnp.float32)

    def step(previous: jax.Array, shock: jax.Array) -> tuple[jax.Array, jax.Array]:
        return correlation * previous + (1 - correlation**2) ** 0.5 * shock, previous

    return jax.lax.scan(step, shocks[0], jnp.roll(shocks, -1, axis=0))[1].T


def _on_uniform(n: int, p: int, correlation: float, effect: Callable, modifiers: tuple) -> Design:
    options.whole("p", p, 10)
    options.between("correlation", correlation, -1, 1)

    def covariates(key: jax.Array, n: int) -> jax.Array:
        if correlation:
            return jnp.pi * (jax.scipy.special.ndtr(_autoregressive(key, n, p, correlation)) - 0.5)
        return jax.random.uniform(key, (n, p), jnp.float32, -jnp.pi / 2, jnp.pi / 2)

    return Design(
        n,
        covariates=covariates,
        effect=effect,
        main_effect=lambda X: jnp.cos(X[:, :10]).sum(axis=1),
        noise=_half_noise,
        modifiers=modifiers,
    )


@functools.cache
def three_modifiers(n: int, p: int, correlation: float = 0.0) -> Design:
    """Park's S.9: a linear, a steep and a bell-shaped modifier. ``correlation`` is that of an AR(1) normal copula."""

    def effect(X: jax.Array) -> jax.Array:
        steep = jnp.where(X[:, 1] <= 1.3, 0.05 * jnp.exp(X[:, 1] - 1.3), jnp.exp(4 * (X[:, 1] - 1.3)))
        return X[:, 0] + (steep - 1) + (2 * jnp.exp(-(X[:, 2] ** 2)) - 1)

    return _on_uniform(n, p, correlation, effect, (0, 1, 2))


@functools.cache
def no_modifiers(n: int, p: int) -> Design:
    """Park's S.4: S.9 with no effect at all."""
    return _on_uniform(n, p, 0.0, lambda X: 0.0, ())


def _on_normal(n: int, p: int, delta: float, effect: Callable, modifiers: tuple) -> Design:
    return Design(
        n,
        covariates=lambda key, n: jnp.pi / 2 * _autoregressive(key, n, p, 0.1),
        effect=effect,
        main_effect=lambda X: delta * jnp.sin(X[:, :5]).sum(axis=1),
        noise=_half_noise,
        modifiers=modifiers,
    )


_RULE_SHAPES = {
    "linear": lambda a, b, xi: a - b + xi * a * b,
    "moderate": lambda a, b, xi: jnp.sin(a) - jnp.sin(b) + xi * jnp.sin(a * b),
    "high": lambda a, b, xi: 2 * (jnp.cos(a) - jnp.cos(b) + xi * jnp.sin(a * b)),
}


@functools.cache
def treatment_rule(n: int, p: int, shape: str = "linear", delta: float = 1, xi: float = 0) -> Design:
    """Park's S.10: two modifiers, whose interaction has the size ``xi``. ``delta`` scales the main effect.

    ``shape`` is ``"linear"``, ``"moderate"`` or ``"high"``. The last two are ours: the supplement does not print them.
    """
    options.one_of("shape", shape, _RULE_SHAPES)
    options.whole("p", p, 5)
    return _on_normal(n, p, delta, lambda X: _RULE_SHAPES[shape](X[:, 0], X[:, 1], xi), (0, 1))


@functools.cache
def weak_modifiers(n: int, p: int) -> Design:
    """Park's S.5.4: thirty small logistic modifiers of alternating sign."""
    options.whole("p", p, 30)
    signs = np.float32(-1) ** np.arange(1, 31, dtype=np.float32)
    return _on_normal(n, p, 1, lambda X: (jax.nn.sigmoid(5 * X[:, :30]) * signs).sum(axis=1), tuple(range(30)))
