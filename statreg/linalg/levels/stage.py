"""One block-diagonal term of ZᵀWZ, and two ways to multiply by its cross-tabulation B.

Elimination needs BᵀKB. The selected inverse needs BH at B's own cells, where H is the inverse among
the later terms. Each is the other's adjoint, so one index serves both.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array
from statreg.linalg.blocks import spans

# A slab has at most this many entries. It is multiplied as a sparse matrix below this density.
_SLAB_CELLS, _SPARSE_DENSITY = 2_000_000, 0.02


@dataclass(frozen=True, eq=False)
class Stage:
    """A block-diagonal term. A *cell* is one of its levels and a later column that it meets."""

    levels: int
    width: int
    # The number of later columns, and `level * later + column` for each cell, in order.
    later: int
    keys: Array
    # Where its part of the flat array starts.
    start: int

    @property
    def blocks(self) -> slice:
        return slice(self.start, self.start + self.levels * self.width**2)

    @property
    def cells(self) -> slice:
        return slice(self.blocks.stop, self.blocks.stop + len(self.keys) * self.width)

    @cached_property
    def level(self) -> Array:
        return self.keys // max(self.later, 1)

    @cached_property
    def column(self) -> Array:
        return self.keys - self.level * self.later

    @cached_property
    def firsts(self) -> Array:
        """Each level's first cell, and then the number of cells."""
        return np.searchsorted(self.level, np.arange(self.levels + 1))

    @cached_property
    def pairs(self) -> int:
        """How many pairs of cells share a level."""
        return int(np.square(np.diff(self.firsts)).sum())

    def paired(self) -> tuple[Array, Array]:
        """For each pair, the first cell's column and the second cell."""
        counts = np.diff(self.firsts)[self.level]
        others = np.repeat(self.firsts[self.level] - (np.cumsum(counts) - counts), counts)
        others += np.arange(len(others))
        return np.repeat(self.column, counts), others

    def parts(self, flat: Array) -> tuple[Array, Array]:
        """A as levels × k × k, and B as cells × k, from a matrix that holds B + Bᵀ as 2B."""
        blocks = flat[self.blocks].reshape(self.levels, self.width, self.width)
        return blocks, flat[self.cells].reshape(-1, self.width) / 2

    def matrix(self, cells: Array) -> Any:
        """B as CSR."""
        if not self.later:
            return self._empty
        shape = self.levels * self.width, self.later
        if self.width == 1:
            return sp.csr_array((cells[:, 0], self.column, self.firsts), shape)
        return sp.bsr_array((cells[:, :, None], self.column, self.firsts), shape).tocsr()

    @cached_property
    def _empty(self) -> Any:
        return sp.csr_array((self.levels * self.width, 0))


class Pairs(NamedTuple):
    """An index of the pairs of cells that share a level, for a B that is mostly empty."""

    # CSR's parts, with a row for each cell: its partners, and each pair's place in the flat array.
    partners: Array
    places: Array
    firsts: Array
    size: int

    @classmethod
    def of(cls, stage: Stage, partners: Array, places: Array, size: int) -> Pairs:
        firsts = np.append(0, np.cumsum(np.diff(stage.firsts)[stage.level]))
        return cls(partners, places.astype(np.int32), firsts.astype(np.int32), size)

    def arranged(self, cells: Array) -> list[Any]:
        """B as the other methods take it: for each of its k columns, the cells' partners."""
        shape = len(cells), self.size
        return [
            sp.csr_array((values.take(self.partners), self.places, self.firsts), shape)
            for values in cells.T
        ]

    def subtract(self, matrices: list[Any], slopes: Array, later: Array) -> None:
        """Take BᵀS from the later terms' flat matrix."""
        for matrix, values in zip(matrices, slopes.T, strict=True):
            later -= matrix.T @ values

    def sampled(self, matrices: list[Any], later: Array) -> Array:
        """BH, at B's cells."""
        return np.column_stack([matrix @ later for matrix in matrices])


class Slabs(NamedTuple):
    """Runs of levels as dense matrices, for the stage before the core."""

    stage: Stage

    def arranged(self, cells: Array) -> Array:
        return cells

    def _slabs(self) -> Iterator[tuple[slice, Array, int]]:
        """Each slab's cells, their places among its rows × k, and its number of rows."""
        stage = self.stage
        for levels in spans(stage.levels, max(_SLAB_CELLS // (stage.later * stage.width), 1)):
            chosen = slice(stage.firsts[levels.start], stage.firsts[levels.stop])
            rows = (stage.level[chosen, None] - levels.start) * stage.width + np.arange(stage.width)
            places = rows * stage.later + stage.column[chosen, None]
            yield chosen, places, (levels.stop - levels.start) * stage.width

    def _dense(self, values: Array, places: Array, count: int) -> Array:
        slab = np.zeros(count * self.stage.later)
        slab[places] = values
        return slab.reshape(count, -1)

    def _factor(self, values: Array, places: Array, count: int) -> Any:
        later = self.stage.later
        if values.size > _SPARSE_DENSITY * count * later:
            return self._dense(values, places, count)
        return sp.csr_array((values.ravel(), np.divmod(places.ravel(), later)), (count, later))

    def subtract(self, cells: Array, slopes: Array, later: Array) -> None:
        for chosen, places, count in self._slabs():
            slab = self._factor(cells[chosen], places, count)
            later -= (slab.T @ self._dense(slopes[chosen], places, count)).ravel()

    def sampled(self, cells: Array, later: Array) -> Array:
        square, found = later.reshape(self.stage.later, -1), np.empty(cells.shape)
        for chosen, places, count in self._slabs():
            found[chosen] = (self._factor(cells[chosen], places, count) @ square).take(places)
        return found


Fill: TypeAlias = Pairs | Slabs
