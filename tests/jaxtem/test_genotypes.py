from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed, to_bed

import jaxtem
from jaxtem.blocks import tiles
from jaxtem.blocks.candidates import Candidates
from jaxtem.kernels import basis
from jaxtem.recipes.evidence import screen_tiles
from jaxtem.recipes.nuisances import Recipe, fit_nuisances
from jaxtem.runtime import memory
from jaxtem.study.reading import read_study

PLAIN = {"main_effect": None, "assignment": "randomized", "loss": "squared"}
N, P = 301, 90


def study(arms=2):
    """Genotypes with gaps, among them a constant, a singleton, an empty column and one whose first row is rare."""
    rng = np.random.default_rng(0)
    calls, arm = np.float32(rng.binomial(2, rng.uniform(0.05, 0.95, P), (N, P))), rng.integers(arms, size=N)
    y = 2 * (arm == 1) * calls[:, 7] + calls[:, 8] + rng.normal(size=N)
    calls[rng.random((N, P)) < 0.02] = np.nan
    calls[:, :4] = 2, 0, np.nan, 2
    calls[5, 1], calls[:4, 3] = 1, 0
    return calls, y, arm


def write(folder, calls, names=None):
    names = [f"rs{k}" for k in range(P)] if names is None else names
    to_bed(folder / "study.bed", calls, properties={"sid": names, "bp_position": np.arange(P)})
    return folder / "study.bed"


@pytest.mark.parametrize(
    ("arms", "design"), [(2, {}), (3, {"strata": np.arange(N) % 5}), (2, {"groups": np.arange(N) // 3})]
)
def test_allele_counts_give_the_statistics_of_their_splines(arms, design, monkeypatch):
    calls, y, arm = study(arms)
    general = jaxtem.screen(calls + 0.5, y, treatment=arm, **design, **PLAIN)
    monkeypatch.setattr(basis, "quantiles", None)
    for X in calls, jaxtem.Columns(np.int8(np.nan_to_num(calls, nan=-1)), missing=-1):
        fast = jaxtem.screen(X, y, treatment=arm, **design, **PLAIN)
        # The sandwich of a level with one row, whose residual is near zero, may be lost to rounding in either form.
        assert np.isclose(np.log(fast["p_value"]), np.log(general["p_value"]), rtol=1e-3, atol=1e-3).sum() >= P - 1
    assert list(fast.query("selected").index) == [7] and (fast["p_value"][[0, 2]] == 1).all()


@pytest.mark.parametrize("count_a1", [True, False])
def test_a_bed_file_is_read_as_bed_reader_reads_it(tmp_path, count_a1):
    bed = open_bed(write(tmp_path, study()[0]), count_A1=count_a1)
    array, expected = jaxtem.Columns(bed).array, bed.read(dtype="int8")
    for rows in slice(None), np.array([300, 2, 7]), np.arange(N)[::-2]:
        for columns in slice(3, 40), np.array([80, 1, 9]):
            np.testing.assert_array_equal(array[rows, columns], expected[rows][:, columns])


def test_a_bed_file_gives_the_results_of_its_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(jaxtem.study.covariates, "SMALL_TABLE", 0)
    calls, y, arm = study()
    bed, clinical = open_bed(write(tmp_path, calls)), pd.DataFrame({"age": np.arange(N) % 50.0})
    frame, X = pd.DataFrame(calls).add_prefix("rs").join(clinical), jaxtem.Columns(bed, extra=clinical)
    pd.testing.assert_frame_equal(*(jaxtem.screen(each, y, treatment=arm) for each in (X, frame)), rtol=0.01, atol=0.01)
    model = jaxtem.ModifierSelector().fit(X, y, treatment=arm)
    assert model.selected_ == ["rs7"]
    np.testing.assert_array_equal(model.predict(bed), model.predict(frame))
    np.testing.assert_array_equal(model.predict(X[np.arange(9)]), model.predict(frame[:9]))
    assert (
        jaxtem.evaluate(jaxtem.ModifierSelector(), bed, y - 2 * arm * np.nanmean(calls[:, 7]), treatment=arm).gain > 0.2
    )


def test_variants_without_identifiers_are_named_by_position(tmp_path):
    calls, y, arm = study()
    bed = open_bed(write(tmp_path, calls, ["rs0", *["."] * (P - 1)]))
    assert list(jaxtem.screen(bed, y, treatment=arm, **PLAIN).index[:2]) == ["rs0", ".:0:1:A1:A2"]


def test_a_bed_file_that_was_cut_short_is_refused(tmp_path):
    calls, y, arm = study()
    file = write(tmp_path, calls)
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(ValueError, match=r"study\.bed is not the size .* cut short"):
        jaxtem.screen(open_bed(file), y, treatment=arm)


@pytest.mark.parametrize(("dtype", "step"), [(np.int8, 1), (np.int16, 7)])
def test_each_tile_goes_to_an_accelerator_once_in_its_stored_type(dtype, step, monkeypatch):
    calls, y, arm = study()
    expected, uploads = jaxtem.screen(calls, y, treatment=arm, **PLAIN)["p_value"], []
    monkeypatch.setattr("jaxtem.blocks.candidates.on_host", lambda size: False)
    monkeypatch.setattr(tiles, "memory", SimpleNamespace(on_cpu=lambda: False, aligned=memory.aligned))
    monkeypatch.setattr(tiles, "resident", lambda tile: uploads.append(tile) or jax.device_put(tile))
    read = read_study(jaxtem.Columns(np.nan_to_num(step * calls, nan=-1).astype(dtype), missing=-1), y, arm)
    candidates, task = Candidates(read.covariates, read.weights), fit_nuisances(read, Recipe(**PLAIN)).task()
    for _ in range(2):
        found = screen_tiles(candidates, task, np.zeros(0, int))
        np.testing.assert_allclose(found.log_p_values, np.log(expected), rtol=3e-3, atol=3e-3)
    assert [tile.itemsize for tile in uploads] == [np.dtype(dtype).itemsize]
