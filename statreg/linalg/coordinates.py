"""A change of columns, X → XT, where T is block-diagonal."""

from __future__ import annotations

from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array
from statreg.linalg.hessian import ExplicitHessian
from statreg.linalg.matrix import as_array

# Up to this many columns, dense products are quicker even of a sparse matrix.
_MOST_DENSE = 1500


class Coordinates:
    """A block is some of the `width` old columns, and their combinations or None to keep them."""

    def __init__(self, blocks: list[tuple[Array, Array | None]], width: int) -> None:
        self.blocks, self.width = blocks, width
        sizes = [len(old) if mix is None else mix.shape[1] for old, mix in blocks]
        # Each block's new columns.
        self.spans = [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]
        self.size = sum(sizes)

    def inner(self, values: Array) -> Array:
        """Tᵀ @ values, for a vector or a matrix."""
        parts = [values[old] if mix is None else mix.T @ values[old] for old, mix in self.blocks]
        return np.concatenate(parts)

    def times(self, coef: Array) -> Array:
        """T @ coef: the same function's coefficients for the old columns."""
        result = np.zeros((self.width, *coef.shape[1:]))
        for (old, mix), new in zip(self.blocks, self.spans, strict=True):
            result[old] += coef[new] if mix is None else mix @ coef[new]
        return result

    def gram(self, matrix: Any) -> Any:
        """TᵀMT, for a symmetric matrix that is dense or sparse."""
        if isinstance(matrix, np.ndarray) or self.width <= _MOST_DENSE:
            matrix = as_array(matrix)
            return self.inner(np.ascontiguousarray(self.inner(matrix).T))
        return sp.csr_array(self._sparse.T @ matrix @ self._sparse)

    def squares(self, hessian: ExplicitHessian) -> Array:
        """The diagonal of TᵀHT, which needs only H's own blocks."""
        parts = [
            hessian.diagonal[old] if mix is None else (hessian.part(old, old) @ mix * mix).sum(0)
            for old, mix in self.blocks
        ]
        return np.concatenate(parts)

    @cached_property
    def _sparse(self) -> Any:
        identity = sp.eye_array(self.width, format="csc")
        parts = [
            identity[:, old] if mix is None else identity[:, old] @ sp.csc_array(mix)
            for old, mix in self.blocks
        ]
        return sp.hstack(parts, format="csr")
