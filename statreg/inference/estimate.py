"""A solution with its rows. Each statistic is computed when it is first asked for."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np

from statreg.errors import InputError
from statreg.families.base import Family, Goodness
from statreg.inference import residuals
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import Factored
from statreg.priors import Penalty
from statreg.solvers import Solution, solve
from statreg.solvers.hessian import cross_products
from statreg.solvers.inverse import Inverse, can_invert
from statreg.solvers.quadratic import conjugate_gradients
from statreg.solvers.rank import reliable_inverse

_TRACE_PROBES = 8
_MOST_FOR_CONDITION = 1500


class Estimate:
    """The statistics that do not depend on the choice of covariance. `rows` is None once saved."""

    def __init__(
        self, rows: Source | None, solution: Solution, nobs: int, shift: Array, has_intercept: bool
    ):
        self._rows, self.solution, self.nobs = rows, solution, nobs
        self.shift, self.has_intercept = shift, has_intercept
        self.family: Family = solution.family
        self.penalty: Penalty = solution.penalty
        self.aliased: Array = solution.span.aliased
        self.has_l1 = bool(self.penalty.l1.any())
        self.is_map = self.has_l1 or bool(self.penalty.l2.any())

    @property
    def has_rows(self) -> bool:
        return self._rows is not None

    @property
    def rows(self) -> Any:
        if self._rows is None:
            raise InputError(
                "this needs the training rows, which a saved fit does not hold. Fit it again."
            )
        return self._rows

    def raw(self, coef: Array) -> Array:
        """Coefficients, or rows of them, for the columns as the user defined them."""
        raw = coef.copy()
        raw[..., 0] -= coef @ self.shift
        return raw

    @cached_property
    def params(self) -> Array:
        params = self.raw(self.solution.coef)
        if self.solution.intercept is not None:
            params[0] = self.solution.intercept[0]
        params[self.aliased] = np.nan
        return params

    @property
    def active(self) -> Array:
        """The columns that were estimated: neither aliased nor set to zero by an L1 prior."""
        return ~(self.aliased | self.zeroed) if self.has_l1 else ~self.aliased

    @property
    def zeroed(self) -> Array:
        """The columns that an L1 prior has set to zero."""
        return (self.solution.coef == 0) & (self.penalty.l1 > 0)

    @property
    def interpolates(self) -> bool:
        """Whether a ridge lets a quantile pass through so many rows that the noise is unknown."""
        return (
            self.is_map
            and not self.has_l1
            and 2 * self.family.exact_rows > max(self.nobs, 2)
            and self.active.sum() >= self.family.exact_rows
        )

    def information(self, block: Block) -> PerRow:
        return self.family.information(block.y, block.eta(self.solution.coef), block.w)

    @cached_property
    def informed(self) -> Source:
        """The rows, weighted by their information."""
        if self.family.is_quadratic:
            return self.rows
        return self.rows.mapped(partial(_informed, self.family, self.solution.coef))

    @cached_property
    def inverse(self) -> Inverse | None:
        """(XᵀWX + P)⁻¹ on the active columns; None if too large, or if W is unknown."""
        if self.solution.inverse is not None:
            return self.solution.inverse
        if self.interpolates:
            return None
        rows, l2, active = self.informed, self.penalty.l2, self.active
        absorbed = None if rows.absorbed is None else rows.absorbed[active]
        if rows.wide and not can_invert(rows.n, l2[active], absorbed):
            return None
        return reliable_inverse(rows, cross_products(rows).hessian, l2, active)

    def leverage(self, block: Block) -> Array:
        """The diagonal of the hat matrix for a block's rows."""
        if self.inverse is None:
            raise InputError("the fit has too many rows and columns for leverages to be computed.")
        return self.inverse.matrix.quadratic(block.X) * self.information(block)

    @cached_property
    def column_edf(self) -> Array:
        """Each column's share of the trace of the hat matrix."""
        l2, active = self.penalty.l2, self.active
        if not l2.any():
            # A lasso may keep two copies of one column, which count as one.
            ranked = self.has_l1 and active.sum() <= _MOST_FOR_CONDITION and self.inverse
            return (ranked.kept if ranked else active).astype(float)
        if self.interpolates:
            return active * (self.family.exact_rows / active.sum())
        if self.inverse is not None:
            return np.where(self.inverse.kept, 1 - l2 * self.inverse.matrix.diagonal(), 0.0)
        # Hutchinson's estimate of the diagonal of P^½ (XᵀWX + P)⁻¹ P^½, from random signs.
        hessian, root = cross_products(self.informed).hessian.among(active), np.sqrt(l2[active])
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (_TRACE_PROBES, len(root))) * root
        solved = [conjugate_gradients(hessian, root**2, probe, 1e-2)[0] for probe in probes]
        edf = np.zeros(len(l2))
        edf[active] = 1 - (probes * solved).mean(axis=0)
        return edf

    @cached_property
    def edf(self) -> float:
        return float(self.column_edf.sum())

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
        informing = self.nobs - int((self.penalty.free & self.active).sum())
        return max(self.df_resid, informing / 2)

    @cached_property
    def dispersion(self) -> float:
        return float(self.family.dispersion(self.nobs, self.edf))

    @cached_property
    def totals(self) -> residuals.Totals:
        return residuals.totals(self.rows, self.solution)

    @property
    def ssr(self) -> float:
        return self.totals.ssr if self.solution.rss is None else self.solution.rss

    @property
    def deviance(self) -> float:
        return self.ssr if self.family.is_quadratic else self.totals.deviance

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are no more than rounding."""
        # A quantile's deviance is of the residuals' sizes, and not of their squares.
        rounding = 1e-24 if self.family.is_smooth else 1e-12
        return not self.df_resid or self.deviance <= rounding * self.null_deviance

    @property
    def has_likelihood_ratios(self) -> bool:
        """Whether smaller models can be tested by their deviance, with no new noise to learn."""
        family = self.family
        return not (family.is_robust or family.learnt or np.isnan(self.deviance))

    @property
    def is_binary(self) -> bool:
        return self.family.takes_two_levels and self.totals.binary_rows == self.nobs

    @property
    def goodness(self) -> Goodness:
        pearson = None if self.is_binary else float(self.totals.powers[1])
        return Goodness(self.nobs, self.df_resid, self.deviance, self.null_deviance, pearson)

    @property
    def worst_gap(self) -> float:
        return float(residuals.orthogonality(self.totals, self.solution, self.shift)[2].max())

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the intercept and offset alone, at the same noise parameters."""
        rows, family = self.rows, self.family
        if family.is_quadratic:
            hessian, gradient, total = cross_products(rows)
            explained = gradient[0] ** 2 / hessian.diagonal[0] if self.has_intercept else 0.0
            return float(total - explained) if total - explained > 1e-14 * total else 0.0
        rows, coef = rows.columns(np.arange(rows.p) == 0), np.zeros(1)
        if self.has_intercept:
            coef = solve(rows, family.with_values(learnt=()), Penalty.none(1)).coef
        return rows.sum(lambda b: float(family.deviance(b.y, b.eta(coef), b.w).sum()))

    @cached_property
    def log_evidence(self) -> float:
        """Laplace's approximation, exact for Gaussian noise. Flat columns have density 1."""
        if self.has_l1 or not self.is_map or self.inverse is None:
            return np.nan
        family: Any = self.family
        coef, kept, llf = self.solution.coef, self.inverse.kept, self.totals.llf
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
        """Of the active columns with the prior's rows, each scaled to length 1 (Belsley's)."""
        if self.active.sum() > _MOST_FOR_CONDITION or self.inverse is None:
            return np.nan
        inverse = self.inverse
        kept, matrix = inverse.kept, inverse.matrix.unshifted(self.shift)
        hessian = cross_products(self.informed).hessian
        sums = hessian.times(np.eye(1, len(kept))[0])
        squared = (
            hessian.diagonal + self.penalty.l2 + self.shift * (2 * sums + self.shift * sums[0])
        )
        lengths = np.sqrt(squared[kept])
        if matrix.base is None:
            values = np.linalg.svd(matrix.left[kept] * lengths[:, None], compute_uv=False)
        else:
            dense = matrix.to_array()[kept][:, kept] * np.outer(lengths, lengths)
            values = np.sqrt(np.abs(np.linalg.eigvalsh(dense)))
        return float(values.max() / values.min()) if len(values) and values.min() else np.nan

    @cached_property
    def high_leverage(self) -> list[str]:
        """The labels of the rows so far out in X that a robust loss does not protect from them."""
        if not self.family.is_robust or self.is_map or not self.rows.in_memory:
            return []
        typical = self.edf / self.nobs
        leverage = self.rows.each(self.leverage)
        far = np.flatnonzero(leverage > min(max(2 * typical, 0.2), 15 * typical))
        return [str(label) for label in self.rows.index[far[np.argsort(-leverage[far])]]]

    def widened(self, covariance: Factored) -> Factored:
        """A covariance, plus what the uncertainty of a smooth's learnt prior adds to it."""
        forces = self.solution.sensitivity
        if forces is None or self.inverse is None or not covariance.scale > 0:
            return covariance
        moves = self.inverse.matrix.times(forces) / covariance.scale**0.5
        return covariance.mapped(lambda side: np.hstack([side, moves]), covariance.base)

    def scaled_inverse(self) -> Factored | None:
        if self.inverse is None:
            return None
        return self.widened(self.inverse.matrix.scaled(self.dispersion))


def _informed(family: Family, coef: Array, block: Block) -> Block:
    w = family.information(block.y, block.eta(coef), block.w)
    return block._replace(w=np.broadcast_to(w, len(block.y)))
