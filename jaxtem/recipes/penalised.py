"""The selector's penalised path: its table, the paper's cross-validated choice, and that fit's curves."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..blocks import path, solving
from ..blocks.candidates import WIDEST, Candidates
from ..blocks.path import Path, PathOptions, Weightings
from ..blocks.tiles import pooling
from ..kernels.losses import LOSSES
from ..kernels.path import Stop
from ..learners.bases import candidate_basis
from ..learners.curves import Curves
from ..study.covariates import Table
from ..task import Task

# The path's plot shows this many of the covariates that enter first.
MOST_TRACES = 200


@dataclass(frozen=True, eq=False)
class PathRecord:
    """A path in the user's units. ``norms`` is (lambda, traced covariate); ``chosen`` is a row, if one was."""

    table: dict[str, np.ndarray]
    traced: np.ndarray
    norms: np.ndarray
    chosen: int | None


class Choice(NamedTuple):
    """The fit at one lambda, on the task's scale."""

    active: np.ndarray
    average: np.ndarray
    coef: np.ndarray
    """(active covariate, basis * contrast)."""


def stopping(early_stop: bool) -> Stop:
    """When a cross-validated path ends."""
    return Stop(path.PATIENCE) if early_stop else Stop()


def _record(groups: np.ndarray, found: Path, task: Task, scale: float, tol: float, chosen: int | None) -> PathRecord:
    unit, is_in = np.float64(scale) ** LOSSES[task.loss].degree, found.norms > 0
    table = {
        "lambda": found.lambdas * unit / scale,
        "n_selected": is_in.sum(axis=1),
        "objective": found.objective * unit,
        "converged": found.gap <= tol,
    }
    if chosen is not None:
        error, se = path.cv_error(found)
        table |= {"cv_error": error * unit, "cv_se": se * unit}
    entering = np.flatnonzero(is_in.any(axis=0))
    traced = entering[np.argsort(is_in[:, entering].argmax(axis=0), kind="stable")[:MOST_TRACES]]
    return PathRecord(table, groups[traced], found.norms[:, traced] * np.float64(scale), chosen)


def cross_validate(
    candidates: Candidates,
    task: Task,
    options: PathOptions,
    keep: np.ndarray,
    scale: float,
    *,
    one_se: bool,
    early_stop: bool,
) -> tuple[Choice, PathRecord]:
    """The fit at the lambda of least held-out loss or, with ``one_se``, at the largest within a standard error."""
    lanes, stop = Weightings.folds(task), stopping(early_stop)
    groups, found = solving.over_covariates(candidates, task, options, scale, keep, lanes, stop)
    chosen = int(path.choose(found, one_se))
    active = found.norms[chosen] > 0
    choice = Choice(groups[active], found.average[chosen], found.coef[chosen, active])
    return choice, _record(groups, found, task, scale, options.tol, chosen)


def trace(
    candidates: Candidates, task: Task, options: PathOptions, keep: np.ndarray, scale: float, *, until: float
) -> PathRecord:
    """The path of the full fit alone, until more than ``until`` covariates are in."""
    alone = Weightings.beside_full_fit(np.zeros((0, len(task.target)), bool))
    groups, found = solving.over_covariates(candidates, task, options, scale, keep, alone, Stop(most_active=until))
    return _record(groups, found, task, scale, options.tol, None)


def picks_on_halves(
    candidates: Candidates,
    task: Task,
    options: PathOptions,
    keep: np.ndarray,
    scale: float,
    level: float,
    halves: np.ndarray,
) -> np.ndarray:
    """The covariates that each half-sample lane selects, pooled. Half the rows need ``sqrt(2)`` times the lambda."""
    options, lanes = (
        replace(options, lambdas=np.sqrt(2) * level * np.geomspace(4, 1, 8)),
        Weightings.beside_full_fit(halves),
    )
    groups, found = solving.over_covariates(candidates, task, options, scale, keep, lanes, Stop())
    return groups.repeat(found.picks[-1])


def curves(choice: Choice, columns: np.ndarray, table: Table, task: Task, df: int) -> Curves:
    """The penalised fit as curves of ``columns``, the table's covariates."""
    m, raw = task.multipliers.shape[1], dict(zip(choice.active, choice.coef, strict=True))
    coef = [
        raw.get(column, np.zeros(m)).reshape(-1, m)[: levels - 1 if levels else df + 1]
        for column, levels in zip(columns, table.levels, strict=True)
    ]
    bases = [
        candidate_basis(x, pooling(x, levels, WIDEST // m) if levels else np.zeros(0), task.weights, df, len(block))
        for x, levels, block in zip(table.values.T, table.levels, coef, strict=True)
    ]
    return Curves(np.arange(len(columns)), bases, np.vstack([choice.average, *coef]).astype(np.float64))
