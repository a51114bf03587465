"""The averaged learner: one pure function behind the propensity, the outcome and the effect.

A quick fit of every covariate's outline says which covariates get a full curve, and which pairs a product term. All
terms are then weighed by their evidence together, on all rows and without each fold.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from ..kernels import averaging, corners, losses, terms
from ..kernels.arrays import Array, eigh, either, in_turn, largest, namespace, put, single, solve
from ..kernels.averaging import Columns, State
from ..kernels.beliefs import Family
from ..kernels.likelihoods import Local, Regression, expit
from .sheets import Function, Layout, Sheet, expand, in_pieces, outlines_of

PILOT_ROUNDS, MOST_ROUNDS = 5, 16
# The log likelihood that held-out rows must gain from a bend.
BEND_EVIDENCE = 2.0
# The log odds that whole numbers are labels, against that they are amounts.
AS_LABELS = -1.5
# This many columns of whole numbers keep their indicators after the first fit.
LABELLED = 4
# The log prior of a product of two of: a line, a quadratic and a cubic.
_PRODUCT_ODDS = np.log(single([[1, 0.2, 0.1], [0.2, 0.05, 0.03], [0.1, 0.03, 0.02]]))
# The search for pairs multiplies at most this many values.
PAIR_WORK = 2**30
# How many covariates get a full curve, and how many pairs a product term, with fewer and with more than this many rows.
CURVES, PAIRS, MANY_ROWS = (12, 20), (6, 16), 3000
# How many corners are sought, among how many covariates, and their log odds against a pair, for the search of cuts.
CORNERS, CORNER_COVARIATES, AS_CORNER = (2, 6), 12, -5.0
GATE = 10.0
# Very tall tables get fewer curves and pairs, so that these hold at most this many values.
MOST_VALUES = 2**28


class Outlined(NamedTuple):
    """A sheet with what every model of it needs."""

    sheet: Sheet
    layout: Layout
    outlines: Float[Array, "covariate function row"]


class Fitted(NamedTuple):
    layout: Layout
    columns: Columns
    families: list[Family]
    state: State


class Prior(NamedTuple):
    """For each part: how reluctant it is to take a covariate, and a pair for each pair that there is."""

    single: tuple[float, ...]
    pair: tuple[float, ...]
    detail: float = 1.0
    """Its share of the usual numbers of curves and pairs. With less than all, it has no corners."""


def _families(
    sheet: Sheet, layout: Layout, columns: Columns, prior: Prior, tilt: Array, pair_tilt: Array, free: Array, real: Array = False
) -> list[Family]:
    """``tilt`` is (part, covariate), and ``pair_tilt`` that of the pairs and then the corners.

    ``free`` is how many unpenalised functions each covariate has.
    """
    xp, alone = namespace(columns.dense), single(prior.single) + sheet.omitted
    numbers = xp.where(np.array(sheet.levels) > 2, -np.inf, tilt).astype(np.float32)
    width, count, families = len(layout.functions), len(layout.curves), []
    if len(layout.outlines):
        roots = terms.diagonal_roots(terms.OUTLINE_SHAPES[:, :width])
        rest = put(numbers, (slice(None), layout.curves), -np.inf)
        families.append(
            Family(
                [roots],
                single([0.4, 0.25, 0.15, 0.2]),
                width,
                rest,
                np.zeros(len(layout.outlines), bool),
                0,
                alone,
            )
        )
    if count:
        start, ramps = 1 + width * len(layout.outlines), layout.means.shape[1]
        block = columns.dense[start : start + count * ramps].reshape(count, ramps, -1)
        roots = terms.curve_roots(layout.scales.take(layout.curves), block, free[layout.curves])
        kept = (free[layout.curves] > 0) & (numbers[0, layout.curves] > -np.inf)
        families.append(Family(roots, terms.CURVE_SHARES, ramps, numbers[:, layout.curves], kept, 0, alone))
    if len(layout.pairs):
        reluctance = single(prior.pair) * single(math.comb(len(sheet.levels) + sheet.omitted, 2))
        roots = terms.diagonal_roots(terms.PAIR_SHAPES)
        families.append(
            Family(
                [roots],
                single([0.4, 0.2, 0.4]),
                terms.LEADING**2,
                pair_tilt[:, : len(layout.pairs)],
                np.zeros(len(layout.pairs), bool),
                1,
                reluctance,
            )
        )
    if count := len(layout.corners.middle):
        shares, unfree = corners.shares(len(sheet.levels)), np.zeros(count, bool)
        odds = pair_tilt[:, len(layout.pairs) :] + AS_CORNER
        families.append(Family(layout.corners.roots(), shares, corners.WIDTH, odds, unfree, 1, reluctance, ~real))
    if sheet.factors:
        declared = xp.asarray(sheet.levels)[layout.factors] > 2
        labels = tilt[:, layout.factors] + single(xp.where(declared, 0, AS_LABELS))
        families.append(
            Family([], np.ones(1, np.float32), columns.levels, labels, (free[layout.factors] > 0) & declared, 0, alone)
        )
    bend = np.zeros((len(alone), 1), np.float32)
    return [
        *families,
        Family([], np.ones(1, np.float32), 1, bend, np.zeros(1, bool), 2, single([3] * len(alone))),
    ]


def _covariate_odds(layout: Layout, state: State) -> Float[Array, "part covariate"]:
    """Each covariate's log odds of being present on its own, in the first lane."""
    xp, odds = namespace(state.coef), iter(state.odds)
    best = xp.full((len(state.spent), len(layout.scales.knots)), -np.inf, np.float32)
    for covariates in (layout.outlines, layout.curves, layout.pairs, layout.corners.covariates, layout.factors):
        if len(covariates):
            own = next(odds)[:, :, 0]
            if covariates.ndim == 1:
                best = put(best, (slice(None), covariates), xp.maximum(best[:, covariates], own))
    return best


def _find_pairs(outlines: Array, scores: Float[Array, "output row"], odds: Array, count: int) -> Int[Array, "pair 2"]:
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


def _find_corners(outlined: Outlined, likelihood: Any, state: State, scores: Array, priority: Array) -> tuple[corners.Corners, Array]:
    (sheet, layout, _), part = outlined, np.repeat(np.arange(len(likelihood.parts)), likelihood.parts)
    among, noise = largest(priority, min(len(priority), CORNER_COVARIATES)), state.dispersion[part]
    left = corners.Scores(scores / noise, state.shrinkage.geometry.information[part] / noise)
    count = CORNERS[scores.shape[1] >= MANY_ROWS]
    arguments = sheet.values[among], layout.scales.knots[among], likelihood.weights[0]
    found, evidence = corners.search(*arguments, left, count, sheet.gaps)
    return found._replace(covariates=among[found.covariates]), evidence > np.log(math.comb(len(priority) + sheet.omitted, 2)) + GATE


def _heredity(odds: Array) -> Array:
    """A covariate that matters alone is likelier to matter in a pair."""
    xp = namespace(odds)
    return xp.log(0.5 + 1.5 / (1 + xp.exp(-odds.clip(-30, 30))))


def outline(sheet: Sheet) -> Outlined:
    xp, (p, rows) = namespace(sheet.values), sheet.values.shape
    count = 25 if rows < 20_000 else 33
    scales = terms.learn_scales(sheet.values, np.array(sheet.levels, int), count)
    none, functions = np.zeros(0, np.int32), np.arange(terms.LEADING + sheet.gaps)
    layout = Layout(
        scales,
        np.arange(p),
        functions,
        none,
        np.zeros((0, count), np.float32),
        none.reshape(0, 2),
        corners.Corners.zeros(0),
        np.array(sheet.factors, int),
        sheet.known,
    )
    layout = jax.tree.map(xp.asarray, layout)
    return Outlined(sheet, layout, outlines_of(scales, sheet.values, layout.outlines)[:, : len(functions)])


def learn(
    outlined: Outlined,
    likelihood: Any,
    prior: Prior,
    *,
    tilt: Array = 0.0,
    free: Array = 0,
    kept: int = 0,
    pairs: bool = True,
) -> Fitted:
    """Fit each lane of ``likelihood``.

    ``tilt`` adds to each covariate's log odds of being present, and ``free`` gives it that many unpenalised functions.
    ``kept`` is at least the number of covariates that have any.
    """
    sheet, layout, outlines = outlined
    xp, (p, rows), parts = namespace(sheet.values, likelihood.weights), sheet.values.shape, len(likelihood.parts)
    tilt, free = xp.zeros((parts, p), np.float32) + tilt, xp.zeros(p, np.int32) + free
    n_curves = min(p, round(prior.detail * CURVES[rows >= MANY_ROWS]))
    n_pairs = min(p * (p - 1) // 2, round(prior.detail * PAIRS[rows >= MANY_ROWS])) * pairs
    room = MOST_VALUES / (rows * (n_curves * layout.means.shape[1] + n_pairs * terms.LEADING**2) + 1)
    n_curves, n_pairs = (min(count, math.ceil(count * room)) for count in (n_curves, n_pairs))
    n_curves = max(n_curves, min(kept, p))
    real = False
    curves, chosen, pair_tilt = xp.arange(n_curves), layout.pairs, tilt[:, :0]
    declared = np.array(sheet.levels, int)[list(sheet.factors)] > 2
    factors = np.arange(min(len(declared), declared.sum() + LABELLED))
    if n_pairs or n_curves < p or len(factors) < len(declared):
        first = likelihood._replace(weights=likelihood.weights[:1])
        columns = expand(layout, sheet.values, outlines)
        state = averaging.fit(
            columns, _families(sheet, layout, columns, prior, tilt, pair_tilt, 0 * free), first, PILOT_ROUNDS
        )
        odds = _covariate_odds(layout, state).max(axis=0)
        if n_curves < p:
            curved = (abs(layout.scales.leading[:, 2]).sum(axis=1) > 0) & (np.array(sheet.levels) <= 2)
            curves = largest(xp.where(free > 0, np.inf, xp.where(curved, odds, -1e9)), n_curves)
        if len(factors) < len(declared):
            factors = largest(xp.where(declared, np.inf, state.odds[-2][:, :, 0].max(axis=0)), len(factors))
        if n_pairs:
            scores = first.pull(first.local(state.index, state.cutoff))[0][:, 0]
            chosen = _find_pairs(outlines, scores, odds, n_pairs)
            allowed = xp.where(tilt > -np.inf, 0, tilt)
            pair_tilt = (_heredity(odds) + allowed)[:, chosen].sum(axis=2).astype(np.float32)
            if prior.detail >= 1:
                found, real = _find_corners(outlined, first, state, scores, put(odds, chosen[:3], np.inf))
                layout, own = layout._replace(corners=found), found.covariates
                own = _heredity(odds)[own[:, :2]].sum(axis=1) + allowed[:, own].sum(axis=2)
                pair_tilt = xp.concatenate([pair_tilt, single(own)], axis=1)
    weights = likelihood.weights[0]
    means = in_pieces(
        lambda x, knots: terms.ramp_means(x, knots, weights),
        (sheet.values[curves], layout.scales.knots[curves]),
        layout.means.shape[1],
    )
    outlined_count = p * (n_curves < p)
    layout = layout._replace(outlines=layout.outlines[:outlined_count], curves=curves, means=means, pairs=chosen)
    layout = layout._replace(factors=layout.factors[factors], known=layout.known[factors])
    columns = expand(layout, sheet.values, outlines[:outlined_count])
    families = _families(sheet, layout, columns, prior, tilt, pair_tilt, free, real)
    return Fitted(layout, columns, families, averaging.fit(columns, families, likelihood, MOST_ROUNDS))


def bend(fitted: Fitted, likelihood: Regression, folds: Int[Array, "row"]) -> Fitted:
    """Let the link of a regression bend about ``average_of`` the fit, if held-out rows gain by it.

    On the rows that it was fitted to, a bend always seems to help: it sharpens whatever noise the terms have taken.
    """
    xp, straight, weights = namespace(fitted.state.coef), fitted.state, likelihood.weights[0]
    bent = likelihood._replace(anchor=average_of(fitted))

    def held_out(model: Regression, index: Array) -> Local:
        own = xp.take_along_axis(index, folds[None, None] + 1, axis=1)
        return model._replace(weights=weights[None]).local(own, straight.cutoff)

    def gain(count: int) -> Array:
        part = columns[:, :count]
        gram, pull = (part.T * weights) @ part, (part.T * weights) @ losses.score(before, straight.cutoff)[:, None]
        return (
            pull * solve(gram * single(1 + 1e-4 * np.eye(count)) + 1e-9 * xp.eye(count, dtype=gram.dtype), pull)
        ).sum()

    def refit() -> State:
        state = averaging.fit(fitted.columns, fitted.families, bent, MOST_ROUNDS, straight)
        after = held_out(bent, state.index).errors[0]
        saved = weights * (losses.value(before, straight.cutoff) - losses.value(after, straight.cutoff))
        # The gain must also stand out from its own noise, or one far row could win it.
        gains = (saved.sum() > BEND_EVIDENCE * noise) & (saved.sum() ** 2 > BEND_EVIDENCE * (saved**2).sum())
        return either(gains, lambda: state._replace(index=state.index[:1]), lambda: straight)

    # Tukey's test of the squared index spares the refit where it could not gain.
    local, outputs = held_out(likelihood, straight.index), len(likelihood.multipliers)
    before, index = local.errors[0], xp.take_along_axis(straight.index[0], folds[None] + 1, axis=0)[0] - bent.anchor
    columns = xp.concatenate([likelihood.multipliers * local.slopes[0] * index**power for power in range(3)]).T
    columns = likelihood.design.within(columns, weights[:, None])
    noise = weights**2 @ losses.score(before, straight.cutoff) ** 2 / weights.sum()
    promising = gain(3 * outputs) - gain(2 * outputs) > (outputs + 2 * BEND_EVIDENCE) * noise
    return fitted._replace(state=either(promising, refit, lambda: straight))


def presence(fitted: Fitted) -> Float[Array, "part covariate"]:
    """The posterior probability that each covariate has a term of its own."""
    return expit(_covariate_odds(fitted.layout, fitted.state))


def lane_weights(weights: Float[Array, "row"], folds: Int[Array, "row"], count: int) -> Float[Array, "lane row"]:
    """All rows, and then all but each fold."""
    return (weights * (folds != np.arange(-1, count, dtype=np.int32)[:, None])).astype(np.float32)


def whitening(
    multipliers: Float[Array, "row contrast"], weights: Float[Array, "row"]
) -> Float[Array, "output contrast"]:
    """The symmetric matrix that makes the multipliers uncorrelated, so that all contrasts share one prior."""
    variances, axes = eigh((multipliers.T * (weights / weights.sum())) @ multipliers)
    return (axes * variances.clip(min=1e-12) ** -0.5 @ axes.T).astype(np.float32)


def function_of(fitted: Fitted, loadings: Float[Array, "output index"], anchor: Array = 0.0) -> Function:
    """Each lane's fit, with its outputs mixed by ``loadings``.

    All lanes take the first one's constants. A fold's own would lean away from the rows that it holds out, which
    adds noise where there are few units. A level that no training row had counts as the average.
    """
    geometry, layout, xp = fitted.state.shrinkage.geometry, fitted.layout, namespace(fitted.state.coef)
    coef = averaging.uncentred(fitted.state.coef, geometry, -1)
    coef = averaging.uncentred(xp.where(np.arange(coef.shape[2]) == 0, coef[:, :1], coef), geometry)
    if len(layout.factors):
        span = slice(len(fitted.columns.dense), -1)
        levels = coef[:, :, span].reshape(*coef.shape[:2], *layout.known.shape)
        shares = geometry.means[:, None, span].reshape(len(coef), 1, *layout.known.shape)
        levels = xp.where(shares > 0, levels, (levels * shares).sum(axis=3, keepdims=True))
        coef = put(coef, (slice(None), slice(None), span), levels.reshape(*coef.shape[:2], -1))
    zero = xp.zeros((), np.float32)
    return Function(layout, xp.tensordot(loadings, coef, (0, 0)), zero + anchor, zero, zero)


def average_of(fitted: Fitted) -> Float[Array, ""]:
    """The first output's mean over the rows."""
    return averaging.uncentred(fitted.state.coef, fitted.state.shrinkage.geometry, -1)[0, 0, 0]
