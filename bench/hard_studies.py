"""Simulated studies with a known effect, each of a kind that misleads a careless estimator."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax


class Drawn(NamedTuple):
    X: Any
    y: np.ndarray
    keywords: dict
    effect: np.ndarray
    """Each row's effect of arm 1 against arm 0."""

    def fit(self, model):
        return model.fit(self.X, self.y, **self.keywords)


def _observed(rng, X, lean, prognosis, gain, *, arms=2, binary=False, skewed=False, **keywords) -> Drawn:
    """Arm 1 has log odds ``lean`` against arm 0. A third arm leans the other way, and has half the gain."""
    rows, gain = len(lean), gain + 0 * lean
    logits = np.column_stack([0 * lean, lean, (lean.mean() - lean) / 2 - 0.5])[:, :arms]
    arm = (rng.random((rows, 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1)
    means = prognosis[:, None] + np.outer(gain, [0, 1, 0.5])
    means = expit(means - 0.5) if binary else means
    own = means[np.arange(rows), arm]
    y = 1 * (rng.random(rows) < own) if binary else own + rng.normal(size=rows)
    if skewed:
        X = X.apply(lambda x: np.exp(x) if x.dtype.kind == "f" else x) if hasattr(X, "apply") else np.exp(X)
        keywords = {name: np.exp(value) for name, value in keywords.items()}
    return Drawn(X, y, {"treatment": arm, **keywords}, means[:, 1] - means[:, 0])


def small_arm(rng, size=1.0, **variant):
    """A tenth of the patients are treated, nearly all of them among the sickest."""
    X = rng.normal(size=(int(5000 * size), 4))
    return _observed(rng, X, 2 * X[:, 0] - 3.5, 2 * X[:, 0], 1 + X[:, 0], **variant)


def many_weak_confounders(rng, size=1.0, **variant):
    X = rng.normal(size=(int(1000 * size), 100))
    return _observed(rng, X, 10 * X.mean(axis=1), 10 * X.mean(axis=1), 1, **variant)


def product_confounder(rng, size=1.0, **variant):
    X = rng.normal(size=(int(1000 * size), 10))
    return _observed(rng, X, X[:, :2].prod(axis=1), X[:, :2].prod(axis=1), 0, **variant)


def rare_treatment(rng, size=1.0, **variant):
    """Three in a hundred are treated, and the confounder is passed as ``adjust``."""
    X, severity = np.hsplit(rng.normal(size=(int(2000 * size), 6)), [5])
    return _observed(rng, X, severity[:, 0] - 3.9, 2 * severity[:, 0], 1, adjust=severity, **variant)


def numbered_sites(rng, size=1.0, **variant):
    """Sixty hospitals, known only by their numbers, differ in how often they treat and in their outcomes."""
    X = pd.DataFrame(rng.normal(size=(int(3000 * size), 4)), columns=list("abcd"))
    X["site"] = rng.integers(1, 61, len(X))
    quality = rng.normal(size=61)[X["site"]]
    return _observed(rng, X, quality, quality, 1, **variant)


CONFOUNDED = [small_arm, many_weak_confounders, product_confounder, rare_treatment, numbered_sites]


def _trial(rng, X, arm, prognosis, gain, **keywords) -> Drawn:
    y = prognosis + gain * arm + rng.normal(size=len(arm))
    return Drawn(X, y, {"treatment": 1 * arm, **keywords}, gain + np.zeros(len(arm)))


def _within_blocks(rng, count, size):
    """Half of each block is treated, rounded down."""
    return (rng.random((count, size)).argsort(axis=1) < size // 2).ravel()


def matched_sets(rng, members=2, slope=2.0):
    """Sets are matched on the first covariate, and the second modifies the effect."""
    count = 400 // members
    X, block = rng.normal(size=(count * members, 10)), np.arange(count).repeat(members)
    X[:, 0] = X[:, 0] / 10 + rng.normal(size=count)[block]
    arm = _within_blocks(rng, count, members)
    return _trial(rng, X, arm, rng.normal(size=count)[block], 1 + slope * X[:, 1], strata=block)


def paired_clusters(rng, pairs=20, sizes=(20, 20)):
    """One village of each pair is treated. Their sizes are log-uniform between ``sizes``."""
    village = np.arange(2 * pairs).repeat(np.exp(rng.uniform(*np.log(sizes), 2 * pairs)).round().astype(int))
    prognosis = (rng.normal(size=pairs).repeat(2) + rng.normal(0, 0.5, 2 * pairs))[village]
    X, arm = rng.normal(size=(len(village), 5)), _within_blocks(rng, pairs, 2)[village]
    return _trial(rng, X, arm, prognosis, 1, strata=village // 2, groups=village)


def large_clusters(rng, slope=3.0, pupils=1000):
    school = np.arange(40).repeat(pupils)
    X, arm = rng.normal(size=(len(school), 10)), _within_blocks(rng, 1, 40)[school]
    return _trial(rng, X, arm, rng.normal(0, 0.3, 40)[school], slope * X[:, 0], groups=school)


def cluster_covariates(rng):
    """Thirty clinics of fifty patients. Half of the covariates describe the clinic, and the effect is constant."""
    clinic = np.arange(30).repeat(50)
    X = np.hstack([rng.normal(size=(30, 5))[clinic], rng.normal(size=(1500, 5))])
    return _trial(rng, X, _within_blocks(rng, 1, 30)[clinic], rng.normal(0, 1 / 3, 30)[clinic], 1, groups=clinic)


def unequal_allocation(rng):
    """The site that treats half of its patients has no effect. Those that treat a tenth and nine tenths have 2."""
    site = np.arange(3).repeat(1000)
    arm = rng.random(3000) < np.take([0.5, 0.1, 0.9], site)
    return _trial(rng, rng.normal(size=(3000, 5)), arm, 0, 2.0 * (site > 0), strata=site)


def small_known_propensity(rng):
    """By design, the half of a campaign that gains most is offered it once in two hundred times."""
    rarely = rng.random(20_000) < 0.5
    chance = np.where(rarely, 1 / 200, 1 / 2)
    return _trial(rng, rng.normal(size=(20_000, 5)), rng.random(20_000) < chance, 0, 1 + 2 * rarely, propensity=chance)


def few_responders(rng):
    """One patient in twenty-five gains 10, and nobody else gains."""
    X = rng.normal(size=(1000, 10))
    return _trial(rng, X, rng.random(1000) < 0.5, X[:, 1], 10.0 * (X[:, 0] > 1.75))


def edge_of_selection(rng, slope=0.3, columns=10):
    """One modifier, which the selector finds about half of the time."""
    X = rng.normal(size=(500, columns))
    return _trial(rng, X, rng.random(500) < 0.5, X[:, 1], 1 + slope * X[:, 0])


def catastrophic_bills(rng):
    """All of the effect is that a hundredfold bill comes to 1 in 1000 patients instead of 6."""
    arm = rng.integers(2, size=2000)
    bills = rng.lognormal(0, 0.5, 2000) * 100.0 ** (rng.random(2000) < 0.006 - 0.005 * arm)
    return Drawn(rng.normal(size=(2000, 5)), bills, {"treatment": arm}, np.full(2000, -0.495 * np.exp(1 / 8)))


def steep_risk(rng):
    """A binary outcome whose two risks run from 0 to 1 in opposite directions."""
    X, arm = rng.normal(size=(1000, 5)), rng.integers(2, size=1000)
    treated = expit(2.5 * X[:, 0])
    y = rng.random(1000) < np.where(arm, treated, 1 - treated)
    return Drawn(X, 1 * y, {"treatment": arm}, 2 * treated - 1)


OTHER_TRIALS = [cluster_covariates, unequal_allocation, small_known_propensity, catastrophic_bills]
OTHER_TRIALS += [few_responders, edge_of_selection, steep_risk]
