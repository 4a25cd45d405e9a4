"""What a fit remembers of each column's type, and how new rows are read by it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, tzinfo
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.data import columns
from statreg.errors import InputError, listing
from statreg.linalg import Array

# Each kind of column, as a message names it.
KINDS = {
    "number": "numbers",
    "boolean": "booleans",
    "time": "dates or times",
    "duration": "durations",
    "text": "text",
    "categorical": "categories",
    "other": "mixed or other values",
}
LABELS = ("text", "categorical", "other")

_BY_DTYPE = dict.fromkeys("fiu", "number") | {"b": "boolean", "M": "time", "m": "duration"}
_BY_VALUES = dict.fromkeys(("floating", "integer", "mixed-integer-float", "decimal"), "number")
_BY_VALUES |= dict.fromkeys(("date", "datetime", "datetime64"), "time")
_BY_VALUES |= {"boolean": "boolean", "timedelta": "duration", "string": "text"}


class ColumnType(NamedTuple):
    """A column's kind, with all else about it that an expression could see."""

    kind: str
    # Kept only where an expression computes from them: a factor has its own levels.
    categories: tuple[Any, ...] | None = None
    ordered: bool = False
    zone: tzinfo | None = None
    # That of a column of periods.
    frequency: str | None = None

    @property
    def is_time(self) -> bool:
        """Whether its values are read as a number of days."""
        return self.kind in ("time", "duration")

    def with_categories(self, series: pd.Series) -> ColumnType:
        dtype = columns.as_categorical(series).dtype
        return self._replace(categories=tuple(dtype.categories.tolist()), ordered=dtype.ordered)

    def from_numbers(self, numbers: Array) -> pd.Series:
        """Values of this type, from the numbers that they are read as."""
        if not self.is_time:
            return pd.Series(numbers)
        spans = columns.as_durations(numbers)
        if self.kind == "duration":
            return pd.Series(spans)
        times = pd.Series(np.datetime64(0, "us") + spans)
        if self.frequency:
            return times.dt.to_period(self.frequency)
        return times.dt.tz_localize("UTC").dt.tz_convert(self.zone) if self.zone else times


NUMBER, TEXT = ColumnType("number"), ColumnType("text")


def type_of(series: pd.Series | Array) -> ColumnType:
    """A column's type, without its categories."""
    dtype: Any = series.dtype
    kind = _BY_DTYPE.get(dtype.kind)
    if kind == "number" or isinstance(series, np.ndarray):
        return NUMBER
    if isinstance(dtype, pd.PeriodDtype):
        return ColumnType("time", frequency=series.array.freqstr)
    if isinstance(dtype, pd.StringDtype) or dtype.kind == "U":
        return TEXT
    if columns.is_categorical(dtype):
        return ColumnType("categorical")
    kind = kind or kind_of(series.to_numpy(object))
    if kind != "time":
        return ColumnType(kind)
    return ColumnType(kind, zone=columns.as_times(series).dt.tz)


def kind_of(values: Any) -> str:
    """The kind of some Python objects, of which the missing and the blank say nothing."""
    inferred = pd.api.types.infer_dtype(values)
    if inferred.startswith("mixed") and inferred not in _BY_VALUES:
        inferred = pd.api.types.infer_dtype([v for v in values if not columns.is_blank(v)])
    return _BY_VALUES.get(inferred, "other")


def converted(series: pd.Series, fitted: ColumnType, name: str) -> pd.Series:
    """A column of new rows as the type that was fitted, which is not a categorical one."""
    if columns.is_categorical(series.dtype):
        values = columns.as_categorical(series).array
        plain = pd.Series(values.categories).reindex(values.codes)
        series = plain.set_axis(series.index).infer_objects()
    found = type_of(series)
    if found.kind == "other":
        found = type_of(series := series.infer_objects())  # periods, which were held as objects
    kinds = {found.kind, fitted.kind}
    if kinds == {"number", "boolean"}:
        numbers = pd.Series(columns.read(series, name), series.index)
        # A share between false and true has a meaning where the column is read as 0 and 1.
        if fitted.kind == "number" or not numbers.dropna().isin([0, 1]).all():
            return numbers
        return numbers.astype("boolean" if numbers.hasnans else bool)
    if len(kinds) > 1:
        if levels := columns.as_labels(series, name).levels:
            raise InputError(
                f"column {name!r} holds {KINDS[found.kind]} ({listing(levels, 3)}), but the model "
                f"was fitted on {KINDS[fitted.kind]}. Give the column the type that it had."
            )
        if fitted.kind == "text":
            return pd.Series(None, series.index, object)
        return fitted.from_numbers(np.full(len(series), np.nan)).set_axis(series.index)
    if fitted.kind == "duration":
        return columns.as_times(series)
    return _on_clock(series, fitted, name) if fitted.kind == "time" else series


def _on_clock(series: pd.Series, fitted: ColumnType, name: str) -> pd.Series:
    """Times in the fitted zone, where `t.dt.hour` means what it meant; or as its periods."""
    times = columns.as_times(series)
    if times.dt.tz is not None:
        if fitted.zone is None:
            raise InputError(
                f"column {name!r} holds times in the zone {times.dt.tz}, but the model was fitted "
                "on times with no zone. Remove it with .dt.tz_localize(None)."
            )
        return times.dt.tz_convert(fitted.zone)
    if fitted.frequency:
        return times.dt.to_period(fitted.frequency)
    local = times.dt.tz_localize(fitted.zone, ambiguous="NaT", nonexistent="NaT")
    if (unclear := local.isna() & times.notna()).any():
        raise InputError(
            f"column {name!r} holds {listing(times[unclear], 3)}, which a change of the clocks "
            f"in {fitted.zone} skips or repeats. Give the times their zone."
        )
    return local


def has_categories(series: pd.Series, fitted: ColumnType) -> bool:
    """Whether a column declares the very categories that were fitted, in their order."""
    is_declared = columns.is_categorical(series.dtype)
    return is_declared and fitted.with_categories(series) == fitted


def categorised(series: pd.Series, fitted: ColumnType, name: str) -> pd.Series:
    """A column in the fitted categories. Any other values become categories after those."""
    assert fitted.categories is not None
    labels = columns.as_labels(series, name)
    codes = np.array([*places_among(fitted.categories, labels.levels), -1])
    unseen = np.flatnonzero((codes[:-1] < 0) & (labels.counts() > 0))
    codes[unseen] = len(fitted.categories) + np.arange(len(unseen))
    categories = [*fitted.categories, *(labels.levels[code] for code in unseen)]
    dtype = pd.CategoricalDtype(pd.Index(categories, tupleize_cols=False), fitted.ordered)
    return pd.Series(pd.Categorical.from_codes(codes[labels.codes], dtype=dtype), series.index)


def sorted_levels(levels: list[Any]) -> list[Any]:
    try:
        return sorted(levels)
    except TypeError:
        return sorted(levels, key=str)


def merged_order(orders: Sequence[Sequence[Any]]) -> list[Any]:
    """One order of the categories that partitions declare, which agrees with each of theirs.

    Where each has sorted its own, as `astype("category")` does, all are sorted. What the orders
    leave open or contradict goes by first appearance, as in Dask's `compute`.
    """
    levels = list(dict.fromkeys(chain(*orders)))
    if len(orders) == 1:
        return levels
    with suppress(TypeError):
        if all(a < b for order in orders for a, b in pairwise(order)):
            return sorted(levels)
    places = {level: place for place, level in enumerate(levels)}
    graph: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(places.values(), ()))
    for order in orders:
        for earlier, later in pairwise(order):
            graph.add(places[later], places[earlier])
    try:
        graph.prepare()
    except CycleError:
        return levels
    merged, ready = [], sorted(graph.get_ready())
    while ready:
        place = heappop(ready)
        merged.append(levels[place])
        graph.done(place)
        for freed in graph.get_ready():
            heappush(ready, freed)
    return merged


def places_among(levels: Sequence[Any], values: list[Any]) -> list[int]:
    """Each value's place among the levels, or -1. A date is the same level as its midnight."""
    places = {level: place for place, level in enumerate(levels)}
    found = [places.get(value, -1) for value in values]
    if -1 in found and isinstance(values[0], date):
        places = {_instant(level): place for level, place in places.items()}
        return [places.get(_instant(value), -1) for value in values]
    return found


def _instant(value: Any) -> Any:
    return pd.Timestamp(value) if type(value) is date else value
