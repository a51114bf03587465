"""Reading a saved model."""

import os
from typing import Any

from .storage import archive
from .study import options


def load(path: str | os.PathLike, *, max_bytes: int = 2**30) -> Any:
    """The model that ``save`` wrote to ``path``, in this release or an earlier one. Nothing in the file is executed.

    A file that unpacks to more than ``max_bytes`` (1 GiB), or whose arrays' shapes disagree, is refused before any
    array is read.
    """
    options.whole("max_bytes", max_bytes, 1)
    return archive.read(path, max_bytes)
