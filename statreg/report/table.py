"""The records that every summary and regression table is made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from . import html, latex, markdown, text
from .layout import GAP, PAGE, PANEL_GAP, printable, width_of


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
        for name in ("rows", "subheaders", "wide"):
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
        object.__setattr__(self, "notes", _printable_row(self.notes))

    def as_text(self) -> str:
        """Render as plain text, 80 columns wide unless a table has too many columns."""
        return text.render(self)

    def as_html(self) -> str:
        """Render as an HTML fragment that takes its colours from the page."""
        return html.render(self)

    def as_latex(self) -> str:
        r"""Render as a LaTeX fragment that needs only ``\usepackage{booktabs}``.

        A character that pdflatex has no glyph for is written as its code point: ``[U+65E5]``.
        """
        return latex.render(self)

    def as_markdown(self) -> str:
        """Render as Markdown, with pipe tables."""
        return markdown.render(self)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _printable_row(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(printable, cells))


def _labelled(label: str, value: str) -> tuple[str, str]:
    return printable(label.removesuffix(":") + ":" if label else ""), printable(value)
