"""Analysis of variance: a test for each term of a fit, or between nested fits."""

from __future__ import annotations

import pandas as pd

from statreg.analysis.anova.mixed import compare_mixed
from statreg.analysis.anova.nested import compare_nested
from statreg.analysis.anova.terms import by_terms
from statreg.errors import InputError
from statreg.fitted import FittedModel


def anova(fit: FittedModel, *others: FittedModel, type: int | None = None) -> pd.DataFrame:
    """Test each term of one fit, or each of several nested fits against the next smaller.

    Least squares gets F = (sum_sq / df) / scale. Binomial and Poisson fits get the likelihood
    ratio, in a column `lr_chi2`; `sum_sq`, the fall in deviance, and `F`, χ²/df, are not printed.
    A robust covariance or a robust family gets the Wald test under the fit's own covariance.
    So does a fit with smooths, each of which is tested as a whole, as in mgcv.
    A mixed model's terms get Wald tests, and several such fits the likelihood ratio.

    Parameters
    ----------
    fit, *others
        Maximum-likelihood fits, or one with smooths. Several must share their rows, response,
        weights and family.
    type
        For one fit. 1 tests each term after those before it; 2, the default, after all that do
        not contain it; 3 after all the others, with every factor's levels weighted equally.

    Returns
    -------
    DataFrame
        `df`, `sum_sq`, `F` and `p` for each term, and a last row `Residuals`. For several fits, a
        row for each, smallest first, with `df_resid` and `deviance` too. `attrs["test"]` names
        the test. Where each test has its own denominator, `df_den` gives it; a Wald test that
        has none is a χ², in `wald_chi2`. `sr.table` formats it for a paper.

    Examples
    --------
    >>> import statreg as sr
    >>> penguins = sr.datasets.load("penguins").dropna()
    >>> large = sr.fit("bill_depth_mm ~ species * sex", penguins)
    >>> sr.anova(large).round(2)
                  df  sum_sq       F     p
    term
    species        2.0  880.47  632.45  0.00
    sex            1.0  188.50  270.80  0.00
    species:sex    2.0    0.56    0.40  0.67
    Residuals    327.0  227.62     NaN   NaN
    >>> small = sr.fit("bill_depth_mm ~ species + sex", penguins)
    >>> round(float(sr.anova(small, large)["p"].iloc[-1]), 3)
    0.669
    """
    for model in (fit, *others):
        if not isinstance(model, FittedModel):
            raise InputError(
                f"anova takes fits, not {model.__class__.__name__}. Write anova(fit, type=2) or "
                "anova(small, large)."
            )
        if not model.has_tests:
            raise InputError(
                f"{model.formula!r} is a MAP fit, which has no p-values and so no ANOVA. Compare "
                "such fits with sr.compare, or refit with prior='flat'."
            )
        if others and model.smooths:
            raise InputError(
                f"{model.formula!r} has a smooth, so it is not nested in another fit. Test its "
                "terms with anova(fit): y ~ x + rbf(x) tests a curve against a line, and "
                "y ~ g * rbf(x) a curve for each group against a common one."
            )
    if others:
        if type is not None:
            raise InputError("type= is for the terms of one fit. Leave it out to compare fits.")
        is_mixed = any(model.design.random for model in (fit, *others))
        return (compare_mixed if is_mixed else compare_nested)([fit, *others])
    return by_terms(fit, 2 if type is None else type)
