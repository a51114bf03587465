"""Model files: a zip of ``.npy`` arrays and one JSON document, with no pickle."""

import functools
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from .document import Decoder, Encoder
from .migration import VERSION, migrate

FORMAT = "jaxtem"
_DOCUMENT = "model.json"
_FOREIGN = "is not a jaxtem model file. A file from joblib or pickle needs that library."
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_DAMAGE_TO_DOCUMENT = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


def _unwritable(kind: type[OSError]) -> type[OSError]:
    """The system's own error, which is a ValueError too, as is every refusal of an argument."""
    return type(kind.__name__, (kind, ValueError), {"__module__": __name__, "__reduce__": lambda e: (kind, e.args)})


@contextmanager
def _replacing(given: str | os.PathLike) -> Iterator[IO[bytes]]:
    """A draft that takes the path's place once it is whole, so a failed save leaves an older file as it was."""
    path = Path(given).resolve()
    draft = path.parent / f".{FORMAT}-{uuid.uuid4().hex}"
    try:
        with open(draft, "xb") as file:
            try:
                if path.is_file():
                    # Renaming would replace a file that its owner has made read-only.
                    open(path, "ab").close()
                    draft.chmod(path.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
                file.close()
                os.replace(draft, path)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        problem = f"Cannot save the model ({error.strerror}). Choose another path"
        raise _unwritable(type(error))(error.errno, problem, os.fspath(given)) from None


def write(path: str | os.PathLike, estimator: type, options: dict[str, Any], parts: dict[str, Any]) -> None:
    encoder = Encoder()
    document = {"format": FORMAT, "version": VERSION} | encoder.document(estimator, options, parts)
    with _replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_DOCUMENT, json.dumps(document))
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                np.save(member, array, allow_pickle=False)


def _outline(archive: zipfile.ZipFile, number: int) -> np.ndarray:
    """An array of the right shape and type that takes no memory, from the header alone."""
    entry = archive.getinfo(f"{number}.npy")
    with archive.open(entry) as member:
        header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = header(member)
        outline, held = np.broadcast_to(np.zeros((), dtype), shape), entry.file_size - member.tell()
    if outline.nbytes != held:
        raise ValueError(f"{entry.filename} claims the shape {shape}, or {outline.nbytes:,} bytes, and holds {held:,}")
    return outline


def _array(archive: zipfile.ZipFile, number: int) -> np.ndarray:
    with archive.open(f"{number}.npy") as member:
        return npy.read_array(member, allow_pickle=False)


def _fitted(archive: zipfile.ZipFile, document: dict) -> Any:
    # A first pass on outlines checks every shape before any array is read.
    for fetch in (_outline, _array):
        estimator, parts = Decoder(functools.cache(functools.partial(fetch, archive))).model(document)
    return estimator._adopt(**parts)


def _too_large(archive: zipfile.ZipFile, max_bytes: int) -> str | None:
    if (size := sum(entry.file_size for entry in archive.infolist())) <= max_bytes:
        return None
    largest = max(archive.infolist(), key=lambda entry: entry.file_size)
    return (
        f"is too large: it unpacks to {size:,} bytes, {largest.file_size:,} of them in {largest.filename}, and the "
        f"limit is {max_bytes:,}. If you trust the file, raise max_bytes=."
    )


def read(path: str | os.PathLike, max_bytes: int) -> Any:
    """The fitted estimator in a file."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(f"{name!r} {_FOREIGN}")
        try:
            with zipfile.ZipFile(file) as archive:
                problem = _too_large(archive, max_bytes) if _DOCUMENT in archive.namelist() else _FOREIGN
                if problem is None:
                    match json.loads(archive.read(_DOCUMENT)):
                        case {"format": "jaxtem", "version": version} if version > VERSION:
                            problem = f"is from a newer jaxtem: its format is {version}, not {VERSION}. Upgrade jaxtem."
                        case {"format": "jaxtem"} as document:
                            return _fitted(archive, migrate(document))
        except _DAMAGE + _DAMAGE_TO_DOCUMENT as error:
            raise ValueError(
                f"{name!r} is damaged ({error}). Restore it from a copy, or save the model again."
            ) from error
    raise ValueError(f"{name!r} {problem or _FOREIGN}")
