"""Successes and counts. Under their canonical links, the logit and the log, terms are fused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from statreg.errors import InputError
from statreg.families.continuous import amount_quantile, share_quantile
from statreg.families.glm import GLM
from statreg.families.links import Log, Logit, as_link
from statreg.families.ranges import are_whole, refuse_values
from statreg.linalg import SUM_ROUNDING, Array, PerRow
from statreg.linalg.blocks import Source, at

# How far from whole the successes may be, per trial, when they come from a printed share.
_SHARE_ROUNDING = 1e-3
# Bounds that keep the overdispersed laws' parameters finite and positive.
_LEAST_MEAN, _LEAST_EXCESS, _MOST_CORRELATION = 1e-12, 1e-6, 0.99
# Past this ratio of θ to the mean, the negative binomial law is Poisson's.
_POISSON_RATIO, _MOST_MEAN = 1e12, 1e100
# So many chances above ½ have a product that cannot underflow. Its logarithm keeps enough digits
# if their own average at least this much.
_FACTORS, _LEAST_SURPRISE = 64, 0.01
# Past this many trials, a beta-binomial cdf is approximated and not summed.
_MOST_SUMMED = 1000
# The search for a quantile starts within this share of its guess. These steps span float64.
_FIRST_BRACKET, _MOST_STEPS = 1e-6, 64
# Quantiles are first found at the ends of runs of this many sorted rows.
_RUN = 64


def pearson_sums(squares: Array, information: PerRow) -> Array:
    """Σr², Σar², Σa and Σa², for squared Pearson residuals r² and each row's share a.

    That is 1, or the events that the row expects if they are fewer: one event where 0.001 are
    expected adds 1,000 to Σr².
    """
    shares = np.broadcast_to(np.minimum(information, 1.0), len(squares))
    return np.array([squares.sum(), shares @ squares, shares.sum(), shares @ shares])


class Counts(GLM):
    """A discrete law with no dispersion of its own, which the data may exceed."""

    measure = "probability"
    # Whether new responses are amounts or shares, of which the law gives only the variance.
    is_continuous = False
    # How much of the weighted response counts as one event, for Jeffreys' prior.
    event = 1.0

    @property
    def loss_scale(self) -> float:
        return self.event

    def recession(self, y: Array) -> Array | None:
        return -1.0 * (y == 0)

    def pooled(self, rows: Source) -> Source:
        return rows if self.noise else rows.pooled()  # a shape is learnt from a count of the rows

    def shows_dispersion(self, y: Array) -> bool:
        # A shape takes up any excess. Rows of 0 and 1 have none: as events over a time at risk,
        # an early one would only inflate their χ².
        return not self.noise and bool(np.any(y * (1 - y)))

    def with_dispersion(self, dispersion: float) -> Self:
        return self.with_values(overdispersion=dispersion) if 0 < dispersion != 1 else self

    def dispersion(self, nobs: int, edf: float) -> float:
        return self.overdispersion

    def trials(self, w: PerRow) -> PerRow:
        """What the response is multiplied by to give a count."""
        return 1.0

    def cdf(self, count: Array, eta: Array, w: PerRow) -> Array:
        """The chance of at most this count, which is from 0 up."""
        raise NotImplementedError

    def cumulative(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, Array]:
        count = np.rint(y * self.trials(w))
        return self.cdf(np.maximum(count - 1, 0), eta, w) * (count > 0), self.cdf(count, eta, w)

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        # At one weight it rises with η, in steps. So rows between two with one value share that.
        order = np.lexsort((eta, np.asarray(w))) if np.ndim(w) else np.argsort(eta)
        ends = np.append(order[::_RUN], order[-1:])
        at_ends = self._searched(share, eta[ends], at(w, ends))
        is_flat = (at_ends[:-1] == at_ends[1:]) & (at(w, ends[:-1]) == at(w, ends[1:]))
        runs, found = np.arange(len(eta)) // _RUN, np.empty(len(eta))
        found[order] = at_ends[runs]
        others = order[~is_flat[runs]]
        found[others] = self._searched(share, eta[others], at(w, others))
        return found

    def _searched(self, share: float, eta: Array, w: PerRow) -> Array:
        """The quantile, sought from that of the gamma law with the count's mean and variance."""
        trials, mean = self.trials(w), np.clip(self.mean(eta), _LEAST_MEAN, _MOST_MEAN)
        scale = np.maximum(self.overdispersion * self.variance_function(mean) / mean, _LEAST_MEAN)
        guess = scale * special.gammaincinv(trials * mean / scale, share)
        return _least_count(share, guess, lambda count: self.cdf(count, eta, w)) / trials

    def error(self, y: Array, eta: Array, w: PerRow) -> Array:
        return -self.log_density(y, eta, w)


@dataclass(frozen=True)
class Binomial(Counts):
    """Successes out of trials. Under the logit link, ρ = log(1 + exp η) − yη.

    The response is 0/1, boolean, a factor of two levels (the second is the success),
    `cbind(successes, failures)`, or a proportion with the numbers of trials as weights. A fraction
    with no trials is fitted by quasi-likelihood.

    Parameters
    ----------
    link
        `"logit"`, `"probit"` or `"cloglog"`.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("sex ~ body_mass_g", sr.datasets.load("penguins"), family="binomial")
    >>> round(float(fit.predict({"body_mass_g": [5000]}).iloc[0]), 2)
    0.74
    """

    link: Any = Logit()

    def __post_init__(self) -> None:
        if isinstance(self.link, str) and self.link == "log":
            raise InputError(
                "link must be 'logit', 'probit' or 'cloglog', not 'log'. For risk ratios, fit the "
                "0/1 response with family='poisson' and cov='HC1'."
            )
        vars(self)["link"] = as_link(self.link, "logit", "probit", "cloglog")

    @property
    def is_canonical(self) -> bool:
        return isinstance(self.link, Logit)

    def check(self, label: str, y: Array, w: PerRow) -> str | None:
        if self.shows_dispersion(y):
            remedy = "Give a proportion, or cbind(successes, failures)."
            refuse_values(label, y, (y < 0) | (y > 1), "binomial noise needs 0 to 1", remedy)
        return None

    def check_outcomes(self, label: str, levels: Sequence[Any] | None, has_trials: bool) -> None:
        if levels is not None and len(levels) != 2:
            raise self._wrong_levels(label, levels, "two levels.")

    def has_likelihood(self, y: Array, w: PerRow) -> bool:
        if not np.ndim(w):
            return not self.shows_dispersion(y)
        successes = np.rint(w * y)
        # A share that was rounded for printing is near a whole count, and is not near 0 or 1.
        is_printed = (np.abs(w * y - successes) <= _SHARE_ROUNDING * w) & (successes % w > 0)
        return bool(np.all(are_whole(w) & (are_whole(w * y) | is_printed)))

    def recession(self, y: Array) -> Array | None:
        return 1.0 * (y == 1) - (y == 0)

    def variance_function(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def first_mean(self, y: Array, w: PerRow) -> Array:
        return (w * y + 0.5) / (w + 1)

    def loss(self, y: Array, eta: Array, w: PerRow) -> Array:
        if self.is_canonical:
            return w * (np.log1p(np.exp(-np.abs(eta))) + (np.maximum(eta, 0) - y * eta))
        success, failure = self.link.outcomes(eta)
        return w * (y * success.loss + (1 - y) * failure.loss)

    def derivatives(self, y: Array, eta: Array, w: PerRow) -> tuple[Array, PerRow]:
        if self.is_canonical:
            return self.newton_terms(y, eta, w)[1:]
        # The slopes are μ′/μ and μ′/(1 − μ), so their product is the information.
        success, failure = self.link.outcomes(eta)
        score = y * success.slope - (1 - y) * failure.slope
        return w * score, w * success.slope * failure.slope

    def newton_terms(self, y: Array, eta: Array, w: PerRow) -> tuple[float, Array, PerRow]:
        if not self.is_canonical:
            (success, failure), won, lost = self.link.outcomes(eta), w * y, w * (1 - y)
            return (
                float(won @ success.loss + lost @ failure.loss),
                won * success.slope - lost * failure.slope,
                won * success.curvature + lost * failure.curvature,
            )
        # All from the odds of the less likely outcome, which neither overflow nor cancel.
        odds = np.exp(-np.abs(eta))
        likely = 1 / (1 + odds)
        unlikely, miss = odds * likely, y - ~np.signbit(eta)
        score, curvature = miss + np.copysign(unlikely, eta), likely * unlikely
        if np.ndim(w):
            return float((np.log1p(odds) - miss * eta) @ w), score * w, curvature * w
        # The logarithms of products of rows take a tenth of the time of one for each row.
        surprise = -np.log(np.multiply.reduceat(likely, np.arange(0, len(y), _FACTORS))).sum()
        if surprise <= _LEAST_SURPRISE * len(y):
            surprise = np.log1p(odds).sum()
        return float(surprise - miss @ eta), score, curvature

    def log_density(self, y: Array, eta: Array, w: PerRow) -> Array:
        if not self.shows_dispersion(y):
            return -self.loss(y, eta, w)
        ways = -np.log1p(w) - special.betaln(w * y + 1, w * (1 - y) + 1)
        return ways - self.loss(y, eta, w)

    def deviance(self, y: Array, eta: Array, w: PerRow) -> Array:
        perfect = w * (special.entr(y) + special.entr(1 - y)) if self.shows_dispersion(y) else 0.0
        return 2 * (self.loss(y, eta, w) - perfect)

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        if not self.is_continuous:
            return super().quantile(share, eta, w)
        return share_quantile(share, self.mean(eta), self.overdispersion / w)

    def trials(self, w: PerRow) -> PerRow:
        return np.maximum(np.round(w), 1)

    def cdf(self, count: Array, eta: Array, w: PerRow) -> Array:
        trials, chance = self.trials(w), self.mean(eta)
        if self.overdispersion > 1:
            # The beta-binomial law with this variance, as far as the trials allow it.
            correlation = (self.overdispersion - 1) / np.maximum(trials - 1, 1)
            size = 1 / np.minimum(correlation, _MOST_CORRELATION) - 1
            shapes = size * np.maximum([chance, 1 - chance], _LEAST_MEAN)
            return _beta_binomial_cdf(count, trials, shapes[0], shapes[1])
        beyond = special.betainc(count + 1, np.maximum(trials - count, 1), chance)
        return 1 - beyond * (count < trials)

    def describe(self) -> str:
        return f"binomial, {self.link.name} link"


@dataclass(frozen=True)
class Poisson(Counts):
    """Counts with a log link: ρ = exp η − yη. For rates, add `offset(log(exposure))`.

    A response that is not whole is fitted by quasi-likelihood.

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
        refuse_values(label, y, y < 0, "Poisson noise needs values from 0 up")
        return None

    def has_likelihood(self, y: Array, w: PerRow) -> bool:
        return bool(are_whole(y).all())

    def variance_function(self, mean: Array) -> Array:
        return mean

    def first_mean(self, y: Array, w: PerRow) -> Array:
        return y + 0.5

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
        return 2 * w * (y * (np.log(y + (y == 0)) - eta) - (y - self.mean(eta)))

    def quantile(self, share: float, eta: Array, w: PerRow) -> Array:
        if not self.is_continuous:
            return super().quantile(share, eta, w)
        unit = self.overdispersion / w
        events = Poisson().quantile(share, eta - np.log(unit), 1.0)
        return amount_quantile(share, self.mean(eta), unit, events)

    def cdf(self, count: Array, eta: Array, w: PerRow) -> Array:
        rate, excess = self.mean(eta), self.overdispersion - 1
        if excess > _LEAST_EXCESS:
            # The negative binomial law with this variance.
            return negative_binomial_cdf(count, rate, np.maximum(rate, _LEAST_MEAN) / excess)
        return special.pdtr(count, rate)

    def describe(self) -> str:
        return "Poisson, log link"


def negative_binomial_cdf(count: Array, mean: Array, theta: PerRow) -> Array:
    # Not by scipy.stats, whose quantiles can abort the interpreter at extreme means.
    mean = np.clip(mean, _LEAST_MEAN, _MOST_MEAN)
    theta = np.minimum(theta, _POISSON_RATIO * mean)
    # The incomplete beta function keeps its digits only for the smaller of p and 1 − p.
    is_wide, smaller = theta < mean, np.minimum(theta, mean) / (theta + mean)
    shapes = np.where(is_wide, [theta, count + 1], [count + 1, theta])
    tail = special.betainc(shapes[0], shapes[1], smaller)
    return np.where(is_wide, tail, 1 - tail)


def _beta_binomial_cdf(count: Array, trials: PerRow, a: Array, b: Array) -> Array:
    """By its terms; with many trials, from the beta law with the same mean and variance."""
    trials = np.broadcast_to(trials, len(count))
    factor = (trials - 1) / (a + b + trials)
    edge = np.minimum((count + 0.5) / trials, 1)
    found = np.where(edge < 1, special.betainc(a * factor, b * factor, edge), 1.0)
    few = np.flatnonzero((trials <= _MOST_SUMMED) & (count < trials))
    n, a, b, last = trials[few], a[few], b[few], count[few]
    logs = special.betaln(a, b + n) - special.betaln(a, b)
    summed = np.exp(logs)
    for k in range(int(last.max(initial=0))):
        left = np.maximum(n - k, 1)
        logs = logs + np.log(left * (a + k) / ((k + 1) * (b + (left - 1))))
        summed += np.exp(logs) * (k < last)
    found[few] = summed
    return found


def _least_count(share: float, guess: Array, cdf: Callable[[Array], Array]) -> Array:
    """The least count whose cdf reaches `share`: bracketed from a close guess, then bisected."""

    def reaches(count: Array) -> Array:
        return (count >= 0) & ~(cdf(np.maximum(count, 0)) < share)

    high = np.maximum(np.round(guess), 0)
    low, width = high - 1, np.maximum(np.round(high * _FIRST_BRACKET), 1)
    for _ in range(_MOST_STEPS):
        up, down = ~reaches(high), reaches(low)
        if not (up | down).any():
            break
        high, low, width = high + up * width, np.maximum(low - down * width, -1), 2 * width
    for _ in range(_MOST_STEPS):
        if not (high - low > 1 + SUM_ROUNDING * high).any():
            break
        middle = np.floor((low + high) / 2)
        is_enough = reaches(middle)
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return high
