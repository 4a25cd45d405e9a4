"""Multiple comparisons: p-values and critical values that hold for a whole family of t tests.

Tukey's and Dunnett's methods both refer each t to the law of the family's largest |t|. That is the
largest of some correlated |Z|, over s = √(χ²/df), so they differ only in the correlations.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial import Chebyshev
from scipy import special

from statreg.inference import wald
from statreg.linalg import TINY, Array
from statreg.linalg.blocks import spans
from statreg.linalg.roots import bracketed_roots

# The law of the largest |Z| is tabulated at these values, from a polynomial of this degree.
_KNOTS, _DEGREE = np.linspace(0.0, 12.0, 16_385), 80
# The trapezoid rule over log s takes sinh of these steps, so that it reaches far into both tails.
_STEPS = np.linspace(-6.0, 4.0, 161)
_TESTS_AT_ONCE = 2_000
# Many tests on the same df have log p interpolated between these values of |t|, to about 1e-7.
_SIZES = np.linspace(0.0, 30.0, 3_001)
# One common factor must leave each test this much variance of its own, or its integral has jumps.
_LEAST_UNIQUENESS, _FACTOR_STEPS = 0.0025, 200
# Correlations that one factor misses by less than this change a p-value in its fourth digit.
_CLOSE_ENOUGH = 1e-3
# Importance sampling: its budget of normal draws, and the values of |Z| at which it runs.
_SAMPLED_CELLS, _LEAST_SAMPLES, _MOST_SAMPLES = 1_000_000, 4_000, 40_000
_STRATA = 2_000
_SAMPLED_AT = np.array([0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 12])


class Adjustment:
    """No adjustment, and the base class of the others. Each test has a `statistic` and a `df`."""

    def p_values(self, statistic: Array, df: Array) -> Array:
        return wald.p_value(statistic, df)

    def critical_values(self, alpha: float, df: Array) -> Array:
        return wald.critical_value(alpha, df)


class Bonferroni(Adjustment):
    """Each of m tests at the level α/m."""

    def p_values(self, statistic: Array, df: Array) -> Array:
        return np.minimum(wald.p_value(statistic, df) * len(df), 1.0)

    def critical_values(self, alpha: float, df: Array) -> Array:
        return wald.critical_value(alpha / len(df), df)


class Holm(Bonferroni):
    """Holm's (1979) step-down p-values. It has no intervals of its own, so takes Bonferroni's."""

    def p_values(self, statistic: Array, df: Array) -> Array:
        p = wald.p_value(statistic, df)
        order = np.argsort(p)
        p[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
        return np.minimum(p, 1.0)


class BenjaminiHochberg(Bonferroni):
    """Step-up p-values that bound the false discovery rate. The intervals are Bonferroni's."""

    def p_values(self, statistic: Array, df: Array) -> Array:
        p = wald.p_value(statistic, df)
        order = np.argsort(-p)
        p[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
        return p


@dataclass(frozen=True, eq=False)
class LargestT(Adjustment):
    """The single-step method, for `count` tests.

    `log_excess` is log P(max |Z| > m) − log P(|Z| > m) at `_KNOTS`: smooth, from 0 to log `count`.
    """

    count: float
    log_excess: Array

    def p_values(self, statistic: Array, df: Array) -> Array:
        size = np.minimum(np.abs(statistic), TINY**-0.25)
        p, alike = np.empty(len(df)), (df == df[0]) & (size < _SIZES[-1])
        alike &= alike.sum() > 2 * len(_SIZES)
        if alike.any():
            from scipy.interpolate import CubicSpline

            tails = self._tail(_SIZES, np.full(len(_SIZES), df[0]))
            p[alike] = np.exp(CubicSpline(_SIZES, np.log(tails))(size[alike]))
        others = np.flatnonzero(~alike)
        for some in (others[span] for span in spans(len(others), _TESTS_AT_ONCE)):
            p[some] = self._tail(size[some], df[some])
        return np.minimum(p, 1.0)

    def critical_values(self, alpha: float, df: Array) -> Array:
        distinct, places = np.unique(df, return_inverse=True)
        # It lies between one test's and Bonferroni's, and may equal either.
        low = 0.99 * wald.critical_value(alpha, distinct)
        high = 1.01 * wald.critical_value(alpha / self.count, distinct)

        def gap(size: Array, which: Array) -> Array:
            return np.log(self.p_values(size, distinct[which]) / alpha + TINY)

        return bracketed_roots(gap, low, high)[places]

    def _normal_tail(self, size: Array) -> Array:
        return 2 * special.ndtr(-size) * np.exp(np.interp(size, _KNOTS, self.log_excess))

    def _tail(self, size: Array, df: Array) -> Array:
        """P(max |Z| > t s), averaged over u = log s, whose density is ∝ exp(df (u − e²ᵘ/2))."""
        if np.isinf(df).all():
            return self._normal_tail(size)
        df = np.minimum(df, 1e12)[:, None]
        width = np.minimum((2 * df) ** -0.5, 0.2)

        def nodes(centre: Array | float) -> tuple[Array, Array]:
            u = centre + width * np.sinh(_STEPS)
            return u, np.cosh(_STEPS) * np.exp(df * (u - np.expm1(2 * u) / 2))

        # A large t is most likely from a small s, so the nodes gather there.
        typical = 2 * np.log(self.count)
        u, weights = nodes(np.minimum(np.log((df + typical) / (df + size[:, None] ** 2)) / 2, 0))
        tails = self._normal_tail(size[:, None] * np.exp(u))
        return (tails * weights).sum(axis=1) / nodes(0.0)[1].sum(axis=1)


@lru_cache(maxsize=16)
def tukey(pairs: int) -> Adjustment:
    """The studentised range of the k means that have this many pairs (Tukey and Kramer)."""
    if pairs < 2:
        return Adjustment()
    k, step = (1 + (1 + 8 * pairs) ** 0.5) / 2, 0.08
    z = np.arange(-8.0, 18.0, step)
    log_below = special.log_ndtr(z)
    largest = step * k * _density(z) * np.exp((k - 1) * log_below)

    def tail(size: float) -> float:
        # Given that the largest is z, the chance that some other is more than √2 m below it.
        each = np.exp(special.log_ndtr(z - 2**0.5 * size) - log_below)
        return float(largest @ -np.expm1((k - 1) * np.log1p(-each)))

    return LargestT(pairs, _tabulated(tail))


def dunnett(correlation: Array) -> Adjustment:
    """The multivariate t law of tests with these correlations.

    With Zⱼ = λⱼF + noise, which is exact in a one-way layout, the tests are independent given F
    (Dunnett 1955; Hsu 1992). What that misses is found by importance sampling, with a fixed seed.
    """
    if len(correlation) < 2:
        return Adjustment()
    loadings = _loadings(correlation)
    own = np.sqrt(1 - loadings**2)
    step = own.min() / 5
    factor = np.arange(step / 2, 16.0, step)
    weights, centres = 2 * step * _density(factor), np.outer(factor, loadings / own)

    def tail(size: float) -> float:
        each = special.ndtr(centres - size / own) + special.ndtr(-centres - size / own)
        return float(weights @ -np.expm1(np.log1p(-np.minimum(each, 1)).sum(axis=1)))

    log_excess, modelled = _tabulated(tail), np.outer(loadings, loadings) + np.diag(own**2)
    if np.abs(correlation - modelled).max() > _CLOSE_ENOUGH:
        ratio = _sampled_share(correlation) / _sampled_share(modelled)
        log_excess += np.interp(_KNOTS, _SAMPLED_AT, np.log(ratio))
    return LargestT(len(own), log_excess.clip(0, np.log(len(own))))


def _density(z: Array) -> Array:
    return np.exp(-(z**2) / 2) / (2 * np.pi) ** 0.5


def _tabulated(tail: Callable[[float], float]) -> Array:
    def log_excess(sizes: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log([tail(size) / (2 * special.ndtr(-size)) for size in sizes])

    return Chebyshev.interpolate(log_excess, _DEGREE, _KNOTS[[0, -1]])(_KNOTS)


def _loadings(correlation: Array) -> Array:
    """The λ whose products λᵢλⱼ are closest to the correlations, by damped least squares."""
    between = correlation - np.eye(len(correlation))
    most = (1 - _LEAST_UNIQUENESS) ** 0.5
    loadings = np.copysign(np.sqrt(np.abs(between).max(axis=1)), correlation[0]).clip(-most, most)
    for _ in range(_FACTOR_STEPS):
        best = between @ loadings / np.maximum(loadings @ loadings - loadings**2, TINY)
        loadings = ((loadings + best) / 2).clip(-most, most)
    return loadings


def _sampled_share(correlation: Array) -> Array:
    """P(max |Z| > m) over Bonferroni's bound on it, at `_SAMPLED_AT`.

    Make one test exceed m, and average 1 / the number that then do (Owen, Maximov and Chertkov
    2019). The relative error does not grow in the tail.
    """
    count, random = len(correlation), np.random.default_rng(0)
    # How far that test exceeds m is stratified, with as many draws in each stratum.
    repeats = int(np.clip(_SAMPLED_CELLS // count, _LEAST_SAMPLES, _MOST_SAMPLES)) // _STRATA
    samples, shares = repeats * _STRATA, (np.arange(_STRATA) + 0.5) / _STRATA
    values, vectors = np.linalg.eigh(correlation)
    # The symmetric root, so that like correlations get like draws and their errors cancel.
    Z = (vectors * np.sqrt(values.clip(0))) @ vectors.T @ random.normal(size=(count, samples))
    chosen = np.arange(samples) % count
    slopes = correlation.take(chosen, axis=1)
    Z -= slopes * Z[chosen, np.arange(samples)]
    # The draws are only compared with m, for which single precision is plenty.
    Z, slopes = Z.astype(np.float32), slopes.astype(np.float32)

    def share(size: float) -> float:
        beyond = -special.ndtri(shares * special.ndtr(-size)).astype(np.float32)
        exceeding = (np.abs(Z + slopes * beyond.repeat(repeats)) > size).sum(axis=0, dtype=np.int16)
        return float(np.mean(1 / np.maximum(exceeding, 1)))

    return np.array([share(size) for size in _SAMPLED_AT.tolist()])
