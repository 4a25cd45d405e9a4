"""A symmetric matrix kept as a sparse part plus a product, so that it is never p×p in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg import limits
from statreg.errors import InputError
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import spans
from statreg.linalg.matrix import Matrix, row_products
from statreg.linalg.products import product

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
        return _restored, (self.left, right, self.base, self.scale)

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
        found = self.left @ (self.right.T @ values)
        if self.base is not None:
            found += self.base @ values
        return found * self.scale

    def left_times(self, values: Array) -> Array:
        return self.left @ values

    def diagonal(self) -> Array:
        diagonal = np.einsum("ij,ij->i", self.left, self.right)
        if self.base is not None:
            diagonal += self.base.diagonal()
        return diagonal * self.scale

    def between(self, rows: Array) -> Array:
        """L M Lᵀ, for the few dense rows of L."""
        # Multiplying each factor first keeps the digits that forming M would cancel.
        found = (rows @ self.left) @ (rows @ self.right).T
        if self.base is not None:
            found += rows @ (self.base @ rows.T)
        return found * self.scale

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


@dataclass(frozen=True, eq=False)
class Unwhitened(Factored):
    """B = D + GLᵀ, where G holds B's own columns for the `rest`: all but the largest factor's.

    L = [−slopes; I] is as sparse as the design, which a root is not. So sparse rows cost far less
    here, but lose as many digits as B's condition number has.
    """

    rest: Array = field(kw_only=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Unwhitened, rest=self.rest), (self.left, self.right, self.base)

    def left_times(self, values: Array) -> Array:
        # G is L times its own rows for the rest.
        return product(self.right, self.left[self.rest] @ values)

    @cached_property
    def _level_variances(self) -> Array:
        """B's diagonal for the largest factor, and 0 for the rest."""
        return np.where(self.rest, 0.0, self.base.diagonal() + (self.right * self.left).sum(axis=1))

    def quadratic(self, X: Matrix) -> Array:
        """From the few entries of B that each row meets.

        A row has one level e of the largest factor at most, and x for the rest. So its form is
        e²Bₑₑ + [x, 2e]ᵀGx, which is summed here by the dense and the sparse parts of each side.
        """
        G, x = self.left, X.columns(self.rest)
        doubled, is_dense = X.scaled_columns(np.where(self.rest, 1.0, 2.0)), ~X.is_sparse[self.rest]
        total = X.squared().times(self._level_variances)
        total += np.einsum("ij,ji->i", doubled.times(G[:, is_dense]), x.dense)
        if x.sparse is None:
            return total
        total += np.einsum("ij,ji->i", x.sparse @ G[~X.is_sparse][:, ~is_dense].T, doubled.dense)
        columns, rows = _in_place(x), _in_place(doubled)
        pairs = int(np.diff(X.sparse.indptr).max(initial=1)) ** 2
        for some in spans(len(total), max(_CELLS_AT_ONCE // pairs, 1)):
            total[some] += row_products(columns[some], rows[some]) @ G.ravel()
        return total


def _in_place(X: Matrix) -> Any:
    """X as CSR, with zeros for its dense columns."""
    places = np.flatnonzero(X.is_sparse)[X.sparse.indices]
    return sp.csr_array((X.sparse.data, places, X.sparse.indptr), X.shape)


def one_minus_leverage(inverse: Factored, X: Matrix, weights: PerRow) -> Array:
    """1 − w xᵀ(XᵀWX + P)⁻¹x for each row: what a residual is divided by to leave its row out."""
    return 1 - inverse.quadratic(X) * weights


def _restored(left: Array, right: Array | None, base: Any, scale: float) -> Factored:
    return Factored(left, left if right is None else right, base, scale)
