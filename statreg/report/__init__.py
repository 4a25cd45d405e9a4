"""Summaries and regression tables of ready-made strings, as text, HTML, LaTeX or Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from statreg.notation import typeset
from statreg.report import html, latex, markdown, text
from statreg.report.cells import format_number, format_p, printable
from statreg.report.table import Table, facts

__all__ = ["Report", "Table", "facts", "format_number", "format_p"]


@dataclass(frozen=True, repr=False)
class Report:
    """A title, tables and numbered notes. Prints as text, and shows as HTML in a notebook.

    Parameters
    ----------
    title : str
        Empty for none.
    tables : sequence of Table
        Shown one under another, at one width.
    notes : sequence of str
        Plain text, one paragraph each.

    Examples
    --------
    >>> print(Report("Fit", [Table(["term", "coef"], [["x", "1.50"]])]).as_markdown())
    ### Fit
    <BLANKLINE>
    | term | coef |
    | :--- | ---: |
    | x    | 1.50 |
    """

    title: str
    tables: Sequence[Table]
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", printable(self.title))
        object.__setattr__(self, "tables", tuple(t for t in self.tables if t.sides or t.wide))
        object.__setattr__(self, "notes", tuple(map(printable, self.notes)))

    def as_text(self) -> str:
        """Render as plain text, 80 columns wide unless a table has too many columns.

        statreg's own words are ASCII here, and symbols in the other formats.
        """
        return text.render(self.title, self.tables, self.notes)

    def as_html(self) -> str:
        """Render as an HTML fragment that takes its colours from the page."""
        return html.render(*self._typeset())

    def as_latex(self) -> str:
        r"""Render as a LaTeX fragment that needs only ``\usepackage{booktabs}``.

        A character that pdflatex has no glyph for is written as its code point: ``[U+65E5]``.
        A table too long or too wide for a page is set in several parts.
        """
        return latex.render(*self._typeset())

    def as_markdown(self) -> str:
        """Render as Markdown, with pipe tables."""
        return markdown.render(*self._typeset())

    def _typeset(self) -> tuple[str, list[Table], list[str]]:
        tables = [table.mapped(typeset) for table in self.tables]
        return typeset(self.title), tables, list(map(typeset, self.notes))

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()
