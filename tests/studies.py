"""Small simulated studies with known truths. Most have the same size, so that the suite compiles little."""

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxtem
from jaxtem.study.messages import plain


def trial(seed=0, n=400, arms=2, confounded=False):
    """``(X, y, arm, effect)``: "a" and "b" modify the last arm's effect, and "c" has a main effect only."""
    rng = np.random.default_rng(100 + seed)
    X = pd.DataFrame(rng.normal(size=(n, 5)), columns=list("abcde"))
    arm = rng.binomial(1, expit(X.c)) if confounded else rng.integers(arms, size=n)
    effect = (1 + 2 * X.a + 2.5 * np.cos(1.5 * X.b)).to_numpy()
    return X, 2 * X.c.to_numpy() + effect * (arm == arms - 1) + 0.7 * rng.normal(size=n), arm, effect


def mse(estimate, truth):
    return np.mean((estimate - truth) ** 2)


def _effects(model):
    def run(X, y, **keywords):
        fitted = model(reference=keywords.pop("reference", None)).fit(X, y, **keywords)
        return fitted.predict(X)

    return run


def _evaluate(X, y, reference=None, **keywords):
    result = jaxtem.evaluate(jaxtem.ModifierSelector(reference=reference), X, y, **keywords)
    return np.array([result.gain, *result.gain_interval])


def _screen(X, y, reference=None, **keywords):
    return np.sort(jaxtem.screen(X, y, **keywords)["statistic"].to_numpy())


def _rule(X, y, reference=None, **keywords):
    recommended = jaxtem.OutcomeWeightedRule().fit(X, y, **keywords).recommend(X)
    return 1.0 * (recommended == plain(np.asarray(keywords["treatment"]).ravel()[0]))


def _tree(X, y, reference=None, **keywords):
    recommended = jaxtem.PolicyTree(depth=1, reference=reference).fit(X, y, **keywords).recommend(X)
    return 1.0 * (recommended == plain(np.asarray(keywords["treatment"]).ravel()[0]))


def _compare(X, y, reference=None, **keywords):
    arms = pd.unique(np.array([plain(arm) for arm in np.ravel(keywords["treatment"])], object))
    rules = {at: lambda rows, at=at: np.full(rows.shape[0], arms[at]) for at in range(2)}
    models = {"tree": jaxtem.PolicyTree(depth=1, reference=reference)} | rules
    return jaxtem.compare(models, X, y, cv=2, **keywords)["value"].to_numpy()


# Every public way in, each reduced to an array that equal studies must share.
ENTRY_POINTS = {
    "selector": _effects(jaxtem.ModifierSelector),
    "cate": _effects(jaxtem.RobustCATE),
    "evaluate": _evaluate,
    "screen": _screen,
    "rule": _rule,
}
# The newer ways in share their reading with those above, so they are tried on fewer forms.
ALL_ENTRY_POINTS = ENTRY_POINTS | {"tree": _tree, "compare": _compare}
