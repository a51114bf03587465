"""The result of ``evaluate``, and its verdict."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..reports.layout import Summary, number


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Held-out results, in the outcome's units. Values and gains are net of any costs.

    Attributes
    ----------
    value, value_interval : the mean outcome if everyone followed the rule.
    arm_values : for each arm, the mean outcome if everyone had it, and the share of rows that the rule sends to it.
    best_arm, gain, gain_interval : the rule's advantage over the best single arm. Positive is always better. Under a
        budget, an arm other than the reference goes to as many rows as the budget allows, chosen at random.
    qini : by budget, the share of rows ``treated`` and the rule's gain for each row over giving everyone the reference
        arm, with its interval. ``random`` is the gain from spending that budget at random on the best other arm.
    rate, rate_curve : for each arm against the reference, the rank-weighted average effect and its curve.
    calibration : for each arm against the reference, predicted and observed effects in fifths of the rows.
    recommendations : each row's arm, from the fit that did not see it.
    personal : whether any of the fits gave different rows different arms.
    """

    value: float
    value_interval: tuple[float, float]
    arm_values: pd.DataFrame
    best_arm: Any
    gain: float
    gain_interval: tuple[float, float]
    reference: Any
    qini: pd.DataFrame
    rate: pd.DataFrame
    rate_curve: pd.DataFrame
    calibration: pd.DataFrame
    recommendations: pd.Series
    personal: bool
    budget: float | None
    outcome: str
    level: float
    _title: str
    _study: dict[str, list]

    @property
    def helps(self) -> bool:
        """Whether the rule is shown to beat every single arm."""
        return self.personal and self.gain_interval[0] > 0

    @property
    def harms(self) -> bool:
        """Whether some single arm is shown to beat the rule."""
        return self.gain_interval[1] < 0

    @property
    def _rival(self) -> str:
        if self.budget is None or self.budget == 1 or self.best_arm == self.reference:
            return f"giving everyone arm {self.best_arm}"
        return f"giving arm {self.best_arm} to a random {100 * self.budget:g}% of the rows"

    @property
    def _is_rival(self) -> bool:
        return self.gain == 0 and bool((self.recommendations == self.best_arm).all())

    @property
    def verdict(self) -> str:
        """The conclusion in plain words."""
        if self.helps:
            rival = "giving everyone the same arm" if self.budget is None else "spending the budget at random"
            return f"The personal rule helps: on held-out rows it beats {rival}."
        arms, opening = self.recommendations.unique(), ""
        if len(arms) == 1:
            opening = f"The rule is not personal: it gives everyone the same arm, {arms[0]}. "
        elif not self.personal:
            opening = "The rule is not personal: each fit gives everyone the same arm, and the fits disagree on which. "
        if self.harms:
            return f"{opening}The rule does harm: on held-out rows it is worse than {self._rival}."
        reason = "that is the best single arm" if self._is_rival else f"it is not shown to beat {self._rival}"
        return f"{opening}There is little evidence that a personal rule helps: {reason}."

    def summary(self) -> Summary:
        """One screen that ends with the verdict. It is HTML in a notebook."""

        def with_interval(value: float, interval: Any) -> str:
            lower, upper = map(number, interval)
            return f"{number(value)} ({100 * self.level:g}% interval {lower} to {upper})"

        arms, rate = (frame.reset_index().astype({"arm": str}) for frame in (self.arm_values, self.rate))
        sections: dict[str, list] = {"Mean outcome if everyone had one arm": [arms.round({"recommended": 3})]}
        if self.rate["se"].any():
            sections[f"Does the model rank who benefits? RATE against arm {self.reference}; zero means no"] = [rate]
        lines = [f"Mean outcome: {with_interval(self.value, self.value_interval)}."]
        if self.budget is not None:
            at = self.qini.loc[self.budget]
            lines.append(f"Budget: {100 * self.budget:g}% may leave arm {self.reference}, and {at['treated']:.1%} do.")
            if self.best_arm != self.reference:
                gain = with_interval(at["estimate"], at[["lower", "upper"]])
                lines.append(f"Gain over giving everyone arm {self.reference}: {gain}.")
        if not self._is_rival:
            gain = with_interval(self.gain, self.gain_interval)
            lines.append(f"Gain over {self._rival}, the best choice that ignores the covariates: {gain}.")
        return Summary(self._title, self._study | sections | {"The rule": lines, "Verdict": [self.verdict]})

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
