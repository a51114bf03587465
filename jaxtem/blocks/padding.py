"""A path's arguments in a few sizes, so that tables of nearby sizes share compiled code."""

from typing import NamedTuple

import numpy as np

from ..kernels.path import FIXED
from ..runtime import memory
from ..task import Task
from .candidates import Candidates
from .dictionary import Splines
from .path import Weightings


def padded_task(task: Task, rows: int) -> Task:
    """Without the static loss, which a path reads from its ``Numbers``."""
    return task.padded(rows).but(loss="squared", robust=True)


class Padded(NamedTuple):
    task: Task
    free: np.ndarray
    weightings: Weightings

    @classmethod
    def of(cls, task: Task, free: np.ndarray, weightings: Weightings) -> "Padded":
        rows = memory.bucket(len(task.target), steps=8)
        longer = Weightings(*(memory.pad(each, rows, axis=1) for each in weightings))
        return cls(padded_task(task, rows), free.astype(np.int32), longer)

    @property
    def rows(self) -> int:
        return len(self.task.target)


def slots(groups: int) -> int:
    """How many groups a whole table is padded to."""
    return memory.bucket(groups + FIXED, least=16, steps=8) - FIXED


def splines(candidates: Candidates, groups: np.ndarray, size: int, rows: int) -> Splines:
    """Some covariates, and then constants up to ``size``."""
    is_factor = np.isin(groups, list(candidates.covariates.schema.levels))
    indicators = int(candidates.widths[groups[is_factor]].max(initial=0))
    unit = candidates.units(groups, size, rows)
    return Splines(unit, memory.pad(is_factor, size), candidates.df, bool(np.isnan(unit.max())), indicators)


def require_room(columns: int, rows: int) -> None:
    """Refuse a design that cannot be held, with its transpose and a working copy."""
    remedy = "Raise lambda_min_ratio, lower df or set early_stop=True."
    memory.require(3 * memory.FLOAT * columns * rows, "The path's design", remedy, on_device=True)
