"""Reports as plain text, with the look of a statsmodels summary."""

from collections.abc import Sequence

from wcwidth import ljust, rjust

from statreg.report.cells import GAP, PAGE, PANEL_GAP, Row, total_width, width_of, wrap
from statreg.report.table import Table

_NARROW_PAGE = 60


def render(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Write a report with all its tables stretched to one width."""
    widths = [total_width(table.widths) for table in tables if table.sides and not table.paired]
    # A few centred columns, stretched across the page, would lie far from their names.
    narrow = tables and all(table.centred for table in tables)
    page = max([_NARROW_PAGE if narrow else PAGE, *widths])
    lines = [" " * ((page - width_of(line)) // 2) + line for line in wrap(title, page) if line]
    lines.append("=" * page)
    for table in tables:
        indent = max((width_of(label) + GAP for label, _ in table.wide), default=0)
        for label, value in table.wide:
            lines += _hanging(label, value, min(indent, page // 3), page)
        if table.wide and table.sides:
            lines.append("-" * page)
        lines += [_panel(row, page) for row in table.rows] if table.paired else _grid(table, page)
        lines.append("=" * page)
    if notes:
        lines.append("Notes:")
    for number, note in enumerate(notes, 1):
        lines += _hanging(f"[{number}]", note, len(f"[{len(notes)}] "), page)
    return "\n".join(line.rstrip() for line in lines)


def _hanging(label: str, text: str, indent: int, page: int) -> list[str]:
    lines = [" " * indent + line for line in wrap(text, page - indent)]
    if width_of(label) >= indent:
        return wrap(label, page) + lines
    return [ljust(label, indent) + lines[0][indent:], *lines[1:]]


def _panel(row: Row, page: int) -> str:
    left = (page - PANEL_GAP) // 2
    halves = ((row[0], row[1], left), (row[2], row[3], page - PANEL_GAP - left))
    pairs = (label + rjust(value, width - width_of(label)) for label, value, width in halves)
    return (" " * PANEL_GAP).join(pairs)


def _grid(table: Table, page: int) -> list[str]:
    def spread(cells: Row) -> str:
        spare, gaps = page - sum(map(width_of, cells)), len(cells) - 1
        return cells[0] + "".join(
            " " * ((spare + gap) // gaps) + cell for gap, cell in enumerate(cells[1:])
        )

    result = []
    for is_ruled, name, lines in table.folded(spread):
        if is_ruled:
            result.append("-" * page)
        if name:
            first, *rest = wrap(name, page - GAP) if width_of(name) > page else [name]
            # Indented, so that the rest of a name is not read as another name.
            result += [first, *(" " * GAP + line for line in rest)]
        result += lines
    return result
