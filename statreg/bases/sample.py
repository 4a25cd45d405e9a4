"""The training values that a basis learns from, whether in memory or in many partitions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from statreg.data.frame import ColumnSummary, Dataset, Frame
from statreg.errors import InputError
from statreg.linalg import Array

T = TypeVar("T")

_SKETCH = 1024
_MOST_DISTINCT = 100_000  # from each partition


class Sample:
    """The rows where all of a basis's inputs are finite, as in R: later-dropped rows too.

    The methods give the same answer for a Dask frame as in memory. All but `map` and `collect`
    are about the first input.
    """

    def __init__(
        self,
        data: Dataset,
        inputs: Callable[[Frame], tuple[Any, ...]],
        summary: ColumnSummary | None = None,
    ) -> None:
        self._data, self._inputs = data, inputs
        self.summary = summary or ColumnSummary()
        self._held = inputs(data.probe()) if data.in_memory else None
        self.in_memory = data.in_memory
        # The distinct texts and a basis's columns for them, if it made those as it learnt.
        self.applied: tuple[list[str], Any] | None = None

    def map(self, function: Callable[..., T]) -> list[T]:
        """One pass: `function(*inputs)` on each part that has rows, in order."""
        if self._held is None:
            parts = self._data.map(partial(_on_inputs, function, self._inputs))
        else:
            parts = [_on_inputs(function, lambda held: held, self._held)]
        if not any(parts):
            raise InputError("there are no finite values to learn from.")
        return [result for part in parts for result in part]

    def collect(self) -> tuple[Array, ...]:
        """All the values, one array for each input. A Dask frame refuses."""
        if self._held is None:
            raise InputError("it needs all the rows at once, which a Dask frame does not give.")
        return self.map(lambda *inputs: inputs)[0]

    def range(self) -> tuple[float, float]:
        """The least and the greatest value."""
        if self.summary.range is None:
            lows, highs = zip(*self.map(lambda x, *_: (x.min(), x.max())), strict=True)
            self.summary.range = float(min(lows)), float(max(highs))
        return self.summary.range

    def moments(self) -> tuple[int, float, float]:
        """The count, the mean, and the sum of squares about the mean."""
        counts, means, squares = np.array(self.map(_moments)).T
        mean = means[0] + counts @ (means - means[0]) / counts.sum()
        return int(counts.sum()), float(mean), float(squares.sum() + counts @ (means - mean) ** 2)

    def distinct(self) -> Array:
        """The distinct values, sorted."""
        most = np.inf if self._held else _MOST_DISTINCT
        parts = self.map(partial(_distinct, most))
        return parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))

    def quantiles(self, shares: Any, low: float = -np.inf, high: float = np.inf) -> Any:
        """Exact quantiles (R's type 7) of the values from `low` to `high`."""
        if self._held is not None:
            # Sorting is quicker than NumPy's selection of several order statistics.
            x = np.sort(self.collect()[0])
            return sorted_quantiles(x[x.searchsorted(low) : x.searchsorted(high, "right")], shares)
        # One pass brackets each order statistic, and a second reads what the bracket holds.
        sketches = self.map(lambda x, *_: _sketch(_within(x, low, high)))
        values, weights = (np.concatenate(parts) for parts in zip(*sketches, strict=True))
        order = np.argsort(values)
        values, at_least = values[order], np.cumsum(weights[order])
        slack = sum(part.max(initial=0) for _, part in sketches)
        position = np.atleast_1d(shares) * (at_least[-1] - 1)
        lows = values[np.searchsorted(at_least, np.floor(position) - slack)]
        highs = values[np.searchsorted(at_least, np.ceil(position) + 1)]
        parts = self.map(lambda x, *_: _in_brackets(_within(x, low, high), lows, highs))
        found = [_interpolate(at, [part[k] for part in parts]) for k, at in enumerate(position)]
        return np.array(found) if np.ndim(shares) else found[0]


def sorted_quantiles(x: Array, shares: Any) -> Any:
    """R's type 7 quantiles of values that are in order."""
    shares = np.asarray(shares, float)
    if not len(x):
        raise InputError("no value lies within the bounds.")
    if not ((shares >= 0) & (shares <= 1)).all():
        raise InputError("a quantile's probability must be from 0 to 1.")
    position = shares * (len(x) - 1)
    lower, upper = x[np.floor(position).astype(int)], x[np.ceil(position).astype(int)]
    return lower + (upper - lower) * (position % 1)


def _on_inputs(function: Callable[..., T], inputs: Callable[[Any], Any], frame: Any) -> list[T]:
    arrays = inputs(frame)
    return [function(*arrays)] if len(arrays[0]) else []


def _moments(x: Array, *_: Array) -> tuple[int, float, float]:
    mean = x.mean()
    mean += (x - mean).mean()
    return len(x), mean, np.square(x - mean).sum()


def _distinct(most: float, x: Array, *_: Array) -> Array:
    distinct = np.unique(x)
    if len(distinct) > most:
        raise InputError("there are too many distinct values to gather from Dask. Give knots=.")
    return distinct


def _within(x: Array, low: float, high: float) -> Array:
    return x[(low <= x) & (x <= high)]


def _sketch(x: Array) -> tuple[Array, Array]:
    """Evenly spaced order statistics, each with the count of values since the last one."""
    ranks = np.unique(np.linspace(0, len(x) - 1, min(len(x), _SKETCH)).astype(int))
    return np.sort(x)[ranks], np.diff(ranks, prepend=-1)


def _in_brackets(x: Array, lows: Array, highs: Array) -> list[tuple[int, Array, Array]]:
    return [
        (int((x < low).sum()), *np.unique(_within(x, low, high), return_counts=True))
        for low, high in zip(lows, highs, strict=True)
    ]


def _interpolate(position: float, parts: list[tuple[int, Array, Array]]) -> float:
    below, values, counts = zip(*parts, strict=True)
    order = np.argsort(np.concatenate(values))
    ranks = sum(below) + np.cumsum(np.concatenate(counts)[order])
    neighbours = np.searchsorted(ranks, [np.floor(position), np.ceil(position)], side="right")
    lower, upper = np.concatenate(values)[order][neighbours]
    return float(lower + (upper - lower) * (position % 1))


def _variance(sample: Sample, ddof: int = 1) -> float:
    count, _, squares = sample.moments()
    return squares / (count - ddof)


def _total(sample: Sample) -> float:
    count, mean, _ = sample.moments()
    return count * mean


# What `mean(x)`, `x.mean()` and `np.mean(x)` come to, frozen when fitting.
AGGREGATES: dict[str, Callable[..., Any]] = {
    "mean": lambda sample: sample.moments()[1],
    "median": lambda sample: float(sample.quantiles(0.5)),
    "quantile": Sample.quantiles,
    "min": lambda sample: sample.range()[0],
    "max": lambda sample: sample.range()[1],
    "sum": _total,
}
AGGREGATES |= {f"np.{name}": function for name, function in AGGREGATES.items()}
AGGREGATES |= {"var": _variance, "np.var": lambda sample: _variance(sample, 0)}
AGGREGATES |= {name: lambda sample: _variance(sample) ** 0.5 for name in ("sd", "std")}
AGGREGATES |= {"np.std": lambda sample: _variance(sample, 0) ** 0.5}
