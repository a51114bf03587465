"""A censored time as a pseudo-outcome, by the doubly robust transformation (Rubin and van der Laan, 2007).

Events are counted in the steps ``(t[k-1], t[k]]`` and censoring in ``[t[k-1], t[k])``. So at a tie the event comes
first, and whoever is censored at ``t[k]`` is known to have outlived step k.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .arrays import Array, namespace
from .hazards import Exposure

# With the right hazard of censoring the transformation is unbiased on any grid, and with only the event's, to within
# what censoring can do in one step. More steps recover little more of what censored rows have shown.
STEPS = 20


class FollowUp(NamedTuple):
    """Each row's history up to the horizon."""

    grid: Float[Array, "step"]
    time: Float[Array, "row"]
    events: Exposure
    censoring: Exposure


def follow_up(
    time: Float[Array, "row"], event: Bool[Array, "row"], horizon: float, arm: Int[Array, "row"], n_arms: int
) -> FollowUp:
    """Steps hold equal numbers of the rows that end before the horizon. Tied times leave some empty."""
    xp, order = namespace(time, arm), time.argsort()
    ordered, failed, censored = time[order], event & (time <= horizon), ~event & (time < horizon)
    grid = xp.append(ordered[np.arange(1, STEPS) * (time < horizon).sum() // STEPS], horizon).clip(max=horizon)
    last = xp.where(failed, xp.searchsorted(grid, time), xp.searchsorted(grid, time, side="right"))
    steps, received = np.arange(STEPS)[:, None], arm[:, None] == np.arange(n_arms)

    def exposure(ended: Array, ties: str, bounds: str) -> Exposure:
        """A row that leaves otherwise was at risk for the share of its step's endings, in its arm, that it saw."""
        counts = xp.pad((received & ended[:, None])[order].cumsum(axis=0), ((1, 0), (0, 0)))
        edges = counts[xp.pad(xp.searchsorted(ordered, grid, side=bounds), (1, 0))]
        start, stop = (edges[(last + side).clip(max=STEPS), arm] for side in (0, 1))
        share = (counts[xp.searchsorted(ordered, time, side=ties), arm] - start) / (stop - start).clip(min=1)
        exposed = xp.where(steps == last, xp.where(ended, 1, share), steps < last)
        return Exposure(((steps == last) & ended).astype(np.float32), exposed.astype(np.float32))

    return FollowUp(
        grid, time.clip(max=horizon), exposure(failed, "right", "right"), exposure(censored, "left", "left")
    )


def _seen(follow: FollowUp) -> Bool[Array, "step row"]:
    return (follow.events.exposed > 0) & (follow.censoring.happened == 0)


def uncensored(follow: FollowUp, hazards: Float[Array, "step row"]) -> Float[Array, "step row"]:
    """The chance of being followed to the end of each step, or to the row's event within it."""
    return (1 - hazards * follow.censoring.exposed).cumprod(axis=0)


def normalised(
    follow: FollowUp,
    followed: Float[Array, "step row"],
    received: Float[Array, "row arm"],
    weights: Float[Array, "row"],
) -> Float[Array, "step row"]:
    """``followed``, scaled in each arm and step so that the rows that are seen stand for all who would be at risk.

    Rows that could never be followed so long have no inverse chance. Without this, their predictions would pass for
    observations, and standard errors would be too small.
    """
    xp, inverse, in_arms = namespace(follow, followed), _seen(follow) / followed, received * weights[:, None]
    seen, failed = inverse @ in_arms, (inverse * follow.events.happened) @ in_arms
    surviving = (1 - failed / seen.clip(min=1e-20)).cumprod(axis=0)
    at_risk = in_arms.sum(axis=0) * xp.concatenate([xp.ones_like(surviving[:1]), surviving[:-1]])
    return followed * (xp.where(seen > 0, seen / at_risk.clip(min=1e-20), 1) @ received.T)


def pseudo_outcome(
    follow: FollowUp, hazards: Float[Array, "step row"], followed: Float[Array, "step row"], restricted_mean: bool
) -> Float[Array, "row"]:
    """``Q[0] + sum_k seen_k (V[k] - Q[k]) / followed_k``, from the event's hazards and the ``uncensored`` chances.

    Q[k] is the outcome that is expected of a row that enters step k. V[k] is its outcome if it fails in that step,
    and otherwise Q[k + 1]. The outcome is ``min(T, horizon)``, or else whether T exceeds the horizon.
    """
    xp, happened, seen = namespace(follow, hazards), follow.events.happened, _seen(follow)
    own, best = (follow.time / follow.grid[-1], follow.grid[-1]) if restricted_mean else (0 * follow.time, 1)
    typical = happened @ own / happened.sum(axis=1).clip(min=1)
    after, total = xp.ones_like(own), 0
    for step in reversed(range(STEPS)):
        before = hazards[step] * typical[step] + (1 - hazards[step]) * after
        total += seen[step] * (xp.where(happened[step] > 0, own, after) - before) / followed[step]
        after = before
    return best * (after + total)
