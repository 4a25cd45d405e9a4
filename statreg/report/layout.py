"""Measuring, wrapping and aligning cells: what the four formats share.

tabulate and wcwidth are imported on use, to keep importing the package fast.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .table import Table

Row = Sequence[str]

PAGE = 80
GAP = 2
PANEL_GAP = 4
# Wider than any number, so that only words are ever wrapped.
NARROWEST_WRAP = 16
# The most that a table which has outgrown the page sets aside for names.
WIDEST_NAMES = 30


def printable(text: str) -> str:
    """Spell out, as Python does, the characters that would break or reorder a line."""
    if text.isprintable():
        return text
    joiners = "\u200c\u200d"  # Part of the spelling in Persian and Indic scripts.
    return "".join(
        char
        if char.isprintable() or char in joiners or unicodedata.category(char) == "Zs"
        else ascii(char)[1:-1]
        for char in text
    )


def width_of(text: str) -> int:
    """Count the columns that text fills in a terminal: two for 日, none for an accent."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)


def wrap(text: str, width: int) -> list[str]:
    """Break text into one or more lines, at spaces where it can."""
    if width_of(text) <= width:
        return [text]
    import wcwidth

    return wcwidth.wrap(text, width, break_on_hyphens=False) or [""]


def column_widths(table: Table) -> list[int]:
    """Measure the columns, narrowing those of long text if that keeps the table on the page."""
    names, *others = (
        max(map(width_of, column)) for column in zip(*table.heading, *table.rows, strict=True)
    )
    for limit in range(PAGE, NARROWEST_WRAP - 1, -1):
        widths = [min(width, limit) for width in others]
        room = PAGE - sum(widths) - GAP * len(widths)
        if room >= min(names, NARROWEST_WRAP):
            break
    return [min(names, room if room >= 0 else WIDEST_NAMES), *widths]


def total_width(widths: Sequence[int]) -> int:
    """Add up columns and the gaps between them."""
    return sum(widths) + GAP * (len(widths) - 1)


def fold(row: Row, widths: Sequence[int]) -> tuple[str, list[Row]]:
    """Fit a row to its columns: a name that needs a line of its own, if any, and the lines."""
    name, *cells = row
    lifted = name if width_of(name) > widths[0] else ""
    columns = [["" if lifted else name], *map(wrap, cells, widths[1:])]
    return lifted, list(zip_longest(*columns, fillvalue=""))


def align(rows: Sequence[Row], sides: Sequence[str], join: Callable[[Row], str]) -> list[str]:
    """Pad each column's cells to one width, and join each row's cells into a line."""
    from tabulate import TableFormat, tabulate

    if not rows:
        return []
    # Rules and escaping are left to the formats: tabulate's own escape too little.
    bare = TableFormat(None, None, None, None, None, lambda cells, *_: join(cells), 0, None)
    return tabulate(rows, tablefmt=bare, colalign=sides, disable_numparse=True).split("\n")
