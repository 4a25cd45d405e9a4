"""One rule for what a column is: numbers (float64, NaN where missing) or labels."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.errors import InputError
from statreg.linalg import Array

_NUMBER_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIME_OBJECTS = {"date", "datetime", "datetime64"}
_DAY = np.timedelta64(1, "D")
# So many rows of a long column of objects show whether they share their objects.
_ROWS_GLANCED = 4096


@dataclass(frozen=True, eq=False, slots=True)
class Labels:
    """Categories as integer codes into `levels`, with -1 where missing.

    `levels` are a list, or for groups a pandas index. `declared` ones came from a categorical
    type, in an order that the user chose.
    """

    codes: Array
    levels: Any
    declared: bool = False
    # A text basis's columns, with a row for each level, so that no text is read twice.
    table: Any = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Labels:
        return Labels(self.codes[rows], self.levels, self.declared, self.table)

    def counts(self) -> Array:
        """The number of rows at each level."""
        from_zero = np.add(self.codes, 1, dtype=np.intp)  # the missing are counted first
        return np.bincount(from_zero, minlength=len(self.levels) + 1)[1:]

    def present(self) -> list[Any]:
        """The levels that some row holds: in their declared order, or else sorted as text."""
        levels = [self.levels[code] for code in np.flatnonzero(self.counts())]
        return levels if self.declared else sorted(levels, key=str)

    def to_series(self) -> pd.Series:
        return pd.Series([*self.levels, None]).take(self.codes).reset_index(drop=True)


def read(series: pd.Series, name: str) -> Array | Labels:
    """A column's values. Booleans are 0 and 1, and times are days (since 1970)."""
    dtype = series.dtype
    if dtype.kind in "fiub":
        if isinstance(dtype, np.dtype):
            return series.values.astype(float, copy=False)
        return series.to_numpy(float, na_value=np.nan)
    if dtype.kind in "Mm" or isinstance(dtype, pd.PeriodDtype):
        return _days(series)
    if dtype.kind == "c":
        raise InputError(f"column {name!r} holds complex numbers. Use its real or imaginary part.")
    labels = as_labels(series, name)
    is_text = isinstance(dtype, pd.StringDtype) or isinstance(next(iter(labels.levels), 0), str)
    if is_text or labels.declared:
        return labels
    kind = pd.api.types.infer_dtype(labels.levels)
    if kind in _NUMBER_OBJECTS:
        return np.array([*labels.levels, np.nan], float)[labels.codes]
    if kind in _TIME_OBJECTS or kind == "timedelta":
        return np.append(_days(_times_of(labels.levels)), np.nan)[labels.codes]
    return labels


def as_labels(series: pd.Series, name: str) -> Labels:
    """A column of any type as categories. Blank text is missing."""
    dtype = series.dtype
    declared = is_categorical(dtype)
    if declared:
        values = as_categorical(series).array
        codes, levels = values.codes, values.categories.tolist()
    else:
        try:
            codes, levels = factorised(series)
        except (TypeError, NotImplementedError) as error:
            raise _not_single_values(series, name) from error
        if is_float32(dtype):
            levels = [float(str(np.float32(level))) for level in levels]  # 0.1, as it was typed
    return without_blanks(codes, levels, declared)


def factorised(series: pd.Series) -> tuple[Array, list[Any]]:
    """Each row's code, or -1 if it is missing, and the distinct values by first appearance."""
    values = series.array
    if shared := shared_objects(values):
        codes, distinct = values.take(shared.rows).factorize()
        return codes.take(shared.codes), as_list(distinct)
    codes, distinct = values.factorize()
    return codes, as_list(distinct)


class SharedObjects(NamedTuple):
    """A code for each row's Python object, and for each code a row that holds it."""

    codes: Array
    rows: Array


def shared_objects(values: Any) -> SharedObjects | None:
    """The distinct objects of a long pandas array, unless most rows have their own.

    Text that was read from a file shares them, and to compare addresses is ten times as fast as
    to compare texts.
    """
    in_numpy = isinstance(values, pd.arrays.NumpyExtensionArray)
    if len(values) <= _ROWS_GLANCED or not in_numpy or values.dtype.kind != "O":
        return None
    objects = np.asarray(values)
    if len(set(map(id, objects[-_ROWS_GLANCED:]))) > _ROWS_GLANCED / 2:
        return None
    codes, addresses = pd.factorize(np.frombuffer(objects.tobytes(), np.intp))
    rows = np.empty(len(addresses), np.intp)
    rows[codes] = np.arange(len(codes))
    return SharedObjects(codes, rows)


def _not_single_values(series: pd.Series, name: str) -> InputError:
    if any(type(value).__name__ == "StataMissingValue" for value in series):
        return InputError(
            f"column {name!r} holds Stata's missing values, such as .a, as objects. Read the "
            "file with convert_missing=False, which makes them NaN."
        )
    return holds_containers(name)


def holds_containers(name: str) -> InputError:
    return InputError(f"column {name!r} holds lists or other containers. Give each part a column.")


def is_categorical(dtype: Any) -> bool:
    """Whether a type declares its levels: a pandas categorical, or an ordered Arrow dictionary."""
    if isinstance(dtype, pd.ArrowDtype):
        return getattr(dtype.pyarrow_dtype, "ordered", False)
    return isinstance(dtype, pd.CategoricalDtype)


def as_categorical(series: pd.Series) -> pd.Series:
    return _from_arrow(series) if isinstance(series.dtype, pd.ArrowDtype) else series


def _from_arrow(series: pd.Series) -> pd.Series:
    return series.array.__arrow_array__().to_pandas(date_as_object=False).set_axis(series.index)


def dense(series: pd.Series) -> pd.Series:
    return series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series


def is_blank(value: Any) -> bool:
    """Whether a value is missing, or text with nothing in it."""
    if isinstance(value, str):
        return not value.strip()
    # Whole numbers come first for speed: a factor may have a million of them.
    return type(value) is not int and pd.isna(value) is True


def is_float32(dtype: Any) -> bool:
    return dtype.kind == "f" and dtype.itemsize == 4


def as_list(values: Any) -> list[Any]:
    """A pandas array's values. Its own `tolist` takes Arrow text and integers one by one."""
    if isinstance(values, pd.arrays.ArrowStringArray):
        return values.__arrow_array__().to_pylist()
    is_plain = isinstance(values, pd.arrays.NumpyExtensionArray) and values.dtype.kind in "iuO"
    return (np.asarray(values) if is_plain else values).tolist()


def without_blanks(codes: Array, levels: list[Any], declared: bool = False) -> Labels:
    """Labels in which blank text and NaN are missing, and not levels."""
    if any(blank := [*map(is_blank, levels)]):
        kept = np.logical_not(blank)
        codes, levels = renumbered(codes, kept), [*compress(levels, kept)]
    return Labels(codes, levels, declared)


def recoded(codes: Array, table: Array) -> Array:
    """`table[codes]`, where -1 stays -1."""
    return np.append(table, -1).take(codes)


def renumbered(codes: Array, kept: Array) -> Array:
    """Codes among the levels that a mask keeps. The others become -1."""
    return recoded(codes, np.where(kept, np.cumsum(kept) - 1, -1))


def as_durations(days: Array) -> Array:
    """Numbers of days, to the nearest microsecond."""
    return (days * 86_400e6).round().astype("m8[us]")


def as_times(series: pd.Series) -> pd.Series:
    """Dates, times, periods or durations of any storage, in pandas' own types for times."""
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return as_times(_from_arrow(series))
    if dtype.kind in "Mm":
        return series
    # In microseconds: nanoseconds, which are pandas 2's choice, end in the year 2262.
    if isinstance(dtype, pd.PeriodDtype):
        return pd.Series(series.array.asfreq("us", "start").asi8.view("M8[us]"), series.index)
    labels = as_labels(series, str(series.name))
    return pd.Series(
        _times_of(labels.levels).array.take(labels.codes, allow_fill=True), series.index
    )


def _times_of(values: list[Any]) -> pd.Series:
    if pd.api.types.infer_dtype(values) == "timedelta":
        return pd.Series(np.array(values, "m8[us]"))
    first, *others = [getattr(value, "tzinfo", None) for value in values] or [None]
    zone = first if all(other == first for other in others) else "UTC"
    return pd.Series(values, dtype=pd.DatetimeTZDtype("us", zone) if zone else "M8[us]")


def _days(series: pd.Series) -> Array:
    series = as_times(series)
    if series.dtype.kind == "m":
        return series.to_numpy() / _DAY
    times = (series.dt.tz_convert(None) if hasattr(series.dtype, "tz") else series).to_numpy()
    # Whole days apart from the fraction, so that the column's time unit changes no digit.
    days = times.astype("datetime64[D]")
    return (days - np.datetime64(0, "D")) / _DAY + (times - days) / _DAY


def same(first: Array | Labels, second: Array | Labels) -> bool:
    """Whether every row has the same value, or is missing in both."""
    if isinstance(first, Labels) and isinstance(second, Labels):
        return first.to_series().equals(second.to_series())
    return np.array_equal(first, second, equal_nan=True)  # type: ignore[arg-type]


def missing(values: Array | Labels) -> Array:
    """The mask of rows with no value."""
    if isinstance(values, Labels):
        return values.codes < 0
    absent: Any = np.isnan(values)
    return absent.any(axis=1) if absent.ndim > 1 else absent


def unusable(values: Array | Labels) -> Array | None:
    """The mask of rows that are missing or infinite, or None if there are none."""
    if isinstance(values, Labels):
        return values.codes < 0 if values.codes.min(initial=0) < 0 else None
    # A dot product is the quickest look at every value; NaN and inf both survive it.
    if np.vdot(values, values) < np.inf:
        return None
    bad: Any = ~np.isfinite(values)
    return bad.any(axis=1) if bad.ndim > 1 else bad
