"""From a model's rows to its estimate: plain, with absorbed or random terms, or by two stages."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from statreg import checks
from statreg.design.informative import informative
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts
from statreg.families import Family
from statreg.inference import two_stage
from statreg.linalg.threads import blas_threads_for
from statreg.priors import Flat, asks_for_jeffreys
from statreg.solvers.firth import under_jeffreys
from statreg.spec import FitSpec
from statreg.tuning import Tuned, tune
from statreg.tuning.groups import Group, assign, coded_for, flat_columns
from statreg.tuning.levels import Levels
from statreg.tuning.levels.absorbed import tune_absorbed
from statreg.tuning.levels.random import tune_mixed

# Tuning may widen a basis, so BLAS's threads are set for this many more columns.
_TUNED_COLUMNS = 100


def estimated(
    spec: FitSpec, family: Family, rows: ModelRows, counts: RowCounts
) -> tuple[Tuned, RowCounts]:
    """The solution, and the counts of the rows, some of which absorbed factors may drop."""
    design = rows.design
    if design.formula.instruments:
        two_stage.check_model(design, family, has_prior=spec.prior not in (None, "flat", Flat()))
    if design.absorbed_terms and not design.random:
        rows, counts = informative(rows, counts, family.recession, spec.drops_singletons)
    if design.formula.instruments:
        return _by_two_stages(rows, family), counts
    groups = assign(rows.design, spec.prior)
    checks.check_priors(spec.prior, groups, family, rows.design)
    rows, jeffreys = coded_for(groups, rows), asks_for_jeffreys(spec.prior)
    flat = flat_columns(groups, rows.design)
    rows = rows if flat.all() or design.grouped else rows.under_prior()
    checks.check_size(rows, flat)
    with _threads(rows, groups):
        rows = rows.with_learnt_shift()
        # Each is `tune`, with the grouped terms under their own prior.
        if design.random:
            return tune_mixed(rows, family, groups, spec.cov, spec.reml, jeffreys), counts
        if design.absorbed_terms:
            return tune_absorbed(rows, counts, family, groups, spec.cov)
        tuned = tune(rows, family, groups, spec.cov, Levels())
        penalty = tuned.solution.penalty._replace(jeffreys=jeffreys)
        solution = under_jeffreys(tuned.rows, replace(tuned.solution, penalty=penalty))
    return tuned._replace(solution=solution), counts


def _by_two_stages(rows: ModelRows, family: Family) -> Tuned:
    for stage in (rows.with_design(rows.design.of_instruments()), rows):
        checks.check_size(stage, flat_columns([], stage.design))
    warnings = two_stage.warnings_on(rows.design)
    with _threads(rows, []):
        return Tuned(*two_stage.solve_two_stage(rows, family), [], {}, warnings)


def _threads(rows: ModelRows, groups: list[Group]) -> AbstractContextManager[Any]:
    return blas_threads_for(rows.n, rows.dense_width + (_TUNED_COLUMNS if groups else 0))
