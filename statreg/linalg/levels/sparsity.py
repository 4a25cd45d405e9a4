"""Where ZᵀWZ of several grouped terms is not zero, before and after each is eliminated.

A term stays block-diagonal if all those before it are nested in it, so a chain of nested terms is
eliminated in *stages*, with no fill-in. The terms that cross the chain make a dense *core*.

A symmetric matrix of this pattern is one flat array: each stage's blocks A and its cells B, and
then the core. B is held once, and stands for Bᵀ too.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np

from statreg.linalg import Array, PerRow
from statreg.linalg.grouped import GroupedColumns, StackedColumns
from statreg.linalg.levels.stage import Fill, Pairs, Slabs, Stage

# Pairs of cells that are indexed, at 16 bytes each.
_MOST_PAIRS = 20_000_000
# An indexed pair takes about as long as this many products in BLAS.
_PAIR_COST = 50


def nested_chain(terms: Sequence[GroupedColumns]) -> list[int]:
    """The places of the terms, each nested in the next, that have the most columns in all."""
    chains: list[list[int]] = []
    for at in sorted(range(len(terms)), key=lambda at: -terms[at].levels):
        finer = [chain for chain in chains if terms[chain[-1]].is_nested_in(terms[at])]
        chains += [[*chain, at] for chain in finer] + [[at]]
        # Of the chains that end in this term, only the best can matter.
        ending = chains[-len(finer) - 1 :]
        chains[-len(ending) :] = [max(ending, key=lambda chain: _size(terms, chain))]
    return max(chains, key=lambda chain: _size(terms, chain))


def _size(terms: Sequence[GroupedColumns], places: list[int]) -> int:
    return sum(terms[at].size for at in places)


class _Table(NamedTuple):
    """The cross-tabulation of two terms: each row's pair of levels, and where that is held."""

    first: GroupedColumns
    second: GroupedColumns
    of_rows: Array
    # pairs × k × k′; and the same for the transpose, which a term's own table lacks.
    places: Array
    mirrors: Array | None

    def products(self) -> Any:
        """For each two columns, their places and the product of their values."""
        for i, j in product(range(self.first.width), range(self.second.width)):
            if self.mirrors is not None or i <= j:
                mirrors = self.places[:, j, i] if self.mirrors is None else self.mirrors[:, i, j]
                on_diagonal = self.mirrors is None and i == j
                places = [self.places[:, i, j]] if on_diagonal else [self.places[:, i, j], mirrors]
                one, other = self.first.values, self.second.values
                yield (
                    places,
                    (1.0 if one is None else one[i]) * (1.0 if other is None else other[j]),
                )


class Sparsity(StackedColumns):
    """The pattern of these terms, of which the first `nested` are each nested in the next."""

    def __init__(self, terms: Sequence[GroupedColumns], nested: int) -> None:
        super().__init__(terms)
        couples = combinations_with_replacement(range(len(terms)), 2)
        met = {(t, s): _levels_met(terms[t], terms[s]) for t, s in couples}
        self.stages: list[Stage] = []
        start = 0
        for t, term in enumerate(terms[:nested]):
            later, keys = self.size - self.starts[t + 1], [np.zeros(0, np.intp)]
            for s in range(t + 1, len(terms)):
                _, own, other = met[t, s]
                columns = self._columns(s, other) - self.starts[t + 1]
                keys.append((own[:, None] * later + columns).ravel())
            stage = Stage(term.levels, term.width, later, np.sort(np.concatenate(keys)), start)
            self.stages.append(stage)
            start = stage.cells.stop
            if stage.pairs > _MOST_PAIRS:
                break
        self.core_width = self.stages[-1].later
        self.core = slice(start, start + self.core_width**2)
        self._tables = [self._table(t, s, *found) for (t, s), found in met.items()]
        # For each term, the places of its levels' blocks.
        self.own_places = [table.places for table in self._tables if table.mirrors is None]

    def _columns(self, t: int, levels: Array) -> Array:
        width = self.terms[t].width
        return self.starts[t] + levels[:, None] * width + np.arange(width)

    def _table(self, t: int, s: int, of_rows: Array, own: Array, other: Array) -> _Table:
        rows, columns = np.broadcast_arrays(
            self._columns(t, own)[:, :, None], self._columns(s, other)[:, None, :]
        )
        places, mirrors = self.place(rows, columns), None
        if t != s:
            mirrors = places if t < len(self.stages) else self.place(columns, rows)
        return _Table(self.terms[t], self.terms[s], of_rows, places, mirrors)

    def place(self, rows: Array, columns: Array) -> Array:
        """Where the flat array holds some entries, which must be in the pattern."""
        first = self.size - self.core_width
        places = self.core.start + (rows - first) * self.core_width + (columns - first)
        low, high = np.minimum(rows, columns), np.maximum(rows, columns)
        for stage, start, stop in zip(self.stages, self.starts, self.starts[1:], strict=False):
            own, width = (start <= low) & (low < stop), stage.width
            inside, beside = own & (high < stop), own & (high >= stop)
            row, column = rows[inside] - start, columns[inside] - start
            places[inside] = stage.start + row * width + column % width
            level, within = np.divmod(low[beside] - start, width)
            cell = np.searchsorted(stage.keys, level * stage.later + high[beside] - stop)
            places[beside] = stage.cells.start + cell * width + within
        return places

    def tabulated(self, weights: PerRow) -> Array:
        """ZᵀWZ, flat."""
        flat = np.zeros(self.core.stop)
        for table in self._tables:
            for places, values in table.products():
                each = np.broadcast_to(values * weights, len(table.of_rows))
                sums = np.bincount(table.of_rows, each, len(table.places))
                for where in places:
                    flat[where] += sums
        return flat

    def quadratic(self, flat: Array) -> Array:
        """zᵀMz for each row z of Z, where `flat` holds M's entries."""
        total = np.zeros(len(self.terms[0].codes))
        for table in self._tables:
            for places, values in table.products():
                total += (len(places) * flat[places[0]]).take(table.of_rows) * values
        return total

    @cached_property
    def fills(self) -> list[Fill]:
        """For each stage, the quicker way to its products with the later terms."""
        fills: list[Fill] = []
        for stage, first in zip(self.stages, self.starts[1:], strict=False):
            is_last = stage is self.stages[-1]
            is_full = stage.pairs * _PAIR_COST > stage.levels * stage.later**2
            if is_last and (is_full or stage.pairs > _MOST_PAIRS):
                fills.append(Slabs(stage))
                continue
            one, other = stage.paired()
            if is_last:
                places = one * stage.later + stage.column[other]
            else:
                places = self.place(first + one, first + stage.column[other]) - stage.cells.stop
            fills.append(Pairs.of(stage, other, places, self.core.stop - stage.cells.stop))
        return fills


def _levels_met(first: GroupedColumns, second: GroupedColumns) -> tuple[Array, Array, Array]:
    """Each row's pair of levels, as a place in the two lists of levels that follow."""
    own = np.arange(first.levels)
    if first is second:
        return first.codes, own, own
    keys = first.codes * second.levels + second.codes
    if first.levels * second.levels > 4 * len(keys):
        distinct, of_rows = np.unique(keys, return_inverse=True)
    else:
        is_met = np.bincount(keys).astype(bool)
        distinct, of_rows = np.flatnonzero(is_met), (np.cumsum(is_met) - 1)[keys]
    return of_rows, *np.divmod(distinct, second.levels)
