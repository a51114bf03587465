"""A thread map for host loops: over tiles, over runs of rows, and over fits that hold users' own Python."""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import jax
import psutil

from . import limits, memory, progress
from .blas import serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

# Queueing a bounded number of items keeps the futures' memory flat however many there are.
MOST_QUEUED = 1024
# After Ctrl-C, an item that is deep in compiled code for longer than these seconds is left to end by itself.
PATIENCE = 0.5

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


@contextmanager
def working(show: bool | str = False) -> Iterator[None]:
    """The setting of a public call. Only the outermost loop shows progress."""
    token = progress.wanted.set(show if not inside() else False)
    try:
        with serial_blas:
            yield
    finally:
        progress.wanted.reset(token)


def inside() -> bool:
    """Whether this thread is running an item."""
    return _cancelled.get() is not None


def stop_if_cancelled() -> None:
    """End this thread's item if another has failed, or the user has pressed Ctrl-C."""
    if (event := _cancelled.get()) is not None and event.is_set():
        raise CancelledError


@functools.cache
def cores() -> int:
    """How many cores this process may keep busy."""
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    return math.ceil(min(allowed, limits.core_quota()))


def for_tiles(small: bool) -> dict[str, Any]:
    """How to ``run`` tiles. An accelerator takes a few at a time, so that copies overlap with computing."""
    return {"width": 1 if small else cores() if memory.on_cpu() else 3 * jax.local_device_count()}


def run(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    width: int = 256,
    label: str | None = None,
) -> list[Result]:
    """``[function(item) for item in items]``, with at most ``width`` items in flight and one for each core.

    With several devices, the items take them in turn.
    """
    results: list[Result] = []
    with progress.bar(len(items), label) as meter:
        if inside() or min(width, len(items)) <= 1:
            for item in items:
                stop_if_cancelled()
                results.append(function(item))
                meter.update()
            return results

        cancelled, devices = threading.Event(), jax.local_devices()

        def work(index: int) -> Result:
            _cancelled.set(cancelled)
            progress.wanted.set(False)
            stop_if_cancelled()
            with jax.default_device(devices[index % len(devices)]) if len(devices) > 1 else nullcontext():
                return function(items[index])

        pool, futures, patience = ThreadPoolExecutor(min(width, max(cores(), len(devices)))), [], None
        try:
            for start in range(0, len(items), MOST_QUEUED):
                queued = range(start, min(start + MOST_QUEUED, len(items)))
                futures = [pool.submit(copy_context().run, work, index) for index in queued]
                for future in futures:
                    results.append(future.result())
                    meter.update()
        except KeyboardInterrupt:
            patience = PATIENCE
            raise
        finally:
            cancelled.set()
            pool.shutdown(wait=False)
            wait(futures, patience)
    return results
