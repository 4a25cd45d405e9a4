"""The MM-estimate's covariance, as R's `lmrob` has it (Croux, Dhaene and Hoorelbeke 2003)."""

from __future__ import annotations

import numpy as np

from statreg.families import MM
from statreg.families.mm import S_LOSS, S_MEAN
from statreg.inference.estimate import Estimate
from statreg.inference.sandwich import meat_of, observed_bread, sandwich_product, unseen_variance
from statreg.linalg import triangular
from statreg.linalg.factored import Factored


def of_mm(fitted: Estimate) -> tuple[Factored, Factored | None] | None:
    """A sandwich that allows for unequal variances, and for the scale's error; and what it misses.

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
