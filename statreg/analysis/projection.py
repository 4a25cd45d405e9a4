"""The span of a fit's columns: combinations of them, and projections of other columns on it."""

from __future__ import annotations

from functools import partial

import numpy as np

from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.linalg.blocks import Block

# Past this variance inflation, the normal equations lose digits that matter to a test.
_ILL_CONDITIONED = 1e3


def information(estimate: Estimate) -> Array:
    """Each row's W in XᵀWX."""
    rows = estimate.local_rows
    if estimate.family.is_quadratic:
        return np.broadcast_to(rows.w, estimate.nobs)
    return rows.each(lambda block: np.broadcast_to(estimate.information(block), len(block.y)))


def combination(estimate: Estimate, coef: Array) -> Array:
    """Xβ for any coefficients, with no offset."""
    return estimate.local_rows.each(lambda block: block.X.times(coef))


def _inner(columns: Array, block: Block) -> Array:
    return block.X.inner((columns[block.span].T * block.w).T)


def project(estimate: Estimate, columns: Array) -> tuple[Array, Array]:
    """Regress n×k columns Z on the model's: B = (XᵀWX + P)⁻¹XᵀWZ, and the residuals Z − XB.

    Absorbed factors, to which X is orthogonal, are taken out of the residuals too.
    """
    assert estimate.inverse is not None
    rows, inverse, l2 = estimate.informed, estimate.inverse.matrix, estimate.penalty.l2
    coef, residuals = np.zeros((rows.p, columns.shape[1])), np.array(columns, float, order="F")
    residuals = estimate.within(residuals)

    def subtract(step: Array, block: Block) -> None:
        residuals[block.span] -= block.X.times(step)

    # One round of iterative refinement recovers the digits lost on a difficult design.
    for _ in range(1 if estimate.inverse.inflation < _ILL_CONDITIONED else 2):
        left = estimate.unexplained(residuals)
        inner = rows.sum(partial(_inner, left))
        step = inverse.times(inner - l2[:, None] * coef)
        rows.sum(partial(subtract, step))
        coef += step
    return coef, residuals
