import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.interpolate import BSpline
from scipy.stats import beta, chi2
from statsmodels.stats.multitest import multipletests

import jaxtem
from jaxtem.kernels.basis import RANK_LEVELS
from jaxtem.runtime import memory

PLAIN = {"main_effect": None, "assignment": "randomized", "loss": "squared"}


def rank_splines(x):
    knots = np.sort(x)[np.round(np.float32(RANK_LEVELS) * (len(x) - 1)).astype(int)]
    basis = BSpline.design_matrix(np.interp(x, knots, RANK_LEVELS), [0] * 4 + [0.5] + [1] * 4, 3).toarray()[:, 1:]
    return basis - basis.mean(axis=0)


def larger_of_two_p_values(basis, y, contrasts, fixed, units):
    """By least squares on the whole design: the F test, and Hotelling's test of the units' scores."""
    null, terms = np.column_stack([fixed, contrasts]), (basis[:, :, None] * contrasts[:, None]).reshape(len(y), -1)
    without = sm.OLS(y, null).fit()
    model_based = sm.OLS(y, np.column_stack([null, terms])).fit().compare_f_test(without)[1]
    partialled = terms - null @ np.linalg.lstsq(null, terms)[0]
    scores = pd.DataFrame(partialled * without.resid[:, None]).groupby(units).sum().to_numpy()
    count, width = scores.shape
    share = scores.sum(axis=0) @ np.linalg.solve(scores.T @ scores, scores.sum(axis=0)) / count
    spent = contrasts.shape[1] if count < len(y) else null.shape[1]
    return max(model_based, beta.sf(share, width / 2, (count - spent - width) / 2))


@pytest.mark.parametrize(
    ("arms", "size", "tiled"), [(2, None, False), (3, None, True), (2, 2, False), (2, 2, True), (3, 60, False)]
)
def test_the_p_value_is_the_larger_of_its_two_forms(arms, size, tiled, monkeypatch):
    if tiled:
        monkeypatch.setattr("jaxtem.blocks.candidates.on_host", lambda size: False)
        for name in "CPU_SLICE_BYTES", "CPU_TILE_BYTES", "CPU_CACHE_BYTES":
            monkeypatch.setattr(memory, name, 1)
    rng, arm, strata = np.random.default_rng(0), np.arange(180) % arms, np.arange(180) // (size or 180)
    X = rng.lognormal(size=(180, 20))
    y = np.log(X[:, 0]) * arm + np.sqrt(X[:, 1]) * rng.normal(size=180) + np.cos(strata)
    result = jaxtem.screen(X, y, treatment=arm, strata=strata if size else None, **PLAIN)

    contrasts, fixed = (np.eye(arms)[arm] - 1 / arms)[:, 1:], np.eye(strata.max() + 1)[strata]
    units = strata if size == 2 else np.arange(180)
    expected = [larger_of_two_p_values(rank_splines(x), y, contrasts, fixed, units) for x in X.T]
    np.testing.assert_allclose(np.log(result["p_value"]), np.log(expected), rtol=3e-3, atol=1e-3)
    np.testing.assert_allclose(result["p_value"], chi2.sf(result["statistic"], 4 * (arms - 1)))
    np.testing.assert_allclose(result["q_value"], multipletests(result["p_value"], method="fdr_bh")[1])


def test_null_p_values_are_calibrated_under_unequal_noise():
    rng = np.random.default_rng(1)
    X, arm = rng.lognormal(size=(300, 4000)), rng.binomial(1, 0.2, 300)
    result = jaxtem.screen(X, rng.standard_t(4, 300) * (1 + 2 * arm), treatment=arm)
    assert 0.01 < (result["p_value"] < 0.05).mean() < 0.06 and not result["selected"].any()


@pytest.mark.parametrize(
    "selects", [lambda *a, **k: jaxtem.screen(*a, **k).query("selected").index, None], ids=["screen", "selector"]
)
def test_keeping_ancestry_removes_the_hits_that_it_causes(selects):
    rng = np.random.default_rng(0)
    ancestry, arm = rng.integers(2, size=600), rng.integers(2, size=600)
    genotypes = np.int8(rng.binomial(2, rng.uniform(0.1, 0.9, (2, 300))[ancestry]))
    X = jaxtem.Columns(genotypes, extra=pd.DataFrame({"pc1": ancestry + 0.05 * rng.normal(size=600)}))
    y = 2 * ancestry * arm + rng.normal(size=600)
    if selects:
        assert len(selects(X, y, treatment=arm)) > 50 and selects(X, y, treatment=arm, keep="pc1").empty
    else:
        assert jaxtem.ModifierSelector(keep=["pc1"]).fit(X, y, treatment=arm).selected_ == ["pc1"]


def test_modifiers_are_found_in_a_wide_frame_by_name():
    data = jaxtem.designs.three_modifiers(1000, 5000).sample(0)
    X = pd.DataFrame(data.X).add_prefix("g")
    assert {"g0", "g2"} <= set(jaxtem.screen(X, data.y, treatment=data.treatment).query("selected").index)
    model = jaxtem.ModifierSelector().fit(X, data.y, treatment=data.treatment)
    assert model.selected_ == ["g0", "g1", "g2"]
    np.testing.assert_array_equal(model.predict(X[model.selected_]), model.predict(X))
