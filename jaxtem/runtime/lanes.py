"""Run one host function on many items: replicates, folds, resamples or tiles.

The function is written for one item. On a CPU each core takes an item at a time. On an accelerator, or with
several devices, a chunk of items advances in lockstep: each waits at its next stage until all have reached one,
and the calls that match run as the lanes of one batched call.
"""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import jax
import psutil

from . import memory, progress
from .blas import serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")
Batch = Callable[[list[tuple]], list]


_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
lockstep: ContextVar["Lockstep | None"] = ContextVar("lockstep", default=None)


class Lockstep:
    """The meeting point of a chunk's threads."""

    def __init__(self, members: int) -> None:
        self._members, self._lock = members, threading.Lock()
        self._waiting: list[tuple[Hashable, Batch, list[tuple], Future]] = []

    def submit(self, key: Hashable, batch: Batch, calls: list[tuple]) -> list:
        """Wait for the others, then get this thread's share of ``batch`` over all calls with the same key."""
        future: Future = Future()
        with self._lock:
            self._waiting.append((key, batch, calls, future))
            self._flush()
        return future.result()

    def leave(self) -> None:
        with self._lock:
            self._members -= 1
            self._flush()

    def _flush(self) -> None:
        if len(self._waiting) < self._members:
            return
        groups: dict[Hashable, list] = defaultdict(list)
        for key, *request in self._waiting:
            groups[key].append(request)
        self._waiting = []
        for group in groups.values():
            try:
                results = iter(group[0][0]([call for _, calls, _ in group for call in calls]))
                for _, calls, future in group:
                    future.set_result([next(results) for _ in calls])
            except Exception as error:
                for *_, future in group:
                    future.set_exception(error)


@contextmanager
def working(show: bool | str = False) -> Iterator[None]:
    """The setting of a public call. Only the outermost lanes show progress."""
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
    if (event := _cancelled.get()) is not None and event.is_set():
        raise CancelledError


def batched() -> bool:
    """Whether lanes are worth stacking. On one CPU device a lane for each core is faster."""
    return not memory.on_cpu() or jax.local_device_count() > 1


@functools.cache
def cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()


def for_tiles(small: bool) -> dict[str, Any]:
    """How to ``run`` tiles: one for each device in lockstep, or a few apart so that copies overlap with computing."""
    devices = jax.local_device_count()
    if small or devices > 1:
        return {"width": 1 if small else devices, "together": True}
    return {"width": cores() if memory.on_cpu() else 3, "together": False}


def run(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    width: int = 256,
    together: bool | None = None,
    label: str | None = None,
) -> list[Result]:
    """``[function(item) for item in items]`` with at most ``width`` items in flight."""
    results: list[Any] = []
    with progress.bar(len(items), label) as meter:
        if inside() or min(width, len(items)) <= 1:
            for item in items:
                stop_if_cancelled()
                results.append(function(item))
                meter.update()
            return results

        together = batched() if together is None else together
        cancelled = threading.Event()

        def work(item: Item, meeting: Lockstep | None) -> Result:
            _cancelled.set(cancelled)
            progress.wanted.set(False)
            lockstep.set(meeting)
            try:
                stop_if_cancelled()
                return function(item)
            finally:
                if meeting:
                    meeting.leave()

        # Queueing a bounded chunk keeps the futures' memory flat however many items there are.
        size = width if together else 1024
        with ThreadPoolExecutor(width if together else min(width, cores())) as pool:
            futures: list[Future] = []
            meeting = None
            try:
                for start in range(0, len(items), size):
                    chunk, futures = items[start : start + size], []
                    meeting = Lockstep(len(chunk)) if together else None
                    for item in chunk:
                        futures.append(pool.submit(copy_context().run, work, item, meeting))
                    for future in futures:
                        results.append(future.result())
                        meter.update()
            except BaseException:
                cancelled.set()
                # Items that never started must not be waited for.
                if meeting:
                    for _ in chunk[len(futures) :]:
                        meeting.leave()
                raise
    return results
