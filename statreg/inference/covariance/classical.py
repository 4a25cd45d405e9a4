"""The covariance that a family's own assumptions give."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from statreg.families import MM
from statreg.families.mm import S_LOSS, S_MEAN
from statreg.inference.covariance import NO_ERROR, Covariance, Uncertainty
from statreg.inference.covariance.sandwich import (
    TOO_EXTREME,
    meat_of,
    observed_bread,
    rows_beyond,
    sandwich,
    sandwich_product,
    why_no_inverse,
)
from statreg.inference.covariance.unseen import unseen_variance
from statreg.inference.estimate import Estimate
from statreg.linalg import triangular
from statreg.linalg.factored import Factored

_FEW_BEYOND = "Few rows lie beyond this quantile, so its standard errors may be far too small."


@dataclass(frozen=True)
class Classical(Covariance):
    """φ (XᵀWX + P)⁻¹. Quantile fits take Hendricks and Koenker's sandwich, as R's `rq` does."""

    is_robust = False
    can_fail = False

    def estimate(self, fitted: Estimate) -> Uncertainty:
        df = fitted.test_df
        if fitted.has_l1:
            note = (
                "No standard errors or p-values: an L1 prior chose the columns by looking at the "
                "response, so the usual ones would be far too hopeful."
            )
            return Uncertainty(None, df, "none", (note,))
        if fitted.inverse is None:
            return Uncertainty(None, df, "none", (f"No posterior SDs: {why_no_inverse(fitted)}",))
        if found := _of_mm(fitted):
            matrix, unseen = found
            return Uncertainty(matrix, df, "MM sandwich", (NO_ERROR,) if unseen else (), (), unseen)
        if fitted.is_map or fitted.family.is_smooth:
            label = "posterior" if fitted.is_map else "classical"
            own_df = fitted.satterthwaite()
            return Uncertainty(fitted.scaled_inverse(), df, label, satterthwaite=own_df)
        return _of_quantile(fitted, df)


def _of_quantile(fitted: Estimate, df: float) -> Uncertainty:
    bread, beyond = observed_bread(fitted), rows_beyond(fitted)
    # `beyond` counts rows for each coefficient: under two is doubtful, and under one hopeless.
    notes = (_FEW_BEYOND,) if beyond < 2 else ()
    if bread is None:
        matrix, label = fitted.scaled_inverse(), "iid (sparsity)"
        if matrix and beyond < 1:
            matrix, notes = matrix.scaled(np.nan), (f"No standard errors: {TOO_EXTREME}",)
        return Uncertainty(matrix, df, label, notes)
    tau = fitted.family.target_quantile or 0.5
    # The meat is 4τ(1 − τ) Σ w²xxᵀ, since the loss is twice the check function.
    size = 2 * (tau * (1 - tau)) ** 0.5
    meat = fitted.rows.sum(lambda block: meat_of(block.X.scaled(size * block.w), bread))
    return Uncertainty(sandwich(fitted, bread, meat), df, "nid (Hendricks-Koenker)", notes)


def _of_mm(fitted: Estimate) -> tuple[Factored, Factored | None] | None:
    """`lmrob`'s sandwich (Croux, Dhaene and Hoorelbeke 2003), and the variance that it misses.

    To first order, row i moves the estimate by B(ψᵢxᵢ − (ρᵢ − ½)d). The second part is through the
    S-estimate's scale σ, where d = Σψ′rx / Σρ′(u)u. None for other fits, and if B⁻¹ is singular.
    """
    family = fitted.family
    if not isinstance(family, MM) or (bread := observed_bread(fitted)) is None:
        return None
    assert fitted.initial_residuals is not None
    block = fitted.rows.whole()
    eta, u = fitted.eta(block), fitted.initial_residuals / family.sigma
    score, curvature = family.derivatives(block.y, eta, block.w)
    rho, rho_slopes = S_LOSS.rho(u), 6 * np.square(u / S_LOSS.c) @ S_LOSS.weight(u)
    by_scale = bread.times(block.X.inner(curvature * (block.y - eta)) / rho_slopes)
    crossed = bread.times(block.X.inner(score * rho))
    meat = meat_of(block.X.scaled(score), bread)
    plain = sandwich_product(bread, meat)

    def covariance(rho_squares: float) -> Factored:
        left = np.column_stack([plain.left, rho_squares * by_scale - crossed, -by_scale])
        return Factored(left, np.column_stack([plain.right, by_scale, crossed]), plain.base)

    # `lmrob` takes Σρ² − n/4 for Σ(ρ − ½)². That is less, and on few rows can be too little.
    matrix, active = covariance(rho @ rho - len(u) * S_MEAN**2), fitted.active
    if triangular.cholesky(matrix.to_array()[active][:, active]) is None:
        matrix = covariance(np.square(rho - S_MEAN).sum())
    return matrix, unseen_variance(fitted, bread, meat)
