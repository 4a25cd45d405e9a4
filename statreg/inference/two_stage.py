"""Two-stage least squares, as ordinary least squares on rows whose columns are projected."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from statreg.design.layout import Design
from statreg.design.pairing import Combination, Projection
from statreg.design.source import ModelRows
from statreg.errors import InputError, TooFewRowsError, counted, listing
from statreg.families import Family, Gaussian
from statreg.formula.clauses import Term
from statreg.linalg import Array
from statreg.priors import Penalty
from statreg.solvers import Solution, solve
from statreg.solvers.absorbed.within import partialled, tiers_of
from statreg.solvers.rank import reliable_inverse


def check_model(design: Design, family: Family, has_prior: bool) -> None:
    """Refuse what two stages would not estimate consistently."""
    if not family.is_quadratic:
        raise InputError(
            f"instruments need least squares, and not {family.name} noise: in any other model, two "
            "stages give the wrong coefficients. Leave out family=, which for a 0/1 response "
            "gives a linear probability model."
        )
    if design.random:
        raise InputError(
            "instruments cannot stand beside random effects. Absorb the groups, as in "
            "y ~ [x ~ z] | g, or allow for them with cov=sr.Cluster(g)."
        )
    for term in design.of_instruments().terms + design.terms:
        if term.basis:
            raise InputError(
                f"{term.name} needs a prior, so it cannot be in a model with instruments. For a "
                "curve, use ns() or poly()."
            )
    if has_prior:
        raise InputError("a model with instruments takes no prior. Leave out prior=.")


def warnings_on(design: Design) -> tuple[str, ...]:
    """Name a term that is computed from an instrumented one, and so is seldom exogenous."""

    def columns(term: Term) -> set[str]:
        lagged = design.learnt.whole_column
        own = (code for code in term if not any(text in code.label for text in lagged))
        return {name for code in own for name in code.columns}

    formula = design.formula
    sources = [*filter(None, map(columns, formula.endogenous))]
    suspects = [
        ":".join(code.label for code in term)
        for term in formula.exogenous
        if any(source <= columns(term) for source in sources)
    ]
    if not suspects:
        return ()
    return (
        f"{listing(suspects)} is computed from an instrumented column, but is taken to be "
        "exogenous. If it is not, give it instruments too, as in [x + x:w ~ z + z:w].",
    )


def solve_two_stage(rows: ModelRows, family: Family) -> tuple[ModelRows, Solution]:
    """β = (X̂ᵀWX̂)⁻¹X̂ᵀWy for X̂ = Z(ZᵀWZ)⁻¹ZᵀWX, and the rows of X̂ with the residuals y − Xβ."""
    plain, instruments = _centred(rows.paired(None))
    design = plain.design
    picks = picks_of(design.endogenous)
    stages = [least_squares(regression(instruments, design, 0.0, pick)) for pick in picks]
    slopes = np.column_stack([stage.coef for stage in stages])
    projection = Projection(
        instruments.design,
        design.endogenous,
        design.shift[design.endogenous],
        slopes,
        np.zeros(len(picks)),
    )
    second = least_squares(plain.paired(projection))
    _check_identified(plain, instruments, ~stages[0].aliasing.aliased, ~second.aliasing.aliased)
    # Solved again about the model's own residuals, for their sum of squares.
    projected = plain.paired(replace(projection, coef=second.coef[design.endogenous]))
    return projected, replace(least_squares(projected, family), is_instrumented=True)


def least_squares(rows: ModelRows, family: Family | None = None) -> Solution:
    return solve(rows, family or Gaussian().for_fitting(), Penalty.none(rows.p))


def regression(instruments: ModelRows, design: Design, a: float, b: Array) -> ModelRows:
    """The instruments' rows, with a y + Xb as the response. It should have a mean near zero."""
    return instruments.paired(Combination(design, a, b)).centred(0.0)


def picks_of(columns: Array) -> Array:
    """A row for each column that a mask chooses, with a 1 in its place."""
    return 1.0 * (np.flatnonzero(columns)[:, None] == np.arange(len(columns)))


def _centred(rows: ModelRows) -> tuple[ModelRows, ModelRows]:
    """The rows under the model's design and the instruments', less their means or their levels'."""
    instruments = rows.with_design(rows.design.of_instruments())
    if not rows.design.absorbed_terms:
        return rows.with_learnt_shift(), instruments.with_learnt_shift()
    tiers = tiers_of(rows)
    rows = partialled(rows, tiers)
    return rows, rows.with_design(partialled(instruments, tiers, rows.effects.df).design)


def _check_identified(plain: ModelRows, instruments: ModelRows, usable: Array, kept: Array) -> None:
    """The order and rank conditions, from the masks of the columns of Z and X̂ that are kept."""
    if usable.sum() + (plain.effects.df if plain.effects else 0) >= plain.n:
        raise TooFewRowsError(
            f"the instruments and the other terms fit all {plain.n:,} rows exactly, so two stages "
            "would only repeat least squares. Use fewer instruments."
        )
    if kept.all():
        return
    rank = reliable_inverse(plain, plain.cross_products.hessian, np.zeros(plain.p)).kept.sum()
    if kept.sum() >= rank:
        return
    design, excluded = plain.design, instruments.design.excluded
    names = listing([design.names[at] for at in np.flatnonzero(design.endogenous)])
    if usable.sum() >= rank:
        raise InputError(
            f"the instruments do not identify the model: they predict nothing of {names} that the "
            "other terms do not, or the same thing of two of them. Use other instruments."
        )
    found = int((usable & excluded).sum())
    spanned = [instruments.design.names[at] for at in np.flatnonzero(excluded & ~usable)]
    others = "the other terms or absorbed factors" if plain.effects else "the other terms"
    raise InputError(
        f"too few instruments: {names} would need {found + rank - usable.sum()}, and the formula "
        f"has {counted(found, 'usable instrument')}. "
        + (f"{listing(spanned)} adds nothing to {others}. " if spanned else "")
        + "Add instruments, or instrument fewer columns."
    )
