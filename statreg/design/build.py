"""Learns a design from a formula and data, and finds the rows that it can use."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statreg.bases import numbered
from statreg.data.column_types import ColumnType
from statreg.data.columns import Labels
from statreg.data.frame import Dataset, Frame
from statreg.data.groups import spelling_warning
from statreg.data.hints import level_warning
from statreg.data.partitions import Partitions
from statreg.design import coding, mistakes
from statreg.design.grouped_terms import group_keys, with_groups
from statreg.design.layout import Design
from statreg.design.partitioned import PartitionedRows
from statreg.design.rows import Rows
from statreg.design.scan import DataScan, ModelVariables, ResponseCheck
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts, Variable
from statreg.errors import InputError
from statreg.formula.binding import Binder, Learnt
from statreg.formula.calls import Arithmetic, UserCall
from statreg.formula.factors import Indicators, Presence
from statreg.formula.nodes import Column, Expansion, Node
from statreg.formula.parse import Formula, calls_i, parse

# The name that weights have in the frame, when they were not one of its columns.
WEIGHTS = "weights="
# Wider designs wait for their cross-products until their size has been checked.
_MOST_EARLY_COLUMNS = 500
_FLOAT32_ROUNDING = 2.0**-24

# A variable's `levels` and `fields`.
Shape = tuple[Any, Any]
# The response, the predictors and the offsets.
_Variables = tuple[Variable, list[Variable], list[Variable]]


def build(
    formula: str,
    data: Dataset,
    scope: Mapping[str, Any],
    check: ResponseCheck,
    *,
    weights: str | None = None,
    required: Sequence[str] = (),
    drop_missing: bool = True,
    unlisted: str | None = None,
) -> tuple[ModelRows, RowCounts]:
    """The model's rows, as a source of blocks with its `design`, and their counts.

    Rows must also have a value in the `required` columns, such as those that name clusters.
    The `unlisted` column is no part of the formula's `.`.
    """
    binder = Binder(data, scope)
    parsed = _parsed(formula, data, binder, unlisted)
    data.select([*parsed.columns, *([weights] if weights else []), *required])
    if isinstance(data, Frame):
        if not len(data):
            raise InputError("the data has no rows.")
        data.hold()
    response, predictors, offsets = _learnt_variables(parsed, data, binder)
    present = [Variable.of_column(name, levels=[]) for name in required]
    present += [Variable(name, Presence(name), (name,), []) for name in parsed.removed]
    weighting = Variable.of_column(weights) if weights else None
    keys = group_keys(parsed, binder)
    variables = ModelVariables(
        response, predictors, offsets, weighting, tuple(present), check, keys
    )

    rows: ModelRows
    if isinstance(data, Partitions):
        early = _early_design(parsed, variables, binder.learnt)
        scan = data.sum(partial(variables.scan_partition, early))
        assert scan is not None
        design, counts = _design(parsed, variables, binder.learnt, scan, drop_missing)
        rows = PartitionedRows(design, data, variables, scan)
    else:
        frame = data.probe()
        scan, readings = variables.scan(frame)
        design, counts = _design(parsed, variables, binder.learnt, scan, drop_missing)
        rows = Rows(design, frame, readings)
        clusters = [name for name in required if name not in parsed.columns]
        counts = counts.with_warnings(
            mistakes.total_row_warning(rows), *mistakes.cluster_warnings(frame, clusters)
        )
    plain = [v.node.text for v in predictors if isinstance(v.node, Column)]
    if sum(map(data.outline().is_float32, plain)) + parsed.absorbs > 1:
        # One may be computed from the others, or from absorbed factors, and differ from them by
        # float32's rounding alone.
        rows.rounding = _FLOAT32_ROUNDING
    return rows, counts


def _parsed(formula: Any, data: Dataset, binder: Binder, unlisted: str | None) -> Formula:
    own_i = isinstance(formula, str) and calls_i(formula) and binder.names.is_own("i", called=True)
    parsed = parse(formula, _known_columns(formula, data, unlisted), own_i=own_i)
    if isinstance(data, Frame) and (unreadable := data.nested.intersection(parsed.removed)):
        return parsed.without_removed(unreadable)
    return parsed


def _known_columns(formula: Any, data: Dataset, unlisted: str | None) -> tuple[str, ...]:
    """What `.` stands for. Index levels and the `unlisted` column are in it only if named."""

    def is_named(name: str) -> bool:
        return bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", str(formula)))

    names = data.names
    if unlisted is not None and not is_named(unlisted):
        names = tuple(name for name in names if name != unlisted)
    return *names, *filter(is_named, dict.fromkeys(data.index_names))


def _learnt_variables(formula: Formula, data: Dataset, binder: Binder) -> _Variables:
    """The formula's variables, and its instruments, before their levels are known."""
    formula = formula.of_instruments() if formula.instruments else formula
    nodes = _bound(formula, binder)
    types = _column_types(formula, nodes, data)
    outline = data.outline()
    shapes = [
        _shape(node, data.probe() if isinstance(node, UserCall) else outline)
        for node in nodes[: 1 + len(formula.factors)]
    ]
    response, predictors, offsets = _variables(formula, nodes, shapes, types, binder.learnt)
    if response.fields is not None:
        raise InputError(f"the response {response.label} must be one column.")
    return response, predictors, offsets


def _early_design(formula: Formula, variables: ModelVariables, learnt: Learnt) -> Design | None:
    """With no levels to learn, the columns are known before the rows are seen."""
    if variables.factors or variables.groupings or formula.instruments:
        return None
    design = Design(formula, variables.response, variables.predictors, variables.offsets, learnt, 0)
    return design if len(design.names) <= _MOST_EARLY_COLUMNS else None


def _design(
    formula: Formula, variables: ModelVariables, learnt: Learnt, scan: DataScan, drop_missing: bool
) -> tuple[Design, RowCounts]:
    """The design, once the rows have been counted and their levels seen."""
    counts, factors, warnings = scan.row_counts, {}, []
    counts.check(drop_missing)
    for factor, seen in zip(variables.factors, scan.seen, strict=True):
        factors[factor] = factor.with_levels(seen.in_order(factor, counts.used))
        warnings.append(level_warning(seen.name, tuple(seen.levels)))
    y, *xs = [factors.get(v, v) for v in (variables.response, *variables.predictors)]
    own = len(formula.factors)
    design = Design(formula, _failure_first(y), xs[:own], variables.offsets, learnt, counts.used)
    design.instruments = xs[own:]
    if formula.grouped:
        design = with_groups(design, variables.groupings, [seen.levels for seen in scan.groups])
        mistakes.check_absorbed(design)
        warnings += [spelling_warning(g.variable.label, g.levels) for g in design.groupings]
    return design, counts.with_warnings(*warnings)


def rebuild(
    formula: Formula,
    learnt: Learnt,
    shapes: list[Shape],
    types: dict[str, ColumnType],
    size: int,
    levels: Sequence[pd.Index] = (),
) -> Design:
    """The same design with no data, from the variables' shapes and the groupings' levels."""
    binder = Binder(None, learnt.scope, learnt)
    nodes = _bound(formula, binder)
    design = Design(formula, *_variables(formula, nodes, shapes, types, learnt), learnt, size)
    return with_groups(design, group_keys(formula, binder), levels)


def _bound(formula: Formula, binder: Binder) -> list[Node]:
    """The nodes of `formula.codes`. Only a predictor's basis is expanded block by block."""

    def whole(node: Node) -> Node:
        return Arithmetic(node.text, np.positive, [node]) if isinstance(node, Expansion) else node

    response, factors = binder.bind_response(formula.response), map(binder.bind, formula.factors)
    return [whole(response), *factors, *(whole(binder.bind(code)) for code in formula.offsets)]


def _column_types(formula: Formula, nodes: list[Node], data: Dataset) -> dict[str, ColumnType]:
    outline = data.outline()
    types: dict[str, ColumnType] = {}
    for code, node in zip(formula.codes, nodes, strict=True):
        for name in code.columns:
            found = types.setdefault(name, outline.type_of(name))
            if found.kind == "categorical" and found.categories is None and node.is_computed:
                # A Dask frame's outline may lack categories that its partitions declare.
                types[name] = found.with_categories(data.probe().series(name))
    return types


def _shape(node: Node, frame: Frame) -> Shape:
    if isinstance(node, Expansion):
        return None, node.basis.fields(len(node.args))
    values = node.values(frame)
    if isinstance(values, Labels):
        return [], None
    return None, numbered(values.shape[1], first=0) if values.ndim > 1 else None


def _variables(
    formula: Formula,
    nodes: list[Node],
    shapes: list[Shape],
    types: dict[str, ColumnType],
    learnt: Learnt,
) -> _Variables:
    variables, shapes = [], shapes + [(None, None)] * len(formula.offsets)
    for code, node, shape in zip(formula.codes, nodes, shapes, strict=True):
        gaps = learnt.makes_gaps(code)
        own = {name: types[name] for name in code.columns if name in types}
        label = f"i({node.arg.text})" if isinstance(node, Indicators) else code.label
        variables.append(Variable(label, node, code.columns, *shape, gaps, own))
    stop = 1 + len(formula.factors)
    return variables[0], variables[1:stop], variables[stop:]


def _failure_first(response: Variable) -> Variable:
    """A response's reference level is the failure, so it goes first."""
    if not (levels := response.levels):
        return response
    first = response.references
    coding.check(response.label, response.contrasts, levels)
    return response.with_levels(sorted(levels, key=lambda level: level not in first))
