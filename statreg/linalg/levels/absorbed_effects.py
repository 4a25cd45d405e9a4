"""The effects of absorbed factors, with what the data say of them: their errors, or nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse as sp

from statreg import limits
from statreg.errors import InputError
from statreg.linalg import Array
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels.dummies import Dummies, has_inverse
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.system import LevelInverse
from statreg.linalg.matrix import Matrix

# A null vector's entries are of order 1, and cancel to within this.
_CANCELS = 1e-6
# The random vectors in Hutchinson's estimate of a trace.
_PROBES = 8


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
    def inverse(self) -> LevelInverse:
        if self.dummies.inverse is None:
            raise InputError(
                "this needs the errors of the absorbed effects, which are computed only up to "
                f"{limits.INVERTED_LEVELS:,} levels besides the largest factor's. The "
                "coefficients' errors need none, if they are classical, HC0, HC1 or clustered."
            )
        return self.dummies.inverse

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

    def band_sum(self, groups: Sequence[GroupedColumns], root: Array) -> float:
        if self.has_variances:
            return super().band_sum(groups, root)
        # Hutchinson's estimate, whose error is small beside that of a sum of n residuals' products.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(root)))
        hat = Dummies(groups, root**2).fitted((signs / root).T).T * root
        return self.df + float(np.vdot(signs[:, 1:], hat[:, :-1])) / _PROBES

    def variances_of_sums(self, sums: Sequence[Array]) -> Array:
        """cᵀ(DᵀWD)⁻c for each column c of `sums`, which has an array for each factor.

        It is NaN where a saved fit is too large to hold that. Each c must be orthogonal to `null`.
        """
        dummies = self.dummies
        if not dummies.factors:
            contrasts = sp.csr_array(np.concatenate(sums).T)
            inverse = dummies.inverse
            return inverse.quadratic(contrasts) if inverse else np.full(sums[0].shape[1], np.nan)
        return np.einsum("ij,ij->j", np.concatenate(sums), np.concatenate(dummies.solved(sums)))

    def undetermined(self, groups: Sequence[GroupedColumns]) -> Array:
        pairs = zip(groups, self.dummies.null, strict=True)
        moves = sum(np.append(null, np.nan)[Z.codes] for Z, null in pairs)
        return ~(np.abs(moves) < _CANCELS)
