"""BLAS on one thread while any call runs. Its idle threads spin and starve XLA's, and their count changes rounding."""

import functools
import threading

from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> list:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        # Newer threadpoolctl obeys only the first thread to ask, but the last call to leave may be on another.
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(count)
        release(force=True)


class _SerialBlas:
    """The limit is process-wide, so the first call to enter sets it and the last to leave lifts it."""

    def __init__(self) -> None:
        self._users, self._lock = 0, threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = [library.num_threads for library in _libraries()]
                _set_threads([1] * len(self._before))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                _set_threads(self._before)


serial_blas = _SerialBlas()
