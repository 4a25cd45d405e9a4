"""Breusch and Pagan's test of unequal variances, in Koenker's form, which needs no normality."""

from __future__ import annotations

import numpy as np

from statreg.inference.estimate import Estimate
from statreg.inference.wald import WaldTest, from_chi_squared
from statreg.linalg.factored import Factored
from statreg.solvers.rank import reliable_inverse

# Past this many columns, the test on all of them needs ten rows for each.
_MANY = 50
# A variance below this share of the mean square is rounding.
_CANCELLED = 1e-12


def tests_every_column(fitted: Estimate) -> bool:
    """Whether the squared residuals are regressed on all the columns, or on the fitted values."""
    rows = fitted.rows
    # A prior lets the columns come close to the rows in number, where the test means nothing.
    most = min(_MANY, fitted.nobs / 2) if fitted.is_map else _MANY
    few = rows.p <= max(most, fitted.nobs / 10)
    # With instruments, the fitted values are of the first stages, which the noise has no part in.
    return (
        rows.has_intercept and few and not (rows.wide or fitted.is_instrumented or fitted.effects)
    )


def breusch_pagan(fitted: Estimate) -> WaldTest:
    """n R² of the squared residuals, as a χ² statistic."""
    n, sums, (_, squares, _, fourths) = fitted.nobs, fitted.totals.spread, fitted.totals.powers
    assert sums is not None
    total = fourths - squares**2 / n
    if fitted.is_exact or not total > _CANCELLED * fourths:
        return from_chi_squared(np.nan, 0, np.inf)
    inner = sums.inner - squares / n * sums.columns
    if tests_every_column(fitted):
        inverse, rank = _unweighted_inverse(fitted)
        explained, df = inverse.between(inner[None])[0, 0], rank - 1
    else:
        varying = slice(int(fitted.has_intercept), None)
        coef = fitted.coef[varying]
        spread = sums.fitted_squares - (sums.columns[varying] @ coef) ** 2 / n
        df = int(coef.any() and spread > _CANCELLED * sums.fitted_squares)
        explained = (inner[varying] @ coef) ** 2 / spread if df else 0.0
    return from_chi_squared(float(n * explained / total), df, np.inf)


def _unweighted_inverse(fitted: Estimate) -> tuple[Factored, int]:
    """(XᵀX)⁻¹, and its rank."""
    is_plain = fitted.family.is_quadratic and not (fitted.is_map or fitted.rows.is_weighted)
    inverse = fitted.inverse if is_plain else None
    if inverse is None:
        rows = fitted.rows.mapped(lambda block: block._replace(w=1.0))
        inverse = reliable_inverse(rows, rows.cross_products.hessian, np.zeros(rows.p))
    return inverse.matrix, int(inverse.kept.sum())
