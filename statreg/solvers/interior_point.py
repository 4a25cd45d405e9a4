"""The Frisch–Newton interior-point method for a quantile's loss, with any penalty.

At the optimum each row has a score d between its two slopes: the upper where its residual is
positive, the lower where it is negative. Xᵀd balances the penalty. An L1 penalty is more rows
of that kind, one for each column.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from statreg.linalg import Array
from statreg.linalg.hessian import hessian_of
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty
from statreg.solvers.quadratic import Factorisation
from statreg.solvers.solution import ACCEPTABLE_GAP

TOLERANCE = 1e-13
_MOST_STEPS = 100
# Rounding has taken over once the gap has grown by this factor, or the duality gap is below this.
_WANDERING, _NO_GAP = 1e3, 1e-17
# An objective counts as at least this share of Σ w |y|, so that a perfect fit has a gap too.
_LEAST_OBJECTIVE = 1e-6
# A step stops this share of the way to the nearest bound.
_STEP_SHARE = 0.9995


class Programme(NamedTuple):
    """Minimise Σ w (|r| + (2τ − 1) r) + penalty, with r = y − Xβ."""

    X: Matrix
    y: Array
    w: Array
    tau: float
    penalty: Penalty
    largest_factor: Array | None
    wide: bool

    def rows(self, chosen: Array) -> Programme:
        return self._replace(X=self.X.rows(chosen), y=self.y[chosen], w=self.w[chosen])

    def slopes(self, residual: Array) -> Array:
        return self.w * (np.sign(residual) + (2 * self.tau - 1))


class Optimum(NamedTuple):
    coef: Array
    scores: Array
    # The duality gap over the objective, or the worst imbalance over its column's length.
    gap: float


def interior_point(
    programme: Programme, guess: Array | None = None, tolerance: float = TOLERANCE
) -> Optimum:
    """Mehrotra's predictor–corrector steps on the primal and the dual together."""
    if not programme.y.any():
        return Optimum(np.zeros(programme.X.shape[1]), np.zeros(len(programme.y)), 0.0)
    point = _Iterate(programme, guess)
    best = point.optimum()
    for _ in range(_MOST_STEPS):
        point.step()
        if point.gap < best.gap:
            best = point.optimum()
        # Once rounding has taken over, further steps only wander.
        lost = best.gap < ACCEPTABLE_GAP and (
            point.gap > _WANDERING * best.gap or point.duality_gap < _NO_GAP
        )
        if point.gap <= tolerance or lost or not np.isfinite(point.gap):
            break
    return best


class _Iterate:
    """Coefficients, and for each row: its residual's positive and negative `parts`, and the
    `room` from its score to the upper and the lower slope. At the optimum, parts × room = 0."""

    def __init__(self, programme: Programme, guess: Array | None) -> None:
        X, y, w, tau, (l1, *_), *_ = self.programme = programme
        self.count, self.bounded = len(y), np.flatnonzero(l1)
        self.target = np.append(y, np.zeros(len(self.bounded)))
        self.slopes = np.array(
            [np.append(2 * side * w, l1[self.bounded]) for side in (tau, 1 - tau)]
        )
        norms, self.root_weight = np.sqrt(X.column_squares(w)), float(w.sum()) ** 0.5
        self.norms = np.where(norms > 0, norms, 1.0)
        self.least_objective = _LEAST_OBJECTIVE * float(w @ np.abs(y))
        self.coef = self._least_squares() if guess is None else guess
        residual, width = self.target - self.fitted(self.coef), self.slopes.sum(axis=0)
        # Every product starts near the same size, which is the centre of the interior.
        pad = max(float(width @ np.abs(residual)), self.least_objective) / len(width) / width / 2
        self.parts = np.array([np.maximum(residual, 0), np.maximum(-residual, 0)]) + pad
        self.room = self.slopes.copy()
        self._measure()

    def _least_squares(self) -> Array:
        _, y, w, _, (l1, *_), *_ = self.programme
        slight = 1e-3 * (l1 * self.norms)[self.bounded] / self.root_weight
        weights = np.append(w, slight) * w.sum() / (w @ np.abs(y))
        return self.factorised(weights)(self.inner(weights * self.target))

    def fitted(self, coef: Array) -> Array:
        fitted = self.programme.X.times(coef)
        return np.append(fitted, coef[self.bounded]) if len(self.bounded) else fitted

    def inner(self, values: Array) -> Array:
        product = self.programme.X.inner(values[: self.count])
        product[self.bounded] += values[self.count :]
        return product

    def factorised(self, weights: Array) -> Factorisation:
        X, *_, penalty, largest_factor, wide = self.programme
        diagonal = penalty.l2.copy()
        diagonal[self.bounded] += weights[self.count :]
        return Factorisation(hessian_of(X, weights[: self.count], wide), diagonal, largest_factor)

    def _measure(self) -> None:
        self.scores = self.slopes[0] - self.room[0]
        self.imbalance = self.inner(self.scores) - self.programme.penalty.l2 * self.coef
        self.products = float(np.vdot(self.parts, self.room))
        self.objective = float(np.vdot(self.parts, self.slopes)) + self.least_objective
        self.duality_gap = self.products / self.objective
        self.gap = max(
            self.duality_gap, np.abs(self.imbalance / self.norms).max() / self.root_weight
        )

    def step(self) -> None:
        parts, room = self.parts, self.room
        ratios = parts / room
        # Eliminating the parts and the room leaves a weighted least-squares problem for the step.
        weights = 1 / (ratios[0] + ratios[1])
        solver, residual = self.factorised(weights), self.target - self.fitted(self.coef)

        def direction(aim: Any) -> tuple[Array, Array, Array, float]:
            """Newton's step towards parts = aim, and how much of it keeps all inside."""
            shortfall = residual if aim is None else residual - aim[0] + aim[1]
            step = solver(self.inner(weights * shortfall) + self.imbalance)
            room_step = np.multiply.outer([-1.0, 1.0], weights * (shortfall - self.fitted(step)))
            parts_step = (0.0 if aim is None else aim) - parts - ratios * room_step
            fastest = -min((room_step / room).min(), (parts_step / parts).min(), -_STEP_SHARE)
            return step, parts_step, room_step, _STEP_SHARE / fastest

        _, parts_step, room_step, length = direction(None)
        # Mehrotra's target: the mean product, times the cube of the share left by the predictor.
        second_order = parts_step * room_step
        reached = 1 - length + length**2 * second_order.sum() / self.products
        centre = max(reached, 0.0) ** 3 * self.products / parts.size
        step, parts_step, room_step, length = direction((centre - second_order) / room)
        self.coef = self.coef + length * step
        parts += length * parts_step
        room += length * room_step
        self._measure()

    def optimum(self) -> Optimum:
        """The point, with exact zeros where a coefficient has vanished before its score's room."""
        own, coef = slice(self.count, None), self.coef.copy()
        size = np.abs(coef * self.norms)[self.bounded] * self.root_weight / self.objective
        room = self.room[:, own].min(axis=0) / self.slopes[0, own]
        coef[self.bounded[size < np.maximum(1e-4 * room, 1e-12)]] = 0.0
        return Optimum(coef, self.scores[: self.count], float(self.gap))
