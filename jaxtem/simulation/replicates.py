"""One replicate of a simulation: draw its data, fit every model, and measure each against the truth."""

import warnings
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ..designs import Sample
from ..estimators.fitted import FittedEstimator
from ..recipes import nuisances
from ..runtime import lanes, memory

MEASURES = ("true_positive_rate", "false_positives", "mse", "mae", "regret")
# A replicate's test rows are the design's sample at its seed plus this, which no replicate's own seed reaches.
TEST_SEED_OFFSET = 2**31

_raised: ContextVar[list[type]] = ContextVar("raised")


def _measure(model: Any, design: Any, data: Sample, test: Sample, level: float | None) -> dict[str, Any]:
    """The built-in measures that this model and design allow."""
    row: dict[str, Any] = {}
    if hasattr(model, "selected_"):
        row["selected"] = selected = tuple(model.selected_)
        if (modifiers := getattr(design, "modifiers", None)) is not None:
            found = len(set(selected) & set(modifiers))
            row |= {
                "true_positive_rate": found / len(modifiers) if modifiers else np.nan,
                "false_positives": len(selected) - found,
            }

    arms, truth = np.unique(data.treatment), test.effect.reshape(len(test.effect), -1).astype(float)
    is_plain = len(arms) == 2 and not isinstance(model, FittedEstimator)
    contrasts = [{}] if is_plain else [{"arm": arm, "versus": arms[0]} for arm in arms[1:]]
    by_arm, sign = np.pad(truth, ((0, 0), (1, 0))), 1 if getattr(model, "maximize", True) else -1
    if hasattr(model, "predict"):
        effects = np.column_stack([model.predict(test.X, **contrast) for contrast in contrasts])
        row |= {"mse": np.mean((effects - truth) ** 2), "mae": np.mean(abs(effects - truth))}
        chosen = (sign * np.pad(effects, ((0, 0), (1, 0)))).argmax(axis=1)
    else:
        chosen = np.searchsorted(arms, model.recommend(test.X))
    row["regret"] = np.mean((sign * by_arm).max(axis=1) - sign * by_arm[np.arange(len(chosen)), chosen])
    if level is not None and hasattr(model, "predict_interval"):
        lower, upper = np.stack([model.predict_interval(test.X, level=level, **contrast) for contrast in contrasts], -1)
        row |= {"coverage": np.mean((lower <= truth) & (truth <= upper)), "width": np.mean(upper - lower)}
    return row


def _is_ours(model: Any) -> bool:
    """Whether nothing in the model is another library's, which might not be safe to run on several threads."""
    parts = [model, *model.get_params().values()] if isinstance(model, FittedEstimator) else [model]
    return all(type(part).__module__.startswith("jaxtem.") for part in parts if hasattr(part, "fit"))


@dataclass(frozen=True)
class Experiment:
    """What every replicate of one design does."""

    name: Any
    design: Any
    models: dict
    metrics: dict
    level: float | None
    n_test: int

    def _fit(self, template: Any, data: Sample, test: Sample, known: dict) -> dict[str, Any]:
        """A failure is reported in the row. ``known`` holds the nuisances that earlier models fitted to ``data``."""
        row: dict[str, Any] = {"error": None}
        raised: list[type] = []
        _raised.set(raised)
        try:
            model, context = clone(template, safe=False), copy_context()
            if isinstance(model, FittedEstimator):
                model.set_params(progress=False)
            context.run(nuisances.shared.set, known if _is_ours(model) else None)
            context.run(model.fit, data.X, data.y, treatment=data.treatment)
            row |= _measure(model, self.design, data, test, self.level)
            row |= {metric: function(model, data, test) for metric, function in self.metrics.items()}
        except Exception as error:
            lanes.stop_if_cancelled()
            row["error"] = f"{type(error).__name__}: {error}"
        row["converged"] = row["error"] is None and not any(issubclass(kind, ConvergenceWarning) for kind in raised)
        return row

    def _replicate(self, seed: int) -> list[dict]:
        data, test = self.design.sample(seed), self.design.sample(seed + TEST_SEED_OFFSET, self.n_test)
        labels = {"design": self.name, "seed": seed, "n": len(data.y)}
        known: dict = {}
        return [labels | {"model": name} | self._fit(each, data, test, known) for name, each in self.models.items()]

    def run(self, seeds: range, most: int) -> list[dict]:
        """A row for each seed and model, with at most ``most`` replicates in flight."""
        n, p = np.shape(self.design.sample(seeds.start).X)
        width = min(memory.fits_in_flight(n + self.n_test, p), most) if all(map(_is_ours, self.models.values())) else 1
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = lambda message, category, *_: _raised.get([]).append(category)
            replicates = lanes.run(self._replicate, seeds, width=width, label=str(self.name))
        return [row for rows in replicates for row in rows]
