"""What a decision may cost and spend."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from . import options
from .arms import Arms


def _reference(arms: Arms, use: str) -> int:
    if arms.reference is None:
        raise ValueError(f"{use}, and any of {arms.listing} could be that. Name it with reference=.")
    return arms.reference


def read_cost(cost: Any, arms: Arms) -> np.ndarray:
    """Each arm's cost. An arm that a mapping leaves out is free, and one number is every arm's but the reference's."""
    costs = np.zeros(len(arms.labels))
    if cost is None:
        return costs
    if isinstance(cost, Mapping | pd.Series):
        given = {arms.code(label, "cost: arm"): value for label, value in cost.items()}
    elif np.ndim(cost) == 0:
        free = _reference(arms, "One number as cost is paid for every arm but the reference")
        given = {code: cost for code in range(len(costs)) if code != free}
    elif np.shape(cost) == costs.shape and set(arms.labels) == set(range(len(costs))):
        given = dict(zip(arms.order, cost, strict=True))
    else:
        raise ValueError(f"cost does not say which of the arms {arms.listing} it belongs to. Pass a mapping by arm.")
    for code, value in given.items():
        options.between(
            "cost", value.item() if hasattr(value, "item") and not np.ndim(value) else value, -np.inf, np.inf
        )
        costs[code] = value
    return costs


def read_budget(budget: Any, arms: Arms) -> float | None:
    """The share of the rows that may leave the reference arm."""
    if budget is None:
        return None
    options.between("budget", budget, 0, 1, "[]")
    _reference(arms, "budget is the share of the rows that may leave the reference arm")
    return float(budget)
