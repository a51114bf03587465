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


def test_lanes_in_lockstep_share_calls_though_their_paths_differ(monkeypatch):
    stage, shift, batches = stages.Stage(affine), np.float32(1), []
    stacked = stages._stacked
    monkeypatch.setattr(lanes, "batched", lambda: True)
    monkeypatch.setattr(stages, "_stacked", lambda *arguments: batches.append(len(arguments[2])) or stacked(*arguments))

    def walk(steps):
        x = np.zeros(3, np.float32)
        for _ in range(steps):
            x = stage(x, shift)
        return x[0]

    assert lanes.run(walk, [3, 0, 1, 2, 3]) == [7, 0, 1, 3, 7]
    assert batches == [4, 3, 2]


@pytest.mark.parametrize("together", [False, True])
def test_an_error_in_one_lane_reaches_the_caller(together):
    stage = stages.Stage(affine)
    with pytest.raises(ZeroDivisionError):
        lanes.run(lambda k: stage(np.float32(1 / k), np.float32(0)), [2, 0, 1], together=together)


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
