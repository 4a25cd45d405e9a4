"""The cells that rows fill in the cross-table of two factors, found once for any weights."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from statreg.linalg import Array, PerRow
from statreg.linalg.grouped import GroupedColumns

# With more rows a level than this, many may share a cell without being neighbours.
_MANY_ROWS = 32
# Neighbours in one cell are merged if that saves this share of the cells.
_WORTH_MERGING = 0.1


class CrossTable(NamedTuple):
    """A CSR pattern in which a cell may occur twice: sorting them all costs more than it saves.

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
        is_new, starts = (
            np.append(True, (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])),
            None,
        )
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
