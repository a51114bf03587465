import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from studies import mse, trial

from jaxtem import RobustCATE, designs
from jaxtem.learners import Additive, Boosting, Forest, Network

METHODS = ["mcm", "mcm-ea", "a", "r", "ipw", "aipw"]
LEARNERS = {
    "auto": "auto",
    "additive": "additive",
    "gam": Additive(penalty="scad", smoothness=0.01),
    "boosting": Boosting(resamples=10),
    "forest": Forest(trees=30, resamples=8),
    "network": Network(resamples=6),
    "foreign": HistGradientBoostingRegressor(max_iter=15, learning_rate=0.3, max_depth=2),
}


def with_outliers(seed=0, **options):
    X, y, arm, effect = trial(seed, **options)
    rng = np.random.default_rng(seed + 1)
    return X, y + 20 * rng.normal(size=len(y)) * (rng.random(len(y)) < 0.12), arm, effect


@pytest.mark.parametrize("loss", ["squared", "huber", "lad"])
@pytest.mark.parametrize("method", [*METHODS, "q"])
def test_every_method_and_loss_recovers_a_confounded_effect(method, loss):
    X, y, arm, effect = trial(n=1000, confounded=True)
    model = RobustCATE(method=method, loss=loss, learner="additive").fit(X, y, treatment=arm)
    assert mse(model.predict(X), effect) < effect.var() * (0.25 if method in ("mcm", "a", "ipw") else 0.03)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_robust_learner_beats_its_squared_twin_under_outliers(name):
    X, y, arm, effect = with_outliers()
    errors = {
        loss: mse(RobustCATE(learner=LEARNERS[name], loss=loss).fit(X, y, treatment=arm).predict(X), effect)
        for loss in ("squared", "huber", "lad")
    }
    assert max(errors["huber"], errors["lad"]) < min(errors["squared"], effect.var() / 3)


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_handles_three_arms_with_intervals_and_importances(name):
    X, y, arm, effect = trial(arms=3)
    model = RobustCATE(learner=LEARNERS[name], method="aipw").fit(X, y, treatment=arm)
    lower, upper = model.predict_interval(X, 2)
    assert mse(model.predict(X, 2), effect) < effect.var() / 4 and mse(model.predict(X, 1), 0) < effect.var() / 8
    assert np.mean((lower <= effect) & (effect <= upper)) > 0.85 and np.mean(upper - lower) < 2.5 * effect.std()
    assert set(model.importances_.index[:2]) == {"a", "b"}

    band = model._band()
    narrow = model.predict_interval(X[:50], 2, level=0.5)
    assert model._band() is band and (narrow[1] - narrow[0] < (upper - lower)[:50]).all()


@pytest.mark.parametrize(("additive", "most"), [(True, 0.5), (False, 1.3)])
def test_the_default_is_accurate_and_covers_under_outliers_and_interactions(additive, most):
    design, found = designs.outliers(1000, additive=additive), []
    for data in map(design.sample, range(6)):
        model, new = RobustCATE().fit(data.X, data.y, treatment=data.treatment), design.sample(99)
        (lower, upper), effect = model.predict_interval(new.X), np.ravel(new.effect)
        found.append([mse(model.predict(new.X), effect), np.mean((lower <= effect) & (effect <= upper))])
    error, covered = np.mean(found, axis=0)
    assert error < most and 0.92 < covered < 0.995


@pytest.mark.parametrize("box", ["a > 0 and b > 0.5", "a > 0 and b < 0 and d > -0.3", "(a > 0) != (e > 0)"])
def test_the_default_finds_thresholds_that_act_together(box):
    X, _, arm, _ = trial(n=2000)
    effect = 4 * X.eval(box).to_numpy()
    model = RobustCATE().fit(X, X.c + effect * arm + np.random.default_rng(1).normal(size=2000), treatment=arm)
    # Smooth products of two covariates leave a fifth of the variance.
    assert mse(model.predict(X), effect) < effect.var() / 15


def test_intervals_for_thresholds_are_no_wider_than_the_errors_need():
    X, _, arm, _ = trial(n=2000)
    effect = 4 * X.eval("a > 0 and b > 0 and d > 0").to_numpy()
    model = RobustCATE().fit(X, X.c + effect * arm + np.random.default_rng(1).normal(size=2000), treatment=arm)
    lower, upper = model.predict_interval(X)
    assert np.mean((lower <= effect) & (effect <= upper)) > 0.9 and np.mean(upper - lower) < 1


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_arm_with_a_flat_outcome_stays_flat_beside_an_exponential_one(seed):
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(800, 12)), rng.random(800) < 0.2
    untreated = np.exp(1 + 0.4 * X[:, :6].sum(axis=1))
    model = RobustCATE().fit(X, np.where(arm, 3, untreated) + rng.normal(size=800), treatment=arm)
    assert mse(model.predict(X), 3 - untreated) < untreated.var() / 50


def test_a_forests_small_leaves_are_not_filled_by_rows_whose_arm_was_all_but_certain():
    data = designs.outliers(3000).sample(0)
    model = RobustCATE(learner=Forest(trees=50, min_leaf=3), loss="squared")
    model.fit(data.X, data.y, treatment=data.treatment)
    new = designs.outliers(3000).sample(1)
    assert mse(model.predict(new.X), new.effect) < new.effect.var() / 4


def test_an_effect_that_follows_the_baseline_risk_is_found_though_no_single_covariate_shows_it():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(1000, 20)), rng.integers(2, size=1000)
    risk = X.sum(axis=1) / np.sqrt(20)
    y, effect = 2 * risk + 0.4 * risk * arm + rng.normal(size=1000), 0.4 * risk
    errors = [
        mse(RobustCATE(learner=each).fit(X, y, treatment=arm).predict(X), effect) for each in ("auto", "additive")
    ]
    assert errors[0] < errors[1] / 2


def test_the_default_follows_a_multiplicative_surface():
    X, _, arm, _ = trial(n=1000)
    untreated = np.exp(1 + 0.5 * X.a + 0.4 * X.b + 0.3 * X.c)
    y = np.where(arm, 3 + X.a, untreated) + 0.5 * np.random.default_rng(1).normal(size=1000)
    errors = [
        mse(RobustCATE(learner=each).fit(X, y, treatment=arm).predict(X), 3 + X.a - untreated)
        for each in ("auto", "additive")
    ]
    assert errors[0] < errors[1] / 10


@pytest.mark.parametrize(
    "learner",
    [
        Forest(trees=50, column_share=0.8, min_leaf=3, resamples=4),
        Boosting(rounds=1000, depth=2, rate=0.1, resamples=4),
        Network(hidden=(5, 2), rate=0.001, l1=0.002, steps=3000, resamples=4),
        Additive(penalty="scad", knots=10, degree=3),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_the_papers_fixed_settings_fit(learner):
    X, y, arm, effect = trial()
    model = RobustCATE(learner=learner, loss="lad").fit(X, y, treatment=arm)
    assert mse(model.predict(X), effect) < 0.6 * effect.var()
    assert np.isfinite(model.predict_interval(X)).all()


def test_robust_q_learning_runs_on_the_gam():
    X, y, arm, effect = with_outliers(confounded=True)
    model = RobustCATE(method="q", loss="lad", learner=LEARNERS["gam"]).fit(X, y, treatment=arm)
    assert mse(model.predict(X), effect) < effect.var() / 5


def test_a_linear_learner_gives_the_closed_form_r_learner():
    X, y, arm, _ = trial()
    model = RobustCATE(learner=LinearRegression(), loss="squared", main_effect=None, assignment="randomized")
    design = np.column_stack([np.ones(len(X)), X])
    coef = np.linalg.lstsq(design * (arm - arm.mean())[:, None], y - y.mean())[0]
    np.testing.assert_allclose(model.fit(X, y, treatment=arm).predict(X), design @ coef, atol=1e-4)


def test_a_learner_without_weights_is_refused():
    X, y, arm, _ = trial()
    with pytest.raises(TypeError, match=r"KNeighborsRegressor\.fit takes no sample_weight"):
        RobustCATE(learner=KNeighborsRegressor()).fit(X, y, treatment=arm)


@pytest.mark.parametrize("name", ["auto", "boosting", "network"])
def test_modifiers_are_found_among_many_covariates(name):
    X, y, arm, effect = trial()
    wide = np.hstack([np.random.default_rng(1).normal(size=(400, 300)), X])
    assert mse(RobustCATE(learner=name).fit(wide, y, treatment=arm).predict(wide), effect) < effect.var() / 2


def test_a_progress_bar_appears_only_when_asked_for(capsys):
    X, y, arm, _ = trial()
    RobustCATE(learner="boosting").fit(X, y, treatment=arm)
    assert capsys.readouterr().err == ""
    RobustCATE(learner="boosting", progress=True).fit(X, y, treatment=arm)
    assert "Boosting" in capsys.readouterr().err
