"""Everything that is settled before an effect is fitted: scale, folds, propensities, outcome models and loss."""

from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..blocks.candidates import Candidates
from ..kernels import contrasts, losses
from ..learners.foreign import offers
from ..sampling import deal, generator, group_means
from ..study import options
from ..study.covariates import Table
from ..study.reading import Study
from ..task import Task
from . import outcome, outliers, propensity
from .survey import NONE, Survey, survey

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
# Models for each arm see every covariate of a table this narrow, so that trees can find pure interactions.
WHOLE_TABLE = 128

shared: ContextVar["dict[Recipe, Nuisances] | None"] = ContextVar("shared", default=None)
"""Set while several models are fitted to the very same data, so that they fit each recipe once."""


@dataclass(frozen=True)
class Recipe:
    """The options that both estimators share."""

    assignment: Any = "auto"
    main_effect: Any = "auto"
    loss: str = "auto"
    cv: int = 5
    seed: int = 0
    by_arm: bool = False

    def __post_init__(self) -> None:
        if not offers(self.assignment, "predict_proba"):
            options.one_of("assignment", self.assignment, ("auto", "randomized"), "a classifier with predict_proba")
        if not offers(self.main_effect, "predict"):
            options.one_of("main_effect", self.main_effect, ("auto", None), "a scikit-learn regressor")
        options.one_of("loss", self.loss, ("auto", *losses.LOSSES))
        options.whole("cv", self.cv, 2, 100)


@dataclass(frozen=True, eq=False)
class Nuisances:
    """Outcomes here are standardised: multiply by ``scale`` for the user's units."""

    study: Study
    base: Task
    centre: float
    scale: float
    capped: np.ndarray
    propensity: np.ndarray
    assignment: str
    clipped: int
    outcome: outcome.Outcome
    baseline: np.ndarray
    """Each row's stratum level, which ``outcome.means`` leaves out."""
    columns: np.ndarray
    """The columns of X that the outcome models read."""

    @property
    def means(self) -> np.ndarray:
        """(row, arm) out-of-fold expected outcomes."""
        means = self.outcome.means + self.baseline[:, None]
        if self.study.strata is None:
            return means
        residual = self.base.target - means[np.arange(len(means)), self.study.arm]
        residual = losses.score(residual, 2 * self.base.judging_cutoff(residual))
        return means + group_means(residual[:, None], self.base.weights, self.study.strata)

    def task(self, method: str = "r", taper: bool = True) -> Task:
        power, removes_models, tapered = METHODS[method]
        weights, multipliers, mix = contrasts.method_terms(self.study.arm, self.propensity, power)
        if removes_models:
            target = self.base.target - (mix * self.means).sum(axis=1)
        else:
            target = self.base.target - self.baseline
            target = target - self.base.but(target=target).constant()
        if taper and tapered and self.base.loss != "squared":
            # Under a bounded score, one rare assignment outvotes all its neighbours. Tapering by a function
            # of x alone stops that, and leaves the effect at each x as it was.
            ratios = np.where(self.propensity > 0, self.propensity / self.study.shares, 1)
            weights = weights * ratios.min(axis=1) ** power
        weights = weights * self.base.weights
        return self.base.but(target=target, multipliers=multipliers, weights=weights / weights.mean())

    def joint_task(self) -> Task:
        """Q-learning: the main effect and the effect in one model, on contrasts that need no propensity."""
        task = self.task("a")
        if self.study.adjust is not None:
            # The joint model sees X alone, so the outcome models must take out what the other covariates explain.
            task = self.task("r")
        else:
            task = task.but(multipliers=contrasts.coding(self.study.n_arms)[self.study.arm])
        return task.but(multipliers=np.hstack([self.base.multipliers, task.multipliers]), joint=True)

    def sharpened(self, explained: np.ndarray) -> "Nuisances":
        """With the pooled main effect refitted, now that the effect's variation is no longer noise to it."""
        if self.outcome.refit is None:
            return self
        return replace(self, outcome=self.outcome._replace(means=self.outcome.refit(explained)))


def make_folds(study: Study, cv: int, seed: int, purpose: str = "folds") -> np.ndarray:
    """Folds stratified by arm and stratum, fewer than ``cv`` if an arm has fewer rows or clusters."""
    if study.clusters is None:
        classes = study.arm if study.strata is None else study.arm * (study.strata.max() + 1) + study.strata
        return deal(classes, None, min(cv, np.bincount(study.arm).min()), generator(seed, purpose))
    present = np.zeros((study.clusters.max() + 1, study.n_arms), bool)
    present[study.clusters, study.arm] = True
    # A cluster is dealt with the rarest arm that it holds, so that no training set lacks that arm.
    rarest = np.where(present, present.sum(axis=0), np.inf).argmin(axis=1)
    return deal(rarest[study.clusters], study.clusters, min(cv, present.sum(axis=0).min()), generator(seed, purpose))


def _assign(study: Study, recipe: Recipe, task: Task, shares: np.ndarray, seen: Survey) -> tuple[np.ndarray, str]:
    """The propensities, and a phrase for where they came from."""
    if study.propensity is not None:
        return study.propensity, "known propensities"
    by_shares = shares, "the arms' shares" + ("" if study.strata is None else " in each stratum")
    if recipe.assignment == "randomized":
        return by_shares
    names = [seen.names[column] for column in seen.for_arm]
    propensity.refuse_separation(study, seen.table.select(seen.for_arm), names)
    if recipe.assignment != "auto":
        fitted = propensity.from_classifier(recipe.assignment, study, seen.table, task, shares)
        return fitted, f"propensities cross-fitted by {type(recipe.assignment).__name__}"
    fitted = propensity.estimate(study, seen.table, np.sort(seen.for_arm), task, shares) if names else shares
    if np.array_equal(fitted, shares):
        return shares, f"{by_shares[1]}, since no covariate predicts the arm"
    propensity.refuse_no_overlap(study, fitted, shares, names)
    return fitted, "cross-fitted propensities"


def _stratum_levels(study: Study, task: Task, shares: np.ndarray) -> np.ndarray:
    """Each stratum's mean outcome, net of its mix of arms."""
    if study.strata is None:
        return np.zeros(len(task.target))
    effects = task.but(multipliers=(study.received - shares)[:, 1:]).constant()
    return group_means((task.target - study.received[:, 1:] @ effects)[:, None], task.weights, study.strata)[:, 0]


def fit_nuisances(
    study: Study, recipe: Recipe, candidates: Candidates | None = None, keep: np.ndarray = NONE
) -> Nuisances:
    """``candidates`` are rank splines of X that the caller has anyway; ``keep`` are columns that no search drops."""
    # A pooled main effect is not shared, because its later refit starts from wherever the last one ended.
    if (known := shared.get()) is None or not recipe.by_arm:
        return _fit(study, recipe, candidates, keep)
    if recipe not in known:
        known[recipe] = _fit(study, recipe, candidates, keep)
    return replace(known[recipe], study=study)


def _fit(study: Study, recipe: Recipe, candidates: Candidates | None, keep: np.ndarray) -> Nuisances:
    y, capped = (study.y, np.zeros(0, int)) if recipe.loss == "squared" else outliers.cap_gross_errors(study.y)
    centre = float(np.median(y))
    scale = float(np.std(y - centre))
    folds = make_folds(study, recipe.cv, recipe.seed)
    base = Task(
        (y - centre) / scale,
        np.ones((len(y), 1)),
        study.weights,
        "squared",
        folds,
        int(folds.max()) + 1,
        study.design,
        recipe.seed,
    )
    shares = propensity.arm_shares(study)
    baseline = _stratum_levels(study, base, shares)
    within = base.but(target=base.target - baseline)

    asks_arm = study.propensity is None and recipe.assignment != "randomized"
    seen = Survey(Table(np.zeros((len(y), 0)), NONE))
    if asks_arm or recipe.main_effect is not None:
        widest = WHOLE_TABLE if recipe.by_arm else 0
        seen = survey(study, within.target, shares, asks_arm=asks_arm, widest=widest, keep=keep, candidates=candidates)
    chances, assignment = _assign(study, recipe, base, shares, seen)
    chances, clipped = (chances, 0) if chances is shares else propensity.clip(study, chances, shares)

    def choose(residual: np.ndarray) -> str:
        if recipe.loss != "auto":
            return recipe.loss
        return outliers.choose_loss(y, residual, study.arm, (study.received - chances)[:, 1:] * study.weights[:, None])

    if recipe.main_effect is None:
        fitted = outcome.by_arm_means(study, within, choose)
    elif recipe.main_effect == "auto":
        fitted = (outcome.by_arm if recipe.by_arm else outcome.pooled)(study, seen.table, within, choose)
    else:
        fitted = outcome.foreign(recipe.main_effect, study, seen.table, within, choose)
    base = base.but(loss=fitted.loss)
    return Nuisances(study, base, centre, scale, capped, chances, assignment, clipped, fitted, baseline, seen.columns)
