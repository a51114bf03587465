"""The speed and memory of ``simulate``: ``python bench/replicates.py [replicates for the memory test]``."""

import os
import sys

from measuring import fresh, peak_gb, seconds, show, warm
from timed_job import TIMED, adelie_job, ready_made

import jaxtem


def timed_study(vectorised: bool) -> float:
    design, model = jaxtem.designs.three_modifiers(500, 200), jaxtem.ModifierSelector(**TIMED)
    if vectorised:
        return seconds(lambda: jaxtem.simulate(design, model, replicates=200))
    return seconds(lambda: [model.fit(d.X, d.y, treatment=d.treatment) for d in map(design.sample, range(200))])


def adelie_study(sampled: int = 4) -> float:
    """Without the time to draw the data or build its design."""
    total = 0.0
    for data in map(jaxtem.designs.three_modifiers(500, 200).sample, range(sampled)):
        y, design = data.y.astype(float), ready_made(data.X.astype(float), data.treatment)
        lambdas = (
            jaxtem.ModifierSelector(**TIMED).fit(data.X, y, treatment=data.treatment).path_["lambda"].to_numpy().copy()
        )
        total += min(
            warm(lambda job=(design, y, lambdas, threads): adelie_job(*job), budget=0)
            for threads in (1, os.cpu_count())
        )
    return total * 200 / sampled


def small_study(options: dict, replicates: int) -> dict:
    design, model = jaxtem.designs.three_modifiers(400, 10), jaxtem.ModifierSelector(**options)
    time = seconds(lambda: jaxtem.simulate(design, model, replicates=replicates))
    return {"s": time, "peak GB": peak_gb()}


if __name__ == "__main__":
    times = {
        "simulate": fresh(timed_study, True),
        "a loop over fit": fresh(timed_study, False),
        "a loop over adelie": adelie_study(),
    }
    show(
        "200 replicates of the timed job, with compilation",
        {k: {"s": t, "times simulate": t / times["simulate"]} for k, t in times.items()},
    )
    counts, models = (64, int(sys.argv[1]) if sys.argv[1:] else 2000), {"timed job": TIMED, "default": {}}
    show("A small design", {(name, n): fresh(small_study, each, n) for name, each in models.items() for n in counts})
