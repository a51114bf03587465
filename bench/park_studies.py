"""The studies in the supplement of Park et al. Each returns ``simulate``'s rows."""

from functools import partial
from itertools import product

import pandas as pd
from measuring import seconds, simulate
from sklearn.base import clone

from jaxtem import ModifierSelector, OutcomeWeightedRule, designs

PAPER = {"selection": "cv", "loss": "squared", "main_effect": None, "assignment": "randomized"}
SELECTORS = {
    "additive": ModifierSelector(**PAPER, df=3),
    "linear": ModifierSelector(**PAPER, df=1),
    "jaxtem default": ModifierSelector(),
}
RULES = SELECTORS | {
    name: OutcomeWeightedRule(features, selector=SELECTORS["additive"], main_effect=None, assignment="randomized")
    for name, features in {"OWL": "all", "OWL (FT)": "transformed", "OWL (FS)": "selected"}.items()
}
FOUND = {f"X{j + 1}": lambda model, *_, j=j: float(j in model.selected_) for j in range(3)}


def s3(replicates, sizes=(100, 200, 500, 1000), models=SELECTORS):
    grid = {f"p={p} n={n}": designs.three_modifiers(n, p) for p in (50, 200) for n in sizes}
    return simulate(grid, models, replicates=replicates, metrics=FOUND)


def s3_large(replicates):
    """Also under the one-standard-error rule, since the supplement does not say which rule chose lambda."""
    stricter = {
        f"{name}, 1 SE": clone(SELECTORS[name]).set_params(selection="cv1se") for name in ("additive", "linear")
    }
    return s3(replicates, (2000,), SELECTORS | stricter)


def s4(replicates):
    grid = {f"p={p} n={n}": designs.no_modifiers(n, p) for p in (10, 20, 50, 200) for n in (100, 500, 1000)}
    share = {"false positive rate": lambda model, *_: len(model.selected_) / model.n_features_in_}
    return simulate(grid, SELECTORS, replicates=replicates, metrics=share)


def _rules(replicates, shapes, p, sizes, deltas=(1, 2)):
    cells = [(shape, xi, delta, n) for shape in shapes for xi in (0, 1) for delta in deltas for n in sizes]
    grid = {
        f"{shape} xi={xi} delta={delta} n={n}": designs.treatment_rule(n, p, shape, delta, xi)
        for shape, xi, delta, n in cells
    }
    return simulate(grid, RULES, replicates=replicates)


def s5_1(replicates):
    return _rules(replicates, ["moderate"], 100, (250, 500, 1000))


def s5_2(replicates):
    return _rules(replicates, ["linear"], 50, (250, 500))


def s5_3(replicates):
    return _rules(replicates, ["high", "moderate"], 50, (250, 500), deltas=(2,))


def s5_4(replicates):
    return simulate(
        {f"weak n={n}": designs.weak_modifiers(n, 50) for n in (250, 500, 1000)}, RULES, replicates=replicates
    )


def s6(replicates):
    """One warm fit at a time, on fresh data."""
    rows = []
    for p, n, name in product((50, 100, 200), (100, 200, 300, 400, 500), SELECTORS):
        for seed in range(replicates + 1):
            data = designs.three_modifiers(n, p).sample(seed)
            time = seconds(partial(SELECTORS[name].fit, data.X, data.y, treatment=data.treatment))
            rows.append({"design": f"p={p} n={n}", "model": name, "seed": seed, "n": n, "seconds": time})
    return pd.DataFrame(rows).query("seed > 0")
