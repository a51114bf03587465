"""Confounded studies with known effects. bench/hard_cases.py runs the same ones on many more seeds."""

from functools import partial

import hard_cases
import hard_studies
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom

from jaxtem import ModifierSelector, RobustCATE

pytestmark = pytest.mark.filterwarnings("ignore:.*propensities were clipped")
both = pytest.mark.parametrize("estimator", [ModifierSelector, RobustCATE])


@pytest.mark.parametrize("draw", hard_studies.CONFOUNDED, ids=lambda draw: draw.__name__)
def test_the_average_is_unbiased_and_covered_and_no_modifier_is_invented(draw):
    runs = pd.DataFrame(hard_cases.measure(draw, ModifierSelector, seed) for seed in range(8))
    assert abs(runs["error"].mean()) < 3 * runs["se"].mean() / np.sqrt(8) < 0.3
    assert runs["covers"].sum() >= binom.ppf(0.01, 8, 0.95)
    assert (
        runs["selects"].all() if draw is hard_studies.small_arm else runs["selects"].sum() <= binom.isf(0.01, 8, 0.05)
    )


@pytest.mark.parametrize(
    ("draw", "variant"),
    [(hard_studies.many_weak_confounders, {"skewed": True}), (hard_studies.numbered_sites, {"arms": 3})],
    ids=["weak and skewed", "sites and three arms"],
)
def test_individual_effects_are_free_of_the_confounding(draw, variant):
    data = draw(np.random.default_rng(0), **variant)
    naive = data.y[data.keywords["treatment"] == 1].mean() - data.y[data.keywords["treatment"] == 0].mean()
    assert naive > 1.6 and np.mean((data.fit(RobustCATE()).predict(data.X, 1) - 1) ** 2) < 0.25**2


@pytest.mark.parametrize(
    "draw",
    [partial(hard_studies.rare_treatment, skewed=True), partial(hard_studies.small_arm, size=0.5)],
    ids=["a misfit among the controls", "a region with no treated rows"],
)
def test_a_rare_arms_outcome_is_not_extrapolated_wildly(draw):
    runs = pd.DataFrame(hard_cases.measure(draw, ModifierSelector, seed) for seed in range(8))
    # The standard errors are about 0.2.
    assert np.sqrt((runs["error"] ** 2).mean()) < 0.35


@pytest.fixture(scope="module")
def uneven():
    """The treated gain more than the rest, so each target has its own answer."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(size=4000), "site": rng.choice(["north", "south"], 4000)})
    chance, effect = expit(X.age - 1).to_numpy(), 1 + 2 * X.age.to_numpy()
    arm = rng.random(4000) < chance
    return RobustCATE().fit(X, X.age + effect * arm + rng.normal(size=4000), treatment=1 * arm), X, arm, chance, effect


def test_each_target_estimates_its_own_populations_effect(uneven):
    model, _, arm, chance, effect = uneven
    for target, weights in {"all": None, "treated": arm, "overlap": chance * (1 - chance)}.items():
        found = model.average_effects(target=target).loc[1]
        assert abs(found["estimate"] - np.average(effect, weights=weights)) < 3 * found["se"] < 0.25


def test_balance_starts_from_the_standardised_difference_and_removes_it(uneven):
    model, X, arm, _, _ = uneven
    table, by_arm = model.balance(), X.age.groupby(arm)
    assert table.index.tolist() == ["age", "site: north", "site: south"]
    assert table.loc["age", "before"] == pytest.approx(np.ptp(by_arm.mean()) / np.sqrt(by_arm.var(ddof=0).mean()))
    assert table.loc["age", "after"] < 0.01 and model.balance(target="treated").loc["age", "after"] < 0.01


def test_nsw_against_survey_controls_recovers_the_experiment_and_says_that_the_arms_barely_overlap():
    X, y, arm = hard_cases.nsw_and_cps()
    model = ModifierSelector().fit(X, y, treatment=arm)
    assert model.average_effects(target="treated").loc[1, "estimate"] == pytest.approx(1794, abs=800)
    assert str(model.summary()).split("\n\n")[1].startswith("Lack of overlap")


@both
def test_no_risk_difference_or_limit_leaves_its_range(estimator):
    data = hard_studies.steep_risk(np.random.default_rng(0))
    model = data.fit(estimator())
    assert abs(np.array([model.predict(data.X), *model.predict_interval(data.X)])).max() <= 1
    assert np.mean((model.predict(data.X) - data.effect) ** 2) < data.effect.var() / 20


def test_the_selectors_intervals_allow_for_a_modifier_that_was_missed():
    runs = pd.DataFrame(
        hard_cases.measure(hard_studies.edge_of_selection, ModifierSelector, seed) for seed in range(24)
    )
    missed = runs[~runs["selects"].astype(bool)]
    # Intervals for the average alone cover 45% of the rows.
    assert len(missed) >= 6 and missed["rows covered"].mean() > 0.75
