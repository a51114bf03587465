"""The studies in the supplement of Li et al., with the settings of their Table B.4."""

from pathlib import Path

import pandas as pd
from measuring import simulate

from jaxtem import RobustCATE, designs
from jaxtem.learners import Additive, Boosting, Forest, Network

# Table B.4 gives no number of steps for the network, which therefore stops early, and no number of resamples.
LEARNERS = {
    "GBM": Boosting(rounds=1000, depth=2, rate=0.1, resamples=10),
    "NN": Network(hidden=(10, 5), rate=0.001, resamples=10),
    "RF": Forest(trees=50, column_share=0.8, min_leaf=3, resamples=10),
}
GAM = Additive(penalty="scad", degree=3)
METHODS = ("mcm-ea", "r", "aipw")
LEARNED = {
    f"{method} {label}{name}": RobustCATE(method=method, learner=learner, loss=loss)
    for method in METHODS
    for name, learner in LEARNERS.items()
    for label, loss in (("robust ", "lad"), ("", "squared"))
} | {"jaxtem default": RobustCATE()}
MODELLED = {f"{method} robust GAM": RobustCATE(method=method, learner=GAM, loss="lad") for method in (*METHODS, "q")}
NOISES = ("normal", "laplace")
SIZES = {"B.1": (200, 400, 600, 800, 1000), "B.2": (1000, 3000, 5000, 7000)}
SHARES = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)


def published(table, measure):
    """The paper's figures, labelled as ours are."""
    cells = [f"n={n}" for n in SIZES[table]] if table in SIZES else [f"share={share}" for share in SHARES]
    lines = pd.read_csv(Path(__file__).with_name("li_tables.csv"), comment="#").query("table == @table")
    return pd.DataFrame(
        {"design": f"{noise} {cell}", "model": line["model"], measure: float(value)}
        for line in lines.to_dict("records")
        for noise in NOISES
        for cell, value in zip(cells, line[noise].split(), strict=False)
    )


def _simulation_s(replicates, sizes, noises):
    """The additive models are fitted at the first size only, as in the paper."""
    grids = [
        {f"{noise} n={n}": designs.outliers(n, noise=noise) for noise in noises for n in each}
        for each in (sizes, sizes[:1])
    ]
    return pd.concat(
        simulate(grid, models, replicates=replicates) for grid, models in zip(grids, (LEARNED, MODELLED), strict=True)
    )


def b1(replicates, sizes=SIZES["B.1"], noises=NOISES):
    return _simulation_s(replicates, sizes, noises)


def b2(replicates, sizes=SIZES["B.2"], noises=NOISES):
    return _simulation_s(replicates, sizes, noises)


def b3(replicates, shares=SHARES, noises=NOISES):
    grid = {
        f"{noise} share={share}": designs.outliers(1000, share=share, noise=noise, additive=False)
        for noise in noises
        for share in shares
    }
    return simulate(grid, LEARNED | MODELLED, replicates=replicates, level=0.95)
