"""The selector's penalised path: its table, the paper's cross-validated choice, and that fit's curves."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..blocks import path
from ..blocks.candidates import Candidates
from ..blocks.dictionary import dictionary
from ..kernels.losses import LOSSES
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


def in_task_units(options: path.PathOptions, task: Task, scale: float) -> path.PathOptions:
    if np.ndim(options.lambdas) == 0:
        return options
    return replace(options, lambdas=options.lambdas / scale ** (LOSSES[task.loss].degree - 1))


def _record(steps: list[path.Step], task: Task, scale: float, tol: float, chosen: int | None) -> PathRecord:
    unit = scale ** LOSSES[task.loss].degree
    table = {
        "lambda": np.array([step.level for step in steps]) * unit / scale,
        "n_selected": np.array([len(step.active) for step in steps]),
        "objective": np.array([step.objective for step in steps]) * unit,
        "converged": np.array([step.gap <= tol for step in steps]),
    }
    if chosen is not None:
        error, se = path.cv_error(steps)
        table |= {"cv_error": error * unit, "cv_se": se * unit}
    traced = pd.Index(pd.unique(np.concatenate([step.active for step in steps]))[:MOST_TRACES])
    norms = np.zeros((len(steps), len(traced) + 1))
    for row, step in zip(norms, steps, strict=True):
        row[traced.get_indexer(step.active)] = np.linalg.norm(step.coef, axis=1) * scale
    return PathRecord(table, traced.to_numpy(), norms[:, :-1], chosen)


def cross_validate(
    candidates: Candidates,
    task: Task,
    options: path.PathOptions,
    keep: np.ndarray,
    scale: float,
    *,
    one_se: bool,
    early_stop: bool,
) -> tuple[path.Step, PathRecord]:
    solver = path.cross_validated(dictionary(candidates, task), task, options, keep)
    steps = solver.walk(path.past_best if early_stop else None)
    error, se = path.cv_error(steps)
    best = int(error.argmin())
    chosen = int(np.argmax(error <= error[best] + se[best])) if one_se else best
    return steps[chosen], _record(steps, task, scale, options.tol, chosen)


def trace(
    candidates: Candidates, task: Task, options: path.PathOptions, keep: np.ndarray, scale: float, *, until: float
) -> PathRecord:
    """The path of the full fit alone, until more than ``until`` covariates are in."""
    solver = path.Path(dictionary(candidates, task), task, options, keep, np.zeros((0, len(task.target))))
    return _record(solver.walk(lambda steps: len(steps[-1].active) > until), task, scale, options.tol, None)


def picks_on_halves(
    candidates: Candidates, task: Task, options: path.PathOptions, keep: np.ndarray, level: float, halves: np.ndarray
) -> np.ndarray:
    """The covariates that each half-sample lane selects, pooled. Half the rows need ``sqrt(2)`` times the lambda."""
    options = replace(options, lambdas=np.sqrt(2) * level * np.geomspace(4, 1, 8))
    return path.Path(dictionary(candidates, task), task, options, keep, task.weights * halves).walk()[-1].picks


def curves(step: path.Step, columns: np.ndarray, table: Table, task: Task, df: int) -> Curves:
    """The penalised fit as curves of ``columns``, the table's covariates."""
    m, raw = task.multipliers.shape[1], dict(zip(step.active, step.raw_coef(), strict=True))
    coef = [raw.get(column, np.zeros(m)).reshape(-1, m) for column in columns]
    bases = [
        candidate_basis(x, levels, task.weights, df, len(block))
        for x, levels, block in zip(table.values.T, table.levels, coef, strict=True)
    ]
    return Curves(np.arange(len(columns)), bases, np.vstack([step.average, *coef]).astype(np.float64))
