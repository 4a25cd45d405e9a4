"""The columns of a random or absorbed term: a few for each group, kept as codes and values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array, PerRow


@dataclass(frozen=True, eq=False)
class GroupedColumns:
    """Z, whose row i holds `values[:, i]` in the k columns of its level, `codes[i]`.

    With no `values`, k is 1 and Z holds the dummies. Effects are arrays of levels × k.
    """

    codes: Array
    levels: int
    values: Array | None = None

    @property
    def width(self) -> int:
        return 1 if self.values is None else len(self.values)

    def times(self, effects: Array) -> Array:
        """Zb."""
        if self.values is None:
            return effects[:, 0][self.codes]
        return np.einsum("ik,ki->i", effects[self.codes], self.values)

    def inner(self, vector: Array) -> Array:
        """Zᵀv, as levels × k."""
        products = [vector] if self.values is None else self.values * vector
        return np.column_stack([np.bincount(self.codes, each, self.levels) for each in products])

    def sparse(self, weights: PerRow = 1.0) -> Any:
        """WZ as a sparse matrix, with each level's columns side by side."""
        count, width = len(self.codes), self.width
        values = np.ones((1, count)) if self.values is None else self.values
        columns = self.codes[:, None] * width + np.arange(width)
        parts = (values * weights).T.ravel(), columns.ravel(), np.arange(count + 1) * width
        return sp.csr_array(parts, shape=(count, self.levels * width))
