"""Strata, pairs, clusters and unusual outcomes: the estimand stays what the user asked for."""

from functools import partial

import hard_cases
import hard_studies
import numpy as np
import pandas as pd
import pytest
from studies import mse, trial

from jaxtem import ModifierSelector, RobustCATE

both = pytest.mark.parametrize("estimator", [ModifierSelector, RobustCATE])


def runs(draw, estimator, seeds):
    return pd.DataFrame(hard_cases.measure(draw, estimator, seed) for seed in range(seeds))


@both
@pytest.mark.parametrize("members", [2, 3, 6])
def test_matched_sets_keep_a_modifiers_whole_slope(estimator, members):
    found = runs(partial(hard_studies.matched_sets, members=members), estimator, 4)
    assert found["slope"].mean() == pytest.approx(1, abs=0.1)


def test_paired_clusters_get_the_standard_error_of_the_pairs_differences():
    found = runs(hard_studies.paired_clusters, RobustCATE, 12)
    # Twenty differences between two villages, each with a variance of 0.25 and twenty rows of unit noise.
    truth = np.sqrt(2 * (0.25 + 1 / 20) / 20)
    assert np.sqrt((found["se"] ** 2).mean()) == pytest.approx(truth, rel=3 / np.sqrt(2 * 12 * 19))


def test_covariates_of_the_cluster_do_not_pass_for_modifiers():
    found = runs(hard_studies.cluster_covariates, RobustCATE, 8)
    # The average alone has a standard error of 0.13.
    assert np.sqrt(found["mse"].mean()) < 0.25


@both
def test_predictions_average_over_strata_of_unequal_allocation(estimator):
    # Weighting by p (1 - p), as the R-loss does, would give 0.84 for 1.33.
    assert abs(runs(hard_studies.unequal_allocation, estimator, 4)["mean prediction's bias"].mean()) < 0.1


@both
def test_the_average_keeps_a_few_catastrophic_bills(estimator):
    data = hard_studies.catastrophic_bills(np.random.default_rng(0))
    difference = np.diff(pd.Series(data.y).groupby(data.keywords["treatment"]).mean())[0]
    assert data.y.max() > 50
    assert data.fit(estimator()).average_effects().loc[1, "estimate"] == pytest.approx(difference, abs=0.05)


@both
def test_a_few_large_responders_are_no_outliers(estimator):
    data = hard_studies.few_responders(np.random.default_rng(0))
    predicted = data.fit(estimator()).predict(data.X)
    assert predicted[data.effect > 0].mean() > 8


@both
@pytest.mark.parametrize("typo", [9999, -480])
def test_one_mistyped_outcome_is_named_and_hardly_moves_the_effects(estimator, typo):
    X, y, arm, _ = trial()
    clean = estimator().fit(X, y, treatment=arm).predict(X)
    with pytest.warns(UserWarning, match=f"in row 17: {typo}"):
        model = estimator().fit(X, np.where(np.arange(400) == 17, typo, y), treatment=arm)
    assert np.sqrt(mse(model.predict(X), clean)) < clean.std() / 20
    assert abs(model.average_effects().loc[1, "estimate"] - clean.mean()) > abs(typo) / 400


@pytest.mark.parametrize(("wild", "loss"), [(0, "squared"), (0.1, "huber")])
def test_the_choice_of_loss_depends_on_neither_the_seed_nor_the_order_of_rows(wild, loss):
    (X, y, arm, _), rng = trial(), np.random.default_rng(0)
    y = y + 10 * rng.normal(size=400) * (rng.random(400) < wild)
    for seed in range(4):
        order = rng.permutation(400)
        assert RobustCATE(random_state=seed).fit(X.to_numpy()[order], y[order], treatment=arm[order]).loss_ == loss
