"""Policy trees, fixed rules and their evaluation: ``python bench/rules.py PART [replicates | data folder]``.

The parts are speed (which needs pystreed), regret, coverage, nulls, as_given and hillstrom (hillstrom.csv.gz).
"""

import sys
from pathlib import Path

import hard_studies
import numpy as np
import pandas as pd
from measuring import seconds, show, warm
from reports import study

import jaxtem
from jaxtem import ModifierSelector, PolicyTree, RobustCATE

TRIALS = ("matched_sets", "paired_clusters", "cluster_covariates", "unequal_allocation", "catastrophic_bills")
TRIALS += ("few_responders", "small_known_propensity", "large_clusters")


def speed(bins: str = "32") -> None:
    from pystreed import STreeDInstanceCostSensitiveClassifier

    rng, count = np.random.default_rng(0), int(bins)
    X = rng.integers(count, size=(10_000, 30))
    scores = np.column_stack([np.zeros(len(X)), (X[:, 0] > count / 3) - 1.5 * (X[:, 1] > count / 2)])
    scores += rng.normal(size=scores.shape)
    cuts = (X[:, :, None] <= np.arange(count - 1)).reshape(len(X), -1).astype(np.int32)

    def ours(depth: int) -> PolicyTree:
        return PolicyTree.from_scores(X, scores, depth=depth, min_leaf=1, bins=count)

    def value(chosen: np.ndarray) -> float:
        return scores[np.arange(len(X)), np.asarray(chosen, int)].sum()

    rows = {"depth 2": {"s": warm(lambda: ours(2), 2), "value": value(ours(2).recommend(X))}}
    deep = []
    rows["depth 3, first call"] = {"s": seconds(lambda: deep.append(ours(3))), "value": value(deep[0].recommend(X))}
    peer = STreeDInstanceCostSensitiveClassifier(max_depth=2)
    rows["pystreed, depth 2"] = {
        "s": seconds(lambda: peer.fit(cuts, scores.max() - scores)),
        "value": value(peer.predict(cuts)),
    }
    show(f"10,000 x 30, {count} bins, two arms", pd.DataFrame(rows).T.astype({"value": str}))


def _every_cut(X: np.ndarray, gain: np.ndarray, new: np.ndarray, min_leaf: int) -> np.ndarray:
    """Whom the best tree of depth 2 treats, searched over every value of every covariate."""
    order, n = np.argsort(X, axis=0).T, len(X)
    rank = np.argsort(order, axis=1).astype(np.int16)

    def stumps(inside: np.ndarray, column: int) -> np.ndarray:
        """For (root cut, row in this column's order) memberships, the value of each second cut."""
        sums, sizes = (
            (inside * gain[order[column]].astype(np.float32)).cumsum(axis=1),
            inside.cumsum(axis=1, dtype=np.int16),
        )
        rest = sizes[:, -1:] - sizes
        allowed = (sizes >= min_leaf) & ((rest >= min_leaf) | (rest == 0))
        return np.where(allowed, sums.clip(min=0) + (sums[:, -1:] - sums).clip(min=0), -np.inf)

    def branches(root: int, cuts: np.ndarray) -> list[list[np.ndarray]]:
        lefts = [rank[root][rows] <= cuts[:, None] for rows in order]
        return [[stumps(left ^ side, column) for column, left in enumerate(lefts)] for side in (False, True)]

    def values(root: int) -> np.ndarray:
        pieces = (branches(root, cuts) for cuts in np.array_split(np.arange(n), n // 20))
        return np.hstack(
            [sum(np.max([each.max(axis=1) for each in side], axis=0) for side in piece) for piece in pieces]
        )

    root, cut = divmod(int(np.argmax([values(column) for column in range(len(order))])), n)
    both = np.vstack([X, new])
    leaf = 2 * (both[:, root] > X[order[root, cut], root])
    for side, found in enumerate(branches(root, np.array([cut]))):
        column, at = divmod(int(np.argmax(found)), n)
        leaf += (leaf == 2 * side) & (both[:, column] > X[order[column, at], column])
    return (np.bincount(leaf[:n], gain, 4) > 0)[leaf[n:]]


def regret(replicates: str = "40") -> None:
    effects = {
        "tree": lambda X: np.where(X[:, 0] > 0.3, np.sign(X[:, 1] + 0.5), -0.5),
        "plane": lambda X: 0.7 * (X[:, 0] + X[:, 1]),
        "rare responders": lambda X: 6 * (X[:, 0] > 1.9) - 0.2,
    }
    rows = {}
    for name, effect in effects.items():
        found = []
        for seed in range(int(replicates)):
            rng = np.random.default_rng([15, seed])
            X, new = rng.normal(size=(2000, 3)), rng.normal(size=(50_000, 3))
            gain, truth = effect(X) + 2 * rng.normal(size=2000), effect(new)
            treated = (
                PolicyTree.from_scores(X, np.column_stack([0 * gain, gain])).recommend(new),
                _every_cut(X, gain, new, 20),
            )
            found.append([np.mean(truth.clip(min=0) - truth * each) for each in treated])
        ours, exact = np.transpose(found)
        error = np.std(ours - exact) / len(ours) ** 0.5 / exact.mean()
        rows[name] = {
            "PolicyTree": ours.mean(),
            "every cut": exact.mean(),
            "ratio": ours.mean() / exact.mean(),
            "se": error,
        }
    show(f"Held-out regret at depth 2, 2000 x 3, {replicates} replicates", rows)


def coverage(replicates: str = "150") -> None:
    rules = {"now": lambda X: X.age > 0, "new": lambda X: (X.age > 0) | (X.region == "N")}
    # With the modifier at 1, the effect is 2 in the north and 1 elsewhere.
    value, difference = 0.5 * 1.25, 0.5 * 0.25 * 2
    for design in ("matched pairs", "40 clusters", "observational"):
        found = []
        for seed in range(int(replicates)):
            X, y, keywords = study(design, np.random.default_rng([15, seed]), 1)
            low, high = jaxtem.evaluate(rules["now"], X, y, **keywords).value_interval
            paired = jaxtem.compare(rules, X, y, **keywords).loc["new"]
            found.append(
                [
                    low < value < high,
                    paired.lower < difference < paired.upper,
                    (paired.upper - paired.lower) / (high - low),
                ]
            )
        table = pd.DataFrame(found, columns=["value covered", "difference covered", "width / one value's"])
        show(f"Fixed rules, {replicates} replicates", {design: table.mean()})


def nulls(replicates: str = "100", *designs: str) -> None:
    """The effect is taken out, since equal arms are where a gain is most easily claimed."""
    models = {"selector": ModifierSelector(), "RobustCATE": RobustCATE(), "tree": PolicyTree()}
    for name in designs or TRIALS:
        claims = []
        for seed in range(int(replicates)):
            X, y, keywords, effect = getattr(hard_studies, name)(np.random.default_rng([15, seed]))
            y = y - effect * keywords["treatment"]
            claims.append({label: jaxtem.evaluate(each, X, y, **keywords).helps for label, each in models.items()})
        show(f"Runs of {replicates} in which a gain is claimed", {name: pd.DataFrame(claims).sum()})


def as_given(replicates: str = "200", *designs: str) -> None:
    """Treating everyone against nobody, where capping outcomes or clipping propensities would change the answer."""
    for name in designs or ("catastrophic_bills", "small_known_propensity"):
        found = []
        for seed in range(int(replicates)):
            X, y, keywords, effect = getattr(hard_studies, name)(np.random.default_rng([15, seed]))
            found.append({"truth": effect.mean(), **jaxtem.evaluate(lambda _: 1, X, y, **keywords).qini.loc[1]})
        table = pd.DataFrame(found).eval("covered = lower < truth < upper")
        row = {**table[["truth", "estimate", "covered"]].mean(), "Monte Carlo se": table["estimate"].sem()}
        show(f"The gain from treating everyone, {replicates} replicates", {name: row})


def hillstrom(folder: str) -> None:
    data = pd.read_csv(Path(folder) / "hillstrom.csv.gz")
    X, tree = data.drop(columns=["segment", "visit", "conversion", "spend"]), PolicyTree(reference="No E-Mail")

    def job(outcome: str) -> None:
        tree.fit(X, data[outcome], treatment=data.segment)
        jaxtem.plots.qini(jaxtem.evaluate(tree, X, data[outcome], treatment=data.segment)).figure.canvas.draw()

    times = {"spend, first": seconds(lambda: job("spend"))} | {
        y: seconds(lambda y=y: job(y)) for y in ("spend", "visit")
    }
    show("A tree, its evaluation and the Qini plot", {"s": times})


if __name__ == "__main__":
    {part.__name__: part for part in (speed, regret, coverage, nulls, as_given, hillstrom)}[sys.argv[1]](*sys.argv[2:])
