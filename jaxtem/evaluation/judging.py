"""Rules and the doubly robust scores that judge them, on one set of folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any

import numpy as np

from ..estimators.fitted import FittedEstimator
from ..estimators.folds import held_out_rows, refuse_small_folds
from ..recipes.allocation import Queue, net_worth
from ..recipes.balancing import Scores
from ..recipes.nuisances import Nuisances, Recipe, fit_nuisances
from ..reports.averages import Means
from ..runtime import lanes
from ..study import options
from ..study.costs import read_budget, read_cost
from ..study.messages import held_warnings, warn
from ..study.reading import Study, read_study, usable_columns
from . import rules


@dataclass(frozen=True, eq=False)
class Choices:
    """What one rule says of each row, without having seen it."""

    name: str
    benefit: np.ndarray
    """(row, arm) numbers that order the arms as their expected outcomes do."""
    has_units: bool
    batches: np.ndarray
    """Which fit spoke for each row. Different fits' numbers cannot be ranked together."""
    queue: Queue


@dataclass(frozen=True, eq=False)
class Judge:
    """``scores`` are (row, arm) AIPW scores in the outcome's units."""

    nuisances: Nuisances
    scores: np.ndarray
    extrapolation: np.ndarray
    """The outcome model's variance in each arm's mean, where no row like these had that arm."""
    maximize: bool
    costs: np.ndarray
    budget: float | None

    @property
    def study(self) -> Study:
        return self.nuisances.study

    @property
    def sign(self) -> int:
        return 1 if self.maximize else -1

    @property
    def worth(self) -> np.ndarray:
        """The scores net of costs, turned so that larger is better."""
        return net_worth(self.scores, self.maximize, self.costs)

    def followed(self, worth: np.ndarray, choices: list[Choices]) -> np.ndarray:
        """(row, rule): the ``worth`` of the arm that each rule gives each row."""
        return np.take_along_axis(worth, np.column_stack([each.queue.within(self.budget) for each in choices]), 1)

    def means(self, columns: Callable[[np.ndarray], np.ndarray]) -> Means:
        """Of ``columns(worth)``, a linear function. An arm's extrapolation falls on the rows that seldom have it."""
        means, weights = Means.of(columns(self.worth), self.study), self.study.weights
        rarity = 1 / self.nuisances.fitted.chances.clip(min=1 / len(weights))
        errors = rarity / np.average(rarity, axis=0, weights=weights) * np.sqrt(self.extrapolation)
        moves = np.array(
            [np.average(columns(errors * arm), axis=0, weights=weights) for arm in np.eye(errors.shape[1])]
        )
        return replace(means, covariance=means.covariance + moves.T @ moves)


def _cross_fit(
    models: list[rules.Refitted], X: Any, study: Study, recipe: Recipe, tests: np.ndarray
) -> tuple[np.ndarray, Nuisances, Scores]:
    """(model, row, arm) held-out benefits, and the nuisances and scores that will judge them."""
    jobs = list(product(range(len(models)), range(len(tests))))
    refits, trees = ([job for job in jobs if models[job[0]].takes_scores == kind] for kind in (False, True))

    def work(job: tuple[int, int] | None) -> tuple[Any, list]:
        with held_warnings() as held:
            result = fit_nuisances(study, recipe) if job is None else models[job[0]].benefit(X, study, tests[job[1]])
        # What a fold says of the data, the fit on all rows says once.
        return result, [warning for warning in held if job is None or warning[1] is not UserWarning]

    def grow(job: tuple[int, int]) -> np.ndarray:
        return models[job[0]].benefit_from(found.scores[0], study, tests[job[1]])

    width = study.covariates.lanes if all(each.model is each.final for each in models) else 1
    (nuisances, *results), raised = zip(*lanes.run(work, [None, *refits], width=width, label="Evaluating"), strict=True)
    for warning in dict.fromkeys(chain(*raised)):
        warn(*warning)
    found = nuisances.scores()
    results += lanes.run(grow, trees, width=width, label="Growing trees") if trees else []
    benefits = np.empty((len(models), len(study.y), study.n_arms))
    for (model, fold), each in zip(refits + trees, results, strict=True):
        benefits[model, tests[fold]] = each
    return benefits, nuisances, found


def _fixed(rule: Any, X: Any, study: Study, maximize: bool) -> Choices:
    chosen = np.eye(study.n_arms)[rules.fixed_choices(rule, X, study)]
    queue = Queue.of(chosen, study.arms.baseline, study.weights)
    return Choices("a fixed rule", chosen if maximize else -chosen, False, np.zeros(len(chosen), int), queue)


def judge(
    models: list, X: Any, y: Any, keywords: dict[str, Any], given: dict[str, Any], *, budget: Any, cv: int, seed: int
) -> tuple[Judge, list[Choices]]:
    """``keywords`` describe the study, and ``given`` holds the settings that override the models' own."""
    finals = [final for model in models if (final := rules.final_step(model)) is not None]
    for final in finals:
        final._check_options()
    settings = rules.agreed_settings(finals, given)
    options.one_of("maximize", maximize := settings["maximize"], (True, False))
    recipe = Recipe(settings["assignment"], cv=cv, seed=seed)
    # A pipeline or a function may be there to convert the very columns that jaxtem refuses.
    usable = X if any(isinstance(model, FittedEstimator) for model in models) else usable_columns(X)
    study = read_study(usable, y, reference=settings["reference"], **keywords)
    costs, budget = read_cost(settings["cost"], study.arms), read_budget(budget, study.arms)

    refitted = {at: rules.Refitted.of(each, settings, study) for at, each in enumerate(models) if not callable(each)}
    choices = {at: _fixed(each, X, study, maximize) for at, each in enumerate(models) if at not in refitted}
    tests = held_out_rows(study, cv, seed)
    folds = tests.argmax(axis=0)
    if refitted:
        refuse_small_folds(study, tests, cv)
    benefits, nuisances, found = _cross_fit(list(refitted.values()), X, study, recipe, tests)
    for (at, model), benefit in zip(refitted.items(), benefits, strict=True):
        queue = Queue.of(net_worth(benefit, maximize, model.costs), study.arms.baseline, study.weights, folds)
        choices[at] = Choices(type(model.final).__name__, benefit, model.final._benefit_has_units, folds, queue)
    judged = Judge(nuisances, found.scores[0], found.extrapolation[0], maximize, costs, budget)
    return judged, [choices[at] for at in range(len(models))]
