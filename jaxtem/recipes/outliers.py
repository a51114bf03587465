"""Gross errors in the outcome, and the choice of loss.

A robust loss estimates a shift in location. That is the mean effect only when the errors are roughly symmetric, so
``"auto"`` takes Huber only for residuals that are heavy-tailed and symmetric in every arm.
"""

import numpy as np
from scipy.special import chdtrc

from ..kernels import losses
from ..task import robust_scale

# A gross error lies this many times further from the median than all the ordinary values do.
ISOLATION = 5.0
LEAST_ORDINARY = 15
# An outcome with this share of its rows at one value is a mixture, whose location is not its mean.
POINT_MASS = 0.2
# Huber is taken when it would be this much more efficient. For normal errors the ratio is 0.90.
LEAST_GAIN = 1.1
# Tails count as uneven at this z score, or when one side has this much more than half of their mass.
SKEW_Z, SKEW_SHARE = 3.2, 0.6


def cap_gross_errors(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pull isolated values back into the bulk of the outcome. Returns the outcome and the rows that changed."""
    distance = np.abs(y - np.median(y))
    most = max(len(y) // 200, 1) + (len(y) >= 100)
    count = min(most + 1, int(np.count_nonzero(distance)) - LEAST_ORDINARY + 1)
    if count < 2:
        return y, np.zeros(0, int)
    largest = np.sort(np.partition(distance, -count)[-count:])[::-1]
    gaps = np.flatnonzero(largest[:-1] > ISOLATION * largest[1:])
    if not len(gaps):
        return y, np.zeros(0, int)
    gross = distance >= largest[gaps[-1]]
    capped = y.copy()
    capped[gross] = y[gross].clip(*np.quantile(y[~gross], [0.05, 0.95], method="nearest"))
    return capped, np.flatnonzero(gross)


def _is_skewed(residual: np.ndarray, by_share: bool) -> bool:
    centred = residual - np.median(residual)
    scale = robust_scale(centred)
    for _ in range(3):
        centred = centred - losses.score(centred, scale).mean()
    tails = losses.score(centred, 5 * scale) - losses.score(centred, scale)
    # The location was estimated too, which the score's own term accounts for.
    slope = np.mean((abs(centred) > scale) & (abs(centred) < 5 * scale)) / np.mean(abs(centred) <= scale)
    noise = np.sqrt(np.sum((tails - slope * losses.score(centred, scale)) ** 2))
    return abs(tails.sum()) > SKEW_Z * noise or (by_share and abs(tails.sum()) > SKEW_SHARE * abs(tails).sum())


def choose_loss(y: np.ndarray, residual: np.ndarray, arm: np.ndarray, multipliers: np.ndarray) -> str:
    """``multipliers`` are the weighted treatment contrasts, by which the two losses' average effects are compared."""
    if np.unique(y, return_counts=True)[1].max() > POINT_MASS * len(y):
        return "squared"
    codes = range(arm.max() + 1)
    residual = residual - np.array([np.median(residual[arm == code]) for code in codes])[arm]
    scale = robust_scale(residual)
    huber = losses.score(residual, scale) / np.mean(abs(residual) <= scale)
    gain = residual.var() / max(huber.var(), 1e-30)
    if (
        gain <= LEAST_GAIN
        or _is_skewed(residual, True)
        or any(_is_skewed(residual[arm == code], False) for code in codes)
    ):
        return "squared"
    lost = multipliers * (residual - huber - np.mean(residual - huber))[:, None]
    p_value = chdtrc(lost.shape[1], lost.sum(axis=0) @ np.linalg.pinv(lost.T @ lost) @ lost.sum(axis=0))
    # The more Huber gains, the stronger the evidence must be that it changes the average effect.
    return "squared" if p_value < 0.1 / gain**3 else "huber"
