"""Score tests: would further columns improve a fit? They need no refit."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg.analysis.projection import project
from statreg.analysis.row_values import information
from statreg.inference import wald
from statreg.inference.residuals import scores
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix
from statreg.result import Fit

# With less than this share of its square left, a column is one that the model already spans.
_SPANNED = 1e-14
_CELLS_AT_ONCE = 8_000_000


class Scores:
    """A fit's scores ψ and information weights W. With `robust`, tests use its covariance."""

    def __init__(self, fit: Fit, robust: bool = True) -> None:
        self.estimate = estimate = fit.estimate
        self.psi = estimate.rows.each(lambda block: scores(estimate.solution, block))
        self.weights = information(estimate)
        self.cov = fit.spec.cov
        self.is_classical = not (robust and self.cov.is_robust)
        own_df = estimate.df_resid if fit.family.uses_t else np.inf
        self.df = own_df if self.is_classical else fit.uncertainty.df
        # For least squares, the score test can be turned into the F test of the larger model.
        self.is_exact = self.is_classical and fit.family.is_quadratic and self.df < np.inf

    def moments(self, columns: Array) -> tuple[Array, Array]:
        """Zᵀψ and its covariance, for the part of Z that the model does not span."""
        estimate = self.estimate
        coef, left = project(estimate, columns)
        pulls = estimate.penalty.l2[:, None] * coef
        prior = coef.T @ pulls
        spread = (left.T * self.weights) @ left + prior
        is_new = spread.diagonal() > _SPANNED * (self.weights @ columns**2)
        spread *= estimate.dispersion
        if not self.is_classical:
            spread = self.cov.of_sums(estimate, Matrix(left.T * self.psi))
            spread += estimate.dispersion * prior
        score = self.psi @ left + estimate.solution.coef @ pulls
        return score, spread * np.outer(is_new, is_new)

    def jointly(self, columns: Array) -> wald.WaldTest:
        """Test a few columns together, on as many degrees of freedom as they add."""
        score, spread = self.moments(columns)
        scale = np.sqrt(np.where(spread.diagonal() > 0, spread.diagonal(), 1.0))
        values, vectors = np.linalg.eigh(np.nan_to_num(spread) / np.outer(scale, scale))
        kept = values > 1e-10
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
        rest, step = np.flatnonzero(~by_algebra), int(np.clip(_CELLS_AT_ONCE // count, 1, 200))
        for start in range(0, len(rest), step):
            chosen = np.isin(np.arange(width), rest[start : start + step])
            score[chosen], spread = self.moments(Z.columns(chosen).to_array())
            variance[chosen] = spread.diagonal()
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
        return Z.inner(self.psi), estimate.dispersion * np.where(left > 1e-9 * squares, left, 0.0)

    def _df(self, count: int) -> float:
        df = self.df - count * self.is_exact
        return df if df > 0 else np.nan

    def _adjusted(self, statistic: Any, count: int) -> Any:
        """χ² with the larger model's noise variance in place of this one's."""
        if not self.is_exact:
            return statistic
        return statistic * self._df(count) / np.maximum(self.df - statistic, 1e-15 * self.df)
