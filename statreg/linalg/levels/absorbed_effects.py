"""The effects of absorbed factors, with what the data say of them: their errors, or nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse as sp

from statreg import limits
from statreg.errors import InputError
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import spans
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels.absorption import Absorption, singular_root
from statreg.linalg.levels.connected import connected_sets
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.tiers import Tiers, tables
from statreg.linalg.matrix import Matrix, as_array

# Rows are whitened a batch at a time, of this many cells.
_CELLS_AT_ONCE = 2_000_000
# The relative error of a regression on the factors.
_ERROR = 1e-11
# A null vector's entries are of order 1, and cancel to within this.
_CANCELS = 1e-6
_PROBES = 8


class LevelInverse(NamedTuple):
    """(DᵀWD)⁻ = K + [−P; I] RRᵀ [−P; I]ᵀ, with the factors in `order`, the largest first.

    K is the diagonal inverse of its block, P its `slopes` on the others' dummies, and R the `root`
    of their Schur complement.
    """

    order: list[int]
    sizes: list[int]
    diagonal: Array
    slopes: Any
    root: Array

    @classmethod
    def of(cls, system: Absorption) -> LevelInverse:
        diagonal, slopes = system.largest.inverse[:, 0, 0], sp.csr_array(system.small_slopes)
        return cls(system.tiers.order, system.tiers.sizes, diagonal, slopes, system.root)

    def of_contrasts(self, contrasts: Any) -> Array:
        """cᵀ(DᵀWD)⁻c for each row c of a sparse matrix, with the factors in formula order."""
        ends = [0, *accumulate(self.sizes)]
        first, *others = (contrasts[:, ends[k] : ends[k + 1]] for k in self.order)
        total = first.power(2) @ self.diagonal
        if rank := self.root.shape[1]:
            rest = sp.hstack(others, format="csr")
            # A reference level is in many rows, so each level's own columns are made once a batch.
            for batch in spans(len(total), _CELLS_AT_ONCE // rank):
                used = np.unique(first[batch].indices)
                own = first[batch][:, used] @ (self.slopes[used] @ self.root)
                total[batch] += np.square(rest[batch] @ self.root - own).sum(axis=1)
        return total

    def _whitened(self, groups: Sequence[GroupedColumns], rows: Array) -> Array:
        """Orthonormal columns for the span of the other factors, with the largest taken out."""
        first, *others = (groups[k] for k in self.order)
        levels, places = np.unique(first.codes[rows], return_inverse=True)
        columns = -(self.slopes[levels] @ self.root)[places]
        for Z, start in zip(
            others, accumulate((Z.levels for Z in others), initial=0), strict=False
        ):
            columns += self.root[start + Z.codes[rows]]
        return columns

    def quadratic(self, groups: Sequence[GroupedColumns]) -> Array:
        codes, rank = groups[self.order[0]].codes, self.root.shape[1]
        total = self.diagonal[codes]
        if rank:
            order = np.argsort(codes, kind="stable")
            for batch in spans(len(codes), _CELLS_AT_ONCE // rank):
                columns = self._whitened(groups, order[batch])
                total[order[batch]] += np.einsum("ij,ij->i", columns, columns)
        return total


def has_inverse(sizes: Sequence[int]) -> bool:
    """Whether factors with these numbers of levels are small enough for a `LevelInverse`."""
    return sum(sorted(sizes)[:-1]) <= limits.INVERTED_LEVELS


@dataclass(frozen=True, eq=False)
class Dummies:
    """The absorbed factors of the fitted rows, and their weights W. Each result is made on use."""

    factors: Sequence[GroupedColumns]
    weights: PerRow

    @cached_property
    def sizes(self) -> list[int]:
        return [Z.levels for Z in self.factors]

    @cached_property
    def inverse(self) -> LevelInverse | None:
        """None where two factors are too large."""
        if not has_inverse(self.sizes):
            return None
        return LevelInverse.of(
            Absorption(Tiers(self.factors, limits.INVERTED_LEVELS), self.weights)
        )

    def fitted(self, columns: Array) -> Array:
        """The weighted least-squares fit of each of some n × k columns."""
        weighted = columns.T * self.weights
        sums = [np.hstack([Z.inner(column) for column in weighted]) for Z in self.factors]
        error = _ERROR * np.sqrt(np.einsum("ij,ji->i", weighted, columns))
        effects = (
            Absorption(Tiers(self.factors), self.weights).solve(sums, error, error / 100).effects
        )
        return np.asarray(
            sum(a.take(Z.codes, 0) for Z, a in zip(self.factors, effects, strict=True))
        )

    def solved(self, sums: Sequence[Array]) -> list[Array]:
        """(DᵀWD)⁻c for each column c of `sums`, which has an array for each factor."""
        system = Absorption(Tiers(self.factors), self.weights)
        pairs = zip(sums, system.totals, strict=True)
        lengths = np.sqrt(sum((1 / totals[totals > 0]) @ c[totals > 0] ** 2 for c, totals in pairs))
        return system.solve(sums, _ERROR**0.5 * lengths, _ERROR * lengths).effects

    def between_neighbours(self) -> float:
        """The sum of the entries just above the diagonal of the dummies' hat matrix."""
        count, root = len(self.factors[0].codes), np.sqrt(self.weights)
        if self.inverse is not None:
            D = sp.hstack([Z.sparse(root) for Z in self.factors], format="csr")
            # 2aᵀMb = (a + b)ᵀM(a + b) − aᵀMa − bᵀMb.
            both, each = (self.inverse.of_contrasts(rows) for rows in (D[1:] + D[:-1], D))
            return float(both.sum() - each[1:].sum() - each[:-1].sum()) / 2
        # Hutchinson's estimate, whose error is small beside that of a sum of n residuals' products.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, count))
        hat = self.fitted((signs / root).T).T * root
        return float(np.vdot(signs[:, 1:], hat[:, :-1])) / _PROBES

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
            null = [random.normal(size=Z.levels) for Z in factors]
            fitted = sum(v[Z.codes] for Z, v in zip(factors, null, strict=True))
            error = np.array([_ERROR * np.linalg.norm(fitted)])
            sums = [Z.inner(np.asarray(fitted)) for Z in factors]
            spanned = Absorption(Tiers(factors), 1.0).solve(sums, error, error / 100).effects
            null = [v - part[:, 0] for v, part in zip(null, spanned, strict=True)]
        for j, k in combinations(range(len(factors)), 2):
            first, second = connected_sets(factors[j], factors[k])
            moves = random.permutation(second.max() + 1) + random.random()
            null[j] += moves[first]
            null[k] -= moves[second]
        return [np.where(Z.blocks().ravel(), v, np.nan) for Z, v in zip(factors, null, strict=True)]


@dataclass(frozen=True, eq=False)
class AbsorbedEffects(LevelEffects):
    """Effects under a flat prior, which say nothing of a level that was not fitted."""

    dummies: Dummies
    # For a column that the factors span, the size below which what is left of it is zero; else 0.
    floors: Array
    # The share of a column of X − ZΠ that may be error.
    rounding: float = 0.0
    converged: bool = True

    unseen = np.nan

    @property
    def has_variances(self) -> bool:
        return has_inverse(self.dummies.sizes)

    def plus(self, steps: Sequence[Array]) -> Self:
        """With each factor's step, as levels × columns, added to Π and then, the last, to γ."""
        assert self.slopes is not None
        pairs = zip(self.slopes, steps, strict=True)
        slopes = [np.add(old, new.T[:-1, :, None], order="C") for old, new in pairs]
        values = [old + new[:, -1:] for old, new in zip(self.values, steps, strict=True)]
        return replace(self, values=tuple(values), slopes=tuple(slopes))

    def partialled(self, X: Matrix, groups: Sequence[GroupedColumns]) -> Matrix:
        X = super().partialled(X, groups)
        for at in np.flatnonzero(self.floors):
            X.dense[at, np.abs(X.dense[at]) <= self.floors[at]] = 0.0
        return X

    def variances(self, groups: Sequence[GroupedColumns]) -> Array:
        if self.dummies.inverse is None:
            raise InputError(
                "this needs the errors of the absorbed effects, which are computed only up to "
                f"{limits.INVERTED_LEVELS:,} levels besides the largest factor's. The "
                "coefficients' errors need none, if they are classical, HC0, HC1 or clustered."
            )
        return self.dummies.inverse.quadratic(groups)

    def variances_of_sums(self, sums: Sequence[Array]) -> Array:
        """cᵀ(DᵀWD)⁻c for each column c of `sums`, which has an array for each factor.

        It is NaN where a saved fit is too large to hold that. Each c must be orthogonal to `null`.
        """
        dummies = self.dummies
        if not dummies.factors:
            contrasts = sp.csr_array(np.concatenate(sums).T)
            inverse = dummies.inverse
            return inverse.of_contrasts(contrasts) if inverse else np.full(sums[0].shape[1], np.nan)
        return np.einsum("ij,ij->j", np.concatenate(sums), np.concatenate(dummies.solved(sums)))

    def undetermined(self, groups: Sequence[GroupedColumns]) -> Array:
        pairs = zip(groups, self.dummies.null, strict=True)
        moves = sum(np.append(null, np.nan)[Z.codes] for Z, null in pairs)
        return ~(np.abs(moves) < _CANCELS)
