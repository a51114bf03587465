"""A trial report's table of subgroups: effects, tests of interaction, and shrunken estimates."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import helmert
from scipy.optimize import brentq
from scipy.special import fdtrc, stdtrit

from ..study.outcome import Outcome
from .cells import Cells, Scored
from .scales import Scale


def _shrunk(effects: np.ndarray, covariance: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Empirical Bayes estimates when the true effects are normal about their mean, which stays as it was.

    Their variance is that at which Cochran's Q is three less than the number of levels, and at least one. With equal
    standard errors this is the James-Stein rule, which from four levels up beats the raw estimates whatever the truth.
    """
    basis = helmert(len(effects))
    noise, rotation = np.linalg.eigh(basis @ covariance @ basis.T)
    basis, unit = rotation.T @ basis, noise.max()
    observed, wanted = basis @ effects, max(len(effects) - 3, 1)
    squares, noise = observed**2 / unit, (noise / unit).clip(min=1e-12)

    def excess(spread: float) -> float:
        return (squares / (noise + spread)).sum() - wanted

    spread = brentq(excess, 0, 2 * squares.sum()) if excess(0) > 0 else 0
    deviations = spread / (spread + noise) * observed @ basis
    return deviations + np.average(effects - deviations, weights=shares)


def _interaction(effects: np.ndarray, covariance: np.ndarray, freedom: float) -> float:
    """The p-value of Wald's test that the effects are equal, referred to Hotelling's distribution."""
    basis = helmert(len(effects))
    rank, differences = len(basis), basis @ effects
    if freedom <= rank:
        return np.nan
    statistic = differences @ np.linalg.pinv(basis @ covariance @ basis.T, hermitian=True) @ differences
    return float(fdtrc(rank, freedom - rank + 1, statistic * (freedom - rank + 1) / (freedom * rank)))


def _comparison(
    cells: Cells, arms: list[int], outcome: Outcome, scale: Scale, level: float
) -> tuple[pd.DataFrame, sparse.csr_array]:
    """The first of two arms against the second in each subgroup, on the link's scale, and the covariance."""
    estimate, extra = cells.estimate[:, arms], np.zeros(len(cells.estimate))
    if binary := outcome.binary:
        # Where all or none had the event the residuals show no variance, and no ratio exists.
        risks, units = cells.crude(outcome.values)[:, arms], cells.units[:, arms]
        pure = np.isin(risks, (0, 1))
        estimate = estimate if scale.name == "difference" else np.where(pure, risks, estimate)
    linked, slope = scale.linearised(estimate)
    if binary:
        # Agresti and Caffo's (2000) variance, which adds one event and one non-event.
        extra = (pure * slope**2 * (units + 1) / (units + 2.0) ** 3).sum(axis=1)
    effects = np.where((cells.units[:, arms] >= 2).all(axis=1), linked @ [1, -1], np.nan)
    known, slopes = np.isfinite(effects), np.zeros(cells.estimate.shape)
    slopes[np.ix_(known, np.array(arms))] = slope[known] * [1, -1]
    covariance = cells.covariance(slopes) + sparse.diags_array(np.where(known, extra, 0))
    se = np.where(known, np.sqrt(covariance.diagonal().clip(min=0)), np.nan)
    reach = stdtrit(cells.freedom(arms), 0.5 + level / 2) * se
    return pd.DataFrame({"estimate": effects, "se": se, "lower": effects - reach, "upper": effects + reach}), covariance


def _covariate(scored: Scored, groups: pd.Series, versus: int, scale: Scale, level: float) -> pd.DataFrame:
    study, subgroup = scored.study, groups.cat.codes.to_numpy().astype(int)
    cells, tables, outcome = Cells(scored, subgroup), [], study.outcome
    kinds = {"n": np.ones(len(subgroup)), "events": outcome.events} | outcome.tallies()
    described = {
        name.replace(" ", "_"): cells.totals(1.0 * rows).round().astype(int)
        for name, rows in kinds.items()
        if rows is not None
    }
    described["mean"], weights = cells.crude(outcome.shown(study.y)).clip(*outcome.limits), cells.totals(study.weights)
    for arm in (code for code in study.arms.order if code != versus):
        arms = [arm, versus]
        effects, covariance = _comparison(cells, arms, outcome, scale, level)
        estimate, known = effects["estimate"].to_numpy(), effects["estimate"].notna().to_numpy()
        shrunk, p_value, among = estimate.copy(), np.nan, covariance.toarray()[np.ix_(known, known)]
        if known.sum() > 1 and among.any():
            shrunk[known] = _shrunk(estimate[known], among, weights.sum(axis=1)[known])
            freedom = cells.joint_freedom(arms, helmert(known.sum()) @ np.eye(len(known))[known])
            p_value = _interaction(estimate[known], among, freedom)
        columns = {"arm": study.arms.labels[arm], "versus": study.arms.labels[versus], "n": described["n"].sum(1)}
        for name, values in described.items():
            columns |= {f"{name}_arm": values[:, arm], f"{name}_versus": values[:, versus]}
        tables.append(pd.DataFrame(columns).join(effects).assign(shrunk=shrunk, p_interaction=p_value))
    return scale.reported(pd.concat(tables).sort_index(kind="stable"))


def subgroup_table(scored: Scored, factors: list[pd.Series], versus: int, scale: Scale, level: float) -> pd.DataFrame:
    """``factors`` are named categorical series with no empty level."""
    tables = [_covariate(scored, groups, versus, scale, level) for groups in factors]
    labels = [
        (groups.name, groups.cat.categories[at])
        for groups, table in zip(factors, tables, strict=True)
        for at in table.index
    ]
    if any(level in (0, 1) and not isinstance(level, bool | np.bool_) for _, level in labels):
        # An index cannot tell True from 1.
        labels = [(name, int(level) if isinstance(level, bool | np.bool_) else level) for name, level in labels]
    # Levels in order of appearance keep the index sorted for pandas, whatever their labels are.
    covariates, levels = (
        pd.factorize(pd.Index(each, dtype=object, tupleize_cols=False)) for each in zip(*labels, strict=True)
    )
    index = pd.MultiIndex([covariates[1], levels[1]], [covariates[0], levels[0]], names=["covariate", "level"])
    return pd.concat(tables).set_axis(index)


def crossed_table(scored: Scored, groups: pd.DataFrame, versus: int, scale: Scale, level: float) -> pd.DataFrame:
    """Each other arm against ``versus``, in each combination of the columns of ``groups``."""
    by_position = groups.set_axis(range(groups.shape[1]), axis=1)
    subgroup = by_position.groupby(list(by_position), dropna=False, observed=True).ngroup().to_numpy()
    cells, arms, tables = Cells(scored, subgroup), scored.study.arms, []
    for arm in (code for code in arms.order if code != versus):
        effects = _comparison(cells, [arm, versus], scored.study.outcome, scale, level)[0]
        tables.append(
            pd.DataFrame({"arm": arms.labels[arm], "versus": arms.labels[versus]}, effects.index).join(effects)
        )
    table = scale.reported(pd.concat(tables).sort_index(kind="stable"))
    labels = groups.iloc[np.unique(subgroup, return_index=True)[1][table.index]]
    return table.set_index([*(pd.Index(column) for _, column in labels.items()), "arm"])
