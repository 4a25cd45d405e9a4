"""A design's random and absorbed terms, from the formula's clauses and the groups' levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from statreg.design.grouping import GroupedTerm, Grouping, GroupKey, OneSlope, Slopes
from statreg.design.layout import Design
from statreg.design.variables import Variable
from statreg.errors import InputError
from statreg.formula.binding import Binder
from statreg.formula.clauses import GroupedExpr
from statreg.formula.factor_expr import FactorExpr
from statreg.formula.nodes import Expansion
from statreg.formula.parse import Formula


def group_keys(formula: Formula, binder: Binder) -> list[Variable]:
    keys = []
    for factors in formula.groupings:
        label = ":".join(code.label for code in factors)
        nodes = [binder.bind(code) for code in factors]
        if any(isinstance(node, Expansion) for node in nodes):
            raise InputError(f"{label} cannot name groups. It goes before the '|'.")
        columns = tuple(dict.fromkeys(name for code in factors for name in code.columns))
        gaps = any(binder.learnt.makes_gaps(code) for code in factors)
        keys.append(Variable(label, GroupKey(label, nodes), columns, [], may_make_gaps=gaps))
    return keys


def with_groups(design: Design, keys: Sequence[Variable], levels: Sequence[pd.Index]) -> Design:
    formula, terms = design.formula, []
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
