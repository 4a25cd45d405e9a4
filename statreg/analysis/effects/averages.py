"""Average slopes and contrasts within groups of rows, with their gradients in the coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from statreg.analysis.effects.derivative import ChainRule, Tangent, columns_with
from statreg.analysis.grid import PredictionGrid
from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.linalg.blocks import spans
from statreg.linalg.matrix import Matrix

# A block stays in the processor's cache, but has enough rows to outweigh the cost of a call.
_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 500_000, 4096
# The gradients of a large factor's contrasts are dense, so they are made a batch at a time.
_GRADIENT_CELLS = 4_000_000
# The step in η of the central difference for μ″, which only the standard errors use.
_ETA_STEP = 1e-4


class Average(NamedTuple):
    """For each group: a value, and its derivatives by the shifted coefficients."""

    value: Array
    gradient: Array


class Averager:
    """Averages over each of `count` groups. `shares` are the rows' weights within their group."""

    def __init__(self, estimate: Estimate, codes: Array, count: int, weights: Array) -> None:
        self.family, self.coef = estimate.family, estimate.coef
        self.codes, self.count = codes, count
        self.shares = weights / np.bincount(codes, weights, count)[codes]
        # Families with no link give one slope for all rows.
        self.is_linear = not np.ndim(self.family.mean_slope(np.zeros(1)))
        dense_width = max(int((~estimate.rows.is_sparse).sum()), 1)
        size = max(_BLOCK_CELLS // dense_width, _LEAST_BLOCK_ROWS, count, len(self.coef))
        self.blocks = [*spans(len(codes), size)]

    def _zero(self) -> Average:
        return Average(np.zeros(self.count), np.zeros((self.count, len(self.coef))))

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
        value, gradient = self._zero()
        # The intercept cancels from a linear contrast, and would take digits with it.
        constant = self.is_linear and grid.design.has_intercept
        coef = np.append(0.0, self.coef[1:]) if constant else self.coef
        for rows in self.blocks:
            X, offset = grid.block(rows)
            eta = X.times(coef) + offset
            value += self._means(self.family.mean(eta), rows)
            gradient += self._column_means(X, self.family.mean_slope(eta), rows)
        return Average(value, gradient)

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
        first_offset = len(chain.grid.design.variables)
        tangents = [
            [
                Tangent(chain, place, input, rate)
                for place, moving in each.items()
                for input, rate in enumerate(moving)
                if place < first_offset and rate.any()
            ]
            for each in rates
        ]
        offsets = [[r[0] for place, r in each.items() if place >= first_offset] for each in rates]
        averages = [self._zero() for _ in rates]
        for rows in self.blocks if rates else ():
            X, first, second = self._link(chain.grid, rows)
            for (value, gradient), parts, moving in zip(averages, tangents, offsets, strict=True):
                rise = sum((rate[rows] for rate in moving), np.zeros(rows.stop - rows.start))
                for tangent in parts:
                    dX = tangent.block(rows)
                    rise += dX.times(self.coef[tangent.columns])
                    gradient[:, tangent.columns] += self._column_means(dX, first, rows)
                value += self._means(first * rise, rows)
                if X is not None:
                    gradient += self._column_means(X, second * rise, rows)
        return averages

    def _link(self, grid: PredictionGrid, rows: slice) -> tuple[Matrix | None, Any, Any]:
        """The model matrix, and the mean's first and second derivatives by η."""
        if self.is_linear:
            return None, 1.0, 0.0
        X, offset = grid.block(rows)
        eta, slope = X.times(self.coef) + offset, self.family.mean_slope
        return X, slope(eta), (slope(eta + _ETA_STEP) - slope(eta - _ETA_STEP)) / (2 * _ETA_STEP)
