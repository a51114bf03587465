"""The evidence for each term, and the shrinkage that follows from it.

A term's coefficients are zero, or normal with one of several shapes times one of several scales. Given the other
terms' fit, each of these has a marginal likelihood in closed form, and one eigendecomposition for each shape gives it
for all scales. The term's posterior mean takes the place of Park's group soft-threshold.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .arrays import Array, eigh, namespace, single

# A term's prior sum of squares over the noise variance: from what the rows could barely see to no shrinkage at all.
SCALES = single(1.5 * 3.0 ** np.arange(15))
SMALL_FIRST = single(0.62 ** np.arange(len(SCALES)))
SMALL_FIRST /= SMALL_FIRST.sum()
# The fixed prior on shapes and scales counts as this many terms, against what the other terms have shown.
PRIOR_TERMS = 2.0
SHAPE_TERMS = 4.0
# Beliefs and the prior that they imply are updated in turn this many times on the same evidence.
EXCHANGES = 3
# Beyond this squared sandwich z score an axis is surely real. Its estimated variance would then only add noise.
SURE = 25.0
# A shape with less than this share of the usual information lives where the rows tell nothing, and is left out.
UNSEEN = 0.02
# A term whose chance of being present would rise by this much is entering.
ENTERING = 0.3


class Family(NamedTuple):
    """Terms with the same number of columns. With no ``roots`` the columns are indicators, with a white prior."""

    roots: list[Float[Array, "#term shape column function"]]
    """Roots of the shapes' covariances, in sets of equal rank."""
    shares: Float[np.ndarray, "shape"]
    """The shapes' prior probabilities."""
    width: int
    tilt: Float[Array, "part term"]
    """Added to the log odds of being present. Minus infinity switches a term off."""
    free: Array
    """Whether each term is unpenalised."""
    pool: int
    """Families of one pool learn their odds and scales together."""
    reluctance: Float[Array, "part"]
    """With k of m other terms present, the odds of one more are ``(k + 1) / (m - k + reluctance)``."""
    wait: Array = 0
    """The rounds before each term may enter."""

    def in_round(self, count: Array) -> "Family":
        return self._replace(tilt=single(namespace(count, self).where(count < self.wait, -np.inf, self.tilt)))


class Spectrum(NamedTuple):
    """A family's own Gram matrices, and for each shape the axes on which they and the prior are both diagonal."""

    own: Float[Array, "output term column *column"]
    axes: Float[Array, "output term column shape*function"] | None
    values: Float[Array, "part term 1 shape*function"]
    gains: list[Float[Array, "part term shape scale function"]]
    """Posterior variances on the axes, over the noise variance, for each set of shapes."""
    occam: Float[Array, "part term 1 shape scale"]
    uneven: Float[Array, "part term 1 shape*function"]
    """Of the variance of each axis's score, by uneven noise."""
    left: Float[Array, "#part #term"] = np.ones((1, 1), np.float32)
    """The share of each term's information that the design leaves."""
    inflation: Float[Array, "#term"] = np.ones(1, np.float32)
    """Of the variance of each term's score, by clusters."""

    def to_axes(self, columns: Float[Array, "output term lane column"]) -> Array:
        return columns if self.axes is None else columns @ self.axes

    def from_axes(self, turned: Array) -> Float[Array, "output term lane column"]:
        return turned if self.axes is None else turned @ self.axes.swapaxes(2, 3)

    def times_own(self, coef: Float[Array, "output term lane column"]) -> Array:
        return coef * self.own[:, :, None] if self.axes is None else coef @ self.own


def spectrum(
    own: Float[Array, "part term column *column"],
    roots: list[Array],
    parts: tuple[int, ...],
    even: Float[Array, "part #term"],
    most: Array = np.inf,
) -> Spectrum:
    """``most`` bounds the prior variances, over the noise variance.

    ``even`` is the information that a function of unit variance would have if all rows told the same. No shape is
    scaled to less, or one that lives where the rows tell nothing could take any size.
    """
    xp, part = namespace(own), np.repeat(np.arange(len(parts)), parts)
    sets, axes = [] if roots else [own[:, :, None]], []
    for root in roots:
        gram = root.swapaxes(2, 3) @ own[:, :, None] @ root
        values, turn = eigh(gram) if root.shape[3] > 1 else (gram[..., 0], xp.ones_like(gram))
        # Smaller eigenvalues are rounding error, which the largest scales would magnify.
        sets.append(values * (values > 1e-6 * abs(values[..., -1:])))
        axes.append((root @ turn).swapaxes(2, 3).reshape(*own.shape[:3], -1))
    gains, occam = [], []
    for values in sets:
        total, usual = values.sum(axis=3)[..., None, None], even[..., None, None, None] + 1e-6
        seen = total > UNSEEN * usual + 1e-6
        variances = xp.minimum(SCALES[:, None] * seen / xp.maximum(total, usual / 2), most)
        signal = variances * values[:, :, :, None]
        gains.append(variances / (1 + signal) * ((values > 0) | (not roots))[:, :, :, None])
        occam.append(xp.log1p(signal).sum(axis=4) * single(parts).reshape(-1, 1, 1, 1) / 2)
    values = xp.concatenate([each.reshape(*own.shape[:2], 1, -1) for each in sets], axis=3)
    return Spectrum(
        own[part],
        xp.concatenate(axes, axis=3)[part] if axes else None,
        values,
        gains,
        xp.concatenate(occam, axis=2)[:, :, None],
        xp.ones_like(values),
    )


def _cuts(sizes: list[int]) -> list[int]:
    return np.cumsum(sizes)[:-1].tolist()


def evidence(spectrum: Spectrum, turned: Array, noise: Float[Array, "part lane"], parts: tuple[int, ...]) -> Array:
    """(part, term, lane, shape, scale) log Bayes factors against absence, from the scores on the axes."""
    xp = namespace(turned)
    squares = xp.stack([each.sum(axis=0) for each in xp.split(turned**2, _cuts(list(parts)))]) / (
        2 * noise[:, None, :, None] * spectrum.inflation[:, None, None]
    )
    doubted = 1 / (1 + (squares / spectrum.values.clip(min=1e-20) / (spectrum.uneven * SURE / 2)).clip(max=1e3) ** 4)
    squares = squares * (1 - doubted * (1 - 1 / spectrum.uneven))
    sets = xp.split(squares, _cuts([gains.shape[2] * gains.shape[4] for gains in spectrum.gains]), axis=3)
    fits = []
    for each, gains in zip(sets, spectrum.gains, strict=True):
        each = each.reshape(*each.shape[:3], gains.shape[2], -1)
        # A batch of outer products would cost a library call apiece.
        fits.append(
            each * gains[:, :, None, :, :, 0]
            if gains.shape[4] == 1
            else (each.swapaxes(2, 3) @ gains.swapaxes(3, 4)).swapaxes(2, 3)
        )
    return xp.concatenate(fits, axis=3) - spectrum.occam


def mean_gains(spectrum: Spectrum, belief: Float[Array, "part term lane shape scale"]) -> Array:
    """(part, term, lane, shape * function) posterior variances on the axes, averaged over the scales."""
    xp = namespace(belief)
    sets = xp.split(belief, _cuts([gains.shape[2] for gains in spectrum.gains]), axis=3)
    means = [(each.swapaxes(2, 3) @ gains).swapaxes(2, 3) for each, gains in zip(sets, spectrum.gains, strict=True)]
    return xp.concatenate([each.reshape(*belief.shape[:3], -1) for each in means], axis=3)


class _Margins(NamedTuple):
    """A belief's margins. The belief is ``factor * shapes * scales``, with the last two from its prior."""

    by_shape: Float[Array, "part term lane shape"]
    by_scale: Float[Array, "part term lane scale"]
    shapes: Array = None
    scales: Array = None
    odds: Array = None


def _exchange(families: list[Family], factors: list[tuple], margins: list[_Margins]) -> list[_Margins]:
    """One pool's posteriors, under the prior that the other terms' beliefs imply."""
    xp = namespace(factors)
    pooled = sum(each.by_scale.sum(axis=1, keepdims=True) for each in margins)
    count = xp.stack([(family.tilt > -np.inf).sum(axis=1).astype(np.float32) for family in families]).sum(axis=0)[
        :, None, None
    ]
    renewed = []
    for family, (top, factor), own in zip(families, factors, margins, strict=True):
        scales, shapes = (
            (pooled - own.by_scale).clip(min=0),
            (own.by_shape.sum(axis=1, keepdims=True) - own.by_shape).clip(min=0),
        )
        present = scales.sum(axis=3)
        scales = (scales + PRIOR_TERMS * SMALL_FIRST) / (present[..., None] + PRIOR_TERMS)
        shapes = (shapes + SHAPE_TERMS * family.shares) / (shapes.sum(axis=3, keepdims=True) + SHAPE_TERMS)
        by_shape = shapes * (factor @ scales[..., None])[..., 0]
        total = by_shape.sum(axis=3)
        absent = (count - 1 - present).clip(min=0) + family.reluctance[:, None, None]
        odds = top + xp.log(total * (present + 1) / absent) + family.tilt[:, :, None]
        chance = (((odds > -30) & ~family.free[:, None]) / (1 + xp.exp(-odds.clip(-30, 30))) / total)[..., None]
        by_scale = scales * (shapes[..., None, :] @ factor)[..., 0, :]
        renewed.append(_Margins(chance * by_shape, chance * by_scale, chance * shapes, scales, odds))
    return renewed


def revise(
    families: list[Family], evidences: list[Array], beliefs: list[Array], quota: Array, share: Array
) -> tuple[list[Array], list[Array]]:
    """Move the beliefs a ``share`` of the way to the posterior. Also returns the log odds of presence.

    All terms are judged at once, so close correlates would all enter together for one signal. Only the ``quota``
    strongest may enter at a time.
    """
    xp = namespace(evidences)
    tops = [each.max(axis=(3, 4)) for each in evidences]
    factors = [
        (top, xp.exp((each - top[..., None, None]).clip(min=-30))) for each, top in zip(evidences, tops, strict=True)
    ]
    renewed, odds = list(beliefs), list(tops)
    for pool in sorted({family.pool for family in families}):
        members = [at for at, family in enumerate(families) if family.pool == pool]
        learning = [beliefs[at] * ~families[at].free[:, None, None, None] for at in members]
        margins = [_Margins(each @ np.ones(len(SCALES), np.float32), each.sum(axis=3)) for each in learning]
        before = xp.concatenate([each.by_scale.sum(axis=3) for each in margins], axis=1)
        for _ in range(EXCHANGES):
            margins = _exchange([families[at] for at in members], [factors[at] for at in members], margins)
        entering = xp.concatenate([each.by_scale.sum(axis=3) for each in margins], axis=1) > before + ENTERING
        priority = xp.where(entering, xp.concatenate([each.odds for each in margins], axis=1), -np.inf)
        bar = xp.take(xp.sort(priority, axis=1), xp.maximum(priority.shape[1] - quota, 0), axis=1)[:, None]
        steps = xp.split(
            share * (~entering | (priority >= bar)).astype(np.float32),
            _cuts([each.shape[1] for each in learning]),
            axis=1,
        )
        for at, margin, step, old in zip(members, margins, steps, learning, strict=True):
            belief = factors[at][1] * (margin.shapes * step[..., None])[..., None] * margin.scales[..., None, :]
            unshrunk = single(np.arange(old.shape[3] * old.shape[4]) == len(SCALES) - 1).reshape(old.shape[3:])
            renewed[at] = belief + old * (1 - step)[..., None, None] + families[at].free[:, None, None, None] * unshrunk
            odds[at] = margin.odds
    return renewed, odds
