"""Arithmetic on the coefficients, written as text: read by their names, and differentiated."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from statreg.errors import InputError, listing
from statreg.linalg import Array

_TOO_LONG = "the expression is too long, or too deeply nested, to read."
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_SYMBOL = r"\*\*|==|[-+*/^(),=]"
_IN_PYTHON = {"=": "==", "^": "**"}
# What may not follow a name, since it would then be the start of a longer one.
_END = r"(?![\w.\[(:])"

# Each function, and its derivative.
_FUNCTIONS: dict[str, tuple[Callable[[float], float], Callable[[float], float]]] = {
    "exp": (np.exp, np.exp),
    "expm1": (np.expm1, np.exp),
    "log": (np.log, lambda x: 1 / x),
    "log2": (np.log2, lambda x: 1 / (x * np.log(2))),
    "log10": (np.log10, lambda x: 1 / (x * np.log(10))),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": (np.abs, np.sign),
    "logit": (special.logit, lambda x: 1 / (x * (1 - x))),
    "expit": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "pnorm": (special.ndtr, lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
    "qnorm": (special.ndtri, lambda x: np.exp(special.ndtri(x) ** 2 / 2) * np.sqrt(2 * np.pi)),
    "sin": (np.sin, np.cos),
    "cos": (np.cos, lambda x: -np.sin(x)),
    "tan": (np.tan, lambda x: np.cos(x) ** -2),
    "atan": (np.arctan, lambda x: 1 / (1 + x * x)),
    "tanh": (np.tanh, lambda x: np.cosh(x) ** -2),
}
# R's names for them.
_FUNCTIONS |= {"plogis": _FUNCTIONS["expit"], "qlogis": _FUNCTIONS["logit"]}


class NotArithmeticError(InputError):
    """Text that parses, but holds something other than arithmetic and the known functions."""


class Dual(NamedTuple):
    """A value with its derivatives, for automatic differentiation in forward mode.

    `slopes` has an entry for each coefficient that was read, by its place.
    """

    value: float
    slopes: dict[int, float]
    is_linear: bool = True

    def gradient(self, width: int) -> Array:
        gradient = np.zeros(width)
        gradient[[*self.slopes]] = [*self.slopes.values()]
        return gradient


def read_expressions(given: Any, names: Sequence[str]) -> dict[str, ast.expr]:
    """Syntax trees by their labels, from a text, a list of texts, or a dict of texts by label."""
    texts = [*given.values()] if isinstance(given, Mapping) else given
    texts = [texts] if isinstance(texts, str) else texts
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts)):
        raise InputError(
            "write a function of the coefficients as text, such as 'a / b'; and several as a list "
            "or a dict of texts."
        )
    found = {}
    for label, text in zip(given if isinstance(given, Mapping) else texts, texts, strict=True):
        trees = parse(text, names)
        if len(trees) != 1 or isinstance(trees[0], ast.Compare):
            raise InputError(
                f"{text!r} must be one expression, with no = and no comma. Give several in a list."
            )
        found[str(label)] = trees[0]
    return found


def evaluate(tree: ast.expr, params: Array) -> Dual:
    """An expression at these coefficients. Outside a function's domain, it is NaN."""
    try:
        with np.errstate(all="ignore"):
            return _evaluated(tree, params)
    except RecursionError:
        raise InputError(_TOO_LONG) from None


def _evaluated(node: ast.expr, params: Array) -> Dual:
    # A long sum is as deep as it is long, so the left operands are followed by a loop.
    operations = []
    while isinstance(node, ast.BinOp):
        operations.append(node)
        node = node.left
    match node:
        case ast.Name(name) if name.startswith("_"):
            result = Dual(params[int(name[1:])], {int(name[1:]): 1.0})
        case ast.Constant(value=float(number)):
            result = Dual(np.float64(number), {})
        case ast.UnaryOp(op=ast.UAdd() | ast.USub()):
            inner = _evaluated(node.operand, params)
            sign = -1.0 if isinstance(node.op, ast.USub) else 1.0
            result = _chained(sign * inner.value, True, (sign, inner))
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            inner, (function, slope) = _evaluated(argument, params), _FUNCTIONS[name]
            result = _chained(function(inner.value), not inner.slopes, (slope(inner.value), inner))
        case _:
            raise NotArithmeticError(
                "an expression may hold only coefficients, numbers, + - * / ^ and brackets, and "
                f"these functions of one argument: {', '.join(_FUNCTIONS)}."
            )
    for operation in reversed(operations):
        result = _combined(result, operation.op, _evaluated(operation.right, params))
    return result


def _combined(left: Dual, operator: ast.operator, right: Dual) -> Dual:
    a, b = left.value, right.value
    match operator:
        case ast.Add():
            return _chained(a + b, True, (1.0, left), (1.0, right))
        case ast.Sub():
            return _chained(a - b, True, (1.0, left), (-1.0, right))
        case ast.Mult():
            return _chained(a * b, not (left.slopes and right.slopes), (b, left), (a, right))
        case ast.Div():
            return _chained(a / b, not right.slopes, (1 / b, left), (-a / b / b, right))
        case ast.Pow():
            parts = (b * a ** (b - 1), left), (a**b * np.log(a), right)
            return _chained(a**b, not (left.slopes or right.slopes), *parts)
    raise NotArithmeticError("the only operators are + - * / and ^.")


def _chained(value: float, is_linear: bool, *parts: tuple[float, Dual]) -> Dual:
    """The chain rule, from each operand and the derivative by it."""
    (factor, first), *others = parts
    # A long sum adds to its first operand's slopes, and so takes linear time.
    slopes = first.slopes if factor == 1 else {at: factor * d for at, d in first.slopes.items()}
    for factor, operand in others:
        for at, slope in operand.slopes.items():
            slopes[at] = slopes.get(at, 0.0) + factor * slope
    return Dual(value, slopes, is_linear and all(operand.is_linear for _, operand in parts))


def parse(text: str, names: Sequence[str]) -> list[ast.expr]:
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
