"""How long Ctrl-C takes to stop each long call: ``python bench/interrupts.py [--only REGEX] [--after SECONDS ...]``.

Each call is started again for each delay, so the early interruptions fall while it compiles.
"""

import argparse
import os
import re
import signal
import threading
import time

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor
from sweep import synthetic

import jaxtem
from jaxtem import ModifierSelector, RobustCATE


def calls() -> dict:
    X, y, keywords = synthetic(17_000, 43)
    tall, wide = synthetic(500_000, 20), np.random.default_rng(0).integers(3, size=(2000, 100_000), dtype=np.int8)
    models = {each: RobustCATE(learner=each) for each in ("auto", "additive", "boosting", "network", "forest")}
    models |= {
        "foreign": RobustCATE(learner=GradientBoostingRegressor(), assignment="randomized", main_effect=None),
        "selector": ModifierSelector(),
        "selector cv lad": ModifierSelector(selection="cv", loss="lad"),
        "selector cv cyclic": ModifierSelector(selection="cv", solver="cyclic"),
        "owl": jaxtem.OutcomeWeightedRule(),
        "tree": jaxtem.PolicyTree(depth=3),
    }
    return {name: lambda model=model: model.fit(X, y, **keywords) for name, model in models.items()} | {
        "auto, 500,000 rows": lambda: RobustCATE().fit(*tall[:2], **tall[2]),
        "selector, 500,000 rows": lambda: ModifierSelector().fit(*tall[:2], **tall[2]),
        "screen": lambda: jaxtem.screen(wide, y[:2000], treatment=keywords["treatment"][:2000]),
        "evaluate": lambda: jaxtem.evaluate(RobustCATE(), X, y, **keywords),
        "stability": lambda: ModifierSelector().fit(X[:3000], y[:3000], treatment=np.arange(3000) % 2).stability(1000),
        "simulate": lambda: jaxtem.simulate(jaxtem.designs.outliers(1000), RobustCATE(), replicates=1000),
    }


def delay(call, after: float) -> float:
    """Seconds from the key to the call's end, or NaN if it had ended before."""
    timer, due = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)), time.perf_counter() + after
    try:
        timer.start()
        call()
        timer.cancel()
    except KeyboardInterrupt:
        pass
    waited = time.perf_counter() - due
    return waited if waited > 0 else np.nan


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--after", type=float, nargs="*", default=[0.5, 1.5, 4])
    given = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name, call in calls().items():
        if re.search(given.only, name):
            print(f"{name:25}", *(f"{delay(call, after):6.2f}" for after in given.after), flush=True)
