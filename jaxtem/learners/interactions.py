"""Which pairs and corners the averaged learner tries. They are found from the scores of a first, additive fit."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..kernels import corners, terms
from ..kernels.arrays import Array, in_turn, largest, namespace, put, single
from ..kernels.corners import Corners, Scores
from ..kernels.likelihoods import expit
from .sheets import Outlined

# The log prior of a product of two of: a line, a quadratic and a cubic.
_PRODUCT_ODDS = np.log(single([[1, 0.2, 0.1], [0.2, 0.05, 0.03], [0.1, 0.03, 0.02]]))
# The search for pairs multiplies at most this many values.
PAIR_WORK = 2**30
# Corners are sought among this many covariates, which include those of this many of the best pairs.
CORNER_COVARIATES, LEADING_PAIRS = 12, 3
# A corner's log odds against a pair's. They pay for the search of its thresholds.
AS_CORNER = -5.0
# A corner's interaction is beyond doubt with this log Bayes factor, after allowing for the number of pairs.
BEYOND_DOUBT = 25.0


class Interactions(NamedTuple):
    pairs: Int[Array, "pair 2"]
    pair_tilt: Float[Array, "part pair"]
    corners: Corners
    corner_tilt: Float[Array, "part corner"]
    certain: Bool[Array, "corner"]


def _pairs(outlines: Array, scores: Float[Array, "output row"], odds: Array, count: int) -> Int[Array, "pair 2"]:
    """The pairs whose products have the largest sandwich score statistics."""
    xp, (p, _, rows) = namespace(outlines, scores), outlines.shape
    every = -(-rows // (8 * terms.SAMPLED_ROWS))
    size = int(np.clip((PAIR_WORK * every / (rows * len(scores))) ** 0.5 // 3, 8, 256))
    among = largest(odds, min(p, size))
    # Normal scores stand in for the line, so that no outlying value decides.
    features = outlines[among, 1:4, ::every].clip(-3, 3).swapaxes(0, 1).reshape(3 * len(among), -1)
    scores = scores[:, ::every]
    squares = in_turn(lambda score: ((features * score) @ features.T) ** 2, scores).sum(axis=0)
    rooted = features**2 * (scores**2).sum(axis=0) ** 0.5
    variances = rooted @ rooted.T
    chi = (squares / (variances + 1e-3 * variances.mean() + 1e-30)).reshape(3, len(among), 3, len(among))
    evidence = (0.4 * len(scores) * chi + _PRODUCT_ODDS[:, None, :, None]).max(axis=0).max(axis=1)
    heredity = _heredity(odds[among])
    evidence = xp.where(np.tri(len(among), k=-1, dtype=bool), evidence + heredity[:, None] + heredity, -np.inf)
    best = largest(evidence.ravel(), count)
    return xp.stack([among[best // len(among)], among[best % len(among)]], axis=1)


def _heredity(odds: Array) -> Array:
    """A covariate that matters alone is likelier to matter with others."""
    return namespace(odds).log(0.5 + 1.5 * expit(odds))


def find(
    outlined: Outlined,
    left: Scores,
    weights: Array,
    odds: Float[Array, "covariate"],
    tilt: Array,
    counts: tuple[int, int],
) -> Interactions:
    """``counts`` pairs and corners. ``odds`` are from the first fit; a ``tilt`` of minus infinity bars a covariate."""
    (sheet, layout, outlines), xp = outlined, namespace(outlined, left)
    pairs, found, evidence = _pairs(outlines, left.scores, odds, counts[0]), layout.corners, np.zeros(0, np.float32)
    if counts[1]:
        among = largest(put(odds, pairs[:LEADING_PAIRS], np.inf), min(len(odds), CORNER_COVARIATES))
        values, knots = sheet.values[among], layout.scales.knots[among]
        found, evidence = corners.search(values, knots, weights, left, counts[1], sheet.gaps)
        found = found._replace(covariates=among[found.covariates])

    def own_tilt(members: Int[Array, "term member"]) -> Float[Array, "part term"]:
        barred = xp.where(tilt > -np.inf, 0, tilt)[:, members].sum(axis=2)
        return single(_heredity(odds)[members[:, :2]].sum(axis=1) + barred)

    certain = evidence > BEYOND_DOUBT + math.log(math.comb(len(odds) + sheet.omitted, 2))
    return Interactions(pairs, own_tilt(pairs), found, own_tilt(found.covariates) + AS_CORNER, certain)
