"""How a fit is judged against a design's truth, alike on the device and on the host."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ..kernels.arrays import Array, namespace

MEASURES = ("true_positive_rate", "false_positives", "mse", "mae", "regret")
INTERVAL_MEASURES = ("coverage", "width")
# A replicate's test rows are the design's sample at its seed plus this, which no replicate's own seed reaches.
TEST_SEED_OFFSET = 2**31


def _with_first_arm(effects: Float[Array, "row versus"], maximize: bool) -> Float[Array, "row arm"]:
    return namespace(effects).pad(effects if maximize else -effects, ((0, 0), (1, 0)))


def of_choices(chosen: Int[Array, "row"], truth: Float[Array, "row versus"], maximize: bool) -> dict[str, Array]:
    worth = _with_first_arm(truth, maximize)
    own = (worth * (chosen[:, None] == np.arange(worth.shape[1]))).sum(axis=1)
    return {"regret": (worth.max(axis=1) - own).mean()}


def of_effects(effects: Float[Array, "row versus"], truth: Array, maximize: bool) -> dict[str, Array]:
    errors, chosen = effects - truth, _with_first_arm(effects, maximize).argmax(axis=1)
    return {"mse": (errors**2).mean(), "mae": abs(errors).mean()} | of_choices(chosen, truth, maximize)


def of_limits(limits: Float[Array, "2 row versus"], truth: Float[Array, "row versus"]) -> dict[str, Array]:
    lower, upper = limits
    return {"coverage": ((lower <= truth) & (truth <= upper)).mean(), "width": (upper - lower).mean()}


def of_selection(selected: tuple, modifiers: tuple | None) -> dict[str, Any]:
    if modifiers is None:
        return {"selected": selected}
    found = len(set(selected) & set(modifiers))
    rate = found / len(modifiers) if modifiers else np.nan
    return {"selected": selected, "true_positive_rate": rate, "false_positives": len(selected) - found}
