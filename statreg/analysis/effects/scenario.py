"""A fit's rows with some columns set to other values, and how its design moves with them."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from statreg.analysis.effects.at_values import readers
from statreg.analysis.effects.derivative import derivative
from statreg.data.columns import as_times
from statreg.data.frame import Frame
from statreg.design.layout import Design
from statreg.design.variables import Variable, screen
from statreg.formula.nodes import Column, Expansion, Node
from statreg.linalg import EPSILON, Array
from statreg.linalg.matrix import Matrix

# For each of the design's variables and then each offset: its inputs, or a factor's codes.
Inputs = list[tuple[Any, ...]]


class Scenario:
    """Complete rows of data, and the design's inputs for them.

    `observed` is the scenario before any change, whose spreads set the sizes of steps.
    """

    def __init__(
        self, design: Design, frame: Frame, inputs: Inputs, observed: Scenario | None = None
    ) -> None:
        self._observed = observed
        self.design, self.frame, self.inputs = design, frame, inputs
        self.variables = [*design.variables, *design.offsets]
        self.readers = readers(design)
        self._rates: dict[tuple[str, int], list[Array]] = {}

    @classmethod
    def of(cls, design: Design, frame: Frame, positions: Array | None) -> Scenario:
        variables = [*design.variables, *design.offsets]
        inputs = [_read(variable, frame, positions) for variable in variables]
        return cls(
            design, frame if positions is None else frame.take(positions, readers(design)), inputs
        )

    @property
    def observed(self) -> Scenario:
        return self if self._observed is None else self._observed

    def __len__(self) -> int:
        return len(self.frame)

    def setting(self, values: Mapping[str, Any]) -> Scenario:
        """These rows with one value in all of each named column."""
        if not values:
            return self
        frame, first = self.frame, np.zeros(len(self), np.intp)
        for name, value in values.items():
            column = pd.Series([value], dtype="category" if isinstance(value, str) else None)
            frame = frame.with_column(name, column.take(first).set_axis(frame.index))
        inputs = [*self.inputs]
        for at in {at for name in values for at in self.readers[name]}:
            variable = self.variables[at]
            if set(variable.columns) <= set(values):
                one = _read(variable, frame.take(first[:1], variable.columns), None, check=True)
                inputs[at] = tuple(part[first] for part in one)
            else:
                inputs[at] = _read(variable, frame, None, check=True)
        return Scenario(self.design, frame, inputs, self.observed)

    def with_input(self, place: int, value: Any) -> Scenario:
        """These rows with one value, or one code, for all of a variable."""
        inputs = [*self.inputs]
        inputs[place] = (np.full(len(self), value),)
        return Scenario(self.design, self.frame, inputs, self.observed)

    def block(self, rows: slice) -> tuple[Matrix, Any]:
        """Some rows of the model matrix, and their offset."""
        offset = sum((part[0][rows] for part in self.inputs[len(self.design.variables) :]), 0.0)
        return self.design.matrix(self.inputs, rows, rows.stop - rows.start), offset

    def rates(self, column: str, place: int) -> list[Array]:
        """How fast each input of a numeric variable moves with a column, row by row."""
        if (column, place) in self._rates:
            return self._rates[column, place]
        variable, x = self.variables[place], np.asarray(self.frame.values(column))
        nodes = variable.node.args if isinstance(variable.node, Expansion) else [variable.node]
        self._rates[column, place] = rates = [
            np.broadcast_to(float(node.text == column), len(x))
            if isinstance(node, Column)
            else self._rate(node, variable, column, x, values)
            for node, values in zip(nodes, self.inputs[place], strict=True)
        ]
        return rates

    def _rate(self, node: Node, variable: Variable, column: str, x: Array, values: Array) -> Array:
        typed = variable.as_fitted(self.frame)
        times = as_times(typed.series(column)) if typed.type_of(column).is_time else None

        def moved(rows: Array, numbers: Array) -> Array:
            frame = typed if len(rows) == len(x) else typed.take(rows, variable.columns)
            # The formula's own functions expect times, not days.
            new = numbers if times is None else _later(times.take(rows), numbers - x[rows])
            return node.numbers(frame.with_column(column, new)).T.reshape(-1, len(rows))

        scale = _spread(self.observed.frame.values(column))
        return derivative(moved, x, values.T.reshape(-1, len(x)), scale).T.reshape(values.shape)


class Tangent:
    """The derivative of the model matrix, as one input of one variable moves at given rates."""

    def __init__(self, scenario: Scenario, place: int, input: int, rates: Array) -> None:
        self.scenario, self.place, self.input, self.rates = scenario, place, input, rates
        self.design, self.columns = columns_with(scenario.design, place)
        self.step = 0.0
        if scenario.variables[place].basis:
            # A basis is smooth on the scale of its input's spread.
            self.step = 1e-5 * _spread(scenario.observed.inputs[place][input])

    def block(self, rows: slice) -> Matrix:
        """Some rows of it, for `columns` only."""
        if not self.step:
            # Each column is a product with this variable as one factor, so it is linear in it.
            return self._matrix(rows, self.rates[rows])
        x = self.scenario.inputs[self.place][self.input][rows]
        h = (np.abs(x) + np.maximum(self.step, 2 * EPSILON * np.abs(x))) - np.abs(x)
        change = self._matrix(rows, x + h) + self._matrix(rows, x - h).scaled(-1.0)
        return change.scaled(self.rates[rows] / (2 * h))

    def _matrix(self, rows: slice, values: Array) -> Matrix:
        used = {part.variable for run in self.design.runs for part in run.parts}
        inputs = {at: [part[rows] for part in self.scenario.inputs[at]] for at in used}
        inputs[self.place][self.input] = values
        return self.design.matrix(inputs, slice(None), len(values))  # type: ignore[arg-type]


def columns_with(design: Design, place: int) -> tuple[Design, Array]:
    """A design that makes only the columns that a variable is in, unshifted; their mask."""
    other, mask = copy(design), np.zeros(len(design.names), bool)
    other.runs, width = [], 0
    for run in design.runs:
        if any(part.variable == place for part in run.parts):
            mask[run.columns] = True
            start, width = width, width + run.columns.stop - run.columns.start
            other.runs.append(replace(run, columns=slice(start, width)))
    other.names = [design.names[at] for at in np.flatnonzero(mask)]
    other.shift, other.is_sparse = np.zeros(width), design.is_sparse[mask]
    return other, mask


def _later(times: pd.Series, days: Array) -> pd.Series:
    """Times moved on by some days, in nanoseconds if those reach far enough."""
    try:
        return times.dt.as_unit("ns") + pd.to_timedelta(days, "D").to_numpy()
    except (OverflowError, pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta):
        return times + (days * 86_400e6).round().astype("m8[us]")


def _spread(values: Any) -> float:
    """The interquartile range, which outliers do not set; failing that, any size of the values."""
    low, high = np.quantile(values[:: len(values) // 10_000 + 1], [0.25, 0.75])
    return float(high - low or np.ptp(values) / 10 or abs(values[0]) or 1.0)


def _read(
    variable: Variable, frame: Frame, positions: Array | None, check: bool = False
) -> tuple[Any, ...]:
    values = variable.read(frame)
    if check:
        screen(frame, [variable], [values])
    values = values if positions is None else tuple(part[positions] for part in values)
    return values if variable.levels is None else (variable.recoded(values[0], slice(None)),)
