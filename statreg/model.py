"""`fit`: the one way from a formula and a frame to a result."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from formulaic import Formula

from statreg import checks, limits
from statreg.data.frame import Dataset
from statreg.data.partitions import as_table
from statreg.design.lagged import check_lags
from statreg.errors import InputError, TooFewRowsError, check_choice, warn
from statreg.estimators import estimator_for
from statreg.families import as_family
from statreg.formula.caller import Functions, Scope, by_name, caller_scope
from statreg.formula.parse import as_text, parse
from statreg.inference.aliasing import factors_first
from statreg.inference.default_covariance import as_covariance
from statreg.inference.grouped import estimate_class
from statreg.result import Fit
from statreg.spec import FitSpec, with_clusters, with_weights


def fit(
    formula: str | Formula,
    data: Any,
    *,
    family: Any = "gaussian",
    prior: Any = None,
    weights: Any = None,
    cov: Any = None,
    missing: str = "drop",
    reml: bool = True,
    functions: Functions = None,
) -> Fit:
    """Fit a regression by minimising Σᵢ wᵢ ρ(yᵢ, xᵢᵀβ) + λ (a‖β‖₁ + (1 − a)/2 ‖β‖²).

    Parameters
    ----------
    formula
        As in R: `"y ~ poly(x, 5) + rbf(x) + C(g)"`. It can call your own functions.
        `(1 + x | g)` adds random effects, as in lme4, and `y ~ x | firm + year` absorbs factors,
        as in fixest. `[x ~ z]` instruments x by z, for two-stage least squares.
        A `formulaic.Formula` works too.
    data
        A pandas, polars or Dask frame, an Arrow table, or a dict of columns.
    family
        The noise model, which sets ρ: `"gaussian"`, `"laplace"`, `"huber"`, `"t"`, `"mm"`,
        `"binomial"`, `"probit"`, `"poisson"`, `"negbin"`, `"gamma"`, `"tweedie"`, `"beta"`, or a
        `Family` such as `Quantile(0.9)`, `Binomial(link="cloglog")` or `Gaussian(link="log")`.
    prior
        `None` is flat, but for `rbf` and `words` terms, which each get a Gaussian prior.
        Data that separate get `"jeffreys"`, which is Firth's estimate, with profile intervals.
        `"flat"` is pure maximum likelihood. `"ridge"`, `"lasso"`, `"elasticnet"` or a prior
        object covers every term but the intercept. A dict gives priors term by term.
        A penalised factor has a column for every level, unless `C()` gives it contrasts.
    weights
        Precisions: a column name, a Series (aligned by index) or an array. Zero removes a row.
        `Frequency(column)` counts identical rows, and `Sampling(column)` holds survey weights.
    cov
        `None` is classical, unless the data rule that out: overdispersed counts get
        quasi-likelihood, and a response outside the family's support gets HC1. Or `"classical"`,
        `"quasi"`, `"HC0"` to `"HC3"`, `Cluster(column)` or `HAC()`.
    missing
        `"drop"` leaves out incomplete rows and counts them; `"raise"` refuses them.
    reml
        For random effects under Gaussian noise: REML, or with `False` maximum likelihood.
    functions
        Your own functions and constants for the formula: a dict by name, or a list of functions.
        They come before the variables where `fit` is called, and before the built-in names.

    Examples
    --------
    >>> import statreg as sr
    >>> fit = sr.fit("body_mass_g ~ flipper_length_mm + sex", sr.datasets.load("penguins"))
    >>> fit.nobs, round(fit.rsquared, 3)
    (333, 0.806)
    """
    settings = family, prior, weights, cov, missing, functions, reml
    spec, table = prepare(formula, data, caller_scope(), *settings)
    result = fit_spec(spec, table)
    for message in result.warnings:
        warn(message)
    return result


def prepare(
    formula: str | Formula,
    data: Any,
    scope: Mapping[str, Any],
    family: Any = "gaussian",
    prior: Any = None,
    weights: Any = None,
    cov: Any = None,
    missing: str = "drop",
    functions: Functions = None,
    reml: bool = True,
) -> tuple[FitSpec, Dataset]:
    """Check the settings, and make weights and clusters columns of the data."""
    check_choice("missing", missing, ["drop", "raise"])
    check_choice("reml", reml, [True, False])
    if isinstance(data, str) and not isinstance(formula, str):
        raise InputError("the formula comes first, and then the data.")
    table = as_table(data)
    covariance, table = with_clusters(as_covariance(cov), table)
    prior = dict(prior) if isinstance(prior, Mapping) else prior
    given = Scope(by_name(functions))
    names: Any = ChainMap(given, scope) if given else scope  # type: ignore[arg-type]
    settings = as_family(family), prior, None, covariance, missing, given
    return with_weights(
        FitSpec(as_text(formula), names, *settings, reml=bool(reml)), weights, table
    )


def fit_spec(spec: FitSpec, table: Dataset, required: Sequence[str] = ()) -> Fit:
    """Fit a specification to the rows that also have the `required` columns.

    The result's `warnings` are left for the caller to give.
    """
    family = spec.family.for_fitting()
    checks.check_family(family, table.in_memory)
    _check_interactions(spec, table)
    checks.check_weights(family, spec.is_sampled)
    rows, row_counts = spec.rows(table, family.check, required)
    _check_random(spec, bool(rows.design.random))
    check_lags(rows.design, spec.cov.columns)
    checks.check_response(rows.design.response, family)

    tuned, row_counts = estimator_for(rows.design)(spec, family, rows, row_counts)
    rows, solution, groups, paths, warnings = tuned
    design = rows.design
    checks.check_rank(rows.n, solution.penalty.free, solution.aliasing.aliased)
    estimate = estimate_class(design).solved(rows, solution)
    estimate = estimate if design.random else factors_first(estimate, design)
    row_counts = row_counts.with_warnings(*warnings, *checks.solver_warnings(estimate, design))
    spec = replace(spec, scope=design.learnt.scope)
    return Fit(spec, design, estimate, row_counts, groups, paths, fitter=fit_spec)


def _check_random(spec: FitSpec, is_mixed: bool) -> None:
    if not (is_mixed or spec.reml):
        raise InputError("reml=False is for random effects, as in (1 | g), and there are none.")
    if is_mixed and spec.is_sampled:
        raise InputError(
            "random effects cannot be fitted with Sampling weights. Leave them out, and use "
            "cov=sr.Cluster."
        )


def _check_interactions(spec: FitSpec, table: Dataset) -> None:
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
