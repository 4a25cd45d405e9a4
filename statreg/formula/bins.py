"""`cut`: numbers as the intervals that they fall in, with R's breaks and labels."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from statreg import limits
from statreg.data.columns import Labels, recoded
from statreg.data.frame import Frame
from statreg.errors import InputError, check_count, listing
from statreg.formula.nodes import Node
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
        return Labels(recoded(codes, places), levels.tolist(), declared=True)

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
