"""The averaged learner on a task: the fit, its held-out predictions and its uncertainty, as pure functions."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..kernels import losses, uncertainty
from ..kernels.arrays import Array, namespace, repeat, single, solve
from ..kernels.averaging import State
from ..kernels.likelihoods import Regression
from ..task import Task
from . import averaged
from .averaged import Prior
from .sheets import Function, Sheet, over_rows

# How reluctant an effect is to take a covariate or a pair, and a main effect.
EFFECT, MAIN_EFFECT = Prior((2.0,), (3.0,)), Prior((1.0,), (0.5,))
JOINT = Prior(MAIN_EFFECT.single + EFFECT.single, MAIN_EFFECT.pair + EFFECT.pair)
# With more rows than this, a fold's fit differs so little from the whole one that it can start there.
TALL = 20_000
# The joint covariance has at most this many directions for each contrast, this many in all, and this many values.
DIRECTIONS, ALL_DIRECTIONS, DIRECTION_VALUES = 160, 512, 2**26


class Regressed(NamedTuple):
    function: Function
    """An index for each contrast."""
    held_out: Float[Array, "row contrast"]
    state: State
    loadings: Float[Array, "output contrast"]
    means: Float[Array, "column"]


def _contrasts(task: Task) -> Array:
    return single(task.multipliers[:, int(task.joint) :])


def _mean_over_rows(task: Task, residual: Array, multipliers: Array, cutoff: Array) -> Float[Array, "contrast"]:
    """The constant that is left in ``residual`` when each row has its own weight, whatever its cluster's size."""
    design, weights = task.design._replace(clusters=None), single(task.weights)[:, None]
    multipliers, residual = design.within(multipliers, weights), design.within(residual[:, None], weights)

    def step(_: int, constant: Array) -> Array:
        weighted = multipliers * weights * losses.reweight(residual - multipliers @ constant, cutoff)
        return solve(weighted.T @ multipliers, weighted.T @ residual)

    return repeat(1 if task.loss == "squared" else 10, step, 0 * multipliers[:1].T)[:, 0]


def regress(sheet: Sheet, task: Task, *, additive: bool = False, **beliefs: Any) -> Regressed:
    """Fit a task on all rows and without each fold. ``beliefs`` go to ``averaged.learn``.

    An ``additive`` fit is a sum of curves. Otherwise it has pairs too and, with one contrast, may bend, which makes a
    product of curves.
    """
    xp, contrasts = namespace(sheet, task), _contrasts(task)
    target, threshold = single(task.target), single(task.threshold)
    loadings = averaged.whitening(contrasts, task.weights)
    multipliers, weights = loadings @ contrasts.T, averaged.lane_weights(task.weights, task.folds, task.n_folds)
    design, ones = task.design._replace(correlation=single(task.design.correlation)), xp.ones_like(target)[None]
    bends = not additive and not task.joint and len(loadings) == 1
    if task.joint:
        likelihood = Regression(
            target, xp.concatenate([ones, multipliers]), weights, threshold, design, (1, len(loadings))
        )
    elif bends:
        likelihood = Regression(target, ones, weights, threshold, design, (1,), outer=multipliers[0])
    else:
        likelihood = Regression(target, multipliers, weights, threshold, design, (len(loadings),))
    prior = JOINT if task.joint else EFFECT
    fitted = averaged.learn(
        averaged.outline(sheet), likelihood, prior, pairs=not additive, rough_folds=len(target) > TALL, **beliefs
    )
    anchor = averaged.average_of(fitted)
    if bends:
        fitted = averaged.bend(fitted, likelihood, task.folds, costly=len(target) > TALL)
    if task.joint:
        function = averaged.function_of(fitted, xp.eye(len(loadings) + 1, dtype=np.float32))
        held_out = function.held_out(fitted.columns, task.folds)
        main, function = held_out[0], function._replace(coef=xp.tensordot(loadings, function.coef[1:], (0, 0)))
    else:
        main, function = 0 * target, averaged.function_of(fitted, loadings, anchor * loadings[0, 0])
        # Stretching a function's values by a factor divides its bend by that factor.
        last = np.arange(function.coef.shape[2]) == function.coef.shape[2] - 1
        function = function._replace(coef=xp.where(last, function.coef / loadings[0, 0] ** 2, function.coef))
    if task.design.clusters is not None and not task.joint:
        residual = target - (contrasts * function.at(fitted.columns).T).sum(axis=1)
        shift = _mean_over_rows(task, residual, contrasts, fitted.state.cutoff)
        first = np.arange(function.coef.shape[2]) == 0
        function = function._replace(
            coef=function.coef + shift[:, None, None] * first, anchor=function.anchor + shift[0]
        )
    held_out = function.held_out(fitted.columns, task.folds).T
    if task.joint:
        held_out = xp.concatenate([main[:, None], held_out], axis=1)
    means = fitted.columns.adjoint()(weights[:1], weights[:1, 0] * 0)[0] / weights[0].sum()
    return Regressed(function, held_out, fitted.state._replace(index=None), loadings, means)


def uncertainty_of(sheet: Sheet, task: Task, fit: Regressed) -> uncertainty.Spread:
    """The covariance of a fit's indices. In a joint fit the main effect is taken as known."""
    function, contrasts, rows = fit.function, _contrasts(task), len(task.target)
    count = max(min(DIRECTIONS, min(ALL_DIRECTIONS, DIRECTION_VALUES // rows) // len(fit.loadings)), 12)
    found = uncertainty.leading(fit.state, -1, count)

    def along(columns: Any) -> tuple[Array, Array]:
        return columns.values(found.directions), function.linked(
            columns.values(function.coef[:, 0]), function.coef[:, 0, -1:]
        )[1]

    features, slopes = over_rows(along, function.layout, sheet.values)
    design = task.design._replace(correlation=single(task.design.correlation))
    residual, multipliers = single(task.residual(fit.held_out)), contrasts * slopes.T @ fit.loadings
    errors = uncertainty.Errors(residual, multipliers, single(task.weights), design, fit.state.cutoff)
    return uncertainty.spread(fit.state, found, features, errors, fit.loadings)
