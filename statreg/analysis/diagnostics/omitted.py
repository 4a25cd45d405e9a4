"""Score tests of columns that are not in the model: would they improve it? They need no refit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from statreg import limits
from statreg.analysis.projection import information, project
from statreg.arguments import rows_in_memory
from statreg.data.frame import Frame
from statreg.design.build import build
from statreg.design.rows import Rows
from statreg.errors import InputError, counted, listing, warn
from statreg.fitted import FittedModel
from statreg.formula.parse import parse
from statreg.inference import wald
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix
from statreg.tuning.evidence.choose_bases import with_smooths

# With less than this share of its square left, a column is one that the model already spans.
_SPANNED = 1e-14
# The same, where it is found as a difference of cross-products, which keeps fewer digits.
_SPANNED_BY_DIFFERENCE = 1e-9
# An eigenvalue of the scores' correlation matrix below this adds no degree of freedom.
_DEPENDENT = 1e-10
# The share of the residuals' squares that rounding leaves, if the new columns explain them all.
_PERFECT = 1e-15
# Columns are made dense in batches, which bounds their memory and their k×k covariance.
_CELLS_AT_ONCE, _COLUMNS_AT_ONCE = 8_000_000, 200
# Stands for the response of the further terms' formula, and marks the rows that the fit used.
_USED = "_residual_"


class ScoreTests:
    """A fit's scores ψ and information weights W. With `robust`, tests use its covariance."""

    def __init__(self, fit: FittedModel, robust: bool = True) -> None:
        self.estimate = estimate = fit.estimate
        self.psi = estimate.local_rows.each(estimate.scores)
        self.weights = information(estimate)
        self.cov, self.dispersion = fit.cov, fit.scale
        self.is_classical = not (robust and self.cov.is_robust)
        own_df = estimate.df_resid if fit.family.uses_t or fit.uncertainty.dispersion else np.inf
        # With the variances held at their estimates, a mixed model's score test is by χ².
        own_df = np.inf if estimate.marginal else own_df
        self.df = own_df if self.is_classical else fit.uncertainty.df
        # For least squares, the score test can be turned into the F test of the larger model.
        self.is_exact = self.is_classical and fit.family.is_quadratic and self.df < np.inf

    def moments(self, columns: Array) -> tuple[Array, Array]:
        """The efficient score Rᵀψ + BᵀPβ for Z = XB + R, and its covariance φ (RᵀWR + BᵀPB)."""
        estimate = self.estimate
        coef, residuals = project(estimate, columns)
        penalised = estimate.penalty.l2[:, None] * coef
        prior = coef.T @ penalised
        covariance = (residuals.T * self.weights) @ estimate.unexplained(residuals) + prior
        is_new = covariance.diagonal() > _SPANNED * (self.weights @ columns**2)
        covariance *= self.dispersion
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
        if Z.sparse is None or not self.is_classical or self.estimate.effects:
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
        return Z.inner(self.psi), self.dispersion * np.where(is_new, left, 0.0)

    def _df(self, count: int) -> float:
        df = self.df - count * self.is_exact
        return df if df > 0 else np.nan

    def _adjusted(self, statistic: Any, count: int) -> Any:
        """χ² with the larger model's noise variance in place of this one's."""
        if not self.is_exact:
            return statistic
        return statistic * self._df(count) / np.maximum(self.df - statistic, _PERFECT * self.df)


def omitted(fit: FittedModel, against: str, scope: Mapping[str, Any]) -> pd.DataFrame:
    """For each column z of further terms: zᵀψ, its size as a cosine, and the score test of z.

    For least squares the statistic is the t that z would have if it alone were added. It is NaN
    for a column that the model already spans, and under an L1 prior.
    """
    if not isinstance(against, str) or not against.strip():
        raise InputError(f"against must be terms such as 'I(x^2) + g', not {against!r}.")
    rows, estimate = rows_in_memory(fit, "orthogonality(against=)"), fit.estimate
    if estimate.is_instrumented:
        raise InputError("against= is not done with instruments. Add the terms, and use sr.anova.")
    further, missing = _further_rows(rows, against.strip().removeprefix("~"), scope)
    design, scores = further.design, ScoreTests(fit)
    own = np.arange(further.p) >= design.has_intercept
    if not own.any():
        raise InputError(f"against={against!r} has no terms. Name some, as in 'I(x^2) + g'.")
    # Each of the fit's rows among the further ones: repeated under frequencies, and −1 if absent.
    places = np.full(len(rows.frame), -1)
    places[further.row_mask.rows] = np.arange(further.n)
    places = places[rows.row_mask.rows]
    Z, present = further.whole().X.columns(own), places >= 0
    if not present.all():
        warn(
            f"{listing(missing)} is missing in {counted(int((~present).sum()), 'row')} of this "
            "fit, which the test treats as typical rows."
        )
    if not np.array_equal(places, np.arange(further.n)):
        Z = Z.rows(np.maximum(places, 0)).scaled(present.astype(float))
    inner = Z.inner(scores.psi)
    size = np.sqrt(Z.column_squares(rows.w) * estimate.totals.score_squares)
    gap = np.divide(np.abs(inner), size, out=np.zeros(len(size)), where=size > 0)
    statistic = p = np.full(len(gap), np.nan)
    if not estimate.has_l1 and estimate.inverse is not None:
        if (width := int((~scores.by_algebra(Z)).sum())) * fit.nobs > 4 * limits.CELLS:
            classical_helps = Z.sparse is not None and fit.cov.is_robust and not estimate.effects
            raise InputError(
                f"testing {width:,} columns on {fit.nobs:,} rows is too large a job. Use fewer"
                + (", or with_cov('classical')." if classical_helps else ".")
            )
        statistic, p = scores.one_by_one(Z)
    inner += design.shift[own] * scores.psi[present].sum()
    columns = {"inner_product": inner, "expected": 0.0, "gap": gap, "statistic": statistic, "p": p}
    return pd.DataFrame(columns, pd.Index(design.names)[own])


def _further_rows(rows: Rows, against: str, scope: Mapping[str, Any]) -> tuple[Rows, list[str]]:
    """The terms' columns in the fit's rows, and the names of what is missing in some."""
    formula, frame = f"{_USED} ~ {against}", rows.frame
    names = [name for name in frame.names if name not in rows.design.response.columns]
    parsed = parse(formula, (_USED, *names))
    used = np.zeros(len(frame))
    used[rows.row_mask.rows] = 1.0
    frame.select([name for name in parsed.columns if name != _USED])
    # The columns that are not read are there to be suggested for a misspelt name.
    columns = {name: frame.series(name).array if name in parsed.columns else used for name in names}
    data = Frame(pd.DataFrame({**columns, _USED: used}, frame.index, copy=False))
    further, row_counts = build(formula, data, scope, lambda *_: None, weights=_USED)
    assert isinstance(further, Rows)
    # An rbf has no prior here, so it stands for the textbook's widest bumps.
    return with_smooths(further.with_learnt_shift(), [])[0], [*row_counts.missing]
