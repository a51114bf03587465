"""Text, labels and arrays as other programs and libraries hand them over."""

import functools

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import zarr
from sklearn.model_selection import GridSearchCV, KFold
from studies import ALL_ENTRY_POINTS, trial

import jaxtem
from jaxtem.study import covariates
from jaxtem.study.reading import read_study

X, Y, ARM, _ = trial()
N, EVENT = len(Y), Y > 1
SITE, NAMES = np.where(X.d > 0, "Zürich", "Bern"), np.array(["usual", "new"])[ARM]
every_entry = pytest.mark.parametrize("entry", ALL_ENTRY_POINTS)


def as_bytes(text):
    return np.char.encode(text).astype(object)


@every_entry
def test_yes_and_no_are_a_binary_outcome(entry):
    labelled = ALL_ENTRY_POINTS[entry](X, np.where(EVENT, "Yes", "No"), treatment=ARM)
    np.testing.assert_array_equal(labelled, ALL_ENTRY_POINTS[entry](X, EVENT, treatment=ARM))


@pytest.mark.parametrize("labels", [("No", "Yes"), ("FALSE", "TRUE"), ("0_no", "1_yes"), ("n", "y"), ("0", "1")])
@pytest.mark.parametrize("form", [np.asarray, list, as_bytes, pd.Categorical, pl.Series, lambda y: y.astype("T")])
def test_the_event_is_known_by_its_label_whatever_comes_first(labels, form):
    for event in (EVENT, ~EVENT):
        study = read_study(X, form(np.array(labels)[1 * event]), ARM)
        np.testing.assert_array_equal(study.y, event)
        assert study.outcome.event == labels[1]


def test_summaries_name_the_event(tmp_path):
    y = np.where(EVENT, "1_yes", "0_no")
    jaxtem.ModifierSelector().fit(X, y, treatment=ARM).save(tmp_path / "model")
    for result in (jaxtem.load(tmp_path / "model"), jaxtem.evaluate(jaxtem.ModifierSelector(), X, y, treatment=ARM)):
        assert "event is '1_yes'" in result.summary()


@functools.cache
def with_text(entry):
    return ALL_ENTRY_POINTS[entry](X.assign(site=SITE), Y, treatment=NAMES, reference="usual")


TEXT_FORMS = {
    "bytes": lambda: (X.assign(site=as_bytes(SITE)), pd.Series(as_bytes(NAMES)), b"usual"),
    "StringDType": lambda: (X.assign(site=SITE.astype("T")), NAMES.astype("T"), "usual"),
    "patterns": lambda: (
        pl.DataFrame(dict(zip(["^u$", "*", "c", "d", "e", "^s.*$"], [*X.to_numpy().T, SITE], strict=True))),
        NAMES,
        "usual",
    ),
}


@every_entry
@pytest.mark.parametrize("form", TEXT_FORMS)
def test_every_kind_of_text_gives_the_same_result(entry, form):
    table, arm, reference = TEXT_FORMS[form]()
    np.testing.assert_array_equal(
        ALL_ENTRY_POINTS[entry](table, Y, treatment=arm, reference=reference), with_text(entry)
    )


@pytest.mark.parametrize("form", [as_bytes, np.char.encode, lambda text: text.astype("T")])
def test_a_model_of_any_text_is_saved_and_reads_plain_text(form, tmp_path):
    table, y = np.column_stack([SITE, np.where(X.a > 0, "high", "low")]), Y - 4 * ARM * (X.d > 0)
    blocks = form(np.array(list("pqrs"))[np.arange(N) % 4])
    known = dict(zip(form(np.array(["usual", "new"])), [0.5, 0.5], strict=True))
    model = jaxtem.ModifierSelector(reference="usual")
    model.fit(form(table), y, treatment=form(NAMES), strata=blocks, propensity=known).save(tmp_path / "model")
    loaded = jaxtem.load(tmp_path / "model")
    assert loaded.selected_ == [0, 1] and set(loaded.recommend(table)) == {"usual", "new"}
    np.testing.assert_array_equal(loaded.predict(table), model.predict(form(table)))


@pytest.fixture(params=["h5py", "zarr"])
def stored(request, tmp_path):
    if request.param == "zarr":
        yield zarr.create_array(tmp_path / "X", data=X.to_numpy())
    else:
        with h5py.File(tmp_path / "X", "w") as file:
            yield file.create_dataset("X", data=X.to_numpy())


@functools.cache
def in_memory(entry):
    return ALL_ENTRY_POINTS[entry](X.to_numpy(), Y, treatment=ARM)


@every_entry
def test_a_small_array_on_disk_gives_the_same_result(entry, stored):
    np.testing.assert_array_equal(ALL_ENTRY_POINTS[entry](stored, Y, treatment=ARM), in_memory(entry))


def test_a_large_array_on_disk_is_read_in_any_order(stored, monkeypatch):
    monkeypatch.setattr(covariates, "SMALL_TABLE", 100)
    rows, columns = np.array([9, 2, 2, 7]), np.array([3, 0, 4])
    table = read_study(stored, Y, ARM).covariates
    assert table.parts[0].data is stored
    np.testing.assert_array_equal(table.take(rows).read(columns).T, X.to_numpy()[np.ix_(rows, columns)])
    np.testing.assert_array_equal(jaxtem.Columns(stored)[rows].array, X.to_numpy()[rows])


@pytest.mark.parametrize("indexed", [False, True])
def test_a_search_splits_a_mapping_of_propensities_with_the_rows(indexed):
    chance, index, folds = np.where(X.d > 0, 0.4, 0.6), np.arange(N)[::-1], KFold(2, shuffle=True, random_state=0)
    table, given = (X.set_axis(index), pd.Series(chance, index)) if indexed else (X.to_numpy(), chance)
    model = jaxtem.ModifierSelector()
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {}, cv=folds)
        search.fit(table, Y, treatment=NAMES, propensity={"new": given, "usual": 1 - given})

    def keywords(rows):
        known = {"new": chance[rows], "usual": 1 - chance[rows]}
        return {"X": X.iloc[rows], "y": Y[rows], "treatment": NAMES[rows], "propensity": known}

    train, test = next(folds.split(X))
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(
        model.fit(**keywords(train)).score(**keywords(test))
    )


def test_a_covariate_of_the_cluster_or_a_repeated_row_does_not_count_as_deciding_the_arm():
    cluster = np.arange(N) % 20
    table = X.assign(site=cluster, beds=np.random.default_rng(0).permutation(200)[cluster])
    assert read_study(table, Y, cluster % 2, groups=cluster).covariates.shape == (N, 7)
    twice = np.arange(2 * N) % N
    assert read_study((1e6 * X).round().to_numpy()[twice], Y[twice], ARM[twice]).covariates.shape == (2 * N, 5)
