"""A small neural network, with folds and resamples as lanes."""

from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ..kernels import network as kernel
from ..kernels.arrays import Array, as_long_as, either, namespace
from ..kernels.design import Design
from ..runtime import memory, progress, stages
from ..runtime.stages import Stage, by_row_tiles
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


class Numbers(NamedTuple):
    """The options that are data, so that changing them compiles nothing."""

    steps: Int[Array, ""]
    stops_early: Bool[Array, ""]
    rate: Float[Array, ""]
    l1: Float[Array, ""]


class Trained(NamedTuple):
    """The effect is ``constant + scale * network``. The layers are stacked by lane."""

    layers: kernel.Layers
    constant: Float[Array, "contrast"]
    scale: Float[Array, ""]
    steps: Int[Array, ""]


def train(
    inputs: Float[Array, "row feature"], task: Task, lanes: kernel.Lane, numbers: Numbers, *, batch: int
) -> Trained:
    """The pure fit. All lanes stop together, at their least pooled held-out loss."""
    xp, constant, live = namespace(inputs, task), task.constant().astype(np.float32), task.weights > 0
    residual = task.target - task.multipliers @ constant
    spread = xp.sqrt(task.weights @ task.spread / task.weights.sum())
    size = xp.std(residual, where=live).clip(min=1e-6)
    data = kernel.Data(inputs, residual / size, task.multipliers / spread)
    settings = kernel.Settings(task.threshold, task.judging_cutoff(residual) / size / 2, numbers.rate, numbers.l1)

    def unfinished(training: tuple) -> Array:
        done, _, (taken, *_) = training
        return (done < numbers.steps) & (done - taken < PATIENCE * STRETCH)

    def advance(training: tuple) -> tuple:
        done, states, best = training
        steps = xp.minimum(STRETCH, numbers.steps - done)
        states, loss = _train.over_lanes(lanes._replace(state=states), data, settings, steps, size=batch)
        meter.update()
        now = done + steps, loss.sum(), states.average
        return now[0], states, either(~numbers.stops_early | (now[1] < best[1]), lambda: now, lambda: best)

    zero = xp.zeros((), np.int32)
    with progress.bar(None, "Network") as meter:
        first = zero, lanes.state, (zero, xp.asarray(np.inf, np.float32), lanes.state.average)
        taken, _, layers = as_long_as(unfinished, advance, first)[2]
    return Trained(layers, constant, size / spread, taken)


def _judged(held_out: Float[np.ndarray, "lane row"]) -> tuple[np.ndarray, np.ndarray]:
    """Some of each lane's held-out rows, and their weights."""
    height = memory.bucket(min(np.count_nonzero(held_out, axis=1).max(), MOST_JUDGED))
    rows, weights = np.zeros((len(held_out), height), np.int32), np.zeros((len(held_out), height), np.float32)
    for lane, each in enumerate(held_out):
        picks = np.flatnonzero(each)[:: 1 + np.count_nonzero(each) // (height + 1)]
        rows[lane, : len(picks)], weights[lane, : len(picks)] = picks, each[picks]
    return rows, weights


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

    def _layers(self, sizes: tuple[int, ...], lanes: int, rng: np.random.Generator) -> kernel.Layers:
        # The last layer starts at zero, so that stopping at once gives a constant effect.
        return tuple(
            (
                np.float32(gain * rng.normal(size=(lanes, *fans)) / np.sqrt(fans[0])),
                np.zeros((lanes, fans[1]), np.float32),
            )
            for gain, fans in zip((1.0, 1.0, 0.0), pairwise(sizes), strict=True)
        )

    def _train(
        self, table: Table, task: Task, weights: np.ndarray, held_out: np.ndarray | None, steps: int
    ) -> tuple[list[Networks], int]:
        """One network for each row of ``weights``, and the number of steps that they took."""
        features, rng, height = Features.learn(table), task.rng("network"), memory.bucket(len(task.target))
        inputs = memory.pad(features.transform(table.values), height)
        layers = self._layers((inputs.shape[1], *self.hidden, task.multipliers.shape[1]), len(weights), rng)
        l1 = L1_FACTOR * np.sqrt(np.log(inputs.shape[1] + 1) / len(task.target)) if self.l1 is None else self.l1
        shares = np.cumsum(weights, axis=1)
        lanes = kernel.Lane(
            memory.pad(shares / shares[:, -1:], height, axis=1, value=1, dtype=np.float32),
            rng.integers(2**32, size=len(weights), dtype=np.uint32),
            *_judged(np.zeros((len(weights), 1)) if held_out is None else held_out),
            kernel.begin(layers),
        )
        numbers = Numbers(np.int32(steps), np.bool_(held_out is not None), np.float32(self.rate), np.float32(l1))
        found = stages.run(train, inputs, task.but(design=Design()).padded(height), lanes, numbers, batch=self.batch)
        members = [jax.tree.map(itemgetter(lane), found.layers) for lane in range(len(weights))]
        constant, scale = found.constant.astype(float), float(found.scale)
        return [Networks(features, [member], constant, scale) for member in members], int(found.steps)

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
