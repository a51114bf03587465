"""The uncertainty of a fit of the averaged learner.

Each term's columns are turned so that its prior and its Gram matrix are both diagonal. The directions that the data
inform most get one joint covariance: a sandwich over the design's units, plus the prior's allowance for shrinkage.
The other directions are nearly at their prior, and so independent. Doubt about which shape a term has, and about
whether it is there at all, is added term by term.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from . import losses
from .arrays import Array, eigh, largest, namespace, solve
from .averaging import Columns, State, by_family
from .beliefs import Spectrum, mean_gains
from .design import Design


class Leading(NamedTuple):
    """The directions of one part's coefficients that the data inform most."""

    directions: Float[Array, "direction column"]
    """Centred, and each of the length of one posterior standard deviation for noise of unit variance."""
    informed: Float[Array, "direction"]
    """The share of each one's posterior precision that comes from the data."""
    rest: list[Float[Array, "term column *column"]]
    """For each family, the posterior covariance along the other directions."""


def _roots(spectrum: Spectrum, belief: Array, part: int, output: int) -> tuple[Array, Array]:
    """R with ``R R' = S`` and ``R' own R`` diagonal, and that diagonal. For indicators R is a diagonal too."""
    xp = namespace(belief)
    gains, own = mean_gains(spectrum, belief[:, :, :1])[part, :, 0], spectrum.own[output]
    if spectrum.axes is None:
        return xp.sqrt(gains), gains * own
    axes = spectrum.axes[output]
    variances, turn = eigh(axes * gains[:, None] @ axes.swapaxes(1, 2))
    root = turn * xp.sqrt(variances.clip(min=0))[:, None]
    informed, turn = eigh(root.swapaxes(1, 2) @ own @ root)
    return root @ turn, informed


def leading(state: State, part: int, count: int) -> Leading:
    """``part`` is 0 or -1, and so also names one of its outputs. The bend is taken as known."""
    xp, geometry = namespace(state.coef), state.shrinkage.geometry
    pieces = [_roots(*each, part, part) for each in zip(geometry.spectra[:-1], state.beliefs, strict=False)]
    informed = xp.concatenate([xp.zeros(0, np.float32), *(each.ravel() for _, each in pieces)])
    chosen = largest(informed, min(count, len(informed)))
    picks, start, blocks, rest = chosen[:, None] == np.arange(len(informed)), 0, [], []
    for root, each in pieces:
        root = root / xp.sqrt(state.shrinkage.size[part, 0])
        own = picks[:, start : start + each.size].reshape(len(chosen), *each.shape).astype(np.float32)
        others = 1 - own.sum(axis=0)
        blocks.append(own * root if root.ndim == 2 else (own.swapaxes(0, 1) @ root.swapaxes(1, 2)).swapaxes(0, 1))
        rest.append(others * root**2 if root.ndim == 2 else root * others[:, None] @ root.swapaxes(1, 2))
        start += each.size
    zero = xp.zeros((len(chosen), 1), np.float32)
    slopes = xp.concatenate(
        [*(block.reshape(len(chosen), block.shape[1] * block.shape[2]) for block in blocks), zero], axis=1
    )
    directions = xp.concatenate([-(slopes @ geometry.means[part, 1:, None]), slopes], axis=1)
    return Leading(directions, informed[chosen].clip(0, 1 - 1e-6), rest)


def _doubt(
    spectrum: Spectrum, belief: Float[Array, "term shape scale"], scores: Float[Array, "output term column"]
) -> Array:
    """The covariance of a term's mean over its shapes, scales and absence, averaged over the last part's outputs."""
    xp = namespace(scores)
    if spectrum.axes is None:
        means = scores[:, :, None] * spectrum.gains[0][-1, :, 0]
        weights = belief[:, 0, :, None]
        return ((weights * means**2).sum(axis=2) - (weights * means).sum(axis=2) ** 2).mean(axis=0).clip(min=0)
    means, start = [], 0
    for gains in spectrum.gains:
        count, shapes, scales, functions = gains.shape[1:]
        axes = spectrum.axes[-1, :, :, start : start + shapes * functions]
        turned = (scores[:, :, None] @ axes).reshape(len(scores), count, shapes, 1, functions)
        each = turned * gains[-1] @ axes.swapaxes(1, 2).reshape(count, shapes, functions, -1)
        means.append(each.reshape(len(scores), count, shapes * scales, -1))
        start += shapes * functions
    stacked, weights = xp.concatenate(means, axis=2), belief.reshape(len(belief), 1, -1)
    mean = weights @ stacked
    deviations, absent = stacked - mean, (1 - weights.sum(axis=2, keepdims=True)).clip(min=0)
    return (deviations.swapaxes(2, 3) * weights @ deviations + absent * mean.swapaxes(2, 3) * mean).mean(axis=0)


class Spread(NamedTuple):
    """The covariance of the coefficients of several indices."""

    directions: Float[Array, "direction column"]
    """The constant is the first."""
    joint: Float[Array, "index direction index direction"]
    means: Float[Array, "column"]
    apart: list[Float[Array, "term column *column"]]
    metric: Float[Array, "index index"]
    """``apart`` holds for each output, and this is how the outputs mix into the indices."""
    freedom: Float[Array, ""]

    def variance(self, columns: Columns, contrast: Float[Array, "index"], wanted: Array = 1.0) -> Float[Array, "row"]:
        """Of the indices along ``contrast``. ``wanted`` may pick out the columns of one covariate, centred."""
        xp = namespace(columns.dense, self)
        wanted = (xp.ones_like(self.means) * wanted).astype(np.float32)
        directions = self.directions * wanted
        centring = (wanted[0] - 1) * (directions[:, 1:] @ self.means[1:])
        features = columns.values(directions) + centring[:, None]
        total = (xp.einsum("aibj,a,b->ij", self.joint, contrast, contrast) @ features * features).sum(axis=0)
        start, weight = 1, contrast @ self.metric @ contrast
        for block in self.apart:
            span = slice(start, start + block.shape[0] * block.shape[1])
            if block.ndim == 2:
                each = (block.ravel() * wanted[span])[columns.positions]
            else:
                centred = ((columns.dense[span] - self.means[span, None]) * wanted[span, None]).reshape(
                    *block.shape[:2], -1
                )
                each = (block @ centred * centred).sum(axis=1)
            total, start = total + weight * each.sum(axis=0), span.stop
        return total.clip(min=0)


class Errors(NamedTuple):
    """The regression whose noise is judged."""

    residual: Float[Array, "row"]
    """Out of fold, so that it allows for each unit's leverage."""
    multipliers: Float[Array, "row output"]
    weights: Float[Array, "row"]
    design: Design
    cutoff: Float[Array, ""]

    def equations(self, features: Float[Array, "direction row"], count: int) -> tuple[Array, Array]:
        """The first ``count`` estimating equations' derivatives, and each unit's share in them."""
        design, weights = self.design, self.weights[:, None]
        columns = design.within((features.T[:, :, None] * self.multipliers[:, None]).reshape(len(weights), -1), weights)
        errors = design.within(self.residual[:, None], weights)
        mass = self.weights * (self.multipliers**2).sum(axis=1)
        scale = losses.robust_scale(errors[:, 0], mass, 17)
        weighted = columns[:, :count] * weights
        slope = losses.curvature(errors[:, 0], mass, scale, self.cutoff / scale)
        return slope * weighted.T @ columns, design.by_unit(weighted * losses.score(errors, self.cutoff))


def spread(
    state: State, found: Leading, features: Float[Array, "direction row"], errors: Errors, loadings: Array
) -> Spread:
    """``features`` are the rows' values along the leading directions, and ``loadings`` (output, index)."""
    xp, geometry, outputs = namespace(features), state.shrinkage.geometry, len(loadings)
    unit = errors.weights.sum() ** -0.5
    features = xp.concatenate([xp.full((1, features.shape[1]), unit, np.float32), features])
    slopes, shares = errors.equations(features, outputs * len(features))
    if errors.design.clusters is not None:
        # The constants are averages over rows, whatever the clusters' sizes.
        own = errors._replace(design=errors.design._replace(clusters=None)).equations(features, outputs)
        slopes, shares = (
            xp.concatenate([own[0], slopes[outputs:]]),
            xp.concatenate([own[1], shares[:, outputs:]], axis=1),
        )
    information = errors.design.by_unit(errors.weights * (errors.multipliers**2).sum(axis=1))
    units = information.sum() ** 2 / (information**2).sum()
    prior = xp.diag(xp.repeat(xp.concatenate([xp.zeros(1, np.float32), 1 - found.informed]), outputs))
    noise = state.dispersion[-1, 0]
    inverse = solve(slopes + prior, xp.eye(len(prior), dtype=np.float32))
    joint = inverse @ (shares.T @ shares * units / (units - 2).clip(min=1) + noise * prior) @ inverse.T
    joint = joint.reshape(len(features), outputs, len(features), outputs)
    joint = xp.einsum("iojb,oa->aibj", joint @ loadings, loadings)

    scores = by_family(state.scores[-outputs:, :1] / state.shrinkage.size[-1, 0], geometry.spectra)
    families = zip(found.rest, geometry.spectra, state.beliefs, scores, strict=False)
    apart = [
        noise * rest + _doubt(spectrum, belief[-1, :, 0], own[:, :, 0]) for rest, spectrum, belief, own in families
    ]
    constant = unit * (np.arange(found.directions.shape[1]) == 0)
    directions = xp.concatenate([constant[None].astype(np.float32), found.directions])
    return Spread(directions, joint, geometry.means[-1], apart, loadings.T @ loadings, (units - 2).clip(min=2))
