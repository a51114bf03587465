"""Doubly robust scores for a target population, as a pure function.

The inverse-propensity weights are first moved, as little as possible, to balance the ``Confounders``.
"""

from typing import NamedTuple

from jaxtyping import Float

from ..kernels.arrays import Array, in_turn, namespace
from .adjustment import Adjustment
from .confounders import CAUTION

TARGETS = ("all", "treated", "overlap")
# A chi-square of the propensities that leaves no doubt of confounding, and the confounders that double its caution.
CONFOUNDED, SEVERAL = 30.0, 10.0


class Scores(NamedTuple):
    """For each of several populations."""

    scores: Float[Array, "population row arm"]
    """On the standardised scale. A column's weighted mean estimates the population's outcome under that arm."""
    members: Float[Array, "population row"]
    weights: Float[Array, "population row"]
    """Each row's weight in standing for the population, within its own arm."""
    extrapolation: Float[Array, "population arm"]
    """The outcome model's variance in what the weights could not balance."""


def _populations(adjustment: Adjustment, target: str, arm: int) -> tuple[Array, Array]:
    """Each row's membership of the population, and its expected membership given the covariates."""
    xp, chances = namespace(adjustment.chances), adjustment.chances
    if target == "treated":
        return adjustment.received[:, arm], chances[:, arm]
    if target == "overlap":
        return (1 / (1 / chances.clip(min=1e-30)).sum(axis=1),) * 2
    return (xp.ones_like(chances[:, 0]),) * 2


def _caution(adjustment: Adjustment) -> Float[Array, ""]:
    """It grows with the evidence of confounding, and with the number of confounders, whose remnants add up.

    Where imbalance is chance, caution only adds noise.
    """
    shares, confounders = adjustment.shares, adjustment.presence[2].sum()
    explained = ((adjustment.chances - shares) ** 2 / shares.clip(min=1e-9)).sum()
    return CAUTION + explained.clip(max=CONFOUNDED) * (1 + confounders / SEVERAL)


def _balanced(adjustment: Adjustment, members: Array, start: Array, residual: Array) -> tuple[Array, Array]:
    """The (population, row) weights nearest to ``start`` that balance the features, and ``Scores.extrapolation``."""
    xp, weights, confounders = namespace(members), adjustment.weights, adjustment.confounders
    wanted, caution = (members * weights).T, _caution(adjustment)

    def within(own: Float[Array, "row"]) -> tuple[Array, Array]:
        share = own @ weights / weights.sum()
        # A small arm's own curve departs from the main effect by the whole of the effect's variation.
        move, left = confounders.least_move(
            own * weights, wanted - (start * own * weights).T, (1 - share) / share, caution
        )
        noise = (own * weights**2) @ residual**2 / (own @ weights)
        # The other arms' rows have shown the main effect, so only its posterior variance is at stake.
        doubt = xp.where(confounders.varying, 1, 1 - confounders.informed) @ left * noise
        return move.T * own, doubt / (members @ weights) ** 2

    moves, doubt = in_turn(within, adjustment.received.T)
    return start + moves.sum(axis=0), doubt.T


def scores(adjustment: Adjustment, y: Float[Array, "row"], target: str = "all") -> Scores:
    """``y`` is the standardised outcome as given. For ``"treated"`` each arm's rows are a population."""
    xp, received, n_arms = namespace(adjustment.chances), adjustment.received, adjustment.settings.n_arms
    pairs = [_populations(adjustment, target, arm) for arm in range(n_arms if target == "treated" else 1)]
    members, expected = (xp.stack(each) for each in zip(*pairs, strict=True))
    inverse = expected / (adjustment.propensity * received).sum(axis=1)
    inverse = xp.where(members > 0, 1, inverse) if target == "treated" else inverse
    residual = y - adjustment.levels - (adjustment.outcomes * received).sum(axis=1)
    doubt = xp.zeros((len(members), n_arms), inverse.dtype)
    if not adjustment.settings.by_design:
        inverse, doubt = _balanced(adjustment, members, inverse, residual * (adjustment.base.weights > 0))

    # A small stratum's level rests on the row's own outcome. Counted under that row's arm alone, it cancels in the
    # stratum's total, and leaves each row's score unbiased.
    shares = adjustment.shares
    counted = xp.where(adjustment.whole[:, None] & (shares > 0), received / shares.clip(min=1e-30), 1)
    baseline = adjustment.baseline[:, None]
    means = (
        adjustment.outcomes + baseline + (adjustment.levels[:, None] - baseline) * (counted if target == "all" else 1)
    )
    totals = members[..., None] * means + (inverse * residual)[..., None] * received
    size = (members @ adjustment.weights / adjustment.weights.sum())[:, None, None]
    estimate = (adjustment.weights @ totals)[:, None] / adjustment.weights.sum() / size
    return Scores(estimate + (totals - members[..., None] * estimate) / size, members, inverse, doubt)
