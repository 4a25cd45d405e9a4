"""Shares strictly between 0 and 1: beta regression (Ferrari and Cribari-Neto 2004)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from statreg.errors import InputError, check_number
from statreg.families.base import Family, Goodness
from statreg.families.gamma_functions import (
    digamma_excess,
    log_ratio,
    stirling_error,
    trigamma_excess,
)
from statreg.families.glm import LEAST_CURVATURE
from statreg.families.links import LARGEST_ETA, Logit
from statreg.families.ranges import refuse_values
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import total

# One step moves log φ by at most this much.
_LONGEST_STEP = 2.0
# Past this precision the noise is the rounding of the shares.
_MOST_PRECISION = 1e24
# The first guess moves each share this far towards their mean, since the logit of one that is
# nearly 0 or 1 is far beyond its mean's.
_SHRINKAGE = 0.1


class PrecisionSums(NamedTuple):
    """The log-likelihood's slope in log φ, and its expected curvature."""

    score: float
    curvature: float

    def less(self, slope: float) -> PrecisionSums:
        """With a term of this slope taken from the log-likelihood."""
        return self._replace(score=self.score - slope)


@dataclass(frozen=True)
class Beta(Family):
    """Shares with the variance μ(1 − μ)/(1 + φ) and a logit link, as in R's `betareg`.

    For shares that may be exactly 0 or 1, use `family="binomial"`.

    Parameters
    ----------
    precision
        φ. If left out, it is learnt by maximum likelihood, or beside many penalised columns
        by REML.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("I(foodexp / 5000) ~ log(income)", sr.datasets.load("engel"), family="beta")
    >>> round(fit.family.precision)
    329
    """

    precision: Any = None

    link = Logit()
    noise = shapes = ("precision",)
    measure = "density"
    # The standard error of a precision that is learnt by maximum likelihood.
    precision_se = np.nan

    def __post_init__(self) -> None:
        if self.precision is not None:
            check_number("precision", self.precision)

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        needs = "Beta noise needs values strictly between 0 and 1"
        remedy = "Divide percentages by 100." if y.min() > 0 and 1 < y.max() < 100 else ""
        refuse_values(label, y, (y <= 0) | (y >= 1), needs, remedy)
        return None

    def mean(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def mean_slope(self, eta: Array) -> Array:
        return self.link.mean_slope(eta)

    def first_guess(self, y: Array, w: PerRow) -> tuple[Array, PerRow]:
        mean = (1 - _SHRINKAGE) * y + _SHRINKAGE * np.sum(w * y) / total(w, len(y))
        eta = self.link.eta(mean)
        # Until φ is learnt, the spread about the mean gives a lower bound for it.
        known = self if self.precision else self.with_values(precision=_spread_precision(y))
        return eta, known.information(y, eta, w)

    def _means(self, eta: Array) -> tuple[Array, Array]:
        """μ and 1 − μ, to full precision and above zero. The law's shapes are φ times these."""
        eta = np.clip(eta, -LARGEST_ETA, LARGEST_ETA)
        return special.expit(eta), special.expit(-eta)

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        # By Stirling's formula, so that a large φ cancels exactly.
        phi, (mean, rest) = self.precision, self._means(eta)
        errors = stirling_error(phi) - stirling_error(phi * mean) - stirling_error(phi * rest)
        peak = np.log(phi * mean * rest / (2 * np.pi)) / 2 + errors - np.log(y) - np.log1p(-y)
        above, below = _log_ratios(y, mean, rest)
        # Past the bound on η, the log-density goes on falling as log μ does.
        beyond = np.maximum(np.abs(eta) - LARGEST_ETA, 0)
        return w * (peak + phi * (mean * above + rest * below) - beyond)

    def _surprises(self, y: Array, mean: Array, rest: Array) -> tuple[Array, Array]:
        """log y and log(1 − y), less their expectations but for a common term."""
        phi, (above, below) = self.precision, _log_ratios(y, mean, rest)
        return above - digamma_excess(phi * mean), below - digamma_excess(phi * rest)

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        mean, rest = self._means(eta)
        above, below = self._surprises(y, mean, rest)
        return w * self.precision * mean * rest * (above - below), self.information(y, eta, w)

    def _spreads(self, mean: Array, rest: Array) -> tuple[Array, Array]:
        """a² ψ′(a) − a, for each of the two shapes a."""
        a, b = self.precision * mean, self.precision * rest
        return a * (a * trigamma_excess(a)), b * (b * trigamma_excess(b))

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        # (φ μ′)² (ψ′(a) + ψ′(b)).
        mean, rest = self._means(eta)
        first, second = self._spreads(mean, rest)
        return w * (self.precision * mean * rest + rest * rest * first + mean * mean * second)

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        score, expected = self.derivatives(y, eta, w)
        observed = expected + score * np.tanh(eta / 2)
        loss = float(self.loss(y, eta, w).sum())
        return loss, score, np.maximum(observed, LEAST_CURVATURE * expected)

    def shape_information(self, eta: Array, w: PerRow) -> tuple[Array, Array]:
        phi, (mean, rest) = self.precision, self._means(eta)
        first, second = self._spreads(mean, rest)
        own = first + second - phi * (phi * trigamma_excess(phi))
        return w * (rest * first - mean * second), w * own

    def for_descent(self) -> Self:
        return self.fixed()

    def statistics(self, y: Array, eta: Array, w: PerRow) -> Any:
        mean, rest = self._means(eta)
        if self.precision is None:
            return np.array([np.sum(w * mean * rest), np.sum(w * np.square(y - mean))])
        above, below = self._surprises(y, mean, rest)
        score = self.precision * (mean * above + rest * below + digamma_excess(self.precision))
        return PrecisionSums(np.sum(w * score), self.shape_information(eta, w)[1].sum())

    def updated(self, statistics: Any) -> Self:
        first, second = map(float, statistics)
        if self.precision is None:
            # By the method of moments, with φ for 1 + φ so that it is positive.
            precision = first / second if second else np.inf
        else:
            # Newton's step in 1/φ, which is exact where the law is nearly normal.
            bounds = np.exp([-_LONGEST_STEP, _LONGEST_STEP])
            precision = self.precision / float(np.clip(1 - first / second, *bounds))
        if precision > _MOST_PRECISION:
            raise InputError(
                "the fit passes through every share, so Beta noise has no finite precision. "
                "Use fewer columns, or give it with sr.Beta(precision=...)."
            )
        return self.with_values(precision=precision)

    @property
    def penalty_unit(self) -> float:
        return 1 + self.precision

    def for_prediction(self, nobs: int, edf: float) -> Self:
        return self.with_values(precision=self.precision / self.shape_unbiasing(nobs, edf))

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        mean, rest = self._means(eta)
        return special.betaincinv(self.precision * mean, self.precision * rest, share)

    def cumulative(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, Array]:
        mean, rest = self._means(eta)
        below = special.betainc(self.precision * mean, self.precision * rest, y)
        return below, below

    def describe(self) -> str:
        return "Beta, logit link"

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        facts = [(self.label_of("Precision"), self.precision)]
        has_se = np.isfinite(self.precision_se)
        return [*facts, ("SE of precision", self.precision_se)] if has_se else facts


def _log_ratios(y: Array, mean: Array, rest: Array) -> tuple[Array, Array]:
    """log(y/μ) and log((1 − y)/(1 − μ)), with their digits kept where y is near μ."""
    residual = np.where(mean < 0.5, y - mean, rest - (1 - y))
    return log_ratio(y, mean, residual), log_ratio(1 - y, rest, -residual)


def _spread_precision(y: Array) -> float:
    mean, variance = y.mean(), y.var()
    return float(mean * (1 - mean) / variance) if variance > 0 else 1.0
