"""Results that wait for a request. Each is computed from the training rows once, and is then kept and saved."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..learners.base import Band
from ..recipes.baseline import Baseline
from ..recipes.penalised import PathRecord
from ..recipes.selection import Selection
from ..reports.averages import Means


@dataclass(eq=False)
class Findings:
    """A field is ``None``, or lacks a key, until that result has been computed."""

    band: Band | None = None
    baseline: Baseline | None = None
    importances: tuple[np.ndarray, np.ndarray] | None = None
    """Each covariate's share of the effect's variation, and how much of that comes from its being missing."""
    averages: dict[str, list[Means]] = field(default_factory=dict)
    balance: dict[str, pd.DataFrame] = field(default_factory=dict)
    """By target."""
    sensitivity: dict[int, dict[int, Means]] = field(default_factory=dict)
    """By the arm that the others are compared with, and then by arm."""

    # A selector's.
    keep: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    path: PathRecord | None = None
    selection: Selection | None = None
    p_value: float | None = None
    """The test of heterogeneity, in a model of format 1."""
    own_p_values: dict[int, float] | None = None
    correlates: dict[int, list[int]] | None = None
