"""Quantile regression by the Frisch–Newton interior-point method, with any penalty.

At the optimum each row has a score d between its two slopes: the upper where its residual is
positive, the lower where it is negative. Xᵀd balances the penalty. An L1 penalty is more rows
of that kind, one for each column.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from statreg import limits
from statreg.errors import InputError
from statreg.linalg import EPSILON, Array
from statreg.linalg.blocks import Source, spread
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty
from statreg.solvers.hessian import Formed, hessian_of, origin
from statreg.solvers.inverse import can_invert, invert
from statreg.solvers.quadratic import Solver
from statreg.solvers.solution import Solution

TOLERANCE = 1e-13
_ACCEPTABLE = 1e-8
_MOST_STEPS = 100
_LEAST_ROWS_TO_THIN = 4000


class Programme(NamedTuple):
    """Minimise Σ w (|r| + (2τ − 1) r) + penalty, with r = y − Xβ."""

    X: Matrix
    y: Array
    w: Array
    tau: float
    penalty: Penalty
    absorbed: Array | None
    wide: bool

    def rows(self, chosen: Array) -> Programme:
        return self._replace(X=self.X.rows(chosen), y=self.y[chosen], w=self.w[chosen])

    def slopes(self, residual: Array) -> Array:
        return self.w * (np.sign(residual) + (2 * self.tau - 1))


class Optimum(NamedTuple):
    coef: Array
    scores: Array
    gap: float


def quantile_regression(
    rows: Source, family: Any, penalty: Penalty, start: Array | None = None
) -> Solution:
    """The exact optimum of the linear (or, with a ridge, quadratic) programme."""
    block = rows.whole()
    base = origin(rows)
    y, w = (block.y - base[0]) - block.offset, np.broadcast_to(block.w, rows.n)
    programme = Programme(block.X, y, w, family.tau, penalty, rows.absorbed, rows.wide)
    if rows.wide and penalty.l1.any():
        found = _by_columns(programme, (penalty.l1 == 0) | (False if start is None else start != 0))
    elif rows.wide and not can_invert(rows.n, penalty.l2, rows.absorbed):
        raise _too_large()
    else:
        found = _by_rows(programme, None if start is None else start - base)
    residual = y - block.X.times(found.coef)
    residual[np.abs(residual) <= 100 * EPSILON * np.abs(block.y)] = 0.0
    fitted = family.finished([w * residual])
    converged = found.gap < _ACCEPTABLE
    return Solution(
        base + found.coef, fitted, penalty, None, converged, found.gap, scores=found.scores
    )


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
        if inside.any():
            if inside.sum() > limits.FACTORISED:
                raise _too_large()
            some = programme._replace(X=X.columns(inside), penalty=programme.penalty.among(inside))
            coef[inside], scores, gap = _interior(some._replace(absorbed=None, wide=False))
        urge = np.divide(np.abs(X.inner(scores)), l1, out=np.zeros(len(l1)), where=~inside)
        if urge.max() <= 1 + 1e-9:
            return Optimum(coef, scores, gap)
        most = min(max(20, int(inside.sum()) // 2), len(urge))
        inside = inside | (urge >= max(np.partition(urge, -most)[-most], 0.9))


def _by_rows(
    programme: Programme, guess: Array | None = None, tolerance: float = TOLERANCE
) -> Optimum:
    """Portnoy and Koenker's thinning: merge the rows whose sign is all but certain, and check."""
    count, width = programme.X.shape
    size = int((count * width**0.5) ** (2 / 3) * 1.3)
    if (
        count < _LEAST_ROWS_TO_THIN
        or 4 * size > count
        or programme.wide
        or programme.absorbed is not None
    ):
        return _interior(programme, guess, tolerance)
    sample = programme.rows(spread(count, size))
    sample = sample._replace(penalty=programme.penalty.times(size / count))
    if guess is None:
        guess = _interior(sample, None, 1e-3).coef
    inverse = invert(Formed(sample.X.gram()), np.zeros(width), None)
    residual = programme.y - programme.X.times(guess)
    margin = residual / np.sqrt(inverse.matrix.quadratic(programme.X) + 1e-300)
    unsure = np.zeros(count, bool)
    if not inverse.kept.all():
        # The sample missed a rare level, so the guess says nothing of that level's rows.
        missed = np.column_stack([inverse.null, ~inverse.kept & (sample.X.column_squares() == 0)])
        unsure = np.abs(programme.X.times(missed)).max(axis=1) > 1e-9
    band = 1.5 * size
    while 2 * band < count:
        unsure |= np.abs(margin) <= np.partition(np.abs(margin), int(band))[int(band)]
        for _ in range(4):
            found = _merged(programme, unsure, residual > 0, guess, tolerance)
            wrong = ~unsure & ((programme.y - programme.X.times(found.coef)) * residual < 0)
            if not wrong.any():
                return found
            if wrong.sum() > 0.1 * band:
                break
            unsure, guess = unsure | wrong, found.coef
        band *= 2
    return _interior(programme, guess, tolerance)


def _merged(
    programme: Programme, unsure: Array, above: Array, guess: Array, tolerance: float
) -> Optimum:
    """Solve with the sure rows above the fit summed into one, and those below into another."""
    groups = np.array([~unsure & above, ~unsure & ~above]) * programme.w
    groups = groups[groups.any(axis=1)]
    totals, few = groups.sum(axis=1), programme.rows(np.flatnonzero(unsure))
    few = few._replace(
        X=few.X.with_rows(programme.X.inner(groups.T).T / totals[:, None]),
        y=np.append(few.y, groups @ programme.y / totals),
        w=np.append(few.w, totals),
    )
    found = _interior(few, guess, tolerance)
    scores = programme.slopes(above - 0.5)
    scores[unsure] = found.scores[: unsure.sum()]
    return found._replace(scores=scores)


def _interior(
    programme: Programme, guess: Array | None = None, tolerance: float = TOLERANCE
) -> Optimum:
    """Mehrotra's predictor–corrector steps on the primal and dual together."""
    X, y, w, tau, (l1, l2), absorbed, wide = programme
    count, bounded = len(y), np.flatnonzero(l1)
    upper = np.concatenate([2 * tau * w, l1[bounded]])
    lower = np.concatenate([2 * (tau - 1) * w, -l1[bounded]])

    def fitted(coef: Array) -> Array:
        return np.concatenate([X.times(coef), coef[bounded]]) if len(bounded) else X.times(coef)

    def inner(values: Array) -> Array:
        product = X.inner(values[:count])
        product[bounded] += values[count:]
        return product

    def factorised(weights: Array) -> Solver:
        diagonal = l2.copy()
        diagonal[bounded] += weights[count:]
        return Solver(hessian_of(X, weights[:count], wide), diagonal, absorbed)

    target, norms = np.append(y, np.zeros(len(bounded))), np.sqrt(X.column_squares(w))
    norms[norms == 0] = 1.0
    spread_y = float(w @ np.abs(y)) / w.sum()
    if not spread_y:
        return Optimum(np.zeros(len(l1)), np.zeros(count), 0.0)
    if guess is None:
        weights = np.append(
            w / spread_y, 1e-3 * l1[bounded] * norms[bounded] / spread_y / w.sum() ** 0.5
        )
        guess = factorised(weights)(inner(weights * target))
    coef, residual = guess, target - fitted(guess)
    # A residual is its positive part less its negative part; `room` is the score's to each bound.
    width = upper - lower
    pad = max(float(np.mean(width * np.abs(residual))), 1e-6 * spread_y * w.mean()) / width / 2
    parts = np.array([np.maximum(residual, 0), np.maximum(-residual, 0)]) + pad
    room, best = np.array([upper, -lower]), None
    for _ in range(_MOST_STEPS):
        scores = np.where(room[0] < room[1], upper - room[0], lower + room[1])
        imbalance, products = inner(scores) - l2 * coef, parts * room
        objective = float(parts[0] @ upper - parts[1] @ lower) + 1e-6 * spread_y * w.sum()
        gap = max(products.sum() / objective, np.abs(imbalance / norms).max() / w.sum() ** 0.5)
        if best is None or gap < best.gap:
            vanished = (
                parts.sum(axis=0)[count:] * norms[bounded] / (objective / w.sum() ** 0.5)
                < 1e-4 * room.min(axis=0)[count:] / width[count:]
            )
            exact = coef.copy()
            exact[bounded[vanished]] = 0.0
            best = Optimum(exact, scores[:count], float(gap))
        if gap <= tolerance or gap > 1e3 * best.gap or products.sum() < 1e-17 * objective:
            break
        ratios = parts / room
        weights = 1 / (ratios[0] + ratios[1])
        solver, residual = factorised(weights), target - fitted(coef)

        def direction(aim: Any) -> tuple[Array, Array, Array, float]:
            pull = residual - aim[0] + aim[1]
            step = solver(inner(weights * pull) + imbalance)
            change = weights * (pull - fitted(step))
            room_step = np.array([-change, change])
            parts_step = aim - parts - ratios * room_step
            fastest = max(-(room_step / room).min(), -(parts_step / parts).min(), 0.9995)
            return step, parts_step, room_step, 0.9995 / fastest

        _, parts_step, room_step, length = direction(np.zeros((2, 1)))
        reached = np.vdot(parts + length * parts_step, room + length * room_step) / products.sum()
        centre = reached**3 * products.mean()
        step, parts_step, room_step, length = direction((centre - parts_step * room_step) / room)
        coef, parts, room = (
            coef + length * step,
            parts + length * parts_step,
            room + length * room_step,
        )
    assert best is not None
    return best
