"""What a summary says of a study and of a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..recipes.nuisances import Nuisances
from ..study.arms import Arms
from ..study.messages import some
from ..study.new_rows import Frame
from .layout import Summary

MOST_ROWS = 10
_ESTIMATES = {
    "squared": "squared, which estimates the mean effect",
    "huber": "Huber, which estimates a shift in location: the mean effect if errors are symmetric or alike in all arms",
    "lad": "LAD, which estimates a shift in the median: the mean effect if errors are symmetric or alike in all arms",
}


@dataclass(frozen=True, eq=False)
class Facts:
    """What a summary says of the training data. It holds counts and ranges, and no row."""

    outcome: str
    method: str
    loss: str
    assignment: str
    counts: np.ndarray
    overlap: np.ndarray
    """(arm, 2): the least and the greatest propensity."""
    clusters: int
    clipped: int
    capped: int
    event: str | None = None
    """The label of y that counts as 1."""
    binary: bool = False


def describe(nuisances: Nuisances, method: str, loss: str) -> Facts:
    study, propensity = nuisances.study, nuisances.propensity
    return Facts(
        outcome=study.outcome,
        method=method,
        loss=loss,
        assignment=nuisances.assignment,
        counts=np.bincount(study.arm),
        overlap=np.column_stack([propensity.min(axis=0), propensity.max(axis=0)]),
        clusters=0 if study.clusters is None else int(study.clusters.max()) + 1,
        clipped=nuisances.clipped,
        capped=len(nuisances.capped),
        event=study.event,
        binary=study.binary,
    )


def study_sections(arms: Arms, maximize: bool, facts: Facts, capped: Any) -> dict[str, list]:
    order = arms.order
    ranges = [" to ".join(dict.fromkeys(f"{limit:.2f}" for limit in facts.overlap[code])) for code in order]
    table = pd.DataFrame(
        {"arm": [str(arms.labels[code]) for code in order], "rows": facts.counts[order], "propensity": ranges}
    )
    assignment = f"Assignment: {facts.assignment}." + f" {facts.clipped} rows were clipped." * bool(facts.clipped)
    outcome = [f"Loss: {_ESTIMATES[facts.loss]}. {'Larger' if maximize else 'Smaller'} is better."]
    if facts.event is not None:
        outcome.insert(0, f"The event is {facts.event!r}: effects are differences in its probability.")
    if facts.capped:
        where = "" if capped is None else f", in row{'s' * (facts.capped > 1)} {some(capped)}"
        outcome.append(
            f"Gross errors capped: {facts.capped}{where}. Check the data; the results describe the capped outcome."
        )
    return {"Arms": [table, assignment], "Outcome": outcome}


def model_summary(
    name: str, frame: Frame, facts: Facts, effects: pd.DataFrame, lines: list[str], modifiers: list[tuple], capped: Any
) -> Summary:
    clusters = f" in {facts.clusters:,} clusters" if facts.clusters else ""
    title = f"{name}: {facts.counts.sum():,} rows{clusters}, {len(frame.schema.labels):,} covariates"
    table = pd.DataFrame(
        [(str(c), round(s, 3), note) for c, s, note in modifiers], columns=["covariate", "share", "note"]
    )
    table = table if table["note"].any() else table.drop(columns="note")
    found: list = [f"Method: {facts.method}.", *lines, *([table[:MOST_ROWS]] if len(table) else [])]
    found += [f"{len(table) - MOST_ROWS} more are in importances_."] * (len(table) > MOST_ROWS)
    effects = effects.reset_index().astype({"arm": str, "versus": str})
    return Summary(
        title,
        study_sections(frame.arms, frame.maximize, facts, capped)
        | {"Average effects, with 95% intervals": [effects], "Modifiers": found},
    )
