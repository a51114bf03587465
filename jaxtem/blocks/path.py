"""The regularisation path of a task as one pure function: its blocks, its null fit, its grid and its solutions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..kernels import gram, losses, path
from ..kernels.arrays import Array, namespace, repeat, solve
from ..kernels.backfit import Accuracy
from ..kernels.path import FIXED, Lanes, Settings, Solutions, Start, Stop
from ..runtime import memory
from ..task import Task
from .dictionary import Blocks, Dictionary, within

MAX_ITERATIONS = 50_000
# Cross-validated error that has not improved in this many lambdas is well past its best.
PATIENCE = 10
# Reweighted steps bring a Huber fit well within its standard error; LAD's converge more slowly.
REWEIGHTINGS = {"squared": 0, "huber": 8, "lad": 40}
BISECTIONS, RIDGE = 20, 1e-6
# In mean absolute residuals. Tied outcomes would make the scale vanish, and LAD's corner too sharp to converge on.
LEAST_SCALE, LEAST_LAD_SCALE = 0.02, 0.5
# Warm starts win on a CPU. An accelerator has room for this many lambdas at once.
LAMBDAS_AT_ONCE = 10


class Numbers(NamedTuple):
    """The options that are data, so that changing them compiles nothing."""

    lambdas: Float[Array, "lambda"]
    relative: Bool[Array, ""]
    """Whether ``lambdas`` are multiples of the least one that leaves the model empty."""
    threshold: Float[Array, ""]
    """Huber's, in robust standard deviations of the null fit's residuals."""
    newton_threshold: Float[Array, ""]
    absolute: Bool[Array, ""]
    reweightings: Int[Array, ""]
    accuracy: Accuracy


class Method(NamedTuple):
    """The options that are static."""

    penalty: str
    solver: str
    chunk: int


@dataclass(frozen=True)
class PathOptions:
    penalty: str = "lasso"
    solver: str = "accelerated"
    lambdas: Any = 50
    """A count, or falling values for an outcome in the user's units."""
    min_ratio: float = 0.01
    tol: float = 3e-3
    exact_lad: bool = True
    """Otherwise LAD is rounded off as the learners round it, which takes far fewer iterations."""

    @property
    def method(self) -> Method:
        return Method(self.penalty, self.solver, 1 if memory.on_cpu() else LAMBDAS_AT_ONCE)

    def numbers(self, task: Task, scale: Array = 1.0) -> Numbers:
        """For a task whose target is the user's outcome over ``scale``."""
        xp, loss, relative = namespace(task.robust, scale), losses.LOSSES[task.loss], np.ndim(self.lambdas) == 0
        absolute = xp.logical_and(task.robust, loss.degree == 1)
        if relative:
            # The margin keeps the first model empty despite rounding and the null fit's tolerance.
            lambdas = 1.001 * self.min_ratio ** np.linspace(0, 1, self.lambdas)
        else:
            lambdas = np.asarray(self.lambdas) / xp.where(absolute, 1, scale)
        threshold = xp.where(task.robust, loss.threshold if self.exact_lad else loss.newton_threshold, np.inf)
        return Numbers(
            lambdas.astype(np.float32),
            np.bool_(relative),
            threshold.astype(np.float32),
            xp.asarray(task.threshold),
            absolute,
            (task.robust * xp.asarray(REWEIGHTINGS[task.loss])).astype(np.int32),
            Accuracy(np.float32(self.tol), np.int32(MAX_ITERATIONS)),
        )


class Weightings(NamedTuple):
    """The rows that each lane fits and the rows that judge it, as multiples of the task's weights."""

    fitted: Float[Array, "lane row"]
    judged: Float[Array, "lane row"]

    @classmethod
    def beside_full_fit(cls, fitted: Bool[Array, "other row"]) -> "Weightings":
        xp = namespace(fitted)
        return cls(*(xp.pad(each, ((1, 0), (0, 0)), constant_values=True) for each in (fitted, ~fitted)))

    @classmethod
    def folds(cls, task: Task) -> "Weightings":
        return cls.beside_full_fit(task.folds != np.arange(task.n_folds)[:, None])


class Path(NamedTuple):
    """A path on the task's scale. Only the first ``length`` lambdas were reached; the rest hold zeros."""

    lambdas: Float[Array, "lambda"]
    objective: Float[Array, "lambda"]
    gap: Float[Array, "lambda"]
    """The worst relative duality gap of any lane."""
    held_out_loss: Float[Array, "lambda fold"]
    average: Float[Array, "lambda contrast"]
    """The coefficients of the task's multipliers."""
    coef: Float[Array, "lambda group basis*contrast"]
    """Each group's coefficients on the columns that its block was made from."""
    norms: Float[Array, "lambda group"]
    picks: Int[Array, "lambda group"]
    """How many of the lanes beside the full fit hold each group."""
    length: Int[Array, ""]

    @classmethod
    def of(cls, lambdas: Array, found: Solutions, transform: Array, task: Task, stop: Stop) -> "Path":
        xp, coef = namespace(found), found.coef[:, : transform.shape[1], FIXED:]
        return cls(
            lambdas,
            found.objective,
            found.gap,
            found.held_out_loss,
            found.coef[:, : task.multipliers.shape[1], FIXED - 1] / multiplier_sizes(task),
            (coef.transpose(2, 0, 1) @ transform).swapaxes(0, 1),
            xp.linalg.norm(coef, axis=1),
            found.picks[:, FIXED:],
            path.length(found.held_out_loss, found.active, stop).clip(max=len(lambdas)),
        )

    @property
    def worst_gap(self) -> Float[Array, ""]:
        """NaN if the solver broke down."""
        xp = namespace(self.gap)
        return xp.where(xp.arange(len(self.gap)) < self.length, self.gap, 0).max()


def multiplier_sizes(task: Task) -> Float[Array, "contrast"]:
    return (task.weights @ task.multipliers**2 / task.weights.sum()) ** 0.5


def pack(blocks: Blocks, task: Task, free: Int[Array, "free"], weightings: Weightings, parts: int = 0) -> Lanes:
    """The solver's arrays. No penalty touches the intercept, the average effects or the ``free`` groups.

    With ``parts``, the rows are sorted into that many folds, and each is replaced by a few with its Gram matrix.
    """
    (count, width, _), contrasts = blocks.values.shape, task.multipliers.shape[1]
    fixed = jnp.vstack([task.target, jnp.ones_like(task.target), (task.multipliers / multiplier_sizes(task)).T])
    fixed, values, weights = within(fixed, task), blocks.values, task.weights
    totals = [(each @ weights).clip(min=1e-30)[:, None] for each in weightings]
    if parts:
        ends = (task.folds <= np.arange(parts)[:, None]).sum(axis=1)
        rows = gram.equivalent_rows([fixed, values.reshape(count * width, -1)], weights, ends)
        fixed, values, weights = rows[: len(fixed)], rows[len(fixed) :].reshape(count, width, -1), 1.0
        weightings = Weightings(*(each[:, ends - 1].repeat(len(rows), axis=1) for each in weightings))

    pieces = [fixed[None, 1:2], fixed[None, 2:], values]
    pieces = [jnp.pad(piece, ((0, 0), (0, max(width, contrasts) - piece.shape[1]), (0, 0))) for piece in pieces]
    fitted, judged = (each * weights / total for each, total in zip(weightings, totals, strict=True))
    factors = jnp.pad(jnp.sqrt(blocks.ranks).at[free].set(0), (FIXED, 0))
    design = jnp.concatenate(pieces).swapaxes(0, 1)
    return Lanes(design, design.transpose(2, 0, 1), fixed[0], fitted, judged, factors)


def null_fit(lanes: Lanes, free: Int[Array, "free"], numbers: Numbers) -> tuple[Start, Settings, Float[Array, "row"]]:
    """The fit on the unpenalised groups. It starts every lane and sets the loss's threshold; last comes its score."""
    groups, weights = jnp.concatenate([jnp.arange(FIXED), free + FIXED]), lanes.weights[0]
    columns = lanes.design[:, groups].reshape(-1, len(weights))

    def refit(index: Array, state: tuple) -> tuple:
        """Plain least squares, then reweighted steps that find the scale, and then steps at the path's threshold."""
        _, residual, scale = state
        is_settled = index > numbers.reweightings
        cutoff = jnp.where(index == 0, jnp.inf, jnp.where(is_settled, numbers.threshold, numbers.newton_threshold))
        weighted = columns * weights * losses.reweight(residual, cutoff * scale)
        products = weighted @ columns.T
        ridge = RIDGE * products.diagonal().max() * jnp.eye(len(columns))
        coef = solve(products + ridge, weighted @ lanes.target[:, None])[:, 0]
        residual = lanes.target - coef @ columns
        floor = (jnp.where(numbers.absolute, LEAST_LAD_SCALE, LEAST_SCALE) * weights @ abs(residual)).clip(min=1e-6)
        steps = jnp.where(is_settled | (numbers.reweightings == 0), 0, BISECTIONS)
        return coef, residual, jnp.where(is_settled, scale, losses.robust_scale(residual, weights, steps).clip(floor))

    first = (jnp.zeros(len(columns)), lanes.target, jnp.float32(1))
    coef, residual, scale = repeat(1 + 2 * numbers.reweightings, refit, first)
    threshold, count = numbers.threshold * scale, len(lanes.weights)
    settings = Settings(threshold, jnp.where(numbers.absolute, threshold, 1), numbers.accuracy)
    coef = jnp.zeros(lanes.design.shape[:2]).at[:, groups].set(coef.reshape(-1, len(groups)))
    start = Start(
        jnp.broadcast_to(coef, (count, 2, *coef.shape)), jnp.ones(count), jnp.zeros(2), jnp.array([np.inf, 0, 0])
    )
    return start, settings, weights * losses.score(residual, threshold) / settings.unit


def pulls(norms: Float[Array, "*lane group"], factors: Float[Array, "group"]) -> Float[Array, "*lane group"]:
    """The lambda at which gradients of these norms would reach each group's level."""
    return norms * (factors > 0) / factors.clip(min=1)


def grid(numbers: Numbers, pull: Float[Array, "group"]) -> Float[Array, "lambda"]:
    return numbers.lambdas * namespace(pull).where(numbers.relative, pull.max().clip(min=1e-6), 1)


def is_tall(task: Task, columns: int) -> bool:
    """Whether a cross-validated path should replace each fold by its Gram matrix."""
    return task.loss == "squared" and len(task.target) > 2 * task.n_folds * (columns + 1)


def whole(
    dictionary: Dictionary,
    task: Task,
    free: Int[Array, "free"],
    weightings: Weightings,
    numbers: Numbers,
    stop: Stop,
    *,
    method: Method,
    tall: bool = False,
) -> Path:
    """The path of every lane over all the groups at once. ``tall`` needs lanes that weight whole folds."""
    if tall:
        order = jnp.argsort(task.folds)
        dictionary, task = dictionary.take(order), task.take(order)
        weightings = Weightings(*(each[:, order] for each in weightings))
    blocks = dictionary.blocks(task)
    lanes = pack(blocks, task, free, weightings, task.n_folds * tall)
    start, settings, score = null_fit(lanes, free, numbers)
    lambdas = grid(numbers, pulls(jnp.linalg.norm(lanes.design @ score, axis=0), lanes.factors))
    found = path.walk(lanes, lambdas, start, settings, stop, **method._asdict())[1]
    return Path.of(lambdas, found, blocks.transform, task, stop)


def cv_error(found: Path) -> tuple[Float[Array, "lambda"], Float[Array, "lambda"]]:
    """The mean held-out loss at each lambda that was reached, and its standard error over folds."""
    loss, xp = found.held_out_loss, namespace(found)
    error = xp.where(xp.arange(len(loss)) < found.length, loss.mean(axis=1), xp.inf)
    return error, loss.std(axis=1, ddof=1) / loss.shape[1] ** 0.5


def choose(found: Path, one_se: bool = False) -> Int[Array, ""]:
    """The lambda of least held-out loss, or the largest whose loss is within one standard error of that."""
    error, se = cv_error(found)
    return (error <= error.min() + one_se * se[error.argmin()]).argmax()
