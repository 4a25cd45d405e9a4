"""A linear hypothesis, in any of its spellings, as the L and q of Lβ = q."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from formulaic.utils.constraints import LinearConstraints

from statreg.errors import InputError, listing
from statreg.inference.expressions import NotArithmeticError, evaluate, parse
from statreg.linalg import Array

_NOT_LINEAR = (
    "the hypothesis is not linear in the fit's coefficients. Write sums of them, each times a "
    "number, with = between the sides and commas between constraints: 'a = 2 * b, c = -1'."
)


def read_constraints(hypothesis: Any, names: list[str]) -> tuple[Array, Array]:
    """From text, a list of texts, a dict of text to value, a matrix, or a matrix and values."""
    if isinstance(hypothesis, Mapping):
        hypothesis = [f"{side} = {value}" for side, value in hypothesis.items()]
    if isinstance(hypothesis, list | tuple) and all(isinstance(part, str) for part in hypothesis):
        hypothesis = ", ".join(hypothesis)
    read = _from_text if isinstance(hypothesis, str) else _from_arrays
    matrix, values = read(hypothesis, names)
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
        for tree in parse(text, names) if text.strip() else []:
            if isinstance(tree, ast.Compare):
                sides = [_linear(side, width) for side in (tree.left, *tree.comparators)]
                rows += [left - right for left, right in pairwise(sides)]
            else:
                rows.append(_linear(tree, width))
    both = np.reshape(rows, (-1, width + 1))
    return both[:, :-1], -both[:, -1]


def _linear(tree: ast.expr, width: int) -> Array:
    """An expression's multiple of each coefficient, and then its constant."""
    try:
        at_zero = evaluate(tree, np.zeros(width))
    except NotArithmeticError:
        raise InputError(_NOT_LINEAR) from None
    if not at_zero.is_linear:
        raise InputError(f"{_NOT_LINEAR} For any other function of them, use sr.estimate.")
    return np.append(at_zero.gradient(width), at_zero.value)
