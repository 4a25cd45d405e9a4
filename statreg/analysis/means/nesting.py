"""Which factors of a reference grid are nested in others, and the combinations that leaves."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from statreg.analysis.means.axes import Axes, Axis
from statreg.design.layout import Design
from statreg.errors import InputError, listing
from statreg.fitted import FittedModel
from statreg.linalg import Array
from statreg.linalg.blocks import spread
from statreg.tuning.dependence import Units

# Enough rows to show that most pairs of factors are not nested.
_GLANCE = 500
_MOST_ROWS = 5_000_000

# Rows of a grid: for each of some axes, every row's place among its values.
Picks = dict[str, Array]


def with_parents(axes: dict[str, Axis], design: Design) -> dict[str, Axis]:
    """The axes, each after its parents. As in emmeans, the data or the formula may nest them."""
    factors = [axis for axis in axes.values() if axis.levels is not None]
    terms = {
        axis.name: {t.name for t in design.terms if axis.places & set(t.variables)}
        for axis in factors
    }
    glance = {
        axis.name: axis.codes[spread(len(axis.codes), _GLANCE)]
        for axis in factors
        if axis.codes is not None
    }

    def in_data(inner: Axis, outer: Axis) -> bool:
        count = len(outer.levels or ())
        if inner.codes is None or outer.codes is None or len(inner.levels or ()) < count:
            return False
        may_be = Units("", glance[outer.name], count).nest(glance[inner.name])
        return may_be and Units("", outer.codes, count).nest(inner.codes)

    def in_formula(inner: Axis, outer: Axis) -> bool:
        return set() < terms[inner.name] < terms[outer.name]

    # Every factor that each one lies within, at any depth. Of two alike, the first is outer.
    above: dict[str, set[str]] = {name: set() for name in axes}
    for lies_within in (in_data, in_formula):
        for outer in factors:
            for inner in factors:
                is_new = inner is not outer and inner.name not in above[outer.name]
                if is_new and lies_within(inner, outer):
                    for name, outers in above.items():
                        if name == inner.name or inner.name in outers:
                            outers |= {outer.name, *above[outer.name]}
    order = sorted(axes, key=lambda name: len(above[name]))
    return {
        name: replace(axes[name], parents=tuple(n for n in order if n in above[name]))
        for name in order
    }


def nested_levels(fit: FittedModel) -> Picks:
    """The combinations that the data has of nested factors and their parents, for a saved fit."""
    if fit.saved:
        return fit.saved.nested_levels
    if not fit.estimate.rows.in_memory:
        return {}
    try:
        axes = with_parents(Axes(fit).found((), {}), fit.design)
    except InputError:  # a fit that has no grid is still worth saving
        return {}
    names = [name for axis in axes.values() if axis.parents for name in (*axis.parents, axis.name)]
    table = pd.DataFrame({name: axes[name].codes for name in names}).drop_duplicates()
    # Sorted, so that the file does not tell the order of the rows.
    return {name: codes.to_numpy(np.int64) for name, codes in table.sort_values(names).items()}


@dataclass(frozen=True, eq=False)
class Combinations:
    """Crosses `axes`. A nested one takes only the levels that the data has with its parents'."""

    axes: dict[str, Axis]

    def expanded(
        self, picks: Picks, count: int, names: Iterable[str]
    ) -> tuple[Picks, Array, Array]:
        """Rows crossed with more axes; each new row's old one; and its share of that one."""
        cell, weights, names = np.arange(count), np.ones(count), set(names)
        for axis in (axis for axis in self.axes.values() if axis.name in names):
            if axis.name in self._observed:
                starts, stops, children = self._children(axis, picks)
            else:
                children = self._kept(axis)
                starts, stops = np.zeros(len(cell), int), np.full(len(cell), len(children))
            sizes = stops - starts
            if sizes.sum() > _MOST_ROWS:
                raise InputError(
                    f"{listing([*picks, axis.name])} make {sizes.sum():,} combinations, and the "
                    f"limit is {_MOST_ROWS:,}. Choose some of their levels with at=."
                )
            old = np.repeat(np.arange(len(cell)), sizes)
            within = np.arange(len(old)) - (np.cumsum(sizes) - sizes)[old]
            picks = {name: each[old] for name, each in picks.items()}
            picks[axis.name] = children[starts[old] + within]
            cell, weights = cell[old], weights[old] / sizes[old]
        return picks, cell, weights

    @cached_property
    def _observed(self) -> dict[str, pd.DataFrame]:
        """For each nested axis, the combinations with its parents that the data has."""
        found = {}
        for axis in self.axes.values():
            names = [*axis.parents, axis.name]
            if axis.parents and all(self.axes[name].codes is not None for name in names):
                picks = [self.axes[name].picks() for name in names]
                sizes = [len(self.axes[name].values) + 1 for name in names]
                keys = np.sort(pd.unique(np.ravel_multi_index([p + 1 for p in picks], sizes)))
                table = pd.DataFrame(np.transpose(np.unravel_index(keys, sizes)) - 1, columns=names)
                found[axis.name] = table[(table >= 0).all(axis=1)]
                if found[axis.name].empty:
                    raise InputError(f"the levels of {listing(names)} in at= never occur together.")
        return found

    def _kept(self, axis: Axis) -> Array:
        """An axis's values, but for those in which at= leaves no level of a nested factor."""
        kept = np.arange(len(axis.values))
        for table in self._observed.values():
            kept = np.intersect1d(kept, table[axis.name]) if axis.name in table else kept
        return kept

    def _children(self, axis: Axis, picks: Picks) -> tuple[Array, Array, Array]:
        """The levels of a nested axis, and where those of each row start and stop among them."""
        table = self._observed[axis.name]
        table = table[table[axis.name].isin(self._kept(axis))]
        sizes = [len(self.axes[name].values) for name in axis.parents]
        keys, wanted = (
            np.ravel_multi_index([np.asarray(rows[name]) for name in axis.parents], sizes)
            for rows in (table, picks)
        )
        return (
            keys.searchsorted(wanted),
            keys.searchsorted(wanted, "right"),
            table[axis.name].to_numpy(),
        )
