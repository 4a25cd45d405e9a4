"""Reports as HTML, styled inline and in the colours of the page around them."""

from collections.abc import Sequence
from html import escape

from statreg.report.cells import NARROWEST_WRAP, WIDEST_NAMES, Row
from statreg.report.table import Table

# MathJax 2 and 3 skip these classes; otherwise the text between two dollar signs becomes maths.
NOT_MATHS = "tex2jax_ignore mathjax_ignore"
HEAVY_RULE = "2px solid currentColor"
LIGHT_RULE = "1px solid rgba(128,128,128,.6)"
# Notebooks stripe rows and fix the widths of columns unless told otherwise.
TABLE = "width:100%;margin:0;border:0;border-collapse:collapse;table-layout:auto;font:inherit"
PLAIN = "color:inherit;background:none"
# Fixed shares, so that one panel lines up with the next.
PANEL_COLUMNS = ["width:28%", "width:20%", "width:32%;padding-left:2em", "width:20%"]


def render(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Write a report as one block, as wide as its widest table."""
    parts = []
    if title:
        style = "padding:.4em;text-align:center;font-weight:bold"
        parts.append(f'<div style="{style}">{escape(title)}</div>')
    parts.append(f'<div style="border-top:{HEAVY_RULE}">')
    for table in tables:
        if table.wide:
            parts.append(_wide(table))
        if table.sides:
            parts.append(_grid(table))
    parts.append("</div>")
    if notes:
        items = "".join(f"<li>{escape(note)}</li>" for note in notes)
        style = "margin:.5em 0;padding-left:2.2em;font-size:.9em;text-align:left"
        parts.append(f'<ol style="{style}">{items}</ol>')
    style = (
        "width:fit-content;max-width:min(100%,60em);overflow-x:auto;overflow-wrap:break-word;"
        "font-variant-numeric:tabular-nums"
    )
    return "\n".join([f'<div class="{NOT_MATHS}" style="{style}">', *parts, "</div>"])


def _wide(table: Table) -> str:
    rows = [
        _row(_cell("td", label, "left", "width:1%;white-space:pre") + _cell("td", value, "left"))
        for label, value in table.wide
    ]
    return _table(rows, LIGHT_RULE if table.sides else HEAVY_RULE)


def _grid(table: Table) -> str:
    sides = table.sides
    extras = PANEL_COLUMNS if table.paired else [""] * len(sides)

    def cells(tag: str, row: Row) -> str:
        return "".join(_cell(tag, *column) for column in zip(row, sides, extras, strict=True))

    head = [_row(cells("th", row)) for row in table.heading]
    body = [_row(cells("td", row), table.is_ruled(at)) for at, row in enumerate(table.rows)]
    lines = ["<thead>", *head, "</thead>"] if head else []
    return _table([*lines, "<tbody>", *body, "</tbody>"], HEAVY_RULE)


def _table(lines: list[str], rule: str) -> str:
    return "\n".join([f'<table style="{TABLE};{PLAIN};border-bottom:{rule}">', *lines, "</table>"])


def _row(cells: str, ruled: bool = False) -> str:
    rule = f";border-top:{LIGHT_RULE}" if ruled else ""
    return f'<tr style="{PLAIN}{rule}">{cells}</tr>'


def _cell(tag: str, text: str, side: str, extra: str = "") -> str:
    # A browser would otherwise break a number at the minus sign of its exponent.
    wrapping = "white-space:pre" if len(text) <= NARROWEST_WRAP else "white-space:pre-wrap"
    if len(text) > WIDEST_NAMES:  # A long name must not push the numbers out of sight.
        wrapping += ";overflow-wrap:anywhere;min-width:12em"
    style = f"padding:.15em .6em;border:0;vertical-align:top;text-align:{side};{wrapping};{extra}"
    return f'<{tag} style="{style}">{escape(text)}</{tag}>'
