"""Figures of the selector's penalised path."""

import numpy as np
from matplotlib.axes import Axes

from ..estimators.selector import ModifierSelector
from . import style

MOST_NAMED = 7


def _lambda_axes(ax: Axes | None, y: str, chosen: float | None) -> Axes:
    ax = style.axes(ax, "Penalty λ", y)
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    ax.xaxis.set_major_formatter("{x:g}")

    def between_decades(value: float, _: float) -> str:
        decades = abs(np.log10(np.divide(*ax.get_xlim())))
        return f"{value:g}" if f"{value:e}"[0] in "25" and style.room(ax)[0] > 130 * decades else ""

    ax.xaxis.set_minor_formatter(between_decades)
    if chosen is not None:
        ax.axvline(chosen, color="black", linestyle=":", linewidth=1)
    return ax


def path(model: ModifierSelector, *, ax: Axes | None = None) -> Axes:
    """Each covariate's size as the penalty falls. Selected ones are coloured; a dotted line marks a chosen λ."""
    norms, chosen = model.result_.path_norms()
    ax, handles = (
        _lambda_axes(ax, f"Size of the contribution to {model.result_.facts.outcome}", chosen),
        {},
    )
    named = [label for label in norms.iloc[-1].sort_values(ascending=False).index if label in model.selected_][
        :MOST_NAMED
    ]
    for label in norms.columns.difference(named, sort=False):
        ax.plot(norms.index, norms[label], color=style.GREY, linewidth=0.6, alpha=0.5)
    for series, label in enumerate(named):
        handles[style.covariate(label)] = ax.plot(norms.index, norms[label], linewidth=1.8, **style.line(series))[0]
    if handles:
        style.legend(ax, handles)
    return ax


def cross_validation(model: ModifierSelector, *, ax: Axes | None = None) -> Axes:
    """The held-out loss along the path, with one standard error, and the chosen λ."""
    table, chosen = model.path_, model.result_.path_norms()[1]
    if chosen is None:
        raise ValueError("Calibrated selection runs no cross-validation. Fit with selection='cv' or 'cv1se'.")
    ax, error, se = _lambda_axes(ax, f"Held-out {model.loss_} loss", chosen), table["cv_error"], table["cv_se"]
    handle = style.band(ax, table["lambda"], table.assign(estimate=error, lower=error - se, upper=error + se), 0)
    style.legend(ax, {"mean over folds ± 1 SE": handle, f"chosen: {len(model.selected_)} modifiers": ax.lines[0]})
    return ax
