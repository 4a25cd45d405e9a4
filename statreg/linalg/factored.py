"""A symmetric matrix kept as a sparse part plus a product, so that it is never p×p in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg import limits
from statreg.errors import InputError
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import spans
from statreg.linalg.matrix import Matrix, row_products

# Quadratic forms take as many of a factor's columns at a time as give 32 MB of products.
_CELLS_AT_ONCE = 4_000_000
# Closer to 1 than this, a leverage is 1: the row has a coefficient to itself.
LEVERAGE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Factored:
    """The p×p matrix `scale * (base + left @ right.T)`.

    `base` is a sparse matrix or None. In the usual case `left is right`: a root S with
    SSᵀ = (XᵀWX + P)⁻¹. A large factor's levels add a diagonal `base` and no columns to S.
    """

    left: Array
    right: Array
    base: Any = None
    scale: float = 1.0

    def __reduce__(self) -> tuple[Any, ...]:
        # joblib copies each array apart, which would lose that the two are one.
        right = None if self.right is self.left else self.right
        return _restored, (type(self), self.left, right, self.base, self.scale)

    def __add__(self, other: Factored) -> Factored:
        """The sum with another of the same `scale`."""
        left = np.hstack([self.left, other.left])
        are_roots = self.right is self.left and other.right is other.left
        right = left if are_roots else np.hstack([self.right, other.right])
        bases = [part.base for part in (self, other) if part.base is not None]
        return Factored(left, right, sum(bases[1:], bases[0]) if bases else None, self.scale)

    def scaled(self, factor: float) -> Factored:
        return Factored(self.left, self.right, self.base, self.scale * factor)

    def unshifted(self, shift: Array) -> Factored:
        """T M Tᵀ, where T takes `shift` times the other coefficients from the intercept."""
        base = self.base
        if base is not None and (base @ shift).any():
            first = sp.eye_array(len(shift), 1) @ sp.csr_array(shift[None])
            move = sp.eye_array(len(shift)) - first
            base = move @ base @ move.T
        return self.mapped(lambda factor: np.vstack([factor[0] - shift @ factor, factor[1:]]), base)

    def mapped(self, change: Callable[[Array], Array], base: Any = None) -> Factored:
        """The matrix with each factor changed, and a new base."""
        left = change(self.left)
        right = left if self.right is self.left else change(self.right)
        return Factored(left, right, base, self.scale)

    def times(self, values: Array) -> Array:
        """The product with a vector or a matrix."""
        product = self.left @ (self.right.T @ values)
        if self.base is not None:
            product += self.base @ values
        return product * self.scale

    def diagonal(self) -> Array:
        diagonal = np.einsum("ij,ij->i", self.left, self.right)
        if self.base is not None:
            diagonal += self.base.diagonal()
        return diagonal * self.scale

    def between(self, rows: Array) -> Array:
        """L M Lᵀ, for the few dense rows of L."""
        # Multiplying each factor first keeps the digits that forming M would cancel.
        product = (rows @ self.left) @ (rows @ self.right).T
        if self.base is not None:
            product += rows @ (self.base @ rows.T)
        return product * self.scale

    def quadratic(self, X: Matrix) -> Array:
        """xᵀMx for each row x of X: leverages and the variances of predictions."""
        count, rank = X.shape[0], self.left.shape[1]
        total = np.zeros(count)
        step = max(16, _CELLS_AT_ONCE // max(count, 1))
        for start in range(0, rank, step):
            # x'(X'X)⁻¹x as |Sᵀx|²: a sum of squares cannot round below zero.
            left = X.times(self.left[:, start : start + step])
            same = self.right is self.left
            right = left if same else X.times(self.right[:, start : start + step])
            total += np.einsum("ij,ij->i", left, right)
        if self.base is not None:
            total += self._base_quadratic(X)
        return total * self.scale

    def _base_quadratic(self, X: Matrix) -> Array:
        diagonal = self.base.diagonal()
        if self.base.count_nonzero() == np.count_nonzero(diagonal):
            return X.squared().times(diagonal)
        # Only a factor's sparse columns have entries off the diagonal.
        among_sparse = self.base.tocsr()[X.is_sparse][:, X.is_sparse]
        return (X.sparse @ among_sparse).multiply(X.sparse).sum(axis=1)

    def to_array(self) -> Array:
        width = len(self.left)
        if width**2 > limits.CELLS:
            raise InputError(
                f"a {width:,} x {width:,} matrix is past the limit of {limits.CELLS:,} cells. "
                "Use bse, conf_int() or test(), which do not form it."
            )
        array = self.left @ self.right.T
        if self.base is not None:
            array += self.base.toarray()
        return array * self.scale


class Formed(Factored):
    """A matrix that is held whole, as itself times the identity: a sparse row reads few entries."""

    @classmethod
    def of(cls, array: Array) -> Formed:
        # The transpose is the same matrix, in the order that a sandwich's product leaves.
        return cls(array.T, sp.eye_array(len(array), format="csr"))

    def quadratic(self, X: Matrix) -> Array:
        count, width = X.shape
        is_dense, sparse = ~X.is_sparse, X.sparse.tocsr()
        # The dense columns' pairs: with one another, and twice with each sparse column.
        columns = self.left[:, is_dense] * np.where(is_dense, 1.0, 2.0)[:, None]
        total = np.einsum("ij,ji->i", X.times(columns), X.dense)
        places = np.flatnonzero(X.is_sparse)[sparse.indices]
        rows = sp.csr_array((sparse.data, places, sparse.indptr), (count, width))
        pairs = int(np.diff(rows.indptr).max(initial=1)) ** 2
        for some in spans(count, max(_CELLS_AT_ONCE // pairs, 1)):
            total[some] += row_products(rows[some], rows[some]) @ self.left.ravel("K")
        return total


def one_minus_leverage(inverse: Factored, X: Matrix, weights: PerRow) -> Array:
    """1 − w xᵀ(XᵀWX + P)⁻¹x for each row: what a residual is divided by to leave its row out."""
    return 1 - inverse.quadratic(X) * weights


def _restored(
    kind: type[Factored], left: Array, right: Array | None, base: Any, scale: float
) -> Factored:
    return kind(left, left if right is None else right, base, scale)
