import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from scipy.optimize import linprog
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from studies import trial

import jaxtem
from jaxtem import ModifierSelector, OutcomeWeightedRule, PolicyTree, RobustCATE, compare, designs, evaluate


@pytest.mark.parametrize("model", [ModifierSelector(), RobustCATE(), OutcomeWeightedRule("transformed")], ids=str)
def test_a_real_gain_is_claimed_and_within_three_standard_errors(model):
    X, y, arm, effect = trial(confounded=True)
    result = evaluate(model, X, y, treatment=arm)
    gain = np.mean(effect * (result.recommendations - 1))
    assert (
        result.helps
        and result.best_arm == 1
        and abs(result.gain - gain) < 1.5 * (result.gain - result.gain_interval[0])
    )
    assert result.gain == pytest.approx(result.value - result.arm_values["estimate"].max())
    assert str(result).endswith(result.verdict) and result.rate.loc[1, "lower"] > 0


@pytest.mark.parametrize(
    "model",
    [RobustCATE(learner=jaxtem.learners.Boosting(rounds=100, rate=0.5), main_effect=None), PolicyTree()],
    ids=["boosting", "tree"],
)
def test_an_overfitting_model_is_seldom_credited_with_a_gain(model):
    claims = []
    for seed in range(8):
        X, y, arm, effect = trial(seed)
        claims.append(evaluate(model, X, y - arm * effect, treatment=arm).helps)
    # At a rate of 2.5%, two claims in eight runs have a chance of 1.6%. Judged in sample, every run would claim one.
    assert sum(claims) <= 1


def test_rate_and_calibration_match_the_truth_for_each_arm():
    X, y, arm, effect = trial(n=1000, arms=3)
    result = evaluate(ModifierSelector(), X, y, treatment=arm)
    ordered = np.sort(effect)[::-1]
    assert result.rate.loc[2, "estimate"] == pytest.approx(
        np.mean(ordered.cumsum() / np.arange(1, 1001)) - effect.mean(), abs=0.5
    )
    assert abs(result.rate.loc[1, "estimate"]) < 0.3
    assert result.rate_curve.loc[(2, 0.5), "estimate"] == pytest.approx(ordered[:500].mean() - effect.mean(), abs=0.3)
    fifths = result.calibration.loc[2]
    assert (abs(fifths["observed"] - fifths["predicted"]) < 3 * fifths["se"]).all() and len(fifths) == 5


def test_a_constant_rule_has_no_gain_and_no_ranking():
    X, y, arm, effect = trial()
    result = evaluate(ModifierSelector(alpha=0.001), X, y - arm * effect + 2 * arm, treatment=arm)
    assert result.gain_interval == (0, 0) and not result.rate.to_numpy().any() and "little evidence" in result.verdict


def test_a_smaller_is_better_outcome_mirrors_a_larger_is_better_one():
    X, y, arm, _ = trial()
    more, less = (
        evaluate(ModifierSelector(), X, y, treatment=arm),
        evaluate(ModifierSelector(maximize=False), X, -y, treatment=arm),
    )
    assert less.gain == pytest.approx(more.gain, abs=1e-3) and less.value == pytest.approx(-more.value, abs=1e-3)
    pd.testing.assert_frame_equal(less.rate, more.rate, atol=1e-3)


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_takes_all_the_studys_keywords(routing):
    X, y, arm, _ = trial()
    keywords = {"adjust": X[["c"]], "strata": np.arange(400) % 2, "propensity": {0: 0.5, 1: 0.5}}
    keywords |= {"sample_weight": 1 + np.arange(400) % 3, "groups": np.arange(400) // 4, "treatment": arm}
    direct = evaluate(ModifierSelector(), X[["a", "b"]], y, **keywords)
    with sklearn.config_context(enable_metadata_routing=routing):
        scaler = StandardScaler().set_fit_request(sample_weight=False) if routing else StandardScaler()
        pipeline = make_pipeline(make_column_transformer((scaler, ["a", "b"])), ModifierSelector())
        piped = evaluate(pipeline, X.assign(id=[f"P{row}" for row in range(400)]), y, **keywords)
    pd.testing.assert_series_equal(piped.recommendations, direct.recommendations)
    assert piped.helps


def test_a_level_that_a_fold_never_saw_is_silent():
    X, y, arm, _ = trial()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*not seen in fit")
        model = make_pipeline("passthrough", ModifierSelector(keep="site"))
        assert evaluate(model, X.assign(site=["rare"] + ["p", "q", "r"] * 133), y, treatment=arm).helps


def test_a_foreign_model_is_refused():
    X, y, arm, _ = trial()
    with pytest.raises(TypeError, match="not Ridge"):
        evaluate(Ridge(), X, y, treatment=arm)


def test_owl_gains_from_selection_and_takes_two_arms_only():
    rules = {each: OutcomeWeightedRule(each) for each in ("all", "selected", "transformed")}
    regret = (
        jaxtem.simulate(designs.treatment_rule(500, 50, shape="high"), rules, replicates=3)
        .groupby("model")["regret"]
        .mean()
    )
    assert regret[["selected", "transformed"]].max() < regret["all"] / 5
    X, y, arm, _ = trial(arms=3)
    with pytest.raises(ValueError, match="two arms"):
        OutcomeWeightedRule().fit(X, y, treatment=arm)


def test_a_warning_about_the_data_comes_once_and_a_tiny_arm_is_named():
    X, y, arm, _ = trial()
    block = np.arange(400) // 40
    with pytest.warns(UserWarning, match="strata lack an arm") as raised:
        evaluate(ModifierSelector(), X, y, treatment=arm * (block > 0), strata=block)
    assert [warning.filename for warning in raised] == [__file__]
    with pytest.raises(ValueError, match="Arm 2 is too small"):
        evaluate(ModifierSelector(), X, y, treatment=np.r_[2, 2, 2, arm[3:]])


def test_recommendations_under_a_budget_solve_the_linear_programme():
    X, y, arm, _ = trial(arms=3)
    model, costs = ModifierSelector().fit(X, y + (arm == 1) * 2 * X.b, treatment=arm), np.array([0.1, 0.3, 1.2])
    worth = np.column_stack([np.zeros(400), model.predict(X, 1), model.predict(X, 2)]) - costs
    for budget in (0, 0.0725, 0.29, 1):
        chosen = model.recommend(X, cost=dict(enumerate(costs)), budget=budget)
        leaving, one_arm = np.tile([[0, 1, 1]], 400), sparse.kron(sparse.eye(400), np.ones((1, 3)))
        best = linprog(-worth.ravel(), leaving, [400 * budget], one_arm, np.ones(400))
        assert np.mean(chosen != 0) <= budget and worth[np.arange(400), chosen].sum() == pytest.approx(-best.fun)


def test_a_fixed_rules_value_net_of_costs_is_near_the_truth():
    X, y, arm, effect = trial(n=4000)
    result = evaluate(lambda rows: rows.a > 0, X, y, treatment=arm, cost=0.5)
    truth = np.mean(2 * X.c + (effect - 0.5) * (X.a > 0))
    assert result.value == pytest.approx(truth, abs=0.06) and result.helps
    assert result.value_interval[0] < truth < result.value_interval[1]


def test_a_rules_interval_carries_the_extrapolation_that_the_average_effect_does():
    X, y, arm, _ = trial()
    study = {"X": X, "y": y, "treatment": arm * (X.c < 0.3)}
    with pytest.warns(UserWarning, match="clipped"):
        average = RobustCATE().fit(**study).average_effects().loc[1]
        table = compare({"nobody": lambda _: 0, "everybody": lambda _: 1}, **study)
    np.testing.assert_allclose(table.loc["everybody", ["difference", "se"]], average[["estimate", "se"]].astype(float))


def test_matched_pairs_do_not_halve_a_rules_gain():
    X, _, _, _ = trial(n=4000)
    rng, pair = np.random.default_rng(0), np.arange(4000) // 2
    arm, marked = (np.arange(4000) + rng.integers(2, size=2000)[pair]) % 2, rng.random(4000) < 0.5
    y = rng.normal(size=2000)[pair] + arm * np.where(marked, 2, -2) + rng.normal(size=4000)
    # No outcome model can learn the marker, so the scores alone must get it right.
    result = evaluate(lambda _: marked, X, y, treatment=arm, strata=pair)
    assert result.qini.loc[1, "estimate"] == pytest.approx(1, abs=0.15)


def rarely_offered(rng, n=4000):
    """Those who gain 3 rather than 1 are offered it once in a hundred times."""
    chance = np.where(rng.random(n) < 0.5, 0.01, 0.5)
    arm = 1 * (rng.random(n) < chance)
    return arm * np.where(chance < 0.5, 3, 1) + 0.3 * rng.normal(size=n), arm, chance


def rare_bills(rng, n=4000):
    """All of the effect is in a few hundredfold bills."""
    arm = rng.integers(2, size=n)
    return rng.lognormal(0, 0.5, n) * 100.0 ** (rng.random(n) < 0.006 - 0.005 * arm), arm, np.full(n, 0.5)


@pytest.mark.parametrize("design", [rarely_offered, rare_bills])
def test_values_and_scores_take_the_outcome_and_known_propensities_as_given(design):
    X, (y, arm, chance) = trial(n=4000)[0], design(np.random.default_rng(0))
    study = {"treatment": arm, "propensity": chance}
    weighted = np.average(y, weights=arm / chance) - np.average(y, weights=(1 - arm) / (1 - chance))
    values = evaluate(PolicyTree(depth=1), X, y, **study).arm_values["estimate"]
    assert values[1] - values[0] == pytest.approx(weighted, rel=0.1)
    # The score of a constant effect is a parabola, whose top is the effect that it takes to be true.
    tried, (rows, _, offered, _) = np.array([-3, 0, 3]), trial()
    noise = np.random.default_rng(1).normal(0, 0.01, 400)
    constants = [ModifierSelector(alpha=0.001).fit(rows, each * offered + noise, treatment=offered) for each in tried]
    curve = np.polyfit(tried, [each.score(X, y, **study) for each in constants], 2)
    assert -curve[1] / curve[0] / 2 == pytest.approx(weighted, rel=0.15)


def test_the_verdict_names_harm_and_a_rule_that_is_one_arm():
    X, y, arm, _ = trial()
    backwards, nobody, everybody = (
        evaluate(rule, X, y, treatment=arm) for rule in (lambda rows: rows.a < 0, lambda rows: 0, lambda rows: 1)
    )
    assert backwards.harms and "does harm" in backwards.verdict and "not personal" not in backwards.verdict
    assert "everyone the same arm, 0" in nobody.verdict and "does harm" in nobody.verdict
    assert "best single arm" in everybody.verdict and "0 to 0" not in everybody.summary() and not everybody.harms


@pytest.mark.parametrize("model", [ModifierSelector(), PolicyTree()], ids=str)
def test_the_qini_curve_is_the_gain_at_each_budget(model):
    X, y, arm, effect = trial()
    result = evaluate(model, X, y, treatment=arm, cost={1: 1}, budget=0.33)
    at, treated = result.qini.loc[0.33], result.recommendations == 1
    assert 0.3 < treated.mean() <= 0.33 and at["treated"] == pytest.approx(treated.mean())
    assert at["lower"] < np.mean((effect - 1) * treated) < at["upper"]
    assert at["estimate"] == pytest.approx(result.value - result.arm_values.loc[0, "estimate"])
    assert result.gain == pytest.approx(at["estimate"] - max(at["random"], 0)) and result.helps
    assert not result.qini.loc[0].any() and result.qini.loc[1, "treated"] < 0.8


def test_compare_pairs_the_rules_that_evaluate_judges_apart():
    X, y, arm, effect = trial()
    rules = {"now": lambda rows: rows.a > 0, "wider": lambda rows: rows.a > -0.5, "model": ModifierSelector()}
    table = compare(rules, X, y, treatment=arm)
    apart = [evaluate(rule, X, y, treatment=arm) for rule in rules.values()]
    np.testing.assert_allclose(table["value"], [each.value for each in apart])
    np.testing.assert_allclose(table["difference"], table["value"] - apart[0].value, atol=1e-12)
    for (_, row), each in zip(table.iterrows(), apart, strict=True):
        assert row["lower"] <= np.mean(effect * (each.recommendations - (X.a > 0))) <= row["upper"]
        assert row["upper"] - row["lower"] < np.ptp(each.value_interval)


@pytest.mark.parametrize(
    ("models", "keywords", "message"),
    [
        ([ModifierSelector(), ModifierSelector(maximize=False)], {}, "differ in maximize"),
        ([OutcomeWeightedRule()], {"cost": 1}, "cannot weigh a cost"),
        ([lambda rows: "treat"], {}, "The rule gave 'treat'"),
        ([lambda rows: [0, 1]], {}, "2 rows"),
        ([ModifierSelector()], {"budget": 20}, r"in \[0, 1\]"),
        ([ModifierSelector()], {"groups": np.arange(400) % 4}, "4 clusters.*at least 5"),
        ([ModifierSelector()], {"groups": np.arange(400) % 7, "cv": 2}, "7 clusters.*at least 8"),
    ],
)
def test_terms_that_cannot_be_met_are_refused(models, keywords, message):
    X, y, arm, _ = trial()
    with pytest.raises(ValueError, match=message):
        compare(dict(enumerate(models)), X, y, treatment=arm, **keywords)
