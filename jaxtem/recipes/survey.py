"""Which covariates the nuisance models see. A very wide table is cut down to its strongest, in one pass."""

from dataclasses import dataclass, replace

import numpy as np

from ..blocks.candidates import Candidates
from ..blocks.search import Search, tamed
from ..study.covariates import Covariates, Table
from ..study.reading import Study
from .outliers import standardise

NONE = np.zeros(0, int)
# A table is taken whole if it has at most this many columns and, beyond the least number, this many values.
LEAST_WHOLE, MOST_WHOLE, WHOLE_VALUES = 64, 512, 2**26
# Otherwise this many are kept for each thing that is predicted.
STRONGEST = 96
# Strata get terms of their own if they have this many rows on average.
STRATUM_ROWS = 10


def is_whole(rows: int, columns: int) -> bool:
    return columns <= np.clip(WHOLE_VALUES // rows, LEAST_WHOLE, MOST_WHOLE)


def strongest(search: Search, rows: int) -> np.ndarray:
    """The covariates that best explain any of a search's targets."""
    count = int(np.clip(WHOLE_VALUES // (2 * rows), LEAST_WHOLE // 2, STRONGEST))
    return np.unique(np.concatenate([evidence.strongest(count) for evidence in search.evidence]))


@dataclass(frozen=True, eq=False)
class Survey:
    """``table`` holds some ``columns`` of X, then some of ``adjust``, and last the stratum if that has a name."""

    table: Table
    names: list
    columns: np.ndarray
    has_stratum: bool = False


def survey(study: Study, targets: list[np.ndarray], keep: np.ndarray, candidates: Candidates | None) -> Survey:
    """``targets`` are what the models will predict. ``candidates`` are X's, if the caller has them anyway."""

    def choose(covariates: Covariates, forced: np.ndarray, given: Candidates | None) -> np.ndarray:
        if is_whole(*covariates.shape):
            return np.arange(covariates.shape[1])
        ones = np.ones((len(study.y), 1))
        search = Search(given or Candidates(covariates, study.weights), targets, ones, study.weights)
        return np.union1d(strongest(search, len(ones)), forced)

    if not targets:
        return Survey(Table(np.zeros((len(study.y), 0)), NONE), [], NONE)
    columns = choose(study.covariates, keep, candidates)
    table, names = study.covariates.table(columns), list(map(study.covariates.schema.label, columns))
    count = study.covariates.shape[1]
    if study.adjust:
        others = choose(study.adjust, NONE, None)
        table, count = table.beside(study.adjust.table(others)), count + study.adjust.shape[1]
        names += map(study.adjust.schema.label, others)
    omitted, strata = count - len(names), study.design.strata
    if has_stratum := strata is not None and 1 < len(strata.size) <= len(study.y) / STRATUM_ROWS:
        table = table.beside(Table(strata.code[:, None].astype(float), np.array([len(strata.size)])))
    return Survey(replace(table, omitted=omitted), names, columns, has_stratum)


def outcome_target(study: Study, y: np.ndarray, loss: str) -> np.ndarray:
    """The standardised outcome within its strata, for a search."""
    centre, scale, aside = standardise(y, loss != "squared")
    return tamed(study.design.within(np.where(aside, 0, y - centre) / max(scale, 1e-300), study.weights))
