"""What ``ModifierSelector`` and ``RobustCATE`` share: everything that follows from a fitted effect."""

import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from ..kernels.contrasts import coding, combine
from ..learners.base import Band, Fit
from ..recipes.balancing import TARGETS
from ..recipes.baseline import Baseline, fit_baseline
from ..recipes.nuisances import Nuisances, Recipe, fit_nuisances
from ..recipes.pipelines import Pipeline
from ..reports import averages, balance, importance
from ..reports.cells import Scored
from ..reports.layout import Summary
from ..reports.result import EffectResult, TrainingRows
from ..reports.scales import read_scale
from ..reports.subgroups import crossed_table
from ..reports.summary import describe, model_summary
from ..reports.survival import SurvivalCurves
from ..runtime import lanes
from ..study import options
from ..study.covariates import Table
from ..study.new_rows import Frame, read_rows
from ..study.reading import KEYWORDS, read_study
from ..study.subgroups import read_subgroups
from ..study.survival import as_fold
from ..task import Task
from .reporting import Reporting
from .state import Effect, Plan, Shape, Training

Result = TypeVar("Result")

# The balance of more covariates than this would take longer than the fit, so a file holds it only if it was asked for.
MOST_BALANCE_SAVED = 4096


class EffectEstimator(RegressorMixin, Reporting, Generic[Plan], ABC):
    __metadata_request__score = dict.fromkeys(KEYWORDS, True)

    loss: str
    _result: Effect

    def _recipe(self) -> Recipe:
        return Recipe(self.assignment, self.main_effect, self.loss, self.cv, self._check_common())

    @abstractmethod
    def _pipeline(self, shape: Shape) -> Pipeline | None:
        """The fit as one pure function of a drawn study, if these options and this shape allow one."""

    def _fit_sharing(self, X: Any, y: Any, treatment: Any, known: dict[Recipe, Nuisances]) -> Self:
        """``fit``, with the nuisances that other models have fitted to the same data."""
        recipe, options = self._check_options()
        with lanes.working():
            study = read_study(X, y, treatment, reference=self.reference)
            return self._fit_study(study, (replace(recipe, known=known), options))

    def _keep(
        self, nuisances: Nuisances, columns: np.ndarray, table: Table, task: Task, fit: Fit, *, method: str, plan: Plan
    ) -> Self:
        """Store a finished fit. Nothing before this point has touched the estimator."""
        study, scores = nuisances.study, nuisances.scores()
        means, facts = averages.Means.by_population(scores, study)[0], describe(nuisances, method, task.loss)
        training = Training(nuisances, table, task, fit, scores, plan, study.covariates.fingerprint())
        frame = Frame(study.covariates.schema, study.arms, columns, self.maximize)
        return self._adopt(frame, Effect(fit.model, nuisances.scale, means, facts, study.outcome.span), training)

    def _from_rows(self, what: str, compute: Callable[[Training[Plan]], Result]) -> Result:
        with lanes.working(self.progress):
            return compute(self._rows(what))

    def _rows(self, what: str) -> Training[Plan]:
        self._check_fitted()
        if self._training is None:
            raise NoTrainingRows(f"{what} needs the training rows, which a saved model does not hold. Fit it again.")
        return self._training

    def _scored(self, what: str) -> Scored:
        return self._populations(what, "all")[0]

    def _populations(self, what: str, target: str) -> list[Scored]:
        """One for each arm if the target is ``"treated"``, and otherwise one."""
        rows = self._rows(what)
        nuisances, found = rows.nuisances, rows.scores_for(target)
        means = nuisances.centre + nuisances.scale * nuisances.means
        each = zip(found.scores, found.weights, found.members, strict=True)
        return [Scored(rows.unchanged(), nuisances.propensity, means, *own) for own in each]

    def _means(self, target: str) -> list[averages.Means]:
        """For each population of a target, or for all rows ``"without"`` the isolated outcomes."""

        def compute(rows: Training) -> list[averages.Means]:
            found = rows.nuisances.scores(isolated=False) if target == "without" else rows.scores_for(target)
            return averages.Means.by_population(found, rows.study)

        known = self._found.averages
        if target != "all" and target not in known:
            known[target] = self._from_rows(f"average_effects(target={target!r})", compute)
        return [self._result.averages] if target == "all" else known[target]

    @abstractmethod
    def _fit_band(self, training: Training[Plan]) -> Band: ...

    def _band(self) -> Band:
        if (found := self._found).band is None:
            found.band = self._from_rows("An interval", self._fit_band)
        return found.band

    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        def compute(rows: Training) -> tuple[np.ndarray, np.ndarray]:
            return importance.importances(self._result.model, rows.table.values, rows.study.weights)

        if (found := self._found).importances is None:
            found.importances = self._from_rows("importances_", compute)
        return found.importances

    def _direction(self, arm: Any, versus: Any) -> np.ndarray:
        """What turns the model's predictions into the effect of ``arm`` against ``versus``, in the user's units."""
        self._check_fitted()
        arms = self._frame.arms
        return arms.contrast(arm, versus) @ coding(len(arms.labels)) * self._result.scale

    def _benefit(self, values: np.ndarray) -> np.ndarray:
        return self._result.contrasts(values) @ coding(len(self._frame.arms.labels)).T * self._result.scale

    def predict(self, X: Any, arm: Any = None, versus: Any = None) -> np.ndarray:
        """Each row's effect of ``arm`` against ``versus``. With two arms and a reference, both may be left out."""
        direction = self._direction(arm, versus)
        with lanes.working():
            return combine(self._result.contrasts(self._read(X)[0]), direction)

    def _baseline(self) -> Baseline:
        def fit(rows: Training) -> Baseline:
            rows.unchanged()
            return fit_baseline(rows.nuisances, self._unfitted()._recipe())

        if (found := self._found).baseline is None:
            found.baseline = self._from_rows("predict_outcome", fit)
        return found.baseline

    def predict_outcome(self, X: Any, arm: Any) -> np.ndarray:
        """Each row's expected outcome under ``arm``: for a binary outcome, its risk.

        Two arms' values differ by exactly ``predict``. Their common level comes from the default outcome model, with
        strata and ``adjust`` averaged out, and is moved where needed to keep every arm within the outcome's range.
        """
        self._check_fitted()
        code, baseline = self._frame.arms.code(arm, "arm"), self._baseline()
        columns = np.union1d(baseline.columns, self._frame.columns).astype(int)
        values = read_rows(X, self._frame.schema, columns)[0]
        own, used = (values[:, np.searchsorted(columns, each)] for each in (baseline.columns, self._frame.columns))
        with lanes.working():
            return baseline.outcomes(own, self._benefit(used))[:, code]

    def predict_interval(
        self, X: Any, arm: Any = None, versus: Any = None, level: float = 0.95
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pointwise ``(lower, upper)`` limits for ``predict``. Resamples are fitted once and reused."""
        options.between("level", level, 0, 1)
        direction, values = self._direction(arm, versus), self._read(X)[0]
        with lanes.working():
            lower, upper = self._band().interval(values, direction, level)
            effect = combine(self._result.contrasts(values), direction)
        span = self._result.span
        return np.minimum(lower, effect).clip(min=-span), np.maximum(upper, effect).clip(max=span)

    def average_effects(
        self, by: Any = None, versus: Any = None, level: float = 0.95, *, target: str = "all", scale: str = "difference"
    ) -> pd.DataFrame:
        """Each arm's mean effect against ``versus``, by cross-fitted augmented inverse-propensity weighting.

        Parameters
        ----------
        by : gives an estimate for each subgroup. It names one or more columns of X, or holds each row's values.
        target : whose effect is averaged. ``"all"`` rows; the ``"treated"``, who got that arm; or ``"overlap"``, which
            weights each row by the harmonic mean of its propensities, and so needs no extrapolation.
        scale : ``"difference"``, ``"ratio"`` or, for a binary outcome, ``"odds"``. ``se`` is then the logarithm's.

        Returns
        -------
        A frame by arm, with ``versus``, ``estimate``, ``se``, ``lower`` and ``upper``.
        """
        self._check_fitted()
        options.between("level", level, 0, 1)
        options.one_of("target", target, TARGETS)
        arms, against = self._frame.arms, self._versus(versus)
        link = read_scale(scale, self._result.facts.binary, self._result.averages.estimate)
        if by is None:
            tables = [link.effects(means, arms, against, level) for means in self._means(target)]
        else:
            populations = self._populations("average_effects(by=...)", target)
            groups = read_subgroups(populations[0].study, by)
            self._refuse_own_predictions(populations[0].study, [column for _, column in groups.items()])
            tables = [crossed_table(scored, groups, against, link, level) for scored in populations]
        table = tables[0]
        for label, own in zip(arms.labels[1:], tables[1:], strict=False):
            mine = table.index.get_level_values(-1) == label
            table.loc[mine] = own.loc[mine]
        return table

    def balance(self, target: str = "all") -> pd.DataFrame:
        """How far apart the arms are in each covariate, ``before`` and ``after`` the weighting of ``average_effects``.

        Each figure is the largest difference between two arms' means, over the root of the arms' mean variance before
        weighting. Below 0.1 is usually taken as balanced. A factor has a row for each level, a covariate with gaps a
        further row for them, and ``adjust`` is included. For ``"treated"``, each arm is compared with the reference.
        """
        options.one_of("target", target, TARGETS)
        if target not in (known := self._found.balance):
            known[target] = self._from_rows(
                "balance", lambda rows: balance.table(rows.unchanged(), rows.scores_for(target).weights)
            )
        return known[target].copy()

    def score(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any = None,
        adjust: Any = None,
        strata: Any = None,
        propensity: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> float:
        """The negative R-loss on these rows. Its nuisances are the default ones, whichever model is being scored."""
        if treatment is None:
            return _without_treatment()
        self._check_fitted()
        study = read_study(X, as_fold(y), treatment, adjust, strata, propensity, sample_weight, groups)
        codes = [self._frame.arms.code(label, "treatment") for label in study.arms.labels]
        with lanes.working():
            effects = self._benefit(self._read(X)[0][study.kept])[:, codes] @ coding(study.n_arms)
            nuisances = fit_nuisances(study, Recipe())
        given = nuisances.base.but(target=nuisances.observed, weights=study.weights)
        task = replace(nuisances.fitted, base=given).task()
        residual = task.design._replace(clusters=None).within(task.residual(effects / nuisances.scale), task.weights)
        return -float(np.average(residual**2, weights=task.weights)) * nuisances.scale**2

    @property
    def loss_(self) -> str:
        """The loss that was used: ``"squared"``, ``"huber"`` or ``"lad"``. Under ``loss="auto"`` the data chose it."""
        self._check_fitted()
        return self._result.facts.loss

    @property
    def propensity_(self) -> pd.DataFrame:
        """Each training row's probability of each arm."""
        training, arms = self._rows("propensity_"), self._frame.arms
        return pd.DataFrame(
            training.nuisances.propensity[:, arms.order], training.study.index, arms.name(np.array(arms.order))
        )

    @property
    def importances_(self) -> pd.Series:
        """Each covariate's share of the effect's variation, largest first. All are zero if the effect is constant."""
        used = self._shares()[0]
        shares = pd.Series(0.0, self._frame.schema.labels, name="importance")
        shares.iloc[self._frame.columns] = used
        return shares.sort_values(ascending=False, kind="stable")

    @property
    def result_(self) -> EffectResult:
        """The numbers behind the plots."""

        def training(what: str) -> TrainingRows:
            rows = self._rows(what)
            return TrainingRows(rows.study, rows.table.values, rows.task)

        def survival(by: Any, level: float) -> SurvivalCurves:
            what = "plots.survival"
            return SurvivalCurves(self._scored(what), self._rows(what).nuisances.followed, by, level)

        self._check_fitted()
        return EffectResult(self._frame, self._result.facts, self._benefit, training, survival)

    def _modifier_notes(self) -> tuple[list[str], dict[int, str]]:
        """Lines that go above the summary's table of covariates, and a remark for some of its columns."""
        return ["These shares describe the fit. They are no test that the effect varies."], {}

    def summary(self) -> Summary:
        """One screen on the study, the loss, the average effects and the modifiers. It is HTML in a notebook."""
        shares, through_missing = self._shares()
        lines, remarks = self._modifier_notes()
        rows = []
        for at in np.argsort(-shares, kind="stable"):
            column = self._frame.columns[at]
            notes = ["acts mainly through being missing"] * int(through_missing[at] > 0.5) + [remarks.get(column, "")]
            rows.append((self._frame.schema.label(column), shares[at], "; ".join(filter(None, notes))))
        facts, arms = self._result.facts, self._frame.arms
        effects = {
            target: self.average_effects(target=target) for target in TARGETS[: 3 if facts.overlaps_poorly else 1]
        }
        if facts.aside:
            effects["without"] = self._means("without")[0].effects(arms, arms.baseline, 0.95)
        aside = None if self._training is None else self._training.study.index[self._training.nuisances.aside]
        return model_summary(type(self).__name__, self._frame, facts, effects, lines, rows, aside)

    def _finish(self) -> None:
        self._band()
        self.summary()
        if self._training is None:
            return
        self._baseline()
        for target in TARGETS:
            self._means(target)
            if self.n_features_in_ <= MOST_BALANCE_SAVED:
                self.balance(target)
        for versus in self._frame.arms.order:
            self._moments(versus)


class NoTrainingRows(ValueError, AttributeError):
    """An AttributeError too, so that ``hasattr`` works on a loaded model."""


def _without_treatment() -> Any:
    message = (
        "score needs treatment=. In a scikit-learn search or cross-validation, switch on routing with "
        "sklearn.set_config(enable_metadata_routing=True) and pass treatment= to fit."
    )
    # A search turns a scorer's exception into NaN and then returns its first candidate. It does raise on a score
    # that is no number, and quotes it.
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    if "sklearn.model_selection._validation" in callers:
        return TypeError(message)
    raise TypeError(message)
