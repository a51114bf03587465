"""The studies in the supplement of Park et al. Each returns ``simulate``'s rows."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from measuring import seconds, simulate
from scipy.special import ndtr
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


def s3(replicates, sizes=(100, 200, 500, 1000), models=SELECTORS):
    grid = {f"p={p} n={n}": designs.three_modifiers(n, p) for p in (50, 200) for n in sizes}
    rows = simulate(grid, models, replicates=replicates)
    return rows.assign(**{f"X{j + 1}": [float(j in each) for each in rows["selected"]] for j in range(3)})


def s3_large(replicates):
    """Also under the one-standard-error rule, since the supplement does not say which rule chose lambda."""
    stricter = {
        f"{name}, 1 SE": clone(SELECTORS[name]).set_params(selection="cv1se") for name in ("additive", "linear")
    }
    return s3(replicates, (2000,), SELECTORS | stricter)


def s4(replicates):
    grid = {f"p={p} n={n}": designs.no_modifiers(n, p) for p in (10, 20, 50, 200) for n in (100, 500, 1000)}
    rows = simulate(grid, SELECTORS, replicates=replicates)
    covariates = rows["design"].str.extract(r"p=(\d+)")[0].astype(int)
    return rows.assign(**{"false positive rate": rows["false_positives"] / covariates})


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


def _on_ranks(design):
    """The design with each covariate replaced by its rank in the population."""
    scale = np.pi / 2

    def draw(rng, n):
        data = design.sample(int(rng.integers(2**31)), n)
        return ndtr(data.X / scale), data.y, data.treatment, data.effect

    return designs.Sampler(design.n, draw, modifiers=design.modifiers)


def s5_4_bases(replicates):
    """The supplement does not give its basis, and that decides whether the additive model beats the linear one."""
    wider = {f"df={df}": ModifierSelector(**PAPER, df=df) for df in (1, 3, 5)}
    grid = {f"weak n={n}": designs.weak_modifiers(n, 50) for n in (250, 500, 1000)}
    ranked = {name: _on_ranks(design) for name, design in grid.items()}
    cubic = {"df=3 on ranks": SELECTORS["additive"]}
    return pd.concat([simulate(grid, wider, replicates=replicates), simulate(ranked, cubic, replicates=replicates)])


def s6(replicates):
    """One warm fit at a time, on fresh data."""
    rows = []
    for p, n, name in product((50, 100, 200), (100, 200, 300, 400, 500), SELECTORS):
        for seed in range(replicates + 1):
            data = designs.three_modifiers(n, p).sample(seed)
            time = seconds(partial(SELECTORS[name].fit, data.X, data.y, treatment=data.treatment))
            rows.append({"design": f"p={p} n={n}", "model": name, "seed": seed, "n": n, "seconds": time})
    return pd.DataFrame(rows).query("seed > 0")
