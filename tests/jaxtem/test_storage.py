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
from jaxtem.recipes.balancing import TARGETS
from jaxtem.storage import archive as storage
from jaxtem.storage import schema
from jaxtem.study import arms

ROWS, PAIR = data()[0][:20], {"arm": "new", "versus": "usual"}
# What a loaded model of format 1 could report, by the method or attribute that says whether a kind of model has it.
RELEASED_REPORTS = {
    "recommend": lambda model: model.recommend(ROWS),
    "get_params": repr,
    "feature_names_in_": lambda model: model.feature_names_in_,
    "summary": lambda model: str(model.summary()),
    "predict_interval": lambda model: model.predict_interval(ROWS, **PAIR),
    "average_effects": lambda model: model.average_effects(versus="new", level=0.8),
    "importances_": lambda model: model.importances_,
    "loss_": lambda model: model.loss_,
    "result_": lambda model: model.result_.marginal("a", ROWS, **PAIR)[0],
    "selected_": lambda model: model.selected_,
    "heterogeneity_pvalue_": lambda model: model.heterogeneity_pvalue_,
    "path_": lambda model: model.path_,
    "components": lambda model: pd.concat(
        [model.components(ROWS, **PAIR), *model.result_.arm_curves("a", ROWS).values()]
    ),
}
REPORTS = RELEASED_REPORTS | {
    "predict": lambda model: model.recommend(ROWS, cost={"new": 0.1, "usual": 0}),
    "predict_outcome": lambda model: model.predict_outcome(ROWS, "new"),
    "balance": lambda model: pd.concat([f(target=t) for f in (model.balance, model.average_effects) for t in TARGETS]),
    "sensitivity": lambda model: pd.concat([model.sensitivity(), model.sensitivity(versus="new", strength=0.1)]),
    "leaves_": lambda model: model.leaves_,
    "tree_": lambda model: repr(model.tree_),
}


def reports(model, wanted):
    has = {*dir(type(model)), *vars(model)}
    return {name: report(model) for name, report in wanted.items() if name in has}


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_gives_every_report_that_needs_no_row(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path / "model")
    expected, found = reports(model, REPORTS), reports(jaxtem.load(tmp_path / "model"), REPORTS)
    assert list(found) == list(expected)
    for report, value in expected.items():
        same = pd.testing.assert_frame_equal if isinstance(value, pd.DataFrame) else np.testing.assert_array_equal
        same(found[report], value)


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
    assert "400 rows" in reports(model, RELEASED_REPORTS).get("summary", "400 rows")


def test_the_current_format_has_a_fixture_of_each_kind():
    assert {file.stem for file in (FOLDER / f"v{storage.VERSION}").glob("*.jaxtem")} == set(MODELS)


@pytest.mark.parametrize("name", ["selector", "auto", "boosting", "network"])
def test_a_file_holds_the_results_and_no_row(name, tmp_path):
    model, (X, y, arm) = fitted(name), data()
    model.save(tmp_path / "model")
    loaded = jaxtem.load(tmp_path / "model")
    assert not hasattr(loaded, "propensity_")
    with pytest.raises(ValueError, match="training rows"):
        loaded.average_effects(by="site")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        arrays = [np.load(io.BytesIO(archive.read(each))) for each in archive.namelist() if each.endswith(".npy")]
    assert not any(len(X) in array.shape for array in arrays)
    # A variable's range, overall or within an arm, is all that a file may show of its values.
    ranges = pd.concat([each.groupby(arm).agg(["min", "max"]) for each in (X.a, y)])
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
