"""The unpenalised fit under a null hypothesis, within the study's design: what every score test starts from.

Rows are scaled by their root weights, so that sums over rows are weighted means.
"""

from typing import NamedTuple

from jaxtyping import Float, Int

from . import losses
from .arrays import Array, eigh, namespace, repeat, solve
from .design import Design

# Among columns of unit size, a direction with less variance than this is rounding error in float32.
COLLINEAR, RIDGE = 3e-5, 1e-6
# The design has absorbed a column of which it leaves no more than this share.
ABSORBED = 1e-9
# Reweighted steps bring a Huber fit well within its standard error; LAD's converge more slowly.
REWEIGHTINGS = {"squared": 0, "huber": 8, "lad": 40}
BISECTIONS = 12
# A unit that the model fits exactly says nothing of its own variance.
MOST_LEVERAGE = 0.8
# Up to this many strata, products with their indicators cost less than subtracting their means from every column.
FEW_STRATA = 48


class Problem(NamedTuple):
    """``target = constant + multipliers . f(x) + error``. The weights sum to one."""

    target: Float[Array, "row"]
    multipliers: Float[Array, "contrast row"]
    weights: Float[Array, "row"]
    design: Design
    threshold: Float[Array, ""]
    """Huber's, in robust standard deviations."""
    reweightings: Int[Array, ""]

    def rooted(self, columns: Float[Array, "*column row"]) -> Float[Array, "*column row"]:
        """Columns as the fit sees them: within strata and clusters, and times the root weights."""
        flat = self.design.within(columns.reshape(-1, columns.shape[-1]).T, self.weights[:, None])
        return flat.T.reshape(columns.shape) * self.weights**0.5

    def unstratified(self, span: Float[Array, "row direction"]) -> tuple["Problem", Float[Array, "row direction"]]:
        """The same tests with a few strata moved from the design into the null fit's ``span``."""
        strata, xp = self.design.strata, namespace(self, span)
        if strata is None or self.design.clusters is not None or len(strata.size) > FEW_STRATA:
            return self, span
        shares = (strata.code[:, None] == xp.arange(len(strata.size))) * self.weights[:, None]
        levels = xp.sqrt(shares / shares.sum(axis=0).clip(min=1e-30))
        return self._replace(design=self.design._replace(strata=None)), xp.concatenate([span, levels], axis=1)

    @property
    def noise_shares(self) -> Float[Array, "row"]:
        """Their product with squared rooted errors is the null variance of a unit column's score.

        A row counts by its weight and its squared multipliers, so a small, noisy arm is not averaged away.
        """
        spread = self.weights * (self.multipliers**2).sum(axis=0)
        return spread / spread.sum()


class Projection(NamedTuple):
    span: Float[Array, "row direction"]
    """An orthonormal basis of the fitted columns, with zeros for directions that they lack."""
    score: Float[Array, "row"]
    """The loss's derivative at the residuals, rooted, and orthogonal to the span."""
    coef: Float[Array, "column"]
    """Of the given columns at unit size, times the loss's mean curvature."""
    covariance: Float[Array, "column column"]
    """That of ``coef``, in units of the noise."""
    freedom: Float[Array, ""]
    """The residual degrees of freedom."""
    shares: Float[Array, "row"]
    """``Problem.noise_shares``, allowing for the degrees of freedom that were spent."""

    def noise(self, errors: Float[Array, "row *draw"]) -> Float[Array, "*draw"]:
        """The variance of a unit column's score, if errors like these are independent."""
        return self.shares @ (errors * errors) + 1e-14


def _robust_score(problem: Problem, span: Array, target: Array) -> tuple[Array, Array, Array]:
    """By reweighted least squares: the span's coefficients, the rooted psi of the residuals, and its mean slope."""
    xp, weights = namespace(span), problem.weights
    root, ridge = weights**0.5, RIDGE * xp.eye(span.shape[1], dtype=span.dtype)

    def errors(coef: Array) -> Array:
        return (target - span @ coef) / root.clip(min=1e-20)

    def reweight(_: int, state: tuple) -> tuple:
        residual = errors(state[0])
        # The floor keeps a point mass at zero from making the scale vanish.
        scale = xp.maximum(losses.robust_scale(residual, weights, BISECTIONS), 0.02 * (weights @ abs(residual)))
        weighted = span.T * losses.reweight(residual, problem.threshold * scale)
        coef = solve(weighted @ span + ridge, (weighted @ target)[:, None])[:, 0]
        return coef, scale, losses.curvature(residual, weights, scale, problem.threshold)

    one = xp.ones((), span.dtype)
    coef, scale, curvature = repeat(problem.reweightings, reweight, (target @ span, one, one))
    return coef, root * losses.score(errors(coef), problem.threshold * scale), curvature


def project(problem: Problem, columns: Float[Array, "column row"]) -> Projection:
    """Fit a constant, the average effects and ``columns``. Columns may be zero, or repeat each other."""
    xp, given = namespace(problem, columns), len(columns)
    columns = xp.concatenate([columns, problem.multipliers, xp.ones_like(problem.target)[None]])
    before, columns = (columns * columns) @ problem.weights, problem.rooted(columns)
    gram = columns @ columns.T
    unit = (gram.diagonal() > ABSORBED * before) / xp.sqrt(gram.diagonal().clip(min=1e-30))
    variances, axes = eigh(gram * unit * unit[:, None])
    real = variances > COLLINEAR
    to_columns = axes * real / xp.sqrt(variances.clip(min=COLLINEAR))
    span = columns.T @ (unit[:, None] * to_columns)

    coef, score, curvature = _robust_score(problem, span, problem.rooted(problem.target))
    rows, strata = (problem.weights > 0).sum(), problem.design.strata
    spent = real.sum() + (0 if strata is None else (strata.totals(problem.weights) > 0).sum())
    freedom = (rows - spent).clip(min=1).astype(span.dtype)
    return Projection(
        span,
        score - span @ (score @ span),
        (to_columns @ coef * curvature)[:given],
        # A direction that the data do not determine has a huge variance, so neither of two copies is significant.
        ((axes / variances.clip(min=RIDGE)) @ axes.T)[:given, :given],
        freedom,
        problem.noise_shares * rows.astype(span.dtype) / freedom,
    )


def leverages(problem: Problem, fit: Projection) -> Float[Array, "unit"]:
    """The share of each unit's error, along its own contrasts, that the fit and the strata's means absorb."""
    design, weights, xp = problem.design, problem.weights, namespace(fit)
    contrasts = problem.rooted(problem.multipliers).T
    size = design.by_unit((contrasts**2).sum(axis=1)).clip(min=1e-30)
    if design.units is None:
        leverage = xp.einsum("rd,rd->r", fit.span, fit.span)
    else:
        leverage = sum((design.by_unit(fit.span * each[:, None]) ** 2).sum(axis=1) for each in contrasts.T) / size
    if design.strata is not None:
        # A stratum's mean takes an equal part of each of its units, unless it lies wholly inside one.
        whole = design.by_unit(weights).clip(min=1e-30)
        part = weights / design.to_rows(whole)
        among = design.strata.totals(part)[design.strata.code]
        level = (design.by_unit(contrasts * weights[:, None] ** 0.5) ** 2).sum(axis=1) / whole / size
        leverage = leverage + level * design.by_unit(part * (among > 1.5) / among.clip(min=1))
    return leverage.clip(max=MOST_LEVERAGE)
