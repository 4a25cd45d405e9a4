"""The grids of strings that every summary and regression table is made of."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import Any

from statreg.report.cells import (
    GAP,
    NARROWEST_WRAP,
    PAGE,
    PANEL_GAP,
    WIDEST_NAMES,
    Row,
    lay_out,
    printable,
    width_of,
    wrap,
)

_GRIDS = ("rows", "subheaders", "wide")


@dataclass(frozen=True)
class Table:
    """A grid of ready-made strings: names on the left, then right-aligned columns.

    Parameters
    ----------
    header : sequence of str
        The columns' titles; empty for none.
    rows : sequence of sequences of str
        The cells, as plain text: each format does its own escaping.
    rules : sequence of int
        The positions of the rows that have a rule above them.
    subheaders : sequence of sequences of str
        More header lines, under the first.
    wide : sequence of (str, str)
        Labels with long values, each on a full-width line above the grid.
    paired : bool
        Whether each row is two label and value pairs, as `facts` makes them.
    centred : bool
        Whether the columns are centred, as suits estimates with stars above standard errors.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    rules: Sequence[int] = ()
    subheaders: Sequence[Sequence[str]] = ()
    wide: Sequence[tuple[str, str]] = ()
    paired: bool = False
    centred: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "header", _printable_row(self.header))
        object.__setattr__(self, "rules", tuple(self.rules))
        for name in _GRIDS:
            object.__setattr__(self, name, tuple(map(_printable_row, getattr(self, name))))
        lengths = {len(row) for row in (*self.heading, *self.rows)}
        if len(lengths) > 1:
            raise ValueError(f"a table's rows must have one length, not {sorted(lengths)}.")

    @property
    def heading(self) -> list[Sequence[str]]:
        """All the header lines."""
        return [line for line in (self.header, *self.subheaders) if line]

    @property
    def sides(self) -> list[str]:
        """Each column's alignment, "left", "center" or "right"; empty if there is no grid."""
        first = next(iter((*self.heading, *self.rows)), ())
        labels = (0, 2) if self.paired else (0,)
        values = "center" if self.centred else "right"
        return ["left" if column in labels else values for column in range(len(first))]

    @cached_property
    def widths(self) -> list[int]:
        """The columns' widths, with those of long text narrowed to keep the table on the page."""
        columns = zip(*self.heading, *self.rows, strict=True)
        names, *others = (max(map(width_of, column)) for column in columns)
        for limit in range(PAGE, NARROWEST_WRAP - 1, -1):
            widths = [min(width, limit) for width in others]
            room = PAGE - sum(widths) - GAP * len(widths)
            if room >= min(names, NARROWEST_WRAP):
                break
        return [min(names, room if room >= 0 else WIDEST_NAMES), *widths]

    def mapped(self, rewrite: Callable[[str], str]) -> "Table":
        """The same table, with every cell rewritten."""
        grids: dict[str, Any] = {
            name: [list(map(rewrite, row)) for row in getattr(self, name)] for name in _GRIDS
        }
        return replace(self, header=list(map(rewrite, self.header)), **grids)

    def in_parts(self, count: int) -> list["Table"]:
        """The grid as so many narrower ones, each with the names and its share of the columns."""
        values = len(self.sides) - 1
        ends = [1 + math.ceil(values * part / count) for part in range(count + 1)]

        def part(start: int, stop: int) -> Table:
            def cut(row: Row) -> Row:
                return (*row[:1], *row[start:stop])

            rows, subheaders = [*map(cut, self.rows)], [*map(cut, self.subheaders)]
            return replace(self, header=cut(self.header), rows=rows, subheaders=subheaders)

        return [part(start, stop) for start, stop in pairwise(ends)]

    def is_ruled(self, position: int) -> bool:
        """Whether a row has a rule above it."""
        return position in self.rules or (position == 0 and bool(self.heading))

    def folded(
        self, join: Callable[[Row], str], write: Callable[[Row], Row] = list
    ) -> Iterator[tuple[bool, str, list[str]]]:
        """Each header line and row: wrapped to `widths`, rewritten by `write`, padded and joined.

        Yields whether it is ruled, its name if that needs a line of its own, and its lines.
        """
        lifted, rows = [], []
        for name, *cells in (*self.heading, *self.rows):
            lifted.append(name if width_of(name) > self.widths[0] else "")
            columns = [["" if lifted[-1] else name], *map(wrap, cells, self.widths[1:])]
            rows.append([write(line) for line in zip_longest(*columns, fillvalue="")])
        laid_out = iter(lay_out([line for lines in rows for line in lines], self.sides, join))
        for at, (name, lines) in enumerate(zip(lifted, rows, strict=True), -len(self.heading)):
            yield self.is_ruled(at), name, [next(laid_out) for _ in lines]


def facts(pairs: Sequence[tuple[str, str]], wide: Sequence[tuple[str, str]] = ()) -> Table:
    """Lay out labelled values as a panel of two columns.

    Parameters
    ----------
    pairs : sequence of (str, str)
        Labels, without colons, and values: the first half on the left, the rest on the right.
        ``("", "")`` leaves a blank. A pair too long for half a page joins `wide`.
    wide : sequence of (str, str)
        Labels with long values, each wrapped on a full-width line above the columns.

    Examples
    --------
    >>> facts([("Rows", "342"), ("R²", "0.76"), ("AIC", "5063")]).rows
    (('Rows:', '342', 'AIC:', '5063'), ('R²:', '0.76', '', ''))
    """
    above = [_labelled(*pair) for pair in wide]
    halves: tuple[list[tuple[str, str]], ...] = ([], [])
    for position, pair in enumerate(_labelled(*pair) for pair in pairs):
        fits = sum(map(width_of, pair)) + GAP <= (PAGE - PANEL_GAP) // 2
        (halves[2 * position >= len(pairs)] if fits else above).append(pair)
    rows = [(*left, *right) for left, right in zip_longest(*halves, fillvalue=("", ""))]
    return Table((), rows, wide=above, paired=True)


def _printable_row(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(printable, cells))


def _labelled(label: str, value: str) -> tuple[str, str]:
    if label and not label.endswith(":"):
        label += ":"
    return printable(label), printable(value)
