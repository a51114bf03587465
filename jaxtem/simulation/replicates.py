"""Every replicate of one design. What the device cannot run takes a plain loop over ``fit``."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ..designs import Design, Sample
from ..estimators.effect import EffectEstimator
from ..estimators.fitted import FittedEstimator
from ..estimators.state import Shape
from ..runtime import lanes, memory, progress
from ..study.messages import held_warnings
from . import device, measures
from .measures import TEST_SEED_OFFSET

# On a CPU, fewer replicates than this are fitted before their program would have compiled.
LEAST_COMPILED = 64

Rows = dict[tuple[int, Any], dict[str, Any]]
"""By seed and model's name."""


def _measure(model: Any, design: Any, data: Sample, test: Sample, level: float | None) -> dict[str, Any]:
    """The built-in measures that this model and design allow."""
    row: dict[str, Any] = {}
    if hasattr(model, "selected_"):
        row |= measures.of_selection(tuple(model.selected_), getattr(design, "modifiers", None))
    arms, truth = np.unique(data.treatment), test.effect.reshape(len(test.effect), -1).astype(float)
    is_plain = len(arms) == 2 and not isinstance(model, FittedEstimator)
    contrasts = [{}] if is_plain else [{"arm": arm, "versus": arms[0]} for arm in arms[1:]]
    maximize = getattr(model, "maximize", True)
    if hasattr(model, "predict"):
        effects = np.column_stack([model.predict(test.X, **contrast) for contrast in contrasts])
        row |= measures.of_effects(effects, truth, maximize)
    else:
        row |= measures.of_choices(np.searchsorted(arms, model.recommend(test.X)), truth, maximize)
    if level is not None and hasattr(model, "predict_interval"):
        limits = [model.predict_interval(test.X, level=level, **contrast) for contrast in contrasts]
        row |= measures.of_limits(np.stack(limits, axis=-1), truth)
    return row


def _is_ours(model: Any) -> bool:
    """Whether nothing in the model is another library's, which might not be safe to run on several threads."""
    parts = [model, *model.get_params().values()] if isinstance(model, FittedEstimator) else [model]
    return all(type(part).__module__.startswith("jaxtem.") for part in parts if hasattr(part, "fit"))


@contextmanager
def _warnings_raised(foreign: bool) -> Iterator[list[type[Warning]]]:
    """The kinds of warning that a fit raised, once it is over. Other libraries' can be caught on one thread only."""
    kinds: list[type[Warning]] = []
    if foreign:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield kinds
        kinds += [each.category for each in caught]
    else:
        with held_warnings() as held:
            yield kinds
        kinds += [kind for _, kind in held]


def _described(error: Exception) -> str:
    lanes.stop_if_cancelled()
    return f"{type(error).__name__}: {error}"


def _plain(value: Any) -> Any:
    """A metric's result as pandas can sum it."""
    return np.asarray(value)[()] if isinstance(value, jax.Array | np.ndarray) else value


@dataclass(frozen=True)
class Experiment:
    """What every replicate of one design does."""

    name: Any
    design: Any
    models: dict
    metrics: dict[str, Callable]
    level: float | None
    n_test: int

    def _fit(self, template: Any, data: Sample, test: Sample, known: dict) -> dict[str, Any]:
        """A failure is reported in the row. ``known`` holds the nuisances that earlier models fitted to ``data``."""
        is_ours, failures = _is_ours(template), []
        with _warnings_raised(foreign=not is_ours) as raised:
            try:
                model = clone(template, safe=False)
                if isinstance(model, FittedEstimator):
                    model.set_params(progress=False)
                if is_ours and isinstance(model, EffectEstimator):
                    model._fit_sharing(data.X, data.y, data.treatment, known)
                else:
                    model.fit(data.X, data.y, treatment=data.treatment)
                row = _measure(model, self.design, data, test, self.level)
            except Exception as error:
                return {"error": _described(error), "converged": False}
            for metric, function in self.metrics.items():
                try:
                    row[metric] = _plain(function(model, data, test))
                except Exception as error:
                    failures.append(f"{_described(error)} (in the metric {metric!r})")
        converged = not any(issubclass(kind, ConvergenceWarning) for kind in raised)
        return row | {"error": "; ".join(failures) or None, "converged": converged}

    def _replicate(self, seed: int, names: list) -> Rows:
        try:
            data, test = self.design.sample(seed), self.design.sample(seed + TEST_SEED_OFFSET, self.n_test)
            labels = {"n": len(data.y)}
        except Exception as error:
            failure = {"error": f"{_described(error)} (in the design)", "converged": False}
            return {(seed, name): failure for name in names}
        known: dict = {}
        return {(seed, name): labels | self._fit(self.models[name], data, test, known) for name in names}

    def _entries(self, replicates: int) -> dict[Any, device.Entry]:
        """The models that the device can run."""
        if type(self.design) is not Design or self.metrics or (memory.on_cpu() and replicates < LEAST_COMPILED):
            return {}
        try:
            covariates = len(device.shapes(self.design, self.n_test).study.values)
        except Exception:
            # The loop meets the same error, and reports it in every row.
            return {}
        shape = Shape(self.design.n, covariates, len(self.design.modifiers or ()), self.level is not None)
        ours = {
            name: each for name, each in self.models.items() if isinstance(each, EffectEstimator) and _is_ours(each)
        }
        pipelines = {name: model._pipeline(shape) for name, model in ours.items()}
        return {name: device.Entry(each, bool(ours[name].maximize)) for name, each in pipelines.items() if each}

    def _room(self, seed: int) -> int:
        """How many fits may run together on threads."""
        with suppress(Exception):
            if all(map(_is_ours, self.models.values())):
                n, p = np.shape(self.design.sample(seed).X)
                return memory.fits_in_flight(n + self.n_test, p)
        return 1

    def _loop(self, wanted: dict[int, list], rows: Rows, most: int | None, n_jobs: int) -> None:
        if n_jobs != 1 and len(wanted) > 1:
            calls = (delayed(self._replicate)(*each) for each in wanted.items())
            with progress.bar(len(wanted), str(self.name)) as meter:
                for found in Parallel(n_jobs, return_as="generator_unordered")(calls):
                    rows.update(found)
                    meter.update()
            return
        width = min(self._room(next(iter(wanted))), most or len(wanted))
        items = list(wanted.items())
        lanes.run(lambda each: rows.update(self._replicate(*each)), items, width=width, label=str(self.name))

    def run(self, seeds: range, rows: Rows, *, replicates: int, most: int | None, n_jobs: int) -> None:
        """Add a row for each seed and model as it is finished, so that an interruption loses none.

        ``replicates`` counts those of every host, and ``most`` caps those in flight.
        """
        if seeds and (entries := self._entries(replicates)):

            def keep(seed: int, name: Any, row: dict[str, Any]) -> None:
                rows[seed, name] = row | {"n": self.design.n}

            device.Programs(self.design, self.n_test, entries, self.level).run(seeds, most, keep, str(self.name))
        wanted = {seed: names for seed in seeds if (names := [n for n in self.models if (seed, n) not in rows])}
        if wanted:
            self._loop(wanted, rows, most, n_jobs)
