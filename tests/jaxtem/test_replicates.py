"""Replicates on the device, against ``fit`` on the same seeds."""

import _thread
import itertools
import signal
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone

from jaxtem import ModifierSelector, RobustCATE, designs, simulate
from jaxtem.kernels import arrays
from jaxtem.kernels.path import FINE_GAP
from jaxtem.runtime import batches, memory, stages
from jaxtem.simulation import device, replicates

THREE_ARMS = designs.Design(
    128,
    covariates=lambda key, n: 50 + 10 * jax.random.normal(key, (n, 3)),
    effect=lambda X: jnp.column_stack([(X[:, 0] - 50) / 5, jnp.sin(X[:, 1] / 8)]),
    main_effect=lambda X: X[:, 2] / 10,
    propensity=lambda X: jnp.where(X[:, 2:] > 50, jnp.array([0.4, 0.35, 0.25]), 1 / 3),
    modifiers=(0, 1),
)
# An arm is often too small here, for the folds or for any fit.
RARE_ARM = designs.Design(
    64,
    covariates=lambda key, n: jax.random.normal(key, (n, 3)),
    effect=lambda X: 4 * X[:, 0],
    propensity=lambda X: 0.065 + 0 * X[:, 0],
    modifiers=(0,),
)
DEFAULTS = {
    "selector": ModifierSelector(cv=5),
    "cate": RobustCATE(maximize=False),
    # The two routes stop at different points within the solver's tolerance, so that is tight here.
    "cv": ModifierSelector(selection="cv", cv=5, lambdas=10, keep=[2], tol=1e-4),
}
PLAIN = {"main_effect": None, "assignment": "randomized", "loss": "squared", "cv": 4}
PATH = ModifierSelector(selection="cv1se", lambdas=10, **PLAIN)


@pytest.fixture(autouse=True)
def looped(monkeypatch):
    """Sends even a few replicates to the device, compiled in haste. Collects the seeds that were left to ``fit``."""
    seeds, loop = [], replicates.Experiment._loop
    hasty = stages.compiler_options(False) | {"xla_backend_optimization_level": 0}
    monkeypatch.setattr(batches, "compiler_options", lambda thorough: hasty)
    monkeypatch.setattr(replicates, "LEAST_COMPILED", 1)
    monkeypatch.setattr(replicates.Experiment, "_loop", lambda self, *a: seeds.extend(a[0]) or loop(self, *a))
    return seeds


def by_fit(*arguments, **keywords):
    """A metric is the user's own Python, so every replicate calls ``fit``."""
    return simulate(*arguments, **keywords, metrics={"none": lambda *_: 0}).drop(columns="none")


def is_tied(model, *_):
    """Whether two lambdas' cross-validated errors are closer than the solver can tell apart."""
    if getattr(model, "selection", None) != "cv":
        return False
    least, second = np.sort(model.path_["cv_error"])[:2]
    return second < (1 + FINE_GAP) * least


def assert_alike(found, expected, tolerance=5e-3):
    found, expected = (each.assign(error=each["error"].fillna("")) for each in (found, expected))
    pd.testing.assert_frame_equal(found, expected, rtol=tolerance, atol=tolerance / 10, check_dtype=False)


def calls(function):
    """Of Python and C functions, on every thread."""
    count = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_call"):
            next(count)

    threading.setprofile(profile)
    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return next(count)


def test_a_replicate_equals_fit_and_adds_at_most_100_calls_on_the_host(looped):
    found = simulate(THREE_ARMS, DEFAULTS, replicates=4, n_test=64)
    few, many = (calls(lambda n=n: simulate(THREE_ARMS, DEFAULTS, replicates=n, n_test=64)) for n in (9, 25))
    assert (many - few) / 16 <= 100
    assert not looped
    expected = simulate(THREE_ARMS, DEFAULTS, replicates=4, n_test=64, metrics={"tied": is_tied})
    clear = ~expected.pop("tied")
    assert clear.sum() >= 10
    assert_alike(found[clear], expected[clear], 1e-3)


def test_intervals_on_the_device_are_those_of_fit(looped):
    models = {"selector": ModifierSelector(**PLAIN), "mcm": RobustCATE(method="mcm", learner="additive", **PLAIN)}
    found = simulate(THREE_ARMS, models, replicates=4, level=0.9, n_test=64)
    assert not looped
    assert_alike(found, by_fit(THREE_ARMS, models, replicates=4, level=0.9, n_test=64), 0.02)


def test_unusual_draws_are_left_to_fit_which_names_their_faults(looped):
    found = simulate(RARE_ARM, PATH, replicates=20, n_test=64)
    smallest = np.array([RARE_ARM.sample(seed).treatment.sum() for seed in found["seed"]])
    assert set(found["seed"][smallest < 4]) <= set(looped) and len(looped) < 15
    assert found["error"].notna().sum() >= (smallest < 3).sum() > 0
    assert_alike(found, by_fit(RARE_ARM, PATH, replicates=20, n_test=64))


def test_an_accelerators_batches_give_a_cpus_rows_within_their_memory(monkeypatch):
    # An accelerator takes another route along the path, so the two agree as far as the solver's tolerance.
    model = clone(PATH).set_params(tol=1e-4)
    expected, sizes, compile = by_fit(THREE_ARMS, model, replicates=10, n_test=64), [], batches.Batched.compile
    monkeypatch.setattr(memory, "on_cpu", lambda: False)
    monkeypatch.setattr(batches.Batched, "compile", lambda self, item: sizes.append(self.size) or compile(self, item))
    monkeypatch.setattr(batches, "bytes_taken", lambda program: 1.5 * batches.BATCH_BYTES)
    monkeypatch.setattr(memory, "device_bytes", lambda: 80e9)
    monkeypatch.setattr(replicates.Experiment, "_loop", lambda *_: None)
    found = simulate(THREE_ARMS, model, replicates=10, n_test=64, chunk=6)
    assert sizes[-1] == 3
    assert_alike(found, expected)


def test_ctrl_c_returns_the_batches_that_had_ended(monkeypatch):
    expected, words = simulate(RARE_ARM, PATH, replicates=20, n_test=64), device._words

    def press(seeds, size):
        if seeds[0] == expected["seed"][16]:
            _thread.interrupt_main()
        return words(seeds, size)

    monkeypatch.setattr(device, "_words", press)
    monkeypatch.setattr(batches, "in_flight", lambda program: 1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.warns(UserWarning, match=r"interrupted.* of 1000 fits"):
        found = simulate(RARE_ARM, PATH, replicates=1000, n_test=64)
    signal.signal(signal.SIGINT, previous)
    assert 4 < len(found) <= 16
    assert_alike(found, expected[expected["seed"].isin(found["seed"])].reset_index(drop=True))


def test_the_devices_t_quantiles_are_scipys():
    freedom = np.float32([1.5, 4, 30, 99, 400, 1e6])
    found = jax.jit(jax.vmap(lambda each: arrays.t_quantile(each, 0.975)))(freedom)
    np.testing.assert_allclose(found, stats.t.ppf(0.975, freedom), rtol=2e-4)


@pytest.mark.parametrize("size", [7, 300])
def test_an_accelerators_sums_in_bins_are_numpys(size):
    rng = np.random.default_rng(0)
    codes, values = rng.integers(1, size, size=(2, 100)), np.float32(rng.normal(size=(100, 3)))
    expected = np.zeros((size, 3))
    np.add.at(expected, codes, values)
    found = jax.jit(arrays._in_fixed_order, static_argnums=2)(codes, values, size)
    np.testing.assert_allclose(found, expected, atol=1e-5)
