"""R's `cut`, `relevel`, `as.numeric` and `as.integer`: between numbers and factors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from statreg import limits
from statreg.data.column_types import merged_order, places_among
from statreg.data.columns import Labels
from statreg.data.frame import Frame, Table
from statreg.errors import InputError, check_count, listing
from statreg.formula.contrasts import is_number, level_named
from statreg.formula.nodes import Categories, Node
from statreg.linalg import Array

_MOST_DIGITS = 12
_INFINITE = {-np.inf: "-Inf", np.inf: " Inf"}  # as R pads it


@dataclass(eq=False)
class Bins(Node):
    """`cut(x, breaks)`. A value outside the breaks is missing."""

    args: list[Node]
    breaks: Array
    # None gives the bins' numbers.
    names: list[Any] | None
    include_lowest: bool
    right: bool

    def values(self, frame: Frame) -> Any:
        x, count = self.args[0].numbers(frame), len(self.breaks) - 1
        if x.ndim > 1:
            raise InputError(f"{self.text} takes a single column.")
        codes = np.searchsorted(self.breaks, x, "left" if self.right else "right") - 1
        if self.include_lowest:
            codes[x == self.breaks[0]], codes[x == self.breaks[-1]] = 0, count - 1
        codes[codes == count] = -1
        if self.names is None:
            if (outside := (codes < 0) & ~np.isnan(x)).any():
                raise InputError(f"{self.text}: no bin holds {listing(x[outside], 3)}.")
            return np.where(codes < 0, np.nan, codes + 1.0)
        # Bins with one name are one level.
        places, levels = pd.factorize(np.array(self.names, object))
        return Labels(np.append(places, -1)[codes], levels.tolist(), declared=True)

    def native(self, frame: Frame) -> Any:
        values = self.values(frame)
        if isinstance(values, Labels):
            values = pd.Categorical.from_codes(values.codes, values.levels)
        return pd.Series(values, frame.index)


def even_breaks(low: float, high: float, count: Any) -> Array:
    """Equal bins, with the ends moved out by a thousandth of the range, as in R."""
    count = check_count("the number of bins", count, 2, limits.COLUMNS)
    if low == high:
        raise InputError("the column is constant, so it cannot be cut. Leave it out.")
    breaks = np.linspace(low, high, count + 1)
    breaks[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    return breaks


def sorted_breaks(given: Any) -> Array:
    breaks = np.sort(np.array(given, float).ravel())
    if len(breaks) < 2 or not (np.diff(breaks) > 0).all():
        raise InputError(f"the breaks must be two or more distinct numbers, not {listing(breaks)}.")
    return breaks


def bin_names(
    breaks: Array, labels: Any, include_lowest: bool, right: bool, digits: int
) -> list[Any] | None:
    """The given labels, or R's: `(0,10]`, with as many digits as tell the breaks apart."""
    if labels is False:
        return None
    if labels is not None:
        names = [labels] if isinstance(labels, str) else list(labels)
        if len(names) != len(breaks) - 1:
            raise InputError(f"{len(breaks) - 1} bins need as many labels, not {len(names)}.")
        return names
    for shown in range(check_count("dig.lab", digits, 1, _MOST_DIGITS), _MOST_DIGITS + 1):
        ends = [_INFINITE.get(value, f"{value + 0.0:.{shown}g}") for value in breaks]
        if len(set(ends)) == len(ends):
            break
    else:
        return [f"Range_{place}" for place in range(1, len(breaks))]
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if include_lowest:
        closed = 0 if right else -1
        names[closed] = f"[{names[closed][1:-1]}]"
    return names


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
        for code in np.flatnonzero(np.isnan(table[:-1]) & (labels.counts() > 0))[:1]:
            raise InputError(f"in {self.text}, {listing([labels.levels[code]])} {problem}.")
        return table[labels.codes]


def levels_of(node: Node, data: Table) -> list[Any]:
    """A factor's levels in all the rows, in R's order. `factor()` drops those that are unused."""
    if isinstance(node, Categories) and node.levels is not None:
        return list(dict.fromkeys(node.levels))
    parts = data.map(partial(_levels, node))
    levels = merged_order([found for found, _, _ in parts])
    if isinstance(node, Categories):
        used = {level for _, held, _ in parts for level in held}
        levels = [level for level in levels if level in used]
    if any(declared for _, _, declared in parts):
        return levels
    try:
        return sorted(levels)
    except TypeError:
        return sorted(levels, key=str)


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
