"""Does a rule beat giving everyone the best arm, and does it beat another rule?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..recipes.allocation import best_arms
from ..reports import ranking
from ..reports.rule import cost_line
from ..reports.summary import describe, study_sections
from ..runtime import lanes
from ..study import options
from ..study.reading import KEYWORDS
from .judging import Choices, Judge, judge
from .result import Evaluation


def _rankings(judged: Judge, choices: Choices, level: float) -> list[pd.DataFrame]:
    """RATE, its curve and calibration, for each arm against the reference."""
    study, reference, tables = judged.study, judged.study.arms.baseline, {}
    for code in study.arms.order:
        if code != reference:
            predicted, observed = (each[:, code] - each[:, reference] for each in (choices.benefit, judged.scores))
            spans = ranking.rank_spans(judged.sign * predicted, choices.batches, study.weights)
            calibration = ranking.calibration(spans, predicted if choices.has_units else None, observed, study, level)
            tables[study.arms.labels[code]] = (*ranking.rate(spans, judged.sign * observed, study, level), calibration)
    return [pd.concat({arm: each[at] for arm, each in tables.items()}, names=["arm"]) for at in range(3)]


def _gain(judged: Judge, choices: Choices, level: float) -> tuple[int, float, tuple[float, float]]:
    """The best single arm within the budget, and the rule's gain over it."""
    study, share = judged.study, 1 if judged.budget is None else judged.budget

    def over_rivals(worth: np.ndarray) -> np.ndarray:
        rivals = share * worth + (1 - share) * worth[:, [study.arms.baseline]]
        rivals[:, study.arms.baseline] = worth[:, study.arms.baseline]
        return judged.followed(worth, [choices]) - rivals

    over_arms, each_arm = judged.means(over_rivals), np.eye(study.n_arms)
    gains = over_arms.along(each_arm, level)
    # Whichever arm was luckiest sets the upper limit, so that limit allows for there being several.
    upper = over_arms.along(each_arm, 1 - (1 - level) / study.n_arms)["upper"].min()
    best = int(best_arms(-gains["estimate"].to_numpy(), study.arms.baseline))
    return best, float(gains["estimate"].min()), (float(gains["lower"].min()), float(upper))


def _evaluation(judged: Judge, choices: Choices, level: float) -> Evaluation:
    study, arms, chosen = judged.study, judged.study.arms, choices.queue.within(judged.budget)
    net = judged.means(lambda worth: np.hstack([worth, judged.followed(worth, [choices])]))
    values = net.along(judged.sign * np.eye(study.n_arms + 1), level)
    values["recommended"] = np.bincount(chosen, study.weights, study.n_arms + 1) / study.weights.sum()
    best, gain, gain_interval = _gain(judged, choices, level)
    rate, curve, calibration = _rankings(judged, choices, level)
    facts, fits = describe(judged.nuisances, "", "squared"), choices.batches.max() + 1
    sections = study_sections(arms, judged.maximize, facts, study.index[judged.nuisances.aside])
    if costs := cost_line(judged.costs, arms.labels):
        sections["Costs"] = [*costs, "Every mean and gain below is net of them."]
    return Evaluation(
        value=float(values["estimate"].iloc[-1]),
        value_interval=(float(values["lower"].iloc[-1]), float(values["upper"].iloc[-1])),
        arm_values=values.iloc[arms.order].set_index(pd.Index(arms.name(np.array(arms.order)), name="arm")),
        best_arm=arms.labels[best],
        gain=gain,
        gain_interval=gain_interval,
        reference=arms.labels[arms.baseline],
        qini=ranking.qini(choices.queue, judged.means, study, judged.budget, level),
        rate=rate.droplevel(1),
        rate_curve=curve,
        calibration=calibration,
        recommendations=pd.Series(arms.name(chosen), study.index, name="recommendation"),
        personal=bool(pd.Series(chosen).groupby(choices.batches).nunique().max() > 1),
        budget=judged.budget,
        outcome=study.outcome.name,
        level=level,
        _title=f"Evaluation of {choices.name}: {len(chosen):,} rows" + f" in {fits} folds" * int(fits > 1),
        _study=sections,
    )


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
    cost: Any = None,
    budget: float | None = None,
    reference: Any = None,
    maximize: bool | None = None,
    assignment: Any = None,
    cv: int = 5,
    level: float = 0.95,
    random_state: int | None = 0,
    progress: bool | str = "auto",
) -> Evaluation:
    """Estimate a rule's value, ``E[Y(rule(X))]``, by the mean AIPW score of the arm that it gives each row.

    An estimator is refitted on training folds and judged on the held-out rows. A gain is claimed only if the rule
    beats every single arm.

    Parameters
    ----------
    model : a jaxtem estimator, a pipeline that ends in one, or a fixed rule: a function from X to each row's arm.
        A fixed rule must not have been chosen on these rows.
    treatment, adjust, strata, propensity, sample_weight, groups : the study, as in ``fit``.
    cost : a mapping from arm to its cost in the outcome's units, or one number for every arm but the reference.
        Estimators decide by it, and every value is net of it. By default it is a ``PolicyTree``'s own.
    budget : the largest share of the rows that may leave the reference arm. An estimator spends it on those who
        gain most. A fixed rule that asks for more gets a random part of what it asks for.
    reference, maximize, assignment : by default the estimator's own; for a fixed rule, None, True and ``"auto"``.
    cv, level, random_state, progress : the folds, the intervals' level, the seed and the progress bar.
    """
    options.between("level", level, 0, 1)
    keywords = dict(zip(KEYWORDS, (treatment, adjust, strata, propensity, sample_weight, groups), strict=True))
    given = {"reference": reference, "maximize": maximize, "assignment": assignment, "cost": cost}
    seed = options.check_run(random_state, progress)
    with lanes.working(progress):
        judged, (choices,) = judge([model], X, y, keywords, given, budget=budget, cv=cv, seed=seed)
        return _evaluation(judged, choices, level)


def compare(
    models: Mapping[Any, Any],
    X: Any,
    y: Any,
    *,
    treatment: Any,
    adjust: Any = None,
    strata: Any = None,
    propensity: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    cost: Any = None,
    budget: float | None = None,
    reference: Any = None,
    maximize: bool | None = None,
    assignment: Any = None,
    cv: int = 5,
    level: float = 0.95,
    random_state: int | None = 0,
    progress: bool | str = "auto",
) -> pd.DataFrame:
    """Judge several models or fixed rules on the same folds and scores, each against the first.

    ``models`` maps names to anything that ``evaluate`` takes, and the other arguments are those of ``evaluate``.
    The result has a row for each name: ``value``, the mean outcome net of costs; ``difference`` from the first
    row's value, with its ``se``, ``lower`` and ``upper``; and ``treated``, the share of rows that leave the reference
    arm. Differences are paired, so only rows on which two rules disagree add noise. With ``maximize=False`` a
    negative difference is better. The intervals make no allowance for comparing many rules.
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("models must be a dict of names and models or rules, such as {'now': rule, 'new': model}.")
    options.between("level", level, 0, 1)
    keywords = dict(zip(KEYWORDS, (treatment, adjust, strata, propensity, sample_weight, groups), strict=True))
    given = {"reference": reference, "maximize": maximize, "assignment": assignment, "cost": cost}
    seed = options.check_run(random_state, progress)
    with lanes.working(progress):
        judged, choices = judge(list(models.values()), X, y, keywords, given, budget=budget, cv=cv, seed=seed)

    def differences(worth: np.ndarray) -> np.ndarray:
        return (followed := judged.followed(worth, choices)) - followed[:, :1]

    study, table = judged.study, judged.means(differences).along(judged.sign * np.eye(len(models)), level)
    table.insert(0, "value", judged.sign * np.average(judged.followed(judged.worth, choices), 0, study.weights))
    leaving = [each.queue.within(judged.budget) != study.arms.baseline for each in choices]
    table["treated"] = np.average(leaving, axis=1, weights=study.weights)
    return table.rename(columns={"estimate": "difference"}).set_axis(pd.Index(models, name="rule", tupleize_cols=False))
