"""Pipelines, searches and stacks get their weights, whether or not the user has switched on metadata routing."""

import numpy as np
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostRegressor, StackingClassifier, StackingRegressor, VotingRegressor
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from studies import trial

import jaxtem
from jaxtem.learners.foreign import fit_copy

X, Y, ARM, _ = trial(confounded=True)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(Y))
either_routing = pytest.mark.parametrize("routing", [False, True])


def piped(model):
    return make_pipeline(StandardScaler(), model)


REGRESSORS = {
    "pipeline": piped(Ridge()),
    "pipeline without routing": piped(AdaBoostRegressor(LinearRegression(), n_estimators=1, random_state=0)),
    "own search": piped(LassoCV(cv=2, alphas=20)),
    "search": GridSearchCV(Ridge(), {"alpha": [1e5, 1]}, cv=2),
    "search of a pipeline": GridSearchCV(piped(Ridge()), {"ridge__alpha": [1e5, 1]}, cv=2, scoring="r2"),
    "search of models": GridSearchCV(Pipeline([("last", Ridge())]), {"last": [Ridge(1e5), LinearRegression()]}, cv=2),
    "pipeline of a search": piped(GridSearchCV(Ridge(), {"alpha": [1e5, 1]}, cv=2)),
    "stack": StackingRegressor([("ridge", piped(Ridge())), ("plain", LinearRegression())], cv=2),
    "stack of a search": StackingRegressor([("a", GridSearchCV(Ridge(), {}, cv=2))], piped(Ridge()), cv=2),
    "vote": VotingRegressor([("ridge", piped(Ridge())), ("plain", LinearRegression())]),
}


@either_routing
@pytest.mark.parametrize("name", REGRESSORS)
def test_weights_reach_every_fit_and_score(name, routing):
    # Most rows have the opposite slope and no weight, so an unweighted fit or score prefers the wrong model.
    x, counted = X[["a"]].to_numpy(), np.arange(len(Y)) % 4 == 0
    with sklearn.config_context(enable_metadata_routing=routing):
        model = fit_copy(REGRESSORS[name], x, np.where(counted, 1, -1) * x[:, 0], counted + 1e-9, 0)
        np.testing.assert_allclose(model.predict([[-1], [1]]), [-1, 1], atol=0.1)
        assert sklearn.get_config()["enable_metadata_routing"] is routing


WRAPPERS = {
    "pipeline": lambda model: make_pipeline("passthrough", model),
    "search": lambda model: GridSearchCV(model, {}, cv=2),
    "stack": lambda model: (StackingRegressor if isinstance(model, Ridge) else StackingClassifier)(
        [("a", model)], cv=2
    ),
}


@either_routing
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_model_serves_in_every_role_as_the_plain_one_does(wrapper, routing):
    def effects(wrap):
        roles = {"learner": wrap(Ridge()), "main_effect": wrap(Ridge()), "assignment": wrap(LogisticRegression())}
        model = jaxtem.RobustCATE(loss="squared", cv=2, **roles)
        return model.fit(X, Y, treatment=ARM, sample_weight=WEIGHTS).predict(X)

    with sklearn.config_context(enable_metadata_routing=routing):
        wrapped, plain = effects(WRAPPERS[wrapper]), effects(lambda model: model)
    assert np.std(wrapped - plain) < (0.25 if wrapper == "stack" else 1e-6) * plain.std()


def test_a_calibrated_pipeline_gets_the_weights():
    x, counted = X[["a"]].to_numpy(), np.arange(len(Y)) % 4 == 0
    calibrated = CalibratedClassifierCV(piped(LogisticRegression()), method="isotonic", cv=2)
    assert list(fit_copy(calibrated, x, (x[:, 0] > 0) == counted, counted + 1e-9, 0).predict([[-1], [1]])) == [0, 1]


@pytest.mark.parametrize("wrap", [lambda model: model, piped, lambda model: GridSearchCV(model, {})])
def test_a_learner_that_cannot_take_weights_is_named(wrap):
    with pytest.raises(TypeError, match=r"KNeighborsRegressor\.fit takes no sample_weight"):
        jaxtem.RobustCATE(learner=wrap(KNeighborsRegressor())).fit(X, Y, treatment=ARM)
