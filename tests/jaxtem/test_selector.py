import numpy as np
import pandas as pd
import pytest
from studies import mse, trial

import jaxtem
from jaxtem import ModifierSelector, designs
from jaxtem.recipes import nuisances

PAPER = {"selection": "cv", "loss": "squared", "df": 3, "main_effect": None, "assignment": "randomized"}


def test_the_three_modifiers_are_found_and_their_intervals_cover():
    results = jaxtem.simulate(designs.three_modifiers(500, 200), ModifierSelector(), replicates=20, level=0.95)
    assert results["true_positive_rate"].mean() >= 0.97
    assert results["false_positives"].mean() <= 0.15
    assert results["mse"].mean() <= 0.13
    assert results["coverage"].mean() >= 0.9


def test_unequal_arms_with_unequal_noise_raise_few_false_alarms():
    def draw(rng, n):
        X, arm = rng.lognormal(size=(n, 30)), rng.binomial(1, 0.2, n)
        return X, np.log(X[:, 0]) + arm + (1 + 2 * arm) * rng.normal(size=n), arm, np.ones(n)

    results = jaxtem.simulate(designs.Sampler(400, draw, modifiers=()), ModifierSelector(), replicates=100, n_test=5)
    assert results["converged"].all()
    assert (results["false_positives"] > 0).mean() <= 0.1


@pytest.mark.parametrize("options", [{}, PAPER], ids=["calibrated", "paper"])
def test_components_sum_to_the_effect_and_meet_the_constraint(options):
    X, y, arm, effect = trial(arms=3)
    model = ModifierSelector(**options).fit(X, y, treatment=arm)
    parts = model.components(X, 2)
    assert {"a", "b"} <= set(parts)
    assert np.ptp(model.predict(X, 2) - parts.sum(axis=1)) < 1e-5
    assert abs(parts.mean()).max() < 1e-5
    assert mse(model.predict(X, 2), effect) < effect.var() / (2 if options else 40)

    curves = model.result_.arm_curves("a")
    weighted = sum(np.mean(arm == label) * frame["estimate"] for label, frame in curves.items())
    assert abs(weighted).max() < 1e-9 < abs(curves[2]["estimate"]).max()


def test_the_penalised_curves_have_the_objective_that_the_path_reports():
    X, y, arm, _ = trial()
    model = ModifierSelector(**PAPER).fit(X, y, treatment=arm)
    best, contrast = model.path_.loc[model.path_["cv_error"].idxmin()], arm - arm.mean()
    norms = np.sqrt((model.components(X).mul(contrast, axis=0) ** 2).mean())
    objective = np.var(y - contrast * model.predict(X)) / 2 + best["lambda"] * np.sqrt(3) * norms.sum()
    assert objective == pytest.approx(best["objective"], rel=1e-4)


def test_the_one_se_rule_and_early_stopping_shorten_the_model_and_the_path():
    data = designs.three_modifiers(500, 200).sample(0)
    fits = [
        ModifierSelector(**PAPER | change).fit(data.X, data.y, treatment=data.treatment)
        for change in ({}, {"selection": "cv1se"}, {"early_stop": False})
    ]
    assert set(fits[1].selected_) < set(fits[0].selected_) == set(fits[2].selected_)
    assert len(fits[0].path_) < len(fits[2].path_) == 50
    assert fits[0].heterogeneity_pvalue_ == 0.005
    assert fits[0].stability(14)[0] > 0.9


def test_the_linear_comparator_is_linear_and_misses_a_symmetric_modifier():
    X, y, arm, _ = trial()
    model = ModifierSelector(df=1).fit(X, y, treatment=arm)
    assert model.selected_ == ["a"]
    assert np.corrcoef(model.predict(X), X.a)[0, 1] > 0.9999


def test_the_empty_model_predicts_one_effect_and_has_a_path():
    X, y, arm, effect = trial()
    model = ModifierSelector().fit(X, y - arm * effect + arm, treatment=arm)
    assert model.selected_ == [] and model.heterogeneity_pvalue_ > 0.05
    np.testing.assert_allclose(model.predict(X[["e"]]), 1, atol=0.2)
    assert model.components(X).shape == (400, 0) and not model.importances_.any()
    assert list(model.path_) == ["lambda", "n_selected", "objective", "converged"]


@pytest.mark.parametrize("selection", ["calibrated", "cv1se"])
def test_kept_covariates_stay_in_and_explain_their_correlates(selection):
    X, y, arm, _ = trial()
    X = X.assign(e=X.a + 0.1 * X.e)
    model = ModifierSelector(selection=selection, keep=["a", "d"]).fit(X, y, treatment=arm)
    assert model.selected_ == ["a", "b", "d"]


def test_the_summary_names_close_correlates_and_a_mistyped_row():
    X, y, arm, _ = trial()
    X.index = [f"P{row}" for row in range(len(X))]
    y[17] = 9999
    summary = ModifierSelector().fit(X.assign(e=X.a + 0.4 * X.e), y, treatment=arm).summary()
    assert "hard to tell from 'e'" in summary and "row 'P17'" in summary


def test_importances_are_the_components_variances():
    X, y, arm, _ = trial()
    model = ModifierSelector().fit(X, y, treatment=arm)
    variances = model.components(X).var()
    assert model.importances_.sum() == pytest.approx(1) and model.importances_.is_monotonic_decreasing
    np.testing.assert_allclose(model.importances_[["a", "b"]], variances / variances.sum(), atol=0.02)


def test_stability_separates_modifiers_from_noise():
    X, y, arm, _ = trial()
    stability = ModifierSelector().fit(X, y, treatment=arm, groups=np.arange(400) // 2).stability(21)
    assert (stability[["a", "b"]] == 1).all() and stability[["c", "d", "e"]].max() < 0.3


def test_maximize_changes_the_recommendation_and_not_the_effect():
    X, y, arm, _ = trial()
    more, less = (ModifierSelector(maximize=each).fit(X, y, treatment=arm) for each in (True, False))
    np.testing.assert_array_equal(more.predict(X), less.predict(X))
    np.testing.assert_array_equal(more.recommend(X), more.predict(X) > 0)
    np.testing.assert_array_equal(less.recommend(X), more.predict(X) < 0)


def test_users_text_stays_text_in_html():
    X, y, arm, _ = trial()
    model = ModifierSelector().fit(X.rename(columns={"a": '<b>"$x$'}), y, treatment=np.array(["<i>", "&"])[arm])
    page = model.summary()._repr_html_()
    assert "<b>" not in page and "<i>" not in page and "$x$" not in page and "&lt;b&gt;" in page


def test_later_changes_to_the_data_or_options_do_not_reach_a_fitted_model():
    X, y, arm, _ = trial()
    values = X.to_numpy().copy()
    model, twin = ModifierSelector().fit(values, y, treatment=arm), ModifierSelector().fit(X, y, treatment=arm)
    values[:] = 0
    pd.testing.assert_frame_equal(model.set_params(lambdas=3).path_, twin.path_)


def test_a_main_effect_from_a_sample_of_the_rows_serves_them_all(monkeypatch):
    X, y, arm, effect = trial(n=4000)
    whole = ModifierSelector().fit(X, y, treatment=arm)
    monkeypatch.setattr(nuisances, "ALL_ROWS", 250)
    sampled = ModifierSelector().fit(X, y, treatment=arm)
    assert sampled.selected_ == ["a", "b"] and mse(sampled.predict(X), effect) < 0.02
    ratio = sampled.average_effects().loc[1, "se"] / whole.average_effects().loc[1, "se"]
    assert ratio != 1 and ratio == pytest.approx(1, abs=0.03)
