"""Bias and coverage of both default estimators on hard studies.

``python bench/hard_cases.py confounded|variants|trials|nsw [--seeds N] [--first SEED] [--only TEXT]``
"""

import argparse
import warnings
from functools import partial

import hard_studies as studies
import numpy as np
import pandas as pd
from causaldata import cps_mixtape, nsw_mixtape
from joblib import Parallel, delayed
from measuring import show

from jaxtem import ModifierSelector, RobustCATE

ESTIMATORS = {"RobustCATE": RobustCATE, "ModifierSelector": ModifierSelector}
VARIANTS = {
    "three arms": {"arms": 3},
    "half the rows": {"size": 0.5},
    "ten times the rows": {"size": 10},
    "binary": {"binary": True},
    "skewed": {"skewed": True},
}
SUITES = {
    "confounded": {each.__name__: each for each in studies.CONFOUNDED},
    "variants": {
        f"{each.__name__}, {name}": partial(each, **variant)
        for each in studies.CONFOUNDED
        for name, variant in VARIANTS.items()
    },
    "trials": {
        **{f"matched sets of {size}": partial(studies.matched_sets, members=size) for size in (2, 3, 4, 6)},
        "matched pairs, no modifier": partial(studies.matched_sets, slope=0.0),
        "paired clusters, 20 pairs": studies.paired_clusters,
        "paired clusters, 10 pairs": partial(studies.paired_clusters, pairs=10),
        "paired clusters, 5 to 200 rows": partial(studies.paired_clusters, sizes=(5, 200)),
        **{each.__name__: each for each in studies.OTHER_TRIALS},
    },
}


def measure(draw, estimator, seed) -> dict:
    warnings.simplefilter("ignore", UserWarning)
    data = draw(np.random.default_rng(seed))
    model, truth = data.fit(estimator()), data.effect
    average, predicted = model.average_effects().loc[1], model.predict(data.X, 1)
    lower, upper = model.predict_interval(data.X, 1)
    centred = truth - truth.mean()
    return {
        "estimate": average["estimate"],
        "error": average["estimate"] - truth.mean(),
        "se": average["se"],
        "covers": average["lower"] <= truth.mean() <= average["upper"],
        "width": average["upper"] - average["lower"],
        "mean prediction's bias": predicted.mean() - truth.mean(),
        "slope": predicted @ centred / (centred @ centred) if truth.std() > 1e-9 else np.nan,
        "mse": np.mean((predicted - truth) ** 2),
        "rows covered": np.mean((lower <= truth) & (truth <= upper)),
        "selects": len(model.selected_) > 0 if estimator is ModifierSelector else np.nan,
    }


def summarise(runs: list[dict]) -> dict:
    """``se / sd`` and ``width / sd`` compare with the estimate's spread over seeds; the latter is in units of 3.92."""
    table = pd.DataFrame(runs).astype(float)
    means, spread = table.mean(), table["estimate"].std()
    head = {"bias": means["error"], "its se": spread / len(table) ** 0.5, "covers": means["covers"]}
    ratios = {"se / sd": means["se"] / spread, "width / sd": means["width"] / 3.92 / spread}
    rest = means[["mean prediction's bias", "slope", "rows covered", "selects"]].to_dict()
    return head | ratios | rest | {"root mse": means["mse"] ** 0.5}


def nsw_and_cps() -> tuple:
    """The treated of the National Supported Work experiment, against the Current Population Survey."""
    data = pd.concat([nsw_mixtape.load_pandas().data.query("treat == 1"), cps_mixtape.load_pandas().data])
    data = data.reset_index(drop=True)
    return data.drop(columns=["data_id", "treat", "re78"]), data["re78"], data["treat"]


def nsw(seeds) -> dict:
    (X, y, arm), rows = nsw_and_cps(), {}
    for name, estimator in ESTIMATORS.items():
        for seed in seeds:
            model = estimator(random_state=seed).fit(X, y, treatment=arm)
            rows[name, seed] = model.average_effects(target="treated").loc[1].drop("versus").astype(float)
    print(model.summary())
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=[*SUITES, "nsw"])
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the rows whose name holds this text")
    parser.add_argument("--jobs", type=int, default=-1)
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.seeds)
    if given.suite == "nsw":
        show("NSW with CPS controls: the effect on the treated, which the experiment puts at 1,794", nsw(seeds))
    else:
        rows = {
            (name, label): summarise(Parallel(given.jobs)(delayed(measure)(draw, estimator, seed) for seed in seeds))
            for name, draw in SUITES[given.suite].items()
            for label, estimator in ESTIMATORS.items()
            if given.only in f"{name} {label}"
        }
        show(f"{given.suite}, {given.seeds} seeds", rows)
