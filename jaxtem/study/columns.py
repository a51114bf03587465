"""Arrays of every kind, read a few columns at a time and never copied whole."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from ..runtime import memory
from . import frames, gaps
from .genotypes import BedArray, is_bed


def _take(array: Any, positions: np.ndarray, axis: int) -> Any:
    """Some rows or columns of any array. One on disk, such as h5py's, reads only increasing positions."""
    if isinstance(array, np.ndarray | jax.Array):
        return array[positions] if axis == 0 else np.asarray(array[:, positions])
    if isinstance(array, pd.DataFrame):
        return array.take(positions, axis=axis)
    distinct, inverse = np.unique(positions, return_inverse=True)
    return np.asarray(array[distinct, :] if axis == 0 else array[:, distinct]).take(inverse, axis=axis)


def is_narrow(dtype: np.dtype) -> bool:
    """Whether float32 holds every value of this type."""
    return dtype.itemsize <= 2 or (dtype.kind == "f" and dtype.itemsize == 4)


def transpose(block: np.ndarray, out: np.ndarray) -> None:
    """``out[:] = block.T``. Gathering a patch that fits in the cache first makes that several times faster."""
    if block.strides[0] == block.itemsize:
        out[:] = block.T
        return
    width = 520 * max(4 // block.itemsize, 1)
    height = 256 if 4 * block.shape[1] > width else 1024
    for top in range(0, block.shape[0], height):
        for left in range(0, block.shape[1], width):
            out[left : left + width, top : top + height] = block[top : top + height, left : left + width].copy().T


@dataclass(frozen=True, eq=False)
class Columns:
    """A large array with what it cannot hold itself. It is accepted as any ``X``, and nothing is copied.

    Parameters
    ----------
    array : 2-D NumPy, memory-mapped, JAX, h5py or zarr array, SciPy sparse matrix, or ``bed_reader.open_bed``
    names : the columns' names. Without them a column is known by its position.
    missing : the value that stands for a missing one, such as -1 in int8 genotypes. A model remembers it. If it
        is given, even as NaN, no other number in the array is taken for a missing-value code.
    extra : a frame of further covariates, which follow the array's.
    """

    array: Any
    _: KW_ONLY
    names: Sequence | None = None
    missing: float | None = None
    extra: Any = None

    ndim = 2

    def __post_init__(self) -> None:
        if is_bed(self.array):
            array = BedArray(self.array)
            names = array.names if self.names is None else self.names
            for field, value in {"array": array, "names": names, "missing": array.missing}.items():
                object.__setattr__(self, field, value)

    @property
    def shape(self) -> tuple[int, int]:
        """The rows, and the columns with those of ``extra``."""
        return self.array.shape[0], self.array.shape[1] + (0 if self.extra is None else self.extra.shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "Columns":
        """A copy of some rows, as scikit-learn's splitters ask for them."""
        rows = rows[0] if isinstance(rows, tuple) else rows
        extra = None if self.extra is None else frames.to_pandas(self.extra).iloc[rows]
        array = self.array.tocsr() if sparse.issparse(self.array) else self.array
        array = array[rows] if sparse.issparse(array) else _take(array, np.arange(len(self))[rows], axis=0)
        return Columns(array, names=self.names, missing=self.missing, extra=extra)


@dataclass(frozen=True, eq=False)
class Part:
    """One array or frame of a table of covariates."""

    data: Any
    missing: float | None = None

    def block(self, columns: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        """Numeric columns as (row, column) in their stored type, which may be a view."""
        adjacent = len(columns) > 0 and bool((np.diff(columns) == 1).all())
        key = slice(int(columns[0]), int(columns[-1]) + 1) if adjacent else columns
        if isinstance(self.data, pd.DataFrame):
            block = frames.as_floats(self.data.iloc[:, key])
        elif isinstance(self.data, BedArray):
            block, rows = self.data[slice(None) if rows is None else rows, key], None
        elif sparse.issparse(self.data):
            block = self.data[:, key].toarray()
        elif rows is not None and not adjacent and isinstance(self.data, np.ndarray):
            block, rows = self.data[np.ix_(rows, columns)], None
        else:
            block = np.asarray(self.data[:, key]) if adjacent else _take(self.data, columns, axis=1)
        return block if rows is None else block[rows]

    def read(self, columns: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        """Numeric columns as (column, row) floats: float32 where that loses nothing, with NaN for missing."""
        block = self.block(columns, rows)
        transpose(block, values := np.empty(block.shape[::-1], np.float32 if is_narrow(block.dtype) else np.float64))
        if self.missing is not None:
            values[self.missing == block.T] = np.nan
        return values

    def extremes(self, columns: slice) -> np.ndarray:
        """(2, column): the least and greatest values of an array's columns, read in their stored type."""
        block = self.data[:, columns]
        if sparse.issparse(block):
            return np.array([each.toarray().ravel() for each in (block.nanmin(axis=0), block.nanmax(axis=0))], float)
        return gaps.extremes(np.asarray(block).T)

    def copied(self) -> "Part":
        return Part(self.data.copy() if hasattr(self.data, "copy") else np.array(self.data[:, :]), self.missing)


def as_part(data: Any, argument: str, missing: float | None = None) -> Part:
    """Wrap anything two-dimensional. Text in an array makes it a frame."""
    data = frames.to_pandas(data)
    if isinstance(data, pd.Series):
        data = data.to_frame()
    elif isinstance(data, dict) or (isinstance(data, list) and data and isinstance(data[0], dict)):
        data = pd.DataFrame(data)
    elif isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = pd.DataFrame(data)
    elif not hasattr(data, "shape"):
        data = np.array(data, dtype=object)
    if len(data.shape) != 2:
        raise ValueError(
            f"{argument} must be a table with a row for each person, but its shape is {data.shape}. "
            "Use reshape(-1, 1) for one covariate, or reshape(1, -1) for one row."
        )
    if sparse.issparse(data):
        data = data.tocsc()
    elif isinstance(data, jax.Array) and memory.on_cpu():
        data = np.asarray(data)
    elif isinstance(data, np.ndarray):
        data = (
            pd.DataFrame(data.astype(object) if data.dtype.kind in "ST" else data).infer_objects()
            if data.dtype.kind in "OUSTMmc"
            else np.asarray(data)
        )
    if missing is not None and isinstance(data, pd.DataFrame):
        data = data.mask(data == missing)
    return Part(data, missing)
