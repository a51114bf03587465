"""The numbers behind the plots of a fitted model, as frames in the user's names and units."""

from typing import Any

import numpy as np
import pandas as pd

from ..estimators.effect import EffectEstimator
from ..estimators.selector import ModifierSelector
from ..kernels.contrasts import coding
from ..learners.curves import z_value

GRID_POINTS, BACKGROUND_ROWS = 60, 300


def _values(model: EffectEstimator, X: Any) -> np.ndarray:
    return model._rows("A plot without X=").table.values if X is None else model._read(X)[0]


def _term(model: EffectEstimator, covariate: Any) -> int:
    model._check_fitted()
    schema, columns = model._frame.schema, model._frame.columns
    if not (found := np.flatnonzero(columns == schema.locate([covariate], "covariate")[0])).size:
        raise ValueError(f"The model does not use {covariate!r}. It uses {[schema.label(c) for c in columns[:10]]}.")
    return int(found[0])


def _grid(model: EffectEstimator, term: int, x: np.ndarray) -> pd.DataFrame:
    """Where to evaluate a covariate: ``x`` as the model reads it, and a ``label`` for a level or for missing."""
    if levels := model._frame.schema.levels.get(model._frame.columns[term]):
        labels = ["missing" if level is None else str(level) for level in levels]
        return pd.DataFrame({"x": np.arange(len(levels), dtype=float), "label": labels}).sort_values(
            "label", ignore_index=True
        )
    distinct = np.unique(x[~np.isnan(x)])
    if len(distinct) <= 2:
        grid = pd.DataFrame({"x": distinct, "label": [f"{value:g}" for value in distinct]})
    else:
        grid = pd.DataFrame({"x": np.linspace(distinct[0], distinct[-1], GRID_POINTS), "label": None})
    return (
        pd.concat([grid, pd.DataFrame({"x": [np.nan], "label": ["missing"]})], ignore_index=True)
        if np.isnan(x).any()
        else grid
    )


def _by_arm(model: EffectEstimator) -> np.ndarray:
    """(arm, contrast): Park's components g_{j,a}, which average to zero over the arms' shares."""
    counts, basis = model._result.facts.counts, coding(len(model._frame.arms.labels))
    return (basis - counts @ basis / counts.sum()) * model._result.scale


def arm_curves(
    model: ModifierSelector, covariate: Any, X: Any, level: float
) -> tuple[dict[Any, pd.DataFrame], pd.DataFrame | None]:
    """One modifier's curve and band for each arm, and the training rows' partial residuals if they are at hand."""
    term, arms, directions = _term(model, covariate), model._frame.arms, _by_arm(model)
    grid = _grid(model, term, _values(model, X)[:, term])
    curves = model._result.model
    band: Any = model._band()
    x, frames = grid["x"].to_numpy(), {}
    for code in arms.order:
        estimate, centre = (each.component(term, x) @ directions[code] for each in (curves, band))
        reach = z_value(level) * np.sqrt(band.component_variance(term, x, directions[code]))
        limits = {"lower": np.minimum(centre - reach, estimate), "upper": np.maximum(centre + reach, estimate)}
        frames[arms.labels[code]] = grid.assign(estimate=estimate, **limits)
    if (training := model._training) is None:
        return frames, None
    values, arm = training.table.values, training.study.arm
    own = (curves.component(term, values[:, term]) * directions[arm]).sum(axis=1)
    partial = training.task.residual(curves.predict(values)) * model._result.scale + own
    return frames, pd.DataFrame({"x": values[:, term], "arm": arms.name(arm), "partial": partial})


def marginal_effect(
    model: EffectEstimator, covariate: Any, X: Any, arm: Any, versus: Any
) -> tuple[pd.DataFrame, np.ndarray]:
    """The mean predicted effect when every row's covariate is set to each value, and the (value, row) effects."""
    term, direction, values = _term(model, covariate), model._direction(arm, versus), _values(model, X)
    grid, background = _grid(model, term, values[:, term]), values[:: 1 + len(values) // BACKGROUND_ROWS]
    rows = np.tile(background, (len(grid), 1))
    rows[:, term] = np.repeat(grid["x"].to_numpy(), len(background))
    effects = (model._result.model.predict(rows) @ direction).reshape(len(grid), -1)
    return grid.assign(estimate=effects.mean(axis=1)), effects


def outcome_by_index(model: EffectEstimator, arm: Any, versus: Any) -> pd.DataFrame:
    """Each training row's outcome, arm and index h(X): its predicted effect less the mean one."""
    direction, training = model._direction(arm, versus), model._rows("plots.index")
    effect, study = model._result.model.predict(training.table.values) @ direction, training.study
    return pd.DataFrame({"index": effect - effect.mean(), "y": study.y, "arm": study.arms.name(study.arm)})


def received_arms(model: EffectEstimator) -> np.ndarray:
    study = model._rows("plots.overlap").study
    return study.arms.name(study.arm)


def contrast_names(model: EffectEstimator, arm: Any, versus: Any) -> tuple[Any, Any]:
    """The two arms that a plot compares. Its axis names them, so the first label may stand in for a reference."""
    model._check_fitted()
    arms = model._frame.arms
    versus = arms.labels[arms.baseline] if versus is None else versus
    return arms.labels[arms.contrast(arm, versus).argmax()], versus


def path_norms(model: ModifierSelector) -> tuple[pd.DataFrame, float | None]:
    """Each covariate's size along the path, and the chosen lambda if cross-validation chose one."""
    record = model._path()
    lambdas = record.table["lambda"]
    return pd.DataFrame(
        record.norms, lambdas, model._frame.schema.labels[record.traced]
    ), None if record.chosen is None else lambdas[record.chosen]


def outcome_name(model: EffectEstimator) -> str:
    return model._result.facts.outcome
