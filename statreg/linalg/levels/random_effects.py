"""Fitted random effects: their covariances, conditional modes and errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array
from statreg.linalg.grouped import GroupedColumns, StackedColumns
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.schur import block_diagonal
from statreg.linalg.levels.system import LevelInverse
from statreg.linalg.matrix import Matrix

# A standard deviation below this share of its term's is rounding.
_NO_SD = 1e-14


class Eliminated(NamedTuple):
    """Each nested term's K and B, as in `schur`, and the inverse of the core that is left."""

    blocks: tuple[Array, ...]
    crosses: tuple[Any, ...]
    core: Array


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
    eliminated: Eliminated
    # Π = H⁻¹ZᵀWX, with H's rows: an error in the coefficients moves the modes by −Π times it.
    regressions: Array

    @cached_property
    def inverse(self) -> LevelInverse:
        places = np.concatenate([term.places.ravel() for term in self.terms])
        picks = sp.eye_array(len(self.regressions), format="csr")[places]
        changes = [block_diagonal(np.tile(t.change, (len(t.places), 1, 1))) for t in self.terms]
        change = sp.csr_array(sp.block_diag(changes, "csr") @ picks)
        blocks = tuple(map(block_diagonal, self.eliminated.blocks))
        slopes = tuple(K @ B for K, B in zip(blocks, self.eliminated.crosses, strict=True))
        return LevelInverse(change, blocks, slopes, self.eliminated.core, is_root=False)

    def net(self, X: Matrix, groups: Sequence[GroupedColumns]) -> Matrix:
        Z = StackedColumns(groups).sparse() @ self.inverse.change
        return Matrix((X.to_array() - Z @ self.regressions).T)

    def variances(self, groups: Sequence[GroupedColumns]) -> Array:
        return super().variances(groups) + self.unseen_variances(groups).sum(axis=0)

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
        sizes = [term.places.size for term in self.terms]
        variances = self.inverse.quadratic(sp.eye_array(sum(sizes), format="csr"))
        pairs = zip(self.terms, np.split(variances, np.cumsum(sizes)), strict=False)
        return [own.reshape(term.places.shape) * (term.sds > 0) for term, own in pairs]

    def expected(self, term: int, inner: Array) -> Array:
        """Σ⁻¹b. Along a variance of zero, any Zᵀψ will do."""
        change, root, _ = self.terms[term]
        scores, effects = inner @ change, np.linalg.solve(change, self.values[term].T).T
        undo = root / np.square(root).sum(axis=0)
        scores += (effects @ undo - scores @ root) @ undo.T
        return np.linalg.solve(change.T, scores.T).T
