"""What the four formats share: numbers and words as cells, and cells set in columns."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from numbers import Integral

import wcwidth
from tabulate import TableFormat, tabulate

Row = Sequence[str]

PAGE = 80
GAP = 2
PANEL_GAP = 4
# Wider than any number, so that only words are ever wrapped.
NARROWEST_WRAP = 16
# The most that a table which has outgrown the page sets aside for names.
WIDEST_NAMES = 30
# Below this, a number written in full is no longer than it is with an exponent.
LARGEST_IN_FULL = 1e9
SMALLEST_P = 1e-300


def format_number(value: float, digits: int = 5) -> str:
    """Write a number to a count of significant digits.

    Parameters
    ----------
    value : float
        Whole numbers get no decimals; very large and very small ones get an exponent.
    digits : int
        Significant digits. The whole part of a number below 1e9 is never rounded to fewer.

    Examples
    --------
    >>> [format_number(x) for x in (3.14159265, 0.5, 3e-5, 342, -1234567.8, float("nan"))]
    ['3.1416', '0.50000', '3.0000e-05', '342', '-1234568', 'nan']
    """
    if isinstance(value, Integral):
        return str(int(value))
    value = float(value)
    if abs(value) < LARGEST_IN_FULL and (value.is_integer() or round(abs(value)) >= 10**digits):
        return str(round(value))
    # "#" keeps trailing zeros, which are significant, but also a point with nothing after it.
    return f"{value:#.{digits}g}".replace(".e", "e").removesuffix(".")


def format_p(value: float) -> str:
    """Write a p-value: four decimals, or two significant digits below 0.001.

    Examples
    --------
    >>> [format_p(p) for p in (0.04321, 3.2e-12, 0.0)]
    ['0.0432', '3.2e-12', '<1e-300']
    """
    if value < SMALLEST_P:  # A zero is an underflow, not a certainty.
        return f"<{SMALLEST_P:g}"
    return f"{value:.1e}" if value < 0.001 else f"{value:.4f}"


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
    # wcwidth takes whatever follows a joiner for part of an emoji, which a letter is not.
    return wcwidth.wcswidth(re.sub(r"\u200d(?=\w)", "", text))


def wrap(text: str, width: int) -> list[str]:
    """Break text into one or more lines, at spaces where it can."""
    if width_of(text) <= width:
        return [text]
    return wcwidth.wrap(text, width, line_break="ascii", break_on_hyphens=False) or [""]


def total_width(widths: Sequence[int]) -> int:
    """Add up columns and the gaps between them."""
    return sum(widths) + GAP * (len(widths) - 1)


def lay_out(rows: Sequence[Row], sides: Sequence[str], join: Callable[[Row], str]) -> list[str]:
    """Pad each column's cells to one width, and `join` each row into a line."""
    # Not one of tabulate's own formats, which escape too little to keep a user's text literal.
    style = TableFormat(None, None, None, None, None, lambda cells, *_: join(cells), 0, None)
    table = tabulate(
        rows, (), style, colalign=sides, disable_numparse=True, preserve_whitespace=True
    )
    return table.split("\n")
