"""Covariates as a complete numeric matrix, for the learners that are not additive."""

from dataclasses import dataclass

import numpy as np

from ..runtime import memory
from ..study.covariates import Table

# Factors of many levels share this many indicators. Their rarest levels have none, and so are pooled.
MANY_LEVELS, MOST_INDICATORS = 32, 1024
# In a distance or a penalty, one factor's indicators count as at most this many numbers.
FACTOR_VARIANCE = 8


def _marked(codes: np.ndarray, count: int, most: int) -> np.ndarray:
    """The levels of a factor that get an indicator."""
    if count <= most:
        return np.arange(int(count == 2), count)
    return np.argsort(-np.bincount(codes[~np.isnan(codes)].astype(int), minlength=count), kind="stable")[:most]


@dataclass(frozen=True, eq=False)
class Features:
    """Feature k reads column ``source[k]``: its value, whether it equals ``level[k]``, or whether it is missing.

    Each is clipped to its training range and standardised. An unknown value becomes zero, the average.
    """

    source: np.ndarray
    level: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    VALUE, MISSING = -1, -2

    @classmethod
    def learn(cls, table: Table) -> "Features":
        numbers = table.levels == 0
        pairs: list[tuple] = [(column, cls.VALUE) for column in np.flatnonzero(numbers)]
        pairs += [(column, cls.MISSING) for column in np.flatnonzero(numbers & np.isnan(table.values).any(axis=0))]
        most = max(MANY_LEVELS, MOST_INDICATORS // max(int((table.levels > MANY_LEVELS).sum()), 1))
        for column in np.flatnonzero(~numbers):
            pairs += [(column, level) for level in _marked(table.values[:, column], table.levels[column], most)]
        source, level = np.array(pairs, int).reshape(-1, 2).T
        raw = np.ma.masked_invalid(cls._raw(table.values[:: 1 + len(table.values) // 100_000], source, level))
        low, high, mean, scale = (each.filled(0) for each in (raw.min(0), raw.max(0), raw.mean(0), raw.std(0)))
        scale = scale * np.sqrt(np.minimum(table.levels[source], most) / FACTOR_VARIANCE).clip(min=1)
        varies = np.flatnonzero(high > low)
        # An order that depends on the data alone makes random draws of features ignore the order of the columns.
        above = (raw > mean).filled(False)[:, varies]
        varies = varies[np.lexsort([above.argmax(axis=0), above.sum(axis=0), *above[:64]])]
        return cls(*(each[varies] for each in (source, level, low, high, mean, scale)))

    @classmethod
    def _raw(cls, values: np.ndarray, source: np.ndarray, level: np.ndarray) -> np.ndarray:
        raw = values[:, source]
        coded, marks = level >= 0, level == cls.MISSING
        raw[:, coded] = np.where(np.isnan(raw[:, coded]), np.nan, raw[:, coded] == level[coded])
        raw[:, marks] = np.isnan(raw[:, marks])
        return raw

    def transform(self, values: np.ndarray) -> np.ndarray:
        """(row, feature) float32, with at least one column."""
        matrix = np.zeros((len(values), max(len(self.source), 1)), np.float32)
        for rows in memory.cached_rows(*matrix.shape):
            raw = self._raw(values[rows], self.source, self.level)
            raw.clip(self.low, self.high, out=raw)
            raw -= self.mean
            raw /= self.scale
            raw[np.isnan(raw)] = 0
            matrix[rows, : len(self.source)] = raw
        return matrix
