"""Which covariates change the treatment's effect."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..blocks.candidates import Candidates
from ..blocks.path import PathOptions
from ..kernels.backfit import SOLVERS
from ..kernels.penalties import PENALTIES
from ..learners.additive import averaged_band, averaged_fit
from ..learners.base import Fit
from ..learners.surfaces import AveragedBand, code
from ..recipes import effect, penalised, pipelines, selection
from ..recipes.evidence import p_values_given_the_rest, screen_tiles
from ..recipes.nuisances import Nuisances, Recipe, fit_nuisances
from ..reports.correlates import close_correlates
from ..reports.heterogeneity import heterogeneity_notes
from ..reports.result import SelectorResult
from ..runtime import lanes, stages
from ..sampling import deal
from ..study import options
from ..study.covariates import Table
from ..study.messages import some
from ..study.reading import Study
from ..task import Task
from .effect import EffectEstimator
from .state import Shape, Training

# Of more selected covariates than this, the weakest get only a cubic.
MOST_CURVES = 48


@dataclass(frozen=True, eq=False)
class _Plan:
    """The options as they were at ``fit``, with what later work needs of it."""

    df: int
    alpha: float
    raw: bool
    early_stop: bool
    path: PathOptions
    keep: np.ndarray
    level: float | None = None
    """The cross-validated lambda, in the user's units."""

    def candidates(self, study: Study) -> Candidates:
        return Candidates(study.covariates, study.weights, self.df, raw=self.raw, contrasts=study.n_arms - 1)

    def tested(self, study: Study) -> Candidates:
        """The bases of the tests, which are the same whatever the selection."""
        return replace(self, raw=self.df == 1).candidates(study)


def _refit(columns: np.ndarray, table: Table, task: Task, plan: _Plan) -> Fit:
    coding, sheet = code(table, labels=False)
    free = plan.df * (np.isin(columns, plan.keep) | (plan.df == 1))
    curves = max(int(np.count_nonzero(free)), min(len(columns), MOST_CURVES))
    fit = stages.run(effect.refit, sheet, task, free, np.ones(len(columns), bool), curves=curves)
    return averaged_fit(coding, sheet, fit)


class ModifierSelector(EffectEstimator[_Plan]):
    """Park et al.'s sparse additive model for treatment-effect modifiers.

    The effect is a sum of curves, one for each selected covariate. The penalised form minimises
    ``mean_i w_i M(y_i - g_i - sum_j Z_ij b_j) + lambda * sum_j sqrt(rank_j) ||b_j||``, where Z_j is covariate j's
    splines times the treatment contrasts, made orthonormal, and g the main effect.

    Parameters
    ----------
    selection : ``"calibrated"`` holds the chance of any false modifier near ``alpha`` and refits what it selects.
        ``"cv"`` and ``"cv1se"`` give the paper's penalised fit at the cross-validated lambda.
    keep : modifiers that stay in, unpenalised and outside ``alpha``.
    df : the splines for each covariate; 1 is linear.
    penalty, lambdas, lambda_min_ratio, early_stop, solver, tol : the penalised path. ``lambdas`` is a count or the
        values; ``tol`` bounds the relative duality gap.
    """

    def __init__(
        self,
        *,
        selection: str = "calibrated",
        alpha: float = 0.05,
        keep: Any = (),
        penalty: str = "lasso",
        df: int = 4,
        lambdas: Any = 50,
        lambda_min_ratio: float = 0.01,
        early_stop: bool = True,
        solver: str = "accelerated",
        tol: float = 3e-3,
        assignment: Any = "auto",
        main_effect: Any = "auto",
        loss: str = "auto",
        reference: Any = None,
        maximize: bool = True,
        cv: int = 10,
        random_state: int | None = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.selection = selection
        self.alpha = alpha
        self.keep = keep
        self.penalty = penalty
        self.df = df
        self.lambdas = lambdas
        self.lambda_min_ratio = lambda_min_ratio
        self.early_stop = early_stop
        self.solver = solver
        self.tol = tol
        self.assignment = assignment
        self.main_effect = main_effect
        self.loss = loss
        self.reference = reference
        self.maximize = maximize
        self.cv = cv
        self.random_state = random_state
        self.progress = progress

    def _check_options(self) -> tuple[Recipe, _Plan]:
        options.one_of("selection", self.selection, ("calibrated", "cv", "cv1se"))
        options.one_of("penalty", self.penalty, PENALTIES)
        options.one_of("solver", self.solver, SOLVERS)
        options.one_of("early_stop", self.early_stop, (True, False))
        options.between("alpha", self.alpha, 0.001, 1, "[)")
        options.between("lambda_min_ratio", self.lambda_min_ratio, 0, 1)
        options.between("tol", self.tol, 0, 1)
        options.whole("df", self.df, 1, 32)
        lambdas = self.lambdas
        if np.ndim(lambdas) == 0:
            options.whole("lambdas", lambdas, 1)
        else:
            for value in np.ravel(lambdas).tolist() or [lambdas]:
                options.between("lambdas", value, 0, np.inf)
            lambdas = tuple(np.unique(np.asarray(lambdas, float))[::-1])
        path = PathOptions(self.penalty, self.solver, lambdas, self.lambda_min_ratio, self.tol)
        raw = self.selection != "calibrated" or self.df == 1
        return self._recipe(), _Plan(self.df, self.alpha, raw, self.early_stop, path, np.zeros(0, int))

    def _fit_study(self, study: Study, checked: tuple[Recipe, _Plan]) -> Self:
        recipe, plan = checked
        plan = replace(plan, keep=study.covariates.schema.locate(self.keep, "keep"))
        candidates = plan.candidates(study)
        nuisances = fit_nuisances(study, recipe, None if plan.raw or plan.df < 3 else candidates, plan.keep)
        finish = self._fit_calibrated if self.selection == "calibrated" else self._fit_penalised
        return finish(nuisances, candidates, plan)

    def _fit_calibrated(self, nuisances: Nuisances, candidates: Candidates, plan: _Plan) -> Self:
        task = nuisances.task()
        columns = (found := selection.select(candidates, task, plan.keep, plan.alpha)).columns
        table = nuisances.study.covariates.table(columns)
        method = f"calibrated selection at alpha = {plan.alpha:g}, then an additive refit"
        self._keep(nuisances, columns, table, task, _refit(columns, table, task, plan), method=method, plan=plan)
        self._found.keep, self._found.selection = plan.keep, found if found.is_settled(plan.alpha) else None
        return self

    def _fit_penalised(self, nuisances: Nuisances, candidates: Candidates, plan: _Plan) -> Self:
        task, one_se = nuisances.task(), self.selection == "cv1se"
        choice, record = penalised.cross_validate(
            candidates, task, plan.path, plan.keep, nuisances.scale, one_se=one_se, early_stop=plan.early_stop
        )
        columns = np.union1d(choice.active, plan.keep)
        table = nuisances.study.covariates.table(columns)
        curves = penalised.curves(choice, columns, table, task, plan.df)
        method = f"group {self.penalty} at the cross-validated lambda, which does not control false modifiers"
        plan = replace(plan, level=record.table["lambda"][record.chosen].item())
        self._keep(nuisances, columns, table, task, Fit(curves, np.zeros(0)), method=method, plan=plan)
        self._found.keep, self._found.path = plan.keep, record
        return self

    def _pipeline(self, shape: Shape) -> pipelines.Pipeline | None:
        (recipe, plan), named = self._check_options(), np.ravel(self.keep if self.keep is not None else ()).tolist()
        if not shape.is_held_whole or not all(column in range(shape.covariates) for column in named):
            return None
        keep = tuple(dict.fromkeys(map(int, named)))
        if self.selection == "calibrated":
            slots = pipelines.slots(shape.modifiers, shape.covariates)
            fits = slots + len(keep) <= MOST_CURVES
            return pipelines.Calibrated(recipe, plan.df, plan.alpha, keep, slots) if fits else None
        # The intervals come from a refit of however many covariates the path selects.
        if shape.intervals:
            return None
        return pipelines.CrossValidated(recipe, plan.df, plan.path, keep, self.selection == "cv1se", plan.early_stop)

    def _fit_band(self, training: Training[_Plan]) -> AveragedBand:
        """The refit's intervals, widened by the variation that the strongest covariate left out may hold."""
        task, plan, columns, study = training.task, training.plan, self._frame.columns, training.unchanged()
        # A penalised fit is biased on purpose, so its intervals come from a refit of the same covariates.
        fit = training.fit if plan.level is None else _refit(columns, training.table, task, plan)
        band, left = averaged_band(task, fit), task.after(fit.held_out)
        if len(columns) == study.covariates.shape[1]:
            return band
        scores = screen_tiles(plan.tested(study), left, np.zeros(0, int))
        missed = np.setdiff1d(strongest := scores.strongest(len(columns) + 1), columns)
        if not len(missed):
            return band
        sheet = code(study.covariates.table(strongest[np.isin(strongest, missed)][:1]), labels=False)[1]
        return band.allowing(stages.run(effect.omitted_variation, sheet, left, df=plan.df))

    def _path(self) -> penalised.PathRecord:
        def trace(training: Training[_Plan]) -> penalised.PathRecord:
            plan, selected = training.plan, len(self._frame.columns)
            until = 2 * selected + 10 if plan.early_stop else np.inf
            return penalised.trace(
                plan.candidates(training.unchanged()),
                training.task,
                plan.path,
                plan.keep,
                self._result.scale,
                until=until,
            )

        if (found := self._found).path is None:
            found.path = self._from_rows("path_", trace)
        return found.path

    @property
    def selected_(self) -> list:
        """The modifiers' names, or their positions in a plain array."""
        self._check_fitted()
        return [self._frame.schema.label(column) for column in self._frame.columns]

    @property
    def heterogeneity_pvalue_(self) -> float:
        """The wild-bootstrap test that no covariate modifies the effect, beyond those in ``keep``."""
        self._check_fitted()
        # A model of format 1 holds the p-value alone.
        return self._found.p_value or self._selection().p_value

    def _selection(self) -> selection.Selection:
        def test(training: Training[_Plan]) -> selection.Selection:
            plan = training.plan
            return selection.first_test(plan.tested(training.unchanged()), training.task, plan.keep, plan.alpha)

        if (found := self._found).selection is None:
            found.selection = self._from_rows("The test of heterogeneity", test)
        return found.selection

    def _own_p_values(self, training: Training[_Plan]) -> dict[int, float]:
        plan, runner_up = training.plan, self._selection().runner_up
        tested = [*plan.keep] if runner_up is None else [*plan.keep, runner_up]
        return p_values_given_the_rest(plan.tested(training.unchanged()), training.task, tested, self._frame.columns)

    @property
    def path_(self) -> pd.DataFrame:
        """A row for each lambda of the penalised path."""
        return pd.DataFrame(self._path().table)

    @property
    def result_(self) -> SelectorResult:
        """The numbers behind the plots."""
        shared, effect = vars(super().result_), self._result
        return SelectorResult(
            **shared,
            curves=effect.model,
            scale=effect.scale,
            averages=effect.averages,
            band=self._band,
            path=self._path,
        )

    def components(self, X: Any, arm: Any = None, versus: Any = None) -> pd.DataFrame:
        """Each modifier's centred share of the effect. Their sum is ``predict`` less a constant."""
        direction, (values, index) = self._direction(arm, versus), self._read(X)
        curves = self._result.model
        parts = np.array([curves.component(term, x) @ direction for term, x in enumerate(values.T)])
        return pd.DataFrame(parts.reshape(-1, len(values)).T, index, self._frame.schema.labels[self._frame.columns])

    def stability(self, n_resamples: int = 100) -> pd.Series:
        """How often each covariate is selected on a random half of the rows, largest first."""
        options.whole("n_resamples", n_resamples, 1)
        training = self._rows("stability")
        study, task, plan = training.unchanged(), training.task, training.plan
        rng, units = task.rng("stability"), task.design.units and task.design.units.code
        splits = [deal(study.arm, units, 2, rng) for _ in range(0, n_resamples, 2)]
        halves = np.array([split == side for split in splits for side in (0, 1)][:n_resamples])
        with lanes.working(self.progress):
            candidates = plan.candidates(study)
            if plan.level is None:
                picks = selection.picks_on_halves(candidates, task, plan.keep, plan.alpha, halves)
            else:
                picks = penalised.picks_on_halves(
                    candidates, task, plan.path, plan.keep, self._result.scale, plan.level, halves
                )
        shares = pd.Series(
            np.bincount(picks, minlength=candidates.count) / n_resamples, self._frame.schema.labels, name="stability"
        )
        return shares.sort_values(ascending=False, kind="stable")

    def _modifier_notes(self) -> tuple[list[str], dict[int, str]]:
        schema, columns, found = self._frame.schema, self._frame.columns, self._found
        if found.correlates is None:
            found.correlates = self._from_rows(
                "summary", lambda rows: close_correlates(rows.unchanged(), columns, rows.table, self._result.model)
            )
        close = found.correlates.items()
        remarks = {c: f"hard to tell from {some(map(schema.label, others))}" for c, others in close if others}
        if found.own_p_values is None and self._training is not None:
            found.own_p_values = self._from_rows("summary", self._own_p_values)
        # A model of format 1 has the test's p-value and no more.
        is_bare = found.own_p_values is None
        test = selection.Selection(columns, self.heterogeneity_pvalue_, False, None) if is_bare else self._selection()
        lines, kept_remarks = heterogeneity_notes(schema, test, columns, found.keep, found.own_p_values or {})
        return lines, remarks | kept_remarks

    def _finish(self) -> None:
        super()._finish()
        self._path()
