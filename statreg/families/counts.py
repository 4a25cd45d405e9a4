"""Successes and counts, with the logit and log links."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special, stats

from statreg.errors import InputError, listing
from statreg.families.base import Family, Goodness
from statreg.linalg import Array, PerRow
from statreg.notation import notation

# Far past any real rate, and small enough that sums of squares of its exponential are finite.
_LARGEST_ETA = 300.0


class _Counts(Family):
    can_diverge = True

    def with_dispersion(self, dispersion: float) -> Self:
        return self.with_values(overdispersion=dispersion) if dispersion > 1 else self

    def error(self, y: Array, eta: Array, w: PerRow) -> Array:
        return -self.log_density(y, eta, w)

    def facts(self, goodness: Goodness) -> list[tuple[str, float]]:
        facts = [("Deviance", goodness.deviance), ("Null deviance", goodness.null_deviance)]
        if goodness.pearson is not None and goodness.df_resid > 0:
            facts.append((notation("Pearson χ²/df"), goodness.pearson / goodness.df_resid))
        if self.overdispersion > 1:
            facts.append(("Dispersion (learnt)", self.overdispersion))
        return facts

    def notes(self, goodness: Goodness) -> list[str]:
        pearson, df = goodness.pearson, goodness.df_resid
        if self.overdispersion > 1:
            return []
        if pearson is None or df <= 0 or pearson < 1.2 * df or special.chdtrc(df, pearson) > 0.01:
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

    takes_two_levels = True

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        if not np.any(y * (1 - y)):
            return None
        needs = "binomial noise needs 0 to 1. Give a proportion, with the trials as weights."
        _refuse_values(label, y, (y < 0) | (y > 1), needs)
        successes = w * y
        if np.any((np.abs(successes - np.round(successes)) > 1e-3 * np.maximum(w, 1)) & (y < 1)):
            return (
                f"{label!r} times the weights is not a whole number of successes. Pass the numbers "
                "of trials as weights=, or the standard errors and log-likelihood will be off."
            )
        return None

    def shows_dispersion(self, y: Array) -> bool:
        return bool(np.any(y * (1 - y)))

    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def mean_slope(self, eta: Array) -> PerRow:
        odds = np.exp(-np.abs(eta))
        return odds / np.square(1 + odds)

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        return w * self.mean_slope(eta)

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        return w * (np.log1p(np.exp(-np.abs(eta))) + (np.maximum(eta, 0) - y * eta))

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        return self.newton_terms(y, eta, w)[1:]

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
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
        if not np.any(y * (1 - y)):
            return -self.loss(y, eta, w)
        ways = -np.log1p(w) - special.betaln(w * y + 1, w * (1 - y) + 1)
        return ways - self.loss(y, eta, w)

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        perfect = w * (special.entr(y) + special.entr(1 - y)) if np.any(y * (1 - y)) else 0.0
        return 2 * (self.loss(y, eta, w) - perfect)

    def first_guess(self, y: Array, w: PerRow) -> tuple[Array, PerRow]:
        share = (w * y + 0.5) / (w + 1)
        return np.log(share / (1 - share)), w * share * (1 - share)

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        trials, chance = np.maximum(np.round(w), 1), self.mean(eta)
        if self.overdispersion > 1:
            # The beta-binomial law with this variance, as far as the trials allow it.
            correlation = np.minimum((self.overdispersion - 1) / np.maximum(trials - 1, 1), 0.99)
            size = 1 / correlation - 1
            shapes = size * np.maximum([chance, 1 - chance], 1e-12)
            return stats.betabinom.ppf(share, trials, *shapes) / trials
        guess = trials * chance + special.ndtri(share) * np.sqrt(trials * self.mean_slope(eta))

        def cdf(count: Array) -> Array:
            return special.bdtr(np.minimum(count, trials), np.asarray(trials, int), chance)

        return _least_count(share, np.minimum(guess, trials), cdf) / trials

    def describe(self) -> str:
        return "binomial, logit link"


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

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        needs = (
            "Poisson noise needs counts: whole numbers from 0 up. For a rate, use the count as "
            "the response, with offset(log(exposure))."
        )
        _refuse_values(label, y, (y < 0) | (np.abs(y - np.rint(y)) > 1e-7), needs)
        return None

    def shows_dispersion(self, y: Array) -> bool:
        return True

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, _LARGEST_ETA))

    mean_slope = mean

    def information(self, y: Array, eta: Array, w: PerRow) -> PerRow:
        return w * self.mean(eta)

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        return w * (self.mean(eta) - y * eta)

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        return self.newton_terms(y, eta, w)[1:]

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        rate = self.mean(eta)
        if np.ndim(w):
            y, rate = w * y, w * rate
        return float(rate.sum() - y @ eta), y - rate, rate

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        return -self.loss(y, eta, w) - w * special.gammaln(y + 1)

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        return 2 * w * (y * (np.log(np.maximum(y, 1)) - eta) - (y - self.mean(eta)))

    def first_guess(self, y: Array, w: PerRow) -> tuple[Array, PerRow]:
        return np.log(y + 0.5), w * (y + 0.5)

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        rate, z, excess = self.mean(eta), special.ndtri(share), self.overdispersion - 1
        if excess > 1e-6:
            # The negative binomial law with this variance.
            return stats.nbinom.ppf(share, np.maximum(rate, 1e-12) / excess, 1 / (1 + excess))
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
    for _ in range(50):
        step = 1.0 * (cdf(count) < share) - ((count > 0) & (cdf(np.maximum(count - 1, 0)) >= share))
        if not step.any():
            break
        count = count + step
    return count
