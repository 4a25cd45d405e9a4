"""Rows that are far out in the predictors and off the others' fit, and so can carry a robust fit.

A cluster of them has ordinary leverages, and draws the fit so near that its residuals are ordinary
too. Robust distances and a fit without the far rows show it (Rousseeuw and van Zomeren 1990).
"""

from __future__ import annotations

import numpy as np
from scipy import special

from statreg import limits
from statreg.design.rows import Rows
from statreg.errors import InputError
from statreg.families.robust import MAD_OF_GAUSSIAN, median
from statreg.linalg import Array
from statreg.linalg.robust_distances import robust_distances
from statreg.solvers import Solution, solve

# The share of Gaussian rows that count as far, and the residual, in scales, that is off the fit.
_FAR, _OFF = 0.005, 3.0
# Rows matter if they move the fit by this many of its standard errors, on average over its
# directions, and by this share of the noise.
_MOVED, _SHARE_OF_NOISE = 1.5, 0.1


def distances(rows: Rows) -> tuple[Array, int]:
    """`robust_distances` in the model's dense columns. NaN if there are too many."""
    width = rows.p - int(rows.is_sparse.sum())
    if width > limits.DISTANCE_COLUMNS or rows.n * width > limits.CELLS:
        return np.full(rows.n, np.nan), 0
    return robust_distances(rows.whole().X.dense.T)


def far_rows(leverage: Array, typical: float) -> Array:
    """The places of the rows with a high leverage, the highest first."""
    # Huber's 0.2, but at least twice the mean, and lower where many rows put 0.2 out of reach.
    far = np.flatnonzero(leverage > min(max(2 * typical, 0.2), 15 * typical))
    return far[np.argsort(-leverage[far])]


def bad_leverage(rows: Rows, fitted: Solution) -> Array:
    """The places of such rows, the farthest first; none if the fit hardly depends on them."""
    (distance, width), none = distances(rows), np.empty(0, np.intp)
    far = distance**2 > special.chdtri(max(width, 1), _FAR)
    if not far.any() or rows.n - far.sum() < 2 * rows.p:
        return none
    try:
        rest = solve(rows.subset(np.flatnonzero(~far)), fitted.family, fitted.penalty, fitted.coef)
    except InputError:
        return none  # the other rows are fitted exactly
    block = rows.whole()
    known, unit = ~rest.aliasing.undetermined(block.X), fitted.family.noise_factor(block.w)
    residual = (block.y - block.eta(rest.coef)) / unit
    residual -= np.median(residual[~far])  # an outer quantile has most rows on one side
    scale = median(np.abs(residual[~far])) / MAD_OF_GAUSSIAN
    moves = np.square(block.X.times(rest.coef - fitted.coef) / unit)[~far].sum()
    if not moves > scale**2 * max(_MOVED**2 * rows.p, _SHARE_OF_NOISE**2 * rows.n) > 0:
        return none
    bad = np.flatnonzero(far & known & (np.abs(residual) > _OFF * scale))
    return bad[np.argsort(-distance[bad], kind="stable")]
