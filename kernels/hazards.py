"""A discrete hazard, as a likelihood for the averaged learner.

Time is cut into steps. The log odds that something happens to a row in a step, given that it had not before, are
``baseline(arm, step) + level(x, arm) + slope(x, arm) * clock(step)``. So hazards need not be proportional, and no
table of person-periods is formed: each row's steps are summed into one score for the level and one for the slope.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .arrays import Array, namespace, repeat
from .design import Blocks
from .likelihoods import Choice, Local, Noise, _by_part, expit

# Where all who are at risk fail, this much of a row is taken to survive, so that the log odds are finite.
LEAST_SURVIVORS = 0.1
BASELINE_STEPS = 4


class Exposure(NamedTuple):
    happened: Float[Array, "step row"]
    exposed: Float[Array, "step row"]
    """The share of each step for which a row was at risk. It is one in the step in which it happened."""


class LifeTable(NamedTuple):
    """Weighted counts."""

    events: Float[Array, "step arm"]
    survivors: Float[Array, "step arm"]

    @classmethod
    def of(cls, exposure: Exposure, in_arms: Float[Array, "row arm"]) -> "LifeTable":
        events = exposure.happened @ in_arms
        return cls(events, (exposure.exposed @ in_arms - events).clip(min=LEAST_SURVIVORS))

    @property
    def logits(self) -> Float[Array, "step arm"]:
        return namespace(self.events).log((self.events / self.survivors).clip(min=1e-12))


def clock(table: LifeTable) -> Float[Array, "step"]:
    """Each step's place among the events, centred and scaled so that a slope is about as well known as a level."""
    shares = table.events.sum(axis=1) / table.events.sum().clip(min=1e-20)
    return (12**0.5 * (shares.cumsum() - shares / 2 - 0.5)).astype(np.float32)


def with_baseline(
    index: Float[Array, "step row"], exposure: Exposure, received: Float[Array, "row arm"], weights: Float[Array, "row"]
) -> Float[Array, "step row"]:
    """Hazards with log odds ``index``, moved in each arm and step until they expect the events that it had."""
    xp, in_arms = namespace(index, received), received * weights[:, None]
    table = LifeTable.of(exposure, in_arms)
    wanted = table.events * (exposure.exposed @ in_arms) / (table.events + table.survivors)

    def step(_: int, baseline: Array) -> Array:
        hazards = expit(index + baseline @ received.T)
        expected = exposure.exposed * hazards
        mean, variance = (each @ in_arms + 1e-20 for each in (expected, expected * (1 - hazards)))
        # Newton's step for the logarithm of the count, which is all but exact where hazards are small.
        return baseline + (xp.log((wanted + 1e-20) / mean) * mean / variance).clip(-3, 3)

    baseline = repeat(BASELINE_STEPS, step, table.logits)
    return expit(index + baseline @ received.T) * ((table.events > 0).astype(index.dtype) @ received.T)


class Hazard(NamedTuple):
    """A binomial likelihood over each row's steps. The index has a channel for each function of time."""

    observed: Float[Array, "channel row"]
    """The functions of time at the row's event, or zero."""
    exposed: Float[Array, "step row"]
    offset: Float[Array, "step row"]
    shapes: Float[Array, "channel step"]
    loadings: Float[Array, "output channel row"]
    weights: Float[Array, "lane row"]
    parts: tuple[int, ...]
    clusters: Blocks | None = None

    def combine(self, values: Float[Array, "output lane row"], bends: Array) -> Float[Array, "channel lane row"]:
        return (values[:, None] * self.loadings[:, :, None]).sum(axis=0)

    def pull(self, local: Local) -> tuple[Array, Array]:
        pull = (local.score * self.loadings[:, :, None]).sum(axis=1)
        return pull, 0 * pull[:, :, 0]

    def local(self, index: Float[Array, "channel lane row"], cutoff: Array) -> Local:
        """``curvature`` is (channel, channel, lane, row), and ``slopes`` each row's mean hazard."""
        xp = namespace(index)
        hazards = expit(xp.tensordot(self.shapes, index, (0, 0)) + self.offset[:, None])
        expected = hazards * self.exposed[:, None]
        counts = xp.tensordot(self.shapes, expected, 1)
        curvature = xp.tensordot(self.shapes[:, None] * self.shapes, expected - expected * hazards, 1)
        errors = self.observed[:, None] - counts
        return Local(
            self.weights * errors, self.weights * curvature, 1 - curvature[0, 0] / (counts[0] + 1e-20), errors[0]
        )

    def along(self, local: Local, index: Array, change: Array) -> tuple[Array, Array]:
        curvature = (local.curvature * change * change[:, None]).sum(axis=(0, 1, 3))
        # A step raises the curvature only where it moves a hazard towards even odds, and most at either end of time.
        ends = namespace(change).tensordot(self.shapes[:, np.array([0, -1])], change, (0, 0))
        return curvature.clip(min=0), (ends * (1 - 2 * local.slopes) * (self.weights > 0)).max(axis=(0, 2)).clip(min=0)

    def noise(self, local: Local, spent: Array) -> Noise:
        own = namespace(local.score).stack([each[at] for at, each in enumerate(local.curvature)])
        variances = (own * self.loadings[:, :, None] ** 2).sum(axis=1)
        information = _by_part(variances, self.parts) + 1e-6 * self.weights
        dispersion = (information * self.weights).sum(axis=2) / information.sum(axis=2)
        return Noise(information, dispersion, 0 * dispersion[0, 0])

    def bend_column(self, local: Local) -> Array:
        return 0 * self.weights[0]

    def by_design(self, terms: Float[Array, "term column row"]) -> tuple[Array, Array]:
        """As for any choice, with the martingale residual for what was chosen."""
        residual = self.observed[:1] - (self.exposed * expit(self.offset)).sum(axis=0)
        return Choice(residual, None, None, self.weights, self.parts, self.clusters).by_design(terms)
