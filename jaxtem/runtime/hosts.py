"""Sharing work between the processes of a ``jax.distributed`` job, which all make the same calls."""

import itertools
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import numpy as np

from . import lanes, memory
from .stages import own_settings

Result = TypeVar("Result")

_sharing: ContextVar[bool] = ContextVar("sharing", default=False)
# Every process makes the same calls, so each counts the same meetings.
_meetings = itertools.count()
POLL_MILLISECONDS = 1000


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


def _wait_for_all(hosts: int) -> None:
    """Return when every host has come this far, however long that takes. A collective would time out.

    JAX's coordination service ends the job if a host dies, and short waits leave room for Ctrl-C.
    """
    from jax._src.distributed import global_state

    client: Any = global_state.client
    meeting = f"jaxtem/{next(_meetings)}"
    client.key_value_set(f"{meeting}/{jax.process_index()}", "here")
    absent = list(range(hosts))
    while absent:
        try:
            client.blocking_key_value_get(f"{meeting}/{absent[-1]}", POLL_MILLISECONDS)
            absent.pop()
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise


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
    _wait_for_all(hosts)
    with own_settings():
        longest = int(process_allgather(np.int32(message.size)).max())
        parts = process_allgather(memory.pad(message, memory.bucket(longest, 4096, 1)))
    outcomes = [pickle.loads(part) for part in parts]
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def mine(function: Callable[[int, int], Result], size: int, hosts: int) -> Result:
    """``function(start, stop)`` on this host's part of ``range(size)``."""
    index = jax.process_index() if hosts > 1 else 0
    return function(size * index // hosts, size * (index + 1) // hosts)
