import _thread
import gc
import signal
import threading

import jax
import numpy as np
import pytest
from sklearn.base import clone
from studies import trial

import jaxtem
from jaxtem.runtime import lanes, stages


def affine(x, shift):
    return 2 * x + shift


def test_an_error_in_one_item_reaches_the_caller():
    stage = stages.Stage(affine)
    with pytest.raises(ZeroDivisionError):
        lanes.run(lambda k: stage(np.float32(1 / k), np.float32(0)), [2, 0, 1])


def test_ctrl_c_stops_the_remaining_items():
    # A job started in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    started, pause = [], threading.Event()

    def work(item):
        started.append(item)
        if item == 30:
            _thread.interrupt_main()
        pause.wait(0.01)

    # Python drops an interrupt that arrives while it is finalising some earlier test's garbage.
    gc.collect()
    with pytest.raises(KeyboardInterrupt):
        lanes.run(work, range(1000))
    assert len(started) < 500


NEARBY = {
    "selector": jaxtem.ModifierSelector(),
    "cate": jaxtem.RobustCATE(),
    "cv": jaxtem.ModifierSelector(selection="cv", lambdas=10, main_effect=None),
    "boosting": jaxtem.RobustCATE(learner="boosting", main_effect=None),
    "network": jaxtem.RobustCATE(learner=jaxtem.learners.Network(max_steps=150), main_effect=None),
}


@pytest.mark.parametrize("name", NEARBY)
def test_a_second_fit_of_a_nearby_size_compiles_nothing_and_heeds_no_setting_of_jax(name, compilations):
    (X, y, arm, _), model = trial(n=448), NEARBY[name]
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.transfer_guard("disallow"),
    ):
        strict = model.fit(X, y, treatment=arm).predict(X)
        assert jax.config.jax_enable_x64 and jax.config.jax_numpy_rank_promotion == "raise"
    np.testing.assert_array_equal(model.fit(X, y, treatment=arm).predict(X), strict)
    compilations()
    for rows in (425, 440):
        clone(model).set_params(random_state=rows).fit(X[:rows], y[:rows], treatment=arm[:rows]).predict(X[: rows // 9])
    assert compilations() == 0


@pytest.mark.parametrize("name", ["boosting", "network"])
def test_a_learner_compiled_whole_as_for_an_accelerator_gives_the_eager_fit(name, monkeypatch):
    X, y, arm, _ = trial(n=448)
    model = clone(NEARBY[name]).set_params(assignment="randomized")
    eager, run = model.fit(X, y, treatment=arm).predict(X), stages.run
    compiled = {jaxtem.learners.boosting.boost, jaxtem.learners.network.train}
    monkeypatch.setattr(
        stages, "run", lambda f, *a, **k: stages.Stage(f)(*a, **k) if f in compiled else run(f, *a, **k)
    )
    np.testing.assert_allclose(model.fit(X, y, treatment=arm).predict(X), eager, atol=0.01 * eager.std())
