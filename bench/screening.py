"""Calibration, power and speed of ``screen``: ``python bench/screening.py [replicates]``."""

import sys

import numpy as np
from measuring import seconds, show, warm
from scipy.stats import rankdata

import jaxtem
from jaxtem.kernels.basis import RANK_LEVELS

COLUMNS = {
    "normal": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "log-normal": lambda rng, shape: np.exp(rng.standard_normal(shape, np.float32)),
    "genotype": lambda rng, shape: np.int8(rng.binomial(2, rng.uniform(0.01, 0.5, shape[1]), shape)),
}


def null_shares(n: int, kind: str, noise: str, replicates: int = 5, p: int = 20_000) -> dict:
    p_values = []
    for seed in range(replicates):
        rng = np.random.default_rng(seed)
        X, arm = COLUMNS[kind](rng, (n, p)), rng.integers(2, size=n)
        errors = (
            rng.standard_t(3, n)
            if noise == "t(3)"
            else rng.normal(size=n) * (1 + arm) * (1 + (X[:, 1] > X[:, 1].mean()))
        )
        p_values.append(jaxtem.screen(X, np.tanh(X[:, 0]) + arm + errors, treatment=arm)["p_value"])
    return {"below 0.05": np.mean(np.array(p_values) < 0.05), "below 1e-4": np.mean(np.array(p_values) < 1e-4)}


def discoveries(replicates: int) -> dict:
    design, rows = jaxtem.designs.three_modifiers(1000, 20_000), []
    for data in map(design.sample, range(replicates)):
        hit = jaxtem.screen(data.X, data.y, treatment=data.treatment)["selected"].to_numpy()
        rows.append([hit[3:].sum() / max(hit.sum(), 1), *hit[:3]])
    return dict(zip(("false discovery rate", "X1", "X2", "X3"), np.mean(rows, axis=0), strict=True))


def numpy_screen(X, u, tile=256):
    """The same statistic for two arms and continuous columns: float32, in tiles, with batched products."""
    n, statistics, u = len(u), [], np.float32(u)
    positions = np.round(np.float32(RANK_LEVELS) * (n - 1)).astype(int)
    for start in range(0, X.shape[1], tile):
        x = np.ascontiguousarray(X[:, start : start + tile].T)
        knots, unit = np.sort(x, axis=1)[:, positions], np.zeros_like(x)
        for k, rise in enumerate(np.float32(np.diff(RANK_LEVELS))):
            unit += rise * ((x - knots[:, k, None]) / (knots[:, k + 1] - knots[:, k])[:, None]).clip(0, 1)
        t = 2 * unit - 1
        basis = np.stack([t, t * t, t * t * t, abs(t) * t * t], axis=1)
        basis -= basis.mean(axis=2, keepdims=True)
        total, terms = (basis @ u)[..., None], basis * u
        forms = [
            (total * np.linalg.solve(each @ each.swapaxes(1, 2), total)).sum(axis=(1, 2)) for each in (basis, terms)
        ]
        statistics.append(np.minimum(forms[0] * (n - 1) / (u @ u), forms[1]))
    return np.concatenate(statistics)


def statsmodels_test(x, y, arm):
    import patsy
    import statsmodels.api as sm

    basis = np.asarray(patsy.bs(rankdata(x), df=4))
    fit = sm.OLS(y, np.column_stack([np.ones(len(y)), arm, basis, basis * arm[:, None]])).fit(cov_type="HC0")
    return fit.wald_test(np.eye(10)[6:], scalar=True).pvalue


def speed(p: int = 100_000, sampled: int = 500) -> dict:
    data = jaxtem.designs.three_modifiers(1000, p).sample(2027)
    X, y, arm = data.X, data.y, data.treatment
    plain = {"main_effect": None, "assignment": "randomized", "loss": "squared"}
    u = (arm - arm.mean()) * (y - np.where(arm, y[arm == 1].mean(), y[arm == 0].mean()))
    # The screen's reference to F moves only large statistics, so the modifiers are left out.
    np.testing.assert_allclose(
        jaxtem.screen(X[:, 3:500], y, treatment=arm, **plain)["statistic"],
        numpy_screen(X[:, 3:500], u),
        rtol=0.02,
        atol=0.02,
    )
    times = {
        "screen, defaults": warm(lambda: jaxtem.screen(X, y, treatment=arm), budget=6),
        "screen, no nuisance models": warm(lambda: jaxtem.screen(X, y, treatment=arm, **plain)),
        "NumPy, no nuisance models": seconds(lambda: numpy_screen(X, u)),
        "statsmodels": warm(lambda: [statsmodels_test(x, y, arm) for x in X.T[:sampled]]) * p / sampled,
    }
    return {
        name: {"s": time, "times the default screen": time / times["screen, defaults"]} for name, time in times.items()
    }


if __name__ == "__main__":
    show("1000 x 100,000", speed())
    cases = [(n, kind, noise) for n in (200, 1000) for kind in COLUMNS for noise in ("t(3)", "unequal")]
    show("Null p-values, 100,000 in each row", {case: null_shares(*case) for case in cases})
    replicates = int(sys.argv[1]) if sys.argv[1:] else 100
    show(f"three_modifiers(1000, 20_000), {replicates} replicates", {"fdr=0.05": discoveries(replicates)})
