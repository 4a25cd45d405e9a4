"""Measuring, wrapping and aligning cells: what the four formats share."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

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
    visible = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def wrap(text: str, width: int) -> list[str]:
    """Break text into one or more lines, at spaces where it can."""
    if width_of(text) <= width:
        return [text]
    lines = [""]
    for word in re.findall(" *[^ ]+", text):
        for piece in [word] if width_of(word.lstrip(" ")) <= width else word:
            if lines[-1] and width_of(lines[-1] + piece) > width:
                lines.append("")
            lines[-1] = (lines[-1] + piece).lstrip(" ")
    return [line.rstrip(" ") for line in lines]


def total_width(widths: Sequence[int]) -> int:
    """Add up columns and the gaps between them."""
    return sum(widths) + GAP * (len(widths) - 1)


def align(rows: Sequence[Row], sides: Sequence[str]) -> list[Row]:
    """Pad each column's cells to one width."""
    from tabulate import TableFormat, tabulate  # On use, to keep importing the package fast.

    if not rows:
        return []
    # tabulate knows the width of 日 only if wcwidth happens to be installed, so it gets stand-ins.
    stand_ins = [["x" * width_of(cell) for cell in row] for row in rows]
    # Rules and escaping are left to the formats: tabulate's own escape too little.
    bare = TableFormat(None, None, None, None, None, lambda cells, *_: "|".join(cells), 0, None)
    lines = tabulate(stand_ins, tablefmt=bare, colalign=sides, disable_numparse=True).split("\n")
    return [
        [box.replace(box.strip(), cell, 1) for box, cell in zip(line.split("|"), row, strict=True)]
        for line, row in zip(lines, rows, strict=True)
    ]
