"""Each row's probability of each arm: known, the arms' shares, or cross-fitted."""

from typing import Any

import numpy as np
from scipy.special import chdtrc, expit, gammaln, logit

from ..blocks.search import Evidence
from ..learners.features import Features
from ..learners.foreign import fit_copy
from ..learners.smoother import Smoother
from ..sampling import group_means
from ..study.covariates import Table
from ..study.messages import some, warn
from ..study.reading import Study
from ..task import Task
from .interactions import boost

FLOOR = 0.02
# Each of two tests of "no covariate predicts the arm" runs at this level.
BALANCE_LEVEL = 0.02
NEWTON_ROUNDS = 4
# Arms are separated when held-out propensities make this share of the mistakes that the arms' shares would make.
SEPARATED = 0.12


def arm_shares(study: Study) -> np.ndarray:
    shares = group_means(study.received, study.weights, study.strata)
    if study.strata is not None and study.strata_labels is not None and (shares == 0).any():
        lacking = np.unique(study.strata[(shares == 0).any(axis=1)])
        warn(
            f"{len(lacking)} of {len(study.strata_labels)} strata lack an arm ({some(study.strata_labels[lacking])}). "
            "Comparisons with that arm there rest on the outcome model alone.",
        )
    return shares


def is_unbalanced(evidence: Evidence) -> bool:
    """Whether one covariate predicts the arm strongly, or many do weakly."""
    tested = np.count_nonzero(evidence.freedom)
    if not tested:
        return False
    together = chdtrc(evidence.freedom.sum(), evidence.statistic.sum())
    return min(evidence.take(evidence.strongest(1)).p_values[0] * tested, together) < BALANCE_LEVEL


def refuse_separation(study: Study, table: Table, names: list) -> None:
    """Refuse arms whose values of one covariate do not overlap, unless chance could explain it."""
    counts = np.bincount(study.arm)
    log_orderings = gammaln(counts[:, None] + counts + 1) - gammaln(counts[:, None] + 1) - gammaln(counts + 1)
    beyond_chance = log_orderings > np.log(1e4 * study.covariates.shape[1])
    if study.clusters is not None and study.clusters.max() < 30:
        return
    for name, x, levels in zip(names, table.values.T, table.levels, strict=True):
        if levels:
            present = np.bincount(study.arm * levels + x.astype(int), minlength=study.n_arms * levels).reshape(
                -1, levels
            )
            apart = present @ present.T == 0
        else:
            by_arm = [x[study.arm == code] for code in range(study.n_arms)]
            apart = np.array([each.max() for each in by_arm])[:, None] < [each.min() for each in by_arm]
        if (pairs := np.argwhere(apart & beyond_chance)).size:
            raise ValueError(
                f"The arms {some(study.arms.name(pairs[0]))} do not overlap at all: column {name!r} separates them. "
                "Drop it if it follows from the treatment; otherwise these arms cannot be compared."
            )


def _logistic(smoother: Smoother, table: Table, task: Task, received: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """One arm against the rest: Newton rounds of the additive smoother, then one round of boosting."""
    offset, free = logit(shares.clip(1e-6, 1 - 1e-6)), (shares > 0) & (shares < 1)

    def working(index: np.ndarray) -> Task:
        chance = expit(offset + index)
        variance = (chance * (1 - chance)).clip(min=1e-3 * shares.clip(min=1e-6))
        return task.but(target=index + (received - chance) / variance, weights=task.weights * variance * free)

    index = np.zeros(len(received))
    for _ in range(NEWTON_ROUNDS):
        fit = smoother.fit(working(index), 3, least_dispersion=1.0)
        index = fit.curves.predict(table.values)[:, 0].clip(-8, 8)
    index = fit.held_out[:, 0].clip(-8, 8)
    if boosted := boost(table, working(index).after(index[:, None])):
        index = index + boosted.held_out[:, 0]
    return expit(offset + index) * (shares > 0)


def estimate(study: Study, table: Table, columns: np.ndarray, task: Task, shares: np.ndarray) -> np.ndarray:
    """Cross-fitted propensities, drawn towards the shares as far as held-out rows ask."""
    chances = []
    for code in range(study.n_arms if study.n_arms > 2 else 1):
        smoother = Smoother(table, columns, task, 128, most=10)
        chances.append(_logistic(smoother, table, task, study.arm == code, shares[:, code]))
    fitted = np.column_stack(chances if study.n_arms > 2 else [chances[0], (1 - chances[0]) * (shares[:, 1] > 0)])
    fitted /= fitted.sum(axis=1, keepdims=True)
    own = np.arange(len(fitted)), study.arm
    mixes = np.linspace(0, 1, 11)
    fit = [study.weights @ np.log((shares[own] + mix * (fitted[own] - shares[own])).clip(min=1e-3)) for mix in mixes]
    return shares + mixes[np.argmax(fit)] * (fitted - shares)


def from_classifier(classifier: Any, study: Study, table: Table, task: Task, shares: np.ndarray) -> np.ndarray:
    features = Features.learn(table).transform(table.values)
    features = features if study.strata is None else np.hstack([features, shares[:, 1:]])
    fitted = np.zeros((len(features), study.n_arms))
    for fold in range(task.n_folds):
        test = task.folds == fold
        model = fit_copy(classifier, features[~test], study.arm[~test], study.weights[~test], task.seed)
        fitted[np.ix_(test, model.classes_)] = model.predict_proba(features[test])
    return fitted


def refuse_no_overlap(study: Study, propensity: np.ndarray, shares: np.ndarray, names: list) -> None:
    """Refuse arms that several covariates together separate."""
    mistakes, guesses = (np.count_nonzero(each.argmax(axis=1) != study.arm) for each in (propensity, shares))
    if guesses >= 25 and mistakes < SEPARATED * guesses:
        raise ValueError(
            f"The arms do not overlap at all: the columns {some(names)} together separate them. "
            "Drop any that follow from the treatment; otherwise these arms cannot be compared."
        )


def clip(study: Study, propensity: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, int]:
    """Raise tiny propensities to a floor, which is lower for a rare arm. Returns the number of rows changed."""
    floor = np.minimum(FLOOR, study.shares / 5)
    least = floor * (shares > 0)
    low = propensity < least
    if count := int(low.any(axis=1).sum()):
        bound = some(np.unique(floor[low.any(axis=0)].round(4)))
        message = f"In {count} of {len(low)} rows the propensities were clipped to at least {bound}"
        warn(f"{message}. Effects for such rows rest mostly on the outcome model.")
        room = (propensity - least).clip(min=0)
        propensity = least + room * ((1 - least.sum(axis=1)) / room.sum(axis=1))[:, None]
    return propensity, count
