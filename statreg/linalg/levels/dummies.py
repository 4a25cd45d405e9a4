"""H = DᵀWD for the dummies D of absorbed factors: solves, its inverse and its null space."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, combinations, pairwise
from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg import limits
from statreg.linalg import Array, PerRow
from statreg.linalg.grouped import GroupedColumns, StackedColumns
from statreg.linalg.levels.absorption import Absorption, singular_root
from statreg.linalg.levels.connected import connected_sets
from statreg.linalg.levels.system import LevelInverse, LevelSystem
from statreg.linalg.levels.tiers import Tiers, largest_first, tables
from statreg.linalg.matrix import Matrix, as_array

# The relative error of a regression on the factors.
_ERROR = 1e-11


def has_inverse(sizes: Sequence[int]) -> bool:
    """Whether factors with these numbers of levels are small enough for a `LevelInverse`."""
    return sum(sorted(sizes)[:-1]) <= limits.INVERTED_LEVELS


def level_inverse(sizes: Sequence[int], diagonal: Array, slopes: Any, root: Array) -> LevelInverse:
    """From the largest factor's K and P, and a root of what it leaves of the others."""
    starts = [0, *accumulate(sizes)]
    places = np.concatenate([np.arange(starts[k], starts[k + 1]) for k in largest_first(sizes)])
    change = sp.csr_array(sp.eye_array(len(places), format="csc")[:, places])
    K = sp.diags_array(diagonal, format="csr")
    return LevelInverse(change, (K,), (slopes,), root, is_root=True)


class Dummies(LevelSystem):
    """The absorbed factors of the fitted rows, and their weights W. Each result is made on use."""

    def __init__(self, factors: Sequence[GroupedColumns], weights: PerRow) -> None:
        self.factors, self.weights, self.columns = factors, weights, StackedColumns(factors)
        self.sizes = [Z.levels for Z in factors]

    def _system(self) -> Absorption:
        return Absorption(Tiers(self.factors), self.weights)

    @property
    def rank(self) -> int:
        return self._system().rank

    @cached_property
    def inverse(self) -> LevelInverse | None:
        """None where two factors are too large."""
        if not has_inverse(self.sizes):
            return None
        system = Absorption(Tiers(self.factors, limits.INVERTED_LEVELS), self.weights)
        diagonal = system.largest.inverse[:, 0, 0]
        slopes = sp.csr_array(sp.diags_array(diagonal) @ system.small_cross)
        return level_inverse(self.sizes, diagonal, slopes, system.root)

    def regressions(self, X: Matrix, cross: Array) -> Array:
        error = _ERROR * np.sqrt(X.column_squares(self.weights))
        sums = np.split(cross, self.columns.starts[1:-1])
        return np.concatenate(self._system().solve(sums, error, error / 100).effects)

    def variances(self) -> Array:
        if self.inverse is None:  # as if each factor were alone
            return np.sum([1 / Z.blocks(self.weights).ravel()[Z.codes] for Z in self.factors], 0)
        return self.inverse.quadratic(self.columns.sparse())

    def solved(self, sums: Sequence[Array]) -> list[Array]:
        """(DᵀWD)⁻c for each column c of `sums`, which has an array for each factor."""
        system = self._system()
        pairs = zip(sums, system.totals, strict=True)
        lengths = np.sqrt(sum((1 / totals[totals > 0]) @ c[totals > 0] ** 2 for c, totals in pairs))
        return system.solve(sums, _ERROR**0.5 * lengths, _ERROR * lengths).effects

    def orthonormal(self, given: Sequence[bool]) -> list[Array]:
        """Effects A for which DA is an orthonormal basis of what the `given` factors leave."""
        known = [Z for Z, flag in zip(self.factors, given, strict=True) if flag]
        added = [Z for Z, flag in zip(self.factors, given, strict=True) if not flag]
        if not added:
            return [np.empty((size, 0)) for size in self.sizes]
        gram = as_array(tables(added, added, self.weights))
        totals, slopes = gram.diagonal().copy(), []
        if known:
            sums = [as_array(tables([Z], added, self.weights)) for Z in known]
            error = _ERROR * np.sqrt(totals)
            slopes = Absorption(Tiers(known), self.weights).solve(sums, error, error / 100).effects
            gram -= sum(a.T @ b for a, b in zip(sums, slopes, strict=True))
        root = singular_root(gram, totals)
        own = iter(np.split(root, [*accumulate(Z.levels for Z in added)]))
        removed = (-each @ root for each in slopes)
        return [next(removed if flag else own) for flag in given]

    @cached_property
    def pairs(self) -> list[tuple[Array, Array]]:
        """The connected sets of the first factor with each later one."""
        return [connected_sets(self.factors[0], Z) for Z in self.factors[1:]]

    @property
    def sets(self) -> list[Array]:
        """Each level's set: with the second factor for the first, and with the first for others."""
        first = self.pairs[0][0] if self.pairs else np.zeros(self.sizes[0], int)
        return [first, *(labels for _, labels in self.pairs)]

    def against_references(self) -> list[Any]:
        """For each factor, the sparse contrasts of all the effects that give its dummies' own.

        A later factor is measured from its first level in each set, and the first factor has
        those references added.
        """
        every, starts = sp.eye_array(sum(self.sizes), format="csr"), [0, *accumulate(self.sizes)]
        first, *others = (every[start:stop] for start, stop in pairwise(starts))
        for at, (of_first, of_other) in enumerate(self.pairs):
            references = others[at][np.unique(of_other, return_index=True)[1]]
            first, others[at] = first + references[of_first], others[at] - references[of_other]
        return [first, *others]

    @cached_property
    def null(self) -> list[Array]:
        """Random effects v with Dv = 0. A new row d has an estimate if and only if dᵀv = 0 too."""
        factors, random = self.factors, np.random.default_rng(0)
        null = [np.zeros(Z.levels) for Z in factors]
        if len(factors) > 2:
            # Three factors can cancel where no two do, as age, period and cohort may.
            effects = random.normal(size=self.columns.size)
            X = Matrix(self.columns.times(effects)[None])
            effects -= Dummies(factors, 1.0).regressions(X, self.columns.cross(X, 1.0))[:, 0]
            null = np.split(effects, self.columns.starts[1:-1])
        for j, k in combinations(range(len(factors)), 2):
            first, second = connected_sets(factors[j], factors[k])
            moves = random.permutation(second.max() + 1) + random.random()
            null[j] += moves[first]
            null[k] -= moves[second]
        return [np.where(Z.blocks().ravel(), v, np.nan) for Z, v in zip(factors, null, strict=True)]
