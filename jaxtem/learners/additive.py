"""The additive learner: the averaged learner's curves, or Li et al.'s robust GAM."""

from dataclasses import replace

import numpy as np

from ..blocks import path, solving
from ..blocks.candidates import Block, Candidates
from ..blocks.search import Search, tamed
from ..kernels.basis import interact
from ..kernels.path import Stop
from ..kernels.penalties import PENALTIES
from ..runtime import stages
from ..study import options
from ..study.covariates import Covariates, Table
from ..task import Task
from . import bases
from .base import Fit, Learner
from .curves import Curves, row_spans
from .regression import Regressed, regress, uncertainty_of
from .sheets import Sheet
from .surfaces import Averaged, AveragedBand, Coding, Surface, code

MOST_KNOTS = 20
SMOOTHNESS_GRID = (1e-3, 1e-2, 1e-1)
# The GAM's lambdas are far apart, and those past the best take ten times the iterations.
GAM_PATIENCE = 3


def few(n_columns: int, n_rows: int) -> bool:
    """Whether every covariate can have a smooth term, with no search."""
    return n_columns <= min(32, max(n_rows // 12, 3))


def smooth_columns(table: Table, task: Task) -> np.ndarray:
    """The covariates that get a smooth term in the GAM."""
    rows = np.flatnonzero(task.weights)
    if few(len(table.levels), len(rows)):
        return np.arange(len(table.levels))
    task = task.take(rows)
    candidates = Candidates(Covariates.of(table).take(rows), task.weights, contrasts=task.multipliers.shape[1])
    parts = np.split(task.multipliers, [1], axis=1) if task.joint else [task.multipliers]
    return np.unique(
        np.concatenate([Search(candidates, [tamed(task.target)], c, task.weights).choose() for c in parts])
    )


def averaged_fit(coding: Coding, sheet: Sheet, fit: Regressed) -> Fit:
    """A pure fit as a model of the table that ``coding`` reads."""
    surface = Surface(coding, fit.function.whole(), np.arange(len(sheet.levels)))
    return Fit(Averaged(surface, means=fit.means), fit.held_out, (sheet, fit))


def averaged_band(task: Task, fit: Fit) -> AveragedBand:
    sheet, regressed = fit.tuned
    return AveragedBand(fit.model, stages.run(uncertainty_of, sheet, task, regressed))


class Additive(Learner):
    """A sum of smooth curves, one for each covariate.

    Parameters
    ----------
    penalty : ``"evidence"`` averages over each curve's shapes and sizes. ``"scad"`` is Li et al.'s robust
        GAM, B-splines under the smoothness-sparsity penalty; ``"mcp"`` and ``"lasso"`` are its variants.
    knots, degree : the GAM's B-splines. By default there are ``sqrt(n) / 2`` knots, and at most 20.
    smoothness, sparsity : the GAM's penalties, on an outcome of unit variance. None cross-validates them.
    """

    def __init__(
        self,
        *,
        penalty: str = "evidence",
        knots: int | None = None,
        degree: int = 3,
        smoothness: float | None = None,
        sparsity: float | None = None,
    ) -> None:
        self.penalty = penalty
        self.knots = knots
        self.degree = degree
        self.smoothness = smoothness
        self.sparsity = sparsity

    def check(self) -> None:
        options.one_of("penalty", self.penalty, ("evidence", *PENALTIES))
        self._check_whole(knots=0, degree=1, optional=("knots",))
        for name in ("smoothness", "sparsity"):
            if getattr(self, name) is not None:
                options.between(name, getattr(self, name), 0, np.inf)
        if self.penalty == "evidence" and self.get_params() != Additive().get_params():
            raise ValueError("knots, degree, smoothness and sparsity belong to the GAM. Add penalty='scad'.")

    def fit(self, table: Table, task: Task) -> Fit:
        if self.penalty != "evidence":
            curves = self._fit_gam(table, smooth_columns(table, task), task)
            return Fit(curves.without_first_multiplier() if task.joint else curves, np.zeros(0))
        coding, sheet = code(table)
        return averaged_fit(coding, sheet, stages.run(regress, sheet, task, additive=True))

    def band(self, table: Table, task: Task, fit: Fit) -> AveragedBand:
        # A sparse fit has no honest covariance, so the GAM borrows the averaged learner's.
        return averaged_band(task, fit if self.penalty == "evidence" else Additive().fit(table, task))

    def _fit_gam(self, table: Table, columns: np.ndarray, task: Task) -> Curves:
        knots = min(round(np.sqrt(len(task.target)) / 2), MOST_KNOTS) if self.knots is None else self.knots
        splines = [
            bases.bspline_basis(table.values[:, c], table.levels[c], task.weights, knots, self.degree) for c in columns
        ]
        m = task.multipliers.shape[1]
        parts = [slice(0, 1), slice(1, m)] if task.joint else [slice(0, m)]
        groups = [(term, part) for term in range(len(columns)) for part in parts]
        settings = path.PathOptions(self.penalty, lambdas=20, min_ratio=0.02, tol=1e-2, exact_lad=False)
        settings = settings if self.sparsity is None else replace(settings, lambdas=np.array([self.sparsity]))
        coef = np.zeros((1 + sum(basis.table.shape[1] for basis in splines), m))
        if not groups:
            coef[0] = task.constant()
            return Curves(columns, splines, coef)

        fits = []
        for smoothness in SMOOTHNESS_GRID if self.smoothness is None else (self.smoothness,):
            blocks = [
                _whitened_block(
                    splines[term], table.values[:, columns[term]], task.multipliers[:, part], task, smoothness
                )
                for term, part in groups
            ]
            found = solving.given(blocks, task, settings, path.Weightings.folds(task), Stop(GAM_PATIENCE))
            fits.append((path.cv_error(found)[0].min(), found))
        best = min(fits, key=lambda fit: fit[0])[1]
        chosen = path.choose(best)
        coef[0] = best.average[chosen]
        for (term, part), raw in zip(groups, best.coef[chosen], strict=True):
            own = coef[row_spans(splines)[term], part]
            own[:] = raw[: own.size].reshape(own.shape)
        return Curves(columns, splines, coef)


def _whitened_block(basis: bases.Basis, x: np.ndarray, multipliers: np.ndarray, task: Task, smoothness: float) -> Block:
    """A block whose norm is ``sqrt(b' (B'B / n + smoothness D'D) b)``, with D the second differences."""
    weights = task.weights / task.weights.sum()
    columns = interact(basis.expand(x).T[None], multipliers.T)[0]
    differences = np.diff(np.eye(len(basis.kinds))[basis.kinds == 0], 2, axis=0)
    # A factor's levels have no order to be smooth in.
    differences *= len(basis.table) == bases.GRID + 2
    roughness = np.kron(differences.T @ differences, (multipliers.T * weights) @ multipliers)
    variances, axes = np.linalg.eigh((columns * weights) @ columns.T + smoothness * roughness)
    real = variances > 1e-6 * variances.max(initial=0)
    transform = (axes[:, real] / np.sqrt(variances[real])).T
    return Block((transform @ columns).astype(np.float32), transform)
