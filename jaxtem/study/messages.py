"""How errors and warnings quote values, and how warnings reach the user."""

import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice, takewhile
from typing import Any

import numpy as np

_held: ContextVar[list | None] = ContextVar("held", default=None)


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that it holds, and bytes as text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def some(values: Iterable, most: int = 5) -> str:
    """The first few values, for a message."""
    first = [repr(plain(value)) for value in islice(values, most + 1)]
    return ", ".join(first[:most] + ["..."] * (len(first) > most))


@contextmanager
def held_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Collect this thread's own warnings instead of raising them."""
    held: list = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep the cause lies."""
    if (held := _held.get()) is not None:
        return held.append((message, category))
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    warnings.warn(
        message, category, stacklevel=1 + len(list(takewhile(lambda name: name.startswith("jaxtem."), modules)))
    )
