"""Reports as plain text, with the look of a statsmodels summary."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .layout import (
    GAP,
    PAGE,
    PANEL_GAP,
    Row,
    align,
    column_widths,
    fold,
    total_width,
    width_of,
    wrap,
)

if TYPE_CHECKING:
    from .table import Report, Table

_NARROW_PAGE = 60


def render(report: Report) -> str:
    """Write a report with all its tables stretched to one width."""
    widths = [column_widths(t) if t.sides and not t.paired else [] for t in report.tables]
    # A few centred columns, stretched across the page, would lie far from their names.
    narrow = report.tables and all(table.centred for table in report.tables)
    page = max([_NARROW_PAGE if narrow else PAGE, *map(total_width, widths)])
    title = wrap(report.title, page) if report.title else []
    lines = [" " * ((page - width_of(line)) // 2) + line for line in title]
    lines.append("=" * page)
    for table, columns in zip(report.tables, widths, strict=True):
        indent = max((width_of(label) + GAP for label, _ in table.wide), default=0)
        for label, value in table.wide:
            lines += _hanging(label, value, min(indent, page // 3), page)
        if table.wide and table.sides:
            lines.append("-" * page)
        lines += _grid(table, columns, page) if columns else [_panel(r, page) for r in table.rows]
        lines.append("=" * page)
    if report.notes:
        lines.append("Notes:")
    for number, note in enumerate(report.notes, 1):
        lines += _hanging(f"[{number}]", note, len(f"[{len(report.notes)}] "), page)
    return "\n".join(line.rstrip() for line in lines)


def _hanging(label: str, text: str, indent: int, page: int) -> list[str]:
    lines = [" " * indent + line for line in wrap(text, page - indent)]
    if width_of(label) >= indent:
        return wrap(label, page) + lines
    return [label + lines[0][width_of(label) :], *lines[1:]]


def _panel(row: Row, page: int) -> str:
    left = (page - PANEL_GAP) // 2
    halves = ((row[0], row[1], left), (row[2], row[3], page - PANEL_GAP - left))
    return (" " * PANEL_GAP).join(
        label + " " * (width - width_of(label) - width_of(value)) + value
        for label, value, width in halves
    )


def _grid(table: Table, widths: list[int], page: int) -> list[str]:
    def spread(cells: Row) -> str:
        spare, gaps = page - sum(map(width_of, cells)), len(cells) - 1
        return cells[0] + "".join(
            " " * ((spare + gap) // gaps) + cell for gap, cell in enumerate(cells[1:])
        )

    folded = [fold(row, widths) for row in (*table.heading, *table.rows)]
    aligned = iter(align([line for _, lines in folded for line in lines], table.sides, spread))
    result = []
    for position, (name, lines) in enumerate(folded, -len(table.heading)):
        if position in table.rules or (position == 0 and table.heading):
            result.append("-" * page)
        if name:
            first, *rest = wrap(name, page - GAP) if width_of(name) > page else [name]
            # Indented, so that the rest of a name is not read as another name.
            result += [first, *(" " * GAP + line for line in rest)]
        result += [next(aligned) for _ in lines]
    return result
