import numpy as np
import pytest
from studies import mse, trial

from jaxtem.learners.smoother import Smoother
from jaxtem.runtime import lanes, memory
from jaxtem.study.covariates import Table
from jaxtem.study.design import read_design
from jaxtem.task import Task


def fit(loss="squared", clusters=None, copies=1):
    X, _, _, effect = trial(n=2000 // copies)
    y = effect + np.random.default_rng(1).normal(size=len(X))
    values, y, effect = (np.repeat(each, copies, axis=0) for each in (X.to_numpy(), y, effect))
    task = Task(
        y, np.ones((2000, 1)), np.ones(2000), loss, np.arange(2000) // copies % 5, 5, read_design(y, None, clusters), 0
    )
    smoother = Smoother(Table(values, np.zeros(5, int)), np.arange(5), task, 128)
    return smoother, smoother.fit(task, 15, covariance=True), task, values, effect


def test_held_out_predictions_are_those_of_a_ridge_fit_without_the_fold():
    smoother, fitted, task, *_ = fit()
    positions = smoother._layout[0]
    design = smoother._design(positions).astype(float)
    train, real = design[1:][positions[1:] >= 0], positions[0] >= 0
    coef = np.linalg.solve(
        train.T @ train + np.diag(smoother._state.penalty), train.T @ task.target[positions[1:][positions[1:] >= 0]]
    )
    np.testing.assert_allclose(fitted.held_out[positions[0][real], 0], design[0][real] @ coef, atol=5e-3)


def test_rows_in_chunks_give_the_fit_of_all_rows_at_once(monkeypatch):
    _, whole, _, values, effect = fit("huber")
    monkeypatch.setattr(memory, "CHUNK_BYTES", 4 * 128 * 500)
    smoother, chunked, *_ = fit("huber")
    assert len(smoother._layout) == 4
    assert (
        mse(chunked.curves.predict(values), whole.curves.predict(values))
        < mse(whole.curves.predict(values)[:, 0], effect) / 3
    )
    variances = [each.curves.variance(values, np.ones(1)).mean() for each in (whole, chunked)]
    np.testing.assert_allclose(*variances, rtol=0.3)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_numpy_the_compiled_kernel_and_its_batched_lanes_agree(loss, monkeypatch, compilations):
    _, expected, _, values, _ = fit(loss)
    assert compilations() == 0
    monkeypatch.setattr(memory, "SMALL_SMOOTHER", 0)
    for smoother, result, *_ in (fit(loss), *lanes.run(fit, [loss, loss], together=True)):
        assert smoother._compiled
        np.testing.assert_allclose(result.held_out, expected.held_out, atol=2e-3)
        variances = (each.curves.variance(values, np.ones(1)) for each in (result, expected))
        np.testing.assert_allclose(*variances, rtol=0.01)


def test_clusters_of_copies_widen_the_variance_by_their_size():
    apart, together = (fit(clusters=each, copies=4) for each in (None, np.arange(2000) // 4))
    ratio = (
        together[1].curves.variance(together[3], np.ones(1)).mean()
        / apart[1].curves.variance(apart[3], np.ones(1)).mean()
    )
    assert 2.5 < ratio < 4.5
