"""A factor's code with every name resolved and everything learnt: ready for any rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from statreg.bases import Basis
from statreg.bases.sample import Sample
from statreg.data import column_types, columns, groups
from statreg.data.columns import Labels
from statreg.data.frame import ColumnSummary, Dataset, Frame
from statreg.data.hints import check_text
from statreg.errors import InputError, StatregError, listing
from statreg.formula import functions
from statreg.linalg import Array
from statreg.linalg.matrix import as_array
from statreg.linalg.threads import blas_threads_for, one_blas_thread


@dataclass(eq=False)
class Node:
    """A value for each row. `text` is the expression as the user would write it."""

    text: str

    @property
    def is_computed(self) -> bool:
        """Whether an expression stands between the columns and the coding or the basis."""
        return True

    @property
    def children(self) -> Sequence[Node]:
        """The nodes that it is computed from."""
        return getattr(self, "args", ())

    def values(self, frame: Frame) -> Any:
        """Numbers, n or n×k, or `Labels`."""
        raise NotImplementedError

    def native(self, frame: Frame) -> Any:
        """What the user's functions and pandas' methods get."""
        values = self.values(frame)
        if isinstance(values, Labels):
            return values.to_series().set_axis(frame.index)
        return pd.Series(values, frame.index, copy=True) if values.ndim == 1 else values

    def labels(self, frame: Frame) -> Labels:
        values = self.values(frame)
        return values if isinstance(values, Labels) else _as_labels(values, self.text)

    def numbers(self, frame: Frame) -> Array:
        values = self.values(frame)
        if not isinstance(values, Labels):
            return values
        if not values.levels:
            return np.full(len(values), np.nan)
        if not values.declared:
            check_text(self.text, values.levels)
        raise InputError(
            f"{self.text!r} holds categories ({listing(values.levels, 3)}) where the formula "
            "needs numbers."
        )


@dataclass(eq=False)
class Column(Node):
    is_computed = False

    def values(self, frame: Frame) -> Any:
        return frame.values(self.text)

    def labels(self, frame: Frame) -> Labels:
        return frame.labels(self.text)

    def native(self, frame: Frame) -> Any:
        found = frame.type_of(self.text)
        if found.is_time and not found.frequency:
            return column_types.converted(frame.series(self.text), found, self.text).copy()
        # Numbers go as float64, whose arithmetic cannot wrap around.
        is_number = frame.dtype(self.text).kind in "iuf"
        return super().native(frame) if is_number else frame.series(self.text).copy()


@dataclass(eq=False)
class Constant(Node):
    value: Any

    def native(self, frame: Frame) -> Any:
        return self.value

    def numbers(self, frame: Frame) -> Any:
        if isinstance(self.value, date | timedelta | np.datetime64 | np.timedelta64):
            return columns.read(pd.Series([self.value]), self.text)[0]  # type: ignore[index]
        return self.value


@dataclass(eq=False)
class Call(Node):
    function: Callable[..., Any]
    args: list[Node]
    keywords: dict[str, Node] = field(default_factory=dict)

    @property
    def children(self) -> Sequence[Node]:
        return *self.args, *self.keywords.values()

    def run(self, read: Callable[[Node], Any]) -> Any:
        args = [read(node) for node in self.args]
        keywords = {key: read(node) for key, node in self.keywords.items()}
        return guarded(self.text, self.function, args, keywords)

    def as_numbers(self, result: Array, frame: Frame) -> Array:
        """True, false and whole numbers cannot be NaN, so missing inputs are put back."""
        name = getattr(self.function, "__name__", None)
        if result.dtype.kind not in "biu" or name in functions.ASK_IF_MISSING:
            return result.astype(float, copy=False)
        result = result.astype(float)
        for node in self.children:
            if not isinstance(node, Constant):
                result[_missing(node, frame)] = np.nan
        return result

    def labels(self, frame: Frame) -> Labels:
        labels = super().labels(frame)
        if not any(self.function is logical for logical in functions.LOGICAL):
            return labels
        return Labels(labels.codes, [bool(level) for level in labels.levels])


class Arithmetic(Call):
    """A function of numbers that is known to work row by row."""

    def values(self, frame: Frame) -> Array:
        # Transposed, several columns broadcast against one.
        result = self.run(lambda node: getattr(values := _operand(node, frame), "T", values))
        return self.as_numbers(np.asarray(result).T, frame)


class Comparison(Arithmetic):
    """Compares numbers as numbers, and text and dates as pandas does."""

    def values(self, frame: Frame) -> Any:
        def is_text(node: Node) -> bool:
            value = node.value if isinstance(node, Constant) else node.values(frame)
            return isinstance(value, str | Labels)

        # Every operand is read, so that one with no value for each row is refused.
        are_text = [is_text(node) for node in self.args]
        if not any(are_text):
            if not any(isinstance(n, Column) and frame.is_float32(n.text) for n in self.args):
                return super().values(frame)
            # A float32 column's 0.1 equals the formula's only in its own precision.
            result = self.run(lambda node: np.asarray(node.numbers(frame), np.float32))
            return self.as_numbers(result, frame)
        for node in self.args:
            values = None if isinstance(node, Constant) else node.native(frame)
            if values is not None and values.dtype.kind == "f" and values.notna().any():
                raise InputError(f"{self.text} compares numbers with text.")
        result = pd.Series(self.run(lambda node: node.native(frame)))
        return self.as_numbers(result.to_numpy(bool, na_value=False), frame)


class UserCall(Call):
    """The user's function, or a pandas method."""

    def native(self, frame: Frame) -> Any:
        if self not in frame.call_results:
            if self.text.endswith(".dt"):
                result = self.run(lambda node: _as_times(node, frame))
            else:
                result = self.run(lambda node: node.native(frame))
            frame.call_results[self] = self._in_row_order(result, frame)
        return frame.call_results[self]

    def _in_row_order(self, result: Any, frame: Frame) -> Any:
        """pandas reorders rows when it groups or aligns them, and keeps their labels."""
        labelled = isinstance(result, pd.Series | pd.DataFrame) and len(result) == len(frame)
        if not labelled or result.index.equals(frame.index):
            return result
        index = result.index
        same_labels = index.is_unique and frame.index.is_unique and index.isin(frame.index).all()
        # 0, 1, 2, ... is what a new Series gets, and then it says nothing of the rows.
        if same_labels != isinstance(index, pd.RangeIndex):
            return result.reindex(frame.index) if same_labels else result.set_axis(frame.index)
        raise InputError(
            f"{self.text} gives rows whose index is not the data's, so their order is unclear. "
            "Keep the index, or return an array in the data's order."
        )

    def values(self, frame: Frame) -> Any:
        result = self.native(frame)
        if not has_rows(result, len(frame)):
            raise InputError(f"{self.text} does not give one value for each row.")
        if np.ndim(result) == 2:
            return np.array(result, float)
        series = columns.dense(result if isinstance(result, pd.Series) else pd.Series(result))
        if series.dtype.kind in "biu" and isinstance(series.dtype, np.dtype):
            return self.as_numbers(series.to_numpy(), frame)
        return columns.read(series, self.text)

    def labels(self, frame: Frame) -> Labels:
        labels = super().labels(frame)
        dtype = getattr(self.native(frame), "dtype", None)
        if dtype is None or dtype.kind not in "biu":
            return labels
        return Labels(labels.codes, [dtype.type(level).item() for level in labels.levels])


@dataclass(eq=False)
class Expansion(Node):
    """A basis on its inputs."""

    basis: Basis
    args: list[Node]

    @property
    def is_computed(self) -> bool:
        return not all(isinstance(arg, Column) for arg in self.args)

    def inputs(self, frame: Frame) -> tuple[Any, ...]:
        if self.basis.reads_text:
            return tuple(_documents(node, frame) for node in self.args)
        inputs = tuple(node.numbers(frame) for node in self.args)
        if any(values.ndim > 1 for values in inputs):
            raise InputError(f"{self.text} takes single columns, not another basis.")
        return inputs

    def sample(self, data: Dataset) -> Sample:
        """The rows where all the inputs are finite. Bases on the same columns share a summary."""
        if not data.in_memory or self.is_computed:
            return Sample(data, self._finite_inputs)
        names = tuple(arg.text for arg in self.args)
        summary = data.probe().summaries.setdefault(names, ColumnSummary())
        return Sample(data, self._finite_inputs, summary)

    def learn(self, data: Dataset) -> None:
        with blas_threads_for(len(data.probe())) if data.in_memory else one_blas_thread():
            guarded(self.text, self.basis.learn, [sample := self.sample(data)], {})
        if sample.applied:
            data.probe().call_results[self] = sample.applied

    def _finite_inputs(self, frame: Frame) -> tuple[Any, ...]:
        inputs = self.inputs(frame)
        rows = _usable(inputs)
        return tuple(_plain(values[rows]) for values in inputs)

    def apply(self, inputs: tuple[Any, ...], rows: Any) -> Any:
        if getattr(inputs[0], "table", None) is not None:
            return inputs[0].table[inputs[0].codes[rows]]
        return guarded(self.text, self.basis.apply, [_plain(v[rows]) for v in inputs], {})

    def prepared(self, frame: Frame) -> tuple[Any, ...]:
        """The inputs, ready for `apply` on many blocks."""
        inputs = self.inputs(frame)
        if not self.basis.reads_text or len(inputs) > 1:
            return inputs
        texts, table = frame.call_results.get(self, (None, None))
        if texts != inputs[0].levels:
            table = self.apply((np.array(inputs[0].levels, object),), slice(None))
        return (Labels(inputs[0].codes, inputs[0].levels, table=table),)

    def values(self, frame: Frame) -> Array:
        inputs = self.inputs(frame)
        rows = _usable(inputs)
        applied = as_array(self.apply(inputs, rows))
        values = np.full((len(frame), *applied.shape[1:]), np.nan)
        values[rows] = applied
        return values


@dataclass(eq=False)
class Categories(Node):
    """`C(x)`: values read as categories, and how to code them."""

    arg: Node
    contrasts: Any = None
    levels: list[Any] | None = None

    @property
    def is_computed(self) -> bool:
        return not isinstance(self.arg, Column)

    @property
    def children(self) -> Sequence[Node]:
        return (self.arg,)

    def values(self, frame: Frame) -> Labels:
        return self.arg.labels(frame)


def sample_of(node: Node, data: Dataset) -> Sample:
    """A node's finite values, as a basis would learn from them."""
    return Expansion(node.text, Basis(), [node]).sample(data)


def group_labels(node: Node, frame: Frame) -> Labels:
    """A node's values as the names of groups, with the levels in a pandas index."""
    node = node.arg if isinstance(node, Categories) else node
    if isinstance(node, Column):
        return groups.group_labels(frame.series(node.text), node.text)
    return groups.indexed(node.labels(frame))


def descendants(node: Node) -> Iterator[Node]:
    """A node, and all those that it is computed from."""
    yield node
    for child in node.children:
        yield from descendants(child)


def guarded(text: str, function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    """Call a function for a formula, and name the term in whatever it raises."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **keywords)
    except InputError as error:
        if text in str(error):
            raise
        raise InputError(f"{text}: {error}") from None
    except (StatregError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cannot evaluate {text}: {type(error).__name__}: {error}") from error


def has_rows(result: Any, count: int) -> bool:
    """Whether a function's result is a column, or columns, of `count` rows."""
    is_array = isinstance(result, list) or len(getattr(result, "shape", ())) in (1, 2)
    return is_array and len(result) == count


def _usable(inputs: tuple[Any, ...]) -> Any:
    """An index of the rows where every input is finite."""
    masks = [mask for values in inputs if (mask := columns.unusable(values)) is not None]
    return np.flatnonzero(~np.any(masks, axis=0)) if masks else slice(None)


def _plain(values: Any) -> Array:
    return np.array(values.levels, object)[values.codes] if isinstance(values, Labels) else values


def _operand(node: Node, frame: Frame) -> Any:
    values = node.numbers(frame)
    if isinstance(values, str):
        raise InputError(f"the text {values!r} stands where the formula needs a number.")
    return values


def _as_times(node: Node, frame: Frame) -> Any:
    """What `.dt` is taken of. Everywhere else, arithmetic on times gives a number of days."""
    if isinstance(node, Arithmetic):
        return node.run(lambda operand: _as_times(operand, frame))
    value = node.native(frame)
    return pd.Timestamp(value) if isinstance(value, date) else value


def _missing(node: Node, frame: Frame) -> Array:
    if isinstance(node, UserCall) and not has_rows(node.native(frame), len(frame)):
        return _missing(node.args[0], frame)  # an accessor, such as `.str`
    return columns.missing(node.values(frame))


def _as_labels(values: Array, text: str) -> Labels:
    if values.ndim > 1:
        raise InputError(f"{text} has several columns, so it cannot be read as categories.")
    return columns.as_labels(pd.Series(values, copy=False), text)


def _documents(node: Node, frame: Frame) -> Labels:
    # Not `labels`: an empty text is a document with no words, where a blank level is missing.
    try:
        codes, texts = columns.factorised(pd.Series(node.native(frame)))
    except (TypeError, NotImplementedError) as error:
        message = f"{node.text!r} holds lists where the formula needs text. Use .str.join(' ')."
        raise InputError(message) from error
    if texts and not any(isinstance(text, str) for text in texts):
        raise InputError(f"{node.text!r} holds {listing(texts, 3)} where the formula needs text.")
    return Labels(codes, [str(text) for text in texts])
