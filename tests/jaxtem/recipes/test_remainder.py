import numpy as np
import pytest
from scipy.special import expit

from jaxtem import ModifierSelector
from jaxtem.recipes import remainder


def spread_out(rows, columns, confounded=True):
    """Every column leans a little on the arm and on the outcome. The effect is 1, and the crude difference 1.83."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    severity = X.sum(axis=1) / columns**0.5
    arm = rng.binomial(1, expit(severity * confounded))
    return X, severity + arm + rng.normal(size=rows), arm


@pytest.mark.parametrize("as_adjust", [False, True])
def test_confounders_that_a_wide_table_is_cut_of_are_still_adjusted_for(as_adjust):
    X, y, arm = spread_out(2000, 600)
    columns = {"X": X[:, :3], "adjust": X[:, 3:]} if as_adjust else {"X": X}
    average = ModifierSelector().fit(y=y, treatment=arm, **columns).average_effects().iloc[0]
    assert average["lower"] < 1 < average["upper"] < 1.3


def test_confounding_by_more_columns_than_rows_is_reported():
    X, y, arm = spread_out(800, 900)
    with pytest.warns(UserWarning, match="Confounding is spread over more of the 900 columns of X"):
        ModifierSelector().fit(X, y, treatment=arm)


@pytest.mark.filterwarnings("error")
def test_a_wide_trial_is_not_called_confounded():
    X, y, arm = spread_out(800, 900, confounded=False)
    ModifierSelector().fit(X, y, treatment=arm)


def test_the_ridge_solves_its_normal_equations():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(50, 80)) / 50**0.5, rng.normal(size=80), rng.integers(3, size=80)
    centred = X - np.average(X, 1, weights)[:, None]
    exact = np.linalg.solve((centred * weights) @ centred.T + remainder.PENALTY * np.eye(50), centred * weights @ y)
    found = remainder._ridge(X, weights[None], y[None])[0]
    assert np.linalg.norm(found - exact) < 0.05 * np.linalg.norm(exact)
