"""A design on the rows of a Dask frame: each worker makes `Rows` of its own partitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from statreg.bases.sample import Sample
from statreg.data.frame import Frame
from statreg.data.partitions import Partitions, refuse_dask
from statreg.design.grouping import Grouping, regrouped
from statreg.design.layout import Design
from statreg.design.pairing import Pairing
from statreg.design.partition_sums import ClusterSums, Products
from statreg.design.rows import Rows
from statreg.design.scan import DataScan, ModelVariables
from statreg.design.source import ModelRows, NewResponse, Ranges
from statreg.errors import InputError
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.matrix import Matrix

T = TypeVar("T")


@dataclass(frozen=True)
class _Reader:
    """All that a worker needs to make rows of a partition. It holds no data."""

    design: Design
    variables: ModelVariables
    # Each change of response, with the design that it was written for.
    changes: tuple[tuple[Design, NewResponse], ...] = ()
    pairing: Pairing | None = None

    def __call__(self, frame: Frame, first: int = 0) -> Rows:
        weights = self.variables.weights
        required = *self.variables.required, *self.design.instruments
        rows = Rows.of(
            self.design, frame, response=True, weights=weights, required=required, first=first
        )
        if self.design.absorbed_terms and (codes := rows.groups[0].codes).min(initial=0) < 0:
            rows = rows.subset(np.flatnonzero(codes >= 0))  # their levels were dropped
        for design, change in self.changes if rows.n else ():
            rows = rows.with_design(design).with_response(change).with_design(self.design)
        return rows.paired(self.pairing)


class PartitionedRows(ModelRows):
    """The rows that `scan` counted. Every method but `series` and `ranges` costs one pass.

    What is sent to the workers must not refer to `self`, which holds the whole Dask frame.
    """

    in_memory = False
    frame: Partitions

    def __init__(
        self, design: Design, frame: Partitions, variables: ModelVariables, scan: DataScan
    ) -> None:
        self.frame, self.n, self.centre = frame, scan.row_counts.used, 0.0
        self._reader = _Reader(design, variables)
        self._starts = [0, *accumulate(scan.counts)]
        self._ranges, self._products = scan.ranges, scan.products
        self._adopt(design)

    def _adopt(self, design: Design) -> None:
        super()._adopt(design)
        self._reader = replace(self._reader, design=design, pairing=self.pairing)

    def sum_parts(self, function: Callable[[Rows], T]) -> T:
        result: Any = self.frame.sum(partial(_on_counted, self._reader, self._starts, function))
        return result

    def sum(self, function: Callable[[Block], T], *, exact: bool = False) -> T:
        return self.sum_parts(lambda rows: rows.sum(function, exact=exact))

    def sums(self, designs: list[Design], function: Callable[[int, Block], T]) -> list[T]:
        return list(self.sum_parts(lambda rows: tuple(rows.sums(designs, function))))

    def with_learnt_shift(self) -> Self:
        products = self._products or self.sum_parts(Products.of)
        other = self.with_design(self.design.with_shift(products.shift))
        other.centre, other._products = products.centre, None
        return other.with_cross_products(products.sums)

    def with_levels(self, kept: Array) -> Self:
        """The rows of the levels of the one absorbed factor that a mask keeps."""
        design, (old,) = self.design, self.design.groupings
        new = {old: Grouping(old.variable, old.levels[kept])}
        other = self.with_design(design.with_grouped(regrouped(design.grouped, new)))
        read = other._reader
        counts: Any = self.frame.sum(lambda part, _: [read(part).n if len(part) else 0])
        other._starts, other.n, other._products = [0, *accumulate(counts)], sum(counts), None
        return other

    def with_response(self, change: NewResponse) -> Self:
        other = self.fresh()
        changes = (*self._reader.changes, (self.design, change))
        other._reader = replace(self._reader, changes=changes)
        if self.has_intercept:
            other.centre = other.sum_parts(lambda rows: rows.centre * rows.n) / self.n
        return other

    def cluster_sums(self, columns: tuple[str, ...], scores: Callable[[Block], Array]) -> Matrix:
        read, summed = self._reader, partial(ClusterSums.of, columns, scores)
        frame = self.frame.only([*self.frame.selected, *columns])
        found = frame.sum(lambda part, _: summed(rows) if (rows := read(part)).n else None)
        return found.sums if found else _changed()

    def sum_with_clusters(self, column: str, function: Callable[[Block, Array], T]) -> T:
        read, frame = self._reader, self.frame.only([*self.frame.selected, column])

        def summed(part: Frame, _: int) -> T | None:
            return rows.sum_with_clusters(column, function) if (rows := read(part)).n else None

        found = frame.sum(summed)
        return _changed() if found is None else found

    def input_sample(self, place: int, chosen: slice = slice(None)) -> Sample:
        read = self._reader
        return Sample(self.frame, lambda part: read(part).inputs_of(place)[chosen])

    @property
    def is_weighted(self) -> bool:
        return self._reader.variables.weights is not None

    def ranges(self) -> Ranges:
        return self._ranges

    def series(self, function: Callable[[Block], Array]) -> Any:
        """A lazy value for each row. The blocks do not know their `start`."""
        read = self._reader
        return self.frame.lazily(lambda part: read(part).series(function), None)

    def whole(self) -> NoReturn:
        refuse_dask("this")

    def unshifted(self) -> NoReturn:
        refuse_dask("design_matrix()")

    def each(self, function: Callable[[Block], Array]) -> NoReturn:
        refuse_dask("this")

    @property
    def index(self) -> NoReturn:
        refuse_dask("this")


def _on_counted(
    read: _Reader, starts: list[int], function: Callable[[Rows], T], frame: Frame, place: int
) -> T | None:
    bounds = starts[place : place + 2]
    rows = read(frame, bounds[0]) if len(frame) and bounds else None
    if list(np.diff(bounds)) != [rows.n if rows else 0]:
        _changed()
    return function(rows) if rows and rows.n else None


def _changed() -> NoReturn:
    raise InputError(
        "the Dask frame gives other rows than when they were counted. Keep its files unchanged "
        "while the fit is in use, or persist() the frame first."
    )
