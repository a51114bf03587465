"""Genotypes: PLINK's ``.bed`` files as arrays, and columns that hold only allele counts."""

from contextlib import suppress
from csv import QUOTE_NONE
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..kernels.basis import NO_CALL

HEADER_BYTES = 3


def is_bed(data: Any) -> bool:
    """Whether this is ``bed_reader.open_bed(...)``. Whoever has one has imported that package, so we need not."""
    return any(kind.__module__.startswith("bed_reader") for kind in type(data).__mro__)


def _identifiers(bed: Any) -> pd.Index:
    """``bed.sid``. bed-reader would convert every field of the .bim file, which takes five times as long."""
    file = getattr(bed, "_bim_location", None)
    if isinstance(file, Path) and "sid" not in getattr(bed, "properties_dict", ["sid"]):
        with suppress(ValueError):
            table = pd.read_csv(
                file, sep=r"\s+", header=None, usecols=[1], dtype=str, na_filter=False, quoting=QUOTE_NONE
            )
            if len(table) == bed.sid_count:
                return pd.Index(table[1]).rename(None)
    return pd.Index(bed.sid.tolist())


class BedArray:
    """An open ``.bed`` file as a (person, variant) array of int8.

    bed-reader checks the file and names its variants. Its own decoding holds Python's lock, and is six times slower
    than looking up each byte's four genotypes.
    """

    dtype, missing = np.dtype(np.int8), -127

    def __init__(self, bed: Any) -> None:
        if not isinstance(bed.location, Path) or bed.major != "SNP":
            raise ValueError(
                "A .bed file must be on this machine and in PLINK's usual variant-major order. Download it, or "
                "rewrite it with plink2 --make-bed."
            )
        self.names = names = _identifiers(bed)
        if names.has_duplicates:
            # Variants with no identifier are all called ".".
            fields = zip(names, bed.chromosome, bed.bp_position, bed.allele_1, bed.allele_2, strict=True)
            self.names = names.where(~names.duplicated(keep=False), [":".join(map(str, each)) for each in fields])
        self.shape = people, variants = bed.shape
        if bed.location.stat().st_size != HEADER_BYTES + variants * (width := -(-people // 4)):
            raise ValueError(
                f"{bed.location} is not the size that {people} people in its .fam file and {variants} variants in its "
                ".bim file need. It was cut short, or the three files are not of one set."
            )
        self._packed = np.asarray(np.memmap(bed.location, np.uint8, "r", HEADER_BYTES, (variants, width)))
        counts = np.array([2, self.missing, 1, 0] if bed.count_A1 else [0, self.missing, 1, 2], np.int8)
        self._unpacked = counts[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]

    def __getitem__(self, key: tuple) -> np.ndarray:
        rows, packed = key[0], self._packed[key[1]]
        if not isinstance(rows, slice) and 8 * len(rows) < self.shape[0]:
            return self._unpacked[packed[:, rows // 4], rows % 4].T
        words = self._unpacked.view(np.uint32).ravel().take(packed)
        return words.view(np.int8)[:, : self.shape[0]][:, rows].T


def _as_calls(block: np.ndarray, missing: float | None) -> np.ndarray | None:
    if block.dtype.itemsize == 1:
        calls = block.view(np.uint8)
        return None if ((calls >= NO_CALL) & (block != missing if missing is not None else True)).any() else calls
    gaps = block != block if missing is None else (block != block) | (block == missing)
    if not (gaps | (block == 0) | (block == 1) | (block == 2)).all():
        return None
    return np.where(gaps, NO_CALL, block).astype(np.uint8)


def as_calls(block: np.ndarray, missing: float | None) -> np.ndarray | None:
    """A (row, column) block as bytes, if it holds only 0, 1, 2 and gaps. A gap is ``NO_CALL`` or more."""
    return None if _as_calls(block[:4], missing) is None else _as_calls(block, missing)
