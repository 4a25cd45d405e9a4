"""Sums by cluster, where a cluster's rows may lie in any number of partitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse as sp

from statreg.design.rows import Rows
from statreg.errors import InputError, listing
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.matrix import Matrix

# The sums of all clusters meet in one task: 80 MB at most.
_MOST_CELLS = 10_000_000


@dataclass(frozen=True, eq=False)
class ClusterSums:
    """A row of `keys` and a row of `sums` for each cluster."""

    keys: pd.DataFrame
    sums: Matrix

    def __post_init__(self) -> None:
        if self.sums.dense.size > _MOST_CELLS:
            raise InputError(
                f"clustering by {listing(self.keys.columns)} gives {len(self.keys):,} clusters or "
                f"more, whose sums are past the limit of {_MOST_CELLS:,} values that are gathered "
                "from a Dask frame. Use larger clusters, or cov='HC1'."
            )

    @classmethod
    def of(
        cls, columns: tuple[str, ...], scores: Callable[[Block], Array], rows: Rows
    ) -> ClusterSums:
        codes, count = rows.clusters(columns)
        member = np.empty(count, np.intp)
        member[codes] = np.arange(rows.n)
        member = member if rows.positions is None else rows.positions[member]
        keys = pd.DataFrame({name: rows.frame.series(name).array[member] for name in columns})
        return cls(keys, rows.cluster_sums(columns, scores))

    def __add__(self, other: ClusterSums) -> ClusterSums:
        keys = pd.concat([self.keys, other.keys], ignore_index=True)
        codes = keys.groupby(list(keys), sort=False, observed=True).ngroup().to_numpy()
        firsts = np.unique(codes, return_index=True)[1]
        a, b = self.sums, other.sums
        sparse = None if a.sparse is None else sp.vstack([a.sparse, b.sparse], format="csr")
        stacked = Matrix(np.hstack([a.dense, b.dense]), sparse, a.is_sparse)
        sums = stacked.grouped(codes, len(firsts), np.ones(len(codes)))
        return ClusterSums(keys.take(firsts), sums)
