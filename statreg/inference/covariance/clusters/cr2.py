"""Bell and McCaffrey's (2002) bias-reduced clustered covariance, CR2, and its degrees of freedom.

Fitting shrinks the residuals e of cluster g: under a working model of independent rows, their
covariance is B = [(I − H)(I − H)ᵀ]_gg. CR2 takes B^-½ e in their place, with a pseudo-inverse where
B is singular (Pustejovsky and Tipton 2018).

B is I + UCUᵀ for a thin U: the whitened columns Q, with C = −I. So everything depends on a
cluster's rows only through the cross-products of [U, e], and a few rows can stand for them all.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from statreg.families.base import LEAST_INFORMATION
from statreg.inference.covariance.clusters.df import ByCluster, ClusterDf
from statreg.inference.covariance.clusters.rows import ClusterRows
from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.factored import LEVERAGE_TOLERANCE
from statreg.linalg.threads import blas_threads_for

# Rows are reduced once they are this many times what would be left of them.
_WAITING = 3


class Adjusted(NamedTuple):
    """Each cluster's sum of adjusted scores, in the whitened columns, and the tests' df."""

    sums: Array
    satterthwaite: ClusterDf


@dataclass(frozen=True, eq=False)
class Hat:
    """The columns that make the hat matrix, less any that are nested in the clusters."""

    # S, for Q = √W XS.
    root: Array
    # A block's further columns, of absorbed factors, which have no coefficients.
    further: Callable[[Block], Array] | None
    # At most how many columns U has.
    width: int
    # Whether the working model gives rows of any weight one variance, as estimatr's does.
    equal_variances: bool

    def columns(self, fitted: Estimate, block: Block) -> Array:
        """[U, e]ᵀ, with the columns that multiply e in the scores first."""
        root = np.sqrt(np.maximum(fitted.information(block), LEAST_INFORMATION))
        columns, residuals = block.X.times(self.root).T, fitted.scores(block) / root
        if self.further is not None:
            columns = np.vstack([columns, self.further(block).T])
        if not self.equal_variances:
            return np.vstack([columns * root, residuals])
        spread = np.sqrt(block.w)
        return np.vstack([columns * (root * spread), columns * (root / spread), residuals / spread])


def size(nobs: int, clusters: int, largest: float, width: float) -> tuple[float, float]:
    """The cells that CR2 holds at once, and about how many operations it takes."""
    depth = float(min(largest, width + 1))
    on_clusters = clusters * (10 * depth**2 + width * (depth + min(clusters, width)))
    return clusters * max(depth, 2) * width, width * (nobs * width + on_clusters)


def adjusted(fitted: Estimate, hat: Hat, column: str, clusters: int) -> Adjusted:
    gather = partial(_gathered, hat, fitted.with_rows(None), _WAITING * clusters * (hat.width + 1))
    with blas_threads_for(fitted.nobs, hat.width):
        return _adjusted(fitted, hat, fitted.rows.sum_with_clusters(column, gather).stacked())


def _adjusted(fitted: Estimate, hat: Hat, stack: Array) -> Adjusted:
    U, residuals = stack[..., :-1], stack[..., -1:]
    middle = _middle(U, hat.equal_variances)
    shrinkage, vectors = np.linalg.eigh(U @ middle @ U.transpose(0, 2, 1))
    remaining, turn = 1 + shrinkage, vectors.transpose(0, 2, 1)
    # Along a direction that the cluster alone determines, the residuals are zero and stay so.
    is_seen = remaining > LEVERAGE_TOLERANCE * np.maximum(remaining[:, -1:], 1)
    inflation = np.where(is_seen, remaining, np.inf) ** -0.5
    U, count = (turn @ U) * is_seen[..., None], hat.root.shape[1]
    sums = np.einsum("gr,grk->gk", (turn @ residuals)[..., 0] * inflation, U[..., :count])
    prior = (hat.root.T * fitted.penalty.l2) @ hat.root
    return Adjusted(sums, ByCluster(hat.root, prior, np.inf, U, inflation, middle).compact())


def _gathered(hat: Hat, fitted: Estimate, most: int, block: Block, keys: Array) -> ClusterRows:
    return ClusterRows([(keys, hat.columns(fitted, block))], most).within_limit()


def _middle(U: Array, equal_variances: bool) -> Array:
    """C. With equal variances H = ZYᵀ for U = [Y, Z], so B = I − YZᵀ − ZYᵀ + Z(YᵀY)Zᵀ."""
    width = U.shape[-1]
    if not equal_variances:
        return -np.eye(width)
    Y, identity = U.reshape(-1, width)[:, : width // 2], np.eye(width // 2)
    return np.block([[0 * identity, -identity], [-identity, Y.T @ Y]])
