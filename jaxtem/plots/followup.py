"""Adjusted survival curves, above a table of those at risk."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..estimators.effect import EffectEstimator
from ..study import options
from . import style

# More bands than this hide each other.
MOST_BANDS = 4


def _table(ax: Axes, times: np.ndarray, rows: list[tuple[str, str, np.ndarray]]) -> None:
    """Each of ``rows`` is a name, a colour and a count for each time."""
    font = style.font_size("small")

    def write(words: str, x: float, row: int, axis: str, shift: float = 0, **look: Any) -> None:
        offset = {"xytext": (shift, -44 - 1.35 * font * row), "textcoords": "offset points"}
        ax.annotate(words, (x, 0), xycoords=(axis, "axes fraction"), fontsize=font, va="top", **offset, **look)

    margin = -6 - max(style.width(f"{counts[0]:,}", font) for *_, counts in rows) / 2
    write("At risk", 0, 0, "axes fraction", margin, ha="right", fontweight="bold")
    for row, (name, colour, counts) in enumerate(rows, 1):
        label = style.wrapped(name, 0.4 * style.room(ax)[0], font, 1)
        write(label, 0, row, "axes fraction", margin, ha="right", color=colour)
        for time, count in zip(times, counts, strict=True):
            write(f"{count:,}", time, row, "data", ha="center")


def survival(model: EffectEstimator, by: Any = None, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Each arm's adjusted survival curve up to the horizon, with pointwise bands and the numbers at risk.

    The curves are Kaplan-Meier's, with the weights of ``average_effects`` over each row's chance of being followed.
    ``by`` gives them for each level of one covariate, as in ``subgroups``; more than four curves have no bands.
    """
    options.between("level", level, 0, 1)
    found = model.result_.survival(by, level)
    groups, arms = (list(dict.fromkeys(each)) for each in zip(*found.curves, strict=True))
    ax = style.axes(ax, found.name, "Share event-free, adjusted", (6.2, 4.1 + 0.2 * len(found.curves)))
    times = np.asarray(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(0, found.horizon))
    times = times[(times >= 0) & (times <= found.horizon * (1 + 1e-9))].clip(max=found.horizon)
    handles, rows, counts = {}, [], found.at_risk(times)
    for (group, arm), curve in found.curves.items():
        colour, name = style.colour(arms.index(arm)), str(arm) if by is None else f"{group}: {arm}"
        look = style.line(arms.index(arm) if by is None else groups.index(group)) | {"color": colour}
        handles[name] = ax.plot(curve["time"], curve["estimate"], drawstyle="steps-post", linewidth=1.6, **look)[0]
        if len(found.curves) <= MOST_BANDS:
            limits = curve["time"], curve["lower"], curve["upper"]
            ax.fill_between(*limits, step="post", color=colour, alpha=0.13, linewidth=0)
        rows.append((name, colour, counts[group, arm]))
    ax.set(xticks=times, xlim=(0, found.horizon), ylim=(0, 1.02))
    style.legend(ax, handles, "Arm" if by is None else f"{style.covariate(found.by)}: arm", 0.85 * style.room(ax)[0])
    _table(ax, times, rows)
    return ax
