"""Tests of a fit's assumptions, each with a plain reading."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.diagnostics.omitted import ScoreTests
from statreg.arguments import rows_in_memory
from statreg.families.base import LEAST_INFORMATION
from statreg.fitted import FittedModel
from statreg.inference import residuals, wald
from statreg.inference.covariance.quasi import PearsonTest
from statreg.inference.estimate import Estimate
from statreg.inference.heteroscedasticity import breusch_pagan, tests_every_column
from statreg.linalg import Array
from statreg.linalg.blocks import Block
from statreg.linalg.matrix import Matrix

_ALPHA = 0.05
# Past this many coefficients, a fit leaves marks on its own residuals that tests must allow for.
_MANY = 50
# Values of order 1 that vary by less than this are constant, but for rounding.
_STRAIGHT = 1e-9


class Check(NamedTuple):
    test: str
    statistic: float
    df: float
    p: float
    reading: str


_EXACT = Check("none", np.nan, np.nan, np.nan, "The fit is exact: there is no noise to test.")


def diagnostics(fit: FittedModel) -> pd.DataFrame:
    """For each assumption that the family makes: `test`, `statistic`, `df`, `p`, `reading`."""
    estimate = fit.estimate
    if not estimate.is_instrumented:
        rows_in_memory(fit, "diagnostics()")
    if estimate.is_instrumented:
        checks = _of_instruments(fit)
    elif estimate.is_exact:
        names = ["normality", "heteroscedasticity", "autocorrelation", "form"]
        checks = dict.fromkeys(names, _EXACT)
    else:
        eta, checks = estimate.local_rows.each(estimate.own_predictor), {}
        if fit.family.is_location:
            checks = {"normality": _normality(fit), "heteroscedasticity": _variance(fit)}
        elif fit.family.has_dispersion or fit.family.measure == "density":
            # The size of the noise is fitted, so what can fail is how it follows the mean.
            checks = {"heteroscedasticity": _variance(fit)}
        elif not estimate.is_binary:
            checks = {"dispersion": _dispersion(fit)}
        checks |= {"autocorrelation": _autocorrelation(fit), "form": _form(fit, eta)}
    return pd.DataFrame(list(checks.values()), pd.Index(list(checks), name="assumption"))


def _of_instruments(fit: FittedModel) -> dict[str, Check]:
    """The score tests of form and autocorrelation assume least squares, so they are left out."""
    checks = {
        test.label: Check(test.name, test.statistic, test.df_num, test.p, test.reading)
        for test in fit.instrument_tests
    }
    estimate = fit.estimate
    if not estimate.is_exact:
        checks["normality"] = _normality(fit)
        if estimate.has_rows and estimate.rows.in_memory:
            checks["heteroscedasticity"] = _variance(fit)
    return checks


def _check(test: str, statistic: float, df: float, p: float, sound: str, doubtful: str) -> Check:
    if np.isnan(p):
        return Check(test, np.nan, np.nan, np.nan, "This model leaves nothing for the test to see.")
    return Check(test, float(statistic), float(df), float(p), doubtful if p < _ALPHA else sound)


def _normality(fit: FittedModel) -> Check:
    shape = residuals.shape(fit.estimate.totals, fit.nobs)
    if fit.family.is_robust:
        advice = "This family does not assume that they are."
    elif shape.skew**2 > (shape.kurtosis - 3) ** 2 / 4:
        advice = "Prediction intervals are off; try transforming the response."
    else:
        remedy = "; try family='t'" if shape.kurtosis > 3 else ""
        advice = f"Prediction intervals are off{remedy}."
    found = f"The residuals are not normal (skew {shape.skew:.2f}, kurtosis {shape.kurtosis:.2f}). "
    sound = "No sign that the residuals are not normal."
    return _check("Jarque-Bera", shape.jarque_bera, 2, shape.jarque_bera_p, sound, found + advice)


def _variance(fit: FittedModel) -> Check:
    found = fit.variance_test or breusch_pagan(fit.estimate)
    test = "Breusch-Pagan" + ("" if tests_every_column(fit.estimate) else " on the fitted values")
    advice = _standard_errors(fit, fit.cov.is_robust, "cov='HC3'")
    if not fit.family.is_smooth:
        advice = "Other quantiles will have other slopes."
    doubtful = f"The noise's spread changes with the predictors. {advice}"
    sound = "No sign of unequal variances."
    if not fit.family.is_location:
        doubtful = f"The variance does not follow the mean as the family assumes. {advice}"
        sound = "No sign that the variance departs from the family's."
    return _check(test, found.fvalue * found.df_num, found.df_num, found.pvalue, sound, doubtful)


def _dispersion(fit: FittedModel) -> Check:
    test = PearsonTest(fit.estimate.totals.powers[1], fit.df_resid, True)
    advice = _standard_errors(fit, fit.cov.is_robust or fit.scale > 1, "cov='quasi'")
    doubtful = f"The variance is {test.dispersion:.3g} times what the family allows. {advice}"
    sound = "No sign of more variance than the family allows."
    reading = doubtful if test.pvalue < test.level else sound
    return Check("Pearson chi-squared", float(test.statistic), test.df, test.pvalue, reading)


def _hat_between_neighbours(estimate: Estimate, root: Array) -> float:
    """The sum of the entries just above the diagonal of the hat matrix, given W^½."""
    assert estimate.inverse is not None
    rows, effects, quadratic = (
        estimate.local_rows,
        estimate.effects,
        estimate.inverse.matrix.quadratic,
    )

    def band(block: Block) -> tuple[float, list[Matrix]]:
        X = effects.net(block.X, block.groups) if effects else block.X
        X = X.scaled(root[block.span])
        return quadratic(X.moving_sums(2)).sum() / 2, [X.rows(np.array([0, -1]))]

    # (a + b)ᵀM(a + b) = aᵀMa + bᵀMb + 2aᵀMb, for neighbours in a block and then in two blocks.
    total, ends = rows.sum(band)
    for before, after in pairwise(ends):
        last, first = before.rows(np.array([1])), after.rows(np.array([0]))
        total += (quadratic(last + first) - quadratic(last) - quadratic(first))[0] / 2
    return total + (effects.band_sum(rows.groups, root) if effects else 0.0) - estimate.edf


def _autocorrelation(fit: FittedModel) -> Check:
    estimate, scores = fit.estimate, ScoreTests(fit, robust=False)
    root = np.sqrt(np.maximum(scores.weights, LEAST_INFORMATION))
    e = scores.psi / root
    correlation, test = (e[1:] @ e[:-1]) / (e @ e), "lag-1 correlation"
    if estimate.inverse is None:
        found = wald.from_chi_squared(np.nan, 1, np.inf)
    elif estimate.is_map or estimate.effects or fit.edf > _MANY:
        # Rows that share coefficients have residuals that oppose each other, by −H between them.
        correlation += _hat_between_neighbours(estimate, root) / fit.df_resid
        statistic = float(correlation * fit.df_resid) ** 2 / fit.nobs
        found = wald.from_chi_squared(statistic, 1, np.inf)
    else:
        test, found = "Breusch-Godfrey", scores.jointly((np.append(0.0, e[:-1]) / root)[:, None])
    cov = fit.spec.cov
    advice = _standard_errors(fit, cov.is_serial, "cov=sr.HAC() or sr.Cluster(column)")
    if cov.columns:
        advice = "The standard errors allow for it within clusters."
    doubtful = f"Neighbouring rows' residuals are correlated ({correlation:.2f}). {advice}"
    sound = "No sign of correlation along the rows' order."
    return _check(test, found.fvalue, 1, found.pvalue, sound, doubtful)


def _form(fit: FittedModel, eta: Array) -> Check:
    """Ramsey's RESET: do the square and cube of the linear predictor add anything?"""
    found = wald.from_chi_squared(np.nan, 0, np.inf)
    has_intercept = fit.design.has_intercept or fit.estimate.absorbs
    if fit.estimate.inverse is not None and np.ptp(eta) > 0:
        scores, centred = ScoreTests(fit), eta - eta.mean() * has_intercept
        unit = centred / np.abs(centred).max()
        powers = np.array([unit * unit, unit * unit * unit]).T
        if fit.estimate.is_map:
            # A prior leaves some of the fit in the residuals, which must not pass for curvature.
            lines, root = np.array([unit**0, unit]).T, np.sqrt(scores.weights)[:, None]
            bent = powers - lines @ np.linalg.lstsq(lines * root, powers * root, rcond=None)[0]
            powers = bent * (np.abs(bent).max(axis=0) > _STRAIGHT)
        found = scores.jointly(powers)
    doubtful = (
        "The residuals bend with the fitted values. Try poly(), rbf(), an interaction or a "
        "transform; orthogonality(against=...) tests candidates."
    )
    sound = "No sign of a missing curve."
    return _check("RESET", found.fvalue, found.df_num, found.pvalue, sound, doubtful)


def _standard_errors(fit: FittedModel, allowed_for: bool, remedy: str) -> str:
    if fit.estimate.has_l1:
        return "Prediction intervals do not allow for it."
    if allowed_for:
        return f"The standard errors ({fit.cov_type}) allow for it."
    if fit.estimate.marginal and remedy != "cov='quasi'":
        return "The standard errors do not allow for it; try another random term, or a transform."
    return f"The standard errors do not allow for it; use {remedy}."
