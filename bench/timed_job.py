"""The cross-validated group-lasso path beside adelie: ``python bench/timed_job.py [case ...]``.

Squared loss, 3 columns for each covariate, 50 lambdas down to 0.01 of the largest, 10 folds and the full fit.
jaxtem starts from raw arrays; adelie is handed its design ready-made, and gets its faster thread count.
"""

import functools
import os
import subprocess
import sys

import jax
import numpy as np
from measuring import fresh, peak_gb, seconds, show, warm

import jaxtem

CASES = {
    "paper": (500, 200, 0.0),
    "correlated": (500, 200, 0.9),
    "wide": (1000, 20_000, 0.0),
    "tall": (100_000, 100, 0.0),
}
TIMED = {
    "selection": "cv",
    "loss": "squared",
    "df": 3,
    "main_effect": None,
    "assignment": "randomized",
    "early_stop": False,
}


def draw(case: str):
    """``three_modifiers`` in NumPy, so that a first fit also pays for starting JAX."""
    from scipy.signal import lfilter
    from scipy.special import ndtr

    (n, p, correlation), rng = CASES[case], np.random.default_rng(2027)
    shocks = rng.normal(size=(n, p))
    shocks[:, 1:] *= np.sqrt(1 - correlation**2)
    X = np.pi * (ndtr(lfilter([1], [1, -correlation], shocks, axis=1)) - 0.5)
    arm = rng.integers(2, size=n)
    steep = np.where(X[:, 1] <= 1.3, 0.05 * np.exp(X[:, 1] - 1.3), np.exp(4 * (X[:, 1] - 1.3)))
    effect = X[:, 0] + steep + 2 * np.exp(-(X[:, 2] ** 2)) - 2
    return X, np.cos(X[:, :10]).sum(axis=1) + (arm - 0.5) * effect + 0.5 * rng.normal(size=n), arm


def ready_made(X, arm):
    """The contrast, then each covariate's orthonormal block, in float64."""
    contrast = arm - arm.mean()
    design = np.empty((len(arm), 1 + 3 * X.shape[1]), order="F")
    design[:, 0] = contrast
    for column, x in enumerate(X.T):
        cubic = x[:, None] ** [1, 2, 3]
        block = np.linalg.qr((cubic - cubic.mean(axis=0)) * contrast[:, None])[0]
        design[:, 1 + 3 * column : 4 + 3 * column] = block * np.sqrt(len(arm))
    return design


@functools.cache
def load_adelie():
    """Importing adelie binds this thread, and every thread that it starts later, to one core. That is undone."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    import adelie

    if allowed:
        os.sched_setaffinity(0, allowed)
    return adelie


def adelie_path(design, y, lambdas, weights, threads=1, **options):
    adelie, groups = load_adelie(), np.append(0, np.arange(1, design.shape[1], 3))
    return adelie.grpnet(
        adelie.matrix.dense(design, n_threads=threads),
        adelie.glm.gaussian(y, weights=weights / weights.sum()),
        groups=groups,
        penalty=np.sqrt(3) * (groups > 0),
        lmda_path=lambdas,
        early_exit=False,
        progress_bar=False,
        n_threads=threads,
        **options,
    )


def adelie_job(design, y, lambdas, threads=1):
    folds = np.arange(len(y)) % 10
    return [adelie_path(design, y, lambdas, 1.0 * (folds != fold), threads) for fold in range(11)][-1]


def objective(state, design, y, lambdas):
    coef = state.betas.toarray()
    residual = y[:, None] - state.intercepts - design @ coef.T
    norms = np.linalg.norm(coef[:, 1:].reshape(len(coef), -1, 3), axis=2)
    return (residual**2).mean(axis=0) / 2 + lambdas * np.sqrt(3) * norms.sum(axis=1)


def first_call(case: str, options: dict) -> dict:
    X, y, arm = draw(case)
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append("backend_compile" in event)
    )
    first = seconds(lambda: jaxtem.ModifierSelector(**options).fit(X, y, treatment=arm))
    compiled.clear()
    second = seconds(lambda: jaxtem.ModifierSelector(**options).fit(X, y, treatment=arm))
    return {"first s": first, "second s": second, "recompiled": sum(compiled), "peak GB": peak_gb()}


def import_seconds() -> float:
    code = "import time; t = time.perf_counter(); import jax, sklearn, pandas; print(time.perf_counter() - t)"
    return float(np.median([float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3)]))


def side_by_side(case: str) -> tuple[dict, dict]:
    X, y, arm = draw(case)
    timed, default = jaxtem.ModifierSelector(**TIMED), jaxtem.ModifierSelector()
    ours, ours_default = (warm(lambda model=model: model.fit(X, y, treatment=arm)) for model in (timed, default))
    design, lambdas = ready_made(X, arm), timed.path_["lambda"].to_numpy().copy()
    usual = objective(adelie_path(design, y, lambdas, np.ones(len(y))), design, y, lambdas)
    clock = warm if design.size < 10**6 else seconds
    peer = {threads: clock(lambda t=threads: adelie_job(design, y, lambdas, t)) for threads in (1, os.cpu_count())}
    best = objective(adelie_path(design, y, lambdas, np.ones(len(y)), tol=1e-12), design, y, lambdas)
    fastest = min(peer.values())
    return {
        "jaxtem s": ours,
        "adelie 1 thread s": peer[1],
        "adelie best s": fastest,
        "times faster": fastest / ours,
        "jaxtem distance": (timed.path_["objective"] / best - 1).max(),
        "adelie distance": (usual / best - 1).max(),
    } | fresh(first_call, case, TIMED), {"warm s": ours_default, "share of adelie": ours_default / fastest} | fresh(
        first_call, case, {}
    )


if __name__ == "__main__":
    results = {case: side_by_side(case) for case in sys.argv[1:] or CASES}
    print(
        f"Device: {jax.devices()[0].device_kind}, {os.cpu_count()} cores."
        f" Importing jax, sklearn and pandas: {import_seconds():.2f} s"
    )
    show(
        "The timed job. Distance is the worst relative excess over the optimum.",
        {case: r[0] for case, r in results.items()},
    )
    show("ModifierSelector() with its defaults", {case: r[1] for case, r in results.items()})
