"""Time every public call: ``python bench/sweep.py [--data FOLDER] [--only REGEX] [--inputs NAME ...] [--scaling]``.

Each model starts in a fresh process, with a frame. A call is timed once as it comes, with the peak memory so far, and
once warm. ``--scaling`` instead grows the rows, columns, levels and arms tenfold, and counts compilations. ``--frames``
compares the types of a wide frame's columns. Calls that an older release on ``PYTHONPATH`` lacks are left out.
"""

import argparse
import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import psutil
import real_data
from measuring import fresh, peak_gb, seconds, show, warm

import jaxtem
from jaxtem import ModifierSelector, OutcomeWeightedRule, RobustCATE

SIZES = {"small": (317, 7), "large": (17_000, 43)}
# Compilation is a small part of a fit that takes this many seconds, so it is not repeated.
LONG_FIT = 15
REAL = ("actg175", "star", "hypertension", "hillstrom")


def synthetic(n: int, p: int, arms: int = 2, levels: int = 0):
    rng = np.random.default_rng(7)
    X, arm = rng.normal(size=(n, p)), rng.integers(arms, size=n)
    y = X[:, 2] + arm % 2 * (X[:, 0] + np.sin(2 * X[:, 1])) + rng.standard_t(5, n)
    if levels:
        site = rng.integers(levels, size=n)
        X, y = pd.DataFrame(X).assign(site=pd.Categorical(site)), y + site % 2
    return X, y, {"treatment": arm}


def fitting(model):
    return lambda X, y, keywords: lambda: model.fit(X, y, **keywords)


def predicting(model, count: int, method: str = "predict"):
    def prepare(X, y, keywords):
        picks, arms = np.arange(count) % len(X), np.unique(keywords["treatment"])
        rows = X.iloc[picks] if isinstance(X, pd.DataFrame) else X[picks]
        return lambda: getattr(model, method)(rows, arms[1], arms[0])

    return prepare


def plot(model):
    for ax in (jaxtem.plots.importances(model), jaxtem.plots.path(model), jaxtem.plots.overlap(model)):
        ax.figure.savefig(io.BytesIO(), format="png")
    sys.modules["matplotlib.pyplot"].close("all")


def simulating(X, *_):
    design = jaxtem.designs.planted(X, min(len(X), 2000), lambda rows: 1.0)
    return lambda: jaxtem.simulate(design, ModifierSelector(), replicates=10)


def asking(model, method: str):
    """A report that takes a covariate's name, or none."""
    return lambda X, *_: lambda: getattr(model, method)(*[[X.columns[0]]] * (method == "subgroups"))


def comparing(X, y, keywords):
    models = {"selector": ModifierSelector(), "tree": jaxtem.PolicyTree()}
    return lambda: jaxtem.compare(models, X, y, **keywords)


def censored(X, y, keywords):
    time, end = pd.Series(y).rank(pct=True).to_numpy(), np.random.default_rng(0).uniform(0, 2, len(y))
    return fitting(RobustCATE())(X, jaxtem.Survival(np.minimum(time, end), time <= end, 0.7), keywords)


def life(model, **uses):
    """A fit, and then what is asked of it."""
    steps = {"fit": fitting(model), "predict 1": predicting(model, 1)}
    steps["interval 1000"] = predicting(model, 1000, "predict_interval")
    steps |= {name: lambda *_, use=use: lambda: use(model) for name, use in uses.items()}
    return steps | {"predict 1,000,000": predicting(model, 1_000_000)}


FOLDER = tempfile.TemporaryDirectory()
FILE = Path(FOLDER.name, "model")
STORING = {"save": lambda model: model.save(FILE), "load": lambda _: jaxtem.load(FILE)}
OTHER_LEARNERS = ("additive", "boosting", "network", "forest")
OTHER_FITS = {
    "selector lad": ModifierSelector(loss="lad"),
    **{f"selector cv {each}": ModifierSelector(selection="cv", loss=each) for each in ("squared", "huber", "lad")},
    **{f"selector cv {each}": ModifierSelector(selection="cv", penalty=each) for each in ("scad", "mcp")},
    "selector cv cyclic": ModifierSelector(selection="cv", solver="cyclic"),
    **{f"cate {each} lad": RobustCATE(learner=each, loss="lad") for each in ("auto", *OTHER_LEARNERS)},
    "cate gam": RobustCATE(learner=jaxtem.learners.Additive(penalty="scad")),
    "owl": OutcomeWeightedRule("transformed"),
}
# Each entry runs in a process of its own, one step after another. A step takes the data and returns what is timed.
JOBS = {
    "selector": life(
        ModifierSelector(), summary=ModifierSelector.summary, stability=ModifierSelector.stability, plots=plot
    ),
    "cate": life(RobustCATE(), **STORING),
    **{f"cate {each}": life(RobustCATE(learner=each)) for each in OTHER_LEARNERS},
    **{name: {"fit": fitting(model)} for name, model in OTHER_FITS.items()},
    "screen": {"": lambda X, y, keywords: lambda: jaxtem.screen(X, y, **keywords)},
    "evaluate": {"": lambda X, y, keywords: lambda: jaxtem.evaluate(ModifierSelector(), X, y, **keywords)},
    "simulate": {"10 replicates": simulating},
}
if hasattr(jaxtem, "PolicyTree"):
    REPORTED = RobustCATE()
    JOBS["reports"] = {"fit": fitting(REPORTED)}
    JOBS["reports"] |= {each: asking(REPORTED, each) for each in ("subgroups", "balance", "sensitivity")}
    JOBS |= {"tree": {"fit": fitting(jaxtem.PolicyTree())}, "compare": {"": comparing}, "survival": {"fit": censored}}
# Each entry is (rows, columns, arms, levels), and then the same with one of them ten times as large.
GROWTH = {
    "rows": [(20_000, 20, 2, 0), (200_000, 20, 2, 0)],
    "many rows": [(200_000, 20, 2, 0), (2_000_000, 20, 2, 0)],
    "columns": [(2000, 10, 2, 0), (2000, 100, 2, 0)],
    "many columns": [(1000, 2000, 2, 0), (1000, 20_000, 2, 0)],
    "arms": [(6000, 10, 2, 0), (6000, 10, 20, 0)],
    "levels": [(6000, 10, 2, 30), (6000, 10, 2, 300)],
}


def measure(job: str, name: str, folder: str | None) -> dict:
    X, y, keywords = synthetic(*SIZES[name]) if name in SIZES else getattr(real_data, name)(folder)
    if job == "owl" and len(np.unique(keywords["treatment"])) > 2:
        return {}
    X, rows = pd.DataFrame(X).add_prefix("x") if name in SIZES else X, {}
    for step, prepare in JOBS[job].items():
        row = rows[f"{job} {step}"] = {"first s": seconds(prepare(X, y, keywords)), "peak GB": peak_gb()}
        if step != "fit" or row["first s"] < LONG_FIT:
            row["warm s"] = seconds(prepare(X, y, keywords))
    return rows


def grown(estimator: str, direction: str) -> dict:
    row = {}
    for size, shape in zip(("small", "large"), GROWTH[direction], strict=True):
        fit = fitting(getattr(jaxtem, estimator)())(*synthetic(*shape))
        first = seconds(fit)
        row |= {f"{size} s": seconds(fit) if first < LONG_FIT else first, f"{size} GB": peak_gb()}
    return row | {"times slower": row["large s"] / row["small s"]}


def wide_frames(rows: int = 1000, columns: int = 2000) -> dict:
    """The selector's time on the same genotypes in each type of column."""
    import polars as pl

    _, y, keywords = synthetic(rows, 3)
    counts = pd.DataFrame(np.random.default_rng(0).integers(3, size=(rows, columns))).add_prefix("x")
    text = pd.DataFrame(np.array(["AA", "AG", "GG"])[counts], columns=counts.columns)
    forms = {"floats": counts.astype(float), "nullable": counts.astype("Int8"), "text": text}
    forms |= {"objects": text.astype(object), "categories": text.astype("category"), "Polars": pl.from_pandas(text)}
    times = {name: warm(fitting(ModifierSelector())(X, y, keywords), budget=1) for name, X in forms.items()}
    return {name: {"warm s": time, "times floats": time / times["floats"]} for name, time in times.items()}


def many_sizes(estimator: str) -> dict:
    X, y, keywords = synthetic(1100, 7)
    events, row = [], {}
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append("backend_compile" in event)
    )
    for n in range(950, 1050, 2):
        model = getattr(jaxtem, estimator)().fit(X[:n], y[:n], treatment=keywords["treatment"][:n])
    row["compiled in 50 fits"], before = sum(events), psutil.Process().memory_info().rss
    events.clear()
    for n in range(1, 1001, 5):
        model.predict(X[:n])
    return row | {
        "compiled in 200 predicts": sum(events),
        "MB gained": (psutil.Process().memory_info().rss - before) / 1e6,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--only", default="")
    parser.add_argument("--inputs", nargs="*", choices=[*SIZES, *REAL])
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--frames", action="store_true")
    arguments, both = parser.parse_args(), ("ModifierSelector", "RobustCATE")
    if arguments.frames:
        show("Wide frames", wide_frames())
    elif arguments.scaling:
        chosen = [(each, way) for each in both for way in GROWTH if re.search(arguments.only, f"{each} {way}")]
        show("Growth", {each: fresh(grown, *each) for each in chosen})
        if not arguments.only:
            show("Many sizes", {each: fresh(many_sizes, each) for each in both})
    else:
        print(
            f"import jaxtem: {warm(lambda: subprocess.run([sys.executable, '-c', 'import jaxtem'], check=True)):.2f} s"
        )
        for name in arguments.inputs or [*SIZES, *(REAL if arguments.data else ())]:
            jobs = [fresh(measure, job, name, arguments.data) for job in JOBS if re.search(arguments.only, job)]
            show(name, {call: row for rows in jobs for call, row in rows.items()})
