"""RobustCATE's speed beside its peers: ``python bench/cate_speed.py [n ...]``."""

import os
import sys
import threading

import numpy as np
from measuring import fresh, peak_gb, seconds, show, warm
from peers import PEERS

import jaxtem
from jaxtem.designs import outliers
from jaxtem.kernels.design import Design
from jaxtem.learners import Boosting
from jaxtem.runtime import lanes
from jaxtem.study.covariates import Table
from jaxtem.task import Task

PATIENCE = 3


def fit_and_predict(model, data):
    return lambda: model.fit(data.X, data.y, treatment=data.treatment).predict(data.X)


def peer_seconds(name: str, n: int, limit: float) -> float:
    """A peer's time after a small fit has warmed it, or ``limit`` if it is still running then."""
    fit_and_predict(PEERS[name], outliers(100, additive=False).sample(0))()
    run = fit_and_predict(PEERS[name], outliers(n, additive=False).sample(2027))
    alarm = threading.Timer(limit, lambda: (print(limit, flush=True), os._exit(0)))
    alarm.daemon = True
    alarm.start()
    return seconds(run)


def default_beside_peers(n: int, patience: float) -> dict:
    """On the design that is not additive, which is the slower."""
    ours = warm(fit_and_predict(jaxtem.RobustCATE(), outliers(n, additive=False).sample(2027)))
    times = {
        name: fresh(peer_seconds, name, n, max(patience * ours, 20))
        for name in ("CausalForestDML", "Bayesian causal forest")
    }
    return {"jaxtem s": ours} | {f"{name} over jaxtem": time / ours for name, time in times.items()}


def boosting_beside_lightgbm(n: int) -> dict:
    """A batch of bootstrap fits: LAD, depth 2, rate 0.1, all rows and columns, 64 bins."""
    import lightgbm

    data, test = outliers(n).sample(1), outliers(n).sample(2, 2000)
    target, (rounds, count) = (
        data.effect + np.random.default_rng(0).standard_t(3, n),
        (1000, 10) if n <= 5000 else (200, 6),
    )
    task = Task(target, np.ones((n, 1)), np.ones(n), "lad", np.arange(n) % 5, 5, Design(), 0)
    weights, table, models = task.bootstrap_weights(count), Table(data.X.astype(float), np.zeros(10, int)), {}

    def ours():
        with lanes.working():
            models["jaxtem"] = Boosting(depth=2, row_share=1, column_share=1).grow(table, task, weights, None, rounds)

    def theirs(threads):
        options = {"objective": "l1", "max_depth": 2, "num_leaves": 4, "max_bin": 64, "min_data_in_leaf": 5}
        options |= {"verbose": -1, "num_threads": threads, "force_col_wise": True}
        sets = (lightgbm.Dataset(data.X[w > 0], target[w > 0], weight=w[w > 0]) for w in weights)
        models["LightGBM"] = [lightgbm.train(options, each, rounds) for each in sets]

    times = {"jaxtem s": warm(ours), "LightGBM s": min(seconds(lambda t=t: theirs(t)) for t in (1, os.cpu_count()))}
    errors = {
        f"{name} MSE": np.mean((fits[0].predict(test.X.astype(float)).ravel() - test.effect) ** 2)
        for name, fits in models.items()
    }
    return times | {"times faster": times["LightGBM s"] / times["jaxtem s"]} | errors


def wide_network() -> dict:
    data = outliers(1000, p=2000).sample(0)
    model = jaxtem.RobustCATE(learner=jaxtem.learners.Network(hidden=(200, 50)))
    return {"s": seconds(fit_and_predict(model, data)), "peak GB": peak_gb()}


if __name__ == "__main__":
    sizes = [int(n) for n in sys.argv[1:]] or [1000, 5000, 100_000]
    show("Boosting beside LightGBM at its faster thread count", {n: boosting_beside_lightgbm(n) for n in sizes})
    show(
        f"The default's fit and predict. A peer is stopped at {PATIENCE} times our time, after 20 s",
        {n: default_beside_peers(n, PATIENCE) for n in sizes},
    )
    show("The network at 1000 x 2000, with Table B.4's layers, in a fresh process", {"network": fresh(wide_network)})
