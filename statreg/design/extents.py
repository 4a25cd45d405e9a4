"""The range and the mean of each numeric column, which a reference grid needs of the rows."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from functools import partial

import numpy as np

from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.design.source import ModelRows
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import total

# Enough rows to show that most columns have more than two values.
_GLANCE = 64


@dataclass(frozen=True)
class Extent:
    """One column in some rows, whose weights add to `weight`. Those of partitions add."""

    low: float
    high: float
    mean: float
    weight: float
    # Whether some value lies strictly between the ends.
    has_middle: bool

    @classmethod
    def of(cls, values: Array, w: PerRow) -> Extent:
        low, high, weight = float(values.min()), float(values.max()), total(w, len(values))
        has_middle = any(((low < v) & (v < high)).any() for v in (values[:_GLANCE], values))
        mean = values @ w / weight if np.ndim(w) else values.mean()
        # A constant's mean must be exact, as its column is aliased.
        return cls(low, high, float(np.clip(mean, low, high)), weight, has_middle)

    def __add__(self, other: Extent) -> Extent:
        ends, weight = {self.low, self.high, other.low, other.high}, self.weight + other.weight
        mean = self.mean + (other.mean - self.mean) * other.weight / weight
        has_middle = self.has_middle or other.has_middle or len(ends) > 2
        return Extent(min(ends), max(ends), mean, weight, has_middle)


class Extents(dict[str, Extent]):
    """By the column's name. The columns that the formula reads only as factors have none."""

    @classmethod
    def of(cls, rows: ModelRows, weighted: bool) -> Extents:
        return rows.sum_parts(partial(cls._of_part, weighted))

    @classmethod
    def _of_part(cls, weighted: bool, rows: Rows) -> Extents:
        found, copies, rows = cls(), rows.copies, rows.distinct
        for variable in (*rows.design.variables, *rows.design.offsets) if rows.n else ():
            is_text = variable.basis and variable.basis.reads_text
            if is_text or (variable.levels is not None and not variable.is_computed):
                continue
            for name in (name for name in variable.columns if name not in found):
                values = rows.frame.values(name)
                if isinstance(values, np.ndarray):
                    values, w = values[rows.row_mask.rows], rows.w if weighted else copies
                    # An expression may fill in a column's gaps, or ask where they are.
                    if variable.is_computed and not (known := np.isfinite(values)).all():
                        values, w = values[known], np.broadcast_to(w, len(known))[known]
                    if len(values):
                        found[name] = Extent.of(values, w)
        return found

    def as_table(self, design: Design) -> Array:
        """A row for each column that the design reads; NaN for one with no extent."""
        rows = [astuple(self[name]) if name in self else [np.nan] * 5 for name in _columns(design)]
        return np.array(rows, float).reshape(-1, 5)

    @classmethod
    def from_table(cls, design: Design, table: Array) -> Extents:
        rows = zip(_columns(design), table.tolist(), strict=True)
        return cls({name: Extent(*row) for name, row in rows if not np.isnan(row[0])})

    def __add__(self, other: Extents) -> Extents:
        both = {name: self[name] + other[name] for name in self.keys() & other.keys()}
        return Extents(self | other | both)


def _columns(design: Design) -> list[str]:
    return sorted({name for v in (*design.variables, *design.offsets) for name in v.columns})
