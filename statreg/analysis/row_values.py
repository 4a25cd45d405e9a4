"""A fit's rows, and what it makes of each, for jobs that cannot be done by sums over blocks."""

import numpy as np

from statreg.inference.estimate import Estimate
from statreg.inference.residuals import standardised
from statreg.linalg import Array


def information(estimate: Estimate) -> Array:
    """Each row's W in XᵀWX."""
    if estimate.family.is_quadratic:
        return np.broadcast_to(estimate.rows.w, estimate.nobs)
    return estimate.rows.each(lambda b: np.broadcast_to(estimate.information(b), len(b.y)))


def pearson_residuals(estimate: Estimate) -> Array:
    """For additive noise, these are the residuals as they would be at weight 1."""
    solution = estimate.solution
    return estimate.rows.each(lambda b: standardised(solution, b, b.eta(solution.coef)))


def product(estimate: Estimate, coef: Array) -> Array:
    """Xβ for any coefficients, with no offset."""
    return estimate.rows.each(lambda block: block.X.times(coef))
