"""How a fit's columns lie across one column's clusters: whether CR2 is needed, and its cost."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from statreg.inference.covariance.clusters import cr2
from statreg.inference.covariance.clusters.absorbed import Crossing
from statreg.inference.covariance.clusters.df import ClusterDf
from statreg.inference.covariance.sandwich import dense_root
from statreg.inference.estimate import Estimate
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import Block
from statreg.linalg.factored import Factored
from statreg.linalg.matrix import Matrix

# To count the effective clusters, they are hashed into this many bins. Two in a bin count as one.
_BINS = 2**13


class Budget(NamedTuple):
    cells: float
    operations: float


class _Levels(NamedTuple):
    """The columns of the largest factor, which the bread holds apart from the others."""

    own: Array
    # The mask of those that are not nested in a cluster, and the fewest effective clusters of any.
    crossing: Array
    effective: float


@dataclass(frozen=True, eq=False)
class Clustering:
    fitted: Estimate
    column: str
    count: int
    # The mask of the coefficients that have a clustered standard error.
    has_error: Array

    def all_rest_on(self, clusters: int) -> bool:
        """Whether every coefficient has this many effective clusters."""
        return self.count > clusters and min(self._levels.effective, self.effective) >= clusters

    @cached_property
    def effective(self) -> float:
        """(Σγ)²/Σγ², for the clusters' shares γ of a variance: the least over the coefficients.

        It is Carter, Schnepel and Steigerwald's (2017) count, for independent rows. The largest
        factor's levels are left out, as are penalised coefficients.
        """
        fitted, root = self.fitted, self._inverse.left
        chosen = self.has_error & fitted.penalty.free & ~self._levels.own
        if not chosen.any():
            return np.inf
        gather = partial(_shares, fitted.with_rows(None), root @ fitted.raw(root.T)[:, chosen])
        shares = fitted.rows.sum_with_clusters(self.column, gather)
        shares = shares / np.maximum(shares.sum(axis=1, keepdims=True), TINY)
        return float(1 / max(np.square(shares).sum(axis=1).max(), TINY))

    def hat(self, budget: Budget) -> cr2.Hat | None:
        """What CR2 needs of the hat matrix; None if that is past the budget."""
        fitted, levels = self.fitted, self._levels
        if fitted.family.is_quadratic and fitted.rows.is_weighted and not fitted.is_map:
            # estimatr's working model for weights needs every column, nested or not.
            crossing = Crossing.of(fitted, ()) if fitted.absorbs else None
            if hat := self._within(budget, levels.own, crossing, equal_variances=True):
                return hat
        crossing = Crossing.of(fitted, (self.column,)) if fitted.absorbs else None
        return self._within(budget, levels.crossing, crossing)

    def df(self, budget: Budget) -> ClusterDf | None:
        """CR2's df without the large factors' levels, which is near enough where CR1 stands in."""
        if (hat := self._within(budget, np.zeros_like(self.has_error), None)) is None:
            return None
        return cr2.adjusted(self.fitted, hat, self.column, self.count).satterthwaite

    def _within(
        self,
        budget: Budget,
        levels: Array,
        absorbed: Crossing | None,
        equal_variances: bool = False,
    ) -> cr2.Hat | None:
        fitted, largest = self.fitted, np.inf
        width = self._inverse.left.shape[1] + levels.sum() + (absorbed.width if absorbed else 0)
        width *= 2 if equal_variances else 1
        if fitted.rows.in_memory:
            largest = np.bincount(fitted.local_rows.clusters((self.column,))[0]).max()
        cells, operations = cr2.size(fitted.nobs, self.count, largest, width)
        if not (cells <= budget.cells and operations <= budget.operations):
            return None
        further = absorbed.whitened() if absorbed and absorbed.width else None
        return cr2.Hat(dense_root(self._inverse, levels), further, int(width), equal_variances)

    @property
    def _inverse(self) -> Factored:
        assert self.fitted.inverse is not None
        return self.fitted.inverse.matrix

    @cached_property
    def _levels(self) -> _Levels:
        fitted, base, crossing = self.fitted, self._inverse.base, np.zeros_like(self.has_error)
        if base is None:
            return _Levels(crossing, crossing, np.inf)
        own, weights = base.diagonal() > 0, partial(_information, fitted.with_rows(None))
        sums = fitted.rows.cluster_sums((self.column,), weights).columns(own)
        table = abs(sums.sparse)
        crossing[own] = ((table > 0).sum(axis=0) > 1) | ~fitted.penalty.free[own]
        effective = table.sum(axis=0) ** 2 / np.maximum(sums.column_squares(), TINY)
        return _Levels(own, crossing, effective[crossing[own]].min(initial=np.inf))


def _information(fitted: Estimate, block: Block) -> Array:
    return np.broadcast_to(fitted.information(block), len(block.y)).astype(float)


def _shares(fitted: Estimate, columns: Array, block: Block, hashes: Array) -> Array:
    terms, bins = block.X.times(columns).T, hashes.view(np.int64) & (_BINS - 1)
    terms *= terms
    return Matrix(terms).grouped(bins, _BINS, _information(fitted, block)).dense
