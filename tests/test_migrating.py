"""The conversions in docs/migrating.md give the same fit."""

import re

import pytest
from helpers import TESTS, assert_close

import statreg as sr

# What the page's code gave with statsmodels 0.15.
LASSO = [-39.46109668, 0.58154834, 1.03543609, 0.0]


def test_the_lasso_has_the_coefficients_that_statsmodels_gave():
    fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), prior=sr.Lasso(30.0))
    assert_close(fit.params, LASSO)


def test_the_pages_conversion_of_the_lasso_gives_them():
    pytest.importorskip("statsmodels")
    page = (TESTS.parent / "docs" / "migrating.md").read_text(encoding="utf-8")
    code = re.search(r"### The lasso in statsmodels.*?```python\n(.*?)```", page, re.S)[1]
    exec(code, names := {"sr": sr})
    assert_close([names["intercept"], *names["slopes"]], LASSO)
