"""Overdispersed counts: a Poisson law whose rate is itself drawn from a gamma law."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from statreg.errors import check_number
from statreg.families.base import Goodness
from statreg.families.counts import Counts, negative_binomial_cdf
from statreg.families.gamma_functions import (
    digamma_excess,
    log_ratio,
    stirling_error,
    trigamma_excess,
)
from statreg.families.links import LARGEST_ETA, Log
from statreg.families.ranges import are_whole, refuse_values
from statreg.linalg import TINY, Array, PerRow
from statreg.linalg.blocks import total

# Stands for an infinite θ in the formulas, which then give Poisson's values to every digit.
_VAST_THETA = 1e100
# One step moves θ by at most this factor.
_LONGEST_STEP = 4.0
# In standard errors of 1/θ: a step that is only rounding, and a value that is all but zero.
_NO_STEP, _NEAR_POISSON = 1e-9, 0.1
# A larger θ than this is taken to leave the rows' information, and so the best λ, as it is.
_NEARLY_POISSON_THETA = 100.0
# With a mean squared residual below this, the fit passes through every count.
_EXACT = 1e-6


class ThetaSums(NamedTuple):
    """The log-likelihood's slope and curvature in log θ, and the moments that bound a step."""

    score: float
    curvature: float
    # Σ w, Σ w μ², Σ w (y − μ)² and Σ w y.
    weight: float
    mean_squares: float
    residual_squares: float
    total_count: float

    def less(self, slope: float) -> ThetaSums:
        """With a term of this slope taken from the log-likelihood: one that falls as 1/θ does."""
        return self._replace(score=self.score - slope, curvature=self.curvature - slope)


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Counts with the variance μ + μ²/θ and a log link, as in R's `glm.nb`.

    Parameters
    ----------
    theta
        The shape; statsmodels' and Stata's alpha is 1/θ. If left out it is learnt by maximum
        likelihood, and is infinite for counts that vary no more than Poisson's.

    Examples
    --------
    >>> import statreg as sr
    >>> data = {"visits": [0, 5, 1, 9, 2, 14, 4, 30, 11], "year": range(9)}
    >>> round(sr.fit("visits ~ year", data, family="negbin").family.theta, 2)
    2.1
    """

    theta: Any = None

    link = Log()
    noise = shapes = ("theta",)
    # The standard error of a learnt θ, from the observed information.
    theta_se = np.nan

    def __post_init__(self) -> None:
        if self.theta is not None and self.theta != np.inf:
            check_number("theta", self.theta)

    @property
    def _theta(self) -> float:
        """θ for the formulas. Until it is learnt, the geometric law gives a first guess."""
        return 1.0 if self.theta is None else min(self.theta, _VAST_THETA)

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        needs = "negative binomial noise needs counts: whole numbers from 0 up"
        refuse_values(label, y, (y < 0) | ~are_whole(y), needs)
        return None

    def variance_function(self, mean: Array) -> Array:
        return mean + mean * mean / self._theta

    def first_mean(self, y: Array, w: PerRow) -> Array:
        return y + 0.5

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        return w * self._loss(y, *self._odds(eta))

    def _odds(self, eta: Array) -> tuple[Array, Array]:
        """log(μ/θ), and the lesser of μ/θ and θ/μ, from which nothing overflows or cancels."""
        odds = self.mean(eta) / self._theta
        return eta - np.log(self._theta), np.minimum(odds, 1 / np.maximum(odds, 1))

    def _loss(self, y: Array, log_odds: Array, odds: Array) -> Array:
        """θ log(1 + μ/θ) + y log(1 + θ/μ): the logistic loss of y successes and θ failures."""
        theta = self._theta
        return (y + theta) * np.log1p(odds) + np.maximum(theta * log_odds, -y * log_odds)

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        mean = self.mean(eta)
        damping = w / (1 + mean / self._theta)
        return (y - mean) * damping, mean * damping

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        log_odds, odds = self._odds(eta)
        loss, likely = self._loss(y, log_odds, odds), 1 / (1 + odds)
        expected = (y + self._theta) * odds * likely
        score = np.where(log_odds < 0, y - expected, expected - self._theta)
        curvature = expected * likely
        if np.ndim(w):
            return float(loss @ w), score * w, curvature * w
        return float(loss.sum()), score, curvature

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        # By Stirling's formula, so that a large count or θ cancels exactly (Loader 2000).
        theta, count = self._theta, np.maximum(y, 1)
        errors = stirling_error(count + theta) - stirling_error(theta) - stirling_error(count)
        at_its_mean = errors - np.log(2 * np.pi * count * (1 + count / theta)) / 2
        return w * (y > 0) * at_its_mean - self.deviance(y, eta, w) / 2

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        theta, mean, count = self._theta, self.mean(np.maximum(eta, -LARGEST_ETA)), np.maximum(y, 1)
        size, expected = count + theta, mean + theta
        gap = (count - mean) / size * (theta / expected)
        successes = y * log_ratio(count / size, mean / expected, gap)
        return 2 * w * (successes - theta * log_ratio(y + theta, expected, y - mean))

    def cdf(self, count: Array, eta: Array, w: PerRow) -> Array:
        return negative_binomial_cdf(count, self.mean(eta), self._theta)

    def statistics(self, y: Array, eta: Array, w: PerRow) -> ThetaSums:
        def summed(values: Array) -> float:
            return float(values @ w if np.ndim(w) else values.sum())

        mean = self.mean(eta)
        residual, score, curvature = y - mean, 0.0, 0.0
        if self.theta not in (None, np.inf):
            # With d = (y − μ)/(θ + μ), ∂ℓ/∂θ = log(1 + d) − d + [ψ(x) − log x] from θ to θ + y.
            theta, size = self.theta, y + self.theta
            d = residual / (theta + mean)
            counts, weights = _tabulated(y, w)
            first = weights @ (digamma_excess(counts + theta) - digamma_excess(theta))
            second = weights @ (trigamma_excess(counts + theta) - trigamma_excess(theta))
            score = theta * (first + summed(log_ratio(size, theta + mean, residual) - d))
            curvature = -score - theta**2 * (second + summed(d * d / size))
        moments = summed(mean * mean), summed(residual * residual), summed(y)
        return ThetaSums(score, curvature, total(w, len(y)), *moments)

    def updated(self, statistics: ThetaSums) -> Self:
        return self.with_values(theta=float(_next_theta(self.theta, statistics)))

    def finished(self, statistics: ThetaSums) -> Self:
        if not (self.learnt and statistics.curvature > 0):
            return self.with_values(theta_se=np.nan) if self.learnt else self
        return self.with_values(theta_se=float(self.theta / statistics.curvature**0.5))

    @property
    def penalty_unit(self) -> float:
        return min(self._theta, _NEARLY_POISSON_THETA)

    def for_prediction(self, nobs: int, edf: float) -> Self:
        return self.with_values(theta=self.theta / self.shape_unbiasing(nobs, edf))

    def describe(self) -> str:
        return "negative binomial, log link"

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        own = [(self.label_of("Theta"), self.theta)]
        if np.isfinite(self.theta_se):
            own.append(("SE of theta", self.theta_se))
        return [*super().facts(goodness), *own]

    def notes(self, goodness: Goodness) -> list[str]:
        if not (self.learnt and self.theta == np.inf):
            return []
        return ["The counts vary no more than Poisson's, so theta is infinite: this is that fit."]


def _tabulated(y: Array, w: PerRow) -> tuple[Array, Array]:
    """Counts and their total weights, so that the slow functions see each small count once."""
    if y.max(initial=0) >= len(y):
        return y, np.broadcast_to(w, len(y))
    weights = np.bincount((y + 0.5).astype(np.intp), w if np.ndim(w) else None)
    counts = np.flatnonzero(weights)
    return counts, weights[counts]


def _next_theta(theta: float | None, sums: ThetaSums) -> float:
    """A step of Newton's method. It starts from too much overdispersion, since the likelihood may
    have a lesser peak at none: a few large counts that are fitted exactly make one.
    """
    # At α = 1/θ = 0, the score in α is ½ Σ w ((y − μ)² − y), and the information ½ Σ w μ².
    squares = max(sums.mean_squares, TINY)
    if theta is None:
        return 1 / max(sums.residual_squares / squares, 1.0)
    if not sums.total_count or sums.residual_squares < _EXACT * min(sums.weight, sums.total_count):
        return np.inf  # nothing varies
    if theta == np.inf:
        alpha = (sums.residual_squares - sums.total_count) / squares
        return 1 / alpha if alpha * (squares / 2) ** 0.5 > _NO_STEP else np.inf
    score, curvature = sums.score, sums.curvature
    if score**2 <= _NO_STEP**2 * abs(curvature):
        return theta
    if score < 0:
        step = score / curvature if curvature > 0 else -np.inf
        return theta * max(np.exp(step), 1 / _LONGEST_STEP)
    # Upwards the step is in α, which can reach zero. There the curvature is θ² (c − s).
    shrinkage = 1 - score / (curvature - score) if curvature > score else 0.0
    if shrinkage <= 0 and (squares / 2) ** 0.5 < _NEAR_POISSON * theta:
        return np.inf
    return theta / max(shrinkage, 1 / _LONGEST_STEP)
