"""A quantile's intervals by inverting the rank-score test (Koenker 1994), as `rq(se="rank")` does.

With a coefficient held at its true value, the scores of the best fit are like coin tosses, whatever
the noise's density. Their sum along that coefficient's column is the slope of the loss there. So an
interval ends where that slope is critical, which is the optimum of a tilted programme.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from statreg.inference import wald
from statreg.inference.estimate import Estimate
from statreg.inference.inversion import LinearInversion
from statreg.linalg import TINY, Array, PerRow
from statreg.linalg.hashing import hashed, row_hashes
from statreg.linalg.hessian import ExplicitHessian
from statreg.linalg.matrix import Matrix
from statreg.solvers import quantile
from statreg.solvers.interior_point import Programme
from statreg.solvers.quadratic import Factorisation
from statreg.solvers.rank import Conditioned

# An end is infinite if it moves the fit by this many times the range of the residuals.
_FAR = 1e3
# Ties make the slope jump at zero, so it is read this share of the way to the estimate: on the side
# that is the kinder to the hypothesis. An estimate below the second share of `_FAR` is zero.
_ASIDE, _ZERO = 1e-5, 1e-11
# The saddlepoint is sought up to this tilt of the largest term, where its toss is all but certain.
_MOST_TILT = 200.0
# Rows move alike if their moves agree to this many digits.
_SAME_DIGITS = 6


class RankScoreTest(wald.WaldTest):
    name = "Rank-score"


class _Tilted(NamedTuple):
    """A sum's mean under an exponential tilt, and the normal deviate of that mean."""

    mean: float
    deviate: float


@dataclass(frozen=True, eq=False)
class _Tosses:
    """The law of Σ z (b − τ), for independent b that are 1 with chance τ.

    It is skewed if few rows decide it, and then the normal law has too thin a tail on one side.
    The saddlepoint approximation (Daniels 1954) guards that side, at the whole of the test's level.
    """

    z: Array
    tau: float

    @cached_property
    def _largest(self) -> float:
        return float(np.abs(self.z).max())

    @cached_property
    def sd(self) -> float:
        return float(self.tau * (1 - self.tau) * self.z @ self.z) ** 0.5

    def _tilted(self, tilt: float) -> _Tilted:
        exponents = self.z * (tilt / self._largest)
        # A toss's moment generating function is 1 + τ(eˣ − 1).
        excess = self.tau * np.expm1(exponents)
        chances = (self.tau + excess) / (1 + excess)
        divergence = chances @ exponents - np.log1p(excess).sum()
        return _Tilted(float(self.z @ (chances - self.tau)), max(2 * divergence, 0.0) ** 0.5)

    def _where(self, excess: Callable[[_Tilted], float], deviate: float) -> _Tilted:
        """At the tilt where `excess` reaches 0, which is near this deviate; or at the last tilt."""
        tilted = cache(self._tilted)
        # Under the normal law, a tilt t of z gives the deviate t sd.
        low, high = 0.0, min(deviate / self.sd * self._largest, _MOST_TILT)
        while excess(tilted(high)) < 0:
            if high == _MOST_TILT:
                return tilted(high)
            low, high = high, min(2 * high, _MOST_TILT)
        return tilted(optimize.brentq(lambda tilt: excess(tilted(tilt)), low, high))

    def p_value(self, total: float, df: float) -> float:
        if not total > 0:
            return 1.0
        guard = self._where(lambda tilted: tilted.mean - total, total / self.sd)
        return float(max(wald.p_value(total / self.sd, df), special.ndtr(-guard.deviate)))

    def critical(self, alpha: float, df: float) -> float:
        """The least sum that is rejected."""
        usual = wald.critical_value(alpha, df) * self.sd
        if alpha >= 0.5:
            return usual
        wanted = -special.ndtri(alpha)
        total, deviate = self._where(lambda tilted: tilted.deviate - wanted, wanted)
        return max(usual, total) if special.ndtr(-deviate) < alpha * (1 + _ASIDE) else np.inf


@dataclass(eq=False)
class RankInversion(LinearInversion):
    """`densities` are those of each row's noise at the quantile, at weight 1 and up to a factor."""

    fitted: Estimate
    covers: Array
    densities: PerRow = 1.0
    has_ties: bool = False

    label = "rank inversion"

    @cached_property
    def _columns(self) -> Conditioned:
        fitted = self.fitted
        return Conditioned(fitted.rows, ~fitted.aliased, fitted.penalty.free)

    @cached_property
    def _programme(self) -> Programme:
        """In the step from the estimate, so that its response is the residuals."""
        fitted, rows = self.fitted, self._columns.rows
        block = fitted.rows.whole()
        X, w = self._columns.columns(block.X), np.broadcast_to(block.w, rows.n)
        tau, penalty = fitted.family.target_quantile or 0.5, fitted.penalty.among(~fitted.aliased)
        return Programme(
            X, block.y - fitted.eta(block), w, tau, penalty, rows.largest_factor, False
        )

    @cached_property
    def _pooled(self) -> Programme:
        """The same programme with equal rows merged, which tied responses often are."""
        X, residual, w, *_ = programme = self._programme
        keys = hashed(row_hashes(X)) + row_hashes(Matrix(residual[None]))
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        return programme.rows(firsts)._replace(w=np.bincount(places, w))

    @cached_property
    def _bread(self) -> Factorisation:
        X, _, w, _, penalty, largest_factor, _ = self._programme
        hessian = ExplicitHessian(X.gram(w**2 * self.densities))
        return Factorisation(hessian, penalty.l2, largest_factor)

    def _along(self, combination: Array) -> tuple[Array, Array, float]:
        """How the others follow a rise of 1 in cᵀβ; how each row moves; and a rise that is far."""
        X, residual, w, *_ = self._programme
        way = self._bread(combination)
        way /= combination @ way
        moves = w * X.times(way)
        return way, moves, _FAR * np.ptp(w * residual) / np.sqrt(np.mean(moves**2))

    def test_of(self, combination: Array, estimate: float) -> tuple[float, float]:
        programme = self._pooled
        towards_zero = -np.sign(estimate or 1.0) * self._columns.combination(combination)
        way, moves, far = self._along(towards_zero)
        if abs(estimate) <= _ZERO * far:
            return 0.0, 1.0
        # A row this heavy is fitted exactly, and so holds the coefficient.
        tau, rise = programme.tau, abs(estimate) * (1 - _ASIDE)
        weight = 2 * np.abs(moves).sum() / min(tau, 1 - tau)
        scores = quantile.with_row(programme, towards_zero, rise, weight, way * rise).scores[:-1]
        total, law = max(float(-way @ programme.X.inner(scores)) / 2, 0.0), _Tosses(moves, tau)
        if blur := self._blur(moves):
            is_past = rise > self._rise(towards_zero, total, blur)
            total = total + blur if is_past else max(total - blur, 0.0)
        return np.copysign(total / law.sd, estimate), law.p_value(total, self.fitted.df_resid)

    def interval_of(self, combination: Array, estimate: float, alpha: float) -> tuple[float, float]:
        combination = self._columns.combination(combination)
        below, above = (self._reach(side * combination, alpha) for side in (-1, 1))
        # An end that ties put on zero must not exclude it by rounding.
        ends = np.array([estimate - below, estimate + above])
        return tuple(np.where(np.abs(ends) > _ZERO * self._along(combination)[2], ends, 0.0))

    def as_joint(self, statistic: float, p: float) -> wald.WaldTest:
        return RankScoreTest(statistic**2, p, 1, self.fitted.df_resid)

    def _reach(self, combination: Array, alpha: float) -> float:
        """How far cᵀβ rises before it is rejected."""
        moves = self._along(combination)[1]
        critical = _Tosses(moves, self._programme.tau).critical(alpha, self.fitted.df_resid)
        return self._rise(combination, critical, self._blur(moves))

    def _blur(self, moves: Array) -> float:
        """A quarter of the step in which the sum moves, if it only compares groups; else 0.

        No critical value has the right level among such steps. So an end is halfway between those
        for a little less and a little more, as Hettmansperger and Sheather (1986) interpolate.
        """
        steps = np.unique(np.round(moves / np.abs(moves).max(), _SAME_DIGITS))
        is_stepped = np.count_nonzero(steps) <= 2 and not self.has_ties
        return float(np.ptp(np.append(moves, 0.0))) / 4 if is_stepped else 0.0

    def _rise(self, combination: Array, total: float, blur: float = 0.0) -> float:
        """Where the sum reaches this total. A row far above the fit tilts the loss by as much."""
        if blur:
            return sum(self._rise(combination, total + side) for side in (-blur, blur)) / 2
        if not 0 < total < np.inf:
            return max(total, 0.0)
        programme, (way, _, far) = self._pooled, self._along(combination)
        found = quantile.with_row(programme, combination, far, total / programme.tau, 0 * way)
        rise = max(float(combination @ found.coef), 0.0)
        return rise if rise < far / 2 + TINY else np.inf
