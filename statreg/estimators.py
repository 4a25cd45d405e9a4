"""From a model's rows to its estimate: plain, with absorbed or random terms, or by two stages."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from statreg import checks
from statreg.design.informative import informative
from statreg.design.layout import Design
from statreg.design.source import ModelRows
from statreg.design.variables import RowCounts
from statreg.families import Family
from statreg.inference import two_stage
from statreg.linalg import Array
from statreg.linalg.threads import blas_threads_for
from statreg.priors import Flat, asks_for_jeffreys
from statreg.solvers.firth import under_jeffreys
from statreg.spec import FitSpec
from statreg.tuning import Tuned, tune
from statreg.tuning.absorbed import tune_absorbed
from statreg.tuning.groups import Group, assign, coded_for, flat_columns
from statreg.tuning.levels import Levels
from statreg.tuning.mixed import tune_mixed

# Tuning may widen a basis, so BLAS's threads are set for this many more columns.
_TUNED_COLUMNS = 100

# Each also returns the counts of the rows, as it may drop some that carry no information.
Estimator = Callable[[FitSpec, Family, ModelRows, RowCounts], tuple[Tuned, RowCounts]]


def estimator_for(design: Design) -> Estimator:
    if design.formula.instruments:
        return _two_stage
    if design.random:
        return _mixed
    return _absorbed if design.absorbed_terms else _plain


def _plain(
    spec: FitSpec, family: Family, rows: ModelRows, counts: RowCounts
) -> tuple[Tuned, RowCounts]:
    rows, groups, flat = _with_priors(spec, family, rows)
    rows = rows if flat.all() else rows.under_prior()
    checks.check_size(rows, flat)
    with _threads(rows, groups):
        tuned = tune(rows.with_learnt_shift(), family, groups, spec.cov, Levels())
        penalty = tuned.solution.penalty._replace(jeffreys=asks_for_jeffreys(spec.prior))
        solution = under_jeffreys(tuned.rows, replace(tuned.solution, penalty=penalty))
    return tuned._replace(solution=solution), counts


def _absorbed(
    spec: FitSpec, family: Family, rows: ModelRows, counts: RowCounts
) -> tuple[Tuned, RowCounts]:
    rows, counts = informative(rows, counts, family.recession, spec.drops_singletons)
    rows, groups, flat = _with_priors(spec, family, rows)
    checks.check_size(rows, flat)
    with _threads(rows, groups):
        return tune_absorbed(rows, counts, family, groups, spec.cov)


def _mixed(
    spec: FitSpec, family: Family, rows: ModelRows, counts: RowCounts
) -> tuple[Tuned, RowCounts]:
    rows, groups, flat = _with_priors(spec, family, rows)
    checks.check_size(rows, flat)
    with _threads(rows, groups):
        rows, jeffreys = rows.with_learnt_shift(), asks_for_jeffreys(spec.prior)
        return tune_mixed(rows, family, groups, spec.cov, spec.reml, jeffreys), counts


def _two_stage(
    spec: FitSpec, family: Family, rows: ModelRows, counts: RowCounts
) -> tuple[Tuned, RowCounts]:
    two_stage.check_model(rows.design, family, has_prior=spec.prior not in (None, "flat", Flat()))
    if rows.design.absorbed_terms:
        rows, counts = informative(rows, counts, family.recession, spec.drops_singletons)
    for stage in (rows.with_design(rows.design.of_instruments()), rows):
        checks.check_size(stage, flat_columns([], stage.design))
    warnings = two_stage.warnings_on(rows.design)
    with _threads(rows, []):
        return Tuned(*two_stage.solve_two_stage(rows, family), [], {}, warnings), counts


def _with_priors(
    spec: FitSpec, family: Family, rows: ModelRows
) -> tuple[ModelRows, list[Group], Array]:
    """The rows as coded for the priors, the priors' groups, and the mask of the flat columns."""
    groups = assign(rows.design, spec.prior)
    checks.check_priors(spec.prior, groups, family, rows.design)
    rows = coded_for(groups, rows)
    return rows, groups, flat_columns(groups, rows.design)


def _threads(rows: ModelRows, groups: list[Group]) -> AbstractContextManager[Any]:
    return blas_threads_for(rows.n, rows.dense_width + (_TUNED_COLUMNS if groups else 0))
