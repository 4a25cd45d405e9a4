"""The rows of a frequency table, each repeated as often as it was counted."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
import pandas as pd

from statreg import limits
from statreg.design.rows import Rows
from statreg.design.variables import RowCounts, RowMask
from statreg.errors import InputError
from statreg.linalg import Array
from statreg.linalg.blocks import Block, Source, add, at
from statreg.linalg.matrix import Matrix

T = TypeVar("T")

# Up to this many repeated rows, one block of them all costs less than a block for each bit.
_FEW_ROWS = 20_000
# Nor does doubling pay unless it reads this many times fewer rows.
_LEAST_SAVING = 2
# What a table and its repeated rows do not share.
_OF_THE_ROWS = ("positions", "row_mask", "index", "cross_products", "copies", "_parts")


class _NotASumError(Exception):
    """A pass asks where its rows stand, or keeps something for each: it needs every copy."""


class _NoPlace:
    """The `start` of a block whose rows each stand for many."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise _NotASumError

    __index__ = __add__ = __radd__ = __sub__ = __rsub__ = _refuse


class RepeatedRows(Rows):
    """To every caller, the repeated rows. But they are not made for a pass that only adds.

    Write each count in binary. Then Σ cᵢ f(row i) = Σₖ 2ᵏ f(the rows whose count has bit k), which
    Horner's rule gives by doubling. So no family or covariance needs to know of the counts.
    """

    def __init__(self, table: Rows, copies: Array, counts: RowCounts) -> None:
        vars(self).update((k, v) for k, v in vars(table).items() if k not in _OF_THE_ROWS)
        self._in_table = table.in_frame(np.arange(table.n))
        self.copies, self._counts, self.n = copies, counts, int(copies.sum())
        self._ends = np.cumsum(copies)
        bits = reversed(range(int(copies.max()).bit_length()))
        self._bits = [np.flatnonzero(copies >> bit & 1) for bit in bits]
        self._adopt(table.design)

    def fresh(self) -> Self:
        other = super().fresh()
        vars(other).pop("_parts", None)
        return other

    @property
    def distinct(self) -> Rows:
        table = Rows.__new__(Rows)
        vars(table).update((k, v) for k, v in vars(self).items() if k not in _OF_THE_ROWS)
        table.positions, table.n = self._in_table, len(self._in_table)
        table.row_mask = RowMask(self._in_table, self._counts)
        return table.with_design(self.design)

    @property
    def first_copies(self) -> Array:
        return self._ends - self.copies

    @cached_property
    def positions(self) -> Array:  # type: ignore[override]
        check_repeats(self.n)
        return np.repeat(self._in_table, self.copies)

    @cached_property
    def row_mask(self) -> RowMask:  # type: ignore[override]
        return RowMask(self.positions, self._counts)

    def in_frame(self, chosen: Any) -> Any:
        if isinstance(chosen, slice):
            return self.positions[chosen]
        return self._in_table[np.searchsorted(self._ends, chosen, side="right")]

    def subset(self, chosen: Array) -> Rows:
        places = np.searchsorted(self._ends, chosen, side="right")
        if not len(places) or (np.diff(places) < 0).any():
            return self.distinct.subset(places)
        copies = np.bincount(places)
        held = np.flatnonzero(copies)
        return RepeatedRows(self.distinct.subset(held), copies[held], self._counts)

    @cached_property
    def _parts(self) -> list[Rows | None]:
        """For each bit, from the highest, the rows whose count has it."""
        table = self.distinct
        return [table.subset(rows) if len(rows) else None for rows in self._bits]

    @property
    def _takes_short_cut(self) -> bool:
        if self.wide or self.design.grouped:
            return False
        return self.n > max(_FEW_ROWS, _LEAST_SAVING * sum(map(len, self._bits)))

    def sum(self, function: Callable[[Block], T], *, exact: bool = False) -> T:
        if self._takes_short_cut:
            try:
                return self._by_doubling(partial(_unplaced, function), exact)
            except _NotASumError:
                check_repeats(self.n)
        return super().sum(function, exact=exact)

    def _by_doubling(self, function: Callable[[Block], T], exact: bool) -> T:
        total: Any = None
        for part in self._parts:
            total = add(total, total)
            if part is not None:
                found = part.sum(function, exact=exact)
                total = found if total is None else add(total, found)
        return total

    def cluster_sums(self, columns: tuple[str, ...], scores: Callable[[Block], Array]) -> Matrix:
        try:
            return self.distinct.cluster_sums(
                columns, lambda block: _unplaced(scores, block) * self.copies[block.span]
            )
        except _NotASumError:
            return super().cluster_sums(columns, scores)

    def held(self) -> Source:
        return self if self._takes_short_cut else super().held()

    def pooled(self) -> Source:
        if not self._takes_short_cut:
            return self
        table = self.distinct
        table._w, table._single = np.zeros(len(self.frame)), None
        table._w[self._in_table] = at(self._w, self._in_table) * self.copies
        return table

    def sample(self, count: int) -> Any:
        return None if self._takes_short_cut else super().sample(count)

    def series(self, function: Callable[[Block], Array]) -> pd.Series:
        """A value for each row of the table, which all its copies share."""
        return self.distinct.series(function)

    def numeric_inputs(self) -> Any:
        return self.distinct.numeric_inputs()

    def ranges(self) -> Any:
        return self.distinct.ranges()


def check_repeats(count: int, job: str = "this") -> None:
    if count > limits.REPEATED_ROWS:
        raise InputError(
            f"{job} needs each of the {count:,} rows that the frequencies stand for, which is "
            f"past the limit of {limits.REPEATED_ROWS:,}. Only what is made of sums over rows, "
            "such as a fit of plain columns with no prior, has no limit."
        )


def _unplaced(function: Callable[[Block], T], block: Block) -> T:
    found = function(block._replace(start=_NoPlace()))  # type: ignore[arg-type]
    if _lists_rows(found):
        raise _NotASumError
    return found


def _lists_rows(result: Any) -> bool:
    if isinstance(result, tuple):
        return any(map(_lists_rows, result))
    return isinstance(result, list) and bool(result)
