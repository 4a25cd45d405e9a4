"""A linear hypothesis, in any of its spellings, as the L and q of Lβ = q."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from formulaic.utils.constraints import LinearConstraints

from statreg.errors import InputError, listing
from statreg.inference import expressions
from statreg.linalg import Array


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
        raise InputError(expressions.TOO_LONG) from None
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
        for tree in expressions.parse(text, names) if text.strip() else []:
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
            form[expressions.place(node)] = 1.0
        case ast.Constant(value=float(number)):
            form[-1] = number
        case ast.UnaryOp(op=ast.UAdd() | ast.USub()):
            form = _linear(node.operand, width) * (-1 if isinstance(node.op, ast.USub) else 1)
        case _:
            raise _not_linear()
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
    raise _not_linear()


def _not_linear() -> InputError:
    return InputError(
        "the hypothesis is not linear in the fit's coefficients. Write sums of them, each times a "
        "number, with = between the sides and commas between constraints: 'a = 2 * b, c = -1'."
    )
