"""One job, run by the device tests: ``spread_job.py OUTPUT [PORT PROCESS]``."""

import sys

import jax
import numpy as np

import jaxtem
from jaxtem.simulation import replicates
from jaxtem.study.columns import Part

if __name__ == "__main__":
    if sys.argv[2:]:
        jax.distributed.initialize(
            f"127.0.0.1:{sys.argv[2]}", 2, int(sys.argv[3]), coordinator_bind_address=f"127.0.0.1:{sys.argv[2]}"
        )
    rng, p = np.random.default_rng(0), 24_000
    X, arm = rng.normal(size=(400, p)).astype(np.float32), rng.integers(2, size=400)
    y = X[:, 7] + arm * 2 * (X[:, 3] + abs(X[:, -5])) + 0.5 * rng.normal(size=400)

    touched, read = set(), Part.read
    Part.read = lambda part, columns, rows: (
        touched.update(columns.tolist() if part.data is X else ()) or read(part, columns, rows)
    )
    statistic = jaxtem.screen(X, y, treatment=arm)["statistic"]
    selected = jaxtem.ModifierSelector().fit(X, y, treatment=arm).selected_

    design = jaxtem.designs.three_modifiers(400, 10)
    models = {
        "cv": jaxtem.ModifierSelector(selection="cv", cv=3),
        "boosting": jaxtem.RobustCATE(learner="boosting", main_effect=None),
    }
    models |= {
        "selector": jaxtem.ModifierSelector(),
        "network": jaxtem.RobustCATE(learner=jaxtem.learners.Network(steps=100), main_effect=None),
    }
    results = jaxtem.simulate(
        design, models, replicates=3, n_test=400, metrics={"effects": lambda model, _, test: model.predict(test.X)}
    )
    replicates.LEAST_COMPILED, replicates.Experiment._loop = 1, None
    path = jaxtem.ModifierSelector(selection="cv", cv=3, lambdas=10, main_effect=None, assignment="randomized")
    drawn = jaxtem.simulate(design, path, replicates=11, n_test=400, chunk=8 if jax.local_device_count() > 1 else 3)
    np.savez(
        sys.argv[1],
        statistic=statistic,
        selected=selected,
        mse=drawn["mse"],
        touched=sorted(touched),
        effects=np.stack(results["effects"]),
        picks=results["selected"].map(str).to_numpy(str),
    )
