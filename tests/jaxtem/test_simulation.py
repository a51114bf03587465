import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from foreign_model import Difference
from studies import mse, trial

import jaxtem
from jaxtem import ModifierSelector, RobustCATE, designs, simulate
from jaxtem.simulation.measures import TEST_SEED_OFFSET

SMALL = designs.three_modifiers(400, 10)


def test_a_replicate_is_the_fit_on_its_seeds_data_whatever_the_chunk():
    models = {"selector": ModifierSelector(), "cate": RobustCATE()}
    models |= {"same nuisances": RobustCATE(method="aipw", reference=1), "other nuisances": RobustCATE(loss="lad")}
    results = simulate(SMALL, models, replicates=3)
    pd.testing.assert_frame_equal(results, simulate(SMALL, models, replicates=3, chunk=1))
    for row in results.itertuples():
        data, test = SMALL.sample(row.seed), SMALL.sample(row.seed + TEST_SEED_OFFSET, 1000)
        model = models[row.model].fit(data.X, data.y, treatment=data.treatment)
        assert row.mse == pytest.approx(mse(model.predict(test.X, 1, 0), test.effect))
        assert row.regret == pytest.approx(np.mean(test.effect * (1.0 * (test.effect > 0) - model.recommend(test.X))))
        assert row.model != "selector" or list(row.selected) == model.selected_


def test_failures_and_non_convergence_are_flagged_and_never_dropped():
    results = simulate(SMALL, Difference(), replicates=12, metrics={"effect": lambda model, *_: model.effect})
    first = np.array([SMALL.sample(seed).treatment[:2] for seed in results["seed"]], bool)
    np.testing.assert_array_equal(results["error"] == "RuntimeError: no luck", first[:, 0])
    np.testing.assert_array_equal(results["converged"], ~first.any(axis=1))
    summary, effects = jaxtem.summarize(results).iloc[0], results["effect"].dropna()
    assert summary["errors"] == first[:, 0].sum() and summary["effect_se"] == pytest.approx(
        effects.std() / len(effects) ** 0.5
    )


def test_a_users_design_with_three_confounded_arms_draws_what_it_says():
    design = designs.Design(
        400,
        covariates=lambda key, n: jax.random.normal(key, (n, 5)),
        effect=lambda X: jnp.column_stack([3 * X[:, 0], jnp.ones(len(X))]),
        propensity=lambda X: jnp.where(X[:, 1:2] > 0, jnp.array([0.5, 0.3, 0.2]), 1 / 3),
        modifiers=(0,),
    )
    data = design.sample(0, 20_000)
    np.testing.assert_allclose(
        np.bincount(data.treatment[data.X[:, 1] > 0]) / np.sum(data.X[:, 1] > 0), [0.5, 0.3, 0.2], atol=0.02
    )
    assert data.y[data.treatment == 2].mean() - data.y[data.treatment == 0].mean() == pytest.approx(1, abs=0.08)
    results = simulate(design, ModifierSelector(), replicates=2, level=0.9)
    assert (results["true_positive_rate"] == 1).all() and (results["mse"] < 0.2).all()
    data, test = design.sample(seed := results["seed"][0]), design.sample(seed + TEST_SEED_OFFSET, 1000)
    model = ModifierSelector().fit(data.X, data.y, treatment=data.treatment)
    lower, upper = np.stack([model.predict_interval(test.X, arm, level=0.9) for arm in (1, 2)], axis=2)
    assert results["coverage"][0] == pytest.approx(np.mean((lower <= test.effect) & (test.effect <= upper)))
    assert results["width"][0] == pytest.approx(np.mean(upper - lower))


def test_a_planted_effect_is_found_more_often_in_a_larger_trial():
    table = trial()[0].assign(site=["p", "q"] * 200)
    sizes = {n: designs.planted(table, n, lambda X: 1.0 * (X.site == "p"), modifiers=("site",)) for n in (60, 400)}
    rates = jaxtem.selection_rates(simulate(sizes, ModifierSelector(), replicates=10))["site"].droplevel("model")
    assert rates[60] < 0.5 < rates[400]


def test_the_papers_designs_have_their_stated_moments():
    data = designs.outliers(50_000).sample(0)
    errors = data.y - (100 + data.X[:, :3] @ [4, 1, -3] + (data.treatment - 0.5) * data.effect)
    assert errors.var() == pytest.approx(0.85 + 15, rel=0.06) and data.effect.var() == pytest.approx(51, abs=2)
    X = designs.weak_modifiers(20_000, 30).sample(0).X
    assert X.std() == pytest.approx(np.pi / 2, rel=0.01) and np.corrcoef(X[:, :2].T)[0, 1] == pytest.approx(
        0.1, abs=0.025
    )
    assert not designs.no_modifiers(50, 10).sample(0).effect.any()


def test_a_bad_option_stops_the_study_at_once():
    with pytest.raises(ValueError, match="selection='x'"):
        simulate(SMALL, ModifierSelector(selection="x"), replicates=2)


def test_an_effect_planted_on_missing_values_is_refused():
    with pytest.raises(ValueError, match="effect is missing or infinite for 1 rows"):
        designs.planted(pd.DataFrame({"age": [30, 50, None]}), 100, lambda X: X.age / 10)


def test_worker_processes_give_the_rows_of_one_process():
    models = {"selector": ModifierSelector(), "foreign": Difference()}
    keywords = {"replicates": 5, "metrics": {"first": lambda model, data, test: data.y[0]}}
    results = simulate({("a", 1): SMALL}, models, n_jobs=2, **keywords)
    pd.testing.assert_frame_equal(results, simulate({("a", 1): SMALL}, models, **keywords))
    assert not results["converged"].all() and (results["design"] == ("a", 1)).all()


def test_a_design_that_raises_is_a_row_and_ctrl_c_keeps_the_finished_ones():
    def draw(rng, n):
        if (lot := rng.random()) < 0.3:
            raise OSError("no file")
        drawn.append(lot)
        if len(drawn) > 12:
            raise KeyboardInterrupt
        return np.zeros((n, 1)), rng.normal(size=n), np.arange(n) // 2 % 2, np.zeros(n)

    drawn = []
    with pytest.warns(UserWarning, match="interrupted.* of 100 fits"):
        results = simulate(designs.Sampler(20, draw), Difference(), replicates=100)
    failed = results["error"].notna()
    assert 0 < failed.sum() < len(results) < 100 and results["error"][failed].str.startswith("OSError: no file").all()
    assert results["mse"].notna().equals(~failed)


def test_a_jax_design_that_cannot_be_traced_is_reported_in_every_row():
    design = designs.Design(50, covariates=lambda key, n: jax.random.normal(key, (n, 2)), effect=lambda X: X["age"])
    assert simulate(design, ModifierSelector(), replicates=64)["error"].str.endswith("(in the design)").all()


def test_a_metric_that_raises_or_returns_a_jax_scalar_appears_in_the_table():
    metrics = {
        "first": lambda model, data, test: data.y[0] > 6 or 1 / 0,
        "never": lambda *_: {}["key"],
        "mean": lambda model, data, test: jnp.mean(data.y),
    }
    results = simulate(SMALL, ModifierSelector(main_effect=None), replicates=6, metrics=metrics)
    ys = np.array([SMALL.sample(seed).y for seed in results["seed"]])
    assert 0 < np.sum(ys[:, 0] > 6) < 6
    np.testing.assert_array_equal(results["error"].str.contains("ZeroDivisionError.*'first'"), ys[:, 0] <= 6)
    assert results["never"].isna().all() and results["mse"].notna().all() and results["converged"].all()
    summary = jaxtem.summarize(results).iloc[0]
    assert summary["mean"] == pytest.approx(ys.mean()) and summary["first"] == 1
