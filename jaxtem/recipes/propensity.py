"""Each row's probability of each arm, as pure functions."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from ..kernels.arrays import Array, namespace, single
from ..kernels.contrasts import coding
from ..kernels.design import Design
from ..kernels.likelihoods import Choice
from ..learners import averaged
from ..learners.averaged import Prior
from ..learners.sheets import Function, Outlined

PRIOR = Prior((1.0,), (0.5,), detail=0.5)


def arm_shares(
    received: Float[Array, "row arm"], weights: Float[Array, "row"], design: Design
) -> Float[Array, "row arm"]:
    """In each row's stratum."""
    if design.strata is None:
        return 0 * received + weights @ received / weights.sum()
    return design.strata.means(received, weights[:, None])


def floor(shares: Float[Array, "arm"], rows: int) -> Float[Array, "arm"]:
    """The least estimate that is inverted: Gruber et al.'s ``5 / (sqrt(n) log n)``, or less for a rare arm."""
    return (shares / 5).clip(max=5 / (math.sqrt(rows) * math.log(rows)))


def bounded(chances: Float[Array, "row arm"], least: Float[Array, "#row arm"]) -> Float[Array, "row arm"]:
    """Raised to ``least`` where an arm is possible at all, at the other arms' expense."""
    least = least * (chances > 0)
    room = (chances - least).clip(min=0)
    return least + room * (1 - least.sum(axis=1, keepdims=True)) / room.sum(axis=1, keepdims=True)


def tilted(shares: Float[Array, "row arm"], index: Float[Array, "arm row"]) -> Float[Array, "row arm"]:
    """The shares, with ``index`` added to their logarithms."""
    odds = shares * namespace(index).exp((index - index.max(axis=0)).clip(min=-20)).T
    return odds / odds.sum(axis=1, keepdims=True)


def fit(
    outlined: Outlined, chosen: Float[Array, "row arm"], shares: Array, weights: Array, tilt: Array, **noise: Any
) -> tuple[Function, Array]:
    """The multinomial logit of ``chosen`` about ``shares``, for each lane of weights, and each covariate's presence."""
    xp, basis = namespace(chosen, weights), single(coding(chosen.shape[1]))
    overall = (weights[0] @ chosen / weights[0].sum()).astype(np.float32)
    centred = basis - overall @ basis
    loadings = averaged.whitening(centred, overall) @ centred.T
    logits = xp.log(shares.clip(min=1e-9)).T.astype(np.float32)
    against_last = (loadings[:, :-1] - loadings[:, -1:])[..., None]
    likelihood = Choice(
        chosen.T[:-1].astype(np.float32), against_last, logits[:-1] - logits[-1], weights, (len(loadings),), **noise
    )
    fitted = averaged.learn(outlined, likelihood, PRIOR, tilt=tilt)
    return averaged.function_of(fitted, loadings), averaged.presence(fitted)[0]
