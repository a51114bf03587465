"""Corners: the averaged learner's terms for thresholds that act together, such as "older and also anaemic".

A corner has three ramps, each of its own covariate, and as sharp as a step or as wide as a line. Its columns are
the ramps and all their products. Its shapes are the boxes and the interactions that these can make.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .arrays import Array, namespace, put, repeat, single

WIDTH = 7
# The search starts from a line and this many steps of each covariate, and reads at most this many rows.
STEPS, SEARCHED_ROWS = 7, 2**14
# It then tries each of these moves of a ramp's middle and factors on its width, this many times, on a finer scale.
MOVES, WIDENINGS, REFINEMENTS, FINER = single([0, -0.5, 0.5, -1, 1]), single([1, 0.25, 2]), 5, 0.4
# A ramp that reaches more standard deviations than this is not tried. A step must then set 2% of the rows apart.
FARTHEST = 7.0
# Whether each shape takes a ramp's upper side (1), its lower side (-1), the ramp centred (0), or leaves it out.
_SIDES = single(list(itertools.product([1, -1, 0], [1, -1, 0], [np.nan, 1, -1, 0])))
_LEFT_OUT = np.isnan(_SIDES)
# Two shapes leave the first two ramps' columns free, or all the columns.
_FREE = single([np.arange(1, 8) % 2 == 0, np.ones(WIDTH)])


class Corners(NamedTuple):
    """A ramp runs from -1 to 1 within ``reach`` of its ``middle``, and is then standardised."""

    covariates: Int[Array, "corner 3"]
    middle: Float[Array, "corner 3"]
    reach: Float[Array, "corner 3"]
    mean: Float[Array, "corner 3"]
    deviation: Float[Array, "corner 3"]

    @classmethod
    def zeros(cls, count: int) -> "Corners":
        return cls(np.zeros((count, 3), np.int32), *np.zeros((4, count, 3), np.float32))

    def columns(self, values: Float[Array, "covariate row"]) -> Float[Array, "corner column row"]:
        """A missing value counts as the average."""
        xp, raw = namespace(self, values), _ramps(values[self.covariates], self.middle, self.reach)
        ramps = xp.where(xp.isnan(raw), 0, raw - self.mean[..., None]) / self.deviation[..., None]
        a, b, c = ramps.swapaxes(0, 1)
        return xp.stack([c, b, b * c, a, a * c, a * b, a * b * c], axis=1)

    def roots(self) -> list[Float[Array, "#corner shape column function"]]:
        """Of the shapes' prior covariances, each for a function of unit variance."""
        xp = namespace(self)
        level = (self.mean[:, None] + np.nan_to_num(_SIDES)) * (abs(_SIDES) == 1) + _LEFT_OUT
        a, b, c = xp.moveaxis(xp.stack([level, self.deviation[:, None] * ~_LEFT_OUT], axis=3), 2, 0)
        boxes = (a[..., None, None] * b[..., None, :, None] * c[..., None, None, :]).reshape(*a.shape[:2], -1)[..., 1:]
        boxes = boxes / xp.sqrt((boxes**2).sum(axis=2, keepdims=True)).clip(min=1e-20)
        free = np.sqrt(_FREE / _FREE.sum(axis=1, keepdims=True))[:, None] * np.eye(WIDTH, dtype=np.float32)
        return [boxes[..., None], free[None]]


def shares(covariates: int) -> Float[np.ndarray, "shape"]:
    """A shape with the third ramp pays for the search of it."""
    third = 1 / (4 * STEPS * covariates)
    weights = np.append(np.where(_LEFT_OUT[:, 2], 1, third), [3, 3 * third])
    return single(weights / weights.sum())


def _ramps(x: Float[Array, "*ramp row"], middle: Float[Array, "*ramp"], reach: Array) -> Array:
    return ((x - middle[..., None]) / reach[..., None]).clip(-1, 1)


def _centred(ramps: Float[Array, "*ramp row"], weights: Float[Array, "row"], gaps: bool) -> tuple[Array, Array]:
    """Less their means among the observed rows, which are also returned. ``weights`` sum to one."""
    if gaps:
        seen = ramps == ramps
        ramps = namespace(ramps).where(seen, ramps, 0)
        mean = ramps @ weights / (single(seen) @ weights).clip(min=1e-9)
        centred = (ramps - mean[..., None]) * seen
    else:
        centred = ramps - (mean := ramps @ weights)[..., None]
    return centred * ((1 + abs(mean)) ** 2 <= FARTHEST**2 * (centred**2 @ weights))[..., None], mean


class Scores(NamedTuple):
    """The likelihood's expansion at a fit without corners, scaled so that a squared z score is about chi-square."""

    scores: Float[Array, "output row"]
    information: Float[Array, "output row"]

    def gain(self, ramps: Float[Array, "*set ramp row"], others: Float[Array, "*set other row"]) -> Array:
        """(*set, ramp, other) chi-square statistics of the products."""
        pulls, sizes = (
            (own[..., None, :, :] @ (other[..., None, :, :] * each[:, None]).swapaxes(-1, -2))
            for own, other, each in [(ramps, others, self.scores), (ramps**2, others**2, self.information)]
        )
        return (pulls**2 / (sizes + 1e-6 * sizes.max(axis=(-1, -2), keepdims=True) + 1e-30)).sum(axis=-3)

    def without(self, columns: Float[Array, "column row"]) -> "Scores":
        """What is left after a Newton step along each column in turn."""
        sizes = (self.information @ (columns**2).T).clip(min=1e-20)

        def step(at: Array, scores: Array) -> Array:
            column = columns[at]
            return scores - self.information * column * (scores @ column / sizes[:, at])[:, None]

        return self._replace(scores=repeat(len(columns), step, self.scores))


def _companions(first: Array, second: Array) -> Float[Array, "*set 3 row"]:
    return namespace(first).stack([first, second, first * second], axis=-2)


def search(
    values: Float[Array, "covariate row"],
    knots: Float[Array, "covariate knot"],
    weights: Float[Array, "row"],
    left: Scores,
    count: int,
    gaps: bool,
) -> tuple[Corners, Float[Array, "corner"]]:
    """The strongest corners, each on what the earlier ones leave, and the log Bayes factors of their interactions."""
    xp, every = namespace(values, left), -(-len(weights) // SEARCHED_ROWS)
    values, weights = (xp.array(each[..., ::every]) for each in (values, weights))
    left, weights = Scores(*(xp.array(each[:, ::every]) for each in left)), weights / weights.sum()
    apart = (knots.shape[1] - 1) // (STEPS + 1)
    inner, whole = knots[:, -3] - knots[:, 2], knots[:, -1] - knots[:, 0]
    width = xp.where(inner > 0, inner, whole).clip(min=1e-6)[:, None]
    ends = knots[:, ::apart]
    spacing = xp.minimum((ends[:, 2:] - ends[:, :-2]) / 2, width / 2).clip(min=width / 32)
    middles = xp.concatenate([(knots[:, -3:-2] + knots[:, 2:3]) / 2, ends[:, 1:-1]], axis=1)
    reaches = xp.concatenate([width, spacing / 2], axis=1)
    starts = _centred(_ramps(values[:, None], middles, reaches), weights, gaps)[0].reshape(middles.size, -1)
    owners = xp.repeat(xp.arange(len(values), dtype=np.int32), STEPS + 1)

    def add(at: Array, state: tuple) -> tuple:
        found, evidence, left = state
        best = xp.where(owners[:, None] < owners, left.gain(starts, starts), -1).argmax()
        first, second = best // len(owners), best % len(owners)
        gains = left.gain(starts, _companions(starts[first], starts[second])).sum(axis=1)
        chosen = xp.stack([first, second, (gains * (owners != owners[first]) * (owners != owners[second])).argmax()])
        x, rows = values[owners[chosen]], np.arange(3)

        def refine(_: Array, state: tuple) -> tuple:
            middle, reach, step, ramps = state
            middle = xp.repeat(middle[:, None] + xp.maximum(step, reach / 2)[:, None] * MOVES, len(WIDENINGS), axis=1)
            middle = middle.clip(knots[owners[chosen], 1:2], knots[owners[chosen], -2:-1])
            reach = xp.tile(reach[:, None] * WIDENINGS, len(MOVES))
            tried = _centred(_ramps(x[:, None], middle, reach), weights, gaps)[0]
            gains = left.gain(tried, _companions(ramps[(rows + 1) % 3], ramps[(rows + 2) % 3])).sum(axis=2)
            # Of ramps that the rows cannot tell apart, the first is taken, whatever the rounding.
            pick = rows, (gains >= gains.max(axis=1, keepdims=True) * (1 - 1e-4)).argmax(axis=1)
            return middle[pick], reach[pick], step * FINER, tried[pick]

        middle, reach = middles.ravel()[chosen], reaches.ravel()[chosen]
        middle, reach, _, ramps = repeat(REFINEMENTS, refine, (middle, reach, 1.5 * reach, starts[chosen]))
        mean, deviation = _centred(_ramps(x, middle, reach), weights, gaps)[1], xp.sqrt(ramps**2 @ weights)
        corner = Corners(owners[chosen], middle, reach, mean, xp.where(deviation > 0, deviation, 1))
        columns = Corners(*(field[None] for field in corner)).columns(values)[0]
        found = Corners(*(put(old, at, new) for old, new in zip(found, corner, strict=True)))
        halves = (left.gain(ramps[:1], ramps[1:2])[0, 0], left.gain(ramps[2:], _companions(*ramps[:2])).sum())
        paired, further = (half / 2 - dof * len(left.scores) for half, dof in zip(halves, (1, 3), strict=True))
        own = paired + (further - np.log(STEPS * len(values), dtype=np.float32)).clip(min=0)
        return found, put(evidence, at, own), left.without(columns)

    return repeat(count, add, (Corners.zeros(count), np.zeros(count, np.float32), left))[:2]
