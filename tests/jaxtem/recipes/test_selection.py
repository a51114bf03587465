import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.integrate import quad
from scipy.stats import binom, chi2
from studies import trial

from jaxtem import ModifierSelector
from jaxtem.blocks.candidates import Candidates
from jaxtem.kernels import scores, wild
from jaxtem.kernels.basis import rank_splines
from jaxtem.recipes import evidence, selection
from jaxtem.recipes.nuisances import Recipe, fit_nuisances
from jaxtem.runtime import lanes
from jaxtem.runtime.stages import Stage
from jaxtem.study.reading import read_study

PLAIN = {"main_effect": None, "assignment": "randomized", "loss": "squared"}
NONE = np.zeros(0, int)


@pytest.fixture(autouse=True)
def as_in_a_fit():
    with lanes.working():
        yield


def prepared(X, y, arm, **design):
    study = read_study(X, y, arm, **design)
    return Candidates(study.covariates, study.weights), fit_nuisances(study, Recipe(**PLAIN)).task()


def matched(rng):
    pair, X = np.arange(120) // 2, rng.normal(size=(120, 6))
    X[:, 0] = rng.normal(size=60)[pair]
    arm = (np.arange(120) + rng.integers(2, size=60)[pair]) % 2
    return X, 3 * rng.normal(size=60)[pair] + arm + rng.normal(size=120), arm, {"strata": pair}


def clustered(rng):
    """Half of the covariates describe the cluster, and the clusters differ in size."""
    cluster = np.repeat(np.arange(30), rng.integers(4, 40, size=30))
    X = np.hstack([rng.normal(size=(30, 3))[cluster], rng.normal(size=(len(cluster), 3))])
    arm = rng.permutation(30)[cluster] % 2
    return X, rng.normal(size=30)[cluster] + arm + rng.normal(size=len(arm)), arm, {"groups": cluster}


def lopsided(rng):
    """One row in five is treated, and is three times as noisy."""
    arm = rng.binomial(1, 0.2, 200)
    return rng.lognormal(size=(200, 6)), arm + (1 + 2 * arm) * rng.normal(size=200), arm, {}


@pytest.mark.parametrize("draw", [matched, clustered, lopsided])
def test_a_constant_effect_raises_false_alarms_at_the_stated_rate(draw):
    alpha, runs, selected, p_values = 0.2, 150, 0, []
    for seed in range(runs):
        X, y, arm, design = draw(np.random.default_rng(seed))
        candidates, task = prepared(X, y, arm, **design)
        selected += len(selection.select(candidates, task, NONE, alpha).columns) > 0
        p_values += list(evidence.screen_tiles(candidates, task, NONE).p_values)
    low, high = binom.interval(0.995, runs, alpha)
    assert low <= selected <= high
    assert np.sum(np.array(p_values) < 0.05) <= binom.ppf(0.995, len(p_values), 0.05)


@pytest.mark.parametrize("slope", [0.3, 3, 300])
def test_a_modifier_in_large_clusters_is_selected_whatever_its_size(slope):
    rng, school = np.random.default_rng(0), np.arange(8000) // 400
    X, arm = rng.normal(size=(8000, 4)), school % 2
    y = 0.3 * rng.normal(size=20)[school] + slope * arm * X[:, 0] + rng.normal(size=8000)
    assert list(selection.select(*prepared(X, y, arm, groups=school), NONE, 0.05).columns) == [0]


@pytest.mark.parametrize("freedom", [1, 4, 31])
def test_log_p_values_do_not_underflow(freedom):
    statistics = np.array([0.5, 40, 150, 300, 5000, 1e6])
    tails = [
        quad(lambda t, x=x: np.exp(chi2.logpdf(x + t, freedom) - chi2.logpdf(x, freedom)), 0, 400)[0]
        for x in statistics
    ]
    found = scores.log_p_value(np.float32(statistics), np.float32(freedom))
    np.testing.assert_allclose(found, chi2.logpdf(statistics, freedom) + np.log(tails), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("few", "skewness"), [(False, 1), (True, 0)])
def test_multipliers_are_standard_and_uncorrelated(few, skewness):
    drawn = wild.multipliers(np.uint32([7, 8]), np.arange(8), 400, np.asarray(few))
    np.testing.assert_allclose([(drawn**k).mean() for k in (1, 2, 3)], [0, 1, skewness], atol=0.02)
    for each in drawn, drawn.T:
        assert np.corrcoef(each)[np.triu_indices(400, 1)].std() == pytest.approx(400**-0.5, rel=0.02)


def test_the_pure_functions_map_over_replicates_and_equal_the_tiled_ones():
    studies = [trial(seed)[:3] for seed in range(3)]
    studies[1] = studies[1][0], np.random.default_rng(0).normal(size=400), studies[1][2]
    fits, keep = [prepared(*study) for study in studies], np.array([4])

    def both(X, task):
        basis = rank_splines(X.T, task.weights, 4)
        return selection.calibrated(basis, task, keep, alpha=0.05, slots=3), evidence.screened(basis, task, keep)[0]

    arguments = [(X.to_numpy(), task) for (X, _, _), (_, task) in zip(studies, fits, strict=True)]
    results = Stage(jax.vmap(both))(*jax.tree.map(lambda *each: np.stack(each), *arguments))
    for at, (candidates, task) in enumerate(fits):
        found, statistic = jax.tree.map(lambda each, at=at: np.asarray(each[at]), results)
        pure, tiled = selection.named(found, 1), selection.select(candidates, task, keep, 0.05)
        assert list(pure.columns) == list(tiled.columns) and pure[1:] == tiled[1:] and not found.overflow
        assert (0 in pure.columns) == (at != 1)
        np.testing.assert_allclose(statistic[:4], evidence.screen_tiles(candidates, task, keep).statistic[:4], 2e-3)


def test_too_few_slots_are_reported():
    X, y, arm, _ = trial()
    task = prepared(X, y - 2 * X.c, arm)[1]
    basis = rank_splines(X.to_numpy(np.float32).T, task.weights, 4)
    assert [bool(selection.calibrated(basis, task, NONE, alpha=0.05, slots=s).overflow) for s in (1, 2)] == [
        True,
        False,
    ]


def test_a_close_decision_takes_more_draws():
    X, y, arm, effect = trial()
    noise = y - 2 * X.c - arm * effect
    weak = [prepared(X, noise + slope * arm * X.a, arm) for slope in np.linspace(0, 0.4, 41)]
    close = min(weak, key=lambda each: abs(selection.select(*each, NONE, 0.05).p_value - 0.05))
    p_values = [selection.select(close[0], close[1].but(seed=seed), NONE, 0.05).p_value for seed in range(10)]
    # With 199 draws they would vary by 0.015.
    assert np.mean(p_values) == pytest.approx(0.05, abs=0.015) and np.std(p_values) < 0.008


def test_a_huge_table_is_selected_by_few_draws_and_reports_the_same_p_value(monkeypatch):
    X, y, arm, _ = trial()
    usual = ModifierSelector(**PLAIN).fit(X, y, treatment=arm)
    monkeypatch.setattr("jaxtem.kernels.selection.MOST_PRODUCTS", 0)
    assert selection.select(*prepared(X, y, arm), NONE, 0.05).draws == 49
    huge = ModifierSelector(**PLAIN).fit(X, y, treatment=arm)
    assert huge.selected_ == usual.selected_ and huge.heterogeneity_pvalue_ == usual.heterogeneity_pvalue_ == 0.005


def test_the_summary_gives_a_floor_as_a_bound_and_names_the_runner_up():
    X, y, arm, effect = trial()
    assert "effect: p < 0.005 (no bootstrap" in str(ModifierSelector().fit(X, y, treatment=arm).summary())
    model = ModifierSelector().fit(X, y - arm * effect + 0.22 * arm * X.a, treatment=arm)
    assert f"effect: p = {model.heterogeneity_pvalue_:.3g}." in (summary := str(model.summary()))
    assert "The runner-up was 'a'" in summary and not model.selected_


def interaction(design, **options):
    """A fit that keeps one weak linear modifier, and the regression by its model-based and its sandwich variance."""
    rng, block = np.random.default_rng(0), np.arange(600) // (100 if design == "strata" else 5)
    data = pd.DataFrame({"x": rng.normal(size=600), "arm": np.arange(600) // 5 % 2, "block": block})
    data["y"] = data.x + 0.2 * data.arm * data.x + rng.normal(size=600) + (design == "strata") * block
    model = ModifierSelector(keep=["x"], df=1, **options)
    model.fit(data[["x"]], data.y, treatment=data.arm, **{design: block} if design else {})
    regression = smf.ols("y ~ x * arm" + " + C(block)" * (design == "strata"), data)
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": block}} if design == "groups" else {"cov_type": "HC2"}
    return model, regression.fit(), regression.fit(use_t=True, **robust)


@pytest.mark.parametrize("design", [None, "strata", "groups"])
def test_a_kept_modifier_has_the_p_value_of_its_interaction_in_a_regression(design):
    model, *fits = interaction(design, **PLAIN)
    stated = float(str(model.summary()).split("kept by request, p = ")[1].split()[0])
    assert np.log(stated) == pytest.approx(np.log(max(fit.pvalues["x:arm"] for fit in fits)), rel=0.04)


@pytest.mark.parametrize("design", [None, "strata", "groups"])
def test_a_kept_line_is_not_shrunk_and_has_the_intervals_of_a_regression(design):
    model, _, fit = interaction(design)
    grid, terms = pd.DataFrame({"x": np.linspace(-2, 2, 5)}), fit.params.index
    expected = fit.t_test((terms == "arm") + np.outer(grid.x, terms == "x:arm"))
    # The main effect is cross-fitted here, and is in the regression fitted to all rows.
    assert (abs(model.predict(grid) - expected.effect) < 0.25 * expected.sd).all()
    np.testing.assert_allclose(np.ptp(model.predict_interval(grid), axis=0), np.ptp(expected.conf_int(), axis=1), 0.1)
