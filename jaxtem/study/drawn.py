"""A study that was drawn on the device and stays there: complete numbers, with no strata, clusters or weights."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..kernels.arrays import Array
from .gaps import CODES
from .vectors import LEAST_ARM_SIZE

# Whole numbers that span this much may be labels, and then need indicators.
LABEL_SPAN = 3


class Drawn(NamedTuple):
    """Covariates are centred and scaled, and arms are numbered by first appearance, as in any study."""

    values: Float[Array, "covariate row"]
    y: Float[Array, "row"]
    arm: Int[Array, "row"]
    codes: Int[Array, "arm"]
    """The number of each label."""
    new: Float[Array, "covariate test"]
    """The rows to predict for."""
    ordinary: Bool[Array, ""]
    """Whether the data hold nothing that ``fit`` would refuse, recode or model in another way."""


def _ends_in_a_code(values: Float[Array, "column row"]) -> Bool[Array, ""]:
    ends = jnp.stack([values.min(axis=1), values.max(axis=1)])
    return (ends[..., None] == np.float32(CODES)).any()


def _decides(values: Float[Array, "covariate row"], received: Bool[Array, "arm row"]) -> Bool[Array, ""]:
    """Whether some covariate's values in one arm all lie below those in another."""
    highest = jnp.where(received[:, None], values, -jnp.inf).max(axis=2)
    lowest = jnp.where(received[:, None], values, jnp.inf).min(axis=2)
    return (highest.min(axis=0) < lowest.max(axis=0)).any()


def read_drawn(
    X: Float[Array, "row covariate"], y: Array, treatment: Int[Array, "row"], new: Array, n_arms: int
) -> Drawn:
    """``treatment`` holds the labels 0 to ``n_arms - 1``."""
    values, new, y = (jnp.asarray(each, jnp.float32).T for each in (X, new, y))
    received = treatment == np.arange(n_arms)[:, None]
    first = received.argmax(axis=1)
    codes = (first[:, None] > first).sum(axis=1)
    is_labelled = (values == values.round()).all(axis=1) & (jnp.ptp(values, axis=1) >= LABEL_SPAN)
    faults = [
        *(~jnp.isfinite(each).all() for each in (values, new, y)),
        *map(_ends_in_a_code, (values, new, y[None])),
        received.sum(axis=1).min() < LEAST_ARM_SIZE,
        ((y == y.min()) | (y == y.max())).all(),
        is_labelled.any(),
        _decides(values, received),
    ]
    origin = values[:, :1]
    scale = abs(values - origin).mean(axis=1, keepdims=True)
    values, new = ((each - origin) / jnp.where(scale > 0, scale, 1) for each in (values, new))
    return Drawn(values, y, codes[treatment], codes, new, ~jnp.stack(faults).any())
