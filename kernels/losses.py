"""The losses, as one family: squared loss is Huber with an infinite threshold, LAD is Huber with a tiny one."""

import math
from typing import NamedTuple

from jaxtyping import Float

from .arrays import Array, repeat

MAD_TO_SD = 1.4826


class Loss(NamedTuple):
    """A member of the family. Thresholds are in robust standard deviations of the residuals."""

    threshold: float
    """For the path solver, which holds it fixed."""
    newton_threshold: float
    """For learners that take Newton steps, and so need enough rows inside it to estimate a curvature."""
    degree: int
    """Scaling the outcome by s scales the loss by ``s ** degree``."""


LOSSES = {
    "squared": Loss(float("inf"), float("inf"), 2),
    "huber": Loss(1.0, 1.0, 2),
    "lad": Loss(0.005, 0.1, 1),
}


def score(residual: Float[Array, "*row"], threshold: Float[Array, ""]) -> Float[Array, "*row"]:
    """Huber's psi, the loss's derivative: ``clip(r, -threshold, threshold)``. NumPy arrays stay NumPy arrays."""
    return residual.clip(-threshold, threshold)


def value(residual: Float[Array, "*row"], threshold: Float[Array, ""]) -> Float[Array, "*row"]:
    """``r^2 / 2`` inside the threshold, and its tangent outside."""
    psi = score(residual, threshold)
    return psi * (residual - psi / 2)


def reweight(residual: Float[Array, "*row"], threshold: Float[Array, ""]) -> Float[Array, "*row"]:
    """``psi(r) / r``: the curvature of the least parabola that lies above the loss and touches it at r."""
    return 1 / (abs(residual) / threshold).clip(min=1)


def curvature(
    residual: Float[Array, "row"], weights: Float[Array, "row"], scale: Float[Array, ""], threshold: Array
) -> Float[Array, ""]:
    """The mean second derivative, ``P(|r| < threshold * scale)``.

    Few rows lie inside a narrow threshold, so the count is taken over a wider band and scaled down.
    """
    shrink = (threshold / 0.6).clip(max=1.0)
    inside = (weights * (abs(residual) <= scale * threshold / shrink)).sum() / weights.sum()
    return inside.clip(min=0.1) * shrink


def robust_scale(residual: Float[Array, "row"], weights: Float[Array, "row"], steps: Array) -> Float[Array, ""]:
    """``1.4826 median|r|``, weighted, for residuals of a standardised outcome. Bisection beats sorting under XLA."""
    size, half = abs(residual), weights.sum() / 2

    def narrow(_: int, bracket: tuple) -> tuple:
        median, ratio = bracket
        too_low = (weights @ (size <= median) < half).astype(size.dtype)
        return median * ratio ** (2 * too_low - 1), ratio**0.5

    return MAD_TO_SD * repeat(steps, narrow, (0 * half + math.exp(-1), 0 * half + math.exp(4)))[0]
