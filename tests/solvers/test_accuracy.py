"""Correct digits, with no options: NIST's certified values, and exact rational arithmetic."""

import json
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from helpers import may_warn, shared_path

import statreg as sr

# These designs are ill-conditioned on purpose, and some are fitted exactly.
pytestmark = may_warn

REGRESSIONS = {
    "Norris": "y ~ x",
    "Pontius": "y ~ poly(x, 2, raw=True)",
    "NoInt1": "y ~ x - 1",
    "NoInt2": "y ~ x - 1",
    "Filip": "y ~ poly(x, 10, raw=True)",
    "Longley": "y ~ .",
    **{f"Wampler{k}": "y ~ poly(x, 5, raw=True)" for k in range(1, 6)},
}
ANOVAS = ["SiRstv", "AtmWtAg", *(f"SmLs0{k}" for k in range(1, 10))]


def nist(table, name):
    return json.loads(shared_path(f"nist/{table}.json").read_text())[name]


def nist_data(name):
    # Python's float rounds correctly; the parser of older pandas can be off in the last bit.
    return pd.read_csv(shared_path(f"nist/{name}.csv"), dtype=str).map(float)


def digits(values, truths):
    """The least log relative error; the log absolute error where the truth is zero."""
    assert np.isfinite(values).all()
    pairs = zip(map(Fraction, values), map(Fraction, truths), strict=True)
    worst = max(abs(value - truth) / (abs(truth) or 1) for value, truth in pairs)
    return -math.log10(max(worst, 1e-17))


@pytest.mark.parametrize("name", REGRESSIONS)
def test_nist_regressions_have_13_digits(name):
    fit = sr.fit(REGRESSIONS[name], nist_data(name))
    certified = nist("certified", name)
    assert digits(fit.params, certified["params"]) >= 13
    assert digits(fit.bse, certified["bse"]) >= 13


@pytest.mark.parametrize("name", ANOVAS)
def test_nist_anova_f_is_within_half_a_digit_of_attainable(name):
    fit = sr.fit("y ~ C(group)", nist_data(name))
    attainable = nist("attainable", name)["exact_float64"]["f_statistic"]
    certified = nist("certified", name)["f_statistic"]
    assert digits([fit.fvalue], [certified]) >= min(attainable - 0.5, 13)


def test_filip_with_rounded_powers_keeps_every_term():
    formula = "y ~ x + " + " + ".join(f"I(x**{k})" for k in range(2, 11))
    fit = sr.fit(formula, nist_data("Filip"))
    certified = nist("certified", "Filip")
    assert digits(fit.params, certified["params"]) >= 7
    assert digits(fit.bse, certified["bse"]) >= 7


def exact_least_squares(X, y):
    """Estimates and standard errors, by Gauss-Jordan elimination in fractions."""
    exact = np.frompyfunc(Fraction, 1, 1)
    X, y = exact(X), exact(y)
    n, p = X.shape
    table = np.hstack([X.T @ X, exact(np.eye(p))])
    for j in range(p):
        pivot = table[j] / table[j, j]
        table -= np.outer(table[:, j], pivot)
        table[j] = pivot
    inverse = table[:, p:]
    params = inverse @ (X.T @ y)
    residuals = y - X @ params
    return params, [math.sqrt(v * (residuals @ residuals) / (n - p)) for v in inverse.diagonal()]


def random_design_digits(exponent, noise, intercept):
    rng = np.random.default_rng(exponent)
    n, p = 40, 5
    left = np.linalg.qr(rng.normal(size=(n, p)))[0]
    right = np.linalg.qr(rng.normal(size=(p, p)))[0]
    X = (left * np.logspace(0, -exponent, p)) @ right
    y = X @ rng.uniform(1, 2, p) + intercept + noise * rng.normal(size=n)

    data = pd.DataFrame(X, columns=list("abcde")).assign(y=y)
    fit = sr.fit("y ~ ." if intercept else "y ~ . - 1", data)
    params, bse = exact_least_squares(np.column_stack([np.ones(n), X]) if intercept else X, y)
    return min(digits(fit.params, params), digits(fit.bse, bse))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("noise", [1e-6, 1.0])
@pytest.mark.parametrize("exponent", range(1, 10))
def test_random_designs_have_11_digits(exponent, noise, intercept):
    assert random_design_digits(exponent, noise, intercept) >= 11
