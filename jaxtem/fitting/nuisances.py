"""Everything that is settled before an effect is fitted: scale, folds, propensities, outcome models and loss."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..blocks.candidates import Candidates
from ..blocks.search import Evidence, Search, tamed
from ..inputs import options
from ..inputs.covariates import Covariates, Table
from ..inputs.study import Study
from ..kernels import contrasts, losses
from ..learners.additive import few
from ..task import Task, deal, generator, group_means
from . import outcome, outliers, propensity

# Li et al.'s methods: the power of the propensity, and whether the outcome models are removed from y.
METHODS = {"mcm": (1, False), "mcm-ea": (1, True), "a": (0, False), "r": (0, True), "ipw": (2, False), "aipw": (2, True)}
# Models for each arm see every covariate of a table this narrow, so that trees can find pure interactions.
WHOLE_TABLE = 128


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
        if not hasattr(self.assignment, "predict_proba"):
            options.one_of("assignment", self.assignment, ("auto", "randomized"), "a classifier with predict_proba")
        if not hasattr(self.main_effect, "predict"):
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

    def task(self, method: str = "r") -> Task:
        power, removes_models = METHODS[method]
        weights, multipliers, mix = contrasts.method_terms(self.study.arm, self.propensity, power)
        if removes_models:
            target = self.base.target - (mix * self.means).sum(axis=1)
        else:
            target = self.base.target - self.baseline
            target = target - self.base.but(target=target).constant()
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


@dataclass(frozen=True, eq=False)
class _Survey:
    """The covariates that the nuisance models will see."""

    table: Table
    names: list
    columns: np.ndarray
    for_arm: np.ndarray
    """Positions in ``table``, strongest first; empty if nothing predicts the arm."""


def _survey(
    study: Study, recipe: Recipe, target: np.ndarray, shares: np.ndarray, asks_arm: bool, candidates: Candidates | None, keep: np.ndarray
) -> _Survey:
    targets = [tamed(target), (study.received - shares)[:, 1:]]
    ones = np.ones((len(target), 1))
    searches: list[Search | None] = []
    sources: list[Covariates] = [table for table in (study.covariates, study.adjust) if table]
    whole = [few(t.shape[1], len(target)) or (recipe.by_arm and t.shape[1] <= WHOLE_TABLE) for t in sources]
    for source, is_whole in zip(sources, whole, strict=True):
        if asks_arm or not is_whole:
            given = candidates if source is study.covariates else None
            searches.append(Search(given or Candidates(source, study.weights), targets, ones, study.weights))
        else:
            searches.append(None)
    unbalanced = asks_arm and any(search and propensity.is_unbalanced(search.evidence[1]) for search in searches)

    tables, names, chosen, for_arm, strengths = [], [], [], [], []
    for source, is_whole, search in zip(sources, whole, searches, strict=True):
        forced = keep if source is study.covariates else keep[:0]
        columns, arm_columns = np.arange(source.shape[1]), keep[:0]
        if search and unbalanced:
            arm_columns = columns if few(len(columns), len(target)) else np.union1d(search.choose(1), forced)
            strengths.append(np.array(search.evidence[1])[:, arm_columns])
        if search and not is_whole:
            columns = np.unique(np.concatenate([search.choose(0), arm_columns, forced]))
        for_arm.append(len(names) + np.searchsorted(columns, arm_columns))
        tables.append(source.table(columns))
        names += [source.schema.label(column) for column in columns]
        chosen.append(columns)
    positions = np.concatenate(for_arm)
    if strengths:
        positions = positions[Evidence(*np.hstack(strengths)).strongest(len(positions))]
    return _Survey(tables[0] if len(tables) == 1 else tables[0].beside(tables[1]), names, chosen[0], positions)


def _assign(study: Study, recipe: Recipe, task: Task, shares: np.ndarray, survey: _Survey) -> tuple[np.ndarray, str]:
    """The propensities, and a phrase for where they came from."""
    if study.propensity is not None:
        return study.propensity, "known propensities"
    by_shares = shares, "the arms' shares" + ("" if study.strata is None else " in each stratum")
    if recipe.assignment == "randomized":
        return by_shares
    names = [survey.names[column] for column in survey.for_arm]
    propensity.refuse_separation(study, survey.table.select(survey.for_arm), names)
    if recipe.assignment != "auto":
        fitted = propensity.from_classifier(recipe.assignment, study, survey.table, task, shares)
        return fitted, f"propensities cross-fitted by {type(recipe.assignment).__name__}"
    fitted = propensity.estimate(study, survey.table, np.sort(survey.for_arm), task, shares) if names else shares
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
    study: Study, recipe: Recipe, candidates: Candidates | None = None, keep: np.ndarray | None = None
) -> Nuisances:
    """``candidates`` are rank splines of X that the caller has anyway; ``keep`` are columns that no search drops."""
    y, capped = (study.y, np.zeros(0, int)) if recipe.loss == "squared" else outliers.cap_gross_errors(study.y)
    centre = float(np.median(y))
    scale = float(np.std(y - centre))
    folds = make_folds(study, recipe.cv, recipe.seed)
    base = Task((y - centre) / scale, np.ones((len(y), 1)), study.weights, "squared", folds, study.clusters, recipe.seed)
    shares = propensity.arm_shares(study)
    baseline = _stratum_levels(study, base, shares)
    within = base.but(target=base.target - baseline)

    asks_arm = study.propensity is None and recipe.assignment != "randomized"
    nothing = np.zeros(0, int)
    survey = _Survey(Table(np.zeros((len(y), 0)), nothing), [], nothing, nothing)
    if asks_arm or recipe.main_effect is not None:
        survey = _survey(study, recipe, within.target, shares, asks_arm, candidates, nothing if keep is None else keep)
    chances, assignment = _assign(study, recipe, base, shares, survey)
    chances, clipped = (chances, 0) if chances is shares else propensity.clip(study, chances, shares)

    def choose(residual: np.ndarray) -> str:
        if recipe.loss != "auto":
            return recipe.loss
        return outliers.choose_loss(y, residual, study.arm, (study.received - chances)[:, 1:] * study.weights[:, None])

    if recipe.main_effect is None:
        fitted = outcome.by_arm_means(study, within, choose)
    elif recipe.main_effect == "auto":
        fitted = (outcome.by_arm if recipe.by_arm else outcome.pooled)(study, survey.table, within, choose)
    else:
        fitted = outcome.foreign(recipe.main_effect, study, survey.table, within, choose)
    base = base.but(loss=fitted.loss)
    return Nuisances(study, base, centre, scale, capped, chances, assignment, clipped, fitted, baseline, survey.columns)
