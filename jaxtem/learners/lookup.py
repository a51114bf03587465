"""A fitted function's values by table look-up, which spares a prediction the dozens of columns of each covariate.

Every function of one covariate is a line between each two knots. So a row needs only its segment, and that segment's
height and slope.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..kernels import terms
from ..kernels.averaging import Columns
from ..kernels.corners import Corners
from .sheets import Function, expand, outlines_of


class Segments(NamedTuple):
    """Some covariates' segments. Each ends at a knot, but for the last two: beyond all knots, and missing."""

    covariates: Int[np.ndarray, "term"]
    knots: Float[np.ndarray, "term knot"]
    ends: Float[np.ndarray, "term segment"]
    heights: Float[np.ndarray, "function term segment"]
    slopes: Float[np.ndarray, "function term segment"]

    @classmethod
    def through(cls, covariates: np.ndarray, knots: np.ndarray, probed: np.ndarray) -> "Segments":
        """``probed`` holds the functions' (function, term, probe) values at ``_probes(knots)``."""
        (ends, middles), (heights, inside) = (np.split(each, 2, axis=-1) for each in (_probes(knots), probed))
        slopes = np.divide(heights - inside, ends - middles, out=np.zeros_like(heights), where=ends > middles)
        return cls(covariates, knots, *map(np.ascontiguousarray, (np.nan_to_num(ends), heights, slopes)))

    def at(self, values: Float[np.ndarray, "covariate row"]) -> Float[np.ndarray, "function term row"]:
        x, size = values[self.covariates], self.ends.shape[1]
        # Counting the knots below each value vectorises, where a binary search does not.
        segment = (x[:, None] > self.knots[:, :, None]).view(np.uint8).sum(axis=1, dtype=np.uint8)
        if (gaps := np.isnan(x)).any():
            x[gaps], segment[gaps] = 0, size - 1
        place = segment + size * np.arange(len(x))[:, None]
        x -= self.ends.take(place)
        found = self.slopes.reshape(len(self.slopes), -1).take(place, axis=1)
        found *= x
        found += self.heights.reshape(len(self.heights), -1).take(place, axis=1)
        return found


def _probes(knots: Float[np.ndarray, "term knot"]) -> Float[np.ndarray, "term probe"]:
    """Each segment's end, and then each one's middle. The outer segments are flat, so their two probes are the same."""
    outer = np.zeros_like(knots[:, :1]) + np.array([terms.BELOW_ALL**0.75, np.nan], np.float32)
    middles = (knots[:, :-1] + knots[:, 1:]) / 2
    # Between neighbouring floats there is no middle.
    middles = np.where(middles > knots[:, :-1], middles, knots[:, 1:])
    return np.hstack([knots, outer, knots[:, :1], middles, outer])


def _total(parts: Float[np.ndarray, "index term row"]) -> Float[np.ndarray, "index row"]:
    """NumPy's order of summation depends on the number of rows. In double precision that does not show."""
    return parts.sum(axis=1, dtype=np.float64).astype(np.float32)


class Lookup:
    """The first lane of a function."""

    def __init__(self, function: Function) -> None:
        layout, coef, scales = function.layout, function.coef[:, 0], function.layout.scales
        owners, (paired, cornered) = layout.owners(), np.cumsum(layout.sizes())[2:4]
        self._function, self._direct = function, np.hstack([coef[:, :1], coef[:, cornered:]])

        self._alone = []
        alone = layout._replace(
            pairs=layout.pairs[:0], corners=Corners.zeros(0), factors=layout.factors[:0], known=layout.known[:0]
        )
        outlined = np.setdiff1d(layout.outlines, layout.curves)
        for covariates, knots in ((layout.curves, scales.knots), (outlined, terms.coarse(scales.knots))):
            if len(covariates):
                parts = coef[:, 1:paired, None] * expand(alone, _probes(knots)).dense[1:]
                probed = np.zeros((len(coef), len(knots), parts.shape[2]), np.float32)
                np.add.at(probed.swapaxes(0, 1), owners[1:paired], parts.swapaxes(0, 1))
                self._alone.append(Segments.through(covariates, knots[covariates], probed[:, covariates]))

        self._sides = []
        if len(layout.pairs):
            knots = terms.coarse(scales.knots)
            first, second = (outlines_of(layout, _probes(knots), side)[:, : terms.LEADING] for side in layout.pairs.T)
            # A pair is the sum of its first covariate's functions, each times one function of the second.
            second = coef[:, paired:cornered].reshape(len(coef), -1, terms.LEADING, terms.LEADING) @ second
            for side, probed in zip(layout.pairs.T, (first[None], second), strict=True):
                self._sides.append(Segments.through(side, knots[side], np.vstack(probed.swapaxes(1, 2))))
        self.width = len(coef) * (4 + len(scales.knots) + terms.LEADING * len(layout.pairs)) + layout.sizes()[4]

    def at(self, values: Float[np.ndarray, "covariate row"]) -> Float[np.ndarray, "index row"]:
        function, layout, ones = self._function, self._function.layout, np.ones((1, values.shape[1]), np.float32)
        codes = terms.level_codes(values[layout.factors], layout.known)
        dense = np.vstack([ones, *layout.corners.columns(values)])
        # BLAS would round a row differently in another batch.
        index = _total(self._direct[:, : len(dense), None] * dense)
        index += Columns(0 * ones, codes, layout.known.shape[1]).values(self._direct[:, len(dense) - 1 :])
        for segments in self._alone:
            index += _total(segments.at(values))
        if self._sides:
            first, second = (side.at(values) for side in self._sides)
            index += _total(second.reshape(len(index), -1, ones.size) * first.reshape(-1, ones.size))
        return function.linked(index, function.coef[:, 0, -1:])[0]
