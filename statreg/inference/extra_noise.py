"""Overdispersed counts or trials beside random effects: each row's dispersion, and what it adds.

The groups' means differ widely, and extra noise tends to grow with the mean. The groups with the
largest counts then weigh most and are the noisiest, so one φ for all rows would be far too small.
"""

from __future__ import annotations

import numpy as np

from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.factored import LEVERAGE_TOLERANCE, Factored

# Each step weighs the rows by the last one's dispersions. They settle to about 1% in this many.
_STEPS = 5


def _row_dispersions(fitted: Estimate, dispersion: float) -> tuple[Array, Array]:
    """Each row's information W, and its dispersion a + bW, given Pearson's for them all.

    The slope is that of extra noise in the linear predictor (Williams 1982; Breslow 1984). The line
    is fitted to the squared standardised residuals, with a ≥ 1 and b ≥ 0.
    """
    from scipy.optimize import nnls

    def parts(block: Block) -> Array:
        own = fitted.information(block), fitted.pearson_residuals(block), fitted.leverage(block)
        return np.column_stack(np.broadcast_arrays(*own))

    information, residuals, leverage = fitted.local_rows.each(parts).T
    found = np.full(len(residuals), dispersion)
    remaining = np.maximum(1 - leverage, LEVERAGE_TOLERANCE)
    line = np.column_stack([np.ones(len(found)), information / information.mean()])
    excess = residuals**2 / remaining - 1
    for _ in range(_STEPS if dispersion > 1 else 0):
        weights = np.sqrt(remaining) / found
        found = 1 + line @ nnls(line * weights[:, None], excess * weights)[0]
    return information, found


def with_more_noise(covariance: Factored, fitted: Estimate, dispersion: float) -> Factored:
    """The covariance plus B X̃ᵀW(φ − 1)X̃ B, for X̃ = X − ZΠ. The groups' own part stays."""
    effects, inverse = fitted.effects, fitted.inverse
    assert effects is not None and inverse is not None
    information, dispersions = _row_dispersions(fitted, dispersion)
    root, sizes = inverse.matrix.left, np.sqrt(information * np.abs(dispersions - 1))

    def meat(block: Block) -> Array:
        columns = effects.net(block.X, block.groups).times(root) * sizes[block.span, None]
        return columns.T @ columns

    shares, axes = np.linalg.eigh(fitted.local_rows.sum(meat))
    noise = root @ axes * np.sqrt(shares.clip(0))
    left = np.hstack([covariance.left, noise])
    return Factored(left, left if dispersion >= 1 else np.hstack([covariance.left, -noise]))
