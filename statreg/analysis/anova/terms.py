"""A test for each term of one fit: of type 1, 2 or 3, or beside smooths."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from formulaic.transforms.contrasts import SumContrasts

from statreg import limits
from statreg.analysis.anova.reduction import Submodels
from statreg.analysis.anova.table import Row, labelled, warn_if_untestable
from statreg.design import coding
from statreg.design.layout import Design
from statreg.errors import InputError, check_choice, listing
from statreg.fitted import FittedModel
from statreg.formula.nodes import Categories
from statreg.inference.aliasing import null_vectors


def by_terms(fit: FittedModel, type: int) -> pd.DataFrame:
    check_choice("type", type, [1, 2, 3])
    if fit.smooths and type != 2:
        raise InputError("beside a smooth, each term is tested after the others. Leave out type=.")
    models = Submodels(fit, in_order=type == 1)
    tests = _with_smooths(models) if fit.smooths else [*_of_type(models, type)]
    names = ["`Residuals`" if name == "Residuals" else name for name, _ in tests]
    rows = [row for _, row in tests]
    warn_if_untestable(fit, names, rows)
    rows.append(Row(fit.df_resid, fit.deviance))
    index = pd.Index([*names, "Residuals"], name="term")
    table = labelled(pd.DataFrame(rows, index, dtype=float), fit, models.by_deviance)
    table.attrs["type"] = type
    return table


def _with_smooths(models: Submodels) -> list[tuple[str, Row]]:
    """Wald tests: of each smooth as a whole, and of the other terms at the smooths' averages."""
    fit, terms = models.fit, models.fit.design.terms
    owners = {at: group for group in fit.smooths for at in group.terms}
    plain = [at for at, term in enumerate(terms) if term.variables and at not in owners]
    rows = {}
    for at, term in enumerate(terms):
        if at in plain:
            later = [k for k in plain if set(term.variables) < set(terms[k].variables)]
            rows[term.name] = models.test(at, later)
        elif at in owners:
            rows[owners[at].label(fit.design)] = Row.of(fit.smooth_tests[owners[at].name])
    return [*rows.items()]


def _of_type(models: Submodels, type: int) -> Iterator[tuple[str, Row]]:
    """Each term's test, in the model that lacks the `later` terms."""
    design = models.fit.design
    sets = [set(term.variables) for term in design.terms]
    if type == 3:
        _refuse_aliased_interactions(models.fit)
        design = _sum_coded(design)
        models = models if design is models.fit.design else models.recoded(design)
    for at in range(design.has_intercept, len(sets)):
        if type == 1:
            later = list(range(at + 1, len(sets)))
        else:
            later = [k for k, other in enumerate(sets) if type == 2 and sets[at] < other]
        order = [k for k in range(len(sets)) if k != at and k not in later] + [at, *later]
        model, place = models, at
        if type == 2 and _coding_changes(design, order):
            model, place = models.recoded(_reordered(design, order)), order.index(at)
            later = list(range(place + 1, len(sets)))
        yield design.terms[at].name, model.test(place, later)


def _coding_changes(design: Design, order: list[int]) -> bool:
    """Whether a term's columns lean on another's, as in `0 + a + b` or `x:a + x:b`.

    Dropping the other's columns would then leave a model that depends on the reference level.
    """
    spans_one = [variable.spans_one for variable in design.variables]
    terms = [term.variables for term in design.terms]
    # Only terms with the same numeric variables are coded together.
    numeric = [frozenset(v for v in term if not spans_one[v]) for term in terms]
    shared = {key for key, term in zip(numeric, terms, strict=True) if len(term) > len(key)}
    order = [at for at in order if numeric[at] in shared]

    def spanned(places: list[int]) -> dict[int, set[frozenset[int]]]:
        scoped = coding.scoped_terms(tuple(terms[at] for at in places), tuple(spans_one))
        return {at: _interactions(runs, spans_one) for at, runs in zip(places, scoped, strict=True)}

    return spanned(order) != spanned(sorted(order))


def _interactions(runs: list[coding.Scoped], spans_one: list[bool]) -> set[frozenset[int]]:
    """The sets of factors whose contrasts some runs span. A fully coded one spans 1 as well."""
    found = set()
    for run in runs:
        sets = [frozenset(v for v, reduced in run if reduced)]
        for v, reduced in run:
            if spans_one[v] and not reduced:
                sets += [others | {v} for others in sets]
        found |= set(sets)
    return found


def _reordered(design: Design, order: list[int]) -> Design:
    return design.with_terms([design.formula.terms[at] for at in order])


def _sum_coded(design: Design) -> Design:
    """The design with zero-sum contrasts for each factor whose coding could matter."""
    crossed = {v for term in design.terms if len(term.variables) > 1 for v in term.variables}
    reduced = {p.variable for run in design.runs for p in run.parts if p.coding and p.reduced}
    other = design
    for place in sorted(reduced & crossed if design.has_intercept else reduced):
        variable = design.variables[place]
        node = Categories(variable.node.text, variable.node, SumContrasts())
        other = other.with_variable(place, replace(variable, node=node))
    if other is not design and not limits.FACTORISED >= len(other.names) == len(design.names):
        raise InputError(
            "type 3 recodes the factors to sum to zero, which needs full contrasts and at most "
            f"{limits.FACTORISED:,} columns. Use type=2."
        )
    return other


def _refuse_aliased_interactions(fit: FittedModel) -> None:
    involved = fit.estimate.aliased | null_vectors(fit.estimate).any(axis=1)
    terms = [t.name for t in fit.design.terms if len(t.variables) > 1 and involved[t.columns].any()]
    if terms:
        raise InputError(
            f"type 3 is not defined here: {listing(terms)} has empty cells or aliased columns, so "
            "the data do not determine an average over all levels. Use type=2."
        )
