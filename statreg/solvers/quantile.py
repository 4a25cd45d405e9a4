"""Quantile regression: large programmes cut down to the rows and columns that decide them."""

from __future__ import annotations

import numpy as np

from statreg import limits
from statreg.errors import InputError
from statreg.families import Quantile
from statreg.linalg import EPSILON, TINY, Array
from statreg.linalg.blocks import Source, spread
from statreg.linalg.hashing import row_hashes
from statreg.linalg.hessian import ExplicitHessian
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty
from statreg.solvers.interior_point import Optimum, Programme, interior_point
from statreg.solvers.inverse import Inverse, can_invert, invert
from statreg.solvers.lasso import LEAST_ADDED, NEAR_BOUND
from statreg.solvers.solution import ACCEPTABLE_GAP, Solution

_LEAST_ROWS_TO_THIN = 4000
# The gap at which a sample's fit is close enough to tell most rows' signs.
_SAMPLE_GAP = 1e-2
# How far rounding may take a score from its slope, and Xᵀψ past its bound.
_BETWEEN_SLOPES, _WITHIN_BOUND = 1e-6, 1e-9


def solve(rows: Source, family: Quantile, penalty: Penalty, start: Array | None = None) -> Solution:
    """The exact optimum of the linear (or, with a ridge, quadratic) programme."""
    block, base = rows.whole(), rows.origin
    y, w = (block.y - base[0]) - block.offset, np.broadcast_to(block.w, rows.n)
    capped = penalty
    if penalty.l1.any():
        # No scores can balance more than this, so any larger weight gives the same zero.
        most = 4 * np.sqrt(w.sum() * block.X.column_squares(w))
        capped = Penalty(np.where(most > 0, np.minimum(penalty.l1, most), penalty.l1), penalty.l2)
    programme = Programme(block.X, y, w, family.tau, capped, rows.largest_factor, rows.wide)
    if rows.wide and penalty.l1.any():
        found = _by_columns(programme, (penalty.l1 == 0) | (False if start is None else start != 0))
    elif rows.wide and not can_invert(rows.n, penalty.l2, rows.largest_factor):
        raise _too_large()
    elif rows.wide and np.count_nonzero(penalty.l2) > 1.5 * rows.n:
        found = _in_row_space(programme)
    else:
        found = _by_rows(programme, None if start is None else start - base)
    residual = y - block.X.times(found.coef)
    # A score between its two slopes marks a row that the fit passes through.
    room = np.abs(found.scores - programme.slopes(residual)) / w
    residual[(room > _BETWEEN_SLOPES) | (np.abs(residual) <= 100 * EPSILON * np.abs(block.y))] = 0.0
    fitted = family.finished(family.statistics(y, y - residual, w))
    if fitted.exact_rows > 1 and not penalty.free.all():
        # Tied rows pin down one coefficient between them.
        keys = row_hashes(block.X.rows(np.flatnonzero(residual == 0)))
        fitted = fitted.with_values(exact_rows=len(np.unique(keys)))
    converged = found.gap < ACCEPTABLE_GAP
    coef = base + found.coef
    return Solution(coef, fitted, penalty, converged=converged, gap=found.gap, scores=found.scores)


def with_row(programme: Programme, x: Array, y: float, w: float, guess: Array) -> Optimum:
    """The optimum with one more row, such as one that holds a coefficient or tilts the loss."""
    longer = programme._replace(
        X=programme.X.with_rows(x[None]), y=np.append(programme.y, y), w=np.append(programme.w, w)
    )
    return _by_rows(longer, guess, watch_last=True)


def _too_large() -> InputError:
    return InputError(
        f"a quantile fit with more than {limits.FACTORISED:,} rows and as many columns in play is "
        "past the limit. Use family='huber', or fewer columns."
    )


def _by_columns(programme: Programme, inside: Array) -> Optimum:
    """Solve on some columns, and add those whose bound the scores break, until none does."""
    X, l1 = programme.X, programme.penalty.l1
    scores, coef, gap = programme.slopes(programme.y), np.zeros(len(l1)), 0.0
    while True:
        if inside.sum() > limits.FACTORISED:
            raise _too_large()
        if inside.any():
            some = programme._replace(X=X.columns(inside), penalty=programme.penalty.among(inside))
            coef[inside], scores, gap = interior_point(
                some._replace(largest_factor=None, wide=False)
            )
        kkt_violation = np.divide(np.abs(X.inner(scores)), l1, out=np.zeros(len(l1)), where=~inside)
        if kkt_violation.max() <= 1 + _WITHIN_BOUND:
            return Optimum(coef, scores, gap)
        most = min(max(LEAST_ADDED, int(inside.sum()) // 2), len(kkt_violation))
        inside = inside | (
            kkt_violation >= max(np.partition(kkt_violation, -most)[-most], NEAR_BOUND)
        )


def _in_row_space(programme: Programme) -> Optimum:
    """A ridge's coefficients are a combination of the rows, so n columns can stand for them all."""
    X, l2 = programme.X, programme.penalty.l2
    free, prior_sd = l2 == 0, l2[l2 > 0] ** -0.5
    directions, columns = X.columns(~free).scaled_columns(prior_sd).row_space()
    X = Matrix(np.vstack([X.columns(free).to_array().T, columns.T]))
    turned = np.arange(X.shape[1]) >= free.sum()
    penalty = Penalty(0.0 * turned, 1.0 * turned)
    found = interior_point(
        programme._replace(X=X, penalty=penalty, largest_factor=None, wide=False)
    )
    coef = np.zeros(len(l2))
    coef[free], coef[~free] = found.coef[~turned], prior_sd * (directions @ found.coef[turned])
    return found._replace(coef=coef)


def _by_rows(programme: Programme, guess: Array | None, watch_last: bool = False) -> Optimum:
    """Portnoy and Koenker's thinning: merge the rows whose sign is all but certain, and check."""
    count, width = programme.X.shape
    # Their sample size, (n √p)^⅔, which balances the sample's cost against the band's.
    size = int(1.3 * (count * width**0.5) ** (2 / 3))
    plain = not programme.wide and programme.largest_factor is None
    if not plain or count < max(_LEAST_ROWS_TO_THIN, 4 * size):
        return interior_point(programme, guess)
    sample = programme.rows(spread(count, size))
    sample = sample._replace(penalty=programme.penalty.times(size / count))
    gram = ExplicitHessian(sample.X.gram())
    inverse = invert(gram, np.zeros(width), None)
    if guess is None or not (watch_last or _is_near(programme, guess, inverse, size)):
        guess = interior_point(sample, None, _SAMPLE_GAP).coef
    residual = programme.y - programme.X.times(guess)
    margin = _margins(programme.X, gram, inverse, residual)
    unsure, band = np.zeros(count, bool), size * 3 // 2
    unsure[-1] = watch_last
    while 2 * band < count:
        unsure |= margin <= np.partition(margin, band)[band]
        for _ in range(4):
            found = _merged(programme, unsure, residual > 0, guess)
            wrong = ~unsure & ((programme.y - programme.X.times(found.coef)) * residual < 0)
            if not wrong.any():
                return found
            if wrong.sum() > 0.1 * band:
                break
            unsure, guess = unsure | wrong, found.coef
        band *= 2
    return interior_point(programme, guess)


def _is_near(programme: Programme, guess: Array, inverse: Inverse, size: int) -> bool:
    """Whether a guess balances the scores about as well as a fit to a sample of this size would.

    The band is only as wide as that fit needs. `inverse` is of the sample's XᵀX.
    """
    X, y, w, tau, penalty, *_ = programme
    inner = X.inner(programme.slopes(y - X.times(guess)))
    imbalance = (inner - penalty.subgradient(guess, inner)) * size / len(y)
    # For the sample's own fit, the expectation is p times a score's variance.
    expected = X.shape[1] * 4 * tau * (1 - tau) * np.mean(w**2)
    return bool(imbalance @ inverse.matrix.times(imbalance) < expected)


def _margins(X: Matrix, gram: ExplicitHessian, inverse: Inverse, residual: Array) -> Array:
    """Each residual's size, over how far a fit to the sample may be off in that row."""
    margin = np.abs(residual) / np.sqrt(inverse.matrix.quadratic(X) + TINY)
    if not inverse.kept.all():
        # The sample missed a rare level, so it says nothing of that level's rows.
        missed = np.column_stack([inverse.null, gram.diagonal == 0])
        margin[np.abs(X.times(missed)).max(axis=1) > 1e-9] = 0.0
    return margin


def _merged(programme: Programme, unsure: Array, above: Array, guess: Array) -> Optimum:
    """Solve with the sure rows above the fit summed into one, and those below into another."""
    groups = np.array([~unsure & above, ~unsure & ~above]) * programme.w
    groups = groups[groups.any(axis=1)]
    totals, few = groups.sum(axis=1), programme.rows(np.flatnonzero(unsure))
    few = few._replace(
        X=few.X.with_rows(programme.X.inner(groups.T).T / totals[:, None]),
        y=np.append(few.y, groups @ programme.y / totals),
        w=np.append(few.w, totals),
    )
    found = interior_point(few, guess)
    scores = programme.slopes(above - 0.5)
    scores[unsure] = found.scores[: unsure.sum()]
    return found._replace(scores=scores)
