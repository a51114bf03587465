"""Ctrl-C ends a call, and leaves a fitted model as it was."""

import itertools
import signal
import threading

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from studies import trial

from jaxtem import ModifierSelector, OutcomeWeightedRule, PolicyTree, RobustCATE
from jaxtem.learners import Forest
from jaxtem.runtime import lanes

X, Y, ARM, _ = trial()
MODELS = {
    "selector": ModifierSelector(),
    "cate": RobustCATE(),
    "forest": RobustCATE(learner=Forest(trees=4, min_leaf=20, resamples=3)),
    "foreign": RobustCATE(learner=Ridge()),
    "owl": OutcomeWeightedRule(),
    "tree": PolicyTree(depth=1),
}


def interrupt(call, monkeypatch, share):
    """Run a call once to count the places where it can stop, and again with Ctrl-C at this share of them."""
    with monkeypatch.context() as patch:
        patch.setattr(lanes, "stop_if_cancelled", (places := itertools.count()).__next__)
        call(first=True)
        left = itertools.count(int(share * (next(places) - 1)), -1)

        def press():
            if next(left) == 0:
                raise KeyboardInterrupt

        patch.setattr(lanes, "stop_if_cancelled", press)
        with pytest.raises(KeyboardInterrupt):
            call(first=False)


@pytest.mark.parametrize("name", MODELS)
def test_a_refit_that_is_stopped_at_its_last_step_leaves_the_model_as_it_was(name, monkeypatch):
    model = MODELS[name].fit(X, Y, treatment=ARM)
    before, other = model.recommend(X), type(model)(**model.get_params(deep=False))
    interrupt(lambda first: (other if first else model).fit(X, -Y, treatment=ARM), monkeypatch, share=1)
    np.testing.assert_array_equal(model.recommend(X), before)
    assert np.mean(other.recommend(X) != before) > 0.5


def test_intervals_that_were_stopped_halfway_are_whole_when_asked_again(monkeypatch):
    whole, stopped = (RobustCATE(learner=MODELS["forest"].learner).fit(X, Y, treatment=ARM) for _ in range(2))
    interrupt(lambda first: (whole if first else stopped).predict_interval(X), monkeypatch, share=0.5)
    np.testing.assert_array_equal(stopped.predict_interval(X), whole.predict_interval(X))


def test_ctrl_c_does_not_wait_for_an_item_that_cannot_be_stopped():
    release, ended = threading.Event(), threading.Event()

    def stuck(item):
        if item == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            release.wait(60)
            ended.set()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            lanes.run(stuck, range(2))
        assert not ended.is_set()
    finally:
        release.set()
        signal.signal(signal.SIGINT, previous)
