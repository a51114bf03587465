"""A single fit's path: one compiled call for a narrow table, and working sets for a wide one."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..kernels.path import Stop
from ..runtime import memory
from ..runtime.stages import Stage
from ..study.messages import warn
from ..task import Task
from . import padding, path, working_set
from .candidates import Block, Candidates
from .dictionary import Blocks, Dictionary, Given
from .padding import Padded
from .path import Path, PathOptions, Weightings

# Up to this many columns, products with the whole design cost less than checking a working set would.
WHOLE_COLUMNS = 2048

_compiled_whole = Stage(path.whole)


def _finished(found: Path, count: int, tol: float) -> Path:
    """The lambdas that were reached and the groups that are real, with a warning if the solver fell short."""
    if not np.isfinite(found.objective).all():
        raise ValueError("The penalised path overflowed in single precision. Look for extreme weights or outcomes.")
    if not found.worst_gap <= tol:
        message = f"The solver stopped at a relative gap of {found.worst_gap:.1e}, above tol={tol:g}."
        warn(f"{message} Raise tol or lambda_min_ratio.", ConvergenceWarning)
    found = Path._make([*(each[: found.length] for each in found[:-1]), found.length])
    return found._replace(coef=found.coef[:, :count], norms=found.norms[:, :count], picks=found.picks[:, :count])


def _is_tall(task: Task, weightings: Weightings, columns: int) -> bool:
    _, firsts, fold = np.unique(task.folds, return_index=True, return_inverse=True)
    return path.is_tall(task, columns) and np.array_equal(weightings.fitted, weightings.fitted[:, firsts[fold]])


def _whole(dictionary: Dictionary, padded: Padded, numbers: path.Numbers, stop: Stop, **static: object) -> Path:
    return _compiled_whole(dictionary, *padded, numbers, Stop(*np.array(stop, np.float32)), **static)


def given(blocks: list[Block], task: Task, options: PathOptions, weightings: Weightings, stop: Stop) -> Path:
    """The path over blocks that the caller has made."""
    padded, size = Padded.of(task, np.zeros(0), weightings), padding.slots(len(blocks))
    width, inputs = np.max([(1, 1), *(block.transform.shape for block in blocks)], axis=0)
    padding.require_room(size * width, padded.rows)
    made = Blocks(memory.aligned((size, width, padded.rows)), memory.aligned((size, width, inputs)))
    for at, block in enumerate(blocks):
        for whole, part in zip(made, block, strict=True):
            whole[at, : part.shape[0], : part.shape[1]] = part
    tall = _is_tall(task, weightings, len(blocks) * width)
    found = _whole(Given(made), padded, options.numbers(task), stop, method=options.method, tall=tall)
    return _finished(found, len(blocks), options.tol)


def over_covariates(
    candidates: Candidates,
    task: Task,
    options: PathOptions,
    scale: float,
    free: np.ndarray,
    weightings: Weightings,
    stop: Stop,
) -> tuple[np.ndarray, Path]:
    """The covariates that the path's groups stand for, and the path. Any other covariate never entered."""
    columns = candidates.count * int(candidates.widths.max()) * task.multipliers.shape[1]
    padded, numbers = Padded.of(task, free, weightings), options.numbers(task, scale)
    if columns > WHOLE_COLUMNS:
        groups, found = working_set.streamed(candidates, padded, numbers, stop, options.method)
    else:
        padding.require_room(columns, padded.rows)
        groups, tall = np.arange(candidates.count), _is_tall(task, weightings, columns)
        splines = padding.splines(candidates, groups, padding.slots(len(groups)), padded.rows)
        found = _whole(splines, padded, numbers, stop, method=options.method, tall=tall)
    return groups, _finished(found, len(groups), options.tol)
