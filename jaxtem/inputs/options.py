"""Checks of option values, and the phrases that messages share."""

import sys
import traceback
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice, takewhile
from numbers import Integral, Real
from typing import Any

import numpy as np

_held: ContextVar[list | None] = ContextVar("held", default=None)


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that it holds."""
    return value.item() if isinstance(value, np.generic) else value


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


def one_of(name: str, value: Any, valid: Collection, also: str = "") -> None:
    if not any(isinstance(plain(value), type(choice)) and value == choice for choice in valid):
        raise ValueError(f"{name}={value!r} is not valid. Use one of {some(valid, 99)}{also and f', or {also}'}.")


def whole(name: str, value: Any, least: int, most: float = np.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if np.isinf(most) else f"from {least} to {most}"
        raise ValueError(f"{name}={value!r} is not valid. Use a whole number {limits}.")


def between(name: str, value: Any, low: float, high: float, ends: str = "()") -> None:
    """Check a number against an interval, whose ``ends`` are brackets as in mathematics."""
    allowed = [limit for limit, end in zip((low, high), ends, strict=True) if end in "[]"]
    if isinstance(value, bool) or not isinstance(value, Real) or not (low < float(value) < high or value in allowed):
        raise ValueError(f"{name}={value!r} is not valid. Use a number in {ends[0]}{low}, {high}{ends[1]}.")


def check_run(random_state: Any, progress: Any) -> int:
    """Check the options that every entry point has, and return the seed. ``None`` draws a fresh one."""
    one_of("progress", progress, ("auto", True, False))
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    whole("random_state", random_state, 0)
    return int(random_state)
