"""Which column of a dependent set goes without an estimate.

Any choice gives the same fit, but not coefficients that mean the same. If a person's schooling
were kept beside a dummy for each person, its coefficient would only compare the two people whose
dummies were left out. So a factor keeps its columns, and what it spans is aliased.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from statreg.design.layout import Design
from statreg.design.runs import Part, Term
from statreg.inference.estimate import Estimate
from statreg.linalg import EPSILON, Array
from statreg.solvers.rank import latest_dependent
from statreg.solvers.solution import TOLERANCE


def factors_first(fitted: Estimate, design: Design) -> Estimate:
    """The same fit, with the aliased columns chosen by `precedence` and not by formula order."""
    span, direction = fitted.aliasing, fitted.separation_direction
    if not span.null.size or (np.diff(order := precedence(design)) > 0).all():
        return fitted
    chosen = np.zeros(len(order), bool)
    chosen[order] = latest_dependent((null_vectors(fitted) * span.norms[:, None])[order])
    aliased = chosen | span.empty
    if np.array_equal(aliased, span.aliased):
        return fitted

    def moved(coef: Array) -> Array:
        """The same fitted values, from coefficients that are zero on the chosen columns."""
        along = np.linalg.solve(span.null[chosen], coef[chosen])
        return np.where(chosen, 0.0, coef - span.null @ along)

    solution = replace(
        fitted._solution,
        coef=moved(fitted.coef),
        separation_direction=None if direction is None else moved(direction),
        aliasing=span._replace(aliased=aliased),
        inverse=None,
        intercept=None,
    )
    return fitted.solved(fitted.rows, solution)


def precedence(design: Design) -> Array:
    """The columns, from the first to be kept to the first to be aliased."""

    def rank(term: Term) -> tuple[int, float, int]:
        # Factors before numbers, and fine factors before coarse. An interaction counts as its
        # coarsest factor, so that it comes after its own margins.
        counts = [len(levels) for v in term.variables if (levels := design.variables[v].levels)]
        return len(term.variables) - len(counts), -min(counts, default=np.inf), len(counts)

    at_reference = np.zeros(len(design.names), bool)
    for run in design.runs:
        if run.mixing:
            continue
        flags = np.zeros(1, bool)
        for part in run.parts:
            flags = np.logical_or.outer(_at_reference(design, part), flags).ravel()
        at_reference[run.columns] = flags
    terms = sorted(design.terms, key=rank)
    # In a term that has a column for every level, the reference level's is the one to go.
    return np.concatenate(
        [t.columns.start + np.argsort(at_reference[t.columns], kind="stable") for t in terms]
    )


def _at_reference(design: Design, part: Part) -> Array:
    variable, flags = design.variables[part.variable], np.zeros(len(part.names), bool)
    if variable.levels and len(variable.levels) == len(flags):
        for level in variable.references:
            flags[variable.levels.index(level)] = True
    return flags


def rounding_at(amplification: Any) -> Any:
    """The share of a result that may be rounding: the solver's tolerance, and amplified ulps."""
    return TOLERANCE + 100 * EPSILON * amplification


def null_vectors(fitted: Estimate) -> Array:
    """The combinations of columns that cancel, with exact zeros for those that play no part."""
    null = fitted.aliasing.null
    if not null.size or (inverse := fitted.inverse) is None:
        return null
    sizes = np.abs(null) * inverse.norms[:, None]
    # A coefficient's rounding grows with the root of its column's variance inflation.
    rounding = rounding_at(np.sqrt(inverse.matrix.diagonal()) * inverse.norms)
    return null * (sizes > np.outer(rounding, sizes.max(axis=0)))
