"""A user's own rewards, with a column for each arm."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from . import frames
from .messages import plain, some
from .tables import refuse_duplicates
from .vectors import MOST_ARMS, Rows


def read_scores(rows: Rows, scores: Any) -> tuple[np.ndarray, list]:
    """(row, arm) numbers, and the arms' labels."""
    table = frames.to_pandas(scores)
    if isinstance(table, pd.DataFrame):
        refuse_duplicates(table.columns, "scores")
        # Only a pandas frame has an index of its own to be checked against that of X.
        table = {label: column if table is scores else column.to_numpy() for label, column in table.items()}
    elif not isinstance(table, Mapping):
        table = dict(enumerate(np.asarray(table).T)) if np.ndim(table) == 2 else {}
    labels = [plain(label) for label in table]
    if not 2 <= len(labels) <= MOST_ARMS:
        raise ValueError(
            f"scores needs a column for each of 2 to {MOST_ARMS} arms, but its shape is {np.shape(scores)}. "
            "For one treatment's effects, pass numpy.column_stack([0 * effects, effects])."
        )
    if not all(isinstance(label, str | int | float) for label in labels):
        raise TypeError(f"scores has the columns {some(labels, 3)}. Label the arms with numbers, booleans or text.")
    return np.column_stack([rows.numbers("scores", column) for column in table.values()]), labels
