"""Stages: the only place where kernels are compiled and where arrays cross between NumPy and JAX."""

import functools
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from . import lanes, memory

_TUNING: dict[str, dict[str, Any]] = {
    # Autotuning and Triton take tens of seconds to compile products that cuBLAS already does well.
    "gpu": {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0},
    "cpu": {
        # Higher levels unroll small reductions whole, and then take up to ten seconds to compile one stage.
        "xla_backend_optimization_level": 1,
        # Left to fuse reductions as well, the library calls cost more to enter than small reductions take.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        # The older emitters compile in half the time.
        "xla_cpu_use_fusion_emitters": False,
    },
}
# These two shorten compilation, but make scatters and long elementwise chains several times slower.
_HASTY = ("xla_backend_optimization_level", "xla_cpu_use_fusion_emitters")


@functools.cache
def _compiler_options() -> dict[str, Any]:
    """XLA's options come and go between releases, and an unknown one is an error. None changes a result."""
    options, identity = dict(_TUNING.get(jax.default_backend(), {})), jax.jit(lambda x: x).lower(np.float32(0))
    while options:
        try:
            identity.compile(options)
            break
        except jax.errors.JaxRuntimeError as error:
            if not (unknown := [name for name in options if name in str(error)]):
                raise
            del options[unknown[0]]
    return options


def _compiling_once(function: Callable) -> Callable:
    """Threads that reach a new shape together would each compile it. Here the others wait for the first."""
    seen, lock = set(), threading.Lock()

    def call(*args: Any) -> Any:
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(args))
        with nullcontext() if shapes in seen else lock:
            result = function(*args)
        seen.add(shapes)
        return result

    return call


# Bounded, because each of a user's designs is a static argument.
@functools.lru_cache(maxsize=512)
def _compiled(stage: "Stage", static: tuple, structure: Any = None, axes: tuple | None = None) -> Callable:
    """The jitted kernel; with ``axes``, over flat arguments whose lanes are spread across this host's devices."""

    @functools.wraps(stage.kernel)
    def one(*args: Any) -> Any:
        # TF32 products cost the solvers forty times the iterations.
        with jax.default_matmul_precision("highest"):
            return stage.kernel(*args, **dict(static))

    options = {name: value for name, value in _compiler_options().items() if not (stage.thorough and name in _HASTY)}
    if axes is None:
        return _compiling_once(jax.jit(one, compiler_options=options))
    many = jax.shard_map(
        jax.vmap(lambda *leaves: one(*jax.tree.unflatten(structure, leaves)), axes),
        mesh=Mesh(np.array(jax.local_devices()), ("lane",)),
        in_specs=tuple(PartitionSpec() if axis is None else PartitionSpec("lane") for axis in axes),
        out_specs=PartitionSpec("lane"),
        check_vma=False,
    )
    return jax.jit(many, compiler_options=options)


def _stacked(stage: "Stage", static: tuple, calls: list[tuple]) -> list:
    """Run the calls as lanes. An argument that is the same object in every call is not copied."""
    structure = jax.tree.structure(calls[0])
    columns = list(zip(*map(jax.tree.leaves, calls), strict=True))
    shared = [all(leaf is column[0] for leaf in column) for column in columns]
    shared[-1] &= not all(shared)
    devices = jax.local_device_count()
    fitting = memory.lanes_that_fit(8 * sum(column[0].nbytes for column in columns), most=1024)
    width = devices * memory.bucket(-(-min(len(calls), fitting) // devices), least=1, steps=1)
    function = _compiled(stage, static, structure, tuple(None if same else 0 for same in shared))
    results = []
    for start in range(0, len(calls), width):
        picks = np.arange(start, start + width).clip(max=len(calls) - 1)
        leaves = [c[0] if same else np.stack([c[k] for k in picks]) for c, same in zip(columns, shared, strict=True)]
        outputs, tree = jax.tree.flatten(jax.device_get(function(*leaves)))
        results += [
            jax.tree.unflatten(tree, [out[k] for out in outputs]) for k in range(min(width, len(calls) - start))
        ]
    return results


def on_host(values: int, most_on_cpu: int = memory.SMALL_DESIGN) -> bool:
    """Whether a kernel should run in NumPy: its arrays are small, and no accelerator is batching lanes of it."""
    return values <= most_on_cpu if memory.on_cpu() else values <= memory.SMALL_DESIGN and not lanes.lockstep.get()


def resident(arrays: Any) -> Any:
    """Put arrays that many calls will read on the device, unless those calls will be stacked from the host."""
    return arrays if lanes.lockstep.get() or jax.local_device_count() > 1 else jax.device_put(arrays)


class Stage:
    """A kernel, compiled on first use. Positional arguments are arrays; keywords are static.

    Results come back as NumPy arrays, unless they are to ``stay`` on the device for a later stage.
    A ``thorough`` stage gets all of XLA's optimisation.
    """

    def __init__(self, kernel: Callable, *, stay: bool = False, thorough: bool = False) -> None:
        self.kernel, self.thorough, self._stay = kernel, thorough, stay

    def __call__(self, *args: Any, **static: Any) -> Any:
        lanes.stop_if_cancelled()
        if lanes.lockstep.get():
            return self.map([args], **static)[0]
        result = _compiled(self, tuple(static.items()))(*args)
        return result if self._stay else jax.tree.map(np.asarray, result)

    def map(self, calls: list[tuple], **static: Any) -> list:
        """One result for each tuple of arguments. All tuples have the same shapes."""
        lanes.stop_if_cancelled()
        batch = functools.partial(_stacked, self, tuple(static.items()))
        if (meeting := lanes.lockstep.get()) is None:
            return batch(calls) if lanes.batched() else lanes.run(lambda args: self(*args, **static), calls)
        leaves, structure = jax.tree.flatten(calls[0])
        return meeting.submit((*batch.args, structure, *((leaf.shape, leaf.dtype) for leaf in leaves)), batch, calls)


def by_row_tiles(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, most: int = 2**14) -> np.ndarray:
    """Apply a row-wise function in tiles of only two heights, so that no row count compiles anything new."""
    height = min(1024 if len(rows) <= 4096 else most, most)

    def tile(start: int) -> np.ndarray:
        return function(memory.pad(rows[start : start + height], height))

    return np.concatenate(lanes.run(tile, range(0, max(len(rows), 1), height), together=False))[: len(rows)]
