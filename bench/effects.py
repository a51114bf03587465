"""Accuracy and coverage of RobustCATE on Li et al.'s designs: ``python bench/effects.py [replicates]``."""

import sys

import numpy as np
from measuring import show

import jaxtem
from jaxtem import RobustCATE
from jaxtem.designs import Sampler, outliers

LEARNERS = ("auto", "additive", "boosting", "network", "forest")


def skewed(kind: str) -> Sampler:
    """Outcomes on which a robust loss would lose the mean effect."""

    def draw(rng, n):
        X, arm = rng.normal(size=(n, 5)), rng.integers(2, size=n)
        base = np.exp(0.3 * X[:, 0])
        if kind == "binary":
            risk = 0.1 * base.clip(max=3)
            return X, rng.binomial(1, risk * (1 + arm)), arm, risk
        return X, base * (1 + arm) * rng.lognormal(size=n), arm, base * np.exp(0.5)

    return Sampler(2000, draw)


JOINT = {
    "two thresholds": lambda X: 3.0 * (X[:, 0] > 0) * (X[:, 1] > 0.5),
    "three thresholds": lambda X: 4.0 * (X[:, :3] > 0).all(axis=1),
    "either but not both": lambda X: 2 * np.sign(X[:, 0] * X[:, 1]),
    "a slope past a threshold": lambda X: 2 * X[:, 0] * (X[:, 1] > 0.7),
}


def acting_together(effect) -> Sampler:
    def draw(rng, n):
        X, arm = rng.normal(size=(n, 10)), rng.integers(2, size=n)
        return X, X[:, 3] + arm * effect(X) + rng.normal(size=n), arm, effect(X)

    return Sampler(2000, draw)


def table(designs, models, replicates, columns, **options):
    return jaxtem.summarize(jaxtem.simulate(designs, models, replicates=replicates, **options))[[*columns, "errors"]]


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if sys.argv[1:] else 50
    designs = {noise: outliers(1000, noise=noise) for noise in ("normal", "laplace")}
    models = {name: RobustCATE(learner=name) for name in LEARNERS}
    measures = ["mse", "mse_se", "coverage", "width"]
    analytic, resampled, few = dict(list(models.items())[:2]), dict(list(models.items())[2:]), max(replicates // 10, 2)
    show(f"outliers(1000), {replicates} replicates", table(designs, analytic, replicates, measures, level=0.95))
    show("The other learners", table(designs, resampled, replicates, measures[:2]))
    show(f"Their intervals, {few} replicates", table(designs, resampled, few, measures[2:], level=0.95))

    others = {"not additive": outliers(1000, additive=False), "no outliers": outliers(1000, share=0.0)}
    pair = {"default": RobustCATE(), "squared": RobustCATE(loss="squared")}
    show("The default beside squared loss", table(others, pair, replicates, measures, level=0.95))

    designs = {name: acting_together(effect) for name, effect in JOINT.items()}
    show("Covariates that act together", table(designs, RobustCATE(), replicates, measures, level=0.95))

    ratio = {"mean ratio": lambda model, _, test: model.predict(test.X).mean() / test.effect.mean()}
    designs = {kind: skewed(kind) for kind in ("binary", "log-normal")}
    kept = table(designs, RobustCATE(), replicates, ["mean ratio", "mean ratio_se"], metrics=ratio)
    show("The default's mean prediction over the true mean effect", kept)

    twins = {
        f"{learner} {method} {loss}": RobustCATE(method=method, learner=learner, loss=loss)
        for learner in LEARNERS[1:]
        for method in ("mcm-ea", "r", "aipw")
        for loss in ("lad", "huber", "squared")
    }
    mse = table(outliers(1000), twins, few, ["mse"]).droplevel("design")["mse"]
    mse.index = mse.index.str.split(expand=True)
    show(f"MSE by loss, {few} replicates", mse.unstack())
