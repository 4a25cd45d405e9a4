"""A fit's summary: the model, its `coefficients`, its residuals, and the notes below them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from statreg.bases.smooth import Smooth
from statreg.checks import separation_text
from statreg.design.lagged import lagged_responses
from statreg.errors import counted, listing
from statreg.fitted import FittedModel
from statreg.inference.residuals import Shape, shape
from statreg.inference.wald import LikelihoodRatio, WaldTest
from statreg.notation import joined, notation
from statreg.report import Report, Table, facts, format_number, format_p
from statreg.summary import absorbed, coefficients, instruments, random_terms
from statreg.tuning.groups import Group

_METHODS = {
    "loo": "by leave-one-out",
    "cv": "by 10-fold cross-validation",
    "1se": "by the one-standard-error rule",
    "evidence": "by marginal likelihood",
}
# Residuals round more coarsely than a solver's own sums.
_WORST_ACCEPTABLE_GAP = 1e-6
# A fit may be overfitted with fewer rows a slope than this, unless it has only a slope or two.
_LEAST_ROWS, _LEAST_SLOPES = 10, 3
# Past this, the coefficients have lost about half their digits.
_ILL_CONDITIONED = 1e7
# An edf that prints as 0.00.
_NO_EDF = 0.005


def summarise(fit: FittedModel, alpha: float) -> Report:
    tables = [
        _model(fit),
        *coefficients.tables(fit, alpha),
        *instruments.tables(fit),
        *random_terms.tables(fit),
        _residuals(fit),
    ]
    title = f"Regression results ({fit.kind})"
    return Report(title, tables, notes(fit))


def _number(value: float, digits: int = 5) -> str:
    return "undefined" if np.isnan(value) else format_number(value, digits)


def _p(value: float) -> str:
    return "undefined" if np.isnan(value) else format_p(value)


def _model(fit: FittedModel) -> Table:
    is_map = fit.estimate.is_map
    shrinks, goodness = is_map or fit.design.random, fit.estimate.goodness
    wide = {
        "Formula": " ".join(fit.formula.split()),
        "Absorbed": absorbed.described(fit),
        "Instruments": instruments.described(fit),
        "Family": fit.family.describe(),
        "Prior": _priors(fit),
        "Covariance": fit.cov_type,
        "Intervals": inversion.label if (inversion := fit.uncertainty.inversion) else None,
        "Weights": fit.spec.describe_weights(),
    }
    r_squared = notation("R²" if fit.family.is_quadratic else "Pseudo-R²")
    noise = random_terms.noise_facts(fit) if fit.design.random else fit.family.facts(goodness)
    pairs = {
        "Rows used": f"{fit.nobs:,}",
        "Rows dropped": f"{fit.row_counts.given - fit.nobs:,}",
        **({"Effective df": _number(fit.edf)} if shrinks else {"Df model": _number(fit.df_model)}),
        "Df residuals": _number(fit.df_resid),
        **{label: _number(value) for label, value in noise},
        r_squared: _number(fit.rsquared, 4),
        "Adjusted " + r_squared: _number(fit.rsquared_adj, 4),
    }
    if fit.estimate.absorbs:
        pairs["Within " + r_squared] = _number(fit.rsquared_within, 4)
    if not is_map:
        pairs |= _overall_test(fit.overall_test)
    pairs |= _likelihoods(fit) if fit.estimate.has_likelihood else {"Log-likelihood": "none"}
    return facts([*pairs.items()], [(label, text) for label, text in wide.items() if text])


def _likelihoods(fit: FittedModel) -> dict[str, str]:
    pairs = {"Log-likelihood": _number(fit.llf, 6)}
    if fit.estimate.is_map:
        pairs["Log posterior"] = _number(fit.log_posterior, 6)
    if not np.isnan(fit.log_evidence) and fit.log_evidence != fit.llf:
        kind = "REML" if fit.kind == "REML" else "Marginal"
        pairs[f"{kind} log-likelihood"] = _number(fit.log_evidence, 6)
    return pairs | {"AIC": _number(fit.aic, 6), "BIC": _number(fit.bic, 6)}


def _overall_test(test: WaldTest) -> dict[str, str]:
    if not np.isinf(test.df_den):
        return {"F": _number(test.fvalue), "p (F)": _p(test.pvalue)}
    kind = "LR" if isinstance(test, LikelihoodRatio) else "Wald"
    statistic = _number(test.fvalue * test.df_num)
    return {f"{kind} chi-squared": statistic, f"p ({kind})": _p(test.pvalue)}


def _priors(fit: FittedModel) -> str:
    is_jeffreys = fit.estimate.penalty.jeffreys
    if not fit.estimate.is_map:
        return "Jeffreys" if is_jeffreys else "flat"
    rest = ["Jeffreys on the rest"] if is_jeffreys else []
    return joined("; ", [*(_prior(fit, group) for group in fit.groups), *rest])


def _prior(fit: FittedModel, group: Group) -> str:
    prior = group.prior
    if group in fit.smooths and prior.by == "evidence":
        return f"smooth on {group.label(fit.design)}, by REML"
    if not prior.lam:
        return f"flat on {group.name}"
    mix = f", L1 share {prior.l1_ratio:g}" if 0 < prior.l1_ratio < 1 else ""
    how = _METHODS[prior.by or ""] if group.name in fit.paths else "given"
    if group.name in fit.paths and (folds := fit.paths[group.name].folds):
        how = f"{how} on" if prior.by == "1se" else "by"
        how += f" {folds} cross-validation"
    how = "from the prior's scale" if prior.given_scale else how
    strength = notation(f"λ = {format_number(prior.lam, 4)} {how}")
    return f"{prior.name} on {group.name}{mix}, " + strength


def _residuals(fit: FittedModel) -> Table:
    estimate = fit.estimate
    totals, condition = estimate.totals, estimate.condition_number
    found = Shape(*[np.nan] * 5) if estimate.is_exact else shape(totals, fit.nobs)
    pairs = {
        "Orthogonality gap": format_number(estimate.worst_gap, 2),
        "Mean residual": format_number(totals.residual / totals.weight, 3),
        "Condition number": "not computed" if np.isnan(condition) else format_number(condition, 3),
    }
    if fit.family.is_location:
        pairs |= {"Skew": _number(found.skew, 4), "Kurtosis": _number(found.kurtosis, 4)}
    pairs[notation("Durbin–Watson")] = _number(found.durbin_watson, 4)
    if fit.family.is_location:
        pairs[notation("Jarque–Bera")] = _number(found.jarque_bera, 4)
        pairs["p (JB)"] = _p(found.jarque_bera_p)
    if test := fit.variance_test:
        pairs[notation("Breusch–Pagan")] = _number(test.fvalue * test.df_num, 4)
        pairs["p (BP)"] = _p(test.pvalue)
    return facts([*pairs.items()])


def notes(fit: FittedModel) -> tuple[str, ...]:
    return (
        *fit.warnings,
        *filter(None, [fit.spec.search]),
        *_on_rows(fit),
        *absorbed.notes(fit),
        *random_terms.notes(fit),
        *_on_dynamics(fit),
        *_on_columns(fit),
        *coefficients.listed(fit)[1],
        *fit.uncertainty.notes,
        *instruments.notes(fit),
        *fit.family.notes(fit.estimate.goodness),
        *_on_the_optimum(fit),
    )


def _first(texts: list[str], most: int) -> str:
    return ", ".join(texts if len(texts) <= most else [*texts[:most], "..."])


def _on_dynamics(fit: FittedModel) -> Iterator[str]:
    design = fit.design
    if not design.learnt.whole_column or fit.estimate.is_instrumented:
        return
    fixed = [term.columns for term in design.absorbed_terms]
    fixed += [variable.columns for variable in design.variables if variable.levels]
    random = [term.columns for term in design.random]
    for factors, bias in ((fixed, "too low (Nickell 1981)"), (random, "too high")):
        if lags := lagged_responses(design, factors):
            yield (
                f"{listing(lags)} is correlated with the units' effects. With few periods a unit, "
                f"its coefficient is {bias}, however many units there are."
            )


def _on_rows(fit: FittedModel) -> Iterator[str]:
    row_counts, estimate = fit.row_counts, fit.estimate
    if row_counts.incomplete:
        worst = sorted(row_counts.missing.items(), key=lambda item: -item[1])
        where = _first([f"{name} ({count:,})" for name, count in worst], 6)
        yield f"{counted(row_counts.incomplete, 'row')} dropped for missing values: {where}."
    if row_counts.weightless:
        cause = "no trials or no weight" if fit.design.response.has_trials else "a weight of zero"
        yield f"{counted(row_counts.weightless, 'row')} dropped for {cause}."
    if not fit.df_resid:
        yield (
            "The fit is saturated: it has as many coefficients as rows, and passes through them "
            "all. The noise, standard errors, tests and intervals are undefined."
        )
    elif not estimate.null_deviance:
        yield notation("The response is constant, so R² and the tests are undefined.")
    elif estimate.is_exact:
        yield "The fit is exact to rounding, so standard errors and tests mean nothing."
    elif (rows := _rows_a_slope(fit)) < _LEAST_ROWS:
        yield (
            f"Fewer than ten rows a slope ({rows:.2g}): the fit may be overfitted. "
            "sr.cross_validate shows how well it predicts."
        )
    if far := estimate.high_leverage:
        yield (
            f"High leverage in {counted(len(far), 'row')} (index {_first(far, 5)}): a robust loss "
            "resists outliers in the response, not in the predictors."
        ) + ("" if fit.spec.is_sampled else " family='mm' resists both.")


def _rows_a_slope(fit: FittedModel) -> float:
    """The rule of thumb for overfitting, or infinity where it does not apply.

    Factors do not count: an experiment's cells and a panel's units have few rows by design. A row
    of counts or trials is worth its information, which is about its number of events.
    """
    estimate, size = fit.estimate, float(fit.nobs)
    if fit.paths or fit.smooths or size >= _LEAST_ROWS * fit.edf:
        return np.inf
    if fit.family.measure == "probability":
        size = max(size, estimate.totals.curvature / fit.scale)
    # As in `means`, a number with two values is a factor.
    two_valued = {name for name, extent in fit.predictor.extents.items() if not extent.has_middle}
    is_number = [not (v.levels or two_valued >= {*v.columns}) for v in fit.design.variables]
    sloped = [term for term in fit.design.terms if any(is_number[at] for at in term.variables)]
    slopes = sum(estimate.column_edf[term.columns].sum() for term in sloped)
    return (size - fit.edf + slopes) / slopes if round(slopes) >= _LEAST_SLOPES else np.inf


def _on_columns(fit: FittedModel) -> Iterator[str]:
    design, estimate = fit.design, fit.estimate
    by_columns = estimate.aliased & ~absorbed.spanned(fit)
    if aliased := [design.names[at] for at in np.flatnonzero(by_columns)]:
        yield f"Aliased with other columns, and so not estimated: {listing(aliased, 10)}."
    if references := design.references():
        yield f"Reference levels: {', '.join(f'{k} = {v}' for k, v in references.items())}."
    if design.response.levels:
        failure, success = design.response.levels
        yield f"The model gives the chance that {design.response.name} is {success}, not {failure}."
    if not design.spans_constant:
        yield notation(
            "There is no intercept, so R² and F are measured from zero, not from the mean."
        )
    if not estimate.is_map and estimate.condition_number > _ILL_CONDITIONED:
        yield (
            "The condition number is large: columns are nearly collinear or far from zero, so "
            "single coefficients are sensitive to small changes in the data."
        )
    smooths = []
    for term in design.terms:
        if isinstance(term.basis, Smooth):
            continue
        if term.basis and estimate.is_map and estimate.column_edf[term.columns].sum() < _NO_EDF:
            yield f"{term.name} is shrunk to zero: it adds nothing to the other terms."
        elif term.basis and not term.basis.sparse:
            smooths.append(term.name)
    if smooths:
        yield (
            f"The columns of {listing(smooths)} overlap the intercept and any other term in the "
            "same variables, whose rows are then not effects. sr.effects gives those."
        )


def _on_the_optimum(fit: FittedModel) -> Iterator[str]:
    estimate = fit.estimate
    if estimate.separation_direction is not None and not estimate.separates:
        yield (
            f"{separation_text(estimate, fit.design)}. These are Firth's estimates, under "
            "Jeffreys' prior, which are finite."
        ) + ("" if fit.design.random else " prior='flat' gives maximum likelihood.")
    if fit.smooths and fit.has_tests:
        yield (
            "Each smooth is centred, and is tested as a whole against no effect, less any straight "
            "line that another term holds. Its intervals are credible intervals."
        )
    elif estimate.is_map and fit.uncertainty.matrix is not None:
        yield notation(
            "Under a Gaussian prior, the spreads are posterior SDs and the intervals are credible "
            "intervals, at the λ shown. There are no p-values."
        )
    gap = estimate.worst_gap
    if gap > _WORST_ACCEPTABLE_GAP and not (estimate.separates or estimate.is_exact):
        yield f"The residuals are not orthogonal as the optimum requires: the gap is {gap:.1e}."
