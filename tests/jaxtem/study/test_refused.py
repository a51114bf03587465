"""Bad input is refused by name at every entry point, before anything is compiled."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from studies import ALL_ENTRY_POINTS, trial

import jaxtem
from jaxtem.runtime import memory
from jaxtem.study import covariates

X, Y, ARM, _ = trial()
N = len(Y)
SITE = ARM + 2 * (np.arange(N) % 12)


def spoil(values, value):
    return np.where(np.isin(np.arange(N), [3, 9]), value, values)


CASES = {
    "lengths": ({"y": Y[:-1]}, "399 rows but X has 400"),
    "indexes": ({"y": pd.Series(Y)[::-1]}, "indexes of X and y.*399"),
    "no y": ({"y": np.where(ARM == 1, np.nan, Y)}, "y is missing in .* rows of arm 1"),
    "infinite y": ({"y": spoil(Y, np.inf)}, "y has 2.*rows 3, 9"),
    "missing arm": ({"treatment": spoil(ARM, np.nan)}, "treatment has 2 missing.*3, 9"),
    "blank arm": ({"treatment": spoil(ARM.astype(str), " ")}, "treatment has 2 missing.*3, 9"),
    "NA for an arm": ({"treatment": spoil(ARM.astype(str), "NA")}, "treatment is 'NA' in 2 rows"),
    "code for an arm": ({"treatment": spoil(ARM, -99)}, "treatment is -99 in 2 rows"),
    "NA for a cluster": ({"groups": spoil(SITE.astype(str), "NA")}, r"groups has 2 .*missing \('NA'\), in rows 3, 9"),
    "NA for a stratum": ({"strata": spoil(np.where(X.d > 0, "u", "v"), "#N/A")}, "strata has 2 .*'#N/A'"),
    "a score with NA": ({"X": X.assign(score=spoil((SITE % 5).astype(str), "NA"))}, "'score'.*as text.*beside 'NA'"),
    "arm by name": ({"treatment": "arm"}, "a value for each row"),
    "missing weight": ({"sample_weight": spoil(1, np.nan)}, "sample_weight has 2"),
    "negative weight": ({"sample_weight": spoil(1, -1)}, "2 negative values, in rows 3, 9"),
    "infinite X": ({"X": X.assign(d=spoil(X.d, -np.inf))}, "'d' of X has 2 infinite.*3, 9"),
    "one arm": ({"treatment": np.ones(N)}, "one arm"),
    "continuous arm": ({"treatment": Y}, "looks continuous"),
    "many arms": ({"treatment": [f"arm {k % 40}" for k in range(N)]}, "40 arms"),
    "arms alike": ({"treatment": np.array(["Drug", "drug ", "none"])[np.arange(N) % 3]}, "'Drug', 'drug '"),
    "constant y": ({"y": np.ones(N)}, "y is constant"),
    "text y": ({"y": np.array(["mild", "moderate", "severe"])[np.arange(N) % 3]}, "not numbers.*binary"),
    "labelled y": ({"y": np.where(Y > 0, "dead", "alive")}, r"map\(\{'alive': 0, 'dead': 1\}\)"),
    "contradictory y": ({"y": np.where(Y > 0, "0_yes", "1_no")}, "do not say which is the event"),
    "code in y": ({"y": np.where(np.arange(N) < 12, -99, Y + 50)}, r"y is -99 in 12 rows.*replace\(\[-99\], numpy.nan"),
    "code in binary y": ({"y": np.where(np.arange(N) < 7, 9, Y > 0)}, "y is 9 in 7 rows"),
    "structured y": ({"y": np.rec.fromarrays([ARM > 0, abs(Y)], names="event,time")}, "Survival"),
    "y as a frame": ({"y": pd.DataFrame({"time": abs(Y), "event": ARM})}, "Survival"),
    "some labels": (
        {"X": X.assign(age=pd.Categorical(["refused", *(18 + np.arange(1, N) % 60).tolist()]))},
        r"'age' of X mixes numbers \(19, .* labels \('refused'\).*to_numeric",
    ),
    "declared identifier": ({"X": X.assign(id=pd.Categorical(range(N)))}, "'id'.*identifier"),
    "lists": ({"X": X.assign(visits=[[1, 2]] * N)}, "'visits' of X holds list"),
    "two periods": ({"X": X.assign(year=2019 + ARM)}, "'year' of X is the treatment again.* it is 20(19|20) have arm"),
    "period decides": (
        {"X": X.assign(year=2010 + 4 * ARM + np.arange(N) % 4)},
        r"'year' of X decides.* is 201\d have arm",
    ),
    "day decides": ({"X": X.assign(day=ARM + np.arange(N) / N)}, "'day' of X decides.*up to 0.9.* have arm 0"),
    "site decides": ({"X": X.assign(site=SITE), "propensity": 0.5}, r"'site' of X decides.* is \d+ have arm.*groups="),
    "level decides": ({"adjust": pd.DataFrame({"ward": [f"w{k}" for k in SITE]})}, r"'ward' of adjust decides.*'w\d+'"),
    "survival y": ({"y": np.column_stack([Y, ARM])}, "Survival"),
    "outcome again": ({"X": X.assign(copy=3 * Y - 1)}, "'copy' of X is the outcome"),
    "treatment again": ({"X": X.assign(copy=np.array(["u", "v"])[ARM])}, "'copy' of X is the treatment"),
    "treatment in adjust": ({"adjust": pd.DataFrame({"copy": ARM})}, "'copy' of adjust is the treatment"),
    "identifier": ({"X": X.assign(id=[f"P{k}" for k in range(N)])}, "'id'.*identifier"),
    "numbers as text": ({"X": X.assign(d=spoil(X.d.round(2).astype(str), "n/a"))}, "'d'.*numbers as text.*to_numeric"),
    "decimal commas": ({"X": X.assign(d=X.d.round(1).astype(str).str.replace(".", ","))}, "'d'.*as text.*decimal="),
    "dates": ({"X": X.assign(seen=pd.date_range("2020", periods=N))}, "'seen'.*dates"),
    "dates as text": ({"X": X.assign(seen=["2020-01-01", "2020-02-01"] * (N // 2))}, "'seen'.*dates"),
    "duplicate names": ({"X": X.set_axis(list("abcda"), axis=1)}, "named 'a'"),
    "one dimension": ({"X": Y}, "reshape"),
    "propensity range": ({"propensity": spoil(0.5, 1.0)}, r"outside \(0, 1\), in rows 3, 9"),
    "propensity sum": ({"propensity": {0: 0.5, 1: spoil(0.5, 0.7)}}, "sum to 1, in rows 3, 9"),
    "propensity arms": ({"propensity": {0: 0.5, 2: 0.5}}, "entry for each arm"),
    "no overlap": ({"treatment": X.d > 0}, "overlap at all: column 'd'"),
    "strata are arms": ({"strata": ARM}, "No stratum holds more than one arm"),
    "two clusters": ({"groups": np.arange(N) % 2}, "2 clusters"),
}


@pytest.fixture(scope="module")
def fitted():
    return jaxtem.ModifierSelector().fit(X, Y, treatment=ARM)


@pytest.mark.parametrize("entry", [*ALL_ENTRY_POINTS, "score"])
@pytest.mark.parametrize("case", CASES)
def test_bad_input_is_refused_with_its_cause(entry, case, fitted, compilations):
    changes, message = CASES[case]
    with pytest.raises((ValueError, TypeError), match=message):
        ALL_ENTRY_POINTS.get(entry, fitted.score)(**{"X": X, "y": Y, "treatment": ARM} | changes)
    assert compilations() == 0


def test_arms_that_several_covariates_separate_are_refused():
    with pytest.raises(ValueError, match=r"overlap at all: the columns '[de]', '[de]'"):
        jaxtem.ModifierSelector().fit(X, Y, treatment=X.d + X.e > 0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (jaxtem.ModifierSelector(selection="aic"), "'calibrated', 'cv', 'cv1se'"),
        (jaxtem.ModifierSelector(alpha=5), r"alpha=5.*\[0.001, 1\)"),
        (jaxtem.ModifierSelector(lambdas=[0.1, -1]), "lambdas=-1"),
        (jaxtem.ModifierSelector(keep=["z"]), "keep names 'z'"),
        (jaxtem.ModifierSelector(reference=7), "arms are 0, 1"),
        (jaxtem.ModifierSelector(cv=1), "from 2 to 100"),
        (jaxtem.RobustCATE(loss="l1"), "'squared', 'huber', 'lad'"),
        (jaxtem.RobustCATE(method="q", learner="forest"), "learner='additive'"),
        (jaxtem.RobustCATE(learner=jaxtem.learners.Boosting(depth=0)), "depth=0"),
        (jaxtem.RobustCATE(assignment="rct"), "'auto', 'randomized', or a classifier"),
        (jaxtem.OutcomeWeightedRule("some"), "'all', 'selected', 'transformed'"),
    ],
)
def test_an_invalid_option_lists_the_valid_ones(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, treatment=ARM)
    with pytest.raises(NotFittedError):
        model.recommend(X)


@pytest.mark.parametrize("estimator", [jaxtem.ModifierSelector, jaxtem.RobustCATE, jaxtem.OutcomeWeightedRule])
def test_new_rows_are_checked_and_a_failed_fit_leaves_the_model_as_it_was(estimator):
    model = estimator().fit(X, Y, treatment=ARM)
    before = model.recommend(X)
    for rows, message in [
        (X.drop(columns="a"), "lacks the columns 'a'"),
        (X.assign(a="high"), "'a' of X held numbers"),
        (X.to_numpy()[:, :4], "4 columns.*fitted on 5"),
        (X.assign(a=np.inf), "'a' of X has 400 infinite"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.recommend(rows)
    with pytest.raises(ValueError, match="overlap"):
        model.fit(X[["d"]], Y, treatment=X.d > 0)
    np.testing.assert_array_equal(model.recommend(X), before)


def test_text_arms_need_a_reference_for_a_signed_effect():
    model = jaxtem.ModifierSelector().fit(X, Y, treatment=np.array(["usual", "new"])[ARM])
    with pytest.raises(ValueError, match="'new', 'usual'"):
        model.predict(X)
    np.testing.assert_allclose(model.predict(X, versus="usual"), -model.predict(X, versus="new"))


def test_a_job_too_large_for_memory_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 10**7)
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"needs 0\.\d GB.*Lower df"):
        jaxtem.screen(
            rng.normal(size=(200_000, 1)), rng.normal(size=200_000), treatment=rng.integers(4, size=200_000), df=20
        )


def test_a_large_table_that_was_reused_after_fit_is_noticed(monkeypatch):
    monkeypatch.setattr(covariates, "SMALL_TABLE", 100)
    buffer = X.to_numpy().copy()
    model = jaxtem.ModifierSelector().fit(buffer, Y, treatment=ARM)
    before = model.predict(X.to_numpy())
    buffer[:] = buffer[::-1].copy()
    for later in (model.summary, model.stability, lambda: model.path_):
        with pytest.raises(ValueError, match="X has changed since fit"):
            later()
    np.testing.assert_array_equal(model.predict(X.to_numpy()), before)
    buffer[:] = X
    assert "400 rows" in model.summary()
