"""Progress bars, for the calls that ask for them."""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

# progress="auto" shows a bar once work has lasted this long, and only on a terminal.
QUIET_SECONDS = 2.0

wanted: ContextVar[bool | str] = ContextVar("progress", default=False)


def bar(total: int | None, label: str | None) -> tqdm:
    """A progress bar, if the current call asked for one."""
    shown = wanted.get() if label else False
    if shown == "auto":
        return tqdm(total=total, desc=label, delay=QUIET_SECONDS, disable=None, leave=False)
    return tqdm(total=total, desc=label, disable=not shown, leave=False)


def watched(items: Any, label: str) -> Iterator:
    """Iterate, with a progress bar if there are several items."""
    with bar(len(items), label if len(items) > 1 else None) as meter:
        for item in items:
            yield item
            meter.update()
