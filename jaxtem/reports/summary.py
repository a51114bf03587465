"""What a summary says of a study and of a model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..recipes.balancing import TARGETS
from ..recipes.nuisances import Nuisances
from ..study.arms import Arms
from ..study.messages import some
from ..study.new_rows import Frame
from .layout import Summary

MOST_ROWS = 10
# A summary opens with the lack of overlap if it concerns this share of the rows.
POOR_OVERLAP = 0.01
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
    """How many outcomes a model of format 1 pulled in."""
    event: str | None = None
    """The label of y that counts as 1."""
    binary: bool = False
    aside: int = 0
    """How many isolated outcomes the curves leave out."""
    lacking: np.ndarray | None = None
    """For each arm, the rows whose like all but never have it. Last come the rows that lack any arm."""
    tallies: dict[str, np.ndarray] = field(default_factory=dict)
    """Each arm's rows of some kinds, such as events or missing outcomes."""
    notes: list[str] = field(default_factory=list)
    """What is estimated and assumed of an outcome that was not seen whole."""

    @property
    def overlaps_poorly(self) -> bool:
        return self.lacking is not None and self.lacking[-1] >= POOR_OVERLAP * self.counts.sum()


def describe(nuisances: Nuisances, method: str, loss: str) -> Facts:
    study, propensity, lacking = nuisances.study, nuisances.propensity, nuisances.lacking
    return Facts(
        outcome=study.outcome.name,
        method=method,
        loss=loss,
        assignment=nuisances.assignment,
        counts=np.bincount(study.arm),
        overlap=np.column_stack([propensity.min(axis=0), propensity.max(axis=0)]),
        clusters=0 if study.clusters is None else int(study.clusters.max()) + 1,
        clipped=int((lacking & (propensity > 0)).any(axis=1).sum()),
        capped=0,
        event=study.outcome.event,
        binary=study.binary,
        aside=len(nuisances.aside),
        lacking=np.append(lacking.sum(axis=0), lacking.any(axis=1).sum()),
        tallies={name: np.bincount(study.arm, rows).astype(int) for name, rows in study.outcome.tallies().items()},
        notes=study.outcome.notes(),
    )


def study_sections(arms: Arms, maximize: bool, facts: Facts, aside: Any) -> dict[str, list]:
    order = arms.order
    ranges = [" to ".join(dict.fromkeys(f"{limit:.2f}" for limit in facts.overlap[code])) for code in order]
    counts = {name: each[order] for name, each in ({"rows": facts.counts} | facts.tallies).items()}
    table = pd.DataFrame({"arm": [str(arms.labels[code]) for code in order], **counts, "propensity": ranges})
    assignment = f"Assignment: {facts.assignment}." + f" {facts.clipped} rows were clipped." * bool(facts.clipped)
    outcome = [*facts.notes, f"Loss: {_ESTIMATES[facts.loss]}. {'Larger' if maximize else 'Smaller'} is better."]
    if facts.event is not None:
        outcome.insert(0, f"The event is {facts.event!r}: effects are differences in its probability.")
    if facts.capped:
        outcome.append(f"Gross errors capped: {facts.capped}. Check the data; the results describe the capped outcome.")
    if facts.aside:
        where = "" if aside is None else f", in row{'s' * (facts.aside > 1)} {some(aside)}"
        outcome.append(
            f"Isolated outcomes: {facts.aside}{where}. Check the data. Individual effects are fitted without them, "
            "while averages include them."
        )
    sections = {"Arms": [table, assignment], "Outcome": outcome}
    return {"Lack of overlap": [_overlap_text(arms, facts)]} | sections if facts.overlaps_poorly else sections


def _overlap_text(arms: Arms, facts: Facts) -> str:
    assert facts.lacking is not None
    rare = [f"{arms.labels[code]!r} ({facts.lacking[code]:,} rows)" for code in arms.order if facts.lacking[code]]
    return (
        f"The arms overlap poorly. For {facts.lacking[-1]:,} of {facts.counts.sum():,} rows, similar rows almost never "
        f"have arm {' or '.join(rare)}. An average over all rows is therefore an extrapolation by the outcome model."
    )


def _effects_table(effects: pd.DataFrame) -> pd.DataFrame:
    return effects.reset_index().astype({"arm": str, "versus": str})


def model_summary(
    name: str,
    frame: Frame,
    facts: Facts,
    effects: dict[str, pd.DataFrame],
    lines: list[str],
    modifiers: list[tuple],
    aside: Any,
) -> Summary:
    """``effects`` are by target, and perhaps also ``"without"`` the isolated outcomes."""
    clusters = f" in {facts.clusters:,} clusters" if facts.clusters else ""
    title = f"{name}: {facts.counts.sum():,} rows{clusters}, {len(frame.schema.labels):,} covariates"
    table = pd.DataFrame(
        [(str(c), round(s, 3), note) for c, s, note in modifiers], columns=["covariate", "share", "note"]
    )
    table = table if table["note"].any() else table.drop(columns="note")
    found: list = [f"Method: {facts.method}.", *lines, *([table[:MOST_ROWS]] if len(table) else [])]
    found += [f"{len(table) - MOST_ROWS} more are in importances_."] * (len(table) > MOST_ROWS)
    sections, averages = study_sections(frame.arms, frame.maximize, facts, aside), [_effects_table(effects["all"])]
    if facts.overlaps_poorly:
        by_target = pd.concat({target: effects[target] for target in TARGETS}, names=["target"])
        sections["Lack of overlap"] += [
            "The effects on the treated, and where the arms overlap, need less of it:",
            _effects_table(by_target),
        ]
    if facts.aside:
        averages += ["Without the isolated outcomes:", _effects_table(effects["without"])]
    return Summary(title, sections | {"Average effects, with 95% intervals": averages, "Modifiers": found})
