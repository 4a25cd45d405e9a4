"""A design on the rows of one frame in memory: the usual source of blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from math import isclose
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from statreg import limits
from statreg.bases.sample import Sample
from statreg.data.columns import recoded, renumbered
from statreg.data.frame import Frame
from statreg.design.grouping import GroupedTerm, Grouping, regrouped
from statreg.design.layout import Design
from statreg.design.source import ModelRows, NewResponse, Ranges
from statreg.design.variables import Readings, Variable, numeric_inputs, ranges_of
from statreg.errors import InputError, counted
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Held, Source, added, at, spans, spread
from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.matrix import Matrix

T = TypeVar("T")

# A block of this many cells stays in the processor's cache while it is used.
_BLOCK_CELLS = 500_000
_LEAST_BLOCK_ROWS = 4096
# Blocks are kept between passes up to this size, or the next if they are slow to make.
_HELD_CELLS = 8_000_000
_COSTLY_HELD_CELLS = 100_000_000
# A shift need only be near the mean, so a few rows give it.
_SHIFT_ROWS = 256
_MEAN_ROUNDING = 1e-14


class Rows(ModelRows):
    """The rows of `frame` that `row_mask` keeps.

    Numeric columns stay views of its memory. `first` counts the model's rows in earlier frames.
    """

    frame: Frame

    def __init__(self, design: Design, frame: Frame, readings: Readings, first: int = 0) -> None:
        values, weights, self.row_mask = readings
        self.frame, self.first, self.centre = frame, first, 0.0
        self.positions, self.n = self.row_mask.positions, self.row_mask.counts.used

        def coded(variable: Variable) -> tuple[Any, ...]:
            if variable.levels is None:
                return values[variable.node]
            return (variable.recoded(values[variable.node][0], self.row_mask.rows),)

        instruments = (variable for variable in design.instruments if variable.node in values)
        self._inputs = [coded(variable) for variable in (*design.variables, *instruments)]
        self._codes = {g: g.codes_in(frame) for g in design.groupings}
        has_response = design.response.node in values
        self._y = coded(design.response)[0] if has_response else np.broadcast_to(np.nan, len(frame))
        self._w: PerRow = 1.0 if weights is None else weights
        self._offset: PerRow = sum((values[v.node][0] for v in design.offsets), 0.0)
        self._adopt(design)

    @classmethod
    def of(
        cls,
        design: Design,
        frame: Frame,
        *,
        response: bool = False,
        weights: Variable | None = None,
        required: tuple[Variable, ...] = (),
        first: int = 0,
    ) -> Rows:
        """The complete rows of any frame, under a design that is already learnt.

        With no `response`, a row need not name its group of a random effect: its code is -1.
        """
        variables = [*design.variables, *design.offsets, *required]
        needed = design.grouped if response else design.absorbed_terms
        variables += dict.fromkeys(term.grouping.variable for term in needed)
        variables += filter(None, [design.response if response else None, weights])
        frame.select([column for variable in variables for column in variable.columns])
        return cls(design, frame, Readings.of(frame, variables, weights), first)

    def _adopt(self, design: Design) -> None:
        # Effects are slow to apply, so their blocks are kept, by their design and their rows. Two
        # stages turn back and forth between two designs with effects, which share what is kept.
        if not (self.effects and design.effects):
            self._kept: dict[tuple[Design, int, int], Block] = {}
        super()._adopt(design)
        self._stored_densely = design.stored_densely + (self.pairing.added if self.pairing else 0)
        cost = design.row_cost + (self.pairing.other.row_cost if self.pairing else 0)
        self._block_rows = max(_LEAST_BLOCK_ROWS, _BLOCK_CELLS // max(cost, 1))
        if self._stored_densely < self.p:
            # SciPy's sparse products have a cost for each call and each column.
            self._block_rows = max(self._block_rows, min(4 * self.p, 4 * _BLOCK_CELLS))
        for term in design.absorbed_terms:  # a block's sums have a place for every level
            self._block_rows = max(self._block_rows, 2 * len(term.levels))
        self._single: Block | None = None

    def subset(self, chosen: Array) -> Rows:
        """Some of the rows, under the same design and with no copy of their values."""
        other = self.with_design(self.design)
        other.positions, other.n = self.in_frame(chosen), len(chosen)
        other.row_mask = self.row_mask._replace(positions=other.positions)
        other._kept = {}
        vars(other).pop("index", None)
        return other

    def in_frame(self, chosen: Any) -> Any:
        """The positions in the data of some of these rows."""
        return chosen if self.positions is None else self.positions[chosen]

    def grouped(self, term: GroupedTerm) -> GroupedColumns:
        """A random or absorbed term's columns. A level that was not fitted has the code -1."""
        return self._grouped(term, self.row_mask.rows)

    @property
    def groups(self) -> tuple[GroupedColumns, ...]:
        return tuple(map(self.grouped, self.design.grouped))

    def _grouped(self, term: GroupedTerm, rows: Any) -> GroupedColumns:
        return term.on(self._codes[term.grouping][rows], self._inputs, rows)

    def without_empty_levels(self) -> Rows:
        """The same rows, with only the levels of each grouping that they hold."""
        new, codes = {}, {}
        for grouping, old in self._codes.items():
            held = np.bincount(old[self.row_mask.rows], minlength=len(grouping.levels)) > 0
            new[grouping] = grouping
            if not held.all():
                new[grouping] = Grouping(grouping.variable, grouping.levels[held])
                old = renumbered(old, held)
            codes[new[grouping]] = old
        other = self.with_design(self.design.with_grouped(regrouped(self.design.grouped, new)))
        other._codes = codes
        return other

    def with_first_level(self, place: int, code: int) -> Rows:
        """The same rows, with one of a factor's levels moved to the front."""
        variable = self.design.variables[place]
        levels = variable.levels or []
        order = [code, *(at for at in range(len(levels)) if at != code)]
        moved = variable.with_levels([levels[at] for at in order])
        other = self.with_design(self.design.with_variable(place, moved))
        other._inputs = [*self._inputs]
        other._inputs[place] = (recoded(self._inputs[place][0], np.argsort(order)),)
        return other

    def sum_parts(self, function: Callable[[Rows], T]) -> T:
        return function(self)

    def sums(self, designs: list[Design], function: Callable[[int, Block], T]) -> list[T]:
        return [self.with_design(d).sum(partial(function, at)) for at, d in enumerate(designs)]

    def with_response(self, change: NewResponse) -> Self:
        other = self.paired(None).with_effects(None).fresh()
        both = np.zeros((2, len(self.frame)))
        both[:, self.row_mask.rows] = self.each(
            lambda block: np.column_stack(np.broadcast_arrays(*change(block)))
        ).T
        other._y, other._w, other._offset, other._single = both[0], both[1], 0.0, None
        other.centre = float(other.y.mean()) if self.has_intercept and self.n else 0.0
        return other

    def clusters(self, columns: tuple[str, ...]) -> tuple[Array, int]:
        """Each row's cluster, as a code for its combination of these columns, and their count."""
        codes, count = np.zeros(1, np.int64), 1
        for column in columns:
            labels = self.frame.labels(column)[self.row_mask.rows]
            if absent := int((labels.codes < 0).sum()):
                raise InputError(
                    f"the cluster column {column!r} is missing in {counted(absent, 'row')} of this "
                    "fit. Pass cov= to sr.fit, which then leaves those rows out."
                )
            if count > 1 or self.positions is not None or labels.declared:
                codes, distinct = pd.factorize(codes * len(labels.levels) + labels.codes)
                count = len(distinct)
            else:
                codes, count = labels.codes, len(labels.levels)
        return codes, count

    def cluster_sums(self, columns: tuple[str, ...], scores: Callable[[Block], Array]) -> Matrix:
        codes, count = self.clusters(columns)

        def sums(block: Block) -> Matrix:
            return block.X.grouped(self._in_block(codes, block), count, scores(block))

        # Each block's result has a row for every cluster, so many clusters take one block.
        return sums(self.whole()) if count > 2 * self._block_rows else self.sum(sums)

    def sum_with_clusters(self, column: str, function: Callable[[Block, Array], T]) -> T:
        hashes = pd.util.hash_pandas_object(self.frame.series(column), index=False)
        keys = hashes.to_numpy()[self.row_mask.rows]
        return self.sum(lambda block: function(block, self._in_block(keys, block)))

    def _in_block(self, by_row: Array, block: Block) -> Array:
        return by_row[block.start - self.first :][: len(block.y)]

    def with_learnt_shift(self) -> Self:
        if np.count_nonzero(self.shift):
            return self.with_design(self.design.with_shift(np.zeros(self.p))).with_learnt_shift()
        if not self.has_intercept:
            return self
        single = self.n <= self._block_rows
        block = self._block(slice(0, self.n) if single else spread(self.n, _SHIFT_ROWS))
        dense, y, shift = block.X.dense, block.y - block.offset, np.zeros(self.p)
        means = np.array([*map(_mean, (dense.sum(axis=1) / len(y)).tolist(), dense[:, 0].tolist())])
        means[0] = 0.0
        shift[~self.is_sparse] = means
        other = self.with_design(self.design.with_shift(shift))
        other.centre = _mean(float(y.sum()) / len(y), float(y[0]))
        if single:  # the block is made already
            dense -= means[:, None]
            other._single = block
        return other

    def _block(self, chosen: Any, exact: bool = False) -> Block:
        block = self._block_of(self.design, chosen, exact)
        if self.pairing is None:
            return block
        return self.pairing.applied(block, self._block_of(self.pairing.other, chosen))

    def _block_of(self, design: Design, chosen: Any, exact: bool = False) -> Block:
        rows = self.in_frame(chosen)
        y = self._y[rows].astype(float, copy=False)
        X = design.matrix(self._inputs, rows, len(y))
        start = self.first + (chosen.start if isinstance(chosen, slice) else 0)
        groups = tuple([self._grouped(term, rows) for term in self.design.grouped])
        block = Block(X, y, at(self._w, rows), at(self._offset, rows), start, groups=groups)
        if exact:
            high = design.matrix(self._inputs, rows, len(y), shifted=False).to_array().T
            block = block._replace(exact=(high, design.rounding(self._inputs, rows, len(y))))
        return design.effects.applied(block) if design.effects else block

    def _kept_block(self, chosen: slice) -> Block:
        if not self.effects or self.n * (self.p + 1) > _COSTLY_HELD_CELLS:
            return self._block(chosen)

        def kept(design: Design) -> Block:
            if (key := (design, chosen.start, chosen.stop)) not in self._kept:
                self._kept[key] = self._block_of(design, chosen)
            return self._kept[key]

        block = kept(self.design)
        return self.pairing.applied(block, kept(self.pairing.other)) if self.pairing else block

    @property
    def _is_one_block(self) -> bool:
        return self.wide or self.n <= self._block_rows

    def _spans(self, size: int, n: int | None = None) -> list[slice]:
        """Equal blocks, and an even number of them, so that threads finish together."""
        n = self.n if n is None else n
        count = 2 * -(-n // (2 * size)) if n > size else 1
        return [*spans(n, max(-(-n // count), 1))]

    def blocks(self) -> Iterator[Block]:
        if self._is_one_block:
            return iter([self.whole()])
        return map(self._kept_block, self._spans(self._block_rows))

    def sum(self, function: Callable[[Block], T], *, exact: bool = False) -> T:
        if self._is_one_block and not exact:
            return function(self.whole())
        chosen = self._spans(_LEAST_BLOCK_ROWS if exact else self._block_rows)
        block = partial(self._block, exact=True) if exact else self._kept_block
        return added(lambda rows: function(block(rows)), chosen, self._stored_densely)

    def each(self, function: Callable[[Block], Array]) -> Array:
        """A value, or a row of values, for each row."""
        return np.concatenate(self.sum(lambda block: [function(block)]))

    def series(self, function: Callable[[Block], Array]) -> pd.Series:
        return pd.Series(self.each(function), self.index, copy=False)

    def whole(self) -> Block:
        if self._single is not None:
            return self._single
        if self.n * self._stored_densely > limits.CELLS:
            raise InputError(
                f"this needs all {self.n:,} x {self._stored_densely:,} values at once, which is "
                f"past the limit of {limits.CELLS:,}. Use fewer rows or columns."
            )
        block = self._block(slice(0, self.n))
        if self._is_one_block:
            self._single = block
        return block

    def held(self) -> Source:
        costly = self._stored_densely < self.p or any(v.basis for v in self.design.variables)
        if self.n * self.design.row_cost > (_COSTLY_HELD_CELLS if costly else _HELD_CELLS):
            return self
        return self if self._is_one_block else Held(self, self.sum(lambda block: [block]))

    def sample(self, count: int) -> Source:
        chosen, parts = spread(self.n, count), self._spans(self._block_rows, count)
        blocks = added(lambda rows: [self._block(chosen[rows])], parts, self._stored_densely)
        return Held(self, blocks)

    def unshifted(self) -> Array:
        if self.n * self.p > limits.CELLS:
            raise InputError(
                f"the {self.n:,} x {self.p:,} model matrix is past the limit of "
                f"{limits.CELLS:,} cells."
            )
        return self.design.matrix(self._inputs, self.row_mask.rows, self.n, False).to_array()

    @cached_property
    def index(self) -> pd.Index:
        return self.frame.index if self.positions is None else self.frame.index[self.positions]

    @property
    def y(self) -> Array:
        return self._y[self.row_mask.rows].astype(float, copy=False)

    @property
    def w(self) -> PerRow:
        return at(self._w, self.row_mask.rows)

    @property
    def is_weighted(self) -> bool:
        return bool(np.ndim(self._w))

    def inputs_of(self, place: int) -> tuple[Array, ...]:
        return tuple(values[self.row_mask.rows] for values in self._inputs[place])

    def input_sample(self, place: int, chosen: slice = slice(None)) -> Sample:
        return Sample(self.frame, lambda _: self.inputs_of(place)[chosen])

    def numeric_inputs(self) -> Iterator[tuple[str, float, Array]]:
        """Each numeric input's name, how far `predict` may go past its range, and its values."""
        return numeric_inputs(self.design.variables, self._inputs, self.row_mask.rows)

    def ranges(self) -> Ranges:
        return ranges_of(self.design.variables, self._inputs, self.row_mask.rows)


def _mean(computed: float, first: float) -> float:
    """A constant column must cancel to zeros, and not to the rounding of its mean."""
    return first if isclose(computed, first, rel_tol=_MEAN_ROUNDING) else computed
