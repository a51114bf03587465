"""Confounding that is spread over more covariates than can have terms of their own.

All the covariates of a wide table enter as one ridge term, fitted out of fold to what the nuisance models leave. As
far as that term predicts the outcome, every covariate's line also joins the ``Confounders`` that are balanced. With
more covariates than rows no weights can balance them, and the user is warned.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from ..kernels import losses
from ..kernels.arrays import Array, as_long_as, namespace, single
from ..runtime import memory, stages
from ..study.covariates import Covariates
from ..study.messages import warn
from ..task import Task
from . import propensity
from .adjustment import FOLDS, Adjustment
from .confounders import Confounders

# With more columns for each row, a spread-out signal cannot be told from noise. More values are not held in memory.
COLUMNS_PER_ROW, MOST_VALUES = 8, 2**27
# Balancing takes rows times columns squared multiplications, and no more than this.
MOST_WORK = 2**38
# Standard deviations at which a covariate is cut off, and robust ones for a residual.
FARTHEST = 4.0
# The penalty if the covariates explained a third of the variance. A fitted slope corrects for the real share.
PENALTY = 2.0
MOST_STEPS, TOLERANCE = 40, 0.02
# A ridge term counts for nothing below the first held-out z statistic. Beyond the second, it shows confounding.
LEAST_EVIDENCE, CLEAR_EVIDENCE = 1.5, 3.0


def _standardised(covariates: Covariates) -> Float[np.ndarray, "column row"]:
    """Centred, with squares that add up to about one in a row. A factor is its indicators, and a gap the mean."""
    (rows, count), pieces = covariates.shape, []
    for columns in np.array_split(np.arange(count), -(-count // memory.chunk_rows(8 * rows))):
        table = covariates.table(columns)
        factors = np.flatnonzero(table.levels > 2)
        indicators = (table.values[:, at] == np.arange(1, table.levels[at])[:, None] for at in factors)
        values = np.vstack([table.values.T[table.levels <= 2], *indicators])
        values -= np.nan_to_num(np.fmin.reduce(values, axis=1, keepdims=True))
        gaps = np.isnan(values := single(values))
        values[gaps] = 0
        values -= values.sum(axis=1, keepdims=True) / single(rows - gaps.sum(axis=1, keepdims=True)).clip(min=1)
        values[gaps] = 0
        values /= np.sqrt(np.einsum("cr,cr->c", values, values) * (count / rows)).clip(min=1e-30)[:, None]
        pieces.append(values.clip(-FARTHEST / count**0.5, FARTHEST / count**0.5, out=values))
    return np.vstack(pieces)


def _ridge(X: Float[Array, "column row"], weights: Float[Array, "lane row"], targets: Array) -> Array:
    """Each lane's ridge coefficients, beside a constant, by conjugate gradients."""
    right = (weights * _centred(targets, weights)) @ X.T

    def dot(left: Array, right: Array) -> Array:
        return (left * right).sum(axis=1, keepdims=True)

    def step(state: tuple) -> tuple:
        count, coef, left, direction = state
        fitted = direction @ X
        image = (weights * _centred(fitted, weights)) @ X.T + PENALTY * direction
        length = dot(left, left) / (dot(direction, image) + 1e-30)
        after = left - length * image
        return (
            count + 1,
            coef + length * direction,
            after,
            after + dot(after, after) / (dot(left, left) + 1e-30) * direction,
        )

    def unfinished(state: tuple) -> Array:
        return (state[0] < MOST_STEPS) & (dot(state[2], state[2]) > TOLERANCE**2 * dot(right, right)).any()

    return as_long_as(unfinished, step, (0, 0 * right, right, right))[1]


def _centred(values: Float[Array, "*lane row"], weights: Float[Array, "*lane row"]) -> Array:
    return values - (values * weights).sum(axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)


def _held_out(X: Array, targets: Float[Array, "target row"], base: Task) -> Float[Array, "target row"]:
    """Each row's ridge fit to the other folds."""
    xp, weights, folds = namespace(X), single(base.weights), base.folds % (count := min(base.n_folds, FOLDS))
    lanes = xp.tile(weights * (folds != np.arange(count)[:, None]), (len(targets), 1))
    fits = _ridge(X, lanes, single(targets).repeat(count, axis=0)) @ X
    return _centred(xp.take_along_axis(fits.reshape(len(targets), count, -1), folds[None, None], axis=1)[:, 0], weights)


def _agreement(
    targets: Float[Array, "target row"], fits: Float[Array, "#target row"], base: Task
) -> tuple[Array, Array]:
    """The sum of products of targets and out-of-fold fits, and its z statistic."""
    terms = base.design.by_unit((base.weights * _centred(targets, base.weights) * fits).T)
    # Each pair of rows may enter twice, once in each one's fit, which doubles the variance.
    return terms.sum(axis=0), terms.sum(axis=0) / (2 * (terms**2).sum(axis=0) + 1e-30) ** 0.5


def _tamed(residual: Float[Array, "row"], base: Task) -> Float[Array, "row"]:
    scale = namespace(residual).maximum(losses.robust_scale(residual, base.weights, 17), 0.25 * residual.std())
    return losses.score(residual, FARTHEST * scale)


def confounding(X: Float[Array, "column row"], adjustment: Adjustment) -> Float[Array, ""]:
    """The z statistic of whether what X still says of the outcome also predicts the arm."""
    base, arms = adjustment.base, (adjustment.received - adjustment.chances).T
    residual = _tamed(base.target - adjustment.levels - (adjustment.outcomes * adjustment.chances).sum(axis=1), base)
    return abs(_agreement(arms, _held_out(X, residual[None], base), base)[1]).max()


def completed(X: Float[Array, "column row"], adjustment: Adjustment, probe: Array, *, is_x: bool) -> Adjustment:
    """``adjustment`` with the ridge terms of X, which ``is_x`` or ``adjust``. ``probe`` is noise for each column."""
    xp, base, settings, received = namespace(X), adjustment.base, adjustment.settings, adjustment.received
    residual = _tamed(base.target - adjustment.levels - (adjustment.outcomes * received).sum(axis=1), base)
    # X explains a unit of variance in the second target, whose fit is the yardstick for the residual's.
    targets = xp.concatenate([residual[None], (probe @ X)[None], (received - adjustment.chances).T])
    products, evidence = _agreement(targets, fits := _held_out(X, targets, base), base)
    products = products * (1 - (LEAST_EVIDENCE / evidence.clip(min=LEAST_EVIDENCE)) ** 2)
    fits = fits * (products / (fits**2 @ base.weights + 1e-30))[:, None]

    explained = (products[0] / (products[1] * residual.var() + 1e-30)).clip(0, 0.9)
    prior = explained / (1 - explained) * (X**2 @ single(adjustment.weights))
    lines = Confounders.of(X, prior / (1 + prior), prior < 0, adjustment.weights)
    joined = zip(adjustment.confounders, lines._replace(values=lines.values[1:]), strict=True)
    index, outcomes = (
        fits[2:] / received.mean(axis=0)[:, None] * settings.estimates_arm,
        adjustment.outcomes + fits[0, :, None],
    )
    return replace(
        adjustment,
        outcomes=outcomes.clip(base.target.min(), base.target.max()) if settings.binary else outcomes,
        chances=propensity.tilted(adjustment.chances, index),
        chances_by_x=propensity.tilted(adjustment.chances_by_x, index * (is_x or not settings.varies_outside)),
        confounders=Confounders(*map(xp.concatenate, joined)),
    )


def with_remainder(adjustment: Adjustment, covariates: Covariates, *, is_x: bool) -> Adjustment:
    """``completed`` where the rows allow it, and otherwise a warning if ``confounding`` is clear."""
    rows, count = covariates.shape
    width = count + sum(len(levels) - 2 for levels in covariates.schema.levels.values() if len(levels) > 2)
    if width > min(COLUMNS_PER_ROW * rows, MOST_VALUES // rows):
        return adjustment
    X = _standardised(covariates)
    if width <= rows and rows * width**2 <= MOST_WORK:
        probe = adjustment.base.rng("probe").standard_normal(len(X), np.float32)
        return stages.run(completed, X, adjustment, probe, is_x=is_x)
    if (evidence := stages.run(confounding, X, adjustment)) > CLEAR_EVIDENCE:
        warn(
            f"Confounding is spread over more of the {count} columns of {covariates.argument} than can be adjusted for "
            f"with {rows} rows (z = {evidence:.1f}), so effects keep part of its bias, which intervals leave out. Pass "
            "summaries such as principal components as adjust=, or known probabilities as propensity=."
        )
    return adjustment
