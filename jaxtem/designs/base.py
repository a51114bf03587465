"""The three kinds of design: one in JAX, one in NumPy, and an effect planted in a real table."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ..runtime.stages import Stage
from ..sampling import generator
from ..study import frames, options


@dataclass(frozen=True, eq=False)
class Sample:
    """One data set. ``effect`` is each row's true effect: shape (n,), or (n, arms - 1) against the first arm."""

    X: Any
    y: np.ndarray
    treatment: np.ndarray
    effect: np.ndarray


def unit_noise(key: jax.Array, X: jax.Array, treatment: jax.Array) -> jax.Array:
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
    noise: Callable = unit_noise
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
    table = table if isinstance(table, pd.DataFrame) else np.asarray(table)
    for name, function in {"effect": effect, "main_effect": main_effect}.items():
        if function and (count := np.count_nonzero(~np.isfinite(np.asarray(function(table), float)))):
            raise ValueError(f"{name} is missing or infinite for {count} rows of the table. Fill or drop their gaps.")

    def draw(rng: np.random.Generator, n: int) -> tuple:
        rows = rng.integers(len(table), size=n)
        X = table.iloc[rows].reset_index(drop=True) if isinstance(table, pd.DataFrame) else table[rows]
        treatment, tau = rng.binomial(1, share, n), np.broadcast_to(np.asarray(effect(X), float), n)
        main = np.asarray(main_effect(X), float) if main_effect else 0
        return X, main + (treatment - 0.5) * tau + noise * rng.normal(size=n), treatment, tau

    return Sampler(n, draw, modifiers=modifiers)
