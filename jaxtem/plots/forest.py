"""The forest plot of a subgroup table, and the Love plot of balance."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from ..estimators.effect import EffectEstimator
from ..reports.summary import Facts
from ..study import options
from . import style

# In units of the font's size: a line's height, the gap between columns, the widest name, and the drawing's width.
LINE, GAP, WIDEST, DRAWING, FOOT = 1.3, 1.5, 19.0, 24.0, 9.5
# An interval this many times as wide as the typical one may end in an arrow, so as not to flatten the others.
MOST_REACH = 2
# The usual limit for a negligible standardised difference.
BALANCED = 0.1


class _Line(NamedTuple):
    """``cells`` are the text in each column. A heading has no ``row`` of the table."""

    cells: list[str]
    row: pd.Series | None = None
    bold: bool = False
    span: int = 1
    """The lines of the table that the first cell may run over."""

    @property
    def height(self) -> float:
        return LINE * (1 + max(cell.count("\n") for cell in self.cells[self.span > 1 :])) + 0.3


def _name(value: Any, share: float = 1.0, lines: int = 2) -> str:
    return style.wrapped(value, share * WIDEST * style.font_size("small"), style.font_size("small"), lines)


def _format(values: pd.Series) -> str:
    """One format for a whole column, with two or three digits for its typical value."""
    typical = abs(values[np.isfinite(values) & (values != 0)]).median()
    size = 0 if np.isnan(typical) else int(np.floor(np.log10(typical * 1.5)))
    return f",.{max(2 - max(size, 0), 1 - size, 0)}f" if -6 < size < 9 else ".2e"


def _p_value(p: float) -> str:
    return "" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def _measure(scale: str, facts: Facts) -> str:
    if scale == "odds":
        return "Odds ratio"
    if not facts.binary:
        return "Mean difference" if scale == "difference" else "Ratio of means"
    return f"{'Survival' if 'censored' in facts.tallies else 'Risk'} {scale}"


def _lines(overall: pd.DataFrame, table: pd.DataFrame, effect: str) -> list[_Line]:
    """The header, the overall effects, and each covariate's heading and levels."""
    several, has_events = len(overall) > 1, "events_arm" in table
    means, effects = _format(table["mean_versus"]), _format(table["upper"] - table["lower"])
    # A row of numbers alone would turn its counts and its arms into floats.
    overall, table = overall.astype(object), table.astype(object)

    font = style.font_size("small")
    named = dict(zip(overall["arm"], style.names(overall["arm"], WIDEST * font, font, 1), strict=True))

    def side(row: pd.Series, which: str) -> str:
        n = row[f"n_{which}"] - row.get(f"missing_{which}", 0)
        if has_events:
            return f"{row[f'events_{which}']:,}/{n:,}"
        return f"{row[f'mean_{which}']:{means}} ({n:,})".replace("-", "\u2212") if n else "(0)"

    def line(label: str, row: pd.Series, p: float = np.nan, bold: bool = False) -> _Line:
        result = "{:{form}} ({:{form}} to {:{form}})".format(*row[["estimate", "lower", "upper"]], form=effects)
        result = "not estimable" if np.isnan(row["estimate"]) else result.replace("-", "\u2212")
        arm = [named[row["arm"]]] * several
        return _Line([label, *arm, side(row, "arm"), side(row, "versus"), result, _p_value(p)], row, bold, len(overall))

    first, unit = overall.iloc[0], "\nevents/n" if has_events else "\nmean (n)"
    arms = [_name(each, 0.5, 4) + unit for each in ("That arm" if several else first["arm"], first["versus"])]
    lines = [_Line(["Subgroup", *["Arm"] * several, *arms, effect, "P for\ninteraction"], bold=True)]
    lines += [line("Overall" * (not at), overall.iloc[at], bold=True) for at in range(len(overall))]
    for _, rows in table.groupby(table.index.codes[0], sort=False):
        blank, p = [""] * (len(lines[0].cells) - 2), "" if several else _p_value(rows["p_interaction"].iloc[0])
        lines.append(_Line([_name(style.covariate(rows.index[0][0]), 0.9, 3), *blank, p], bold=True))
        levels = style.names(rows.index.get_level_values(1), WIDEST * font, font, 2 if len(overall) == 2 else 3)
        for at, (_, row) in enumerate(rows.iterrows()):
            label = "" if at % len(overall) else levels[at]
            lines.append(line(label, row, row["p_interaction"] if several and at < len(overall) else np.nan))
    return lines


def _limits(rows: pd.DataFrame, is_ratio: bool) -> np.ndarray:
    """The drawing's ends, on the scale on which it is linear. They include no effect."""
    values = rows[["estimate", "lower", "upper"]].dropna().to_numpy(float)
    if not len(values):
        return np.array([-1.0, 1.0])
    estimate, lower, upper = (np.log(values.clip(1e-30, 1e30)) if is_ratio else values).T
    reach = MOST_REACH * np.median(upper - lower) / 2
    low, high = min(np.maximum(lower, estimate - reach).min(), 0), max(np.minimum(upper, estimate + reach).max(), 0)
    return np.array([low, high]) + np.array([-0.05, 0.05]) * ((high - low) or 1)


def _ticks(low: float, high: float, is_ratio: bool) -> np.ndarray:
    if not is_ratio or high < 4 * low:
        ticks = np.array(MaxNLocator(5).tick_values(low, high))
        return ticks[(ticks >= low) & (ticks <= high)]
    decades = 10.0 ** np.arange(-30, 31)
    choices = [np.outer(decades, steps).ravel() for steps in ((1, 2, 5), (1, 3), (1,))] + [decades[::3], decades[::15]]
    return next(shown for ticks in choices if len(shown := ticks[(ticks >= low) & (ticks <= high)]) <= 7)


def _interval(ax: Axes, line: _Line, y: float, ends: np.ndarray, series: int, size: float) -> None:
    assert line.row is not None
    limits, colour = line.row[["lower", "upper"]].to_numpy(float), style.colour(series)
    ax.plot(limits.clip(*ends), [y, y], color=colour, linewidth=1.2)
    for beyond, end, arrow in zip((limits[0] < ends[0], limits[1] > ends[1]), ends, "<>", strict=True):
        if beyond:
            ax.plot(end, y, color=colour, marker=arrow, markersize=4)
    ax.plot(line.row["estimate"], y, color=colour, marker="D" if line.bold else "s", markersize=size)


def subgroups(
    model: EffectEstimator,
    by: Any,
    versus: Any = None,
    scale: str = "difference",
    *,
    arm: Any = None,
    level: float = 0.95,
    shrunk: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The forest plot of ``model.subgroups(by, versus, scale)``, with its counts, estimates and interaction tests.

    ``arm`` shows one arm of several. A square's area follows its subgroup's size, and a ring marks the shrunken
    estimate. The figure is sized to its rows; on your own ``ax`` the text is scaled to fit.
    """
    table, overall = (model.subgroups(each, versus, scale, level) for each in (by, None))
    average = model.average_effects(versus=versus, level=level, scale=scale)
    overall = overall.assign(**{name: average[name].to_numpy() for name in ("estimate", "lower", "upper")})
    if arm is not None:
        options.one_of("arm", arm, overall["arm"].tolist())
        table, overall = table[table["arm"] == arm], overall[overall["arm"] == arm]
    is_ratio, arms, font = scale != "difference", overall["arm"].tolist(), style.font_size("small")
    kind = _measure(scale, model.result_.facts)
    lines = _lines(overall, table, f"{kind}\n({100 * level:g}% CI)")

    widths = [
        max(style.width(line.cells[at], font, "bold" if line.bold else "normal") for line in lines) / font + GAP
        for at in range(len(lines[0].cells))
    ]
    widths[0] += 1
    edges = np.cumsum([0, *widths[:-2], DRAWING + GAP, *widths[-2:]])
    tops = np.cumsum([0, *(line.height for line in lines)])
    across, down, own_figure = edges[-1], tops[-1] + FOOT, ax is None
    ax = style.axes(ax, "", "", (across * font / 72 + 0.1, down * font / 72 + 0.1))
    shrink = 1 if own_figure else min(1, style.room(ax)[0] / (across * font), style.room(ax)[1] / (down * font))

    # The axes hold the whole table, and the scale is drawn under one of its columns.
    ends, start, back = (
        _limits(pd.concat([overall, table]), is_ratio),
        edges[-4] + GAP,
        np.exp if is_ratio else np.array,
    )
    ax.set_xscale("log" if is_ratio else "linear")
    ax.set(xlim=back(ends[0] + np.ptp(ends) * (np.array([0, across]) - start) / DRAWING), ylim=(down, 0), yticks=[])
    ends, null, place = back(ends), float(is_ratio), ax.get_yaxis_transform()
    ticks = _ticks(ends[0], ends[1], is_ratio)
    ax.set_xticks(ticks, [f"{tick:g}".replace("-", "\u2212") for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.tick_params(axis="x", length=3 * shrink, pad=3 * shrink, labelsize=font * shrink)
    ax.spines["left"].set_visible(False)
    ax.spines["bottom"].set(bounds=tuple(ends), position=("data", tops[-1] + 0.3))
    ax.plot([null, null], [tops[1], tops[-1] + 0.3], color=style.GREY, linewidth=0.8, zorder=0)
    ax.plot([0, 1], [tops[1]] * 2, color="black", linewidth=0.8, transform=place)

    def write(x: float, y: float, words: str, va: str = "center", **look: Any) -> None:
        if words:
            ax.text(x / across, y, words, transform=place, fontsize=font * shrink, va=va, **look)

    rights = np.delete(edges[1:], -3)
    for line, y in zip(lines, (tops[:-1] + tops[1:]) / 2, strict=True):
        for at, cell in enumerate(line.cells):
            is_name = at < len(line.cells) - 4
            x = edges[at] + (not at and not line.bold) if is_name else rights[at]
            drop = 0.6 * cell.count("\n") * (line.span > 1)
            write(x, y + drop, cell, ha="left" if is_name else "right", weight="bold" if line.bold else "normal")
        if line.row is not None and np.isfinite(line.row["estimate"]):
            series, share = arms.index(line.row["arm"]), line.row["n"] / overall["n"].iloc[0]
            _interval(ax, line, y, ends, series, shrink * max(7 * share**0.5, 2.5))
            if shrunk and not line.bold:
                ax.plot(line.row["shrunk"], y, "ko", markersize=4 * shrink, fillstyle="none", markeredgewidth=0.7)

    named = "that arm" if len(arms) > 1 else arms[0]
    better = [overall["versus"].iloc[0], named][:: 1 if model.result_.frame.maximize else -1]
    notes = f"{kind} for {model.result_.facts.outcome}." + " Rings are shrunken estimates." * shrunk
    notes += " Counts leave out missing outcomes; estimates allow for them." * ("missing_arm" in table)
    write(start, tops[-1] + 2.4, _name(f"← Favours {better[0]}", 0.6, 3), ha="left", va="top")
    write(start + DRAWING, tops[-1] + 2.4, _name(f"Favours {better[1]} →", 0.6, 3), ha="right", va="top")
    write(0, down - 0.1, style.wrapped(notes, across * font, font, 2), ha="left", va="bottom")
    return ax


def balance(model: EffectEstimator, target: str = "all", *, top: int = 30, ax: Axes | None = None) -> Axes:
    """The Love plot of ``model.balance(target)``: the ``top`` standardised differences, before and after weighting."""
    options.whole("top", top, 1)
    table = model.balance(target=target)
    table = table.iloc[np.argsort(-table.max(axis=1).to_numpy(), kind="stable")[:top]]
    table = table.sort_values("before", ascending=False, kind="stable")
    ax = style.axes(ax, "Largest standardised difference between arms", "", (6.5, 1.5 + 0.22 * max(len(table), 4)))
    style.name_rows(ax, [style.covariate(label) for label in table.index])
    rows = np.arange(len(table))
    ax.hlines(rows, table["before"], table["after"], color=style.GREY, linewidth=0.6, zorder=0)
    handles = {
        f"{when.capitalize()} weighting": ax.plot(table[when], rows, linestyle="none", clip_on=False, **look)[0]
        for when, look in (("before", style.point(1) | {"fillstyle": "none"}), ("after", style.point(0)))
    }
    ax.axvline(BALANCED, color=style.GREY, linestyle="--", linewidth=0.8, zorder=0)
    ax.set_xlim(left=0)
    style.legend(ax, handles)
    return ax
