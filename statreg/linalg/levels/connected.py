"""Factors as a graph, in which each row joins its levels: connected sets, rank and singletons."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array
from statreg.linalg.blocks import spread
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels.tiers import largest_first
from statreg.linalg.threads import in_threads

# This many rows for each level usually connect a graph that is well mixed.
_ROWS_A_LEVEL = 8
THREADED_ROWS = 100_000


def side_by_side(rows: int, *jobs: Callable[[], Any]) -> list[Any]:
    """The results of some jobs on this many rows, in threads if those are worth starting."""
    return [*(in_threads if rows > THREADED_ROWS else map)(call, jobs)]


def connected_sets(first: GroupedColumns, second: GroupedColumns) -> tuple[Array, Array]:
    """A label for each level of both factors, shared by the levels that a chain of rows joins.

    The data cannot compare the effects of two sets (Abowd, Creecy and Kramarz 2002).
    """
    # Each level of `first` is tied to any one level that it meets, which leaves a smaller graph.
    anchors = np.zeros(first.levels, np.intp)
    anchors[first.codes] = second.codes
    some = spread(len(first.codes), _ROWS_A_LEVEL * second.levels + 100)
    labels = _components(anchors[first.codes[some]], second.codes[some], second.levels)
    if labels.any():
        ends = labels[anchors][first.codes], labels[second.codes]
        apart = np.flatnonzero(ends[0] != ends[1])
        labels = _components(ends[0][apart], ends[1][apart], labels.max() + 1)[labels]
    return labels[anchors], labels


def _components(starts: Array, ends: Array, nodes: int) -> Array:
    from scipy.sparse.csgraph import connected_components

    graph = sp.csr_array((np.ones(len(starts)), (starts, ends)), shape=(nodes, nodes))
    return connected_components(graph, directed=False)[1]


class RankBound(NamedTuple):
    """The rank of some dummies, or more."""

    rank: int
    is_exact: bool


def rank_bound(factors: Sequence[GroupedColumns], present: Sequence[Array]) -> RankBound:
    """A factor loses a level for each connected set that it forms with an earlier one.

    That is exact for two factors. `present` masks the levels that have rows.
    """
    order = largest_first([int(mask.sum()) for mask in present])

    def sets(first: GroupedColumns, second: GroupedColumns, k: int) -> int:
        return len(np.unique(connected_sets(first, second)[1][present[k]]))

    def lost(place: int) -> tuple[int, bool]:
        k, earlier = order[place], [factors[j] for j in order[:place]]
        if place > 1:
            # Rows that differ in this factor alone compare its levels. If they link them all,
            # it loses just one.
            alike = _like_their_levels_last_row(earlier)
            if sets(earlier[0].take(alike), factors[k].take(alike), k) == 1:
                return 1, True
        return max(sets(Z, factors[k], k) for Z in earlier), place == 1

    jobs = (partial(lost, place) for place in range(1, len(factors)))
    losses = side_by_side(len(factors[0].codes), *jobs)
    rank = sum(int(mask.sum()) for mask in present) - sum(count for count, _ in losses)
    return RankBound(rank, all(is_exact for _, is_exact in losses))


def _like_their_levels_last_row(factors: list[GroupedColumns]) -> Array:
    """The rows that agree in every factor with the last row of their level of the first."""
    first, *others = factors
    agree, last = np.ones(len(first.codes), bool), np.zeros(first.levels, np.intp)
    for Z in others:
        last[first.codes] = Z.codes
        agree &= last.take(first.codes) == Z.codes
    return np.flatnonzero(agree)


def uninformative(
    factors: Sequence[GroupedColumns], recession: Array | None, singletons: bool = True
) -> tuple[Array, Array]:
    """The positions of the singletons, and of the rows of levels that have no finite effect.

    A level has none if the likelihood of all its rows rises as η moves one way, the sign of their
    `recession`. Dropping rows makes more of both kinds, so this goes on until there are none.
    """

    def sums(Z: GroupedColumns) -> tuple[Array, Array]:
        pulls = np.zeros(1) if recession is None else Z.inner(recession)[:, 0]
        return np.bincount(Z.codes, minlength=Z.levels), pulls

    jobs = (partial(sums, Z) for Z in factors)
    counts, pulls = zip(*side_by_side(len(factors[0].codes), *jobs), strict=True)
    found: tuple[list[Array], list[Array]] = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
    index = _RowIndex(factors)
    while True:
        alone = [(count == 1) & singletons for count in counts]
        pairs = zip(counts, pulls, strict=True)
        infinite = [(np.abs(pull) == count) & (count > int(singletons)) for count, pull in pairs]
        found[0].append(index.take(alone))
        found[1].append(index.take(infinite))
        rows = np.concatenate([kind[-1] for kind in found])
        if not len(rows):
            return np.concatenate(found[0]), np.concatenate(found[1])
        for Z, count, pull in zip(factors, counts, pulls, strict=True):
            np.subtract.at(count, Z.codes[rows], 1)
            if recession is not None:
                np.subtract.at(pull, Z.codes[rows], recession[rows])


class _RowIndex:
    """Hands out the rows of some levels, each once."""

    # A chain loses only its two ends in a round, so later rounds must not scan every row.
    _SCANS = 20

    def __init__(self, factors: Sequence[GroupedColumns]) -> None:
        self._factors, self._left = factors, np.ones(len(factors[0].codes), bool)
        self._scans, self._by_level = 0, dict[int, sp.csc_array]()

    def take(self, masks: Sequence[Array]) -> Array:
        parts = [np.empty(0, np.intp)]
        for k, mask in enumerate(masks):
            if mask.any():
                rows = self._rows(k, mask)
                parts.append(rows[self._left[rows]])
                self._left[rows] = False
        return np.concatenate(parts)

    def _rows(self, k: int, mask: Array) -> Array:
        self._scans += 1
        if self._scans <= self._SCANS:
            return np.flatnonzero(mask[self._factors[k].codes])
        if k not in self._by_level:
            self._by_level[k] = self._factors[k].sparse().tocsc()
        return self._by_level[k][:, np.flatnonzero(mask)].indices
