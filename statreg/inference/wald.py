"""Critical values, p-values and Wald tests. Infinite degrees of freedom mean the normal law."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from statreg import limits
from statreg.errors import check_number
from statreg.linalg import Array, triangular
from statreg.linalg.factored import Factored

_MOST_FORMED = 300
# A variance below this share of the largest is rounding.
_SINGULAR = 1e-13


def critical_value(alpha: float, df: float) -> float:
    """The half-width of a two-sided interval, in standard errors."""
    check_number("alpha", alpha, 0, 1)
    return float(-special.stdtrit(df, alpha / 2))


def p_value(statistic: Any, df: float) -> Any:
    """Two-sided."""
    return 2 * special.stdtr(df, -np.abs(statistic))


def f_p_value(statistic: float, df_num: float, df_den: float) -> float:
    if np.isinf(df_den):
        return float(special.chdtrc(df_num, statistic * df_num))
    return float(special.fdtrc(df_num, df_den, statistic))


def standard_errors(variances: Array) -> Array:
    return np.sqrt(np.where(variances >= 0, variances, np.nan))


class WaldTest(NamedTuple):
    """A joint test. With `df_den` infinite, `fvalue * df_num` is the χ² statistic."""

    fvalue: float
    pvalue: float
    df_num: int
    df_den: float

    def __repr__(self) -> str:
        if np.isinf(self.df_den):
            statistic = f"χ²({self.df_num}) = {self.fvalue * self.df_num:.5g}"
        else:
            statistic = f"F({self.df_num}, {self.df_den:.6g}) = {self.fvalue:.5g}"
        return f"Wald test: {statistic}, p = {self.pvalue:.4g}"


def wald(differences: Array, covariance: Array, df: float) -> WaldTest:
    """Test that estimates with this covariance are all zero. NaN if the covariance is singular."""
    scale, statistic = standard_errors(covariance.diagonal()), np.nan
    if len(scale) and np.all(scale > 0):
        statistic = _inverse_form(differences / scale, covariance / np.outer(scale, scale))
    return from_chi_squared(statistic, len(differences), df)


def from_chi_squared(statistic: float, count: int, df: float) -> WaldTest:
    fvalue = statistic / count if count else np.nan
    return WaldTest(fvalue, f_p_value(fvalue, count, df), count, df)


def chi_squared(differences: Array, covariance: Factored) -> float:
    """dᵀV⁻¹d, without forming V where that would cost digits or memory. NaN if V is singular."""
    left, right, base = covariance.left, covariance.right, covariance.base
    if not len(differences):
        return 0.0
    if not covariance.scale > 0:
        return np.nan
    if base is not None:
        if len(differences) > _MOST_FORMED and base.count_nonzero() <= len(differences):
            return _by_elimination(differences, covariance)
        if len(differences) > limits.FACTORISED:
            return np.nan
        return wald(differences, covariance.to_array(), np.inf).fvalue * len(differences)
    # V's factors have only the square root of its condition number, so they are reduced first.
    factor = triangular.triangle(right.T)
    if len(differences) > right.shape[1] or not factor.diagonal().all():
        return np.nan
    whitened = triangular.solve(factor, differences, transposed=True)
    if left is right:
        return float(whitened @ whitened) / covariance.scale
    left, right = (triangular.solve(factor, side, transposed=True) for side in (left, right))
    return _inverse_form(whitened, left @ right.T) / covariance.scale


def _inverse_form(vector: Array, matrix: Array) -> float:
    """vᵀM⁻¹v for a well-scaled M, or NaN if M is not positive definite."""
    if not np.isfinite(matrix).all():
        return np.nan
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    if not values[0] > _SINGULAR * values[-1]:
        return np.nan
    return float(np.square(vector @ vectors) @ (1 / values))


def _by_elimination(differences: Array, covariance: Factored) -> float:
    """Woodbury's identity for a diagonal base, of which a few entries may be zero."""
    pivots, rank = covariance.base.diagonal(), covariance.left.shape[1]
    easy = pivots * covariance.scale > _SINGULAR * covariance.diagonal()
    count = int((~easy).sum())
    if count > rank or np.count_nonzero(pivots) < covariance.base.count_nonzero():
        return np.nan
    left, right = covariance.left, covariance.right
    scaled = right[easy].T / pivots[easy]
    system = np.block(
        [
            [np.eye(rank) + scaled @ left[easy], -right[~easy].T],
            [left[~easy], np.zeros((count,) * 2)],
        ]
    )
    try:
        solved = np.linalg.solve(system, np.append(scaled @ differences[easy], differences[~easy]))
    except np.linalg.LinAlgError:
        return np.nan
    among_easy = (differences[easy] - left[easy] @ solved[:rank]) / pivots[easy]
    statistic = float(differences[easy] @ among_easy + differences[~easy] @ solved[rank:])
    return statistic / covariance.scale if statistic >= 0 else np.nan
