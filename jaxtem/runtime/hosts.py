"""Sharing work between the processes of a ``jax.distributed`` job, which all make the same calls."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import jax
import numpy as np

from . import lanes, memory

Result = TypeVar("Result")

_sharing: ContextVar[bool] = ContextVar("sharing", default=False)


def count() -> int:
    """How many processes share new work. Work inside one process's share, or inside a lane, is its own."""
    return 1 if _sharing.get() or lanes.inside() else jax.process_count()


@contextmanager
def _own_share() -> Iterator[None]:
    token = _sharing.set(True)
    try:
        yield
    finally:
        _sharing.reset(token)


def share(function: Callable[[int, int], Result], size: int, hosts: int) -> list[Result]:
    """Run ``function(start, stop)`` on this host's part of ``range(size)``, and return every host's result.

    An error on one host is raised on all, so that none waits for ever.
    """
    if hosts == 1:
        return [function(0, size)]
    from jax.experimental.multihost_utils import process_allgather

    try:
        with _own_share():
            outcome: Result | Exception = mine(function, size, hosts)
    except Exception as error:
        outcome = error
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    longest = int(process_allgather(np.int32(message.size)).max())
    outcomes = [pickle.loads(part) for part in process_allgather(memory.pad(message, memory.bucket(longest, 4096, 1)))]
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def mine(function: Callable[[int, int], Result], size: int, hosts: int) -> Result:
    """``function(start, stop)`` on this host's part of ``range(size)``."""
    index = jax.process_index() if hosts > 1 else 0
    return function(size * index // hosts, size * (index + 1) // hosts)
