"""What the selector's summary says of its tests."""

import numpy as np

from ..recipes.selection import Selection
from ..study.covariates import Schema

# A double holds no smaller p-value to full precision.
LEAST_SHOWN = 1e-300


def _stated(p_value: float, is_bound: bool = False) -> str:
    return f"p {'<' if is_bound or p_value < LEAST_SHOWN else '='} {max(p_value, LEAST_SHOWN):.3g}"


def heterogeneity_notes(
    schema: Schema, found: Selection, columns: np.ndarray, kept: np.ndarray, own: dict[int, float]
) -> tuple[list[str], dict[int, str]]:
    """Lines on the test, and a remark for each kept modifier.

    ``columns`` are the model's covariates, and ``own`` holds p-values of single covariates given those.
    """
    other = " other" if len(kept) else ""
    floor = " (no bootstrap draw was as extreme)" * found.at_floor
    lines = [f"Test that no{other} covariate modifies the effect: {_stated(found.p_value, found.at_floor)}{floor}."]
    if not len(columns):
        lines.append("No modifier was selected, so the predicted effect is the same for everyone.")
    if len(columns) == len(kept) and found.runner_up in own:
        lines.append(
            f"The runner-up was {schema.label(found.runner_up)!r}: {_stated(own[found.runner_up])} on its own, "
            f"and {_stated(found.p_value, found.at_floor)} allowing for the search."
        )
    return lines, {c: "kept by request" + (f", {_stated(own[c])}" if c in own else "") for c in kept}
