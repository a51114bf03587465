"""The path against CVXPY, on blocks that are built here independently."""

import cvxpy as cp
import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import jaxtem
from jaxtem.blocks import path, solving
from jaxtem.blocks.candidates import Block
from jaxtem.kernels import backfit
from jaxtem.kernels.design import Design
from jaxtem.kernels.path import Stop
from jaxtem.task import Task

PAPER = {"selection": "cv", "df": 3, "main_effect": None, "assignment": "randomized", "early_stop": False, "cv": 3}


def study(n=120, p=6):
    """Three unequal arms, with weights and heavy tails."""
    rng = np.random.default_rng(1)
    X, arm, weights = rng.uniform(-1, 1, (n, p)), rng.choice(3, n, p=[0.5, 0.3, 0.2]), rng.uniform(0.5, 2, n)
    y = 3 * X[:, 0] * (arm == 1) + 4 * X[:, 1] ** 2 * (arm == 2) + rng.standard_t(4, n)
    shares = weights / weights.sum()
    contrasts = (np.eye(3)[arm] - shares @ np.eye(3)[arm])[:, 1:]
    blocks = []
    for x in X.T:
        cubic = x[:, None] ** [1, 2, 3]
        block = ((cubic - shares @ cubic)[:, :, None] * contrasts[:, None]).reshape(n, -1)
        blocks.append(np.linalg.qr(block * np.sqrt(shares)[:, None])[0] / np.sqrt(shares)[:, None])
    return X, y, arm, shares, contrasts, blocks


def optimum(y, shares, contrasts, blocks, levels, loss, threshold=None):
    coef = [cp.Variable(6) for _ in blocks]
    residual = y - cp.Variable() - contrasts @ cp.Variable(2) - sum(b @ c for b, c in zip(blocks, coef, strict=True))
    each = {"squared": cp.square(residual) / 2, "lad": cp.abs(residual)}.get(
        loss, cp.huber(residual, threshold or 1) / 2
    )
    problem = cp.Problem(cp.Minimize(shares @ each + levels @ cp.hstack([cp.norm(c) for c in coef])))
    return problem.solve(solver="CLARABEL"), np.array([np.linalg.norm(c.value) for c in coef])


def solve(loss, folds=False, weights=None, **options):
    _, y, _, shares, contrasts, blocks = study()
    task = Task(
        y, contrasts, (shares if weights is None else weights) * len(y), loss, np.arange(len(y)) % 3, 3, Design(), 0
    )
    lanes = path.Weightings.folds(task) if folds else path.Weightings.beside_full_fit(np.zeros((0, len(y)), bool))
    given = [Block(np.float32(block.T), np.eye(6)) for block in blocks]
    return solving.given(given, task, path.PathOptions(**options), lanes, Stop())


def residuals(found):
    """(lambda, row), before the intercept."""
    _, y, _, _, contrasts, blocks = study()
    return y - found.average @ contrasts.T - np.einsum("grw,lgw->lr", blocks, found.coef)


def huber_threshold(y, shares, contrasts):
    """One robust standard deviation of the null Huber fit's residuals."""
    design, reweights = np.column_stack([np.ones(len(y)), contrasts]), 1
    for _ in range(50):
        root = np.sqrt(shares * reweights)
        size = abs(y - design @ np.linalg.lstsq(design * root[:, None], y * root)[0])
        threshold = 1.4826 * np.quantile(size, 0.5, weights=shares, method="inverted_cdf")
        reweights = 1 / np.maximum(size / threshold, 1)
    return threshold


@pytest.mark.parametrize("method", ["accelerated", "cyclic"])
@pytest.mark.parametrize(("loss", "tolerance"), [("squared", 1e-4), ("huber", 1e-4), ("lad", 1e-3)])
def test_both_solvers_reach_the_optimum_of_every_loss(loss, tolerance, method):
    _, y, _, shares, contrasts, blocks = study()
    found = solve(loss, solver=method, lambdas=5, min_ratio=0.05)
    for level, residual, norms, objective in zip(
        found.lambdas, residuals(found), found.norms, found.objective, strict=True
    ):
        levels = np.full(6, level * np.sqrt(6))
        best, _ = optimum(y, shares, contrasts, blocks, levels, loss, huber_threshold(y, shares, contrasts))
        if loss == "lad":
            objective = min(shares @ abs(residual - shift) for shift in residual) + levels @ norms
        assert objective == pytest.approx(best, rel=tolerance)


@pytest.mark.parametrize(("penalty", "start", "end"), [("scad", 1, 3.7), ("mcp", 0, 3)])
def test_scad_and_mcp_are_three_reweighted_lasso_steps(penalty, start, end):
    _, y, _, shares, contrasts, blocks = study()
    level = 0.1 * np.sqrt(6)
    levels = np.full(6, level)
    for _ in range(3):
        levels = np.clip(
            (end * level - optimum(y, shares, contrasts, blocks, levels, "squared")[1]) / (end - start), 0, level
        )
    best, _ = optimum(y, shares, contrasts, blocks, levels, "squared")
    found = solve("squared", penalty=penalty, lambdas=np.array([0.1]))
    (residual,) = residuals(found)
    reached = shares @ (residual - shares @ residual) ** 2 / 2 + levels @ found.norms[0]
    assert levels.min() < 0.9 * level
    assert reached == pytest.approx(best, rel=1e-4)


def test_a_fold_in_a_lane_equals_that_fold_alone():
    _, y, _, shares, *_ = study()
    options = {"lambdas": np.geomspace(0.4, 0.1, 5), "tol": 1e-5}
    training = shares * (np.arange(len(y)) % 3 > 0)
    together, residual = solve("squared", True, **options), residuals(solve("squared", weights=training, **options))[-1]
    residual -= np.average(residual, weights=training)
    expected = np.average(residual**2 / 2, weights=shares - training)
    assert together.held_out_loss[-1, 0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("n", [120, 1200], ids=["rows", "grams"])
def test_the_selector_reports_the_optimum_in_the_users_units(n):
    X, y, arm, shares, contrasts, blocks = study(n)
    model = jaxtem.ModifierSelector(**PAPER, loss="squared", lambdas=4).fit(
        X, 50 * y, treatment=arm, sample_weight=shares
    )
    for level, objective in model.path_[["lambda", "objective"]].to_numpy():
        best, _ = optimum(y, shares, contrasts, blocks, np.full(6, level / 50 * np.sqrt(6)), "squared")
        assert objective / 2500 == pytest.approx(best, rel=1e-4)
    assert model.path_["n_selected"].iloc[0] == 0


def test_strata_enter_as_an_intercept_each():
    X, y, arm, *_ = study()
    strata, arm = np.arange(120) // 4, np.arange(120) % 2
    y = y + 5 * np.sin(strata) + 3 * arm * X[:, 0]
    model = jaxtem.ModifierSelector(**PAPER, loss="squared", lambdas=4).fit(X, y, treatment=arm, strata=strata)
    dummies = np.eye(30)[strata]
    outside = np.eye(120) - dummies @ dummies.T / 4
    cubics = [x[:, None] ** [1, 2, 3] for x in X.T]
    blocks = [np.linalg.qr(outside @ ((c - c.mean(axis=0)) * (arm - 0.5)[:, None]))[0] * 120**0.5 for c in cubics]
    for level, objective in model.path_[["lambda", "objective"]].to_numpy():
        coef = [cp.Variable(3) for _ in blocks]
        fitted = dummies @ cp.Variable(30) + arm * cp.Variable() + sum(b @ c for b, c in zip(blocks, coef, strict=True))
        best = cp.Problem(cp.Minimize(cp.sum_squares(y - fitted) / 240 + level * 3**0.5 * sum(map(cp.norm, coef))))
        assert objective == pytest.approx(best.solve(solver="CLARABEL"), rel=1e-4)


def alike(model, other, X):
    columns = ["objective", "cv_error"]
    np.testing.assert_allclose(other.path_[columns], model.path_[columns], rtol=2e-3)
    assert other.selected_ == model.selected_
    np.testing.assert_allclose(other.predict(X, 1), model.predict(X, 1), atol=0.02)


def test_working_sets_change_nothing(monkeypatch):
    """With clusters, a kept covariate, gaps, reweighted steps, and a factor that widens the set."""
    X, y, arm, *_ = study(p=300)
    X, rows = pd.DataFrame(X).rename(columns=str), np.arange(120)
    X, y = X.assign(site=pd.Categorical(rows % 6)), y + 4 * (arm == 1) * (rows % 6 == 2) + 2 * np.sin(rows // 3)
    X.iloc[::7, 0] = np.nan
    options = PAPER | {"loss": "squared", "lambdas": 10, "lambda_min_ratio": 0.3, "tol": 1e-4, "penalty": "scad"}
    streamed = jaxtem.ModifierSelector(**options, keep=["9"]).fit(X, y, treatment=arm, groups=rows // 3)
    monkeypatch.setattr(solving, "WHOLE_COLUMNS", 10**6)
    alike(clone(streamed).fit(X, y, treatment=arm, groups=rows // 3), streamed, X)


def test_the_chosen_lambda_does_not_depend_on_how_many_are_solved_at_once(monkeypatch):
    X, y, arm, *_ = study()
    in_turn = jaxtem.ModifierSelector(**PAPER | {"early_stop": True}, loss="squared").fit(X, y, treatment=arm)
    monkeypatch.setattr(path.PathOptions, "method", path.Method("lasso", "accelerated", path.LAMBDAS_AT_ONCE))
    together = clone(in_turn).fit(X, y, treatment=arm)
    alike(in_turn, together, X)
    assert together.path_["cv_error"].idxmin() == in_turn.path_["cv_error"].idxmin() < 39


def test_running_out_of_iterations_warns_with_the_gap(monkeypatch):
    monkeypatch.setattr(path, "MAX_ITERATIONS", 2)
    with pytest.warns(ConvergenceWarning, match=r"relative gap of \d"):
        solve("squared", lambdas=5)


def test_lad_converges_on_an_outcome_that_is_mostly_ties(monkeypatch):
    monkeypatch.setattr(path, "MAX_ITERATIONS", 3000)
    X, y, arm, *_ = study()
    model = jaxtem.ModifierSelector(**PAPER, loss="lad", lambdas=4).fit(X, y > 2, treatment=arm)
    assert model.path_["converged"].all()


def test_a_large_design_is_multiplied_to_the_same_result():
    rng = np.random.default_rng(0)
    matrices, vectors = np.float32(rng.normal(size=(2, 5, 7))), np.float32(rng.normal(size=(2, 3, 7)))
    found = jax.vmap(jax.vmap(backfit._streamed, (None, 0)))(matrices, vectors)
    np.testing.assert_allclose(found, vectors @ matrices.swapaxes(1, 2), atol=1e-5)
