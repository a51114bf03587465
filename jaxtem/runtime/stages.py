"""The one place that decides whether a pure function runs on NumPy arrays or compiled, and how it is compiled."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import numpy as np

from ..kernels.arrays import namespace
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
        # Where the processor has vectors this wide, LLVM does not use them unless asked.
        "xla_cpu_prefer_vector_width": 512,
    },
}
# These two shorten compilation, but make scatters and long elementwise chains several times slower.
_HASTY = ("xla_backend_optimization_level", "xla_cpu_use_fusion_emitters")


@contextmanager
def own_settings() -> Iterator[None]:
    """The JAX settings that the kernels are written for. They hold in this thread alone, so the user's stay."""
    with (
        # TF32 products cost the solvers forty times the iterations.
        jax.default_matmul_precision("highest"),
        jax.enable_x64(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
    ):
        yield


@functools.cache
def _known_options() -> dict[str, Any]:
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


def compiler_options(thorough: bool) -> dict[str, Any]:
    """For the outermost ``jit``, since a nested one takes none. ``thorough`` asks for all of XLA's optimisation."""
    return {name: value for name, value in _known_options().items() if not (thorough and name in _HASTY)}


# Bounded, because each of a user's designs is a static argument.
@functools.lru_cache(maxsize=512)
def _compiled(function: Callable, static: tuple, thorough: bool, donated: tuple[int, ...]) -> Callable:
    bound = functools.partial(function, **dict(static))
    jitted = jax.jit(bound, donate_argnums=donated, compiler_options=compiler_options(thorough))
    seen, lock = set(), threading.Lock()

    def call(*arrays: Any) -> Any:
        shapes = tuple(np.shape(leaf) for leaf in jax.tree.leaves(arrays))
        # Threads that reach a new shape together would each compile it. Here the others wait for the first.
        with nullcontext() if shapes in seen else lock, own_settings():
            result = jitted(*arrays)
        seen.add(shapes)
        return result

    return call


def to_host(arrays: Any) -> Any:
    """A tree of arrays, as NumPy's."""
    with jax.transfer_guard("allow"):
        # Unlike the conversion, this wait heeds Ctrl-C.
        return jax.tree.map(np.asarray, jax.block_until_ready(arrays))


def resident(arrays: Any) -> Any:
    """Put arrays that many calls will read on the device."""
    with own_settings():
        return jax.device_put(arrays)


class Stage:
    """A pure function that is always compiled. Positional arguments are trees of arrays; keywords are static.

    Results come back as NumPy arrays, unless they are to ``stay`` on the device for a later stage. A stage that
    ``updates`` its first argument reuses that argument's memory.
    """

    def __init__(self, kernel: Callable, *, stay: bool = False, thorough: bool = False, updates: bool = False) -> None:
        self.kernel, self.thorough, self._stay, self._donated = kernel, thorough, stay, (0,) * updates

    def __call__(self, *arrays: Any, **static: Any) -> Any:
        lanes.stop_if_cancelled()
        result = _compiled(self.kernel, tuple(static.items()), self.thorough, self._donated)(*arrays)
        return result if self._stay else to_host(result)

    def over_lanes(self, stacks: Any, *shared: Any, **static: Any) -> Any:
        """The stacked results for each slice of ``stacks``. In an eager function, each core takes a slice at a time."""
        if namespace(stacks, shared) is not np:
            return jax.vmap(lambda lane: self.kernel(lane, *shared, **static))(stacks)
        leaves, structure = jax.tree.flatten(stacks)
        slices = [jax.tree.unflatten(structure, lane) for lane in zip(*leaves, strict=True)]
        results = lanes.run(lambda lane: self(lane, *shared, **static), slices)
        return jax.tree.map(lambda *parts: np.stack(parts), *results)


def on_host(size: int) -> bool:
    """Whether ``run`` would use NumPy for a function of this ``size``. Only compiled code needs padded arrays."""
    return size <= memory.SMALL_DESIGN


def run(function: Callable, *arrays: Any, size: int = 0, **static: Any) -> Any:
    """``function(*arrays, **static)`` for a single fit, with NumPy results. ``static`` must be hashable.

    ``size`` is the number of values that the function works on; it is compiled when they repay that. Leave it out
    for a whole recipe, which takes far longer to compile than to run once. Any ``Stage`` within it is still compiled.
    Compiled code is in single precision, and NumPy keeps the types that it is given.
    """
    if not on_host(size):
        return Stage(function)(*arrays, **static)
    lanes.stop_if_cancelled()
    # Compiled code computes both sides of a ``where`` in silence, so the same code must here.
    with np.errstate(all="ignore"):
        return function(*arrays, **static)


def by_row_tiles(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, most: int = 2**14) -> np.ndarray:
    """Apply a row-wise function in tiles of only two heights, so that no row count compiles anything new."""
    height = min(1024 if len(rows) <= 4096 else most, most)

    def tile(start: int) -> np.ndarray:
        return function(memory.pad(rows[start : start + height], height))

    return np.concatenate(lanes.run(tile, range(0, max(len(rows), 1), height)))[: len(rows)]
