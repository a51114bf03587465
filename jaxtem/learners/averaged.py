"""The averaged learner: one pure function behind the propensity, the outcome and the effect.

A quick fit of every covariate's outline says which covariates get a full curve, and which interactions a term. All
terms are then weighed by their evidence together, on all rows and without each fold.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from ..kernels import averaging, corners, losses, terms
from ..kernels.arrays import Array, eigh, either, largest, namespace, put, single, solve
from ..kernels.averaging import Columns, State
from ..kernels.beliefs import Family
from ..kernels.likelihoods import Local, Regression, expit
from . import interactions
from .interactions import Interactions
from .sheets import Function, Layout, Outlined, Sheet, expand, in_pieces, outlines_of

PILOT_ROUNDS, MOST_ROUNDS, FOLD_ROUNDS = 5, 16, 5
# The log likelihood that held-out rows must gain from a bend.
BEND_EVIDENCE = 2.0
# The log odds that whole numbers are labels, against that they are amounts.
AS_LABELS = -1.5
# This many columns of whole numbers keep their indicators after the first fit.
LABELLED = 4
# How many curves, pairs and corners a model has, with fewer and with more than this many rows.
CURVES, PAIRS, CORNERS, MANY_ROWS = (12, 20), (6, 14), (2, 6), 3000
# Interactions, with the arm or between covariates, wait this many rounds. They could otherwise take over a share of
# the main effects, which shows only where they are extrapolated. A certain corner need not wait.
WAIT = 2
# The pool of the pairs and corners.
INTERACTIONS = 1
# Very tall tables get fewer curves and pairs, so that these hold at most this many values.
MOST_VALUES = 2**28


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
    sheet: Sheet, layout: Layout, columns: Columns, prior: Prior, tilt: Array, free: Array, joint: Interactions | None
) -> list[Family]:
    """``tilt`` is (part, covariate), and ``free`` how many unpenalised functions each covariate has."""
    xp, alone, families = namespace(columns.dense), single(prior.single) + sheet.omitted, []
    numbers = xp.where(np.array(sheet.levels) > 2, -np.inf, tilt).astype(np.float32)

    def add(roots: list, shares: Any, width: int, tilt: Array, free: Array = False, **fields: Any) -> None:
        fields = {"pool": 0, "reluctance": alone, "wait": WAIT * (np.arange(len(alone)) > 0)[:, None]} | fields
        families.append(Family(roots, single(shares), width, tilt, np.zeros(tilt.shape[1], bool) | free, **fields))

    if len(layout.outlines):
        roots = terms.diagonal_roots(terms.OUTLINE_SHAPES[:, : len(layout.functions)])
        add([roots], terms.OUTLINE_SHARES, len(layout.functions), put(numbers, (slice(None), layout.curves), -np.inf))
    if len(layout.curves):
        block = columns.dense[sum(layout.sizes()[:2]) : sum(layout.sizes()[:3])].reshape(*layout.means.shape, -1)
        own, functions = numbers[:, layout.curves], free[layout.curves]
        roots = terms.curve_roots(layout.scales.take(layout.curves), block, functions)
        add(roots, terms.CURVE_SHARES, layout.means.shape[1], own, (functions > 0) & (own[0] > -np.inf))
    if joint is not None:
        pooled = {
            "pool": INTERACTIONS,
            "reluctance": single(prior.pair) * single(math.comb(len(sheet.levels) + sheet.omitted, 2)),
        }
        add(
            [terms.diagonal_roots(terms.PAIR_SHAPES)],
            terms.PAIR_SHARES,
            terms.LEADING**2,
            joint.pair_tilt,
            wait=WAIT,
            **pooled,
        )
        if len(joint.certain):
            shapes = joint.corners.roots(), corners.shares(len(sheet.levels)), corners.WIDTH
            add(*shapes, joint.corner_tilt, wait=WAIT * ~joint.certain, **pooled)
    if sheet.factors:
        declared = xp.asarray(sheet.levels)[layout.factors] > 2
        labels = tilt[:, layout.factors] + single(xp.where(declared, 0, AS_LABELS))
        add([], [1], columns.levels, labels, (free[layout.factors] > 0) & declared)
    # All arms share one link. An arm's own could flatten its outcome by saturating, and explode on the other side.
    shared = single(np.where(np.arange(len(alone)) > 0, -np.inf, 0))[:, None]
    add([], [1], 1, shared, pool=2, wait=0, reluctance=single([3] * len(alone)))
    return families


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
    return Outlined(sheet, layout, outlines_of(layout, sheet.values, layout.outlines))


def learn(
    outlined: Outlined,
    likelihood: Any,
    prior: Prior,
    *,
    tilt: Array = 0.0,
    free: Array = 0,
    kept: int = 0,
    pairs: bool = True,
    rough_folds: bool = False,
) -> Fitted:
    """Fit each lane of ``likelihood``.

    ``tilt`` adds to each covariate's log odds of being present, and ``free`` gives it that many unpenalised functions.
    ``kept`` is at least the number of covariates that have any. With ``rough_folds`` the other lanes take only a few
    rounds from the first one's fit, which is too few for a nuisance.
    """
    sheet, layout, outlines = outlined
    xp, (p, rows), parts = namespace(sheet.values, likelihood.weights), sheet.values.shape, len(likelihood.parts)
    tilt, free = xp.zeros((parts, p), np.float32) + tilt, xp.zeros(p, np.int32) + free
    n_curves = min(p, round(prior.detail * CURVES[rows >= MANY_ROWS]))
    n_pairs = min(p * (p - 1) // 2, round(prior.detail * PAIRS[rows >= MANY_ROWS])) * pairs
    room = MOST_VALUES / (rows * (n_curves * layout.means.shape[1] + n_pairs * terms.LEADING**2) + 1)
    n_curves, n_pairs = (min(count, math.ceil(count * room)) for count in (n_curves, n_pairs))
    n_curves = max(n_curves, min(kept, p))
    curves, joint, first = xp.arange(n_curves), None, likelihood._replace(weights=likelihood.weights[:1])
    declared = np.array(sheet.levels, int)[list(sheet.factors)] > 2
    factors = np.arange(min(len(declared), declared.sum() + LABELLED))
    if n_pairs or n_curves < p or len(factors) < len(declared):
        columns = expand(layout, sheet.values, outlines)
        state = averaging.fit(
            columns, _families(sheet, layout, columns, prior, tilt, 0 * free, None), first, PILOT_ROUNDS
        )
        odds = _covariate_odds(layout, state).max(axis=0)
        if n_curves < p:
            curved = (abs(layout.scales.leading[:, 2]).sum(axis=1) > 0) & (np.array(sheet.levels) <= 2)
            curves = largest(xp.where(free > 0, np.inf, xp.where(curved, odds, -1e9)), n_curves)
        if len(factors) < len(declared):
            factors = largest(xp.where(declared, np.inf, state.odds[-2][:, :, 0].max(axis=0)), len(factors))
        if n_pairs:
            part = np.repeat(np.arange(parts), first.parts)
            scores, noise = first.pull(first.local(state.index, state.cutoff))[0][:, 0], state.dispersion[part]
            left = corners.Scores(scores / noise, state.shrinkage.geometry.information[part] / noise)
            counts = n_pairs, CORNERS[rows >= MANY_ROWS] * (prior.detail >= 1)
            joint = interactions.find(outlined, left, first.weights[0], odds, tilt, counts)
            layout = layout._replace(pairs=joint.pairs, corners=joint.corners)
    weights = likelihood.weights[0]
    means = in_pieces(
        lambda x, knots: terms.ramp_means(x, knots, weights),
        (sheet.values[curves], layout.scales.knots[curves]),
        layout.means.shape[1],
    )
    outlined_count = p * (n_curves < p)
    layout = layout._replace(outlines=layout.outlines[:outlined_count], curves=curves, means=means)
    layout = layout._replace(factors=layout.factors[factors], known=layout.known[factors])
    columns = expand(layout, sheet.values, outlines[:outlined_count])
    families = _families(sheet, layout, columns, prior, tilt, free, joint)
    if not rough_folds:
        return Fitted(layout, columns, families, averaging.fit(columns, families, likelihood, MOST_ROUNDS))
    start = averaging.in_lanes(averaging.fit(columns, families, first, MOST_ROUNDS), len(likelihood.weights))
    return Fitted(layout, columns, families, averaging.fit(columns, families, likelihood, FOLD_ROUNDS, start))


def _without_interactions(fitted: Fitted) -> tuple[list[Family], State]:
    """A start at which they wait again. A bend explains products too, and the first there keeps the other out."""
    state, joint = fitted.state, [family.pool == INTERACTIONS for family in fitted.families]
    widths = [family.tilt.shape[1] * family.width for family in fitted.families]
    geometry, kept = state.shrinkage.geometry, ~np.repeat([False, *joint], [1, *widths])
    coef = averaging.uncentred(averaging.uncentred(state.coef, geometry, -1) * kept, geometry)
    families = [
        each._replace(wait=(averaging.RESUMED + WAIT) * own) for each, own in zip(fitted.families, joint, strict=True)
    ]
    return families, state._replace(
        coef=coef, beliefs=[each * (not own) for each, own in zip(state.beliefs, joint, strict=True)]
    )


def bend(fitted: Fitted, likelihood: Regression, folds: Int[Array, "row"], *, costly: bool = False) -> Fitted:
    """Let the link of a regression bend about ``average_of`` the fit, if held-out rows gain by it.

    On the rows that it was fitted to, a bend always seems to help: it sharpens whatever noise the terms have taken.
    A ``costly`` refit is tried only if it promises to remove more error than the fit has from noise.
    """
    xp, straight, weights = namespace(fitted.state.coef), fitted.state, likelihood.weights[0]
    bent, (families, additive) = likelihood._replace(anchor=average_of(fitted)), _without_interactions(fitted)

    def held_out(model: Regression, index: Array) -> Local:
        own = xp.take_along_axis(index, folds[None, None] + 1, axis=1)
        return model._replace(weights=weights[None]).local(own, straight.cutoff)

    def gain(count: int) -> Array:
        part = columns[:, :count]
        gram, pull = (
            (part.T * weights) @ part,
            (part.T * weights) @ losses.score(local.errors[0], straight.cutoff)[:, None],
        )
        return (
            pull * solve(gram * single(1 + 1e-4 * np.eye(count)) + 1e-9 * xp.eye(count, dtype=gram.dtype), pull)
        ).sum()

    def refit() -> State:
        state = averaging.fit(fitted.columns, families, bent, MOST_ROUNDS, additive)
        after = held_out(bent, state.index).errors[0]
        saved = weights * (losses.value(before, straight.cutoff) - losses.value(after, straight.cutoff))
        # The gain must also stand out from its own noise, or one far row could win it.
        gains = (saved.sum() > BEND_EVIDENCE * noise) & (saved.sum() ** 2 > BEND_EVIDENCE * (saved**2).sum())
        return either(gains, lambda: state._replace(index=state.index[:1]), lambda: straight)

    # Tukey's test of the squared index spares the refit where it could not gain.
    index = likelihood.combine(fitted.columns.values(additive.coef), additive.coef[:, :, -1])
    local, outputs = held_out(likelihood, index), len(likelihood.multipliers)
    before = held_out(likelihood, straight.index).errors[0]
    index = xp.take_along_axis(index[0], folds[None] + 1, axis=0)[0] - bent.anchor
    columns = xp.concatenate([likelihood.multipliers * local.slopes[0] * index**power for power in range(3)]).T
    columns = likelihood.design.within(columns, weights[:, None])
    noise = weights**2 @ losses.score(before, straight.cutoff) ** 2 / weights.sum()
    least = outputs + 2 * BEND_EVIDENCE + costly * straight.spent[:, 0].sum()
    promising = gain(3 * outputs) - gain(2 * outputs) > least * noise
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
