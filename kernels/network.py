"""A network with two hidden layers, for one lane.

Minimises ``mean_i w_i M(y_i - c_i . f(x_i)) + l1 * sum |first layer's weights|`` with Adam.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int, UInt32

from . import hashing, losses
from .arrays import Array, namespace

Layers = tuple[tuple[Float[Array, "in out"], Float[Array, "out"]], ...]


class Data(NamedTuple):
    features: Float[Array, "row feature"]
    target: Float[Array, "row"]
    multipliers: Float[Array, "row contrast"]


class Settings(NamedTuple):
    threshold: Float[Array, ""]
    judging_cutoff: Float[Array, ""]
    rate: Float[Array, ""]
    l1: Float[Array, ""]


class State(NamedTuple):
    layers: Layers
    average: Layers
    """A moving average of the iterates, which predicts better than the last of them."""
    moments: tuple[Int[Array, ""], Layers, Layers]
    """Adam's step count and its two moments."""
    scale: Float[Array, ""]


def forward(layers: Layers, features: Float[Array, "row feature"]) -> Float[Array, "row contrast"]:
    for weight, bias in layers[:-1]:
        features = jax.nn.silu(features @ weight + bias)
    return features @ layers[-1][0] + layers[-1][1]


def _residual(layers: Layers, data: Data) -> Float[Array, "row"]:
    return data.target - jnp.sum(forward(layers, data.features) * data.multipliers, axis=1)


def begin(layers: Layers) -> State:
    """The first state of layers that are stacked by lane."""
    xp, lanes = namespace(layers), len(layers[0][0])
    zeros = jax.tree.map(xp.zeros_like, layers)
    return State(layers, layers, (xp.zeros(lanes, xp.int32), zeros, zeros), xp.ones(lanes, xp.float32))


class Lane(NamedTuple):
    shares: Float[Array, "row"]
    """The running total of the weights, which ends at one."""
    key: UInt32[Array, ""]
    judged: Int[Array, "judged"]
    judged_weights: Float[Array, "judged"]
    state: State


def train(
    lane: Lane, data: Data, settings: Settings, steps: Int[Array, ""], *, size: int
) -> tuple[State, Float[Array, ""]]:
    """Take steps on batches of ``size`` rows, drawn in proportion to their weights. Returns the held-out loss."""
    import optax

    def step(_: Array, state: State) -> State:
        lots = hashing.uniform(lane.key + state.moments[0].astype(jnp.uint32), size)
        rows = jnp.searchsorted(lane.shares, lots, side="right")
        batch = jax.tree.map(lambda column: column[rows], data)
        cutoff = settings.threshold * state.scale

        def objective(layers: Layers) -> tuple[Array, Array]:
            residual = _residual(layers, batch)
            loss = losses.value(residual, cutoff).mean() / jnp.minimum(cutoff, state.scale)
            return loss + settings.l1 * jnp.abs(layers[0][0]).sum(), residual

        gradient, residual = jax.grad(objective, has_aux=True)(state.layers)
        direction, moments = optax.scale_by_adam().update(gradient, optax.ScaleByAdamState(*state.moments))
        layers = jax.tree.map(lambda weight, change: weight - settings.rate * change, state.layers, direction)
        below = jnp.mean(jnp.abs(residual) * losses.MAD_TO_SD < state.scale, dtype=residual.dtype)
        scale = (state.scale * jnp.exp(0.2 * (0.5 - below))).clip(min=1e-3)
        return State(layers, optax.incremental_update(layers, state.average, 0.02), tuple(moments), scale)

    state = lax.fori_loop(0, steps, step, lane.state)
    residual = _residual(state.average, jax.tree.map(lambda column: column[lane.judged], data))
    return state, lane.judged_weights @ losses.value(residual, settings.judging_cutoff)
