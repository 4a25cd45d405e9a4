"""The linear mixed model's deviance, by REML or maximum likelihood, from cross-products.

β and the noise variance φ are profiled out. With Q the penalised sum of squares, as in `reml.py`,

    deviance = Q/φ + df log 2πφ + log |V| + log |XᵀV⁻¹X + P| − log |P|,

where maximum likelihood has the first three terms alone, and df = n.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from statreg.families import Family
from statreg.linalg import EPSILON, Array, triangular
from statreg.linalg.blocks import total
from statreg.linalg.levels.multilevel import Multilevel
from statreg.tuning.mixed.pooled import Pooled
from statreg.tuning.mixed.search import Point
from statreg.tuning.mixed.variances import Variances
from statreg.tuning.reml import Dispersion

# Residuals below this share of the response are rounding.
_ROUNDING = 1e-14
# The search goes no further than this share of the pooled fit's squares.
_LEAST_SQUARES = 1e-16
NO_NOISE_LEFT = "the terms and the groups fit the response exactly, which leaves no noise"


class LinearModel:
    """The sums that do not depend on Σ. The response is the pooled fit's residual."""

    def __init__(self, pooled: Pooled, reml: bool) -> None:
        self.pooled, self.structure, self.reml = pooled, pooled.structure, reml
        block, solution, family = pooled.block, pooled.solution, pooled.solution.family
        residual = block.y - pooled.eta
        # ZᵀW [X, r], and the penalised rᵀWr.
        self.right = np.column_stack(
            [pooled.cross, self.structure.sparsity.inner(block.w * residual)]
        )
        self.total = float(block.w * residual @ residual) + 2 * solution.penalty.value(
            solution.coef
        )
        if family.learnt and self.total <= _ROUNDING**2 * float(block.w * block.y @ block.y):
            raise FloatingPointError(NO_NOISE_LEFT)
        self.bounds = Dispersion() if family.learnt else Dispersion(*[family.variance] * 2)
        self.df, self.constant = len(residual), -total(np.log(block.w), len(residual))
        if reml:
            l2 = solution.penalty.l2[pooled.inverse.kept]
            self.df -= int((l2 == 0).sum())
            self.constant += pooled.inverse.log_determinant - float(np.log(l2[l2 > 0]).sum())

    def start(self, variances: Variances | None = None) -> LinearPoint:
        if variances is None:
            size = float(self.bounds.best(self.total, self.df)) ** 0.5
            variances = self.pooled.by_moments(self.right[:, -1] / size, is_shared=True)
        return LinearPoint(self, variances)


class LinearPoint(Point):
    def __init__(self, model: LinearModel, variances: Variances) -> None:
        self.model, self.variances, self.others = model, variances, np.zeros(0)
        self.pooled = pooled = model.pooled
        self.weights, self.cross = pooled.weights, pooled.raw_cross
        self.factor = Multilevel(pooled.gram, model.structure.spread(variances.root))
        self._solved = self.factor.solve(model.right)
        sums = self._sums()
        factor = triangular.cholesky(sums[:-1, :-1])
        if factor is None:
            raise FloatingPointError("the random effects leave nothing of some column")
        # A root of (XᵀV⁻¹X + P)⁻¹, and the coefficients' step from the pooled fit.
        self.root = triangular.inverse(factor)
        explained = sums[-1, :-1] @ self.root
        self.step = self.root @ explained
        self.squares = float(sums[-1, -1] - explained @ explained)
        if not (model.bounds.low or self.squares > _LEAST_SQUARES * model.total):
            raise FloatingPointError(NO_NOISE_LEFT)
        log_ratio = self.factor.log_determinant + model.constant
        if model.reml:
            log_ratio += 2 * float(np.log(factor.diagonal()).sum())
        self.dispersion = float(model.bounds.best(self.squares, model.df))
        self.deviance = -2 * float(model.bounds.log_evidence(self.squares, log_ratio, model.df))
        # A pass over the rows cancels the residuals, and not their squares.
        shrunk = model.total / model.df / self.dispersion
        cancelled = shrunk**0.5 if self.factor.cancels else shrunk
        self.gradient_rounding = 100 * EPSILON * model.df * cancelled
        self.rounding = 100 * EPSILON * abs(self.deviance) + self.gradient_rounding

    def _sums(self) -> Array:
        """[X, r]ᵀV⁻¹[X, r] and the prior's part, for γ. With no random effects it is diagonal."""
        model, pooled = self.model, self.pooled
        if not self.factor.cancels:
            whole = np.append(np.ones(pooled.root.shape[1]), model.total)
            return np.diag(whole) - model.right.T @ self._solved
        columns = np.column_stack([pooled.block.X.times(pooled.root), pooled.block.y - pooled.eta])
        coef = np.column_stack([pooled.root, -pooled.solution.coef])
        return self.factor.by_rows(columns) + (coef.T * pooled.solution.penalty.l2) @ coef

    def at(self, variances: Variances, others: Array) -> LinearPoint:
        return LinearPoint(self.model, variances)

    @cached_property
    def effects(self) -> Array:
        return self._solved @ np.append(-self.step, 1.0)

    @property
    def family(self) -> Family:
        family = self.pooled.solution.family
        return family.with_values(sigma=self.dispersion**0.5) if family.learnt else family

    @cached_property
    def _scores(self) -> tuple[Array, Array]:
        """ZᵀV⁻¹X `root`, and ZᵀV⁻¹ times the residual."""
        both = self.factor.pulls(self.model.right, self._solved)
        return both[:, :-1] @ self.root, both @ np.append(-self.step, 1.0)

    @cached_property
    def gradient(self) -> tuple[Array, Array]:
        structure, (columns, scores) = self.model.structure, self._scores
        # The quadratic form's part, and under REML that of log |XᵀV⁻¹X|.
        both = scores / self.dispersion**0.5
        both = np.column_stack([columns, both]) if self.model.reml else both
        matrix = structure.joined(self.factor.selected.gradients) - structure.outer(both, both)
        return matrix, self.others

    def information(self) -> Array:
        (columns, scores), model = self._scores, self.model
        directions = model.structure.directions(scores)
        fixed = columns.T @ directions
        information = self.factor.marginal(directions) - fixed.T @ fixed
        if not model.bounds.low:
            # φ moves with Σ.
            by_dispersion = scores @ directions
            information -= np.outer(by_dispersion, by_dispersion) / self.squares
        return information / self.dispersion
