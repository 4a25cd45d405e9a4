"""Learns a design from a formula and data, and finds the rows that it can use."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statreg.bases import numbered
from statreg.data.column_types import LABELS, ColumnType
from statreg.data.columns import Labels
from statreg.data.frame import Dataset, Frame
from statreg.data.groups import spelling_warning
from statreg.data.hints import level_warning
from statreg.data.partitions import Partitions
from statreg.design import coding
from statreg.design.bar import check_absorbed
from statreg.design.grouping import GroupedTerm, Grouping, GroupKey, OneSlope, Slopes
from statreg.design.layout import Design
from statreg.design.partitioned import PartitionedRows
from statreg.design.rows import Rows
from statreg.design.scan import DataScan, ModelVariables, ResponseCheck, total_row_warning
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts, Variable
from statreg.errors import InputError
from statreg.formula.binding import Binder, Learnt
from statreg.formula.clauses import GroupedExpr
from statreg.formula.factor_expr import FactorExpr
from statreg.formula.factors import Indicators, Presence
from statreg.formula.nodes import Arithmetic, Expansion, Node, UserCall
from statreg.formula.parse import Formula, calls_i, parse

__all__ = ["WEIGHTS", "RowCounts", "build", "rebuild"]

# The name that weights have in the frame, when they were not one of its columns.
WEIGHTS = "weights="
# Wider designs wait for their cross-products until their size has been checked.
_MOST_EARLY_COLUMNS = 500
_FLOAT32_ROUNDING = 2.0**-24

# A variable's `levels` and `fields`.
Shape = tuple[Any, Any]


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
    own_i = isinstance(formula, str) and calls_i(formula) and binder.names.is_own("i", called=True)
    parsed = parse(formula, _known_columns(formula, data, unlisted), own_i=own_i)
    if isinstance(data, Frame) and (unreadable := data.nested.intersection(parsed.removed)):
        parsed = parsed.without_removed(unreadable)
    data.select([*parsed.columns, *([weights] if weights else []), *required])
    if isinstance(data, Frame):
        if not len(data):
            raise InputError("the data has no rows.")
        data.hold()
    every = parsed.of_instruments() if parsed.instruments else parsed
    nodes = _bound(every, binder)
    types = _column_types(every, nodes, data)
    outline = data.outline()
    shapes = [
        _shape(node, data.probe() if isinstance(node, UserCall) else outline)
        for node in nodes[: 1 + len(every.factors)]
    ]
    response, predictors, offsets = _variables(every, nodes, shapes, types, binder.learnt)
    if response.fields is not None:
        raise InputError(f"the response {response.label} must be one column.")
    present = [Variable.of_column(name, levels=[]) for name in required]
    present += [Variable(name, Presence(name), (name,), []) for name in parsed.removed]
    weighting = Variable.of_column(weights) if weights else None
    keys = _group_keys(parsed, binder)
    variables = ModelVariables(
        response, predictors, offsets, weighting, tuple(present), check, keys
    )

    def learnt_from(scan: DataScan) -> tuple[Design, RowCounts]:
        counts = scan.row_counts
        counts.check(drop_missing)
        factors = {}
        for factor, seen in zip(variables.factors, scan.seen, strict=True):
            factors[factor] = replace(factor, levels=seen.in_order(factor, counts.used))
            counts = counts.with_warnings(level_warning(seen.name, tuple(seen.levels)))
        y, *xs = (factors.get(variable, variable) for variable in (response, *predictors))
        own, y = len(parsed.factors), _failure_first(y)
        design = Design(parsed, y, xs[:own], offsets, binder.learnt, counts.used)
        design.instruments = xs[own:]
        design = _with_groups(design, keys, [seen.levels for seen in scan.groups])
        check_absorbed(design)
        spellings = (
            spelling_warning(each.variable.label, each.levels) for each in design.groupings
        )
        return design, counts.with_warnings(*spellings)

    rows: ModelRows
    if isinstance(data, Partitions):
        # With no levels to learn, the columns are known before the rows are seen.
        early = (
            None
            if variables.factors or keys or parsed.instruments
            else Design(parsed, response, predictors, offsets, binder.learnt, 0)
        )
        early = early if early and len(early.names) <= _MOST_EARLY_COLUMNS else None
        scan = data.sum(partial(variables.scan_partition, early))
        assert scan is not None
        design, counts = learnt_from(scan)
        rows = PartitionedRows(design, data, variables, scan)
    else:
        scan, readings = variables.scan(data.probe())
        design, counts = learnt_from(scan)
        rows = Rows(design, data.probe(), readings)
        counts = counts.with_warnings(total_row_warning(rows))
        for name in required:
            if name not in parsed.columns and data.probe().type_of(name).kind in LABELS:
                clusters = pd.Index(data.probe().labels(name).levels, tupleize_cols=False)
                counts = counts.with_warnings(spelling_warning(name, clusters))
    if sum(outline.is_float32(c.bare) for c in every.factors if c.bare) + parsed.absorbs > 1:
        # One may be computed from the others, or from absorbed factors, and differ from them by
        # float32's rounding alone.
        rows.rounding = _FLOAT32_ROUNDING
    return rows, counts


def _known_columns(formula: Any, data: Dataset, unlisted: str | None) -> tuple[str, ...]:
    """What `.` stands for. Index levels and the `unlisted` column are in it only if named."""

    def is_named(name: str) -> bool:
        return bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", str(formula)))

    names = data.names
    if unlisted is not None and not is_named(unlisted):
        names = tuple(name for name in names if name != unlisted)
    return *names, *filter(is_named, dict.fromkeys(data.index_names))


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
    return _with_groups(design, _group_keys(formula, binder), levels)


def _group_keys(formula: Formula, binder: Binder) -> list[Variable]:
    keys = []
    for factors in formula.groupings:
        label = ":".join(code.label for code in factors)
        nodes = [binder.bind(code) for code in factors]
        if any(isinstance(node, Expansion) for node in nodes):
            raise InputError(f"{label} cannot name groups. It goes before the '|'.")
        columns = tuple(dict.fromkeys(name for code in factors for name in code.columns))
        gaps = any(_may_make_gaps(code, binder.learnt) for code in factors)
        keys.append(Variable(label, GroupKey(label, nodes), columns, [], may_make_gaps=gaps))
    return keys


def _with_groups(design: Design, keys: list[Variable], levels: Sequence[pd.Index]) -> Design:
    formula, terms = design.formula, []
    if not formula.grouped:
        return design
    groupings = [Grouping(*pair) for pair in zip(keys, levels, strict=True)]
    for term in formula.grouped:
        grouping = groupings[formula.groupings.index(term.factors)]
        terms += [GroupedTerm(grouping, each, term.is_random) for each in _blocks(design, term)]
    return design.with_grouped(tuple(terms))


def _blocks(design: Design, term: GroupedExpr) -> Sequence[Slopes | None]:
    """A term's sets of correlated columns. After `||`, each column of a factor is its own."""
    if term.slopes == ((),):
        return [None]
    if not term.coded_with:
        return [_slopes(design, term.slopes)]
    whole = _slopes(design, term.coded_with)
    own = whole.terms[term.coded_with.index(term.slopes[0])].columns
    return [OneSlope(whole, int(at)) for at in np.arange(len(whole.names))[own]]


def _slopes(design: Design, terms: tuple[tuple[FactorExpr, ...], ...]) -> Design:
    formula = replace(design.formula, terms=terms, grouped=())
    # With a size of 0, no factor is stored sparse.
    slopes = Design(formula, design.response, design.variables, [], design.learnt, 0)
    for term in slopes.terms:
        if term.basis or slopes.is_sparse[term.columns].any():
            raise InputError(
                f"{term.name} cannot be a random slope. For a curve that differs by group, use a "
                "few columns, as in (poly(x, 2) | g)."
            )
    return slopes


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
) -> tuple[Variable, list[Variable], list[Variable]]:
    """The response, the predictors and the offsets."""
    variables, shapes = [], shapes + [(None, None)] * len(formula.offsets)
    for code, node, shape in zip(formula.codes, nodes, shapes, strict=True):
        gaps = _may_make_gaps(code, learnt)
        own = {name: types[name] for name in code.columns if name in types}
        label = f"i({node.arg.text})" if isinstance(node, Indicators) else code.label
        variables.append(Variable(label, node, code.columns, *shape, gaps, own))
    stop = 1 + len(formula.factors)
    return variables[0], variables[1:stop], variables[stop:]


def _may_make_gaps(code: FactorExpr, learnt: Learnt) -> bool:
    written = code.text(code.tree) if code.tree and learnt.whole_column else ""
    return bool(written) and any(text in written for text in learnt.whole_column)


def _failure_first(response: Variable) -> Variable:
    """A response's reference level is the failure, so it goes first."""
    if not (levels := response.levels):
        return response
    first = coding.reference_level(Design.contrasts(response), levels)
    coding.check(response.label, Design.contrasts(response), levels)
    return replace(response, levels=sorted(levels, key=lambda level: level not in first))
