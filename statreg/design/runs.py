"""Runs of consecutive columns: their parts, their names, and their values in any rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from formulaic.transforms.contrasts import Contrasts
from scipy import sparse as sp

from statreg import limits
from statreg.bases import Basis
from statreg.bases.radial import Radial
from statreg.bases.smooth import Smooth
from statreg.design import coding
from statreg.design.coding import Coding
from statreg.design.variables import Variable
from statreg.errors import InputError
from statreg.formula.factors import Indicators
from statreg.formula.nodes import Categories, Expansion
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix, as_array, row_products

# A factor's columns are stored sparse when it has more than these columns and cells.
_DENSE_WIDTH, _DENSE_CELLS = 8, 100_000
# A factor with this many columns is eliminated before the others are factorised.
_LEAST_ELIMINATED = 100


@dataclass(slots=True)
class Part:
    """A variable as it enters one run of columns."""

    variable: int
    names: list[str]
    coding: Coding | None = None
    reduced: bool = False


@dataclass(frozen=True, eq=False)
class Mixing:
    """The combinations of a smooth's own columns that a fit uses, with what is in their brackets.

    There is a block for each column that the smooth is crossed with.
    """

    blocks: list[Array]
    fields: list[list[str]]

    @cached_property
    def matrix(self) -> Any:
        return self.blocks[0] if len(self.blocks) == 1 else sp.block_diag(self.blocks, "csr")


@dataclass(slots=True)
class ColumnBlock:
    """Consecutive columns: every product of its parts' columns, with the first part's fastest.

    `sparse` is how those products are made. A `mixing` then turns them into a few dense columns.
    """

    parts: list[Part]
    columns: slice
    sparse: bool
    mixing: Mixing | None = None


@dataclass(slots=True)
class Term:
    """A term of the formula. `variables` are places in `Design.variables`."""

    name: str
    variables: tuple[int, ...]
    columns: slice
    # The basis that makes this term need a prior, as `rbf` and `words` do.
    basis: Basis | None = None

    @property
    def is_curve(self) -> bool:
        """Whether it is an `rbf`, with or without settings."""
        return isinstance(self.basis, Smooth | Radial)


def contrasts_of(variable: Variable) -> Contrasts:
    node = variable.node
    return coding.as_contrasts(node.contrasts if isinstance(node, Categories) else None)


def part_of(variable: Variable, place: int, reduced: bool) -> Part:
    if isinstance(variable.node, Indicators):
        label, levels = variable.label, variable.levels or []
        kept = coding.kept_levels(label, variable.node, levels, reduced)
        coded, names = coding.indicators(label, levels, kept)
        return Part(place, names, coded, reduced)
    if variable.levels is not None:
        contrasts = contrasts_of(variable)
        coded, names = coding.code(variable.label, contrasts, variable.levels, reduced)
        return Part(place, names, coded, reduced)
    if variable.fields is None:
        return Part(place, [variable.label])
    names = [f"{variable.label}[{field}]" for field in variable.fields[reduced:]]
    return Part(place, names, reduced=reduced)


def names_of(run: ColumnBlock, variables: list[Variable]) -> list[str]:
    if run.mixing is None:
        return _names(run.parts)
    smooth, *others = run.parts
    label = variables[smooth.variable].label
    cells = [f":{name}" for name in _names(others)] if others else [""]
    pairs = zip(cells, run.mixing.fields, strict=True)
    return [f"{label}[{field}]{cell}" for cell, fields in pairs for field in fields]


def run_of(
    term: str,
    parts: list[Part],
    variables: list[Variable],
    start: int,
    mixing: Mixing | None,
    rows: int,
) -> ColumnBlock:
    """The products of some parts, from column `start` on. Many `rows` make a factor sparse."""
    width, cells, bumps, sparse = 1, 1, 1, False
    for part in parts:
        basis = variables[part.variable].basis
        width *= len(part.names)
        cells *= len(part.names) if part.coding else 1
        bumps *= len(part.names) if isinstance(basis, Radial) else 1
        sparse |= bool(basis and basis.sparse)
    if bumps > limits.DENSE_COLUMNS:
        raise InputError(
            f"the term {term} crosses its centres to {bumps:,} columns, which is past the "
            f"limit of {limits.DENSE_COLUMNS:,}. Put the columns in one rbf(), or use fewer."
        )
    stop = start + (sum(map(len, mixing.fields)) if mixing else width)
    if stop > limits.COLUMNS:
        raise InputError(
            f"the term {term} has {width:,} columns, which takes the model past the "
            f"limit of {limits.COLUMNS:,}. Cross fewer levels."
        )
    is_large = cells > _DENSE_WIDTH and width * rows > _DENSE_CELLS
    return ColumnBlock(parts, slice(start, stop), sparse or is_large, mixing)


def largest_factor(runs: list[ColumnBlock]) -> Array | None:
    """The mask of the widest run of dummies, if it is worth eliminating."""

    def one_entry_a_row(part: Part) -> bool:
        return part.coding.is_indicator if part.coding else len(part.names) == 1

    width = runs[-1].columns.stop
    runs = [run for run in runs if run.sparse and all(map(one_entry_a_row, run.parts))]
    columns = max((run.columns for run in runs), key=lambda c: c.stop - c.start, default=None)
    if columns is None or columns.stop - columns.start < _LEAST_ELIMINATED:
        return None
    mask = np.zeros(width, bool)
    mask[columns] = True
    return mask


def matrix_of(
    runs: list[ColumnBlock],
    variables: list[Variable],
    is_sparse: Array,
    shift: Array,
    values: Sequence[Any],
    rows: Any,
    count: int,
) -> Matrix:
    """The model matrix of `count` rows, from each variable's inputs or codes."""
    dense = np.empty((len(shift) - np.count_nonzero(is_sparse), count))
    made: dict[int, Any] = {}
    sparse, at = [], 0
    for run in runs:
        columns = [
            _columns(variables[part.variable], part, run, values, rows, made) for part in run.parts
        ]
        if not run.sparse:
            product = reduce(_dense_products, columns) if columns else 1.0
            product = run.mixing.matrix.T @ product if run.mixing else product
        elif run.mixing:
            product = reduce(row_products, map(_as_sparse, columns))
            product = as_array(product @ run.mixing.matrix).T
        else:
            sparse.append(reduce(row_products, map(_as_sparse, columns)))
            continue
        stop = at + run.columns.stop - run.columns.start
        np.subtract(product, shift[run.columns, None], out=dense[at:stop])
        at = stop
    if not sparse:
        return Matrix(dense)
    joined = sparse[0] if len(sparse) == 1 else sp.hstack(sparse, format="csr")
    return Matrix(dense, joined, is_sparse)


def _columns(
    variable: Variable, part: Part, run: ColumnBlock, values: Any, rows: Any, made: dict[int, Any]
) -> Any:
    """A part's columns: k×m if dense, and m×k if sparse."""
    inputs = values[part.variable]
    if part.coding is not None:
        codes = inputs[0][rows]
        return part.coding.matrix[codes] if run.sparse else part.coding.table.take(codes, 1)
    if part.variable not in made:
        node = variable.node
        columns = node.apply(inputs, rows) if isinstance(node, Expansion) else inputs[0][rows]
        if isinstance(columns, np.ndarray):
            columns = columns.T if columns.ndim > 1 else columns[None]
        made[part.variable] = columns
    return made[part.variable][1:] if part.reduced else made[part.variable]


def _names(parts: list[Part]) -> list[str]:
    names = parts[0].names if parts else ["Intercept"]
    for part in parts[1:]:
        names = [f"{fast}:{slow}" for slow in part.names for fast in names]
    return names


def _dense_products(fast: Array, slow: Array) -> Array:
    return (slow[:, None] * fast[None]).reshape(len(slow) * len(fast), fast.shape[1])


def _as_sparse(columns: Any) -> Any:
    return sp.csr_array(columns.T if isinstance(columns, np.ndarray) else columns)
