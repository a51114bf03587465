"""A policy tree in the user's own names and units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..recipes.policy_tree import Node
from ..recipes.splits import Split
from ..study.covariates import Table
from ..study.new_rows import Frame
from .layout import Summary, number
from .summary import Facts


@dataclass(frozen=True, eq=False)
class Tree:
    """A fitted tree. ``facts`` describes its study, and is None if the user gave the scores."""

    root: Node
    costs: np.ndarray
    two_values: dict[int, list[float]]
    """Of each numeric column that takes only two, which read better as "is 1" than as "> 0"."""
    gaps: list[int]
    """The numeric columns that had missing values."""
    facts: Facts | None

    @classmethod
    def of(cls, root: Node, costs: np.ndarray, table: Table, facts: Facts | None) -> "Tree":
        seen = {int(column): np.unique(table.values[:, column]) for column in root.columns if not table.levels[column]}
        known = {column: values[~np.isnan(values)] for column, values in seen.items()}
        pairs = {column: values.tolist() for column, values in known.items() if len(values) == 2}
        return cls(root, costs, pairs, [column for column in seen if len(known[column]) < len(seen[column])], facts)


@dataclass(frozen=True)
class Branch:
    """A node of the rule, in words.

    Attributes
    ----------
    condition : what leads here from the node above. It is empty at the root.
    rule : everything that leads here from the root.
    n : the training rows that meet it.
    arm : the best single arm for them, which at a leaf is the recommendation.
    covariate, branches : what is asked next, and the two answers. A leaf has neither.
    """

    condition: str
    rule: str
    n: int
    arm: Any
    covariate: str | None
    branches: tuple["Branch", ...]

    @property
    def leaves(self) -> list["Branch"]:
        """The ends of the rule, from left to right."""
        return [leaf for branch in self.branches for leaf in branch.leaves] or [self]


def _figure(value: float) -> str:
    """Every digit, since the cut is already as short as it can be."""
    return repr(float(value)).removesuffix(".0")


def _either(words: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _name(frame: Frame, column: int) -> str:
    label = frame.schema.label(column)
    return str(label) if frame.schema.named else f"column {label}"


def _answer(tree: Tree, frame: Frame, steps: list[tuple[Split, bool]]) -> str:
    """What is true of one covariate after these sides of its splits, as words to follow its name."""
    column = steps[0][0].column

    def allowed(values: Any) -> np.ndarray:
        return np.all([split.goes_left(np.asarray(values, float)) == left for split, left in steps], axis=0)

    if levels := frame.schema.levels.get(column):
        codes = np.array(frame.schema.in_order(column))
        return "is " + _either(["missing" if levels[at] is None else str(levels[at]) for at in codes[allowed(codes)]])
    low = max((split.cut for split, left in steps if not left), default=-np.inf)
    high = min((split.cut for split, left in steps if left), default=np.inf)
    if low >= high:
        return "is missing"
    if np.isinf(low) and np.isinf(high):
        return "is not missing"
    if pair := tree.two_values.get(column):
        known = f"is {_figure(pair[int(allowed(pair).argmax())])}"
    else:
        known = " and ".join(f"{sign} {_figure(cut)}" for sign, cut in ((">", low), ("<=", high)) if np.isfinite(cut))
    return known + " (or missing)" * bool(column in tree.gaps and allowed([np.nan])[0])


def in_words(tree: Tree, frame: Frame) -> Branch:
    """The root of the rule."""

    def branch(node: Node, path: list[tuple[Split, bool]]) -> Branch:
        answers = {
            column: _answer(tree, frame, [step for step in path if step[0].column == column])
            for column in dict.fromkeys(split.column for split, _ in path)
        }
        rule = " and ".join(f"{_name(frame, column)} {answer}" for column, answer in answers.items())
        condition, arm = answers[path[-1][0].column] if path else "", frame.arms.labels[node.arm]
        if (split := node.split) is None:
            return Branch(condition, rule or "everyone", node.size, arm, None, ())
        below = tuple(branch(each, [*path, (split, not side)]) for side, each in enumerate(node.branches))
        return Branch(condition, rule or "everyone", node.size, arm, _name(frame, split.column), below)

    return branch(tree.root, [])


def leaf_table(tree: Tree, frame: Frame) -> pd.DataFrame:
    """A row for each leaf: its rule, arm and size, and its mean score under every arm."""
    leaves = in_words(tree, frame).leaves
    table = pd.DataFrame([(leaf.rule, leaf.arm, leaf.n) for leaf in leaves], columns=["rule", "arm", "n"])
    means = np.array([leaf.means for leaf in tree.root.leaves])
    table = table.assign(**{f"mean {frame.arms.labels[code]}": means[:, code] for code in frame.arms.order})
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="leaf"))


def cost_line(costs: np.ndarray, labels: list) -> list[str]:
    """A sentence on the costs, if there are any."""
    paid = [f"{number(cost)} for {label}" for label, cost in zip(labels, costs, strict=True) if cost]
    return [f"Costs, in the outcome's units: {', '.join(paid)}."] * bool(paid)


def tree_summary(tree: Tree, frame: Frame) -> Summary:
    table = leaf_table(tree, frame)
    lines: list = [
        f"{at}. If {leaf.rule}, give {leaf.arm}." for at, leaf in zip(table.index, table.itertuples(), strict=True)
    ]
    if len(table) == 1:
        lines = [f"Give everyone {table['arm'].iloc[0]}: no split does better."]
    what = "score" if tree.facts is None else tree.facts.outcome
    basis = "the given scores" if tree.facts is None else f"cross-fitted AIPW scores, with {tree.facts.assignment}"
    notes = [
        f"Fitted to {basis}. {'Larger' if frame.maximize else 'Smaller'} is better.",
        *cost_line(tree.costs, frame.arms.labels),
        "These are the rows that chose the rule, so they flatter it. evaluate judges it on held-out rows.",
    ]
    return Summary(
        f"PolicyTree: {tree.root.size:,} rows, {len(frame.schema.labels):,} covariates",
        {
            "Rule": lines,
            f"Mean {what} in each leaf under each arm, before costs": [
                table.drop(columns="rule").reset_index().astype({"arm": str})
            ],
            "Notes": notes,
        },
    )
