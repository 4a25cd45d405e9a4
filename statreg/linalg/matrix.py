"""Some rows of a model matrix, with dense and sparse columns side by side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.linalg import NULL_EIGENVALUE, Array, PerRow, is_per_row, triangular
from statreg.linalg.sparse_gram import banded_gram, is_banded, sparse_gram

# Past this width, the cross-products of a matrix with sparse columns stay sparse, unless they fill
# this share of their cells; or for bands, which are tabulated densely, this share.
_DENSE_GRAM_WIDTH, _FILLED, _THIN = 500, 0.25, 0.1


class Matrix:
    """An m×p matrix X, reached through its products.

    `dense` has one *row* for each dense column, so that each column is contiguous. `sparse` is
    CSR. `is_sparse` says which of the p columns it holds; both parts keep their order.
    """

    def __init__(self, dense: Array, sparse: Any = None, is_sparse: Any = None) -> None:
        self.dense, self.sparse, self.is_sparse = dense, sparse, is_sparse

    @classmethod
    def stacked(cls, parts: Sequence[Matrix]) -> Matrix:
        """All the parts' rows, in order."""
        first = parts[0]
        sparse = None if first.sparse is None else sp.vstack([p.sparse for p in parts], "csr")
        return cls(np.hstack([part.dense for part in parts]), sparse, first.is_sparse)

    @cached_property
    def _transposed(self) -> Any:
        """A view of `sparse`, which takes SciPy as long to make as a small product takes."""
        return self.sparse.T

    @property
    def shape(self) -> tuple[int, int]:
        width = len(self.dense) if self.sparse is None else len(self.is_sparse)
        return self.dense.shape[1], width

    def times(self, coef: Array) -> Array:
        """X @ coef, for a vector or a matrix."""
        if self.sparse is None:
            return (coef.T @ self.dense).T
        product = self.sparse @ coef[self.is_sparse]
        product += (coef[~self.is_sparse].T @ self.dense).T
        return product

    def inner(self, values: Array) -> Array:
        """Xᵀ @ values, for a vector or a matrix."""
        if self.sparse is None:
            return np.dot(self.dense, values)
        product = np.empty((len(self.is_sparse), *values.shape[1:]))
        product[self.is_sparse] = self._transposed @ values
        product[~self.is_sparse] = self.dense @ values
        return product

    def gram(self, weights: PerRow = 1.0) -> Any:
        """XᵀWX for weights that are not negative: an array, or CSR if it is wide and sparse."""
        if is_per_row(weights):
            return self.scaled(np.sqrt(weights)).gram()
        # A product with the array's own transpose runs as BLAS's syrk, at half the work.
        # And `dot`, unlike `@`, lets other threads run even when the result is small.
        gram = np.dot(self.dense, self.dense.T)
        if self.sparse is not None:
            gram = self._bordered(gram)
        return gram if weights == 1.0 else gram * weights

    def _bordered(self, dense_gram: Array) -> Any:
        """The cross-products of all the columns, from those of the dense ones."""
        cross, width = self._transposed @ self.dense.T, len(self.is_sparse)
        order = np.argsort(np.argsort(self.is_sparse, kind="stable"))
        if is_banded(self.sparse):
            corner = banded_gram(self.sparse)
            # One band alone leaves nearly every cell empty, and Dask sends this from each worker.
            stays_sparse = 2 * width > _DENSE_GRAM_WIDTH and corner.astype(bool).mean() < _THIN
        else:
            corner = sparse_gram(self.sparse)
            is_thin = sp.issparse(corner) and corner.nnz < _FILLED * width**2
            stays_sparse = is_thin and width > _DENSE_GRAM_WIDTH
        if stays_sparse:
            parts = [[dense_gram, cross.T], [cross, corner]]
            gram = sp.block_array([[*map(sp.csr_array, row)] for row in parts], format="csr")
            return gram[order][:, order]
        gram = np.block([[dense_gram, cross.T], [cross, as_array(corner)]])
        return gram if (np.diff(order) > 0).all() else gram.take(order, 0).take(order, 1)

    def outer(self) -> Array:
        """XXᵀ, the m×m matrix of the rows' inner products."""
        kernel = self.dense.T @ self.dense
        if self.sparse is not None:
            kernel += (self.sparse @ self.sparse.T).toarray()
        return kernel

    def woodbury_root(self) -> Array:
        """Upper S with SSᵀ = (I + XXᵀ)⁻¹, through which Woodbury's identity inverts I + XᵀX."""
        return triangular.inverse(
            triangular.jittered_cholesky(self.outer() + np.eye(self.shape[0]))
        )

    def row_space(self) -> tuple[Array, Array]:
        """Orthonormal Q (p×r) that spans the rows, and XQ: all of X that matters, if it is wide."""
        eigenvalues, vectors = np.linalg.eigh(self.outer())
        real = eigenvalues > NULL_EIGENVALUE * eigenvalues[-1]
        root, vectors = np.sqrt(eigenvalues[real]), vectors[:, real]
        return self.inner(vectors / root), vectors * root

    def squared(self) -> Matrix:
        """Each entry squared."""
        sparse = self.sparse
        if sparse is not None:
            sparse = sp.csr_array((sparse.data**2, sparse.indices, sparse.indptr), sparse.shape)
        return Matrix(np.square(self.dense), sparse, self.is_sparse)

    def column_squares(self, weights: PerRow = 1.0) -> Array:
        """The diagonal of XᵀWX."""
        weights = np.broadcast_to(weights, self.shape[0])
        dense = np.einsum("ij,ij,j->i", self.dense, self.dense, weights)
        if self.sparse is None:
            return dense
        squares = np.empty(len(self.is_sparse))
        squares[~self.is_sparse], squares[self.is_sparse] = dense, self.sparse.power(2).T @ weights
        return squares

    def scaled(self, by_row: PerRow) -> Matrix:
        """Each row times its factor."""
        sparse = self.sparse
        if sparse is not None:
            sparse = sparse.tocsr()
            factors = np.repeat(by_row, np.diff(sparse.indptr)) if is_per_row(by_row) else by_row
            entries = (sparse.data * factors, sparse.indices, sparse.indptr)
            sparse = sp.csr_array(entries, shape=sparse.shape)
        return Matrix(self.dense * by_row, sparse, self.is_sparse)

    def by_columns(self) -> Matrix:
        """This matrix as CSC, from which `columns` copies ten times as fast.

        It serves for products alone, until `scaled` makes it CSR again.
        """
        sparse = None if self.sparse is None else self.sparse.tocsc()
        return Matrix(self.dense, sparse, self.is_sparse)

    def scaled_columns(self, by_column: Array) -> Matrix:
        """Each column times its factor."""
        if self.sparse is None:
            return Matrix(self.dense * by_column[:, None])
        sparse = self.sparse @ sp.diags_array(by_column[self.is_sparse])
        return Matrix(self.dense * by_column[~self.is_sparse, None], sparse, self.is_sparse)

    def rows(self, positions: Array) -> Matrix:
        sparse = None if self.sparse is None else self.sparse[positions]
        return Matrix(self.dense.take(positions, axis=1), sparse, self.is_sparse)

    def columns(self, chosen: Array) -> Matrix:
        """The columns that a boolean mask chooses."""
        if self.sparse is None:
            return Matrix(self.dense[chosen])
        dense, sparse_chosen = self.dense[chosen[~self.is_sparse]], chosen[self.is_sparse]
        if not sparse_chosen.any():
            return Matrix(dense)
        return Matrix(dense, self.sparse[:, np.flatnonzero(sparse_chosen)], self.is_sparse[chosen])

    def grouped(self, codes: Array, count: int, weights: Array) -> Matrix:
        """The weighted sum of the rows in each of `count` groups."""
        member = sp.csc_array((weights, codes, np.arange(len(codes) + 1)), (count, len(codes)))
        dense = np.array([member @ column for column in self.dense]).reshape(-1, count)
        sparse = None if self.sparse is None else (member @ self.sparse).tocsr()
        return Matrix(dense, sparse, self.is_sparse)

    def moving_sums(self, window: int) -> Matrix:
        """The sum of each run of `window` rows, counting the runs that overhang an end."""
        count = self.shape[0]
        dense = np.pad(self.dense, ((0, 0), (window, window - 1))).cumsum(axis=1)
        sparse = None
        if self.sparse is not None:
            band = sp.diags_array(
                [1.0] * window, offsets=-np.arange(window), shape=(count + window - 1, count)
            )
            sparse = (band @ self.sparse).tocsr()
        return Matrix(dense[:, window:] - dense[:, :-window], sparse, self.is_sparse)

    def __add__(self, other: Matrix) -> Matrix:
        sparse = None if self.sparse is None else self.sparse + other.sparse
        return Matrix(self.dense + other.dense, sparse, self.is_sparse)

    def with_rows(self, rows: Array) -> Matrix:
        """This matrix with some dense rows below it."""
        if self.sparse is None:
            return Matrix(np.hstack([self.dense, rows.T]))
        sparse = sp.vstack([self.sparse, sp.csr_array(rows[:, self.is_sparse])], format="csr")
        return Matrix(np.hstack([self.dense, rows.T[~self.is_sparse]]), sparse, self.is_sparse)

    def to_array(self) -> Array:
        if self.sparse is None:
            return self.dense.T
        array = np.empty(self.shape, order="F")
        array[:, self.is_sparse] = self.sparse.toarray()
        array[:, ~self.is_sparse] = self.dense.T
        return array


def as_array(matrix: Any) -> Array:
    """A dense array from an array or a sparse matrix."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def row_products(fast: Any, slow: Any) -> Any:
    """Every product of a column of `fast` and one of `slow`; both are CSR, as is the result."""
    fast_counts = np.diff(fast.indptr)
    counts = fast_counts * np.diff(slow.indptr).astype(np.int64)
    starts = np.concatenate([[0], np.cumsum(counts)])
    row = np.repeat(np.arange(len(counts)), counts)
    slow_at, fast_at = np.divmod(np.arange(starts[-1]) - starts[row], fast_counts[row])
    slow_at += slow.indptr[row]
    fast_at += fast.indptr[row]
    columns = slow.indices[slow_at] * fast.shape[1] + fast.indices[fast_at]
    values = slow.data[slow_at] * fast.data[fast_at]
    shape = (len(counts), fast.shape[1] * slow.shape[1])
    return sp.csr_array((values, columns, starts), shape=shape)
