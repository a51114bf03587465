"""Predictions by table look-up are the fitted function's own values."""

import numpy as np
import pandas as pd
import pytest

import jaxtem


def awkward(rng, n, padding):
    """Ties, gaps, a flag, a constant, a long tail, a factor and a numbered site, and then plain columns."""
    x = rng.normal(size=(n, 4 + padding))
    columns = [
        x[:, 0].clip(min=0),
        np.where(x[:, 1] > 1, np.nan, x[:, 2]),
        x[:, 3] > 0,
        np.ones(n),
        np.exp(3 * x[:, 1]),
    ]
    X = pd.DataFrame(np.column_stack([*columns, rng.integers(9, size=n), x[:, 4:]])).add_prefix("x")
    return X.assign(town=rng.choice(list("pqrs"), n))


@pytest.mark.parametrize(("padding", "arms", "binary"), [(0, 2, False), (12, 3, False), (12, 2, True)])
def test_a_look_up_gives_the_product_with_all_the_columns(padding, arms, binary):
    rng = np.random.default_rng(0)
    X, arm = awkward(rng, 500, padding), rng.integers(arms, size=500)
    effect = X.x0 * X.x1.fillna(2) + X.x2 + np.log(X.x4).abs() / 3 + X.x5 % 3 + (X.town == "p")
    y = effect * (1 + arm) + rng.normal(size=500)
    model = jaxtem.RobustCATE().fit(X, y > y.median() if binary else y, treatment=arm)
    values = model._read(X)[0]
    beyond = values * np.where(X.columns == "town", 1, rng.normal(scale=3, size=values.shape))
    rows = np.vstack([values, beyond, np.where(rng.random(values.shape) < 0.3, np.nan, values)])
    fitted = model._result.model
    for surface, read in [(fitted.guide.arms, rows), (fitted.direct, fitted.parts(rows)[0])]:
        expected = surface.over(read, surface.function.at)
        np.testing.assert_allclose(surface.predict(read), expected, atol=1e-5 * abs(expected).max())
        np.testing.assert_array_equal([surface.predict(row[None])[0] for row in read[:40]], surface.predict(read)[:40])
