from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from studies import trial

import jaxtem
from jaxtem import PolicyTree


def value(model, X, scores):
    return scores[np.arange(len(scores)), model.recommend(X)].sum()


def every_split(X):
    """Each way to part the rows by one covariate: every cut with the gaps on either side, or every set of levels."""
    for _, column in X.items():
        values = column.dropna().unique()
        if column.dtype.kind in "if":
            yield from ((column <= cut).to_numpy() for cut in values)
            yield from (~(column > cut).to_numpy() for cut in values if column.hasnans)
        else:
            sets = (chosen for size in range(1, len(values)) for chosen in combinations(values[1:], size))
            yield from (column.isin(chosen).to_numpy() for chosen in sets)


def brute_force(splits, scores, rows, depth, min_leaf):
    best = scores[rows].sum(axis=0).max()
    for left in splits if depth else ():
        sides = rows & left, rows & ~left
        if min(side.sum() for side in sides) >= min_leaf:
            best = max(best, sum(brute_force(splits, scores, side, depth - 1, min_leaf) for side in sides))
    return best


def mixed_table(rng, n=200):
    X = pd.DataFrame(
        {"dose": rng.integers(5, size=n), "lab": rng.integers(3, size=n) / 4, "sex": rng.integers(2, size=n)}
    )
    return X.assign(lab=X.lab.mask(rng.random(n) < 0.2), site=rng.choice(list("NESW"), n))


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize(("seed", "min_leaf"), [(0, 1), (1, 10), (2, 35)])
def test_the_tree_equals_brute_force_with_factors_and_gaps(depth, seed, min_leaf):
    rng = np.random.default_rng(seed)
    X, scores = mixed_table(rng), rng.normal(size=(200, 3))
    tree = PolicyTree.from_scores(X, scores, depth=depth, min_leaf=min_leaf)
    best = brute_force(list(every_split(X)), scores, np.ones(200, bool), depth, min_leaf)
    assert value(tree, X, scores) == pytest.approx(best, rel=1e-6)
    assert tree.leaves_["n"].min() >= min_leaf and tree.leaves_["n"].sum() == 200


def test_cuts_between_the_bins_edges_are_found_and_printed_as_applied():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)) * [10, 1e-3, 1], columns=["age", "level", "noise"])
    truth = 1 * ((X.age > 3.3) ^ (X.level > -0.00047))
    tree = PolicyTree.from_scores(X, np.eye(3)[truth])
    np.testing.assert_array_equal(tree.recommend(X), truth)
    new = pd.DataFrame(rng.normal(size=(5000, 3)) * [10, 1e-3, 1], columns=X.columns)
    for leaf in tree.leaves_.itertuples():
        assert (tree.recommend(new.query(leaf.rule)) == leaf.arm).all() and len(leaf.rule) < 40


def test_a_large_factor_splits_as_a_set_that_its_margins_do_not_show():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.choice(list("abcdefghijklmnopqrst"), 500), "member": rng.integers(2, size=500)})
    truth = 1 * (X.shop.isin(list("acdhkmnqst")) ^ X.member)
    np.testing.assert_array_equal(PolicyTree.from_scores(X, np.eye(3)[truth]).recommend(X), truth)


def test_weights_count_as_repeated_rows_and_costs_as_lower_scores():
    rng = np.random.default_rng(3)
    X, scores, counts = mixed_table(rng), rng.normal(size=(200, 3)), rng.integers(3, size=200)
    rows = np.repeat(np.arange(200), counts)
    repeated = PolicyTree.from_scores(X.iloc[rows], scores[rows] - [0, 0.2, 0.1], min_leaf=1)
    weighted = PolicyTree.from_scores(X, -scores, sample_weight=counts, min_leaf=1, cost=[0, 0.2, 0.1], maximize=False)
    np.testing.assert_array_equal(repeated.recommend(X.iloc[rows]), weighted.recommend(X.iloc[rows]))


def test_the_rule_reads_in_the_users_words_and_survives_saving(tmp_path):
    X = mixed_table(np.random.default_rng(0))
    calls = X.site.isin(["N", "S"]) & ~(X.lab < 0.5)
    scores = pd.DataFrame({"none": 0.0, "call": np.where(calls, 2, 0.5 - 9 * X.site.isin(["E", "W"])), "mail": -1.0})
    tree = PolicyTree.from_scores(X, scores, depth=3, min_leaf=5, cost=pd.Series({"call": 1}))
    (rule,) = tree.leaves_.query("arm == 'call'")["rule"]
    assert set(rule.split(" and ")) == {"site is N or S", "lab > 0.4 (or missing)"}
    assert len(tree.leaves_) == 3 and f"If {rule}, give call." in tree.summary()
    tree.save(tmp_path / "tree")
    loaded = jaxtem.load(tmp_path / "tree")
    assert repr(loaded.summary()) == repr(tree.summary()) and dict(loaded.cost) == {"call": 1}
    np.testing.assert_array_equal(loaded.recommend(X[["site", "lab"]]), np.where(calls, "call", "none"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_question_that_matters_on_one_side_is_asked_there_alone(order):
    X = mixed_table(np.random.default_rng(0))[["dose", "sex"][::order]]
    truth = np.where(X.sex == 1, 2, X.dose > 1)
    tree = PolicyTree.from_scores(X, np.eye(3)[truth], min_leaf=5)
    assert tree.leaves_.query("arm == 2")["rule"].tolist() == ["sex is 1"] and (tree.recommend(X) == truth).all()


def test_a_tree_that_no_split_improves_is_one_arm():
    X = mixed_table(np.random.default_rng(0))
    tree = PolicyTree.from_scores(X, np.tile([0.1, 0.3, 0.2], (200, 1)))
    assert "Give everyone 1" in tree.summary() and (tree.recommend(X) == 1).all()


def test_a_tree_fitted_to_a_confounded_study_is_near_the_best_rule():
    X, y, arm, effect = trial(confounded=True)
    chosen = PolicyTree(cost=1).fit(X, y, treatment=arm).recommend(X)
    assert np.mean((effect - 1) * chosen) > 0.75 * np.mean((effect - 1).clip(min=0))


@pytest.mark.parametrize(
    ("scores", "params", "message"),
    [
        (np.zeros(200), {}, "a column for each"),
        (np.zeros((199, 2)), {}, "199 rows"),
        (np.full((200, 2), np.nan), {}, "missing or infinite"),
        (np.zeros((200, 2)), {"depth": 4}, "from 1 to 3"),
        (np.zeros((200, 2)), {"cost": {2: 1.0}}, "not an arm"),
        ({"a": np.zeros(200), "b": np.zeros(200)}, {"cost": 1}, "reference="),
        ({"a": np.zeros(200), "b": np.zeros(200)}, {"cost": [0, 1]}, "mapping by arm"),
    ],
)
def test_bad_scores_and_options_are_refused(scores, params, message):
    with pytest.raises(ValueError, match=message):
        PolicyTree.from_scores(mixed_table(np.random.default_rng(0)), scores, **params)
