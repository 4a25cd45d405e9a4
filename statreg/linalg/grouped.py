"""The columns of a random or absorbed term: a few for each group, kept as codes and values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array, PerRow
from statreg.linalg.matrix import Matrix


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

    @property
    def size(self) -> int:
        """The number of Z's columns."""
        return self.levels * self.width

    @property
    def entries(self) -> Array:
        """`values`, or a row of ones for dummies."""
        return np.broadcast_to(1.0, (1, len(self.codes))) if self.values is None else self.values

    def take(self, rows: Array) -> GroupedColumns:
        values = None if self.values is None else self.values[:, rows]
        return GroupedColumns(self.codes[rows], self.levels, values)

    def times(self, effects: Array) -> Array:
        """Zb."""
        if self.values is None:
            return effects[:, 0].take(self.codes, mode="wrap")  # which is quicker than indexing
        return np.einsum("ik,ki->i", effects.take(self.codes, axis=0), self.values)

    def inner(self, vector: Array) -> Array:
        """Zᵀv, as levels × k."""
        products = [vector] if self.values is None else self.values * vector
        return np.column_stack([np.bincount(self.codes, each, self.levels) for each in products])

    def sparse(self, weights: PerRow = 1.0) -> Any:
        """WZ as a sparse matrix, with each level's columns side by side."""
        count, width = len(self.codes), self.width
        columns = self.codes[:, None].astype(np.intp) * width + np.arange(width)
        parts = (self.entries * weights).T.ravel(), columns.ravel(), np.arange(count + 1) * width
        return sp.csr_array(parts, shape=(count, self.size))

    def blocks(self, weights: PerRow = 1.0) -> Array:
        """ZᵀWZ, which is block-diagonal, as levels × k × k."""
        if self.values is None and not np.ndim(weights):
            return np.bincount(self.codes, None, self.levels)[:, None, None] * float(weights)
        entries, blocks = self.entries, np.empty((self.levels, self.width, self.width))
        for i, j in combinations_with_replacement(range(self.width), 2):
            products = weights if self.values is None else entries[i] * entries[j] * weights
            blocks[:, i, j] = blocks[:, j, i] = np.bincount(self.codes, products, self.levels)
        return blocks

    def cross(self, other: GroupedColumns, weights: PerRow = 1.0) -> Any:
        """ZᵀWZ′ as CSR: the weighted cross-tabulation of two terms."""
        if self.values is not None or other.values is not None:
            return sp.csr_array(self.sparse(weights).T @ other.sparse())
        counts = np.full(len(self.codes), weights, float)
        return sp.csr_array((counts, (self.codes, other.codes)), (self.levels, other.levels))

    def is_nested_in(self, other: GroupedColumns) -> bool:
        """Whether all the rows of each level share one level of the other term."""
        parents = np.zeros(self.levels, other.codes.dtype)
        parents[self.codes] = other.codes
        return bool((parents[self.codes] == other.codes).all())


class StackedColumns:
    """Z = [Z₁ Z₂ …]. Effects are vectors, or matrices, with a row for each of its columns."""

    def __init__(self, terms: Sequence[GroupedColumns]) -> None:
        self.terms = tuple(terms)
        self.starts = [0, *accumulate(term.size for term in terms)]
        self.size = self.starts[-1]

    def split(self, values: Array) -> list[Array]:
        """Each term's rows of a vector or a matrix, as levels × k or levels × k × m."""
        return [
            values[start : start + term.size].reshape(term.levels, term.width, *values.shape[1:])
            for term, start in zip(self.terms, self.starts, strict=False)
        ]

    def times(self, effects: Array) -> Array:
        """Zb."""
        first, *others = map(GroupedColumns.times, self.terms, self.split(effects))
        return sum(others, first)

    def inner(self, vector: Array) -> Array:
        """Zᵀv."""
        return np.concatenate([term.inner(vector).ravel() for term in self.terms])

    def cross(self, X: Matrix, weights: PerRow) -> Array:
        """ZᵀWX."""
        cross = np.empty((self.size, X.shape[1]))
        for term, rows in zip(self.terms, self.split(cross), strict=True):
            for at, values in enumerate(term.entries):
                rows[:, at] = X.grouped(term.codes, term.levels, values * weights).to_array()
        return cross

    def sparse(self) -> Any:
        """Z as CSR. A row has zeros for a level that was not fitted, whose code is −1."""
        values, columns = [], []
        for term, start in zip(self.terms, self.starts, strict=False):
            values.append((term.entries * (term.codes >= 0)).T)
            firsts = start + np.maximum(term.codes, 0, dtype=np.intp) * term.width
            columns.append(firsts[:, None] + np.arange(term.width))
        data, indices = np.hstack(values), np.hstack(columns)
        parts = data.ravel(), indices.ravel(), np.arange(len(data) + 1) * data.shape[1]
        return sp.csr_array(parts, (len(data), self.size))
