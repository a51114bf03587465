"""Subgroups, ratios, sensitivity and held-out effects, against statsmodels, closed forms and known truths."""

import functools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from scipy.stats import ttest_ind
from studies import mse, trial

import jaxtem
from jaxtem import ModifierSelector, RobustCATE
from jaxtem.reports.subgroups import _shrunk


def unadjusted(X, y, arm, **keywords):
    model = ModifierSelector(main_effect=None, assignment="randomized", loss="squared", alpha=0.001)
    return model.fit(X, y, treatment=arm, **keywords)


@functools.cache
def events():
    X, _, arm, _ = trial(n=1000)
    rng = np.random.default_rng(0)
    X = X.assign(sex=rng.choice(["f", "m"], 1000), site=rng.choice(["x", "y", "z", None], 1000))
    y = 1 * (rng.random(1000) < 0.4 - 0.15 * arm)
    return X, y, arm, unadjusted(X, y, arm)


@pytest.mark.parametrize("scale", ["ratio", "odds"])
def test_ratios_and_their_errors_are_those_of_a_two_by_two_table(scale):
    X, y, arm, model = events()
    name = {"ratio": "riskratio", "odds": "oddsratio"}[scale]
    women = model.subgroups("sex", scale=scale).loc[("sex", "f")]
    crossed = model.average_effects("sex", scale=scale).loc[("f", 1)]
    for row, rows in ((model.average_effects(scale=scale).loc[1], X.sex != ""), (women, X.sex == "f")):
        table = sm.stats.Table2x2(pd.crosstab(1 - arm[rows], 1 - y[rows]).to_numpy())
        assert row["estimate"] == pytest.approx(getattr(table, name), rel=1e-3)
        assert row["se"] == pytest.approx(getattr(table, f"log_{name}_se"), rel=5e-3)
        assert [row["lower"], row["upper"]] == pytest.approx(getattr(table, f"{name}_confint")(), rel=5e-3)
    assert crossed["upper"] == women["upper"]


def test_the_counts_are_a_cross_tabulation_with_gaps_as_a_level():
    X, y, arm, model = events()
    table = model.subgroups({"site": None, "a": [-1, 0.5]})
    assert table.loc["a"].index.tolist() == ["≤ -1", "> -1 to 0.5", "> 0.5"]
    assert table.loc["site"].index.tolist() == ["x", "y", "z", "missing"]
    for name, levels in (("site", X.site.fillna("~")), ("a", pd.cut(X.a, [-9, -1, 0.5, 9]))):
        sizes, cases = pd.crosstab(levels, arm), pd.crosstab(levels, arm, y, aggfunc="sum")
        np.testing.assert_array_equal(table.loc[name, ["n_versus", "n_arm"]], sizes)
        np.testing.assert_array_equal(table.loc[name, ["events_versus", "events_arm"]], cases)
    assert abs(model.subgroups("b")["n"] - 250).max() <= 20


def test_levels_keep_their_declared_order_and_a_column_of_adjust_can_be_named():
    X, y, arm, _ = trial()
    stage = pd.cut(X.c, [-9, -1, 1, 9], labels=["mild", "moderate", "critical"])
    X = X.assign(ward=np.where(X.b > 0, "ward 10", "ward 9"))
    model = unadjusted(X.assign(stage=stage), y, arm, adjust=pd.DataFrame({"old": X.d > 0}), sample_weight=X.e > -1)
    table = model.subgroups(["stage", "old"])
    assert model.subgroups("ward").loc["ward"].index.tolist() == ["ward 9", "ward 10"]
    assert table.loc["stage", "n"].to_dict() == stage[X.e > -1].value_counts().to_dict()
    assert table.index.get_level_values("level").tolist() == ["mild", "moderate", "critical", 0, 1]
    assert model.subgroups(model.held_out_["effect"][1])["n"].sum() == (X.e > -1).sum()


def test_differences_are_welchs_and_the_interaction_test_is_least_squares():
    X, y, arm, _ = trial(arms=3)
    data = X.assign(y=y, arm=arm, side=np.where(X.d > 0, "high", "low"))
    table = unadjusted(X[["e"]], y, arm).subgroups(data.side, versus=1)
    assert table["arm"].tolist() == [0, 2, 0, 2]
    row, high = table.iloc[1], data.query("side == 'high'")
    welch = ttest_ind(high.y[high.arm == 2], high.y[high.arm == 1], equal_var=False)
    assert [row["lower"], row["upper"]] == pytest.approx(welch.confidence_interval(), abs=0.01)
    ols = smf.ols("y ~ side * arm", data.query("arm > 0")).fit(cov_type="HC2", use_t=True)
    assert row["p_interaction"] == pytest.approx(ols.pvalues.iloc[-1], abs=0.005)


def test_a_subgroup_that_cuts_through_matched_pairs_keeps_its_whole_effect():
    X, _, _, _ = trial()
    rng, pair = np.random.default_rng(0), np.arange(400) // 2
    arm, high = (np.arange(400) + rng.integers(2, size=200)[pair]) % 2, X.a > 0
    y = 3 * rng.normal(size=200)[pair] + 2 * arm * high + 0.3 * rng.normal(size=400)
    table = unadjusted(X[["e"]], y, arm, strata=pair).subgroups(high)
    np.testing.assert_allclose(table["estimate"], [0, 2], atol=0.2)
    assert table["se"].max() < 0.15


def test_interaction_tests_hold_their_level_in_clusters_and_shrinking_lowers_the_error():
    groups, tables = np.arange(400) // 10, []
    for rng in map(np.random.default_rng, range(10)):
        arm = rng.permutation(40)[groups] % 2
        y = arm + rng.normal(size=40)[groups] + rng.normal(size=400)
        by = pd.DataFrame(np.hstack([rng.integers(3, size=(400, 15)), rng.integers(2, size=(40, 15))[groups]]))
        tables.append(unadjusted(by[[0]], y, arm, groups=groups).subgroups(by))
    table = pd.concat(tables)
    # 300 tests, within three Monte Carlo standard errors at 5% and at 30%.
    p_values = table.xs(0, level="level")["p_interaction"]
    assert 0.012 < (p_values < 0.05).mean() < 0.088 and 0.22 < (p_values < 0.3).mean() < 0.38
    errors = (table[["shrunk", "estimate"]] - 1).pow(2).mean()
    assert errors["shrunk"] < 0.8 * errors["estimate"]


@pytest.mark.parametrize("modifier", [0, 2, 4, 6])
@pytest.mark.parametrize("sizes", [[1, 1, 1, 1], [4, 3, 2, 1, 0.5, 0.5]], ids=["equal", "unequal"])
def test_from_four_levels_up_shrinking_lowers_the_error_whatever_the_modifier(modifier, sizes):
    sizes, rng = np.array(sizes), np.random.default_rng(0)
    truth, noise = modifier * np.eye(len(sizes))[3], rng.normal(size=(500, len(sizes)))
    # Draws with exactly the right mean and covariance leave little Monte Carlo error in a gain of a few percent.
    noise = np.linalg.qr(noise)[0] * np.sqrt(500 / sizes)
    raw = truth + np.vstack([noise, -noise])
    assert mse(np.array([_shrunk(each, np.diag(1 / sizes), sizes) for each in raw]), truth) < mse(raw, truth)


def test_a_clear_modifier_is_hardly_shrunk():
    X, y, arm, _ = trial()
    table = ModifierSelector().fit(X, y, treatment=arm).subgroups("a")
    assert np.ptp(table["shrunk"]) > 0.9 * np.ptp(table["estimate"]) and table["p_interaction"].max() < 1e-10


def test_a_subgroup_with_no_events_has_an_interval_and_no_ratio():
    X, y, _, model = events()
    by = pd.Series((y == 0) & (X.a > 1.5), name="spared")
    spared = model.subgroups(by).iloc[1]
    assert spared["lower"] < -0.05 and spared["upper"] > 0.05
    assert model.subgroups(by, scale="ratio")["estimate"].isna().tolist() == [False, True]


def test_missing_outcomes_are_counted_and_a_subgroup_with_none_known_has_no_estimate():
    X, y, arm, _ = events()
    lost = (X.d > 1.5) & (arm == 1) | (X.e > 1)
    with pytest.warns(UserWarning, match="y is missing"):
        model = ModifierSelector().fit(X[["a"]], np.where(lost, np.nan, y), treatment=arm)
    table = model.subgroups(X.d > 1.5)
    np.testing.assert_array_equal(
        table[["missing_versus", "missing_arm"]], pd.crosstab(X.d > 1.5, arm, lost, aggfunc="sum")
    )
    assert table["estimate"].isna().tolist() == [False, True]
    seen = y[~lost & (arm == 1)]
    assert f"{seen.sum()}/{len(seen)}" in [text.get_text() for text in jaxtem.plots.subgroups(model, "a").texts]


@pytest.mark.parametrize(
    ("measure", "most", "name"), [("rmst", 2, "Ratio of means"), ("survival", 1, "Survival ratio")]
)
def test_reports_of_a_censored_outcome_keep_to_its_range_and_its_name(measure, most, name):
    X, _, arm, _ = trial()
    rng = np.random.default_rng(0)
    time, end = rng.exponential(np.exp(1.5 * X.c + arm * X.a)), rng.exponential(4, 400)
    y = jaxtem.Survival(np.minimum(time, end), time <= end, 2, measure)
    model = RobustCATE().fit(X, y, treatment=arm)
    expected = np.array([model.predict_outcome(2 * X, each) for each in (0, 1)])
    assert 0 <= expected.min() < 0.1 and 0.9 * most < expected.max() <= most
    assert f"{name}\n(95% CI)" in [text.get_text() for text in jaxtem.plots.subgroups(model, "a", scale="ratio").texts]
    table = model.subgroups("c")
    assert table.eval("events_arm + censored_arm + at_risk_arm == n_arm").all()


@pytest.mark.parametrize("estimator", [ModifierSelector, RobustCATE])
def test_subgroups_of_in_sample_predictions_are_refused_and_held_out_ones_are_not(estimator):
    X, y, arm, effect = trial()
    model = estimator().fit(X.set_axis(X.index + 7), y, treatment=arm)
    own = model.predict(X)
    for by in (own > np.median(own), pd.qcut(own, 4), model.recommend(X)):
        for report in (model.average_effects, model.subgroups):
            with pytest.raises(ValueError, match="held_out_"):
                report(by)
    with pytest.raises(ValueError, match="held_out_"):
        model.subgroups(own)
    held_out = model.held_out_
    assert held_out.index[0] == 7 and np.corrcoef(held_out["effect"][1], effect)[0, 1] > 0.9
    assert held_out["score"][1].mean() == pytest.approx(model.average_effects().loc[1, "estimate"])
    assert model.subgroups(held_out["effect"][1])["estimate"].is_monotonic_increasing


def test_held_out_effects_do_not_know_their_rows_noise():
    X, y, arm, effect = trial()
    noise = y - arm * effect - 2 * X.c
    model = RobustCATE(learner=jaxtem.learners.Forest(min_leaf=3), main_effect=None).fit(X, noise, treatment=arm)
    scores = model.held_out_["score"][1]
    assert (
        np.corrcoef(model.predict(X), scores)[0, 1]
        > 0.3
        > 0.15
        > np.corrcoef(model.held_out_["effect"][1], scores)[0, 1]
    )


@pytest.mark.parametrize("estimator", [ModifierSelector, RobustCATE])
def test_expected_outcomes_are_near_the_truth_differ_by_the_effect_and_are_saved(estimator, tmp_path):
    X, y, arm, effect = trial(arms=3)
    model = estimator().fit(X, y, treatment=arm)
    outcomes = [model.predict_outcome(X, each) for each in range(3)]
    np.testing.assert_allclose(outcomes[2] - outcomes[1], model.predict(X, 2, 1), atol=1e-9)
    assert max(mse(outcomes[0], 2 * X.c), mse(outcomes[2], 2 * X.c + effect)) < 0.15
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(jaxtem.load(tmp_path / "model").predict_outcome(X, 1), outcomes[1])


def test_a_predicted_risk_stays_a_probability_even_under_a_constant_risk_difference():
    X, _, arm, _ = trial()
    y = np.random.default_rng(0).random(400) < expit(3 * X.c + 2 * arm)
    model = ModifierSelector(alpha=0.001).fit(X, y, treatment=arm)
    risks = np.array([model.predict_outcome(X * 2, each) for each in (0, 1)])
    assert 0 <= risks.min() < 0.01 and 0.99 < risks.max() <= 1
    np.testing.assert_allclose(risks[1] - risks[0], model.predict(X * 2), atol=1e-9)


def test_an_expected_outcome_averages_over_a_confounder_that_x_lacks():
    X, _, _, _ = trial(n=4000)
    rng, severity = np.random.default_rng(0), X.a + X.d
    arm = rng.binomial(1, expit(0.5 * severity - 1))
    y = 2 * severity + arm + rng.normal(size=4000)
    model = ModifierSelector().fit(X.drop(columns="d"), y, treatment=arm, adjust=severity)
    assert mse(model.predict_outcome(X, 1), 2 * X.a + 1) < 0.05


@functools.cache
def confounded():
    X, _, _, _ = trial(n=4000)
    rng = np.random.default_rng(0)
    arm = rng.binomial(1, expit(0.6 * X.c + 0.6 * X.d))
    y = arm + X.c + X.d + rng.normal(size=4000)
    return X, y, arm, ModifierSelector().fit(X.drop(columns="d"), y, treatment=arm)


def test_a_confounder_as_strong_as_the_hidden_one_accounts_for_the_bias():
    _, _, _, model = confounded()
    row, average = model.sensitivity(benchmark="c").loc[1], model.average_effects().loc[1]
    assert average["lower"] > 1.3 and row["estimate"] == pytest.approx(average["estimate"])
    assert row["lower"] < 1 and row["least"] == pytest.approx(1, abs=0.2)
    assert model.sensitivity(benchmark="e").loc[1, "least"] > 1.3


def test_the_robustness_value_is_the_closed_form_and_brings_the_bound_to_zero():
    X, y, arm, _ = confounded()
    model = unadjusted(X[["e"]], y, arm)
    row = model.sensitivity().loc[1]
    # With no covariates it is Cinelli and Hazlett's (2020), from the partial Cohen's f of least squares.
    ols = sm.OLS(y, sm.add_constant(arm)).fit()
    squared = ols.tvalues.iloc[1] ** 2 / ols.df_resid
    assert row["robustness"] == pytest.approx((np.sqrt(squared**2 + 4 * squared) - squared) / 2, abs=1e-3)
    assert model.sensitivity(strength=row["robustness"]).loc[1, "least"] == pytest.approx(0, abs=1e-6)
    assert model.sensitivity(strength=row["robustness_interval"]).loc[1, "lower"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.subgroups("age"), "by names 'age'"),
        (lambda model: model.subgroups([]), "by is empty"),
        (lambda model: model.subgroups({"a": ["low"]}), "must be numbers"),
        (lambda model: model.subgroups("a", scale="odds"), "needs a binary outcome"),
        (lambda model: model.average_effects(scale="hazard"), "scale"),
        (lambda model: model.sensitivity("age"), "benchmark names 'age'"),
        (lambda model: model.sensitivity(strength=5), "strength"),
    ],
)
def test_a_report_that_cannot_be_made_says_why(call, message):
    with pytest.raises(ValueError, match=message):
        call(confounded()[-1])
