"""Sums that each partition takes alone, and that add: cross-products, and sums by cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse as sp

from statreg.design.rows import Rows
from statreg.errors import InputError, listing
from statreg.linalg import Array
from statreg.linalg.blocks import Block, add
from statreg.linalg.hessian import CrossProducts, ExplicitHessian
from statreg.linalg.matrix import Matrix, as_array

# The sums of all clusters meet in one task: 80 MB at most.
_MOST_CELLS = 10_000_000


@dataclass(frozen=True)
class Products:
    """Cross-products about the rows' own means. Adding moves both to the joint means.

    So one pass gives both the shift and all that least squares needs, with no digit lost to data
    that lie far from zero (the pairwise update of Chan, Golub and LeVeque).
    """

    count: int
    shift: Array
    centre: float
    sums: CrossProducts

    @classmethod
    def of(cls, rows: Rows) -> Products:
        rows = rows.with_learnt_shift()
        with np.errstate(over="ignore", invalid="ignore"):
            sums = rows.sum(lambda block: block.cross_products(rows.centre, False))
        return cls(rows.n, rows.shift, rows.centre, sums)

    def __add__(self, other: Products) -> Products:
        count = self.count + other.count
        share = other.count / count
        # Written as a step, so that a constant column keeps its exact value and cancels to zero.
        shift = self.shift + share * (other.shift - self.shift)
        centre = self.centre + share * (other.centre - self.centre)
        sums = add(self._about(shift, centre), other._about(shift, centre))
        return Products(count, shift, centre, sums)

    def _about(self, shift: Array, centre: float) -> CrossProducts:
        """Those of X + 1sᵀ and r + c1, for the step s and rise c. Column 0 of X is 1.

        With t = XᵀW1 and h = t + t₀s/2, XᵀWX gains shᵀ + hsᵀ.
        """
        step, rise = self.shift - shift, self.centre - centre
        hessian, inner, squares = self.sums
        totals = as_array(hessian.matrix[[0]])[0]
        squares += rise * (2 * inner[0] + rise * totals[0])
        inner = inner + rise * totals
        halfway = totals + totals[0] / 2 * step
        if hessian.is_sparse:
            change = sp.csr_array(step[:, None]) @ sp.csr_array(halfway[None])
        else:
            change = np.outer(step, halfway)
        hessian += ExplicitHessian(change + change.T)
        return CrossProducts(hessian, inner + inner[0] * step, squares)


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
        stacked = Matrix.stacked([self.sums, other.sums])
        sums = stacked.grouped(codes, len(firsts), np.ones(len(codes)))
        return ClusterSums(keys.take(firsts), sums)
