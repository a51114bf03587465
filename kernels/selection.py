"""Calibrated selection: add covariates until none beats the best that noise would produce.

One search serves covariates that are held whole, under ``jit`` and ``vmap`` too, and a host loop over tiles.
"""

import math
from typing import NamedTuple, Protocol

from jaxtyping import Bool, Float, Int, UInt32

from . import scores, wild
from .arrays import Array, as_long_as, largest, namespace, put, repeat, solve, until_done
from .basis import orthonormal_blocks
from .projection import Problem, Projection, project

EMPTY = -1
MOST_ENTERING, MOST_ROUNDS = 32, 32
# A reported p-value has at least this many batches of draws. A close decision gets ``GROWTH`` times as many.
LEAST_BATCHES, GROWTH = 4, 4
# Further draws stop when a pass over the covariates would take this many multiplications.
MOST_PRODUCTS = 2**36
# A decision is close within this many Monte Carlo standard errors of alpha, unless its p-value is below every
# draw's by this much in the logarithm.
CLOSE, CLEAR = 2.5, 2.0


class Look(NamedTuple):
    """What some batches of draws show."""

    statistic: Float[Array, "group"]
    """Of the observed residual, on the chi-square scale. Only batch zero gives it."""
    rank: Float[Array, "group"]
    least: Float[Array, "batch BATCH"]
    """Each draw's smallest log p-value over the covariates, and infinity where it has not been drawn."""


class Source(Protocol):
    """The covariates."""

    @property
    def size(self) -> tuple[int, int]:
        """How many there are, and how many numbers their bases hold."""

    def columns(self, problem: Problem, members: Int[Array, "slot"]) -> tuple[Float[Array, "column row"], Array]:
        """The members' orthonormal blocks, and the slot of each column. An empty slot has none, or zeros."""

    def look(self, problem: Problem, fit: Projection, key: Array, start: Array, stop: Array, seen: Look) -> Look:
        """``seen``, with the batches from ``start`` to ``stop``."""


def least_log_p(peaks: Float[Array, "rank draw"], noise: Float[Array, "draw"]) -> Float[Array, "draw"]:
    ranks = namespace(peaks).arange(1, len(peaks) + 1, dtype=peaks.dtype)[:, None]
    return scores.log_p_value(peaks / noise, ranks).min(axis=0)


class Held(NamedTuple):
    """Covariates whose bases are in one array."""

    basis: Float[Array, "group width row"]

    @property
    def size(self) -> tuple[int, int]:
        return len(self.basis), self.basis.size

    def columns(self, problem: Problem, members: Array) -> tuple[Array, Array]:
        xp = namespace(self, members)
        basis = xp.asarray(self.basis)[members] * (members != EMPTY)[:, None, None]
        blocks = orthonormal_blocks(basis, problem.multipliers, problem.weights)[0]
        return blocks.reshape(-1, blocks.shape[2]), xp.arange(len(members)).repeat(blocks.shape[1])

    def look(self, problem: Problem, fit: Projection, key: Array, start: Array, stop: Array, seen: Look) -> Look:
        xp, scored = namespace(self, fit), scores.scorer(self.basis, problem, fit.span)

        def draw(step: Array, seen: Look) -> Look:
            probes, noise = wild.probes(problem, fit, key, xp.asarray(start + step)[None])
            found = scored(probes)
            statistic = xp.where(start + step == 0, found.statistic[:, 0] / noise[0], seen.statistic)
            return Look(statistic, found.rank, put(seen.least, start + step, least_log_p(found.peaks, noise)))

        return repeat(stop - start, draw, seen)


class Model(NamedTuple):
    members: Int[Array, "slot"]
    """The kept covariates, then the selected ones; ``EMPTY`` marks a free slot."""
    fit: Projection
    log_p: Float[Array, "slot"]
    """Of each selected member given the others, and minus infinity elsewhere."""


def _model(source: Source, problem: Problem, members: Array, kept: int) -> Model:
    xp = namespace(problem, members)
    columns, owner = source.columns(problem, members)
    fit, owns = project(problem, columns), (xp.arange(len(members))[:, None] == owner).astype(columns.dtype)
    wald = fit.coef * solve(fit.covariance * (owner[:, None] == owner), fit.coef[:, None])[:, 0]
    log_p = scores.log_p_value(owns @ wald / fit.noise(fit.score), owns @ columns.any(axis=1))
    return Model(members, fit, xp.where((members != EMPTY) & (xp.arange(len(members)) >= kept), log_p, -xp.inf))


def _pruned(source: Source, problem: Problem, members: Array, kept: int, threshold: Array) -> Model:
    """Drop the weakest member while its log p-value, given the others, is above the threshold."""

    def drop(members: Array) -> tuple[Array, Array, Model]:
        model = _model(source, problem, members, kept)
        return ~(model.log_p.max() > threshold), put(members, model.log_p.argmax(), EMPTY), model

    return until_done(drop, members)


class Test(NamedTuple):
    strongest: Int[Array, "entering"]
    log_p: Float[Array, "entering"]
    rank: Float[Array, "entering"]
    threshold: Float[Array, ""]
    """The log p-value that the best of pure noise beats with chance ``alpha``."""
    p_value: Float[Array, ""]
    """Of the strongest covariate, allowing for the search."""
    draws: Int[Array, ""]


def _test(source: Source, problem: Problem, model: Model, key: Array, first: Array, blank: Look, alpha: float) -> Test:
    """Each covariate given the model, from ``first`` batches of draws, and more while any decision is close.

    With no batches, nothing passes.
    """
    xp, most = namespace(problem, model), len(blank.least)
    outside = ~xp.isin(xp.arange(len(blank.rank)), model.members)

    def more(state: tuple) -> tuple:
        done, was_close, seen, before = state
        stop = xp.minimum(xp.where(done == 0, first, GROWTH * done), most)
        seen = source.look(problem, model.fit, key, done, stop, seen)
        log_p = scores.log_p_value(seen.statistic, seen.rank * outside)
        strongest = largest(-log_p, min(MOST_ENTERING, len(log_p)))
        least, draws = xp.sort(seen.least.ravel()[1:]), stop * wild.BATCH - 1
        deciding = xp.concatenate([log_p[strongest], model.log_p])
        beaten = (least <= deciding[:, None]).sum(axis=1)
        close = abs(beaten - alpha * draws) < CLOSE * xp.sqrt(alpha * (1 - alpha) * draws)
        close &= deciding > least[0] - CLEAR
        threshold = least[(alpha * (draws + 1) + 1e-3).astype(xp.int32) - 1]
        # The p-value keeps the draws that settled its own decision, so its floor does not depend on the others.
        p_value = xp.where(was_close[0], (1 + beaten[0]) / (draws + 1), before.p_value)
        draws = xp.where(was_close[0], draws, before.draws)
        test = Test(strongest, log_p[strongest], seen.rank[strongest], threshold, p_value, draws)
        return stop, close & (stop < most), seen, test

    count, zero = min(MOST_ENTERING, len(blank.rank)), xp.zeros((), xp.int32)
    nothing = xp.zeros(count, xp.float32)
    start = Test(xp.zeros(count, xp.int32), nothing, nothing, nothing[0], nothing[0], zero)
    undecided = xp.full(count + len(model.members), first > 0)
    return as_long_as(lambda state: state[1].any(), more, (zero, undecided, blank, start))[3]


class Selected(NamedTuple):
    members: Int[Array, "slot"]
    """The kept covariates, then the selected ones, then ``EMPTY``."""
    p_value: Float[Array, ""]
    """Of the test that no covariate outside ``keep`` modifies the effect."""
    draws: Int[Array, ""]
    """Behind that p-value, whose floor is ``1 / (draws + 1)``."""
    strongest: Int[Array, ""]
    """The covariate that came first in that test, or ``EMPTY`` if none could be tested."""
    overflow: Bool[Array, ""]
    """Whether more covariates were to enter than there were slots. If so, run again with more."""


class _Search(NamedTuple):
    result: Selected
    threshold: Float[Array, ""]
    visited: Int[Array, "round slot"]
    rounds: Int[Array, ""]


def least_draws(alpha: float) -> int:
    """What a reported p-value rests on, with the observed residual counted as a draw."""
    return LEAST_BATCHES * wild.BATCH * math.ceil(5 / alpha / (LEAST_BATCHES * wild.BATCH))


def search(
    source: Source,
    problem: Problem,
    keep: Int[Array, "kept"],
    key: UInt32[Array, "2"],
    *,
    alpha: float,
    slots: int,
    test_only: bool = False,
) -> Selected:
    """Add every covariate that beats the threshold given the model so far, prune, and repeat.

    On a huge table the first test takes only the draws that its decision needs. With ``test_only`` it takes
    ``least_draws`` or more, and the search ends there.
    """
    xp, kept, least = namespace(source, problem, keep, key), len(keep), least_draws(alpha) // wild.BATCH
    affordable = MOST_PRODUCTS // (source.size[1] * len(problem.multipliers) * wild.BATCH)
    first = least if test_only or affordable >= least else least // GROWTH
    most = min(max(affordable, least), least * GROWTH**2)
    nothing = xp.zeros(source.size[0], xp.float32)
    blank = Look(nothing, nothing, xp.full((most, wild.BATCH), xp.inf, xp.float32))

    def step(state: _Search) -> tuple[Array, _Search, Selected]:
        before, is_first = state.result, state.rounds == 0
        model = _pruned(source, problem, before.members, kept, state.threshold)
        repeats = (state.visited == xp.sort(model.members)).all(axis=1).any()
        done = repeats | before.overflow | (state.rounds == MOST_ROUNDS)
        test = _test(source, problem, model, key, xp.where(is_first, first, least // GROWTH) * ~done, blank, alpha)
        # The model may spend half of the degrees of freedom.
        room = (model.fit.freedom - model.fit.span.any(axis=0).sum()) / 2
        entering = (test.log_p < test.threshold) & (xp.cumsum(test.rank) <= room)
        members = xp.concatenate([model.members, xp.where(entering, test.strongest, EMPTY).astype(xp.int32)])
        members = members[xp.argsort(members == EMPTY, stable=True)]

        opening = test.p_value, test.draws, xp.where(test.log_p[0] < 0, test.strongest[0], EMPTY)
        p_value, draws, strongest = (xp.where(is_first, *pair) for pair in zip(opening, before[1:4], strict=True))
        overflow = before.overflow | (members[kept + slots] != EMPTY)
        result = Selected(members[: kept + slots], p_value, draws, strongest, overflow)
        visited = put(state.visited, state.rounds % MOST_ROUNDS, xp.sort(model.members))
        settled = ~entering.any() & (model.log_p.max() <= test.threshold)
        return done | settled | test_only, _Search(result, test.threshold, visited, state.rounds + 1), result

    members, zero = xp.concatenate([keep.astype(xp.int32), xp.full(slots, EMPTY, xp.int32)]), xp.zeros((), xp.int32)
    visited = xp.full((MOST_ROUNDS, len(members)), EMPTY - 1, xp.int32)
    start = Selected(members, nothing[0], zero, zero, xp.asarray(False))
    return until_done(step, _Search(start, nothing[0], visited, zero))
