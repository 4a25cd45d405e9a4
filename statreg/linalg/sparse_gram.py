"""XᵀX of a sparse matrix, by the quickest way that its pattern allows."""

from itertools import combinations_with_replacement, pairwise, product
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array

# Rows with this many entries each, as B-splines have, are cross-tabulated: up to a width past which
# most cells of the result are empty.
_LEAST_ENTRIES, _MOST_ENTRIES = 3, 60
_MOST_COLUMNS = 1500
# So are rows with at most this many entries, as a few factors give, unless that takes more cells
# than this for each row.
_MOST_DUMMIES, _CELLS_A_ROW = 3, 8


def sparse_gram(matrix: Any) -> Any:
    """XᵀX, as CSR or as an array. One factor's dummies, with no two in a row, give a diagonal."""
    count, width = matrix.shape
    most = np.diff(matrix.indptr).max(initial=0) if matrix.format == "csr" else np.inf
    if most > 1 and (most > _MOST_DUMMIES or width**2 > _CELLS_A_ROW * count):
        return matrix.T.tocsr() @ matrix
    squares = np.bincount(matrix.indices, np.square(matrix.data), width).astype(float, copy=False)
    if most <= 1:
        return sp.diags_array(squares, format="csr")
    half = _tabulated(matrix, int(most))
    return half + half.T + np.diag(squares)


def _tabulated(matrix: Any, most: int) -> Array:
    """The products of each entry with the earlier ones of its row, summed by their two columns."""
    width, counts = matrix.shape[1], np.diff(matrix.indptr)
    columns, values, cells = matrix.indices.astype(np.intp), matrix.data, np.zeros(width**2)
    for place in range(1, most):
        own = matrix.indptr[:-1][counts > place].astype(np.intp) + place
        for earlier in (own - back for back in range(1, place + 1)):
            pairs = columns[own] * width + columns[earlier]
            cells += np.bincount(pairs, values[own] * values[earlier], width**2)
    return cells.reshape(width, width)


def is_banded(matrix: Any) -> bool:
    """Whether a CSR matrix is narrow, and has the same few entries in every row."""
    count, width = matrix.shape
    entries = matrix.nnz // max(count, 1)
    few = _LEAST_ENTRIES <= entries <= _MOST_ENTRIES and width <= _MOST_COLUMNS
    return few and bool((np.diff(matrix.indptr) == entries).all())


def banded_gram(matrix: Any) -> Array:
    """XᵀX by weighted cross-tabulation (Li and Wood 2020), five times as fast as SciPy's product.

    A band is a run of entries in neighbouring columns, which share one table for each other band.
    """
    count, width = matrix.shape
    columns = matrix.indices.reshape(count, -1)
    values = np.ascontiguousarray(matrix.data.reshape(count, -1).T)
    breaks = np.flatnonzero((np.diff(columns, axis=1) != 1).any(axis=0)) + 1
    bands = []
    for start, stop in pairwise([0, *breaks, len(values)]):
        first = columns[:, start].astype(np.intp)
        low = first.min()
        bands.append((first - low, low, first.max() + 1 - low, values[start:stop]))
    half, weights = np.zeros((width, width)), np.empty(count)
    for one, other in combinations_with_replacement(bands, 2):
        (rows, top, height, row_values), (places, left, length, column_values) = one, other
        cells = rows if one is other else rows * length + places
        for (i, u), (j, v) in product(enumerate(row_values), enumerate(column_values)):
            if one is not other:
                table = np.bincount(cells, np.multiply(u, v, out=weights), height * length)
                half[top + i :, left + j :][:height, :length] += table.reshape(height, length)
            elif i <= j:
                along = top + np.arange(height)
                sums = np.bincount(cells, np.multiply(u, v, out=weights), height)
                half[along + i, along + j] += sums / 2 if i == j else sums
    return half + half.T
