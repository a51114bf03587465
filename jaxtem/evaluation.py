"""Does a personal treatment rule beat giving everyone the best arm? Judged on rows that the rule never saw."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from .estimators.effect import EffectEstimator
from .estimators.fitted import FittedEstimator
from .recipes.nuisances import Nuisances, Recipe, fit_nuisances, make_folds
from .reports import ranking
from .reports.averages import Means, aipw_scores
from .reports.layout import Summary, number
from .reports.summary import describe, study_sections
from .runtime import lanes
from .study import options
from .study.messages import held_warnings, warn
from .study.reading import Study, read_study, usable_columns
from .study.vectors import LEAST_ARM_SIZE


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Held-out results, in the outcome's units.

    Attributes
    ----------
    value, value_interval : the mean outcome if everyone followed the rule.
    arm_values : for each arm, the mean outcome if everyone had it, and the share of rows that the rule sends to it.
    best_arm, gain, gain_interval : the rule's advantage over the best single arm. Positive is always better.
    rate, rate_curve : for each arm against the reference, the rank-weighted average effect and its curve.
    calibration : for each arm against the reference, predicted and observed effects in fifths of the rows.
    recommendations : each row's arm, from the fit that did not see it.
    """

    value: float
    value_interval: tuple[float, float]
    arm_values: pd.DataFrame
    best_arm: Any
    gain: float
    gain_interval: tuple[float, float]
    reference: Any
    rate: pd.DataFrame
    rate_curve: pd.DataFrame
    calibration: pd.DataFrame
    recommendations: pd.Series
    level: float
    _title: str
    _study: dict[str, list]

    @property
    def helps(self) -> bool:
        """Whether the rule is shown to beat every single arm."""
        return self.gain_interval[0] > 0

    @property
    def verdict(self) -> str:
        """The conclusion in plain words."""
        if self.helps:
            return "The personal rule helps: on held-out rows it beats giving everyone the same arm."
        return (
            "There is little evidence that a personal rule helps: "
            f"it is not shown to beat giving everyone arm {self.best_arm}."
        )

    def summary(self) -> Summary:
        """One screen that ends with the verdict. It is HTML in a notebook."""

        def with_interval(value: float, interval: tuple[float, float]) -> str:
            return f"{number(value)} ({100 * self.level:g}% interval {number(interval[0])} to {number(interval[1])})"

        arms, rate = (frame.reset_index().astype({"arm": str}) for frame in (self.arm_values, self.rate))
        sections = {
            "Mean outcome if everyone had one arm": [arms.round({"recommended": 3})],
            f"Does the model rank who benefits? RATE against arm {self.reference}; zero means no": [rate],
            "The personal rule": [
                f"Mean outcome: {with_interval(self.value, self.value_interval)}.",
                f"Gain over arm {self.best_arm}, the best single arm: {with_interval(self.gain, self.gain_interval)}.",
            ],
            "Verdict": [self.verdict],
        }
        return Summary(self._title, self._study | sections)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _held_out_benefit(model: Any, X: Any, study: Study, test: np.ndarray) -> np.ndarray:
    """Fit a copy without the ``test`` rows, and return its (row, arm) benefits for them."""
    train, test = np.flatnonzero(~test), np.flatnonzero(test)
    keywords: dict[str, Any] = {"treatment": study.arms.name(study.arm[train])}
    if study.adjust:
        keywords["adjust"] = study.adjust.take(train)
    if study.strata is not None:
        keywords["strata"] = study.strata[train]
    if study.propensity is not None:
        keywords["propensity"] = dict(zip(study.arms.labels, study.propensity[train].T, strict=True))
    if np.ptp(study.weights):
        keywords["sample_weight"] = study.weights[train]
    if study.clusters is not None:
        keywords["groups"] = study.clusters[train]

    model = clone(model)
    if isinstance(model, FittedEstimator):
        new = study.covariates.take(test)
        model.set_params(progress=False).fit(study.covariates.take(train), study.y[train], **keywords)
    else:
        prefix = "" if sklearn.get_config()["enable_metadata_routing"] else f"{model.steps[-1][0]}__"
        model.fit(_safe_indexing(X, study.kept[train]), study.y[train], **{prefix + k: v for k, v in keywords.items()})
        new = _safe_indexing(X, study.kept[test])
        model, new = model[-1], model[:-1].transform(new) if len(model) > 1 else new
    values = model._read(new)[0]
    return model._benefit(values)[:, [model._frame.arms.labels.index(label) for label in study.arms.labels]]


def _cross_fit(model: Any, X: Any, study: Study, recipe: Recipe, tests: np.ndarray) -> tuple[np.ndarray, Nuisances]:
    """Every row's held-out benefits, and the nuisances that will judge them."""
    training = ~tests @ study.received
    if training.min() < LEAST_ARM_SIZE:
        arm = study.arms.labels[training.min(axis=0).argmin()]
        raise ValueError(f"Arm {arm!r} is too small to hold some of its rows out. Drop it, or merge it with another.")

    def work(test: np.ndarray | None) -> tuple[Any, list]:
        with held_warnings() as held:
            result = fit_nuisances(study, recipe) if test is None else _held_out_benefit(model, X, study, test)
        # What a fold says of the data, the fit on all rows says once.
        return result, [warning for warning in held if test is None or warning[1] is not UserWarning]

    width = study.covariates.lanes if isinstance(model, FittedEstimator) else 1
    results, raised = zip(*lanes.run(work, [*tests, None], width=width, label="Evaluating"), strict=True)
    for warning in dict.fromkeys(chain(*raised)):
        warn(*warning)
    benefit = np.empty((len(study.y), study.n_arms))
    for test, each in zip(tests, results[:-1], strict=True):
        benefit[test] = each
    return benefit, results[-1]


def _rankings(
    study: Study, folds: np.ndarray, benefit: np.ndarray, scores: np.ndarray, sign: int, is_effect: bool, level: float
) -> list[pd.DataFrame]:
    """RATE, its curve and calibration, for each arm against the reference."""
    reference, tables = study.arms.baseline, {}
    for code in study.arms.order:
        if code != reference:
            predicted, observed = (each[:, code] - each[:, reference] for each in (benefit, scores))
            spans = ranking.rank_spans(sign * predicted, folds, study.weights)
            calibration = ranking.calibration(spans, predicted if is_effect else None, observed, study, level)
            tables[study.arms.labels[code]] = (*ranking.rate(spans, sign * observed, study, level), calibration)
    return [pd.concat({arm: each[at] for arm, each in tables.items()}, names=["arm"]) for at in range(3)]


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    *,
    treatment: Any,
    adjust: Any = None,
    strata: Any = None,
    propensity: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    cv: int = 5,
    level: float = 0.95,
    random_state: int | None = 0,
    progress: bool | str = "auto",
) -> Evaluation:
    """Refit ``model`` on training folds, and judge its recommendations on the held-out rows with AIPW scores.

    ``model`` is a jaxtem estimator, or a pipeline that ends in one. Its ``maximize``, ``reference`` and
    ``assignment`` apply here too. A gain is claimed only if the rule beats every single arm.
    """
    final = model.steps[-1][1] if hasattr(model, "steps") else model
    if not isinstance(final, FittedEstimator):
        raise TypeError(f"model must be a jaxtem estimator or a pipeline that ends in one, not {type(final).__name__}.")
    options.between("level", level, 0, 1)
    recipe = Recipe(final.assignment, cv=cv, seed=options.check_run(random_state, progress))
    final._check_options()
    # A pipeline may be there to convert or drop the very columns that jaxtem refuses.
    usable = X if final is model else usable_columns(X)
    study = read_study(usable, y, treatment, adjust, strata, propensity, sample_weight, groups, final.reference)
    folds = make_folds(study, cv, recipe.seed, "evaluation")
    tests = folds == np.arange(folds.max() + 1)[:, None]

    with lanes.working(progress):
        benefit, nuisances = _cross_fit(model, X, study, recipe, tests)

    sign, arms = 1 if final.maximize else -1, study.arms
    scores, chosen = aipw_scores(nuisances, nuisances.means), (sign * benefit).argmax(axis=1)
    followed = scores[np.arange(len(chosen)), chosen, None]
    values = Means.of(np.hstack([scores, followed]), study).along(np.eye(study.n_arms + 1), level)
    over_arms = Means.of(sign * (followed - scores), study)
    gains = over_arms.along(np.eye(study.n_arms), level)
    # Whichever arm was luckiest sets the upper limit, so that limit allows for there being several.
    upper = over_arms.along(np.eye(study.n_arms), 1 - (1 - level) / study.n_arms)["upper"].min()
    values["recommended"] = np.bincount(chosen, study.weights, study.n_arms + 1) / study.weights.sum()
    rate, curve, calibration = _rankings(study, folds, benefit, scores, sign, isinstance(final, EffectEstimator), level)
    return Evaluation(
        value=float(values["estimate"].iloc[-1]),
        value_interval=(float(values["lower"].iloc[-1]), float(values["upper"].iloc[-1])),
        arm_values=values.iloc[arms.order].set_index(pd.Index(arms.name(np.array(arms.order)), name="arm")),
        best_arm=arms.labels[int(gains["estimate"].argmin())],
        gain=float(gains["estimate"].min()),
        gain_interval=(float(gains["lower"].min()), float(upper)),
        reference=arms.labels[arms.baseline],
        rate=rate.droplevel(1),
        rate_curve=curve,
        calibration=calibration,
        recommendations=pd.Series(arms.name(chosen), study.index, name="recommendation"),
        level=level,
        _title=f"Evaluation of {type(final).__name__}: {len(folds):,} rows in {len(tests)} folds",
        _study=study_sections(arms, final.maximize, describe(nuisances, "", "squared"), study.index[nuisances.capped]),
    )
