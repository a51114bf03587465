"""Fitting a copy of an estimator without some of a study's rows."""

from itertools import count
from math import ceil
from typing import Any

import numpy as np
from sklearn.base import clone

from ..recipes.nuisances import make_folds
from ..study.reading import LEAST_CLUSTERS, Study
from ..study.vectors import LEAST_ARM_SIZE
from .fitted import FittedEstimator


def held_out_rows(study: Study, cv: int, seed: int) -> np.ndarray:
    """(fold, row) masks of the rows that each fit leaves out."""
    folds = make_folds(study, cv, seed, "evaluation")
    return folds == np.arange(folds.max() + 1)[:, None]


def refuse_small_folds(study: Study, tests: np.ndarray, cv: int) -> None:
    """Each training set must be a study of its own."""
    training = ~tests @ study.received
    if training.min() < LEAST_ARM_SIZE:
        arm = study.arms.labels[training.min(axis=0).argmin()]
        raise ValueError(f"Arm {arm!r} is too small to hold some of its rows out. Drop it, or merge it with another.")
    if (groups := study.clusters) is None:
        return

    def clusters(rows: np.ndarray) -> int:
        return len(np.unique(groups[rows]))

    def needed(least: int) -> int:
        """The fewest clusters that leave this many when a fold is held out."""
        return next(total for total in count(least) if total - ceil(total / min(cv, total)) >= least)

    for code, arm in enumerate(study.arms.labels):
        if min(clusters(~test & (study.arm == code)) for test in tests) < 2:
            has = clusters(study.arm == code)
            raise ValueError(
                f"Arm {arm!r} is in {has} clusters of groups, and holding out a fold needs at least "
                f"{max(needed(2), has + 1)} in each arm."
            )
    if min(clusters(~test) for test in tests) < LEAST_CLUSTERS:
        has = groups.max() + 1
        raise ValueError(
            f"groups has {has} clusters, and {cv} folds need at least {max(needed(LEAST_CLUSTERS), has + 1)}, "
            f"so that each fit has {LEAST_CLUSTERS}. For a few sites, use strata=."
        )


def training_keywords(study: Study, rows: np.ndarray) -> dict[str, Any]:
    keywords: dict[str, Any] = {"treatment": study.arms.name(study.arm[rows])}
    if study.adjust:
        keywords["adjust"] = study.adjust.take(rows)
    if study.strata is not None:
        keywords["strata"] = study.strata[rows]
    if study.propensity is not None:
        keywords["propensity"] = dict(zip(study.arms.labels, study.propensity[rows].T, strict=True))
    if np.ptp(study.weights):
        keywords["sample_weight"] = study.weights[rows]
    if study.clusters is not None:
        keywords["groups"] = study.clusters[rows]
    return keywords


def fit_without(model: FittedEstimator, study: Study, held_out: np.ndarray) -> FittedEstimator:
    rows = np.flatnonzero(~held_out)
    return clone(model).fit(study.covariates.take(rows), study.outcome.as_given(rows), **training_keywords(study, rows))
