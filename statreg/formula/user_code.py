"""The user's functions: whether one works row by row, has changed since, or keeps a state."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues

from statreg.data.columns import Labels
from statreg.data.frame import Frame
from statreg.errors import InputError
from statreg.formula.calls import UserCall, has_rows
from statreg.formula.nodes import Column, Constant, Node, descendants, guarded
from statreg.linalg.blocks import spread

# The rows on which a function is tried apart from the others, and those that are recorded.
_TRIED, _WITNESSED = 50, 1_000
# Vectorised code may round a value differently by its place in the array.
_ROUNDING = 1e-9


def works_row_by_row(node: UserCall, frame: Frame) -> bool:
    """Whether a few rows alone, and others in reverse, get the values that they got among all."""
    whole, count = node.values(frame), len(frame)
    trials = [
        spread(count, min(count // 2 + 1, _TRIED))[::-1],
        np.array([0]),
        np.array([count - 1]),
    ]
    if not isinstance(whole, Labels) and whole.ndim == 1:
        trials += [np.array([np.argmax(sign * np.nan_to_num(whole))]) for sign in (1, -1)]
    # Filling a gap from other rows shows only in the rows that have one.
    for column in (part for part in descendants(node) if isinstance(part, Column)):
        gaps = np.flatnonzero(frame.series(column.text).isna().to_numpy())
        trials += [gaps[:1], gaps[-1:]] if len(gaps) else []
    for rows in trials:
        try:
            part = node.values(frame.take(rows))
        except InputError:
            return False
        if not _same(part, whole[rows]):
            return False
    return True


class Witness:
    """A function's inputs in some training rows, and what it gave for them when fitting.

    There is no telling what a function reads, so it is asked again whenever it is to be used.
    """

    def __init__(self, node: UserCall, frame: Frame, rows: Any) -> None:
        def taken(operand: Node) -> Any:
            values = operand.native(frame)
            if isinstance(operand, Constant):
                return values
            return values.iloc[rows] if hasattr(values, "iloc") else np.asarray(values)[rows]

        self.text, self.function = node.text, node.function
        self.args = [taken(arg) for arg in node.args]
        self.keywords = {key: taken(value) for key, value in node.keywords.items()}
        self.result = self._run()

    def _run(self) -> np.ndarray:
        def fresh(value: Any) -> Any:
            is_column = isinstance(value, pd.Series | pd.DataFrame | np.ndarray)
            return copy(value) if is_column else value  # the function may write into it

        keywords = {key: fresh(value) for key, value in self.keywords.items()}
        return np.array(guarded(self.text, self.function, map(fresh, self.args), keywords))

    def check(self) -> None:
        if not _same(self._run(), self.result):
            raise InputError(
                f"{self.text} no longer gives the values that it gave when fitting: something "
                "that it reads has changed. Put that back and pass it as an argument, or fit again."
            )


@dataclass(eq=False)
class Watched(UserCall):
    """The user's function, which is refused once it has changed."""

    witness: Witness | None = None

    def run(self, read: Callable[[Node], Any]) -> Any:
        if self.witness is not None:
            self.witness.check()
        return super().run(read)


def witness(node: UserCall, frame: Frame) -> Witness | None:
    """A witness on rows spread over the frame, at each number's extremes and at each level."""
    count = len(frame)
    inputs = [n for n in node.children if not isinstance(n, Constant)]
    if not count or not all(has_rows(n.native(frame), count) for n in inputs):
        return None
    if count <= _WITNESSED:
        return Witness(node, frame, np.arange(count))
    rows = [spread(count, _WITNESSED)]
    for values in (n.values(frame) for n in (node, *inputs)):
        if isinstance(values, Labels):
            rows.append(pd.Series(values.codes).drop_duplicates().index[:_WITNESSED].to_numpy())
        else:
            finite = np.nan_to_num(values)
            rows += [finite.argmin(axis=0).ravel(), finite.argmax(axis=0).ravel()]
    return Witness(node, frame, np.unique(np.concatenate(rows)))


def _same(now: Any, then: Any) -> bool:
    if all(isinstance(values, np.ndarray) and values.dtype.kind == "f" for values in (now, then)):
        return now.shape == then.shape and np.allclose(now, then, _ROUNDING, 0, equal_nan=True)
    return _listed(now) == _listed(then)


def _listed(values: Any) -> list[Any]:
    series = values.to_series() if isinstance(values, Labels) else pd.Series(values.ravel())
    return [None if pd.isna(value) else value for value in series]


def is_stateful(function: Any) -> bool:
    """Whether it has the arguments that formulaic's `stateful_transform` adds to a function."""

    def has_them(each: Any) -> bool:
        return {"_state", "_metadata", "_spec"} <= {*(getattr(each, "__kwdefaults__", None) or ())}

    return has_them(inspect.unwrap(function, stop=has_them))


class Stateful:
    """formulaic's stateful transform, by its `_state=` protocol. Only `learn` changes the state."""

    def __init__(self, transform: Callable[..., Any], state: dict[str, Any]) -> None:
        self.transform, self.state = transform, state

    def learn(self, *args: Any, **keywords: Any) -> None:
        self.transform(*args, _state=self.state, **keywords)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        result = self.transform(*args, _state=deepcopy(self.state), **keywords)
        if isinstance(result, FactorValues):
            result = result.__wrapped__
        if not isinstance(result, Mapping):
            return result
        # Several columns, beside any metadata, whose keys formulaic begins with two underscores.
        return np.column_stack([v for key, v in result.items() if not str(key).startswith("__")])
