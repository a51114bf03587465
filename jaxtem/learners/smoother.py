"""The additive smoother: three penalties for each covariate, each tuned by its evidence."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..kernels import losses, ridge
from ..runtime import lanes, memory, progress, stages
from ..sampling import group_sums
from ..study.covariates import Table
from ..task import Task
from . import bases
from .curves import Curves, design_rows, row_spans

_absorb = stages.Stage(ridge.absorb)

NEWTON_STEPS = {"squared": 1, "huber": 2, "lad": 10}
WIDTH_GRAIN = 128
# Rows are dealt to chunks in runs, so that gathering a chunk does not miss the cache at every value.
RUN = 16


class Smoothed(NamedTuple):
    curves: Curves
    held_out: np.ndarray
    """(row, multiplier) predictions, each from the fit without that row's fold."""
    controls: np.ndarray


class Smoother:
    """A design of about ``budget`` columns, which can be fitted to one target after another from warm starts.

    ``controls`` are further unpenalised columns.
    """

    def __init__(
        self,
        table: Table,
        columns: np.ndarray,
        task: Task,
        budget: int,
        *,
        most: int = bases.FULL_SIZE,
        controls: np.ndarray | None = None,
    ) -> None:
        self._values, self._columns, self._task = table.values, columns, task
        self._controls = np.zeros((len(task.target), 0)) if controls is None else controls
        rows, m = np.flatnonzero(task.weights), task.multipliers.shape[1]
        room = min(budget - self._controls.shape[1], max(len(rows), 32)) // m - 1
        self._bases = self._build_bases(table, rows, room, most)

        kinds = np.concatenate([[0], *(1 + 4 * term + basis.kinds for term, basis in enumerate(self._bases))])
        labels = (2 * kinds[:, None] + (task.joint & (np.arange(m) == 0))) * (kinds[:, None] > 0)
        self._size = labels.size
        width = self._size + self._controls.shape[1]
        self._compiled = not stages.on_host(len(rows) * width, memory.SMALL_SMOOTHER)
        self._width = -(-width // WIDTH_GRAIN) * WIDTH_GRAIN if self._compiled else width
        memory.require(40 * task.n_folds * self._width**2, "The additive model", "Merge rare levels, or arms.")
        self._block = memory.pad(np.unique(labels.ravel(), return_inverse=True)[1], self._width, dtype=np.int32)
        alone = np.bincount(kinds)[kinds] == 1
        self._parametric = memory.pad(np.repeat(alone | (kinds % 4 == 1), m), self._width)
        self._layout = self._lay_out(rows)
        # Two designs are usually alive at once, and share the cache.
        kept = max(memory.cache_bytes() // (2 * memory.FLOAT * self._layout[0].size * self._width), 1)
        self._cached = [self._design(positions) for positions in self._layout[:kept]]
        self._loss = task.loss
        self._state: ridge.State | None = None

    def _build_bases(self, table: Table, rows: np.ndarray, room: int, most: int) -> list[bases.Basis]:
        """Discrete covariates take the columns that they need, and the curved ones share the rest."""
        weights, built, curved = self._task.weights[rows], {}, []
        for column in self._columns:
            x = table.values[rows, column]
            if bases.is_curved(x, table.levels[column]):
                curved.append(column)
                room -= int(np.isnan(x).any())
            else:
                built[column] = bases.smooth_basis(x, table.levels[column], weights, 1)
                room -= built[column].table.shape[1]
        size = int(min(max(room // max(len(curved), 1), 5), most))
        built |= {column: bases.smooth_basis(table.values[rows, column], 0, weights, size) for column in curved}
        return [built[column] for column in self._columns]

    def _lay_out(self, rows: np.ndarray) -> np.ndarray:
        """(chunk, fold, row) positions, with -1 for padding. Each chunk strides across the whole study."""
        task = self._task
        members = [rows[task.folds[rows] == fold] for fold in range(task.n_folds)]
        longest = max(map(len, members))
        chunks = -(-longest * task.n_folds // memory.chunk_rows(self._width))
        owner = np.arange(longest) // RUN % chunks
        height = int(np.count_nonzero(owner == 0))
        height = memory.bucket(height) if self._compiled else height
        dealt = [[each[owner[: len(each)] == chunk] for each in members] for chunk in range(chunks)]
        return np.array([[memory.pad(each, height, value=-1) for each in folds] for folds in dealt])

    def _design(self, positions: np.ndarray) -> np.ndarray:
        design, m = memory.aligned((positions.size, self._width)), self._task.multipliers.shape[1]

        def fill(piece: slice) -> None:
            rows = positions.ravel()[piece]
            plain = design_rows(self._bases, np.arange(len(self._bases)), self._values[np.ix_(rows, self._columns)])
            for at, multiplier in enumerate(self._task.multipliers[rows].T.astype(np.float32)):
                np.multiply(plain, multiplier[:, None], out=design[piece, at : self._size : m])
            design[piece, self._size : self._size + self._controls.shape[1]] = self._controls[rows]

        lanes.run(fill, memory.cached_rows(len(design), self._width // 2), together=False)
        return design.reshape(*positions.shape, -1)

    def _chunk(self, task: Task, index: int) -> ridge.Chunk:
        positions = self._layout[index]
        design = self._cached[index] if index < len(self._cached) else self._design(positions)
        spread = (task.multipliers[positions] ** 2).sum(axis=2)
        weights = task.weights[positions] * (positions >= 0)
        return ridge.Chunk(design, *map(np.float32, (task.target[positions], weights, spread)))

    def fit(self, task: Task, updates: int, *, least_dispersion: float = 1e-9, covariance: bool = False) -> Smoothed:
        """Fit a task that has the multipliers and folds of the first."""
        zeros = np.zeros((task.n_folds, self._width, self._width), np.float32)
        information = task.weights @ task.spread / len(self._layout)
        coef, penalty = zeros[0, 0], np.where(self._block > 0, 1e-2, ridge.LEAST_PENALTY) * information
        penalty = penalty.astype(np.float32)
        # A fit under another loss is no good start: outliers will have shut real blocks and opened false ones.
        if self._state is not None and task.loss == self._loss:
            coef, penalty = self._state[:2]
        self._loss = task.loss
        state = ridge.State(coef, penalty, zeros, zeros[:, 0])
        threshold = np.float32(losses.LOSSES[task.loss].newton_threshold)
        absorb = _absorb if self._compiled else ridge.absorb
        for index in progress.watched(range(len(self._layout)), "Smoothing"):
            # After the first chunk the penalties are close, and the coefficients closer.
            counts = np.int32(3 if index else updates), np.int32(NEWTON_STEPS[task.loss])
            settings = ridge.Settings(self._block, threshold, np.float32(least_dispersion), *counts)
            state, posterior = absorb(self._chunk(task, index), state, settings)
        self._state = state

        curves = self._curves(state.coef)
        held_out = self._held_out(posterior.fold_coef)
        if covariance:
            curves = replace(
                curves, covariance=self._covariance(task, state, posterior)[: self._size, : self._size].copy()
            )
        return Smoothed(curves, held_out, state.coef[self._size : self._size + self._controls.shape[1]].astype(float))

    def _curves(self, coef: np.ndarray) -> Curves:
        shaped = coef[: self._size].reshape(-1, self._task.multipliers.shape[1])
        return Curves(self._columns, self._bases, shaped.astype(np.float64))

    def _held_out(self, fold_coef: np.ndarray) -> np.ndarray:
        task = self._task
        coef = fold_coef[:, : self._size].reshape(task.n_folds, -1, task.multipliers.shape[1]).astype(np.float64)
        held_out = coef[task.folds, 0]
        for basis, span, column in zip(self._bases, row_spans(self._bases), self._columns, strict=True):
            tables = (basis.table @ coef[:, span]).reshape(-1, coef.shape[2])
            held_out += basis.expand(self._values[:, column], tables, task.folds * len(basis.table))
        return held_out

    def _covariance(self, task: Task, state: ridge.State, posterior: ridge.Posterior) -> np.ndarray:
        """A leverage-corrected sandwich for the noise, plus the prior's allowance for smoothing bias."""
        inverse = posterior.inverse.astype(np.float64)
        covariance = posterior.dispersion * (inverse * state.penalty) @ inverse
        # Evidence can shrink a line or a level to exactly nothing, which the data never prove.
        information = np.einsum("fii->i", state.precision).astype(np.float64)
        shrunk = state.penalty / (state.penalty + information) * self._parametric * (information > 0)
        covariance += np.diag(posterior.dispersion * shrunk**2 / (2 * information.clip(min=1e-6)))
        totals = 0.0
        for index, positions in enumerate(self._layout):
            chunk = self._chunk(task, index)
            design, weights = chunk.design.reshape(-1, self._width), chunk.weights.ravel()
            influence = design @ posterior.inverse
            leverage = (posterior.curvature * weights * np.einsum("ij,ij->i", influence, design)).clip(max=0.9)
            score = losses.score(chunk.target.ravel() - design @ state.coef, posterior.cutoff)
            influence *= (weights * score / (1 - leverage))[:, None]
            if task.clusters is None:
                covariance += influence.T @ influence
            else:
                totals += group_sums(influence, task.clusters[positions.ravel()], task.clusters.max() + 1)
        if isinstance(totals, np.ndarray):
            covariance += totals.T @ totals * len(totals) / (len(totals) - 1)
        return covariance
