"""Where a `Frame` gets its columns: from pandas, or from polars and Arrow through narwhals."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeAlias
from zlib import crc32

import numpy as np
import pandas as pd

from statreg.data import columns, narwhals_frames
from statreg.data.columns import Labels
from statreg.data.hints import no_such_column
from statreg.errors import InputError
from statreg.linalg import Array

# float64 is kept as a bare array: to make a Series takes longer than a small fit's use of it.
Stored: TypeAlias = np.ndarray | pd.Series

_FLOAT64 = np.dtype(float)
# Past this many, pandas gives its columns quicker as one array.
_MANY_COLUMNS = 100
_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


class Found(NamedTuple):
    """Some columns, and the values of those that the reader has encoded as labels already."""

    columns: dict[str, Stored]
    labels: Mapping[str, Labels]


class Reader(ABC):
    """The user's frame. Columns that are added to it or removed later are not seen."""

    index_names: tuple[str, ...] = ()
    # The list and struct columns of polars or Arrow, which cannot be read.
    nested: frozenset[str] = frozenset()
    has_row_labels = False
    # Whether the user's edits reach the columns that are read from it.
    shares_memory = True
    is_held = False
    # The columns that were not read before `held`: checksums of some, and copies of others.
    _checksums: Mapping[str, int] = {}
    _copies: Mapping[str, Stored] = {}

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)
        self._distinct = frozenset(self.names)

    @property
    @abstractmethod
    def index(self) -> pd.Index: ...

    def read(self, names: list[str], known: Mapping[str, Stored]) -> Found:
        """Columns beside the `known` ones, which were read before."""
        has_twins = len(self._distinct) < len(self.names)
        for name in names:
            if name not in self._distinct:
                raise no_such_column(name, (*self.names, *self.index_names))
            if has_twins and self.names.count(name) > 1:
                raise InputError(f"the data has more than one column named {name!r}. Rename one.")
        return self._read(names, known)

    @abstractmethod
    def _read(self, names: list[str], known: Mapping[str, Stored]) -> Found: ...

    def held(self, known: Collection[str]) -> Self:
        """This reader, bound to the values that the columns have now.

        `with_cov(Cluster("firm"))` reads a column long after the fit. To copy them all would
        double a wide frame, so numbers are only checksummed, and a change is refused.
        """
        counts = Counter(self.names)
        other = copy(self)
        other.is_held = True
        other._record([name for name in counts if counts[name] == 1 and name not in known])
        return other

    @abstractmethod
    def _record(self, unread: list[str]) -> None:
        """Set `_checksums` and `_copies`."""

    def _as_recorded(self, native: Any, name: str) -> Any:
        if name in self._copies:
            return self._copies[name]
        column = native[name]
        if name in self._checksums and _checksum(column) != self._checksums[name]:
            raise InputError(
                f"column {name!r} has been changed since the fit, which did not use it and so "
                "kept no copy. Pass its values in place of its name, or fit again."
            )
        return column


class PandasReader(Reader):
    has_row_labels = True

    def __init__(self, data: pd.DataFrame) -> None:
        labels, self._index = data.columns, data.index
        super().__init__(map(str, labels if labels.nlevels > 1 else columns.as_list(labels.array)))
        self.index_names = tuple(
            [n for n in self._index.names if isinstance(n, str) and n not in self.names]
        )
        self._native = data.copy(deep=False)
        self._native.columns = _plain_index(self.names)
        # pandas 2 lets edits through to a shallow copy.
        self.shares_memory = not (_COPIES_ON_WRITE or pd.options.mode.copy_on_write is True)

    @property
    def index(self) -> pd.Index:
        return self._index

    def _read(self, names: list[str], known: Mapping[str, Stored]) -> Found:
        is_wide = len(names) > _MANY_COLUMNS and len(names) > len(self._index) // 10
        found = self._floats(names) if is_wide and not self.shares_memory else {}
        for name in names:
            if name not in found:
                found[name] = stored(self._as_recorded(self._native, name))
        return Found(found, {})

    def _floats(self, names: list[str]) -> dict[str, Stored]:
        is_float = dict(zip(self.names, self._native.dtypes == _FLOAT64, strict=True))
        floats = [name for name in names if is_float.get(name)]
        return dict(zip(floats, self._native[floats].to_numpy().T, strict=True))

    def _record(self, unread: list[str]) -> None:
        checksums, copies = {}, {}
        for name in unread:
            series = self._native[name]
            if isinstance(series.dtype, np.dtype) and series.dtype != object:
                checksums[name] = _checksum(series)
            else:
                copies[name] = series.copy()
        self._checksums, self._copies = checksums, copies


class NarwhalsReader(Reader):
    """polars and Arrow, which share the memory of the NumPy arrays that they were made from."""

    def __init__(self, native: Any) -> None:
        self._native, schema = native, native.collect_schema()
        super().__init__(schema.names())
        self.nested = frozenset(name for name, dtype in schema.items() if dtype.is_nested())

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(len(self._native))

    def _read(self, names: list[str], known: Mapping[str, Stored]) -> Found:
        return self._converted(self._native, names)

    def _converted(self, native: Any, names: list[str]) -> Found:
        found, labels = {}, {}
        for name in names:
            found[name], encoded = narwhals_frames.converted(self._as_recorded(native, name))
            if encoded is not None:
                labels[name] = encoded
        return Found(found, labels)

    def _record(self, unread: list[str]) -> None:
        shared = narwhals_frames.may_view_numpy(self._native, unread)
        self._checksums = {name: _checksum(self._native[name]) for name in shared}


class LazyReader(NarwhalsReader):
    """A polars query, which is run for each `read`."""

    _rows: int | None = None

    @property
    def index(self) -> pd.Index:
        if self._rows is None and (plain := [n for n in self.names if n not in self.nested]):
            self._read(plain[:1], {})
        return pd.RangeIndex(self._rows or 0)

    def _read(self, names: list[str], known: Mapping[str, Stored]) -> Found:
        # A query need not return its rows in one order twice, so earlier columns come again.
        earlier = [name for name in known if name in self._distinct]
        table = self._native.select(*names, *earlier).collect()
        again = self._converted(table, earlier).columns
        if not all(pd.Series(again[name]).equals(pd.Series(known[name])) for name in earlier):
            raise InputError("the lazy frame gives other rows each time it runs. Collect it first.")
        self._rows = len(table)
        return self._converted(table, names)

    def _record(self, unread: list[str]) -> None:
        """The columns that were read stand witness for the others."""


def reader_of(data: Any) -> Reader:
    if isinstance(data, pd.DataFrame):
        return PandasReader(data)
    if isinstance(data, Mapping):
        return PandasReader(_from_mapping(data))
    native = narwhals_frames.wrapped(data)
    return LazyReader(native) if hasattr(native, "collect") else NarwhalsReader(native)


def stored(series: pd.Series) -> Stored:
    return series.values if series.dtype is _FLOAT64 else columns.dense(series)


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


def _checksum(column: Any) -> int:
    values: Array = np.ascontiguousarray(column.to_numpy())
    return crc32(values.view(np.uint8).data)
