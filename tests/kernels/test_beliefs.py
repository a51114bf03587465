"""The averaged learner's evidence and shrinkage, against the normal model written out in full."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from jaxtem.kernels import beliefs, corners


@pytest.fixture
def term():
    """Sixty rows, a term of four columns with two shapes, one of them of rank two, and noise of variance 0.5."""
    rng = np.random.default_rng(0)
    columns, roots = rng.normal(size=(60, 4)), rng.normal(size=(2, 4, 4)) * [[[1, 1, 1, 1]], [[1, 1, 0, 0]]]
    y = columns @ [0.4, 0, -0.2, 0] + 0.7 * rng.normal(size=60)
    spectrum = beliefs.spectrum(
        np.float32(columns.T @ columns)[None, None], [np.float32(roots)[None]], (1,), np.zeros((1, 1))
    )
    kernels = [columns @ root @ root.T @ columns.T for root in roots]
    return y, columns, spectrum, [kernel / np.trace(kernel) for kernel in kernels]


def test_the_evidence_is_the_ratio_of_marginal_likelihoods(term):
    y, columns, spectrum, kernels = term
    turned = spectrum.to_axes(np.float32(y @ columns)[None, None, None])
    ours = beliefs.evidence(spectrum, turned, np.full((1, 1), 0.5), (1,))[0, 0, 0]
    absent = multivariate_normal(cov=0.5 * np.eye(60)).logpdf(y)
    for shape, scale in np.ndindex(2, len(beliefs.SCALES)):
        present = multivariate_normal(cov=0.5 * (np.eye(60) + beliefs.SCALES[scale] * kernels[shape])).logpdf(y)
        assert ours[shape, scale] == pytest.approx(present - absent, abs=2e-3)


@pytest.mark.parametrize(("shape", "scale"), [(0, 0), (0, 3), (1, 2), (1, 14)])
def test_the_shrinkage_and_its_degrees_of_freedom_are_a_ridge_regressions(term, shape, scale):
    y, columns, spectrum, kernels = term
    belief = np.zeros((1, 1, 1, 2, len(beliefs.SCALES)), np.float32)
    belief[..., shape, scale] = 1
    gains, prior = beliefs.mean_gains(spectrum, belief), beliefs.SCALES[scale] * kernels[shape]
    coef = spectrum.from_axes(gains * spectrum.to_axes(np.float32(y @ columns)[None, None, None]))
    hat = np.linalg.solve(np.eye(60) + prior, prior)
    np.testing.assert_allclose(columns @ coef.ravel(), hat @ y, atol=1e-4)
    assert (gains * spectrum.values).sum() == pytest.approx(np.trace(hat), rel=1e-3)


def test_the_search_for_corners_finds_the_covariates_and_their_thresholds():
    rng = np.random.default_rng(0)
    x = np.float32(rng.uniform(size=(6, 3000)))
    steps = x[[1, 4]] > [[0.3], [0.58]]
    residual = 4 * (steps - steps.mean(axis=1, keepdims=True)).prod(axis=0) + rng.normal(size=3000)
    knots, ones = np.tile(np.linspace(0, 1, 25, dtype=np.float32), (6, 1)), np.ones(3000, np.float32)
    found, evidence = corners.search(x, knots, ones, corners.Scores(np.float32(residual)[None], ones[None]), 2, False)
    assert found.covariates[0, :2].tolist() == [1, 4]
    np.testing.assert_allclose(found.middle[0, :2], [0.3, 0.58], atol=0.01)
    # The interaction has a chi-square of about 2,450, and the second corner only noise.
    assert evidence[0] == pytest.approx(3000 * 16 * 0.21 * 0.2436 / 2, rel=0.1) and evidence[1] < 20
