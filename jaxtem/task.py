"""The one objective that every method becomes."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from .kernels import losses
from .kernels.arrays import Array, namespace, repeat, solve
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
    def spread(self) -> np.ndarray:
        """Each row's squared multipliers: how much its noise matters."""
        return namespace(self.multipliers).einsum("ij,ij->i", self.multipliers, self.multipliers)

    def but(self, **changes: Any) -> "Task":
        return replace(self, **changes)

    def take(self, rows: Array) -> "Task":
        arrays = {name: getattr(self, name)[rows] for name in ("target", "multipliers", "weights", "folds")}
        return replace(self, design=self.design.take(rows), **arrays)

    def padded(self, rows: int) -> "Task":
        """In single precision, with rows of no weight and no fold added. The seed would only force a compilation."""
        xp = namespace(self.target)

        def longer(array: Array, dtype: type, value: int = 0) -> Array:
            more = xp.full((rows - len(array), *array.shape[1:]), value, dtype)
            return xp.concatenate([array.astype(dtype), more])

        arrays = {name: longer(getattr(self, name), np.float32) for name in ("target", "multipliers", "weights")}
        return self.but(folds=longer(self.folds, np.int32, -1), design=self.design.padded(rows), seed=0, **arrays)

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

    def constant(self) -> Array:
        """The best constant f, by reweighted least squares."""
        xp = namespace(self)

        def step(index: int, coef: Array) -> Array:
            residual = self.target - self.multipliers @ coef
            cutoff = xp.where(index > 0, self.judging_cutoff(residual), np.inf)
            weighted = self.multipliers.T * (self.weights * losses.reweight(residual, cutoff))
            gram = weighted @ self.multipliers
            ridge = xp.finfo(gram.dtype).eps * xp.trace(gram) * xp.eye(len(gram), dtype=gram.dtype)
            return solve(gram + ridge, weighted @ self.target[:, None])[:, 0]

        return repeat(1 if self.loss == "squared" else 1 + 9 * self.robust, step, xp.zeros(self.multipliers.shape[1]))

    def out_of_fold(self, models: list, values: np.ndarray) -> np.ndarray:
        """Each row's prediction by the model of its own fold, which did not see it."""
        predictions = np.empty(self.multipliers.shape)
        for fold, model in enumerate(models):
            predictions[self.folds == fold] = model.predict(values[self.folds == fold])
        return predictions

    def judging_cutoff(self, residual: Array) -> Array:
        """A Huber threshold for comparing fits whose residuals are about this large."""
        return self.threshold * robust_scale(residual, self.weights > 0)

    def best_of(self, held_out: list[np.ndarray]) -> int:
        """Which of several out-of-fold predictions has the least loss."""
        cutoff = min(self.judging_cutoff(self.residual(predictions)) for predictions in held_out)
        return int(np.argmin([self.weights @ losses.value(self.residual(each), cutoff) for each in held_out]))


def robust_scale(residual: Array, counted: Array = True) -> Array:
    """``1.4826 median|r|`` of the ``counted`` rows, floored so that a point mass at zero cannot make it vanish."""
    xp = namespace(residual, counted)
    size = xp.where(counted, abs(residual), np.nan)
    return xp.maximum(losses.MAD_TO_SD * xp.nanmedian(size), 0.02 * xp.nanmean(size)).clip(min=1e-6)
