"""The figure of a policy tree. It grows from left to right, so that eight leaves with long names fit a slide."""

from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import FancyBboxPatch

from ..estimators.tree import PolicyTree
from ..reports.rule import Branch
from . import style

# In units of the font's size: the widest text in a box, a line's height, and the space within and between boxes.
WIDEST, LINE, PADDING, GAP = 15.0, 1.25, 0.6, 2.2
MOST_LINES = 40


class _Box(NamedTuple):
    column: int
    middle: float
    words: str
    parent: "_Box | None"
    arm: Any = None


def _words(*parts: str) -> str:
    font = style.font_size()
    return "\n".join(style.wrapped(part, WIDEST * font, font, MOST_LINES) for part in parts)


def _height(words: str) -> float:
    return LINE * (words.count("\n") + 1) + 2 * PADDING


def _depth(branch: Branch) -> int:
    return max((1 + _depth(each) for each in branch.branches), default=0)


def _advice(leaf: Branch, total: int) -> str:
    return _words(f"Give {leaf.arm}", f"{leaf.n:,} rows ({leaf.n / total:.0%})")


def _span(branch: Branch, words: str, total: int) -> float:
    """The height of a branch's box with everything after it."""
    below = [_span(each, _words(f"{branch.covariate} {each.condition}"), total) for each in branch.branches]
    return max(_height(words) + PADDING, sum(below) or _height(_advice(branch, total)) + PADDING)


def _boxes(root: Branch) -> list[_Box]:
    boxes, last = [], _depth(root) + 1

    def place(branch: Branch, words: str, middle: float, parent: _Box | None) -> None:
        boxes.append(box := _Box(0 if parent is None else parent.column + 1, middle, words, parent))
        if not branch.branches:
            boxes.append(_Box(last, middle, _advice(branch, root.n), box, branch.arm))
        answers = [_words(f"{branch.covariate} {each.condition}") for each in branch.branches]
        spans = [_span(each, answer, root.n) for each, answer in zip(branch.branches, answers, strict=True)]
        for at, (each, answer) in enumerate(zip(branch.branches, answers, strict=True)):
            place(each, answer, middle - sum(spans) / 2 + sum(spans[:at]) + spans[at] / 2, box)

    place(root, "Everyone", 0, None)
    return boxes


def tree(model: PolicyTree, *, ax: Axes | None = None) -> Axes:
    """A ``PolicyTree``'s rule: follow the statements that are true of a person to the arm that they get."""
    if not isinstance(model, PolicyTree):
        raise TypeError(f"plots.tree draws a PolicyTree, not {type(model).__name__}.")
    boxes, font = _boxes(model.tree_), style.font_size()
    widths = [
        max(style.width(box.words, font) / font for box in boxes if box.column == column) + 2 * PADDING
        for column in range(max(box.column for box in boxes) + 1)
    ]
    starts = [sum(widths[:column]) + GAP * column + PADDING for column in range(len(widths))]
    across, half = starts[-1] + widths[-1] + PADDING, _span(model.tree_, "Everyone", model.tree_.n) / 2
    own_figure = ax is None
    ax = style.axes(ax, "", "", (across * font / 72 + 0.1, 2 * half * font / 72 + 0.1))
    ax.set(xlim=(0, across), ylim=(half, -half))
    ax.set_axis_off()
    if not own_figure:
        font = min(font, style.room(ax)[0] / across, style.room(ax)[1] / (2 * half))
    arms = sorted({box.arm for box in boxes} - {None}, key=str)
    for box in boxes:
        x, wide, high = starts[box.column], widths[box.column], _height(box.words)
        edge = style.GREY if box.arm is None else style.colour(arms.index(box.arm))
        look: dict[str, Any] = {"edgecolor": edge, "facecolor": "none" if box.arm is None else to_rgba(edge, 0.18)}
        ax.add_patch(FancyBboxPatch((x, box.middle - high / 2), wide, high, "round,pad=0,rounding_size=0.4", **look))
        ax.text(x + wide / 2, box.middle, box.words, ha="center", va="center", fontsize=font)
        if (parent := box.parent) is not None:
            path = [starts[parent.column] + widths[parent.column], x - GAP / 2, x - GAP / 2, x]
            ax.plot(path, [parent.middle, parent.middle, box.middle, box.middle], color=style.GREY, linewidth=1)
    return ax
