import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.special import huber

from jaxtem.kernels import contrasts, losses
from jaxtem.kernels.penalties import PENALTIES


def test_the_loss_is_hubers():
    residual = np.linspace(-4, 4, 41)
    np.testing.assert_allclose(losses.value(residual, 1.3), huber(1.3, residual))
    np.testing.assert_allclose(losses.value(residual, np.inf), residual**2 / 2)


def test_the_robust_scale_is_the_weighted_mad():
    rng = np.random.default_rng(0)
    residual, counts = np.float32(rng.normal(size=1001)), rng.integers(3, size=1001)
    expected = 1.4826 * np.median(np.repeat(abs(residual), counts))
    assert float(losses.robust_scale(residual, np.float32(counts), 17)) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("name", PENALTIES)
def test_a_penalty_is_the_integral_of_its_slope(name):
    norm = np.linspace(0, 3, 3001)
    slope = np.broadcast_to(PENALTIES[name].slope(norm, 0.5), norm.shape)
    np.testing.assert_allclose(
        PENALTIES[name].value(norm, 0.5), cumulative_trapezoid(slope, norm, initial=0), atol=1e-5
    )


@pytest.mark.parametrize("power", [0, 1, 2])
def test_two_arm_terms_are_those_of_li_et_al(power):
    rng = np.random.default_rng(0)
    chance, arm = rng.uniform(0.1, 0.9, 50), rng.integers(2, size=50)
    own, sign = np.where(arm, chance, 1 - chance), 2 * arm - 1
    weights, multipliers, _ = contrasts.method_terms(arm, np.column_stack([1 - chance, chance]), power)
    np.testing.assert_allclose(multipliers @ contrasts.coding(2)[1], [arm - chance, sign / 2, sign * own][power])
    np.testing.assert_allclose(weights, own**-power)
