import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import trial

import jaxtem

quick = settings(max_examples=8, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 10_000)
both = pytest.mark.parametrize("estimator", [jaxtem.ModifierSelector, jaxtem.RobustCATE])


@both
@quick
@given(seed=seeds, factor=st.floats(1e-3, 1e3), shift=st.floats(-1e4, 1e4), order=st.permutations("abcde"))
def test_scaling_shifting_and_reordering_carry_through(estimator, seed, factor, shift, order):
    X, y, arm, _ = trial(seed)
    moved = (X * factor + shift)[order]
    effects = estimator().fit(moved, y * factor + shift, treatment=arm).predict(moved) / factor
    np.testing.assert_allclose(effects, estimator().fit(X, y, treatment=arm).predict(X), atol=0.02)


@both
@quick
@given(seed=seeds, names=st.permutations(["x", "y", "z"]))
def test_renaming_arms_keeps_the_recommendations(estimator, seed, names):
    X, y, arm, _ = trial(seed, arms=3)
    numbered, named = (
        estimator().fit(X, y, treatment=arm),
        estimator(reference="x").fit(X, y, treatment=np.array(names)[arm]),
    )
    np.testing.assert_array_equal(named.recommend(X), np.array(names)[numbered.recommend(X)])
    np.testing.assert_array_equal(named.predict(X, names[2], names[1]), numbered.predict(X, 2, 1))


@both
@quick
@given(seed=seeds, scale=st.floats(1e-6, 1e6))
def test_a_weight_of_zero_is_a_dropped_row_and_the_scale_of_weights_is_nothing(estimator, seed, scale):
    X, y, arm, _ = trial(seed, n=440)
    weights = np.random.default_rng(seed).uniform(0.5, 2, 440) * (np.arange(440) % 11 > 0)
    kept = weights > 0
    zeroed = estimator().fit(X, y, treatment=arm, sample_weight=weights * scale)
    dropped = estimator().fit(X[kept], y[kept], treatment=arm[kept], sample_weight=weights[kept])
    np.testing.assert_allclose(zeroed.predict(X), dropped.predict(X), atol=1e-3)
    pd.testing.assert_frame_equal(zeroed.average_effects(), dropped.average_effects(), rtol=1e-4)


COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "constant": lambda rng, n: np.zeros(n),
    "empty": lambda rng, n: np.full(n, np.nan),
    "one value or missing": lambda rng, n: np.where(rng.random(n) < 0.5, 1, np.nan),
    "lone": lambda rng, n: np.eye(n)[0],
    "holes": lambda rng, n: np.where(rng.random(n) < 0.8, np.nan, rng.normal(size=n)),
    "factor": lambda rng, n: rng.choice(["u", "v", "w", None], n),
    "one level": lambda rng, n: ["only"] * n,
}
OUTCOMES = {
    "normal": lambda rng, arm: rng.normal(size=len(arm)),
    "cauchy": lambda rng, arm: rng.standard_cauchy(len(arm)),
    "one event": lambda rng, arm: np.eye(len(arm))[5],
    "no noise": lambda rng, arm: 1.0 * arm,
}


@pytest.mark.parametrize(
    "model", [jaxtem.ModifierSelector(), jaxtem.ModifierSelector(selection="cv"), jaxtem.RobustCATE()], ids=str
)
@settings(quick, max_examples=25)
@given(
    seed=seeds,
    kinds=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=4),
    outcome=st.sampled_from(list(OUTCOMES)),
)
def test_no_accepted_input_gives_nan(model, seed, kinds, outcome):
    rng, arm = np.random.default_rng(seed), np.arange(60) % 2
    X = pd.DataFrame({f"x{at}": COLUMNS[kind](rng, 60) for at, kind in enumerate(kinds)})
    model.fit(X, OUTCOMES[outcome](rng, arm), treatment=arm)
    results = [model.predict(X), *model.predict_interval(X), model.importances_, model.average_effects().to_numpy()]
    assert all(np.isfinite(each).all() for each in results)
    assert "nan" not in model.summary()
