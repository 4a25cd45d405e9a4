"""Learns a design from a formula and data, and finds the rows that it can use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from statreg.design.binding import Binder, Learnt
from statreg.design.code import Code
from statreg.design.columns import Labels
from statreg.design.frame import Frame, Table
from statreg.design.layout import Design
from statreg.design.nodes import Arithmetic, Categories, Column, Expansion
from statreg.design.rows import Rows
from statreg.design.spelling import check_text, level_warning
from statreg.design.syntax import Formula, parse
from statreg.design.variables import Screening, Variable, screen
from statreg.errors import InputError, counted, listing
from statreg.linalg import PerRow

# The name that weights have in the frame, when they were not one of its columns.
WEIGHTS = "weights="

# A response check gets its label, its values and the weights. It raises, or returns a warning.
ResponseCheck = Callable[[str, Any, PerRow], str | None]


@dataclass
class Census:
    """What became of the data's rows, and what the user should be told of them."""

    given: int = 0
    incomplete: int = 0
    weightless: int = 0
    missing: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def used(self) -> int:
        return self.given - self.incomplete - self.weightless


@dataclass
class Survey:
    """One frame's part of the census, and the levels that its usable rows hold."""

    census: Census
    levels: list[Labels]


@dataclass(frozen=True)
class Needs:
    """The variables that every row of a model must have."""

    response: Variable
    predictors: list[Variable]
    offsets: list[Variable]
    weights: Variable | None
    required: tuple[Variable, ...]

    @property
    def all(self) -> list[Variable]:
        weights = [self.weights] if self.weights else []
        return [self.response, *self.predictors, *self.offsets, *weights, *self.required]

    def survey(self, check: ResponseCheck, frame: Frame) -> tuple[Survey, Any, Screening]:
        variables = self.all
        values = {variable: variable.read(frame) for variable in variables}
        weights = values[self.weights][0] if self.weights else None
        screening = screen(frame, variables, [*values.values()], weights)
        census = Census(len(frame), screening.incomplete, screening.weightless, screening.missing)
        if census.used and self.response.levels is None:
            y = values[self.response][0][screening.rows]
            w = 1.0 if weights is None else weights[screening.rows]
            census.warnings += filter(None, [check(self.response.label, y, w)])
        factors = (v for v in (self.response, *self.predictors) if v.levels is not None)
        levels = [_present(values[factor][0], screening) for factor in factors]
        return Survey(census, levels), values, screening


def build(
    formula: str,
    data: Table,
    scope: Mapping[str, Any],
    check: ResponseCheck,
    *,
    weights: str | None = None,
    required: Sequence[str] = (),
    drop_missing: bool = True,
) -> tuple[Any, Census]:
    """The model's rows, as a source of blocks with its `design`, and their census.

    Rows must also have a value in the `required` columns, such as those that name clusters.
    """
    parsed = parse(formula, data.names)
    data.select([*parsed.columns, *([weights] if weights else []), *required])
    if not len(data.probe()):
        raise InputError("the data has no rows.")
    binder = Binder(data, scope)
    needs = _needs(parsed, binder, data.probe(), weights, required)
    if isinstance(data, Frame):
        survey, values, screening = needs.survey(check, data)
        surveys = [survey]
    else:
        surveys = data.map(partial(_survey_alone, needs, check))
    census = _combined([survey.census for survey in surveys])
    _check_census(census, drop_missing)
    factors = [v for v in (needs.response, *needs.predictors) if v.levels is not None]
    for place, factor in enumerate(factors):
        _learn_levels(factor, [survey.levels[place] for survey in surveys], census)
    design = Design(
        parsed, needs.response, needs.predictors, needs.offsets, binder.learnt, census.used
    )
    if not isinstance(data, Frame):
        return data.rows(design, needs, [survey.census.used for survey in surveys]), census  # type: ignore[attr-defined]
    rows = Rows(
        design, data, values, screening, values[needs.weights][0] if needs.weights else None
    )
    return rows, census


def rebuild(
    formula: Formula, learnt: Learnt, shapes: Sequence[tuple[Any, Any]], size: int
) -> Design:
    """The same design with no data, from each variable's `(levels, fields)`, response first."""
    binder = Binder(None, learnt.scope, learnt)
    variables = [_variable(formula.response, binder, whole=True)]
    variables += [_variable(code, binder) for code in formula.factors]
    for variable, shape in zip(variables, shapes, strict=True):
        variable.levels, variable.fields = shape
    offsets = [_variable(code, binder, whole=True) for code in formula.offsets]
    return Design(formula, variables[0], variables[1:], offsets, learnt, size)


def _survey_alone(needs: Needs, check: ResponseCheck, frame: Frame) -> Survey:
    return needs.survey(check, frame)[0]


def _needs(
    formula: Formula, binder: Binder, probe: Frame, weights: str | None, required: Sequence[str]
) -> Needs:
    response = _variable(formula.response, binder, whole=True)
    predictors = [_variable(code, binder) for code in formula.factors]
    for variable in (response, *predictors):
        node = variable.node
        if isinstance(node, Expansion):
            variable.fields = node.basis.fields(len(node.args))
        elif isinstance(values := node.values(probe), Labels):
            variable.levels = []
        elif values.ndim > 1:
            variable.fields = [str(place) for place in range(values.shape[1])]
    if response.fields is not None:
        raise InputError(f"the response {response.label} must be one column.")
    return Needs(
        response,
        predictors,
        [_variable(code, binder, whole=True) for code in formula.offsets],
        Variable(weights, Column(weights), (weights,)) if weights else None,
        tuple(Variable(name, Column(name), (name,), levels=[]) for name in required),
    )


def _variable(code: Code, binder: Binder, whole: bool = False) -> Variable:
    """A factor's variable. With `whole`, a basis is expanded at once and not block by block."""
    node = binder.bind(code)
    if whole and isinstance(node, Expansion):
        node = Arithmetic(node.text, np.positive, [node])
    variable = Variable(code.label, node, code.columns)
    if code.tree is not None and binder.learnt.whole_column:
        written = code.text(code.tree)
        variable.may_make_gaps = any(text in written for text in binder.learnt.whole_column)
    return variable


def _present(labels: Labels, screening: Screening) -> Labels:
    """The levels, with their counts in the usable rows in place of codes."""
    return Labels(labels[screening.rows].counts(), labels.levels, labels.declared)


def _combined(parts: list[Census]) -> Census:
    if len(parts) == 1:
        return parts[0]
    return Census(
        sum(part.given for part in parts),
        sum(part.incomplete for part in parts),
        sum(part.weightless for part in parts),
        dict(sum((Counter(part.missing) for part in parts), Counter())),
        [warning for part in parts for warning in part.warnings][:1],
    )


def _check_census(census: Census, drop_missing: bool) -> None:
    if census.used and (drop_missing or not census.incomplete):
        return
    worst = sorted(census.missing.items(), key=lambda item: -item[1])[:5]
    where = ", ".join(f"{name!r} in {counted(count, 'row')}" for name, count in worst)
    if census.used:
        raise InputError(f"values are missing: {where}. Fill them in, or use missing='drop'.")
    causes = [f"values are missing: {where}"] * bool(worst)
    causes += [f"{counted(census.weightless, 'row')} with a weight of zero"] * bool(
        census.weightless
    )
    raise InputError(f"no rows are left to fit; {'; '.join(causes)}.")


def _learn_levels(factor: Variable, parts: list[Labels], census: Census) -> None:
    seen = (level for part in parts for level, n in zip(part.levels, part.codes, strict=True) if n)
    levels = list(dict.fromkeys(seen))
    node, declared = factor.node, parts[0].declared
    if not declared and not isinstance(node, Categories):
        check_text(factor.label, levels)
    if len(levels) > max(100, 0.9 * census.used):
        raise InputError(
            f"{factor.name!r} has {len(levels):,} distinct values in {census.used:,} rows: it "
            "looks like an ID or free text, not a factor. Leave it out, or use words() for text."
        )
    order = node.levels if isinstance(node, Categories) else None
    if order is None and declared and all(part.levels == parts[0].levels for part in parts[1:]):
        order = parts[0].levels
    factor.levels = _ordered(factor, levels, order)
    if len(levels) < 2:
        raise InputError(
            f"{factor.name!r} has only one level, {listing(levels)}, in the rows that are used. "
            "Leave it out."
        )
    census.warnings += filter(None, [level_warning(factor.name, tuple(levels))])


def _ordered(factor: Variable, levels: list[Any], order: list[Any] | None) -> list[Any]:
    if order is None:
        try:
            return sorted(levels)
        except TypeError:
            return sorted(levels, key=str)
    present, listed = set(levels), set(order)
    if stray := [level for level in levels if level not in listed]:
        raise InputError(f"{factor.name!r} holds {listing(stray)}, which levels= leaves out.")
    return [level for level in dict.fromkeys(order) if level in present]
