"""The scale on which a smooth measures one input: from 0 to 1, with the data spread evenly."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from statreg.bases.sample import Sample
from statreg.errors import InputError
from statreg.linalg import Array

# Distinct values are counted up to this many, which is more than any smooth has bumps.
_MOST_COUNTED = 1024
_QUANTILES = np.linspace(0, 1, 41)
# Values whose SD is this share of their range are even enough; a uniform's is 0.29.
_EVEN_SD = 0.24
# An asinh scale must bring the quantiles this much closer to even spacing, as a share of the range.
_LEAST_GAIN = 0.05
# The units tried for it, as shares of the range.
_UNITS = 2.0 ** -np.arange(1, 41, 0.5)


class Axis(NamedTuple):
    """A linear scale if `unit` is 0, and else asinh((x − origin) / unit): a log in the tails.

    With a `period`, the scale covers one cycle from `low`.
    """

    low: float
    high: float
    distinct: int
    has_ties: bool
    origin: float = 0.0
    unit: float = 0.0
    period: float = 0.0

    @classmethod
    def learn(cls, sample: Sample, period: float | None) -> Axis:
        parts = sample.map(_outline)
        first, repeats, sizes, means, squares, highs = zip(*parts, strict=True)
        values, places = np.unique(np.concatenate(first), return_inverse=True)
        counts = np.bincount(places, np.concatenate(repeats))[:_MOST_COUNTED]
        low, high = float(values[0]), float(max(highs))
        if low == high:
            raise InputError("a column is constant, so there is no curve to fit. Leave it out.")
        axis = cls(low, high, len(counts), bool(counts.sum() > 1.2 * len(counts)))
        if period:
            return axis._replace(high=low + period, period=float(period))
        between = np.square(np.subtract(means, np.average(means, weights=sizes))) @ sizes
        if len(counts) < _MOST_COUNTED:
            return axis._evened(np.quantile(values, _QUANTILES))
        if (sum(squares) + between) / sum(sizes) > (_EVEN_SD * (high - low)) ** 2:
            return axis
        return axis._evened(np.unique(sample.quantiles(_QUANTILES)))

    def _evened(self, quantiles: Array) -> Axis:
        """This axis, or the asinh scale that spaces these values most evenly."""
        origins = np.array([self.low, self.high, np.median(quantiles)])
        units, even = (self.high - self.low) * _UNITS, np.linspace(0, 1, len(quantiles))

        def unevenness(scaled: Array) -> Array:
            shares = (scaled - scaled[..., :1]) / (scaled[..., -1:] - scaled[..., :1])
            return np.sqrt(np.square(shares - even).mean(axis=-1))

        found = unevenness(np.arcsinh((quantiles - origins[:, None, None]) / units[:, None]))
        if found.min() > unevenness(quantiles) - _LEAST_GAIN:
            return self
        # Of the scales that do about as well, the one that bends least.
        unit = int((found.min(axis=0) <= found.min() + _LEAST_GAIN / 5).argmax())
        origin = origins[found[:, unit].argmin()]
        return self._replace(origin=float(origin), unit=float(units[unit]))

    def _ends(self) -> Array:
        return np.arcsinh((np.array([self.low, self.high]) - self.origin) / self.unit)

    def position(self, x: Array) -> Array:
        """0 at `low` and 1 at `high`."""
        if not self.unit:
            return (x - self.low) / (self.high - self.low)
        first, last = self._ends()
        return (np.arcsinh((x - self.origin) / self.unit) - first) / (last - first)

    def distance(self, position: Array) -> Array:
        """How far from `low` a position lies, in the data's units."""
        if not self.unit:
            return position * (self.high - self.low)
        first, last = self._ends()
        return self.unit * (np.sinh(first + position * (last - first)) - np.sinh(first))

    def describe(self) -> str:
        if self.period:
            return f"period {self.period:g}"
        return "asinh" if self.unit else "linear"


def _outline(x: Array) -> tuple[Array, Array, int, float, float, float]:
    """The least distinct values and their counts; the count, mean, sum of squares and maximum."""
    x = np.sort(x)
    starts = np.flatnonzero(np.append(True, x[1:] != x[:-1]))[: _MOST_COUNTED + 1]
    counts = np.diff(starts, append=len(x))[:_MOST_COUNTED]
    return x[starts[:_MOST_COUNTED]], counts, len(x), x.mean(), x.var() * len(x), x[-1]
