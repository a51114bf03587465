"""The path against CVXPY, on blocks that are built here independently."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import jaxtem
from jaxtem.blocks import dictionary, path
from jaxtem.blocks.candidates import Block
from jaxtem.kernels.design import Design
from jaxtem.runtime import memory
from jaxtem.task import Task

NONE = np.zeros(0, int)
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


def solver(loss, lane_weights=None, weights=None, **options):
    _, y, _, shares, contrasts, blocks = study()
    task = Task(
        y, contrasts, (shares if weights is None else weights) * len(y), loss, np.arange(len(y)) % 3, 3, Design(), 0
    )
    held = dictionary.Held([Block(np.float32(block.T), np.eye(6)) for block in blocks])
    lanes = np.zeros((0, len(y))) if lane_weights is None else lane_weights
    return path.Path(held, task, path.PathOptions(**options), NONE, lanes)


@pytest.mark.parametrize("method", ["accelerated", "cyclic"])
@pytest.mark.parametrize(("loss", "tolerance"), [("squared", 1e-4), ("huber", 1e-4), ("lad", 1e-3)])
def test_both_solvers_reach_the_optimum_of_every_loss(loss, tolerance, method):
    _, y, _, *problem = study()
    walker = solver(loss, solver=method, lambdas=5, min_ratio=0.05)
    for step in walker.walk():
        best, _ = optimum(y, *problem, np.full(6, step.level * np.sqrt(6)), loss, walker.threshold)
        residual = (
            y - problem[1] @ step.average - sum(problem[2][j] @ c for j, c in zip(step.active, step.coef, strict=True))
        )
        if loss == "lad":
            exact = min(problem[0] @ abs(residual - shift) for shift in residual)
            assert exact + step.level * np.sqrt(6) * np.linalg.norm(step.coef, axis=1).sum() == pytest.approx(
                best, rel=tolerance
            )
        else:
            assert step.objective == pytest.approx(best, rel=tolerance)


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
    (step,) = solver("squared", penalty=penalty, lambdas=np.array([0.1])).walk()
    residual = y - contrasts @ step.average - sum(blocks[j] @ c for j, c in zip(step.active, step.coef, strict=True))
    reached = shares @ (residual - shares @ residual) ** 2 / 2 + levels[step.active] @ np.linalg.norm(step.coef, axis=1)
    assert levels.min() < 0.9 * level
    assert reached == pytest.approx(best, rel=1e-4)


def test_a_fold_in_a_lane_equals_that_fold_alone():
    _, y, _, shares, contrasts, blocks = study()
    options, training = {"lambdas": np.array([0.2, 0.1]), "tol": 1e-5}, shares * (np.arange(len(y)) % 3 > 0)
    task = Task(y, contrasts, shares * len(y), "squared", np.arange(len(y)) % 3, 3, Design(), 0)
    held = dictionary.Held([Block(np.float32(block.T), np.eye(6)) for block in blocks])
    together = path.cross_validated(held, task, path.PathOptions(**options), NONE).walk()[-1]
    alone = solver("squared", weights=training, **options).walk()[-1]
    residual = y - contrasts @ alone.average - sum(blocks[j] @ c for j, c in zip(alone.active, alone.coef, strict=True))
    residual -= np.average(residual, weights=training)
    assert together.held_out_loss[0] == pytest.approx(np.average(residual**2 / 2, weights=shares - training), rel=1e-4)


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


@pytest.mark.parametrize("penalty", ["lasso", "scad"])
def test_working_sets_and_chunks_of_lambdas_change_nothing(penalty, monkeypatch):
    X, y, arm, *_ = study(p=330)
    options = PAPER | {"loss": "squared", "lambdas": 10, "lambda_min_ratio": 0.3, "tol": 1e-4, "penalty": penalty}
    whole = jaxtem.ModifierSelector(**options).fit(X, y, treatment=arm)
    monkeypatch.setattr(dictionary, "WHOLE_COLUMNS", 0)
    streamed = jaxtem.ModifierSelector(**options).fit(X, y, treatment=arm)
    monkeypatch.setattr(memory, "on_cpu", lambda: False)
    as_on_a_gpu = jaxtem.ModifierSelector(**options).fit(X, y, treatment=arm)
    for other in (streamed, as_on_a_gpu):
        np.testing.assert_allclose(
            other.path_[["objective", "cv_error"]], whole.path_[["objective", "cv_error"]], rtol=2e-3
        )
        assert other.selected_ == whole.selected_


def test_running_out_of_iterations_warns_with_the_gap(monkeypatch):
    monkeypatch.setattr(path, "MAX_ITERATIONS", 2)
    with pytest.warns(ConvergenceWarning, match="relative gap of"):
        solver("squared", lambdas=5).walk()
