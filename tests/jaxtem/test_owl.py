from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.svm import SVC

from jaxtem.estimators import owl

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(900, 2)), RNG.normal(size=(2000, 2))
ADVANTAGE = X[:, 0] ** 2 + X[:, 1] - 1 + RNG.normal(size=900)


@pytest.fixture
def decisions(monkeypatch):
    monkeypatch.setattr(owl, "_inputs", lambda encoder, values: values)
    return lambda: owl._fit_machine(None, X, ADVANTAGE, SimpleNamespace(folds=np.arange(900) % 3)).decide(NEW)


def test_the_machine_is_scikit_learns_weighted_one(decisions, monkeypatch):
    monkeypatch.setattr(owl, "COSTS", (4.0,))
    monkeypatch.setattr(owl, "WIDTHS", (0.25,))
    theirs = SVC(C=4, gamma=0.25 / X.var(axis=0).sum()).fit(X, ADVANTAGE > 0, abs(ADVANTAGE) / abs(ADVANTAGE).mean())
    np.testing.assert_allclose(decisions(), theirs.decision_function(NEW), atol=0.02)


def test_a_large_study_is_tuned_and_fitted_in_parts_and_loses_little(decisions, monkeypatch):
    effect, sizes, fit = NEW[:, 0] ** 2 + NEW[:, 1] - 1, [], SVC.fit
    for name in ("MOST_MACHINE_ROWS", "MOST_TUNING_ROWS", "ENOUGH_HELD_OUT"):
        monkeypatch.setattr(owl, name, 300)
    monkeypatch.setattr(SVC, "fit", lambda self, X, *rest, **more: sizes.append(len(X)) or fit(self, X, *rest, **more))
    assert np.mean(effect * (decisions() > 0)) > 0.98 * effect.clip(min=0).mean()
    assert sizes == [300] * (len(owl.COSTS) * len(owl.WIDTHS) + 3)
