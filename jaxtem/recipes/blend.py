"""``learner="auto"``: a direct estimate of the effect, blended with the difference of the arms' outcome models."""

import numpy as np

from ..kernels.contrasts import coding
from ..learners.additive import Additive
from ..learners.base import Fit, Learner
from ..learners.format1 import ArmModels, Blend, BlendBand
from ..study.covariates import Table
from ..task import Task
from .interactions import boost, resample


class Auto(Learner):
    """``arm_held_out`` is the arms' out-of-fold means. Without ``arms`` the direct estimate stands alone."""

    def __init__(self, arms: ArmModels | None, arm_columns: np.ndarray, arm_held_out: np.ndarray) -> None:
        self.arms = arms
        self.arm_columns = arm_columns
        self.arm_held_out = arm_held_out

    def check(self) -> None:
        """There are no options."""

    def fit(self, table: Table, task: Task) -> Fit:
        additive = Additive().fit(table, task)
        boosted = boost(table, task.after(additive.held_out))
        held_out, share = additive.held_out + (boosted.held_out if boosted else 0), 0.0
        if self.arms:
            gap, shares = self.arm_held_out @ coding(self.arm_held_out.shape[1]) - held_out, np.linspace(0, 1, 11)
            share = float(shares[task.best_of([held_out + each * gap for each in shares])])
            held_out = held_out + share * gap
        blend = Blend(additive.model, boosted.model if boosted else None, self.arms, self.arm_columns, share)
        return Fit(blend, held_out, (additive.held_out, boosted))

    def band(self, table: Table, task: Task, fit: Fit) -> BlendBand:
        additive_held_out, boosted = fit.tuned
        if not boosted:
            return BlendBand(fit.model, [])
        return BlendBand(fit.model, resample(table, task.after(additive_held_out), boosted))
