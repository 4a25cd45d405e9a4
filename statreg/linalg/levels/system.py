"""H = ZᵀWZ + Σ⁻¹ under either prior: what it takes from other columns, and its inverse."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import spans
from statreg.linalg.grouped import StackedColumns
from statreg.linalg.matrix import Matrix

# Rows are multiplied by the core in batches that give this many products.
_CELLS_AT_ONCE = 2_000_000


class LevelSystem(ABC):
    """H for the rows of a fit, ready to solve with.

    With b integrated out, the rows have the precision V⁻¹ = W − WZH⁻¹ZᵀW in place of W. Under a
    flat prior, that is the within transformation.
    """

    columns: StackedColumns
    weights: PerRow

    @abstractmethod
    def regressions(self, X: Matrix, cross: Array) -> Array:
        """Π = H⁻¹ZᵀWX, given ZᵀWX."""

    @abstractmethod
    def variances(self) -> Array:
        """zᵀH⁻¹z for each row z of Z, or nearly that where H is too large to invert."""

    def fitted(self, values: Array) -> Array:
        """ZΠ: the part of some n × k values that the effects would take."""
        X = Matrix(np.ascontiguousarray(values.T))
        effects = self.regressions(X, self.columns.cross(X, self.weights))
        return np.array([*map(self.columns.times, np.ascontiguousarray(effects.T))]).T

    def explained(self, X: Matrix) -> Array:
        """XᵀWZΠ, which is XᵀWX less its Schur complement XᵀV⁻¹X."""
        cross = self.columns.cross(X, self.weights)
        product = cross.T @ self.regressions(X, cross)
        return (product + product.T) / 2


@dataclass(frozen=True, eq=False)
class LevelInverse:
    """H⁻¹, or a generalised inverse, with no need of the rows.

    Each term that was eliminated has its K, as in `schur`, and its regression P = KB on the later
    columns, both sparse. The other terms make the `core`.
    """

    # The sparse T for which ZT has H's columns, in the order of elimination.
    change: Any
    blocks: tuple[Any, ...]
    slopes: tuple[Any, ...]
    # The inverse of the core's Schur complement; or, if `is_root`, an R with RRᵀ equal to that.
    core: Array
    is_root: bool

    def quadratic(self, rows: Any) -> Array:
        """zᵀH⁻¹z for each row z of a sparse matrix with Z's columns.

        Eliminating z's first part u takes uᵀKu from it, and leaves the rest of z less Pᵀu.
        """
        rest, total = sp.csr_array(rows @ self.change), np.zeros(rows.shape[0])
        for K, slopes in zip(self.blocks, self.slopes, strict=True):
            own, rest = rest[:, : K.shape[0]], rest[:, K.shape[0] :]
            total += (own @ K).multiply(own).sum(axis=1)
            if K is not self.blocks[-1]:
                rest = rest - own @ slopes
            elif self.core.size:
                total += self._in_core(own, rest, slopes)
        return total

    def _in_core(self, own: Any, rest: Any, slopes: Any) -> Array:
        """Rows are taken in the order of their levels, so that each row of P is multiplied once."""
        total, firsts = np.empty(own.shape[0]), np.append(own.indices, 0)[own.indptr[:-1]]
        order = np.argsort(firsts, kind="stable")
        for span in spans(len(total), max(_CELLS_AT_ONCE // len(self.core), 1)):
            batch = order[span]
            levels, others = own[batch], rest[batch]
            used, places = np.unique(levels.indices, return_inverse=True)
            levels = sp.csr_array((levels.data, places, levels.indptr), (len(batch), len(used)))
            left = others @ self.core - levels @ (slopes[used] @ self.core)
            if self.is_root:
                total[batch] = np.einsum("ij,ij->i", left, left)
            else:
                total[batch] = (others - levels @ slopes[used]).multiply(left).sum(axis=1)
        return total
