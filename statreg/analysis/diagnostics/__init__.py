"""Tests of a fit's assumptions, each with a plain reading."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.diagnostics import advice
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
    checks = _of_instruments(fit) if fit.estimate.is_instrumented else _of_residuals(fit)
    return pd.DataFrame(list(checks.values()), pd.Index(list(checks), name="assumption"))


def _of_residuals(fit: FittedModel) -> dict[str, Check]:
    rows_in_memory(fit, "diagnostics()")
    family, checks = fit.family, {}
    if fit.estimate.is_exact:
        return dict.fromkeys(["normality", "heteroscedasticity", "autocorrelation", "form"], _EXACT)
    if family.is_location:
        checks["normality"] = _normality(fit)
    if family.is_location or family.has_dispersion or family.measure == "density":
        # The size of the noise is fitted, so what can fail is how it follows the mean.
        checks["heteroscedasticity"] = _variance(fit)
    elif not fit.estimate.is_binary:
        test = PearsonTest.of(fit.estimate)
        if test.applies or family.shapes:
            checks["dispersion"] = _dispersion(fit, test)
    return checks | {"autocorrelation": _autocorrelation(fit), "form": _form(fit)}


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
    doubtful = (
        f"The residuals are not normal (skew {shape.skew:.2f}, kurtosis {shape.kurtosis:.2f}). "
        + advice.on_normality(fit, shape)
    )
    sound = "No sign that the residuals are not normal."
    return _check("Jarque-Bera", shape.jarque_bera, 2, shape.jarque_bera_p, sound, doubtful)


def _variance(fit: FittedModel) -> Check:
    found = fit.variance_test or breusch_pagan(fit.estimate)
    test = "Breusch-Pagan" + ("" if tests_every_column(fit.estimate) else " on the fitted values")
    if fit.family.is_location:
        sound = "No sign of unequal variances."
        doubtful = "The noise's spread changes with the predictors. "
    else:
        sound = "No sign that the variance departs from the family's."
        doubtful = "The variance does not follow the mean as the family assumes. "
    doubtful += advice.on_variance(fit)
    return _check(test, found.fvalue * found.df_num, found.df_num, found.pvalue, sound, doubtful)


def _dispersion(fit: FittedModel, test: PearsonTest) -> Check:
    reading = "No sign of more variance than the family allows."
    if test.pvalue < test.level:
        reading = f"The variance is {test.dispersion:.3g} times what the family allows. "
        is_due_to_few = test.discounted and test.discounted.pvalue >= test.level
        few = "That is due to a few events where very few were expected, and is not allowed for."
        reading += few if is_due_to_few else advice.on_dispersion(fit)
    return Check("Pearson chi-squared", float(test.statistic), test.df, test.pvalue, reading)


def _hat_between_neighbours(estimate: Estimate, root: Array) -> float:
    """The sum of the entries just above the diagonal of the hat matrix, given W^½."""
    assert estimate.inverse is not None
    rows, effects = estimate.local_rows, estimate.effects
    quadratic = estimate.inverse.matrix.quadratic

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
    doubtful = f"Neighbouring rows' residuals are correlated ({correlation:.2f}). "
    doubtful += advice.on_autocorrelation(fit)
    sound = "No sign of correlation along the rows' order."
    return _check(test, found.fvalue, 1, found.pvalue, sound, doubtful)


def _form(fit: FittedModel) -> Check:
    """Ramsey's RESET: do the square and cube of the linear predictor add anything?"""
    found = wald.from_chi_squared(np.nan, 0, np.inf)
    eta = fit.estimate.local_rows.each(fit.estimate.own_predictor)
    if fit.estimate.inverse is not None and np.ptp(eta) > 0:
        scores, centred = ScoreTests(fit), eta - eta.mean() * fit.design.spans_constant
        unit = centred / np.abs(centred).max()
        powers = np.array([unit * unit, unit * unit * unit]).T
        if fit.estimate.is_map:
            # A prior leaves some of the fit in the residuals, which must not pass for curvature.
            lines, root = np.array([unit**0, unit]).T, np.sqrt(scores.weights)[:, None]
            bent = powers - lines @ np.linalg.lstsq(lines * root, powers * root, rcond=None)[0]
            powers = bent * (np.abs(bent).max(axis=0) > _STRAIGHT)
        found = scores.jointly(powers)
    doubtful = f"The residuals bend with the fitted values. {advice.on_form(fit)}"
    sound = "No sign of a missing curve."
    return _check("RESET", found.fvalue, found.df_num, found.pvalue, sound, doubtful)
