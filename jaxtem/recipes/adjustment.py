"""Everything that is settled before an effect is fitted, as one pure function: propensities, outcomes and the loss."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ..kernels import contrasts
from ..kernels.arrays import Array, namespace, single
from ..learners import averaged
from ..learners.sheets import Function, Sheet, over_rows
from ..task import Task
from . import outcome, outliers, propensity
from .confounders import Confounders

# Li et al.'s methods: the power of the propensity, whether the outcome models are removed from y, and whether
# the weights are tapered under a robust loss.
METHODS = {
    "mcm": (1, False, True),
    "mcm-ea": (1, True, False),
    "a": (0, False, False),
    "r": (0, True, False),
    "ipw": (2, False, True),
    "aipw": (2, True, True),
}
# More folds add cost and no accuracy: five are enough, and three beyond this many rows.
FOLDS, FEW_FOLDS, MANY_ROWS = 5, 3, 20_000
# The functions of the covariates that averages balance take at most this many products.
BALANCE_WORK, MOST_BALANCED = 2**33, 1024


class Settings(NamedTuple):
    """What is known of a study before its values are seen. It is static under ``jit``."""

    n_arms: int
    modifiers: int
    """How many of the sheet's covariates belong to X. The others serve the nuisances alone."""
    loss: str = "auto"
    binary: bool = False
    estimates_arm: bool = True
    """Whether the averaged learner fits the propensity. Otherwise it is ``Given``, or the arms' shares."""
    estimates_outcome: bool = True
    """Whether it fits the outcome. Otherwise that is ``Given``, or each arm's mean."""
    by_design: bool = False
    """Whether the propensities are true by design, so that they need no bound and averages no balancing."""
    varies_outside: bool = False
    """Whether the propensity may vary with something that is not in X."""
    stratum_column: bool = False
    """Whether the sheet's last covariate is the stratum."""


class Given(NamedTuple):
    """What comes from the user or the user's models, on the standardised scale."""

    chances: Float[Array, "row arm"] | None = None
    means: Float[Array, "row arm"] | None = None
    sample: tuple[Int[Array, "sampled"], Float[Array, "sampled"]] | None = None
    """Of a tall table, the rows that the models are fitted to, and their inverse chances of being among them."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Adjustment:
    """Outcomes here are standardised. All predictions are out of fold."""

    settings: Settings = field(metadata={"static": True})
    base: Task
    """The outcome, with no weight on the rows that curves set aside."""
    arm: Int[Array, "row"]
    weights: Float[Array, "row"]
    shares: Float[Array, "row arm"]
    chances: Float[Array, "row arm"]
    chances_by_x: Float[Array, "row arm"]
    """Their mean among rows with the same X."""
    outcomes: Float[Array, "row arm"]
    """Without the strata's ``levels``."""
    levels: Float[Array, "row"]
    function: Function | None
    outcomes_by_x: Float[Array, "row arm"]
    """The ``outcomes`` that X alone would predict."""
    presence: Float[Array, "model covariate"]
    """Each covariate's probability of being in the main effect, the effect and the propensity."""
    confounders: Confounders

    @property
    def received(self) -> Float[Array, "row arm"]:
        return (self.arm[:, None] == np.arange(self.settings.n_arms)).astype(self.chances.dtype)

    @property
    def allocation(self) -> Float[Array, "arm"]:
        return self.weights @ self.received / self.weights.sum()

    @property
    def floor(self) -> Float[Array, "arm"]:
        return propensity.floor(self.allocation, len(self.arm)) * (not self.settings.by_design)

    @property
    def propensity(self) -> Float[Array, "row arm"]:
        """The chances as they are inverted. A stratum's shares are known, and so lower its floor."""
        return propensity.bounded(self.chances, namespace(self.chances).minimum(self.floor, self.shares / 5))

    @property
    def whole(self) -> Bool[Array, "row"]:
        """Whether the row's stratum lies within one unit, so that no other fold knows its level."""
        strata, units = self.base.design.strata, self.base.design.units
        if strata is None or units is None:
            return self.arm < 0
        code = units.code.astype(np.float32)
        return strata.totals((code - strata.means(code, 0 * code + 1)) ** 2)[strata.code] < 0.25

    @property
    def baseline(self) -> Float[Array, "row"]:
        """The strata's levels. Small strata share one, or a row's own effect would be taken for its stratum's level."""
        weights = self.base.weights * self.whole
        return namespace(weights).where(self.whole, weights @ self.levels / (weights.sum() + 1e-30), self.levels)

    @property
    def means(self) -> Float[Array, "row arm"]:
        return self.outcomes + self.baseline[:, None]

    def task(self, method: str = "r", taper: bool = True) -> Task:
        """The objective of one of Li et al.'s methods. Its minimiser is the mean effect of the rows with that X."""
        (power, removes_models, tapered), xp = METHODS[method], namespace(self.chances)
        chances = self.propensity if power or self.settings.varies_outside else self.chances
        weights = self.base.weights
        if self.settings.varies_outside:
            # Weighted so, the arms are as if assigned by X alone.
            by_x = propensity.bounded(self.chances_by_x * (chances > 0), self.floor * bool(power))
            weights, chances = (
                weights * (self.received * by_x).sum(axis=1) / (self.received * chances).sum(axis=1),
                by_x,
            )
        inverse, multipliers, mix = contrasts.method_terms(self.arm, chances, power)
        if method == "r" and not self.settings.by_design:
            # One Newton step on the propensities, which leaves the contrasts uncorrelated with the confounders.
            variance = (mix * (1 - mix)).sum(axis=1)
            variance = variance * self.weights.sum() / (weights @ variance)
            move = self.confounders.least_move(weights * variance, weights[:, None] * (self.received - mix), 1)[0]
            move = variance[:, None] * move
            multipliers, mix = multipliers - move @ contrasts.coding(self.settings.n_arms), mix + move
        if removes_models:
            target = self.base.target - (mix * self.means).sum(axis=1)
        else:
            target = self.base.target - self.baseline
            target = target - self.base.but(target=target).constant()
        if taper and tapered:
            # Under a bounded score, one rare assignment outvotes all its neighbours. Tapering by a function
            # of x alone stops that, and leaves the effect at each x as it was.
            ratios = xp.where(chances > 0, chances / self.allocation, 1)
            inverse = inverse * xp.where(self.base.robust, ratios.min(axis=1) ** power, 1)
        weights = weights * inverse
        return self.base.but(target=target, multipliers=multipliers, weights=weights / weights.mean())

    def joint_task(self) -> Task:
        """Q-learning: the main effect and the effect in one model, on contrasts that need no propensity."""
        xp = namespace(self.chances)
        if self.presence.shape[1] > self.settings.modifiers:
            # The joint model sees X alone, so the outcome models must take out what the other covariates explain.
            task = self.task("r")
        else:
            task = self.task("a")
            coded = self.received @ contrasts.coding(self.settings.n_arms)
            task = task.but(multipliers=coded - task.weights @ coded / task.weights.sum())
        return task.but(multipliers=xp.concatenate([self.base.multipliers, task.multipliers], axis=1), joint=True)


def base_task(y: Float[Array, "row"], standard: outliers.Standard, weights: Array, **fields: Any) -> Task:
    """The standardised outcome. ``fields`` are the folds, their number, the design and the seed."""
    target = namespace(y).where(standard.aside, 0, y - standard.centre) / standard.scale
    return Task(target, 0 * target[:, None] + 1, weights * ~standard.aside, "squared", **fields)


def _plain_outcomes(base: Task, arm: Array, given: Given, settings: Settings) -> tuple[Array, Array]:
    """Outcomes that the averaged learner did not fit, and whether their residuals ask for a robust loss."""
    xp, received = namespace(base, arm), arm[:, None] == np.arange(settings.n_arms)
    means = given.means
    if means is None:
        means = 0 * base.multipliers + (base.weights * base.target) @ received / (base.weights @ received)
    if settings.loss != "auto":
        return means, xp.asarray(settings.loss != "squared")
    residual = base.design.within(base.target - (means * received).sum(axis=1), base.weights)
    coded = received @ contrasts.coding(settings.n_arms)
    centred = (coded - coded.mean(axis=0)) * base.weights[:, None]
    return means, ~outliers.has_point_mass(base.target) & outliers.favours_huber(residual, arm, centred)


def merged_folds(base: Task) -> Task:
    """The task with its folds joined into fewer: equal ones, unless the rows are so many that it does not matter."""
    divisors = [count for count in range(FOLDS, base.n_folds) if base.n_folds % count == 0]
    count = min(base.n_folds, *divisors, FEW_FOLDS if len(base.target) > MANY_ROWS else base.n_folds)
    return base.but(folds=base.folds % count, n_folds=count)


def adjust(
    sheet: Sheet, base: Task, arm: Int[Array, "row"], weights: Array, given: Given, *, settings: Settings
) -> Adjustment:
    """Cross-fit the nuisances. ``weights`` are the study's, and ``base`` is from ``base_task``."""
    xp, n_arms, (p, rows) = namespace(sheet, base, arm), settings.n_arms, sheet.values.shape
    received = (arm[:, None] == np.arange(n_arms)).astype(weights.dtype)
    shares = propensity.arm_shares(received, weights, base.design)
    task = merged_folds(base)
    folds, (taken, inverse) = task.folds, given.sample or (slice(None), 1)
    if given.sample:
        task = task.take(taken)
        task = task.but(weights=task.weights * inverse)
    estimates = settings.estimates_arm or settings.estimates_outcome or settings.varies_outside
    outlined: Any = averaged.outline(sheet.take(taken)) if estimates else None
    lanes = averaged.lane_weights(weights[taken] * inverse, task.folds, task.n_folds)
    presence = xp.zeros((3, p), np.float32)

    def only(count: int) -> Array:
        return np.where(np.arange(p) < count, 0, -np.inf).astype(np.float32)

    chances = shares if given.chances is None else given.chances
    if settings.estimates_arm:
        tilt = only(p - settings.stratum_column)
        logits, found = propensity.fit(
            outlined, received[taken], shares[taken], lanes, tilt, clusters=task.design.clusters
        )
        chances = propensity.tilted(shares, over_rows(logits.held_out, logits.layout, sheet.values, folds))
        presence = xp.concatenate([presence[:2], found[None]])
    by_x = chances
    if settings.varies_outside:
        overall = propensity.arm_shares(chances, weights, base.design._replace(strata=None))
        variance = single(((chances - overall) ** 2).sum() / (overall * (1 - overall)).sum()).clip(min=1e-4)
        arguments = chances[taken], overall[taken], lanes[:1], only(settings.modifiers)
        logits = propensity.fit(outlined, *arguments, clusters=task.design.clusters, variance=variance)[0]
        by_x = propensity.tilted(overall, over_rows(logits.at, logits.layout, sheet.values))

    function, features, informed = None, xp.zeros((0, rows), np.float32), xp.zeros(0, np.float32)
    if settings.estimates_outcome:
        count = min(64 + p + sheet.known.size, rows // 2)
        count = 0 if settings.by_design else max(min(count, MOST_BALANCED, BALANCE_WORK // (rows * (4 * p + 600))), 24)
        if settings.binary:
            fit = outcome.fit_risk(outlined, task, arm[taken], n_arms, count)
        else:
            fit = outcome.fit_mean(outlined, task, arm[taken], n_arms, count, settings.loss)
        function, informed, varying = fit.function, fit.informed, fit.varying
        robust = fit.robust | (settings.loss not in ("auto", "squared"))
        outcomes, features = over_rows(
            lambda columns, own: (fit.function.held_out(columns, own), columns.values(fit.directions)),
            function.layout,
            sheet.values,
            folds,
        )
        outcomes = by_x_alone = outcomes.T
        if p > settings.modifiers:
            blanked = xp.where(np.arange(p)[:, None] < settings.modifiers, sheet.values, np.nan)
            by_x_alone = over_rows(function.held_out, function.layout, blanked, folds).T
        presence, function = xp.concatenate([fit.presence, presence[2:]]), function.whole()
    else:
        (outcomes, robust), varying = _plain_outcomes(base, arm, given, settings), informed > 0
        by_x_alone = outcomes

    residual = base.target - (outcomes * received).sum(axis=1)
    loss = "huber" if settings.loss == "auto" else settings.loss
    base = base.but(loss=loss, robust=robust, design=outcome.correlated(base, residual, robust))
    return Adjustment(
        settings,
        base,
        arm,
        weights,
        shares,
        chances,
        by_x,
        outcomes,
        outcome.levels(base, residual, robust),
        function,
        by_x_alone,
        presence,
        Confounders.of(features, informed, varying, weights),
    )


def settled(adjustment: Adjustment) -> Adjustment:
    """On the host, with the loss that the data chose as the task's own."""
    base = adjustment.base
    return replace(adjustment, base=base.but(loss=base.loss if base.robust else "squared", robust=bool(base.robust)))
