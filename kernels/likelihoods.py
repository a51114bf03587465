"""What the averaged learner fits: a regression, a risk, or the chances of several arms.

The learner has one function of the covariates for each *output*, and one fit for each *lane* of weights. Outputs
that share a prior form a *part*: the main effect is one part, and the treatment contrasts are another.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from . import losses
from .arrays import Array, namespace
from .design import Blocks, Design

# Enough to find the residuals' scale to 1e-4.
BISECTIONS = 17
# A part's own noise is blended with this many rows' worth of everyone's, since a small arm says little of its own.
POOLED_ROWS = 10
# The exponential of a bend turns linear here, so that no prediction explodes.
STEEPEST = 5.0


class Local(NamedTuple):
    """The log-likelihood's expansion at the current fit, in terms of the index."""

    score: Float[Array, "channel lane row"]
    curvature: Float[Array, "*lane row"]
    slopes: Float[Array, "channel lane row"]
    """The mean's derivatives."""
    errors: Float[Array, "lane row"]
    """Residuals within the design's blocks."""


class Noise(NamedTuple):
    information: Float[Array, "part lane row"]
    """Each row's weight in the Hessian of one of the part's outputs."""
    dispersion: Float[Array, "part lane"]
    """The variance of a score, over its information."""
    cutoff: Float[Array, ""]
    squares: Float[Array, "part row"] | None = None
    """Each row's squared score in the lane that holds it out, if the noise may be uneven."""


def bent(index: Array, bend: Array, anchor: Array) -> tuple[Array, Array, Array]:
    """``anchor + (exp(bend * u) - 1) / bend`` with ``u = index - anchor``, and its derivatives in index and bend."""
    xp = namespace(index, bend)
    u = index - anchor
    raw = bend * u
    t = raw.clip(-4 * STEEPEST, STEEPEST)
    slope, small = xp.exp(t), abs(t) < 0.03
    safe = xp.where(small, 1, t)
    first = xp.where(small, 1 + t / 2 + t * t / 6, (slope - 1) / safe)
    second = xp.where(small, 0.5 + t / 3, (slope - first) / safe)
    inner = u * xp.where(small, 1, t / xp.where(small, 1, raw))
    return anchor + inner * first + slope * (u - inner), slope, inner * inner * second


def expit(index: Array) -> Array:
    return 1 / (1 + namespace(index).exp(-index.clip(-30, 30)))


def _by_part(squares: Float[Array, "output *rest"], parts: tuple[int, ...]) -> Float[Array, "part *rest"]:
    ends = np.cumsum(parts)
    return namespace(squares).stack(
        [squares[end - size : end].mean(axis=0) for end, size in zip(ends, parts, strict=True)]
    )


class Regression(NamedTuple):
    """``sum_i w_i M(y_i - g(sum_m c_im f_m(x_i)))``, within the design's blocks, with M a Huber loss.

    Given an ``anchor``, g is ``bent``, by an amount that is learned for each output. Otherwise it is the identity.
    """

    target: Float[Array, "row"]
    multipliers: Float[Array, "output row"]
    weights: Float[Array, "lane row"]
    threshold: Float[Array, ""]
    design: Design
    parts: tuple[int, ...]
    anchor: Float[Array, ""] | None = None
    outer: Float[Array, "row"] | None = None
    """Multiplies g. With one contrast it stands here, so that the effect itself may bend."""

    def combine(self, values: Float[Array, "output lane row"], bends: Float[Array, "output lane"]) -> Array:
        xp = namespace(values)
        total = (values * self.multipliers[:, None]).sum(axis=0)
        return total[None] if self.anchor is None else xp.stack([total, bends.T @ self.multipliers])

    def pull(self, local: Local) -> tuple[Float[Array, "output lane row"], Float[Array, "output lane"]]:
        """The adjoint of ``combine``, applied to the score."""
        bends = self.multipliers @ local.score[-1].T
        return self.multipliers[:, None] * local.score[0], bends * (self.anchor is not None)

    def within(self, values: Float[Array, "lane row"]) -> Array:
        return self.design.within(values.T, self.weights.T).T

    def local(self, index: Array, cutoff: Array) -> Local:
        xp = namespace(index)
        mean, *slopes = (
            (index[0], xp.ones_like(index[0, :, :1])) if self.anchor is None else bent(index[0], index[1], self.anchor)
        )
        if self.outer is not None:
            mean, slopes = mean * self.outer, [slope * self.outer for slope in slopes]
        errors, stacked = self.within(self.target - mean), xp.stack(slopes)
        score = self.design.back(losses.score(errors, cutoff).T, self.weights.T).T
        return Local(stacked * score, self.weights * losses.reweight(errors, cutoff), stacked, errors)

    def along(self, local: Local, index: Array, change: Array) -> tuple[Float[Array, "lane"], Array]:
        """The curvature along a change of the index, and how far that change would move the curvature's logarithm."""
        curvature = (local.curvature * self.within((local.slopes * change).sum(axis=0)) ** 2).sum(axis=1)
        if self.anchor is None:
            return curvature, 0 * curvature
        exponent = index[1] * change[0] + (index[0] - self.anchor) * change[1]
        return curvature, abs(exponent * (self.weights > 0)).max(axis=1)

    def noise(self, local: Local, spent: Float[Array, "part lane"]) -> Noise:
        """``spent`` is each part's degrees of freedom. The variance is generalised cross-validation's."""
        xp = namespace(local.errors)
        spread = _by_part(self.multipliers**2, self.parts)
        rows = (self.weights > 0).sum(axis=1).astype(spread.dtype)
        left = (
            1 - (0 if self.design.strata is None else (self.design.strata.size > 0).sum().astype(rows.dtype)) / rows[:1]
        )
        unspent = (1 - spent.sum(axis=0) / (rows * left)).clip(min=0.2)
        mass = self.weights[0] * (spread[-1] * local.slopes[0, 0] ** 2 if len(self.parts) == 1 else 1)
        scale = losses.robust_scale(local.errors[0], mass, BISECTIONS * xp.isfinite(self.threshold)) / unspent[0] ** 0.5
        cutoff, slope = self.threshold * scale, losses.curvature(local.errors[0], mass, scale, self.threshold)

        information = (self.weights * local.slopes[0] ** 2) * spread[:, None]
        squares, noisy = losses.score(local.errors, cutoff) ** 2, information * self.weights
        total = noisy.sum(axis=2)
        count = total**2 / (noisy**2).sum(axis=2).clip(min=1e-30)
        pooled = (self.weights * squares).sum(axis=1) / self.weights.sum(axis=1)
        own = (noisy * squares).sum(axis=2) / total.clip(min=1e-30) / (1 - spent / (count + POOLED_ROWS)).clip(min=0.2)
        variance = (count * own + POOLED_ROWS * pooled / unspent) / (count + POOLED_ROWS) / (unspent * left)
        dispersion = variance.clip(min=1e-7) * total / (slope * information.sum(axis=2)).clip(min=1e-30)
        held_out = noisy[:, 0] * (squares * (self.weights == 0)).sum(axis=0) if len(squares) > 1 else None
        return Noise(slope * information, dispersion * self._design_effect(local, cutoff), cutoff, held_out)

    def _design_effect(self, local: Local, cutoff: Array) -> Array:
        """What correlation ``within`` leaves among a cluster's scores, as when the effect differs by cluster."""
        if self.design.clusters is None:
            return np.float32(1)
        weights = self.weights[0, :, None]
        scores = self.design.within((self.multipliers * local.slopes[0, 0]).T, weights)
        scores = scores * weights * losses.score(local.errors[0], cutoff)[:, None]
        together, apart = (
            _by_part((each**2).sum(axis=0), self.parts) for each in (self.design.clusters.totals(scores), scores)
        )
        return (together / apart.clip(min=1e-30)).clip(min=1)[:, None]

    def bend_column(self, local: Local) -> Float[Array, "row"]:
        if self.anchor is None:
            return 0 * self.target
        return local.slopes[1, 0] * local.slopes[0, 0] / (local.slopes[0, 0] ** 2 + 1e-30)

    def by_design(self, terms: Float[Array, "term column row"]) -> tuple[Float[Array, "part term"], Array]:
        """The share of each term's information that the design's blocks leave, and the inflation of its variance."""
        xp, weights = namespace(terms), self.weights[0]
        if self.design.strata is None and self.design.clusters is None:
            return xp.ones((len(self.parts), len(terms)), terms.dtype), xp.ones(1, terms.dtype)
        probes, multipliers = terms.sum(axis=1), self.multipliers * (1 if self.outer is None else self.outer)
        columns = (
            (probes - probes.mean(axis=1, keepdims=True)) * multipliers[np.cumsum(self.parts) - 1, None]
        ).transpose(2, 0, 1)
        sizes = (
            xp.einsum("i,ipg->pg", weights, each**2)
            for each in (self.design.within(columns, weights[:, None, None]), columns)
        )
        return (next(sizes) / next(sizes).clip(min=1e-20)).clip(1e-3, 1), xp.ones(1, terms.dtype)


class Choice(NamedTuple):
    """The multinomial logit: class k has log odds ``offset_k + sum_m loadings_mk f_m(x)``.

    Loadings may differ by row, which makes a binary outcome's risk a case of it.
    """

    chosen: Float[Array, "channel row"]
    """Indicators of all classes but the last, whose log odds are zero."""
    loadings: Float[Array, "output channel #row"]
    offset: Float[Array, "channel #row"]
    weights: Float[Array, "lane row"]
    parts: tuple[int, ...]
    clusters: Blocks | None = None
    variance: Float[Array, ""] | float = 1.0
    """Of ``chosen``, relative to that of a draw."""

    def _mix(self, values: Array, loadings: Array) -> Array:
        xp = namespace(values)
        if loadings.shape[2] == 1:
            return xp.tensordot(loadings[:, :, 0], values, (0, 0))
        return (values[:, None] * loadings[:, :, None]).sum(axis=0)

    def combine(self, values: Float[Array, "output lane row"], bends: Array) -> Array:
        return self._mix(values, self.loadings)

    def pull(self, local: Local) -> tuple[Array, Array]:
        pull = self._mix(local.score, self.loadings.swapaxes(0, 1))
        return pull, 0 * pull[:, :, 0]

    def chances(self, index: Float[Array, "channel lane row"]) -> Array:
        xp = namespace(index)
        logits = index + self.offset[:, None]
        top = logits.max(axis=0).clip(min=0)
        odds = xp.exp((logits - top).clip(min=-30))
        return odds / (odds.sum(axis=0) + xp.exp(-top.clip(max=30)))

    def local(self, index: Array, cutoff: Array) -> Local:
        chances = self.chances(index)
        errors = self.chosen[:, None] - chances
        return Local(self.weights * errors, self.weights, chances, errors[0])

    @staticmethod
    def _variance(chances: Array, change: Array) -> Array:
        weighted = chances * change
        return ((weighted * change).sum(axis=0) - weighted.sum(axis=0) ** 2).clip(min=0)

    def along(self, local: Local, index: Array, change: Array) -> tuple[Array, Array]:
        curvature = (self.weights * self._variance(local.slopes, change)).sum(axis=1)
        # A step raises the curvature only where it moves a class towards even odds.
        return curvature, (change * (1 - 2 * local.slopes) * (self.weights > 0)).max(axis=(0, 2)).clip(min=0)

    def noise(self, local: Local, spent: Array) -> Noise:
        squares = self._mix(local.slopes, self.loadings.swapaxes(0, 1) ** 2)
        variances = (squares - self._mix(local.slopes, self.loadings.swapaxes(0, 1)) ** 2).clip(min=1e-6)
        information = self.weights * _by_part(variances, self.parts)
        dispersion = self.variance * (information * self.weights).sum(axis=2) / information.sum(axis=2)
        return Noise(information, dispersion, 0 * dispersion[0, 0])

    def bend_column(self, local: Local) -> Array:
        return 0 * self.weights[0]

    def by_design(self, terms: Float[Array, "term column row"]) -> tuple[Array, Array]:
        """A term's score is inflated as far as both its columns and the classes run together within clusters."""
        xp, weights = namespace(terms), self.weights[0]
        whole = xp.ones((len(self.parts), len(terms)), terms.dtype)
        if (clusters := self.clusters) is None:
            return whole, xp.ones(1, terms.dtype)

        def excess(values: Float[Array, "column row"]) -> Array:
            scores = ((values - (values @ weights / weights.sum())[:, None]) * weights).T
            return ((clusters.totals(scores) ** 2).sum(axis=0) / (scores**2).sum(axis=0).clip(min=1e-20) - 1).clip(
                min=0
            )

        most = ((clusters.totals(weights) ** 2).sum() / (weights**2).sum() - 1).clip(min=1e-6)
        return whole, 1 + excess(self.chosen).mean() * (excess(terms.sum(axis=1)) / most).clip(max=1)
