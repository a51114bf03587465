"""Who gets which arm, when only a share of the rows may leave the reference arm.

Every row that leaves uses the same part of the budget. So the optimum, which is also the linear programme's, gives
each row its best arm in order of what that gains.
"""

from dataclasses import dataclass

import numpy as np

from ..sampling import generator

# So that a budget of 0.29 pays for 29 rows of 100, although 0.29 * 100 < 29.
ROUNDING = 1e-12


def net_worth(outcomes: np.ndarray, maximize: bool, costs: np.ndarray) -> np.ndarray:
    """(row, arm) outcomes turned so that larger is better, less each arm's cost."""
    return (outcomes if maximize else -outcomes) - costs


def best_arms(worth: np.ndarray, reference: int) -> np.ndarray:
    """The reference arm wins a tie."""
    return np.where(worth.max(axis=-1) > worth[..., reference], worth.argmax(axis=-1), reference)


@dataclass(frozen=True, eq=False)
class Queue:
    """Each row's ``best`` arm, and the share of its batch that is served once it has been."""

    best: np.ndarray
    place: np.ndarray
    reference: int

    @classmethod
    def of(
        cls, worth: np.ndarray, reference: int, weights: np.ndarray | None = None, batches: np.ndarray | None = None
    ) -> "Queue":
        """``worth`` is (row, arm), net of costs, and larger is better. Each batch has the budget to itself."""
        weights = np.ones(len(worth)) if weights is None else weights
        batches = np.zeros(len(worth), int) if batches is None else batches
        gain, place = worth.max(axis=1) - worth[:, reference], np.empty(len(worth))
        # Ties go by lot: a file's order often follows a site, a date or the outcome.
        shuffled = generator(0, "ties").permutation(len(worth))
        order = shuffled[np.argsort(-gain[shuffled], kind="stable")]
        for batch in np.unique(batches):
            rows = order[batches[order] == batch]
            place[rows] = weights[rows].cumsum() / weights[rows].sum()
        return cls(best_arms(worth, reference), place, reference)

    def within(self, budget: float | None) -> np.ndarray:
        """Each row's arm."""
        return self.best if budget is None else np.where(self.place <= budget + ROUNDING, self.best, self.reference)
