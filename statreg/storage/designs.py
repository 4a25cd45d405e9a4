"""A design in the file: the formula's text, and all that binding it took from elsewhere."""

from __future__ import annotations

import ast
from contextlib import suppress
from copy import copy
from dataclasses import replace
from math import prod
from typing import Any

import pandas as pd

from statreg.bases import Basis
from statreg.data.column_types import ColumnType
from statreg.design.build import rebuild
from statreg.design.layout import Design
from statreg.design.runs import Mixing
from statreg.errors import InputError
from statreg.formula.binding import Binder, Learnt
from statreg.formula.caller import Scope
from statreg.formula.nodes import Constant, Expansion, Node
from statreg.formula.parse import Formula, parse
from statreg.storage import records
from statreg.storage.allowed import function_name
from statreg.storage.formulas import Inspection, Part, checked, refusal, written_factors
from statreg.storage.levels import read_levels, write_levels
from statreg.storage.settings import BASES
from statreg.storage.values import Reader, Unstorable, Writer

# Crossing the levels in a file may make this much text, plus this many times its columns' names.
_FREE_CHARACTERS, _MOST_GROWTH = 10_000_000, 100


def write_design(design: Design, writer: Writer) -> dict[str, Any]:
    variables, nodes = (design.response, *design.variables, *design.offsets), design.nodes
    expansions = {node.text: node for node in nodes if isinstance(node, Expansion)}
    columns = _columns(design.formula)
    constants, functions = _outside_values(design, columns, nodes)
    for expansion in expansions.values():
        _check_public_state(expansion)
    types = {name: found for variable in variables for name, found in variable.types.items()}
    groupings = [write_levels(grouping, writer) for grouping in design.groupings]
    return ({"groupings": groupings} if groupings else {}) | {
        "formula": design.formula.text,
        "grammar": design.formula.grammar,
        "columns": list(columns),
        "functions": {text: writer.value_or_own(f, text) for text, f in functions.items()},
        "constants": {text: writer.value_or_own(c, text) for text, c in constants.items()},
        "bases": {text: BASES.write(node.basis, writer) for text, node in expansions.items()},
        "whole_column": list(design.learnt.whole_column),
        "states": {text: writer.value(state) for text, state in design.learnt.states.items()},
        "variables": [_shape(v, writer) for v in (design.response, *design.variables)],
        "types": {n: _write_type(n, t, writer) for n, t in types.items() if _has_a_name(t.zone)},
        "penalised": list(design.penalised),
        "mixings": [
            [term, [records.MIXING.write(mixing, writer) for mixing in runs]]
            for term, runs in design.mixings.items()
        ],
        "size": int(design.size),
        "names": design.names,
        "shift": writer.value(design.shift),
    }


def _columns(formula: Formula) -> tuple[str, ...]:
    """The columns that the model reads; all the data's only if `.` or a removal needs them."""
    with suppress(InputError):
        again = parse(formula.text, formula.columns, formula.grammar)
        if replace(again, known=formula.known) == formula:
            return formula.columns
    return formula.known


def _outside_values(
    design: Design, columns: tuple[str, ...], nodes: list[Node]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The formula's constants, and the functions that it calls but for the built-in ones."""
    learnt, formula = design.learnt, design.formula
    # The values that the fit really used: the caller's objects may have changed since.
    frozen = learnt.constants | {n.text: n.value for n in nodes if isinstance(n, Constant)}
    known = replace(learnt, scope=Scope(), constants=frozen)
    binder = Binder(None, learnt.scope, known)
    inspection = Inspection(written_factors(formula.text, columns, formula.grammar), known)

    def value(part: Part) -> Any:
        binder.code = part[0]
        return binder.constant(binder.visit(part[1]))

    constants = dict.fromkeys(sorted(inspection.settings))
    constants |= {text: value(part) for text, part in inspection.constants.items()}
    functions = {}
    for text, part in inspection.functions.items():
        if isinstance(part[1], ast.Attribute):
            functions[text] = value(part)
            if text.startswith("np.") and not function_name(functions[text]):
                raise refusal(text)
        elif callable(learnt.scope.get(text)):
            functions[text] = learnt.scope[text]
    return constants, functions


def _check_public_state(node: Expansion) -> None:
    """Refuse a user's basis that keeps its state in private attributes, which are not saved."""
    bare = copy(node.basis)
    private = [key for key in vars(bare) if key[0] == "_"]
    for key in private:
        delattr(bare, key)
    try:
        if private:
            Basis.fields(bare, len(node.args))
    except AttributeError as error:
        raise InputError(
            f"{node.text} needs its attribute {error.name!r}, but those that start with an "
            "underscore are not saved. Rename it."
        ) from None


def _shape(variable: Any, writer: Writer) -> dict[str, Any]:
    try:
        return records.VARIABLE.write(variable, writer)
    except Unstorable as error:
        message = f"among the levels of {variable.name!r}, {error} Convert the column to text."
        raise InputError(message) from None


def _read_shape(stored: dict[str, Any], reader: Reader) -> tuple[Any, Any]:
    levels, fields = records.VARIABLE.read(stored, reader).values()
    if levels is not None and fields is not None:
        raise ValueError("a variable has both levels and fields")
    return levels, fields


def _has_a_name(zone: Any) -> bool:
    """Whether a file can hold a time zone. Those of dateutil are neither named nor one offset."""
    if zone is None or zone.utcoffset(None) is not None:
        return True
    return bool(getattr(zone, "key", None) or getattr(zone, "zone", None))


def _write_type(name: str, column: ColumnType, writer: Writer) -> dict[str, Any]:
    zone = column.zone and pd.Timestamp(0, tz=column.zone)
    parts = column._asdict() | {"zone": zone}
    try:
        return {key: writer.value(part) for key, part in parts.items() if part}
    except Unstorable as error:
        message = f"among the categories of {name!r}, {error} Convert the column to text."
        raise InputError(message) from None


def _read_type(stored: dict[str, Any], reader: Reader) -> ColumnType:
    parts = records.COLUMN_TYPE.read_whole(stored, reader)
    if "zone" in parts:
        parts["zone"] = parts["zone"].tz
    column = ColumnType(**parts)
    has_clock = column.zone is not None or column.frequency is not None
    if has_clock and column.kind != "time":
        raise ValueError("a column's type is not known")
    # pandas refuses what it could not use later.
    if column.categories is not None:
        if column.kind != "categorical":
            raise ValueError("a column's categories are not those of a categorical")
        pd.CategoricalDtype(pd.Index(column.categories, tupleize_cols=False), column.ordered)
    if column.frequency is not None:
        pd.PeriodDtype(column.frequency)
    return column


def read_design(stored: dict[str, Any], reader: Reader) -> Design:
    reader.sizes["p"] = len(stored["names"])
    values = records.DESIGN.read(stored, reader)
    constants = {text: reader.value(value) for text, value in stored["constants"].items()}
    functions = {text: reader.value(value) for text, value in stored["functions"].items()}
    bases = {text: BASES.read(basis, reader) for text, basis in stored["bases"].items()}
    for text, function in functions.items():
        if not callable(function):
            raise InputError(f"{text!r} must be a function, not {function!r:.60}.")
    columns, grammar = tuple(values["columns"]), values["grammar"]
    states = {text: reader.value(state) for text, state in stored["states"].items()}
    types = {name: _read_type(found, reader) for name, found in stored["types"].items()}
    mixings = {
        int(term): [Mixing(**records.MIXING.read(mixing, reader)) for mixing in runs]
        for term, runs in stored["mixings"]
    }
    learnt = Learnt(Scope(), constants, bases, values["whole_column"], states)
    formula, inspection = checked(values["formula"], columns, grammar, learnt, functions)
    for text, part in inspection.functions.items():
        if text in functions:
            _provide(learnt, part, functions[text])
    shapes = [_read_shape(variable, reader) for variable in stored["variables"]]
    _check_width(formula, shapes, values["names"])
    pairs = zip(stored.get("groupings", []), formula.groupings, strict=True)
    levels = [read_levels(found, len(factors), reader) for found, factors in pairs]
    design = rebuild(formula, learnt, shapes, types, values["size"], levels)
    design = design.with_penalised(values["penalised"])
    design = design.with_mixings(mixings) if mixings else design
    if design.names != values["names"]:
        raise ValueError("the formula does not give the columns that were saved")
    return design.with_shift(values["shift"])


def _provide(learnt: Learnt, part: Part, function: Any) -> None:
    """Put a function where binding finds it. Of `pd.cut`, it looks `pd` up but never uses it."""
    code, callee = part
    if not isinstance(callee, ast.Attribute):
        learnt.scope[code.text(callee)] = function
        return
    learnt.constants[code.text(callee)] = function
    owners = learnt.scope if isinstance(callee.value, ast.Name) else learnt.constants
    owners.setdefault(code.text(callee.value), None)


def _check_width(formula: Formula, shapes: list[tuple[Any, Any]], names: list[str]) -> None:
    """Refuse a few levels that cross to far more text in column names than the file holds."""
    counts, lengths = {}, {}
    for code, (levels, fields) in zip(formula.factors, shapes[1:], strict=True):
        labels = levels or fields or [""]
        counts[code] = len(labels)
        lengths[code] = len(code.label) + sum(len(str(label)) for label in labels) / len(labels)
    terms = *formula.terms, *(slope for term in formula.grouped for slope in term.slopes)
    size = sum(prod(counts[c] for c in t) * sum(lengths[c] for c in t) for t in terms)
    if size > _FREE_CHARACTERS + _MOST_GROWTH * sum(map(len, names)):
        raise InputError("the formula crosses far more levels than the fit has columns.")
