"""A study's design: its strata, its clusters and its independent units.

Strata and clusters are one operation, ``within``: a share of each block's mean is subtracted from the outcome and
from every column. Folds, multipliers, resamples and standard errors all take the unit from here.
"""

from typing import NamedTuple

from jaxtyping import Float, Int

from .arrays import Array, adding, namespace

# Beyond this, the contrasts between clusters would be lost to rounding.
MOST_CORRELATION = 0.98


class Blocks(NamedTuple):
    """A partition of the rows."""

    code: Int[Array, "row"]
    size: Int[Array, "block"]

    def totals(self, values: Float[Array, "row *column"]) -> Float[Array, "block *column"]:
        return adding(self.code, len(self.size))(values)

    def means(self, values: Float[Array, "row *column"], weights: Float[Array, "row *column"]) -> Array:
        """Each row's block's weighted mean. ``weights`` broadcasts against ``values``."""
        return (self.totals(values * weights) / self.totals(weights).clip(min=1e-30))[self.code]


class Design(NamedTuple):
    """``None`` stands for no strata, no clusters, and rows that are independent."""

    strata: Blocks | None = None
    clusters: Blocks | None = None
    units: Blocks | None = None
    """What is independent: a row, a cluster, or a stratum that is too small to show its own variance."""
    correlation: Float[Array, ""] | float = 0.0
    """Of two residuals in one cluster."""

    def _less_strata(self, values: Array, weights: Array) -> Array:
        return values if self.strata is None else values - self.strata.means(values, weights)

    def _less_clusters(self, values: Array, weights: Array, power: float) -> Array:
        if self.clusters is None:
            return values
        size = self.clusters.size.astype(values.dtype)
        left = ((1 - self.correlation) / (1 + (size - 1) * self.correlation)) ** power
        share = (1 - left)[self.clusters.code].reshape(-1, *[1] * (values.ndim - 1))
        return values - share.astype(values.dtype) * self.clusters.means(values, weights)

    def within(self, values: Float[Array, "row *column"], weights: Float[Array, "row *column"]) -> Array:
        """Less each stratum's mean, and the share of each cluster's that leaves its rows' errors uncorrelated."""
        return self._less_clusters(self._less_strata(values, weights), weights, 0.5)

    def weighted(self, values: Float[Array, "row *column"], weights: Float[Array, "row *column"]) -> Array:
        """The gradient of ``sum(weights * within(values)^2) / 2``. Times a raw column, it gives its score."""
        inner = self._less_clusters(self._less_strata(values, weights), weights, 1.0)
        return weights * (inner if self.clusters is None else self._less_strata(inner, weights))

    def back(self, scores: Float[Array, "row *column"], weights: Float[Array, "row *column"]) -> Array:
        """The adjoint of ``within``, weighted. Times a raw column, it gives that column's share of ``scores``."""
        return weights * self._less_strata(self._less_clusters(scores, weights, 0.5), weights)

    def by_unit(self, values: Float[Array, "row *column"]) -> Float[Array, "unit *column"]:
        """Totals that are independent of each other."""
        return values if self.units is None else self.units.totals(values)

    def to_rows(self, values: Float[Array, "unit *column"]) -> Float[Array, "row *column"]:
        """Each row's copy of its unit's fold, multiplier or count."""
        return values if self.units is None else values[self.units.code]

    def count(self, rows: int) -> int:
        """The number of independent units."""
        return rows if self.units is None else len(self.units.size)

    @property
    def spent(self) -> int:
        """The degrees of freedom that ``within`` takes."""
        return 0 if self.strata is None else len(self.strata.size)

    def take(self, rows: Array) -> "Design":
        """The design of some of the rows. Blocks keep their numbers."""

        def subset(blocks: Blocks | None) -> Blocks | None:
            if blocks is None:
                return None
            code = blocks.code[rows]
            return Blocks(code, adding(code, len(blocks.size))(code * 0 + 1).astype(code.dtype))

        return Design(subset(self.strata), subset(self.clusters), subset(self.units), self.correlation)

    def padded(self, rows: int) -> "Design":
        """Lengthened by rows that join the first blocks, and must have no weight."""
        longer = (b and b._replace(code=namespace(b).pad(b.code, (0, rows - len(b.code)))) for b in self[:3])
        return self._replace(**dict(zip(self._fields, longer, strict=False)))

    def correlated_as(self, residual: Float[Array, "row"], weights: Float[Array, "row"]) -> "Design":
        """With the intraclass correlation of these residuals, by the analysis of variance."""
        if self.clusters is None:
            return self
        xp = namespace(residual)
        residual = self._less_strata(residual - weights @ residual / weights.sum(), weights)
        means, size = self.clusters.means(residual, weights), self.clusters.size.astype(residual.dtype)
        rows, count = size.sum(), (size > 0).sum().astype(residual.dtype)
        inside = weights @ (residual - means) ** 2 / xp.maximum(rows - count, 1)
        between = weights @ means**2 / xp.maximum(count - max(self.spent, 1), count / 2)
        shared = ((between - inside) * count / rows).clip(min=0)
        return self._replace(correlation=(shared / (shared + inside + 1e-30)).clip(max=MOST_CORRELATION))
