"""Factors with many levels, and sites that are held as numbers."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from studies import ALL_ENTRY_POINTS, mse, trial

import jaxtem
from jaxtem.blocks import candidates
from jaxtem.kernels.basis import WIDEST_ELIMINATION, whitener
from jaxtem.learners.features import Features
from jaxtem.recipes import penalised
from jaxtem.study.reading import read_study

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


def test_the_penalised_fit_shrinks_a_level_with_few_rows_or_one_arm():
    X, shift, arm, noise = sited(60, 600)
    arm = np.where(X.site.cat.codes < 6, 0, arm)
    model = jaxtem.ModifierSelector(selection="cv").fit(X, (arm + 1) * shift + noise, treatment=arm)
    assert abs(model.predict(X)).max() < 1.2 * abs(shift).max()
    assert mse(model.predict(X), shift) < 0.6 * shift.var()


def many_factors(n=1500):
    X, shift, arm, noise = sited(256, n)
    others = {f"other {at}": pd.Categorical(np.random.default_rng(at).integers(256, size=n)) for at in range(19)}
    return X.assign(**others), shift, arm, noise


@both
def test_of_20_factors_with_256_levels_only_the_modifier_counts(estimator):
    X, shift, arm, noise = many_factors()
    model = estimator().fit(X, (arm - 0.5) * 2 * shift + noise, treatment=arm)
    assert model.importances_["site"] > 0.95
    assert mse(model.predict(X), 2 * shift) < 0.3 * np.var(2 * shift)


def test_other_learners_get_a_bounded_matrix_in_which_no_factor_swamps_a_number():
    X, _, arm, noise = many_factors()
    table = read_study(X, noise, arm).covariates.table(np.arange(21))
    features = Features.learn(table)
    variances = np.bincount(features.source, features.transform(table.values).var(axis=0))
    assert len(features.source) <= 1 + 1024
    np.testing.assert_allclose(variances, [1] + [8] * 20, rtol=1e-3)
    sizes = np.bincount(table.values[:, 1].astype(int))
    assert sizes[features.level[features.source == 1]].min() == np.sort(sizes)[-51]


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
