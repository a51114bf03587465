"""An outcome that some rows lack, assumed missing at random given the covariates and the arm."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..kernels.hazards import Exposure
from .messages import some, warn
from .outcome import Completed, Models, Outcome
from .vectors import LEAST_ARM_SIZE

ASSUMPTION = "assumed to be missing at random given the covariates and the arm"


@dataclass(frozen=True, eq=False)
class Missing(Outcome):
    """``values`` are NaN where the outcome is missing."""

    def check(self, arm: np.ndarray, labels: list, index: pd.Index) -> None:
        lacking, observed = (np.bincount(arm[rows], minlength=len(labels)) for rows in (~self.known, self.known))
        if observed.min() < LEAST_ARM_SIZE:
            at = observed.argmin()
            raise ValueError(
                f"y is missing in {lacking[at]} of the {lacking[at] + observed[at]} rows of arm {labels[at]!r}. "
                f"Each arm needs at least {LEAST_ARM_SIZE} outcomes."
            )
        super().check(arm, labels, index)
        if lacking.any():
            by_arm = ", ".join(f"{count} in arm {label!r}" for label, count in zip(labels, lacking, strict=True))
            warn(
                f"y is missing in {lacking.sum()} of {len(arm)} rows ({by_arm}; rows {some(index[~self.known])}). "
                f"These outcomes are {ASSUMPTION}, and the estimates describe all the rows."
            )

    def tallies(self) -> dict[str, np.ndarray]:
        return {"missing": ~self.known} if self.incomplete else {}

    def notes(self) -> list[str]:
        lacking = f"{np.count_nonzero(~self.known):,} of {len(self.values):,} outcomes are missing"
        return [f"{lacking}. They are {ASSUMPTION}."] * self.incomplete

    @property
    def _filled(self) -> np.ndarray:
        """With a middle value in the gaps, so that a binary outcome stays one."""
        return np.where(self.known, self.values, np.quantile(self.values[self.known], 0.5, method="lower"))

    def signals(self, arm: np.ndarray) -> list[np.ndarray]:
        return [np.where(self.known, self.values, np.nanmean(self.values)), self.known.astype(float)] * self.incomplete

    def complete(self, models: Models, loss: str) -> Completed:
        """``m + observed (y - m) / P(observed | X, arm)``.

        Curves are fitted to the observed rows, weighted by the same inverse chances. That is as precise as fitting the
        pseudo-outcome, and keeps both the robust losses and a binary outcome's logit.
        """
        if not self.incomplete:
            return super().complete(models, loss)
        lacking, filled = (~self.known).astype(np.float32)[None], self._filled
        chances = 1 - models.hazards(Exposure(lacking, np.ones_like(lacking)))[0].astype(float)
        if count := np.count_nonzero(chances < models.floor):
            warn(
                f"{count} of {len(filled)} rows had less than a {models.floor:.1%} chance of an observed outcome, so "
                "their effects rest mostly on the outcome model. Drop any covariate that was recorded after treatment."
            )
        inverse, (means, loss) = self.known / chances.clip(min=models.floor), models.means(filled, self.known, loss)
        # In each arm the observed rows stand for all, so their noise counts for those that could not be observed too.
        inverse *= (np.bincount(models.arm, models.weights) / np.bincount(models.arm, models.weights * inverse))[
            models.arm
        ]
        return Completed(means + inverse * (filled - means), filled, inverse, loss)
