"""`rbf` as the textbook has it: Gaussian bumps, φₖ(x) = exp(−‖x − cₖ‖² / 2h²)."""

from __future__ import annotations

from copy import copy
from typing import Any, Self

import numpy as np

from statreg import limits
from statreg.bases import Basis, numbered
from statreg.bases.sample import Sample
from statreg.errors import InputError, check_choice, check_count, check_number
from statreg.linalg import Array
from statreg.linalg.hashing import hashed

# Bumps this many bandwidths apart add up to a flat line, to ten digits.
_SPACING = 2 / 3
_BANDWIDTH_STEP = 1.35
# Where the data lie is known to one part in this many of each column's range.
_CELLS = 4096
_MOST_LEARNT_CENTRES, _MOST_GAPLESS = 400, 60
# More centres than this are merged, half a bandwidth apart, while the evidence is searched.
_MOST_UNMERGED = 300
# A column is skewed if its mean is this share of the range from the middle.
_SKEWED = 0.35
# Far tails would underflow to denormal numbers, which slow every later product.
_MOST_EXPONENT = 150.0


class Radial(Basis):
    """`rbf(x, ..., centers=None, bandwidth=None, period=None)`.

    `centers` is a count, the centres themselves, or `"all"` for every training row. A given
    bandwidth and given centres are in the data's units. With neither, each column is measured
    against its own range, so that units do not matter; under the default prior, a `Smooth` then
    takes its place. `period` makes a column cyclic: for several, give a list with None for others.
    """

    most_inputs = 1_000
    penalised = True
    # The origin and unit of an asinh scale for the one column, if the evidence chose that.
    stretch: list[float] | None = None
    period: list[float | None] | None = None
    _heights: Array | None = None

    def __init__(
        self, centers: Any = None, *, bandwidth: float | None = None, period: Any = None
    ) -> None:
        if period is not None:
            periods = list(period) if isinstance(period, list | tuple) else [period]
            for length in periods:
                check_number("period", 1 if length is None else length)
            self.period = [length and float(length) for length in periods]
        if bandwidth is not None:
            check_number("bandwidth", bandwidth)
        if isinstance(centers, str):
            check_choice("centers", centers, ["all"])
        elif centers is not None and np.ndim(centers) == 0:
            centers = check_count("centers", centers, 1, limits.BASIS_COLUMNS)
        elif centers is not None:
            centers = np.array(centers, float)
        self.centers, self.bandwidth = centers, bandwidth

    @property
    def is_open(self) -> bool:
        """Whether it has no settings, and waits to hear of its prior."""
        return self.centers is None and self.bandwidth is None

    def reaches(self, inputs: int) -> list[float]:
        return [np.inf if period else self.reach for period in self.periods(inputs)]

    def periods(self, inputs: int) -> list[float | None]:
        if self.period and len(self.period) != inputs:
            raise InputError(
                f"period needs a value for each of the {inputs} columns, with None for those that "
                "are not cyclic: period=[12, None]."
            )
        return self.period or [None] * inputs

    def learn(self, sample: Sample) -> None:
        if not self.is_open:
            self._learn(sample)

    def textbook(self, sample: Sample) -> Self:
        """An open basis, with its centres and bandwidths to choose from."""
        other = copy(self)
        other._learn(sample)
        return other

    def _learn(self, sample: Sample) -> None:
        parts = sample.map(lambda *xs: [(x.min(), x.max(), x.sum(), len(x)) for x in xs])
        lows, highs, sums, counts = np.transpose(parts)
        low, high = lows.min(axis=1), highs.max(axis=1)
        is_cyclic = any(self.periods(len(low)))
        in_data_units = self.bandwidth is not None or isinstance(self.centers, np.ndarray)
        if not ((high > low).any() if in_data_units else (high > low).all()):
            raise InputError("a column is constant, so there is no curve to fit. Leave it out.")
        support = self._support(sample, low, high, in_data_units)
        centres = self._fixed_centres(sample, support)
        if self.bandwidth is not None:
            self._place_centres(
                support, centres, self.bandwidth / support.unit[0], limits.BASIS_COLUMNS + 1
            )
            self._check_size(len(self.centers))
            return
        variants = self._bandwidths(support, centres)
        skewed = abs((sums.sum() / counts.sum() - low[0]) / (high[0] - low[0]) - 0.5) > _SKEWED
        if centres is None and len(low) == 1 and skewed and not is_cyclic:
            variants += self._stretched(sample, low, high)
            variants.sort(key=lambda variant: len(variant.centers))
        self.__dict__.update(variants[0].__dict__, _variants=variants)

    def _support(self, sample: Sample, low: Array, high: Array, one_unit: bool = False) -> _Support:
        low, span = self._along(low), self._along(high) - self._along(low)
        found = sample.map(lambda x, *others: _cells(low, span, self._along(x), *others))
        unit = np.full(len(span), span.max()) if one_unit else span
        return _Support(low, span, unit, _first_cells(np.vstack(found)))

    def _bandwidths(self, support: _Support, centres: Array | None) -> list[Self]:
        variants = []
        for step in range(-2 if len(support.low) > 1 else 0, 24):
            variant = copy(self)
            variant._place_centres(support, centres, _BANDWIDTH_STEP**-step, _MOST_LEARNT_CENTRES)
            if not len(variant.centers):
                break
            variants.append(variant)
        return variants

    def _stretched(self, sample: Sample, low: Array, high: Array) -> list[Self]:
        """Variants on a scale that is linear where the rows crowd, and logarithmic in the tail."""
        lower, middle, upper = sample.quantiles([0.25, 0.5, 0.75])
        origin = min(low[0], high[0], key=lambda end: abs(end - middle))
        origin = origin if abs(origin - middle) < 3 * (upper - lower) else middle
        unit = min((d for q in (lower, middle, upper) if (d := abs(q - origin))), default=0.0)
        if not unit:
            return []
        other = copy(self)
        other.stretch = [float(origin), float(unit) / 2]
        return other._bandwidths(other._support(sample, low, high), None)

    def _along(self, x: Array) -> Array:
        return x if self.stretch is None else np.arcsinh((x - self.stretch[0]) / self.stretch[1])

    def _fixed_centres(self, sample: Sample, support: _Support) -> Array | None:
        inputs = len(support.low)
        if isinstance(self.centers, int):
            return support.spread(self.centers)
        if isinstance(self.centers, str):
            columns = sample.collect()
            self._check_size(len(columns[0]))
            return np.column_stack(columns)
        if self.centers is None:
            return None
        centres = self.centers[:, None] if self.centers.ndim == 1 else self.centers
        if centres.shape[1:] != (inputs,) or not centres.size or not np.isfinite(centres).all():
            raise InputError(f"centers must be finite, with {inputs} values for each centre.")
        self._check_size(len(centres))
        return centres

    def _check_size(self, count: int) -> None:
        if not 0 < count <= limits.BASIS_COLUMNS:
            raise InputError(
                f"this needs more than the limit of {limits.BASIS_COLUMNS:,} centres. Give "
                "centers= a smaller count, or a wider bandwidth."
            )

    def _place_centres(
        self, support: _Support, centres: Array | None, width: float, most: int
    ) -> None:
        self.centers = support.cover(width, most) if centres is None else centres
        self.widths = width * support.unit
        self.bandwidth = float(self.widths[0])

    def variants(self) -> list[Self]:
        return getattr(self, "_variants", [])

    def stand_in(self) -> Self:
        """A sum of k like bumps, each with a prior of its own, is one bump √k times as high."""
        if len(self.centers) <= _MOST_UNMERGED:
            return self
        cells = np.floor((self.centers - self.centers.min(axis=0)) / (self.widths / 2))
        codes = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
        counts, other = np.bincount(codes), copy(self)
        if 2 * len(counts) > len(codes):
            return self
        other.centers = np.column_stack([np.bincount(codes, c) / counts for c in self.centers.T])
        vars(other).update(_heights=np.sqrt(counts), _variants=[])
        return other

    def apply(self, *inputs: Array) -> Array:
        if self.is_open:
            return np.zeros((len(inputs[0]), 1))
        exponent: Any = None
        axes = zip(inputs, self.centers.T, self.widths, self.periods(len(inputs)), strict=True)
        for x, centres, width, period in axes:
            x, factor = self._along(x), 0.5**0.5 / width
            gap = ((x - centres[0]) * factor) - ((centres - centres[0]) * factor)[:, None]
            if period:
                # The chord between two points on a circle (MacKay's periodic kernel).
                gap = np.sin(gap * (np.pi / (period * factor))) * (period * factor / np.pi)
            gap *= gap
            exponent = gap if exponent is None else np.add(exponent, gap, out=exponent)
        np.minimum(exponent, _MOST_EXPONENT, out=exponent)
        bumps = np.exp(np.negative(exponent, out=exponent), out=exponent).T
        return bumps if self._heights is None else bumps * self._heights

    def fields(self, inputs: int) -> list[str]:
        self.periods(inputs)
        return numbered(1 if self.is_open else len(self.centers))

    def describe(self) -> str:
        widths = self.widths if np.ptp(self.widths) else self.widths[:1]
        scale = "" if self.stretch is None else " (asinh scale)"
        return "bandwidth " + ", ".join(f"{width:.4g}" for width in widths[:4]) + scale


class _Support:
    """Where the training rows lie, from which centres are chosen whatever the rows' order."""

    def __init__(self, low: Array, span: Array, unit: Array, cells: Array) -> None:
        self.low, self.span, self.unit = low, span, unit
        self.points = cells / _CELLS * (span / unit)

    def cover(self, width: float, most: int) -> Array:
        """Centres close enough for bumps of this width; none if far too many are needed."""
        if len(self.low) > 1:
            chosen = self._net(min(_SPACING * width, 0.25), most)
            # Bumps far narrower than the gaps between centres fit nothing.
            sparse = len(chosen) == most and len(self._net(4 * _SPACING * width, most)) == most
            return self.low + chosen[: 0 if sparse else most] * self.unit
        steps = np.ceil(1 / (_SPACING * width) - 1e-9)
        occupied = np.unique(np.round(self.points[:, 0] * steps + 1e-6))
        # Two more on each side keep the prior's variance level up to the edge of the data.
        grid = np.unique(occupied[:, None] + np.arange(-2, 3))
        # While they are few, centres in the gaps let the intervals widen there.
        grid = np.arange(-2, steps + 3) if steps < _MOST_GAPLESS else grid
        fits = len(grid) < most and steps <= _CELLS / 2
        return self.low + grid[: None if fits else 0, None] / steps * self.unit

    def _net(self, spacing: float, most: int) -> Array:
        left = self.points
        chosen: list[Array] = []
        while len(left) and len(chosen) < most:
            chosen.append(left[0])
            left = left[np.square(left - left[0]).sum(axis=1) > spacing**2 * (1 + 1e-9)]
        return np.array(chosen)

    def spread(self, count: int) -> Array:
        """`count` centres: evenly spaced on a line, and else each the farthest from the rest."""
        if len(self.low) == 1:
            shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
            return self.low + shares[:, None] * self.span
        if count > len(self.points):
            raise InputError(f"{count} centres are more than the {len(self.points)} distinct rows.")
        chosen, nearest = [0], np.full(len(self.points), np.inf)
        while len(chosen) < count:
            distance = np.square(self.points - self.points[chosen[-1]]).sum(axis=1)
            nearest = np.minimum(nearest, distance)
            chosen.append(int(nearest.argmax()))
        return self.low + self.points[chosen] * self.unit


def _cells(low: Array, span: Array, *inputs: Array) -> Array:
    scaled = (np.column_stack(inputs) - low) * (_CELLS / np.where(span > 0, span, 1))
    cells = np.floor(scaled + 0.5001).astype(np.int64)
    if len(inputs) > 1:
        return _first_cells(cells)
    return np.flatnonzero(np.bincount(cells[:, 0]))[:, None]


def _first_cells(cells: Array) -> Array:
    """The distinct cells with the smallest hashes: a random few, the same for any partitioning."""
    key = np.zeros(len(cells), np.uint64)
    for column in cells.T:
        key = hashed(key + column.astype(np.uint64))
    return cells[np.unique(key, return_index=True)[1][: _CELLS + 1]]
