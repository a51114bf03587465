"""The outcome, as one number for each row."""

import re
from typing import Any

import numpy as np
import pandas as pd

from . import frames, gaps
from .messages import some
from .vectors import Rows

_KINDS = "y must be one number for each row: continuous, a count, or binary as 0/1, booleans or 'Yes'/'No'."
_SHAPES = f"{_KINDS} For a censored time, pass jaxtem.Survival(time, event, horizon)."
_ANSWERS = {0: r"(0[\W_]+)?(no|n|false|f)|0", 1: r"(1[\W_]+)?(yes|y|true|t)|1"}
# One or two isolated outcomes are gross errors, which a fit names and sets aside.
LEAST_REPEATS = 3


def _answer(label: Any) -> int | None:
    return next((value for value, words in _ANSWERS.items() if re.fullmatch(words, str(label), re.IGNORECASE)), None)


def read_outcome(rows: Rows, y: Any) -> tuple[np.ndarray, str | None]:
    """The values and, if they were labels such as "Yes" and "No", the label that counts as 1."""
    series, event = rows.vector("y", y, _SHAPES), None
    if not frames.holds_numbers(series):
        codes, labels = frames.factorise(series, "y")
        answers = {label: _answer(label) for label in labels if label is not None}
        if any(isinstance(label, str) for label in answers) and None not in answers.values():
            event = next((str(label) for label, answer in answers.items() if answer), None)
            series = pd.Series(np.array([answers.get(label, np.nan) for label in labels], float)[codes])
        elif len(answers) == 2 and all(isinstance(label, str) for label in answers):
            first, second = sorted(answers)
            raise ValueError(
                f"y holds the labels {first!r} and {second!r}, which do not say which is the event. If it is "
                f"{second!r}, convert them with pandas.Series(y).map({{{first!r}: 0, {second!r}: 1}})."
            )
    return rows.numbers("y", pd.Index(series), _KINDS), event


def refuse_constant(y: np.ndarray) -> None:
    if np.ptp(y) == 0:
        raise ValueError(f"y is constant ({y[0]:g}), so there is no effect to estimate. {_KINDS}")


def refuse_codes(y: np.ndarray, name: str = "y") -> None:
    """Refuse a missing-value code. To guess either way would change the estimand or the answer."""
    if not gaps.is_code(gaps.extremes(y[None])).any():
        return
    if (coded := gaps.find_codes(y[None], LEAST_REPEATS)[0]).any():
        codes, (low, high) = gaps.quoted(y[coded]), gaps.extremes(y[None, ~coded])[:, 0]
        raise ValueError(
            f"{name} is {some(codes)} in {coded.sum()} rows, far from its other values ({low:.4g} to {high:.4g}), "
            f"which looks like a code for a missing value. Make it NaN with pandas.Series({name}).replace({codes}, "
            f"numpy.nan). If the value is real, give {name} in other units."
        )
