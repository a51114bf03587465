"""A test of every covariate, one at a time, with control of the false discovery rate."""

from typing import Any

import pandas as pd

from .blocks.candidates import Candidates
from .recipes.evidence import screen_tiles
from .recipes.nuisances import Recipe, fit_nuisances
from .runtime import lanes
from .study import options
from .study.reading import read_study


def screen(
    X: Any,
    y: Any,
    *,
    treatment: Any,
    fdr: float = 0.05,
    keep: Any = (),
    adjust: Any = None,
    strata: Any = None,
    propensity: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    df: int = 4,
    assignment: Any = "auto",
    main_effect: Any = "auto",
    loss: str = "auto",
    cv: int = 5,
    random_state: int | None = 0,
    progress: bool | str = "auto",
) -> pd.DataFrame:
    """Test whether the effect varies with each covariate, linearly or not.

    This is the score test of a covariate's rank splines times the treatment contrasts, within strata and clusters.
    The statistic is the smaller of its model-based and its sandwich form, each carried from F to chi-square.

    ``keep`` names modifiers whose effect is removed first, such as ancestry components; they are not tested.
    Returns ``statistic``, ``p_value``, Benjamini and Hochberg's ``q_value`` and ``selected``, in the order of X.
    """
    from scipy.stats import false_discovery_control

    options.between("fdr", fdr, 0, 1)
    options.whole("df", df, 1, 32)
    recipe = Recipe(assignment, main_effect, loss, cv, options.check_run(random_state, progress))
    study = read_study(X, y, treatment, adjust, strata, propensity, sample_weight, groups)
    kept = study.covariates.schema.locate(keep, "keep")
    with lanes.working(progress):
        candidates = Candidates(study.covariates, study.weights, df, contrasts=study.n_arms - 1)
        nuisances = fit_nuisances(study, recipe, candidates if df >= 3 else None, kept)
        evidence = screen_tiles(candidates, nuisances.task(), kept)
    p_values = evidence.p_values
    q_values = false_discovery_control(p_values)
    columns = {"statistic": evidence.statistic, "p_value": p_values, "q_value": q_values, "selected": q_values <= fdr}
    return pd.DataFrame(columns, study.covariates.schema.labels.rename("covariate"))
