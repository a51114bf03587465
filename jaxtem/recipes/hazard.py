"""Each row's out-of-fold hazard in each step of time, as a pure function."""

import numpy as np
from jaxtyping import Float, Int

from ..kernels.arrays import Array, namespace, single
from ..kernels.hazards import Exposure, Hazard, LifeTable, clock, with_baseline
from ..learners import averaged
from ..learners.averaged import Prior
from ..learners.sheets import Sheet, over_rows
from ..task import Task
from .adjustment import merged_folds
from .outcome import arm_loadings

# For the level's main effect, its contrasts between arms, and whatever changes with time.
SINGLE, PAIR, DETAIL = (1.0, 1.0, 2.0), (0.5, 2.0, 8.0), 0.5


def held_out(
    sheet: Sheet, base: Task, arm: Int[Array, "row"], exposure: Exposure, sample: tuple | None, *, n_arms: int
) -> Float[Array, "step row"]:
    """``base`` gives the weights, the folds and the design, and ``sample`` is as in ``Given``."""
    xp, base, weights = namespace(sheet, base, arm), merged_folds(base), single(base.weights)
    received, (taken, inverse) = single(arm[:, None] == np.arange(n_arms)), sample or (slice(None), 1)
    task, own = base.take(taken) if sample else base, arm[taken]
    happened, exposed = (each[:, taken] for each in exposure)
    lanes = averaged.lane_weights(task.weights * inverse, task.folds, task.n_folds)
    table = LifeTable.of(Exposure(happened, exposed), received[taken] * lanes[0, :, None])
    shapes = xp.stack([xp.ones_like(table.events[:, 0]), clock(table)])[: len(happened)]
    parts = (1, n_arms - 1, n_arms)[: 1 + len(shapes)]
    loadings = xp.kron(xp.eye(len(shapes), dtype=np.float32), arm_loadings(task, own, n_arms))
    likelihood = Hazard(
        shapes @ happened,
        exposed * (table.events > 0)[:, own],
        table.logits[:, own],
        shapes,
        loadings.reshape(-1, len(shapes), n_arms)[:, :, own],
        lanes,
        parts,
        task.design.clusters,
    )
    prior = Prior(SINGLE[: len(parts)], PAIR[: len(parts)], DETAIL)
    function = averaged.function_of(averaged.learn(averaged.outline(sheet.take(taken)), likelihood, prior), loadings)
    indices = over_rows(function.held_out, function.layout, sheet.values, base.folds)
    index = (indices.reshape(len(shapes), n_arms, -1) * received.T).sum(axis=1)
    return with_baseline(shapes.T @ index, exposure, received, weights)
