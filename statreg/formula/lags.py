"""`lag(x, k, by=, time=)`: a value from an earlier period of the same unit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from statreg.data import columns
from statreg.data.column_types import places_among
from statreg.data.columns import Labels, recoded
from statreg.data.frame import Frame
from statreg.errors import InputError, listing
from statreg.formula.nodes import Column, Node, group_labels
from statreg.linalg import Array

# Times this close to a whole number of steps are on it: 2001.083 is February.
_OFF_STEP = 0.02
# The last working days of two months can be as few days apart as this.
_SHORTEST_MONTH = 26


@dataclass(eq=False)
class Lag(Node):
    """With no `time`, a unit's periods are its rows, in order. `args` are all that it reads.

    A fold or a sample lacks the earlier rows, so it holds the lag as a column, named by its text.
    """

    args: list[Node]
    periods: int
    by: Node | None
    time: Node | None
    # What a period is: see `learn_clock`.
    clock: dict[str, Any]

    def values(self, frame: Frame) -> Any:
        if frame.has_read(self.text):
            return Column(self.text).values(frame)
        values, earlier = self.args[0].values(frame), self._earlier(frame)
        if isinstance(values, Labels):
            return Labels(recoded(earlier, values.codes), values.levels, values.declared)
        lagged = values[earlier]
        lagged[earlier < 0] = np.nan
        return lagged

    def native(self, frame: Frame) -> Any:
        if frame.has_read(self.text):
            return Column(self.text).native(frame)
        source = self.args[0].native(frame)
        if not isinstance(source, pd.Series) or source.dtype.kind == "b":
            return super().native(frame)
        return pd.Series(source.array.take(self._earlier(frame), allow_fill=True), frame.index)

    def labels(self, frame: Frame) -> Labels:
        if frame.has_read(self.text):
            return Column(self.text).labels(frame)
        labels = self.args[0].labels(frame)
        codes = recoded(self._earlier(frame), labels.codes)
        return Labels(codes, labels.levels, labels.declared)

    def _earlier(self, frame: Frame) -> Array:
        """For each row, the position of the row that it takes its value from, or -1."""
        if self not in frame.call_results:
            frame.call_results[self] = self._looked_up(frame)
        return frame.call_results[self]

    def places(self, frame: Frame) -> tuple[Array, Array]:
        """Each row's unit, as a code, and its period."""
        units = group_labels(self.by, frame).codes if self.by else np.zeros(len(frame), np.intp)
        if self.time is None:
            return units, pd.Series(units).groupby(units).cumcount().to_numpy(float)
        return units, _periods(self.time, frame, self.clock)

    def _looked_up(self, frame: Frame) -> Array:
        units, times = self.places(frame)
        rows = np.flatnonzero((units >= 0) & np.isfinite(times))
        codes, distinct = pd.factorize(times[rows])
        before = pd.Index(distinct).get_indexer(distinct - self.periods)[codes]
        first = units[rows] * len(distinct)
        keys = pd.Index(first + codes)
        if not keys.is_unique:
            repeated = listing(frame.index[rows[keys.duplicated(keep=False)]])
            same = "unit and time" if self.by else "time. Name the units with by="
            raise InputError(f"{self.text}: some rows (index {repeated}) have the same {same}.")
        earlier = np.full(len(frame), -1)
        earlier[rows] = recoded(keys.get_indexer(np.where(before < 0, -1, first + before)), rows)
        return earlier


def learn_clock(time: Node, frame: Frame) -> dict[str, Any]:
    """The `unit` that times are counted in, one time as the `origin`, and the `step` of a period.

    As in fixest, the step is the largest that divides every difference between two times.
    """
    unit = _unit(time, frame)
    times = _counted(time, frame, unit)
    distinct = np.unique(times[np.isfinite(times)])
    if len(distinct) < 2:
        raise InputError(f"{time.text!r} holds fewer than two times, so nothing has a lag.")
    gaps = np.diff(distinct)
    if np.array_equal(gaps, gaps.round()):
        step = float(np.gcd.reduce(gaps.astype(np.int64)))
    else:
        step = float(gaps.sum() / (gaps / gaps.min()).round().sum())
    return {"unit": unit, "origin": float(distinct[0]), "step": step}


def _unit(time: Node, frame: Frame) -> str:
    found = frame.type_of(time.text) if isinstance(time, Column) else None
    if found is None or found.kind != "time":
        return "numbers"
    if found.frequency:
        return "periods"
    clock = _on_the_wall(frame.series(time.text)).dropna().drop_duplicates().sort_values()
    days = np.diff(clock.to_numpy()) / np.timedelta64(1, "D")
    if (days % 1).any():
        return "seconds"
    own_months = not (12 * clock.dt.year + clock.dt.month).duplicated().any()
    is_monthly = own_months and days.min(initial=np.inf) >= _SHORTEST_MONTH and (days % 28).any()
    return "months" if is_monthly else "days"


def _on_the_wall(series: pd.Series) -> pd.Series:
    """Local times, by which a day is a day across a change to summer time."""
    return columns.as_times(series).dt.tz_localize(None)


def _counted(time: Node, frame: Frame, unit: str) -> Array:
    if unit == "numbers":
        return time.numbers(frame)
    if unit == "seconds":
        return (time.numbers(frame) * 86_400).round(3)
    series = frame.series(time.text)
    if unit == "periods":
        return np.where(series.isna(), np.nan, series.array.asi8)
    local = _on_the_wall(series)
    if unit == "months":
        return (12 * local.dt.year + local.dt.month).to_numpy(float, na_value=np.nan)
    return np.asarray(columns.read(local.dt.normalize(), time.text))


def _periods(time: Node, frame: Frame, clock: dict[str, Any]) -> Array:
    """Each row's time, as a whole number of periods."""
    if "levels" in clock:
        labels = time.labels(frame)
        places = np.array([*places_among(clock["levels"], labels.levels), -1], float)
        return np.where(places < 0, np.nan, places)[labels.codes]
    steps = (_counted(time, frame, clock["unit"]) - clock["origin"]) / clock["step"]
    if (np.abs(steps - steps.round()) > _OFF_STEP).any():
        raise InputError(
            f"the times in {time.text!r} are not a whole number of periods apart. To count each "
            f"time that occurs as a period, write time=factor({time.text})."
        )
    return steps.round()
