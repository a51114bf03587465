"""Time every public call: ``python bench/sweep.py [--data FOLDER] [--only TEXT] [--inputs NAME ...] [--scaling]``.

Each call runs in a fresh process for its first-call time and peak memory, and is then timed warm, from an array
and from a frame. ``--scaling`` instead grows the rows to 2,000,000 and counts compilations.
"""

import argparse
import io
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
REAL = ("actg175", "star", "hypertension", "hillstrom")


def synthetic(n: int, p: int):
    rng = np.random.default_rng(7)
    X, arm = rng.normal(size=(n, p)), rng.integers(2, size=n)
    return X, X[:, 2] + arm * (X[:, 0] + np.sin(2 * X[:, 1])) + rng.standard_t(5, n), {"treatment": arm}


def fitting(model):
    return lambda X, y, keywords: lambda: model.fit(X, y, **keywords)


def after_fit(model, use):
    """Times ``use(model, X, contrast)`` alone."""

    def prepare(X, y, keywords):
        arms = np.unique(keywords["treatment"])
        model.fit(X, y, **keywords)
        return use(model, X, {"arm": arms[1], "versus": arms[0]})

    return prepare


def predicting(count: int, method: str = "predict"):
    def use(model, X, contrast):
        picks = np.arange(count) % len(X)
        rows = X.iloc[picks] if isinstance(X, pd.DataFrame) else X[picks]
        return lambda: getattr(model, method)(rows, **contrast)

    return use


def saving(model, *_):
    folder = tempfile.TemporaryDirectory()
    return lambda: model.save(Path(folder.name, "model"))


def loading(model, *_):
    folder = tempfile.TemporaryDirectory()
    model.save(Path(folder.name, "model"))
    return lambda: jaxtem.load(Path(folder.name, "model"))


def plotting(model, *_):
    def draw():
        for ax in (jaxtem.plots.curves(model)[0], jaxtem.plots.path(model), jaxtem.plots.overlap(model)):
            ax.figure.savefig(io.BytesIO(), format="png")
        sys.modules["matplotlib.pyplot"].close("all")

    return draw


def simulating(X, *_):
    design = jaxtem.designs.planted(X, min(len(X), 2000), lambda rows: 1.0)
    return lambda: jaxtem.simulate(design, ModifierSelector(), replicates=10)


LEARNERS = ("auto", "additive", "boosting", "network", "forest")
CALLS = {
    **{f"selector {loss}": fitting(ModifierSelector(loss=loss)) for loss in ("auto", "lad")},
    **{
        f"selector cv {loss}": fitting(ModifierSelector(selection="cv", loss=loss))
        for loss in ("squared", "huber", "lad")
    },
    **{f"selector cv {each}": fitting(ModifierSelector(selection="cv", penalty=each)) for each in ("scad", "mcp")},
    "selector cv cyclic": fitting(ModifierSelector(selection="cv", solver="cyclic")),
    **{
        f"cate {each} {loss}": fitting(RobustCATE(learner=each, loss=loss))
        for each in LEARNERS
        for loss in ("auto", "lad")
    },
    "cate gam": fitting(RobustCATE(learner=jaxtem.learners.Additive(penalty="scad"))),
    "owl": fitting(OutcomeWeightedRule("transformed")),
    **{f"predict {n} selector": after_fit(ModifierSelector(), predicting(n)) for n in (1, 1_000_000)},
    **{
        f"predict {n} {each}": after_fit(RobustCATE(learner=each), predicting(n))
        for each in LEARNERS
        for n in (1, 1_000_000)
    },
    **{
        f"interval 1000 {each}": after_fit(RobustCATE(learner=each), predicting(1000, "predict_interval"))
        for each in LEARNERS
    },
    "summary": after_fit(ModifierSelector(), lambda model, *_: model.summary),
    "stability": after_fit(ModifierSelector(), lambda model, *_: model.stability),
    "screen": lambda X, y, keywords: lambda: jaxtem.screen(X, y, **keywords),
    "evaluate": lambda X, y, keywords: lambda: jaxtem.evaluate(ModifierSelector(), X, y, **keywords),
    "simulate 10": simulating,
    "three plots": after_fit(ModifierSelector(), plotting),
    "save": after_fit(RobustCATE(), saving),
    "load": after_fit(RobustCATE(), loading),
}


def measure(call: str, name: str, folder: str | None) -> dict:
    X, y, keywords = synthetic(*SIZES[name]) if name in SIZES else getattr(real_data, name)(folder)
    if call == "owl" and len(np.unique(keywords["treatment"])) > 2:
        return {}
    function = CALLS[call](pd.DataFrame(X).rename(columns=str), y, keywords)
    row = {"first s": seconds(function), "peak GB": peak_gb(), "warm frame s": seconds(function)}
    return row | ({"warm array s": seconds(CALLS[call](X, y, keywords))} if name in SIZES else {})


def grown(estimator: str, n: int, p: int) -> dict:
    X, y, keywords = synthetic(n, p)
    fit = fitting(getattr(jaxtem, estimator)())(X, y, keywords)
    return {"s": warm(fit, budget=0) if n < 10**6 else seconds(fit), "peak GB": peak_gb()}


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
    arguments, both = parser.parse_args(), ("ModifierSelector", "RobustCATE")
    if arguments.scaling:
        show("Many sizes", {each: fresh(many_sizes, each) for each in both})
        shapes = [(20_000, 20), (200_000, 20), (2_000_000, 20), (1000, 2000), (1000, 20_000)]
        show("Growth", {(each, *shape): fresh(grown, each, *shape) for each in both for shape in shapes})
    else:
        print(
            f"import jaxtem: {warm(lambda: subprocess.run([sys.executable, '-c', 'import jaxtem'], check=True)):.2f} s"
        )
        for name in arguments.inputs or [*SIZES, *(REAL if arguments.data else ())]:
            show(name, {call: fresh(measure, call, name, arguments.data) for call in CALLS if arguments.only in call})
