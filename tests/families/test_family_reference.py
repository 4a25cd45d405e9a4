"""Other noise models and priors against R's glm, rq, rlm and glmnet."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, reference, shared_csv

import statreg as sr


def each(name, *fields):
    def label(case):
        return ", ".join(str(case[field]) for field in ["formula", *fields, "weights"])

    return pytest.mark.parametrize("case", reference(name), ids=label)


def data_of(case):
    name = case["data"]
    return pd.DataFrame(reference(name)) if name == "simulated" else sr.datasets.load(name)


def fit_like(case, **options):
    return sr.fit(case["formula"], data_of(case), weights=case["weights"], **options)


@each("glm", "family")
def test_glm(case):
    fit = fit_like(case, family=case["family"], cov="classical")
    expected = np.array(case["coefficients"])
    assert_close(np.column_stack([fit.params, fit.bse, fit.tvalues]), expected[:, :3], rtol=1e-6)
    assert_close(fit.pvalues, expected[:, 3], rtol=1e-4)
    assert_close([fit.llf, fit.aic, fit.bic], [case["llf"], case["aic"], case["bic"]])
    assert fit.df_resid == case["df_resid"]
    assert "deviance" in str(fit.summary()).lower()

    new = data_of(case).iloc[case["rows"]]
    assert_close(fit.predict(new), case["mean"], rtol=1e-6)
    assert_close(fit.predict_interval(new, kind="mean")["se"], case["se"], rtol=1e-6)


@each("rq", "tau")
def test_rq(case):
    fit = fit_like(case, family=sr.Quantile(case["tau"]), cov="classical")
    assert_close(fit.params, case["params"])
    assert_close(fit.bse, case["bse_nid"], rtol=1e-5)
    if case["llf"] is not None:
        assert_close(fit.llf, case["llf"])
        assert_close(fit.aic, -2 * case["llf"] + 2 * (len(case["params"]) + 1))


@each("rlm", "k")
def test_rlm(case):
    fit = fit_like(case, family=sr.Huber(k=case["k"]))
    assert_close(fit.params, case["params"], rtol=1e-6)
    assert_close(fit.bse, case["bse"], rtol=1e-6)
    assert_close(fit.family.sigma, case["sigma"], rtol=1e-6)


@each("glmnet", "l1_ratio", "standardize")
def test_glmnet(case):
    lam, ratio, standardize = case["lam"], case["l1_ratio"], case["standardize"]
    if ratio in (0, 1):
        prior = (sr.Lasso if ratio else sr.Ridge)(lam, standardize=standardize)
    else:
        prior = sr.ElasticNet(lam, l1_ratio=ratio, standardize=standardize)
    # glmnet was given R's model matrix, which has treatment contrasts.
    case = case | {"formula": case["formula"].replace("+ g", "+ C(g, contr.treatment)")}
    fit = fit_like(case, family=case["family"], prior=prior)
    assert_close(fit.params, case["params"], rtol=1e-5, atol=1e-7)
    assert list(fit.params == 0) == [value == 0 for value in case["params"]]


def test_stackloss_under_huber_noise():
    fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), family="huber")
    # R rounds the MAD's constant to 0.6745.
    assert_close(fit.params, [-41.02649, 0.829386, 0.926059, -0.127846], rtol=1e-4)
    assert_close(fit.bse, [9.80687, 0.111175, 0.303393, 0.128846], rtol=1e-4)


@pytest.mark.parametrize("family", ["laplace", sr.Quantile(0.5)], ids=str)
def test_stackloss_under_laplace_noise(family):
    fit = sr.fit("stackloss ~ .", sr.datasets.load("stackloss"), family=family)
    assert_close(fit.params, [-39.68985507, 0.83188406, 0.57391304, -0.06086957], atol=1e-8)
    assert_close(fit.llf, -50.15272214)


@pytest.mark.parametrize(
    ("tau", "slope"), [(0.1, 0.4017657593), (0.5, 0.5601805512), (0.9, 0.6862994804)]
)
def test_engel(tau, slope):
    fit = sr.fit("foodexp ~ income", sr.datasets.load("engel"), family=sr.Quantile(tau))
    assert_close(fit.params["income"], slope)


def test_diabetes():
    fit = sr.fit("y ~ .", shared_csv("diabetes"), prior=sr.Lasso(2000))
    expected = [-218.6803986, 0, -6.0446022, 5.5020052, 0.7834792, 0, 0, -0.593378, 0, 40.9269932]
    assert_close(fit.params, [*expected, 0], rtol=1e-6)
