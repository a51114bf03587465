"""Factors with many levels, and sites that are held as numbers."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from studies import ALL_ENTRY_POINTS, mse, trial

import jaxtem
from jaxtem.blocks import candidates
from jaxtem.kernels.basis import WIDEST_ELIMINATION, whitener
from jaxtem.recipes import penalised

both = pytest.mark.parametrize("estimator", [jaxtem.ModifierSelector, jaxtem.RobustCATE])


def sited(levels, n, arms=2):
    rng = np.random.default_rng(levels)
    site, shift = rng.integers(levels, size=n), rng.normal(size=levels)
    X = pd.DataFrame({"age": rng.normal(size=n), "site": pd.Categorical(site)})
    return X, shift[site], rng.integers(arms, size=n), rng.normal(size=n)


@both
def test_the_effects_of_300_levels_are_shrunk_together(estimator):
    X, shift, arm, noise = sited(300, 2400)
    model = estimator().fit(X, (arm - 0.5) * shift + noise, treatment=arm)
    # With 8 rows a level, a level's own difference errs by more than 0.5, and the best shrinkage by 0.36.
    assert mse(model.predict(X), shift) < 0.42


@pytest.mark.parametrize("entry", ["evaluate", "screen", "rule", "tree", "compare"])
def test_300_levels_are_taken_everywhere(entry):
    X, y, arm, _ = trial()
    site = pd.Categorical(np.random.default_rng(0).permutation(400) % 300)
    assert np.isfinite(ALL_ENTRY_POINTS[entry](X.assign(site=site), y, treatment=arm)).all()


def test_32_arms_and_256_levels_make_no_wider_block_than_any_other_study():
    X, _, arm, noise = sited(256, 1600, arms=32)
    screened = jaxtem.screen(X, arm % 2 * 2 * X.age + noise, treatment=arm, main_effect=None, assignment="randomized")
    assert list(screened["selected"]) == [True, False]


@pytest.mark.parametrize("selection", ["calibrated", "cv"])
def test_a_common_level_keeps_its_effect_when_rare_ones_are_pooled(selection, monkeypatch):
    for module in (candidates, penalised):
        monkeypatch.setattr(module, "WIDEST", 4)
    X, _, arm, noise = sited(20, 400)
    site = np.where(np.arange(400) >= 300, 20, X.site)
    X, effect = X.assign(site=pd.Categorical(site)), 5.0 * (site == 20)
    model = jaxtem.ModifierSelector(selection=selection).fit(X, arm * effect + noise, treatment=arm)
    assert mse(model.predict(X), effect) < 0.05 * effect.var()


def test_a_wide_block_is_whitened_to_its_rank():
    columns = np.random.default_rng(0).normal(size=(2 * WIDEST_ELIMINATION, 50)).astype(np.float32)
    gram = (columns @ columns.T)[None]
    transform, rank = whitener(gram, gram)
    assert rank == 50
    np.testing.assert_allclose(
        transform[0] @ gram[0] @ transform[0].T, np.diag(np.arange(len(columns)) < 50), atol=1e-3
    )


@both
def test_a_site_held_as_a_number_is_adjusted_for_as_a_factor(estimator):
    X, shift, _, noise = sited(40, 1200)
    arm = np.random.default_rng(0).binomial(1, expit(shift))
    y = 3 * shift + arm + noise
    numbered, declared = (
        estimator().fit(table, y, treatment=arm).average_effects().loc[1] for table in (X.astype(float), X)
    )
    assert y[arm == 1].mean() - y[arm == 0].mean() > 2.5
    assert numbered["estimate"] == pytest.approx(1, abs=3 * declared["se"])
    assert numbered["se"] < 1.2 * declared["se"]
