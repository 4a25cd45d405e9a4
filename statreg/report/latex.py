"""Reports as LaTeX, with booktabs rules."""

import re
from collections.abc import Iterator, Sequence

from statreg.report.cells import PAGE, Row, total_width
from statreg.report.latex_text import escape, with_code_points
from statreg.report.table import Table

STARRED = re.compile(r"(-?\d[\d.e+-]*)(\*+)")
# A tabular cannot break, so one of more lines than an article's page holds is set in parts.
MOST_LINES = 50
# Points, brackets and stars are narrower than digits, so this many characters fit on a line.
MOST_CHARACTERS = 96


def render(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Write a report as tables of the line's width, which a page may break between."""
    # At this size an article's line holds 80 digits, so the text layout carries over.
    lines = [r"\begin{flushleft}\footnotesize\setlength{\tabcolsep}{3pt}"]
    if title:
        title = escape(with_code_points(title), breakable=True)
        lines.append(rf"{{\centering\normalsize\textbf{{{title}}}\par}}\nopagebreak\smallskip")
    parts = []
    for table in (table.mapped(with_code_points) for table in tables):
        if table.wide:
            parts.append((_wide(table), r"\midrule" if table.sides else r"\bottomrule"))
        if table.sides:
            grids = [_panel(table)] if table.paired else _grids(table)
            parts += [(grid, r"\bottomrule") for grid in grids]
    for position, ((begin, *body, end), rule) in enumerate(parts):
        top = r"\addlinespace[2pt]" if position else r"\toprule"
        lines += [begin, top, *body, rule, end + r"\par"]
    for number, note in enumerate(notes, 1):
        label = rf"\smallskip\hangindent=2em\makebox[2em][l]{{[{number}]}}"
        lines.append(rf"{label}{escape(with_code_points(note), breakable=True)}\par")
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
    space = rf"\phantom{{{stars}}}" if balanced else ""
    return space + escape(starred[1]) + stars


def _grids(table: Table) -> Iterator[list[str]]:
    """The fewest tabulars that each fit on a page."""
    parts = [table]
    for count in range(2, len(table.sides)):
        if all(total_width(part.widths) <= MOST_CHARACTERS for part in parts):
            break
        parts = table.in_parts(count)
    for part in parts:
        columns = "".join(side[0] for side in part.sides)
        for body in _pages(part):
            if total_width(part.widths) <= PAGE:
                yield _stretched(columns, body)
            else:
                yield [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", *body, r"\end{tabular}"]


def _pages(table: Table) -> list[list[str]]:
    """The table's lines, with the heading again at the top of each page."""
    roomy = total_width(table.widths) + 3 * len(table.widths) <= PAGE

    def escaped(line: Row) -> Row:
        values = (_estimate(cell, roomy) if table.centred else escape(cell) for cell in line[1:])
        return [escape(line[0]), *values]

    rows = []
    for is_ruled, name, lines in table.folded(_join, escaped):
        if name:  # Of no width, so that it runs over the other columns without moving them.
            lines = [rf"\makebox[0pt][l]{{{_paragraph(name, 1)}}} \\", *lines]
        rows.append([r"\midrule", *lines] if is_ruled else lines)
    heading = [line for lines in rows[: len(table.heading)] for line in lines]
    pages = [[*heading]]
    for row, lines in zip(table.rows, rows[len(table.heading) :], strict=True):
        # A row with no name is a standard error, which stays with its estimate.
        if row[0] and len(pages[-1]) >= MOST_LINES:
            pages.append([*heading] if lines[0] == r"\midrule" else [*heading, r"\midrule"])
        pages[-1] += lines
    return pages
