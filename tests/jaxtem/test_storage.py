import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from stored_models import FOLDER, MODELS, answers, data, fitted

import jaxtem
from jaxtem.storage import archive as storage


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
    assert models["auto"]._result.model.trees is not None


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
