"""What every kind of outcome offers, and the plain kind: one number for each row."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from ..kernels.hazards import Exposure
from . import frames, gaps
from .messages import some
from .vectors import Rows

_KINDS = "y must be one number for each row: continuous, a count, or binary as 0/1, booleans or 'Yes'/'No'."
_SHAPES = f"{_KINDS} For a censored time, pass jaxtem.Survival(time, event, horizon)."
_ANSWERS = {0: r"(0[\W_]+)?(no|n|false|f)|0", 1: r"(1[\W_]+)?(yes|y|true|t)|1"}
_TO_NAN = "Make it NaN with pandas.Series(y).replace({codes}, numpy.nan)."
# One or two isolated outcomes are gross errors, which a fit names and sets aside.
LEAST_REPEATS = 3


class Models(Protocol):
    """Out-of-fold predictions from the covariates and the arm, which ``recipes.completion`` supplies."""

    @property
    def arm(self) -> np.ndarray: ...

    @property
    def weights(self) -> np.ndarray: ...

    @property
    def floor(self) -> float:
        """The least chance of being observed that may be inverted."""

    def hazards(self, exposure: Exposure) -> np.ndarray:
        """(step, row) chances that something happens in a step to a row that is still at risk."""

    def means(self, y: np.ndarray, known: np.ndarray, loss: str) -> tuple[np.ndarray, str]:
        """Every row's expected y, from the ``known`` rows, and the loss that their residuals asked for."""


class Followed(NamedTuple):
    """(step, row) ``chances`` of not being censored, for steps that end at the ``grid``."""

    grid: np.ndarray
    chances: np.ndarray


class Completed(NamedTuple):
    pseudo: np.ndarray
    """A number for every row, with the outcome's mean given the covariates and the arm. Averages use it."""
    target: np.ndarray
    """What curves are fitted to, with these further ``weights`` and this ``loss``."""
    weights: np.ndarray
    loss: str
    followed: Followed | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """The outcome as given: a number for each row, which may be binary. Other kinds override what differs."""

    values: np.ndarray
    name: str
    event: str | None = None
    """The label that counts as 1, if y was given as labels."""

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def as_given(self, rows: np.ndarray) -> Any:
        """Some rows, to pass as y to another fit."""
        return self.values[rows]

    @cached_property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @property
    def incomplete(self) -> bool:
        return not self.known.all()

    @property
    def binary(self) -> bool:
        return bool(np.isin(self.values[self.known], (0, 1)).all())

    @property
    def limits(self) -> np.ndarray:
        """The least and the most that an expected outcome can be, rounded outwards to give away no row's value."""
        least, most = np.nanmin(self.values), np.nanmax(self.values)
        step = np.ldexp(1.0, np.frexp(most - least)[1] - 7)
        return np.array([np.floor(least / step), np.ceil(most / step)]) * step

    @property
    def span(self) -> float:
        """The most by which two arms' means can differ."""
        values = self.values[self.known]
        return float(np.ptp(values)) if ((values == values.min()) | (values == values.max())).all() else np.inf

    @property
    def events(self) -> np.ndarray | None:
        """The rows that had the event, if there is such a thing."""
        return self.values == 1 if self.binary else None

    def shown(self, pseudo: np.ndarray) -> np.ndarray:
        """What tables and plots give as each row's outcome. NaN leaves a row out."""
        return self.values

    def columns(self) -> list[np.ndarray]:
        """What no covariate may be a copy of."""
        return [self.values]

    def check(self, arm: np.ndarray, labels: list, index: pd.Index) -> None:
        """Refuse an outcome that cannot compare these arms."""
        refuse_constant(self.values[self.known])
        refuse_codes(self.values[self.known])

    def tallies(self) -> dict[str, np.ndarray]:
        """Kinds of rows, which a summary counts in each arm."""
        return {}

    def notes(self) -> list[str]:
        """What a summary says is estimated and assumed."""
        return []

    def loss(self, asked: str) -> str:
        return asked

    def signals(self, arm: np.ndarray) -> list[np.ndarray]:
        """What a search of a wide table should try to predict, so that ``complete`` has the covariates it needs."""
        return []

    def complete(self, models: Models, loss: str) -> Completed:
        return Completed(self.values, self.values, np.ones(len(self.values)), loss)


def _answer(label: Any) -> int | None:
    return next((value for value, words in _ANSWERS.items() if re.fullmatch(words, str(label), re.IGNORECASE)), None)


def read_numbers(rows: Rows, name: str, series: pd.Series, hint: str) -> tuple[np.ndarray, str | None]:
    """The values, with NaN for gaps, and if they were labels such as "Yes" and "No", the label that counts as 1."""
    event = None
    if not frames.holds_numbers(series):
        codes, labels = frames.factorise(series, name)
        answers = {label: _answer(label) for label in labels if label is not None}
        if any(isinstance(label, str) for label in answers) and None not in answers.values():
            event = next((str(label) for label, answer in answers.items() if answer), None)
            series = pd.Series(np.array([answers.get(label, np.nan) for label in labels], float)[codes])
        elif len(answers) == 2 and all(isinstance(label, str) for label in answers):
            first, second = sorted(answers)
            raise ValueError(
                f"{name} holds the labels {first!r} and {second!r}, which do not say which is the event. If it is "
                f"{second!r}, convert them with pandas.Series({name}).map({{{first!r}: 0, {second!r}: 1}})."
            )
    return rows.numbers(name, pd.Index(series), hint, gaps=True), event


def read_plain(rows: Rows, y: Any) -> Outcome:
    name = name if isinstance(name := getattr(y, "name", None), str) and name else "outcome"
    values, event = read_numbers(rows, "y", rows.vector("y", y, _SHAPES), _KINDS)
    return Outcome(values, name, event)


def refuse_constant(y: np.ndarray) -> None:
    if np.ptp(y) == 0:
        raise ValueError(f"y is constant ({y[0]:g}), so there is no effect to estimate. {_KINDS}")


def refuse_codes(y: np.ndarray, name: str = "y", remedy: str = _TO_NAN) -> None:
    """Refuse a missing-value code. To guess either way would change the estimand or the answer."""
    if not gaps.is_code(gaps.extremes(y[None])).any():
        return
    if (coded := gaps.find_codes(y[None], LEAST_REPEATS)[0]).any():
        codes, (low, high) = gaps.quoted(y[coded]), gaps.extremes(y[None, ~coded])[:, 0]
        raise ValueError(
            f"{name} is {some(codes)} in {coded.sum()} rows, far from its other values ({low:.4g} to {high:.4g}), "
            f"which looks like a code for a missing value. {remedy.format(codes=codes)} If the value is real, give "
            f"{name} in other units."
        )
