"""Any in-memory frame behind one interface, read a column at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from statreg.data import column_types, columns
from statreg.data.column_types import ColumnType
from statreg.data.columns import Labels
from statreg.data.hints import no_such_column
from statreg.data.readers import Reader, Stored, reader_of, stored
from statreg.errors import InputError
from statreg.linalg import Array

T = TypeVar("T")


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
        reader = reader_of(data)
        # None in a frame of some rows, which must not keep all the others alive.
        self._reader: Reader | None = reader
        self.names, self.index_names, self.nested = reader.names, reader.index_names, reader.nested
        self._has_row_labels = reader.has_row_labels
        self._index: pd.Index | None = None
        self._columns: dict[str, Stored] = {}
        self._values: dict[str, Array | Labels] = {}
        self._types: dict[str, ColumnType] = {}
        self._forget()

    def _forget(self) -> None:
        """Start afresh on what is kept because it is slow to work out again."""
        self._labels: dict[str, Labels] = {}
        # What was slow to compute from the columns, as the user's functions are, by its node.
        self.call_results: dict[object, Any] = {}
        self.summaries: dict[tuple[str, ...], ColumnSummary] = {}

    @property
    def index(self) -> pd.Index:
        if self._index is None:
            assert self._reader is not None
            self._index = self._reader.index
        return self._index

    def __len__(self) -> int:
        return len(self.index)

    def select(self, names: Collection[str]) -> None:
        """Read these columns now: a lazy frame runs its query once for all of them."""
        wanted = [name for name in dict.fromkeys(names) if name not in self._columns]
        for name in self.index_names:
            if name in wanted:
                self._columns[name] = self._index_level(name)
                wanted.remove(name)
        if not wanted:
            return
        if self._source:
            taken = self._source[0].take(self._source[1], wanted)
            self._columns |= taken._columns
            self._values |= taken._values
        elif self._reader:
            found, labels = self._reader.read(wanted, self._columns)
            self._columns |= _copied(found) if self._reader.is_held else found
            self._values |= labels
        else:
            raise no_such_column(wanted[0], self._columns)

    def _index_level(self, name: str) -> Stored:
        if self.index_names.count(name) > 1:
            raise InputError(f"the index has more than one level named {name!r}. Rename one.")
        return stored(pd.Series(self.index.get_level_values(name), self.index, copy=True))

    def hold(self) -> None:
        """Keep the data as it is now, for a fit that will read it again."""
        if self._reader is None or self._reader.is_held or not self._reader.shares_memory:
            return
        self._reader, self._columns = self._reader.held(self._columns), _copied(self._columns)
        # Only the codes that were made from text are not views.
        self._values = {
            name: values
            for name, values in self._values.items()
            if isinstance(values, Labels) and not values.declared
        }
        self._forget()

    def has_read(self, name: str) -> bool:
        """Whether a column is at hand, as one from `with_column` always is."""
        return name in self._columns

    def _column(self, name: str) -> Stored:
        if name not in self._columns:
            self.select([name])
        return self._columns[name]

    def series(self, name: str) -> pd.Series:
        """A column with its own type."""
        column = self._column(name)
        if isinstance(column, np.ndarray):
            return pd.Series(column, self.index, name=name, copy=False)
        return column

    def dtype(self, name: str) -> Any:
        return self._column(name).dtype

    def type_of(self, name: str) -> ColumnType:
        if name not in self._types:
            self._types[name] = column_types.type_of(self._column(name))
        return self._types[name]

    def is_float32(self, name: str) -> bool:
        return columns.is_float32(self.dtype(name))

    def values(self, name: str) -> Array | Labels:
        """A column as numbers or labels."""
        column = self._column(name)
        if isinstance(column, np.ndarray):
            return column
        if name not in self._values:
            self._values[name] = columns.read(column, name)
        return self._values[name]

    def labels(self, name: str) -> Labels:
        """A column as categories, whatever its type."""
        values = self.values(name) if self.dtype(name).kind in "OU" else None
        if isinstance(values, Labels):
            return values
        if name not in self._labels:
            self._labels[name] = columns.as_labels(self.series(name), name)
        return self._labels[name]

    def with_column(self, name: str, values: Any) -> Frame:
        """Add or replace a column. A Series is aligned by index, and anything else by position."""
        is_series = isinstance(values, pd.Series)
        by_label = is_series and (self._has_row_labels or len(values) != len(self))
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
        array = values.array if is_series else np.asarray(values)
        other = copy(self)
        other._columns = self._columns | {name: stored(pd.Series(array, self.index, copy=True))}
        other._values = {key: value for key, value in self._values.items() if key != name}
        other._types = {}
        other._forget()
        return other

    def take(self, positions: Array, names: Iterable[str] | None = None) -> Frame:
        """Some rows, of the named columns or else of all that have been read."""
        names = list(self._columns if names is None else names)
        self.select(names)
        other = copy(self)
        other._index = self.index[positions]
        other._columns = {name: self._columns[name].take(positions) for name in names}
        other._values = {
            name: self._values[name][positions] for name in names if name in self._values
        }
        # Some rows of an object column may not show its type.
        other._types = dict(self._types)
        other._reader, other._source, other.copies = None, None, None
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


def _copied(found: dict[str, Stored]) -> dict[str, Stored]:
    return {name: column.copy() for name, column in found.items()}
