"""A fit as the layers above the solvers see it. Each statistic is computed when first used."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from statreg.design.source import ModelRows
from statreg.families import Binomial
from statreg.families.base import Family, Goodness
from statreg.inference import residuals
from statreg.inference.bad_leverage import bad_leverage, far_rows
from statreg.inference.optimum import Optimum
from statreg.inference.two_stage import solve_two_stage
from statreg.linalg import Array
from statreg.linalg.blocks import Source
from statreg.priors import Penalty
from statreg.solvers import Solution, solve
from statreg.solvers.submodels import penalised_rise, without_columns

# Residuals below this share of the response's spread are rounding.
_EXACT_FIT = 1e-12
# A difference of two sums of squares below this share of them is rounding.
_CANCELLED = 1e-14


class Estimate(Optimum):
    """An optimum with its likelihood and deviance, and the refits that it is compared with.

    Nothing here depends on the choice of covariance. `grouped.py` has the subclasses for absorbed
    and random terms.
    """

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

    # Likelihood

    @property
    def llf(self) -> float:
        return self.totals.llf

    @property
    def parameters(self) -> float:
        """What AIC and BIC count."""
        return self.edf + self.family.parameters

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

    # Deviance

    @property
    def ssr(self) -> float:
        return self.totals.ssr if self._solution.rss is None else self._solution.rss

    @property
    def deviance(self) -> float:
        return self.ssr if self.family.is_quadratic else self.totals.deviance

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
    def within_deviance(self) -> float:
        """The deviance of the absorbed factors and offset alone; with none, `null_deviance`."""
        if self.penalty.jeffreys:  # so that its excess is the penalised likelihood ratio
            return self.submodel((np.arange(len(self.coef)) == 0) & self.has_intercept)[1]
        return self.null_deviance

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are no more than rounding."""
        # A quantile's deviance is of the residuals' sizes, and not of their squares.
        rounding = _EXACT_FIT**2 if self.family.is_smooth else _EXACT_FIT
        return not self.df_resid or self.deviance <= rounding * self.null_deviance

    @property
    def minimises_deviance(self) -> bool:
        """Whether the deviance is what was minimised, so that a smaller model's is comparable."""
        return not self.is_instrumented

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
        return isinstance(self.family, Binomial) and self.totals.binary_rows == self.nobs

    @property
    def goodness(self) -> Goodness:
        pearson = None if self.is_binary else float(self.totals.powers[1])
        return Goodness(self.nobs, self.df_resid, self.deviance, self.null_deviance, pearson)

    # Checks of the optimum

    def orthogonality(self) -> residuals.Orthogonality:
        return residuals.orthogonality(self.totals, self._solution, self.shift)

    @cached_property
    def level_orthogonality(self) -> Array:
        """For each grouped term, a row of `orthogonality`, where its gap is largest."""
        return np.empty((0, 3))

    @property
    def worst_gap(self) -> float:
        """The largest gap in orthogonality, over the columns and the absorbed levels."""
        return float(np.append(self.orthogonality().gap, self.level_orthogonality[:, 2]).max())

    @cached_property
    def high_leverage(self) -> list[str]:
        """The labels of the rows so far out in X that a robust loss does not protect from them."""
        if not self.family.is_robust or self.is_map or not self.rows.in_memory:
            return []
        if self.family.breakdown_point:
            return []
        far = far_rows(self.local_rows.each(self.leverage), self.edf / self.nobs)
        masked = () if self.effects else bad_leverage(self.local_rows, self._solution)
        places = [*far, *masked]
        return [str(label) for label in self.rows.index[list(dict.fromkeys(places))]]
