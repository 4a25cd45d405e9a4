"""The effects of random or absorbed terms, level by level, and how they enter a block of rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.grouped import GroupedColumns, StackedColumns
from statreg.linalg.levels.system import LevelInverse
from statreg.linalg.matrix import Matrix


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """The grouped terms' part of the linear predictor, as Xβ + Zb = (X − ZΠ)β + Zγ.

    Π holds each column's regression on Z. The columns X − ZΠ then carry all that is known of β
    (Frisch, Waugh and Lovell), and the errors in β and γ are uncorrelated.
    """

    # For each term: γ, as levels × k; and Π, as p × levels × k. With no `slopes`, Π is zero.
    values: tuple[Array, ...]
    slopes: tuple[Array, ...] | None
    # The degrees of freedom that the levels take.
    df: float

    # The effect of a level that was not fitted, whose code is −1.
    unseen = 0.0
    # The share of a column of X − ZΠ that may be error.
    rounding = 0.0

    @property
    def inverse(self) -> LevelInverse:
        raise NotImplementedError

    @property
    def has_variances(self) -> bool:
        return True

    def at(self, coef: Array) -> list[Array]:
        """b = γ − Πβ for each term."""
        if self.slopes is None:
            return [*self.values]
        pairs = zip(self.values, self.slopes, strict=True)
        return [values - np.tensordot(coef, slopes, 1) for values, slopes in pairs]

    def given(self, coef: Array) -> LevelEffects:
        """The effects b themselves, for blocks that keep their own X."""
        return LevelEffects(tuple(self.at(coef)), None, self.df)

    def applied(self, block: Block) -> Block:
        """The block with the columns X − ZΠ, and with Zγ in its offset."""
        X, offset = self.partialled(block.X, block.groups), self.predictor(block.groups)
        if np.ndim(block.offset):
            offset += block.offset
        if block.exact is None or self.slopes is None:
            return block._replace(X=X, offset=offset)
        return block._replace(X=X, offset=offset, exact=(X.dense, np.zeros(X.dense.shape)))

    def predictor(self, groups: Sequence[GroupedColumns]) -> Array:
        """Zγ."""
        pairs = zip(groups, self.values, strict=True)
        total, *others = (_times(Z, values, self.unseen) for Z, values in pairs)
        for other in others:
            total += other
        return total

    def partialled(self, X: Matrix, groups: Sequence[GroupedColumns]) -> Matrix:
        """X − ZΠ."""
        if self.slopes is None:
            return X
        dense = np.empty(X.shape[::-1])
        for at, column in enumerate(X.to_array().T):
            for Z, slopes in zip(groups, self.slopes, strict=True):
                column = np.subtract(column, _times(Z, slopes[at], 0.0), out=dense[at])
        return Matrix(dense)

    def net(self, X: Matrix, groups: Sequence[GroupedColumns]) -> Matrix:
        """From a block's columns, those through which an error in β reaches the predictor."""
        return X

    def expected(self, term: int, inner: Array) -> Array:
        """What the prior makes a term's Zᵀψ at the optimum, given what it is."""
        return np.zeros(inner.shape)

    def variances(self, groups: Sequence[GroupedColumns]) -> Array:
        """zᵀH⁻¹z for each row: the variance of zᵀγ, over the dispersion."""
        return self.inverse.quadratic(StackedColumns(groups).sparse())

    def band_sum(self, groups: Sequence[GroupedColumns], root: Array) -> float:
        """For the fitted rows and W^½, the sum of W^½ZH⁻¹ZᵀW^½ on and just above its diagonal."""
        Z, count = StackedColumns(groups).sparse(), len(root)
        # Each row is in two sums of neighbours, and (a + b)ᵀM(a + b) = aᵀMa + bᵀMb + 2aᵀMb.
        neighbours = sp.diags_array([root, root], offsets=[0, -1], shape=(count + 1, count))
        return float(self.inverse.quadratic(neighbours @ Z).sum()) / 2

    def undetermined(self, groups: Sequence[GroupedColumns]) -> Array:
        """The mask of the rows whose levels have no estimate, alone or together."""
        return np.zeros(len(groups[0].codes), bool)


def _times(Z: GroupedColumns, effects: Array, unseen: float) -> Array:
    product = Z.times(effects)
    if Z.codes.min(initial=0) < 0:
        product[Z.codes < 0] = unseen
    return product
