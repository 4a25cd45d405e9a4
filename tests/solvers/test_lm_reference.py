"""Least squares against R's lm and predict.lm, and against published tables."""

import numpy as np
import pytest
from helpers import assert_close, may_warn, reference, shared_csv

import statreg as sr


@pytest.fixture(scope="module", params=reference("lm"), ids=lambda case: case["formula"])
def pair(request):
    case = request.param
    data = sr.datasets.load(case["data"])
    return sr.fit(case["formula"], data, weights=case["weights"]), case, data


def test_estimates_and_fit_statistics_match_lm(pair):
    fit, case, _ = pair
    assert (fit.nobs, fit.df_resid) == (case["nobs"], case["df_resid"])
    assert_close(np.sqrt(fit.scale), case["sigma"])
    for name in ["rsquared", "rsquared_adj", "llf", "aic", "bic"]:
        assert getattr(fit, name) == pytest.approx(case[name], rel=1e-8, abs=1e-12), name
    if case["fvalue"] is not None:
        assert_close(fit.fvalue, case["fvalue"])
    if case["coefficients"] is not None:
        table = np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()])
        assert_close(table, case["coefficients"], atol=1e-300)
        assert_close(fit.tidy()[["estimate", "se", "statistic", "p", "lower", "upper"]], table)


@pytest.mark.parametrize("kind", ["mean", "prediction"])
def test_intervals_match_predict_lm(pair, kind):
    fit, case, data = pair
    new = data.iloc[case["rows"]]
    weights = case["weights"] if kind == "prediction" else None
    interval = fit.predict_interval(new, kind=kind, weights=weights)
    assert interval.index.equals(new.index)
    assert_close(interval[["mean", "lower", "upper"]], case[kind])
    assert_close(fit.predict(new), np.array(case[kind])[:, 0])
    if kind == "mean":
        assert_close(interval["se"], case["se"])


def test_penguins():
    fit = sr.fit("body_mass_g ~ flipper_length_mm * species + sex", sr.datasets.load("penguins"))
    assert fit.nobs == 333
    assert_close(fit.params["flipper_length_mm"], 18.439521601)
    assert_close(fit.bse["flipper_length_mm"], 3.888175754)
    assert_close([fit.llf, fit.aic], [-2361.803178, 4739.606356])
    assert_close([fit.sigma2, fit.scale], [84721.696609, 86540.874143])


@pytest.mark.parametrize(
    ("degree", "expected"), [(0, [0.19]), (1, [0.82, -1.27]), (3, [0.31, 7.99, -25.43, 17.37])]
)
def test_bishop_table(degree, expected):
    fit = sr.fit(f"t ~ poly(x, {degree}, raw=True)", shared_csv("bishop_curve"))
    assert_close(fit.params, expected, rtol=0, atol=0.005)


@may_warn
def test_bishop_table_at_degree_nine():
    params = sr.fit("t ~ poly(x, 9, raw=True)", shared_csv("bishop_curve")).params
    expected = [232.37, -5321.83, 48568.31, -231639.30, 640042.26]
    expected += [-1061800.52, 1042400.18, -557682.99, 125201.43]
    assert params.iloc[0] == pytest.approx(0.35, abs=0.005)
    assert_close(params.iloc[1:], expected, rtol=2e-5)


def test_prostate():
    data = shared_csv("prostate")
    train = data.pop("train")
    predictors = data.drop(columns="lpsa")
    data = ((predictors - predictors.mean()) / predictors.std()).assign(lpsa=data.lpsa)
    fit = sr.fit("lpsa ~ .", data[train])
    error = np.mean((data.lpsa[~train] - fit.predict(data[~train])) ** 2)
    assert_close([*fit.params[["Intercept", "lcavol"]], error], [2.465, 0.680, 0.521], atol=5e-4)
    assert fit.tvalues["lcavol"] == pytest.approx(5.37, abs=0.005)
