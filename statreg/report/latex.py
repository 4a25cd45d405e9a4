"""Reports as LaTeX, with booktabs rules."""

import re
from collections.abc import Sequence

from statreg.report.cells import PAGE, Row, total_width
from statreg.report.latex_escape import escape
from statreg.report.table import Table

STARRED = re.compile(r"(-?\d[\d.e+-]*)(\*+)")


def render(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Write a report as tables of the line's width, which a page may break between."""
    # At this size an article's line holds 80 digits, so the text layout carries over.
    lines = [r"\begin{flushleft}\footnotesize\setlength{\tabcolsep}{3pt}"]
    if title:
        title = escape(title, breakable=True)
        lines.append(rf"{{\centering\normalsize\textbf{{{title}}}\par}}\nopagebreak\smallskip")
    parts = []
    for table in tables:
        if table.wide:
            parts.append((_wide(table), r"\midrule" if table.sides else r"\bottomrule"))
        if table.sides:
            parts.append((_panel(table) if table.paired else _grid(table), r"\bottomrule"))
    for position, ((begin, *body, end), rule) in enumerate(parts):
        top = r"\addlinespace[2pt]" if position else r"\toprule"
        lines += [begin, top, *body, rule, end + r"\par"]
    for number, note in enumerate(notes, 1):
        label = rf"\smallskip\hangindent=2em\makebox[2em][l]{{[{number}]}}"
        lines.append(rf"{label}{escape(note, breakable=True)}\par")
    return "\n".join([*lines, r"\end{flushleft}"])


def _stretched(columns: str, lines: list[str]) -> list[str]:
    begin = rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{columns}@{{}}}}"
    return [begin, *lines, r"\end{tabular*}"]


def _join(cells: Row) -> str:
    return " & ".join(cells) + r" \\"


def _paragraph(text: str, share: float) -> str:
    return rf"\parbox[t]{{{share}\linewidth}}{{\raggedright {escape(text, breakable=True)}\strut}}"


def _wide(table: Table) -> list[str]:
    rows = [(_paragraph(label, 0.17), _paragraph(value, 0.81)) for label, value in table.wide]
    return _stretched("ll", list(map(_join, rows)))


def _panel(table: Table) -> list[str]:
    # Boxes, not four columns: a long label may share a half with another row's long value.
    def half(label: str, value: str) -> str:
        return rf"\makebox[0.475\linewidth]{{{escape(label)}\hfill {escape(value)}}}"

    return _stretched("ll", [_join([half(*row[:2]), half(*row[2:])]) for row in table.rows])


def _estimate(cell: str, balanced: bool) -> str:
    """Raise a number's stars. As much space before it keeps it above its standard error."""
    starred = STARRED.fullmatch(cell)
    if starred is None:
        return escape(cell)
    stars = f"$^{{{starred[2]}}}$"
    return rf"\phantom{{{stars}}}" * balanced + escape(starred[1]) + stars


def _grid(table: Table) -> list[str]:
    width = total_width(table.widths)
    roomy = width + 3 * len(table.widths) <= PAGE

    def escaped(line: Row) -> Row:
        values = (_estimate(cell, roomy) if table.centred else escape(cell) for cell in line[1:])
        return [escape(line[0]), *values]

    body = []
    for is_ruled, name, lines in table.folded(escaped):
        body += [r"\midrule"] * is_ruled
        if name:  # Of no width, so that it runs over the other columns without moving them.
            body.append(rf"\makebox[0pt][l]{{{_paragraph(name, 1)}}} \\")
        body += map(_join, lines)
    columns = "".join(side[0] for side in table.sides)
    if width > PAGE:
        return [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", *body, r"\end{tabular}"]
    return _stretched(columns, body)
