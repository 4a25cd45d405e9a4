"""A fit with absorbed factors, and the families and priors that can stand beside them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from statreg.design.informative import without_separated
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts
from statreg.errors import InputError, counted, listing
from statreg.families import Family
from statreg.linalg import Array, PerRow
from statreg.linalg.blocks import Block, Source
from statreg.linalg.levels.dummies import Dummies
from statreg.linalg.matrix import Matrix
from statreg.priors import Penalty
from statreg.solvers.absorbed import solve_absorbed
from statreg.solvers.absorbed.separation import SeparationError
from statreg.solvers.absorbed.within import partialled
from statreg.tuning import Tuned, tune
from statreg.tuning.crossval import by_cross_validation
from statreg.tuning.dependence import Declared, Dependence, Units, outermost
from statreg.tuning.folds import FOLDS, Splitting
from statreg.tuning.groups import Group
from statreg.tuning.levels import GroupedLevels, Refit
from statreg.tuning.path import Path

_DUMMIES = "To fit them as dummies, write the factors as C(name) and leave the bar out."
_SEPARATED = (
    "The data separate: the columns and factors predict {} perfectly, which are dropped. The rest "
    "give no estimate of {}, whose effect may be infinite."
)


def tune_absorbed(
    rows: ModelRows, counts: RowCounts, family: Family, groups: list[Group], cov: Declared
) -> tuple[Tuned, RowCounts]:
    """As `tune`. Rows that turn out to have no finite fit are dropped, and counted."""
    _check(rows, family, groups)
    given = rows.n
    while True:
        try:
            tuned = tune(rows, family, groups, cov, AbsorbedLevels(rows))
            break
        except SeparationError as found:
            rows, counts = without_separated(rows, counts, found.positions, family.recession)
    lost = [tuned.rows.design.names[at] for at in np.flatnonzero(tuned.solution.aliasing.aliased)]
    if lost and rows.n < given:
        warning = _SEPARATED.format(counted(given - rows.n, "row"), listing(lost))
        counts = counts.with_warnings(warning)
    return tuned, counts


class AbsorbedLevels(GroupedLevels):
    """The factors of these rows, whose effects have a flat prior."""

    @cached_property
    def flat_df(self) -> int:  # type: ignore[override]
        return self.system(1.0).rank

    def system(self, weights: PerRow) -> Dummies:
        return Dummies(self.rows.groups, weights)

    def solve(self, rows: Source, family: Family, penalty: Penalty, start: Array | None) -> Refit:
        self._check_cells(rows.p)
        return Refit(*solve_absorbed(rows, family, penalty), self)

    def partialling(self, rows: Source) -> Callable[[Block], Block]:
        return partialled(rows.mapped(_with_dense_columns)).effects.applied

    def by_held_out_error(
        self,
        rows: ModelRows,
        family: Family,
        unit: Penalty,
        others: Penalty,
        by: Any,
        cov: Declared,
    ) -> Path:
        """By how well the columns predict within the levels, on levels that are held out.

        A level's rows have all had one mean taken off, so folds that parted them would leak.
        """
        self._check_cells(rows.p)
        largest = max(rows.design.absorbed_terms, key=lambda term: len(term.levels))
        units = Dependence.of(cov, rows.design).units(rows)
        units += [Units.of(rows, largest.columns)] if len(largest.levels) >= FOLDS else []
        splitting = Splitting(rows.n, outermost(units)[:1])
        return by_cross_validation(partialled(rows), family, unit, others, by or "cv", splitting)


def _with_dense_columns(block: Block) -> Block:
    return block._replace(X=Matrix(block.X.to_array().T))


def _check(rows: ModelRows, family: Family, groups: list[Group]) -> None:
    if family.is_robust or not family.is_smooth:
        raise InputError(
            f"factors cannot be absorbed under {family.name} noise, whose scale would shrink with "
            f"every level that is fitted. {_DUMMIES}"
        )
    for term in rows.design.terms:
        if rows.is_sparse[term.columns].any():
            raise InputError(
                f"{term.name} cannot be fitted beside absorbed factors, which would fill in its "
                f"sparse columns. {_DUMMIES}"
            )
    for group in groups:
        prior = group.prior
        if prior.is_learnt and prior.by == "evidence" and not rows.in_memory:
            raise InputError(
                f"the penalty on {group.name} cannot be tuned by marginal likelihood beside "
                f"absorbed factors on a Dask frame. Call compute() on it. {_DUMMIES}"
            )
        by_folds = prior.by in (None, "cv", "1se") and family.is_quadratic
        if prior.given_scale or (prior.is_learnt and not (by_folds or prior.by == "evidence")):
            raise InputError(
                f"the penalty on {group.name} cannot be tuned that way. Beside absorbed factors, "
                "it can be by cross-validation under Gaussian noise, and as "
                f"sr.Ridge(by='evidence') under any. Or give it as lam=. {_DUMMIES}"
            )
