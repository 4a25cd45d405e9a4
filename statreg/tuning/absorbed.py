"""A fit with absorbed factors, and the families and priors that can stand beside them."""

from __future__ import annotations

from statreg import limits
from statreg.design.informative import without_separated
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts
from statreg.errors import InputError
from statreg.families import Family
from statreg.solvers.absorbed import Separated, solve_absorbed
from statreg.tuning import Tuned
from statreg.tuning.groups import Group, penalty_of, standardised

_DUMMIES = "Write the factors as C(name) before the bar, and leave the bar out."


def tune_absorbed(
    rows: ModelRows, counts: RowCounts, family: Family, groups: list[Group]
) -> tuple[Tuned, RowCounts]:
    """As `tune`. Rows that turn out to have no finite fit are dropped, and counted."""
    _check(rows, family, groups)
    while True:
        groups = standardised(groups, rows)
        try:
            within, solution = solve_absorbed(rows, family, penalty_of(groups, rows.design))
        except Separated as found:
            rows, counts = without_separated(rows, counts, found.positions, family.recession)
        else:
            return Tuned(within, solution, groups, {}), counts


def _check(rows: ModelRows, family: Family, groups: list[Group]) -> None:
    if family.is_robust or not family.is_smooth:
        raise InputError(
            f"factors cannot be absorbed under {family.name} noise, whose scale would shrink with "
            f"every level that is fitted. {_DUMMIES}"
        )
    for group in groups:
        if group.is_default:
            raise InputError(
                f"{group.name} cannot be fitted beside absorbed factors. For a curve, use bs() or "
                f"poly(). Or: {_DUMMIES}"
            )
        if group.prior.is_learnt or group.prior.given_scale:
            raise InputError(
                f"the prior on {group.name} cannot be learnt beside absorbed factors. Give its "
                f"strength, as in sr.Ridge(lam=1). Or: {_DUMMIES}"
            )
    levels = sum(len(term.levels) for term in rows.design.absorbed_terms)
    if rows.p * levels > limits.CELLS:
        widest = max(rows.design.terms, key=lambda term: term.columns.stop - term.columns.start)
        raise InputError(
            f"{rows.p:,} columns for each of {levels:,} absorbed levels are past the limit of "
            f"{limits.CELLS:,} cells. Absorb {widest.name} too, if it is a factor."
        )
