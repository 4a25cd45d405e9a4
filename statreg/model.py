"""`fit`: the one way from a formula and a frame to a result."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from formulaic import Formula

from statreg.data.frame import Dataset
from statreg.data.partitions import as_table
from statreg.errors import InputError, check_choice, warn
from statreg.families import as_family
from statreg.formula.caller import Functions, Scope, by_name, caller_scope
from statreg.formula.parse import as_text
from statreg.inference.default_covariance import as_covariance
from statreg.pipeline import fitted_as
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
    return fitted_as(Fit, spec, table, required)
