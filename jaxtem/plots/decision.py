"""Figures of an evaluation."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from ..evaluation import Evaluation
from ..study import options
from . import style


def _by_arm(evaluation: Evaluation, frame: pd.DataFrame, arm: Any) -> dict[Any, pd.DataFrame]:
    arms = evaluation.rate.index.tolist()
    if arm is not None:
        options.one_of("arm", arm, arms)
    labels = frame.index.get_level_values("arm")
    return {each: frame[labels == each].droplevel("arm") for each in (arms if arm is None else [arm])}


def rate(evaluation: Evaluation, *, arm: Any = None, ax: Axes | None = None) -> Axes:
    """How much more than average the top-ranked rows benefit, on held-out rows. Its area is the RATE."""
    frames = _by_arm(evaluation, evaluation.rate_curve, arm)
    ax = style.axes(ax, "Top share of people, by predicted benefit", "Benefit above the average")
    handles = {
        label: style.band(ax, frame.index, frame, series) for series, (label, frame) in enumerate(frames.items())
    }
    ax.xaxis.set_major_formatter("{x:.0%}")
    style.zero_line(ax)
    style.legend(ax, handles, f"Against {evaluation.reference}")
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
    style.legend(ax, handles, f"Against {evaluation.reference}")
    return ax


def qini(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The rule's gain over the reference arm at each budget, beside that of spending the budget at random."""
    curve = evaluation.qini
    ax = style.axes(
        ax, f"Budget: the share who may leave {evaluation.reference}", f"Net gain in {evaluation.outcome} for each row"
    )
    handles = {
        f"By the rule, with a {100 * evaluation.level:g}% interval": style.band(ax, curve.index, curve, 0),
        "At random": ax.plot(curve.index, curve["random"], color=style.GREY, linestyle="--", linewidth=1.4)[0],
    }
    if (budget := evaluation.budget) is not None:
        marks = ax.plot(budget, curve.loc[budget, "estimate"], linestyle="none", clip_on=False, **style.point(1))
        handles[f"Budget of {100 * budget:g}%"] = marks[0]
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter("{x:.0%}")
    style.zero_line(ax)
    style.legend(ax, handles)
    return ax
