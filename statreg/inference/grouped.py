"""Estimates beside grouped terms: absorbed under a flat prior, or random under a Gaussian one.

In both, the rows' blocks hold the effects in their offset, so scores and predictions need nothing
more. What differs is how smaller models are refitted, and where the information comes from.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from statreg.design.layout import Design
from statreg.design.source import ModelRows
from statreg.errors import InputError
from statreg.families import Family
from statreg.inference import residuals
from statreg.inference.estimate import Estimate
from statreg.inference.extra_noise import with_more_noise
from statreg.inference.mixed import OfVariances
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import Factored
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.hessian import Hessian
from statreg.linalg.levels.dummies import Dummies
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.random_effects import RandomEffects
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty
from statreg.solvers import Solution
from statreg.solvers.absorbed import deviance_of_a_constant, solve_absorbed
from statreg.solvers.marginal import Marginal

# With less than this share of its squares left, the absorbed factors span the response.
_SPANNED = 1e-26


class GroupedEstimate(Estimate):
    effects: LevelEffects

    @property
    def levels_df(self) -> float:
        return self.effects.df

    @cached_property
    def level_orthogonality(self) -> Array:
        return residuals.worst_levels(self.rows, self._solution, self.totals)

    def unscaled_variances(self, block: Block) -> Array:
        net = block._replace(X=self.effects.net(block.X, block.groups))
        return super().unscaled_variances(net) + self.effects.variances(block.groups)

    def undetermined(self, X: Matrix, groups: tuple[GroupedColumns, ...] = ()) -> Array:
        blank = super().undetermined(X)
        return blank | self.effects.undetermined(groups) if groups else blank


class AbsorbedEstimate(GroupedEstimate):
    """The fit of the columns with the factors partialled out (Frisch, Waugh and Lovell)."""

    absorbs = True

    @staticmethod
    def _solve(
        rows: Source, family: Family, penalty: Penalty, start: Array | None
    ) -> tuple[Source, Solution]:
        return solve_absorbed(rows, family, penalty)

    @property
    def dummies(self) -> Dummies:
        """The factors of the rows in memory, under the weights W."""
        w = self.local_rows.each(
            lambda block: np.broadcast_to(self.information(block), len(block.y))
        )
        return Dummies(self.rows.groups, w)

    def own_predictor(self, block: Block) -> Array:
        return super().own_predictor(block) + self.effects.predictor(block.groups)

    def within(self, columns: Array) -> Array:
        return columns - self.dummies.fitted(columns)

    @property
    def _free_df(self) -> float:
        return super()._free_df + self.levels_df

    @cached_property
    def within_deviance(self) -> float:
        if self.family.is_quadratic:
            within = float(self.rows.paired(None).cross_products.total)
            is_rounding = within <= _SPANNED * self.rows.sum(lambda b: np.sum(b.w * b.y**2))
            return 0.0 if is_rounding else within
        return self.submodel(np.zeros(len(self.coef), bool), self.family.fixed())[1]

    @cached_property
    def null_deviance(self) -> float:
        return deviance_of_a_constant(self.rows.paired(None), self.family.fixed())

    def laplace_evidence(self) -> float:
        return np.nan


class MixedEstimate(GroupedEstimate):
    """The population's coefficients, with the random effects integrated out."""

    effects: RandomEffects
    marginal: Marginal
    # The marginal likelihood has its own comparisons, and its covariance allows for the shapes.
    minimises_deviance = has_likelihood_ratios = False
    _shape_sensitivity = None

    @staticmethod
    def _solve(
        rows: Source, family: Family, penalty: Penalty, start: Array | None
    ) -> tuple[Source, Solution]:
        raise InputError("this is not available for a fit with random effects.")

    def recoded(self, rows: ModelRows, family: Family) -> Estimate:
        return self.solved(*self.marginal.recoded(rows))

    def unexplained(self, columns: Array) -> Array:
        return columns - self.marginal.explained(columns)

    @property
    def random_effects(self) -> RandomEffects:
        return self.effects

    def effects_dispersion(self, noise: float) -> float:
        # Σ was estimated over the model's own φ, however much more the rows vary.
        return self.dispersion

    @property
    def hessian(self) -> Hessian:
        """XᵀV⁻¹X."""
        return self.marginal.hessian()

    @cached_property
    def dispersion(self) -> float:
        # Its estimate has allowed for the effects already.
        return float(self.family.loss_scale)

    @property
    def llf(self) -> float:
        return self.marginal.llf

    @property
    def parameters(self) -> float:
        return self.column_edf.sum() + self.marginal.parameters + self.family.parameters

    @cached_property
    def null_deviance(self) -> float:
        plain = replace(self._solution, marginal=None)
        return Estimate.solved(self.rows.with_effects(None), plain).null_deviance

    @cached_property
    def within_deviance(self) -> float:
        return self.null_deviance

    @cached_property
    def log_evidence(self) -> float:
        return self.laplace_evidence()

    def laplace_evidence(self) -> float:
        return self.marginal.log_evidence

    def scaled_inverse(self) -> Factored | None:
        return None if self.inverse is None else self.widened(self.marginal.covariance())

    def satterthwaite(self) -> OfVariances | None:
        variation = self.marginal.variation()
        return None if variation is None else OfVariances(*variation)

    def overdispersed(self, covariance: Factored, dispersion: float) -> Factored:
        return with_more_noise(covariance, self, dispersion)

    def family_for_prediction(self) -> Family:
        return self.family.for_prediction(self.nobs, 0)


def estimate_class(design: Design) -> type[Estimate]:
    if design.random:
        return MixedEstimate
    return AbsorbedEstimate if design.absorbed_terms else Estimate
