"""A fit with absorbed factors, and the families and priors that can stand beside them."""

from __future__ import annotations

import numpy as np

from statreg import limits
from statreg.design.informative import without_separated
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts
from statreg.errors import InputError, counted, listing
from statreg.families import Family
from statreg.solvers.absorbed import solve_absorbed
from statreg.solvers.separated_rows import SeparationError
from statreg.solvers.within import partialled
from statreg.tuning import Tuned
from statreg.tuning.crossval import by_cross_validation
from statreg.tuning.dependence import Declared, Dependence, Units, outermost
from statreg.tuning.folds import FOLDS, Splitting
from statreg.tuning.groups import Group, penalty_of, standardised
from statreg.tuning.path import Path

_DUMMIES = "Write the factors as C(name) before the bar, and leave the bar out."
_SEPARATED = (
    "The data separate: the columns and factors predict {} perfectly, which are dropped. The rest "
    "give no estimate of {}, whose effect may be infinite."
)


def tune_absorbed(
    rows: ModelRows, counts: RowCounts, family: Family, groups: list[Group], cov: Declared
) -> tuple[Tuned, RowCounts]:
    """As `tune`. Rows that turn out to have no finite fit are dropped, and counted."""
    _check(rows, family, groups)
    groups, paths = _with_strengths(rows, family, standardised(groups, rows), cov)
    given = rows.n
    while True:
        try:
            within, solution = solve_absorbed(rows, family, penalty_of(groups, rows.design))
        except SeparationError as found:
            rows, counts = without_separated(rows, counts, found.positions, family.recession)
            continue
        lost = [rows.design.names[at] for at in np.flatnonzero(solution.aliasing.aliased)]
        if lost and rows.n < given:
            warning = _SEPARATED.format(counted(given - rows.n, "row"), listing(lost))
            counts = counts.with_warnings(warning)
        return Tuned(within, solution, groups, paths), counts


def _with_strengths(
    rows: ModelRows, family: Family, groups: list[Group], cov: Declared
) -> tuple[list[Group], dict[str, Path]]:
    """Learn λ by how well the columns predict within the levels, on levels that are held out.

    A level's rows have all had one mean taken off, so folds that parted them would leak.
    """
    learnt = [group for group in groups if group.prior.is_learnt]
    if not learnt:
        return groups, {}
    (group,), design = learnt, rows.design
    largest = max(design.absorbed_terms, key=lambda term: len(term.levels))
    units = Dependence.of(cov, design).units(rows)
    units += [Units.of(rows, largest.columns)] if len(largest.levels) >= FOLDS else []
    splitting = Splitting(rows.n, outermost(units)[:1], cov.is_serial)
    penalties = group.unit(design), penalty_of([g for g in groups if g is not group], design)
    by = group.prior.by or "cv"
    path = by_cross_validation(partialled(rows), family, *penalties, by, splitting)
    settled = group.with_prior(lam=path.lam, by=path.by)
    return [settled if g is group else g for g in groups], {group.name: path}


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
    learnt = [group for group in groups if group.prior.is_learnt or group.prior.given_scale]
    for group in learnt:
        by_folds = group.prior.by in (None, "cv", "1se") and not group.prior.given_scale
        if not (by_folds and family.is_quadratic and len(learnt) == 1):
            raise InputError(
                f"the penalty on {group.name} cannot be tuned: beside absorbed "
                "factors, only one can be, by cross-validation under Gaussian noise. Give it as "
                f"lam=. Or: {_DUMMIES}"
            )
    levels = sum(len(term.levels) for term in rows.design.absorbed_terms)
    if rows.p * levels > limits.CELLS:
        widest = max(rows.design.terms, key=lambda term: term.columns.stop - term.columns.start)
        raise InputError(
            f"{rows.p:,} columns for each of {levels:,} absorbed levels are past the limit of "
            f"{limits.CELLS:,} cells. Absorb {widest.name} too, if it is a factor."
        )
