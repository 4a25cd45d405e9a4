"""Runs of consecutive columns: their parts, their names, and their values in any rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np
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
from statreg.formula.nodes import Expansion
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

    @property
    def has_one_entry(self) -> bool:
        """Whether no row has more than one entry, as with dummies, and a number times dummies."""
        return all(p.coding.is_indicator if p.coding else len(p.names) == 1 for p in self.parts)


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


def part_of(variable: Variable, place: int, reduced: bool) -> Part:
    label, levels = variable.label, variable.levels
    if levels is None and variable.fields is None:
        return Part(place, [label])
    if levels is None:
        names = [f"{label}[{field}]" for field in (variable.fields or [])[reduced:]]
        return Part(place, names, reduced=reduced)
    if isinstance(variable.node, Indicators):
        kept = coding.kept_levels(label, variable.node, levels, reduced)
        coded, names = coding.indicators(label, levels, kept)
    else:
        coded, names = coding.code(label, variable.contrasts, levels, reduced)
    return Part(place, names, coded, reduced)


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
        width *= len(part.names)
        if part.coding:
            cells *= len(part.names)
        elif basis := variables[part.variable].basis:
            bumps *= len(part.names) if isinstance(basis, Radial) else 1
            sparse |= basis.sparse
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


def largest_factor(sparse: list[ColumnBlock], width: int) -> Array | None:
    """The mask of the widest run of dummies among the `sparse`, if it is worth eliminating."""
    wide = [
        run.columns
        for run in sparse
        if run.columns.stop - run.columns.start >= _LEAST_ELIMINATED and run.has_one_entry
    ]
    if not wide:
        return None
    columns = max(wide, key=lambda c: c.stop - c.start)
    mask = np.zeros(width, bool)
    mask[columns] = True
    return mask


class RunValues:
    """The values of runs in `count` rows, from each variable's inputs or codes."""

    def __init__(
        self, variables: list[Variable], inputs: Sequence[Any], rows: Any, count: int
    ) -> None:
        self.variables, self.inputs, self.rows, self.count = variables, inputs, rows, count
        # A basis may be in several runs, and is applied once.
        self._applied: dict[int, Any] = {}

    def matrix(self, runs: list[ColumnBlock], is_sparse: Array, shift: Array | None) -> Matrix:
        dense = np.empty((len(is_sparse) - np.count_nonzero(is_sparse), self.count))
        sparse, at = [], 0
        for run in runs:
            if run.sparse and not run.mixing:
                sparse.append(run)
                continue
            stop = at + run.columns.stop - run.columns.start
            if shift is None:
                dense[at:stop] = self._dense(run)
            else:
                np.subtract(self._dense(run), shift[run.columns, None], out=dense[at:stop])
            at = stop
        return Matrix(dense, self._side_by_side(sparse), is_sparse) if sparse else Matrix(dense)

    def _dense(self, run: ColumnBlock) -> Any:
        """A row for each of the run's columns."""
        if run.sparse and run.mixing:
            return as_array(self._sparse(run) @ run.mixing.matrix).T
        if not run.parts:
            return 1.0
        product = reduce(_dense_products, map(self._columns, run.parts))
        return run.mixing.matrix.T @ product if run.mixing else product

    def _columns(self, part: Part) -> Any:
        """A part's columns: k×m, or m×k from a sparse basis."""
        inputs, node = self.inputs[part.variable], self.variables[part.variable].node
        if part.coding:
            return part.coding.table.take(inputs[0][self.rows], 1)
        if not isinstance(node, Expansion):
            columns = inputs[0][self.rows]
        elif (columns := self._applied.get(part.variable)) is None:
            columns = self._applied[part.variable] = node.apply(inputs, self.rows)
        if isinstance(columns, np.ndarray):
            columns = columns.T if columns.ndim > 1 else columns[None]
        return columns[1:] if part.reduced else columns

    def _sparse(self, run: ColumnBlock) -> Any:
        def columns(part: Part) -> Any:
            if part.coding:
                return part.coding.matrix[self.inputs[part.variable][0][self.rows]]
            found = self._columns(part)
            return sp.csr_array(found.T if isinstance(found, np.ndarray) else found)

        return reduce(row_products, map(columns, run.parts))

    def _side_by_side(self, runs: list[ColumnBlock]) -> Any:
        parts: list[Any] = []
        for has_one_entry, group in groupby(runs, attrgetter("has_one_entry")):
            neighbours = [*group]
            parts += [self._dummies(neighbours)] if has_one_entry else map(self._sparse, neighbours)
        return parts[0] if len(parts) == 1 else sp.hstack(parts, format="csr")

    def _dummies(self, runs: list[ColumnBlock]) -> Any:
        """Runs that have one entry a row, written straight into the arrays of one CSR matrix."""
        shape, width = (self.count, len(runs)), 0
        kind = np.int32 if prod(shape) < 2**31 else np.int64
        places, entries = np.empty(shape, kind), np.empty(shape)
        for at, run in enumerate(runs):
            place, entry, stride = width, None, 1
            for part in run.parts:
                if part.coding:
                    codes = self.inputs[part.variable][0][self.rows].astype(np.intp, copy=False)
                    place = place + (stride * part.coding.places).take(codes)
                    value = part.coding.has_column.take(codes)
                else:
                    value = as_array(self._columns(part)).ravel()
                entry, stride = value if entry is None else entry * value, stride * len(part.names)
            places[:, at], entries[:, at], width = place, entry, width + stride
        starts = np.arange(0, entries.size + 1, len(runs), dtype=kind)
        matrix = sp.csr_array((entries.ravel(), places.ravel(), starts), (self.count, width))
        matrix.eliminate_zeros()  # those of reference levels
        return matrix


def _names(parts: list[Part]) -> list[str]:
    names = parts[0].names if parts else ["Intercept"]
    for part in parts[1:]:
        names = [f"{fast}:{slow}" for slow in part.names for fast in names]
    return names


def _dense_products(fast: Array, slow: Array) -> Array:
    return (slow[:, None] * fast[None]).reshape(len(slow) * len(fast), fast.shape[1])
