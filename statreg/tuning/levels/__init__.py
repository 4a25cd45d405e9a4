"""How grouped terms enter the choice of penalties.

A smooth, a random term and an absorbed factor are all columns with a prior. A smooth's are few, and
stand among X. The others have columns for each level, so they are integrated out of the
cross-products, and the same search then runs on the Schur complement that is left.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from statreg import limits
from statreg.design.source import ModelRows
from statreg.errors import InputError
from statreg.families import Family
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import Factored
from statreg.linalg.hessian import CrossProducts, ExplicitHessian
from statreg.linalg.levels.system import LevelSystem
from statreg.linalg.matrix import Matrix, as_array
from statreg.linalg.triangular import PIVOT_FLOOR
from statreg.priors import Penalty
from statreg.solvers import Solution, solve
from statreg.solvers.inverse import can_invert
from statreg.tuning.crossval import by_cross_validation
from statreg.tuning.dependence import Declared, Dependence, correlated_clusters
from statreg.tuning.folds import Splitting
from statreg.tuning.leave_one_out import by_leave_one_out
from statreg.tuning.path import Path

# A row whose columns share their weight with more rows than this has a leverage of about 0.
_CROWD = 50
_MOST_LEVERAGE = 0.999


class Refit(NamedTuple):
    """A solution, its rows with any fitted effects, and the levels under their latest prior."""

    rows: Any
    solution: Solution
    levels: Levels


class Levels:
    """All that tuning asks of a design's grouped terms. This class is for a design with none."""

    # Whether each fit learns their prior anew, so that it must take turns with the penalties.
    is_learnt = False

    @property
    def flat_df(self) -> int:
        """The degrees of freedom that they spend with no prior, which REML takes from the rows'."""
        return 0

    def solve(self, rows: Source, family: Family, penalty: Penalty, start: Array | None) -> Refit:
        return Refit(rows, solve(rows, family, penalty, start), self)

    def eliminated(self, rows: Source) -> CrossProducts:
        """A least-squares problem's cross-products, with the effects integrated out."""
        return rows.cross_products

    def partialling(self, rows: Source) -> Callable[[Block], Block]:
        """The change to the blocks that takes out the effects that have no prior."""
        return lambda block: block

    def leave_dependence(self, rows: ModelRows, cov: Declared) -> bool:
        """Whether `cov` declares a correlation of the rows that the effects do not take up."""
        return cov.is_serial or bool(correlated_clusters(rows, cov))

    def held_out(self, rows: Source, coef: Array, root: Array) -> Callable[[Block], Array]:
        """Roughly a least-squares fit's leave-one-out residuals, given a root of its inverse."""
        information, inverse = rows.cross_products.hessian.diagonal, Factored(root, root)
        rarity = np.divide(1, information, np.zeros(len(coef)), where=information > 0)

        def residuals(block: Block) -> Array:
            found, w = block.y - block.eta(coef), np.broadcast_to(block.w, len(block.y))
            lonely = np.flatnonzero(block.X.squared().times(rarity) * w * _CROWD > 1)
            leverage = inverse.quadratic(block.X.rows(lonely)) * w[lonely]
            found[lonely] /= 1 - np.minimum(leverage, _MOST_LEVERAGE)
            return found

        return residuals

    def by_held_out_error(
        self,
        rows: ModelRows,
        family: Family,
        unit: Penalty,
        others: Penalty,
        by: Any,
        cov: Declared,
    ) -> Path:
        """The path of λ in the penalty `others` + λ `unit`, by folds or leave-one-out."""
        splitting = Splitting.of([(rows, Dependence.of(cov, rows.design))])
        closed_form = (
            splitting.by_rows and family.is_quadratic and not (unit.l1.any() or others.l1.any())
        )
        closed_form &= not rows.wide or can_invert(rows.n, unit.l2 + others.l2, rows.largest_factor)
        if not closed_form or by not in (None, "loo"):
            return by_cross_validation(rows, family, unit, others, by or "cv", splitting)

        def guess() -> float:
            if not rows.wide:
                return 0.0
            return by_cross_validation(rows, family, unit, others, "cv", splitting).lam

        return by_leave_one_out(rows, unit.l2, others.l2, guess)


class GroupedLevels(Levels, ABC):
    """The random or absorbed terms of these rows, which differ here only in their prior."""

    def __init__(self, rows: ModelRows) -> None:
        self.rows = rows

    @abstractmethod
    def system(self, weights: PerRow) -> LevelSystem:
        """ZᵀWZ plus the prior's precision."""

    def eliminated(self, rows: Source) -> CrossProducts:
        """[X r]ᵀV⁻¹[X r], for the residuals r about the rows' origin."""
        self._check_cells(rows.p)
        block = rows.whole()
        X, dense = block.X, np.vstack([block.X.dense, block.y - block.eta(rows.origin)])
        system = self.system(block.w)
        if self.flat_df:
            # What the levels span does not matter, so no digits need be lost to it.
            dense -= dense.mean(axis=1, keepdims=True)
            dense[-1] -= system.fitted(dense[-1:].T)[:, 0]
        both = Matrix(dense, X.sparse, None if X.sparse is None else np.append(X.is_sparse, False))
        gram = as_array(both.gram(block.w))
        left = gram - system.explained(both)
        # Of a column that the levels span, rounding is left; it must not pass for data.
        real = left.diagonal()[:-1] > PIVOT_FLOOR * gram.diagonal()[:-1]
        hessian = ExplicitHessian(left[:-1, :-1] * np.outer(real, real))
        total = float(max(left[-1, -1], PIVOT_FLOOR * gram[-1, -1]))
        return CrossProducts(hessian, left[-1, :-1] * real, total)

    def held_out(self, rows: Source, coef: Array, root: Array) -> Callable[[Block], Array]:
        block = rows.whole()
        system = self.system(block.w)
        columns = np.column_stack([block.X.times(root), block.y - block.eta(coef)])
        columns -= system.fitted(columns)
        leverage = (np.square(columns[:, :-1]).sum(axis=1) + system.variances()) * block.w
        residuals = columns[:, -1] / (1 - np.minimum(leverage, _MOST_LEVERAGE))
        return lambda block: residuals[block.span]

    def _check_cells(self, width: int) -> None:
        """Refuse a ZᵀWX that is too large to hold, for this many columns."""
        count = sum(len(term.levels) * len(term.names) for term in self.rows.design.grouped)
        if count * width > limits.CELLS:
            raise InputError(
                f"{width:,} columns for each of {count:,} group effects are past the limit of "
                f"{limits.CELLS:,} cells. Use fewer columns or levels, or give a large factor "
                "among the columns group effects too."
            )
