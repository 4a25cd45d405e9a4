"""Absorbed factors by size, each tier to be solved in its own way, and their cross-tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array, PerRow
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels.schur import block_diagonal

# The most levels that are factorised densely; and as many as always are.
DIRECT_LEVELS, _ALWAYS_DIRECT = 500, 100
# What iterating costs, in dense products: to set out, and for each row.
_ITERATING_COST, _ROW_COST = 30_000_000, 300
# A cross-table is dense if it has at most this many cells for each row of data.
_DENSE_CELLS = 4
# With more rows a level than this, many may share a cell without being neighbours.
_MANY_ROWS = 32
# Neighbours in one cell are merged if that saves this share of the cells.
_WORTH_MERGING = 0.1


class Tiers:
    """All about some factors that no weights change.

    `direct` levels may be in the small tier; by default, as many as is quickest.
    """

    def __init__(self, factors: Sequence[GroupedColumns], direct: int | None = None) -> None:
        self.factors, self.sizes = factors, [Z.levels for Z in factors]
        self.order = largest_first(self.sizes)
        self.first, *rest = (factors[k] for k in self.order)
        direct = _worth_factorising(self.first, rest) if direct is None else direct
        self.small = _small(self.first, rest, direct)
        self.middle = rest[: len(rest) - len(self.small)]
        # Whether iterating has proved slower than a factorisation, and so is not tried again.
        self.slow = False

    @cached_property
    def _patterns(self) -> list[CrossTable]:
        return [CrossTable.of(self.first, Z) for Z in self.middle]

    def cross(self, weights: PerRow) -> Any:
        """The largest factor's table with the middle tier: sparse, unless there is none."""
        parts = [pattern.filled(weights, len(self.first.codes)) for pattern in self._patterns]
        if len(parts) > 1:
            return sp.hstack(parts, format="csr")
        return parts[0] if parts else np.zeros((self.first.levels, 0))


def largest_first(sizes: Sequence[int]) -> list[int]:
    return sorted(range(len(sizes)), key=lambda k: -sizes[k])


def _worth_factorising(first: GroupedColumns, rest: list[GroupedColumns]) -> int:
    """All the other factors' levels, unless it is quicker to iterate on the largest of those."""
    levels = sum(Z.levels for Z in rest)
    is_few = all(Z.levels <= _ALWAYS_DIRECT for Z in rest)
    products = (first.levels + 3 * levels) * levels**2
    is_quick = is_few or products <= _ITERATING_COST + _ROW_COST * len(first.codes)
    return min(levels if is_quick else levels - 1, DIRECT_LEVELS)


def _small(first: GroupedColumns, rest: list[GroupedColumns], direct: int) -> list[GroupedColumns]:
    """The last of some factors, in falling order of size, that are worth dense tables."""
    if sum(Z.levels for Z in rest) <= direct:
        return rest
    most = min(direct, _DENSE_CELLS * len(first.codes) / first.levels)
    widths = accumulate(Z.levels for Z in reversed(rest))
    return rest[len(rest) - sum(width <= most for width in widths) :]


def tables(rows: list[GroupedColumns], columns: list[GroupedColumns], weights: PerRow) -> Any:
    """The cross-tables of some factors with others, as one matrix, dense where that is small."""
    shape = sum(Z.levels for Z in rows), sum(Z.levels for Z in columns)
    if not all(shape):
        return np.zeros(shape)
    if shape[0] * shape[1] > max(_DENSE_CELLS * len(rows[0].codes), DIRECT_LEVELS**2):
        return sp.block_array([[a.cross(b, weights) for b in columns] for a in rows], format="csr")

    def table(a: GroupedColumns, b: GroupedColumns) -> Array:
        if a is b:
            return np.diag(a.blocks(weights).ravel())
        cells = GroupedColumns(a.codes * b.levels + b.codes, a.levels * b.levels)
        return cells.blocks(weights).reshape(a.levels, b.levels)

    parts = [[table(a, b) for b in columns] for a in rows]
    return parts[0][0] if len(rows) == len(columns) == 1 else np.block(parts)


def among(factors: list[GroupedColumns], weights: PerRow) -> Any:
    """DᵀWD: sparse, unless there are no factors."""
    parts: list[list[Any]] = [[block_diagonal(Z.blocks(weights))] * len(factors) for Z in factors]
    for j, k in combinations(range(len(factors)), 2):
        parts[j][k] = factors[j].cross(factors[k], weights)
        parts[k][j] = parts[j][k].T
    if len(factors) > 1:
        return sp.block_array(parts, format="csr")
    return parts[0][0] if factors else np.zeros((0, 0))


class CrossTable(NamedTuple):
    """The cells that rows fill in the table of two factors, found once for any weights.

    It is a CSR pattern in which a cell may occur twice: sorting them all costs more than it saves.
    `order` sorts the rows by the first factor, and `starts` begins each run that shares a cell.
    Each is None if it is not needed.
    """

    order: Array | None
    starts: Array | None
    indices: Array
    indptr: Array
    shape: tuple[int, int]

    @classmethod
    def of(cls, first: GroupedColumns, second: GroupedColumns) -> CrossTable:
        rows, columns, order = first.codes, second.codes, None
        if len(rows) > _MANY_ROWS * first.levels:
            order = _sorting(columns, second.levels)
            order = order[_sorting(rows[order], first.levels)]
        elif (rows[1:] < rows[:-1]).any():
            order = _sorting(rows, first.levels)
        if order is not None:
            rows, columns = rows[order], columns[order]
        is_new = np.append(True, (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1]))
        starts = None
        if np.count_nonzero(is_new) < (1 - _WORTH_MERGING) * len(rows):
            starts = np.flatnonzero(is_new)
            rows, columns = rows[starts], columns[starts]
        # Narrow indices make the products faster.
        narrow = np.int32 if len(rows) < 2**31 else np.int64
        indptr = np.append(0, np.bincount(rows, minlength=first.levels).cumsum()).astype(narrow)
        return cls(order, starts, columns.astype(narrow), indptr, (first.levels, second.levels))

    def filled(self, weights: PerRow, count: int) -> Any:
        """The table of `count` rows' weights."""
        if np.ndim(weights):
            cells = np.asarray(weights) if self.order is None else np.take(weights, self.order)
            cells = cells if self.starts is None else np.add.reduceat(cells, self.starts)
        elif self.starts is None:
            cells = np.full(count, weights, float)
        else:
            cells = np.diff(self.starts, append=count) * float(weights)
        return sp.csr_array((cells, self.indices, self.indptr), self.shape)


def _sorting(codes: Array, levels: int) -> Array:
    """The stable order of the codes, by the counting sort that transposes a sparse matrix."""
    parts = np.ones(len(codes), bool), codes, np.arange(len(codes) + 1)
    return sp.csr_array(parts, shape=(len(codes), levels)).tocsc().indices
