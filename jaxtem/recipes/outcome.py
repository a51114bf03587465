"""The expected outcome under each arm, as a pure function.

The main effect and the treatment contrasts are fitted together, so that a small arm borrows from a large one.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..kernels import losses, uncertainty
from ..kernels.arrays import Array, namespace, repeat, single, until_done
from ..kernels.contrasts import coding
from ..kernels.design import Blocks, Design
from ..kernels.likelihoods import Choice, Regression
from ..learners import averaged
from ..learners.averaged import Fitted
from ..learners.regression import JOINT
from ..learners.sheets import Function, Outlined
from ..task import Task
from . import outliers

# The model is fitted again if its residuals change the clusters' design effect by this factor.
DESIGN_CHANGE = 1.5
LEVEL_STEPS = 8
# An arm is rare with less than this much of an even share. No usual allocation lies at the edge.
RARE_ARM = 0.55


class Outcome(NamedTuple):
    function: Function
    """An index for each arm."""
    robust: Bool[Array, ""]
    presence: Float[Array, "part covariate"]
    directions: Float[Array, "direction column"]
    """The functions that matter most to the main effect, and then as many as ``varying`` that matter to the effect."""
    informed: Float[Array, "direction"]
    varying: Bool[Array, "direction"]


def _summary(fitted: Fitted, function: Function, robust: Array, count: int) -> Outcome:
    xp = namespace(function)
    main, effect = (uncertainty.leading(fitted.state, *each) for each in [(0, count), (-1, count // 3)])
    directions, informed = (xp.concatenate(pair) for pair in zip(main[:2], effect[:2], strict=True))
    varying = xp.arange(len(informed)) >= len(main.informed)
    return Outcome(function, xp.asarray(robust), averaged.presence(fitted), directions, informed, varying)


def arm_loadings(task: Task, arm: Int[Array, "row"], n_arms: int) -> Float[Array, "output arm"]:
    xp, basis = namespace(task, arm), single(coding(n_arms))
    shares = single(task.weights @ (arm[:, None] == np.arange(n_arms)) / task.weights.sum())
    # The main effect is that of the common arms. Otherwise a rare arm's effect could mend their fit where it has no
    # rows itself, and be extrapolated many times over.
    common = shares * (shares > RARE_ARM / n_arms)
    centred = basis - common @ basis / common.sum()
    return xp.concatenate([xp.ones((1, n_arms), np.float32), averaged.whitening(centred, shares) @ centred.T])


def fit_risk(outlined: Outlined, task: Task, arm: Array, n_arms: int, count: int) -> Outcome:
    """For an outcome with two values, on the logit scale."""
    xp, target, loadings = namespace(task, arm), single(task.target), arm_loadings(task, arm, n_arms)
    low, span = target.min(), target.max() - target.min()
    event, weights = single(target > low)[None], averaged.lane_weights(task.weights, task.folds, task.n_folds)
    # Half an event and half a survivor are added, so that an arm without events has a finite logit.
    received = single(arm[:, None] == np.arange(n_arms))
    start = (event[0] * weights[0] @ received + 0.5) / (weights[0] @ received + 1)
    logits = xp.log(start / (1 - start))
    likelihood = Choice(
        event, loadings[:, None, arm], logits[None, arm], weights, (1, n_arms - 1), task.design.clusters
    )
    fitted = averaged.learn(outlined, likelihood, JOINT)
    function = averaged.function_of(fitted, loadings)
    coef = function.coef + logits[:, None, None] * (np.arange(function.coef.shape[2]) == 0)
    return _summary(fitted, function._replace(coef=coef, low=low, span=span), False, count)


def fit_mean(outlined: Outlined, task: Task, arm: Array, n_arms: int, count: int, loss: str) -> Outcome:
    """Under ``"auto"`` a fit by squared loss is judged, and a robust fit that follows is judged again."""
    xp, target, loadings = namespace(task, arm), single(task.target), arm_loadings(task, arm, n_arms)
    weights, multipliers = averaged.lane_weights(task.weights, task.folds, task.n_folds), loadings[:, arm]
    may_resist = ~outliers.has_point_mass(target) if loss == "auto" else None
    size = 1.0 if task.design.clusters is None else single(task.design.clusters.size[task.design.clusters.code]).mean()

    def own(means: Float[Array, "arm row"]) -> Array:
        return xp.take_along_axis(means, arm[None], axis=0)[0]

    def attempt(state: tuple) -> tuple:
        done, robust, correlation = state
        threshold = single(xp.where(robust, losses.LOSSES["huber"].newton_threshold, np.inf))
        design = task.design._replace(correlation=correlation)
        likelihood = Regression(target, multipliers, weights, threshold, design, (1, n_arms - 1))
        fitted = averaged.learn(outlined, likelihood, JOINT)
        anchor, fitted = averaged.average_of(fitted), averaged.bend(fitted, likelihood, task.folds)
        function = averaged.function_of(fitted, loadings, anchor)
        wanted, renewed = robust, correlation
        if may_resist is not None:
            errors = design.within(target - own(function.at(fitted.columns)), weights[0]) * (weights[0] > 0)
            wanted = may_resist & outliers.favours_huber(errors, arm, (multipliers[1:] * weights[0]).T)
            wanted = xp.where(done == 0, wanted, wanted & robust)
        if design.clusters is not None:
            means = own(function.held_out(fitted.columns, task.folds))
            renewed = single(correlated(task, target - means, robust).correlation)
        ratio = (1 + (size - 1) * renewed) / (1 - renewed) / ((1 + (size - 1) * correlation) / (1 - correlation))
        settled = (wanted == robust) & ((done > 0) | (abs(xp.log(ratio)) < np.log(DESIGN_CHANGE)))
        return settled, (done + 1, wanted, renewed), _summary(fitted, function, robust, count)

    crude = target - Blocks(arm, np.zeros(n_arms)).means(target, weights[0])
    robust = xp.asarray(loss not in ("auto", "squared"))
    return until_done(attempt, (xp.zeros((), np.int32), robust, single(correlated(task, crude, robust).correlation)))


def _cutoff(residual: Array, weights: Array, robust: Array) -> Array:
    """Twice Huber's threshold: it tames outliers and leaves the bulk of the residuals as they are."""
    return namespace(residual, robust).where(robust, 2 * losses.robust_scale(residual, weights, 17 * robust), np.inf)


def correlated(task: Task, residual: Float[Array, "row"], robust: Array) -> Design:
    """The task's design, with the intraclass correlation of these residuals."""
    if task.design.clusters is None:
        return task.design
    residual = residual - levels(task, residual, robust)
    return task.design.correlated_as(losses.score(residual, _cutoff(residual, task.weights, robust)), task.weights)


def levels(task: Task, residual: Float[Array, "row"], robust: Array) -> Float[Array, "row"]:
    """The location of the residuals in each row's stratum. Without strata it is zero."""
    if (strata := task.design.strata) is None:
        return 0 * residual
    means = strata.means(residual, task.weights)
    cutoff = _cutoff(residual - means, task.weights, robust)

    def step(_: int, level: Array) -> Array:
        return strata.means(residual, task.weights * losses.reweight(residual - level, cutoff))

    return repeat(LEVEL_STEPS * robust, step, means)
