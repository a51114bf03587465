"""Whole methods as pure functions, from a drawn study to effects on new rows.

Each calls the recipes that ``fit`` calls, with fixed slots where ``fit`` has a list. A pipeline is its options, so it
can be a static argument.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ..blocks import padding, path
from ..blocks.dictionary import Splines
from ..blocks.path import PathOptions, Weightings
from ..kernels import basis, scores
from ..kernels.arrays import Array
from ..kernels.backfit import REGISTER
from ..kernels.contrasts import coding
from ..kernels.design import Design
from ..kernels.selection import EMPTY
from ..learners.regression import Regressed, regress, uncertainty_of
from ..learners.sheets import Function, Sheet, over_rows
from ..learners.surfaces import Averaged, AveragedBand, Guide
from ..runtime import memory
from ..sampling import deal, generator
from ..study.drawn import Drawn
from ..task import Task
from . import effect, outliers, penalised, selection
from .adjustment import Adjustment, Given, Settings, adjust, base_task
from .evidence import screened
from .nuisances import Recipe, is_separated


class Adjusted(NamedTuple):
    """A drawn study with its nuisances."""

    study: Drawn
    fitted: Adjustment
    directions: Float[Array, "versus contrast"]
    """What turns contrasts into each arm's effect against the first label, in the outcome's units."""
    scale: Float[Array, ""]
    ordinary: Bool[Array, ""]


class Answer(NamedTuple):
    effects: Float[Array, "test versus"]
    limits: Float[Array, "2 test versus"] | None = None
    selected: Bool[Array, "covariate"] | None = None
    converged: Array = True
    complete: Array = True
    """Whether the slots sufficed."""


def _sheet(values: Float[Array, "covariate row"]) -> Sheet:
    return Sheet(values, (0,) * len(values))


def adjusted(study: Drawn, recipe: Recipe) -> Adjusted:
    """For a recipe that holds none of the user's models."""
    n_arms, weights, by_design = len(study.codes), jnp.ones_like(study.y), recipe.assignment == "randomized"
    standard = outliers.standardise(study.y, recipe.loss != "squared")
    folds = deal(study.arm, None, recipe.cv, generator(recipe.seed, "folds"))
    base = base_task(study.y, standard, weights, folds=folds, n_folds=recipe.cv, design=Design(), seed=recipe.seed)
    settings = Settings(
        n_arms,
        len(study.values),
        recipe.loss,
        estimates_arm=not by_design,
        estimates_outcome=recipe.main_effect is not None,
        by_design=by_design,
    )
    fitted = adjust(_sheet(study.values), base, study.arm, weights, Given(), settings=settings)
    coded = jnp.asarray(coding(n_arms))[study.codes] * standard.scale
    ordinary = (fitted.received.sum(axis=0).min() >= recipe.cv) & ~is_separated(fitted)
    return Adjusted(study, fitted, coded[1:] - coded[0], standard.scale, ordinary)


@dataclass(frozen=True, eq=False)
class _Traced:
    """A ``Surface`` of covariates that are coded already."""

    function: Function

    def over(self, values: Float[Array, "row covariate"], compute: Callable) -> Array:
        return over_rows(compute, self.function.layout, values.T).T

    def predict(self, values: Float[Array, "row covariate"]) -> Float[Array, "row index"]:
        return self.over(values, self.function.at)


def _model(fit: Regressed, guide: Guide | None = None) -> Averaged:
    return Averaged(_Traced(fit.function.whole()), guide)  # type: ignore[arg-type]


def _limits(band: AveragedBand, new: Array, directions: Array, level: float) -> Float[Array, "2 test versus"]:
    return jnp.stack([jnp.stack(band.interval(new, direction, level)) for direction in directions], axis=2)


@dataclass(frozen=True)
class Cate:
    """``RobustCATE`` with the averaged learner: blended, or ``additive``."""

    recipe: Recipe
    method: str
    additive: bool

    def __call__(self, given: Adjusted, level: float | None) -> Answer:
        fitted, sheet, new = given.fitted, _sheet(given.study.values), given.study.new.T
        task = fitted.joint_task() if self.method == "q" else fitted.task(self.method)
        if self.additive:
            model = _model(fit := regress(sheet, task, additive=True))
        else:
            sheet = effect.with_prognosis(sheet, fitted)
            fit, share, shift, _ = effect.blend(sheet, task, fitted, fitted.presence[0])
            arms: Any = fitted.function and _Traced(fitted.function)
            model = _model(fit, arms and Guide(arms, fitted.allocation, share, shift))
        answer = Answer(model.predict(new) @ given.directions.T)
        if level is None:
            return answer
        band = AveragedBand(model, uncertainty_of(sheet, task, fit))
        return answer._replace(limits=_limits(band, new, given.directions, level))


@dataclass(frozen=True)
class Calibrated:
    """``ModifierSelector``'s default: the calibrated selection, and a refit of up to ``slots`` covariates."""

    recipe: Recipe
    df: int
    alpha: float
    keep: tuple[int, ...]
    slots: int

    def __call__(self, given: Adjusted, level: float | None) -> Answer:
        study, task, keep = given.study, given.fitted.task(), np.array(self.keep, np.int32)
        splines = basis.rank_splines(study.values, jnp.ones_like(study.y), self.df, raw=self.df == 1)
        found = selection.calibrated(splines, task, keep, alpha=self.alpha, slots=self.slots)
        members, is_held = found.members, found.members != EMPTY
        sheet, new = _sheet(study.values[members]), study.new[members].T
        free = self.df * (jnp.isin(members, keep) | (is_held & (self.df == 1)))
        fit = effect.refit(sheet, task, free, is_held, curves=len(members))
        selected = jnp.isin(jnp.arange(len(splines)), members)
        answer = Answer(_model(fit).predict(new) @ given.directions.T, selected=selected, complete=~found.overflow)
        if level is None:
            return answer
        allowance = self._omitted(study, splines, task.after(fit.held_out), selected)
        band = AveragedBand(_model(fit), uncertainty_of(sheet, task, fit), allowance)
        return answer._replace(limits=_limits(band, new, given.directions, level))

    def _omitted(self, study: Drawn, splines: Array, left: Task, selected: Array) -> Float[Array, "contrast contrast"]:
        log_p = scores.log_p_value(*screened(splines, left, np.zeros(0, np.int32)))
        strongest = study.values[jnp.where(selected, jnp.inf, log_p).argmin()]
        return effect.omitted_variation(_sheet(strongest[None]), left, df=self.df) * ~selected.all()


@dataclass(frozen=True)
class CrossValidated:
    """``ModifierSelector`` with the penalised fit at the cross-validated lambda."""

    recipe: Recipe
    df: int
    options: PathOptions
    keep: tuple[int, ...]
    one_se: bool
    early_stop: bool

    def __call__(self, given: Adjusted, level: None) -> Answer:
        study, task, keep = given.study, given.fitted.task(), np.array(self.keep, np.int32)
        count, knots = len(study.values), jnp.stack([study.values.min(axis=1), study.values.max(axis=1)], axis=1)
        unit, new = (basis.unit_scale(each, knots, levels=basis.RAW_LEVELS) for each in (study.values, study.new))
        # A CPU multiplies whole registers faster.
        unit = jnp.pad(unit, ((0, padding.slots(count) - count), (0, -len(study.y) % REGISTER)))
        splines, task = Splines(unit, np.zeros(len(unit), bool), self.df), task.padded(unit.shape[1])
        arguments = Weightings.folds(task), self.options.numbers(task, given.scale), penalised.stopping(self.early_stop)
        tall = path.is_tall(task, count * self.df * task.multipliers.shape[1])
        found = path.whole(splines, task, keep, *arguments, method=self.options.method, tall=tall)
        chosen = path.choose(found, self.one_se)
        coef = found.coef[chosen, :count].reshape(count * self.df, -1).T
        fitted, predicted = (
            coef @ basis.spline_columns(each, self.df, False).reshape(count * self.df, -1)
            for each in (unit[:count], new)
        )
        contrasts = predicted.T + found.average[chosen] - fitted @ task.weights / task.weights.sum()
        selected = (found.norms[chosen, :count] > 0) | np.isin(np.arange(count), keep)
        return Answer(contrasts @ given.directions.T, selected=selected, converged=found.worst_gap <= self.options.tol)


Pipeline = Cate | Calibrated | CrossValidated


def slots(expected: int, count: int) -> int:
    """Room for the ``expected`` number of modifiers and a few false ones. Every slot is fitted, used or not."""
    return min(memory.bucket(expected + 3, least=8, steps=2), count)
