"""Numbers that stand for a missing value are found, and real values are left alone."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from studies import ALL_ENTRY_POINTS, trial

import jaxtem
from jaxtem.study import covariates
from jaxtem.study.reading import read_study

X, Y, ARM, _ = trial()
N, RNG = len(Y), np.random.default_rng(0)
HOLES = RNG.random(N) < 0.1
pytestmark = pytest.mark.filterwarnings("error:.*treated as missing")


@pytest.mark.parametrize("entry", ALL_ENTRY_POINTS)
def test_a_coded_covariate_gives_the_fit_with_nan_there(entry):
    with pytest.warns(UserWarning, match=f"X holds -9999 in {HOLES.sum()} cells of column 'a'") as caught:
        result = ALL_ENTRY_POINTS[entry](X.assign(a=X.a.mask(HOLES, -9999)), Y, treatment=ARM)
    assert sum("treated as missing" in str(each.message) for each in caught) == 1
    np.testing.assert_array_equal(result, ALL_ENTRY_POINTS[entry](X.assign(a=X.a.mask(HOLES)), Y, treatment=ARM))


CODED = {
    "standardised": (X.a, -9),
    "age": (RNG.integers(18, 90, N), 999),
    "age up to 99": (RNG.integers(80, 100, N), 999),
    "skewed income": (RNG.lognormal(10, 1, N), -9),
    "yes or no": (RNG.integers(2, size=N), 9),
    "body mass": (RNG.normal(27, 5, N), 99.9),
    "several reasons": (RNG.integers(1, 6, N), RNG.choice([-9, -8, 97, 98, 99], N)),
}
REAL = {
    "zero costs": np.where(HOLES, 0, RNG.normal(5000, 100, N)),
    "99 among the old": np.where(HOLES, 99, RNG.integers(65, 93, N)),
    "oxygen saturation": RNG.integers(94, 100, N),
    "a scale up to 9": RNG.integers(10, size=N),
    "a change down to -9": RNG.integers(-9, 10, N),
    "one price": np.where(HOLES, 99, 0),
    "-1, 0 and 1": np.where(HOLES, -1, RNG.random(N) < 0.1),
    "mistyped once": np.r_[9999, X.a[1:]],
}


def read(table):
    return read_study(table, Y, ARM).covariates.read(np.arange(table.shape[1])).T


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("form", [np.asarray, np.float32, pd.DataFrame, sparse.csr_array])
def test_codes_are_missing_and_real_point_masses_stay(form, large, monkeypatch):
    if large:
        monkeypatch.setattr(covariates, "SMALL_TABLE", 100)
    given = np.column_stack([*(np.where(HOLES, code, x) for x, code in CODED.values()), *REAL.values()])
    table, expected = form(given.copy()), given.copy()
    expected[HOLES, : len(CODED)] = np.nan
    with pytest.warns(UserWarning, match=f"{HOLES.sum() * len(CODED)} cells"):
        np.testing.assert_allclose(read(table), expected, rtol=1e-6)
    np.testing.assert_allclose(table.toarray() if sparse.issparse(table) else table, given, rtol=1e-6)


@pytest.mark.parametrize("case", REAL)
def test_a_real_point_mass_in_the_outcome_stays(case):
    np.testing.assert_array_equal(read_study(X[["b"]], REAL[case], ARM).y, REAL[case])


def test_declaring_the_missing_value_turns_the_search_off():
    coded = X.assign(a=X.a.mask(HOLES, 999))
    for table in (coded, coded.to_numpy()):
        np.testing.assert_array_equal(read(jaxtem.Columns(table, missing=np.nan)), coded)


def test_new_rows_are_read_as_the_training_rows_were_by_a_saved_model_too(tmp_path):
    with pytest.warns(UserWarning, match="treated as missing"):
        jaxtem.ModifierSelector().fit(X.assign(a=X.a.mask(HOLES, -9)), Y, treatment=ARM).save(tmp_path / "model")
    model, row = jaxtem.load(tmp_path / "model"), X[:1]
    assert model.predict(row.assign(a=-9)) == model.predict(row.assign(a=np.nan)) != model.predict(row.assign(a=-10))
    with pytest.warns(UserWarning, match="-999 in 'b', far outside the values seen in fit"):
        assert model.predict(row.assign(b=-999)) == model.predict(row.assign(b=np.nan))
    assert model.predict(row.assign(b=9)) == model.predict(row.assign(b=10))


@pytest.mark.parametrize("estimator", [jaxtem.ModifierSelector, jaxtem.RobustCATE, jaxtem.OutcomeWeightedRule])
def test_a_declared_code_is_remembered_and_saved(estimator, tmp_path):
    dosage = np.int8(np.where(HOLES[:, None], -1, np.digitize(X[["a", "b"]], [-0.5, 0.5])))
    extra = pd.DataFrame({"sign": np.where(X.c > 0, 1, -1)})
    y = Y + 5 * ARM * (HOLES + extra["sign"].to_numpy())
    model = estimator().fit(jaxtem.Columns(dosage, missing=-1, extra=extra), y, treatment=ARM)
    model.save(tmp_path / "model")
    for each in (model, jaxtem.load(tmp_path / "model")):
        answer = getattr(each, "predict", each.recommend)
        expected = answer(np.column_stack([np.where(dosage < 0, np.nan, dosage), extra]))
        with warnings.catch_warnings(action="error"):
            np.testing.assert_array_equal(answer(np.column_stack([dosage, extra])), expected)
            np.testing.assert_array_equal(answer(jaxtem.Columns(dosage, extra=extra)), expected)
        assert not np.array_equal(answer(np.column_stack([dosage, extra.mask(extra < 0)])), expected)
