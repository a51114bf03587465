"""Many replicates in one call. Each is a lane of the code that ``fit`` runs."""

import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from .designs import Sample
from .fitted import FittedEstimator
from .fitting import nuisances
from .inputs import options
from .inputs.messages import some
from .runtime import hosts, lanes, memory
from .sampling import generator

MEASURES = ("true_positive_rate", "false_positives", "mse", "mae", "regret")
_LABELS = ("design", "model", "seed", "n", "selected", "converged", "error")
# A replicate's test rows are the design's sample at its seed plus this, which no replicate's own seed reaches.
TEST_SEED_OFFSET = 2**31

_raised: ContextVar[list[type]] = ContextVar("raised")


def _named(given: Any, argument: str, needs: str) -> dict:
    named = dict(given) if isinstance(given, Mapping) else {type(given).__name__: given}
    if not named or not all(hasattr(each, needs) for each in named.values()):
        raise TypeError(f"{argument} must be an object with a {needs} method, or a dict of them by name.")
    return named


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


def _replicate(design: Any, models: dict, metrics: dict, level: float | None, n_test: int, seed: int) -> list[dict]:
    data, test = design.sample(seed), design.sample(seed + TEST_SEED_OFFSET, n_test)
    rows = []
    known: dict = {}
    for name, template in models.items():
        row: dict[str, Any] = {"model": name, "seed": seed, "n": len(data.y), "error": None}
        raised: list[type] = []
        _raised.set(raised)
        try:
            model = clone(template, safe=False)
            if isinstance(model, FittedEstimator):
                model.set_params(progress=False)
            context = copy_context()
            context.run(nuisances.shared.set, known if _is_ours(model) else None)
            context.run(model.fit, data.X, data.y, treatment=data.treatment)
            row |= _measure(model, design, data, test, level)
            row |= {metric: function(model, data, test) for metric, function in metrics.items()}
        except Exception as error:
            lanes.stop_if_cancelled()
            row["error"] = f"{type(error).__name__}: {error}"
        row["converged"] = row["error"] is None and not any(issubclass(kind, ConvergenceWarning) for kind in raised)
        rows.append(row)
    return rows


def _is_ours(model: Any) -> bool:
    """Whether nothing in the model is another library's, which might not be safe to run on several threads."""
    parts = [model, *model.get_params().values()] if isinstance(model, FittedEstimator) else [model]
    return all(type(part).__module__.startswith("jaxtem.") for part in parts if hasattr(part, "fit"))


def simulate(
    designs: Any,
    models: Any,
    *,
    replicates: int,
    metrics: Mapping[str, Callable] | None = None,
    level: float | None = None,
    n_test: int = 1000,
    random_state: int | None = 0,
    chunk: int | None = None,
    progress: bool | str = "auto",
) -> pd.DataFrame:
    """Fit every model to the same draws of every design, and return a row for each fit.

    ``designs`` and ``models`` are one of each, or dicts by name. ``design.sample(seed)`` gives a row's data again.
    ``metrics`` maps a name to ``f(model, data, test)``. With ``level``, intervals are judged too. ``chunk`` caps
    the replicates in flight, which the free memory decides otherwise; it does not change the results.
    """
    designs, models, metrics = (
        _named(designs, "designs", "sample"),
        _named(models, "models", "fit"),
        dict(metrics or {}),
    )
    options.whole("replicates", replicates, 1)
    options.whole("n_test", n_test, 1)
    options.whole("chunk", 1 if chunk is None else chunk, 1)
    if level is not None:
        options.between("level", level, 0, 1)
    measures = [*MEASURES, *(["coverage", "width"] if level else [])]
    if clashes := set(metrics) & {*measures, *_LABELS}:
        raise ValueError(f"metrics uses the built-in names {some(clashes)}. Choose others.")
    for model in models.values():
        if isinstance(model, FittedEstimator):
            model._check_options()
    first = generator(options.check_run(random_state, progress), "replicates").integers(TEST_SEED_OFFSET - 2**24)
    seeds = range(first, first + replicates)

    def study(name: Any, design: Any) -> pd.DataFrame:
        n, p = np.shape(design.sample(seeds[0]).X)
        width = min(memory.fits_in_flight(n + n_test, p), chunk or replicates)

        def own(start: int, stop: int) -> list[list[dict]]:
            return lanes.run(
                lambda seed: _replicate(design, models, metrics, level, n_test, seed),
                seeds[start:stop],
                width=width if all(map(_is_ours, models.values())) else 1,
                label=str(name),
            )

        rows = [
            row for share in hosts.share(own, replicates, hosts.count()) for replicate in share for row in replicate
        ]
        return pd.DataFrame(rows).assign(design=pd.Series([name] * len(rows)))

    with lanes.working(progress), warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, category, *_: _raised.get([]).append(category)
        frame = pd.concat([study(name, design) for name, design in designs.items()], ignore_index=True)
    return frame.reindex(columns=[*_LABELS[:4], *measures, *metrics, *_LABELS[4:]])


def summarize(results: pd.DataFrame) -> pd.DataFrame:
    """Each measure's mean and Monte Carlo standard error, by design and model, with the counts behind them."""
    numbers = results.drop(columns=list(_LABELS)).dropna(axis=1, how="all").select_dtypes(["number", "bool"])
    keys = [results["design"], results["model"]]
    groups, whole = numbers.groupby(keys, sort=False), results.groupby(keys, sort=False)
    counts = {"replicates": whole.size(), "errors": whole["error"].count(), "converged": whole["converged"].mean()}
    pairs = ({name: groups[name].mean(), f"{name}_se": groups[name].sem()} for name in numbers)
    return pd.DataFrame(counts | {name: column for pair in pairs for name, column in pair.items()})


def selection_rates(results: pd.DataFrame) -> pd.DataFrame:
    """The share of replicates that selected each covariate, by design and model. One never selected has no column."""
    selecting = results.dropna(subset="selected")
    totals = selecting.groupby(["design", "model"], sort=False).size()
    counts = selecting.explode("selected").groupby(["design", "model", "selected"]).size().unstack(fill_value=0)
    return counts.reindex(totals.index, fill_value=0).div(totals, axis=0).rename_axis(columns="covariate")
