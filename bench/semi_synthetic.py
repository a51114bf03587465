"""Root PEHE and coverage on IHDP and ACIC 2016: ``python bench/semi_synthetic.py DATA [--alone]``."""

import sys
import time

import numpy as np
import real_data
from measuring import show
from peers import PEERS

import jaxtem


def judge(model, files) -> dict:
    errors, covered, start = [], [], time.perf_counter()
    for X, y, treatment, effect in files:
        model.fit(X, y, treatment=treatment)
        errors.append(np.sqrt(np.mean((model.predict(X) - effect) ** 2)))
        if hasattr(model, "predict_interval"):
            lower, upper = model.predict_interval(X)
            covered.append(np.mean((lower <= effect) & (effect <= upper)))
    coverage = np.mean(covered) if covered else np.nan
    return {
        "mean": np.mean(errors),
        "median": np.median(errors),
        "coverage": coverage,
        "s": time.perf_counter() - start,
    }


if __name__ == "__main__":
    models = {"jaxtem": jaxtem.RobustCATE()} | ({} if "--alone" in sys.argv else PEERS)
    for name, files in {"IHDP": list(real_data.ihdp(sys.argv[1])), "ACIC 2016": list(real_data.acic())}.items():
        show(f"{name}: root PEHE over files", {label: judge(model, files) for label, model in models.items()})
