"""What the figures share: colours, plain text, and estimates with their limits."""

import re
import textwrap
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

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
    return f"column {label}" if isinstance(label, int | np.integer) else str(label)


def font_size(relative: str | float = "medium") -> float:
    return FontProperties(size=relative).get_size_in_points()


def width(words: str, size: float, weight: str = "normal") -> float:
    """Of the longest line, in points. Hinting at a screen's resolution widens text a little."""
    font = FontProperties(size=size, weight=weight)
    return 1.06 * max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in words.split("\n"))


def wrapped(value: Any, room: float, size: float, lines: int = 3) -> str:
    """Plain text in at most so many lines of ``room`` points. What is left out is taken from the middle."""
    words = " ".join(str(value).split())
    if (needed := width(words, size)) <= room:
        return text(words)
    letters = max(int(0.92 * len(words) * room / needed), 4)
    for kept in range(min(len(words), letters * lines), 0, -1):
        short = words if kept == len(words) else f"{words[: kept // 2]}…{words[-(kept // 2) :]}"
        if len(broken := textwrap.wrap(short, letters, break_on_hyphens=False)) <= lines:
            break
    return text("\n".join(broken))


def _shared(tokens: list[list[str]]) -> int:
    """How many tokens all of these start with, less a word and a space that are kept for context."""
    return max(len(list(takewhile(lambda each: len(set(each)) == 1, zip(*tokens, strict=False)))) - 2, 0)


def names(labels: Any, room: float, size: float, lines: int) -> list[str]:
    """Each of these ``wrapped``. Where that would make some alike, they show the part in which they differ."""
    whole = pd.Series([str(label) for label in labels], dtype=object)
    short = whole.map(lambda label: wrapped(label, room, size, lines))
    for _, alike in whole.groupby(short.copy()):
        if alike.nunique() > 1:
            tokens = [re.findall(r"\d+|[^\W\d_]+|.", label) for label in alike]
            start = _shared(tokens)
            end = _shared([each[start:][::-1] for each in tokens])
            parts = ("…" * bool(start) + "".join(each[start : len(each) - end]) + "…" * bool(end) for each in tokens)
            short[alike.index] = [wrapped(part, room, size, lines) for part in parts]
    return short.tolist()


def room(ax: Axes) -> tuple[float, float]:
    """The width and height that these axes have now, in points."""
    return 72 * ax.bbox.width / ax.figure.dpi, 72 * ax.bbox.height / ax.figure.dpi


def axes(ax: Axes | None, x: str, y: str, size: tuple[float, float] = (5.5, 3.8)) -> Axes:
    """``x`` and ``y`` are plain text, and are wrapped to their sides' lengths."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    (across, up), font = room(ax), font_size(rcParams["axes.labelsize"])
    ax.set(xlabel=wrapped(x, 0.95 * across, font), ylabel=wrapped(y, 0.85 * up, font))
    return ax


def legend(ax: Axes, handles: dict[Any, Any], title: str | None = None, across: float | None = None) -> None:
    """Above the axes, where it covers no data, in as many columns as fit."""
    across, font = 0.95 * (across or room(ax)[0]), font_size("small")
    labels = names(handles, across - 4 * font, font, 2 if len(handles) <= 4 else 1)
    columns = int(across // (max(width(label, font) for label in labels) + 4 * font))
    ax.legend(
        list(handles.values()),
        labels,
        title=title and wrapped(title, across, font, 2),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=max(columns, 1),
        columnspacing=1.2,
        frameon=False,
        fontsize=font,
        title_fontsize=font,
    )


def one_legend(panels: Any) -> None:
    """Replace the panels' identical legends with one above the whole figure."""
    first, figure = panels[0].get_legend(), panels[0].figure
    labels = [each.get_text().replace("\n", " ").replace(r"\$", "$") for each in first.get_texts()]
    for panel in panels:
        panel.get_legend().remove()
    handles = dict(zip(labels, first.legend_handles, strict=True))
    legend(panels[0], handles, first.get_title().get_text(), 72 * figure.get_figwidth())
    shared = panels[0].get_legend()
    height = shared.get_window_extent().height / figure.bbox.height + 0.01
    shared.set_bbox_to_anchor((0.5, 1 - height - 0.01), figure.transFigure)
    shared.set_in_layout(False)
    figure.get_layout_engine().set(rect=(0, 0, 1, 1 - height))


def name_ticks(ax: Axes, places: Any, labels: list, size: float | None = None) -> None:
    """Name places on the x axis, whose limits are set: upright if the names fit, and otherwise turned and thinned."""
    font, places = size or font_size(rcParams["xtick.labelsize"]), np.asarray(places, float)
    points = places * room(ax)[0] / np.ptp(ax.get_xlim())
    each = 0.85 * np.diff(points).min(initial=room(ax)[0])
    words = [word for label in labels for word in str(label).split()]
    if all(width(word, font) <= each for word in words) and all(width(str(n), font) <= 2.5 * each for n in labels):
        ax.set_xticks(places, [wrapped(label, each, font, 4) for label in labels], fontsize=font)
        return
    shown, font = [0], min(font, font_size("small"))
    for at, point in enumerate(points):
        shown += [at] * int(point - points[shown[-1]] >= 1.15 * font)
    turned = names([labels[at] for at in shown], 0.45 * room(ax)[1], font, 1)
    # The turned names take room from the axes' height.
    ax.set_ylabel(
        wrapped(ax.get_ylabel().replace(r"\$", "$"), 0.6 * room(ax)[1], font_size(rcParams["axes.labelsize"]), 4)
    )
    ax.set_xticks(places[shown], turned, fontsize=font, rotation=90)


def heighten(figure: Any) -> None:
    """Give a figure of our own the room that turned names take."""
    if any(label.get_rotation() for ax in figure.axes for label in ax.get_xticklabels()):
        figure.set_figheight(1.35 * figure.get_figheight())


def name_rows(ax: Axes, labels: list) -> None:
    """Name the rows 0, 1, ... from the top down, in a font that fits."""
    font = min(font_size(rcParams["ytick.labelsize"]), room(ax)[1] / max(len(labels), 1) / 1.3)
    ax.set_yticks(range(len(labels)), names(labels, 0.6 * room(ax)[0], font, 1), fontsize=font)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)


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
