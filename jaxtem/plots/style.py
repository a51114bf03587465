"""What the figures share: colours, plain text, and estimates with their limits."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart. Dashes and markers repeat the distinction.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v")
GREY = "#8c8c8c"


def colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


def line(series: int) -> dict[str, Any]:
    return {"color": colour(series), "linestyle": _DASHES[series % len(_DASHES)]}


def point(series: int) -> dict[str, Any]:
    return {"color": colour(series), "marker": _MARKERS[series % len(_MARKERS)]}


def text(value: Any) -> str:
    """The user's text, kept from being read as mathematics."""
    return str(value).replace("$", r"\$")


def covariate(label: Any) -> str:
    return f"column {label}" if isinstance(label, int | np.integer) else text(label)


def axes(ax: Axes | None, x: str, y: str, size: tuple[float, float] = (5.5, 3.8)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(xlabel=x, ylabel=y)
    return ax


def legend(ax: Axes, handles: dict[Any, Any], title: str | None = None, **options: Any) -> None:
    """Above the axes, where it covers no data, unless ``options`` place it."""
    labels = [text(label) for label in handles]
    options = options or {
        "loc": "lower center",
        "bbox_to_anchor": (0.5, 1),
        "ncols": 3 if len("".join(labels)) < 45 else 2,
    }
    ax.legend(
        list(handles.values()), labels, title=title, frameon=False, fontsize="small", title_fontsize="small", **options
    )


def zero_line(ax: Axes) -> None:
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)


def band(ax: Axes, x: Any, frame: pd.DataFrame, series: int) -> Any:
    """``estimate`` as a line between ``lower`` and ``upper``."""
    ax.fill_between(x, frame["lower"], frame["upper"], color=colour(series), alpha=0.18, linewidth=0)
    return ax.plot(x, frame["estimate"], linewidth=1.8, **line(series))[0]


def whiskers(ax: Axes, x: Any, frame: pd.DataFrame, series: int) -> Any:
    """``estimate`` as points with bars from ``lower`` to ``upper``."""
    reach = np.array([frame["estimate"] - frame["lower"], frame["upper"] - frame["estimate"]]).clip(min=0)
    return ax.errorbar(x, frame["estimate"], reach, linestyle="none", capsize=3, markersize=5, **point(series))
