"""Many replicates in one call, and the summaries of their rows."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from ..estimators.fitted import FittedEstimator
from ..runtime import hosts, lanes, memory
from ..sampling import generator
from ..study import options
from ..study.messages import some, warn
from .measures import INTERVAL_MEASURES, MEASURES, TEST_SEED_OFFSET
from .replicates import Experiment, Rows

_LABELS = ("design", "model", "seed", "n", "selected", "converged", "error")


def _named(given: Any, argument: str, needs: str) -> dict:
    named = dict(given) if isinstance(given, Mapping) else {type(given).__name__: given}
    if not named or not all(hasattr(each, needs) for each in named.values()):
        raise TypeError(f"{argument} must be an object with a {needs} method, or a dict of them by name.")
    return named


def _run(experiment: Experiment, seeds: range, rows: Rows, chunk: int | None, n_jobs: int) -> None:
    """Split the seeds between hosts."""

    def own(start: int, stop: int) -> Rows:
        experiment.run(seeds[start:stop], rows, replicates=len(seeds), most=chunk, n_jobs=n_jobs)
        return rows

    for share in hosts.share(own, len(seeds), hosts.count()):
        rows.update(share)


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
    n_jobs: int = 1,
    progress: bool | str = "auto",
) -> pd.DataFrame:
    """Fit every model to the same draws of every design, and return a row for each fit.

    ``designs`` and ``models`` are one of each, or dicts by name. ``design.sample(seed)`` gives a row's data again.
    ``metrics`` maps a name to ``f(model, data, test)``. With ``level``, intervals are judged too. ``chunk`` caps
    the replicates in flight, which the free memory decides otherwise. ``n_jobs`` is a number of worker processes, or
    -1 for one on each core, for the fits that take a loop in Python. Neither changes the results. A design, fit or
    metric that raises gives a row with an ``error``, and Ctrl-C returns the rows that are finished.
    """
    designs, models, metrics = (
        _named(designs, "designs", "sample"),
        _named(models, "models", "fit"),
        dict(metrics or {}),
    )
    options.whole("replicates", replicates, 1)
    options.whole("n_test", n_test, 1)
    options.whole("chunk", 1 if chunk is None else chunk, 1)
    options.whole("n_jobs", n_jobs, -1 if n_jobs == -1 else 1)
    if n_jobs != 1 and not memory.on_cpu():
        raise ValueError("n_jobs is for CPUs: worker processes would compete for the accelerator. Leave it at 1.")
    if level is not None:
        options.between("level", level, 0, 1)
    measures = [*MEASURES, *(INTERVAL_MEASURES if level else ())]
    if clashes := set(metrics) & {*measures, *_LABELS}:
        raise ValueError(f"metrics uses the built-in names {some(clashes)}. Choose others.")
    for model in models.values():
        if isinstance(model, FittedEstimator):
            model._check_options()
    first = generator(options.check_run(random_state, progress), "replicates").integers(TEST_SEED_OFFSET - 2**24)
    seeds = range(first, first + replicates)

    found: dict[Any, Rows] = {name: {} for name in designs}
    try:
        with lanes.working(progress):
            for name, design in designs.items():
                _run(Experiment(name, design, models, metrics, level, n_test), seeds, found[name], chunk, n_jobs)
    except KeyboardInterrupt:
        done, planned = sum(map(len, found.values())), len(designs) * len(models) * replicates
        warn(f"simulate was interrupted. The table holds the {done} of {planned} fits that had finished.")
    frame = pd.DataFrame(
        [
            {"design": design, "model": model, "seed": seed} | rows[seed, model]
            for design, rows in found.items()
            for seed in seeds
            for model in models
            if (seed, model) in rows
        ]
    )
    return frame.reindex(columns=[*_LABELS[:4], *measures, *metrics, *_LABELS[4:]])


def summarize(results: pd.DataFrame) -> pd.DataFrame:
    """Each measure's mean and Monte Carlo standard error, by design and model, with the counts behind them."""
    measured = results.drop(columns=list(_LABELS)).dropna(axis=1, how="all")
    # A true-or-false metric with a gap is a column of objects.
    flags = [name for name in measured if pd.api.types.infer_dtype(measured[name]) == "boolean"]
    numbers = measured.astype(dict.fromkeys(flags, float)).select_dtypes("number")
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
