"""Adjusted survival curves, above a table of those at risk."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..estimators.effect import EffectEstimator
from ..reports.survival import SurvivalCurves
from ..study import options
from . import style

# More bands than this hide each other.
MOST_BANDS = 4


def _look(series: int, colour: str) -> dict[str, Any]:
    """Lines grow thicker when the four kinds of dash are used up."""
    return style.line(series) | {"color": colour, "linewidth": 1.6 + 1.2 * (series // 4)}


def _ticks(horizon: float) -> np.ndarray:
    """Round times, and the horizon."""
    times = np.asarray(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(0, horizon))
    return np.append(times[(times >= 0) & (times < 0.88 * horizon)], horizon)


def _table(ax: Axes, found: SurvivalCurves, arms: list, headings: dict) -> None:
    """Under each level's heading, a row for each arm."""
    font, times, across = style.font_size("small"), np.asarray(ax.get_xticks()), 0.4 * style.room(ax)[0]
    counts, labels, row = found.at_risk(times), style.names(arms, across, font, 1), -1

    def write(words: str, x: float, axis: str, shift: float = 0, **look: Any) -> None:
        offset: dict = {"xytext": (shift, -44 - 1.35 * font * row), "textcoords": "offset points"}
        ax.annotate(words, (x, 0), xycoords=(axis, "axes fraction"), fontsize=font, va="top", **offset, **look)

    half = max(style.width(f"{own[0]:,}", font) for own in counts.values()) / 2
    for group, heading in zip(headings, style.names(headings.values(), 1.6 * across, font, 1), strict=True):
        row += 1
        if not row:
            write("At risk", 0, "axes fraction", -6 - half, ha="right", fontweight="bold")
        write(heading, 0, "axes fraction", -half, ha="left", fontweight="bold")
        for at, arm in enumerate(arms):
            if (group, arm) in counts:
                row += 1
                write(labels[at], 0, "axes fraction", -6 - half, ha="right", color=style.colour(at))
                for time, count in zip(times, counts[group, arm], strict=True):
                    write(f"{count:,}", time, "data", ha="center")


def survival(model: EffectEstimator, by: Any = None, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Each arm's adjusted survival curve up to the horizon, with pointwise bands and the numbers at risk.

    The curves are Kaplan-Meier's, with the weights of ``average_effects`` over each row's chance of being followed.
    ``by`` gives them for each level of one covariate, as in ``subgroups``; more than four curves have no bands.
    """
    options.between("level", level, 0, 1)
    found = model.result_.survival(by, level)
    groups, arms = (list(dict.fromkeys(each)) for each in zip(*found.curves, strict=True))
    headings = {group: "" if by is None else f"{style.covariate(found.by)}: {group}" for group in groups}
    height = 3.8 + 0.18 * (len(found.curves) + len(arms) + 2 * len(groups))
    ax = style.axes(ax, found.name, "Share event-free, adjusted", (6.2, height))
    handles: dict[str, Line2D] = {}
    for (group, arm), curve in found.curves.items():
        colour = style.colour(arms.index(arm))
        look = _look(arms.index(arm) if by is None else groups.index(group), colour)
        line = ax.plot(curve["time"], curve["estimate"], drawstyle="steps-post", **look)[0]
        handles.setdefault(str(arm), line)
        if len(found.curves) <= MOST_BANDS:
            limits = curve["time"], curve["lower"], curve["upper"]
            ax.fill_between(*limits, step="post", color=colour, alpha=0.13, linewidth=0)
    for at, heading in enumerate(headings.values() if by is not None else ()):
        handles[heading] = Line2D([], [], **_look(at, style.GREY))
    ax.set(xticks=_ticks(found.horizon), xlim=(0, found.horizon), ylim=(0, 1.02))
    ax.xaxis.set_major_formatter("{x:,.6g}")
    style.legend(ax, handles, "Arm" if by is None else None, 0.85 * style.room(ax)[0])
    _table(ax, found, arms, headings)
    return ax
