"""What `fit` refuses before solving, and what it warns of afterwards."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from statreg import limits
from statreg.data.frame import Dataset
from statreg.design.layout import Design
from statreg.design.source import ModelRows
from statreg.errors import InputError, TooFewRowsError, counted, listing
from statreg.families import FAMILIES, Family, Quantile
from statreg.families.links import Log
from statreg.formula.nodes import Column
from statreg.formula.parse import parse
from statreg.formula.text import quote
from statreg.inference.estimate import Estimate
from statreg.linalg import Array
from statreg.priors import Jeffreys, asks_for_jeffreys
from statreg.spec import FitSpec
from statreg.tuning.groups import Group

# No real exposure has a logarithm this large.
_LARGEST_LOG = 50


def check_family(family: Family, in_memory: bool) -> None:
    _refuse_changed_model(type(family))
    if not in_memory:
        family.check_partitioned()


def check_weights(family: Family, is_sampled: bool) -> None:
    if is_sampled and family.is_robust and family.is_smooth:
        raise InputError(
            f"Sampling weights are not done under {family.name} noise, where a weight also moves "
            "the row's threshold for an outlier. For a robust fit, use family='laplace'."
        )


def check_random(spec: FitSpec, is_mixed: bool) -> None:
    if not (is_mixed or spec.reml):
        raise InputError("reml=False is for random effects, as in (1 | g), and there are none.")
    if is_mixed and spec.is_sampled:
        raise InputError(
            "random effects cannot be fitted with Sampling weights. Leave them out, and use "
            "cov=sr.Cluster."
        )


def check_interactions(spec: FitSpec, table: Dataset) -> None:
    """Refuse more interactions than could have no prior, before their columns are laid out."""
    if not re.search(r"[*^]", str(spec.formula)) or spec.prior not in (None, "flat"):
        return
    try:
        terms = parse(spec.formula, table.names).terms
    except InputError:
        return  # `build` knows more names, and says what is wrong
    # A plain column brings no prior of its own, and one term may be the largest factor.
    count = sum(len(term) > 1 and all(code.bare for code in term) for term in terms)
    if count > limits.DENSE_COLUMNS + 1:
        few_rows = table.in_memory and len(table.probe()) < count
        raise (TooFewRowsError if few_rows else InputError)(
            f"the formula expands to {len(terms):,} terms, and the limit of unpenalised columns is "
            f"{limits.DENSE_COLUMNS:,}. Cross fewer variables, or to a lower order, or use a prior."
        )


def _refuse_changed_model(kind: type[Family]) -> None:
    """A built-in family's solver and statistics are written for its own link and loss."""
    built_in = next((base for base in kind.__mro__ if base in (*FAMILIES.values(), Quantile)), kind)
    model = ("mean", "log_density", "derivatives", "loss")
    if changed := [name for name in model if getattr(kind, name) is not getattr(built_in, name)]:
        raise InputError(
            f"{kind.__name__} overrides {listing(changed)}, but the rest of {built_in.__name__} "
            "would still fit its own link and loss. Subclass sr.Family instead, with mean, "
            "log_density and derivatives."
        )


def check_priors(setting: Any, groups: list[Group], family: Family, design: Design) -> None:
    has_no_density = family.measure == "none"
    if design.absorbed_terms and (has_no_density or asks_for_jeffreys(setting)):
        what = family.name if has_no_density else "Jeffreys' prior"
        raise InputError(
            f"{what} is not supported with absorbed factors. Write the factor as an "
            "ordinary term: + C(g)."
        )
    if isinstance(setting, Mapping) and any(isinstance(g.prior, Jeffreys) for g in groups):
        raise InputError("Jeffreys' prior covers the whole model. Write prior='jeffreys'.")
    if asks_for_jeffreys(setting) and not family.can_separate:
        raise InputError(
            f"Jeffreys' prior is for successes and counts, which can separate, and not for "
            f"{family.name} noise. Leave out prior=."
        )
    if has_no_density and any(group.prior.lam != 0 for group in groups):
        raise InputError(
            f"{family.name} has no likelihood, so it takes no prior, smooth or penalty. "
            "Use family='huber' or 't'; or prior='flat', with bs() or poly() for a curve."
        )


def check_size(rows: ModelRows, flat: Array) -> None:
    """Refuse what no solver could hold. `flat` masks the columns with no prior."""
    if rows.p > rows.n and not any(variable.levels for variable in rows.design.variables):
        check_rank(rows.n, flat, np.zeros(rows.p, bool))
    if rows.p**2 <= min(limits.DENSE_COLUMNS**2, limits.CELLS):
        return
    dense = np.ones(rows.p, bool) if rows.largest_factor is None else ~rows.largest_factor
    dense &= flat | (not rows.wide)
    count = int(dense.sum())
    if count > limits.DENSE_COLUMNS:
        limit = f"that is past the limit of {limits.DENSE_COLUMNS:,} such columns"
    elif count * rows.p > limits.CELLS:
        limit = (
            f"their products with all {rows.p:,} columns take {count * rows.p:,} cells, past the "
            f"limit of {limits.CELLS:,}"
        )
    else:
        return
    widest = max(rows.design.terms, key=lambda term: dense[term.columns].sum())
    raise InputError(
        f"the model has {count:,} columns besides its largest factor's, most of them in "
        f"{widest.name}: {limit}. Use fewer levels, or a prior on data in memory."
    )


def check_rank(nobs: int, flat: Array, aliased: Array) -> None:
    """More columns than rows are fine if empty cells are the cause, and leave rows to spare."""
    count = int(np.count_nonzero(flat))
    if count > nobs and count - aliased.sum() >= nobs:
        raise TooFewRowsError(
            f"the model has {count:,} unpenalised columns, and the data only "
            f"{counted(nobs, 'usable row')}. Use fewer columns, or prior='ridge' or 'lasso'."
        )


def offset_warnings(rows: ModelRows, family: Family) -> list[str]:
    """Say so if an exposure seems to have been given as an offset without its logarithm."""
    offsets = rows.design.offsets
    if len(offsets) != 1 or not isinstance(family.link, Log):
        return []
    if not isinstance(offsets[0].node, Column):
        return []
    if not rows.sum(lambda block: int(np.max(block.offset, initial=0) > _LARGEST_LOG)):
        return []
    name = quote(offsets[0].columns[0])
    return [
        f"The offset {name} passes {_LARGEST_LOG}, and under a log link the mean is multiplied by "
        f"its exponential. If it is an exposure, write offset(log({name}))."
    ]


def solver_warnings(estimate: Estimate, design: Design) -> list[str]:
    if estimate.separates and not estimate.family.can_separate:
        infinite = listing([design.names[at] for at in np.flatnonzero(estimate.divergence)])
        return [
            "Some rows' responses average zero or less, which a log link cannot reach, so there "
            f"is no finite estimate of {infinite}. Use the identity link, or a prior."
        ]
    if estimate.separates:
        cure = "Leave out prior=, or use 'jeffreys', for Firth's finite estimate."
        if estimate.penalty.jeffreys is None or estimate.effects:
            cure = "Give those terms a prior, such as prior='ridge'."
        return [f"{separation_text(estimate, design)}, with no standard error. {cure}"]
    if estimate.converged:
        return []
    gap = estimate.optimality_gap
    return [f"The solver did not converge: it stopped at an optimality gap of {gap:.1e}."]


def separation_text(estimate: Estimate, design: Design) -> str:
    ways, references = estimate.divergence, design.references()
    infinite = [design.names[at] for at in np.flatnonzero(ways)]
    # If a reference level's rows run off, so does the intercept, and every other level comes back.
    causes = [
        f"{name} = {references[name]}"
        for term in design.terms
        if design.has_intercept and ways[0] and len(term.variables) == 1
        if (name := design.variables[term.variables[0]].name) in references
        if (ways[term.columns] == -ways[0]).all()
        if len(infinite) == 1 + len(design.names[term.columns])
    ]
    rows = f"the rows of the reference level {causes[0]}" if len(causes) == 1 else "some rows"
    return (
        f"The data separate: {rows} can be predicted perfectly, so maximum likelihood gives "
        f"{listing(infinite)} an infinite estimate"
    )
