import dataclasses
import io
import json
import pickle
import tracemalloc
import zipfile
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from stored_models import FOLDER, MODELS, answers, data, fitted

import jaxtem
from jaxtem.storage import archive as storage
from jaxtem.storage import schema
from jaxtem.study import arms


def test_every_loaded_model_gives_identical_answers_in_a_fresh_process(tmp_path, python):
    models = {name: fitted(name) for name in MODELS}
    for name, model in models.items():
        model.save(tmp_path / name)
    script = (
        "import jaxtem, numpy; from stored_models import MODELS, answers;"
        "numpy.savez('answers', **{name: answers(jaxtem.load(name)) for name in MODELS})"
    )
    assert python("-c", script).wait(300) == 0
    for name, loaded in np.load(tmp_path / "answers.npz").items():
        np.testing.assert_array_equal(loaded, answers(models[name]))


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*/*.jaxtem")), ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_every_released_format_still_loads_whole(file):
    model = jaxtem.load(file)
    np.testing.assert_allclose(answers(model), np.load(file.parent / "answers.npz")[file.stem], atol=1e-4)
    assert not hasattr(model, "summary") or "400 rows" in model.summary()


def test_the_current_format_has_a_fixture_of_each_kind():
    assert {file.stem for file in (FOLDER / f"v{storage.VERSION}").glob("*.jaxtem")} == set(MODELS)


@pytest.mark.parametrize("name", ["selector", "auto", "boosting", "network"])
def test_a_file_holds_the_results_and_no_row(name, tmp_path):
    model, (X, y, arm) = fitted(name), data()
    model.save(tmp_path / "model")
    loaded = jaxtem.load(tmp_path / "model")
    assert str(loaded.summary()) == str(model.summary()) and repr(loaded) == repr(model)
    pd.testing.assert_series_equal(loaded.importances_, model.importances_)
    assert not hasattr(loaded, "propensity_")
    with pytest.raises(ValueError, match="training rows"):
        loaded.average_effects(by="site")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        arrays = [np.load(io.BytesIO(archive.read(each))) for each in archive.namelist() if each.endswith(".npy")]
    assert not any(len(X) in array.shape for array in arrays)
    # A covariate's range, overall or within an arm, is all that a file may show of its values.
    ranges = X.a.groupby(arm).agg(["min", "max"])
    assert not np.isin(np.setdiff1d(np.r_[X.a, y], ranges), np.concatenate([array.ravel() for array in arrays])).any()
    loaded.save(tmp_path / "again")
    np.testing.assert_array_equal(answers(jaxtem.load(tmp_path / "again")), answers(model))


def rewritten(source, **changes):
    target = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(source)) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(
                name, json.dumps(json.loads(old.read(name)) | changes) if name == "model.json" else old.read(name)
            )
    return target.getvalue()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: good[: len(good) // 2], "is damaged"),
        (lambda good: b"", "is damaged"),
        (lambda good: good[:300] + bytes(50) + good[350:], "is damaged"),
        (lambda good: rewritten(good, estimator="Popen"), "is damaged"),
        (lambda good: rewritten(good, version=99), "newer jaxtem"),
        (lambda good: rewritten(good, format="other"), "not a jaxtem model"),
        (lambda good: pickle.dumps({}), "not a jaxtem model"),
    ],
)
def test_a_bad_file_is_called_damaged_foreign_or_newer(spoil, message, tmp_path):
    (tmp_path / "bad").write_bytes(spoil((FOLDER / "v1" / "selector.jaxtem").read_bytes()))
    with pytest.raises(ValueError, match=message):
        jaxtem.load(tmp_path / "bad")


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    model = fitted("selector")
    (tmp_path / "model").write_bytes(b"old")

    def full_disk(*_, **__):
        raise OSError("no space")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="no space"):
        model.save(tmp_path / "model")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_foreign_learner_is_pointed_to_joblib(tmp_path):
    X, y, arm = data()
    with pytest.raises(TypeError, match=r"learner=Ridge.*joblib"):
        jaxtem.RobustCATE(learner=Ridge()).fit(X, y, treatment=arm).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


SELECTOR = FOLDER / "v1" / "selector.jaxtem"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("file", sorted(FOLDER.glob("v1/*.jaxtem")), ids=lambda file: file.stem)
def test_a_migrated_model_saves_in_the_current_format_and_names_no_class(file, tmp_path):
    model = jaxtem.load(file)
    model.save(tmp_path / "model")
    text = members(tmp_path / "model")["model.json"].decode()
    assert json.loads(text)["version"] == storage.VERSION
    assert not [record.name for record in schema.RECORDS if f'"{record.kind.__name__}"' in text]
    np.testing.assert_array_equal(answers(jaxtem.load(tmp_path / "model")), answers(model))


def test_renaming_a_class_and_a_field_changes_no_file(tmp_path, monkeypatch):
    class Treatments(NamedTuple):
        names: list
        reference: int | None

    jaxtem.load(SELECTOR).save(tmp_path / "before")
    monkeypatch.setattr(arms, "Treatments", Treatments, raising=False)
    moved = {"location": "study.arms:Treatments", "renamed": {"labels": "names"}}
    monkeypatch.setattr(schema, "RECORDS", [r._replace(**moved) if r.name == "arms" else r for r in schema.RECORDS])
    for file in (SELECTOR, tmp_path / "before"):
        model = jaxtem.load(file)
        assert type(model._frame.arms) is Treatments and model._frame.arms.names == ["new", "usual"]
    storage.write(tmp_path / "after", type(model), model.get_params(), {"frame": model._frame})
    before, after = (json.loads(members(tmp_path / name)["model.json"]) for name in ("before", "after"))
    assert after["parts"]["frame"] == before["parts"]["frame"]


def test_the_schema_describes_fields_that_exist():
    assert len({record.name for record in schema.RECORDS}) == len(schema.RECORDS)
    for record in filter(lambda record: record.shapes, schema.RECORDS):
        fields = getattr(record.kind, "_fields", None) or [field.name for field in dataclasses.fields(record.kind)]
        assert {record.renamed.get(name, name) for name in record.axes} <= set(fields), record.name


def with_array(source, target, number, shape, written=None):
    """A copy of a file in which one array has this shape, and ``written`` bytes of zeros."""
    size = 8 * int(np.prod(shape)) if written is None else written
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members(source).items():
            with archive.open(name, "w") as member:
                if name == f"{number}.npy":
                    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(member, header)
                member.write(bytes(size) if name == f"{number}.npy" else content)


@pytest.mark.parametrize("migrated", [False, True])
@pytest.mark.parametrize(
    ("shape", "written", "limit", "message"),
    [
        ((2**22, 1), None, 2**24, r"too large.* in 6\.npy, and the limit is 16,777,216.*max_bytes"),
        ((2**22, 1), None, 2**30, r"shapes disagree: .* is \(4194304, 1\), not \(\d+, 1\)"),
        ((2**40, 1), 80, 2**30, r"6\.npy claims the shape \(1099511627776, 1\)"),
        ((3,), None, 2**30, "shapes disagree"),
    ],
)
def test_a_large_or_misshapen_array_is_refused_before_it_is_read(migrated, shape, written, limit, message, tmp_path):
    jaxtem.load(SELECTOR).save(tmp_path / "good")
    with_array(tmp_path / "good" if migrated else SELECTOR, tmp_path / "bad", 6, shape, written)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            jaxtem.load(tmp_path / "bad", max_bytes=limit)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("where", ["absent/model.jaxtem", "file/model.jaxtem", "folder"])
def test_a_path_that_cannot_be_written_is_named_as_the_user_gave_it(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match=f"Cannot save the model .*: '{where}'$") as caught:
        jaxtem.load(SELECTOR).save(where)
    assert isinstance(caught.value, ValueError)
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["file", "folder"]
