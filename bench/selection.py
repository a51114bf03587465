"""Power and false alarms of the default selector: ``python bench/selection.py power|null|trials [replicates]``."""

import sys
from functools import partial

import hard_studies as studies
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

# No covariate modifies the effect in any of these.
TRIALS = {
    **{f"matched sets of {size}": partial(studies.matched_sets, members=size, slope=0) for size in (2, 3, 4, 6)},
    "paired clusters, 20 pairs": studies.paired_clusters,
    "paired clusters, 10 pairs": partial(studies.paired_clusters, pairs=10),
    "paired clusters, 5 to 200 rows": partial(studies.paired_clusters, sizes=(5, 200)),
    "cluster_covariates": studies.cluster_covariates,
    "unequal_allocation": studies.unequal_allocation,
    "small_known_propensity": studies.small_known_propensity,
    "catastrophic_bills": studies.catastrophic_bills,
}


def power(replicates: int = 200) -> None:
    design = jaxtem.designs.three_modifiers(500, 200)
    results = jaxtem.simulate(design, jaxtem.ModifierSelector(), replicates=replicates, level=0.95)
    found = jaxtem.selection_rates(results)[[0, 1, 2]].add_prefix("found column ")
    show(f"three_modifiers(500, 200), {replicates} replicates", jaxtem.summarize(results).join(found).T)


def null(replicates: int = 200) -> None:
    metrics = {"any": lambda model, *_: float(bool(model.selected_))}
    print(f"Share of null runs that select anything, {replicates} replicates")
    for name, case in HARD_CASES.items():
        results = jaxtem.simulate(case, jaxtem.ModifierSelector(), replicates=replicates, metrics=metrics, n_test=10)
        print(f"{name:30}{results['any'].mean(skipna=False):.3f}", flush=True)


def screened(draw, seed: int, extra: int = 20) -> np.ndarray:
    """The p-values of a study's columns and of further ones, half of which describe its clusters or strata."""
    data = draw(rng := np.random.default_rng(seed))
    # Where the effect differs by stratum, a column that describes the stratum is a true modifier.
    blocks = data.keywords if np.ptp(data.effect) == 0 else {}
    block = blocks.get("groups", blocks.get("strata", np.arange(len(data.y))))
    X = np.hstack([data.X, rng.normal(size=(len(block), extra)), rng.normal(size=(block.max() + 1, extra))[block]])
    return jaxtem.screen(X, data.y, **data.keywords)["p_value"].to_numpy()


def trials(replicates: int = 40) -> None:
    rows = {}
    for name, draw in TRIALS.items():
        p_values = np.array([screened(draw, seed) for seed in range(replicates)])
        rows[name] = {f"below {level}": np.mean(p_values < level) for level in (0.05, 0.01, 0.001)}
    show(f"The screen's null p-values, {replicates} replicates", rows)
    rows = {}
    for slope in (0.3, 3, 300):
        drawn = (studies.large_clusters(np.random.default_rng(seed), slope) for seed in range(replicates // 2))
        selected = [data.fit(jaxtem.ModifierSelector()).selected_ for data in drawn]
        rows[slope] = {"found": np.mean([0 in each for each in selected]), "selected": np.mean([*map(len, selected)])}
    show(f"large_clusters by slope, {replicates // 2} replicates", rows)


if __name__ == "__main__":
    {"power": power, "null": null, "trials": trials}[sys.argv[1]](*map(int, sys.argv[2:]))
