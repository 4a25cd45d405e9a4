"""The linear predictor along one numeric column, in each cell of a reference grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from statreg.analysis.answers import Answers
from statreg.analysis.means.averages import Averages
from statreg.analysis.means.axes import Axes
from statreg.analysis.means.reference import ReferenceGrid
from statreg.data.column_types import ColumnType
from statreg.design.extents import Extent
from statreg.errors import InputError, listing
from statreg.linalg import Array

# The search's points: across the data's range; past each end, in multiples of that range; and
# towards zero, where a logarithm does not end, in multiples of the least value.
_ACROSS = 257
_BEYOND, _TOWARDS_ZERO = np.geomspace(1 / 256, 1e9, 120), np.geomspace(1e-30, 1, 120)
# pandas cannot hold every time, so the search goes this many days from 1970 at most.
_MOST_DAYS = 100_000
# A root this share of the range outside it, or less, is at its end.
_ROUNDING = 1e-9


class Curves:
    """`count` curves along the column `name`. `searched` has each of them at all the `points`."""

    def __init__(self, grid: ReferenceGrid, name: str, extent: Extent, kind: ColumnType) -> None:
        self.grid, self.name, self.kind = grid, name, kind
        self.low, self.high = extent.low, extent.high
        self.count = grid.count
        self._still = grid.averages(without=name)
        try:
            self._search(self._points())
        except InputError:  # a basis or a factor of this column has no value outside its range
            self._search(self.points[self.is_inside(self.points)])

    @classmethod
    def of(cls, finder: Axes, over: Any, by: Sequence[str], at: Mapping[str, Any]) -> Curves:
        extents = finder.fit.predictor.extents
        numbers = [name for name in extents if finder.covariates[name].factor is None]
        predictors = {name for v in finder.fit.design.variables for name in v.columns} - {*at}
        free = [name for name in numbers if name in predictors and extents[name].has_middle]
        if over is None and len(free) == 1:
            over = free[0]
        if not isinstance(over, str) or over not in numbers:
            known = f": {listing(numbers, 12, 'or')}" if numbers else ", and it has none"
            raise InputError(f"over= must name a numeric column of the model{known}.")
        if over in at or over in by:
            raise InputError(f"{over!r} is solved for, so it cannot be in at= or by= too.")
        extent, kind = extents[over], finder.covariates[over].type
        # Any value that is not one of a factor's two makes it a number in the grid.
        middle = kind.from_numbers(np.array([extent.mean])).iloc[0]
        grid = ReferenceGrid.of(finder, by, {**at, over: middle})
        grid.warn_if_far()
        return cls(grid, over, extent, kind)

    def _points(self) -> Array:
        low, high = self.low, self.high
        reach = (high - low) * _BEYOND
        parts = [np.linspace(low, high, _ACROSS), low - reach, high + reach]
        if low > 0 and not self.kind.is_time:
            parts += [np.geomspace(low, high, _ACROSS)[1:-1], low * _TOWARDS_ZERO, np.zeros(1)]
        points = np.unique(np.concatenate(parts))
        # Near neighbours would leave too short a step between them for a slope.
        least_step = _ROUNDING * np.minimum(np.abs(points), high - low)
        points = points[np.diff(points, prepend=-np.inf) > least_step]
        if self.kind.is_time:
            return points[self.is_inside(points) | (np.abs(points) < _MOST_DAYS)]
        return points

    def _search(self, points: Array) -> None:
        self.points, cells = points, np.arange(self.count).repeat(len(points))
        found = self.at(cells, np.tile(points, self.count))
        self.searched = Answers(*(part.reshape(self.count, -1) for part in found))

    def averages(self, cells: Array, x: Array) -> Averages:
        """The mean rows of these cells, each at its own x; NaN outside the formula's domain."""
        with np.errstate(all="ignore"):
            moving = self.grid.averages_along(self.name, self.kind.from_numbers(x).array, cells)
        return self._still.picked(cells).plus(moving)

    def at(self, cells: Array, x: Array) -> Answers:
        """Their η."""
        with np.errstate(all="ignore"):
            return self.averages(cells, x).answers(self.grid.fit, self.grid.level)

    def is_inside(self, x: Array) -> Array:
        margin = _ROUNDING * (self.high - self.low)
        return (self.low - margin <= x) & (x <= self.high + margin)

    def crossings(self, cell: int, eta: float) -> Array:
        """The points after which a curve crosses η: all within the data, or else the nearest."""
        gap = self.searched.value[cell] - eta
        is_finite = np.isfinite(gap[:-1] + gap[1:])
        steps = np.flatnonzero(is_finite & ((gap[:-1] > 0) != (gap[1:] > 0)))
        left, right = self.points[steps], self.points[steps + 1]
        inside = self.is_inside(left) & (self.is_inside(right) | (gap[steps] == 0))
        inside |= self.is_inside(right) & (gap[steps + 1] == 0)
        if inside.any() or not steps.size:
            return steps[inside]
        return steps[[np.maximum(self.low - right, left - self.high).argmin()]]

    def as_given(self, x: Array) -> Any:
        """Values of the column's own type. A time that is infinite is missing."""
        if not self.kind.is_time:
            return x
        known = np.isfinite(x)
        return self.kind.from_numbers(np.where(known, x, self.low)).where(known).array
