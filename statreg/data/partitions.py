"""A Dask frame behind the same interface as a `Frame`. Only this module talks to Dask."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from copy import copy
from functools import partial, reduce
from typing import Any, NoReturn, TypeVar
from uuid import uuid4

import numpy as np
import pandas as pd

from statreg.data.column_types import merged_order
from statreg.data.frame import Dataset, Frame
from statreg.errors import InputError
from statreg.linalg.blocks import add, spans, spread
from statreg.linalg.threads import as_worker, one_blas_thread

T = TypeVar("T")

# One task adds this many results, so no worker ever holds all of them.
_FAN_IN = 8
_PROBE_ROWS = 1_000


class Partitions:
    """A snapshot of a Dask frame, of which only the selected columns are ever read."""

    in_memory = False

    def __init__(self, data: Any) -> None:
        self._data = data.copy()
        self._schema = Frame(_empty(data))
        self.names, self.index_names = self._schema.names, self._schema.index_names
        self._keys = dict(zip(self.names, data.columns, strict=True))
        self.selected: tuple[str, ...] = ()
        self._projected: Any = None
        self._probe: Frame | None = None

    def select(self, names: Collection[str]) -> None:
        self._schema.select(names)
        # In the frame's own order, or pandas would copy every partition to reorder it.
        wanted = {*self.selected, *names}
        chosen = [name for name in self._keys if name in wanted] or self.names[:1]
        selected = (*chosen, *(name for name in self.index_names if name in wanted))
        if selected != self.selected:
            self.selected, self._probe = selected, None
            self._projected = self._data[[self._keys[name] for name in chosen]]

    def only(self, names: Collection[str]) -> Partitions:
        """The same data, to be read for other columns. Dask may then cut it at other rows."""
        other = copy(self)
        other.selected = ()
        other.select(names)
        return other

    def series(self, name: str) -> Any:
        """A column, as a Dask Series."""
        self._schema.select([name])
        return self._data[self._keys[name]]

    def with_column(self, name: str, values: Any) -> Partitions:
        """Add a Dask Series as a column."""
        # Labels repeat from file to file, so a match by label would be wrong.
        if not _has_same_rows(self._data, values):
            raise InputError(
                f"{name} cannot be matched with the rows of a Dask frame. Pass a column's name, "
                "or a Dask Series that was computed from the same frame."
            )
        other = Partitions(self._data.assign(**{name: values}))
        other.names = self.names
        if name not in self.selected:
            other.selected, other._projected = self.selected, self._projected
        return other

    def sum(self, function: Callable[[Frame, int], T | None]) -> T | None:
        """One pass: `add`, in row order, what the function makes of each partition and its place.

        Results of None are left out.
        """
        from dask import delayed

        task = _Task(function)
        parts = self._projected.map_partitions(task, meta=(None, object), enforce_metadata=False)
        results = parts.to_delayed()
        merge = delayed(_merged, pure=False)
        while len(results) > 1:
            results = [merge(*results[some]) for some in spans(len(results), _FAN_IN)]
        return results[0].compute()

    def map(self, function: Callable[[Frame], T]) -> list[T]:
        return self.sum(lambda frame, _: [function(frame)] if len(frame) else None) or []

    def lazily(self, work: Callable[[Frame], Any], names: list[str] | None) -> Any:
        """What `work` gives for each partition: a lazy Series, or a frame of the named columns."""
        index = _empty(self._projected).index
        meta = pd.DataFrame(np.empty((0, len(names or ()))), index, names)
        meta = pd.Series(np.empty(0), index) if names is None else meta
        task = _Task(lambda frame, _: work(frame) if len(frame) else meta)
        return self._projected.map_partitions(task, meta=meta)

    def outline(self) -> Frame:
        declared = all(self._schema.series(name).dtype != object for name in self.selected)
        return self._schema if declared and self._probe is None else self.probe()

    def probe(self) -> Frame:
        """A few rows from every partition: sorted data's first rows are too much alike."""
        if self._probe is None:
            count = max(2, _PROBE_ROWS // self._projected.npartitions)
            parts = self.map(partial(_some_rows, self.selected, count))
            if not parts:
                raise InputError("the data has no rows.")
            self._probe = Frame({name: _joined([p[name] for p in parts]) for name in self.selected})
        return self._probe


def as_table(data: Any) -> Dataset:
    """The user's data as a `Frame`, or as `Partitions` if it is a Dask frame."""
    dask = sys.modules.get("dask.dataframe")
    if dask is not None and isinstance(data, dask.DataFrame):
        return Partitions(data)
    return data if isinstance(data, Frame) else Frame(data)


def _has_same_rows(data: Any, values: Any) -> bool:
    """Whether Dask pairs a Series with the frame partition by partition, and not by label."""
    import dask.dataframe as dd

    if not isinstance(values, dd.Series):
        return False
    try:
        # Nothing is computed. This is the public method that refuses a Series of another origin.
        data.shuffle(on=values, shuffle_method="tasks")
    except TypeError:
        return data.known_divisions and data.divisions == values.divisions
    return True


def _empty(data: Any) -> pd.DataFrame:
    from dask.dataframe.utils import make_meta

    return make_meta(data)


def refuse_dask(job: str) -> NoReturn:
    raise InputError(
        f"{job} needs all the rows at once, which a Dask frame does not give. Use a sample that "
        "is in memory, such as frame.sample(frac=0.01).compute()."
    )


class _Task:
    """A function of one partition, which Dask neither looks into nor pickles to find its name."""

    def __init__(self, function: Callable[[Frame, int], Any]) -> None:
        self.function, self.token, self.errors = function, uuid4().hex, dict(np.geterr())
        self.__name__ = "statreg"

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, part: pd.DataFrame, partition_info: Any = None) -> Any:
        # Dask already runs a task on every core.
        with one_blas_thread(), as_worker(self.errors):
            return self.function(Frame(part), partition_info["number"])


def _merged(*results: Any) -> Any:
    present = [result for result in results if result is not None]
    # An overflow is reported by whoever asked for the sum.
    with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        return reduce(add, present) if present else None


def _joined(parts: list[pd.Series]) -> pd.Series:
    """A column's parts as one. pandas would drop a categorical type that differs among them."""
    if all(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
        order = merged_order([*dict.fromkeys(tuple(part.cat.categories) for part in parts)])
        ordered = all(part.cat.ordered for part in parts)
        parts = [part.cat.set_categories(order, ordered) for part in parts]
    return pd.concat(parts, ignore_index=True)


def _some_rows(names: tuple[str, ...], count: int, frame: Frame) -> pd.DataFrame:
    """Evenly spread rows, and each column's first with a value, which shows its type."""
    firsts = [frame.series(name).notna().to_numpy().argmax() for name in names]
    rows = np.union1d(spread(len(frame), count), firsts)
    return pd.DataFrame({name: frame.series(name).array[rows] for name in names})
