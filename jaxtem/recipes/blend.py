"""``learner="auto"``: a direct estimate of the effect, blended with the difference of the arms' outcome models."""

from dataclasses import dataclass

import numpy as np

from ..kernels.contrasts import coding, combine
from ..learners.additive import Additive
from ..learners.bands import moments
from ..learners.base import Fit, Learner
from ..learners.curves import Curves, z_value
from ..study.covariates import Table
from ..task import Task
from .interactions import Interactions, boost, resample
from .outcome import ArmModels


@dataclass(frozen=True, eq=False)
class Blend:
    """``share`` of the prediction comes from ``arms``, which read ``arm_columns`` of the table."""

    curves: Curves
    trees: Interactions | None
    arms: ArmModels | None
    arm_columns: np.ndarray
    share: float

    def direct(self, values: np.ndarray) -> np.ndarray:
        return self.curves.predict(values) + (self.trees.predict(values) if self.trees else 0)

    def indirect(self, values: np.ndarray) -> np.ndarray:
        assert self.arms is not None
        means = self.arms.predict(values if len(self.arm_columns) == values.shape[1] else values[:, self.arm_columns])
        return combine(means, coding(means.shape[1]))

    def predict(self, values: np.ndarray) -> np.ndarray:
        parts = (1 - self.share, self.direct), (self.share, self.indirect)
        return np.sum([share * estimate(values) for share, estimate in parts if share], axis=0)


@dataclass(frozen=True, eq=False)
class BlendBand:
    """The additive fit's variance, plus what resampled trees and the two estimates' disagreement add to it."""

    blend: Blend
    resamples: list[Interactions]

    def interval(self, values: np.ndarray, direction: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        blend = self.blend
        centre = direct = blend.direct(values) @ direction
        variance = blend.curves.variance(values, direction) + moments(self.resamples, values, direction)[1]
        if blend.arms:
            gap = blend.indirect(values) @ direction - direct
            # Where held-out rows rejected the direct estimate, its disagreement says little about the blend.
            centre, variance = direct + blend.share * gap, variance + (min(0.5, 1 - blend.share) * gap) ** 2
        reach = z_value(level) * np.sqrt(variance)
        return centre - reach, centre + reach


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
