"""A validated study: what every estimator and function starts from."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..kernels.design import Design
from ..runtime import hosts, memory
from . import frames, vectors
from .arms import Arms
from .covariates import Covariates, read_covariates
from .design import read_design

KEYWORDS = ("treatment", "adjust", "strata", "propensity", "sample_weight", "groups")
LEAST_CLUSTERS = 4


@dataclass(frozen=True, eq=False)
class Study:
    """Rows of weight zero are left out: ``kept`` says which of the user's ``given`` rows remain."""

    covariates: Covariates
    adjust: Covariates | None
    y: np.ndarray
    outcome: str
    """The name of y."""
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
    def received(self) -> np.ndarray:
        """(row, arm) indicators."""
        return np.eye(self.n_arms)[self.arm]

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.arm, self.weights) / self.weights.sum()


def _copies(
    covariates: Covariates, columns: np.ndarray, y: np.ndarray, arm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which columns are a linear function of y, and which are a function of the arm."""
    values = covariates.read(columns).astype(np.float64)
    first_rows = np.unique(arm, return_index=True)[1]
    same_in_arm = (values == values[:, first_rows[arm]]).all(axis=1)
    values -= values[:, :1]
    values -= values.mean(axis=1, keepdims=True)
    y, length = y - y.mean(), np.sqrt(np.einsum("ij,ij->i", values, values))
    linear = abs(values @ y) >= (1 - 1e-9) * length * np.linalg.norm(y)
    return linear & (length > 0), same_in_arm & (length > 0)


def _refuse_copies(covariates: Covariates, y: np.ndarray, arm: np.ndarray) -> None:
    """Refuse a covariate that is the outcome or the treatment again. A few rows rule out nearly every column."""
    telling: list = [np.unique(arm, return_index=True)[1], [y.argmin(), y.argmax()], np.linspace(0, len(y) - 1, 20)]
    few = np.unique(np.concatenate(telling).astype(int))
    sample = covariates.take(few)

    def check(start: int, stop: int) -> None:
        width = memory.chunk_rows(16 * len(few))
        for first in range(start, stop, width):
            columns = np.arange(first, min(first + width, stop))
            for column in columns[np.logical_or(*_copies(sample, columns, y[few], arm[few]))]:
                for found, what in zip(
                    _copies(covariates, column[None], y, arm), ("outcome", "treatment"), strict=True
                ):
                    if found[0]:
                        name = covariates.schema.label(column)
                        raise ValueError(f"Column {name!r} of {covariates.argument} is the {what} again. Drop it.")

    hosts.share(check, covariates.shape[1], covariates.hosts)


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
    outcome = name if isinstance(name := getattr(y, "name", None), str) and name else "outcome"
    y = vectors.read_outcome(rows, y)
    treatment = rows.labels("treatment", treatment)
    weights = vectors.read_weights(rows, sample_weight)
    kept = np.flatnonzero(weights)
    arm, labels = vectors.read_arms(treatment.iloc[kept])
    vectors.refuse_constant(y := y[kept])

    if adjust is not None:
        is_vector = np.ndim(adjust) == 1 and not isinstance(adjust, pd.Series)
        adjust = read_covariates(rows.vector("adjust", adjust).to_numpy()[:, None] if is_vector else adjust, "adjust")
        rows.align("adjust", adjust.shape[0], adjust.index)
    strata, strata_labels = (None, None) if strata is None else vectors.read_strata(rows, strata, kept)
    if strata is not None and len(np.unique(strata * len(labels) + arm)) == strata.max() + 1:
        raise ValueError("No stratum holds more than one arm. If whole clusters were assigned, pass them as groups=.")
    clusters = None if groups is None else pd.factorize(rows.labels("groups", groups).iloc[kept])[0]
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
        _refuse_copies(table, y, arm)
    return Study(
        covariates=covariates,
        adjust=adjust,
        y=y,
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
        with contextlib.suppress(TypeError, ValueError):
            read_covariates(frame.iloc[:, [column]])
            usable[column] = True
    return frame.loc[:, usable] if usable.any() else pd.DataFrame({"constant": 0}, frame.index)


def _subgroup_column(study: Study, by: Any) -> pd.Series:
    if pd.api.types.is_list_like(by) or (hasattr(by, "shape") and np.ndim(by)):
        groups = vectors.Rows(study.given.count, study.given.index).vector("by", by).iloc[study.kept]
        return groups.reset_index(drop=True).rename(groups.name or "subgroup")
    columns = study.covariates.schema.locate(by, "by")
    values, levels = study.covariates.table(columns).values[:, 0], study.covariates.schema.levels.get(columns[0])
    return pd.Series(values if levels is None else np.array(levels, object)[values.astype(int)], name=by)


def read_subgroups(study: Study, by: Any) -> pd.DataFrame:
    """What defines each row's subgroup: one or more columns of X, or values for each row that the user gave."""
    is_names = isinstance(by, list) and 0 < len(by) < study.given.count
    is_names = is_names and pd.Index(by, tupleize_cols=False).isin(study.covariates.schema.labels).all()
    groups = pd.concat([_subgroup_column(study, each) for each in (by if is_names else vectors.several(by))], axis=1)
    if (count := len(groups.dropna().drop_duplicates())) > max(len(groups) // 10, 10):
        raise ValueError(f"by has {count} distinct values. Cut it into a few groups, as pandas.qcut does.")
    return groups
