"""Data as users hold it gives the answer of its clean form, through every entry point."""

import functools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from studies import ENTRY_POINTS, trial

import jaxtem

X, Y, ARM, _ = trial()
every_entry = pytest.mark.parametrize("entry", ENTRY_POINTS)


@functools.cache
def clean(entry):
    return ENTRY_POINTS[entry](X, Y, treatment=ARM)


def assert_same(entry, result, expected):
    if entry == "rule":
        assert np.mean(result != expected) <= 0.01
    else:
        np.testing.assert_allclose(result, expected, atol=2e-3 * np.abs(expected).max())


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "fortran": lambda: (np.asfortranarray(X), Y, ARM),
    "float32 read-only": lambda: (read_only(np.float32(X)), read_only(Y), read_only(ARM)),
    "lists": lambda: (X.to_numpy().tolist(), Y.tolist(), ARM.tolist()),
    "jax": lambda: (jnp.asarray(X), jnp.asarray(Y), jnp.asarray(ARM)),
    "sparse": lambda: (sparse.csr_matrix(X), Y, ARM),
    "nullable": lambda: (X.convert_dtypes(), pd.Series(Y, dtype="Float64"), pd.Series(ARM, dtype="Int64")),
    "arrow": lambda: (X.convert_dtypes(dtype_backend="pyarrow"), Y, pd.Series(ARM, dtype="int8[pyarrow]")),
    "objects": lambda: (X.astype(object), Y.astype(object), ARM),
    "polars": lambda: (pl.from_pandas(X), pl.Series(Y), pl.Series(ARM)),
    "columns": lambda: (jaxtem.Columns(X.to_numpy()[:, :3], names=list("abc"), extra=X[["d", "e"]]), Y, ARM),
    "column y, arms 1 and 2": lambda: (X, Y[:, None], ARM + 1),
    "boolean arms": lambda: (X, Y, ARM == 1),
    "shifted": lambda: (X + 1e9, Y + 1e9, 2 * ARM - 1),
    "scaled covariates": lambda: (X * [1e-8, 1e8, 1e-8, 1e8, 1], Y, ARM),
    "reordered columns": lambda: (X[list("dbeca")], Y, ARM),
}


@every_entry
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(entry, form):
    covariates, y, arm = FORMS[form]()
    assert_same(entry, ENTRY_POINTS[entry](covariates, y, treatment=arm), clean(entry))


@every_entry
def test_text_and_category_arms_give_the_same_result(entry):
    labels = pd.Categorical(np.array(["usual", "new"])[ARM], ["unused", "new", "usual"])
    assert_same(entry, ENTRY_POINTS[entry](X, Y, treatment=labels, reference="usual"), clean(entry))


@every_entry
@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_results_scale_with_the_outcome(entry, factor):
    result = ENTRY_POINTS[entry](X, Y * factor, treatment=ARM)
    assert_same(entry, result if entry in ("screen", "rule") else result / factor, clean(entry))


@every_entry
def test_a_memory_mapped_file_gives_the_same_result(entry, tmp_path):
    np.save(tmp_path / "X.npy", X)
    assert_same(entry, ENTRY_POINTS[entry](np.load(tmp_path / "X.npy", mmap_mode="r"), Y, treatment=ARM), clean(entry))


@every_entry
def test_one_mistyped_outcome_is_named_and_moves_only_the_values_that_use_it_as_given(entry):
    with pytest.warns(UserWarning, match="far from all its other values in row 17: 9999"):
        result = ENTRY_POINTS[entry](X, np.where(np.arange(len(Y)) == 17, 9999, Y), treatment=ARM)
    moved = np.linalg.norm(result - clean(entry)) / np.linalg.norm(clean(entry))
    assert moved > 1 if entry == "evaluate" else moved < (0.3 if entry == "rule" else 0.12)


@every_entry
def test_awkward_columns_give_finite_results_and_leave_the_input_alone(entry):
    rng = np.random.default_rng(0)
    awkward = X.assign(
        constant=3.0,
        empty=np.nan,
        twin=X.a,
        ties=X.d.clip(lower=1.5),
        three=rng.integers(3, size=len(X)),
        flag=rng.random(len(X)) < 0.5,
        rare=["seldom"] + ["often"] * (len(X) - 1),
        holes=X.e.where(X.d > 0),
        wild=np.r_[1e12, X.e[1:]],
    )
    before, y = awkward.copy(), Y.copy()
    assert np.isfinite(ENTRY_POINTS[entry](awkward, y, treatment=ARM)).all()
    pd.testing.assert_frame_equal(awkward, before)
    np.testing.assert_array_equal(y, Y)


@every_entry
def test_ten_rows_an_arm_and_more_columns_than_rows_are_enough(entry):
    rng = np.random.default_rng(0)
    assert np.isfinite(
        ENTRY_POINTS[entry](rng.normal(size=(20, 50)), rng.normal(size=20), treatment=np.arange(20) % 2)
    ).all()


def test_a_factor_is_one_group_whatever_holds_it():
    rng = np.random.default_rng(0)
    site = rng.choice(list("pqrstuvwxyzo"), len(X))
    y = Y + 4 * ARM * np.isin(site, ["p", "q", "r"])
    padded = np.where(rng.random(len(X)) < 0.3, np.char.add(site, " "), site)
    frames = [
        X.assign(site=site),
        X.assign(site=pd.Categorical(site)),
        X.assign(site=padded),
        pl.from_pandas(X).with_columns(site=site),
    ]
    models = [jaxtem.ModifierSelector().fit(frame, y, treatment=ARM) for frame in frames]
    for model in models:
        assert model.selected_ == ["a", "b", "site"]
        np.testing.assert_allclose(model.predict(frames[0]), models[0].predict(frames[0]), atol=1e-6)


def test_missingness_joins_its_covariate_and_the_summary_says_so():
    missing = np.random.default_rng(0).random(len(X)) < 0.3
    holes = X.assign(d=X.d.mask(missing), constant=1.0)
    model = jaxtem.ModifierSelector().fit(holes, Y + 4 * ARM * missing, treatment=ARM)
    shares = model.components(holes)["d"]
    assert model.selected_ == ["a", "b", "d"]
    assert shares[missing].mean() - shares[~missing].mean() == pytest.approx(4, abs=0.6)
    assert "through being missing" in model.summary()


def test_a_missing_code_in_int8_equals_nan():
    rng = np.random.default_rng(0)
    genotypes = np.int8(np.where(rng.random((len(X), 8)) < 0.05, -1, rng.binomial(2, 0.3, (len(X), 8))))
    coded = jaxtem.screen(jaxtem.Columns(genotypes, missing=-1), Y, treatment=ARM)
    pd.testing.assert_frame_equal(
        coded, jaxtem.screen(np.where(genotypes < 0, np.nan, genotypes), Y, treatment=ARM), rtol=1e-4
    )


@pytest.mark.parametrize("estimator", [jaxtem.ModifierSelector, jaxtem.RobustCATE])
def test_predict_matches_columns_by_name_and_is_bounded_and_row_wise(estimator):
    model = estimator().fit(X, Y, treatment=ARM)
    effects = model.predict(X)
    np.testing.assert_array_equal(model.predict(X.iloc[:, ::-1].assign(when=pd.Timestamp(0))), effects)
    np.testing.assert_array_equal(model.predict(X.to_numpy()), effects)
    assert model.predict(X.iloc[[7]])[0] == effects[7]
    assert model.predict(X.iloc[:0]).shape == (0,)
    assert abs(model.predict(X * 1e6)).max() < 3 * abs(effects).max()
    assert np.isfinite(model.predict(X * np.nan)).all()


def test_a_frame_with_numbered_columns_is_matched_by_number():
    numbered = pd.DataFrame(X.to_numpy())
    model = jaxtem.ModifierSelector().fit(numbered, Y, treatment=ARM)
    np.testing.assert_array_equal(model.predict(numbered.iloc[:, ::-1]), model.predict(numbered))


def test_a_new_level_is_warned_about_and_counts_as_the_average():
    site = np.where(X.d > 0, "north", "south")
    model = jaxtem.ModifierSelector(keep=["site"]).fit(X.assign(site=site), Y + 3 * ARM * (X.d > 0), treatment=ARM)
    with pytest.warns(UserWarning, match="'site'.*'west'"):
        assert (model.components(X.assign(site="west"))["site"] == 0).all()


@pytest.mark.parametrize("estimator", [jaxtem.ModifierSelector, jaxtem.RobustCATE, jaxtem.OutcomeWeightedRule])
def test_one_person_may_be_a_series_a_dict_or_a_record(estimator):
    frame = X.assign(site=np.where(X.d > 0, "north", "south"), e=X.e.where(X.d > 0))
    model = estimator().fit(frame, Y + 3 * ARM * (X.d > 0), treatment=ARM)
    answer = getattr(model, "predict", model.recommend)
    expected = answer(frame[:6])
    np.testing.assert_array_equal(answer(frame[:6].to_dict("records")), expected)
    for row in range(6):
        assert answer(frame.iloc[row]) == answer(frame.iloc[row].to_dict()) == expected[row]


@every_entry
@pytest.mark.parametrize("library", [pd, pl])
def test_several_columns_of_strata_are_crossed(entry, library):
    site, sex = np.arange(len(X)) % 3, np.where(X.d > 0, "f", "m")
    y = Y + site * (sex == "f")
    crossed = ENTRY_POINTS[entry](X, y, treatment=ARM, strata=library.DataFrame({"site": site, "sex": sex}))
    np.testing.assert_array_equal(crossed, ENTRY_POINTS[entry](X, y, treatment=ARM, strata=2 * site + (sex == "f")))


def test_several_columns_of_subgroups_are_crossed():
    frame = X.assign(old=X.a > 0, sex=np.where(X.d > 0, "f", "m"))
    model = jaxtem.ModifierSelector().fit(frame, Y, treatment=ARM)
    expected = model.average_effects(by=frame.old.astype(str) + frame.sex)
    for by in (["old", "sex"], frame[["old", "sex"]], pl.from_pandas(frame[["old", "sex"]])):
        result = model.average_effects(by=by)
        assert result.index.names == ["old", "sex", "arm"]
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("by", ["site", ["site", "old"]])
def test_a_missing_value_is_a_subgroup(by):
    frame = X.assign(old=X.a > 0, site=pd.Series(np.where(X.d > 0, "north", "south")).where(X.e > -0.5))
    model = jaxtem.ModifierSelector().fit(frame, Y, treatment=ARM)
    result = model.average_effects(by=by)
    np.testing.assert_array_equal(result, model.average_effects(by=frame.fillna({"site": "unknown"})[by]))
    assert pd.isna(result.index[-1][0])
