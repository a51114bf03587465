"""The design of a study, from its strata, its clusters and who had which arm."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..kernels.design import Blocks, Design

# Given this many strata, one with up to ``SMALL_ARM`` units in an arm is kept whole: little precision is lost, and
# no stratum's level has to be estimated.
MANY_STRATA, SMALL_ARM = 30, 4
# Fewer units than this give no usable variance, and small strata are then pooled.
LEAST_UNITS = 4


def blocks(labels: np.ndarray) -> Blocks:
    code = pd.factorize(labels)[0].astype(np.int32)
    return Blocks(code, np.bincount(code).astype(np.int32))


def _units(arm: np.ndarray, strata: Blocks, clusters: Blocks | None) -> Blocks | None:
    """Rows or clusters, joined where they make up a small stratum."""
    own = np.arange(len(arm)) if clusters is None else clusters.code
    cells = pd.DataFrame({"stratum": strata.code, "arm": arm, "own": own}).drop_duplicates()
    counts = np.zeros((len(strata.size), arm.max() + 1), int)
    np.add.at(counts, (cells["stratum"], cells["arm"]), 1)
    fewest = np.where(counts > 0, counts, len(arm)).min(axis=1)
    whole = (fewest <= (SMALL_ARM if len(fewest) >= MANY_STRATA else 1))[strata.code]
    if not whole.any():
        return clusters
    size = own.max() + 1 + len(fewest)
    links = sparse.coo_array((np.ones(whole.sum()), (own[whole], own.max() + 1 + strata.code[whole])), (size, size))
    units = blocks(connected_components(links, directed=False)[1][own])
    return units if len(units.size) >= LEAST_UNITS else clusters


def read_design(arm: np.ndarray, strata: np.ndarray | None, clusters: np.ndarray | None) -> Design:
    by_stratum, by_cluster = (None if each is None else blocks(each) for each in (strata, clusters))
    return Design(by_stratum, by_cluster, by_cluster if by_stratum is None else _units(arm, by_stratum, by_cluster))
