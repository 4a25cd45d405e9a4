"""The test that a smooth has no effect."""

from __future__ import annotations

import numpy as np

from statreg.inference.covariance import Uncertainty
from statreg.inference.estimate import Estimate
from statreg.inference.wald import WaldTest, chi_squared, from_chi_squared
from statreg.linalg import Array


def smooth_test(fitted: Estimate, uncertainty: Uncertainty, columns: Array) -> WaldTest:
    """Wood's (2013) Wald test of the fitted values f = Xβ of some columns.

    Directions that the prior has all but removed carry no information, and would only dilute the
    test. So it takes those of f's covariance with the most variance, as many as the term has
    degrees of freedom: the trace of 2F − F², where F maps the unpenalised fit to this one.
    """
    matrix, inverse = uncertainty.matrix, fitted.inverse
    if matrix is None or inverse is None:
        return WaldTest(np.nan, np.nan, 0, uncertainty.df)
    hessian = fitted.hessian.explicit()
    gram = hessian.part(columns, columns)
    if fitted.has_intercept:
        sums = hessian.times(np.eye(1, len(columns))[0])
        gram -= np.outer(sums[columns], sums[columns]) / sums[0]
    sizes = np.sqrt(gram.diagonal().clip(0) + fitted.penalty.l2[columns]) + 1e-150
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    # R, with RᵀR = XᵀWX, so that Rβ has the length of f.
    root = np.zeros((len(values), len(columns)))
    root[:, columns] = (vectors * np.sqrt(values.clip(0))).T * sizes
    directions = np.linalg.eigh(inverse.matrix.between(root))[1][:, ::-1]
    pulled = inverse.matrix.times(root.T)[columns].T * fitted.penalty.l2[columns] ** 0.5
    # F = I − H⁻¹P, so the trace of F − F² is that of H⁻¹P H⁻¹XᵀWX.
    df = fitted.column_edf[columns].sum() + np.square(pulled).sum()
    count = int(np.clip(np.round(df), 1, max((values > 1e-10).sum(), 1)))
    rows = directions[:, :count].T @ root
    covariance = matrix.mapped(lambda side: rows @ side)
    return from_chi_squared(chi_squared(rows @ fitted.coef, covariance), count, uncertainty.df)
