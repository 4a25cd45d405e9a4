"""The way from a specification and a frame to a fit: rows, penalties, solution, estimate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from statreg import checks
from statreg.data.frame import Dataset
from statreg.design.lagged import check_lags
from statreg.estimators import estimated
from statreg.fitted import FittedModel
from statreg.inference.aliasing import factors_first
from statreg.inference.grouped import estimate_class
from statreg.spec import FitSpec

F = TypeVar("F", bound=FittedModel)


def fitted_as(kind: type[F], spec: FitSpec, table: Dataset, required: Sequence[str] = ()) -> F:
    """A fit of this class, to the rows that also have the `required` columns."""
    family = spec.family.for_fitting()
    checks.check_family(family, table.in_memory)
    checks.check_interactions(spec, table)
    checks.check_weights(family, spec.is_sampled)
    rows, row_counts = spec.rows(table, family.check, required)
    checks.check_random(spec, bool(rows.design.random))
    check_lags(rows.design, spec.cov.columns)
    response = rows.design.response
    family.check_outcomes(response.label, response.levels, response.has_trials)
    row_counts = row_counts.with_warnings(*checks.offset_warnings(rows, family))

    tuned, row_counts = estimated(spec, family, rows, row_counts)
    rows, solution, groups, paths, warnings = tuned
    design = rows.design
    checks.check_rank(rows.n, solution.penalty.free, solution.aliasing.aliased)
    if spec.is_sampled:
        solution = replace(solution, family=solution.family.for_survey())
    estimate = estimate_class(design).solved(rows, solution)
    estimate = estimate if design.random else factors_first(estimate, design)
    row_counts = row_counts.with_warnings(*warnings, *checks.solver_warnings(estimate, design))
    spec = replace(spec, scope=design.learnt.scope)
    return kind(spec, design, estimate, row_counts, groups, paths)
