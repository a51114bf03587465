"""The groups that a path chooses among, as trees of arrays that make their own blocks under ``jit``."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from ..kernels import basis as kernel
from ..kernels.arrays import Array, namespace
from ..runtime import memory
from ..task import Task

# The design has absorbed a direction of which it leaves less than ``kernel.RANK_TOLERANCE`` of this share.
ABSORBED = 1e-3
# No spline basis has more columns than this and one for gaps.
MANY_LEVELS = 32


class Blocks(NamedTuple):
    """Each group's columns, padded with zeros to one width."""

    values: Float[Array, "group width row"]
    transform: Float[Array, "group width basis*contrast"]
    """The map that made them from the group's basis times the multipliers."""

    @property
    def ranks(self) -> Int[Array, "group"]:
        return self.transform.any(axis=2).sum(axis=1)


def within(columns: Float[Array, "*column row"], task: Task) -> Float[Array, "*column row"]:
    """Less what the task's strata and clusters explain."""
    flat = task.design.within(columns.reshape(-1, columns.shape[-1]).T, task.weights[:, None])
    return flat.T.reshape(columns.shape)


def _discounts(
    transform: Array, gram: Array, rank: Float[Array, "group"], contrasts: int
) -> Float[Array, "group width"]:
    """Scales that make a level's effect cost at least what an average level's does, in a factor of many levels.

    An orthonormal block shrinks all directions alike, so a level with few rows, or with one arm, could take any size.
    """
    xp, levels = namespace(transform), rank[:, None] / contrasts + 1
    effects = transform.reshape(*transform.shape[:2], -1, contrasts)
    # About the levels' mean, so that it does not matter which one has no indicator.
    squares = (transform**2).sum(axis=2) - (effects.sum(axis=2) ** 2).sum(axis=2) / levels
    sizes = squares * (xp.trace(gram, axis1=1, axis2=2) / rank.clip(min=1))[:, None]
    return xp.where(levels > MANY_LEVELS + 2, sizes.clip(min=1) ** -0.5, 1)


def orthonormal(basis: Float[Array, "group width row"], task: Task) -> Blocks:
    """A centred basis times the multipliers, within the design, and orthonormal under the task's weights."""
    shares, raw = task.weights / task.weights.sum(), kernel.interact(basis, task.multipliers.T)
    columns = within(raw, task)
    gram = reference = (columns * shares) @ columns.swapaxes(1, 2)
    if task.design.strata is not None:
        reference = gram + ABSORBED * ((raw * raw) @ shares)[:, :, None]
    transform, rank = kernel.whitener(gram, reference)
    if basis.shape[1] > MANY_LEVELS:
        transform = transform * _discounts(transform, gram, rank, task.multipliers.shape[1])[:, :, None]
    return Blocks(transform @ columns, transform)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Splines:
    """Covariates: numbers on the unit scale, which get ``df`` splines, and factors' codes, which get indicators."""

    unit: Float[Array, "group row"]
    is_factor: Bool[Array, "group"]
    df: int = field(metadata={"static": True})
    missing: bool = field(default=False, metadata={"static": True})
    indicators: int = field(default=0, metadata={"static": True})
    """How many the widest factor needs."""

    @property
    def width(self) -> int:
        return max(self.df + self.missing, self.indicators)

    def take(self, rows: Int[Array, "row"]) -> "Splines":
        return replace(self, unit=self.unit[:, rows])

    def basis(self, weights: Float[Array, "row"] | None = None) -> Float[Array, "group width row"]:
        """Centred under ``weights``, which sum to one, if they are given."""

        def expand(indicators: int) -> Array:
            columns = kernel.Expansion(self.df, self.missing, indicators, weights is not None)(self.unit, weights)
            return jnp.pad(columns, ((0, 0), (0, self.width - columns.shape[1]), (0, 0)))

        return jnp.where(self.is_factor[:, None, None], expand(self.width), expand(0)) if self.indicators else expand(0)

    def blocks(self, task: Task) -> Blocks:
        count, shares = len(self.unit), task.weights / task.weights.sum()
        most = memory.slice_columns(len(shares), self.width * task.multipliers.shape[1])
        size = max(each for each in range(1, min(most, count) + 1) if count % each == 0)
        slices = jax.tree.map(lambda leaf: leaf.reshape(-1, size, *leaf.shape[1:]), self)
        blocks = lax.map(lambda piece: orthonormal(piece.basis(shares), task), slices)
        return jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), blocks)


class Given(NamedTuple):
    """Blocks that the caller has made, each scaled so that its coefficients' norm is the one to penalise."""

    made: Blocks

    def take(self, rows: Int[Array, "row"]) -> "Given":
        return Given(self.made._replace(values=self.made.values[..., rows]))

    def blocks(self, task: Task) -> Blocks:
        return self.made._replace(values=within(self.made.values, task))


Dictionary = Splines | Given
