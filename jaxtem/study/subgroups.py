"""What defines each row's subgroup: columns of X, or values that the user gives for each row."""

from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from . import vectors
from .covariates import Covariates
from .reading import Study

QUARTILES = (0.25, 0.5, 0.75)
# A number with this few values is not cut.
FEW_VALUES = 5
# Predictions with this few values come from a few categories, whose subgroups a protocol could have named.
FEW_PREDICTIONS = 32


def _is_name(table: Covariates | None, by: Any) -> bool:
    return (
        table is not None and pd.api.types.is_hashable(by) and not getattr(by, "ndim", 0) and by in table.schema.labels
    )


def _column(study: Study, by: Any) -> pd.Series:
    table = study.covariates
    if study.adjust is not None and not _is_name(table, by) and _is_name(study.adjust, by):
        table = study.adjust
    if not _is_name(table, by) and (pd.api.types.is_list_like(by) or getattr(by, "ndim", 0)):
        # held_out_ has no rows of weight zero.
        is_kept = isinstance(by, pd.Series) and by.index.equals(study.index)
        groups = by if is_kept else vectors.Rows(study.given.count, study.given.index).vector("by", by).iloc[study.kept]
        return groups.reset_index(drop=True).rename("subgroup" if groups.name in (None, "") else groups.name)
    columns = table.schema.locate([by], "by")
    values, levels = table.table(columns).values[:, 0], table.schema.levels.get(columns[0])
    if levels is None:
        return pd.Series(values, name=by)
    order = [levels[code] for code in table.schema.in_order(columns[0]) if levels[code] is not None]
    return pd.Series(np.array(levels, object)[values.astype(int)], dtype=pd.CategoricalDtype(order), name=by)


def _columns(study: Study, by: Any) -> list[pd.Series]:
    if isinstance(by, np.ndarray) and by.ndim == 1 and len(by) != study.given.count:
        by = by.tolist()
    if isinstance(by, list | tuple | pd.Index) and len(by) != study.given.count and not _is_name(study.covariates, by):
        if not len(by):
            raise ValueError("by is empty. Name one or more columns of X, or give a value for each row.")
        if len(by) <= study.covariates.shape[1] + FEW_VALUES or _is_name(study.covariates, by[0]):
            return [_column(study, each) for each in by]
    return [_column(study, each) for each in vectors.several(by)]


def _refuse_many(count: int, rows: int, name: str) -> None:
    if count > max(rows // 10, 10):
        raise ValueError(f"{name} has {count} distinct values. Cut it into a few groups, as pandas.qcut does.")


def read_subgroups(study: Study, by: Any) -> pd.DataFrame:
    """A column for each of ``by``, as it stands."""
    groups = pd.concat(_columns(study, by), axis=1)
    _refuse_many(len(groups.dropna().drop_duplicates()), len(groups), "by")
    return groups


def _figure(value: float) -> str:
    return f"{value:.12g}"


def _quartiles(values: np.ndarray) -> np.ndarray:
    """Rounded to few digits that keep the groups' sizes within one in a hundred, so that the labels are exact."""
    ordered, cuts = np.sort(values), []
    for cut in np.quantile(ordered, QUARTILES, method="inverted_cdf"):
        near = [float(f"{cut:.{digits}g}") for digits in range(3, 18)]
        moved = abs(np.searchsorted(ordered, near, "right") - np.searchsorted(ordered, cut, "right"))
        cuts.append(near[np.argmax(moved <= len(values) / 100)])
    # Where most rows share the largest value, the cut falls just below it.
    return np.unique(np.minimum(cuts, ordered[ordered < ordered[-1]][-1]))


def as_factor(column: pd.Series, cuts: Any = None) -> pd.Series:
    """Categories in their natural order, none of them empty, with gaps as the last. Numbers are cut."""
    is_number = column.dtype.kind in "iuf"
    if cuts is not None:
        edges = pd.to_numeric(pd.Series(np.ravel(cuts)), errors="coerce").to_numpy(float)
        if not is_number or np.isnan(edges).any() or not np.isfinite(edges).any():
            raise ValueError(f"by cuts {column.name!r} at {cuts!r}, but both must be numbers. Use None for its levels.")
        cuts = np.unique(edges[np.isfinite(edges)])
    elif is_number and column.nunique() > FEW_VALUES:
        cuts = _quartiles(column.dropna().to_numpy(float))
    if cuts is not None:
        ends = list(map(_figure, cuts))
        labels = [f"≤ {ends[0]}", *(f"> {low} to {high}" for low, high in pairwise(ends)), f"> {ends[-1]}"]
        factor = pd.cut(column.astype(float), [-np.inf, *cuts, np.inf], labels=labels)
    else:
        factor = (column.convert_dtypes() if is_number else column).astype("category")
    if factor.hasnans:
        factor = factor.cat.set_categories(list(dict.fromkeys([*factor.cat.categories, "missing"]))).fillna("missing")
    return factor.cat.remove_unused_categories()


def read_factors(study: Study, by: Any) -> tuple[list[pd.Series], list[pd.Series]]:
    """Each of ``by`` as it stands, and as categories. A mapping gives a column's cut points, or each row's value."""
    if by is None:
        return [], [pd.Series("all", range(len(study.arm)), "category", "all")]
    if isinstance(by, Mapping) and by:
        rows = {name: np.size(given) == study.given.count for name, given in by.items()}
        columns = [_column(study, by[name] if rows[name] else name).rename(name) for name in by]
        factors = list(map(as_factor, columns, (None if rows[name] else by[name] for name in by)))
    else:
        columns = _columns(study, [] if isinstance(by, Mapping) else by)
        factors = list(map(as_factor, columns))
    if pd.Index([factor.name for factor in factors], tupleize_cols=False).has_duplicates:
        raise ValueError("by holds two subgroupings of the same name. Give each a name of its own.")
    for factor in factors:
        _refuse_many(len(factor.cat.categories), len(factor), f"{factor.name!r} in by")
    return columns, factors


def _ranges(factor: pd.Series, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    grouped = pd.DataFrame(values).groupby(factor.cat.codes.to_numpy())
    return grouped.min().to_numpy(), grouped.max().to_numpy()


def _parted_by(factor: pd.Series, effects: np.ndarray) -> bool:
    """Whether a threshold on one contrast or another of these (row, arm) effects parts every two subgroups."""
    parted = np.eye(len(factor.cat.categories), dtype=bool)
    for first, second in combinations(effects.T, 2):
        low, high = _ranges(factor, (first - second)[:, None])
        parted |= (high <= low.T) & (low < high.T)
    return bool((parted | parted.T).all())


def _follows_a_covariate(by: pd.Series, factor: pd.Series, covariates: np.ndarray) -> bool:
    """Whether ``by`` is one of these (row, covariate) values, or a few ranges of one."""
    if by.dtype.kind == "f" and by.nunique() > FEW_PREDICTIONS:
        return bool(np.isclose(by.to_numpy(float, na_value=np.nan)[:, None], covariates, equal_nan=True).all(0).any())
    low, high = _ranges(factor, covariates)
    overlaps = (low[:, None] <= high) & (high[:, None] >= low) & ~np.eye(len(low), dtype=bool)[:, :, None]
    return not overlaps.any(axis=(0, 1)).all()


def refuse_own_predictions(
    by: pd.Series, covariates: np.ndarray, fitted: np.ndarray, held_out: np.ndarray | None
) -> None:
    """Refuse subgroups cut from (row, arm) in-sample effects, unless a covariate or the held-out ones cut them too."""
    factor = as_factor(by)
    if len(factor.cat.categories) < 2 or not _parted_by(factor, fitted):
        return
    if len(np.unique(fitted, axis=0)) <= FEW_PREDICTIONS or (held_out is not None and _parted_by(factor, held_out)):
        return
    if not _follows_a_covariate(by, factor, covariates):
        raise ValueError(
            "by is cut from this model's own predictions for the rows that it was fitted to. Those rows' noise chose "
            "the subgroups, so their effects would differ even if nothing modified the effect. Cut the out-of-fold "
            "effects in held_out_ instead, or use evaluate."
        )
