"""A study's nuisances on the host: folds, the user's own models, one call of ``adjust``, and what the user is told."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..blocks.candidates import Candidates
from ..kernels import losses
from ..kernels.arrays import Array
from ..learners.features import Features
from ..learners.foreign import fit_copy, offers
from ..learners.surfaces import Coding, Surface, code
from ..runtime import stages
from ..sampling import deal, generator
from ..study import options
from ..study.covariates import Table
from ..study.messages import some, warn
from ..study.outcome import Followed
from ..study.reading import Study
from ..task import Task
from . import balancing, outliers, propensity
from .adjustment import Adjustment, Given, Settings, adjust, base_task, settled
from .completion import Models
from .remainder import with_remainder
from .survey import NONE, Survey, is_whole, outcome_target, survey

# Beyond this many rows the models are fitted to a sample, which later grows as the root of the rows. Their errors enter
# an average as a product, so that keeps them below its standard error.
ALL_ROWS = 2**14
# Units of up to this many rows are sampled whole.
SMALL_UNIT = 32
# Arms are separated when held-out propensities make this share of the mistakes that the arms' shares would make.
SEPARATED = 0.12


@dataclass(frozen=True)
class Recipe:
    """The options that all estimators share."""

    assignment: Any = "auto"
    main_effect: Any = "auto"
    loss: str = "auto"
    cv: int = 5
    seed: int = 0
    known: "dict[Recipe, Nuisances] | None" = field(default=None, compare=False)
    """What other models have fitted to the very same data, to which this recipe's nuisances are added."""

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
    fitted: Adjustment
    centre: float
    scale: float
    aside: np.ndarray
    """The rows whose isolated outcomes the curves leave out."""
    assignment: str
    """A phrase for where the propensities came from."""
    coding: Coding
    columns: np.ndarray
    """The columns of X that the models read."""
    followed: Followed | None = None

    @property
    def base(self) -> Task:
        return self.fitted.base

    @property
    def observed(self) -> np.ndarray:
        """The standardised outcome as given, or its pseudo-outcome."""
        return (self.study.y - self.centre) / self.scale

    @property
    def means(self) -> np.ndarray:
        """(row, arm) out-of-fold expected outcomes."""
        return self.fitted.means

    @cached_property
    def propensity(self) -> np.ndarray:
        return self.fitted.propensity

    @property
    def lacking(self) -> np.ndarray:
        """(row, arm): whether rows like this one all but never have that arm."""
        return (self.fitted.chances < self.propensity * (1 - 1e-6)) | (self.propensity == 0)

    def task(self, method: str = "r", taper: bool = True) -> Task:
        return self.fitted.task(method, taper)

    def outcome_model(self, columns: np.ndarray) -> Surface:
        """Each arm's standardised outcome, from a table of these columns of X. Other covariates count as average."""
        assert self.fitted.function is not None
        reads = np.full(len(self.coding.origin), -1)
        reads[: len(self.columns)] = pd.Index(columns).get_indexer(self.columns)
        return Surface(self.coding, self.fitted.function, reads)

    def scores(self, target: str = "all", *, isolated: bool = True) -> balancing.Scores:
        """In the user's units. Without the ``isolated`` outcomes, those rows count as the models predict them."""
        y = self.observed
        if not isolated:
            y[self.aside] = (self.fitted.outcomes + self.fitted.levels[:, None])[self.aside, self.study.arm[self.aside]]
        found = balancing.scores(self.fitted, y, target)
        return found._replace(
            scores=self.centre + self.scale * found.scores, extrapolation=self.scale**2 * found.extrapolation
        )


def make_folds(study: Study, cv: int, seed: int, purpose: str = "folds") -> np.ndarray:
    """Folds of whole units, even in arms and strata, and fewer than ``cv`` if an arm has fewer units."""
    rng, units = generator(seed, purpose), study.design.units
    if units is None:
        classes = study.arm if study.strata is None else study.arm * (study.strata.max() + 1) + study.strata
        return deal(classes, None, min(cv, np.bincount(study.arm).min()), rng)
    present = units.totals(study.received) > 0
    # A unit is dealt with the rarest arm that it holds, so that no training set lacks that arm.
    rarest = np.where(present, present.sum(axis=0), np.inf).argmin(axis=1)
    return deal(rarest[units.code], units.code, max(min(cv, present.sum(axis=0).min()), 2), rng)


def _sample(study: Study, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Rare arms are kept whole where the sample has room for them."""
    rows, units = len(study.y), study.design.units
    if rows <= ALL_ROWS:
        return None
    counts, size = np.bincount(study.arm), max(ALL_ROWS, np.sqrt(rows * ALL_ROWS) / 2)
    chance, rng = (
        np.maximum(size / rows, size / study.n_arms / 2 / counts).clip(max=1)[study.arm],
        generator(seed, "rows"),
    )
    draws = (
        rng.random(rows) if units is None or units.size.max() > SMALL_UNIT else rng.random(len(units.size))[units.code]
    )
    taken = np.flatnonzero(draws < chance)
    return taken, 1 / chance[taken] * len(taken) / rows


def _from_classifier(classifier: Any, study: Study, table: Table, task: Task) -> np.ndarray:
    features, fitted = Features.learn(table).transform(table.values), np.zeros((len(study.y), study.n_arms))
    shares = propensity.arm_shares(study.received, study.weights, study.design)
    features = features if study.strata is None else np.hstack([features, shares[:, 1:]])
    for fold in range(task.n_folds):
        test = task.folds == fold
        model = fit_copy(classifier, features[~test], study.arm[~test], study.weights[~test], task.seed)
        fitted[np.ix_(test, model.classes_)] = model.predict_proba(features[test])
    fitted = fitted.clip(min=1e-9) * (shares > 0)
    return fitted / fitted.sum(axis=1, keepdims=True)


def _from_regressor(regressor: Any, study: Study, table: Table, task: Task) -> np.ndarray:
    features, means = Features.learn(table).transform(table.values), np.empty((len(study.y), study.n_arms))
    for fold, arm in np.ndindex(task.n_folds, study.n_arms):
        test = task.folds == fold
        train = ~test & (study.arm == arm) & (task.weights > 0)
        model = fit_copy(regressor, features[train], task.target[train], task.weights[train], task.seed)
        means[test, arm] = np.ravel(model.predict(features[test]))
    return means


def is_separated(fitted: Adjustment) -> Array:
    mistakes, guesses = ((each.argmax(axis=1) != fitted.arm).sum() for each in (fitted.chances, fitted.shares))
    return fitted.settings.estimates_arm & (guesses >= 25) & (mistakes < SEPARATED * guesses)


def _check_overlap(nuisances: Nuisances, seen: Survey) -> None:
    study, fitted = nuisances.study, nuisances.fitted
    if study.strata_labels is not None and study.propensity is None and (fitted.shares == 0).any():
        lacking = np.unique(study.strata[(fitted.shares == 0).any(axis=1)])  # type: ignore[index]
        warn(
            f"{len(lacking)} of {len(study.strata_labels)} strata lack an arm ({some(study.strata_labels[lacking])}). "
            "Comparisons with that arm there rest on the outcome model alone.",
        )
    if is_separated(fitted):
        names = [name for name, chance in zip(seen.names, fitted.presence[2], strict=False) if chance > 0.5]
        raise ValueError(
            f"The arms do not overlap at all: the columns {some(names or seen.names)} together separate them. "
            "Drop any that follow from the treatment; otherwise these arms cannot be compared."
        )
    if count := np.count_nonzero((nuisances.lacking & (fitted.shares > 0)).any(axis=1)):
        warn(
            f"In {count} of {len(study.y)} rows the propensities were clipped to at least "
            f"{some(np.unique(fitted.floor[nuisances.lacking.any(axis=0)].round(4)))}. Effects for such rows rest "
            "mostly on the outcome model. See average_effects(target='overlap')."
        )


def _describe_assignment(study: Study, recipe: Recipe) -> str:
    if study.propensity is not None:
        return "known propensities"
    if recipe.assignment == "randomized":
        return "the arms' shares" + ("" if study.strata is None else " in each stratum")
    own = recipe.assignment == "auto"
    return "cross-fitted propensities" if own else f"propensities cross-fitted by {type(recipe.assignment).__name__}"


def fit_nuisances(
    study: Study, recipe: Recipe, candidates: Candidates | None = None, keep: np.ndarray = NONE
) -> Nuisances:
    """``candidates`` are rank splines of X that the caller has anyway; ``keep`` are columns that no search drops."""
    if (known := recipe.known) is None or len(keep):
        return _fit(study, recipe, candidates, keep)
    if recipe not in known:
        known[recipe] = _fit(study, recipe, candidates, keep)
    return replace(known[recipe], study=replace(study, y=known[recipe].study.y))


def _fit(study: Study, recipe: Recipe, candidates: Candidates | None, keep: np.ndarray) -> Nuisances:
    outcome, by_design = study.outcome, study.propensity is not None or recipe.assignment == "randomized"
    loss, folds, sample = (
        outcome.loss(recipe.loss),
        make_folds(study, recipe.cv, recipe.seed),
        _sample(study, recipe.seed),
    )
    fields = {"folds": folds, "n_folds": int(folds.max()) + 1, "design": study.design, "seed": recipe.seed}
    shares = propensity.arm_shares(study.received, study.weights, study.design)
    design = shares if study.propensity is None else study.propensity
    varies_outside = bool(np.ptp(design, axis=0).max() > 1e-9) or (study.adjust is not None and not by_design)

    signals = outcome.signals(study.arm) or [outcome.values] * (recipe.main_effect is not None)
    targets = [outcome_target(study, signal, loss) for signal in signals]
    if varies_outside or not by_design:
        targets.append(design[:, 1:] if by_design else (study.received - shares)[:, 1:])
    seen = survey(study, targets, keep, candidates)
    coding, sheet = code(seen.table)
    completed = outcome.complete(Models(study, sheet, fields, sample), loss)
    study, y = replace(study, y=completed.pseudo), completed.target
    standard = outliers.standardise(y, loss != "squared")
    base = base_task(y, standard, study.weights * completed.weights, **fields)
    chances, means = study.propensity, None
    if not by_design and recipe.assignment != "auto":
        chances = _from_classifier(recipe.assignment, study, seen.table.select(np.arange(len(seen.names))), base)
    if recipe.main_effect not in ("auto", None):
        means = _from_regressor(recipe.main_effect, study, seen.table, base)
    settings = Settings(
        n_arms=study.n_arms,
        modifiers=len(seen.columns),
        loss=completed.loss,
        binary=bool(((y == y.min()) | (y == y.max())).all()),
        estimates_arm=not by_design and chances is None,
        estimates_outcome=recipe.main_effect == "auto",
        by_design=by_design,
        varies_outside=varies_outside,
        stratum_column=seen.has_stratum,
    )
    given = Given(chances, means, sample)
    fitted = stages.run(adjust, sheet, base, study.arm, study.weights, given, settings=settings)
    for table in filter(None, (study.covariates, study.adjust)):
        if settings.estimates_outcome and not by_design and not is_whole(*table.shape):
            fitted = with_remainder(fitted, table, is_x=table is study.covariates)
    fitted = settled(fitted)
    aside, assignment = np.flatnonzero(standard.aside), _describe_assignment(study, recipe)
    nuisances = Nuisances(
        study,
        fitted,
        float(standard.centre),
        float(standard.scale),
        aside,
        assignment,
        coding,
        seen.columns,
        completed.followed,
    )
    _check_overlap(nuisances, seen)
    if len(aside):
        warn(
            f"y is far from all its other values in row{'s' * (len(aside) > 1)} {some(study.index[aside])}: "
            f"{some(y[aside])}. Check the data. Individual effects leave such rows out, while averages include them."
        )
    return nuisances
