"""Checks of option values."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from .messages import plain, some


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
