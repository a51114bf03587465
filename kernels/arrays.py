"""What lets one kernel run both under ``jit`` and on NumPy arrays too small to repay compilation."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
import scipy.linalg
from jax import lax

# Kernels get tracers under jit and NumPy arrays from the host, and no static type covers both.
Array: TypeAlias = Any


def _on_host(arrays: tuple) -> bool:
    return isinstance(arrays[0], np.ndarray | np.generic)


def repeat(count: Any, step: Callable[[Any, tuple], tuple], state: tuple) -> tuple:
    """``state = step(index, state)``, ``count`` times."""
    if not _on_host(state):
        return lax.fori_loop(0, count, step, state)
    for index in range(count):
        state = step(index, state)
    return state


def in_turn(function: Callable[[tuple], Any], stacks: tuple) -> Any:
    """The stacked results of ``function`` on each slice of ``stacks``, one slice at a time."""
    if not _on_host(stacks):
        return lax.map(function, stacks)
    return jax.tree.map(lambda *parts: np.stack(parts), *map(function, zip(*stacks, strict=True)))


def linalg(matrix: Array) -> Any:
    """SciPy's factorisations, or JAX's, which have the same signatures."""
    return scipy.linalg if _on_host((matrix,)) else jax.scipy.linalg
