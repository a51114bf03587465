"""The score test of a task, one covariate at a time: for the screen, for kept modifiers and for any given basis."""

from typing import Any

import jax
import numpy as np

from ..blocks.candidates import Candidates
from ..blocks.search import Evidence
from ..kernels import scores
from ..kernels.arrays import Array, namespace
from ..kernels.basis import interact, orthonormal_blocks
from ..kernels.projection import REWEIGHTINGS, Problem, project
from ..task import Task


def as_problem(task: Task, *beside: Any) -> Problem:
    """A task as the tests' kernels take it: in single precision, and in JAX arrays if it or ``beside`` has any."""
    xp = namespace(task, beside)
    target, multipliers, weights, correlation = (
        xp.asarray(each, xp.float32)
        for each in (task.target, task.multipliers.T.copy(), task.weights / task.weights.sum(), task.design.correlation)
    )
    steps = xp.where(task.robust, REWEIGHTINGS[task.loss], 0).astype(xp.int32)
    design = jax.tree.map(xp.asarray, task.design._replace(correlation=correlation))
    return Problem(target, multipliers, weights, design, xp.asarray(task.threshold), steps)


def screened(basis: Array, task: Task, keep: Array) -> tuple[Array, Array]:
    """The screen as a pure function: each covariate's chi-square statistic and its degrees of freedom.

    ``basis`` is (covariate, width, row). The covariates at the positions ``keep`` are in the null model.
    """
    problem = as_problem(task, basis, keep)
    basis = namespace(problem).asarray(basis)
    kept = basis[:0, 0]
    if len(keep):
        kept = orthonormal_blocks(basis[keep], problem.multipliers, problem.weights)[0].reshape(-1, basis.shape[2])
    return scores.marginal(basis, scores.null(problem, project(problem, kept)))


def _stacked(candidates: Candidates, columns: Any, multipliers: np.ndarray, task: Task) -> np.ndarray:
    blocks = candidates.blocks(columns, multipliers, task.weights).values()
    return np.vstack([np.zeros((0, candidates.n), np.float32), *(block.values for block in blocks)])


def screen_tiles(candidates: Candidates, task: Task, keep: np.ndarray) -> Evidence:
    """What ``screened`` gives, in one pass over the tiles of a table of any width."""
    problem = as_problem(task)
    null = scores.null(problem, project(problem, _stacked(candidates, keep, task.multipliers, task)))
    padded = candidates.padded_problem(null.problem), candidates.padded(null.onto), candidates.padded(null.errors)
    results = candidates.sweep(scores.marginal, scores.Null(*padded, *null[3:]), label="Screening", tested=True)
    statistic = candidates.collect(results, 0)
    statistic[keep] = 0
    return Evidence(statistic, candidates.collect(results, 1))


def wald_p_value(task: Task, basis: np.ndarray, given: np.ndarray) -> float:
    """Whether the effect varies with the columns of ``basis`` (column, row), beside their own main effects.

    ``given`` (column, row) are further terms of the model. This is the interaction test of a regression, by the
    larger of its model-based and its sandwich p-value.
    """
    problem, basis = as_problem(task), np.asarray(basis, np.float32)
    basis = basis - (basis @ problem.weights)[:, None]
    given = np.vstack([given, basis], dtype=np.float32)
    with_basis = np.vstack([given, interact(basis[None], problem.multipliers)[0]])
    null = scores.null(problem, project(problem, given), project(problem, with_basis))
    return float(Evidence(*scores.marginal(basis[None], null)).p_values[0])


def p_values_given_the_rest(candidates: Candidates, task: Task, tested: Any, model: np.ndarray) -> dict[int, float]:
    """For each ``tested`` covariate, ``wald_p_value`` given the main effects and interactions of the ``model``."""
    if not len(tested):
        return {}
    plain = candidates.blocks(np.union1d(tested, model), np.ones((candidates.n, 1)), task.weights)
    multipliers = np.vstack([np.ones(candidates.n), task.multipliers.T], dtype=np.float32)
    terms = {column: interact(plain[column].values[None], multipliers)[0] for column in model}

    def test(column: int) -> float:
        others = np.vstack([multipliers[:0], *(terms[other] for other in model if other != column)])
        return wald_p_value(task, basis, others) if len(basis := plain[column].values) else 1.0

    return {int(column): test(column) for column in tested}
