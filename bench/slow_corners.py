"""Time and error of the forest and OWL: ``python bench/slow_corners.py [--rows N] [--seeds N] [--only REGEX]``.

The data are those of ``sweep.py``. Run it with an older release on ``PYTHONPATH`` to compare the two.
"""

import argparse
import re
import time

import numpy as np
import pandas as pd

from jaxtem import OutcomeWeightedRule, RobustCATE

MODELS = {f"forest {loss}": RobustCATE(learner="forest", loss=loss) for loss in ("squared", "huber", "lad")}
MODELS |= {f"owl {features}": OutcomeWeightedRule(features) for features in ("all", "transformed")}


def timed(name: str, row: dict, call):
    wall, cpu = time.perf_counter(), time.process_time()
    result = call()
    row |= {f"{name} s": time.perf_counter() - wall, f"{name} CPU s": time.process_time() - cpu}
    return result


def measure(model, rows: int, columns: int, seed: int, intervals: bool) -> dict:
    rng, row = np.random.default_rng(seed), {}
    X, arm = rng.normal(size=(rows + 2000, columns)), rng.integers(2, size=rows)
    effect = X[:, 0] + np.sin(2 * X[:, 1])
    y = X[:rows, 2] + arm * effect[:rows] + rng.standard_t(5, rows)
    timed("fit", row, lambda: model.fit(X[:rows], y, treatment=arm))
    new, effect = X[rows:], effect[rows:]
    row["regret"] = np.mean(effect.clip(min=0) - effect * model.recommend(new))
    if isinstance(model, RobustCATE):
        row["mse"] = np.mean((model.predict(new) - effect) ** 2)
        if intervals:
            lower, upper = timed("interval", row, lambda: model.predict_interval(new))
            row |= {"coverage": np.mean((lower <= effect) & (effect <= upper)), "width": np.mean(upper - lower)}
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=17_000)
    parser.add_argument("--columns", type=int, default=43)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", default="")
    parser.add_argument("--intervals", action="store_true")
    given, table = parser.parse_args(), {}
    for name, model in MODELS.items():
        if re.search(given.only, name):
            measure(model, 200, 5, 0, False)
            runs = [measure(model, given.rows, given.columns, seed, given.intervals) for seed in range(given.seeds)]
            table[name] = pd.DataFrame(runs).mean()
    print(pd.DataFrame(table).T.round(4).to_string())
