"""Smaller models that start from the whole one's curvature, against fits from scratch."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close

import statreg as sr


@pytest.mark.parametrize("family", ["binomial", "probit", "poisson", "gamma"])
def test_each_terms_deviance_is_that_of_a_new_fit(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 18)) + rng.normal(size=(500, 1))).add_prefix("x")
    data["g"] = rng.choice(list("abcd"), 500)
    mean = np.exp(data.x0 - data.x1 / 10 + (data.g == "b") / 2)
    responses = {"poisson": rng.poisson(mean), "gamma": rng.gamma(3, mean)}
    data["y"] = responses.get(family, rng.uniform(size=500) < mean / (1 + mean))
    fit = sr.fit("y ~ .", data, family=family, cov="classical")
    terms = ["x0", "x1", "x17", "g"]
    smaller = [sr.fit(f"y ~ . - {term}", data, family=family).deviance for term in terms]
    assert_close(sr.anova(fit).sum_sq[terms], np.array(smaller) - fit.deviance, 1e-9, 1e-9)
