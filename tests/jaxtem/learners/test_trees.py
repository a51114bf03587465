import numpy as np
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

from jaxtem.kernels import boosting as kernel
from jaxtem.kernels.design import Design
from jaxtem.learners import Boosting
from jaxtem.learners.features import Features
from jaxtem.learners.forest import Forests, _flatten
from jaxtem.study.covariates import Table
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


def test_a_flattened_forest_predicts_as_scikit_learn_does():
    encoder = Features.learn(TABLE)
    forest = RandomForestRegressor(10, random_state=0).fit(encoder.transform(VALUES), Y)
    new = VALUES + 0.25
    np.testing.assert_allclose(
        Forests(encoder, [_flatten(forest)], np.eye(1)).predict(new)[:, 0],
        forest.predict(encoder.transform(new)),
        atol=1e-5,
    )
