"""Reports as Markdown, with pipe tables."""

import re
from collections.abc import Sequence

from statreg.report.cells import lay_out, width_of
from statreg.report.table import Table

# An underscore inside a word is never emphasis, and most names read better without the backslash.
MARKUP = re.compile(r"[\\`*\[<>|$&~^#@{]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    """Make text stand for itself."""
    return MARKUP.sub(r"\\\g<0>", text)


def render(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Write a report as a heading, lists, tables and paragraphs."""
    blocks = [f"### {escape(title)}"] if title else []
    for table in tables:
        if table.wide:
            blocks.append("\n".join(_item(label, value) for label, value in table.wide))
        if table.sides:
            blocks.append(_grid(table))
    # Not a list, in which a note that starts with "-" or "1." would open another.
    blocks += [rf"\[{number}] {escape(note)}" for number, note in enumerate(notes, 1)]
    return "\n\n".join(blocks)


def _item(label: str, value: str) -> str:
    return f"- **{escape(label.strip()) or '&nbsp;'}** {escape(value)}"


def _grid(table: Table) -> str:
    # A pipe table has exactly one header line, and no other rules.
    heading = table.heading or [[""] * len(table.sides)]
    header, *body = ([escape(cell) for cell in row] for row in (*heading, *table.rows))
    dashes = ["-" * max(2, max(map(width_of, c)) - 1) for c in zip(header, *body, strict=True)]
    rule = [
        {"left": f":{line}", "center": f":{line[1:]}:", "right": f"{line}:"}[side]
        for line, side in zip(dashes, table.sides, strict=True)
    ]
    lines = lay_out([header, rule, *body], table.sides, lambda row: f"| {' | '.join(row)} |")
    return "\n".join(lines)
