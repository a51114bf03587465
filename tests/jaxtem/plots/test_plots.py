import functools
import io

import numpy as np
import pytest
from matplotlib import pyplot
from studies import trial

import jaxtem
from jaxtem import plots

NAME = r"$\bad{x$ <b>"
X, Y, ARM, _ = trial()
X = X.assign(b=X.b.mask(X.e > 1.5), site=np.where(X.d > 0, NAME, "_south")).rename(columns={"a": NAME})
STUDY = {"X": X, "y": Y, "treatment": np.array(["_usual", NAME])[ARM]}


@functools.cache
def model(selection="calibrated"):
    return jaxtem.ModifierSelector(selection=selection, keep="site", reference="_usual").fit(**STUDY)


@functools.cache
def evaluation():
    return jaxtem.evaluate(model(), **STUDY)


def sizes():
    table = X.rename(columns={NAME: "a"})
    designs = {n: jaxtem.designs.planted(table, n, lambda rows: rows.a) for n in (60, 400)}
    return jaxtem.simulate(designs, {NAME: jaxtem.ModifierSelector()}, replicates=2)


FIGURES = {
    "curve": lambda ax: plots.curve(model(), NAME, ax=ax),
    "curve of a factor": lambda ax: plots.curve(model("cv"), "site", ax=ax),
    "path": lambda ax: plots.path(model(), ax=ax),
    "cross-validation": lambda ax: plots.cross_validation(model("cv"), ax=ax),
    "index": lambda ax: plots.index(model(), ax=ax),
    "importances": lambda ax: plots.importances(model(), ax=ax),
    "marginal": lambda ax: plots.marginal(jaxtem.RobustCATE(learner="boosting").fit(**STUDY), "b", ax=ax),
    "overlap": lambda ax: plots.overlap(model(), ax=ax),
    "rate": lambda ax: plots.rate(evaluation(), ax=ax),
    "calibration": lambda ax: plots.calibration(evaluation(), ax=ax),
    "manhattan": lambda ax: plots.manhattan(jaxtem.screen(**STUDY), groups=[NAME] * 3 + ["2"] * 3, ax=ax),
    "qq": lambda ax: plots.qq(jaxtem.screen(**STUDY), ax=ax),
    "against n": lambda ax: plots.against_n(sizes(), ax=ax),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_draws_on_the_given_axes_and_keeps_text_plain(name):
    figure, ax = pyplot.subplots()
    assert FIGURES[name](ax) is ax and ax.has_data() and ax.get_xlabel()
    # The name is not valid mathematics, so drawing would raise if it were read as such.
    figure.savefig(io.BytesIO(), format="png")


def test_the_arms_curves_differ_by_the_component():
    ax = plots.curves(model())[0]
    new, usual = ax.lines[:2]
    expected = model().components(X[: len(new.get_xdata())].assign(**{NAME: new.get_xdata()}))[NAME]
    np.testing.assert_allclose(new.get_ydata() - usual.get_ydata(), expected, atol=1e-6)
    assert len(ax.get_legend().get_texts()) == 2


def test_a_loaded_model_plots_its_curves_given_rows(tmp_path):
    model().save(tmp_path / "model")
    loaded = jaxtem.load(tmp_path / "model")
    assert len(plots.curves(loaded, X=X)) == 3 and plots.path(loaded).has_data()
    with pytest.raises(ValueError, match="without X="):
        plots.curves(loaded)
