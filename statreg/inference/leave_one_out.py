"""Leave-one-out in closed form, for least squares and ridge at a fixed basis and penalty."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from statreg import limits
from statreg.families import Family
from statreg.inference.covariance.sandwich import meat_of_diagonal, sandwich_product
from statreg.inference.estimate import Estimate
from statreg.inference.instrumental.deletion import deletions
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source
from statreg.linalg.factored import LEVERAGE_TOLERANCE
from statreg.priors import Penalty
from statreg.solvers.inverse import can_invert

# Below this, 1 − h has lost so many digits that r / (1 − h) has fewer than ten.
IMPRECISE_LEVERAGE = 1e-4


class LeaveOneOut(NamedTuple):
    """For each row, what the fit without it gives. The error is NaN at a leverage of 1."""

    errors: Array
    # That fit's residual sum of squares, if it was asked for.
    rss: Array
    # The rows whose error needs a refit to be exact, the worst first.
    imprecise: Array


def has_closed_form(estimate: Estimate) -> bool:
    if estimate.effects and not estimate.effects.has_variances:
        return False
    return estimate.family.is_quadratic and not estimate.has_l1 and estimate.inverse is not None


def would_have_closed_form(rows: Source, family: Family, penalty: Penalty) -> bool:
    """`has_closed_form`, foreseen before fitting."""
    invertible = not rows.is_wide() or can_invert(rows.n, penalty.l2, rows.largest_factor)
    return family.is_quadratic and invertible and not penalty.l1.any()


def leave_one_out(estimate: Estimate, with_rss: bool = False) -> LeaveOneOut:
    """The PRESS residuals r / (1 − h) of a fit that `has_closed_form`."""
    if estimate.is_instrumented:
        return LeaveOneOut(*deletions(estimate)[:2], np.empty(0, np.intp))
    is_wide = estimate.is_map and estimate.nobs <= min(estimate.active.sum(), limits.FACTORISED)
    if is_wide and not estimate.effects:
        return _dual(estimate, with_rss)
    return _primal(estimate, with_rss)


def _primal(estimate: Estimate, with_rss: bool) -> LeaveOneOut:
    """By Sherman and Morrison, leaving a row out moves β by −Bx we, for B = (XᵀWX + P)⁻¹.

    So the RSS falls by we²(1 − h), and a penalty adds 2we xᵀBPβ − (we)² xᵀBPBx to it.
    """
    assert estimate.inverse is not None
    l2, inverse = estimate.penalty.l2, estimate.inverse.matrix
    is_shrunk = with_rss and l2.any()
    shrunk = sandwich_product(inverse, meat_of_diagonal(l2, inverse)) if is_shrunk else None
    shrinkage = inverse.times(l2 * estimate.coef)

    def of_block(block: Block) -> tuple[list[Array], ...]:
        remaining = 1 - estimate.leverage(block)
        remaining[remaining <= LEVERAGE_TOLERANCE] = np.nan
        errors = (block.y - estimate.eta(block)) / remaining
        if not with_rss:
            return [errors], [remaining], [np.empty(0)]
        step = block.w * errors
        rss = estimate.ssr - step * errors * remaining
        if shrunk is not None:
            rss += step * (2 * block.X.times(shrinkage) - step * shrunk.quadratic(block.X))
        return [errors], [remaining], [rss]

    errors, remaining, rss = map(np.concatenate, estimate.rows.sum(of_block))
    imprecise = np.flatnonzero(remaining < IMPRECISE_LEVERAGE)
    return LeaveOneOut(errors, rss, imprecise[np.argsort(remaining[imprecise])])


def _dual(estimate: Estimate, with_rss: bool) -> LeaveOneOut:
    """For more columns than rows, where every leverage may be close to 1.

    By Woodbury, I − H is (I + ZZᵀ)⁻¹ for Z = √W X P^-½, with the unpenalised columns projected
    out. Its diagonal is a sum of squares, where 1 − h would cancel.
    """
    rows, l2 = estimate.local_rows, estimate.penalty.l2
    block = rows.whole()
    root_w = np.sqrt(np.broadcast_to(block.w, len(block.y)))
    X = block.X.scaled(root_w)
    root = X.columns(l2 > 0).scaled_columns(l2[l2 > 0] ** -0.5).woodbury_root()
    before = np.square(root).sum(axis=1)
    free = np.linalg.qr(X.columns((l2 == 0) & estimate.active).inner(root).T)[0]
    root = root - (root @ free) @ free.T
    remaining = np.square(root).sum(axis=1)
    remaining[remaining < LEVERAGE_TOLERANCE**2 * before] = np.nan
    residual = root @ (root.T @ (root_w * (block.y - block.offset - rows.centre)))
    errors = rss = residual / remaining
    if with_rss:
        rss = np.square(residual - (root @ root.T) * errors[:, None]).sum(axis=1)
    return LeaveOneOut(errors / root_w, rss, np.empty(0, np.intp))
