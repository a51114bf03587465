import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from jaxtem.kernels import boosting as kernel
from jaxtem.kernels.design import Design
from jaxtem.learners import Boosting, Forest
from jaxtem.learners.features import Features
from jaxtem.learners.forest import Forests, _joined
from jaxtem.learners.trees import are_coarse, grow, grow_coarse
from jaxtem.study.covariates import Table
from jaxtem.study.design import read_design
from jaxtem.task import Task

RNG = np.random.default_rng(0)
VALUES = RNG.integers(20, size=(400, 4)).astype(float)
Y = np.sin(VALUES[:, 0] / 3) + (VALUES[:, 1] > 8) * VALUES[:, 2] / 10 + 0.1 * RNG.normal(size=400)
TABLE = Table(VALUES, np.zeros(4, int))


def test_boosting_grows_scikit_learns_trees():
    task = Task(Y, np.ones((400, 1)), np.ones(400), "squared", np.arange(400) % 5, 5, Design(), 0)
    ours = Boosting(rounds=4, depth=2, row_share=1, column_share=1, min_leaf=1).fit(TABLE, task).model.predict(VALUES)
    theirs = GradientBoostingRegressor(n_estimators=4, max_depth=2).fit(VALUES, Y).predict(VALUES)
    assert np.sqrt(np.mean((ours[:, 0] - theirs) ** 2)) < 0.002 * Y.std()


def test_both_ways_to_a_histogram_agree_with_numpy():
    cells, values = np.int32(VALUES.T), np.float32(RNG.normal(size=(400, 2)))
    expected = [[np.bincount(cell, column, 32) for column in values.T] for cell in cells]
    for method in (kernel.histograms_by_scatter, kernel.histograms_by_product):
        np.testing.assert_allclose(method(cells, values, 32), np.swapaxes(expected, 1, 2), atol=1e-4)


def grown(target, weights, leaf, absolute=False):
    encoder = Features.learn(TABLE)
    features, rng = encoder.transform(VALUES), np.random.default_rng(0)
    batches = [grow(features, target, each, rng, leaf=leaf, offered=4, absolute=absolute) for each in weights]
    return features, Forests(encoder, [_joined(batches)], np.eye(1)).predict(VALUES)[:, 0]


@pytest.mark.parametrize("leaf", [12, 40])
def test_a_forests_trees_are_scikit_learns(leaf):
    weights = np.random.default_rng(1).exponential(size=(3, 400)) * (np.arange(400) % 7 > np.arange(3)[:, None])
    features, ours = grown(Y, [weights[:2], weights[2:]], leaf)
    theirs = [DecisionTreeRegressor(min_samples_leaf=leaf).fit(features, Y, each).predict(features) for each in weights]
    seen = weights.all(axis=0)
    np.testing.assert_allclose(ours[seen], np.mean(theirs, axis=0)[seen], atol=1e-5)


def test_coarse_features_get_the_same_tree_by_the_shorter_way():
    weights = np.random.default_rng(1).exponential(size=400)
    features, expected = grown(Y, [[weights]], 12)
    forest = _joined([grow_coarse(features, Y, weights, np.random.default_rng(0), leaf=12, offered=4)])
    model = Forests(Features.learn(TABLE), [forest], np.eye(1))
    np.testing.assert_allclose(model.predict(VALUES)[:, 0], expected, atol=1e-5)
    assert are_coarse(features) and not are_coarse(np.random.default_rng(0).normal(size=(400, 4)))


def test_under_absolute_error_each_leaf_holds_its_weighted_median():
    counts, y = np.random.default_rng(1).integers(1, 4, 400), np.where(np.arange(400) % 10, Y, 1000)
    _, fitted = grown(y, [[counts]], 25, absolute=True)
    assert len(np.unique(fitted)) > 8 and np.mean((fitted - Y) ** 2) < Y.var() / 3
    for value in np.unique(fitted):
        assert value == pytest.approx(np.median(np.repeat(y, counts)[np.repeat(fitted == value, counts)]), abs=1e-6)


def test_a_forests_out_of_bag_rows_are_whole_clusters_whatever_their_weight():
    rng, cluster = np.random.default_rng(1), np.arange(400) // 10
    table, y = Table(rng.normal(size=(40, 4))[cluster], np.zeros(4, int)), rng.normal(size=40)[cluster]

    def held_out(design, weights):
        task = Task(y, np.ones((400, 1)), weights, "squared", cluster % 5, 5, design, 0)
        return Forest(min_leaf=1).fit(table, task).held_out[:, 0]

    assert np.corrcoef(held_out(read_design(cluster % 2, None, cluster), np.ones(400)), y)[0, 1] < 0.4
    # Drawn in proportion to its weight, the first row would be in every bag.
    np.testing.assert_allclose(held_out(Design(), np.r_[100, np.ones(399)]), y, atol=0.05)
