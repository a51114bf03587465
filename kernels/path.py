"""The regularisation path, for every fold at once.

A fold is a weight vector, called a lane, so one design serves them all and their gradients are one matrix product.
Lane 0 is the full fit.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from . import backfit, losses
from .arrays import Array, namespace
from .penalties import PENALTIES


class Lanes(NamedTuple):
    """One problem under several weightings. Each row of ``weights`` and of ``held_out`` sums to one."""

    design: Float[Array, "width group row"]
    by_row: Float[Array, "row width group"]
    target: Float[Array, "row"]
    weights: Float[Array, "lane row"]
    held_out: Float[Array, "lane row"]
    factors: Float[Array, "group"]
    """A group's level is lambda times its factor."""


class Settings(NamedTuple):
    threshold: Float[Array, ""]
    """Of the Huber loss."""
    unit: Float[Array, ""]
    """The loss is divided by this: the threshold for LAD, otherwise one."""
    accuracy: backfit.Accuracy


class Stop(NamedTuple):
    """A path ends ``patience`` lambdas after its least held-out loss, or with more than ``most_active`` groups in."""

    patience: float = float("inf")
    most_active: float = float("inf")


class Start(NamedTuple):
    """Where each lane begins: the lasso's solutions at the last two ``lambdas``, and its curvature."""

    coef: Float[Array, "lane 2 width group"]
    curvature: Float[Array, "lane"]
    lambdas: Float[Array, "2"]
    errors: Float[Array, "3"]
    """The least held-out loss so far, and those at the last two lambdas."""


class Solutions(NamedTuple):
    """What each lambda gave. Those beyond an early stop are zeros."""

    coef: Float[Array, "lambda width group"]
    """Of the full fit."""
    objective: Float[Array, "lambda"]
    active: Int[Array, "lambda"]
    """How many groups of the full fit are not zero."""
    picks: Int[Array, "lambda group"]
    """How many of the other lanes hold each group."""
    held_out_loss: Float[Array, "lambda fold"]
    gap: Float[Array, "lambda"]
    """The worst of any lane."""
    iterations: Int[Array, "lambda"]
    scores: Float[Array, "lambda lane*reweighting row"]
    """Weighted psi of the residuals after the lasso and each reweighted step, if a KKT check needs them."""


# The intercept and the average effects take the first two groups.
FIXED = 2
# Where the held-out loss is within this share of its least, and no longer falls by the next, lambdas are in close
# contest. They are solved to a finer gap, so that the choice among them does not hang on the solver's route.
CLOSE, FLAT, FINE_GAP = 1e-3, 1e-2, 3e-5


def length(held_out_loss: Float[Array, "lambda fold"], active: Int[Array, "lambda"], stop: Stop) -> Int[Array, ""]:
    """How many lambdas a path takes before it stops, or one more than there are if it does not."""
    xp = namespace(held_out_loss)
    index, error = xp.arange(len(active)), held_out_loss.sum(axis=1)
    best_so_far = xp.where(index <= index[:, None], error, xp.inf).argmin(axis=1)
    ends = (index - best_so_far >= stop.patience) | (active > stop.most_active)
    return xp.where(ends, index, len(index)).min() + 1


class Warm(NamedTuple):
    """``Start`` with fitted values, and what each reweighted step added at the last lambda."""

    last: backfit.Point
    before: backfit.Point
    shifts: backfit.Point
    curvature: Float[Array, "lane"]
    lambdas: Float[Array, "2"]
    errors: Float[Array, "3"]


def _solve_lane(
    problem: backfit.Problem,
    level: Array,
    guess: backfit.Point,
    shifts: backfit.Point,
    curvature: Array,
    settings: Settings,
    penalty: str,
    solver: str,
) -> backfit.State:
    """The states after the lasso and after each of the penalty's reweighted steps, stacked."""

    def descend(carry: tuple[backfit.Point, Array, Array], step: tuple) -> tuple[tuple, backfit.State]:
        (point, curvature, slope), (shift, fine) = carry, step
        point, accuracy = jax.tree.map(jnp.add, point, shift), settings.accuracy._replace(fine=fine)
        state = backfit.solve(problem, slope * settings.unit, point, curvature, accuracy, solver)
        slope = PENALTIES[penalty].slope(jnp.linalg.norm(state.point.coef, axis=0), level)
        return (state.point, state.curvature, slope), state

    only_last = jnp.full(len(shifts.coef), jnp.inf).at[-1].set(settings.accuracy.fine)
    return lax.scan(descend, (guess, curvature, level), (shifts, only_last))[1]


def walk(
    lanes: Lanes,
    lambdas: Float[Array, "lambda"],
    start: Start,
    settings: Settings,
    stop: Stop,
    *,
    penalty: str,
    solver: str,
    chunk: int,
    keep_scores: bool = False,
) -> tuple[Start, Solutions]:
    """Solve ``chunk`` lambdas at a time, each from a guess that is extrapolated along the path, until ``stop``."""
    by_row = lanes.by_row.reshape(len(lanes.target), -1)
    problem = partial(backfit.Problem, lanes.design, by_row, lanes.target, threshold=settings.threshold)
    grid = jnp.pad(lambdas, (0, -len(lambdas) % chunk), mode="edge").reshape(-1, chunk)

    # Compiled on its own account only so that it is traced once.
    @jax.jit
    def solve(lam: Array, warm: Warm) -> tuple[tuple, Solutions]:
        (least, earlier, latest), gone = warm.errors, warm.lambdas[0] - warm.lambdas[1]
        contested = (chunk > 1) | ((latest <= (1 + CLOSE) * least) & (earlier <= (1 + FLAT) * latest))
        accuracy = settings.accuracy._replace(fine=jnp.where(contested, FINE_GAP, jnp.inf))
        level = lam * lanes.factors
        guess = warm.last.beyond(warm.before, jnp.where(gone > 0, (warm.lambdas[1] - lam) / gone, 0).clip(0, 1))
        lane = partial(_solve_lane, settings=settings._replace(accuracy=accuracy), penalty=penalty, solver=solver)
        states = jax.vmap(lambda weights, *own: lane(problem(weights), level, *own), axis_name=backfit.LANES)(
            lanes.weights, guess, warm.shifts, warm.curvature
        )
        coef, residual = states.point.coef[:, -1], lanes.target - states.point.fitted
        loss, norm = losses.value(residual[:, -1], settings.threshold) / settings.unit, jnp.linalg.norm(coef, axis=1)
        scores = lanes.weights[:, None] * losses.score(residual, settings.threshold) / settings.unit
        return (states.point, states.curvature[:, 0]), Solutions(
            coef=coef[0],
            objective=lanes.weights[0] @ loss[0] + PENALTIES[penalty].value(norm[0], level).sum(),
            active=(norm[0, FIXED:] > 0).sum(),
            picks=(norm[1:] > 0).sum(axis=0),
            held_out_loss=jnp.einsum("lr,lr->l", lanes.held_out, loss)[1:],
            gap=states.gap.max(),
            iterations=states.iterations.max(axis=0).sum(),
            scores=scores.reshape(-1, len(by_row))[:, : len(by_row) * keep_scores],
        )

    def step(index: Array, warm: Warm) -> tuple[Warm, Solutions]:
        ends, solutions = jax.vmap(solve, (0, None))(grid[index], warm)
        points, curvature = jax.tree.map(lambda leaf: leaf[-1], ends)
        error = solutions.held_out_loss[-1].sum()
        return Warm(
            last=jax.tree.map(lambda leaf: leaf[:, 0], points),
            before=warm.last,
            shifts=jax.tree.map(lambda leaf: jnp.diff(leaf, axis=1, prepend=leaf[:, :1]), points),
            curvature=curvature,
            lambdas=jnp.stack([warm.lambdas[1], grid[index, -1]]),
            errors=jnp.stack([jnp.minimum(warm.errors[0], error), warm.errors[2], error]),
        ), solutions

    def advance(carry: tuple) -> tuple:
        index, warm, found = carry
        warm, solutions = step(index, warm)
        write = partial(lax.dynamic_update_slice_in_dim, start_index=index * chunk, axis=0)
        return index + 1, warm, jax.tree.map(write, found, solutions)

    def unfinished(carry: tuple) -> Array:
        index, _, found = carry
        return (index < len(grid)) & (index * chunk < length(found.held_out_loss, found.active, stop))

    fitted = jax.vmap(jax.vmap(problem(None).fitted))(start.coef)
    before, last = (backfit.Point(start.coef[:, at], fitted[:, at]) for at in range(2))
    steps = 1 + PENALTIES[penalty].steps
    shifts = jax.tree.map(lambda leaf: jnp.zeros((len(leaf), steps, *leaf.shape[1:])), last)
    warm = Warm(last, before, shifts, *start[1:])
    shapes = jax.eval_shape(step, 0, warm)[1]
    empty = jax.tree.map(lambda leaf: jnp.zeros((grid.size, *leaf.shape[1:]), leaf.dtype), shapes)
    _, warm, found = lax.while_loop(unfinished, advance, (0, warm, empty))
    start = Start(jnp.stack([warm.before.coef, warm.last.coef], axis=1), *warm[3:])
    return start, jax.tree.map(lambda leaf: leaf[: len(lambdas)], found)
