import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.interpolate import BSpline
from scipy.stats import chi2
from statsmodels.stats.multitest import multipletests

import jaxtem
from jaxtem.kernels.basis import RANK_LEVELS
from jaxtem.runtime import memory

PLAIN = {"main_effect": None, "assignment": "randomized", "loss": "squared"}


def study(n=300, p=40, arms=2):
    rng = np.random.default_rng(0)
    X, arm = rng.lognormal(size=(n, p)), rng.integers(arms, size=n)
    return X, np.log(X[:, 0]) * arm + np.sqrt(X[:, 1]) * rng.normal(size=n), arm


def rank_splines(x):
    knots = np.sort(x)[np.round(np.float32(RANK_LEVELS) * (len(x) - 1)).astype(int)]
    basis = BSpline.design_matrix(np.interp(x, knots, RANK_LEVELS), [0] * 4 + [0.5] + [1] * 4, 3).toarray()[:, 1:]
    return basis - basis.mean(axis=0)


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(("arms", "clustered"), [(2, False), (3, False), (2, True)])
def test_the_statistic_is_the_smaller_of_its_two_forms(arms, clustered, tiled, monkeypatch):
    if tiled:
        for name, size in {"SMALL_DESIGN": 0, "CPU_SLICE_BYTES": 1, "CPU_TILE_BYTES": 1, "CPU_CACHE_BYTES": 0}.items():
            monkeypatch.setattr(memory, name, size)
    X, y, arm = study(arms=arms)
    groups = np.arange(300) // 3 if clustered else np.arange(300)
    result = jaxtem.screen(X, y, treatment=arm, groups=groups if clustered else None, **PLAIN)

    received = np.eye(arms)[arm]
    u = (received - received.mean(axis=0))[:, 1:] * sm.OLS(y, received).fit().resid[:, None]
    expected = []
    for basis in map(rank_splines, X.T):
        explained = basis @ np.linalg.lstsq(basis, u)[0]
        terms = pd.DataFrame((basis[:, :, None] * u[:, None]).reshape(300, -1)).groupby(groups).sum().to_numpy()
        sandwich = terms.sum(axis=0) @ np.linalg.solve(terms.T @ terms, terms.sum(axis=0))
        expected.append(min(299 * np.trace(np.linalg.solve(u.T @ u, explained.T @ explained)), sandwich))
    np.testing.assert_allclose(result["statistic"], expected, rtol=1e-3)
    np.testing.assert_allclose(result["p_value"], chi2.sf(result["statistic"], 4 * (arms - 1)))
    np.testing.assert_allclose(result["q_value"], multipletests(result["p_value"], method="fdr_bh")[1])


def test_null_p_values_are_calibrated_under_unequal_noise():
    X, _, _ = study(p=4000)
    rng = np.random.default_rng(1)
    arm = rng.binomial(1, 0.2, 300)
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
