"""Which covariates the nuisance models will see, from one pass over X and one over ``adjust``."""

from dataclasses import dataclass, field

import numpy as np

from ..blocks.candidates import Candidates
from ..blocks.search import Evidence, Search, tamed
from ..learners.additive import few
from ..sampling import group_sums
from ..study.covariates import Covariates, Table
from ..study.reading import Study
from .propensity import is_unbalanced

NONE = np.zeros(0, int)
_OUTCOME, _ARM = 0, 1


@dataclass(frozen=True, eq=False)
class Survey:
    table: Table
    names: list = field(default_factory=list)
    columns: np.ndarray = field(default_factory=NONE.copy)
    """The columns of X with which ``table`` begins."""
    for_arm: np.ndarray = field(default_factory=NONE.copy)
    """Positions in ``table`` of what predicts the arm, strongest first."""


class _Source:
    """X or ``adjust``. A narrow one is taken whole; ``forced`` columns are never dropped."""

    def __init__(self, covariates: Covariates, widest: int, forced: np.ndarray, candidates: Candidates | None) -> None:
        rows, count = covariates.shape
        self.covariates, self._forced, self._candidates = covariates, forced, candidates
        self._is_few, self._is_whole = few(count, rows), few(count, rows) or count <= widest
        self._search: Search | None = None

    def scan(self, targets: list[np.ndarray], study: Study, asks_arm: bool) -> bool:
        """Pass over the covariates if anything depends on it, and say whether they predict the arm."""
        if self._is_whole and not asks_arm:
            return False
        weights = study.weights
        candidates = self._candidates or Candidates(self.covariates, weights)
        self._search = Search(candidates, targets, np.ones((len(weights), 1)), weights)
        # When whole clusters were assigned, chance imbalance is larger by about their size.
        deviations = targets[_ARM] * weights[:, None]
        inflation = max(np.sum(group_sums(deviations, study.clusters) ** 2) / np.sum(deviations**2), 1)
        statistic, freedom = self._search.evidence[_ARM]
        return asks_arm and is_unbalanced(Evidence(statistic / inflation, freedom))

    def choose(self, unbalanced: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns, those of them for the propensity, and the latter's evidence."""
        columns, for_arm, evidence = np.arange(self.covariates.shape[1]), NONE, np.zeros((2, 0))
        if self._search and unbalanced:
            for_arm = columns if self._is_few else np.union1d(self._search.choose(_ARM), self._forced)
            evidence = np.array(self._search.evidence[_ARM].take(for_arm))
        if self._search and not self._is_whole:
            columns = np.unique(np.concatenate([self._search.choose(_OUTCOME), for_arm, self._forced]))
        return columns, for_arm, evidence


def survey(
    study: Study,
    target: np.ndarray,
    shares: np.ndarray,
    *,
    asks_arm: bool,
    widest: int,
    keep: np.ndarray,
    candidates: Candidates | None,
) -> Survey:
    """Tables of up to ``widest`` columns are kept whole. ``candidates`` are X's, if the caller has them anyway."""
    sources = [_Source(study.covariates, widest, keep, candidates)]
    sources += [_Source(study.adjust, widest, NONE, None)] if study.adjust else []
    targets = [tamed(target), (study.received - shares)[:, 1:]]
    predicts_arm = [source.scan(targets, study, asks_arm) for source in sources]

    columns, for_arm, evidence = zip(*(source.choose(any(predicts_arm)) for source in sources), strict=True)
    tables = [source.covariates.table(chosen) for source, chosen in zip(sources, columns, strict=True)]
    names = [s.covariates.schema.label(column) for s, chosen in zip(sources, columns, strict=True) for column in chosen]
    positions = np.flatnonzero(np.concatenate(list(map(np.isin, columns, for_arm))))
    strongest = Evidence(*np.hstack(evidence)).strongest(len(positions))
    return Survey(tables[0].beside(tables[1]) if study.adjust else tables[0], names, columns[0], positions[strongest])
