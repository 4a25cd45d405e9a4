"""Leave-one-out at the fitted basis and penalty: in closed form for least squares and ridge."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse as sp

from statreg import limits
from statreg.design.rows import Rows
from statreg.families import Family
from statreg.inference.estimate import Estimate
from statreg.linalg import EPSILON, Array, triangular
from statreg.linalg.blocks import Block
from statreg.linalg.factored import Factored
from statreg.progress import progress
from statreg.result import Fit
from statreg.selection.heldout import factors, judged
from statreg.selection.losses import Loss
from statreg.selection.scores import Scores
from statreg.selection.splits import others
from statreg.solvers import solve
from statreg.tuning.ridge import NO_SLACK

# Slack is 1 − leverage. Below this it lacks ten digits.
LITTLE_SLACK = 1e-4
_MOST_REFITS = 50


def is_closed_form(estimate: Estimate) -> bool:
    return estimate.family.is_quadratic and not estimate.has_l1 and estimate.inverse is not None


def leave_one_out(fit: Fit, loss: Loss) -> Scores:
    estimate, rows = fit.estimate, fit.estimate.rows
    scores = begun(rows, loss)
    if is_closed_form(estimate):
        refits = _in_closed_form(estimate, loss, scores)
    else:
        refits = np.flatnonzero(~scores.unseen)
    # Where the data separate, a refit would stay at its start, which has seen the row.
    start = estimate.solution.coef if estimate.solution.drift is None else None
    for row in progress(refits[:, None], "Leaving one out"):
        train = rows.subset(others(rows.n, row))
        if train.n:
            solution = solve(train, estimate.family, estimate.penalty, start)
            scores.note_refit(solution)
            scores.predictions[row], scores.losses[row] = judged(rows.subset(row), solution, loss)
    return scores


def begun(rows: Rows, loss: Loss, losses: Array | None = None) -> Scores:
    """Scores to be filled in, with the rows marked that have a level to themselves."""
    scores = Scores.empty(rows.index, loss.shares(rows.w), losses)
    scores.tested[:] = True
    scores.cause = "a leverage of 1 means that the other rows do not determine the prediction"
    for name, labels in factors(rows):
        scores.mark_unseen(name, labels, np.arange(rows.n), labels.counts() == 1)
    return scores


def _fill(scores: Scores, family: Family, loss: Loss, y: Array, errors: Array, w: Any) -> None:
    """Score held-out errors, which are NaN where there are none."""
    scores.predictions = y - errors
    blank = scores.unseen | np.isnan(errors)
    if not blank.any():
        scores.losses = loss.of(family, y, scores.predictions, w)
        return
    scores.predictions[blank], made = np.nan, ~blank
    w = np.broadcast_to(w, len(y))
    scores.losses[made] = loss.of(family, y[made], scores.predictions[made], w[made])


def _in_closed_form(estimate: Estimate, loss: Loss, scores: Scores) -> Array:
    """e = r / (1 − h). Returns the few rows whose leverage is too near 1 for that to be exact."""
    rows, family, w = estimate.rows, estimate.family, estimate.rows.w
    in_the_dual = estimate.is_map and rows.n <= min(estimate.active.sum(), limits.FACTORISED)
    errors, slack, rss = (_dual if in_the_dual else _primal)(estimate, loss.is_density)
    if loss.is_density and family.learnt:
        # Each row is judged by the other rows' noise variance, which a weight can stand for.
        variance = np.maximum(rss / max(rows.n - 1, 1), w * (EPSILON * rows.y) ** 2 + 1e-300)
        family, w = family.with_values(sigma=1.0), w / variance
    with np.errstate(over="ignore"):
        _fill(scores, family, loss, rows.y, errors, w)
    doubtful = np.flatnonzero((slack < LITTLE_SLACK) & scores.scored & (not in_the_dual))
    return doubtful[np.argsort(slack[doubtful])[:_MOST_REFITS]]


def _primal(estimate: Estimate, with_rss: bool) -> tuple[Array, Array, Array]:
    """Each row's held-out error and slack, and the RSS of the fit without it."""
    assert estimate.inverse is not None
    coef, l2, inverse = estimate.solution.coef, estimate.penalty.l2, estimate.inverse.matrix
    shrunk = _sandwich(inverse, l2) if with_rss and l2.any() else None
    pull = inverse.times(l2 * coef)

    def of_block(block: Block) -> list[Array]:
        slack = 1 - estimate.leverage(block)
        errors = (block.y - block.eta(coef)) / np.where(slack > NO_SLACK, slack, np.nan)
        step = block.w * errors
        rss = estimate.ssr - step * errors * slack
        if shrunk is not None:
            rss += step * (2 * block.X.times(pull) - step * shrunk.quadratic(block.X))
        return [np.array([errors, slack, rss])]

    errors, slack, rss = np.hstack(estimate.rows.sum(of_block))
    return errors, slack, rss


def _sandwich(inverse: Factored, l2: Array) -> Factored:
    """A P A, for A = B + LRᵀ."""
    left, right, base = inverse.left, inverse.right, inverse.base
    middle = right @ ((left.T * l2) @ left)
    if base is None:
        return Factored(right, middle)
    cross = base @ (left.T * l2).T
    outer = base @ sp.diags_array(l2) @ base
    return Factored(np.hstack([cross, right]), np.hstack([right, cross + middle]), outer)


def _dual(estimate: Estimate, with_rss: bool) -> tuple[Array, Array, Array]:
    """As `_primal`, for more columns than rows, where every leverage may be close to 1.

    I − H is (I + ZZᵀ)⁻¹, for Z = √W X P^-½, with the unpenalised columns projected out. Its
    diagonal is a sum of squares, where 1 − h would cancel.
    """
    block, l2 = estimate.rows.whole(), estimate.penalty.l2
    root_w = np.sqrt(np.broadcast_to(block.w, len(block.y)))
    X = block.X.scaled(root_w)
    kernel = X.columns(l2 > 0).scaled_columns(l2[l2 > 0] ** -0.5).outer() + np.eye(len(root_w))
    root = triangular.inverse(triangular.jittered_cholesky(kernel))
    before = np.square(root).sum(axis=1)
    free = np.linalg.qr(X.columns((l2 == 0) & estimate.active).inner(root).T)[0]
    root = root - (root @ free) @ free.T
    slack = np.square(root).sum(axis=1)
    slack[slack < NO_SLACK**2 * before] = np.nan
    residual = root @ (root.T @ (root_w * (block.y - block.offset - estimate.rows.centre)))
    errors = rss = residual / slack
    if with_rss:
        rss = np.square(residual - (root @ root.T) * errors[:, None]).sum(axis=1)
    return errors / root_w, slack, rss
