"""Figures of a fitted effect."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..estimators.effect import EffectEstimator
from ..estimators.selector import ModifierSelector
from ..study import options
from . import style

# More points than this hide the curves and bloat a vector file.
MOST_POINTS, MOST_PEOPLE = 3000, 30


def _positions(ax: Axes, grid: pd.DataFrame) -> tuple[np.ndarray, float]:
    """Where each row of a grid goes on the axis, and the room around a labelled one."""
    numbers, labelled = grid.loc[grid["label"].isna(), "x"], grid["label"].notna().to_numpy()
    if numbers.empty:
        ax.set_xlim(-0.6, len(grid) - 0.4)
        style.name_ticks(ax, range(len(grid)), list(grid["label"]))
        return np.arange(len(grid), dtype=float), 0.5
    low, high = numbers.min(), numbers.max()
    positions = grid["x"].fillna(high + 0.18 * (high - low)).to_numpy()
    if labelled.any():
        ticks = [tick for tick in ax.xaxis.get_major_locator().tick_values(low, high) if low <= tick <= high]
        ax.set_xticks([*ticks, positions[-1]], [*(f"{tick:g}" for tick in ticks), "missing"])
    return positions, 0.08 * (high - low)


def _effect_axes(
    given: Axes | None, covariate: Any, outcome: str, grid: pd.DataFrame
) -> tuple[Axes, np.ndarray, float]:
    ax = style.axes(given, style.covariate(covariate), f"Effect on {outcome}")
    positions, room = _positions(ax, grid)
    if given is None:
        style.heighten(ax.figure)
    return ax, positions, room


def _draw(ax: Axes, frame: pd.DataFrame, positions: np.ndarray, series: int, shift: float = 0.0) -> Any:
    labelled = frame["label"].notna().to_numpy()
    if labelled.any():
        handle = style.whiskers(ax, positions[labelled] + shift, frame[labelled], series)
    return handle if labelled.all() else style.band(ax, positions[~labelled], frame[~labelled], series)


def _scatter(ax: Axes, x: Any, y: Any, series: int, total: int) -> None:
    every, alpha = 1 + total // MOST_POINTS, 0.3 if total < 1000 else 0.15
    ax.scatter(x[::every], y[::every], s=7, alpha=alpha, linewidths=0, zorder=0.5, **style.point(series))


def curve(
    model: ModifierSelector,
    covariate: Any,
    *,
    X: Any = None,
    level: float = 0.95,
    residuals: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """One modifier's curve for each arm, with its pointwise band and the partial residuals.

    The gap between two arms' curves is their effect, averaged over the other modifiers, so it is zero where they cross.
    A loaded model holds no rows: give it ``X`` for the covariate's range.
    """
    options.between("level", level, 0, 1)
    frames = (result := model.result_).arm_curves(covariate, X, level)
    partial = result.partial_residuals(covariate) if residuals and hasattr(model, "propensity_") else None
    grid, handles = next(iter(frames.values())), {}
    ax, positions, room = _effect_axes(ax, covariate, result.facts.outcome, grid)
    places = pd.Series(positions, grid["x"])[grid["label"].notna().to_numpy()]
    for series, (arm, frame) in enumerate(frames.items()):
        shift = room * ((series + 0.5) / len(frames) - 0.5)
        handles[arm] = _draw(ax, frame, positions, series, shift)
        if partial is not None:
            rows = partial[partial["arm"] == arm]
            jitter = room / len(frames) * np.random.default_rng(0).uniform(-0.3, 0.3, len(rows))
            x = np.where(rows["x"].isin(places.index), places.reindex(rows["x"]).to_numpy() + shift + jitter, rows["x"])
            _scatter(ax, x, rows["partial"].to_numpy(), series, len(partial))
    if partial is not None:
        # Outliers would flatten the curves, so the axis covers the bands and the middle 98% of the residuals.
        shown = [*partial["partial"].quantile([0.01, 0.99]), *pd.concat(frames.values())[["lower", "upper"]].stack()]
        ax.set_ylim(min(shown) - 0.05 * np.ptp(shown), max(shown) + 0.05 * np.ptp(shown))
    style.zero_line(ax)
    style.legend(ax, handles, "Each arm against the arms' mean")
    return ax


def curves(model: ModifierSelector, *, ax: Any = None, **settings: Any) -> np.ndarray:
    """A panel for each selected modifier, the most important first.

    ``ax`` is one axes for each, and ``settings`` go to ``curve``.
    """
    selected = [label for label in model.importances_.index[: len(model.selected_)] if label in model.selected_]
    selected += [label for label in model.selected_ if label not in selected]
    if own_figure := ax is None:
        from matplotlib import pyplot

        width, height = min(max(len(selected), 1), 3), max(-(-len(selected) // 3), 1)
        size = max(4.2 * width, 5.5), 3.8 * height + 0.4
        ax = pyplot.subplots(height, width, figsize=size, layout="constrained")[1]
    panels = np.ravel(ax)
    if len(panels) < len(selected):
        raise ValueError(f"ax has {len(panels)} axes for {len(selected)} modifiers. Pass one for each.")
    for panel, covariate in zip(panels, selected, strict=False):
        curve(model, covariate, ax=panel, **settings)
    if own_figure:
        style.heighten(panels[0].figure)
    if own_figure and len(selected) > 1:
        style.one_legend(panels[: len(selected)])
    for panel in panels[len(selected) :]:
        panel.set_axis_off()
    if not selected:
        panels[0].text(0.5, 0.5, "No modifier was selected", ha="center", transform=panels[0].transAxes)
    return panels[: max(len(selected), 1)]


def marginal(
    model: EffectEstimator,
    covariate: Any,
    *,
    X: Any = None,
    arm: Any = None,
    versus: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean predicted effect when everyone's covariate is set to each value, for any learner.

    Faint lines show the same for a few people, so their spread is how much the other covariates matter. Nothing here
    is a confidence interval: ``subgroups`` and ``predict_interval`` give those.
    """
    arm, versus = model.result_.compared(arm, versus)
    frame, people = model.result_.marginal(covariate, X, arm, versus)
    ax, positions, room = _effect_axes(ax, covariate, model.result_.facts.outcome, frame)
    labelled = frame["label"].notna().to_numpy()
    people, handles = people[:, :: 1 + people.shape[1] // MOST_PEOPLE], {}
    faint: dict[str, Any] = {"color": style.GREY, "alpha": 0.4, "linewidth": 0.6, "markersize": 3}
    jitter = room * np.random.default_rng(0).uniform(-0.3, 0.3, people.shape[1])
    for rows, shift, marker, dashes in ((labelled, jitter, "o", "none"), (~labelled, 0, "", "-")):
        if rows.any():
            look: dict[str, Any] = {"marker": marker, "linestyle": dashes}
            others = ax.plot(positions[rows, None] + shift, people[rows], **faint | look)[0]
            mean = ax.plot(positions[rows], frame["estimate"][rows], color=style.colour(0), linewidth=2, **look)[0]
            handles = {"Mean prediction": mean, "Single people's predictions": others}
    style.legend(ax, handles, f"{arm} vs {versus}")
    style.zero_line(ax)
    return ax


def index(model: EffectEstimator, *, arm: Any = None, versus: Any = None, ax: Axes | None = None) -> Axes:
    """The training outcomes of two arms against the index h(X), with each arm's least-squares line."""
    arm, versus = model.result_.compared(arm, versus)
    frame, handles = model.result_.by_index(arm, versus), {}
    ax = style.axes(ax, f"Index h(X): centred effect of {arm} vs {versus}", model.result_.facts.outcome)
    for series, label in enumerate((versus, arm)):
        x, y = frame.loc[frame["arm"] == label, ["index", "y"]].to_numpy().T
        _scatter(ax, x, y, series, len(frame))
        ends = np.array([x.min(), x.max()])
        slope = np.cov(x, y)[0, 1] / x.var(ddof=1) if np.ptp(x) else 0
        look = style.line(series) | ({} if np.ptp(x) else style.point(series))
        handles[label] = ax.plot(ends, y.mean() + slope * (ends - x.mean()), linewidth=2, **look)[0]
    style.legend(ax, handles, "Arm")
    return ax


def importances(model: EffectEstimator, *, top: int = 15, ax: Axes | None = None) -> Axes:
    """The covariates with the largest shares of the effect's variation."""
    options.whole("top", top, 1)
    shares = model.importances_.iloc[:top]
    shares = shares[shares > 0]
    ax = style.axes(ax, "Share of the effect's variation", "", (5.5, 1.2 + 0.25 * max(len(shares), 2)))
    ax.barh(range(len(shares)), shares, color=style.colour(0), height=0.65)
    style.name_rows(ax, [style.covariate(label) for label in shares.index])
    if shares.empty:
        ax.text(0.5, 0.5, "The fitted effect is the same for everyone", ha="center", transform=ax.transAxes)
        ax.set_xlim(0, 1)
    return ax


def overlap(model: EffectEstimator, *, arm: Any = None, ax: Axes | None = None) -> Axes:
    """The propensity of one arm (by default the last), among the rows of each arm."""
    study = model.result_.training("plots.overlap").study
    received, propensity = study.arms.name(study.arm), model.propensity_
    arm = propensity.columns[-1] if arm is None else arm
    options.one_of("arm", arm, propensity.columns.tolist())
    ax, handles = style.axes(ax, f"Propensity of arm {arm}", "Share of the arm's rows"), {}
    edges, chances = np.linspace(0, 1, 31), propensity.iloc[:, propensity.columns.get_loc(arm)].to_numpy()
    for series, label in enumerate(propensity.columns):
        counts = np.histogram(chances[received == label], edges)[0]
        ax.stairs(counts / counts.sum(), edges, fill=True, alpha=0.15, color=style.colour(series))
        handles[label] = ax.stairs(counts / counts.sum(), edges, linewidth=1.6, **style.line(series))
    ax.set_xlim(0, 1)
    style.legend(ax, handles, "Arm received")
    return ax
