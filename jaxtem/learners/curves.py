"""A fitted additive model: one curve for each covariate and contrast."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from ..runtime import lanes, memory
from .bases import Basis


def design_rows(bases: list[Basis], columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A column of ones, then each basis at its column of ``values``."""
    expanded = [basis.expand(values[:, column]) for basis, column in zip(bases, columns, strict=True)]
    return np.hstack([np.ones((len(values), 1), np.float32), *expanded])


def row_spans(bases: list[Basis]) -> list[slice]:
    """Where each basis lies in ``design_rows``."""
    ends = np.cumsum([1, *(basis.table.shape[1] for basis in bases)]).tolist()
    return [slice(*span) for span in pairwise(ends)]


def z_value(level: float) -> float:
    return NormalDist().inv_cdf(0.5 + level / 2)


@dataclass(frozen=True, eq=False)
class Curves:
    """``coef`` is (basis column, contrast), the constant first. ``covariance`` is that of its flattened entries."""

    columns: np.ndarray
    bases: list[Basis]
    coef: np.ndarray
    covariance: np.ndarray | None = None

    def component(self, term: int, x: np.ndarray) -> np.ndarray:
        """(row, contrast) values of one centred curve."""
        basis = self.bases[term]
        return basis.expand(x, basis.table @ self.coef[row_spans(self.bases)[term]])

    def predict(self, values: np.ndarray) -> np.ndarray:
        tables = [basis.table @ self.coef[span] for basis, span in zip(self.bases, row_spans(self.bases), strict=True)]

        def piece(run: slice) -> np.ndarray:
            rows = values[run]
            total = np.tile(self.coef[0], (len(rows), 1))
            for basis, table, column in zip(self.bases, tables, self.columns, strict=True):
                total += basis.expand(rows[:, column], table)
            return total

        return np.vstack(lanes.run(piece, memory.cached_rows(len(values), 16)))

    def _along(self, direction: np.ndarray) -> np.ndarray:
        assert self.covariance is not None
        return np.einsum("iajb,a,b->ij", self.covariance.reshape(self.coef.shape * 2), direction, direction)

    def variance(self, values: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Of the prediction along one contrast."""
        covariance = self._along(direction)

        def piece(run: slice) -> np.ndarray:
            design = design_rows(self.bases, self.columns, values[run]).astype(np.float64)
            return np.einsum("ij,ij->i", design @ covariance, design)

        return np.concatenate(lanes.run(piece, memory.cached_rows(len(values), len(self.coef)))).clip(min=0)

    def component_variance(self, term: int, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        span, design = row_spans(self.bases)[term], self.bases[term].expand(x)
        return np.einsum("ij,ij->i", design @ self._along(direction)[span, span], design).clip(min=0)

    def interval(self, values: np.ndarray, direction: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        centre, reach = self.predict(values) @ direction, z_value(level) * np.sqrt(self.variance(values, direction))
        return centre - reach, centre + reach

    def without_first_multiplier(self) -> "Curves":
        """The effect's curves, from a joint fit whose first multiplier carried the main effect."""
        kept = np.arange(self.coef.size).reshape(self.coef.shape)[:, 1:].ravel()
        covariance = None if self.covariance is None else self.covariance[np.ix_(kept, kept)]
        return Curves(self.columns, self.bases, self.coef[:, 1:], covariance)
