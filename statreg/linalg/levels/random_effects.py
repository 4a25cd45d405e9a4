"""Fitted random effects: their covariances, conditional modes and errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array
from statreg.linalg.blocks import spans
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.schur import block_diagonal
from statreg.linalg.matrix import Matrix

# Rows are multiplied by the core's inverse in runs that give this many products.
_CELLS_AT_ONCE = 2_000_000
# A standard deviation below this share of its term's is rounding.
_NO_SD = 1e-14


class EliminatedInverse(NamedTuple):
    """H⁻¹ = (ZᵀWZ + Σ⁻¹)⁻¹, as each stage's K and B, and the core's own inverse."""

    blocks: tuple[Array, ...]
    crosses: tuple[Any, ...]
    core: Array

    def quadratic(self, rows: Any) -> Array:
        """zᵀH⁻¹z for each row z of a sparse matrix."""
        total = np.zeros(rows.shape[0])
        for blocks, cross in zip(self.blocks, self.crosses, strict=True):
            own, rest = rows[:, : cross.shape[0]], rows[:, cross.shape[0] :]
            solved = own @ block_diagonal(blocks)
            total += solved.multiply(own).sum(axis=1)
            rows = rest - solved @ cross
        if self.core.size:
            for run in spans(len(total), max(_CELLS_AT_ONCE // len(self.core), 1)):
                total[run] += rows[run].multiply(rows[run] @ self.core).sum(axis=1)
        return total


class RandomTerm(NamedTuple):
    """One term's prior, for its orthonormal columns, and its place in H."""

    # T: the user's effects are T times those of the orthonormal columns.
    change: Array
    # A root of their covariance over the dispersion, with a column for each variance that is not 0.
    root: Array
    # Each level's rows of H, as levels × k.
    places: Array

    @property
    def sds(self) -> Array:
        """Of the user's effects, over the dispersion's root."""
        sds = np.linalg.norm(self.change @ self.root, axis=1)
        return sds * (
            sds > _NO_SD * np.linalg.norm(self.change, axis=1) * np.linalg.norm(self.root)
        )

    @property
    def correlations(self) -> Array:
        """NaN beside a variance of zero."""
        unit = self.change @ self.root / np.where(self.sds > 0, self.sds, np.nan)[:, None]
        return np.clip(unit @ unit.T, -1, 1) if unit.size else np.full(self.change.shape, np.nan)


@dataclass(frozen=True, eq=False)
class RandomEffects(LevelEffects):
    """`values` holds the conditional modes, and blocks keep their own X.

    A level that was not fitted has an effect of zero, with its prior's variance.
    """

    terms: tuple[RandomTerm, ...]
    inverse: EliminatedInverse
    # Π = H⁻¹ZᵀWX: an error in the coefficients moves the modes by −Π times it.
    regressions: Array

    def _rows(self, groups: Sequence[GroupedColumns], terms: Sequence[RandomTerm]) -> Any:
        """Z in H's columns."""
        values, columns = [], []
        for Z, term in zip(groups, terms, strict=True):
            values.append((Z.entries * (Z.codes >= 0)).T @ term.change)
            columns.append(term.places[Z.codes])
        data, indices = np.hstack(values), np.hstack(columns)
        parts = data.ravel(), indices.ravel(), np.arange(len(data) + 1) * data.shape[1]
        return sp.csr_array(parts, (len(data), len(self.regressions)))

    def matrix(self, groups: Sequence[GroupedColumns]) -> Matrix:
        """Z, in the columns that `inverse` has."""
        rows = self._rows(groups, self.terms)
        return Matrix(np.empty((0, rows.shape[0])), rows, np.ones(rows.shape[1], bool))

    def net(self, X: Matrix, groups: Sequence[GroupedColumns]) -> Matrix:
        return Matrix((X.to_array() - self._rows(groups, self.terms) @ self.regressions).T)

    def variances(self, groups: Sequence[GroupedColumns]) -> Array:
        seen = self.inverse.quadratic(self._rows(groups, self.terms))
        return seen + self.unseen_variances(groups).sum(axis=0)

    def unseen_variances(self, groups: Sequence[GroupedColumns]) -> Array:
        """For each term and row, the prior's variance if the row's level was not fitted."""
        found = np.zeros((len(groups), len(groups[0].codes)))
        for own, Z, term in zip(found, groups, self.terms, strict=True):
            unseen = Z.codes < 0
            own[unseen] = np.square(Z.entries[:, unseen].T @ term.change @ term.root).sum(axis=1)
        return found

    @cached_property
    def level_variances(self) -> list[Array]:
        """Each effect's variance, given the coefficients and over the dispersion, as levels × k."""
        found = []
        for term in self.terms:
            levels, width = term.places.shape
            each = GroupedColumns(
                np.arange(levels).repeat(width), levels, np.tile(np.eye(width), levels)
            )
            variances = self.inverse.quadratic(self._rows([each], [term])).reshape(levels, width)
            found.append(variances * (term.sds > 0))
        return found

    def expected(self, term: int, inner: Array) -> Array:
        """Σ⁻¹b. Along a variance of zero, any Zᵀψ will do."""
        change, root, _ = self.terms[term]
        scores, effects = inner @ change, np.linalg.solve(change, self.values[term].T).T
        undo = root / np.square(root).sum(axis=0)
        scores += (effects @ undo - scores @ root) @ undo.T
        return np.linalg.solve(change.T, scores.T).T
