"""How strong a hidden confounder would have to be, after Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022).

A confounder that explains a share ``r_y`` of the outcome's residual variance, and a share ``r_a`` of the variance of
the inverse-propensity weights that would be right, biases an average effect by at most
``sigma * nu * sqrt(r_y * r_a / (1 - r_a))``. Here ``sigma^2`` is the mean squared residual and ``nu^2`` the mean
squared weight.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from ..study import options
from ..study.arms import Arms
from .averages import Means
from .cells import Scored

# The largest share that is searched: one divides by zero.
NEARLY_ALL = 1 - 1e-9


class Strength(NamedTuple):
    """The shares that a confounder explains."""

    outcome: float
    arm: float

    @property
    def factor(self) -> float:
        return float(np.sqrt(self.outcome * self.arm / (1 - self.arm)))


def _moments(scored: Scored, arm: int, versus: int) -> Means:
    """Of the effect, ``sigma^2`` and ``nu^2``. Rows of other arms have no weight, so their residuals cannot matter."""
    compared, chances = np.isin(scored.study.arm, (arm, versus)), scored.propensity[:, [arm, versus]]
    squares = compared / (scored.study.received * scored.propensity).sum(axis=1) ** 2
    # This form of nu^2 is insensitive to small errors in the propensities, but large ones can turn it negative.
    orthogonal = 2 * np.divide(1, chances, out=np.zeros(chances.shape), where=chances > 0).sum(axis=1) - squares
    squares = orthogonal if scored.study.weights @ orthogonal > 0 else squares
    effect = scored.scores[:, arm] - scored.scores[:, versus]
    return Means.of(np.column_stack([effect, compared * scored.residual**2, squares]), scored.study)


def _bound(moments: Means, factor: float, level: float) -> pd.Series:
    """The effect plus ``factor * sigma * nu``, with its interval by the delta method."""
    _, variance, squares = moments.estimate
    slopes = factor / 2 * np.sqrt(np.array([squares, variance]) / np.array([variance, squares]).clip(min=1e-300))
    # sigma * nu is homogeneous of degree one in the two means, so its linearisation also gives its value.
    return moments.along(np.append(1, slopes)[None], level).iloc[0]


def _robustness(moments: Means, limit: str, level: float) -> float:
    """The equal share of both that brings this limit of the bound to zero."""
    sign = np.sign(moments.estimate[0])

    def margin(share: float) -> float:
        return sign * _bound(moments, -sign * Strength(share, share).factor, level)[limit]

    if not margin(0) > 0:
        return 0.0
    return 1.0 if margin(NEARLY_ALL) > 0 else brentq(margin, 0, NEARLY_ALL, xtol=1e-8)


def _like(long: Means, short: Means) -> Strength:
    """What some covariates add to the models without them, relative to what is left with them."""
    outcome, arm = short.estimate[1] / long.estimate[1] - 1, long.estimate[2] / short.estimate[2] - 1
    return Strength(*np.clip([outcome, arm], 0, NEARLY_ALL))


def moments_against(scored: Scored, versus: int) -> dict[int, Means]:
    """All that the bounds need of the rows, for each other arm."""
    return {int(arm): _moments(scored, arm, versus) for arm in scored.study.arms.order if arm != versus}


def sensitivity_table(
    by_arm: dict[int, Means], arms: Arms, versus: int, level: float, against: dict[int, Means] | Strength | None
) -> pd.DataFrame:
    """``against`` is a confounder's strength, or the moments without the covariates that it is as strong as."""
    rows = {}
    for arm, moments in by_arm.items():
        rows[arms.labels[arm]] = row = {
            "versus": arms.labels[versus],
            "estimate": moments.estimate[0],
            "robustness": _robustness(moments, "estimate", level),
            "robustness_interval": _robustness(moments, "lower" if moments.estimate[0] > 0 else "upper", level),
        }
        if against is not None:
            strength = against if isinstance(against, Strength) else _like(moments, against[arm])
            least, most = (_bound(moments, side * strength.factor, level) for side in (-1, 1))
            row |= {"outcome_share": strength.outcome, "arm_share": strength.arm}
            row |= {
                "least": least["estimate"],
                "most": most["estimate"],
                "lower": least["lower"],
                "upper": most["upper"],
            }
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="arm"))


def read_strength(strength: Any) -> Strength | None:
    if strength is None:
        return None
    shares = np.ravel(strength).tolist()
    if len(shares) not in (1, 2):
        raise ValueError(f"strength must be one share or two, (outcome, arm), not {strength!r}.")
    for share in shares:
        options.between("strength", share, 0, 1, "[)")
    return Strength(shares[0], shares[-1])
