"""Critical values, p-values and Wald tests. Infinite degrees of freedom mean the normal law."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from statreg.errors import check_number
from statreg.linalg import Array, triangular
from statreg.linalg.factored import Factored

# Constraints whose covariance is formed at once, and if there is no other way.
_FEW, _MOST_FORMED = 300, 2_000
# A variance below this share of the largest is rounding.
_SINGULAR = 1e-12


def critical_value(alpha: float, df: Array | float) -> Any:
    """The half-width of a two-sided interval, in standard errors."""
    check_number("alpha", alpha, 0, 1)
    return -special.stdtrit(df, alpha / 2)


def p_value(statistic: Any, df: Array | float) -> Any:
    """Two-sided."""
    return 2 * special.stdtr(df, -np.abs(statistic))


def columns(
    value: Array, se: Array, df: Array | float, alpha: float, tested: Array | bool
) -> Array:
    """The columns of a tidy table: estimate, se, statistic, p (if `tested`), lower and upper."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = value / se
    p, half = np.where(tested, p_value(statistic, df), np.nan), critical_value(alpha, df) * se
    return np.column_stack([value, se, statistic, p, value - half, value + half])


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

    @property
    def name(self) -> str:
        return "Wald"

    def __repr__(self) -> str:
        if np.isinf(self.df_den):
            statistic = f"chi-squared({self.df_num}) = {self.fvalue * self.df_num:.5g}"
        else:
            statistic = f"F({self.df_num}, {self.df_den:.6g}) = {self.fvalue:.5g}"
        return f"{self.name} test: {statistic}, p = {self.pvalue:.4g}"


class LikelihoodRatio(WaldTest):
    """A test in the same form, whose χ² statistic is the fall in deviance."""

    name = "Likelihood-ratio"


def from_chi_squared(statistic: float, count: int, df: float) -> WaldTest:
    fvalue = statistic / count if count else np.nan
    return WaldTest(fvalue, f_p_value(fvalue, count, df), count, df)


def chi_squared(differences: Array, covariance: Factored) -> float:
    """dᵀV⁻¹d, without forming V where that would cost digits or memory. NaN if V is singular."""
    left, base = covariance.left, covariance.base
    if not len(differences):
        return 0.0
    if not covariance.scale > 0:
        return np.nan
    if base is not None:
        count, filled = len(differences), np.count_nonzero(base.diagonal())
        if count > _FEW and base.count_nonzero() == filled > count / 2:
            return _by_elimination(differences, covariance)
        if count > min(_MOST_FORMED, filled + left.shape[1]):
            return np.nan
        return inverse_form(differences, covariance.to_array())
    return float(running_chi_squared(differences, covariance)[-1])


def running_chi_squared(differences: Array, covariance: Factored) -> Array:
    """`chi_squared` of the first difference, the first two, and so on. V must have no base."""
    left, right, found = covariance.left, covariance.right, np.full(len(differences), np.nan)
    # V's factors have only the square root of its condition number, so they are reduced first.
    factor = triangular.triangle(right.T)
    if not covariance.scale > 0 or len(found) > right.shape[1] or not factor.diagonal().all():
        return found
    whitened = triangular.solve(factor, differences, transposed=True)
    if left is not right:
        # For T with TᵀT = RRᵀ, V = TᵀMT; M's Cholesky factor serves as far as its pivots last.
        left, right = (triangular.solve(factor, side, transposed=True) for side in (left, right))
        middle = np.nan_to_num(left @ right.T)
        factor, failed = lapack.dpotrf((middle + middle.T) / 2)
        pivots = factor.diagonal()[: failed - 1 if failed else None] ** 2
        count = np.argmin(np.append(pivots > _SINGULAR * middle.diagonal().max(), False))
        whitened = triangular.solve(factor[:count, :count], whitened[:count], transposed=True)
    found[: len(whitened)] = np.cumsum(whitened**2) / covariance.scale
    return found


def inverse_form(vector: Array, matrix: Array) -> float:
    """vᵀM⁻¹v, or NaN if M is not positive definite."""
    scale = standard_errors(matrix.diagonal())
    if not (np.isfinite(matrix).all() and np.all(scale > 0)):
        return np.nan
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.outer(scale, scale))
    if not values[0] > _SINGULAR * values[-1]:
        return np.nan
    return float(np.square(vector / scale @ vectors) @ (1 / values))


def _by_elimination(differences: Array, covariance: Factored) -> float:
    """dᵀ(D + LRᵀ)⁻¹d for a diagonal D, of which a few entries may be zero.

    With u = Rᵀx, the rows of (D + LRᵀ)x = d that have a pivot give x = D⁻¹(d − Lu). That leaves a
    small system in u and the other rows' x: Woodbury's identity, bordered.
    """
    left, right = covariance.left, covariance.right
    pivots, rank = covariance.base.diagonal(), left.shape[1]
    easy = pivots * covariance.scale > _SINGULAR * covariance.diagonal()
    count = int((~easy).sum())
    if count > rank:
        return np.nan
    scaled = right[easy].T / pivots[easy]
    top = [np.eye(rank) + scaled @ left[easy], -right[~easy].T]
    system = np.block([top, [left[~easy], np.zeros((count, count))]])
    try:
        solved = np.linalg.solve(system, np.append(scaled @ differences[easy], differences[~easy]))
    except np.linalg.LinAlgError:
        return np.nan
    among_easy = (differences[easy] - left[easy] @ solved[:rank]) / pivots[easy]
    statistic = float(differences[easy] @ among_easy + differences[~easy] @ solved[rank:])
    return statistic / covariance.scale if statistic >= 0 else np.nan
