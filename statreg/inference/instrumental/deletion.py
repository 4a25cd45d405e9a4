"""What two-stage least squares gives with each row left out, in closed form (Phillips 1977).

With each row times √w, leaving one out changes X̂ᵀX̂ = B⁻¹ by −xxᵀ + rrᵀ/(1 − g). Here r holds the
row's first-stage residuals, and g is its leverage among the instruments. By Woodbury's identity, β
moves by B[x r]t, where t solves

    [xᵀBx − 1    xᵀBr        ] t = [e]
    [xᵀBr        rᵀBr + 1 − g]     [ẽ]

for the residual e, and what the instruments leave of it, ẽ. The row's own error is then −t₁.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from statreg.inference.covariance.classical import Classical
from statreg.inference.covariance.sandwich import dense_root
from statreg.inference.estimate import Estimate
from statreg.inference.instrumental.instruments import Stages
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.factored import LEVERAGE_TOLERANCE


class Deletions(NamedTuple):
    """For each row, of the fit without it. All are NaN where that fit is not determined."""

    # y − xᵀβ, and the residual sum of squares.
    errors: Array
    rss: Array
    # The change in the row's fitted value, over its standard error at a noise variance of 1.
    changes: Array


def deletions(fitted: Estimate) -> Deletions:
    assert fitted.inverse is not None
    stages, root = Stages(fitted, Classical()), dense_root(fitted.inverse.matrix)
    own = stages.of_residuals.estimate
    regressions = [own, *(stage.estimate for stage in stages.first)]
    left = np.array([each.local_rows.each(each.pearson_residuals) for each in regressions])
    unexplained = 1 - own.local_rows.each(own.leverage)
    plain = fitted.unprojected()
    gram, inner = root.T @ plain.hessian.times(root), root.T @ plain.totals.inner

    def of_block(block: Block) -> Array:
        root_w, e = np.sqrt(block.w), fitted.pearson_residuals(block)
        x = block.X.times(root).T * root_w
        r, rest = root[stages.columns].T @ left[1:, block.span], left[0, block.span]
        levels = block.w * fitted.effects.variances(block.groups) if fitted.effects else 0.0
        xx, xr = (x * x).sum(axis=0) + levels, (x * r).sum(axis=0)
        # A row that the instruments fit exactly has r = 0 and ẽ = 0, and any pivot serves.
        spare = unexplained[block.span]
        rr = (r * r).sum(axis=0) + np.where(spare > LEVERAGE_TOLERANCE, spare, 1.0)
        pivot = xx - 1 - xr * xr / rr
        pivot[np.abs(pivot) <= LEVERAGE_TOLERANCE] = np.nan
        first = (e - xr * rest / rr) / pivot
        move = x * first + r * (rest - xr * first) / rr
        squares = (move * (gram @ move)).sum(axis=0) + (levels - 1) * first**2
        rss = fitted.ssr - 2 * inner @ move + squares
        return np.column_stack([-first / root_w, rss, -(first + e) / np.sqrt(xx)])

    return Deletions(*plain.local_rows.each(of_block).T)
