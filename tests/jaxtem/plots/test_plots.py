import functools
import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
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
    "balance": lambda ax: plots.balance(model(), ax=ax),
    "overlap": lambda ax: plots.overlap(model(), ax=ax),
    "rate": lambda ax: plots.rate(evaluation(), ax=ax),
    "calibration": lambda ax: plots.calibration(evaluation(), ax=ax),
    "manhattan": lambda ax: plots.manhattan(jaxtem.screen(**STUDY), groups=[NAME] * 3 + ["2"] * 3, ax=ax),
    "qq": lambda ax: plots.qq(jaxtem.screen(**STUDY), ax=ax),
    "subgroups": lambda ax: plots.subgroups(model(), [NAME, "site"], ax=ax),
    "tree": lambda ax: plots.tree(jaxtem.PolicyTree().fit(**STUDY), ax=ax),
    "qini": lambda ax: plots.qini(evaluation(), ax=ax),
    "against n": lambda ax: plots.against_n(sizes(), ax=ax),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_draws_on_the_given_axes_and_keeps_text_plain(name):
    figure, ax = pyplot.subplots()
    assert FIGURES[name](ax) is ax and ax.has_data() and (ax.get_xlabel() or ax.texts)
    # The name is not valid mathematics, so drawing would raise if it were read as such.
    figure.savefig(io.BytesIO(), format="png")


@functools.cache
def crowded():
    """Four arms, 30 subgroups and long names."""
    rng, long = np.random.default_rng(0), "measured at the screening visit by the enrolling investigator"
    rows, y, arm, _ = trial(n=1000, arms=4)
    rows = rows.assign(site=rng.choice([f"North-western teaching district {at}" for at in range(10)], 1000))
    arms = np.array([f"Combination therapy with quarterly follow-up, {dose} mg" for dose in (0, 5, 10, 20)])
    study = {"X": rows.add_suffix(f" {long}"), "y": pd.Series(y, name=f"Distance {long}"), "treatment": arms[arm]}
    return study, arms, jaxtem.ModifierSelector(reference=arms[0], keep=f"site {long}").fit(**study)


CROWDED = {
    "subgroups": lambda study, _, fit: plots.subgroups(fit, list(study["X"])),
    "curves": lambda _, __, fit: plots.curves(fit)[0],
    "marginal": lambda study, arms, fit: plots.marginal(fit, study["X"].columns[-1], arm=arms[3]),
    "importances": lambda _, __, fit: plots.importances(fit),
    "overlap": lambda _, __, fit: plots.overlap(fit),
    "balance": lambda _, __, fit: plots.balance(fit),
    "manhattan": lambda study, arms, _: plots.manhattan(jaxtem.screen(**study), groups=arms.repeat([1, 1, 2, 2])),
    "tree": lambda study, arms, _: plots.tree(jaxtem.PolicyTree(reference=arms[0]).fit(**study)),
    "qini": lambda study, arms, _: plots.qini(jaxtem.evaluate(lambda _: arms[3], **study, reference=arms[0])),
}


@pytest.mark.parametrize("name", CROWDED)
def test_no_label_meets_another_or_leaves_the_figure(name, monkeypatch):
    figure, drawn, draw = CROWDED[name](*crowded()).figure, [], Text.draw
    monkeypatch.setattr(Text, "draw", lambda text, renderer: drawn.append(text) or draw(text, renderer))
    figure.canvas.draw()
    texts = [text for text in dict.fromkeys(drawn) if text.get_visible() and text.get_text()]
    boxes = [text.get_window_extent() for text in texts]
    assert len(boxes) > 5
    assert not [text for text, box in zip(texts, boxes, strict=True) if box.count_overlaps(boxes) > 1]
    assert all(figure.bbox.padded(1).count_contains(box.corners()) == 4 for box in boxes)


def test_names_that_differ_only_in_the_middle_stay_apart_when_shortened():
    names = [f"Concentration in the serum at visit {day} as measured by the central laboratory" for day in (1, 12)]
    fit = jaxtem.ModifierSelector().fit(X[["c", "d"]].set_axis(names, axis=1), Y, treatment=ARM)
    assert {label.get_text() for label in plots.balance(fit).get_yticklabels()} == {"…visit 1 as…", "…visit 12 as…"}


def test_the_index_plot_fits_its_lines_to_the_known_outcomes():
    with pytest.warns(UserWarning, match="y is missing"):
        fit = jaxtem.ModifierSelector().fit(X, np.where(X.index % 5, Y, np.nan), treatment=ARM)
    slopes = [np.divide(*np.diff(line.get_xydata(), axis=0)[0, ::-1]) for line in plots.index(fit).lines]
    assert slopes[1] - slopes[0] == pytest.approx(1, abs=0.25)


def test_the_forest_plot_draws_and_prints_the_table():
    table, ax = model().subgroups("c"), plots.subgroups(model(), "c")
    squares = [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "s"]
    np.testing.assert_allclose(squares, table["estimate"])
    assert f"{table['upper'].iloc[0]:.2f})" in " ".join(text.get_text() for text in ax.texts)


def test_the_gap_between_the_arms_curves_is_the_mean_effect_at_that_value():
    ax = plots.curves(model())[0]
    new, usual = ax.lines[:2]
    expected = [model().predict(X.assign(**{NAME: value})).mean() for value in new.get_xdata()[::10]]
    np.testing.assert_allclose((new.get_ydata() - usual.get_ydata())[::10], expected, atol=0.02)
    assert len(ax.get_legend().get_texts()) == 2


def test_a_loaded_model_plots_its_curves_given_rows(tmp_path):
    model().save(tmp_path / "model")
    loaded = jaxtem.load(tmp_path / "model")
    assert len(plots.curves(loaded, X=X)) == 3 and plots.path(loaded).has_data()
    with pytest.raises(ValueError, match="without X="):
        plots.curves(loaded)
