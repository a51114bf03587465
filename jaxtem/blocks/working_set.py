"""The path over a wide table: a host loop that solves on a working set, and checks every covariate's KKT condition."""

import jax.numpy as jnp
import numpy as np

from ..kernels import path as kernel
from ..kernels import scores
from ..kernels.arrays import Array
from ..kernels.backfit import ENTRY
from ..kernels.path import FIXED, Lanes, Start, Stop
from ..runtime import memory, progress
from ..runtime.stages import Stage, to_host
from ..task import Task
from . import padding, path
from .candidates import Candidates
from .dictionary import Blocks, Splines, orthonormal
from .padding import Padded
from .path import Method, Numbers, Path

# The lambdas between two passes over the table.
STRETCH = 4
# The strong rule would admit several times the groups that enter. This room, and as much again as the last
# stretch's entrants took, is nearly always enough. Every slot is as wide as the widest group, so wide ones get fewer.
LEAST_ROOM, ROOM_COLUMNS = 128, 4096
# A stretch is solved again unless the groups that it lacked add less than this share of the tolerance to its gap.
OUTSIDE_SHARE = 0.05
# What a slot holds, if not a covariate.
EMPTY, UNPENALISED = -1, -2


def _whitening(basis: Array, task: Task) -> tuple[Array, Array]:
    blocks = orthonormal(basis, task)
    return blocks.transform, blocks.ranks


def _begin(splines: Splines, padded: Padded, numbers: Numbers) -> tuple:
    blocks = splines.blocks(padded.task)
    lanes = path.pack(blocks, *padded)
    return lanes, (blocks.transform, *path.null_fit(lanes, padded.free, numbers))


def _widen(lanes: Lanes, *, width: int, size: int) -> Lanes:
    more = (0, width - len(lanes.design)), (0, size - len(lanes.factors))
    design, by_row = jnp.pad(lanes.design, (*more, (0, 0))), jnp.pad(lanes.by_row, ((0, 0), *more))
    return lanes._replace(design=design, by_row=by_row, factors=jnp.pad(lanes.factors, more[1]))


def _place(lanes: Lanes, blocks: Blocks, slots: Array) -> Lanes:
    """Slots beyond the last are ignored."""
    values = jnp.pad(blocks.values, ((0, 0), (0, len(lanes.design) - blocks.values.shape[1]), (0, 0)))
    return lanes._replace(
        design=lanes.design.at[:, slots].set(values.swapaxes(0, 1), mode="drop"),
        by_row=lanes.by_row.at[:, :, slots].set(values.T, mode="drop"),
        factors=lanes.factors.at[slots].set(jnp.sqrt(blocks.ranks), mode="drop"),
    )


_begun, _widened, _built = (Stage(each, stay=True) for each in (_begin, _widen, Splines.blocks))
_placed, _walked = Stage(_place, stay=True, updates=True), Stage(kernel.walk)


def _grown(array: np.ndarray, *shape: int) -> np.ndarray:
    """With zeros added to its last axes."""
    return np.pad(
        array, [(0, new - old) for old, new in zip(array.shape, array.shape[: -len(shape)] + shape, strict=True)]
    )


class _WorkingSet:
    """The groups that the solver holds on the device. ``groups`` says what is in each slot."""

    def __init__(self, candidates: Candidates, padded: Padded, numbers: Numbers) -> None:
        self._candidates, self._task, self._free = candidates, padded.task, padded.free
        width = candidates.widths.max() * padded.task.multipliers.shape[1]
        self._room = min(LEAST_ROOM, memory.bucket(ROOM_COLUMNS // width, least=4, steps=1))
        splines = padding.splines(candidates, padded.free, len(padded.free) + 1, padded.rows)
        self._lanes, rest = _begun(splines, padded._replace(free=np.arange(len(padded.free))), numbers)
        self._transform, self.start, self._settings, self.null_score = to_host(rest)
        self.groups = np.array([*[UNPENALISED] * FIXED, *padded.free, EMPTY])

    def active(self, start: Start) -> np.ndarray:
        return self.groups[start.coef[:, -1].any(axis=(0, 1)) & (self.groups >= 0)]

    def _make_room(self, width: int, size: int) -> None:
        width, rows = max(width, len(self._lanes.design)), len(self._task.target)
        if (width, size) != self._lanes.design.shape[:2]:
            padding.require_room(width * size, rows)
            self._lanes = _widened(self._lanes, width=width, size=size)
        self._transform = _grown(self._transform, size - FIXED, width, width)
        self.start = self.start._replace(coef=_grown(self.start.coef, width, size))
        self.groups = memory.pad(self.groups, size, value=EMPTY)

    def fill(self, held: np.ndarray, pull: np.ndarray, expected: int) -> None:
        """Take ``held``, and fill up with the groups that pull hardest. Those that stay keep their slots."""
        held, size = np.union1d(held, self._free), len(self.groups)
        if (needed := FIXED + len(held) + self._room + expected) > size:
            wanted = needed + expected
            wanted = memory.bucket(wanted, least=2 * self._room, steps=1 if wanted < 2048 else 2)
            size = max(size, min(wanted, memory.bucket(FIXED + len(pull) + 1, least=4)))
        self._make_room(0, size)
        ranking = np.argsort(np.where(np.isin(np.arange(len(pull)), held), -np.inf, -pull), kind="stable")
        chosen = ranking[: size - FIXED]
        newcomers = np.setdiff1d(chosen, self.groups)
        vacant = np.flatnonzero(~np.isin(self.groups, [UNPENALISED, *chosen]))[: len(newcomers)]
        self.groups[vacant], self.start.coef[..., vacant] = newcomers, 0
        for first in range(0, len(newcomers), self._room):
            slots = vacant[first : first + self._room]
            splines = padding.splines(self._candidates, self.groups[slots], self._room, len(self._task.target))
            blocks = _built(splines, self._task)
            if blocks.values.shape[1] > len(self._lanes.design):
                self._make_room(blocks.values.shape[1], size)
            self._lanes = _placed(self._lanes, blocks, memory.pad(slots, self._room, value=size))
            transform = to_host(blocks.transform)[: len(slots)]
            self._transform[slots - FIXED] = _grown(transform, *self._transform.shape[1:])

    def solve(self, lambdas: np.ndarray, method: Method) -> tuple[Start, Path, np.ndarray]:
        """The lanes' last solutions, the path over the slots, and its (lambda, lane, row) scores."""
        static = method._replace(chunk=min(method.chunk, len(lambdas)))._asdict()
        end, found = _walked(self._lanes, lambdas, self.start, self._settings, Stop(), keep_scores=True, **static)
        return end, Path.of(lambdas, found, self._transform, self._task, Stop()), found.scores


class _Table:
    """Passes over every covariate, which find the groups that pull hardest."""

    def __init__(self, candidates: Candidates, padded: Padded) -> None:
        self._candidates = candidates
        self._task = padding.padded_task(padded.task.take(np.arange(candidates.n)), candidates.rows)
        results = candidates.sweep(_whitening, self._task)
        self._transforms = {columns[0]: transform for columns, (transform, _) in results}
        self._factors = np.sqrt(candidates.collect(results, 1))
        self._factors[padded.free] = 0

    def pulls(self, score: np.ndarray) -> np.ndarray:
        """For each group, the largest lambda at which a row of ``score`` (lane, row) would bring it in."""
        candidates, task = self._candidates, self._task
        weights = task.weights[:, None]
        score = task.design.back(candidates.padded(score.T[: candidates.n]) / weights.clip(min=1e-30), weights)
        probes = (task.multipliers[:, :, None] * score[:, None, :]).reshape(candidates.rows, -1)
        # Centring the probes gives the products that centring every basis would.
        probes -= weights / weights.sum() * probes.sum(axis=0)
        results = candidates.sweep(scores.gradient_norms, probes, beside=self._transforms, expansion={"centred": False})
        return path.pulls(candidates.collect(results, 0), self._factors)

    def gap(self, absent: np.ndarray, pull: np.ndarray) -> float:
        """What leaving these groups out adds to the solver's duality gap, at a lambda of one."""
        return ENTRY * np.sum(((pull[absent] - 1) * self._factors[absent]) ** 2)


def _joined(stretches: list[tuple[np.ndarray, Path]], length: int) -> tuple[np.ndarray, Path]:
    """One path over the groups that any lane ever held."""
    held = [part.norms.any(axis=0) | part.picks.any(axis=0) for _, part in stretches]
    union = np.unique(np.concatenate([groups[used] for (groups, _), used in zip(stretches, held, strict=True)]))
    parts = []
    for (groups, part), used in zip(stretches, held, strict=True):
        by_group = {"coef": _grown(part.coef, stretches[-1][1].coef.shape[2]), "norms": part.norms, "picks": part.picks}
        for name, values in by_group.items():
            by_group[name] = np.zeros((len(values), len(union), *values.shape[2:]), values.dtype)
            by_group[name][:, np.searchsorted(union, groups[used])] = values[:, used]
        parts.append(part._replace(**by_group)[:-1])
    return union, Path._make([*map(np.concatenate, zip(*parts, strict=True)), length])


def streamed(
    candidates: Candidates, padded: Padded, numbers: Numbers, stop: Stop, method: Method
) -> tuple[np.ndarray, Path]:
    """The covariates that ever entered, and the path over them."""
    table, working = _Table(candidates, padded), _WorkingSet(candidates, padded, numbers)
    pull = table.pulls(working.null_score[None])
    lambdas, stretches, entered = path.grid(numbers, pull).astype(np.float32), [], 0
    for first in progress.watched(range(0, len(lambdas), STRETCH), "Path"):
        levels = lambdas[np.arange(first, first + STRETCH).clip(max=len(lambdas) - 1)]
        held = before = working.active(working.start)
        while True:
            working.fill(held, pull, entered)
            end, part, found = working.solve(levels, method)
            pull = table.pulls(np.vstack(found / levels[:, None, None]))
            missed = np.setdiff1d(np.flatnonzero(pull > 1 + numbers.accuracy.tol), working.groups)
            steepness = (levels**2 / part.objective.clip(min=1e-6)).max()
            if steepness * table.gap(missed, pull) <= OUTSIDE_SHARE * numbers.accuracy.tol:
                break
            # Whatever was held stays in, so that the loop must end.
            worst = missed[np.argsort(-pull[missed])[: len(working.groups)]]
            held, entered = np.union1d(np.union1d(held, working.active(end)), worst), len(worst)
        working.start, entered = end, len(np.setdiff1d(working.active(end), before))
        stretches.append((working.groups[FIXED:].copy(), part))
        losses = np.concatenate([each.held_out_loss for _, each in stretches])
        counts = np.concatenate([(each.norms > 0).sum(axis=1) for _, each in stretches])
        if (length := kernel.length(losses, counts, stop)) <= len(counts):
            break
    return _joined(stretches, min(length, len(lambdas)))
