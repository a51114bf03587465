"""The blended models that files of format 1 hold. They predict and give intervals as they did when saved."""

from dataclasses import dataclass

import numpy as np

from ..kernels.contrasts import coding, combine
from ..runtime import memory
from ..study.covariates import Table
from .bands import moments
from .boosting import Boosted
from .curves import Curves, z_value
from .features import Features


@dataclass(frozen=True, eq=False)
class Products:
    """Products of two features, or of their sizes. Greedy trees seldom find a pure interaction unless given it."""

    features: Features
    pairs: np.ndarray
    """(product, 2) positions among the features and then their sizes."""
    centres: np.ndarray

    def extend(self, values: np.ndarray) -> np.ndarray:
        features = self.features.transform(values)
        factors = np.hstack([features, abs(features)])[:, self.pairs] - self.centres
        return np.hstack([values, factors.prod(axis=2)])

    def table(self, table: Table) -> Table:
        return Table(self.extend(table.values), np.append(table.levels, np.zeros(len(self.pairs), int)))


@dataclass(frozen=True, eq=False)
class Interactions:
    products: Products
    trees: Boosted

    def predict(self, values: np.ndarray) -> np.ndarray:
        pieces = np.array_split(values, 1 + len(values) // memory.chunk_rows(8 * values.shape[1]))
        return np.vstack([self.trees.predict(self.products.extend(piece)) for piece in pieces])


@dataclass(frozen=True, eq=False)
class ArmModels:
    """For each arm: an additive index, a curve of that index, and trees on the covariates and all the indices."""

    additive: list[Curves]
    links: list[Curves]
    trees: list[Interactions | None]

    def predict(self, values: np.ndarray) -> np.ndarray:
        """(row, arm) expected outcomes."""
        indices = np.hstack([curves.predict(values) for curves in self.additive])
        means = indices + np.hstack([link.predict(indices[:, [code]]) for code, link in enumerate(self.links)])
        extended = np.hstack([values, means]) if any(self.trees) else values
        for code, trees in enumerate(self.trees):
            if trees:
                means[:, code] += trees.predict(extended)[:, 0]
        return means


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
