"""Newton's method in the coefficients and absorbed effects together, by block elimination.

`solvers/newton.py` forms the Hessian of its columns and solves exactly. Here the effects' block is
never formed, each step is solved only as well as the gap warrants, and rows that separate are
reported so that they can be dropped. The steps in the noise parameters are the same.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from statreg.errors import InputError
from statreg.families import Family
from statreg.families.glm import GLM
from statreg.linalg import SUM_ROUNDING, TINY, Array
from statreg.linalg.blocks import Block, Source, total
from statreg.linalg.hessian import ExplicitHessian
from statreg.linalg.levels.absorption import Absorption
from statreg.linalg.levels.level_effects import LevelEffects
from statreg.linalg.levels.tiers import Tiers
from statreg.priors import Penalty
from statreg.solvers import noise
from statreg.solvers.absorbed.separation import SeparationError, check_separation
from statreg.solvers.absorbed.within import LevelSums
from statreg.solvers.quadratic import minimise
from statreg.solvers.solution import ACCEPTABLE_GAP, TOLERANCE, Solution

_MOST_STEPS, _MOST_HALVINGS = 200, 40
# A step squares the gap, so it is solved to the last gap⁴, or at first to this (inexact Newton).
_FORCING = 1e-2
# The share of a column that its sums by level may lose to rounding.
_ROUNDING = 1e-14
# A row that is predicted all but perfectly keeps this weight, so that no level is divided by zero.
LEAST_WEIGHT = 1e-150
# Below this gap, or after this many steps, a step is looked at row by row.
_NEAR, _USUAL_STEPS = 1e-4, 8
# It has settled if no η moves by more than this.
_SETTLED = 1e-4
# Rows whose weight has underflowed may never settle, and are not waited for past this step.
_SETTLING_STEPS = 60
# The gap that the last step leaves is at most this, and about its square once steps are exact.
_LAST_GAP = 1e-9
# A row runs off if its η keeps moving by this much, while those that may not move by this share.
_RUNNING, _STILL = 0.1, 1e-5
# A row with less than this share of the mean curvature may have run off unseen.
_VANISHING = 1e-8
# The shares of a start that are tried, on the way to a constant, until its loss is finite.
_SHARES_OF_A_START = (1.0, 0.5, 0.1, 0.0)


class Point(NamedTuple):
    """The coefficients, and each factor's effects as levels × 1."""

    coef: Array
    values: tuple[Array, ...]

    def moved(self, step: Point, share: float = 1.0) -> Point:
        pairs = zip(self.values, step.values, strict=True)
        return Point(self.coef + share * step.coef, tuple(a + share * b for a, b in pairs))

    def predictor(self, block: Block) -> Array:
        """Xβ + Da, with no offset."""
        eta = LevelEffects(self.values, None, 0).predictor(block.groups)
        eta += block.X.times(self.coef)
        return eta

    def eta(self, block: Block) -> Array:
        return self.predictor(block) + block.offset


class _Expansion(NamedTuple):
    """The loss near a point. `levels` has DᵀWX, and then the scores Dᵀψ."""

    loss: float
    # The loss under the last step's noise parameters.
    comparable_loss: float
    gradient: Array
    gram: Array
    levels: LevelSums
    curvature: float
    # Each block's least curvature.
    least: list[float]
    statistics: Any


def _vanished(family: Family, point: Point, floor: float, block: Block) -> Array:
    """The recession of the rows whose curvature is below the floor, and zero for the others."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        curvature = family.newton_terms(block.y, point.eta(block), block.w)[2]
    ways: Any = family.recession(block.y)
    return ways * (curvature < floor)


def minimum(gram: Array, gradient: Array, penalty: Penalty, coef: Array, error: float) -> Array:
    return minimise(ExplicitHessian(gram), gradient, penalty, coef, error)[0] if len(coef) else coef


def _expand(family: Family, before: Family, point: Point, block: Block) -> _Expansion:
    y, eta, w, X = block.y, point.eta(block), block.w, block.X.dense
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        loss, score, curvature = family.newton_terms(y, eta, w)
        curvature = np.maximum(curvature, LEAST_WEIGHT)
        weighted = X * curvature
        gram = np.dot(weighted, X.T)
        squares = np.append(gram.diagonal(), score @ score)
        return _Expansion(
            loss,
            loss if before is family else float(before.loss(y, eta, w).sum()),
            np.dot(X, score),
            gram,
            LevelSums.of(block, [*weighted, score], squares, curvature),
            total(curvature, len(y)),
            [float(np.min(curvature, initial=np.inf))],
            family.statistics(y, eta, w) if family.learnt else None,
        )


class Newton:
    """Newton's method in β and the effects together, on columns that are independent."""

    def __init__(self, rows: Source, penalty: Penalty, tiers: Tiers | None) -> None:
        self.rows, self.penalty, self.tiers = rows, penalty, tiers

    def descend(
        self, family: Family, start: Point, constant: Callable[[], Point]
    ) -> tuple[Point, Solution]:
        """The gap is the cosine between the scores and the span of the columns and dummies."""
        rows, gap = self.rows, 1.0
        # Under a canonical link the curvature is exact, and convergence is quadratic.
        order = 2 if isinstance(family, GLM) and family.is_canonical and not family.learnt else 1
        family, point, here = self._within_range(family, start, constant)
        for count in range(_MOST_STEPS):
            size = (here.levels.squares[-1] * rows.n / max(here.curvature, TINY)) ** 0.5
            size = max(size, _SETTLED * here.curvature**0.5)  # a perfect fit has no scores
            accuracy = max(min(gap**4, _FORCING), TOLERANCE)
            step, decrement = self._step(here, point, size, accuracy)
            before, gap = gap, decrement**0.5 / size
            following = noise.following(
                family, here.statistics, damped=count > noise.UNDAMPED_STEPS
            )
            left = max(gap * min(gap / before, 1.0) ** order, noise.change(family, following))
            gap = max(gap, TOLERANCE)
            is_late = gap < _NEAR or count >= _USUAL_STEPS
            has_settled = is_late and self._has_settled(family, step)
            if left <= _LAST_GAP and (has_settled or count >= _SETTLING_STEPS):
                point = point.moved(step)
                break
            there = self._line_search(family, following, here, point, step)
            if there is None:
                break
            (point, here), family = there, following
        floor = _VANISHING * here.curvature / rows.n
        if min(here.least) < floor and family.recession(np.ones(1)) is not None:
            sizes = [len(values) for values in point.values]
            ways = partial(_vanished, family, point, floor)
            check_separation(rows, self.penalty.free, self.tiers, sizes, ways)
        if family.noise:
            family = family.finished(self._statistics(family, point))
        converged = left < ACCEPTABLE_GAP and count < _MOST_STEPS - 1
        return point, Solution(point.coef, family, self.penalty, converged=converged, gap=left)

    def _within_range(
        self, family: Family, start: Point, constant: Callable[[], Point]
    ) -> tuple[Family, Point, _Expansion]:
        """A start with a finite loss, which a link such as the inverse may deny the first guess."""
        for share in _SHARES_OF_A_START:
            point, own = start, family
            if share < 1:
                point = (flat := constant()).moved(start.moved(flat, -1.0), share)
            if any(getattr(family, name) is None for name in family.learnt):
                own = family.updated(self._statistics(family, point))
            if np.isfinite((here := self.rows.sum(partial(_expand, own, own, point))).loss):
                return own, point, here
        raise InputError(f"the {family.name} loss is not finite at the starting point.")

    def _statistics(self, family: Family, point: Point) -> Any:
        return self.rows.sum(lambda block: family.statistics(block.y, point.eta(block), block.w))

    def _step(
        self, here: _Expansion, point: Point, size: float, accuracy: float
    ) -> tuple[Point, float]:
        """Newton's step by block elimination, and its decrement.

        With [Π u] = (DᵀWD)⁻ [DᵀWX Dᵀψ], β moves by δ = (XᵀWX − XᵀWDΠ)⁻¹(Xᵀψ − XᵀWDu), and the
        effects by u − Πδ. An error in Π only slows the steps, so it need not be small.
        """
        levels = here.levels
        dummies = levels.dummies(self.tiers.factors if self.tiers else ())
        system = Absorption(self.tiers or Tiers(dummies.factors), dummies.weights)
        lengths = np.append(np.sqrt(levels.squares[:-1]), size)
        shares = np.append(np.full(self.rows.p, min(accuracy**0.5, _FORCING)), accuracy)
        solved = system.solve(levels.sums, shares * lengths, _ROUNDING * lengths).effects
        explained: Any = sum(a.T @ b for a, b in zip(levels.sums, solved, strict=True))
        gram = here.gram - (explained[:-1, :-1] + explained[:-1, :-1].T) / 2
        gradient = here.gradient - explained[:-1, -1]
        move = minimum(gram, gradient, self.penalty, point.coef, TOLERANCE * size) - point.coef
        decrement = explained[-1, -1] + move @ (gram @ move + self.penalty.l2 * move)
        mix = np.append(-move, 1.0)[:, None]
        return Point(move, tuple(each @ mix for each in solved)), max(float(decrement), 0.0)

    def _has_settled(self, family: Family, step: Point) -> bool:
        """Whether the step is short in every row, however little weight the row has.

        If it is long, and only where the likelihood rises for ever, it shows that rows separate.
        """

        def extremes(block: Block) -> tuple[list[Array], list[Array]]:
            moves, ways = step.predictor(block), family.recession(block.y)
            sizes = np.abs(moves)
            if ways is None or sizes.max() <= _SETTLED:
                return [np.full(2, sizes.max())], []
            against = sizes.max(where=moves * ways <= 0, initial=0.0)
            running = block.start + np.flatnonzero(sizes > _RUNNING)
            return [np.array([sizes.max(), against])], [running]

        sizes, running = self.rows.sum(extremes)
        longest, against = np.max(sizes, axis=0)
        if longest > _RUNNING and against < _STILL * longest:
            raise SeparationError(np.concatenate(running))
        return bool(longest <= _SETTLED)

    def _line_search(
        self, family: Family, following: Family, here: _Expansion, point: Point, step: Point
    ) -> tuple[Point, _Expansion] | None:
        """The first of the step and its halvings that does not raise the objective."""
        rounding = SUM_ROUNDING * (abs(here.loss) + here.curvature)
        limit = here.loss + self.penalty.value(point.coef) + rounding
        for halvings in range(_MOST_HALVINGS):
            trial = point.moved(step, 0.5**halvings)
            there = self.rows.sum(partial(_expand, following, family, trial))
            if there.comparable_loss + self.penalty.value(trial.coef) <= limit:
                return trial, there
        return None
