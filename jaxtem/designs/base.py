"""The two kinds of design: one in JAX and one in NumPy."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.stages import Stage
from ..sampling import generator
from ..study import options
from ..study.survival import Survival


@dataclass(frozen=True, eq=False)
class Sample:
    """One data set. ``effect`` is each row's true effect: shape (n,), or (n, arms - 1) against the first arm."""

    X: Any
    y: np.ndarray | Survival
    treatment: np.ndarray
    effect: np.ndarray


def unit_noise(key: jax.Array, X: jax.Array, treatment: jax.Array) -> jax.Array:
    return jax.random.normal(key, treatment.shape, jnp.float32)


def seed_words(seed: int) -> np.ndarray:
    return generator(seed, "design").integers(2**32, size=2, dtype=np.uint32)


def draw_arrays(words: jax.Array, *, design: "Design", n: int) -> tuple[jax.Array, ...]:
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


_draw_stage = Stage(draw_arrays)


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
    noise: Callable = unit_noise
    modifiers: tuple | None = None

    def __post_init__(self) -> None:
        options.whole("n", self.n, 1)

    def sample(self, seed: int = 0, n: int | None = None) -> Sample:
        """The data set of this seed, with ``n`` rows if given."""
        options.whole("seed", seed, 0)
        return Sample(*_draw_stage(seed_words(seed), design=self, n=n or self.n))


@dataclass(frozen=True, eq=False)
class Sampler:
    """A design in NumPy: ``draw(rng, n)`` gives ``(X, y, treatment, effect)``, in any form that ``fit`` takes."""

    n: int
    draw: Callable
    _: KW_ONLY
    modifiers: tuple | None = None

    def sample(self, seed: int = 0, n: int | None = None) -> Sample:
        """The data set of this seed, with ``n`` rows if given."""
        options.whole("seed", seed, 0)
        drawn = self.draw(generator(seed, "design"), n or self.n)
        X, y, *vectors = vars(drawn).values() if isinstance(drawn, Sample) else drawn
        return Sample(X, y if isinstance(y, Survival) else np.asarray(y), *map(np.asarray, vectors))
