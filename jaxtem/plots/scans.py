"""Figures of screens and of simulation results."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox
from scipy.special import betaincinv

from ..study import options
from . import style

# The strongest covariates are all drawn. The rest form a solid mass, which a sample draws as well.
STRONGEST, SAMPLED, MOST_NAMED = 10_000, 40_000, 8
MINUS_LOG_P = "\u2212log₁₀ p"


def _strength(p_values: Any) -> np.ndarray:
    return -np.log10(np.asarray(p_values).clip(min=1e-300))


def _name_points(ax: Axes, points: dict[str, tuple[float, float]]) -> None:
    """Each name takes the first corner of its point that is free, and is left out if none is."""
    # The points' distances on the page are known only once the ticks and the legend have taken their room.
    if layout := ax.figure.figure.get_layout_engine():
        layout.execute(ax.figure.figure)
    font, size = style.font_size("small"), np.array(style.room(ax))
    places = ax.transLimits.transform(list(points.values())) * size
    taken = [Bbox([place - 1, place + 1]) for place in places]
    for label, point, (x, y) in zip(style.names(points, size[0] / 3, font, 1), points.values(), places, strict=True):
        long, roomier = style.width(label, font) + 8, 1 if x < size[0] / 2 else -1
        for side, up in ((roomier, 1), (roomier, -1), (-roomier, 1), (-roomier, -1)):
            box = Bbox([[x + 4 * side, y + up], [x + side * long, y + up * 1.4 * font]])
            if box.xmin >= 0 and box.xmax <= size[0] and not any(map(box.overlaps, taken)):
                taken.append(box)
                align: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "bottom" if up > 0 else "top"}
                ax.annotate(label, point, (5 * side, 2 * up), textcoords="offset points", fontsize=font, **align)
                break


def manhattan(screened: pd.DataFrame, *, groups: Any = None, ax: Axes | None = None) -> Axes:
    """Each covariate's -log10 p in column order. ``groups`` labels runs of columns, such as chromosomes."""
    strength, hit = _strength(screened["p_value"]), screened["selected"].to_numpy()
    if groups is not None and len(groups) != len(screened):
        raise ValueError(f"groups has {len(groups)} labels for {len(screened)} covariates. Give one for each.")
    own_figure, ax = ax is None, style.axes(ax, "Covariate", MINUS_LOG_P, (8, 3.4))
    order, runs = np.argsort(-strength), np.zeros(len(strength), int)
    ax.set(xlim=np.array([-0.02, 1.02]) * len(order) - 0.5, ylim=(0, 1.12 * max(strength.max(), 1)))
    if groups is not None:
        labels = np.asarray(groups)
        starts = np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))
        runs = np.searchsorted(starts, np.arange(len(labels)), side="right")
        middles = (starts + np.append(starts[1:], len(labels)) - 1) / 2
        style.name_ticks(ax, middles, list(labels[starts]), style.font_size("small"))
        if own_figure:
            style.heighten(ax.figure)
    drawn = np.append(order[:STRONGEST], order[STRONGEST :: 1 + len(order) // SAMPLED])
    shades = np.array([style.colour(0), style.colour(5)])[runs[drawn] % 2]
    ax.scatter(drawn, strength[drawn], s=6 if len(order) > 500 else 20, c=shades, linewidths=0, rasterized=True)
    if hit.any():
        marks = ax.scatter(np.flatnonzero(hit), strength[hit], s=22, **style.point(1))
        ax.axhline(strength[hit].min(), color=style.GREY, linewidth=0.8, linestyle="--", zorder=0)
        style.legend(ax, {f"selected ({hit.sum()})": marks})
        _name_points(
            ax, {style.covariate(screened.index[at]): (at, strength[at]) for at in order[: hit.sum()][:MOST_NAMED]}
        )
    return ax


def qq(screened: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Observed against expected -log10 p, with the pointwise 95% band of independent null tests."""
    p_values = np.sort(screened["p_value"].to_numpy())
    ranks = np.unique(np.geomspace(1, len(p_values), 4000).round().astype(int))
    expected = _strength(ranks / (len(p_values) + 1))
    ax = style.axes(ax, f"Expected {MINUS_LOG_P}", f"Observed {MINUS_LOG_P}", (4.2, 4))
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
    ax, handles = style.axes(ax, "Sample size", measure.replace("_", " ")), {}
    for series, (model, rows) in enumerate(results.groupby("model", sort=False)):
        means = rows.groupby("n")[measure].agg(["mean", "sem"])
        look = style.line(series) | style.point(series)
        handles[model] = ax.errorbar(
            means.index, means["mean"], 2 * means["sem"].fillna(0), capsize=3, markersize=5, **look
        )
    style.legend(ax, handles)
    return ax
