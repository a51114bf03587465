"""Huber ridge regression with one penalty for each block of columns, tuned by evidence updates.

Minimises ``sum_i w_i M(y_i - a_i . b) + sum_k lambda_k ||b_k||^2 / 2``. Rows come grouped by fold, so the folds'
Gram matrices cost one pass. Long data comes in chunks: each chunk leaves a quadratic summary for the next.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Float, Int

from . import losses
from .arrays import Array

# Bounds on a block's penalty, relative to the data's total weight.
LEAST_PENALTY, MOST_PENALTY = 1e-7, 1e4
# Keeps a float32 Cholesky factor real. It damps the Newton steps and leaves their fixed point alone.
DAMPING = 1e-5
# Residuals of this many robust standard deviations count half while penalties are tuned.
GROSS = 5.0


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
    return lax.linalg.cholesky(precision + jnp.diag(penalty + DAMPING * jnp.diag(precision)), symmetrize_input=False)


def absorb(chunk: Chunk, state: State, settings: Settings) -> tuple[State, Posterior]:
    """Fit the chunk together with all that ``state`` summarises."""
    design = chunk.design.reshape(-1, state.coef.size)
    target, weights, spread = chunk.target.ravel(), chunk.weights.ravel(), chunk.spread.ravel()
    grams = (chunk.design * chunk.weights[..., None]).swapaxes(1, 2) @ chunk.design
    gram, earlier, earlier_descent = grams.sum(axis=0), state.precision.sum(axis=0), state.descent.sum(axis=0)
    # The scale is that of the rows that inform the fit. By weight alone, a few rare assignments would set it.
    mass = weights * spread
    count, information = jnp.sum(weights > 0, dtype=weights.dtype), mass.sum()
    eye = jnp.eye(len(gram), dtype=gram.dtype)

    def update(index: int, carry: tuple) -> tuple:
        coef, penalty, residual, edf, *_ = carry
        correction = count / jnp.maximum(count - edf, 0.1 * count)
        scale = losses.robust_scale(residual, mass) * jnp.sqrt(correction)
        cutoff, curvature = settings.threshold * scale, losses.curvature(residual, mass, scale, settings.threshold)
        precision = earlier + curvature * gram
        root = solve_triangular(_factor(precision, penalty), eye, lower=True)
        inverse = root.T @ root
        # Huber's evidence would open a block just to reach one gross error at the edge of the data. So the
        # penalties are tuned without such rows, and only the last update, which fixes the fit, counts them all.
        grossness = (residual / (GROSS * jnp.maximum(cutoff, scale))) ** 4
        counted = weights / (1 + jnp.where(index < settings.updates - 1, grossness, 0))

        def newton(_: int, point: tuple[Array, Array]) -> tuple[Array, Array]:
            coef, residual = point
            prior = earlier_descent - earlier @ (coef - state.coef) - penalty * coef
            descent = (counted * losses.score(residual, cutoff)) @ design + prior
            step = inverse @ descent
            change = design @ step
            # Going to the minimum of a majorising parabola along the step can only lower the loss.
            bend = (counted * losses.reweight(residual, cutoff)) @ change**2 + step @ (earlier @ step + penalty * step)
            length = (descent @ step) / bend.clip(min=1e-30)
            return coef + length * step, residual - length * change

        coef, residual = lax.fori_loop(0, settings.steps, newton, (coef, residual))
        shares = jnp.sum(inverse * precision, axis=1)
        noise = spread @ (weights * losses.score(residual, cutoff)) ** 2 / information
        dispersion = jnp.maximum(noise * correction / curvature, settings.least_dispersion)
        totals = jax.ops.segment_sum(jnp.stack([shares, coef**2], axis=1), settings.block, len(coef))[settings.block]
        tuned = (dispersion * totals[:, 0].clip(min=1e-6) / totals[:, 1].clip(min=1e-20)) * (settings.block > 0)
        tuned = tuned.clip(LEAST_PENALTY * information * curvature, MOST_PENALTY * information)
        return coef, tuned, residual, shares.sum(), penalty, inverse, cutoff, curvature, dispersion

    zero = jnp.zeros_like(count)
    first = (state.coef, state.penalty, target - design @ state.coef, zero, state.penalty, eye, zero, zero, zero)
    coef, _, residual, _, penalty, inverse, cutoff, curvature, dispersion = lax.fori_loop(
        0, settings.updates, update, first
    )

    score = chunk.weights * losses.score(residual, cutoff).reshape(chunk.weights.shape)
    descent = jnp.einsum("fr,frc->fc", score, chunk.design) + state.descent - state.precision @ (coef - state.coef)
    precision = state.precision + curvature * grams

    def without(fold: tuple[Array, Array]) -> Array:
        factor = _factor(precision.sum(axis=0) - fold[0], penalty + DAMPING * jnp.diag(fold[0]))
        return coef + cho_solve((factor, True), descent.sum(axis=0) - fold[1] - penalty * coef)

    posterior = Posterior(lax.map(without, (precision, descent)), inverse, cutoff, curvature, dispersion)
    return State(coef, penalty, precision, descent), posterior
