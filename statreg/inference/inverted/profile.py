"""Intervals and p-values from the profile likelihood, with or without Jeffreys' prior.

The profile at a value is the best fit with one coefficient held there. The signed root of twice
its fall in log-likelihood is nearer to normal than Wald's statistic, and an interval ends where
that root reaches the critical value (Venzon and Moolgavkar 1988).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from statreg.errors import warn
from statreg.families import Beta, Family, StudentT
from statreg.inference import wald
from statreg.inference.estimate import Estimate
from statreg.inference.inversion import LinearInversion
from statreg.linalg import SUM_ROUNDING, Array
from statreg.solvers.profile import Objective, Point

_MOST_STEPS, _MOST_CUTS = 60, 30
# A held fit that stops with a larger decrement than this has not found its optimum.
_UNSOLVED = 0.01
# From a root this near the critical value, one more step leaves about the square of the miss.
_NEAR_ROOT = 1e-4
# A held fit is exact enough once its decrement is this share of its distance from the fall that is
# sought, or is this small; its noise parameters, once they move by this share.
_SHARE_OF_MISS, _NO_GAIN, _SETTLED = 1e-3, 1e-12, 1e-6
# Until a value is rejected, each step multiplies the distance from the estimate by at most this.
_MOST_GROWTH = 3.0
# A test's first step, in standard errors; and the root past which a p-value underflows, so that
# Wald's statistic will do.
_FIRST_STAGE, _NO_CHANCE = 5.0, 40.0
# A profile that cannot be followed past this root has still rejected the value at any usual level.
_DECISIVE = 5.0


class _Held(NamedTuple):
    """The best fit at one value: its fall in log-likelihood, and the slope of that in the value."""

    point: Point
    value: float
    fall: float
    slope: float


@dataclass(eq=False)
class Profile(LinearInversion):
    """The profile of a fit's loss over its `dispersion`, with critical values on `df`.

    As in R's `confint`, Pearson's dispersion and the negative binomial's θ stay at their estimates.
    """

    fitted: Estimate
    covers: Array
    dispersion: float
    df: float = np.inf

    label = "profile likelihood"

    @cached_property
    def _objective(self) -> Objective:
        return Objective(self.fitted.rows, self.fitted.penalty, ~self.fitted.aliased)

    @cached_property
    def _mode(self) -> Point:
        return self._objective.at(self._objective.columns.own(self.fitted.coef), self.fitted.family)

    @staticmethod
    def maximises_noise(family: Family) -> bool:
        """Whether the noise parameters that a family learns are profiled out too."""
        return isinstance(family, StudentT | Beta)

    def test_of(self, combination: Array, estimate: float) -> tuple[float, float]:
        held = self._objective.columns.combination(combination)
        point, centre, spread = self._mode, held @ self._mode.coef, self._spread(held)
        distance, reached = _FIRST_STAGE * spread, 0.0
        # A far value is reached in stages, since one leap would start Newton's method far off.
        for _ in range(_MOST_STEPS):
            is_last = distance >= abs(estimate)
            aim = centre - (estimate if is_last else np.copysign(distance, estimate))
            point, value, fall, _ = self._held(point, held, aim, None if is_last else np.inf)
            size, distance = (2 * fall) ** 0.5, _MOST_GROWTH * abs(value - centre)
            if np.isnan(size):
                break
            if abs(value - centre + estimate) <= _NEAR_ROOT**2 * (abs(estimate) + spread):
                return self._signed(size, estimate)
            if (reached := size) >= _NO_CHANCE:
                return self._signed(max(size, abs(estimate) / spread), estimate)
        # The information has underflowed on the way. The root only rises from the last value on.
        return self._signed(reached if reached > _DECISIVE else np.nan, estimate)

    def _signed(self, root: float, estimate: float) -> tuple[float, float]:
        return np.copysign(root, estimate), wald.p_value(root, self.df)

    def interval_of(self, combination: Array, estimate: float, alpha: float) -> tuple[float, float]:
        held = self._objective.columns.combination(combination)
        critical = wald.critical_value(alpha, self.df)
        return estimate - self._reach(-held, critical), estimate + self._reach(held, critical)

    def as_joint(self, statistic: float, p: float) -> wald.WaldTest:
        kind = wald.LikelihoodRatio if np.isinf(self.df) else wald.WaldTest
        return kind(statistic**2, p, 1, self.df)

    def _spread(self, held: Array) -> float:
        return float(self.dispersion * held @ self._mode.solve(held)) ** 0.5

    def _reach(self, held: Array, critical: float) -> float:
        """How far a combination rises before it is rejected: Newton's method, within a bracket."""
        point, centre = self._mode, held @ self._mode.coef
        inside, outside, distance = 0.0, np.inf, critical * self._spread(held)
        for _ in range(_MOST_STEPS):
            point, value, fall, slope = self._held(point, held, centre + distance, critical**2 / 2)
            if np.isnan(fall):
                warn("A profile could not be followed to the end of an interval, which is NaN.")
                return np.nan
            distance, root = value - centre, (2 * fall) ** 0.5
            inside, outside = (distance, outside) if root < critical else (inside, distance)
            distance += (critical - root) * root / slope if slope > 0 else np.inf
            if abs(critical - root) < _NEAR_ROOT and slope > 0:
                return distance
            if np.isinf(outside):
                distance = min(distance, _MOST_GROWTH * inside)
            elif not inside < distance < outside:
                distance = (inside + outside) / 2
        # Either nothing is rejected, or the profile jumps between two local optima.
        return outside

    def _held(self, start: Point, held: Array, value: float, sought: float | None) -> _Held:
        """At this value, or as far towards it from `start` as Newton's method can be trusted.

        Where the data all but separate, a long step lands where no row has any curvature.
        """
        origin = float(held @ start.coef)
        for _ in range(_MOST_CUTS):
            with np.errstate(all="ignore"):
                found = self._attempt(start, held, value, sought)
            rounding = SUM_ROUNDING * float(np.abs(held) @ np.abs(start.coef))
            is_in_place = abs(found.value - value) <= abs(value - origin) + rounding
            is_solved = found.point.decrement < _UNSOLVED * max(self.dispersion, 1)
            if is_solved and np.isfinite(found.slope) and is_in_place:
                return found
            value = (origin + value) / 2
        return _Held(start, origin, np.nan, np.nan)

    def _attempt(self, start: Point, held: Array, value: float, sought: float | None) -> _Held:
        objective, scale = self._objective, self.dispersion

        def fall_at(point: Point) -> float:
            left = point.decrement * point.family.loss_scale / 2
            return (point.value - left - self._mode.value) / scale

        def is_enough(point: Point) -> bool:
            miss = 0.0 if sought is None else min(abs(fall_at(point) - sought), 1.0)
            return point.decrement < _SHARE_OF_MISS * miss + _NO_GAIN

        point = objective.moved(start, held, value)
        if point.family.learnt and self.maximises_noise(point.family):
            point = objective.with_noise(point, held, _SETTLED)
            fall, scale = self.fitted.totals.llf - self._llf(point), point.family.loss_scale
        else:
            point = objective.minimum(point, held, is_enough)
            fall = fall_at(point)
        # By the envelope theorem, the slope is the constraint's Lagrange multiplier.
        way = point.solve(held)
        slope = -(way @ point.gradient) / (way @ held) / scale
        return _Held(point, float(held @ point.coef), max(fall, 0.0), slope)

    def _llf(self, point: Point) -> float:
        coef, family = point.coef, point.family
        return self._objective.rows.sum(
            lambda block: float(family.log_density(block.y, block.eta(coef), block.w).sum())
        )
