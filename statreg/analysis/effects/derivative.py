"""How a grid's model matrix moves with a column, by the chain rule and finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from statreg.analysis.grid import PredictionGrid
from statreg.data.columns import as_durations, as_times
from statreg.design.layout import Design
from statreg.design.variables import Variable
from statreg.formula.nodes import Column, Expansion, Node
from statreg.linalg import EPSILON, Array
from statreg.linalg.matrix import Matrix

# Steps start at this share of a column's scale, and shrink far enough to reach log(x) near 0.
_FIRST_STEP, _SHRINK, _MOST_STEPS = 1 / 128, 8, 40
# Two steps that agree this well extrapolate to about ten digits.
_AGREEMENT = 1e-5
# A change below this share of the typical slope is of no account, as where the slope is zero.
_NEGLIGIBLE = 1e-10
# One-sided slopes that differ by more than this ratio lie across a jump.
_JUMP = 100
# A basis is smooth on its input's scale, so one step will do: about the cube root of epsilon.
_BASIS_STEP = 1e-5
# Enough rows to find a column's scale.
_SAMPLED = 10_000


class ChainRule:
    """The derivatives of a grid's inputs. The `observed` rows' scales set the sizes of steps."""

    def __init__(self, grid: PredictionGrid, observed: PredictionGrid) -> None:
        self.grid, self.observed = grid, observed
        self._rates: dict[tuple[str, int], list[Array]] = {}

    def rates(self, column: str, place: int) -> list[Array]:
        """How fast each input of a numeric variable moves with a column, row by row."""
        if (column, place) in self._rates:
            return self._rates[column, place]
        variable, x = self.grid.variables[place], np.asarray(self.grid.frame.values(column))
        self._rates[column, place] = rates = [
            np.broadcast_to(float(node.text == column), len(x))
            if isinstance(node, Column)
            else self._rate(node, variable, column, x, values)
            for node, values in zip(input_nodes(variable), self.grid.inputs[place], strict=True)
        ]
        return rates

    def _rate(self, node: Node, variable: Variable, column: str, x: Array, values: Array) -> Array:
        typed = variable.as_fitted(self.grid.frame)
        times = as_times(typed.series(column)) if typed.type_of(column).is_time else None

        def moved(rows: Array, numbers: Array) -> Array:
            frame = typed if len(rows) == len(x) else typed.take(rows, variable.columns)
            # The formula's own functions expect times, not days.
            new = numbers if times is None else _later(times.take(rows), numbers - x[rows])
            return node.numbers(frame.with_column(column, new)).T.reshape(-1, len(rows))

        scale = _typical_scale(self.observed.frame.values(column))
        return derivative(moved, x, values.T.reshape(-1, len(x)), scale).T.reshape(values.shape)


class Tangent:
    """The derivative of a design's columns, as one input of one variable moves at given rates."""

    def __init__(self, chain: ChainRule, design: Any, place: int, input: int, rates: Array) -> None:
        self.grid, self.place, self.input, self.rates = chain.grid, place, input, rates
        self.design, self.columns = columns_with(design, place)
        self.step = 0.0
        if chain.grid.variables[place].basis:
            self.step = _BASIS_STEP * _typical_scale(chain.observed.inputs[place][input])

    def block(self, rows: slice) -> Matrix:
        """Some rows of it, for `columns` only."""
        if not self.step:
            # Each column is a product with this variable as one factor, so it is linear in it.
            return self._matrix(rows, self.rates[rows])
        x = self.grid.inputs[self.place][self.input][rows]
        h = _exact_step(x, self.step)
        change = self._matrix(rows, x + h) + self._matrix(rows, x - h).scaled(-1.0)
        return change.scaled(self.rates[rows] / (2 * h))

    def _matrix(self, rows: slice, values: Array) -> Matrix:
        used = {part.variable for run in self.design.runs for part in run.parts}
        inputs = {at: [part[rows] for part in self.grid.inputs[at]] for at in used}
        inputs[self.place][self.input] = values
        return self.design.matrix(inputs, slice(None), len(values))  # type: ignore[arg-type]


def input_nodes(variable: Variable) -> list[Node]:
    """The expression of each of a variable's inputs: a basis's arguments, or else its own."""
    return variable.node.args if isinstance(variable.node, Expansion) else [variable.node]


def columns_with(design: Design, place: int) -> tuple[Design, Array]:
    """A design that makes only the columns that a variable is in, unshifted; their mask."""
    runs = [run for run in design.runs if any(part.variable == place for part in run.parts)]
    other, mask = design.with_runs(runs)
    return other.with_shift(np.zeros_like(other.shift)), mask


def _later(times: pd.Series, days: Array) -> pd.Series:
    """Times moved on by some days, in nanoseconds if those reach far enough."""
    try:
        return times.dt.as_unit("ns") + pd.to_timedelta(days, "D").to_numpy()
    except (OverflowError, pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta):
        return times + as_durations(days)


def _typical_scale(values: Any) -> float:
    """The interquartile range, which outliers do not set; failing that, any size of the values."""
    low, high = np.quantile(values[:: len(values) // _SAMPLED + 1], [0.25, 0.75])
    return float(high - low or np.ptp(values) / 10 or abs(values[0]) or 1.0)


def derivative(
    function: Callable[[Array, Array], Array], x: Array, at_x: Array, scale: float
) -> Array:
    """The slope at each x of `function(rows, values)`, whose k×m results at x are `at_x`.

    No one step suits both log(x) at 1e-12 and x near 1e9, so each row's shrinks, from a share
    of x's `scale`, until two estimates agree to rounding. Where they never do, the slope is NaN.
    """
    slopes, rows = np.full(at_x.shape, np.nan), np.arange(len(x))
    step = scale * _FIRST_STEP
    with np.errstate(all="ignore"):
        coarse, _ = _difference(function, rows, x, at_x, step)
        sizes = np.abs(np.nan_to_num(coarse[:, :: len(x) // 1000 + 1], posinf=0, neginf=0))
        negligible = _NEGLIGIBLE * np.median(sizes, axis=1, keepdims=True)
        for _ in range(_MOST_STEPS):
            step /= _SHRINK
            fine, rounding = _difference(function, rows, x, at_x, step)
            change = fine - coarse
            noisy = np.abs(change) <= rounding
            # The function may round x itself, as x / 1000 does.
            allowed = _AGREEMENT + np.minimum(4 * EPSILON * np.abs(x) / step, 0.1)
            agreed = noisy | (np.abs(change) <= allowed * np.abs(fine) + negligible)
            done = agreed.all(axis=0) & np.isfinite(fine).all(axis=0)
            # Richardson's extrapolation; or the longer step, if rounding is all that differs.
            best = np.where(noisy, coarse, fine + change / (_SHRINK**2 - 1))
            slopes[:, rows] = np.where(done, best, np.nan)
            if done.all():
                break
            rows, x, at_x, coarse = rows[~done], x[~done], at_x[:, ~done], fine[:, ~done]
    return slopes


def _difference(
    function: Callable[[Array, Array], Array], rows: Array, x: Array, at_x: Array, step: float
) -> tuple[Array, Array]:
    """The difference quotient, and a bound on its rounding."""
    h = _exact_step(x, step)
    ahead, behind = (function(rows, x + h) - at_x) / h, (at_x - function(rows, x - h)) / h
    slope = (ahead + behind) / 2
    # Beside a jump, or at the edge of the function's domain, only one side tells the slope.
    forward, backward = np.abs(ahead), np.abs(behind)
    np.copyto(slope, ahead, where=~(backward <= _JUMP * forward) & np.isfinite(ahead))
    np.copyto(slope, behind, where=~(forward <= _JUMP * backward) & np.isfinite(behind))
    return slope, 4 * EPSILON * np.abs(at_x) / h


def _exact_step(x: Array, step: float) -> Array:
    """The nearest step that float64 can take exactly from each x."""
    size = np.abs(x)
    return (size + np.maximum(step, 2 * EPSILON * size)) - size
