import _thread
import gc
import signal
import threading

import numpy as np
import pytest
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


def test_nearby_sizes_share_compiled_code(compilations):
    X, y, arm, _ = trial(n=450)
    model = jaxtem.RobustCATE(learner="boosting").fit(X, y, treatment=arm)
    model.predict(X)
    compilations()
    for rows in range(1, 450, 20):
        model.predict(X[:rows])
    assert compilations() == 0
    for rows in range(400, 450, 5):
        jaxtem.ModifierSelector().fit(X[:rows], y[:rows], treatment=arm[:rows])
    assert compilations() <= 2
