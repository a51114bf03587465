"""Huber ridge regression with one penalty for each block of columns, tuned by evidence updates.

Minimises ``sum_i w_i M(y_i - a_i . b) + sum_k lambda_k ||b_k||^2 / 2``. Rows come grouped by fold, so the folds'
Gram matrices cost one pass. Long data comes in chunks: each chunk leaves a quadratic summary for the next.
"""

from typing import NamedTuple

from jaxtyping import Float, Int

from . import losses
from .arrays import Array, in_turn, linalg, repeat

# Bounds on a block's penalty, relative to the data's total weight.
LEAST_PENALTY, MOST_PENALTY = 1e-7, 1e4
# Keeps a float32 Cholesky factor real. It damps the Newton steps and leaves their fixed point alone.
DAMPING = 1e-5
# Residuals of this many robust standard deviations count half while penalties are tuned.
GROSS = 5.0
# Enough to find the residuals' scale to 1e-4.
BISECTIONS = 17


class Chunk(NamedTuple):
    design: Float[Array, "fold row column"]
    target: Float[Array, "fold row"]
    weights: Float[Array, "fold row"]
    spread: Float[Array, "fold row"]
    """Each row's squared multipliers: how much its noise matters."""


class Settings(NamedTuple):
    block: Int[Array, "column"]
    """Block 0 is unpenalised."""
    threshold: Float[Array, ""]
    least_dispersion: Float[Array, ""]
    updates: Int[Array, ""]
    steps: Int[Array, ""]
    """Newton steps between evidence updates."""


class State(NamedTuple):
    coef: Float[Array, "column"]
    penalty: Float[Array, "column"]
    precision: Float[Array, "fold column column"]
    """The Hessian of earlier chunks' loss."""
    descent: Float[Array, "fold column"]
    """Their negative gradient at ``coef``."""


class Posterior(NamedTuple):
    fold_coef: Float[Array, "fold column"]
    """The fit without each fold, by one Newton step from the full fit: exact for squared loss."""
    inverse: Float[Array, "column column"]
    cutoff: Float[Array, ""]
    curvature: Float[Array, ""]
    dispersion: Float[Array, ""]


def _factor(precision: Array, penalty: Array) -> Array:
    xp = precision.__array_namespace__()
    damped = precision + xp.diag(penalty + DAMPING * xp.diag(precision))
    # The matrix is symmetric, and its transpose is in the order that LAPACK reads.
    return linalg(damped).cholesky(damped.T, lower=True, check_finite=False)


def absorb(chunk: Chunk, state: State, settings: Settings) -> tuple[State, Posterior]:
    """Fit the chunk together with all that ``state`` summarises."""
    xp = chunk.design.__array_namespace__()
    design = chunk.design.reshape(-1, state.coef.size)
    target, weights, spread = chunk.target.ravel(), chunk.weights.ravel(), chunk.spread.ravel()
    rooted = chunk.design * xp.sqrt(chunk.weights)[..., None]
    grams = rooted.swapaxes(1, 2) @ rooted
    gram, earlier, earlier_descent = grams.sum(axis=0), state.precision.sum(axis=0), state.descent.sum(axis=0)
    # The scale is that of the rows that inform the fit. By weight alone, a few rare assignments would set it.
    mass = weights * spread
    count, information = xp.sum(weights > 0, dtype=weights.dtype), mass.sum()
    eye = xp.eye(len(gram), dtype=gram.dtype).T
    same_block = (settings.block[:, None] == settings.block).astype(gram.dtype)
    # Squared loss has no use for a scale.
    bisections = BISECTIONS * xp.isfinite(settings.threshold)

    def update(index: int, carry: tuple) -> tuple:
        coef, penalty, residual, edf, *_ = carry
        correction = count / xp.maximum(count - edf, 0.1 * count)
        scale = losses.robust_scale(residual, mass, bisections) * xp.sqrt(correction)
        cutoff, curvature = settings.threshold * scale, losses.curvature(residual, mass, scale, settings.threshold)
        precision = earlier + curvature * gram
        root = linalg(gram).solve_triangular(_factor(precision, penalty), eye, lower=True, check_finite=False)
        inverse = root.T @ root
        # Huber's evidence would open a block just to reach one gross error at the edge of the data. So the
        # penalties are tuned without such rows, and only the last update, which fixes the fit, counts them all.
        grossness = (residual / (GROSS * xp.maximum(cutoff, scale))) ** 2
        counted = weights / (1 + xp.where(index < settings.updates - 1, grossness * grossness, 0))

        def newton(_: int, point: tuple) -> tuple:
            coef, residual = point
            prior = earlier_descent - earlier @ (coef - state.coef) - penalty * coef
            descent = (counted * losses.score(residual, cutoff)) @ design + prior
            step = inverse @ descent
            change = design @ step
            # Going to the minimum of a majorising parabola along the step can only lower the loss.
            bend = (counted * losses.reweight(residual, cutoff)) @ change**2 + step @ (earlier @ step + penalty * step)
            length = (descent @ step) / bend.clip(min=1e-30)
            return coef + length * step, residual - length * change

        coef, residual = repeat(settings.steps, newton, (coef, residual))
        shares = xp.einsum("ij,ij->i", inverse, precision)
        noise = spread @ (weights * losses.score(residual, cutoff)) ** 2 / information
        dispersion = xp.maximum(noise * correction / curvature, settings.least_dispersion)
        totals = same_block @ shares, same_block @ coef**2
        tuned = (dispersion * totals[0].clip(min=1e-6) / totals[1].clip(min=1e-20)) * (settings.block > 0)
        tuned = tuned.clip(LEAST_PENALTY * information * curvature, MOST_PENALTY * information)
        return coef, tuned, residual, shares.sum(), penalty, inverse, cutoff, curvature, dispersion

    zero = xp.zeros_like(count)
    first = (state.coef, state.penalty, target - design @ state.coef, zero, state.penalty, eye, zero, zero, zero)
    coef, _, residual, _, penalty, inverse, cutoff, curvature, dispersion = repeat(settings.updates, update, first)

    score = chunk.weights * losses.score(residual, cutoff).reshape(chunk.weights.shape)
    descent = (score[:, None] @ chunk.design)[:, 0] + state.descent - state.precision @ (coef - state.coef)
    precision = state.precision + curvature * grams

    total, pull = precision.sum(axis=0), descent.sum(axis=0) - penalty * coef

    def without(fold: tuple) -> Array:
        factor = _factor(total - fold[0], penalty + DAMPING * xp.diag(fold[0]))
        return coef + linalg(factor).cho_solve((factor, True), pull - fold[1], check_finite=False)

    posterior = Posterior(in_turn(without, (precision, descent)), inverse, cutoff, curvature, dispersion)
    return State(coef, penalty, precision, descent), posterior
