"""A linear hypothesis, in any of its spellings, as the L and q of Lβ = q."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from formulaic.utils.constraints import LinearConstraints

from statreg.errors import InputError, listing
from statreg.linalg import Array

_TOO_LONG = "the expression is too long, or too deeply nested, to read."
_NOT_LINEAR = (
    "the hypothesis is not linear in the fit's coefficients. Write sums of them, each times a "
    "number, with = between the sides and commas between constraints: 'a = 2 * b, c = -1'."
)
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_SYMBOL = r"\*\*|==|[-+*/^(),=]"
_IN_PYTHON = {"=": "==", "^": "**"}
# What may not follow a name, since it would then be the start of a longer one.
_END = r"(?![\w.\[(:])"


def read_constraints(hypothesis: Any, names: list[str]) -> tuple[Array, Array]:
    """From text, a list of texts, a dict of text to value, a matrix, or a matrix and values."""
    if isinstance(hypothesis, Mapping):
        hypothesis = [f"{side} = {value}" for side, value in hypothesis.items()]
    if isinstance(hypothesis, list | tuple) and all(isinstance(part, str) for part in hypothesis):
        hypothesis = ", ".join(hypothesis)
    read = _from_text if isinstance(hypothesis, str) else _from_arrays
    try:
        matrix, values = read(hypothesis, names)
    except RecursionError:
        raise InputError(_TOO_LONG) from None
    if not len(matrix):
        raise InputError("the hypothesis has no constraints.")
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise InputError("the hypothesis holds a number that is not finite.")
    return matrix, values


def _from_arrays(hypothesis: Any, names: list[str]) -> tuple[Array, Array]:
    try:
        found = LinearConstraints.from_spec(hypothesis, names)
        return found.constraint_matrix.astype(float), found.constraint_values.astype(float)
    except Exception as error:
        raise InputError(
            f"cannot read the hypothesis {hypothesis!r}. Write linear constraints such as "
            f"'a = b, c = 0', or a matrix with a column for each of {listing(names, 12)}."
        ) from error


def _from_text(text: str, names: list[str]) -> tuple[Array, Array]:
    width, rows = len(names), []
    with np.errstate(all="ignore"):
        for tree in _parse(text, names) if text.strip() else []:
            if isinstance(tree, ast.Compare):
                sides = [_linear(side, width) for side in (tree.left, *tree.comparators)]
                rows += [left - right for left, right in pairwise(sides)]
            else:
                rows.append(_linear(tree, width))
    both = np.reshape(rows, (-1, width + 1))
    return both[:, :-1], -both[:, -1]


def _linear(node: ast.expr, width: int) -> Array:
    """An expression's multiple of each coefficient, and then its constant."""
    # A long sum is as deep as it is long, so the left operands are followed by a loop.
    operations = []
    while isinstance(node, ast.BinOp):
        operations.append(node)
        node = node.left
    form = np.zeros(width + 1)
    match node:
        case ast.Name():
            form[int(node.id.removeprefix("_"))] = 1.0
        case ast.Constant(value=float(number)):
            form[-1] = number
        case ast.UnaryOp(op=ast.UAdd() | ast.USub()):
            form = _linear(node.operand, width) * (-1 if isinstance(node.op, ast.USub) else 1)
        case _:
            raise InputError(_NOT_LINEAR)
    for operation in reversed(operations):
        form = _combined(form, operation.op, _linear(operation.right, width))
    return form


def _combined(left: Array, operator: ast.operator, right: Array) -> Array:
    left_is_number, right_is_number = not left[:-1].any(), not right[:-1].any()
    match operator:
        case ast.Add():
            return left + right
        case ast.Sub():
            return left - right
        case ast.Mult() if left_is_number or right_is_number:
            return left[-1] * right if left_is_number else left * right[-1]
        case ast.Div() if right_is_number:
            return left / right[-1]
        case ast.Pow() if left_is_number and right_is_number:
            return np.append(left[:-1], left[-1] ** right[-1])
    raise InputError(_NOT_LINEAR)


def _parse(text: str, names: Sequence[str]) -> list[ast.expr]:
    """A Python syntax tree, never evaluated, for each of the text's parts between commas."""
    source = " ".join(_tokens(text, names))
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError:
        raise InputError(
            f"cannot read {text!r}: an operator, a bracket or one side is missing or misplaced."
        ) from None
    except (RecursionError, MemoryError):
        raise InputError(_TOO_LONG) from None
    return tree.elts if isinstance(tree, ast.Tuple) else [tree]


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
