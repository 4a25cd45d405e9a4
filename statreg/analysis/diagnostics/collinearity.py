"""How far the columns overlap, and what that does to their coefficients."""

from __future__ import annotations

import numpy as np
import pandas as pd

from statreg.fitted import FittedModel
from statreg.inference.estimate import Estimate
from statreg.linalg import Array

# A determinant costs the cube of its size, so a term with more columns gets no GVIF.
_MOST_IN_DETERMINANT = 2_000
# A column with less than this share of its square left after centring is constant.
_CONSTANT = 1e-14


def collinearity(fit: FittedModel) -> pd.DataFrame:
    """For each column but the intercept: its slope with and without the others, and its VIF.

    `marginal_slope` is cov(f, y)/var(f). `gvif` is Fox and Monette's VIF for the column's whole
    term, which no choice of coding changes, and `se_inflation` is gvif^(1/2df).
    """
    estimate, design = fit.estimate, fit.design
    moments = _Moments(estimate)
    variances = moments.diagonal()
    vif, gvif, df = np.full((3, len(variances)), np.nan)
    names = np.empty(len(variances), object)
    if estimate.inverse is not None:
        inflation = estimate.inverse.matrix.diagonal() * (variances + estimate.penalty.l2)
        vif[moments.active] = inflation[moments.active]
    for term in design.terms[design.has_intercept :]:
        chosen = np.flatnonzero(moments.active[term.columns]) + term.columns.start
        names[term.columns], df[term.columns] = term.name, len(chosen)
        if len(chosen) and estimate.inverse is not None:
            single = len(chosen) == 1
            gvif[term.columns] = np.log(vif[chosen[0]]) if single else moments.log_gvif(chosen)
    vif[estimate.aliased | (estimate.active & ~moments.active)] = np.inf
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        columns = {
            "term": names,
            "coefficient": estimate.params,
            "marginal_slope": np.where(variances > 0, moments.with_response() / variances, np.nan),
            "vif": vif,
            "gvif": np.exp(gvif),
            "df": df,
            "se_inflation": np.exp(gvif / (2 * df)),
        }
    return pd.DataFrame(columns, pd.Index(design.names)).iloc[int(design.has_intercept) :]


class _Moments:
    """XᵀWX about the columns' means; about zero in a model with no intercept."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, self.hessian = estimate, estimate.hessian
        self.active = np.array(estimate.kept)
        self.sums = self.means = np.zeros(len(self.active))
        if estimate.has_intercept:
            self.sums = self.hessian.times(np.eye(1, len(self.active))[0])
            self.means, self.active[0] = self.sums / self.sums[0], False

    def diagonal(self) -> Array:
        centred = self.hessian.diagonal - self.sums * self.means
        return np.where(centred > _CONSTANT * self.hessian.diagonal, centred, 0.0)

    def with_response(self) -> Array:
        """The same moments with the working response Xβ + ψ/W, which for least squares is y."""
        coef, inner = self.estimate.coef.copy(), self.estimate.totals.inner
        coef[0] *= not self.estimate.has_intercept
        products = self.hessian.times(coef) + inner
        return products - self.means * products[0]

    def log_gvif(self, chosen: Array) -> float:
        """log(det A[t, t] · det A⁻¹[t, t]) for the moments A and a term's columns t."""
        assert self.estimate.inverse is not None
        mask = np.zeros(len(self.active), bool)
        mask[chosen] = True
        # The rest of the model inflates the term as much as the term inflates the rest.
        mask = min(mask, self.active & ~mask, key=np.count_nonzero)
        if mask.sum() > _MOST_IN_DETERMINANT or not mask.any():
            return np.nan if mask.any() else 0.0
        every = np.arange(mask.sum())
        gram = self.hessian.among(mask).explicit().part(every, every)
        gram = gram - np.outer(self.sums[mask], self.means[mask])
        gram += np.diag(self.estimate.penalty.l2[mask])
        inverse = self.estimate.inverse.matrix
        base = None if inverse.base is None else inverse.base.tocsr()[mask][:, mask]
        part = inverse.mapped(lambda side: side[mask], base).to_array()
        return float(np.linalg.slogdet(gram)[1] + np.linalg.slogdet(part)[1])
