"""Arithmetic on the coefficients' names, read into Python syntax trees that are never evaluated."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from statreg.errors import InputError, listing

TOO_LONG = "the expression is too long, or too deeply nested, to read."
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_SYMBOL = r"\*\*|==|[-+*/^(),=]"
_IN_PYTHON = {"=": "==", "^": "**"}
# What may not follow a name, since it would then be the start of a longer one.
_END = r"(?![\w.\[(:])"


def parse(text: str, names: Sequence[str]) -> list[ast.expr]:
    """A tree for each of the text's parts between commas.

    A coefficient is an `ast.Name`, whose column `place` gives. Numbers are floats, `^` is a
    power, `=` is an `ast.Compare`, and `f(...)` is an `ast.Call`, for the caller to judge.
    """
    source = " ".join(_tokens(text, names))
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError:
        raise InputError(
            f"cannot read {text!r}: an operator, a bracket or one side is missing or misplaced."
        ) from None
    except (RecursionError, MemoryError):
        raise InputError(TOO_LONG) from None
    return tree.elts if isinstance(tree, ast.Tuple) else [tree]


def place(coefficient: ast.Name) -> int:
    return int(coefficient.id.removeprefix("_"))


def _tokens(text: str, names: Sequence[str]) -> list[str]:
    """Python's tokens for the text, with `_3` for the coefficient of column 3."""
    written = _plain(text)
    places = {name.strip(): at for at, name in enumerate(names) if _plain(name) in written}
    known = "|".join(map(_pattern, sorted(places, key=len, reverse=True))) or "(?!)"
    places = {_plain(name): at for name, at in places.items()} | places
    token = re.compile(
        rf"\s*(?:`\s*(?P<quoted>{known})\s*`|(?P<bare>{known}){_END}|(?P<number>{_NUMBER}){_END}"
        rf"|(?P<function>[A-Za-z]\w*)(?=\s*\()|(?P<symbol>{_SYMBOL}))"
    )
    tokens, position, end = [], 0, len(text.rstrip())
    while position < end:
        if not (match := token.match(text, position)):
            word = text[position:].split()[0]
            raise InputError(f"cannot read {word!r}: the coefficients are {listing(names, 12)}.")
        kind, position = str(match.lastgroup), match.end()
        found = match[kind]
        if kind == "bare":
            _refuse_ambiguous(found, places)
        if kind in ("bare", "quoted"):
            tokens.append(f"_{places.get(found, places[_plain(found)])}")
        elif kind == "number":
            # Python refuses 007, and would keep whole numbers exact however long.
            tokens.append(f"{found}." if found.isdigit() else found)
        else:
            tokens.append(_IN_PYTHON.get(found, found))
    return tokens


def _refuse_ambiguous(name: str, places: dict[str, int]) -> None:
    """A column may be named `2020`, or `a-b` beside `a` and `b`."""
    parts = [part for part in re.split(_SYMBOL, _plain(name)) if part]
    is_arithmetic = parts != [_plain(name)] and all(
        part in places or re.fullmatch(_NUMBER, part) for part in parts
    )
    if is_arithmetic or re.fullmatch(_NUMBER, name):
        raise InputError(
            f"{name!r} is both a coefficient and arithmetic. Write `{name}` for the coefficient; "
            "otherwise put each name in backticks, and end a number with .0."
        )


def _plain(text: str) -> str:
    # `I(x^2)` must find the column that is printed as `I(x ^ 2)`.
    return re.sub(r"\s", "", text).replace('"', "'")


def _pattern(name: str) -> str:
    tokens = re.findall(r"\w+|\S", name)
    return r"\s*".join("['\"]" if token in "'\"" else re.escape(token) for token in tokens)
