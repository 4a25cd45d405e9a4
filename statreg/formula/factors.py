"""The built-in functions that make or read factors: `C`, `i`, `cut` and their kin; and `lag`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts

from statreg.data.column_types import merged_order, places_among, sorted_levels
from statreg.data.columns import Labels
from statreg.data.frame import Dataset, Frame
from statreg.errors import InputError, check_choice, listing
from statreg.formula.bins import Bins, bin_names, even_breaks, sorted_breaks
from statreg.formula.calls import Arithmetic, UserCall
from statreg.formula.contrasts import is_number, level_named
from statreg.formula.lags import Lag, learn_clock
from statreg.formula.nodes import Categories, Constant, Node, sample_of
from statreg.linalg import Array


@dataclass(frozen=True)
class Forms:
    """Makes the node of one call. Each method has the arguments that a formula may give."""

    text: str
    # None while a saved fit is bound again, from its `states`.
    data: Dataset | None
    states: dict[str, Any]
    whole_column: list[str]
    constant: Callable[[Node], Any]
    unknown: Callable[[str], InputError]

    def _setting(self, node: Node | None, default: Any = None) -> Any:
        return default if node is None else self.constant(node)

    def _data(self, values: Node) -> Dataset | None:
        if isinstance(values, Constant):
            raise self.unknown(values.text)
        return self.data

    def _state(self, values: Node, learn: Callable[[Dataset], Any]) -> Any:
        if (data := self._data(values)) is not None and self.text not in self.states:
            self.states[self.text] = learn(data)
        return self.states[self.text]

    def categories(
        self,
        values: Node,
        contrasts: Node | None = None,
        *,
        ref: Node | None = None,
        levels: Node | None = None,
    ) -> Node:
        if ref and contrasts:
            raise InputError("give ref= or contrasts, not both.")
        coding = TreatmentContrasts(base=self._setting(ref)) if ref else self._setting(contrasts)
        inherited = values.levels if isinstance(values, Categories) else None
        order = list(self._setting(levels)) if levels else inherited
        return Categories(self.text, values, coding, order)

    def i(self, values: Node, by: Node | None = None, ref: Node | None = None) -> Node:
        """The parser has made `by` a factor of its own, unless the call is inside another."""
        if by is not None:
            raise InputError("i() is a term of its own, and cannot stand inside a function.")
        self._data(values)
        given = self._setting(ref)
        omitted = None if given is None else [*given] if np.ndim(given) else [given]
        contrasts = TreatmentContrasts(base=omitted[0]) if omitted else None
        order = values.levels if isinstance(values, Categories) else None
        values = values.arg if isinstance(values, Categories) else values
        return Indicators(self.text, values, contrasts, order, omitted)

    def lag(
        self,
        values: Node,
        k: Node | None = None,
        by: Node | None = None,
        time: Node | None = None,
        *,
        offset: Node | None = None,  # formulaic's name for k
    ) -> Node:
        def learn(data: Dataset) -> dict[str, Any]:
            assert time is not None
            found = time.values(data.probe())
            if not isinstance(found, Labels):
                return learn_clock(time, data.probe())
            if found.declared or isinstance(time, Categories):
                return {"levels": levels_of(time, data)}
            raise InputError(
                f"{time.text!r} holds text, which has no order in time. Give it numbers, dates or "
                f"ordered categories; or, if it sorts rightly, write time=factor({time.text})."
            )

        data, periods = self._data(values), self._setting(k or offset, 1)
        if not (is_number(periods) and float(periods).is_integer()):
            raise InputError(f"k must be one whole number of periods, not {periods!r}.")
        if any(isinstance(node, Constant) for node in (by, time)):
            raise InputError("by= and time= each take one column, named without quotes.")
        if data is not None and not data.in_memory:
            raise InputError(
                "a lag needs other rows, so it cannot be computed by blocks of a Dask frame. "
                "Compute it first, and use the result."
            )
        if self.text not in self.whole_column:
            self.whole_column.append(self.text)
        clock = {} if time is None else self._state(values, learn)
        return Lag(self.text, [values, *filter(None, (by, time))], int(periods), by, time, clock)

    def relevel(self, values: Node, ref: Node) -> Node:
        # A saved fit has its factors' levels, in their order.
        if (data := self._data(values)) is None:
            return Categories(self.text, values)
        levels = with_first(levels_of(values, data), self._setting(ref))
        return Categories(self.text, values, levels=levels)

    def cut(
        self,
        values: Node,
        breaks: Node,
        labels: Node | None = None,
        include_lowest: Node | None = None,
        right: Node | None = None,
        dig_lab: Node | None = None,
        ordered_result: Node | None = None,  # the bins are in order either way
    ) -> Node:
        def even(data: Dataset) -> Any:
            return even_breaks(*sample_of(values, data).range(), given)

        self._data(values)
        given = self._setting(breaks)
        edges = sorted_breaks(given if np.ndim(given) else self._state(values, even))
        closed = self._setting(include_lowest, False), self._setting(right, True)
        for name, flag in zip(("include.lowest", "right"), closed, strict=True):
            check_choice(name, flag, [False, True])
        names = bin_names(edges, self._setting(labels), *closed, self._setting(dig_lab, 3))
        return Bins(self.text, [values], edges, names, *closed)

    def as_numeric(self, values: Node) -> Node:
        def learn(data: Dataset) -> dict[str, Any]:
            found = values.values(data.probe() if isinstance(values, UserCall) else data.outline())
            if not isinstance(found, Labels):
                return {}
            is_factor = found.declared or isinstance(values, Categories)
            return {"levels": levels_of(values, data) if is_factor else None}

        if isinstance(values, Constant):
            return Constant(self.text, np.asarray(values.value, float)[()])
        if state := self._state(values, learn):
            levels = state["levels"] and list(dict.fromkeys(state["levels"]))
            return LevelNumbers(self.text, [values], levels)
        return Arithmetic(self.text, np.positive, [values])

    def as_integer(self, values: Node) -> Node:
        numbers = self.as_numeric(values)
        if isinstance(numbers, Constant):
            whole = np.trunc(numbers.value)
            return Constant(self.text, whole if whole.ndim else whole.item())
        return Arithmetic(self.text, np.trunc, [numbers])


@dataclass(eq=False)
class Indicators(Categories):
    """`i(x, ref=)`: a column for each level but the `omitted`, whatever the other terms are.

    With None for `omitted`, it is coded as any other factor is.
    """

    omitted: list[Any] | None = None


@dataclass(eq=False)
class LevelNumbers(Node):
    """`as.numeric` of a factor: each value's place among the training `levels`, from 1.

    With no levels, text is read as the numbers that it spells.
    """

    args: list[Node]
    levels: list[Any] | None

    def values(self, frame: Frame) -> Array:
        labels = self.args[0].labels(frame)
        if self.levels is None:
            numbers = pd.to_numeric(pd.Series(labels.levels, dtype=object), errors="coerce")
            problem = "is not a number. For the places of categories, use as.numeric(factor(...))"
        else:
            numbers = [at + 1 or np.nan for at in places_among(self.levels, labels.levels)]
            problem = f"is not among the levels that were fitted, {listing(self.levels, 8)}"
        table = np.array([*numbers, np.nan], float)
        if len(bad := np.flatnonzero(np.isnan(table[:-1]) & (labels.counts() > 0))):
            raise InputError(f"in {self.text}, {listing([labels.levels[bad[0]]])} {problem}.")
        return table[labels.codes]


def levels_of(node: Node, data: Dataset) -> list[Any]:
    """A factor's levels in all the rows, in R's order. `factor()` drops those that are unused."""
    if isinstance(node, Categories) and node.levels is not None:
        return list(dict.fromkeys(node.levels))
    parts = data.map(partial(_levels, node))
    levels = merged_order([found for found, _, _ in parts])
    if isinstance(node, Categories):
        used = {level for _, held, _ in parts for level in held}
        levels = [level for level in levels if level in used]
    return levels if any(declared for _, _, declared in parts) else sorted_levels(levels)


def _levels(node: Node, frame: Frame) -> tuple[list[Any], list[Any], bool]:
    labels = node.labels(frame)
    held = [labels.levels[code] for code in np.flatnonzero(labels.counts())]
    return labels.levels if labels.declared else held, held, labels.declared


def with_first(levels: list[Any], ref: Any) -> list[Any]:
    """The levels with `ref` in front. As in R, a number is a position, and text is a name."""
    if is_number(ref):
        if ref not in range(1, len(levels) + 1):
            raise InputError(
                f"a number is a position among the {len(levels)} levels, as in R. For the level "
                f"{ref}, write ref='{ref}'."
            )
        ref = levels[int(ref) - 1]
    first = level_named(ref, levels)
    if first not in levels:
        raise InputError(f"the reference level {listing([ref])} is not among {listing(levels, 8)}.")
    return [first, *(level for level in levels if level != first)]


@dataclass(eq=False)
class Presence(Node):
    """Whether a column of any type has a value: one level where it does."""

    def labels(self, frame: Frame) -> Labels:
        return Labels(-frame.series(self.text).isna().to_numpy(np.int8), [True])
