"""Isolated errors in the outcome, and the choice of loss, as pure functions.

A robust loss estimates a shift in location. That is the mean effect only when the errors are roughly symmetric, so
``"auto"`` takes Huber only for residuals that are heavy-tailed and symmetric in every arm.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..kernels import losses
from ..kernels.arrays import Array, adding, largest, namespace, solve, special

# An isolated outcome lies this many times further from the median than all the ordinary ones, of which there are
# at least this many. More than two are a tail.
ISOLATION, LEAST_ORDINARY, MOST_ISOLATED = 5.0, 15, 2
# An outcome with this share of its rows at one value is a mixture, whose location is not its mean.
POINT_MASS = 0.2
# Huber is taken when it would be this much more efficient. For normal errors the ratio is 0.90.
LEAST_GAIN = 1.1
# Tails count as uneven at this z score, or when one side has this much more than half of their mass.
SKEW_Z, SKEW_SHARE = 3.2, 0.6


class Standard(NamedTuple):
    """The outcome's median, and its standard deviation without the rows that are set ``aside``."""

    centre: Float[Array, ""]
    scale: Float[Array, ""]
    aside: Bool[Array, "row"]


def standardise(y: Float[Array, "row"], isolates: bool) -> Standard:
    xp = namespace(y)
    centre = xp.median(y)
    distance = abs(y - centre)
    top = distance[largest(distance, min(MOST_ISOLATED + 1, len(y)))]
    ordinary = (distance > 0).sum() - np.arange(1, len(top)) >= LEAST_ORDINARY
    aside = distance >= xp.where(isolates & ordinary & (top[:-1] > ISOLATION * top[1:]), top[:-1], np.inf).min()
    return Standard(centre, xp.where(aside, 0, y - centre).std(), aside)


class _Groups(NamedTuple):
    code: Int[Array, "row"]
    size: int

    def totals(self, values: Float[Array, "row"]) -> Float[Array, "group"]:
        return adding(self.code, self.size)(values.astype(np.float32))

    def medians(self, values: Float[Array, "row"]) -> Float[Array, "row"]:
        xp, sizes = namespace(values), self.totals(values == values).astype(np.int32)
        ordered, starts = values[xp.lexsort((values, self.code))], xp.cumsum(sizes) - sizes
        return ((ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2)[self.code]

    def means(self, values: Float[Array, "row"]) -> Float[Array, "row"]:
        return (self.totals(values) / self.totals(values == values))[self.code]

    def scales(self, centred: Float[Array, "row"]) -> Float[Array, "row"]:
        size = abs(centred)
        return namespace(size).maximum(losses.MAD_TO_SD * self.medians(size), 0.02 * self.means(size)).clip(min=1e-6)


def _unevenness(centred: Float[Array, "row"], scale: Array, groups: _Groups) -> tuple[Array, Array]:
    """For each group, the z score of its two tails' difference, and that difference as a share of both."""
    for _ in range(3):
        centred = centred - groups.means(losses.score(centred, scale))
    inner = losses.score(centred, scale)
    tails = losses.score(centred, 5 * scale) - inner
    # The location was estimated too, which the score's own term accounts for.
    slope = groups.means((abs(centred) > scale) & (abs(centred) < 5 * scale)) / groups.means(abs(centred) <= scale)
    difference = abs(groups.totals(tails))
    noise = groups.totals((tails - slope * inner) ** 2) ** 0.5
    return difference / noise.clip(min=1e-20), difference / groups.totals(abs(tails)).clip(min=1e-20)


def has_point_mass(y: Float[Array, "row"]) -> Bool[Array, ""]:
    ordered, step = namespace(y).sort(y), int(POINT_MASS * len(y))
    return (ordered[step:] == ordered[: len(y) - step]).any()


def favours_huber(
    residual: Float[Array, "row"], arm: Int[Array, "row"], contrasts: Float[Array, "row contrast"]
) -> Array:
    """``contrasts`` are weighted and centred. By them the two losses' average effects are compared."""
    xp, size = namespace(residual), contrasts.shape[1]
    arms, everyone = _Groups(arm, size + 1), _Groups(0 * arm, 1)
    residual = residual - arms.medians(residual)
    scale = everyone.scales(residual)
    huber = losses.score(residual, scale) / (abs(residual) <= scale).mean()
    gain = residual.var() / huber.var().clip(min=1e-20)
    pooled_z, share = _unevenness(residual, scale, everyone)
    z = xp.maximum(pooled_z[0], _unevenness(residual, arms.scales(residual), arms)[0].max())
    lost = contrasts * (residual - huber - (residual - huber).mean())[:, None]
    total = lost.sum(axis=0)
    statistic = total @ solve(lost.T @ lost + 1e-12 * xp.eye(size, dtype=lost.dtype), total[:, None])[:, 0]
    # The more Huber gains, the stronger the evidence must be that it changes the average effect.
    agree = special(residual).gammaincc(size / 2, statistic / 2) >= 0.1 / gain.clip(max=1e9) ** 3
    return (gain > LEAST_GAIN) & (z <= SKEW_Z) & (share[0] <= SKEW_SHARE) & agree
