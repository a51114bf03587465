"""The score test that the effect does not vary with a covariate, given a null fit, for a tile of covariates.

With Z a covariate's basis times the treatment contrasts, taken within the design and made orthogonal to the null
fit, and e that fit's residual, the score is ``s = Z'e``. Its model-based variance is ``noise * Z'Z``, and its
sandwich variance the sum over independent units of ``(Z_g'e_g)(Z_g'e_g)'``.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Float

from .arrays import Array, namespace, special
from .basis import Indicators, interact, whitener
from .projection import Problem, Projection, leverages

# Below this, float32 loses a tail probability, and its asymptotic series takes over.
LEAST_TAIL = 1e-30
# Forming more columns than this for each slice of covariates would cost more than it saves.
MOST_JOINED = 16


def log_p_value(statistic: Array, freedom: Array) -> Array:
    """The logarithm of chi-square's upper tail. It never underflows, and is zero for no degrees of freedom."""
    xp = namespace(statistic, freedom)
    a, x = freedom.clip(min=1) / 2, statistic.clip(min=0) / 2
    tail, far = special(x).gammaincc(a, x), xp.maximum(x, a + 1)
    # The first two convergents of the incomplete gamma function's continued fraction.
    series = a * xp.log(far) - far - special(a).gammaln(a) - xp.log(far + 1 - a + (a - 1) / (far + 3 - a))
    return xp.where(tail > LEAST_TAIL, xp.log(tail.clip(min=LEAST_TAIL)), series) * (freedom > 0)


def as_chi_square(ratio: Array, tested: Array, left: Array) -> Array:
    """The chi-square on ``tested`` degrees of freedom with the tail of ``F(tested, left) = ratio * left / tested``.

    This is Bartlett's correction of the likelihood ratio, with the next term of its expansion.
    """
    xp = namespace(ratio)
    size = (left + tested / 2 - 1).clip(min=0.5)
    statistic = size * xp.log1p(ratio)
    excess = (tested - 2) * (statistic + tested + 2) / (24 * size**2)
    return statistic / (1 + excess.clip(min=-0.25)) * (left >= 1)


def _products(blocks: Float[Array, "group width row"], onto: Float[Array, "row k"]) -> Float[Array, "group width k"]:
    if (count := onto.shape[1]) < MOST_JOINED and count & (count - 1):
        # A CPU multiplies by 8 columns in two thirds of the time that it takes for 7.
        onto = namespace(onto).pad(onto, ((0, 0), (0, 2 ** count.bit_length() - count)))
    return (blocks.reshape(-1, blocks.shape[2]) @ onto)[:, :count].reshape(*blocks.shape[:2], count)


def _gram(blocks: Float[Array, "group width k"]) -> Float[Array, "group width width"]:
    if blocks.shape[1] == 2 and len(blocks) % 2 == 0:
        # XLA's CPU product is slower for a block of two columns than for two such blocks as one.
        both = _gram(blocks.reshape(len(blocks) // 2, 4, blocks.shape[2]))
        return namespace(both).stack([both[:, :2, :2], both[:, 2:, 2:]], axis=1).reshape(-1, 2, 2)
    return blocks @ blocks.swapaxes(1, 2)


def _sums(basis: Array | Indicators, problem: Problem, onto: Array, errors: Array | None = None) -> tuple:
    """Each block's Gram matrix, its products with ``onto``, and the Gram matrix of its units' scores for ``errors``."""
    xp, design = namespace(basis, problem), problem.design
    disjoint = isinstance(basis, Indicators) and all(blocks is None for blocks in design[:3])
    columns = basis.columns if isinstance(basis, Indicators) else basis
    if not disjoint:
        blocks = problem.rooted(interact(columns, problem.multipliers))
        if errors is None:
            return _gram(blocks), _products(blocks, onto), None
        terms = design.by_unit((blocks * errors).reshape(-1, blocks.shape[2]).T).T
        return _gram(blocks), _products(blocks, onto), _gram(terms.reshape(*blocks.shape[:2], -1))

    # The indicators are the only large factor, so everything else joins the other side of one product.
    rooted, (groups, levels, rows) = problem.rooted(problem.multipliers), columns.shape
    contrasts, scaled = len(rooted), rooted if errors is None else xp.concatenate([rooted, rooted * errors**2])
    if contrasts * (onto.shape[1] + len(scaled)) > MOST_JOINED:
        sums = xp.concatenate([_products(interact(columns, rooted), each) for each in (scaled.T, onto)], axis=2)
    else:
        others = rooted.T[:, :, None] * xp.concatenate([scaled.T, onto], axis=1)[:, None]
        sums = _products(columns, others.reshape(rows, -1)).reshape(groups, levels * contrasts, -1)
    diagonals = sums[..., : len(scaled)].reshape(groups, levels, contrasts, -1, 1, contrasts)
    grams = (diagonals * xp.eye(levels, dtype=sums.dtype)[:, None, None, :, None]).transpose(3, 0, 1, 2, 4, 5)
    grams = grams.reshape(-1, groups, levels * contrasts, levels * contrasts)
    return grams[0], sums[..., len(scaled) :], None if errors is None else grams[1]


class Scores(NamedTuple):
    statistic: Float[Array, "group shown"]
    rank: Float[Array, "group"]
    peaks: Float[Array, "rank probe"]
    """For each rank from one up, the largest statistic among the blocks of that rank."""


class Whitened(NamedTuple):
    """The maps that make each block's part outside a null fit orthonormal."""

    transform: Float[Array, "group width width"]
    rank: Float[Array, "group"]

    @classmethod
    def of(cls, gram: Float[Array, "group width width"], inside: Float[Array, "group width direction"]) -> "Whitened":
        """``inside`` holds the blocks' products with the fit's span."""
        return cls(*whitener(gram - _gram(inside), gram))

    def scores(self, products: Float[Array, "group width probe"], shown: int) -> Scores:
        """``s' (Z'Z)^-1 s`` for residuals that are orthogonal to the null fit.

        Only the first ``shown`` probes are reported for each block. The rest are draws, of which peaks are enough.
        """
        statistic = ((self.transform @ products) ** 2).sum(axis=1)
        has_rank = namespace(products).arange(1, products.shape[1] + 1)[:, None] == self.rank
        return Scores(statistic[:, :shown], self.rank, (has_rank[:, :, None] * statistic).max(axis=1))


def scorer(basis: Float[Array, "group width row"], problem: Problem, span: Array) -> Callable[[Array], Scores]:
    """``conditional`` as a function of the probes alone, for a basis that meets many batches of them."""
    blocks = problem.rooted(interact(basis, problem.multipliers))
    whitened = Whitened.of(_gram(blocks), _products(blocks, span))
    return lambda probes: whitened.scores(_products(blocks, probes), 1)


def conditional(
    basis: Array | Indicators, problem: Problem, onto: Float[Array, "row probe+direction"], *, probes: int, shown: int
) -> Scores:
    """The model-based statistics of a tile, before their division by the noise. ``onto`` ends with the fit's span."""
    gram, products, _ = _sums(basis, problem, onto)
    return Whitened.of(gram, products[..., probes:]).scores(products[..., :probes], shown)


class Null(NamedTuple):
    """What the test with both variances needs of a null fit. It is the same for every tile."""

    problem: Problem
    onto: Float[Array, "row 1+2*direction"]
    """The residual; the span; and the errors times their units' scores for the span."""
    errors: Float[Array, "row"]
    meat: Float[Array, "direction direction"]
    noise: Float[Array, ""]
    sizes: Float[Array, "2"]
    """What the model-based and the sandwich statistic would be if a block explained everything."""
    freedom: Float[Array, "2"]
    """The degrees of freedom that the fit leaves among the rows, and among the units."""


def null(problem: Problem, fit: Projection, alternative: Projection | None = None) -> Null:
    """With the ``alternative`` fit, which includes the tested block, the variances are its own: Wald's test."""
    xp, design = namespace(fit), problem.design
    leverage, live = leverages(problem, fit), design.by_unit(problem.weights) > 0
    units = live.sum().astype(fit.score.dtype)
    freedom = xp.stack([fit.freedom, units - (leverage * live).sum()])
    source, errors, sizes = fit, fit.score, xp.stack([fit.freedom, units])
    if alternative is not None:
        source, sizes = alternative, xp.inf * sizes
        errors = source.score / design.to_rows((1 - leverages(problem, source)) ** 0.5)
    problem, span = problem.unstratified(fit.span)
    by_unit = design.by_unit(span * errors[:, None])
    onto = xp.concatenate([fit.score[:, None], span, errors[:, None] * design.to_rows(by_unit)], axis=1)
    return Null(problem, onto, errors, by_unit.T @ by_unit, source.noise(source.score), sizes, freedom)


def marginal(basis: Array | Indicators, null: Null) -> tuple[Float[Array, "group"], Float[Array, "group"]]:
    """The smaller of the model-based and the sandwich statistic, on the chi-square scale, and its rank.

    Either alone is far too liberal in the tail under unequal noise. Each is referred to F, for few rows or units.
    """
    xp, directions = namespace(basis), len(null.meat)
    gram, products, meat = _sums(basis, null.problem, null.onto, null.errors)
    score, inside = products[..., :1], products[..., 1 : 1 + directions]
    shared = products[..., 1 + directions : 1 + 2 * directions]
    overlap = inside @ (shared - inside @ null.meat / 2).swapaxes(1, 2)
    transform, rank = Whitened.of(gram, inside)
    sandwich = whitener(meat - overlap - overlap.swapaxes(1, 2), meat)[0]
    forms = xp.stack([((each @ score) ** 2).sum(axis=(1, 2)) for each in (transform / null.noise**0.5, sandwich)])
    sizes, left = null.sizes[:, None], null.freedom[:, None] - rank
    ratio = xp.where(xp.isinf(sizes), forms / left.clip(min=1), forms / xp.maximum(sizes - forms, 1e-6 * sizes))
    return as_chi_square(ratio, rank, left).min(axis=0), rank


def gradient_norms(
    basis: Float[Array, "group width row"],
    transform: Float[Array, "group out in"],
    probes: Float[Array, "row contrast*lane"],
) -> tuple[Float[Array, "group"]]:
    """The largest norm over lanes of each orthonormal block's gradient: what a KKT check compares with its level."""
    gradient = transform @ _products(basis, probes).reshape(*transform.shape[:2], -1)
    return ((gradient**2).sum(axis=1).max(axis=1) ** 0.5,)
