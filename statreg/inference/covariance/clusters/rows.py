"""Each cluster's rows, reduced to no more than they have columns, with the same cross-products."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import lapack

from statreg.linalg import Array


@dataclass(frozen=True, eq=False)
class ClusterRows:
    """Adds over blocks. Past `most` rows, the long clusters' give way to their cross-products."""

    # Each is the rows' keys, and their columns with one column in each row of the array.
    parts: list[tuple[Array, Array]]
    most: int
    grams: dict[int, Array] = field(default_factory=dict)

    def __add__(self, other: ClusterRows) -> ClusterRows:
        grams = self.grams | other.grams
        for key in self.grams.keys() & other.grams.keys():
            grams[key] = self.grams[key] + other.grams[key]
        return ClusterRows(self.parts + other.parts, self.most, grams).within_limit()

    def within_limit(self) -> ClusterRows:
        return self if sum(len(keys) for keys, _ in self.parts) <= self.most else self._reduced()

    def stacked(self) -> Array:
        """Clusters × rows × columns. Rows of zeros fill up the clusters that have fewer."""
        reduced = self._reduced()
        [(keys, columns)] = reduced.parts
        sizes = np.unique(keys, return_counts=True)[1]
        roots = [_root(reduced.grams[key]) for key in sorted(reduced.grams)]
        sizes = np.array([*sizes, *map(len, roots)])
        stack = np.zeros((len(sizes), max(sizes.max(), 1), len(columns)))
        stack[np.arange(stack.shape[1]) < sizes[:, None]] = np.vstack([columns.T, *roots])
        return stack

    def _reduced(self) -> ClusterRows:
        """With each cluster either in `grams`, or in one part that is sorted by key."""
        keys, columns = map(np.hstack, zip(*self.parts, strict=True))
        order = np.argsort(keys)
        keys, columns = keys[order], columns.take(order, axis=1)
        starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        distinct, sizes, grams = keys[starts], np.diff(starts, append=len(keys)), dict(self.grams)
        is_long = (sizes > len(columns)) | np.isin(distinct, np.array([*grams], keys.dtype))
        runs = (values[is_long].tolist() for values in (distinct, starts, sizes))
        for key, start, size in zip(*runs, strict=True):
            own = columns[:, start : start + size]
            grams[key] = own @ own.T + grams.get(key, 0.0)
        short = np.repeat(~is_long, sizes)
        return ClusterRows([(keys[short], columns[:, short])], self.most, grams)


def _root(gram: Array) -> Array:
    """R with RᵀR = `gram` and as many rows as its rank, by Cholesky's method with pivots."""
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1.0
    factor, pivots, rank, _ = lapack.dpstrf(gram / norms / norms[:, None])
    root = np.empty((rank, len(gram)))
    root[:, pivots - 1] = np.triu(factor[:rank])
    return root * norms
