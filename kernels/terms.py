"""The averaged learner's columns, and the priors on their coefficients.

Every function of one covariate is piecewise linear between knots, and so a sum of ramps. There are four kinds of
term: a *curve* has all the ramps, an *outline* is a few leading functions of every third knot, a *pair* is the
products of two outlines, and a *factor* has an indicator for each level.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .arrays import Array, either, namespace, single, special

# Knots are placed from at most this many rows.
SAMPLED_ROWS = 4096
# Knots are evenly spaced on a mix of the ranks and the values, so that neither the bulk nor a tail lacks them.
RANK_SHARE = 0.6
# Beyond this many standard deviations a line turns logarithmic, so that one wild value cannot set its slope.
KNEE = 8.0
# How far past the training range, in standard deviations, a curve continues before it turns flat.
MARGIN = 0.4
# A missing value stands here, so that the ramp which marks it is one that falls.
BELOW_ALL = 1e20
OUTLINE_RAMPS, LEADING, WAVES = 8, 4, 9

# A shape splits a term's prior variance between a line, normal scores, being missing, smooth waves and rough ones.
CURVE_SHAPES = single(
    [[0.85, 0, 0.2, 0.15, 0], [0.1, 0, 0.1, 0.8, 0.1], [0.1, 0, 0.5, 0.3, 0.6], [1, 0, 0.2, 0, 0], [0, 1, 0.1, 0, 0]]
)
# The same for an outline: a line, normal scores, a quadratic, a cubic and being missing.
OUTLINE_SHAPES = single([[1, 0, 0, 0, 0.2], [0.5, 0, 0.4, 0.1, 0.2], [0.1, 0.1, 0.5, 0.3, 1], [0, 1, 0, 0, 0.1]])
_LINE, _SCORES, _CURVED = single([[1, 0, 0, 0], [0, 1, 0, 0], [0.8, 0.2, 0.4, 0.25]])
SOFT_STEPS, SHARP_STEPS, HINGES = np.linspace(0.1, 0.9, 17), (np.arange(24) + 0.5) / 24, np.linspace(0.2, 0.8, 5)

# The prior probabilities of the shapes above, and of all soft steps, all sharp steps and all hinges.
CURVE_SHARES = single(np.repeat([0.12, 0.08, 0.06, 0.2, 0.1, 0.17 / 17, 0.07 / 24, 0.2 / 10], [1] * 5 + [17, 24, 10]))
OUTLINE_SHARES, PAIR_SHARES = single([0.4, 0.25, 0.15, 0.2]), single([0.4, 0.2, 0.4])
PAIR_SHAPES = np.array([np.outer(a, b).ravel() for a, b in [(_LINE,) * 2, (_SCORES,) * 2, (_CURVED,) * 2]])


class Scales(NamedTuple):
    """Each covariate's knots, what it is there in standard units and normal scores, and its outline."""

    knots: Float[Array, "covariate knot"]
    line: Float[Array, "covariate knot"]
    scores: Float[Array, "covariate knot"]
    means: Float[Array, "covariate ramp"]
    """Of the outline's ramps."""
    leading: Float[Array, "covariate function ramp"]

    def take(self, covariates: Array) -> "Scales":
        return Scales(*(field[covariates] for field in self))


def _compress(z: Array, knee: float) -> Array:
    xp = namespace(z)
    return z.clip(-knee, knee) + xp.sign(z) * xp.log1p((abs(z) - knee).clip(min=0))


def _raw_ramps(x: Float[Array, "covariate row"], knots: Float[Array, "covariate knot"]) -> Array:
    """Between tied knots a ramp is a step. At a missing value all are zero but a further one, which marks it."""
    xp = namespace(x, knots)
    left = xp.concatenate([knots[:, :-1], xp.full_like(knots[:, :1], -BELOW_ALL / 2)], axis=1)
    slopes = xp.concatenate([1 / xp.diff(knots, axis=1).clip(min=1e-12), -xp.ones_like(knots[:, :1])], axis=1)
    rises = xp.where(xp.isnan(x), -BELOW_ALL, x)[:, None] - left[:, :, None]
    rises *= slopes[:, :, None]
    return rises.clip(0, 1)


def ramp_means(x: Float[Array, "covariate row"], knots: Array, weights: Float[Array, "row"]) -> Array:
    """(covariate, ramp) means among the observed rows, and last the share that is missing."""
    xp = namespace(x, knots)
    means = _raw_ramps(x, knots) @ (weights / weights.sum())
    return xp.concatenate([means[:, :-1] / (1 - means[:, -1:]).clip(min=1e-6), means[:, -1:]], axis=1)


def ramps(x: Float[Array, "covariate row"], knots: Array, means: Array) -> Float[Array, "covariate ramp row"]:
    """Centred ramps. A missing value counts as the average, but for the last, which marks it if training had any."""
    xp = namespace(x, knots)
    columns = _raw_ramps(x, knots)
    filled = xp.concatenate([means[:, :-1], -(means[:, -1:] == 0).astype(means.dtype)], axis=1)
    columns -= means[:, :, None]
    gaps = xp.isnan(x)
    return either(gaps.any(), lambda: columns + gaps[:, None] * filled[:, :, None], lambda: columns)


def coarse(at_knots: Array) -> Array:
    """At the knots of an outline."""
    return at_knots[..., :: (at_knots.shape[-1] - 1) // OUTLINE_RAMPS]


def outlines(x: Float[Array, "covariate row"], scales: Scales) -> Float[Array, "covariate function row"]:
    """The leading functions and the mark of a missing value, each centred and of unit variance."""
    return scales.leading @ ramps(x, coarse(scales.knots), scales.means)


def products(first: Float[Array, "pair function row"], second: Array) -> Float[Array, "pair product row"]:
    return (first[:, :LEADING, None] * second[:, None, :LEADING]).reshape(len(first), LEADING**2, first.shape[2])


def _increments(at_knots: Float[Array, "covariate function knot"], marking: int) -> Array:
    """Functions as coefficients of the ramps, with the mark of a missing value put in as function ``marking``."""
    xp = namespace(at_knots)
    steps = xp.diff(at_knots, axis=2, append=at_knots[..., -1:])
    mark = xp.zeros_like(steps[:, :1]) + (np.arange(steps.shape[2]) == steps.shape[2] - 1)
    return xp.concatenate([steps[:, :marking], mark.astype(steps.dtype), steps[:, marking:]], axis=1)


def _place_knots(x: Float[Array, "covariate row"], sample: Array, count: int) -> tuple[Array, Array, Array]:
    """The knots, and their values in standard units and as normal scores."""
    xp = namespace(x)
    ordered = xp.sort(sample, axis=1)
    seen = ~xp.isnan(ordered)
    last = (seen.sum(axis=1, keepdims=True) - 1).clip(min=0)
    ordered = xp.where(seen, ordered, xp.nan_to_num(xp.take_along_axis(ordered, last, axis=1)))
    low = xp.minimum(xp.where(xp.isnan(x), np.inf, x).min(axis=1, keepdims=True), ordered[:, :1])
    high = xp.maximum(xp.where(xp.isnan(x), -np.inf, x).max(axis=1, keepdims=True), ordered[:, -1:])
    size, trim = (last + 1).astype(x.dtype), xp.minimum(1 + last // 200, last // 2)
    inner = ordered.clip(xp.take_along_axis(ordered, trim, axis=1), xp.take_along_axis(ordered, last - trim, axis=1))
    centre = (inner * seen).sum(axis=1, keepdims=True) / size
    spread = xp.sqrt((((inner - centre) * seen) ** 2).sum(axis=1, keepdims=True) / size)
    spread = xp.where(spread > 1e-6 * abs(centre), spread, high - low).clip(min=1e-12)

    z = _compress((ordered - centre) / spread, 3.0)
    reach = (z - z[:, :1]) / (z[:, -1:] - z[:, :1]).clip(min=1e-6)
    rank = (np.arange(ordered.shape[1], dtype=np.float32) / (size - 1).clip(min=1)).clip(max=1)
    mixed = RANK_SHARE * rank + (1 - RANK_SHARE) * reach
    # The offset keeps a knot from falling exactly on a row, where rounding would decide its side.
    levels = np.linspace(0, 1, count, dtype=np.float32)[1:-1, None] + single(1e-4 * np.pi)
    inside = xp.take_along_axis(ordered, xp.minimum((mixed[:, None] < levels).sum(axis=2), last), axis=1)
    ends = low - MARGIN * spread * (inside[:, :1] > low), high + MARGIN * spread * (inside[:, -1:] < high)
    knots = xp.concatenate([ends[0], inside, ends[1]], axis=1)

    below: Array = sum(
        (side(ordered[:, None], knots[:, :, None]) & seen[:, None]).sum(axis=2) for side in (xp.less, xp.less_equal)
    )
    scores = special(knots).ndtri((below.astype(x.dtype) / 2 + 0.5) / (size + 1))
    return knots, _compress((knots - centre) / spread, KNEE), scores.astype(x.dtype)


def learn_scales(x: Float[Array, "covariate row"], levels: Int[np.ndarray, "covariate"], count: int) -> Scales:
    """``levels`` is zero for a number. A factor's outline is the indicators of its first levels."""
    xp = namespace(x)
    sample = x[:, :: -(-x.shape[1] // SAMPLED_ROWS)]
    knots, line, scores = _place_knots(x, sample, count)
    codes = np.linspace(0, OUTLINE_RAMPS, count, dtype=np.float32)
    knots = xp.where(levels[:, None] > 2, codes, knots)

    fewer, position = coarse(knots), np.linspace(-1, 1, OUTLINE_RAMPS + 1, dtype=np.float32)
    powers = (xp.broadcast_to(position**power, fewer.shape) for power in (2, 3))
    functions = xp.stack([coarse(line), coarse(scores), *powers], axis=1)
    functions = xp.where(levels[:, None, None] > 2, np.eye(LEADING, OUTLINE_RAMPS + 1, dtype=np.float32), functions)
    leading = _increments(functions, LEADING)

    means = ramp_means(sample, fewer, xp.ones(sample.shape[1], x.dtype))
    columns = ramps(sample, fewer, means)
    gram = columns @ columns.swapaxes(1, 2) / sample.shape[1]

    def unit(function: Array, *others: Array) -> Array:
        before = (function @ gram * function).sum(axis=2, keepdims=True)
        for other in others:
            function = function - (function @ gram * other).sum(axis=2, keepdims=True) * other
        left = (function @ gram * function).sum(axis=2, keepdims=True)
        return function * (left > 1e-3 * before + 1e-12) / xp.sqrt(left.clip(min=1e-12))

    first, normal, mark = (unit(leading[:, at, None]) for at in (0, 1, LEADING))
    quadratic = unit(leading[:, 2, None], first)
    leading = xp.concatenate([first, normal, quadratic, unit(leading[:, 3, None], first, quadratic), mark], axis=1)
    return Scales(knots, line, scores, means, leading)


def curve_roots(scales: Scales, columns: Float[Array, "curve ramp row"], free: Int[Array, "curve"]) -> Array:
    """(curve, shape, ramp, function) roots of the prior covariances.

    Where ``free`` is positive, every shape is that many functions alone: a line, then cosines of rising frequency.
    """
    xp = namespace(columns, free)
    count = scales.knots.shape[1]
    frequency, order = np.pi / 10 * np.arange(1, WAVES + 1, dtype=np.float32)[:, None], np.arange(1, count - WAVES)
    waves = xp.sin((scales.line.clip(-4, 4)[:, None] + 5) * frequency) * np.exp(-(frequency**2) / 4)
    cosines = single(np.cos(np.pi * np.outer(order, np.linspace(0, 1, count))) / order[:, None])
    at_knots = [
        scales.line[:, None],
        scales.scores[:, None],
        waves,
        xp.broadcast_to(cosines, (len(waves), *cosines.shape)),
    ]
    functions = _increments(xp.concatenate(at_knots, axis=1), 2)
    kinds = np.repeat(np.arange(5), [1, 1, 1, WAVES, len(order)])

    sample = columns[:, :, :: -(-columns.shape[2] // SAMPLED_ROWS)]
    gram = sample @ sample.swapaxes(1, 2) / sample.shape[2]
    sizes = (functions @ gram * functions).sum(axis=2) @ single(kinds[:, None] == kinds)
    rank = np.concatenate([[1, count, 1], np.full(WAVES, count), order.clip(min=2) + (order == 1) * count])
    shares = xp.where(
        free[:, None, None] > 0, (rank <= free[:, None, None]).astype(sizes.dtype), CURVE_SHAPES[:, kinds]
    )
    variances = shares * ((sizes > 1e-10) / sizes.clip(min=1e-10))[:, None]
    broad = functions.swapaxes(1, 2)[:, None] * xp.sqrt(variances)[:, :, None]

    middles = np.linspace(0, 1, 2 * count - 1, dtype=np.float32)[1::2]

    def near(places: np.ndarray, width: float) -> np.ndarray:
        return single(np.exp(-(((middles - places[:, None]) / width) ** 2).clip(max=20) / 2))

    lines = xp.diff(scales.line, axis=1)[:, None]
    past = single(middles > HINGES[:, None])
    local = [lines * near(SOFT_STEPS, 0.07), (lines > 0) * near(SHARP_STEPS, 0.015), lines * past, lines * (1 - past)]
    local = xp.pad(xp.concatenate(local, axis=1), ((0, 0), (0, 0), (0, 1)))
    local = local / local.max(axis=2, keepdims=True).clip(min=1e-20)
    local = local * ((local @ gram * local).sum(axis=2, keepdims=True).clip(min=0) + 0.1 / sample.shape[2]) ** -0.5
    return [broad[:, :3], broad[:, 3:, :, :3], local[..., None]]


def diagonal_roots(shapes: Float[np.ndarray, "shape column"]) -> Float[np.ndarray, "1 shape column column"]:
    return (np.sqrt(shapes)[:, None] * np.eye(shapes.shape[1], dtype=np.float32))[None]


def level_codes(x: Float[Array, "factor row"], levels: Float[Array, "factor level"]) -> Int[Array, "factor row"]:
    """Each value's place among its factor's sorted ``levels``, which end in infinity. A new value takes the last."""
    xp = namespace(x, levels)
    if not len(x):
        return xp.zeros(x.shape, np.int32)
    places = xp.stack([xp.searchsorted(known, values) for known, values in zip(levels, x, strict=True)])
    places = places.clip(max=levels.shape[1] - 1)
    return xp.where(xp.take_along_axis(levels, places, axis=1) == x, places, levels.shape[1] - 1).astype(np.int32)
