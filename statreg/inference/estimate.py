"""A fit as the layers above the solvers see it. Each statistic is computed when first used."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from statreg.design.rows import Rows
from statreg.design.source import ModelRows
from statreg.errors import InputError
from statreg.families.base import Family, Goodness
from statreg.inference import residuals, shapes
from statreg.inference.bad_leverage import bad_leverage, far_rows
from statreg.inference.condition import condition_number
from statreg.inference.satterthwaite import Satterthwaite
from statreg.inference.two_stage import solve_two_stage
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import Factored
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.hessian import Hessian
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty
from statreg.solvers import Solution, solve
from statreg.solvers.constrained import penalised_rise
from statreg.solvers.inverse import Inverse, can_invert
from statreg.solvers.jeffreys import PseudoData
from statreg.solvers.marginal import Marginal
from statreg.solvers.nearby import without_columns
from statreg.solvers.quadratic import stochastic_edf
from statreg.solvers.rank import Aliasing, reliable_inverse

# Past this many columns, a dense factorisation is too slow for a figure in the summary.
_MOST_FACTORISED = 1500
# Residuals below this share of the response's spread are rounding.
_EXACT_FIT = 1e-12
# A difference of two sums of squares below this share of them is rounding.
_CANCELLED = 1e-14
# A share of a separating direction that is below this is rounding.
_NO_GROWTH = 1e-8


class Estimate:
    """The coefficients, and the statistics that do not depend on the choice of covariance.

    `coef` is for the shifted columns that blocks hold, and `params` for the user's own. Four masks
    describe the rank: a column is `aliased` if others span it, `zeroed` if an L1 prior removed it,
    and otherwise `active`. The `kept` columns are the active ones that `inverse` covers, which is
    all of them unless a lasso uses two copies of one column.

    `grouped.py` has the subclasses for absorbed and random terms.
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

    # Fitting and refitting

    @classmethod
    def of(
        cls,
        rows: ModelRows,
        family: Family,
        penalty: Penalty | None = None,
        start: Array | None = None,
    ) -> Estimate:
        """Fit the rows at a fixed penalty, by default none. `start` is a nearby fit's `coef`."""
        penalty = Penalty.none(rows.p) if penalty is None else penalty
        if rows.design.formula.endogenous:
            return cls.solved(*solve_two_stage(rows, family))
        return cls.solved(*cls._solve(rows, family, penalty, start))

    @classmethod
    def solved(cls, rows: Any, solution: Solution) -> Estimate:
        return cls(rows, solution, rows.n, rows.shift, rows.has_intercept)

    @staticmethod
    def _solve(
        rows: Source, family: Family, penalty: Penalty, start: Array | None
    ) -> tuple[Source, Solution]:
        """The solution, and the rows with whatever else it fitted."""
        return rows, solve(rows, family, penalty, start)

    def refit(self, rows: ModelRows, family: Family | None = None, warm: bool = False) -> Estimate:
        """The same columns and penalty on other rows; if `warm`, starting from this fit."""
        # Where the data separate, a refit would stay at its start, which has seen these rows.
        start = self.coef if warm and not self.separates else None
        return self.of(rows, family or self.family, self.penalty, start)

    def recoded(self, rows: ModelRows, family: Family) -> Estimate:
        """The same fit, under no prior but Jeffreys', in other columns that span the same space."""
        penalty = Penalty.none(rows.p)._replace(jeffreys=self.penalty.jeffreys)
        return self.of(rows, family, penalty)

    def submodel(self, columns: Array, family: Family | None = None) -> tuple[int, float]:
        """The rank and deviance of a fit, at this penalty, to the columns that a mask chooses.

        Under Jeffreys' prior, the deviance rises by the penalised likelihood ratio; and with a
        shape that is learnt anew, by twice the log-likelihood lost.
        """
        if not self.penalty.jeffreys:
            return self._refitted_on(columns, family)
        rank, rise = penalised_rise(self.rows, self._solution, columns)
        return rank, self.deviance + rise

    def _refitted_on(self, columns: Array, family: Family | None) -> tuple[int, float]:
        rows: Source = self.rows
        coef, rank, noise, found = np.zeros(rows.p), 0, self.family, None
        if family is None and (near := self._near_without(~columns)) is not None:
            coef, rank = near, int(columns.sum())
        elif columns.any() or self.effects:
            penalty = self.penalty.among(columns)._replace(jeffreys=False)
            rows, found = self._solve(rows.columns(columns), family or noise, penalty, None)
            coef, rank = found.coef, int((~found.aliasing.aliased).sum() + self.levels_df)
        if found is not None and (own := found.family).learns_shape:
            llf = rows.sum(lambda b: float(own.log_density(b.y, b.eta(coef), b.w).sum()))
            return rank, self.deviance + 2 * (self.totals.llf - llf)
        return rank, rows.sum(lambda b: float(noise.deviance(b.y, b.eta(coef), b.w).sum()))

    def _near_without(self, dropped: Array) -> Array | None:
        """The coefficients without some columns, if this fit's curvature leads to them quickly."""
        family = self.family
        is_plain = family.is_smooth and not (
            family.is_location or family.learns_shape or self.is_map
        )
        is_regular = self.converged and not (self.separates or self.effects or self.aliased.any())
        if not (is_plain and is_regular and self.inverse):
            return None
        return without_columns(self.rows, family, self.coef, self.inverse.matrix, dropped)

    def unprojected(self) -> Estimate:
        """The same coefficients, on the model's own columns in place of their first stages'."""
        solution = replace(self._solution, inverse=None, intercept=None, is_instrumented=False)
        return self.solved(self.rows.paired(None), solution)

    def with_rows(self, rows: ModelRows | None) -> Estimate:
        """The same fit, of rows whose frame has gained columns; with None, of no rows.

        The methods of a fit with no rows are small enough to send to Dask's workers.
        """
        solution = self._solution if rows is None else replace(self._solution, inverse=self.inverse)
        return type(self)(rows, solution, self.nobs, self.shift, self.has_intercept, self.effects)

    # Grouped terms

    @property
    def levels_df(self) -> float:
        """The degrees of freedom that the levels of the grouped terms take."""
        return 0

    @cached_property
    def within_deviance(self) -> float:
        """The deviance of the absorbed factors and offset alone; with none, `null_deviance`."""
        if self.penalty.jeffreys:  # so that its excess is the penalised likelihood ratio
            return self.submodel((np.arange(len(self.coef)) == 0) & self.has_intercept)[1]
        return self.null_deviance

    @cached_property
    def level_orthogonality(self) -> Array:
        """For each grouped term, a row of `orthogonality`, where its gap is largest."""
        return np.empty((0, 3))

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

    def eta(self, block: Block) -> Array:
        """The linear predictor."""
        return block.eta(self.coef)

    def own_predictor(self, block: Block) -> Array:
        """The part of it that lies in the span of the columns, and of any absorbed factors."""
        return block.X.times(self.coef)

    def within(self, columns: Array) -> Array:
        """What any absorbed factors leave of some n × k columns."""
        return columns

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
        pools = self.family.weights_are_copies and not self.pseudo_data
        rows = self.rows.pooled() if pools else self.rows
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

    # Statistics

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

    @cached_property
    def dispersion(self) -> float:
        return float(self.family.dispersion(self.nobs, self.edf))

    @cached_property
    def totals(self) -> residuals.Totals:
        totals = residuals.totals(self.rows, self._solution)
        return totals if self.has_likelihood else totals._replace(llf=np.nan)

    @property
    def llf(self) -> float:
        return self.totals.llf

    @property
    def parameters(self) -> float:
        """What AIC and BIC count."""
        return self.edf + self.family.parameters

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

    @property
    def ssr(self) -> float:
        return self.totals.ssr if self._solution.rss is None else self._solution.rss

    @property
    def deviance(self) -> float:
        return self.ssr if self.family.is_quadratic else self.totals.deviance

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are no more than rounding."""
        # A quantile's deviance is of the residuals' sizes, and not of their squares.
        rounding = _EXACT_FIT**2 if self.family.is_smooth else _EXACT_FIT
        return not self.df_resid or self.deviance <= rounding * self.null_deviance

    @property
    def has_likelihood_ratios(self) -> bool:
        """Whether smaller models can be tested by their deviance."""
        return self.family.has_likelihood_ratios() and not np.isnan(self.deviance)

    @property
    def deviance_scale(self) -> float:
        """What a fall in deviance is divided by, for a χ² or an F test."""
        return self.dispersion if self.family.uses_t else self.family.loss_scale

    @property
    def is_binary(self) -> bool:
        return self.family.takes_two_levels and self.totals.binary_rows == self.nobs

    @property
    def goodness(self) -> Goodness:
        pearson = None if self.is_binary else float(self.totals.powers[1])
        return Goodness(self.nobs, self.df_resid, self.deviance, self.null_deviance, pearson)

    def orthogonality(self) -> residuals.Orthogonality:
        return residuals.orthogonality(self.totals, self._solution, self.shift)

    @property
    def worst_gap(self) -> float:
        """The largest gap in orthogonality, over the columns and the absorbed levels."""
        return float(np.append(self.orthogonality().gap, self.level_orthogonality[:, 2]).max())

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the intercept and offset alone, at the same noise parameters."""
        if not self.family.is_quadratic:
            intercept = (np.arange(len(self.coef)) == 0) & self.has_intercept
            return self._refitted_on(intercept, self.family.fixed())[1]
        hessian, gradient, total = self.rows.paired(None).cross_products
        explained = gradient[0] ** 2 / hessian.diagonal[0] if self.has_intercept else 0.0
        return float(total - explained) if total - explained > _CANCELLED * total else 0.0

    @cached_property
    def log_evidence(self) -> float:
        """The log marginal likelihood under a Gaussian prior, and NaN under any other."""
        return self.laplace_evidence() if self.is_map else np.nan

    def laplace_evidence(self) -> float:
        """Laplace's approximation, exact for Gaussian noise. Flat columns have density 1."""
        if self.has_l1 or self.inverse is None:
            return np.nan
        family = self.family
        coef, kept, llf = self.coef, self.inverse.kept, self.totals.llf
        loss_scale = family.loss_scale
        if family.is_quadratic and family.learnt and loss_scale:
            # The noise variance that maximises the evidence, which is not the likelihood's.
            df = self.nobs - int((kept & self.penalty.free).sum())
            loss_scale = (self.ssr + 2 * self.penalty.value(coef)) / df
            ratio = family.loss_scale / loss_scale
            llf += self.nobs / 2 * (1 - ratio + np.log(ratio))
        if not loss_scale:
            return np.inf
        volume = kept.sum() * np.log(2 * np.pi * loss_scale) - self.inverse.log_determinant
        return float(llf + self.penalty.log_density(coef, loss_scale) + volume / 2)

    @cached_property
    def condition_number(self) -> float:
        if self.active.sum() > _MOST_FACTORISED or self.inverse is None:
            return np.nan
        return condition_number(self.inverse, self.hessian, self.penalty.l2, self.shift)

    @cached_property
    def high_leverage(self) -> list[str]:
        """The labels of the rows so far out in X that a robust loss does not protect from them."""
        if not self.family.is_robust or self.is_map or not self.rows.in_memory:
            return []
        if self.family.resists_leverage:
            return []
        far = far_rows(self.local_rows.each(self.leverage), self.edf / self.nobs)
        masked = () if self.effects else bad_leverage(self.local_rows, self._solution)
        places = [*far, *masked]
        return [str(label) for label in self.rows.index[list(dict.fromkeys(places))]]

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
