"""Links, cbind, the negative binomial, Gamma, Tweedie and Beta against stored results from R."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, reference

import statreg as sr

COLUMNS, *CASES = reference("glm_families")
DATA = pd.DataFrame(COLUMNS)
FAMILIES = {
    "cloglog": sr.Binomial("cloglog"),
    "gaussian log": sr.Gaussian(link="log"),
    "gamma inverse": sr.Gamma("inverse"),
    "gamma identity": sr.Gamma("identity"),
    "tweedie 1.5": sr.Tweedie(),
    "tweedie 1.2": sr.Tweedie(1.2),
}


def without_x(fit):
    formula, spec = fit.formula + " - x", fit.spec
    return sr.fit(formula, DATA, family=spec.family, weights=spec.weights, cov="classical")


MEASURES = {
    "deviance": lambda fit: fit.deviance,
    "null_deviance": lambda fit: fit.null_deviance,
    "scale": lambda fit: fit.scale,
    "aic": lambda fit: fit.aic,
    "llf": lambda fit: fit.llf,
    "mean": lambda fit: fit.predict(DATA.head(3)),
    "se": lambda fit: fit.predict_interval(DATA.head(3), kind="mean")["se"],
    "standardized": lambda fit: fit.influence()["standardized"].head(3),
    "cooks": lambda fit: fit.influence()["cooks_distance"].head(3),
    "hc0": lambda fit: fit.with_cov("HC0").bse,
    "x_p": lambda fit: [sr.anova(fit)["p"]["x"], sr.anova(without_x(fit), fit)["p"].iloc[1]],
    "theta": lambda fit: fit.family.theta,
    "theta_se": lambda fit: fit.family.theta_se,
    "precision": lambda fit: fit.family.precision,
}


@pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c['family']}, {c['formula']}")
def test_against_r(case):
    family = FAMILIES.get(case["family"], case["family"])
    fit = sr.fit(case["formula"], DATA, family=family, weights=case["weights"], cov="classical")
    expected = np.array(case["coefficients"])
    assert_close(np.column_stack([fit.params, fit.bse]), expected[:, :2], rtol=1e-6, atol=1e-8)
    assert_close(fit.pvalues, expected[:, 3], rtol=1e-4)
    for name, measure in MEASURES.items():
        if case.get(name) is not None:
            # glm.nb takes theta's standard error a step before its last; tiny p-values magnify.
            rtol = 1e-4 if name in ("theta_se", "x_p") else 1e-6
            np.testing.assert_allclose(measure(fit), case[name], rtol=rtol, err_msg=name)
    assert not fit.warnings
