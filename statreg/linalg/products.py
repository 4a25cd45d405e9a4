"""Products with a wide dense matrix, of another that is sparse or not as its entries warrant."""

from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.linalg.blocks import spans
from statreg.linalg.matrix import as_array

# With fewer than this share of a matrix's cells filled, SciPy's products are faster than BLAS's.
_MOSTLY_EMPTY = 0.04
# A sparse product reads the dense matrix's rows at random. So many of its columns stay in cache.
_COLUMNS_AT_ONCE = 64


def thinned(matrix: Any) -> Any:
    """A sparse matrix as CSR if it is mostly empty; any other as an array."""
    if sp.issparse(matrix) and matrix.nnz < _MOSTLY_EMPTY * np.prod(matrix.shape):
        return sp.csr_array(matrix)
    return as_array(matrix)


def product(first: Any, second: Any) -> Any:
    """`first @ second`, which is quicker than SciPy's if only the first is sparse."""
    if sp.issparse(second) or not sp.issparse(first):
        return first @ second
    found = np.empty((first.shape[0], second.shape[1]))
    for some in spans(second.shape[1], _COLUMNS_AT_ONCE):
        found[:, some] = first @ second[:, some]
    return found
