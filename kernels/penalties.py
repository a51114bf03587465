"""Group penalties. SCAD and MCP are reweighted lassos, so each is given by its derivative in the block's norm."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from .arrays import Array

SCAD_GAMMA = 3.7
MCP_GAMMA = 3.0


class Penalty(NamedTuple):
    """A penalty on block norms, with the number of reweighted steps that follow the lasso's solution."""

    value: Callable[[Array, Array], Array]
    slope: Callable[[Array, Array], Array]
    steps: int


def soft_threshold(blocks: Float[Array, "width *group"], level: Float[Array, "*group"]) -> Float[Array, "width *group"]:
    """Shrink each block towards zero: ``max(1 - level / ||block||, 0) * block``."""
    length = jnp.linalg.norm(blocks, axis=0)
    return (1 - level / length.clip(min=1e-20)).clip(min=0) * blocks


def _tapered(start: float, end: float) -> Penalty:
    """The penalty whose slope is the level up to a norm of ``start`` levels, then falls to zero at ``end`` levels."""

    def slope(norm: Array, level: Array) -> Array:
        return jnp.clip((end * level - norm) / (end - start), 0, level)

    def value(norm: Array, level: Array) -> Array:
        tapering = jnp.clip(norm - start * level, 0, (end - start) * level)
        return level * (jnp.minimum(norm, start * level) + tapering) - tapering**2 / (2 * (end - start))

    return Penalty(value, slope, steps=3)


PENALTIES = {
    "lasso": Penalty(lambda norm, level: level * norm, lambda norm, level: level, steps=0),
    "scad": _tapered(1.0, SCAD_GAMMA),
    "mcp": _tapered(0.0, MCP_GAMMA),
}
