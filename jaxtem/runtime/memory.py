"""The one place that decides sizes: padding buckets, column tiles, row chunks, lanes and caches."""

import math
from typing import Any

import jax
import numpy as np
import psutil

from . import limits

FLOAT = 4
# On a CPU a slice's basis should stay near the cache; an accelerator wants few, large ones.
CPU_SLICE_BYTES, CPU_TILE_BYTES, ACCELERATOR_TILE_BYTES = 2**20, 2**25, 2**31
# What may be kept between passes on a CPU, where rebuilding a tile costs little more than reading it.
CPU_CACHE_BYTES = 2**29
CHUNK_BYTES = 2**26
# NumPy gets through a design of this many values in a small part of the time that XLA would take to compile for it.
SMALL_DESIGN = 2**21


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def host_bytes() -> int:
    """Memory that NumPy arrays may still take."""
    return int(min(psutil.virtual_memory().available, limits.memory_left()))


def device_bytes() -> int:
    """Memory that compiled code may still take on one device. On a CPU that is the host's."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats else host_bytes()


def require(size: float, what: str, remedy: str, *, on_device: bool = False) -> None:
    """Refuse work that cannot fit, before allocating it."""
    if size > CHUNK_BYTES and size > (free := device_bytes() if on_device else host_bytes()):
        raise ValueError(f"{what} needs {size / 1e9:.1f} GB and {free / 1e9:.1f} GB is free. {remedy}")


def bucket(size: int, least: int = 64, steps: int = 4) -> int:
    """Round up to one of ``steps`` sizes in each doubling, so that nearby sizes share compiled code."""
    size = int(size)
    grain = max(2 ** (max(size - 1, 1).bit_length() - 1) // steps, 1)
    return max(-(-size // grain) * grain, least)


def lane_count(lanes: int, width: int = 8) -> int:
    """Round up to the vector width: a CPU multiplies by 16 lanes faster than by 11."""
    return -(-lanes // width) * width if lanes > 1 else 1


def aligned(shape: Any, dtype: Any = np.float32, new: Any = np.zeros) -> np.ndarray:
    """A ``new`` array that starts on a 64-byte boundary, which JAX on a CPU can use without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = new(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def recycle() -> None:
    """Let tiles reuse each other's memory, whose fresh pages would cost a third as much as the work on them.

    glibc hands a freed block back to the system unless it has seen a larger one freed, of up to 32 MB.
    """
    np.empty(31 * 2**20, np.uint8)


def pad(array: np.ndarray, size: int, axis: int = 0, value: float = 0, dtype: type | None = None) -> np.ndarray:
    """A contiguous copy of ``array``, lengthened to ``size`` along ``axis``."""
    shape = list(array.shape)
    shape[axis] = size
    padded = aligned(shape, dtype or array.dtype)
    lengthwise = padded.swapaxes(0, axis)
    lengthwise[: array.shape[axis]] = array.swapaxes(0, axis)
    if value:
        lengthwise[array.shape[axis] :] = value
    return padded


def tile_shape(rows: int, width: int) -> tuple[int, int]:
    """The most slices in a tile, and covariates in a slice, when each covariate expands to ``width`` columns."""
    column = rows * width * FLOAT
    require(6 * column, "One covariate's block", "Lower df, or use fewer rows, arms or factor levels.", on_device=True)
    if not on_cpu():
        return 1, bucket(min(ACCELERATOR_TILE_BYTES, device_bytes() // 32) // column // 2 + 1, least=1, steps=1)
    # Tall tiles still take several columns, or every product would be bound by reading its other operand.
    size = max(CPU_SLICE_BYTES // column, min(16, CHUNK_BYTES // column), 1)
    return max(CPU_TILE_BYTES // (size * column), 1), size


def slice_columns(rows: int, width: int) -> int:
    """How many covariates to expand at once inside a compiled function, when each takes ``width`` columns."""
    return max((CPU_SLICE_BYTES if on_cpu() else CHUNK_BYTES) // (rows * width * FLOAT), 1)


def cache_bytes() -> int:
    """How much of the expanded design may stay on the device between passes."""
    return min(CPU_CACHE_BYTES, device_bytes() // 4) if on_cpu() else device_bytes() // 2


def chunk_rows(width: int) -> int:
    """How many rows of ``width`` floats to handle at once."""
    return max(CHUNK_BYTES // (FLOAT * max(width, 1)), 1)


def cached_rows(count: int, width: int) -> list[slice]:
    """Runs of rows short enough that NumPy's temporaries for ``width`` floats each stay in the cache."""
    size = max(2 * CPU_SLICE_BYTES // (FLOAT * max(width, 1)), 64)
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def lanes_that_fit(lane_bytes: float, most: int = 256) -> int:
    """How many lanes may be in flight together."""
    return int(np.clip(min(host_bytes(), device_bytes()) // (4 * max(lane_bytes, 1)), 1, most))


def fits_in_flight(rows: int, columns: int) -> int:
    """How many whole fits may run together. Each holds its bases, bootstrap draws and a smoother's design."""
    return lanes_that_fit(FLOAT * rows * (16 * columns + 2048))
