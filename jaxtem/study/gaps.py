"""Numbers that stand for "missing", as survey and registry files hold them: -9, -99, 999, -9999, ..."""

from typing import NamedTuple

import numpy as np

_NINES = 10.0 ** np.arange(2, 10) - 1
# Runs of nines, their neighbours for "refused" and "not known", runs of sevens and eights, and nines with decimals.
_SIZES = np.concatenate([_NINES, _NINES - 1, _NINES - 2, _NINES / 9 * 7, _NINES / 9 * 8])
_DECIMALS = np.array([99.9, 999.9, 999.99, 9999.9, 9999.99, 99999.9, 99999.99])
_SIZES = np.concatenate([_SIZES, _DECIMALS, _DECIMALS.astype(np.float32)])
CODES = np.unique(np.concatenate([_SIZES, -_SIZES, [-9, -8, -7, 9]]))

# A code lies beyond the other values by at least this many units, standard deviations, and shares of their range.
LEAST_GAP, LEAST_DEVIATIONS, LEAST_SHARE = 4, 2.5, 1 / 3
# In a column that held no code in training, one must lie further out: it may be the only row that is asked about.
LEAST_NEW_GAP, LEAST_NEW_RANGES = 90, 3


def is_code(values: np.ndarray) -> np.ndarray:
    return CODES[np.searchsorted(CODES[:-1], values)] == values


def quoted(codes: np.ndarray) -> list:
    """The distinct codes, as a user would type them."""
    return [int(code) if code.is_integer() else round(code, 2) for code in np.unique(codes).tolist()]


def extremes(values: np.ndarray) -> np.ndarray:
    """(2, column): the least and greatest of (column, row) values, ignoring NaN."""
    return np.array([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)], np.float64)


def find_codes(values: np.ndarray, least: int) -> np.ndarray:
    """Which of these (column, row) values are codes: ``least`` or more in a column, far outside its other values.

    Any negative code counts as far from a quantity that is never negative.
    """
    coded = is_code(values)
    while True:
        others = np.where(coded, np.nan, values)
        low, high = extremes(others)[:, :, None]
        known = ~np.isnan(others)
        count = known.sum(axis=1, keepdims=True).clip(min=1)
        centred = others - np.nansum(others, axis=1, keepdims=True) / count
        deviation = np.sqrt(np.nansum(centred**2, axis=1, keepdims=True) / count)
        reach = np.maximum(np.maximum(LEAST_DEVIATIONS * deviation, LEAST_SHARE * (high - low)), LEAST_GAP)
        far = coded & (high > low) & ((values <= low - reach) | (values >= high + reach) | ((values < 0) & (low >= 0)))
        # A value that proved real brings its neighbours nearer, as 97 does 98 and 99.
        if np.array_equal(far, coded):
            return coded & (coded.sum(axis=1, keepdims=True) >= least)
        coded = far


class Gaps(NamedTuple):
    """Which numbers of a table stand for a missing value, in training and in new rows alike."""

    declared: float | None = None
    """The user's own code, which holds for the first ``width`` columns."""
    width: int = 0
    limits: np.ndarray | None = None
    """(2, column): any of ``CODES`` at or beyond these is missing."""
    coded: np.ndarray | None = None
    """Whether each column held a code in training."""

    def locate(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where the (column, row) values of these columns are codes by ``limits``."""
        if self.limits is None:
            return np.zeros(values.shape, bool)
        low, high = self.limits[:, columns, None]
        beyond = (values <= low) | (values >= high)
        beyond[beyond] = is_code(values[beyond])
        return beyond

    def is_declared(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if self.declared is None or isinstance(self.declared, str):
            return np.zeros(values.shape, bool)
        return np.isin(values, [self.declared, float(np.float32(self.declared))]) & (columns < self.width)[:, None]


def clean_limits(ends: np.ndarray) -> np.ndarray:
    """The limits of columns that hold no code, from their (2, column) least and greatest values."""
    reach = np.maximum(LEAST_NEW_RANGES * (ends[1] - ends[0]), LEAST_NEW_GAP)
    low = np.append(-np.inf, CODES)[np.searchsorted(CODES, np.fmax(ends[0] - reach, -np.inf), "right")]
    return np.array([low, np.append(CODES, np.inf)[np.searchsorted(CODES, ends[1] + reach)]])


def coded_limits(values: np.ndarray, coded: np.ndarray) -> np.ndarray:
    """The limits of (column, row) values whose codes are marked."""
    ends = extremes(np.where(coded, np.nan, values))
    low, high = clean_limits(ends)
    below = np.where(coded & (values < ends[0][:, None]), values, -np.inf).max(axis=1)
    above = np.where(coded & (values > ends[1][:, None]), values, np.inf).min(axis=1)
    # Rounded inwards, since float32 and float64 hold 999.9 as different numbers.
    return np.array([np.maximum(low, np.ceil(below)), np.minimum(high, np.floor(above))])
