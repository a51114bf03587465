"""A pure function mapped over a batch: in turn on a CPU core, at once on an accelerator, and split between devices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Bool

from ..kernels.arrays import Array
from . import lanes, memory
from .stages import compiler_options, own_settings

# For each device. On a CPU a batch only spares the host, and Ctrl-C must wait for its end.
CPU_BATCH, ACCELERATOR_BATCH = 8, 256
# A batch may take this much of an accelerator, and no more than half of what is free.
BATCH_BYTES = 20e9


def _in_turn(function: Callable, items: Any, live: Bool[Array, "item"]) -> Any:
    """Batching would make every loop wait for the slowest item, and a CPU gains nothing by it."""
    function = jax.jit(function)

    def one(item: Any, is_live: Array) -> Any:
        blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(function, item))
        return lax.cond(is_live, function, lambda _: blank, item)

    return lax.map(lambda each: one(*each), (items, live))


def at_once(function: Callable, items: Any, live: Bool[Array, "item"]) -> Any:
    """An item that is not live takes the place of one that is, since bad data could hold up the others' loops."""
    stand_in = jnp.where(live, jnp.arange(len(live)), live.argmax())
    return jax.vmap(function)(jax.tree.map(lambda leaf: leaf[stand_in], items))


class Batched(NamedTuple):
    """``function(item, **static)`` for each of ``size`` items. The results of those that are not live mean nothing."""

    function: Callable
    static: tuple[tuple[str, Any], ...]
    size: int

    def compile(self, item: Any) -> jax.stages.Compiled:
        """For items like this one: a tree of anything with shapes and types."""
        leaves, structure = jax.tree.flatten(item)
        shapes = tuple(jax.ShapeDtypeStruct((self.size, *leaf.shape), leaf.dtype) for leaf in leaves)
        return _compiled(self, structure, shapes)


@functools.lru_cache(maxsize=64)
def _compiled(batched: Batched, structure: Any, shapes: tuple) -> jax.stages.Compiled:
    function = functools.partial(batched.function, **dict(batched.static))
    mapped: Any = functools.partial(_in_turn if memory.on_cpu() else at_once, function)
    if len(devices := jax.local_devices()) > 1:
        mesh, split = Mesh(np.array(devices), ("item",)), PartitionSpec("item")
        mapped = jax.shard_map(mapped, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
        placed = jax.NamedSharding(mesh, split)
        mapped = jax.jit(mapped, in_shardings=placed, out_shardings=placed)
    else:
        mapped = jax.jit(mapped)
    with own_settings():
        lowered = mapped.lower(jax.tree.unflatten(structure, shapes), jax.ShapeDtypeStruct((batched.size,), bool))
        return lowered.compile(compiler_options(thorough=False))


def first_size(most: int | None) -> int:
    """A batch of no more than ``most`` items, but at least one for each device."""
    devices, each = jax.local_device_count(), CPU_BATCH if memory.on_cpu() else ACCELERATOR_BATCH
    return devices * (each if most is None else min(max(most // devices, 1), each))


def bytes_taken(program: jax.stages.Compiled) -> int:
    """On each device."""
    taken: Any = program.memory_analysis()
    return taken.temp_size_in_bytes + taken.argument_size_in_bytes + taken.output_size_in_bytes


def fitting(size: int, taken: float, budget: float) -> int:
    """The largest of ``size``, its half, its quarter and so on, whose share of ``taken`` bytes is within budget."""
    while size > 1 and taken > budget:
        size, taken = size // 2, taken * (size // 2) / size
    return size


def within_memory(batched: Batched, item: Any) -> Batched:
    """With a batch that the compiler says will fit."""
    if memory.on_cpu():
        return batched
    devices, budget = jax.local_device_count(), min(BATCH_BYTES, memory.device_bytes() / 2)
    return batched._replace(size=devices * fitting(batched.size // devices, bytes_taken(batched.compile(item)), budget))


def in_flight(program: jax.stages.Compiled) -> int:
    """How many batches to run together. A program that is split between devices keeps them all busy."""
    if not memory.on_cpu():
        return 1
    return memory.lanes_that_fit(bytes_taken(program), -(-lanes.cores() // jax.local_device_count()))
