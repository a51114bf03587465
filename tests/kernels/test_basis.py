import jax
import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.stats import rankdata

from jaxtem.kernels import basis


@pytest.mark.parametrize("df", [3, 4, 5, 8])
def test_splines_span_the_cubic_b_splines(df):
    unit = np.linspace(0, 1, 200)
    reference = BSpline.design_matrix(unit, np.r_[[0] * 3, np.linspace(0, 1, df - 1), [1] * 3], 3).toarray()
    ours = np.column_stack([np.ones(200), basis.spline_columns(unit[None], df, False)[0].T])
    assert ours.shape == reference.shape
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, reference)[0], reference, atol=1e-9)


def test_unit_values_follow_the_ranks_of_a_skewed_covariate():
    x = np.random.default_rng(0).lognormal(size=(1, 2000)).astype(np.float32)
    unit = basis.unit_scale(x, basis.quantiles(x, levels=basis.RANK_LEVELS)[0], levels=basis.RANK_LEVELS)
    assert abs(unit[0] - rankdata(x[0]) / 2000).max() < 0.03


@pytest.mark.parametrize("run", [lambda function: function, jax.jit], ids=["numpy", "jit"])
def test_blocks_are_orthonormal_with_their_true_ranks(run):
    rng, n = np.random.default_rng(0), 500
    columns = [np.ones(n), np.full(n, np.nan), rng.random(n) < 0.01, rng.binomial(2, 0.3, n), rng.normal(size=n)]
    tile = np.array([*columns, np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n))], np.float32)
    weights, multipliers = np.float32(rng.dirichlet(np.ones(n))), np.float32(rng.normal(size=(2, n)))

    def build(tile):
        knots, _ = basis.quantiles(tile, levels=basis.RANK_LEVELS)
        unit = basis.unit_scale(tile, knots, levels=basis.RANK_LEVELS)
        return basis.orthonormal_blocks(basis.Expansion(4, True, 0)(unit, weights), multipliers, weights)

    blocks, _, rank = map(np.asarray, run(build)(tile))
    assert rank.tolist() == [0, 0, 2, 4, 8, 10]
    gram = (blocks * weights) @ blocks.swapaxes(1, 2)
    np.testing.assert_allclose(gram, np.eye(10) * blocks.any(axis=2)[:, None], atol=1e-3)
