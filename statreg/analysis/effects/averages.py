"""Average slopes and contrasts within groups of rows, with their gradients in the coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from statreg.analysis.effects.scenario import Scenario, Tangent, columns_with
from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.linalg.blocks import spans
from statreg.linalg.matrix import Matrix

_BLOCK_CELLS = 500_000
_GRADIENT_CELLS = 4_000_000


class Average(NamedTuple):
    """For each group: a value, and its derivatives by the shifted coefficients."""

    value: Array
    gradient: Array

    def minus(self, other: Average) -> Average:
        return Average(self.value - other.value, self.gradient - other.gradient)


class Averager:
    """Averages over each of `count` groups. `shares` are the rows' weights within their group."""

    def __init__(self, estimate: Estimate, codes: Array, count: int, weights: Array) -> None:
        self.family, self.coef = estimate.family, estimate.coef
        self.codes, self.count = codes, count
        self.shares = weights / np.bincount(codes, weights, count)[codes]
        # Families with no link give one slope for all rows.
        self.is_linear = not np.ndim(self.family.mean_slope(np.zeros(1)))
        dense_width = max(int((~estimate.rows.is_sparse).sum()), 1)
        size = max(_BLOCK_CELLS // dense_width, 4096, count, len(self.coef))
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

    def prediction(self, scenario: Scenario) -> Average:
        """The average prediction, up to a constant."""
        value, gradient = self._zero()
        # The intercept cancels from a linear contrast, and would take digits with it.
        constant = self.is_linear and scenario.design.has_intercept
        coef = np.append(0.0, self.coef[1:]) if constant else self.coef
        for rows in self.blocks:
            X, offset = scenario.block(rows)
            eta = X.times(coef) + offset
            value += self._means(self.family.mean(eta), rows)
            gradient += self._column_means(X, self.family.mean_slope(eta), rows)
        return Average(value, gradient)

    def adds_a_constant(self, scenario: Scenario, place: int) -> bool:
        """Whether a change of this factor's level moves every prediction by the same amount."""
        runs = columns_with(scenario.design, place)[0].runs
        return self.is_linear and all(len(run.parts) == 1 for run in runs)

    def constant_contrasts(self, scenario: Scenario, place: int, codes: Any) -> Iterator[Average]:
        """Each later level against the first, where that needs no pass over the rows."""
        design, mask = columns_with(scenario.design, place)
        inputs: Any = {place: (np.array(codes),)}
        first = design.matrix(inputs, slice(0, 1), 1).to_array()
        for some in spans(len(codes) - 1, max(_GRADIENT_CELLS // (len(mask) * self.count), 1)):
            gradient = np.zeros((some.stop - some.start, len(mask)), order="F")
            later = design.matrix(inputs, slice(some.start + 1, some.stop + 1), len(gradient))
            gradient[:, mask] = later.to_array() - first
            gradient = gradient if self.count == 1 else gradient.repeat(self.count, axis=0)
            yield Average(gradient @ self.coef, gradient)

    def slopes(self, scenario: Scenario, rates: list[dict[int, list[Array]]]) -> list[Average]:
        """Average slopes, each from the rates at which some variables' inputs move."""
        first_offset = len(scenario.design.variables)
        tangents = [
            [
                Tangent(scenario, place, input, rate)
                for place, moving in each.items()
                for input, rate in enumerate(moving)
                if place < first_offset and rate.any()
            ]
            for each in rates
        ]
        offsets = [[r[0] for place, r in each.items() if place >= first_offset] for each in rates]
        averages = [self._zero() for _ in rates]
        for rows in self.blocks if rates else ():
            X, first, second = self._link(scenario, rows)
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

    def _link(self, scenario: Scenario, rows: slice) -> tuple[Matrix | None, Any, Any]:
        """The model matrix, and the mean's first and second derivatives by η."""
        if self.is_linear:
            return None, 1.0, 0.0
        X, offset = scenario.block(rows)
        eta, slope, step = X.times(self.coef) + offset, self.family.mean_slope, 1e-4
        return X, slope(eta), (slope(eta + step) - slope(eta - step)) / (2 * step)
