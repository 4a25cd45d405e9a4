"""The nodes that call a function: arithmetic, comparisons, and the user's own code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from statreg.data import columns
from statreg.data.columns import Labels
from statreg.data.frame import Frame
from statreg.errors import InputError
from statreg.formula import functions
from statreg.formula.nodes import Column, Constant, Node, guarded
from statreg.linalg import Array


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


def has_rows(result: Any, count: int) -> bool:
    """Whether a function's result is a column, or columns, of `count` rows."""
    is_array = isinstance(result, list) or len(getattr(result, "shape", ())) in (1, 2)
    return is_array and len(result) == count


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
