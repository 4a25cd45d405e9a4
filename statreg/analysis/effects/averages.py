"""Average slopes and contrasts within groups of rows, with their gradients in the coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from statreg.analysis.effects.derivative import ChainRule, Tangent, columns_with
from statreg.analysis.grid import PredictionGrid
from statreg.design.grouping import OneSlope
from statreg.inference.estimate import Estimate
from statreg.inference.scales import Scale
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import at, spans
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.matrix import Matrix

# A block stays in the processor's cache, but has enough rows to outweigh the cost of a call.
_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 500_000, 4096
# The gradients of a large factor's contrasts are dense, so they are made a batch at a time.
_GRADIENT_CELLS = 4_000_000
# The step in η of the central difference for μ″, which only the standard errors use.
_ETA_STEP = 1e-4


class Average(NamedTuple):
    """For each group: a value, and its derivatives by the shifted coefficients.

    Through a link it also leans on absorbed effects: `by_level` is levels × groups for each term.
    """

    value: Array
    gradient: Array
    by_level: tuple[Array, ...] = ()

    def minus(self, other: Average) -> Average:
        by_level = tuple(map(np.subtract, self.by_level, other.by_level))
        return Average(self.value - other.value, self.gradient - other.gradient, by_level)


def is_linear(scale: Scale) -> bool:
    """Whether the scale is η's own, on which all rows have one slope."""
    return not np.ndim(scale.slope(np.zeros(1)))


class Averager:
    """Averages on a `scale`, over each of `count` groups of rows.

    `random_variances` are those of each row's random effects, which a mean of exp(η) allows for.
    """

    def __init__(
        self,
        estimate: Estimate,
        scale: Scale,
        codes: Array,
        count: int,
        weights: Array,
        random_variances: PerRow,
    ) -> None:
        self.coef, self.scale, self.random_variances = estimate.coef, scale, random_variances
        self.codes, self.count = codes, count
        # The rows' weights within their group.
        self.shares = weights / np.bincount(codes, weights, count)[codes]
        self.is_linear = is_linear(scale)
        self.leans_on_levels = estimate.absorbs and not self.is_linear
        dense_width = max(int((~estimate.rows.is_sparse).sum()), 1)
        size = max(_BLOCK_CELLS // dense_width, _LEAST_BLOCK_ROWS, count, len(self.coef))
        self.blocks = [*spans(len(codes), size)]

    def with_coef(self, coef: Array) -> Averager:
        """The same averages, at other coefficients."""
        other = copy(self)
        other.coef = coef
        return other

    def _scale_of(self, rows: slice) -> Scale:
        return self.scale.averaged(at(self.random_variances, rows))

    def _zero(self) -> Average:
        return Average(np.zeros(self.count), np.zeros((self.count, len(self.coef))))

    def _with_levels(self, average: Average, grid: PredictionGrid, by_eta: list[Array]) -> Average:
        """Add the derivatives by the absorbed effects, from each block's by its rows' η."""
        if not self.leans_on_levels:
            return average
        weights, sums = np.concatenate(by_eta) * self.shares, []
        for term, levels in zip(grid.design.grouped, grid.levels, strict=True):
            cells, size = levels * self.count + self.codes, len(term.levels) * self.count
            sums.append(np.bincount(cells, weights, size).reshape(-1, self.count))
        return average._replace(by_level=tuple(sums))

    def _means(self, values: Any, rows: slice) -> Array:
        if self.count == 1:
            return np.sum(values * self.shares[rows])
        return np.bincount(self.codes[rows], values * self.shares[rows], self.count)

    def _column_means(self, X: Matrix, factors: Any, rows: slice) -> Array:
        weights = factors * self.shares[rows]
        if self.count == 1:
            return X.inner(weights)[None]
        return X.grouped(self.codes[rows], self.count, weights).to_array()

    def prediction(self, grid: PredictionGrid) -> Average:
        """The average prediction, up to a constant."""
        (value, gradient, _), by_eta = self._zero(), []
        # The intercept cancels from a linear contrast, and would take digits with it.
        constant = self.is_linear and grid.design.has_intercept
        coef = np.append(0.0, self.coef[1:]) if constant else self.coef
        for rows in self.blocks:
            X, offset = grid.block(rows)
            eta, scale = X.times(coef) + offset, self._scale_of(rows)
            value += self._means(scale.mean(eta), rows)
            slope: Any = scale.slope(eta)
            gradient += self._column_means(X, slope, rows)
            if self.leans_on_levels:
                by_eta.append(slope)
        return self._with_levels(Average(value, gradient), grid, by_eta)

    def adds_a_constant(self, grid: PredictionGrid, place: int) -> bool:
        """Whether a change of this factor's level moves every prediction by the same amount."""
        runs = columns_with(grid.design, place)[0].runs
        return self.is_linear and all(len(run.parts) == 1 for run in runs)

    def constant_contrasts(self, grid: PredictionGrid, place: int, codes: Any) -> Iterator[Average]:
        """Each later level against the first, where that needs no pass over the rows."""
        design, mask = columns_with(grid.design, place)
        inputs: Any = {place: (np.array(codes),)}
        first = design.matrix(inputs, slice(0, 1), 1).to_array()
        for some in spans(len(codes) - 1, max(_GRADIENT_CELLS // (len(mask) * self.count), 1)):
            gradient = np.zeros((some.stop - some.start, len(mask)), order="F")
            later = design.matrix(inputs, slice(some.start + 1, some.stop + 1), len(gradient))
            gradient[:, mask] = later.to_array() - first
            gradient = gradient if self.count == 1 else gradient.repeat(self.count, axis=0)
            yield Average(gradient @ self.coef, gradient)

    def slopes(self, chain: ChainRule, rates: list[dict[int, list[Array]]]) -> list[Average]:
        """Averages of μ′ η̇, with gradient μ′ ẋ + μ″ η̇ x, as some inputs move at these rates."""
        grid = chain.grid
        movers = [_Mover(chain, each) for each in rates]
        averages = [self._zero() for _ in rates]
        by_eta: list[list[Array]] = [[] for _ in rates]
        for rows in self.blocks if rates else ():
            X, first, second = self._link(grid, rows)
            for (value, gradient, _), mover, kept in zip(averages, movers, by_eta, strict=True):
                rise = mover.other_rise(rows)
                for tangent in mover.tangents:
                    dX = tangent.block(rows)
                    rise += dX.times(self.coef[tangent.columns])
                    gradient[:, tangent.columns] += self._column_means(dX, first, rows)
                value += self._means(first * rise, rows)
                if X is not None:
                    gradient += self._column_means(X, second * rise, rows)
                if self.leans_on_levels:
                    kept.append(second * rise)
        return [self._with_levels(a, grid, kept) for a, kept in zip(averages, by_eta, strict=True)]

    def _link(self, grid: PredictionGrid, rows: slice) -> tuple[Matrix | None, Any, Any]:
        """The model matrix, and the mean's first and second derivatives by η."""
        if self.is_linear:
            return None, 1.0, 0.0
        X, offset = grid.block(rows)
        eta, slope = X.times(self.coef) + offset, self._scale_of(rows).slope
        return X, slope(eta), (slope(eta + _ETA_STEP) - slope(eta - _ETA_STEP)) / (2 * _ETA_STEP)


class _Mover:
    """What moves η when some inputs move at given rates: columns, offsets and random slopes."""

    def __init__(self, chain: ChainRule, rates: dict[int, list[Array]]) -> None:
        grid, first_offset = chain.grid, len(chain.grid.design.variables)

        def tangents(design: Any) -> list[Tangent]:
            found = (
                Tangent(chain, design, place, input, rate)
                for place, moving in rates.items()
                for input, rate in enumerate(moving)
                if place < first_offset and rate.any()
            )
            return [tangent for tangent in found if tangent.columns.any()]

        self.tangents = tangents(grid.design)
        self._offsets = [moving[0] for place, moving in rates.items() if place >= first_offset]
        modes = grid.design.effects.values if grid.design.effects else ()
        self._random = []
        for term, levels, values in zip(grid.design.grouped, grid.levels, modes, strict=False):
            if isinstance(slopes := term.slopes, OneSlope):
                values = values * (np.arange(len(slopes.whole.names)) == slopes.place)
                slopes = slopes.whole
            for tangent in () if slopes is None else tangents(slopes):
                self._random.append((tangent, levels, values[:, tangent.columns]))

    def other_rise(self, rows: slice) -> Array:
        """The part of η̇ that no coefficient multiplies."""
        rise = sum((rate[rows] for rate in self._offsets), np.zeros(rows.stop - rows.start))
        for tangent, levels, modes in self._random:
            rise += GroupedColumns(levels[rows], len(modes), tangent.block(rows).dense).times(modes)
        return rise
