"""The averaged learner's solver: backfitting with each term's posterior mean.

Given the beliefs, the fit is a ridge regression, whose precision is never formed: each term's shrinkage operator
``S = (own Gram + prior precision)^-1`` preconditions conjugate gradients on the columns themselves. So a round costs
a few products with the design, whatever the number of arms, and all folds share them.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from . import beliefs as evidence
from .arrays import THREADED_SLICE, Array, adding, as_long_as, either, in_turn, namespace, product, repeat
from .beliefs import Family, Spectrum
from .likelihoods import Local, Noise

# A round's conjugate gradients end when a step gains less than this many degrees of freedom's worth of noise.
LEAST_GAIN, MOST_STEPS = 0.5, 12
# After a move of this many, the noise's unevenness is measured afresh.
NEW_RESIDUALS = 25.0
# The fit has settled when a round moves it by less than this many degrees of freedom's worth of noise.
SETTLED = 0.15
# Both tolerances grow by this share of the degrees of freedom that the fit spends, whose noise it has anyway.
SLACK = 0.015
# Spectra are computed afresh when this share of the rows' information has moved.
STALE = 0.2
# Beliefs take full steps for this many rounds, and shorter ones after, which ends any oscillation.
BOLD_ROUNDS = 6
# A fit that resumes counts as this far along, so that no term waits again.
RESUMED = 3
# The largest prior standard deviation of a bend, for an outcome of unit variance.
MOST_BEND = 2.0


class Columns(NamedTuple):
    """A constant, dense columns, the indicators of some factors' levels, and last the bend of the link."""

    dense: Float[Array, "column row"]
    codes: Int[Array, "factor row"]
    levels: int

    @property
    def positions(self) -> Array:
        return self.codes + self.levels * np.arange(len(self.codes), dtype=np.int32)[:, None]

    def values(self, coef: Float[Array, "*lane column"]) -> Float[Array, "*lane row"]:
        flat, start = coef.reshape(-1, coef.shape[-1]), len(self.dense)
        total = product(flat[:, :start], self.dense)
        if len(self.codes) and len(flat):
            xp = namespace(total, self.codes)
            table = xp.asarray(flat[:, start:-1].T.flatten().reshape(-1, len(flat)))
            positions, zero = xp.asarray(self.positions), xp.zeros(total.shape[::-1], total.dtype)
            total += repeat(len(positions), lambda at, so_far: so_far + table[positions[at]], zero).T
        return total.reshape(*coef.shape[:-1], total.shape[1])

    def adjoint(self) -> Callable[[Array, Array], Array]:
        """A function from scores (*lane, row) and the bend's score (*lane) to the gradient."""
        add = adding(self.positions, self.codes.shape[0] * self.levels) if len(self.codes) else None

        def gradient(scores: Array, bends: Array) -> Array:
            flat = scores.reshape(-1, scores.shape[-1])
            pieces = [product(self.dense, flat.T), *([add(flat.T)] if add else []), bends.reshape(1, -1)]
            return namespace(scores).concatenate(pieces).T.reshape(*scores.shape[:-1], -1)

        return gradient


class Geometry(NamedTuple):
    """What the solver keeps of the Hessian, at the weights ``information`` of the first lane."""

    information: Float[Array, "part row"]
    level: Float[Array, "output"]
    """The constant's information."""
    means: Float[Array, "output column"]
    spectra: list[Spectrum]


class Shrinkage(NamedTuple):
    """Every term's operator S, in a lane that has ``size`` times the first one's information."""

    geometry: Geometry
    gains: list[Float[Array, "output term lane shape*function"]]
    size: Float[Array, "output lane"]


class State(NamedTuple):
    coef: Float[Array, "output lane column"]
    index: Float[Array, "channel lane row"]
    beliefs: list[Float[Array, "part term lane shape scale"]]
    odds: list[Float[Array, "part term lane"]]
    scores: Float[Array, "output lane column"]
    """What each term's belief rests on: its columns times the residual without that term."""
    shrinkage: Shrinkage
    spent: Float[Array, "part lane"]
    dispersion: Float[Array, "part lane"]
    cutoff: Float[Array, ""]
    rounds: Int[Array, ""]
    moved: Float[Array, ""]


def by_family(columns: Float[Array, "output lane column"], spectra: list[Spectrum]) -> list[Array]:
    """Each family's (output, term, lane, column) block. The constant belongs to none."""
    ends = np.cumsum([1, *(each.own.shape[1] * each.own.shape[2] for each in spectra)]).tolist()
    return [
        columns[:, :, start:stop].reshape(*columns.shape[:2], *each.own.shape[1:3]).swapaxes(1, 2)
        for (start, stop), each in zip(pairwise(ends), spectra, strict=True)
    ]


def joined(constant: Float[Array, "output lane"], blocks: list[Array]) -> Float[Array, "output lane column"]:
    flat = [block.swapaxes(1, 2).reshape(*constant.shape, -1) for block in blocks]
    return namespace(constant, blocks).concatenate([constant[..., None], *flat], axis=2)


def _grams(
    columns: Columns, families: list[Family], weights: Float[Array, "part row"], means: Array
) -> Iterator[tuple]:
    """For each family but the bend, its terms' weighted Gram matrices about ``means``, and their columns."""
    xp, start, total = namespace(weights), 1, weights.sum(axis=1)
    sums = columns.adjoint()(weights, 0 * total)

    def weighted_gram(block: Float[Array, "*term column row"]) -> Float[Array, "*term part column column"]:
        block = block[..., None, :, :]
        return (block * weights[:, None]) @ block.swapaxes(-1, -2)

    for family in families[:-1]:
        count = family.tilt.shape[1]
        span = slice(start, start := start + count * family.width)
        first, centre = (each[:, span].reshape(len(weights), count, -1) for each in (sums, means))
        if not family.roots:
            # One arbitrary function of a factor's levels stands for all of them.
            yield first, xp.cos(columns.codes.astype(np.float32) ** 2)[:, None]
            continue
        block = columns.dense[span].reshape(count, family.width, -1)
        cross = (first - total[:, None, None] * centre / 2)[..., None] * centre[:, :, None]
        own = in_turn(weighted_gram, block) if block[0].size >= THREADED_SLICE else weighted_gram(block)
        yield own.swapaxes(0, 1) - cross - cross.swapaxes(2, 3), block


def _geometry(columns: Columns, families: list[Family], likelihood: Any, noise: Noise) -> Geometry:
    """Of all families but the bend."""
    weights, parts, spectra = noise.information[:, 0], likelihood.parts, []
    total = weights.sum(axis=1)
    means = columns.adjoint()(weights, 0 * total) / total[:, None]
    for family, (own, values) in zip(families, _grams(columns, families, weights, means), strict=False):
        left, inflation = likelihood.by_design(values)
        spectrum = evidence.spectrum(
            own * left.reshape(*left.shape, *[1] * (own.ndim - 2)), family.roots, parts, total[:, None] * left
        )
        spectra.append(spectrum._replace(left=left, inflation=inflation))
    part = np.repeat(np.arange(len(parts)), parts)
    return Geometry(weights, total[part], means[part], spectra)


def _with_uneven_noise(
    geometry: Geometry, columns: Columns, families: list[Family], squares: Array, parts: tuple
) -> Geometry:
    """With each axis's sandwich variance, where that exceeds what even noise would give.

    Otherwise a few rows with large errors, in a tail or in a noisy region, would pass for a term.
    """
    first = np.cumsum(parts) - 1
    weights = squares * (geometry.information.sum(axis=1) / squares.sum(axis=1).clip(min=1e-30))[:, None]
    spectra = []
    for spectrum, (meat, _) in zip(
        geometry.spectra, _grams(columns, families, weights, geometry.means[first]), strict=True
    ):
        along = meat if spectrum.axes is None else (meat @ spectrum.axes[first] * spectrum.axes[first]).sum(axis=2)
        ratio = (along * spectrum.left[..., None])[:, :, None] / spectrum.values.clip(min=1e-20)
        spectra.append(spectrum._replace(uneven=ratio.clip(1, 1e6)))
    return geometry._replace(spectra=spectra)


def _with_bend(geometry: Geometry, likelihood: Any, local: Local, noise: Noise) -> Geometry:
    """The bend's column is the mean's derivative in it, which changes with the fit."""
    xp, weights, parts = namespace(noise), geometry.information, likelihood.parts
    column = likelihood.bend_column(local)
    mean = weights @ column / weights.sum(axis=1)
    own = (weights * (column - mean[:, None]) ** 2).sum(axis=1).reshape(-1, 1, 1)
    spectrum = evidence.spectrum(
        own, [], parts, 0 * own[..., 0], MOST_BEND**2 / noise.dispersion[:, 0].reshape(-1, 1, 1, 1, 1)
    )
    means = xp.concatenate([geometry.means[:, :-1], mean[np.repeat(np.arange(len(parts)), parts), None]], axis=1)
    return geometry._replace(means=means, spectra=[*geometry.spectra, spectrum])


def centred(gradient: Float[Array, "output lane column"], geometry: Geometry) -> Array:
    """The gradient for columns less their means, whose coefficients do not move the constant."""
    return gradient - geometry.means[:, None] * gradient[:, :, :1] * (np.arange(gradient.shape[2]) > 0)


def shrink(scores: Float[Array, "output lane column"], shrinkage: Shrinkage) -> tuple[Array, Array]:
    """``S scores`` for the ``centred`` columns, and the prior precision times that."""
    geometry, size = shrinkage.geometry, shrinkage.size
    blocks = zip(geometry.spectra, shrinkage.gains, by_family(scores, geometry.spectra), strict=True)
    shrunk = [spectrum.from_axes(gains * spectrum.to_axes(block)) for spectrum, gains, block in blocks]
    explained = [spectrum.times_own(block) for spectrum, block in zip(geometry.spectra, shrunk, strict=True)]
    coef = joined(scores[:, :, 0] / geometry.level[:, None], shrunk) / size[..., None]
    return coef, scores - joined(scores[:, :, 0], explained)


def uncentred(coef: Float[Array, "output lane column"], geometry: Geometry, sign: int = 1) -> Array:
    """From coefficients of the centred columns to those of the raw ones, or with ``sign=-1`` back."""
    shift = coef[:, :, 1:] @ geometry.means[:, 1:, None]
    return coef - sign * shift * (np.arange(coef.shape[2]) == 0)


def descend(point: tuple, expand: Callable, precondition: Callable, enough: Array) -> tuple:
    """Preconditioned conjugate gradients, for each lane, from ``point``: (coef, precision @ coef, index).

    ``expand(index)`` gives the likelihood's gradient, and a function from a direction to its change of the index,
    its curvature, and how far it moves that curvature's logarithm. ``precondition(gradient)`` gives a direction and
    the prior precision times it. The steps end when the first lane's gain is below ``enough``.
    """
    xp = namespace(point)

    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=(0, 2))

    def step(state: tuple) -> tuple:
        (coef, pushed, index), last, last_pushed, last_slope, last_size, count, _ = state
        gradient, probe = expand(index)
        slope = gradient - pushed
        fresh, fresh_pushed = precondition(slope)
        size = dot(slope, fresh)
        momentum = ((size - dot(last_slope, fresh)) / last_size.clip(min=1e-20)).clip(0, 4)[:, None]
        direction, its_push = fresh + momentum * last, fresh_pushed + momentum * last_pushed
        change, curvature, reach = probe(direction)
        length = dot(slope, direction) / (curvature + dot(direction, its_push).clip(min=0)).clip(min=1e-20)
        # Where the curvature grows at most exponentially along the step, this damping still lowers the loss.
        reach = abs(length) * reach + 1e-6
        length = (length * xp.log1p(reach) / reach)[:, None]
        moved = coef + length * direction, pushed + length * its_push, index + length * change
        return moved, direction, its_push, slope, size, count + 1, length[0, 0] * dot(slope, direction)[0]

    zero = xp.zeros_like(point[0])
    start = point, zero, zero, zero, xp.ones_like(zero[0, :, 0]), xp.zeros((), np.int32), xp.asarray(np.inf, np.float32)
    return as_long_as(lambda state: (state[-2] < MOST_STEPS) & (state[-1] > enough), step, start)[0]


def in_lanes(state: State, count: int) -> State:
    """A fit of one lane as the start of several."""
    xp, (geometry, gains, size) = namespace(state), state.shrinkage
    beliefs, odds, gains = ([xp.repeat(each, count, 2) for each in own] for own in (state.beliefs, state.odds, gains))
    lanes = {name: xp.repeat(getattr(state, name), count, 1) for name in ("coef", "scores", "spent", "dispersion")}
    shrinkage = Shrinkage(geometry, gains, xp.repeat(size, count, 1))
    return state._replace(beliefs=beliefs, odds=odds, shrinkage=shrinkage, **lanes)


def fit(
    columns: Columns, families: list[Family], likelihood: Any, most_rounds: Any, start: State | None = None
) -> State:
    """Fit every lane. The last family is the bend. ``start`` is an earlier fit of the same columns."""
    xp, parts = namespace(columns.dense, likelihood.weights), likelihood.parts
    part, lanes, adjoint = np.repeat(np.arange(len(parts)), parts), len(likelihood.weights), columns.adjoint()

    def index_of(coef: Array) -> Array:
        return likelihood.combine(columns.values(coef), coef[:, :, -1])

    def slack(state: State) -> Array:
        return SLACK * state.spent[:, 0].sum()

    def revise(state: State) -> State:
        local = likelihood.local(state.index, state.cutoff)
        noise = likelihood.noise(local, state.spent)
        local, geometry = likelihood.local(state.index, noise.cutoff), state.shrinkage.geometry
        now, then = (each / each.sum(axis=1, keepdims=True) for each in (noise.information[:, 0], geometry.information))
        geometry = either(
            stale := abs(now - then).sum(axis=1).max() > 2 * STALE,
            lambda: _geometry(columns, families, likelihood, noise),
            lambda: geometry._replace(spectra=geometry.spectra[:-1]),
        )
        if noise.squares is not None:
            due, even = stale | (state.moved > NEW_RESIDUALS), geometry
            geometry = either(
                due, lambda: _with_uneven_noise(even, columns, families, noise.squares, parts), lambda: even
            )
        geometry = _with_bend(geometry, likelihood, local, noise)
        size, spectra = noise.information.sum(axis=2) / geometry.information.sum(axis=1)[:, None], geometry.spectra

        coef = uncentred(state.coef, geometry, -1)
        old = by_family(coef, spectra)
        own = [spectrum.times_own(block) for spectrum, block in zip(spectra, old, strict=True)]
        scores = joined(0 * coef[:, :, 0], own) * size[part, :, None] + centred(
            adjoint(*likelihood.pull(local)), geometry
        )
        factors = [
            evidence.evidence(spectrum, spectrum.to_axes(block), noise.dispersion * size, parts)
            for spectrum, block in zip(spectra, by_family(scores, spectra), strict=True)
        ]
        share = (BOLD_ROUNDS / xp.maximum(state.rounds + 1, BOLD_ROUNDS)).astype(np.float32)
        allowed = [family.in_round(state.rounds) for family in families]
        beliefs, odds = evidence.revise(allowed, factors, state.beliefs, 3 * 2 ** xp.minimum(state.rounds, 12), share)
        gains = [evidence.mean_gains(*each) for each in zip(spectra, beliefs, strict=True)]
        spent = sum((g * s.values).sum(axis=(1, 3)) for g, s in zip(gains, spectra, strict=True))
        shrinkage = Shrinkage(geometry, [each[part] for each in gains], size[part])

        # Each term moves to its posterior mean, but grows only by the line search: correlated ones would overshoot.
        target, pushed = shrink(scores, shrinkage)
        new, limits = by_family(target, spectra), []
        for spectrum, before, pulled, after in zip(spectra, old, own, new, strict=True):
            sizes = (
                (a * b).sum(axis=3, keepdims=True).clip(min=0)
                for a, b in [(before, pulled), (after, spectrum.times_own(after))]
            )
            limits.append(xp.broadcast_to(xp.sqrt(1.2 * next(sizes) / (next(sizes) + 1e-20)).clip(max=1), after.shape))
        limit = joined(0 * coef[:, :, 0], limits)
        coef = limit * target + coef * (np.arange(coef.shape[2]) == 0)

        def expand(index: Array) -> tuple[Array, Callable]:
            here = likelihood.local(index, noise.cutoff)

            def probe(direction: Array) -> tuple:
                change = index_of(uncentred(direction, geometry))
                return change, *likelihood.along(here, index, change)

            return centred(adjoint(*likelihood.pull(here)), geometry), probe

        unit = noise.dispersion[:, 0].min()
        point = coef, limit * pushed, index_of(uncentred(coef, geometry))
        coef, _, index = descend(
            point, expand, lambda slope: shrink(slope, shrinkage), (LEAST_GAIN + slack(state)) * unit
        )
        moved = likelihood.along(local, state.index, index - state.index)[0][0] / unit
        spent = (spent + 1) * np.array(parts, np.float32)[:, None]
        return State(
            uncentred(coef, geometry),
            index,
            beliefs,
            odds,
            scores,
            shrinkage,
            spent,
            noise.dispersion,
            noise.cutoff,
            state.rounds + 1,
            moved,
        )

    if start is None:
        coef = xp.zeros((len(part), lanes, len(columns.dense) + len(columns.codes) * columns.levels + 1), np.float32)
        index, spent, cutoff = index_of(coef), xp.ones((len(parts), lanes), np.float32), xp.asarray(np.inf, np.float32)
        local = likelihood.local(index, cutoff)
        noise = likelihood.noise(local, spent)
        geometry = _with_bend(_geometry(columns, families, likelihood, noise), likelihood, local, noise)
        beliefs = [xp.zeros((*s.occam.shape[:2], lanes, *s.occam.shape[3:]), np.float32) for s in geometry.spectra]
        gains = [evidence.mean_gains(*each)[part] for each in zip(geometry.spectra, beliefs, strict=True)]
        odds, shrinkage = [each[..., 0, 0] for each in beliefs], Shrinkage(geometry, gains, spent[part])
        start = State(coef, index, beliefs, odds, coef, shrinkage, spent, spent, cutoff, xp.zeros((), np.int32), cutoff)
    else:
        start = start._replace(
            index=index_of(start.coef), rounds=0 * start.rounds + RESUMED, moved=xp.asarray(np.inf, np.float32)
        )

    def unfinished(state: State) -> Array:
        waiting = xp.stack([xp.any((state.rounds <= each.wait) & (each.wait > 0)) for each in families]).any()
        return (waiting | (state.moved > SETTLED + slack(state))) & (state.rounds < most_rounds)

    return as_long_as(unfinished, revise, start)
