"""Any in-memory frame behind one interface, read a column at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, TypeVar
from zlib import crc32

import numpy as np
import pandas as pd

from statreg.data import column_types, columns, narwhals_frames
from statreg.data.column_types import ColumnType
from statreg.data.columns import Labels
from statreg.data.hints import no_such_column
from statreg.errors import InputError
from statreg.linalg import Array

T = TypeVar("T")

# Past this many, columns are read as one array.
_MANY_COLUMNS = 100
_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


class Dataset(Protocol):
    """Data that a formula can be learnt from: a `Frame`, or many of them on other machines."""

    in_memory: bool
    # The named levels of a pandas index, which are read as columns where they are asked for.
    index_names: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' names, as text."""

    def select(self, names: Collection[str]) -> None:
        """Declare the columns that will be read."""

    def map(self, function: Callable[[Frame], T]) -> list[T]:
        """One pass: the function's result on each part, in row order."""

    def only(self, names: Collection[str]) -> Dataset:
        """This data, for passes that read no other columns than these."""

    def outline(self) -> Frame:
        """Enough rows to show the columns' types, which may be none."""

    def probe(self) -> Frame:
        """Rows on which to see what an expression does: all of them, if they are at hand."""

    def with_column(self, name: str, values: Any) -> Dataset:
        """This data with one more column."""


@dataclass
class ColumnSummary:
    """What bases have worked out from some columns, for others on the same columns to use."""

    range: tuple[float, float] | None = None
    # Each part's nodes and weights, which serve polynomials up to `degree`.
    quadrature: Sequence[tuple[Array, Array]] = ()
    degree: int = 0


class Frame:
    """A pandas, polars or Arrow frame, or a dict of arrays. `hold` makes it a snapshot."""

    in_memory = True
    # In a frequency table, how many rows each stands for.
    copies: Array | None = None
    # In a `view`, the frame that it reads from and its rows' positions there.
    _source: tuple[Frame, Array] | None = None

    def __init__(self, data: Any) -> None:
        self._series: dict[str, pd.Series] = {}
        self._values: dict[str, Array | Labels] = {}
        self._types: dict[str, ColumnType] = {}
        self._forget()
        self._index: pd.Index | None = None
        self._native: Any
        self._unread: Unread | None = None
        # The list and struct columns of polars or Arrow, which cannot be read.
        self.nested: set[str] = set()
        if isinstance(data, Mapping):
            data = _from_mapping(data)
        self.is_pandas = isinstance(data, pd.DataFrame)
        if self.is_pandas:
            self._native, self._index = data.copy(deep=False), data.index
            flat = data.columns.nlevels == 1
            self.names = tuple(
                map(str, columns.as_list(data.columns.array) if flat else data.columns)
            )
            self._native.columns = _plain_index(self.names)
        else:
            self._native = narwhals_frames.wrapped(data)
            dtypes = self._native.collect_schema()
            self.names = tuple(dtypes.names())
            self.nested = {name for name, dtype in dtypes.items() if dtype.is_nested()}
        self._places = {name: place for place, name in enumerate(self.names)}
        levels = data.index.names if self.is_pandas else ()
        self.index_names = tuple(n for n in levels if isinstance(n, str) and n not in self._places)

    def _forget(self) -> None:
        """Start afresh on what is kept because it is slow to work out again."""
        self._labels: dict[str, Labels] = {}
        # What the user's functions gave, by the node that calls each.
        self.call_results: dict[object, Any] = {}
        self.summaries: dict[tuple[str, ...], ColumnSummary] = {}

    @property
    def index(self) -> pd.Index:
        if self._index is None and self._is_lazy:
            self.select([name for name in self.names if name not in self.nested][:1])
        elif self._index is None:
            self._index = pd.RangeIndex(len(self._native))
        return pd.RangeIndex(0) if self._index is None else self._index

    @property
    def _is_lazy(self) -> bool:
        return not self.is_pandas and hasattr(self._native, "collect")

    def __len__(self) -> int:
        return len(self.index)

    def select(self, names: Collection[str]) -> None:
        """Read these columns now: a lazy frame runs its query once for all of them."""
        read = self._series.keys() | self._values.keys()
        self._read([name for name in dict.fromkeys(names) if name not in read])

    def hold(self) -> None:
        """Keep the data as it is now, for a fit that will read it again.

        pandas 2 lets edits through to a shallow copy, and polars and Arrow share the memory of
        the NumPy arrays that they were made from.
        """
        if self._unread or self._native is None or (self.is_pandas and copies_on_write()):
            return
        self._series = {name: series.copy() for name, series in self._series.items()}
        # Only the codes that were made from text are not views.
        self._values = {
            name: values
            for name, values in self._values.items()
            if isinstance(values, Labels) and not values.declared
        }
        self._forget()
        counts = Counter(() if self._is_lazy else self.names)
        unread = [name for name in counts if counts[name] == 1 and name not in self._series]
        self._unread = Unread(self._native, unread)

    def _read(self, wanted: list[str]) -> None:
        if self._source:
            self._source[0].select(wanted)
            taken = self._source[0].take(self._source[1], wanted)
            self._series |= taken._series
            self._values |= taken._values
            return
        repeated = len(self._places) < len(self.names)
        for name in self.index_names:
            if name in wanted:
                self._series[name] = pd.Series(self._index_level(name), self.index)
                wanted = [other for other in wanted if other != name]
        for name in wanted:
            if name not in self._places:
                raise no_such_column(name, (*self.names, *self.index_names))
            if repeated and self.names.count(name) > 1:
                raise InputError(f"the data has more than one column named {name!r}. Rename one.")
        if self.is_pandas:
            is_wide = len(wanted) > max(_MANY_COLUMNS, len(self) // 10)
            if is_wide and not repeated and copies_on_write():
                wanted = self._without_floats(wanted)
            for name in wanted:
                self._keep(name, columns.dense(self._column(self._native, name)))
        elif wanted:
            self._collect(wanted)

    def _index_level(self, name: str) -> Any:
        if self.index_names.count(name) > 1:
            raise InputError(f"the index has more than one level named {name!r}. Rename one.")
        return self.index.get_level_values(name)

    def _column(self, native: Any, name: str) -> Any:
        return self._unread.column(native, name) if self._unread else native[name]

    def _keep(self, name: str, series: pd.Series) -> None:
        self._series[name] = series.copy() if self._unread else series

    def _without_floats(self, names: list[str]) -> list[str]:
        """Read the float64 columns as one array, which spares a Series each; return the rest."""
        is_float = (self._native.dtypes == np.float64).to_numpy()
        floats = [name for name in names if is_float[self._places[name]]]
        self._values.update(zip(floats, self._native[floats].to_numpy().T, strict=True))
        return [name for name in names if name not in self._values]

    def type_of(self, name: str) -> ColumnType:
        if name not in self._series and name in self._values:
            return column_types.NUMBER
        if name not in self._types:
            self._types[name] = column_types.type_of(self.series(name))
        return self._types[name]

    def is_float32(self, name: str) -> bool:
        read_as_float64 = name in self._values and name not in self._series
        return not read_as_float64 and columns.is_float32(self.series(name).dtype)

    def _collect(self, names: list[str]) -> None:
        # A query need not return its rows in one order twice, so earlier columns come again.
        lazy = self._is_lazy
        earlier = [name for name in self._series if lazy and name in self._places]
        chosen = self._native.select(*names, *earlier)
        chosen = chosen.collect() if lazy else chosen
        for name in chosen.columns:
            series, labels = narwhals_frames.to_pandas(self._column(chosen, name))
            if name in earlier and not series.equals(self._series[name]):
                message = "the lazy frame gives other rows each time it runs. Collect it first."
                raise InputError(message)
            self._keep(name, series)
            if labels is not None:
                self._values[name] = labels
        self._index = pd.RangeIndex(len(chosen))

    def has_read(self, name: str) -> bool:
        """Whether a column is at hand, as one from `with_column` always is."""
        return name in self._series

    def series(self, name: str) -> pd.Series:
        """A column with its own type."""
        if name not in self._series:
            self._read([name])
        return self._series[name]

    def values(self, name: str) -> Array | Labels:
        """A column as numbers or labels."""
        if name not in self._values:
            series = self.series(name)  # which reads another library's text as labels itself
            if name not in self._values:
                self._values[name] = columns.read(series, name)
        return self._values[name]

    def labels(self, name: str) -> Labels:
        """A column as categories, whatever its type."""
        series = self.series(name)
        values = self.values(name) if series.dtype.kind == "O" else None
        if isinstance(values, Labels):
            return values
        if name not in self._labels:
            self._labels[name] = columns.as_labels(series, name)
        return self._labels[name]

    def with_column(self, name: str, values: Any) -> Frame:
        """Add or replace a column. A Series is aligned by index, and anything else by position."""
        by_label = isinstance(values, pd.Series) and (self.is_pandas or len(values) != len(self))
        if by_label and not values.index.equals(self.index):
            if not values.index.is_unique:
                raise InputError(
                    f"{name} cannot be aligned with the data: its index differs and has repeated "
                    "labels. Pass a column name, or an array in the data's row order."
                )
            values = values.reindex(self.index)
        if np.ndim(values) != 1 or len(values) != len(self):
            raise InputError(
                f"{name} needs one value for each of the data's {len(self):,} rows, "
                f"but has shape {np.shape(values)}."
            )
        array = values.array if isinstance(values, pd.Series) else np.asarray(values)
        other = copy(self)
        other._series = {
            **self._series,
            name: columns.dense(pd.Series(array, self.index, copy=True)),
        }
        other._values = {key: value for key, value in self._values.items() if key != name}
        other._types = {}
        other._forget()
        return other

    def take(self, positions: Array, names: Iterable[str] | None = None) -> Frame:
        """Some rows, of the named columns or else of all that have been read."""
        names = list(self._series | self._values if names is None else names)
        other = copy(self)
        other._index = self.index[positions]
        other._series = {name: self.series(name).take(positions) for name in names}
        other._values = {
            name: self._values[name][positions] for name in names if name in self._values
        }
        # Some rows of an object column may not show its type.
        other._types = dict(self._types)
        other._native, other._places, other._source, other.copies = None, {}, None, None
        other._forget()
        return other

    def view(self, positions: Array) -> Frame:
        """Some rows, of columns that are taken when they are first read."""
        other = self.take(positions, [])
        other._source = self, positions
        return other

    def with_copies(self, copies: Array) -> Frame:
        other = copy(self)
        other.copies = copies
        return other

    def map(self, function: Callable[[Frame], T]) -> list[T]:
        return [function(self)]

    def only(self, names: Collection[str]) -> Frame:
        return self

    def outline(self) -> Frame:
        return self

    def probe(self) -> Frame:
        return self


@lru_cache(maxsize=16)
def _plain_index(names: tuple[str, ...]) -> pd.Index:
    """Python's own strings, in which a column is found twice as fast as in Arrow's."""
    return pd.Index(names, dtype=object)


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    scalars = all(np.ndim(values) == 0 for values in data.values())
    try:
        return pd.DataFrame([dict(data)] if scalars and data else dict(data))
    except ValueError as error:
        raise InputError(f"the dict's values must be columns of one length: {error}") from error


def copies_on_write() -> bool:
    """Whether pandas itself keeps a shallow copy safe from edits."""
    return _COPIES_ON_WRITE or pd.options.mode.copy_on_write is True


class Unread:
    """Columns that a fit has not read, in memory that the user can still write to.

    `with_cov(Cluster("firm"))` reads such a column long after the fit. To copy them all would
    double a wide frame, so numbers are only checksummed, and a change is refused.
    """

    def __init__(self, native: Any, names: Collection[str]) -> None:
        self._checksums: dict[str, int] = {}
        self._copies: dict[str, pd.Series] = {}
        if isinstance(native, pd.DataFrame):
            for name in names:
                series = native[name]
                if isinstance(series.dtype, np.dtype) and series.dtype != object:
                    self._checksums[name] = _checksum(series.to_numpy())
                else:
                    self._copies[name] = series.copy()
        elif names:
            for name in narwhals_frames.may_view_numpy(native, names):
                self._checksums[name] = _checksum(native[name].to_numpy())

    def column(self, native: Any, name: str) -> Any:
        """A column with the values that it had."""
        if name in self._copies:
            return self._copies[name]
        column = native[name]
        if name in self._checksums and _checksum(column.to_numpy()) != self._checksums[name]:
            raise InputError(
                f"column {name!r} has been changed since the fit, which did not use it and so "
                "kept no copy. Pass its values in place of its name, or fit again."
            )
        return column


def _checksum(values: Array) -> int:
    return crc32(np.ascontiguousarray(values).view(np.uint8).data)
