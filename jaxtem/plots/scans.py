"""Figures of screens and of simulation results."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import betaincinv

from ..study import options
from . import style

# The strongest covariates are all drawn. The rest form a solid mass, which a sample draws as well.
STRONGEST, SAMPLED, MOST_NAMED = 10_000, 40_000, 8


def _strength(p_values: Any) -> np.ndarray:
    return -np.log10(np.asarray(p_values).clip(min=1e-300))


def manhattan(screened: pd.DataFrame, *, groups: Any = None, ax: Axes | None = None) -> Axes:
    """Each covariate's -log10 p in column order. ``groups`` labels runs of columns, such as chromosomes."""
    strength, hit = _strength(screened["p_value"]), screened["selected"].to_numpy()
    if groups is not None and len(groups) != len(screened):
        raise ValueError(f"groups has {len(groups)} labels for {len(screened)} covariates. Give one for each.")
    ax = style.axes(ax, "Covariate", "$-\\log_{10} p$", (8, 3.4))
    order, runs = np.argsort(-strength), np.zeros(len(strength), int)
    if groups is not None:
        labels = np.asarray(groups)
        starts = np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))
        runs = np.searchsorted(starts, np.arange(len(labels)), side="right")
        ax.set_xticks(
            (starts + np.append(starts[1:], len(labels))) / 2,
            [style.text(label) for label in labels[starts]],
            fontsize="small",
        )
    drawn = np.append(order[:STRONGEST], order[STRONGEST :: 1 + len(order) // SAMPLED])
    shades = np.array([style.colour(0), style.colour(5)])[runs[drawn] % 2]
    ax.scatter(drawn, strength[drawn], s=6 if len(order) > 500 else 20, c=shades, linewidths=0, rasterized=True)
    if hit.any():
        marks = ax.scatter(np.flatnonzero(hit), strength[hit], s=22, **style.point(1))
        ax.axhline(strength[hit].min(), color=style.GREY, linewidth=0.8, linestyle="--", zorder=0)
        style.legend(ax, {f"selected ({hit.sum()})": marks})
        named: list[np.ndarray] = []
        for at in order[: min(MOST_NAMED, hit.sum())]:
            place = np.array([at / len(order), strength[at] / strength.max()])
            if all((abs(place - other) > [0.12, 0.06]).any() for other in named):
                named.append(place)
                label = style.covariate(screened.index[at])
                ax.annotate(label, (at, strength[at]), (5, 2), textcoords="offset points", fontsize="small")
    ax.set_ylim(bottom=0)
    return ax


def qq(screened: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Observed against expected -log10 p, with the pointwise 95% band of independent null tests."""
    p_values = np.sort(screened["p_value"].to_numpy())
    ranks = np.unique(np.geomspace(1, len(p_values), 4000).round().astype(int))
    expected = _strength(ranks / (len(p_values) + 1))
    ax = style.axes(ax, "Expected $-\\log_{10} p$", "Observed $-\\log_{10} p$", (4.2, 4))
    lower, upper = (_strength(betaincinv(ranks, len(p_values) + 1 - ranks, level)) for level in (0.025, 0.975))
    ax.fill_between(expected, lower, upper, color=style.GREY, alpha=0.25, linewidth=0)
    ax.plot(expected, expected, color=style.GREY, linewidth=0.8)
    ax.scatter(expected, _strength(p_values[ranks - 1]), s=10, linewidths=0, zorder=3, **style.point(0))
    return ax


def against_n(results: pd.DataFrame, measure: str = "mse", *, ax: Axes | None = None) -> Axes:
    """A measure from ``simulate`` against the sample size, for each model, with two Monte Carlo standard errors."""
    options.one_of("measure", measure, list(results.select_dtypes(["number", "bool"]).columns.drop(["seed", "n"])))
    if results.groupby("n")["design"].nunique().max() > 1:
        raise ValueError("Several designs have the same n. Keep the rows of one family of designs.")
    ax, handles = style.axes(ax, "Sample size", style.text(measure).replace("_", " ")), {}
    for series, (model, rows) in enumerate(results.groupby("model", sort=False)):
        means = rows.groupby("n")[measure].agg(["mean", "sem"])
        look = style.line(series) | style.point(series)
        handles[model] = ax.errorbar(
            means.index, means["mean"], 2 * means["sem"].fillna(0), capsize=3, markersize=5, **look
        )
    style.legend(ax, handles)
    return ax
