"""A factor's code with every name resolved and everything learnt: ready for any rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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


def _usable(inputs: tuple[Any, ...]) -> Any:
    """An index of the rows where every input is finite."""
    masks = [mask for values in inputs if (mask := columns.unusable(values)) is not None]
    return np.flatnonzero(~np.any(masks, axis=0)) if masks else slice(None)


def _plain(values: Any) -> Array:
    return np.array(values.levels, object)[values.codes] if isinstance(values, Labels) else values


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
