"""The studies in the supplement of Li et al., with the settings of their Table B.4."""

import pandas as pd

import jaxtem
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


def _simulation_s(replicates, sizes, noises):
    """The additive models are fitted at the first size only, as in the paper."""
    grids = [
        {f"{noise} n={n}": designs.outliers(n, noise=noise) for noise in noises for n in each}
        for each in (sizes, sizes[:1])
    ]
    return pd.concat(
        jaxtem.simulate(grid, models, replicates=replicates)
        for grid, models in zip(grids, (LEARNED, MODELLED), strict=True)
    )


def b1(replicates, sizes=(200, 400, 600, 800, 1000), noises=NOISES):
    return _simulation_s(replicates, sizes, noises)


def b2(replicates, sizes=(1000, 3000, 5000, 7000), noises=NOISES):
    return _simulation_s(replicates, sizes, noises)


def b3(replicates, shares=(0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5), noises=NOISES):
    grid = {
        f"{noise} share={share}": designs.outliers(1000, share=share, noise=noise, additive=False)
        for noise in noises
        for share in shares
    }
    return jaxtem.simulate(grid, LEARNED | MODELLED, replicates=replicates, level=0.95)
