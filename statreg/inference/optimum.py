"""A solver's optimum beside its rows: the coefficients, and the curvature of the loss there."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from statreg.design.rows import Rows
from statreg.design.source import ModelRows
from statreg.errors import InputError
from statreg.families.base import Family
from statreg.inference import residuals, shapes
from statreg.inference.condition import condition_number
from statreg.inference.satterthwaite import Satterthwaite
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import Factored
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.hessian import Hessian
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.random_effects import RandomEffects
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty
from statreg.solvers import Solution
from statreg.solvers.inverse import Inverse, can_invert
from statreg.solvers.jeffreys import PseudoData
from statreg.solvers.marginal import Marginal
from statreg.solvers.quadratic import stochastic_edf
from statreg.solvers.rank import Aliasing, reliable_inverse

# Past this many columns, a dense factorisation is too slow for a figure in the summary.
_MOST_FACTORISED = 1500
# A share of a separating direction that is below this is rounding.
_NO_GROWTH = 1e-8


class Optimum:
    """The coefficients, their information and their df. Each is computed when first used.

    `coef` is for the shifted columns that blocks hold, and `params` for the user's own. Four masks
    describe the rank: a column is `aliased` if others span it, `zeroed` if an L1 prior removed it,
    and otherwise `active`. The `kept` columns are the active ones that `inverse` covers, which is
    all of them unless a lasso uses two copies of one column.
    """

    absorbs = False

    def __init__(
        self,
        rows: ModelRows | None,
        solution: Solution,
        nobs: int,
        shift: Array,
        has_intercept: bool,
        effects: LevelEffects | None = None,
    ) -> None:
        # The grouped terms' effects, which the rows' blocks have had applied.
        self.effects: LevelEffects | None = effects if rows is None else rows.effects
        self._rows, self._solution, self.nobs = rows, solution, nobs
        self.shift, self.has_intercept = shift, has_intercept
        self.marginal: Marginal | None = solution.marginal
        self.coef: Array = solution.coef
        self.family: Family = solution.family
        self.penalty: Penalty = solution.penalty
        self.aliasing: Aliasing = solution.aliasing
        self.aliased: Array = self.aliasing.aliased
        self.converged: bool = solution.converged
        self.optimality_gap: float = solution.gap
        # The direction in which the likelihood rises for ever, if the data separate.
        self.separation_direction: Array | None = solution.separation_direction
        # Whether the estimate is infinite as a result, with no prior of Jeffreys' to hold it.
        self.separates = self.separation_direction is not None and not self.penalty.jeffreys
        self.pseudo_data: PseudoData | None = solution.pseudo_data
        self.log_jeffreys: float = solution.log_jeffreys
        self.initial_residuals: Array | None = solution.initial_residuals
        self.is_instrumented = solution.is_instrumented
        self.has_l1 = bool(self.penalty.l1.any())
        self.is_map = self.has_l1 or bool(self.penalty.l2.any())

    @classmethod
    def solved(cls, rows: Any, solution: Solution) -> Self:
        return cls(rows, solution, rows.n, rows.shift, rows.has_intercept)

    def with_rows(self, rows: ModelRows | None) -> Self:
        """The same fit, of rows whose frame has gained columns; with None, of no rows.

        The methods of a fit with no rows are small enough to send to Dask's workers.
        """
        solution = self._solution if rows is None else replace(self._solution, inverse=self.inverse)
        return type(self)(rows, solution, self.nobs, self.shift, self.has_intercept, self.effects)

    # Rows

    @property
    def has_rows(self) -> bool:
        return self._rows is not None

    @property
    def rows(self) -> ModelRows:
        """The training rows, in memory or in a Dask frame."""
        if self._rows is None:
            raise InputError(
                "this needs the training rows, which a saved fit does not hold. Fit it again."
            )
        return self._rows

    @property
    def local_rows(self) -> Rows:
        """The training rows, for a caller that has already refused a Dask frame."""
        assert isinstance(rows := self.rows, Rows)
        return rows

    @cached_property
    def totals(self) -> residuals.Totals:
        totals = residuals.totals(self.rows, self._solution)
        return totals if self.has_likelihood else totals._replace(llf=np.nan)

    @cached_property
    def has_likelihood(self) -> bool:
        """False for a quasi-likelihood: of a weighted sample, or of counts that are not whole."""
        if self.family.measure == "none" or self.is_instrumented:
            return False
        if not self.has_rows:
            return not np.isnan(self.totals.llf)
        if self.rows.is_sampled or self.family.measure != "probability":
            return not self.rows.is_sampled
        possible, rows = self.family.has_likelihood, self.rows.distinct
        if isinstance(rows, Rows):  # no blocks need be made
            return possible(rows.y, rows.w)
        return not rows.sum(lambda block: int(not possible(block.y, block.w)))

    def eta(self, block: Block) -> Array:
        """The linear predictor."""
        return block.eta(self.coef)

    def own_predictor(self, block: Block) -> Array:
        """The part of it that lies in the span of the columns, and of any absorbed factors."""
        return block.X.times(self.coef)

    def within(self, columns: Array) -> Array:
        """What any absorbed factors leave of some n × k columns."""
        return columns

    def unexplained(self, columns: Array) -> Array:
        """W⁻¹V⁻¹ times n × k columns: what any random effects would leave of them."""
        return columns

    @property
    def random_effects(self) -> RandomEffects | None:
        """The `effects`, if they have a law that predictions average over."""
        return None

    def effects_dispersion(self, noise: float) -> float:
        """φ in the effects' variances, if the covariance gives the rows' `noise` this φ."""
        return noise

    def mean(self, block: Block) -> Array:
        return self.family.mean(self.eta(block))

    def scores(self, block: Block, eta: Array | None = None) -> Array:
        """ψ for each training row. Pass `eta` if it is at hand."""
        return residuals.scores(self._solution, block, eta)

    def pearson_residuals(self, block: Block, eta: Array | None = None) -> Array:
        """For additive noise, these are the residuals as they would be at weight 1."""
        eta = self.eta(block) if eta is None else eta
        return self.family.pearson_residuals(block.y, eta, block.w)

    def information(self, block: Block) -> PerRow:
        """Each row's W in XᵀWX."""
        eta = self.eta(block)
        own = self.family.information(block.y, eta, block.w)
        return own + self.pseudo_data.derivatives(block, eta)[1] if self.pseudo_data else own

    def leverage(self, block: Block) -> Array:
        """The diagonal of the hat matrix."""
        return self.unscaled_variances(block) * self.information(block)

    def unscaled_variances(self, block: Block) -> Array:
        """xᵀ(XᵀWX + P)⁻¹x for each row."""
        if self.inverse is None:
            raise InputError("the fit has too many rows and columns for leverages to be computed.")
        return self.inverse.matrix.quadratic(block.X)

    def undetermined(self, X: Matrix, groups: tuple[GroupedColumns, ...] = ()) -> Array:
        """The mask of the rows whose prediction depends on an aliased coefficient or effect."""
        return self.aliasing.undetermined(X)

    # Columns

    def raw(self, coef: Array) -> Array:
        """Coefficients, or rows of them, for the columns as the user defined them."""
        raw = coef.copy()
        raw[..., 0] -= coef @ self.shift
        return raw

    def raw_variances(self, matrix: Factored) -> Array:
        """The diagonal of a covariance of `coef`, for the columns as the user defined them."""
        variances, exact = matrix.diagonal(), self._solution.intercept
        if exact is not None and matrix.left is self._solution.inverse.matrix.left:
            variances[0] = exact[1] * matrix.scale
        elif self.has_intercept:
            undo_shift = -self.shift[None]
            undo_shift[0, 0] = 1.0
            variances[0] = matrix.between(undo_shift)[0, 0]
        variances[~np.isfinite(self.params)] = np.nan
        return variances

    @cached_property
    def params(self) -> Array:
        params = self.raw(self.coef)
        if self._solution.intercept is not None:
            params[0] = self._solution.intercept[0]
        if self.separates:
            params = np.where(self.divergence, np.copysign(np.inf, self.divergence), params)
        params[self.aliased] = np.nan
        return params

    @cached_property
    def divergence(self) -> Array:
        """For each coefficient, ±1 if separation sends it to ±∞ under a flat prior; else 0."""
        if self.separation_direction is None:
            return np.zeros(len(self.coef))
        growth = self.raw(self.separation_direction) * np.sqrt(self.totals.column_squares)
        return np.sign(growth) * (np.abs(growth) > _NO_GROWTH * np.abs(growth).max())

    @property
    def active(self) -> Array:
        return ~(self.aliased | self.zeroed) if self.has_l1 else ~self.aliased

    @property
    def zeroed(self) -> Array:
        return (self.coef == 0) & (self.penalty.l1 > 0)

    @property
    def interpolates(self) -> bool:
        """Whether a ridge lets a quantile pass through so many rows that the noise is unknown."""
        return (
            self.is_map
            and not self.has_l1
            and 2 * self.family.exact_rows > max(self.nobs, 2)
            and self.active.sum() >= self.family.exact_rows
        )

    @cached_property
    def informed(self) -> Source:
        """The rows, weighted by their information."""
        if self.family.is_quadratic:
            return self.rows
        return self.rows.mapped(self.with_rows(None)._informed)

    def _informed(self, block: Block) -> Block:
        return block._replace(w=np.broadcast_to(self.information(block), len(block.y)))

    @property
    def hessian(self) -> Hessian:
        """XᵀWX, without the penalty."""
        if (known := self._solution.information) and known[0] is self.coef:
            return known[1]
        return self._pooled_information.cross_products.hessian

    @cached_property
    def _pooled_information(self) -> Source:
        """`informed`, with a row's copies merged if that changes no sum."""
        rows = self.rows if self.pseudo_data else self.family.pooled(self.rows)
        return self.informed if rows is self.rows else rows.mapped(self.with_rows(None)._informed)

    @cached_property
    def inverse(self) -> Inverse | None:
        """(XᵀWX + P)⁻¹ on the active columns; None if too large, or if W is unknown."""
        if self._solution.inverse is not None:
            return self._solution.inverse
        if self.interpolates:
            return None
        rows, l2, active = self.informed, self.penalty.l2, self.active
        largest_factor = None if rows.largest_factor is None else rows.largest_factor[active]
        if rows.wide and not can_invert(rows.n, l2[active], largest_factor):
            return None
        return reliable_inverse(rows, self.hessian, l2, active)

    @property
    def kept(self) -> Array:
        return self.active if self.inverse is None else self.inverse.kept

    # Degrees of freedom

    @property
    def levels_df(self) -> float:
        """The degrees of freedom that the levels of the grouped terms take."""
        return 0

    @cached_property
    def column_edf(self) -> Array:
        """Each column's share of the trace of the hat matrix."""
        l2, active = self.penalty.l2, self.active
        if not l2.any():
            # A lasso may keep two copies of one column, which count as one.
            ranked = self.has_l1 and active.sum() <= _MOST_FACTORISED
            return (self.kept if ranked else active).astype(float)
        if self.interpolates:
            return active * (self.family.exact_rows / active.sum())
        if self.inverse is not None:
            # The diagonal of (XᵀWX + P)⁻¹XᵀWX = I − (XᵀWX + P)⁻¹P.
            return np.where(self.inverse.kept, 1 - l2 * self.inverse.matrix.diagonal(), 0.0)
        edf = np.zeros(len(l2))
        edf[active] = stochastic_edf(self.hessian.among(active), l2[active])
        return edf

    @cached_property
    def edf(self) -> float:
        return float(self.column_edf.sum()) + self.levels_df

    @property
    def df_resid(self) -> float:
        return max(self.nobs - self.edf, 0.0)

    @property
    def test_df(self) -> float:
        """The degrees of freedom of tests and intervals: infinite for the normal law."""
        if not self.family.uses_t:
            return np.inf
        if not self.is_map:
            return self.df_resid
        # A ridge that nearly passes through the rows still learns the noise from all of them.
        return max(self.df_resid, (self.nobs - self._free_df) / 2)

    @property
    def _free_df(self) -> float:
        """The degrees of freedom that have no prior."""
        return int((self.penalty.free & self.active).sum())

    # The classical covariance

    @cached_property
    def dispersion(self) -> float:
        return float(self.family.dispersion(self.nobs, self.edf))

    @cached_property
    def condition_number(self) -> float:
        if self.active.sum() > _MOST_FACTORISED or self.inverse is None:
            return np.nan
        return condition_number(self.inverse, self.hessian, self.penalty.l2, self.shift)

    @cached_property
    def _shape_sensitivity(self) -> Array | None:
        assert self.inverse is not None
        return shapes.sensitivity(self.rows, self.family, self.coef, self.inverse.matrix)

    def widened(self, covariance: Factored) -> Factored:
        """A covariance, plus what the uncertainty of a learnt shape or smooth's prior adds."""
        if self.inverse is None or not covariance.scale > 0:
            return covariance
        forces = [f for f in (self._solution.sensitivity, self._shape_sensitivity) if f is not None]
        if not forces:
            return covariance
        moves = self.inverse.matrix.times(np.hstack(forces)) / covariance.scale**0.5
        return covariance.mapped(lambda side: np.hstack([side, moves]), covariance.base)

    def scaled_inverse(self) -> Factored | None:
        if self.inverse is None:
            return None
        return self.widened(self.inverse.matrix.scaled(self.dispersion))

    def satterthwaite(self) -> Satterthwaite | None:
        """The df of each test under `scaled_inverse`, if they are not all `test_df`."""
        return None

    def overdispersed(self, covariance: Factored, dispersion: float) -> Factored:
        """That covariance, if the rows' noise has this dispersion instead."""
        return covariance.scaled(dispersion / self.dispersion)

    def family_for_prediction(self) -> Family:
        return self.family.for_prediction(self.nobs, self.edf)
