"""A validated study: what every estimator and function starts from."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..kernels.design import Design
from . import frames, leaks, vectors
from .arms import Arms
from .covariates import Covariates
from .design import read_design
from .messages import held_warnings, some
from .missing import Missing
from .outcome import Outcome, read_plain
from .survival import Censored, Survival
from .tables import read_covariates

KEYWORDS = ("treatment", "adjust", "strata", "propensity", "sample_weight", "groups")
LEAST_CLUSTERS = 4


@dataclass(frozen=True, eq=False)
class Study:
    """Rows of weight zero are left out: ``kept`` says which of the user's ``given`` rows remain."""

    covariates: Covariates
    adjust: Covariates | None
    y: np.ndarray
    """A number for each row. Those that ``outcome`` lacks are NaN, until the nuisances put its pseudo-outcome here."""
    outcome: Outcome
    arm: np.ndarray
    arms: Arms
    strata: np.ndarray | None
    strata_labels: pd.Index | None
    propensity: np.ndarray | None
    weights: np.ndarray
    clusters: np.ndarray | None
    design: Design
    index: pd.Index
    kept: np.ndarray
    given: vectors.Rows

    @property
    def n_arms(self) -> int:
        return len(self.arms.labels)

    @property
    def binary(self) -> bool:
        return self.outcome.binary

    @property
    def received(self) -> np.ndarray:
        """(row, arm) indicators."""
        return np.eye(self.n_arms)[self.arm]

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.arm, self.weights) / self.weights.sum()


def _read_outcome(rows: vectors.Rows, y: Any) -> Outcome:
    if isinstance(y, Survival):
        rows.align("y", len(y), y.index)
        return Censored.of(y)
    plain = read_plain(rows, y)
    return Missing(plain.values, plain.name, plain.event) if plain.incomplete else plain


def read_study(
    X: Any,
    y: Any,
    treatment: Any,
    adjust: Any = None,
    strata: Any = None,
    propensity: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    reference: Any = None,
) -> Study:
    covariates = read_covariates(X)
    rows = vectors.Rows(covariates.shape[0], covariates.index)
    outcome = _read_outcome(rows, y)
    treatment = rows.labels("treatment", treatment)
    weights = vectors.read_weights(rows, sample_weight)
    kept = np.flatnonzero(weights)
    arm, labels = vectors.read_arms(treatment.iloc[kept])
    index = (pd.RangeIndex(rows.count) if rows.index is None else rows.index)[kept]
    (outcome := outcome.take(kept)).check(arm, labels, index)

    if adjust is not None:
        is_vector = np.ndim(adjust) == 1 and not isinstance(adjust, pd.Series)
        adjust = read_covariates(rows.vector("adjust", adjust).to_numpy()[:, None] if is_vector else adjust, "adjust")
        rows.align("adjust", adjust.shape[0], adjust.index)
    strata, strata_labels = (None, None) if strata is None else vectors.read_strata(rows, strata, kept)
    if strata_labels is not None and len(np.unique(strata * len(labels) + arm)) == strata.max() + 1:
        raise ValueError(
            f"No stratum holds more than one arm: all of {some(strata_labels[:1])} in strata has arm {labels[0]!r}, "
            "and so on. If whole clusters were assigned, pass them as groups=."
        )
    clusters = None if groups is None else pd.factorize(rows.blocks("groups", groups).iloc[kept])[0]
    if clusters is not None:
        spans = [len(np.unique(clusters[arm == code])) for code in range(len(labels))]
        if clusters.max() + 1 < LEAST_CLUSTERS or min(spans) < 2:
            raise ValueError(
                f"groups has {clusters.max() + 1} clusters, and arm {labels[np.argmin(spans)]!r} is in {min(spans)}. "
                f"Standard errors need {LEAST_CLUSTERS}, and two for each arm. For a few sites, use strata=."
            )
    if propensity is not None:
        propensity = vectors.read_propensity(rows, propensity, labels)[kept]

    if len(kept) < rows.count:
        covariates, adjust = covariates.take(kept), adjust and adjust.take(kept)
    for table in filter(None, (covariates, adjust)):
        for column in outcome.columns():
            leaks.refuse_copies(table, column, arm, labels)
        leaks.refuse_deciding(table, arm, labels, clusters)
    return Study(
        covariates=covariates,
        adjust=adjust,
        y=outcome.values,
        outcome=outcome,
        arm=arm,
        arms=Arms.with_reference(labels, reference),
        strata=strata,
        strata_labels=strata_labels,
        propensity=propensity,
        weights=weights[kept] / weights[kept].mean(),
        clusters=clusters,
        design=read_design(arm, strata, clusters),
        index=(pd.RangeIndex(rows.count) if rows.index is None else rows.index)[kept],
        kept=kept,
        given=rows,
    )


def usable_columns(X: Any) -> Any:
    """A frame without the columns that could not be covariates as they stand."""
    frame = frames.to_pandas(X)
    if not isinstance(frame, pd.DataFrame):
        return X
    usable = np.array([frames.is_number_dtype(dtype) for dtype in frame.dtypes])
    for column in np.flatnonzero(~usable):
        with contextlib.suppress(TypeError, ValueError), held_warnings():
            read_covariates(frame.iloc[:, [column]])
            usable[column] = True
    return frame.loc[:, usable] if usable.any() else pd.DataFrame({"constant": 0}, frame.index)
