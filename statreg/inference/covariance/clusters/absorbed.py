"""What a clustered covariance must know of absorbed factors: which of them cross the clusters.

The effects of a factor that is nested in the clusters take nothing from the clusters' sums of
scores, so they can be ignored (Pustejovsky and Tipton 2018). The others count as columns.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from statreg import limits
from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.factored import Factored
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects

# Each cluster gets a random number from 0 to 1. Below this variance, some rows share one.
_ONE_CLUSTER = 1e-10
# A coefficient that rests on one cluster gives it more leverage than this.
_DOMINANT = 0.1
# The most products that the search for such coefficients may take: some seconds.
_MOST_PRODUCTS = 2e10


@dataclass(frozen=True, eq=False)
class Crossing:
    """A fit's absorbed factors, with a flag for each that is `nested` in some clusters."""

    fitted: Estimate
    effects: AbsorbedEffects
    nested: tuple[bool, ...]

    @classmethod
    def of(cls, fitted: Estimate, columns: tuple[str, ...]) -> Crossing:
        """With no `columns`, every factor crosses."""
        effects = fitted.effects
        assert isinstance(effects, AbsorbedEffects)
        nested = np.zeros(len(effects.values), bool)
        for column in columns:
            nested |= _nested_in(fitted, column)
        return cls(fitted, effects, tuple(nested))

    @property
    def _sizes(self) -> list[int]:
        pairs = zip(self.effects.dummies.sizes, self.nested, strict=True)
        return [size for size, nested in pairs if not nested]

    @property
    def parameters(self) -> float:
        """The k of CR1's (n − 1)/(n − k), as fixest counts it: nested factors are one constant."""
        levels = min(1 + sum(self._sizes) - len(self._sizes), self.effects.df)
        return self.fitted.edf - self.effects.df + levels

    @property
    def width(self) -> float:
        """At most how many columns `whitened` gives; infinite if they would take too much room."""
        width = sum(self._sizes)
        fits = width * sum(self.effects.dummies.sizes) <= limits.CELLS / 5
        return width if fits and width <= limits.INVERTED_LEVELS else np.inf

    def whitened(self) -> Callable[[Block], Array]:
        """A block's rows of the crossing factors' dummies, made orthonormal under W.

        They are orthogonal to the fit's own columns, and to the nested factors.
        """
        return partial(_columns, self.effects.dummies.orthonormal(self.nested))

    def unseen(self, column: str) -> Factored | None:
        """`unseen_variance`, as for a lone treated cluster, which a period's effect would hide.

        With a random number r for each cluster and orthonormal columns Q, a combination that is
        zero outside one cluster is one whose product with r stays in Q's span.
        """
        fitted, inverse = self.fitted, self.fitted.inverse
        assert inverse is not None
        root, portable = inverse.matrix.left, fitted.with_rows(None)
        too_large = fitted.nobs * (root.shape[1] + self.width) ** 2 > _MOST_PRODUCTS
        if too_large or fitted.is_map or not root.size or not self._has_dominant(column):
            return None
        gather = partial(_moments, portable, root, self.whitened())
        first, second = fitted.rows.sum_with_clusters(column, gather)
        variances, vectors = np.linalg.eigh(second - first @ first)
        own = vectors[: root.shape[1], variances < _ONE_CLUSTER]
        if np.square(own).sum() < _ONE_CLUSTER:
            return None
        basis = root @ own
        return Factored(basis, basis, None, fitted.dispersion)

    def _has_dominant(self, column: str) -> bool:
        """A quick look, which most fits with many clusters pass."""
        fitted, inverse = self.fitted, self.fitted.inverse
        if inverse is None or not fitted.rows.in_memory:
            return True
        rows = fitted.local_rows
        shares = rows.each(lambda b: inverse.matrix.quadratic(b.X) * fitted.information(b))
        return bool(np.bincount(rows.clusters((column,))[0], shares).max() > _DOMINANT)


def _nested_in(fitted: Estimate, column: str) -> list[bool]:
    if fitted.rows.in_memory:
        clusters = GroupedColumns(*fitted.local_rows.clusters((column,)))
        return [Z.is_nested_in(clusters) for Z in fitted.rows.groups]
    counts, sums, squares = fitted.rows.sum_with_clusters(column, _powers_by_level)
    return [bool((squares / counts - (sums / counts) ** 2).max() < _ONE_CLUSTER)]


def _powers_by_level(block: Block, hashes: Array) -> Array:
    return np.array([block.groups[0].inner((hashes / 2.0**64) ** power) for power in range(3)])


def _columns(by_level: list[Array], block: Block) -> Array:
    columns = np.zeros((len(block.y), by_level[0].shape[1]))
    for Z, values in zip(block.groups, by_level, strict=True):
        columns += values.take(Z.codes, axis=0)
    return columns


def _moments(
    fitted: Estimate, root: Array, further: Callable[[Block], Array], block: Block, hashes: Array
) -> tuple[Array, Array]:
    """QᵀrQ and Qᵀr²Q."""
    Q = np.hstack([block.X.times(root), further(block)]).T * np.sqrt(fitted.information(block))
    scaled = Q * (hashes / 2.0**64)
    return scaled @ Q.T, scaled @ scaled.T
