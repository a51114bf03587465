"""The reports that follow from a fitted effect and its training rows."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..reports.averages import Means
from ..reports.cells import Scored
from ..reports.scales import read_scale
from ..reports.sensitivity import moments_against, read_strength, sensitivity_table
from ..reports.subgroups import subgroup_table
from ..runtime import lanes
from ..study import options
from ..study.benchmark import without_covariates
from ..study.messages import held_warnings
from ..study.reading import Study
from ..study.subgroups import read_factors, refuse_own_predictions
from .fitted import FittedEstimator
from .folds import fit_without, held_out_rows, refuse_small_folds

HELD_OUT_FOLDS = 5


class Reporting(FittedEstimator):
    @abstractmethod
    def _scored(self, what: str) -> Scored:
        """The training rows with their nuisances. ``what`` names the caller, for the error if there are none."""

    def _versus(self, versus: Any) -> int:
        return self._frame.arms.baseline if versus is None else self._frame.arms.code(versus, "versus")

    def _unfitted(self) -> Self:
        """A copy with the options that this fit had, whatever ``set_params`` has done since."""
        return type(self)(**self._fitted_params | {"progress": False})

    def _refuse_own_predictions(self, study: Study, columns: list[pd.Series]) -> None:
        values = study.covariates.table(self._frame.columns).values
        with lanes.working():
            fitted = self._benefit(values)
        for column in columns:
            refuse_own_predictions(column, values, fitted, self.__dict__.get("_held_out"))

    def subgroups(self, by: Any, versus: Any = None, scale: str = "difference", level: float = 0.95) -> pd.DataFrame:
        """A trial report's table: the average effect at each level of each covariate, with tests of interaction.

        Parameters
        ----------
        by : names of columns of X or ``adjust``, or a series or frame of values for each row. Each is
            taken on its own. A number with more than five values is cut at its quartiles; a mapping such as
            ``{"age": [65, 75], "sex": None}`` gives your own cuts. Missing values form a level. ``None`` gives one
            level with every row.
        versus : the arm that the others are compared with, by default the reference.
        scale : ``"difference"``, ``"ratio"`` or, for a binary outcome, ``"odds"``.

        Returns
        -------
        A frame indexed by covariate and level, with a row for each ``arm``. ``n`` counts the level's rows in all arms.
        ``n_arm``, ``events_arm`` (of a binary or censored outcome), ``mean_arm`` and their ``_versus`` twins are as
        observed. Missing outcomes add ``missing_arm``. A ``Survival`` adds ``censored_arm`` and ``at_risk_arm``, and
        its ``mean_arm`` allows for censoring.
        ``estimate``, ``se``, ``lower`` and ``upper`` are adjusted by AIPW; a ratio's ``se`` is that of its logarithm.
        ``shrunk`` pulls a covariate's levels together by the James-Stein rule, and ``p_interaction`` tests
        that they have the same effect on this scale. A level with under two independent outcomes in an arm has NaN.
        """
        scored = self._scored("subgroups")
        options.between("level", level, 0, 1)
        study, against = scored.study, self._versus(versus)
        link = read_scale(scale, study.binary, np.average(scored.scores, axis=0, weights=study.weights))
        columns, factors = read_factors(study, by)
        self._refuse_own_predictions(study, columns)
        return subgroup_table(scored, factors, against, link, level)

    def sensitivity(
        self, benchmark: Any = None, versus: Any = None, level: float = 0.95, *, strength: Any = None
    ) -> pd.DataFrame:
        """How strong a hidden confounder must be to explain each average effect away (Chernozhukov et al., 2022).

        Parameters
        ----------
        benchmark : names of columns of X or ``adjust``. The model is fitted again without them, to bound the effect
            under a hidden confounder that is as strong as they are together.
        strength : instead of a benchmark, the confounder's two shares ``(outcome, arm)``, or one number for both.

        Returns
        -------
        A frame by arm. ``robustness`` is the share of the residual variation in both arm and outcome that a confounder
        must explain to bring ``estimate`` to zero, and ``robustness_interval`` the share that lets its interval reach
        zero. A benchmark or strength adds ``outcome_share`` and ``arm_share``, the ``least`` and ``most`` that the
        effect could then be, and their confidence limits ``lower`` and ``upper``.
        """
        self._check_fitted()
        options.between("level", level, 0, 1)
        arms, against = self._frame.arms, self._versus(versus)
        if benchmark is None:
            return sensitivity_table(self._moments(against), arms, against, level, read_strength(strength))
        if strength is not None:
            raise ValueError("Pass benchmark= or strength=, not both: a benchmark is a way to choose the strength.")
        scored = self._scored("sensitivity(benchmark=...)")
        study, short = without_covariates(scored.study, benchmark), self._unfitted()
        with lanes.working(), held_warnings():
            short._fit_study(study, short._check_options())
        without = moments_against(replace(short._scored("sensitivity"), study=scored.study), against)
        return sensitivity_table(self._moments(against), arms, against, level, without)

    def _moments(self, versus: int) -> dict[int, Means]:
        if versus not in (known := self._found.sensitivity):
            with lanes.working():
                known[versus] = moments_against(self._scored("sensitivity"), versus)
        return known[versus]

    @cached_property
    def _held_out(self) -> np.ndarray:
        study, model = self._scored("held_out_").study, self._unfitted()
        tests = held_out_rows(study, HELD_OUT_FOLDS, model._check_common())
        refuse_small_folds(study, tests, HELD_OUT_FOLDS)

        def benefit(test: np.ndarray) -> np.ndarray:
            with held_warnings():
                return fit_without(model, study, test)._benefit_by_label(study.covariates, study.arms.labels)

        with lanes.working(self.progress):
            benefits = np.array(lanes.run(benefit, list(tests), width=study.covariates.lanes, label="Holding out"))
        # A fit's level is low when its held-out rows' effects are high. Left in, it would pass for a ranking.
        levels = np.average(benefits, axis=1, weights=study.weights)
        own = (benefits - levels[:, None])[tests.argmax(axis=0), np.arange(tests.shape[1])]
        return np.where(abs(own) > 1e-6 * abs(benefits).max(), own, 0) + levels.mean(axis=0)

    @property
    def held_out_(self) -> pd.DataFrame:
        """Each training row's out-of-fold ``effect`` and AIPW ``score``, for each arm against the reference.

        The columns have two levels, so ``held_out_["effect"][arm]`` is a series. The effects come from five fits of
        the whole model, each without a fifth of the rows, which are made on first use and moved to a common mean.
        Unlike ``predict`` on the training rows, they may define the subgroups of ``subgroups`` or ``average_effects``.
        """
        scored, arms = self._scored("held_out_"), self._frame.arms
        others = [code for code in arms.order if code != arms.baseline]
        parts = {
            name: pd.DataFrame(values[:, others] - values[:, [arms.baseline]], columns=arms.name(np.array(others)))
            for name, values in (("effect", self._held_out), ("score", scored.scores))
        }
        return pd.concat(parts, axis=1, names=[None, "arm"]).set_axis(scored.study.index)

    def __dir__(self) -> Iterable[str]:
        # scikit-learn reads every listed attribute to display a model, and this one would start five fits.
        return [name for name in object.__dir__(self) if "held_out" not in name and hasattr(self, name)]
