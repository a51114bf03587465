"""Wild-bootstrap copies of a null fit's residual, with one multiplier for each independent unit.

Multipliers come from a hash of the seed, the unit and the draw. So NumPy and XLA draw the same ones, in batches that
can be made in any order, and the seed may be traced.
"""

import numpy as np
from jaxtyping import Float, Int, UInt32

from .arrays import Array, namespace, put
from .hashing import mixed
from .projection import Problem, Projection, leverages

BATCH = 50
_WORDS = -(-BATCH // 4)
# Mammen's two-point multipliers keep the residuals' skewness; the chance of the lower is rounded to a byte's. With
# few units they are too often all equal, which repeats the observed statistic, so random signs serve instead.
_MAMMEN_BYTES, _SIGN_BYTES, FEW_UNITS = 185, 128, 64


def multipliers(
    key: UInt32[Array, "2"], batches: Int[Array, "batch"], units: int, few: Array
) -> Float[Array, "unit batch*BATCH"]:
    """Independent draws with mean zero and variance one."""
    xp = namespace(key, batches, few)
    words = batches.astype(xp.uint32)[:, None] * np.uint32(_WORDS) + xp.arange(_WORDS, dtype=xp.uint32)
    bits = mixed(mixed(xp.arange(units, dtype=xp.uint32) + key[0])[:, None, None] + mixed(words + key[1]))
    below = xp.where(few, _SIGN_BYTES, _MAMMEN_BYTES)
    high = xp.sqrt(below / (256 - below)).astype(xp.float32)
    is_high = bits.view(xp.uint8)[:, :, :BATCH] >= below.astype(xp.uint8)
    drawn = is_high.reshape(units, -1).astype(xp.float32)
    drawn *= high + 1 / high
    drawn -= 1 / high
    return drawn


def probes(
    problem: Problem, fit: Projection, key: UInt32[Array, "2"], batches: Int[Array, "batch"]
) -> tuple[Float[Array, "row draw"], Float[Array, "draw"]]:
    """The copies, orthogonal to the fit, and the noise of each. The first of batch zero is the residual itself."""
    xp, design = namespace(problem, fit), problem.design
    live = design.by_unit(problem.weights) > 0
    drawn = design.to_rows(multipliers(key, batches, len(live), live.sum() < FEW_UNITS))
    # Residuals are smaller than errors by their leverage, which the noise allows for on average.
    restored = design.to_rows((1 - leverages(problem, fit)) ** -0.5)
    drawn *= fit.score[:, None]
    noise = fit.noise(drawn)
    drawn *= restored[:, None]
    drawn -= fit.span @ (fit.span.T @ drawn)
    is_first = batches[0] == 0
    noise = put(noise, 0, xp.where(is_first, fit.noise(fit.score), noise[0]))
    return put(drawn, np.s_[:, 0], xp.where(is_first, fit.score, drawn[:, 0])), noise
