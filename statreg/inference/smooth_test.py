"""The test of a smooth term, as mgcv has it."""

from __future__ import annotations

import numpy as np

from statreg.inference.covariance import Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.wald import WaldTest, chi_squared
from statreg.linalg import TINY, Array
from statreg.solvers.inverse import Inverse

# Among columns of length 1, a smaller eigenvalue than this is rounding.
_ZERO_EIGENVALUE = 1e-10
# With fewer df than this, other terms span the whole curve and leave nothing to test.
_LEAST_DF = 1e-8
# A curve whose root mean square on a link's scale is past this all but separates the data.
_EXTREME_ETA = 5.0


def smooth_test(
    fitted: Estimate, uncertainty: Uncertainty, columns: Array, design_effect: float
) -> WaldTest:
    """Wood's (2013) Wald test of the fitted values f = Xβ of some columns.

    Directions that the prior has all but removed carry no information, and would only dilute the
    test. So it takes those of f's covariance with the most variance, as many as the term has
    degrees of freedom: the trace of 2F − F², where F maps the unpenalised fit to this one.

    A curve takes up much of any dependent noise, which a sandwich then cannot see in the residuals.
    So the variance is at least the classical one times the curve's `design_effect`.
    """
    matrix, inverse = uncertainty.matrix, fitted.inverse
    if matrix is None or inverse is None:
        return WaldTest(np.nan, np.nan, 0, uncertainty.df)
    if (df := _test_df(inverse, fitted.penalty.l2, columns)) < _LEAST_DF:
        return WaldTest(np.nan, np.nan, 0, uncertainty.df)
    root, rank = _root_of_fitted_values(fitted, columns)
    directions = np.linalg.eigh(inverse.matrix.between(root))[1][:, ::-1]
    count = int(np.clip(np.round(df), 1, max(rank, 1)))
    rows = _affordable(directions[:, :count].T @ root, uncertainty)
    choices, tested = [matrix], rows @ fitted.coef
    if design_effect > 1:
        choices.append(fitted.widened(inverse.matrix.scaled(fitted.dispersion * design_effect)))
    statistic = min(chi_squared(tested, V.mapped(lambda side: rows @ side)) for V in choices)
    squares = np.square(fitted.coef[columns]) @ fitted.totals.column_squares[columns]
    is_extreme = squares > _EXTREME_ETA**2 * fitted.totals.weight
    if fitted.family.can_separate and is_extreme and fitted.minimises_deviance:
        # Near separation Wald's statistic falls towards zero, and the likelihood ratio does not.
        fall = fitted.submodel(~columns)[1] - fitted.deviance
        statistic = max(statistic, fall / (fitted.dispersion * design_effect))
    return uncertainty.f_test(statistic, len(rows), lambda side: rows @ side)


def _root_of_fitted_values(fitted: Estimate, columns: Array) -> tuple[Array, int]:
    """R, for which Rβ has the length of the columns' centred fitted values; and its rank."""
    hessian = fitted.hessian.explicit()
    gram = hessian.part(columns, columns)
    if fitted.has_intercept:
        sums = hessian.times(np.eye(1, len(columns))[0])
        gram -= np.outer(sums[columns], sums[columns]) / sums[0]
    sizes = np.sqrt(gram.diagonal().clip(0) + fitted.penalty.l2[columns]) + TINY**0.5
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    root = np.zeros((len(values), len(columns)))
    root[:, columns] = (vectors * np.sqrt(values.clip(0))).T * sizes
    return root, int((values > _ZERO_EIGENVALUE).sum())


def _test_df(inverse: Inverse, l2: Array, columns: Array) -> float:
    """The columns' part of the trace of 2F − F², which is I − (BP)² for B = (XᵀWX + P)⁻¹."""
    own = np.flatnonzero(columns & inverse.kept)
    B = inverse.matrix.times(1.0 * (np.arange(len(l2))[:, None] == own))
    return float(len(own) - l2 @ np.square(B) @ l2[own])


def _affordable(rows: Array, uncertainty: Uncertainty) -> Array:
    """The leading constraints: no more than half the df of a noisy covariance, as of few clusters.

    Hotelling's test of more than that loses nearly all its power.
    """
    while len(rows) > 1 and uncertainty.satterthwaite is not None:
        law = uncertainty.satterthwaite.of_all(rows @ uncertainty.satterthwaite.basis)
        if law.df > len(rows):
            break
        rows = rows[: 3 * len(rows) // 4]
    return rows
