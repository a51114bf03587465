"""A stretch of the regularisation path, for every fold at once.

A fold is a weight vector, so one design serves them all and their gradients are one matrix product.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from . import backfit, losses
from .arrays import Array
from .penalties import PENALTIES


class Start(NamedTuple):
    """Where each lane begins: the lasso's solutions at the last two lambdas, and its curvature."""

    coef: Float[Array, "lane width group"]
    earlier: Float[Array, "lane width group"]
    curvature: Float[Array, "lane"]


class Solution(NamedTuple):
    """Leading axes are (step, chunk, lane) where a stretch returns it."""

    coef: Float[Array, "width group"]
    scores: Float[Array, "reweighting row"]
    """Weighted psi of the residuals after the lasso and each reweighted step: what a KKT check needs."""
    loss: Float[Array, ""]
    penalty: Float[Array, ""]
    held_out_loss: Float[Array, ""]
    gap: Float[Array, ""]
    iterations: Int[Array, ""]


class Settings(NamedTuple):
    threshold: Float[Array, ""]
    """Of the Huber loss."""
    unit: Float[Array, ""]
    """The loss is divided by this: the threshold for LAD, otherwise one."""
    tol: Float[Array, ""]
    max_iterations: Int[Array, ""]


def _solve_lane(
    design: Array,
    by_row: Array,
    target: Array,
    settings: Settings,
    penalty_name: str,
    solver: str,
    level: Array,
    stride: Array,
    weights: Array,
    held_out: Array,
    start: Start,
) -> tuple[Start, Solution]:
    problem, penalty = backfit.Problem(design, by_row, target, weights, settings.threshold), PENALTIES[penalty_name]

    def descend(carry: tuple[backfit.Point, Array, Array], _: None) -> tuple[tuple, tuple]:
        point, curvature, slope = carry
        state = backfit.solve(
            problem, slope * settings.unit, point, curvature, settings.tol, settings.max_iterations, solver
        )
        slope = penalty.slope(jnp.linalg.norm(state.point.coef, axis=0), level)
        return (state.point, state.curvature, slope), (state, problem.score(state.point.fitted))

    guess = start.coef + stride * (start.coef - start.earlier)
    first = (backfit.Point(guess, problem.fitted(guess)), start.curvature, level)
    (point, _, _), (states, scores) = lax.scan(descend, first, length=1 + penalty.steps)
    loss = losses.value(target - point.fitted, settings.threshold) / settings.unit
    return Start(states.point.coef[0], start.coef, states.curvature[0]), Solution(
        coef=point.coef,
        scores=scores / settings.unit,
        loss=weights @ loss,
        penalty=penalty.value(jnp.linalg.norm(point.coef, axis=0), level).sum(),
        held_out_loss=held_out @ loss,
        gap=states.gap.max(),
        iterations=states.iterations.sum(),
    )


def stretch(
    design: Float[Array, "width group row"],
    by_row: Float[Array, "row width*group"],
    target: Float[Array, "row"],
    weights: Float[Array, "lane row"],
    held_out: Float[Array, "lane row"],
    factors: Float[Array, "group"],
    lambdas: Float[Array, "step chunk"],
    strides: Float[Array, "step"],
    start: Start,
    settings: Settings,
    *,
    penalty: str,
    solver: str,
    keep_scores: bool,
) -> tuple[Start, Solution]:
    """Solve each chunk of lambdas at once, starting from the last solution of the chunk before.

    Group j's level is ``lambda * factors[j]``. ``strides`` says how far to extrapolate each warm start along the path.
    """
    lane = partial(_solve_lane, design, by_row, target, settings, penalty, solver)
    over_folds = jax.vmap(lane, (None, None, 0, 0, 0))

    def step(start: Start, chunk: tuple[Array, Array]) -> tuple[Start, Solution]:
        starts, solution = jax.vmap(lambda lam: over_folds(lam * factors, chunk[1], weights, held_out, start))(chunk[0])
        if not keep_scores:
            solution = solution._replace(scores=solution.scores[..., :0])
        return jax.tree.map(lambda leaf: leaf[-1], starts), solution

    return lax.scan(step, start, (lambdas, strides))
