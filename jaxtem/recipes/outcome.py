"""Cross-fitted models of the outcome under each arm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..kernels import losses
from ..learners.additive import smooth_columns
from ..learners.features import Features
from ..learners.foreign import fit_copy
from ..learners.format1 import ArmModels
from ..learners.smoother import Smoothed, Smoother
from ..runtime import lanes
from ..study.covariates import Table
from ..study.reading import Study
from ..task import Task
from .interactions import boost

PILOT_UPDATES, ROBUST_UPDATES = 10, 12
# The index is refitted when the link leaves no more than this share of the held-out loss.
LINK_GAIN, LINK_STEPS = 0.95, 4
# The pooled main effect only removes noise, and from this many rows its own error adds about a thousandth to that.
MOST_POOLED_ROWS = 100_000

LossChooser = Callable[[np.ndarray], str]


class Outcome(NamedTuple):
    means: np.ndarray
    """(row, arm), out of fold."""
    loss: str
    models: ArmModels | None = None
    refit: Callable[[np.ndarray], np.ndarray] | None = None
    """New means, given the part of the outcome that the effect's variation explains."""


def _own(means: np.ndarray, study: Study) -> np.ndarray:
    return means[np.arange(len(means)), study.arm]


def _robust(task: Task, loss: str) -> Task:
    return task.but(loss="squared" if loss == "squared" else "huber")


def by_arm_means(study: Study, task: Task, choose: LossChooser) -> Outcome:
    """No model of the covariates."""
    means = np.bincount(study.arm, task.weights * task.target) / np.bincount(study.arm, task.weights)
    return Outcome(np.tile(means, (len(study.arm), 1)), choose(task.target - means[study.arm]))


def foreign(regressor: Any, study: Study, table: Table, task: Task, choose: LossChooser) -> Outcome:
    features = Features.learn(table).transform(table.values)
    means = np.empty((len(features), study.n_arms))
    for fold, code in np.ndindex(task.n_folds, study.n_arms):
        test = task.folds == fold
        train = ~test & (study.arm == code)
        model = fit_copy(regressor, features[train], task.target[train], task.weights[train], task.seed)
        means[test, code] = np.ravel(model.predict(features[test]))
    return Outcome(means, choose(task.target - _own(means, study)))


def pooled(study: Study, table: Table, task: Task, choose: LossChooser) -> Outcome:
    """One main effect for all arms, which differ by constants. It is blind to modifiers, as their tests require."""
    task = task.thinned(MOST_POOLED_ROWS)
    smoother = Smoother(table, smooth_columns(table, task), task, 128, most=20, controls=study.received[:, 1:])

    def additive(task: Task, updates: int) -> np.ndarray:
        fit = smoother.fit(task, updates)
        return fit.held_out + np.append(0, fit.controls)

    means = additive(task, PILOT_UPDATES)
    loss = choose(task.target - _own(means, study))
    if (task := _robust(task, loss)).loss != "squared":
        means = additive(task, ROBUST_UPDATES)
    extended = table.beside(Table(means[:, :1], np.zeros(1, int)))
    boosted = boost(extended, task.after(_own(means, study)[:, None]))
    extra = boosted.held_out if boosted else np.zeros((len(means), 1))

    def refit(explained: np.ndarray) -> np.ndarray:
        return additive(task.but(target=task.target - explained - extra[:, 0]), 4) + extra

    return Outcome(means + extra, loss, refit=refit)


def _link(fit: Smoothed, task: Task) -> Smoothed:
    """A curve of the out-of-fold index, fitted to what that index leaves."""
    task, one = task.after(fit.held_out), np.zeros(1, int)
    return Smoother(Table(fit.held_out, one), one, task, 128, most=13).fit(task, PILOT_UPDATES)


def _single_index(smoother: Smoother, table: Table, task: Task) -> tuple[Smoothed, Smoothed]:
    """An additive index and a link. Where the link matters, as for a multiplicative outcome, Gauss-Newton steps
    refit the index through it for as long as the held-out loss falls."""
    fit = smoother.fit(task, ROBUST_UPDATES)
    link = _link(fit, task)
    if task.held_out_losses([fit.held_out + link.held_out, fit.held_out])[0] > LINK_GAIN:
        return fit, link
    for _ in range(LINK_STEPS):
        index = fit.curves.predict(table.values)
        step = 0.1 * index.std() + 1e-9
        slope = (1 + (link.curves.predict(index + step) - link.curves.predict(index - step)) / (2 * step)).clip(
            min=0.1
        )[:, 0]
        residual = task.residual(index + link.curves.predict(index))
        weights = task.weights * slope**2 * losses.reweight(residual, task.judging_cutoff(residual))
        refit = smoother.fit(task.but(target=index[:, 0] + residual / slope, weights=weights, loss="squared"), 8)
        relink = _link(refit, task)
        if task.best_of([fit.held_out + link.held_out, refit.held_out + relink.held_out]) == 0:
            break
        fit, link = refit, relink
    return fit, link


def by_arm(study: Study, table: Table, task: Task, choose: LossChooser) -> Outcome:
    """A robust model for each arm."""
    codes = range(study.n_arms)
    tasks = [task.but(weights=task.weights * (study.arm == code)) for code in codes]

    def each_arm(function: Callable[[int], Any]) -> list:
        return lanes.run(function, codes, together=False)

    smoothers = each_arm(lambda a: Smoother(table, smooth_columns(table, tasks[a]), tasks[a], 256, most=24))
    fits = each_arm(lambda a: smoothers[a].fit(tasks[a], PILOT_UPDATES))
    loss = choose(task.target - _own(np.hstack([fit.held_out for fit in fits]), study))
    tasks = [_robust(each, loss) for each in tasks]
    fits, links = map(list, zip(*each_arm(lambda a: _single_index(smoothers[a], table, tasks[a])), strict=True))
    means = np.hstack([fit.held_out + link.held_out for fit, link in zip(fits, links, strict=True)])

    extended = table.beside(Table(means, np.zeros(study.n_arms, int)))
    boosted = [boost(extended, tasks[a].after(means[:, a, None])) for a in codes]
    for code, fit in enumerate(boosted):
        if fit:
            means[:, code] += fit.held_out[:, 0]
    trees = [fit.model if fit else None for fit in boosted]
    return Outcome(means, loss, ArmModels([fit.curves for fit in fits], [link.curves for link in links], trees))
