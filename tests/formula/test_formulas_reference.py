"""Formulas against R's `terms` and `model.matrix`: random ones, and R's functions of factors."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn, reference

import statreg as sr

ROWS, *FORMULAS = reference("formulas")
TERM_ROWS, *TERMS = reference("terms")
DATA, TERM_DATA = pd.DataFrame(ROWS), pd.DataFrame(TERM_ROWS)
TERM_DATA["o"] = pd.Categorical(TERM_DATA.o, ["lo", "mid", "hi", "top"])
# R ignores a power of one term, and all that is crossed with no term.
REFUSED = {
    "y ~ (a + a + -b)^2 * z * x",
    "y ~ (a + a + a)^3",
    "y ~ (I(z^2) - (log(x) * log(x) + (factor(k) + factor(k) + factor(k))^3))",
    "y ~ ((-factor(k) / a):w + z %in% (a + z %in% a %in% w))",
    "y ~ 1 + (-poly(x, 2):a * x - b) + (w - w:factor(k) %in% x)",
    "y ~ (-a:(a * factor(k)) * b / b + poly(x, 2))",
    "y ~ b + -a / z",
    "y ~ log(x) %in% -x + (z + w) + (b - b) * factor(k) %in% poly(x, 2)",
    "y ~ 1 + (a:x) + -b / b:a * b + z + factor(k)",
    "y ~ 0 + -x %in% b / w - b + ((w - x) - b + w) + 0",
    "y ~ b - poly(x, 2) %in% (-a / poly(x, 2)) + 0",
    "y ~ ((a - -w * log(x):w) - z / x * (b + w + x)^2)",
}


def column_sums(fit):
    X = fit.design_matrix().to_numpy()
    return np.cos(np.arange(1, len(X) + 1)) @ X


def as_sets(terms):
    return [set(term.replace(" ", "").split(":")) for term in terms]


@may_warn
@pytest.mark.parametrize("case", FORMULAS, ids=lambda case: case["formula"])
def test_a_random_formula_has_rs_terms_rows_and_columns(case):
    if case["formula"] in REFUSED:
        with pytest.raises(sr.InputError, match="adds nothing|no term on the left"):
            sr.fit(case["formula"], DATA)
        return
    fit = sr.fit(case["formula"], DATA)
    terms = [term.name for term in fit.design.terms]
    assert as_sets(terms) == as_sets(["Intercept"] * case["intercept"] + case["terms"])
    assert fit.nobs == case["nobs"]
    if case["sums"] is not None:
        # The columns of an interaction come in the order of its name, which may differ.
        assert_close(np.sort(column_sums(fit)), np.sort(case["sums"]), atol=1e-9)
    if fit.nobs - fit.df_resid == case["rank"]:
        assert_close(fit.ssr, case["rss"])
    else:
        # Where margins are absent, R may code a term with too few columns to span it.
        assert case["sums"] is None
        assert fit.nobs - fit.df_resid > case["rank"] and fit.ssr < case["rss"]


@may_warn
@pytest.mark.parametrize("case", TERMS, ids=lambda case: case["term"])
def test_a_term_has_rs_columns_in_fitting_predicting_and_a_file(case, tmp_path):
    fit = sr.fit(f"y ~ {case['term']}", TERM_DATA)
    assert fit.nobs == case["nobs"]
    assert_close(column_sums(fit), case["sums"], atol=1e-10)
    assert_close(fit.ssr, case["rss"])
    if case["levels"] is not None:
        assert [str(level) for level in fit.design.variables[0].levels] == case["levels"]
    fit.save(tmp_path / "fit")
    for row in fit.fittedvalues.index[[0, 5, -1]]:
        new = TERM_DATA.loc[[row]].assign(o=lambda d: d.o.cat.remove_unused_categories())
        for model in (fit, sr.load(tmp_path / "fit")):
            assert_close(model.predict(new), fit.fittedvalues[[row]])


def test_polynomial_contrasts_are_exact_on_many_levels():
    count = 60
    # Gram's polynomials by their recurrence, in exact arithmetic.
    x = np.array([Fraction(2 * level - count + 1, 2) for level in range(count)])
    exact = [x**0, x]
    for k in range(1, count - 1):
        exact.append(
            x * exact[k] - Fraction(k**2 * (count**2 - k**2), 16 * k**2 - 4) * exact[k - 1]
        )
    expected = np.array(exact[1:], float).T
    data = {"g": [*range(count)] * 2, "y": np.cos(np.arange(2 * count))}
    X = sr.fit("y ~ C(g, contr.poly)", data).design_matrix().iloc[:count, 1:]
    assert_close(X, expected / np.linalg.norm(expected, axis=0), atol=1e-13)
