"""The functions of the covariates that the outcome depends on, and the least change that balances them.

Shrunken nuisance models leave a little of every confounder behind, and many such remnants add up to a bias. So these
functions are balanced between the arms: exactly if they matter much, and loosely if they hardly do.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ..kernels.arrays import Array, namespace, solve

# Functions are balanced as if their prior variance were this many times what the outcome model found.
CAUTION = 10.0
# A prior variance beyond this many times the sampling variance is as good as infinite.
FLAT = 1e4


class Confounders(NamedTuple):
    values: Float[Array, "1+function row"]
    """A constant, and then centred functions. Each has a weighted sum of squares of one."""
    informed: Float[Array, "function"]
    """The share of each one's posterior precision that came from the data."""
    varying: Bool[Array, "function"]
    """Whether it belongs to the effect, and not to the main effect."""

    @classmethod
    def of(cls, values: Float[Array, "function row"], informed: Array, varying: Array, weights: Array) -> "Confounders":
        xp, weights = namespace(values), weights.astype(values.dtype)
        values = xp.concatenate([xp.ones_like(weights)[None], values - (values @ weights / weights.sum())[:, None]])
        values *= (xp.einsum("ji,ji,i->j", values, values, weights).clip(min=1e-20) ** -0.5)[:, None]
        return cls(values, informed, varying)

    def least_move(
        self, mass: Float[Array, "row"], excess: Float[Array, "row column"], effect: Array, caution: float = CAUTION
    ) -> tuple[Array, Array]:
        """The least (row, column) ``move`` for which ``excess - mass * move`` is orthogonal to the functions.

        Also returns (function, column) what is left unbalanced, squared and times its prior variance over the noise's.
        That of the effect's functions is first multiplied by ``effect``.
        """
        xp, values = namespace(self.values, mass), self.values
        prior = caution * self.informed / (1 - self.informed) * xp.where(self.varying, effect, 1)
        root = xp.concatenate([xp.ones(1, mass.dtype), prior.clip(max=FLAT) ** 0.5])[:, None]
        rooted = values * (mass**0.5).astype(values.dtype)
        precision = root * (rooted @ rooted.T) * root.T + np.diag(np.arange(len(root)) > 0)
        step = solve(precision, root * (values @ excess.astype(values.dtype)))
        return values.T @ (root * step).astype(values.dtype), step[1:] ** 2 / caution
