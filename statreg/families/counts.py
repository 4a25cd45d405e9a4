"""Successes and counts, whose canonical links, the logit and the log, have fused terms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special, stats

from statreg.errors import InputError, listing
from statreg.families.base import Goodness
from statreg.families.glm import GLM, Log, Logit
from statreg.linalg import Array, PerRow

# Overdispersion is noted when Pearson's χ²/df is this large, and significant at this level.
_NOTED_RATIO, _NOTED_LEVEL = 1.2, 0.01
# How far from whole a count may be by rounding; and successes, per trial, from a printed share.
_COUNT_ROUNDING, _SHARE_ROUNDING = 1e-7, 1e-3
# Bounds that keep the overdispersed laws' parameters finite and positive.
_LEAST_MEAN, _LEAST_EXCESS, _MOST_CORRELATION = 1e-12, 1e-6, 0.99
# The normal approximation is within a few counts of a quantile.
_MOST_STEPS = 50


class _Counts(GLM):
    """A discrete law with no dispersion of its own, which the data may exceed."""

    can_diverge = True

    def with_dispersion(self, dispersion: float) -> Self:
        return self.with_values(overdispersion=dispersion) if dispersion > 1 else self

    def dispersion(self, nobs: int, edf: float) -> float:
        return self.overdispersion

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        if self.is_canonical:
            return self.newton_terms(y, eta, w)[1:]
        return super().derivatives(y, eta, w)

    def error(self, y: Array, eta: Array, w: PerRow) -> Array:
        return -self.log_density(y, eta, w)

    def notes(self, goodness: Goodness) -> list[str]:
        pearson, df = goodness.pearson, goodness.df_resid
        if self.overdispersion > 1 or pearson is None or df <= 0:
            return []
        if pearson < _NOTED_RATIO * df or special.chdtrc(df, pearson) > _NOTED_LEVEL:
            return []
        return [
            f"Overdispersion: the counts vary {pearson / df:.3g} times as much as {self.name} "
            "noise allows, so classical standard errors are too small. Use cov='HC3'."
        ]


@dataclass(frozen=True)
class Binomial(_Counts):
    """Logistic regression: ρ = log(1 + exp η) − yη.

    The response is 0/1, boolean, a factor of two levels (the second is the success), or a
    proportion with the numbers of trials as weights.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("sex ~ body_mass_g", sr.datasets.load("penguins"), family="binomial")
    >>> round(float(fit.predict({"body_mass_g": [5000]}).iloc[0]), 2)
    0.74
    """

    link = Logit()
    takes_two_levels = True

    @property
    def is_canonical(self) -> bool:
        return isinstance(self.link, Logit)

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        if not self.shows_dispersion(y):
            return None
        needs = "binomial noise needs 0 to 1. Give a proportion, with the trials as weights."
        _refuse_values(label, y, (y < 0) | (y > 1), needs)
        fraction = np.abs(w * y - np.round(w * y))
        if np.any((fraction > _SHARE_ROUNDING * np.maximum(w, 1)) & (y < 1)):
            return (
                f"{label!r} times the weights is not a whole number of successes. Pass the numbers "
                "of trials as weights=, or the standard errors and log-likelihood will be off."
            )
        return None

    def shows_dispersion(self, y: Array) -> bool:
        return bool(np.any(y * (1 - y)))

    def variance_function(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def first_mean(self, y: Array, w: PerRow) -> Array:
        return (w * y + 0.5) / (w + 1)

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        if self.is_canonical:
            return w * (np.log1p(np.exp(-np.abs(eta))) + (np.maximum(eta, 0) - y * eta))
        chance = self.mean(eta)
        return -w * (special.xlogy(y, chance) + special.xlog1py(1 - y, -chance))

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        if not self.is_canonical:
            return super().newton_terms(y, eta, w)
        # All from the odds of the less likely outcome, which neither overflow nor cancel.
        odds = np.exp(-np.abs(eta))
        likely = 1 / (1 + odds)
        unlikely, miss = odds * likely, y - ~np.signbit(eta)
        loss = np.log1p(odds) - miss * eta
        score, curvature = miss + np.copysign(unlikely, eta), likely * unlikely
        if np.ndim(w):
            return float(loss @ w), score * w, curvature * w
        return float(loss.sum()), score, curvature

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        if not self.shows_dispersion(y):
            return -self.loss(y, eta, w)
        ways = -np.log1p(w) - special.betaln(w * y + 1, w * (1 - y) + 1)
        return ways - self.loss(y, eta, w)

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        perfect = w * (special.entr(y) + special.entr(1 - y)) if self.shows_dispersion(y) else 0.0
        return 2 * (self.loss(y, eta, w) - perfect)

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        trials, chance = np.maximum(np.round(w), 1), self.mean(eta)
        if self.overdispersion > 1:
            # The beta-binomial law with this variance, as far as the trials allow it.
            correlation = (self.overdispersion - 1) / np.maximum(trials - 1, 1)
            size = 1 / np.minimum(correlation, _MOST_CORRELATION) - 1
            shapes = size * np.maximum([chance, 1 - chance], _LEAST_MEAN)
            return stats.betabinom.ppf(share, trials, *shapes) / trials
        guess = trials * chance + special.ndtri(share) * np.sqrt(trials * chance * (1 - chance))

        def cdf(count: Array) -> Array:
            return special.bdtr(np.minimum(count, trials), np.asarray(trials, int), chance)

        return _least_count(share, np.minimum(guess, trials), cdf) / trials

    def describe(self) -> str:
        return f"binomial, {self.link.name} link"


@dataclass(frozen=True)
class Poisson(_Counts):
    """Counts with a log link: ρ = exp η − yη. For rates, add `offset(log(exposure))`.

    Examples
    --------
    >>> import statreg as sr
    >>> data = {"visits": [2, 3, 6, 7, 8, 9, 10, 12, 15], "year": range(9)}
    >>> round(float(sr.fit("visits ~ year", data, family="poisson").params["year"]), 3)
    0.195
    """

    link = Log()
    is_canonical = True  # and its terms are written for no other link

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        needs = (
            "Poisson noise needs counts: whole numbers from 0 up. For a rate, use the count as "
            "the response, with offset(log(exposure))."
        )
        _refuse_values(label, y, (y < 0) | (np.abs(y - np.rint(y)) > _COUNT_ROUNDING), needs)
        return None

    def shows_dispersion(self, y: Array) -> bool:
        return True

    def variance_function(self, mean: Array) -> Array:
        return mean

    def first_mean(self, y: Array, w: PerRow) -> Array:
        return y + 0.5

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        return w * (self.mean(eta) - y * eta)

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        rate = self.mean(eta)
        if np.ndim(w):
            y, rate = w * y, w * rate
        return float(rate.sum() - y @ eta), y - rate, rate

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        return -self.loss(y, eta, w) - w * special.gammaln(y + 1)

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        return 2 * w * (y * (np.log(np.maximum(y, 1)) - eta) - (y - self.mean(eta)))

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        rate, z, excess = self.mean(eta), special.ndtri(share), self.overdispersion - 1
        if excess > _LEAST_EXCESS:
            # The negative binomial law with this variance.
            return stats.nbinom.ppf(share, np.maximum(rate, _LEAST_MEAN) / excess, 1 / (1 + excess))
        # Cornish and Fisher's expansion, to the skewness.
        guess = rate + z * np.sqrt(rate) + (z**2 - 1) / 6
        return _least_count(share, guess, lambda count: special.pdtr(count, rate))

    def describe(self) -> str:
        return "Poisson, log link"


def _refuse_values(label: str, y: Array, bad: Array, needs: str) -> None:
    if bad.any():
        values = listing(np.unique(y[bad]), 4)
        raise InputError(f"the response {label!r} holds {values}, but {needs}")


def _least_count(share: float, guess: Array, cdf: Callable[[Array], Array]) -> Array:
    """The least count whose cdf reaches `share`, by single steps from a close guess."""
    count = np.maximum(np.round(guess), 0)
    for _ in range(_MOST_STEPS):
        step = 1.0 * (cdf(count) < share) - ((count > 0) & (cdf(np.maximum(count - 1, 0)) >= share))
        if not step.any():
            break
        count = count + step
    return count
