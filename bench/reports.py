"""Whether the reports keep their promises: ``python bench/reports.py PART [replicates | data folder]``.

The parts are subgroups, held_out, sensitivity, doubleml (which needs DoubleML) and indo (which needs indo_rct.csv).
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measuring import show
from scipy.special import expit

from jaxtem import ModifierSelector, RobustCATE, Survival

N = 600
DESIGNS = ("rows", "40 clusters", "20 paired clusters", "matched pairs", "three arms", "weights", "observational")
DESIGNS += ("risk ratio", "censored", "missing")
warnings.filterwarnings("ignore", ".*(y is missing|rows had less than)")


def study(design: str, rng: np.random.Generator, modifier: float = 0.0) -> tuple[pd.DataFrame, Any, dict]:
    """The effect is 1, a risk ratio of 0.6, or none on a censored time. ``modifier`` adds to it in the north."""
    cluster = np.arange(N)
    if "clusters" in design:
        count = int(design.split()[0])
        cluster = np.sort(
            np.r_[np.arange(2 * count) // 2, rng.choice(count, N - 2 * count, p=rng.dirichlet([3] * count))]
        )
    X = pd.DataFrame({"age": rng.normal(size=N), "lab": rng.normal(size=N), "region": rng.choice(list("NESW"), N)})
    X["urban"] = (rng.permutation(cluster.max() + 1) % 2)[cluster]
    noise, keywords = rng.normal(size=N) + rng.normal(size=N)[cluster] / 2, {}
    arm = rng.permutation(cluster.max() + 1)[cluster] % (3 if design == "three arms" else 2)
    if "pair" in design:
        keywords["strata"] = pair = cluster // 2
        arm, noise = (cluster + rng.integers(2, size=N)[pair]) % 2, noise + rng.normal(size=N)[pair]
    if "clusters" in design:
        keywords["groups"] = cluster
    if design == "observational":
        arm = rng.binomial(1, expit(0.7 * X.age))
    y = X.age + (arm > 0) * (1 + modifier * (X.region == "N")) + noise
    if design == "risk ratio":
        y = rng.random(N) < expit(X.age - 0.5) * 0.6**arm
    if design == "weights":
        keywords["sample_weight"] = rng.lognormal(0, 0.5, N)
    if design == "missing":
        y = y.mask(rng.random(N) < expit(0.7 * X.age + arm - 1.7))
    if design == "censored":
        time, end = rng.exponential(np.exp(X.age / 2)), rng.exponential(3 * np.exp(X.age / 2 - arm / 2))
        return X, Survival(np.minimum(time, end), time <= end, 1.2), {"treatment": arm}
    return X, np.asarray(y), keywords | {"treatment": arm}


def subgroups(replicates: str = "500", *designs: str) -> None:
    """A design's name may end in a modifier, as in ``rows+1``."""
    for name in designs or (*DESIGNS, "rows+0.5", "rows+1"):
        design, modifier = name.partition("+")[0], float(name.partition("+")[2] or 0)
        tables, is_ratio = [], design == "risk ratio"
        for seed in range(int(replicates)):
            X, y, keywords = study(design, np.random.default_rng([15, seed]), modifier)
            model = ModifierSelector().fit(X, y, **keywords)
            by = ["region"] if modifier else ["age", "region", "urban"]
            tables.append(model.subgroups(by, scale="ratio" if is_ratio else "difference"))
        table = pd.concat(tables).reset_index().dropna(subset="estimate")
        truth = 0.6 if is_ratio else (design != "censored") + modifier * (table["level"] == "N")
        errors = table[["estimate", "shrunk"]].sub(truth, axis=0).pow(2).mean()
        tests = table.drop_duplicates(["covariate", "p_interaction"]).dropna(subset="p_interaction")
        row = {
            **(tests["p_interaction"] < 0.05).groupby(tests["covariate"]).mean().add_prefix("p < 0.05: "),
            "coverage": ((table["lower"] < truth) & (truth < table["upper"])).mean(),
            "MSE, shrunk / raw": errors["shrunk"] / errors["estimate"],
        }
        show(f"Subgroups of {N} rows, {replicates} replicates", {name: row})


def held_out(replicates: str = "200") -> None:
    found = []
    for seed in range(int(replicates)):
        X, y, keywords = study("rows", np.random.default_rng([15, seed]))
        model = RobustCATE().fit(X, y, **keywords)
        effect = model.held_out_["effect"][1]
        table = model.subgroups(effect > effect.median())
        different, rising = table["p_interaction"].iloc[0] < 0.05, table["estimate"].is_monotonic_increasing
        found.append({"as predicted": different and rising, "against the prediction": different and not rising})
    show(
        f"Halves of held_out_ that differ, with a constant effect, {replicates} replicates",
        {"": pd.DataFrame(found).mean()},
    )


def confounded(rng: np.random.Generator, n: int = 2000) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, tuple]:
    """An effect of 1, and the true strength of a confounder that is left out of X."""
    X, hidden = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd")), rng.normal(size=n)
    arm = rng.binomial(1, expit(0.5 * X.a + 0.5 * hidden))
    y = arm + 0.5 * X.a + np.sin(X.b) + 0.5 * hidden + rng.normal(size=n)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    weights, chance = weights / weights.sum(), expit(0.5 * nodes[:, None] + 0.5 * nodes)
    long, short = chance * (1 - chance), (chance @ weights) * (1 - chance @ weights)
    left = 0.25 * (1 - weights @ ((chance @ (weights * nodes)) ** 2 / short))
    return X, y, arm, (left / (1 + left), 1 - (weights @ (1 / short)) / (weights @ (1 / long) @ weights))


def sensitivity(replicates: str = "200") -> None:
    found = []
    for seed in range(int(replicates)):
        X, y, arm, strength = confounded(np.random.default_rng([15, seed]))
        model = ModifierSelector().fit(X, y, treatment=arm)
        tables = {"no allowance": model.average_effects(), "true strength": model.sensitivity(strength=strength)}
        tables["benchmark of equal strength"] = model.sensitivity("a")
        found.append({name: table.eval("lower < 1 < upper").item() for name, table in tables.items()})
    show(f"Limits that contain the truth, {replicates} replicates", {"": pd.DataFrame(found).mean()})


def doubleml() -> None:
    import doubleml as dml
    from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor

    X, y, arm, strength = confounded(np.random.default_rng(15))
    model = RobustCATE().fit(X, y, treatment=arm)
    scored = model._scored("doubleml")
    peer = dml.DoubleMLIRM(dml.DoubleMLData.from_arrays(X, y, arm), DMLDummyRegressor(), DMLDummyClassifier())
    nuisances = {"ml_g0": scored.means[:, :1], "ml_g1": scored.means[:, 1:], "ml_m": scored.propensity[:, 1:]}
    assert scored.study.arms.labels in ([0, 1], [1, 0])
    if scored.study.arms.labels == [1, 0]:
        nuisances = {"ml_g0": nuisances["ml_g1"], "ml_g1": nuisances["ml_g0"], "ml_m": 1 - nuisances["ml_m"]}
    # DoubleML's level is one-sided.
    theirs = (
        peer.fit(external_predictions={"d": nuisances}).sensitivity_analysis(*strength, level=0.975).sensitivity_params
    )
    names = ["robustness", "robustness_interval", "least", "most", "lower", "upper"]
    values = np.ravel([theirs["rv"], theirs["rva"], *theirs["theta"].values(), *theirs["ci"].values()])
    table = pd.DataFrame(
        {"jaxtem": model.sensitivity(strength=strength).loc[1, names].astype(float), "DoubleML": values}
    )
    show("On the same nuisances", table.assign(difference=table["jaxtem"] - table["DoubleML"]))


def indo(folder: str) -> None:
    data = pd.read_csv(Path(folder) / "indo_rct.csv")
    X, rows = data.drop(columns=["id", "bleed", "outcome", "rx"]), {}
    for estimator in (ModifierSelector, RobustCATE):
        model = estimator().fit(X, data.outcome, treatment=data.rx, strata=data.site)
        table, counts = model.subgroups("site"), pd.crosstab(data.site, [data.rx, data.outcome])
        ours = table.eval("a = n_versus - events_versus\nb = n_arm - events_arm")[
            ["a", "events_versus", "b", "events_arm"]
        ]
        ratio = model.average_effects(scale="ratio").iloc[0][["estimate", "lower", "upper"]]
        rows[estimator.__name__] = {**ratio, "counts agree": float(np.array_equal(ours, counts))}
    show("Indomethacin's risk ratio", rows)


if __name__ == "__main__":
    {part.__name__: part for part in (subgroups, held_out, sensitivity, doubleml, indo)}[sys.argv[1]](*sys.argv[2:])
