"""The level of the outcome given X, which turns effects into expected outcomes."""

from dataclasses import dataclass, replace

import numpy as np

from ..learners.surfaces import Surface
from ..study.design import read_design
from ..study.messages import held_warnings
from ..study.outcome import Outcome
from .nuisances import Nuisances, Recipe, fit_nuisances


@dataclass(frozen=True, eq=False)
class Baseline:
    """The arms' outcome models on these ``columns`` of X, mixed by ``shares``. Outcomes lie within ``limits``."""

    columns: np.ndarray
    arms: Surface
    shares: np.ndarray
    centre: float
    scale: float
    limits: np.ndarray

    def outcomes(self, values: np.ndarray, benefit: np.ndarray) -> np.ndarray:
        """(row, arm) expected outcomes that differ exactly as ``benefit`` does."""
        mixed = ((self.centre + self.scale * self.arms.predict(values) - benefit) * self.shares).sum(axis=1)
        least, most = self.limits[0] - benefit.min(axis=1), self.limits[1] - benefit.max(axis=1)
        outcomes = mixed.clip(least, np.maximum(least, most))[:, None] + benefit
        # The level already keeps them inside, but for rounding.
        return np.where((least <= most)[:, None], outcomes.clip(*self.limits), outcomes)


def _on_x_alone(nuisances: Nuisances, recipe: Recipe) -> Nuisances:
    """Weighted so that the arms are as if assigned by X, whatever else is averaged out without confounding."""
    study, fitted = nuisances.study, nuisances.fitted
    outside = study.adjust is not None or study.strata is not None or fitted.settings.varies_outside
    if fitted.function is not None and not outside:
        return nuisances
    ratios = (study.received * fitted.chances_by_x).sum(axis=1) / (study.received * nuisances.propensity).sum(axis=1)
    weights = study.weights * (ratios if fitted.settings.varies_outside else 1)
    design = read_design(study.arm, None, study.clusters)
    study = replace(study, adjust=None, strata=None, strata_labels=None, propensity=None, design=design)
    if study.outcome.incomplete:
        # What was lost may have depended on the variables that are dropped here, so the pseudo-outcome is kept.
        study, recipe = replace(study, outcome=Outcome(study.y, study.outcome.name)), replace(recipe, loss="squared")
    with held_warnings():
        plain = replace(recipe, assignment="randomized", main_effect="auto", cv=2)
        return fit_nuisances(replace(study, weights=weights / weights.mean()), plain)


def fit_baseline(nuisances: Nuisances, recipe: Recipe) -> Baseline:
    fit = _on_x_alone(nuisances, recipe)
    study, arms = fit.study, fit.outcome_model(fit.columns)
    # A robust fit follows the bulk of the outcomes, and the expectation includes their tails.
    residual = fit.base.target - (fit.means * study.received).sum(axis=1)
    centre = fit.centre + fit.scale * (fit.base.loss != "squared") * float(
        np.average(residual, weights=fit.base.weights)
    )
    return Baseline(fit.columns, arms, study.shares, centre, fit.scale, nuisances.study.outcome.limits)
