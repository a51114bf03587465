import importlib
import inspect
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from studies import mse, trial
from threadpoolctl import threadpool_info

from jaxtem import ModifierSelector, RobustCATE

X, Y, ARM, EFFECT = trial()
both = pytest.mark.parametrize("estimator", [ModifierSelector, RobustCATE])


@both
def test_the_same_numbers_come_from_pickle_clone_threads_and_float64_mode(estimator):
    before, model = threadpool_info(), estimator().fit(X, Y, treatment=ARM)
    with ThreadPoolExecutor(2) as pool:
        refits = list(pool.map(lambda each: each.fit(X, Y, treatment=ARM), [clone(model), clone(model)]))
    for other in (pickle.loads(pickle.dumps(model)), *refits):
        np.testing.assert_array_equal(other.predict(X), model.predict(X))
        np.testing.assert_array_equal(other.predict_interval(X), model.predict_interval(X))
    assert threadpool_info() == before
    with jax.enable_x64(True):
        np.testing.assert_allclose(clone(model).fit(X, Y, treatment=ARM).predict(X), model.predict(X), atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [ModifierSelector(selection="cv", penalty="scad"), RobustCATE(learner="boosting"), RobustCATE(learner="network")],
    ids=str,
)
def test_every_solver_runs_when_the_user_has_switched_on_float64(model):
    with jax.enable_x64(True):
        assert mse(model.fit(X, Y, treatment=ARM).predict(X), EFFECT) < 1


@pytest.mark.parametrize("workers", [1, 2])
def test_a_routed_search_prefers_the_better_model(workers):
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), ModifierSelector())
        search = GridSearchCV(pipeline, {"modifierselector__df": [1, 4]}, cv=2, n_jobs=workers).fit(X, Y, treatment=ARM)
    assert search.best_params_ == {"modifierselector__df": 4}


def test_a_search_without_routing_raises_instead_of_returning_its_first_candidate():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        GridSearchCV(ModifierSelector(), {"df": [1, 4]}, cv=2).fit(X, Y, treatment=ARM)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_val_score(ModifierSelector(), X, Y, params={"treatment": ARM}, cv=2)
    with pytest.raises(TypeError, match="treatment"):
        ModifierSelector().fit(X, Y, treatment=ARM).score(X, Y)


@both
def test_partial_dependence_recovers_a_slope(estimator):
    dependence = partial_dependence(estimator().fit(X, Y, treatment=ARM), X, ["a"], grid_resolution=10)
    assert np.polyfit(dependence["grid_values"][0], dependence["average"][0], 1)[0] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("module", ["jaxtem", "jaxtem.plots", "jaxtem.designs", "jaxtem.learners"])
def test_help_describes_every_public_name_and_its_arguments(module):
    module = importlib.import_module(module)
    for name in module.__all__:
        text = inspect.getdoc(thing := getattr(module, name))
        assert len(text) > 30 and "docs/" not in text, name
        arguments = inspect.signature(thing).parameters if callable(thing) else ()
        assert [each for each in arguments if each[0] != "_" and not re.search(rf"\b{each}\b", text)] == [], name


def test_importing_starts_no_backend_and_changes_no_setting(python):
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxtem
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"matplotlib", "optax", "kernels"} & set(sys.modules)
"""
    assert python("-c", script).wait(120) == 0


@both
def test_a_small_study_waits_for_no_compilation(estimator, compilations):
    X, y, arm, _ = trial(n=731, arms=3)
    estimator().fit(X, y, treatment=arm).predict_interval(X, 2)
    assert compilations() == 0
