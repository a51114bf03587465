"""Average effects, and the nuisances behind them, against statsmodels and known truths."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from causaldata import nhefs_complete
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from studies import trial

from jaxtem import ModifierSelector, RobustCATE

both = pytest.mark.parametrize("estimator", [ModifierSelector, RobustCATE])


@pytest.mark.parametrize("clustered", [False, True])
def test_with_no_models_the_estimate_and_its_error_are_those_of_weighted_least_squares(clustered):
    X, y, arm, _ = trial()
    weights, groups = np.random.default_rng(0).uniform(0.5, 2, 400), np.arange(400) // 5 if clustered else None
    model = RobustCATE(main_effect=None, assignment="randomized", loss="squared")
    ours = model.fit(X, y, treatment=arm, sample_weight=weights, groups=groups).average_effects().loc[1]
    covariance = {"cov_type": "cluster", "cov_kwds": {"groups": groups}} if clustered else {"cov_type": "HC1"}
    theirs = sm.WLS(y, sm.add_constant(arm), weights).fit(**covariance)
    assert ours["estimate"] == pytest.approx(theirs.params[1])
    assert ours["se"] == pytest.approx(theirs.bse[1], rel=3e-3)


@both
def test_a_trial_stays_near_its_shares_and_confounding_is_found(estimator):
    trials = [trial(seed) for seed in range(8)]
    spreads = [estimator().fit(X, y, treatment=arm).propensity_[1].std() for X, y, arm, _ in trials]
    # An unshrunken logistic regression on the five covariates would have 0.056.
    assert np.mean(spreads) < 0.03
    X, y, arm, effect = trial(n=1000, confounded=True)
    model = estimator().fit(X, y, treatment=arm)
    assert abs(model.propensity_[1] - expit(X.c)).mean() < 0.05
    assert model.average_effects().loc[1, "estimate"] == pytest.approx(effect.mean(), abs=0.2)


def test_three_confounded_arms_get_their_propensities():
    X, y, _, _ = trial(n=1000)
    odds = np.exp(np.column_stack([0 * X.c, X.c, -0.7 * X.d]))
    chances = odds / odds.sum(axis=1, keepdims=True)
    arm = (np.random.default_rng(1).random((1000, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    assert abs(ModifierSelector().fit(X, y, treatment=arm).propensity_.to_numpy() - chances).mean() < 0.05


@both
@pytest.mark.parametrize("given", ["adjust", "propensity", "models"])
def test_a_confounder_outside_x_can_be_given(estimator, given):
    X, y, arm, effect = trial(n=1000, confounded=True)
    options = {"assignment": LogisticRegression(), "main_effect": LinearRegression()} if given == "models" else {}
    keywords = {"propensity": expit(X.c)} if given == "propensity" else {"adjust": X[["c"]]}
    model = estimator(**options).fit(X.drop(columns="c"), y, treatment=arm, **keywords)
    assert y[arm == 1].mean() - y[arm == 0].mean() > effect.mean() + 1
    assert model.average_effects().loc[1, "estimate"] == pytest.approx(effect.mean(), abs=0.4)
    assert model.predict(X.drop(columns="c")).mean() == pytest.approx(effect.mean(), abs=0.4)


@both
def test_strata_remove_the_confounding_of_blocks(estimator):
    X, y, _, _ = trial()
    rng, block = np.random.default_rng(1), np.arange(400) // 40
    arm = 1 * (np.arange(400) % 40 < 8 + 3 * block)
    model = estimator().fit(X, X.c + 3 * block + 2 * arm + rng.normal(size=400), treatment=arm, strata=block)
    effect = model.average_effects().loc[1]
    assert effect["lower"] < 2 < effect["upper"] and effect["se"] < 0.15
    np.testing.assert_allclose(model.propensity_[1].groupby(block).mean(), (8 + 3 * np.arange(10)) / 40, atol=0.01)
    with pytest.warns(UserWarning, match=r"1 of 10 strata lack an arm \(0\)"):
        assert np.isfinite(estimator().fit(X, y, treatment=arm * (block > 0), strata=block).predict(X)).all()


def test_only_estimated_propensities_are_bounded():
    X, y, arm, _ = trial()
    known = np.where(np.arange(400) < 3, 0.001, 0.5)
    np.testing.assert_allclose(ModifierSelector().fit(X, y, treatment=arm, propensity=known).propensity_[1], known)
    steep = np.random.default_rng(1).random(400) < expit(3 * X.c)
    with pytest.warns(UserWarning, match=r"In \d+ of 400 rows the propensities were clipped to at least 0.0417"):
        model = ModifierSelector().fit(X, y, treatment=steep)
    assert model.propensity_.min().tolist() == pytest.approx([5 / 20 / np.log(400)] * 2)


def test_subgroups_come_from_a_column_or_from_values():
    X, y, arm, effect = trial(n=1000)
    side = pd.Series(np.where(X.a > 0, "high", "low"), name="side")
    model = ModifierSelector().fit(X.assign(side=side), y, treatment=arm)
    by_name = model.average_effects(by="side")
    pd.testing.assert_frame_equal(by_name, model.average_effects(by=side.astype("category")))
    np.testing.assert_allclose(by_name["estimate"], pd.Series(effect).groupby(side).mean(), atol=0.2)
    assert model.average_effects(by=arm)["estimate"].isna().all()


@both
@pytest.mark.parametrize("kind", ["binary", "mostly zero", "log-normal"])
def test_the_default_keeps_the_mean_effect_where_a_robust_loss_would_lose_it(estimator, kind):
    X, _, arm, _ = trial(n=1000)
    rng = np.random.default_rng(1)
    events, sizes = rng.random(1000) < 0.05 + 0.15 * arm, rng.lognormal(size=1000)
    y = {"binary": events, "mostly zero": events * sizes, "log-normal": sizes * (1 + arm)}[kind]
    model = estimator().fit(X, y, treatment=arm)
    assert model.loss_ == "squared"
    assert model.predict(X).mean() == pytest.approx(y[arm == 1].mean() - y[arm == 0].mean(), rel=0.1)


def test_a_cluster_randomised_trial_keeps_its_shares_and_has_the_true_standard_error():
    groups, found = np.arange(400) // 10, []
    for rng in map(np.random.default_rng, range(20)):
        X, arm = rng.normal(size=(40, 5))[groups], rng.permutation(40)[groups] % 2
        y = arm + rng.normal(size=40)[groups] + rng.normal(size=400)
        model = ModifierSelector().fit(X, y, treatment=arm, groups=groups)
        estimate, se = model.average_effects().loc[1, ["estimate", "se"]]
        found.append([estimate - (y[arm == 1].mean() - y[arm == 0].mean()), se, model.propensity_[1].std()])
    distance, se, spread = np.sqrt(np.mean(np.square(found), axis=0))
    # The difference of the arms' means is efficient here, with this standard error. Independent rows would give 0.14.
    truth = np.sqrt(1.1 * (1 / 20 + 1 / 20))
    # The mean of 20 variances on 38 degrees of freedom has a root within 8% of its own, at three standard errors.
    assert se == pytest.approx(np.hypot(truth, distance), rel=0.08) and distance < truth / 2
    # An unshrunken logistic regression on the five covariates would have 0.18.
    assert spread < 0.06


def test_quitting_smoking_adds_three_to_four_kilograms_in_nhefs():
    data = nhefs_complete.load_pandas().data
    X = data[["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]]
    model = ModifierSelector().fit(X, data.wt82_71, treatment=data.qsmk)
    assert 3.0 < model.average_effects().loc[1, "estimate"] < 3.9
