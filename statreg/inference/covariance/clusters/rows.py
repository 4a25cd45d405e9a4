"""Each cluster's rows, reduced to as many as they have columns, with the same cross-products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from statreg.linalg import Array


@dataclass(frozen=True, eq=False)
class ClusterRows:
    """Parts of (keys, rows), which add over blocks and are reduced once they pass `most` rows."""

    parts: list[tuple[Array, Array]]
    most: int

    def __add__(self, other: ClusterRows) -> ClusterRows:
        return ClusterRows(self.parts + other.parts, self.most).within_limit()

    def within_limit(self) -> ClusterRows:
        if sum(len(keys) for keys, _ in self.parts) <= self.most:
            return self
        keys, sizes, rows = self._reduced()
        return ClusterRows([(keys.repeat(sizes), rows)], self.most)

    def stacked(self) -> Array:
        """Clusters × rows × columns. Rows of zeros fill up the clusters that have fewer."""
        _, sizes, rows = self._reduced()
        stack = np.zeros((len(sizes), max(sizes.max(), 1), rows.shape[1]))
        stack[np.arange(stack.shape[1]) < sizes[:, None]] = rows
        return stack

    def _reduced(self) -> tuple[Array, Array, Array]:
        """The clusters' keys, their numbers of rows, and the rows in that order."""
        keys, rows = map(np.concatenate, zip(*self.parts, strict=True))
        order = np.argsort(keys, kind="stable")
        keys, rows = keys[order], rows[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        sizes, kept = np.diff(starts, append=len(keys)), np.ones(len(keys), bool)
        for at in np.flatnonzero(sizes > rows.shape[1]):
            own = slice(starts[at], starts[at] + sizes[at])
            root = _root(rows[own].T @ rows[own])
            sizes[at] = count = len(root)
            rows[own][:count], kept[own][count:] = root, False
        return keys[starts], sizes, rows[kept]


def _root(gram: Array) -> Array:
    """R with RᵀR = `gram` and as many rows as its rank, by Cholesky's method with pivots."""
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1.0
    factor, pivots, rank, _ = lapack.dpstrf(gram / norms / norms[:, None])
    root = np.empty((rank, len(gram)))
    root[:, pivots - 1] = np.triu(factor[:rank])
    return root * norms
