"""The first look at the data: which rows can be used, and which levels they hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from operator import not_
from typing import Any, NamedTuple

from statreg import limits
from statreg.data.column_types import merged_order, sorted_levels
from statreg.data.columns import Labels
from statreg.data.frame import Frame
from statreg.data.hints import check_text
from statreg.design.grouping import SeenGroups
from statreg.design.layout import Design
from statreg.design.partition_sums import Products
from statreg.design.rows import Rows
from statreg.design.source import Ranges
from statreg.design.variables import Readings, RowCounts, Variable, ranges_of
from statreg.errors import InputError, listing
from statreg.formula.nodes import Categories
from statreg.linalg import PerRow
from statreg.linalg.blocks import add

# A response check gets its label, its values and the weights. It raises, or returns a warning.
ResponseCheck = Callable[[str, Any, PerRow], str | None]

_UNUSED_KEPT = 100
# Text is an ID if it has more levels than this, and than this share of the rows.
_ID_LEVELS, _ID_SHARE = 100, 0.9


@dataclass(frozen=True)
class SeenLevels:
    """The levels that a factor's usable rows hold, and the orders that categoricals declare."""

    name: str
    levels: list[Any]
    # Each partition of a Dask frame may declare its own.
    declared: list[tuple[Any, ...]]
    # A few that only dropped rows hold.
    unused: list[Any]

    @classmethod
    def of(cls, factor: Variable, labels: Labels) -> SeenLevels:
        counts = labels.counts().tolist()
        levels = list(compress(labels.levels, counts))
        unused = list(compress(labels.levels, map(not_, counts)))[:_UNUSED_KEPT]
        return cls(factor.name, levels, [tuple(labels.levels)] if labels.declared else [], unused)

    def __add__(self, other: SeenLevels) -> SeenLevels:
        levels = list(dict.fromkeys(self.levels + other.levels))
        if len(levels) > limits.COLUMNS:
            raise _not_a_factor(self.name, f"over {limits.COLUMNS:,} distinct values")
        declared = list(dict.fromkeys(self.declared + other.declared))
        return SeenLevels(self.name, levels, declared, self.unused or other.unused)

    def in_order(self, factor: Variable, nobs: int) -> list[Any]:
        """The factor's levels, if they are fit to be a factor's."""
        levels, node = self.levels, factor.node
        if not self.declared and not isinstance(node, Categories):
            check_text(factor.label, levels, self.unused)
        if len(levels) > max(_ID_LEVELS, _ID_SHARE * nobs):
            raise _not_a_factor(self.name, f"{len(levels):,} distinct values in {nobs:,} rows")
        order = node.levels if isinstance(node, Categories) else None
        if order is None and self.declared:
            declared = merged_order(self.declared)
            # A partition may hold plain text where the others hold a categorical.
            order = declared if set(levels).issubset(declared) else None
        if order is not None and not (listed := set(order)).issuperset(levels):
            stray = [level for level in levels if level not in listed]
            raise InputError(f"{self.name!r} holds {listing(stray)}, which levels= leaves out.")
        if len(levels) < 2:
            raise InputError(
                f"{self.name!r} has only one level, {listing(levels)}, in the rows that are used. "
                "Leave it out."
            )
        if order is None:
            return sorted_levels(levels)
        present = set(levels)
        return [level for level in dict.fromkeys(order) if level in present]


def _not_a_factor(name: str, count: str) -> InputError:
    return InputError(
        f"{name!r} has {count}: it looks like an ID or free text, not a factor. Leave it out, or "
        "use words() for text."
    )


@dataclass(frozen=True)
class DataScan:
    """What some rows hold. The scans of partitions add, in row order."""

    row_counts: RowCounts
    seen: tuple[SeenLevels, ...]
    # The rest is for partitions, which would take another pass to give it later.
    counts: list[int]
    ranges: Ranges = field(default_factory=dict)
    products: Products | None = None
    groups: tuple[SeenGroups, ...] = ()

    def __add__(self, other: DataScan) -> DataScan:
        ranges = self.ranges | other.ranges
        for name, (low, high) in self.ranges.items():
            ranges[name] = min(low, ranges[name][0]), max(high, ranges[name][1])
        mine, theirs = self.products, other.products
        return DataScan(
            self.row_counts + other.row_counts,
            _joined(self.seen, other.seen),
            self.counts + other.counts,
            ranges,
            mine + theirs if mine and theirs else mine or theirs,
            _joined(self.groups, other.groups),
        )


def _joined(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    """An empty partition has seen nothing."""
    return add(first, second) if first and second else first or second


class ModelVariables(NamedTuple):
    """The variables that every row of a model must have, and the check of its response."""

    response: Variable
    predictors: list[Variable]
    offsets: list[Variable]
    weights: Variable | None
    required: tuple[Variable, ...]
    check: ResponseCheck
    groupings: Sequence[Variable] = ()

    @property
    def factors(self) -> list[Variable]:
        return [v for v in (self.response, *self.predictors) if v.levels is not None]

    def scan(self, frame: Frame) -> tuple[DataScan, Readings]:
        variables = [self.response, *self.predictors, *self.offsets, *self.groupings]
        variables += [*filter(None, [self.weights]), *self.required]
        values, weights, row_mask = readings = Readings.of(frame, variables, self.weights)
        rows, counts = row_mask.rows, row_mask.counts
        if counts.used and self.response.levels is None:
            y, w = values[self.response.node][0][rows], 1.0 if weights is None else weights[rows]
            counts = counts.with_warnings(self.check(self.response.label, y, w))
        seen = tuple([SeenLevels.of(v, values[v.node][0][rows]) for v in self.factors])
        groups = tuple([SeenGroups.of(values[v.node][0], rows) for v in self.groupings])
        return DataScan(counts, seen, [counts.used], groups=groups), readings

    def scan_partition(self, design: Design | None, frame: Frame, place: int) -> DataScan:
        """With a `design`, the same pass also takes its cross-products."""
        if not len(frame):
            return DataScan(RowCounts(), (), [0])
        scan, readings = self.scan(frame)
        inputs = [readings.values[variable.node] for variable in self.predictors]
        scan = replace(scan, ranges=ranges_of(self.predictors, inputs, readings.row_mask.rows))
        if design and scan.row_counts.used:
            return replace(scan, products=Products.of(Rows(design, frame, readings)))
        return scan
