"""Critical values, p-values and Wald tests. Infinite degrees of freedom mean the normal law."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from statreg.errors import check_number
from statreg.linalg import Array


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
    count, scale = len(differences), standard_errors(covariance.diagonal())
    statistic = np.nan
    if count and np.all(scale > 0):
        values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        if values[0] > 1e-14 * values[-1]:
            statistic = float(np.square((differences / scale) @ vectors) @ (1 / values)) / count
    return WaldTest(statistic, f_p_value(statistic, count, df), count, df)
