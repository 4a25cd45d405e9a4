"""A fit's summary: the model, its `coefficients`, its residuals and `remarks`."""

from __future__ import annotations

import numpy as np

from statreg.design.build import WEIGHTS
from statreg.fitted import FittedModel
from statreg.inference.residuals import Shape, shape
from statreg.inference.wald import LikelihoodRatio, WaldTest
from statreg.notation import joined, notation
from statreg.report import Report, Table, facts, format_number, format_p
from statreg.summary import coefficients
from statreg.summary.remarks import notes
from statreg.tuning.groups import Group

_METHODS = {
    "loo": "by leave-one-out",
    "cv": "by 10-fold cross-validation",
    "1se": "by the one-standard-error rule",
    "evidence": "by the evidence",
}


def summarise(fit: FittedModel, alpha: float) -> Report:
    tables = [_model(fit), *coefficients.tables(fit, alpha), _residuals(fit)]
    title = f"Regression results ({'MAP' if fit.estimate.is_map else 'MLE'})"
    return Report(title, tables, notes(fit))


def _number(value: float, digits: int = 5) -> str:
    return "undefined" if np.isnan(value) else format_number(value, digits)


def _p(value: float) -> str:
    return "undefined" if np.isnan(value) else format_p(value)


def _model(fit: FittedModel) -> Table:
    is_map, weights = fit.estimate.is_map, fit.spec.weights
    wide = {
        "Formula": " ".join(fit.formula.split()),
        "Noise": fit.family.describe(),
        "Prior": joined("; ", (_prior(fit, g) for g in fit.groups)) if is_map else "flat",
        "Covariance": fit.cov_type,
        "Weights": "given" if weights == WEIGHTS else weights,
    }
    r_squared = notation("R²" if fit.family.is_quadratic else "Pseudo-R²")
    pairs = {
        "Rows used": f"{fit.nobs:,}",
        "Rows dropped": f"{fit.row_counts.given - fit.nobs:,}",
        "Effective df" if is_map else "Df model": _number(fit.edf if is_map else fit.df_model),
        "Df residuals": _number(fit.df_resid),
        **{label: _number(value) for label, value in fit.family.facts(fit.estimate.goodness)},
        r_squared: _number(fit.rsquared, 4),
        "Adjusted " + r_squared: _number(fit.rsquared_adj, 4),
    }
    if not is_map:
        pairs |= _overall_test(fit.overall_test)
    pairs["Log-likelihood"] = _number(fit.llf, 6)
    if is_map:
        pairs["Log posterior"] = _number(fit.log_posterior, 6)
    if not np.isnan(fit.log_evidence):
        pairs["Log evidence"] = _number(fit.log_evidence, 6)
    pairs |= {"AIC": _number(fit.aic, 6), "BIC": _number(fit.bic, 6)}
    return facts([*pairs.items()], [(label, text) for label, text in wide.items() if text])


def _overall_test(test: WaldTest) -> dict[str, str]:
    if isinstance(test, LikelihoodRatio):
        return {"LR chi-squared": _number(test.fvalue * test.df_num), "p (LR)": _p(test.pvalue)}
    return {"F": _number(test.fvalue), "p (F)": _p(test.pvalue)}


def _prior(fit: FittedModel, group: Group) -> str:
    prior = group.prior
    if group in fit.smooths and prior.by == "evidence":
        return f"smooth on {group.label(fit.design)}, by REML"
    if not prior.lam:
        return f"flat on {group.name}"
    mix = f", L1 share {prior.l1_ratio:g}" if 0 < prior.l1_ratio < 1 else ""
    how = _METHODS[prior.by or ""] if group.name in fit.paths else "given"
    how = "from the prior's scale" if prior.given_scale else how
    strength = notation(f"λ = {format_number(prior.lam, 4)} {how}")
    return f"{prior.name} on {group.name}{mix}, " + strength


def _residuals(fit: FittedModel) -> Table:
    estimate = fit.estimate
    totals, condition = estimate.totals, estimate.condition_number
    found = Shape(*[np.nan] * 5) if estimate.is_exact else shape(totals, fit.nobs)
    pairs = {
        "Orthogonality gap": format_number(estimate.orthogonality().gap.max(), 2),
        "Mean residual": format_number(totals.residual / totals.weight, 3),
        notation("Durbin–Watson"): _number(found.durbin_watson, 4),
        "Condition number": "not computed" if np.isnan(condition) else format_number(condition, 3),
    }
    if fit.family.is_location:
        pairs |= {
            notation("Jarque–Bera"): _number(found.jarque_bera, 4),
            "p (JB)": _p(found.jarque_bera_p),
        }
        pairs |= {"Skew": _number(found.skew, 4), "Kurtosis": _number(found.kurtosis, 4)}
    return facts([*pairs.items()])
