"""`fit`: the one way from a formula and a frame to a result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from statreg.design.build import WEIGHTS, build
from statreg.design.frame import Table, as_table
from statreg.design.functions import caller_scope
from statreg.errors import InputError, check_choice, counted, listing, warn
from statreg.families import Family, as_family
from statreg.inference.covariance import as_covariance
from statreg.inference.estimate import Estimate
from statreg.recipe import Recipe, with_clusters
from statreg.result import Fit
from statreg.solvers import Solution
from statreg.tuning import check_size, tune
from statreg.tuning.groups import assign


def fit(
    formula: str,
    data: Any,
    *,
    family: Any = "gaussian",
    prior: Any = None,
    weights: Any = None,
    cov: Any = "classical",
    missing: str = "drop",
) -> Fit:
    """Fit a regression by minimising Σᵢ wᵢ ρ(yᵢ, xᵢᵀβ) + λ (a‖β‖₁ + (1 − a)/2 ‖β‖²).

    Parameters
    ----------
    formula
        As in R: `"y ~ poly(x, 5) + rbf(x) + C(g)"`. It can call your own functions.
    data
        A pandas, polars or Dask frame, an Arrow table, or a dict of columns.
    family
        The noise model, which sets ρ: `"gaussian"`, `"laplace"`, `"huber"`, `"t"`,
        `"binomial"`, `"poisson"`, or a `Family` such as `Quantile(0.9)`.
    prior
        `None` is flat, but for `rbf` and `words` terms, which each get a Gaussian prior.
        `"flat"` is pure maximum likelihood. `"ridge"`, `"lasso"`, `"elasticnet"` or a prior
        object covers every term but the intercept. A dict gives priors term by term.
    weights
        Precisions: a column name, a Series (aligned by index) or an array. Zero removes a row.
    cov
        `"classical"`, `"HC0"` to `"HC3"`, `Cluster(column)` or `HAC(lags)`.
    missing
        `"drop"` leaves out incomplete rows and counts them; `"raise"` refuses them.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("body_mass_g ~ flipper_length_mm + sex", sr.datasets.load("penguins"))
    >>> fit.nobs, round(fit.rsquared, 3)
    (333, 0.806)
    """
    recipe, table = prepare(formula, data, caller_scope(), family, prior, weights, cov, missing)
    result = cook(recipe, table)
    for message in result.warnings:
        warn(message)
    return result


def prepare(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    family: Any = "gaussian",
    prior: Any = None,
    weights: Any = None,
    cov: Any = "classical",
    missing: str = "drop",
) -> tuple[Recipe, Table]:
    """Check the settings, and make weights and clusters columns of the data."""
    check_choice("missing", missing, ["drop", "raise"])
    table = as_table(data)
    if weights is not None and not isinstance(weights, str):
        table, weights = table.with_column(WEIGHTS, weights), WEIGHTS
    covariance, table = with_clusters(as_covariance(cov), table)
    prior = dict(prior) if isinstance(prior, Mapping) else prior
    return Recipe(formula, scope, as_family(family), prior, weights, covariance, missing), table


def cook(recipe: Recipe, table: Table) -> Fit:
    """Fit a recipe to some data. The result's `warnings` are left for the caller to give."""
    family = recipe.family.begun()
    if not table.in_memory and not family.by_blocks:
        raise InputError(
            f"{family.name} noise needs all the residuals at once, so it cannot be fitted to a "
            "Dask frame. Use family='t', or collect the frame first."
        )
    rows, census = build(
        recipe.formula,
        table,
        recipe.scope,
        family.check,
        weights=recipe.weights,
        required=recipe.cov.columns,
        drop_missing=recipe.missing == "drop",
    )
    _check_response(rows.design.response, family)
    groups = assign(rows.design, recipe.prior)
    check_size(rows, groups)
    flat_columns = rows.p - sum(
        rows.design.terms[at].columns.stop - rows.design.terms[at].columns.start
        for group in groups
        if group.prior.lam != 0
        for at in group.terms
    )
    if flat_columns > rows.n and not any(v.levels for v in rows.design.variables):
        raise _too_few_rows(flat_columns, rows.n)
    rows.learn_shift()
    rows, solution, groups, paths = tune(rows, family, groups)
    if flat_columns > rows.n and flat_columns - solution.span.aliased.sum() >= rows.n:
        raise _too_few_rows(flat_columns, rows.n)
    design = rows.design
    estimate = Estimate(rows, solution, rows.n, design.shift, design.has_intercept)
    census.warnings += _solver_warnings(solution, estimate, design.names)
    recipe = replace(recipe, scope=design.learnt.scope)
    return Fit(recipe, design, estimate, census, groups, paths)


def _check_response(response: Any, family: Family) -> None:
    levels = response.levels
    if levels is None or (family.takes_two_levels and len(levels) == 2):
        return
    needs = "two levels" if family.takes_two_levels else "numbers"
    hint = " For two levels, use family='binomial'." if len(levels) == 2 else ""
    raise InputError(
        f"the response {response.label!r} has the levels {listing(levels)}, but {family.name} "
        f"noise needs {needs}.{hint}"
    )


def _too_few_rows(columns: int, rows: int) -> InputError:
    return InputError(
        f"the model has more unpenalised columns ({columns:,}) than the data has usable rows "
        f"({counted(rows, 'row')}). Use fewer columns, or prior='ridge' or prior='lasso'."
    )


def _solver_warnings(solution: Solution, estimate: Estimate, names: list[str]) -> list[str]:
    if solution.drift is not None:
        drift = np.abs(estimate.raw(solution.drift)) * np.sqrt(estimate.totals.column_squares)
        moving = [
            name for name, size in zip(names, drift, strict=True) if size > 1e-3 * drift.max()
        ]
        return [
            f"The data separate: some rows are predicted perfectly, so the estimates of "
            f"{listing(moving)} grow without limit, and they and their standard errors mean "
            "nothing. Use a prior, such as prior='ridge'."
        ]
    if solution.converged:
        return []
    return [f"The solver did not converge: it stopped at an optimality gap of {solution.gap:.1e}."]
