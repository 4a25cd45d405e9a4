"""A formula as text: its quotes and backticks, and its two sides."""

from __future__ import annotations

import re
from collections.abc import Iterable
from keyword import iskeyword

from statreg import limits
from statreg.errors import InputError

STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_QUOTED = re.compile(rf"`[^`]*`|{STRING}")
# How much of a long formula an error shows, on each side of the fault.
_SHOWN_BEFORE, _SHOWN_AFTER = 60, 40


def masked(text: str) -> str:
    """The text with `_` for all that is in quotes or backticks, so that the rest is syntax."""
    return _QUOTED.sub(lambda match: "_" * len(match[0]), text)


def sides(text: str) -> tuple[str, str]:
    """What stands before and after the first `~`. With none, it is all the right side."""
    tilde = masked(text).find("~")
    return text[: max(tilde, 0)], text[tilde + 1 :]


def backticked(name: str) -> str:
    return f"`{name}`"


def quote(name: str) -> str:
    """A column's name as it is written in a formula: in backticks, if it needs them."""
    return name if name.isidentifier() and not iskeyword(name) else backticked(name)


def error_at(text: str, position: int, message: str) -> InputError:
    """An error that shows the formula, with a caret under the fault."""
    start = max(0, position - _SHOWN_BEFORE)
    line = re.sub(r"\s", " ", text[start : position + _SHOWN_AFTER])
    return InputError(f"{message}\n    {line}\n    {' ' * (position - start)}^")


def backticks_hint(text: str, columns: Iterable[str]) -> str:
    """Advice for a failed formula, if it has a column such as `pre-test` without its backticks."""
    bare = _QUOTED.sub("", text)
    for name in sorted(columns, key=len, reverse=True):
        pieces = re.findall(r"[\w.]+|\S", name)
        if len(pieces) < 2 or not all(piece in bare for piece in pieces):
            continue
        # A label is spaced as Python would write it.
        if re.search(r"\s*".join(map(_as_whole_word, pieces)), bare):
            return f"to use the column {name!r}, put it in backticks: `{name}`. Without them, "
    return ""


def _as_whole_word(piece: str) -> str:
    escaped = re.escape(piece)
    return rf"(?<![\w.]){escaped}(?![\w.])" if re.match(r"[\w.]", piece) else escaped


def check_length(text: str) -> None:
    if len(text) > limits.FORMULA_LENGTH:
        raise InputError(
            f"the formula has {len(text):,} characters, and the limit is "
            f"{limits.FORMULA_LENGTH:,}. Use '.' for all the other columns."
        )
