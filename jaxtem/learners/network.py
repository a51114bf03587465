"""A small neural network, with folds and resamples as lanes."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..kernels import losses
from ..kernels import network as kernel
from ..runtime import memory, progress
from ..runtime.stages import Stage, by_row_tiles, resident
from ..study import options
from ..study.covariates import Table
from ..task import Task
from .bands import Resampled, resampled
from .base import Fit, Learner
from .features import Features

_train, _forward = Stage(kernel.train), Stage(kernel.forward, thorough=True)

# Steps between looks at the held-out loss, and the looks without improvement that end training.
STRETCH, PATIENCE = 100, 8
MOST_JUDGED = 4096
L1_FACTOR = 0.03


@dataclass(frozen=True, eq=False)
class Networks:
    """The mean of one or more networks, each a list of (weight, bias) pairs."""

    features: Features
    members: list
    constant: np.ndarray
    scale: float

    def predict(self, values: np.ndarray) -> np.ndarray:
        def tile(rows: np.ndarray) -> np.ndarray:
            features = self.features.transform(rows)
            return np.mean([_forward(layers, features) for layers in self.members], axis=0, dtype=float)

        # One tile height, because a product's rounding depends on its shape.
        return self.constant + self.scale * by_row_tiles(tile, values, most=1024 if values.shape[1] < 256 else 256)


class Network(Learner):
    """Two hidden layers, trained by Adam. Unless ``steps`` is fixed, the folds' networks stop early and are averaged.

    Parameters
    ----------
    hidden : the sizes of the two layers.
    l1 : the penalty on the first layer's weights, with inputs and outcome standardised. By default it is
        proportional to ``sqrt(log(p) / n)``.
    steps : the number of steps, or None to stop on the pooled held-out loss, at ``max_steps`` at the latest.
    rate, batch : Adam's step size, and the rows in each step. Adam's decay rates are 0.9 and 0.999.
    resamples : how many bootstrap fits make an interval.
    """

    most_columns = 4096

    def __init__(
        self,
        *,
        hidden: tuple[int, int] = (32, 16),
        l1: float | None = None,
        steps: int | None = None,
        max_steps: int = 5000,
        rate: float = 0.01,
        batch: int = 128,
        resamples: int = 20,
    ) -> None:
        self.hidden = hidden
        self.l1 = l1
        self.steps = steps
        self.max_steps = max_steps
        self.rate = rate
        self.batch = batch
        self.resamples = resamples

    def check(self) -> None:
        self._check_whole(steps=1, max_steps=1, batch=1, resamples=2, optional=("steps",))
        if np.shape(self.hidden) != (2,):
            raise ValueError(f"hidden={self.hidden!r} is not valid. Use the sizes of two layers, such as (32, 16).")
        for size in self.hidden:
            options.whole("hidden", size, 1)
        options.between("rate", self.rate, 0, 1)
        if self.l1 is not None:
            options.between("l1", self.l1, 0, np.inf, "[)")

    def _begin(self, sizes: tuple[int, ...], rng: np.random.Generator) -> kernel.State:
        # The last layer starts at zero, so that stopping at once gives a constant effect.
        gains = (1.0, 1.0, 0.0)
        layers = tuple(
            (np.float32(gain * rng.normal(size=(fan_in, fan_out)) / np.sqrt(fan_in)), np.zeros(fan_out, np.float32))
            for gain, (fan_in, fan_out) in zip(gains, pairwise(sizes), strict=True)
        )
        return kernel.begin(layers)

    def _train(
        self, table: Table, task: Task, weights: np.ndarray, held_out: np.ndarray | None, steps: int
    ) -> tuple[list[Networks], int]:
        """One network for each row of ``weights``, and the number of steps that they took."""
        features, rng, constant = Features.learn(table), task.rng("network"), task.constant()
        residual = task.target - task.multipliers @ constant
        spread, size = np.sqrt(np.average(task.spread, weights=task.weights)), max(residual.std(), 1e-6)
        arrays = features.transform(table.values), residual / size, task.multipliers / spread
        data = resident(
            kernel.Data(*(memory.pad(each, memory.bucket(len(residual)), dtype=np.float32) for each in arrays))
        )
        width = arrays[0].shape[1]
        l1 = L1_FACTOR * np.sqrt(np.log(width + 1) / len(residual)) if self.l1 is None else self.l1
        threshold, cutoff = losses.LOSSES[task.loss].newton_threshold, task.judging_cutoff(residual) / size
        settings = kernel.Settings(*map(np.float32, (threshold, cutoff / 2, self.rate, l1)))

        judging = np.zeros((len(weights), 1)) if held_out is None else held_out
        height = memory.bucket(min(np.count_nonzero(judging, axis=1).max(), MOST_JUDGED))
        rows = [np.flatnonzero(each)[:: 1 + np.count_nonzero(each) // (height + 1)] for each in judging]
        judged = [
            (memory.pad(picks, height, dtype=np.int32), memory.pad(each[picks], height, dtype=np.float32))
            for picks, each in zip(rows, judging, strict=True)
        ]
        shares = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
        states = [self._begin((width, *self.hidden, len(constant)), rng) for _ in weights]
        best, least, taken, done = states, np.inf, 0, 0
        with progress.bar(steps, "Network") as meter:
            while done < steps and done - taken < PATIENCE * STRETCH:
                length = min(STRETCH, steps - done)
                batches = [np.searchsorted(each, rng.random((length, self.batch))).astype(np.int32) for each in shares]
                calls = [(data, b, *j, state, settings) for b, j, state in zip(batches, judged, states, strict=True)]
                states, loss = map(list, zip(*_train.map(calls), strict=True))
                done += length
                if held_out is None or np.sum(loss) < least:
                    best, least, taken = states, np.sum(loss), done
                meter.update(length)
        return [Networks(features, [state.average], constant, float(size / spread)) for state in best], taken

    def fit(self, table: Table, task: Task) -> Fit:
        if self.steps is not None:
            return Fit(self._train(table, task, task.weights[None], None, self.steps)[0][0], np.zeros(0), self.steps)
        models, steps = self._train(table, task, *task.fold_weights(), self.max_steps)
        average = Networks(
            models[0].features, [model.members[0] for model in models], models[0].constant, models[0].scale
        )
        return Fit(average, task.out_of_fold(models, table.values), steps)

    def band(self, table: Table, task: Task, fit: Fit) -> Resampled:
        models, _ = self._train(table, task, task.bootstrap_weights(self.resamples), None, fit.tuned)
        return resampled(table, task, fit, models)
