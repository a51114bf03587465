"""An accelerator beside its host's CPU: ``python bench/gpu.py [--small] [job ...]``.

Each job runs on both, in a process for each. The script prints the times and how far the results differ, and fails if
they differ by more than rounding. It needs no network and no compiler. Without an accelerator it times the CPU alone.
``--small``, which that implies, takes a tenth of the columns.
"""

import functools
import importlib.util
import os
import sys

import jax
import numpy as np
import pandas as pd
from measuring import fresh, seconds, show, warm
from timed_job import TIMED, adelie_job, draw, ready_made

import jaxtem
from jaxtem import ModifierSelector, RobustCATE, designs

# A CPU's time for a study is scaled up from this many replicates, which are also those compared.
COMPARED = 64
# The typical difference that rounding may cause, over the results' root mean square. Trees and Adam amplify it.
TOLERANCE, AMPLIFIED = 2e-3, {"boosting": 0.1, "network": 0.1}


def timed(call, scale: float = 1.0) -> dict:
    """``call`` returns the numbers to compare."""
    results = []
    first, second = (seconds(lambda: results.append(call())) for _ in range(2))
    time = warm(call, budget=1) if second < 0.5 else second
    return {"first": first + (scale - 1) * time, "warm": scale * time, "values": np.float64(results[0]).tolist()}


def fitting(model, X, y, arm) -> dict:
    return timed(lambda: model.fit(X, y, treatment=arm).predict(X[:200]))


def study(design, model, replicates: int) -> dict:
    count = COMPARED if jax.default_backend() == "cpu" else replicates
    return timed(lambda: jaxtem.simulate(design, model, replicates=count)["mse"][:COMPARED], replicates / count)


@functools.cache
def wide_table(columns: int):
    rng = np.random.default_rng(0)
    X, arm = rng.random((1000, columns), np.float32), rng.integers(2, size=1000)
    return X, X[:, 7] + 3 * arm * (X[:, 3] + abs(2 * X[:, -5] - 1)) + rng.normal(size=1000), arm


def screening(X, y, arm) -> dict:
    return timed(lambda: jaxtem.screen(X, y, treatment=arm)["statistic"].sort_index()[:1000])


def cate(**options) -> dict:
    data = designs.three_modifiers(2000, 10).sample(0)
    return fitting(RobustCATE(**options), data.X, data.y, data.treatment)


PLAIN = {"main_effect": None, "assignment": "randomized"}
JOBS = {
    "paper": lambda _: fitting(ModifierSelector(**TIMED), *draw("paper")),
    "wide": lambda _: fitting(ModifierSelector(**TIMED), *draw("wide")),
    "copy": lambda columns: timed(lambda: jax.device_put(wide_table(columns)[0]).block_until_ready().shape),
    "screen": lambda columns: screening(*wide_table(columns)),
    "selector": lambda columns: fitting(ModifierSelector(), *wide_table(columns)),
    "cate": lambda _: cate(),
    "boosting": lambda _: cate(learner="boosting", **PLAIN),
    "network": lambda _: cate(learner="network", **PLAIN),
    "simulate-paper": lambda _: study(designs.three_modifiers(500, 200), ModifierSelector(**TIMED), 1000),
    "simulate-selector": lambda _: study(designs.three_modifiers(400, 10), ModifierSelector(), 1000),
}


def jobs(names: list[str], columns: int) -> dict:
    found = {}
    for name in names:
        found[name] = each = JOBS[name](columns)
        print(f"{jax.default_backend()}, {name}: {each['first']:.3g} s, then {each['warm']:.3g}", file=sys.stderr)
    return found


def adelie_seconds(case: str) -> float:
    X, y, arm = draw(case)
    lambdas = ModifierSelector(**TIMED).fit(X, y, treatment=arm).path_["lambda"].to_numpy().copy()
    design = ready_made(X, arm)
    return min(seconds(lambda t=threads: adelie_job(design, y, lambdas, t)) for threads in (1, os.cpu_count()))


def device_kind() -> str | None:
    return None if jax.default_backend() == "cpu" else jax.devices()[0].device_kind


def difference(ours: list, theirs: list) -> float:
    """A median, since rounding tips a close selection now and then."""
    return np.median(abs(np.subtract(ours, theirs))) / np.sqrt(np.mean(np.square(theirs)))


if __name__ == "__main__":
    # This process starts no back end, so that it holds none of the accelerator's memory.
    kind = fresh(device_kind)
    columns = 1_000_000 if kind and "--small" not in sys.argv else 100_000
    names = [name for name in sys.argv[1:] if name != "--small"] or list(JOBS)
    on_device = fresh(jobs, names, columns) if kind else {}
    os.environ["JAX_PLATFORMS"] = "cpu"
    on_cpu = fresh(jobs, [name for name in names if name != "copy"], columns)

    table = pd.DataFrame(
        {f"CPU {when} s": {job: each[when] for job, each in on_cpu.items()} for when in ("first", "warm")}
    )
    title = (
        f"{os.cpu_count()} cores and {kind or 'no accelerator'}. The screen and the selector take 1000 x {columns:,}."
    )
    if not kind:
        show(title, table)
        sys.exit()
    table = table.join(
        pd.DataFrame(on_device).T[["first", "warm"]].astype(float).add_prefix("device ").add_suffix(" s"), how="right"
    )
    table["times the CPU"] = table["CPU warm s"] / table["device warm s"]
    if importlib.util.find_spec("adelie"):
        peer = pd.Series({case: fresh(adelie_seconds, case) for case in ("paper", "wide") if case in names})
        table["times adelie"] = peer / table["device warm s"]
    table["difference"] = pd.Series(
        {job: difference(on_device[job]["values"], on_cpu[job]["values"]) for job in on_cpu}
    )
    show(title, table)
    failed = [job for job in on_cpu if not table.loc[job, "difference"] <= AMPLIFIED.get(job, TOLERANCE)]
    sys.exit(f"The results differ from the CPU's in: {', '.join(failed)}." if failed else 0)
