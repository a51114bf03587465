"""Backfitting by group soft-thresholding, for one lane.

Minimises ``sum_i w_i M(y_i - sum_j Z[:, j, i] . b_j) + sum_j level_j ||b_j||`` with M a Huber loss.
A group of level zero is unpenalised.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from . import losses
from .arrays import Array
from .penalties import soft_threshold

# The curvature estimate falls a little after each good step, since the active blocks are far better
# conditioned than the whole design.
RELAX = 0.95
# Among correlated blocks, one that enters grows far beyond its gradient's excess over the level.
ENTRY = 100.0
# A warm start can have a small gap and still lack a block that is about to enter.
MIN_ITERATIONS = {"accelerated": 3, "cyclic": 1}
# A step that meets up to 4/3 of the curvature that it assumed still helps, but an endless run of them can cycle.
SLACK, SLACK_ITERATIONS = 1.3, 12
FINE_ITERATIONS = 30
LANES = "lanes"
# A design of more values than this does not stay in a CPU's cache, and a vector register holds this many lanes.
CACHED_VALUES, REGISTER = 2**21, 16


@jax.custom_batching.custom_vmap
def _streamed(matrix: Float[Array, "out in"], vector: Float[Array, "in"]) -> Float[Array, "out"]:
    return matrix @ vector


@_streamed.def_vmap
def _streamed_lanes(lanes: int, mapped: list[bool], matrix: Array, vectors: Array) -> tuple[Array, bool]:
    """With the lanes side by side in whole registers, the matrix is read once and in order: twice as fast."""
    if mapped[0]:
        return (matrix @ vectors[..., None])[..., 0], True
    columns = lax.optimization_barrier(jnp.pad(vectors.T, ((0, 0), (0, -lanes % REGISTER))))
    return lax.optimization_barrier(matrix @ columns)[:, :lanes].T, True


def _product(matrix: Float[Array, "out in"], transposed: Float[Array, "in out"], vector: Array) -> Array:
    return _streamed(matrix, vector) if matrix.size > CACHED_VALUES else vector @ transposed


class Problem(NamedTuple):
    design: Float[Array, "width group row"]
    by_row: Float[Array, "row width*group"]
    """The design transposed. XLA's products are up to five times faster when their second factor is stored by rows."""
    target: Float[Array, "row"]
    weights: Float[Array, "row"]
    threshold: Float[Array, ""]

    def fitted(self, coef: Float[Array, "width group"]) -> Float[Array, "row"]:
        return _product(self.by_row, self.design.reshape(coef.size, -1), coef.ravel())

    def score(self, fitted: Float[Array, "row"]) -> Float[Array, "row"]:
        return self.weights * losses.score(self.target - fitted, self.threshold)

    def descent(self, score: Float[Array, "row"]) -> Float[Array, "width group"]:
        """The loss's negative gradient."""
        return _product(self.design.reshape(-1, score.size), self.by_row, score).reshape(self.design.shape[:2])

    def loss(self, fitted: Float[Array, "row"]) -> Float[Array, ""]:
        return self.weights @ losses.value(self.target - fitted, self.threshold)


class Point(NamedTuple):
    """Coefficients with their fitted values. Both are linear, so extrapolating costs no matrix product."""

    coef: Float[Array, "width group"]
    fitted: Float[Array, "row"]

    def beyond(self, earlier: "Point", share: Float[Array, ""]) -> "Point":
        return Point(*(now + share * (now - before) for now, before in zip(self, earlier, strict=True)))


class State(NamedTuple):
    point: Point
    previous: Point
    curvature: Float[Array, ""]
    streak: Float[Array, ""]
    gap: Float[Array, ""]
    iterations: Int[Array, ""]


def _inner(left: Array, right: Array) -> Float[Array, ""]:
    """On a CPU, XLA takes a product several times faster than the same sum."""
    return left.ravel() @ jnp.broadcast_to(right, left.shape).ravel()


def relative_gap(problem: Problem, level: Float[Array, "group"], point: Point, descent: Array) -> Float[Array, ""]:
    """The duality gap over the objective, with each block confined to a ball a little larger than its norm.

    The ball keeps the gap finite for unpenalised blocks, which the usual rescaled dual point cannot.
    """
    norm = jnp.linalg.norm(point.coef, axis=0)
    excess = (jnp.linalg.norm(descent, axis=0) - level).clip(min=0)
    radius = 2 * norm + ENTRY * excess
    penalty = level @ norm
    gap = _inner(level * norm - jnp.sum(point.coef * descent, axis=0) + radius * excess, 1.0)
    # The target is standardised, so an objective below the floor is a perfect fit.
    return gap / (problem.loss(point.fitted) + penalty).clip(min=1e-3 * problem.threshold.clip(1e-3, 1))


def accelerated(problem: Problem, level: Float[Array, "group"], state: State) -> State:
    """Update all blocks at once, with momentum, an adaptive step and restarts."""
    ahead = state.point.beyond(state.previous, state.streak / (state.streak + 1))
    score = problem.score(ahead.fitted)
    descent = problem.descent(score)
    coef = soft_threshold(ahead.coef + descent / state.curvature, level / state.curvature)
    moved = Point(coef, problem.fitted(coef))

    step = coef - ahead.coef
    # The floor keeps rounding in the fitted values from passing for curvature once the steps are tiny.
    length = _inner(step, step) + 1e-10 * _inner(coef, coef) + 1e-12
    met = (score - problem.score(moved.fitted)) @ (moved.fitted - ahead.fitted) / length
    safe = met <= jnp.where(state.iterations < SLACK_ITERATIONS, SLACK, 1) * state.curvature
    onward = _inner(step, coef - state.point.coef) >= 0
    return State(
        point=Point(*(jnp.where(safe, new, old) for new, old in zip(moved, state.point, strict=True))),
        previous=Point(*(jnp.where(safe, new, old) for new, old in zip(state.point, state.previous, strict=True))),
        curvature=jnp.where(safe, jnp.maximum(RELAX * state.curvature, met), 1.2 * met).clip(min=1e-4),
        streak=jnp.where(safe, jnp.where(onward, state.streak + 1, 0), state.streak),
        gap=jnp.where(safe, jnp.minimum(state.gap, relative_gap(problem, level, ahead, descent)), state.gap),
        iterations=state.iterations + 1,
    )


def cyclic(problem: Problem, level: Float[Array, "group"], state: State) -> State:
    """Sweep over the blocks in turn. For an orthonormal block this is Park's ``[1 - lambda / ||f||]_+ f``."""

    residual = problem.target - state.point.fitted
    # One parabola above the loss serves the whole sweep.
    weights = problem.weights * losses.reweight(residual, problem.threshold)

    def update(score: Array, group: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        block, coef, block_level = group
        gram = ((block[:, None] * block).reshape(-1, score.size) @ weights).reshape(len(block), -1)
        bound = jnp.abs(gram).sum(axis=1).max().clip(min=1e-8)
        new = soft_threshold(coef + block @ score / bound, block_level / bound)
        return score - weights * ((new - coef) @ block), new

    def visit(position: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (score, coef), at = carry, order[position]
        score, new = update(score, (problem.design[:, at], coef[at], level[at]))
        return score, coef.at[at].set(new)

    # A group that is zero in every lane, and that nothing pulls in, waits for a later sweep.
    pulled = jnp.linalg.norm(problem.descent(problem.score(state.point.fitted)), axis=0) > level
    due = lax.psum(1 * (pulled | state.point.coef.any(axis=0)), LANES) > 0
    order = jnp.argsort(~due, stable=True)
    _, coef = lax.fori_loop(0, due.sum(), visit, (weights * residual, state.point.coef.T))
    point = Point(coef.T, problem.fitted(coef.T))
    gap = relative_gap(problem, level, point, problem.descent(problem.score(point.fitted)))
    return state._replace(point=point, gap=gap, iterations=state.iterations + 1)


SOLVERS = {"accelerated": accelerated, "cyclic": cyclic}


class Accuracy(NamedTuple):
    """The relative gap must fall to ``tol``, and goes on towards ``fine`` for up to ``FINE_ITERATIONS`` in all."""

    tol: Float[Array, ""]
    max_iterations: Int[Array, ""]
    fine: Float[Array, ""] | float = float("inf")


def solve(problem: Problem, level: Array, start: Point, curvature: Array, accuracy: Accuracy, solver: str) -> State:
    """Iterate from ``start`` until the relative gap has been small enough; the state's ``gap`` says whether it was.

    Call it under a ``vmap`` named ``LANES``. Every lane goes on until the last has finished, since its products are
    computed anyway, and a better solution starts the next lambda nearer.
    """
    zero = jnp.zeros_like(curvature)

    def unfinished(state: State) -> Array:
        tol = jnp.where(state.iterations < FINE_ITERATIONS, jnp.minimum(accuracy.fine, accuracy.tol), accuracy.tol)
        is_early = state.iterations < MIN_ITERATIONS[solver]
        return ((lax.psum(1 * (state.gap > tol), LANES) > 0) | is_early) & (state.iterations < accuracy.max_iterations)

    return lax.while_loop(
        unfinished,
        lambda state: SOLVERS[solver](problem, level, state),
        State(start, start, curvature, zero, zero + jnp.inf, jnp.int32(0)),
    )
