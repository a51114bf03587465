"""Outcome-weighted learning: a treatment rule as a weighted classifier."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import clone

from ..learners.curves import Curves
from ..learners.features import Features
from ..learners.surfaces import Averaged
from ..recipes.nuisances import Recipe, fit_nuisances
from ..runtime import lanes, memory
from ..study import options
from ..study.new_rows import Frame
from ..study.reading import Study
from ..task import Task
from .fitted import FittedEstimator
from .selector import ModifierSelector

COSTS, WIDTHS = (0.25, 1.0, 4.0, 16.0), (0.05, 0.25, 1.0)
# Every row may become a support vector, which each prediction must visit.
MOST_ROWS, MOST_COLUMNS = 20_000, 4096
# An SVM's time grows with the square of its rows at least, and it cannot be interrupted.
MOST_MACHINE_ROWS, MOST_TUNING_ROWS = 2500, 1200
ENOUGH_HELD_OUT = 3000


def _gaussian(a: np.ndarray, b: np.ndarray, gamma: float) -> np.ndarray:
    exponent = (2 * gamma * a) @ b.T
    exponent -= gamma * (a**2).sum(axis=1)[:, None]
    exponent -= gamma * (b**2).sum(axis=1)
    return np.exp(exponent, out=exponent)


def _inputs(encoder: Features | Curves | Averaged, values: np.ndarray) -> np.ndarray:
    if isinstance(encoder, Features):
        return encoder.transform(values).astype(np.float64)
    return np.hstack([np.zeros((len(values), 1)), *(encoder.component(term, x) for term, x in enumerate(values.T))])


@dataclass(frozen=True, eq=False)
class Machine:
    """A Gaussian-kernel SVM whose decision is positive where the second arm has the larger outcome."""

    encoder: Features | Curves | Averaged
    support: np.ndarray
    dual: np.ndarray
    intercept: float
    gamma: float

    def decide(self, values: np.ndarray) -> np.ndarray:
        pieces = np.array_split(
            _inputs(self.encoder, values), 1 + len(values) // memory.chunk_rows(16 * len(self.dual))
        )
        return (
            np.concatenate([_gaussian(piece, self.support, self.gamma) @ self.dual for piece in pieces])
            + self.intercept
        )


def _tuning_splits(rows: np.ndarray, folds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Training and held-out rows, fold by fold until enough have been held out to tell the settings apart."""
    splits: list[tuple[np.ndarray, np.ndarray]] = []
    for fold in np.unique(folds[rows]):
        if sum(len(test) for _, test in splits) < ENOUGH_HELD_OUT:
            train = rows[folds[rows] != fold]
            size = min(len(train), MOST_TUNING_ROWS)
            splits.append((train[np.linspace(0, len(train) - 1, size).astype(int)], rows[folds[rows] == fold]))
    return splits


def _fit_machine(
    encoder: Features | Curves | Averaged, inputs: np.ndarray, advantage: np.ndarray, task: Task
) -> Machine:
    """``advantage`` is each row's evidence for the second arm: its sign is the label and its size the weight.

    A large study is dealt into parts whose machines are averaged, so the time grows in proportion to its rows.
    """
    from sklearn.svm import SVC

    label, weight, variance = advantage > 0, abs(advantage) / abs(advantage).mean(), inputs.var(axis=0).sum()
    counted = np.flatnonzero(weight)
    splits = _tuning_splits(counted, task.folds)
    if variance < 1e-12 or any(np.ptp(label[train].astype(int)) == 0 for train, _ in splits):
        return Machine(encoder, inputs[:0], np.zeros(0), float(advantage.mean()), 1.0)

    def solve(kernel: np.ndarray, own: np.ndarray, cost: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The support's positions in ``own``, its coefficients, and the intercept."""
        lanes.stop_if_cancelled()
        with config_context(assume_finite=True, skip_parameter_validation=True):
            machine = SVC(C=cost, kernel="precomputed").fit(kernel, label[own], sample_weight=weight[own])
        return machine.support_, machine.dual_coef_[0], float(machine.intercept_[0])

    def held_out_values(width: float) -> list[float]:
        values = np.zeros(len(COSTS))
        for train, test in splits:
            among, across = (_gaussian(inputs[rows], inputs[train], width / variance) for rows in (train, test))
            for at, cost in enumerate(COSTS):
                support, dual, intercept = solve(among, train, cost)
                values[at] += advantage[test] @ (across @ np.bincount(support, dual, len(train)) + intercept > 0)
        return list(values)

    width, cost = np.unravel_index(np.argmax(lanes.run(held_out_values, WIDTHS)), (len(WIDTHS), len(COSTS)))
    gamma = float(WIDTHS[width] / variance)
    # Rows are dealt by label and weight, so that the parts are alike.
    dealt = counted[np.argsort(advantage[counted], kind="stable")]
    count = -(-len(dealt) // MOST_MACHINE_ROWS)

    def part(first: int) -> tuple[np.ndarray, np.ndarray, float]:
        own = np.sort(dealt[first::count])
        if label[own].all() or not label[own].any():
            return own[:0], np.zeros(0), np.sign(advantage[own[0]]) / count
        support, dual, intercept = solve(_gaussian(inputs[own], inputs[own], gamma), own, COSTS[cost])
        return own[support], dual / count, intercept / count

    support, dual, intercept = map(np.hstack, zip(*lanes.run(part, range(count)), strict=True))
    return Machine(encoder, inputs[support], dual, float(intercept.sum()), gamma)


class OutcomeWeightedRule(FittedEstimator):
    """Outcome-weighted learning for two arms, with a Gaussian kernel tuned by the cross-validated value.

    Each row is weighted by its residual from the main effect, over its propensity. A negative residual counts for
    the other arm.

    Parameters
    ----------
    features : ``"all"`` covariates; the ``"selected"`` modifiers, which is Park's OWL (FS); or their fitted curves,
        ``"transformed"``, which is OWL (FT).
    selector : the ``ModifierSelector`` behind the last two. By default it has this rule's options.
    """

    _result: Machine
    _benefit_has_units = False

    def __init__(
        self,
        features: str = "all",
        *,
        selector: ModifierSelector | None = None,
        assignment: Any = "auto",
        main_effect: Any = "auto",
        reference: Any = None,
        maximize: bool = True,
        cv: int = 5,
        random_state: int | None = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.features = features
        self.selector = selector
        self.assignment = assignment
        self.main_effect = main_effect
        self.reference = reference
        self.maximize = maximize
        self.cv = cv
        self.random_state = random_state
        self.progress = progress

    def _check_options(self) -> Recipe:
        options.one_of("features", self.features, ("all", "selected", "transformed"))
        if not isinstance(self.selector, ModifierSelector | None):
            raise TypeError(f"selector must be a ModifierSelector or None, not {type(self.selector).__name__}.")
        return Recipe(self.assignment, self.main_effect, "auto", self.cv, self._check_common())

    def _check_size(self, study: Study) -> None:
        rows, columns = study.covariates.shape
        if study.n_arms != 2:
            raise ValueError(
                f"OutcomeWeightedRule compares two arms, and treatment has {study.arms.listing}. Use ModifierSelector."
            )
        if rows > MOST_ROWS:
            raise ValueError(f"OutcomeWeightedRule takes at most {MOST_ROWS} rows, and X has {rows}. Use RobustCATE.")
        if self.features == "all" and columns > MOST_COLUMNS:
            raise ValueError(
                f"features='all' takes at most {MOST_COLUMNS} columns, and X has {columns}. Use 'transformed'."
            )

    def _select(self, study: Study, recipe: Recipe) -> ModifierSelector:
        default = ModifierSelector(
            assignment=self.assignment, main_effect=self.main_effect, cv=self.cv, random_state=recipe.seed
        )
        selector = clone(self.selector or default)
        return selector._fit_study(study, selector._check_options())

    def _fit_study(self, study: Study, recipe: Recipe) -> Self:
        self._check_size(study)
        selector = None if self.features == "all" else self._select(study, recipe)
        # The default selector has this rule's options, and so its nuisances.
        nuisances = selector._rows("OWL").nuisances if selector and not self.selector else fit_nuisances(study, recipe)
        task = nuisances.task("mcm-ea")
        columns = selector._frame.columns if selector else np.arange(study.covariates.shape[1])
        table = study.covariates.table(columns)
        encoder = selector._result.model if selector and self.features == "transformed" else Features.learn(table)
        advantage = task.weights * task.target * (2 * study.arm - 1)
        machine = _fit_machine(encoder, _inputs(encoder, table.values), advantage, task)
        return self._adopt(Frame(study.covariates.schema, study.arms, columns, self.maximize), machine)

    def _benefit(self, values: np.ndarray) -> np.ndarray:
        return self._result.decide(values)[:, None] * [-1, 1]

    def _finish(self) -> None:
        """Nothing waits for a request."""
