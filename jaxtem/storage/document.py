"""A fitted model as a JSON document of the schema's records, with its arrays set aside, and back."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from . import schema
from .schema import Record


def _records_by_class() -> dict[type, Record]:
    return {record.kind: record for record in schema.RECORDS}


def refuse_foreign(params: dict[str, Any]) -> None:
    """Refuse options that hold a model for which the schema has no record."""
    for name, value in params.items():
        if isinstance(value, BaseEstimator) and type(value) in _records_by_class():
            refuse_foreign(value.get_params(deep=False))
        elif hasattr(value, "fit"):
            raise TypeError(
                f"{name}={type(value).__name__}() is not jaxtem's own, so this model cannot be saved without pickle. "
                "Use joblib.dump, whose file also holds the training rows."
            )


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseEstimator):
        return value.get_params(deep=False)
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


class Encoder:
    """An object that appears twice is written once."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._records = _records_by_class()
        self._seen: dict[int, tuple[int, Any]] = {}

    def document(self, estimator: type, options: dict[str, Any], parts: dict[str, Any]) -> dict[str, Any]:
        record = next(self._records[kind] for kind in estimator.__mro__ if kind in self._records)
        return {
            "estimator": record.name,
            "options": self._fields(record, options),
            "parts": {name: self._node(each) for name, each in parts.items()},
        }

    def _fields(self, record: Record, attributes: dict[str, Any]) -> dict[str, Any]:
        names = {attribute: field for field, attribute in record.renamed.items()}
        return {names.get(attribute, attribute): self._node(each) for attribute, each in attributes.items()}

    def _record(self, record: Record, value: Any) -> dict[str, Any]:
        if id(value) in self._seen:
            return {"same": self._seen[id(value)][0]}
        self._seen[id(value)] = number, _ = len(self._seen), value
        return {"record": record.name, "id": number, "fields": self._fields(record, _attributes(value))}

    def _node(self, value: Any) -> Any:
        if record := self._records.get(type(value)):
            return self._record(record, value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, pd.RangeIndex | range):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, pd.Index):
            return {"index": self._node(value.tolist())}
        if isinstance(value, pd.DataFrame):
            parts = value.to_numpy(float), value.index, value.index.name, value.columns
            return {"table": [self._node(each) for each in parts]}
        if isinstance(value, np.ndarray | jax.Array) and value.dtype.kind not in "OT":
            self.arrays.append(np.asarray(value))
            return {"array": len(self.arrays) - 1, "shape": value.shape}
        if isinstance(value, list | set | np.ndarray | pd.Series):
            return [self._node(each) for each in value]
        if type(value) is tuple:
            return {"tuple": [self._node(each) for each in value]}
        if isinstance(value, dict):
            return {"dict": [[self._node(key), self._node(each)] for key, each in value.items()]}
        raise TypeError(f"A {type(value).__name__} ({value!r}) cannot be saved. Convert it to text or a number.")


class Decoder:
    """Builds only the schema's records, and checks their shapes. ``array`` fetches an array by its number."""

    def __init__(self, array: Callable[[int], np.ndarray]) -> None:
        self._array = array
        self._records = {record.name: record for record in schema.RECORDS}
        self._seen: dict[int, Any] = {}
        self._lengths: dict[str, int] = {}

    def model(self, document: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The unfitted estimator, and the parts of its fit."""
        estimator = self._record(self._records[document["estimator"]], document["options"])
        return estimator, {name: self._value(each) for name, each in document["parts"].items()}

    def _record(self, record: Record, nodes: dict[str, Any]) -> Any:
        fields = {name: self._value(each) for name, each in nodes.items()}
        value = record.kind(**{record.renamed.get(name, name): each for name, each in fields.items()})
        self._check_shapes(record, fields, record.implied(value) if record.implied else {})
        return value

    def _check_shapes(self, record: Record, fields: dict[str, Any], own: dict[str, int]) -> None:
        for name, axes in record.axes.items():
            if (value := fields.get(name)) is None:
                continue
            shape = (len(value),) if isinstance(value, list | tuple) else value.shape
            known = [self._lengths if axis[0].isupper() else own for axis in axes]
            wanted = tuple(
                int(axis) if axis.isdigit() else lengths.setdefault(axis, length)
                for axis, lengths, length in zip(axes, known, shape + (1,) * len(axes), strict=False)
            )
            if shape != wanted:
                raise ValueError(f"its shapes disagree: {name!r} of its {record.name} is {shape}, not {wanted}")

    def _value(self, node: Any) -> Any:
        match node:
            case list():
                return [self._value(each) for each in node]
            case {"float": text}:
                return float(text)
            case {"range": limits}:
                return pd.RangeIndex(*limits)
            case {"index": labels}:
                return pd.Index(self._value(labels), tupleize_cols=False)
            case {"table": parts}:
                values, index, name, columns = self._value(parts)
                return pd.DataFrame(values, index.rename(name), columns, copy=False)
            case {"array": number}:
                if (array := self._array(number)).shape != (shape := tuple(node.get("shape", array.shape))):
                    raise ValueError(f"its shapes disagree: {number}.npy is {array.shape}, not {shape}")
                return array
            case {"tuple": items}:
                return tuple(self._value(items))
            case {"dict": pairs}:
                return dict(self._value(pairs))
            case {"same": number}:
                return self._seen[number]
            case {"record": name, "id": number, "fields": fields}:
                self._seen[number] = self._record(self._records[name], fields)
                return self._seen[number]
            case dict():
                raise KeyError(node)
        return node
