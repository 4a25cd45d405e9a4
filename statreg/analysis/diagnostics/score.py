"""Score tests: would further columns improve a fit? They need no refit."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.analysis.projection import information, project
from statreg.fitted import FittedModel
from statreg.inference import wald
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix

# With less than this share of its square left, a column is one that the model already spans.
_SPANNED = 1e-14
# The same, where it is found as a difference of cross-products, which keeps fewer digits.
_SPANNED_BY_DIFFERENCE = 1e-9
# An eigenvalue of the scores' correlation matrix below this adds no degree of freedom.
_DEPENDENT = 1e-10
# Columns are made dense in batches, which bounds their memory and their k×k covariance.
_CELLS_AT_ONCE, _COLUMNS_AT_ONCE = 8_000_000, 200


class ScoreTests:
    """A fit's scores ψ and information weights W. With `robust`, tests use its covariance."""

    def __init__(self, fit: FittedModel, robust: bool = True) -> None:
        self.estimate = estimate = fit.estimate
        self.psi = estimate.rows.each(estimate.scores)
        self.weights = information(estimate)
        self.cov = fit.spec.cov
        self.is_classical = not (robust and self.cov.is_robust)
        own_df = estimate.df_resid if fit.family.uses_t else np.inf
        self.df = own_df if self.is_classical else fit.uncertainty.df
        # For least squares, the score test can be turned into the F test of the larger model.
        self.is_exact = self.is_classical and fit.family.is_quadratic and self.df < np.inf

    def moments(self, columns: Array) -> tuple[Array, Array]:
        """The efficient score Rᵀψ + BᵀPβ for Z = XB + R, and its covariance φ (RᵀWR + BᵀPB)."""
        estimate = self.estimate
        coef, residuals = project(estimate, columns)
        penalised = estimate.penalty.l2[:, None] * coef
        prior = coef.T @ penalised
        covariance = (residuals.T * self.weights) @ residuals + prior
        is_new = covariance.diagonal() > _SPANNED * (self.weights @ columns**2)
        covariance *= estimate.dispersion
        if not self.is_classical:
            covariance = self.cov.of_sums(estimate, Matrix(residuals.T * self.psi))
            covariance += estimate.dispersion * prior
        score = self.psi @ residuals + estimate.coef @ penalised
        return score, covariance * np.outer(is_new, is_new)

    def jointly(self, columns: Array) -> wald.WaldTest:
        """Test a few columns together, on as many degrees of freedom as they add."""
        score, covariance = self.moments(columns)
        scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        values, vectors = np.linalg.eigh(np.nan_to_num(covariance) / np.outer(scale, scale))
        kept = values > _DEPENDENT
        statistic = np.square((score / scale) @ vectors[:, kept]) @ (1 / values[kept])
        count = int(kept.sum())
        return wald.from_chi_squared(self._adjusted(statistic, count), count, self._df(count))

    def one_by_one(self, Z: Matrix) -> tuple[Array, Array]:
        """The t or z statistic of each column, if it alone were added, and its p-value."""
        count, width = Z.shape
        score, variance = np.zeros((2, width))
        by_algebra = self.by_algebra(Z)
        if by_algebra.any():
            score[by_algebra], variance[by_algebra] = self._sparse_moments(Z.columns(by_algebra))
        rest = np.flatnonzero(~by_algebra)
        step = int(np.clip(_CELLS_AT_ONCE // count, 1, _COLUMNS_AT_ONCE))
        for start in range(0, len(rest), step):
            chosen = np.isin(np.arange(width), rest[start : start + step])
            score[chosen], covariance = self.moments(Z.columns(chosen).to_array())
            variance[chosen] = covariance.diagonal()
        squared = score**2 / np.where(variance > 0, variance, np.nan)
        statistic = np.copysign(np.sqrt(self._adjusted(squared, 1)), score)
        return statistic, wald.p_value(statistic, self._df(1))

    def by_algebra(self, Z: Matrix) -> Array:
        """The columns whose test needs no dense vector of their own."""
        if Z.sparse is None or not self.is_classical or self.estimate.has_l1:
            return np.zeros(Z.shape[1], bool)
        return Z.is_sparse

    def _sparse_moments(self, Z: Matrix) -> tuple[Array, Array]:
        """zᵀψ and φ (zᵀWz − zᵀWX (XᵀWX + P)⁻¹ XᵀWz), from sparse cross-products."""
        estimate: Any = self.estimate
        X, weighted = estimate.rows.whole().X, Z.scaled(self.weights).sparse.T.tocsr()
        sparse = None if X.sparse is None else sp.csr_array(weighted @ X.sparse)
        cross = Matrix((weighted @ X.dense.T).T, sparse, X.is_sparse)
        squares = Z.column_squares(self.weights)
        left = squares - estimate.inverse.matrix.quadratic(cross)
        is_new = left > _SPANNED_BY_DIFFERENCE * squares
        return Z.inner(self.psi), estimate.dispersion * np.where(is_new, left, 0.0)

    def _df(self, count: int) -> float:
        df = self.df - count * self.is_exact
        return df if df > 0 else np.nan

    def _adjusted(self, statistic: Any, count: int) -> Any:
        """χ² with the larger model's noise variance in place of this one's."""
        if not self.is_exact:
            return statistic
        return statistic * self._df(count) / np.maximum(self.df - statistic, 1e-15 * self.df)
