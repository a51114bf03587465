"""Power and false alarms of the default selector: ``python bench/selection.py [null replicates]``."""

import sys

import numpy as np
from measuring import show
from scipy.signal import lfilter
from scipy.special import expit

import jaxtem
from jaxtem.designs import Sampler


def null_case(
    n=250, p=100, *, covariates="normal", shares=(0.5, 0.5), errors="normal", scale=None, risk=None, confounded=False
):
    """A main effect in five covariates, and an effect that is the same for everyone."""

    def draw(rng, n):
        X = rng.normal(size=(n, p))
        if covariates == "ar":
            X[:, 1:] *= np.sqrt(1 - 0.9**2)
            X = lfilter([1], [1, -0.9], X, axis=1)
        main = np.cos(X[:, :3]).sum(axis=1) + 0.7 * X[:, 3] - 0.5 * X[:, 4]
        arm = rng.binomial(1, expit(X[:, 3] - 0.6 * X[:, 4])) if confounded else rng.choice(len(shares), n, p=shares)
        noise = {
            "normal": rng.normal(size=n),
            "t3": rng.standard_t(3, n),
            "outliers": rng.normal(size=n) * np.where(rng.random(n) < 0.1, 10, 1),
            "skewed": rng.exponential(size=n) - 1,
        }[errors] * {None: 1, "x": np.exp(X[:, 0] / 2), "arm": 1 + 2 * arm}[scale]
        effect, y = 0.5, main + 0.5 * arm + noise
        if risk:
            effect, y = risk / 3, rng.binomial(1, risk * (2 * expit(main - 1.8) + arm / 3).clip(max=1 / risk))
        if covariates == "lognormal":
            X = np.exp(X)
        if covariates == "rare":
            X[:, p // 2 :] = X[:, p // 2 :] > 1.88
        return X, y, arm, np.outer(np.ones(n), effect * np.arange(1, len(shares)))

    return Sampler(n, draw, modifiers=())


HARD_CASES = {
    "normal errors": null_case(),
    "t(3) errors": null_case(errors="t3"),
    "10% outliers": null_case(errors="outliers"),
    "noise depends on X": null_case(scale="x"),
    "noise depends on the arm": null_case(scale="arm"),
    "80/20, unequal noise": null_case(shares=(0.8, 0.2), scale="arm"),
    "80/20, unequal skewed noise": null_case(shares=(0.8, 0.2), scale="arm", errors="skewed"),
    "the same, rare categories": null_case(shares=(0.8, 0.2), scale="arm", errors="skewed", covariates="rare"),
    "four arms": null_case(shares=(0.25,) * 4),
    "log-normal covariates": null_case(covariates="lognormal"),
    "AR(1) 0.9": null_case(covariates="ar"),
    "binary outcome": null_case(risk=0.35),
    "rare binary outcome": null_case(risk=0.05),
    "n = 100": null_case(n=100),
    "confounded": null_case(confounded=True),
    "p = 2000": null_case(p=2000),
}

if __name__ == "__main__":
    selector = jaxtem.ModifierSelector()
    results = jaxtem.simulate(jaxtem.designs.three_modifiers(500, 200), selector, replicates=200, level=0.95)
    found = jaxtem.selection_rates(results)[[0, 1, 2]].add_prefix("found column ")
    show("three_modifiers(500, 200), 200 replicates", jaxtem.summarize(results).join(found).T)

    replicates = int(sys.argv[1]) if sys.argv[1:] else 500
    metrics = {
        "any": lambda model, *_: float(bool(model.selected_)),
        "huber": lambda model, *_: float(model.loss_ == "huber"),
    }
    results = jaxtem.simulate(HARD_CASES, selector, replicates=replicates, metrics=metrics, n_test=10)
    table = jaxtem.summarize(results).droplevel("model")[["any", "any_se", "huber", "errors"]]
    show(f"Share of null runs that select anything, {replicates} replicates", table)
