"""Tweedie's law for 1 < p < 2, as the sum of N gamma amounts, where N has a Poisson law.

Over its mean, the sum depends only on the power and on λ = E N, which is called `events` here.
Each amount has the shape α = (2 − p)/(p − 1). The density and the cdf are series in N.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from statreg.linalg import Array

# A series is summed to this many standard deviations, and this many terms more, on either side.
_REACH, _EXTRA_TERMS = 8, 6
# A smooth bell is summed exactly by the trapezoid rule, with this many terms a standard deviation.
_TERMS_AN_SD = 1.5
# Below this squared coefficient of variation, the saddlepoint expansion is exact to 1e-10; and
# below the next, three moments give a quantile to about 1e-5.
_SADDLEPOINT, _NARROW = 1e-5, 1e-3
# The width of a bin in log λ. The φ that it gives is within about 1e-4 of the best.
_BIN_WIDTH = 1 / 32
# φ is looked for within this factor, as a logarithm, of the deviance over the positive rows.
_SEARCH_RADIUS = 8.0
# Quantiles are found by this many bisections of their logarithm, between these bounds over the
# mean; for more distinct λ than this, they are interpolated.
_BISECTIONS, _LEAST_LOG, _MOST_LOG, _MOST_KNOTS = 42, -200.0, 50.0, 500
# Rows are taken this many at a time, so that their terms stay in the processor's cache.
_CHUNK = 2048


def _shape(power: float) -> float:
    return (2 - power) / (power - 1)


def _terms(events: Array, sd: Array, reach: Array) -> tuple[Array, Array]:
    """For each λ, a row of the N to be summed, and their stride. The summand bends over `sd`."""
    stride = np.maximum(np.floor(sd / _TERMS_AN_SD), 1)
    first = np.maximum(np.floor(events - _REACH * reach - _EXTRA_TERMS), 1)
    count = np.max((events + _REACH * reach + _EXTRA_TERMS - first) / stride, initial=0)
    return first[:, None] + stride[:, None] * np.arange(int(count) + 2), stride


def _chunks(values: Array) -> Iterator[Array]:
    return (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))


def log_peak(events: Array, power: float) -> Array:
    """log(y f(y)) at a response y that equals its mean (the series of Dunn and Smyth 2005)."""
    alpha, variance = _shape(power), 1 / (events * (2 - power))
    found = -np.log(2 * np.pi * variance) / 2 + variance * power * (power - 3) / 24
    for rows in _chunks(np.flatnonzero(variance > _SADDLEPOINT)):
        some = events[rows]
        sd = np.sqrt(some / (1 + alpha))
        n, stride = _terms(some, sd, sd)
        # Term N is e^−λ λ^N / N! times e^−λα (λα)^Nα / Γ(Nα).
        logs = n * (np.log(some) + alpha * np.log(some * alpha))[:, None] - _log_gammas(n, alpha)
        top = logs.max(axis=1)
        series = np.log(stride * np.exp(logs - top[:, None]).sum(axis=1))
        found[rows] = top + series - some * (1 + alpha)
    return found


def _log_gammas(n: Array, alpha: float) -> Array:
    """log N! + log Γ(Nα), from a table if that is shorter."""
    if (most := int(n.max())) < n.size / 4:
        every = np.arange(most + 1.0)
        return (special.gammaln(every + 1) + special.gammaln(every * alpha))[n.astype(np.intp)]
    return special.gammaln(n + 1) + special.gammaln(n * alpha)


def binned(events: Array) -> tuple[Array, Array]:
    """A histogram of log λ by linear binning: all that the likelihood of φ needs of the rows."""
    place = np.log(events) / _BIN_WIDTH
    below = np.floor(place)
    first, share = below.min(initial=0), place - below
    index = (below - first).astype(np.intp)
    counts = np.append(np.bincount(index, 1 - share), 0) + np.append(0, np.bincount(index, share))
    used = np.flatnonzero(counts)
    return used + first, counts[used]


def best_dispersion(bins: list[tuple[Array, Array]], deviance: float, power: float) -> float:
    """The maximum-likelihood φ, from the `binned` φλ of the positive responses."""
    from scipy import optimize

    places, counts = map(np.concatenate, zip(*bins, strict=True))
    if not deviance > 0:
        return 0.0
    places, index = np.unique(places, return_inverse=True)
    counts, start = np.bincount(index, counts), deviance / counts.sum()
    events = np.exp(places * _BIN_WIDTH) / start

    def loss(change: float) -> float:
        factor = np.exp(-change)
        return float(deviance / start * factor / 2 - counts @ log_peak(events * factor, power))

    found = optimize.minimize_scalar(loss, bounds=(-_SEARCH_RADIUS, _SEARCH_RADIUS))
    return float(start * np.exp(found.x))


def _shifted_gamma(events: Array, power: float) -> tuple[Array, Array, Array]:
    """The rows whose law is narrow, and the shape and scale of Pearson's type III law for them.

    That is the shifted gamma law with the same mean, variance and skewness.
    """
    alpha, is_narrow = _shape(power), events * (2 - power) > 1 / _NARROW
    some = events[is_narrow]
    shape = 4 * some * alpha * (1 + alpha) / (2 + alpha) ** 2
    return is_narrow, shape, (1 + 2 / alpha) / (2 * some)


def _mixture(events: Array, power: float) -> Callable[[Array], Array]:
    """The cdf of the sum over its mean: a Poisson mixture of gamma laws."""
    alpha = _shape(power)
    n, stride = _terms(events, np.sqrt(events / (1 + alpha)), np.sqrt(events))
    logs = special.xlogy(n, events[:, None]) - events[:, None] - special.gammaln(n + 1)
    chances = stride[:, None] * np.exp(logs)

    def at(ratio: Array) -> Array:
        below = special.gammainc(n * alpha, (ratio * events * alpha)[:, None])
        return np.exp(-events) + (chances * below).sum(axis=1)

    return at


def cdf(ratio: Array, events: Array, power: float) -> Array:
    """The chance that the sum over its mean is at most `ratio`."""
    found, (is_narrow, shape, scale) = np.exp(-events), _shifted_gamma(events, power)
    shifted = np.maximum(shape + (ratio[is_narrow] - 1) / scale, 0)
    found[is_narrow] = special.gammainc(shape, shifted)
    for rows in _chunks(np.flatnonzero(~is_narrow & (ratio > 0))):
        found[rows] = _mixture(events[rows], power)(ratio[rows])
    return np.minimum(found, 1)


def quantile(share: float, events: Array, power: float) -> Array:
    """The quantile over the mean. It is zero if P(N = 0) = e^−λ reaches the share."""
    found = np.where(events >= 0, 0.0, np.nan)
    is_narrow, shape, scale = _shifted_gamma(events, power)
    found[is_narrow] = 1 + scale * (special.gammaincinv(shape, share) - shape)
    positive = ~is_narrow & (events > -np.log(share))
    if not len(knots := np.unique(events[positive])):
        return found
    if len(knots) > _MOST_KNOTS:
        # Even in the logarithm of the distance from that threshold, where the quantile bends.
        first, last = knots[[0, -1]] + np.log(share)
        knots = np.geomspace(first, last, _MOST_KNOTS) - np.log(share)
    chance_up_to = _mixture(knots, power)
    low, high = np.full(len(knots), _LEAST_LOG), np.full(len(knots), _MOST_LOG)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_short = chance_up_to(np.exp(middle)) < share
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    found[positive] = np.interp(events[positive], knots, np.exp(high))
    return found
