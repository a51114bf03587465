"""A fitted effect as plots read it: the numbers behind each figure, in the user's names and units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ..kernels.contrasts import coding
from ..recipes.penalised import PathRecord
from ..study.new_rows import Frame, read_rows
from ..study.reading import Study
from ..task import Task
from .averages import Means
from .summary import Facts
from .survival import SurvivalCurves

GRID_POINTS, BACKGROUND_ROWS = 60, 300


class TrainingRows(NamedTuple):
    study: Study
    values: np.ndarray
    """(row, covariate) values of the covariates that the effect reads."""
    task: Task


@dataclass(frozen=True, eq=False)
class EffectResult:
    """What ``model.result_`` holds. Its methods return the frames that ``jaxtem.plots`` draws.

    Attributes
    ----------
    frame : the covariates' names and levels, the arms, and whether larger outcomes are better.
    facts : the outcome's name, the loss, the arms' sizes and the like.
    benefit : from (row, covariate) values to (row, arm) outcomes, up to a term that the arms share.
    training : from the caller's name to the training rows. It raises for a loaded model.
    survival : from ``by`` and a confidence level to the adjusted curves of a censored outcome.
    """

    frame: Frame
    facts: Facts
    benefit: Callable[[np.ndarray], np.ndarray]
    training: Callable[[str], TrainingRows]
    survival: Callable[[Any, float], SurvivalCurves]

    def _values(self, X: Any) -> np.ndarray:
        if X is None:
            return self.training("A plot without X=").values
        return read_rows(X, self.frame.schema, self.frame.columns)[0]

    def _term(self, covariate: Any) -> int:
        schema, columns = self.frame.schema, self.frame.columns
        if not (found := np.flatnonzero(columns == schema.locate([covariate], "covariate")[0])).size:
            raise ValueError(
                f"The model does not use {covariate!r}. It uses {[schema.label(c) for c in columns[:10]]}."
            )
        return int(found[0])

    def _grid(self, term: int, x: np.ndarray) -> pd.DataFrame:
        """Where to evaluate a covariate: ``x`` as the model reads it, and a ``label`` for a level or for missing."""
        if levels := self.frame.schema.levels.get(self.frame.columns[term]):
            order = self.frame.schema.in_order(self.frame.columns[term])
            labels = ["missing" if levels[at] is None else str(levels[at]) for at in order]
            return pd.DataFrame({"x": np.array(order, float), "label": labels})
        distinct = np.unique(x[~np.isnan(x)])
        if len(distinct) <= 2:
            grid = pd.DataFrame({"x": distinct, "label": [f"{value:g}" for value in distinct]})
        else:
            grid = pd.DataFrame({"x": np.linspace(distinct[0], distinct[-1], GRID_POINTS), "label": None})
        gap = pd.DataFrame({"x": [np.nan], "label": ["missing"]})
        return pd.concat([grid, gap], ignore_index=True) if np.isnan(x).any() else grid

    def compared(self, arm: Any, versus: Any) -> tuple[Any, Any]:
        """The two arms that a plot compares. Its axis names them, so the first label may stand in for a reference."""
        arms = self.frame.arms
        versus = arms.labels[arms.baseline] if versus is None else versus
        return arms.labels[arms.contrast(arm, versus).argmax()], versus

    def marginal(self, covariate: Any, X: Any, arm: Any, versus: Any) -> tuple[pd.DataFrame, np.ndarray]:
        """The mean effect when every row's covariate is set to each value, and the (value, row) effects."""
        term, values = self._term(covariate), self._values(X)
        grid, background = self._grid(term, values[:, term]), values[:: 1 + len(values) // BACKGROUND_ROWS]
        rows = np.tile(background, (len(grid), 1))
        rows[:, term] = np.repeat(grid["x"].to_numpy(), len(background))
        effects = (self.benefit(rows) @ self.frame.arms.contrast(arm, versus)).reshape(len(grid), -1)
        return grid.assign(estimate=effects.mean(axis=1)), effects

    def by_index(self, arm: Any, versus: Any) -> pd.DataFrame:
        """Each training row's outcome, arm and index h(X): its predicted effect less the mean one."""
        study, values, _ = self.training("plots.index")
        effect = self.benefit(values) @ self.frame.arms.contrast(arm, versus)
        y, arm = study.outcome.shown(study.y), study.arms.name(study.arm)
        return pd.DataFrame({"index": effect - effect.mean(), "y": y, "arm": arm}).dropna()


@dataclass(frozen=True, eq=False)
class SelectorResult(EffectResult):
    """A sum of ``curves``, on an outcome divided by ``scale``. ``band`` and ``path`` are computed on request."""

    curves: Any
    scale: float
    averages: Means
    band: Callable[[], Any]
    path: Callable[[], PathRecord]

    def _against_all(self) -> np.ndarray:
        """(arm, arm) contrasts of each arm with the mean of all, weighted by their sizes."""
        return np.eye(len(self.facts.counts)) - self.facts.counts / self.facts.counts.sum()

    def _curve(self, curves: Any, term: int, x: np.ndarray, row: np.ndarray) -> np.ndarray:
        """(value, arm) effects with the other modifiers' centred curves at zero. Any ``row`` shows the constant."""
        constant = curves.predict(row) - sum(curves.component(*each) for each in enumerate(row.T))
        return (constant + curves.component(term, x)) @ (self._against_all() @ coding(len(self.facts.counts))).T

    def arm_curves(self, covariate: Any, X: Any = None, level: float = 0.95) -> dict[Any, pd.DataFrame]:
        """Each arm's effect against the arms' mean as one modifier varies, averaged over the others, with its band."""
        term, values, arms, band = self._term(covariate), self._values(X), self.frame.arms, self.band()
        grid, contrasts, frames = self._grid(term, values[:, term]), self._against_all(), {}
        x, average = grid["x"].to_numpy(), self.averages.along(contrasts, level)["se"]
        estimates, centres = (self.scale * self._curve(each, term, x, values[:1]) for each in (self.curves, band))
        for code in arms.order:
            variance = band.component_variance(term, x, contrasts[code] @ coding(len(contrasts)) * self.scale)
            reach = stdtrit(self.averages.freedom, 0.5 + level / 2) * np.sqrt(variance + average[code] ** 2)
            estimate, centre = estimates[:, code], centres[:, code]
            limits = {"lower": np.minimum(centre - reach, estimate), "upper": np.maximum(centre + reach, estimate)}
            frames[arms.labels[code]] = grid.assign(estimate=estimate, **limits)
        return frames

    def partial_residuals(self, covariate: Any) -> pd.DataFrame:
        """Each training row's residual, added to its own arm's curve."""
        term, (study, values, task) = self._term(covariate), self.training("Partial residuals")
        own = self._curve(self.curves, term, values[:, term], values[:1])[np.arange(len(values)), study.arm]
        residual = task.design._replace(clusters=None).within(task.residual(self.curves.predict(values)), task.weights)
        partial = np.where(task.weights > 0, self.scale * (residual + own), np.nan)
        return pd.DataFrame({"x": values[:, term], "arm": study.arms.name(study.arm), "partial": partial})

    def path_norms(self) -> tuple[pd.DataFrame, float | None]:
        """Each covariate's size along the path, and the chosen lambda if cross-validation chose one."""
        record = self.path()
        lambdas, chosen = record.table["lambda"], record.chosen
        norms = pd.DataFrame(record.norms, lambdas, self.frame.schema.labels[record.traced])
        return norms, None if chosen is None else lambdas[chosen]
