"""Model files: a zip of ``.npy`` arrays and one JSON document, with no pickle.

A fitted model is a tree of dataclasses. Their names and fields are the format, so changing one needs a new
``VERSION`` and a migration in ``read``; the stored test models fail until it is there.
"""

import dataclasses
import io
import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

FORMAT, VERSION = "jaxtem", 1
_DOCUMENT = "model.json"


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("jaxtem.")


def refuse_foreign(params: dict[str, Any]) -> None:
    for name, value in params.items():
        if _is_ours(value) and isinstance(value, BaseEstimator):
            refuse_foreign(value.get_params(deep=False))
        elif hasattr(value, "fit"):
            raise TypeError(
                f"{name}={type(value).__name__}() is not jaxtem's own, so this model cannot be saved without pickle. "
                "Use joblib.dump, whose file also holds the training rows."
            )


class _Encoder:
    """Turns a tree into JSON, with its arrays set aside. An object that appears twice is written once."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._seen: dict[int, tuple[int, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, pd.RangeIndex | range):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, pd.Index):
            return {"index": self(value.tolist())}
        if isinstance(value, np.ndarray) and value.dtype != object:
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, list | set | np.ndarray | pd.Series):
            return [self(each) for each in value]
        if isinstance(value, tuple):
            return {"tuple": [self(each) for each in value]}
        if isinstance(value, dict):
            return {"dict": [[self(key), self(each)] for key, each in value.items()]}
        if not _is_ours(value):
            raise TypeError(f"A {type(value).__name__} ({value!r}) cannot be saved. Convert it to text or a number.")
        if id(value) in self._seen:
            return {"same": self._seen[id(value)][0]}
        self._seen[id(value)] = number, _ = len(self._seen), value
        if isinstance(value, BaseEstimator):
            fields = value.get_params(deep=False)
        else:
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"object": [type(value).__name__, number, {name: self(each) for name, each in fields.items()}]}


def write(path: str | os.PathLike, estimator: type, params: dict[str, Any], state: Any) -> None:
    """The file appears whole or not at all, so a failed save leaves an older one as it was."""
    encode, path = _Encoder(), Path(path).resolve()
    document = {"format": FORMAT, "version": VERSION, "estimator": estimator.__name__}
    document |= {"params": encode(params), "state": encode(state)}
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_DOCUMENT, json.dumps(document))
                for number, array in enumerate(encode.arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _decode(node: Any, archive: zipfile.ZipFile, classes: dict[str, type], seen: dict[int, Any]) -> Any:
    def decode(each: Any) -> Any:
        return _decode(each, archive, classes, seen)

    match node:
        case list():
            return [decode(each) for each in node]
        case {"float": text}:
            return float(text)
        case {"range": limits}:
            return pd.RangeIndex(*limits)
        case {"index": labels}:
            return pd.Index(decode(labels), tupleize_cols=False)
        case {"array": number}:
            return np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
        case {"tuple": items}:
            return tuple(decode(items))
        case {"dict": pairs}:
            return dict(decode(pairs))
        case {"same": number}:
            return seen[number]
        case {"object": [name, number, fields]}:
            seen[number] = classes[name](**{field: decode(each) for field, each in fields.items()})
            return seen[number]
        case dict():
            raise KeyError(node)
    return node


def read(path: str | os.PathLike, classes: dict[str, type]) -> Any:
    """The fitted estimator in a file. Only ``classes`` can be built from it."""
    name, foreign = os.fspath(path), "is not a jaxtem model file. A file from joblib or pickle needs that library."
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(f"{name!r} {foreign}")
        try:
            with zipfile.ZipFile(file) as archive:
                document = json.loads(archive.read(_DOCUMENT)) if _DOCUMENT in archive.namelist() else None
                if not isinstance(document, dict) or document.get("format") != FORMAT:
                    problem = foreign
                elif document["version"] > VERSION:
                    problem = (
                        f"is from a newer jaxtem: its format is {document['version']}, not {VERSION}. Upgrade jaxtem."
                    )
                else:
                    params, state = _decode([document["params"], document["state"]], archive, classes, {})
                    return classes[document["estimator"]](**params)._adopt(*state)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            RuntimeError,
            KeyError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(
                f"{name!r} is damaged ({error}). Restore it from a copy, or save the model again."
            ) from error
    raise ValueError(f"{name!r} {problem}")
