"""Simulation designs: the papers' studies, and the means to write your own."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from .inputs import frames, options
from .runtime.stages import Stage
from .task import generator

__all__ = [
    "Design",
    "Sample",
    "Sampler",
    "no_modifiers",
    "outliers",
    "planted",
    "three_modifiers",
    "treatment_rule",
    "weak_modifiers",
]


@dataclass(frozen=True, eq=False)
class Sample:
    """One data set. ``effect`` is each row's true effect: shape (n,), or (n, arms - 1) against the first arm."""

    X: Any
    y: np.ndarray
    treatment: np.ndarray
    effect: np.ndarray


def _unit_noise(key: jax.Array, X: jax.Array, treatment: jax.Array) -> jax.Array:
    return jax.random.normal(key, treatment.shape, jnp.float32)


def _draw(words: jax.Array, *, design: "Design", n: int) -> tuple[jax.Array, ...]:
    keys = jax.random.split(jax.random.wrap_key_data(words, impl="threefry2x32"), 3)
    X = design.covariates(keys[0], n)
    effect = jnp.asarray(design.effect(X), jnp.float32)
    effect = jnp.broadcast_to(effect, (n,)) if effect.ndim == 0 else effect
    by_arm = jnp.column_stack([jnp.zeros(n), effect])
    chance = jnp.asarray(design.propensity(X) if design.propensity else jnp.ones((1, by_arm.shape[1])))
    chance = jnp.stack([1 - chance, chance], axis=-1) if chance.ndim < 2 else chance
    passed = jnp.cumsum(chance / chance.sum(axis=-1, keepdims=True), axis=-1)[..., :-1]
    treatment = jnp.sum(jax.random.uniform(keys[1], (n, 1), jnp.float32) >= passed, axis=1)
    shift = by_arm[jnp.arange(n), treatment] - by_arm.mean(axis=1)
    main = design.main_effect(X) if design.main_effect else 0
    return X, main + shift + design.noise(keys[2], X, treatment), treatment, effect


_draw_stage = Stage(_draw)


@dataclass(frozen=True, eq=False)
class Design:
    """A design in JAX, drawn on the device: ``y = main_effect + (own arm's effect - mean over arms) + noise``.

    Parameters
    ----------
    n : the number of rows.
    covariates : ``(key, n) -> X``.
    effect : ``X -> (n,)`` for arms 0 and 1, or ``(n, arms - 1)`` against arm 0.
    main_effect : ``X -> (n,)``. The default is none.
    propensity : ``X -> (n,)``, the chance of arm 1, or ``(n, arms)``. The default is equal arms.
    noise : ``(key, X, treatment) -> (n,)``. The default is standard normal.
    modifiers : the true modifiers' columns, if selection is to be judged.
    """

    n: int
    _: KW_ONLY
    covariates: Callable
    effect: Callable
    main_effect: Callable | None = None
    propensity: Callable | None = None
    noise: Callable = _unit_noise
    modifiers: tuple | None = None

    def __post_init__(self) -> None:
        options.whole("n", self.n, 1)

    def sample(self, seed: int = 0, n: int | None = None) -> Sample:
        """The data set of this seed, with ``n`` rows if given."""
        options.whole("seed", seed, 0)
        words = generator(seed, "design").integers(2**32, size=2, dtype=np.uint32)
        return Sample(*_draw_stage(words, design=self, n=n or self.n))


@dataclass(frozen=True, eq=False)
class Sampler:
    """A design in plain NumPy: ``draw(rng, n)`` returns ``(X, y, treatment, effect)``. X may be a frame."""

    n: int
    draw: Callable
    _: KW_ONLY
    modifiers: tuple | None = None

    def sample(self, seed: int = 0, n: int | None = None) -> Sample:
        """The data set of this seed, with ``n`` rows if given."""
        options.whole("seed", seed, 0)
        drawn = self.draw(generator(seed, "design"), n or self.n)
        X, *vectors = vars(drawn).values() if isinstance(drawn, Sample) else drawn
        return Sample(X, *map(np.asarray, vectors))


def planted(
    table: Any,
    n: int,
    effect: Callable,
    *,
    main_effect: Callable | None = None,
    noise: float = 1.0,
    share: float = 0.5,
    modifiers: tuple | None = None,
) -> Sampler:
    """A two-arm trial on ``n`` rows drawn with replacement from a real table, for planning a trial's size.

    ``effect`` and ``main_effect`` take the drawn rows. ``noise`` is the errors' standard deviation, and ``share``
    the chance of arm 1.
    """
    options.between("share", share, 0, 1)
    table = frames.to_pandas(table)

    def draw(rng: np.random.Generator, n: int) -> tuple:
        rows = rng.integers(len(table), size=n)
        X = table.iloc[rows].reset_index(drop=True) if isinstance(table, pd.DataFrame) else np.asarray(table)[rows]
        treatment, tau = rng.binomial(1, share, n), np.broadcast_to(np.asarray(effect(X), float), n)
        main = np.asarray(main_effect(X), float) if main_effect else 0
        return X, main + (treatment - 0.5) * tau + noise * rng.normal(size=n), treatment, tau

    return Sampler(n, draw, modifiers=modifiers)


def _half_noise(key: jax.Array, X: jax.Array, treatment: jax.Array) -> jax.Array:
    return 0.5 * _unit_noise(key, X, treatment)


def _autoregressive(key: jax.Array, n: int, p: int, correlation: float) -> jax.Array:
    """Standard normal columns with correlation ``correlation ** |j - k|``."""
    shocks = jax.random.normal(key, (p, n), jnp.float32)

    def step(previous: jax.Array, shock: jax.Array) -> tuple[jax.Array, jax.Array]:
        return correlation * previous + (1 - correlation**2) ** 0.5 * shock, previous

    return jax.lax.scan(step, shocks[0], jnp.roll(shocks, -1, axis=0))[1].T


def _park_uniform(n: int, p: int, correlation: float, effect: Callable, modifiers: tuple) -> Design:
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


# The papers' designs are cached, so that asking for one again reuses its compiled code.
@functools.cache
def three_modifiers(n: int, p: int, correlation: float = 0.0) -> Design:
    """Park's S.9: a linear, a steep and a bell-shaped modifier. ``correlation`` is that of an AR(1) normal copula."""

    def effect(X: jax.Array) -> jax.Array:
        steep = jnp.where(X[:, 1] <= 1.3, 0.05 * jnp.exp(X[:, 1] - 1.3), jnp.exp(4 * (X[:, 1] - 1.3)))
        return X[:, 0] + (steep - 1) + (2 * jnp.exp(-(X[:, 2] ** 2)) - 1)

    return _park_uniform(n, p, correlation, effect, (0, 1, 2))


@functools.cache
def no_modifiers(n: int, p: int) -> Design:
    """Park's S.4: S.9 with no effect at all."""
    return _park_uniform(n, p, 0.0, lambda X: 0.0, ())


def _park_normal(n: int, p: int, delta: float, effect: Callable, modifiers: tuple) -> Design:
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
    """Park's S.10. The ``"moderate"`` and ``"high"`` shapes are ours, since the supplement does not print them."""
    options.one_of("shape", shape, _RULE_SHAPES)
    options.whole("p", p, 5)
    return _park_normal(n, p, delta, lambda X: _RULE_SHAPES[shape](X[:, 0], X[:, 1], xi), (0, 1))


@functools.cache
def weak_modifiers(n: int, p: int) -> Design:
    """Park's S.5.4: thirty small logistic modifiers of alternating sign."""
    options.whole("p", p, 30)
    signs = np.float32(-1) ** np.arange(1, 31, dtype=np.float32)
    return _park_normal(n, p, 1, lambda X: (jax.nn.sigmoid(5 * X[:, :30]) * signs).sum(axis=1), tuple(range(30)))


@functools.cache
def outliers(n: int, p: int = 10, share: float = 0.15, noise: str = "normal", additive: bool = True) -> Design:
    """Li's Simulation S, or Simulation 1 with ``additive=False``: confounded, and a ``share`` of errors are wild."""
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
        return jnp.where(replaced, scale * draw(wild, treatment.shape, jnp.float32), _unit_noise(calm, X, treatment))

    return Design(
        n,
        covariates=lambda key, n: jax.random.normal(key, (n, p), jnp.float32),
        effect=effect,
        main_effect=lambda X: 100 + 4 * X[:, 0] + X[:, 1] - 3 * X[:, 2],
        propensity=lambda X: jax.nn.sigmoid(X[:, 0] - X[:, 1]),
        noise=errors,
        modifiers=(0, 1, 2, 3, 4),
    )
