"""Distances from the bulk of the rows, which a cluster of far rows cannot mask.

They are Mahalanobis distances under the minimum covariance determinant (MCD): the mean and
covariance of the half of the rows that is most tightly packed (Rousseeuw and Van Driessen 1999).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from statreg.linalg import Array, triangular
from statreg.linalg.blocks import spread

# The search needs only a sample of this many rows, and a few steps from each start.
_SAMPLE, _MOST_STEPS = 2000, 30
# The share of Gaussian rows that the reweighting step keeps.
_KEPT = 0.975
# Added to each variance, in squared MADs, so that half the rows on one plane still have a spread.
_RIDGE = 1e-6


class _Ellipsoid(NamedTuple):
    centre: Array
    factor: Array

    @classmethod
    def of(cls, Z: Array) -> _Ellipsoid:
        centre = Z.mean(axis=0)
        covariance = (Z - centre).T @ (Z - centre) / len(Z) + _RIDGE * np.eye(len(centre))
        return cls(centre, triangular.jittered_cholesky(covariance))

    def squared(self, Z: Array) -> Array:
        return np.square((Z - self.centre) @ triangular.inverse(self.factor)).sum(axis=1)


def robust_distances(X: Array) -> tuple[Array, int]:
    """Each row's distance, and the number of columns that it is measured in.

    Those are the continuous columns: a dummy, or a column that is mostly one value, has no tight
    half. For Gaussian columns the squared distance is about χ². It is NaN with too few rows.
    """
    chosen = spread(len(X), _SAMPLE)
    centre = np.median(X[chosen], axis=0)
    mads = np.median(np.abs(X[chosen] - centre), axis=0)
    continuous = (mads > 0) & [len(np.unique(column)) > 2 for column in X[chosen].T]
    width = int(continuous.sum())
    if not 0 < 2 * width < len(chosen):
        return np.full(len(X), np.nan), width
    Z = (X[:, continuous] - centre[continuous]) / mads[continuous]
    some, half = Z[chosen], (len(chosen) + width + 1) // 2
    found = (_concentrated(some, squared, half) for squared in _starts(some))
    squared = min(found, key=lambda e: np.log(e.factor.diagonal()).sum()).squared(some)
    # Refit to all the rows that are not far out, and make up for the tails that this cuts off.
    limit = special.chdtri(width, 1 - _KEPT)
    inside = squared * special.chdtri(width, 0.5) <= limit * np.median(squared)
    consistency = special.chdtr(width + 2, limit) / _KEPT
    return np.sqrt(_Ellipsoid.of(some[inside]).squared(Z) * consistency), width


def _starts(Z: Array) -> Iterator[Array]:
    """Rough squared distances, along the axes of bounded transforms (Hubert et al. 2012)."""
    lengths = np.linalg.norm(Z, axis=1, keepdims=True)
    yield lengths[:, 0]
    ranks = Z.argsort(axis=0).argsort(axis=0) - (len(Z) - 1) / 2
    for bounded in (np.tanh(Z), ranks, Z / np.maximum(lengths, _RIDGE)):
        turned = Z @ np.linalg.eigh(bounded.T @ bounded)[1]
        sizes = np.abs(turned - np.median(turned, axis=0))
        yield np.square(sizes / (np.median(sizes, axis=0) + _RIDGE)).sum(axis=1)


def _concentrated(Z: Array, squared: Array, half: int) -> _Ellipsoid:
    """C-steps: the nearest half's own ellipsoid is never larger than the one that chose it."""
    nearest = np.empty(0, np.intp)
    for _ in range(_MOST_STEPS):
        before, nearest = nearest, np.sort(np.argpartition(squared, half - 1)[:half])
        ellipsoid = _Ellipsoid.of(Z[nearest])
        if np.array_equal(before, nearest):
            break
        squared = ellipsoid.squared(Z)
    return ellipsoid
