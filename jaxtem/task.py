"""The one objective that every method becomes."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from .kernels import losses
from .kernels.arrays import Array, namespace
from .kernels.design import Design
from .sampling import generator


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Task:
    """Minimise ``sum_i weights_i * M(target_i - multipliers_i . f(x_i))``. Learners see nothing else of a method.

    The target is on a standardised scale. A row of weight zero is predicted but not fitted.
    """

    target: Array
    multipliers: Array
    weights: Array
    loss: str = field(metadata={"static": True})
    folds: Array
    n_folds: int = field(metadata={"static": True})
    design: Design
    seed: int = field(metadata={"static": True})
    robust: Array = True
    """Whether ``loss`` applies, or squared loss does. Under ``jit`` this is how the data choose between the two."""
    joint: bool = field(default=False, metadata={"static": True})
    """Whether the first multiplier is a column of ones that carries a main effect, as in Q-learning."""

    @property
    def threshold(self) -> Array:
        """Huber's threshold for Newton steps, in robust standard deviations. It is infinite for squared loss."""
        xp = namespace(self.target, self.robust)
        return xp.where(self.robust, xp.float32(losses.LOSSES[self.loss].newton_threshold), xp.float32(np.inf))

    @property
    def clusters(self) -> np.ndarray | None:
        return None if self.design.units is None else self.design.units.code

    @property
    def spread(self) -> np.ndarray:
        """Each row's squared multipliers: how much its noise matters."""
        return namespace(self.multipliers).einsum("ij,ij->i", self.multipliers, self.multipliers)

    def but(self, **changes: Any) -> "Task":
        return replace(self, **changes)

    def take(self, rows: Array) -> "Task":
        arrays = {name: getattr(self, name)[rows] for name in ("target", "multipliers", "weights", "folds")}
        return replace(self, design=self.design.take(rows), **arrays)

    def thinned(self, most: int) -> "Task":
        """With weight on no more than ``most`` rows, drawn at random."""
        rows = np.flatnonzero(self.weights)
        if len(rows) <= most:
            return self
        chosen = self.rng("thinning").choice(rows, most, replace=False)
        return self.but(weights=self.weights * np.bincount(chosen, minlength=len(self.weights)))

    def residual(self, predictions: np.ndarray) -> np.ndarray:
        return self.target - namespace(self.target).einsum("ij,ij->i", self.multipliers, predictions)

    def after(self, predictions: np.ndarray) -> "Task":
        """What is left for a second learner."""
        return self.but(target=self.residual(predictions))

    def rng(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose)

    def fold_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """(fold, row) weights of the training rows and of the held-out rows."""
        held_out = self.folds == np.arange(self.n_folds)[:, None]
        return self.weights * ~held_out, self.weights * held_out

    def bootstrap_weights(self, count: int) -> np.ndarray:
        """(resample, row) weights, with the design's units drawn whole."""
        size, rng = self.design.count(len(self.target)), self.rng("bootstrap")
        counts = np.array(
            [np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(count)], np.float32
        )
        return self.weights * self.design.to_rows(namespace(self.design).asarray(counts.T)).T

    def constant(self) -> np.ndarray:
        """The best constant f, by reweighted least squares."""
        weights = self.weights
        for _ in range(1 if self.loss == "squared" else 10):
            weighted = self.multipliers.T * weights
            coef = np.linalg.lstsq(weighted @ self.multipliers, weighted @ self.target)[0]
            residual = self.target - self.multipliers @ coef
            weights = self.weights * losses.reweight(residual, self.judging_cutoff(residual))
        return coef

    def out_of_fold(self, models: list, values: np.ndarray) -> np.ndarray:
        """Each row's prediction by the model of its own fold, which did not see it."""
        predictions = np.empty(self.multipliers.shape)
        for fold, model in enumerate(models):
            predictions[self.folds == fold] = model.predict(values[self.folds == fold])
        return predictions

    def judging_cutoff(self, residual: np.ndarray) -> float:
        """A Huber threshold for comparing fits whose residuals are about this large."""
        return losses.LOSSES[self.loss].newton_threshold * robust_scale(residual[self.weights > 0])

    def held_out_losses(self, held_out: list[np.ndarray]) -> np.ndarray:
        """The loss of each of several out-of-fold predictions, relative to that of the last."""
        cutoff = min(self.judging_cutoff(self.residual(predictions)) for predictions in held_out)
        totals = np.array([self.weights @ losses.value(self.residual(each), cutoff) for each in held_out]) + 1e-30
        return totals / totals[-1]

    def best_of(self, held_out: list[np.ndarray]) -> int:
        return int(self.held_out_losses(held_out).argmin())


def robust_scale(residual: np.ndarray) -> float:
    """``1.4826 median|r|``, floored so that a point mass at zero cannot make it vanish."""
    size = np.abs(residual)
    return max(losses.MAD_TO_SD * float(np.median(size)), 0.02 * float(size.mean()), 1e-6)
