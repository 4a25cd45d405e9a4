"""Functions of the coefficients, against car's deltaMethod and against differences."""

import numpy as np
import pytest
from helpers import assert_close, reference

import statreg as sr
from statreg.inference import expressions

ENGEL = sr.datasets.load("engel")
FIT = sr.fit("foodexp ~ income + I(income^2)", ENGEL)


def test_delta_method():
    cases = reference("answers")[1]["delta"]
    table = sr.estimate(FIT, [case["text"] for case in cases])
    assert list(table.index) == [case["text"] for case in cases]
    assert_close(table[["estimate", "se"]], [[case["estimate"], case["se"]] for case in cases])


@pytest.mark.parametrize("function", expressions._FUNCTIONS)
def test_each_functions_derivative(function):
    (tree,) = expressions.parse(f"{function}(b / 2)", ["b"])
    below, here, above = (expressions.evaluate(tree, np.array([0.7 + h])) for h in (-1e-6, 0, 1e-6))
    assert_close(here.slopes[0], (above.value - below.value) / 2e-6, 1e-7)


@pytest.mark.parametrize("cov", [None, "HC3", sr.Cluster(ENGEL.index % 9)])
def test_a_linear_combination_has_the_fits_own_test(cov):
    fit = FIT.with_cov(cov)
    assert_close(sr.estimate(fit, list(fit.params.index)).iloc[:, :6], fit.tidy())
    table = sr.estimate(fit, {"rise": "income + 2000 * I(income^2) - 0.5"})
    assert_close(table.p["rise"], fit.test("income + 2000 * I(income^2) = 0.5").pvalue)


def test_a_hypothesis_may_use_functions_of_numbers():
    assert FIT.test("income = log(2)") == FIT.test(f"income = {float(np.log(2))!r}")


def test_what_has_no_value_is_nan():
    fit = sr.fit("foodexp ~ income + twice", ENGEL.assign(twice=2 * ENGEL.income))
    with pytest.warns(sr.StatregWarning, match="'twice' and 'log.-income.' are NaN"):
        table = sr.estimate(fit, ["income", "twice", "log(-income)"])
    assert list(table.se.isna()) == [False, True, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wealth / 2", "coefficients are"),
        ("income = 1", "one expression"),
        ("income, Intercept", "one expression"),
        ("", "missing"),
        ("income +", "missing"),
        ("open(income)", "these functions"),
        ("log(income, 2)", "one argument"),
        ("income.real", "cannot read"),
        (len, "as text"),
        ([], "as text"),
    ],
)
def test_a_refusal_gives_the_cause(text, message):
    with pytest.raises(sr.InputError, match=message):
        sr.estimate(FIT, text)
