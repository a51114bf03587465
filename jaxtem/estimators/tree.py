"""A treatment rule that fits on a slide."""

from typing import Any, Self

import numpy as np
import pandas as pd

from ..recipes.nuisances import Recipe, fit_nuisances
from ..recipes.policy_tree import Goal, best_tree
from ..reports import rule
from ..reports.averages import aipw_scores
from ..reports.layout import Summary
from ..reports.summary import Facts, describe
from ..runtime import lanes
from ..study import options
from ..study.arms import Arms
from ..study.costs import read_cost
from ..study.covariates import Covariates
from ..study.new_rows import Frame
from ..study.reading import Study
from ..study.scores import read_scores
from ..study.tables import read_covariates
from ..study.vectors import Rows, read_weights
from .fitted import FittedEstimator

MOST_DEPTH, MOST_BINS = 3, 256


class PolicyTree(FittedEstimator):
    """The best shallow decision tree for assigning arms (Athey and Wager, 2021; Zhou, Athey and Wager, 2023).

    Maximises ``sum_i w_i (score_i(tree(x_i)) - cost(tree(x_i)))``, where ``score_i(a)`` is row i's cross-fitted AIPW
    score for arm a. The search is exhaustive over binned covariates, not greedy. Each cut is then moved to the best
    value between the bins' edges. A factor's levels split as sets, and missing values take the better side.

    Parameters
    ----------
    depth : the most questions that the rule asks of one person: 1, 2 or 3.
    min_leaf : the fewest training rows in a leaf.
    cost : a mapping from arm to its cost in the outcome's units, or one number for every arm but the reference.
    bins : the most bins for a covariate. One with no more distinct values than this is searched at every cut.
    """

    _result: rule.Tree

    def __init__(
        self,
        depth: int = 2,
        min_leaf: int = 20,
        cost: Any = None,
        *,
        bins: int = 32,
        assignment: Any = "auto",
        main_effect: Any = "auto",
        reference: Any = None,
        maximize: bool = True,
        cv: int = 5,
        random_state: int | None = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.depth = depth
        self.min_leaf = min_leaf
        self.cost = cost
        self.bins = bins
        self.assignment = assignment
        self.main_effect = main_effect
        self.reference = reference
        self.maximize = maximize
        self.cv = cv
        self.random_state = random_state
        self.progress = progress

    def _check_options(self) -> Recipe:
        options.whole("depth", self.depth, 1, MOST_DEPTH)
        options.whole("min_leaf", self.min_leaf, 1)
        options.whole("bins", self.bins, 2, MOST_BINS)
        return Recipe(self.assignment, self.main_effect, "auto", self.cv, self._check_common())

    def _fit_study(self, study: Study, recipe: Recipe) -> Self:
        costs = read_cost(self.cost, study.arms)
        nuisances = fit_nuisances(study, recipe)
        scores, facts = aipw_scores(nuisances), describe(nuisances, "policy tree", "squared")
        return self._grow(study.covariates, study.arms, scores, costs, study.weights, facts)

    @classmethod
    def from_scores(cls, X: Any, scores: Any, *, sample_weight: Any = None, **params: Any) -> Self:
        """The best tree for your own rewards.

        ``scores`` has a row for each row of X and a column for each arm. A frame's or a mapping's columns name the
        arms; an array's are the arms 0, 1 and so on. ``params`` are the constructor's, such as ``depth``.
        """
        model = cls(**params)
        model._check_options()
        covariates = read_covariates(X)
        rows = Rows(covariates.shape[0], covariates.index)
        (scores, labels), weights = read_scores(rows, scores), read_weights(rows, sample_weight)
        arms, kept = Arms.with_reference(labels, model.reference), np.flatnonzero(weights)
        covariates = covariates if weights.all() else covariates.take(kept)
        with lanes.working(model.progress):
            return model._grow(covariates, arms, scores[kept], read_cost(model.cost, arms), weights[kept], None)

    def _grow(
        self,
        covariates: Covariates,
        arms: Arms,
        scores: np.ndarray,
        costs: np.ndarray,
        weights: np.ndarray,
        facts: Facts | None,
    ) -> Self:
        table = covariates.table(np.arange(covariates.shape[1]))
        goal = Goal(self.maximize, costs, arms.baseline, self.depth, self.min_leaf, self.bins)
        root = best_tree(table, scores, weights, goal)
        frame = Frame(covariates.schema, arms, root.columns, self.maximize)
        self._adopt(frame, rule.Tree.of(root, costs, table, facts))
        if isinstance(self.cost, pd.Series):
            # A file keeps a series' values and not its index.
            self._fitted_params["cost"] = self.cost.to_dict()
        return self

    def _benefit(self, values: np.ndarray) -> np.ndarray:
        root = self._result.root
        return np.array([leaf.means for leaf in root.leaves])[root.leaf_of(values, self._frame.columns)]

    def _costs(self, cost: Any) -> np.ndarray:
        return self._result.costs if cost is None else super()._costs(cost)

    @property
    def tree_(self) -> rule.Branch:
        """The rule as nested branches, in words."""
        self._check_fitted()
        return rule.in_words(self._result, self._frame)

    @property
    def leaves_(self) -> pd.DataFrame:
        """A row for each leaf: its ``rule`` in words, ``arm``, ``n``, and its mean score under each arm."""
        self._check_fitted()
        return rule.leaf_table(self._result, self._frame)

    def summary(self) -> Summary:
        """The rule in words, and what its leaves held. It is HTML in a notebook."""
        self._check_fitted()
        return rule.tree_summary(self._result, self._frame)

    def _finish(self) -> None:
        """Nothing waits for a request."""
