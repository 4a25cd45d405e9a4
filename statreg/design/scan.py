"""The first look at the data: which rows can be used, and which levels they hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress
from operator import not_
from typing import Any

from statreg import limits
from statreg.data.column_types import merged_order
from statreg.data.columns import Labels
from statreg.data.frame import Frame
from statreg.data.hints import check_text, level_warning
from statreg.design.layout import Design
from statreg.design.products import Products
from statreg.design.rows import Rows
from statreg.design.source import Ranges
from statreg.design.variables import RowMask, Variable, ranges_of, screen
from statreg.errors import InputError, counted, listing
from statreg.formula.nodes import Categories
from statreg.linalg import PerRow
from statreg.linalg.blocks import add

# A response check gets its label, its values and the weights. It raises, or returns a warning.
ResponseCheck = Callable[[str, Any, PerRow], str | None]
Values = dict[Variable, tuple[Any, ...]]

_UNUSED_KEPT = 100


@dataclass
class RowCounts:
    """What became of the data's rows, and what the user should be told of them."""

    given: int = 0
    incomplete: int = 0
    weightless: int = 0
    missing: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def used(self) -> int:
        return self.given - self.incomplete - self.weightless

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(
            self.given + other.given,
            self.incomplete + other.incomplete,
            self.weightless + other.weightless,
            dict(Counter(self.missing) + Counter(other.missing)),
            self.warnings or other.warnings,
        )

    def with_warnings(self, *warnings: str | None) -> RowCounts:
        return replace(self, warnings=[*self.warnings, *filter(None, warnings)])

    def check(self, drop_missing: bool) -> None:
        if not self.given:
            raise InputError("the data has no rows.")
        if self.used and (drop_missing or not self.incomplete):
            return
        worst = sorted(self.missing.items(), key=lambda item: -item[1])[:5]
        where = ", ".join(f"{name!r} in {counted(count, 'row')}" for name, count in worst)
        if self.used:
            raise InputError(f"values are missing: {where}. Fill them in, or use missing='drop'.")
        causes = [f"values are missing: {where}"] if worst else []
        if self.weightless:
            causes.append(f"{counted(self.weightless, 'row')} with a weight of zero")
        raise InputError(f"no rows are left to fit; {'; '.join(causes)}.")


@dataclass
class Seen:
    """The levels that a factor's usable rows hold, and the orders that categoricals declare."""

    name: str
    levels: list[Any]
    # Each partition of a Dask frame may declare its own.
    declared: list[tuple[Any, ...]]
    # A few that only dropped rows hold.
    unused: list[Any]

    @classmethod
    def of(cls, factor: Variable, labels: Labels) -> Seen:
        present = (labels.counts() > 0).tolist()
        levels = list(compress(labels.levels, present))
        unused = list(compress(labels.levels, map(not_, present)))[:_UNUSED_KEPT]
        return cls(factor.name, levels, [tuple(labels.levels)] if labels.declared else [], unused)

    def __add__(self, other: Seen) -> Seen:
        levels = list(dict.fromkeys(self.levels + other.levels))
        if len(levels) > limits.COLUMNS:
            raise _not_a_factor(self.name, f"over {limits.COLUMNS:,} distinct values")
        declared = list(dict.fromkeys(self.declared + other.declared))
        return Seen(self.name, levels, declared, self.unused or other.unused)

    def teach(self, factor: Variable, row_counts: RowCounts) -> None:
        """Give the factor its levels, in order."""
        levels, node = self.levels, factor.node
        if not self.declared and not isinstance(node, Categories):
            check_text(factor.label, levels, self.unused)
        if len(levels) > max(100, 0.9 * row_counts.used):
            count = f"{len(levels):,} distinct values in {row_counts.used:,} rows"
            raise _not_a_factor(self.name, count)
        order = node.levels if isinstance(node, Categories) else None
        if order is None and self.declared:
            declared = merged_order(self.declared)
            # A partition may hold plain text where the others hold a categorical.
            order = declared if set(levels).issubset(declared) else None
        factor.levels = self._ordered(order)
        if len(levels) < 2:
            raise InputError(
                f"{self.name!r} has only one level, {listing(levels)}, in the rows that are used. "
                "Leave it out."
            )
        row_counts.warnings += filter(None, [level_warning(self.name, tuple(levels))])

    def _ordered(self, order: list[Any] | None) -> list[Any]:
        if order is None:
            try:
                return sorted(self.levels)
            except TypeError:
                return sorted(self.levels, key=str)
        present, listed = set(self.levels), set(order)
        if stray := [level for level in self.levels if level not in listed]:
            raise InputError(f"{self.name!r} holds {listing(stray)}, which levels= leaves out.")
        return [level for level in dict.fromkeys(order) if level in present]


def _not_a_factor(name: str, count: str) -> InputError:
    return InputError(
        f"{name!r} has {count}: it looks like an ID or free text, not a factor. Leave it out, or "
        "use words() for text."
    )


@dataclass
class DataScan:
    """What some rows hold. The surveys of partitions add, in row order."""

    row_counts: RowCounts
    seen: tuple[Seen, ...]
    # The rest is for partitions, which would take another pass to give it later.
    counts: list[int]
    ranges: Ranges = field(default_factory=dict)
    products: Products | None = None

    def __add__(self, other: DataScan) -> DataScan:
        ranges = self.ranges | other.ranges
        for name, (low, high) in self.ranges.items():
            ranges[name] = min(low, ranges[name][0]), max(high, ranges[name][1])
        mine, theirs = self.products, other.products
        return DataScan(
            self.row_counts + other.row_counts,
            add(self.seen, other.seen) if self.seen and other.seen else self.seen or other.seen,
            self.counts + other.counts,
            ranges,
            mine + theirs if mine and theirs else mine or theirs,
        )


@dataclass(frozen=True)
class ModelVariables:
    """The variables that every row of a model must have, and the check of its response."""

    response: Variable
    predictors: list[Variable]
    offsets: list[Variable]
    weights: Variable | None
    required: tuple[Variable, ...]
    check: ResponseCheck

    @property
    def factors(self) -> list[Variable]:
        return [v for v in (self.response, *self.predictors) if v.levels is not None]

    def scan(self, frame: Frame) -> tuple[DataScan, Values, RowMask]:
        variables = [self.response, *self.predictors, *self.offsets]
        variables += [*filter(None, [self.weights]), *self.required]
        values = {variable: variable.read(frame) for variable in variables}
        weights = values[self.weights][0] if self.weights else None
        row_mask = screen(frame, variables, [*values.values()], weights)
        row_counts = RowCounts(
            len(frame), row_mask.incomplete, row_mask.weightless, row_mask.missing
        )
        if row_counts.used and self.response.levels is None:
            y = values[self.response][0][row_mask.rows]
            w = 1.0 if weights is None else weights[row_mask.rows]
            row_counts.warnings += filter(None, [self.check(self.response.label, y, w)])
        seen = tuple(Seen.of(v, values[v][0][row_mask.rows]) for v in self.factors)
        return DataScan(row_counts, seen, [row_counts.used]), values, row_mask

    def rows(self, design: Design, frame: Frame, values: Values, row_mask: RowMask) -> Rows:
        weights = values[self.weights][0] if self.weights else None
        return Rows(design, frame, values, row_mask, weights)

    def scan_partition(self, design: Design | None, frame: Frame, place: int) -> DataScan:
        """With a `design`, the same pass also takes its cross-products."""
        if not len(frame):
            return DataScan(RowCounts(), (), [0])
        scan, values, row_mask = self.scan(frame)
        inputs = [values[variable] for variable in self.predictors]
        scan.ranges = ranges_of(self.predictors, inputs, row_mask.rows)
        if design and scan.row_counts.used:
            scan.products = Products(self.rows(design, frame, values, row_mask))
        return scan
