"""One model of every kind.

``PYTHONPATH=. python tests/stored_models.py`` adds the fixtures of a new format. Never rewrite older ones.
"""

import functools
from pathlib import Path

import numpy as np
from studies import trial

import jaxtem
from jaxtem import learners
from jaxtem.storage import archive as storage

FOLDER = Path(__file__).parent / "models"
MODELS = {
    "selector": jaxtem.ModifierSelector(keep=["site"]),
    "selector-cv": jaxtem.ModifierSelector(selection="cv1se", lambdas=np.geomspace(1, 0.05, 8)),
    "auto": jaxtem.RobustCATE(),
    "additive": jaxtem.RobustCATE(learner="additive"),
    "gam": jaxtem.RobustCATE(learner=learners.Additive(penalty="scad", smoothness=0.01)),
    "boosting": jaxtem.RobustCATE(learner=learners.Boosting(max_rounds=25, resamples=2)),
    "forest": jaxtem.RobustCATE(learner=learners.Forest(trees=3, min_leaf=20, resamples=2)),
    "network": jaxtem.RobustCATE(learner=learners.Network(hidden=(4, 2), max_steps=200, resamples=2)),
    "owl": jaxtem.OutcomeWeightedRule(),
    "owl-transformed": jaxtem.OutcomeWeightedRule("transformed"),
    "tree": jaxtem.PolicyTree(cost={"new": 0.5, "usual": 0}, reference="usual"),
    "survival": jaxtem.RobustCATE(),
    "incomplete": jaxtem.ModifierSelector(),
}
# The models that are fitted to another kind of outcome.
OUTCOMES = {
    "survival": lambda y: jaxtem.Survival(np.exp(y / 8), np.arange(len(y)) % 4 > 0, horizon=1.3),
    "incomplete": lambda y: (y > 1).astype(float).mask(np.arange(len(y)) % 9 == 0),
}


def data():
    X, y, arm, _ = trial()
    y = y + 2 * arm * X.a * X.c
    X = X[["a", "c"]].assign(site=np.where(X.b > 0, "north", "south"), c=X.c.mask(X.e > 2))
    return X, y, np.array(["usual", "new"])[arm]


@functools.cache
def fitted(name):
    X, y, arm = data()
    return MODELS[name].fit(X, OUTCOMES.get(name, lambda y: y)(y), treatment=arm)


def answers(model):
    X = data()[0][:40]
    results = [model.recommend(X) == "new"]
    if hasattr(model, "predict"):
        results += [model.predict(X, versus="usual"), *model.predict_interval(X, versus="usual", level=0.9)]
    return np.array(results, float)


if __name__ == "__main__":
    folder = FOLDER / f"v{storage.VERSION}"
    folder.mkdir(parents=True)
    models = {name: fitted(name) for name in MODELS}
    for name, model in models.items():
        model.save(folder / f"{name}.jaxtem")
    np.savez_compressed(folder / "answers.npz", **{name: answers(model) for name, model in models.items()})
