"""Learns a design from a formula and data, and finds the rows that it can use."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from statreg.data.column_types import ColumnType
from statreg.data.columns import Labels
from statreg.data.frame import Frame, Table
from statreg.data.partitions import Partitions
from statreg.design import coding
from statreg.design.layout import Design
from statreg.design.partitioned import PartitionedRows
from statreg.design.scan import DataScan, ModelVariables, ResponseCheck, RowCounts
from statreg.design.source import ModelRows
from statreg.design.totals import total_row_warning
from statreg.design.variables import Variable
from statreg.errors import InputError
from statreg.formula.binding import Binder, Learnt
from statreg.formula.factor_expr import FactorExpr
from statreg.formula.factors import Presence
from statreg.formula.nodes import Arithmetic, Expansion, UserCall
from statreg.formula.parse import Formula, parse

__all__ = ["WEIGHTS", "RowCounts", "build", "rebuild"]

# The name that weights have in the frame, when they were not one of its columns.
WEIGHTS = "weights="
# Wider designs wait for their cross-products until their size has been checked.
_MOST_EARLY_COLUMNS = 500


def build(
    formula: str,
    data: Table,
    scope: Mapping[str, Any],
    check: ResponseCheck,
    *,
    weights: str | None = None,
    required: Sequence[str] = (),
    drop_missing: bool = True,
) -> tuple[ModelRows, RowCounts]:
    """The model's rows, as a source of blocks with its `design`, and their census.

    Rows must also have a value in the `required` columns, such as those that name clusters.
    """
    parsed = parse(formula, (*data.names, *_index_levels_in(formula, data)))
    if isinstance(data, Frame) and (unreadable := data.nested.intersection(parsed.removed)):
        parsed = parsed.without_removed(unreadable)
    data.select([*parsed.columns, *([weights] if weights else []), *required])
    if isinstance(data, Frame):
        if not len(data):
            raise InputError("the data has no rows.")
        data.hold()
    binder = Binder(data, scope)
    needs = _needs(parsed, binder, data, weights, required, check)
    sized = partial(Design, parsed, needs.response, needs.predictors, needs.offsets, binder.learnt)

    def settled(scan: DataScan) -> Design:
        scan.row_counts.check(drop_missing)
        for factor, seen in zip(needs.factors, scan.seen, strict=True):
            seen.teach(factor, scan.row_counts)
        if levels := needs.response.levels:
            # The response's reference level is the failure, so it goes first.
            first = coding.reference_level(Design.contrasts(needs.response), levels)
            coding.check(needs.response.label, Design.contrasts(needs.response), levels)
            levels.sort(key=lambda level: level not in first)
        return sized(scan.row_counts.used)

    rows: ModelRows
    if isinstance(data, Partitions):
        # With no levels to learn, the columns are known before the rows are seen.
        early = None if needs.factors else sized(0)
        early = early if early and len(early.names) <= _MOST_EARLY_COLUMNS else None
        scan = data.sum(partial(needs.scan_partition, early))
        assert scan is not None
        rows = PartitionedRows(settled(scan), data, needs, scan)
    else:
        scan, values, row_mask = needs.scan(data.probe())
        rows = needs.rows(settled(scan), data.probe(), values, row_mask)
        scan.row_counts.warnings += filter(None, [total_row_warning(rows)])
    outline = data.outline()
    if sum(outline.is_float32(code.bare) for code in parsed.factors if code.bare) > 1:
        # One may be computed from the others, and differ from them by float32's rounding alone.
        rows.rounding = 2.0**-24
    return rows, scan.row_counts


def _index_levels_in(formula: Any, data: Table) -> list[str]:
    """The index levels that a formula names. The others are no part of its `.`."""
    return [
        name
        for name in dict.fromkeys(data.index_names)
        if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", str(formula))
    ]


def rebuild(
    formula: Formula,
    learnt: Learnt,
    shapes: Sequence[tuple[Any, Any]],
    types: Mapping[str, ColumnType],
    size: int,
) -> Design:
    """The same design with no data, from each variable's `(levels, fields)`, response first."""
    binder = Binder(None, learnt.scope, learnt)
    variables = [_variable(formula.response, binder, whole=True)]
    variables += [_variable(code, binder) for code in formula.factors]
    for variable, shape in zip(variables, shapes, strict=True):
        variable.levels, variable.fields = shape
    offsets = [_variable(code, binder, whole=True) for code in formula.offsets]
    _give_types([*variables, *offsets], types)
    return Design(formula, variables[0], variables[1:], offsets, learnt, size)


def _needs(
    formula: Formula,
    binder: Binder,
    data: Table,
    weights: str | None,
    required: Sequence[str],
    check: ResponseCheck,
) -> ModelVariables:
    response = _variable(formula.response, binder, whole=True)
    predictors = [_variable(code, binder) for code in formula.factors]
    offsets = [_variable(code, binder, whole=True) for code in formula.offsets]
    variables = [response, *predictors, *offsets]
    _give_types(variables, _column_types(variables, data))
    outline = data.outline()
    for variable in (response, *predictors):
        node = variable.node
        if isinstance(node, Expansion):
            variable.fields = node.basis.fields(len(node.args))
            continue
        values = node.values(data.probe() if isinstance(node, UserCall) else outline)
        if isinstance(values, Labels):
            variable.levels = []
        elif values.ndim > 1:
            variable.fields = [str(place) for place in range(values.shape[1])]
    if response.fields is not None:
        raise InputError(f"the response {response.label} must be one column.")
    present = [Variable.of_column(name, levels=[]) for name in required]
    present += [Variable(name, Presence(name), (name,), []) for name in formula.removed]
    return ModelVariables(
        response,
        predictors,
        offsets,
        Variable.of_column(weights) if weights else None,
        tuple(present),
        check,
    )


def _column_types(variables: list[Variable], data: Table) -> dict[str, ColumnType]:
    outline = data.outline()
    types = {name: outline.type_of(name) for variable in variables for name in variable.columns}
    for name in {name for v in variables if v.is_computed for name in v.columns}:
        if types[name].kind == "categorical":
            # A Dask frame's outline may lack categories that its partitions declare.
            types[name] = types[name].with_categories(data.probe().series(name))
    return types


def _give_types(variables: list[Variable], types: Mapping[str, ColumnType]) -> None:
    for variable in variables:
        variable.types = {name: types[name] for name in variable.columns if name in types}


def _variable(code: FactorExpr, binder: Binder, whole: bool = False) -> Variable:
    """A factor's variable. With `whole`, a basis is expanded at once and not block by block."""
    node = binder.bind(code)
    if whole and isinstance(node, Expansion):
        node = Arithmetic(node.text, np.positive, [node])
    variable = Variable(code.label, node, code.columns)
    if code.tree is not None and binder.learnt.whole_column:
        written = code.text(code.tree)
        variable.may_make_gaps = any(text in written for text in binder.learnt.whole_column)
    return variable
