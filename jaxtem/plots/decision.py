"""Figures of an evaluation."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from ..evaluation import Evaluation
from ..study import options
from . import style


def _by_arm(evaluation: Evaluation, frame: pd.DataFrame, arm: Any) -> dict[str, pd.DataFrame]:
    arms = evaluation.rate.index.tolist()
    if arm is not None:
        options.one_of("arm", arm, arms)
    labels = frame.index.get_level_values("arm")
    return {
        f"{each} vs {evaluation.reference}": frame[labels == each].droplevel("arm")
        for each in (arms if arm is None else [arm])
    }


def rate(evaluation: Evaluation, *, arm: Any = None, ax: Axes | None = None) -> Axes:
    """How much more than average the top-ranked rows benefit, on held-out rows. Its area is the RATE."""
    frames = _by_arm(evaluation, evaluation.rate_curve, arm)
    ax = style.axes(ax, "Top share of people, by predicted benefit", "Benefit above the average")
    handles = {
        label: style.band(ax, frame.index, frame, series) for series, (label, frame) in enumerate(frames.items())
    }
    ax.xaxis.set_major_formatter("{x:.0%}")
    style.zero_line(ax)
    style.legend(ax, handles)
    return ax


def calibration(evaluation: Evaluation, *, arm: Any = None, ax: Axes | None = None) -> Axes:
    """Observed against predicted effects in fifths of the held-out rows. A calibrated model lies on the diagonal."""
    frames, is_effect = _by_arm(evaluation, evaluation.calibration, arm), "predicted" in evaluation.calibration
    ax, handles = (
        style.axes(ax, "Predicted effect" if is_effect else "Fifth, from most benefit to least", "Observed effect"),
        {},
    )
    for series, (label, frame) in enumerate(frames.items()):
        x = frame["predicted"] if is_effect else frame.index
        handles[label] = style.whiskers(ax, x, frame.rename(columns={"observed": "estimate"}), series)
    if is_effect:
        limits = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
        ax.plot(limits, limits, color=style.GREY, linewidth=0.8, zorder=0)
        ax.set(xlim=limits, ylim=limits)
    else:
        ax.set_xticks(range(1, 6))
    style.legend(ax, handles)
    return ax
