"""Answers that regression software often gets wrong without an error."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares, may_warn
from scipy.special import stdtrit

import statreg as sr


@pytest.fixture
def correlated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 1)) + 0.03 * rng.normal(size=(80, 6))
    y = 5 + X @ [3, -2, 0, 0, 1, 0] + 0.1 * rng.normal(size=80)
    return pd.DataFrame(X, columns=list("abcdef")).assign(y=y)


@may_warn
def test_the_later_aliased_column_is_nan(T):
    fit = sr.fit("y ~ x + twice + g", T.assign(twice=2 * T.x + 1))
    assert_close(fit.params, [0.25, 2.0, np.nan, -0.5])
    assert (fit.df_model, fit.df_resid) == (2, 5)
    assert any("twice" in note for note in fit.notes)


@may_warn
def test_a_prediction_that_the_data_cannot_determine_is_nan(T):
    fit = sr.fit("y ~ x + z + g", T.assign(z=2 * T.x + 1))
    with pytest.warns(sr.StatregWarning):
        predicted = fit.predict(pd.DataFrame({"x": [2, 2], "z": [5, 6], "g": ["a", "a"]}))
    assert_close(predicted, [4.25, np.nan])


def test_a_zero_weight_removes_its_row(T):
    fit = sr.fit("y ~ x", T, weights="w")
    assert_close(fit.params, [0.23357798165, 1.94587155963])
    assert_close(fit.bse, [0.26358112702, 0.05199334383])
    assert (fit.nobs, fit.df_resid) == (6, 4)
    assert_close(fit.llf, -0.30954722356)


@pytest.mark.parametrize("unit", [1e-9, 1e9, 1e18])
def test_units_change_neither_the_rank_nor_the_fit(T, unit):
    assert_close(sr.fit("y ~ x + g", T.assign(x=T.x * unit)).params, [0.25, 2 / unit, -0.5])


@pytest.mark.parametrize("family", ["laplace", "huber"])
def test_a_tiny_response_gives_the_same_robust_fit(family):
    data = sr.datasets.load("engel")
    fit = sr.fit("foodexp ~ income", data, family=family)
    tiny = sr.fit("foodexp ~ income", data.assign(foodexp=data.foodexp * 1e-6), family=family)
    assert_close(tiny.params, fit.params * 1e-6, rtol=1e-7)
    assert_close(tiny.bse, fit.bse * 1e-6, rtol=1e-5)


@pytest.mark.parametrize("prior", [sr.Ridge, sr.Lasso, sr.ElasticNet])
def test_a_huge_penalty_leaves_the_mean(T, prior):
    assert_close(sr.fit("y ~ x + g", T, prior=prior(1e14)).params, [T.y.mean(), 0, 0], atol=1e-10)


def test_unstandardised_ridge_is_the_textbook_formula(correlated):
    X = np.column_stack([np.ones(80), correlated.drop(columns="y")])
    inverse = np.linalg.inv(X.T @ X + np.diag([0] + [2.0] * 6))
    fit = sr.fit("y ~ .", correlated, prior=sr.Ridge(2.0, standardize=False))
    assert_close(fit.params, inverse @ X.T @ correlated.y)
    assert_close(fit.edf, np.trace(inverse @ X.T @ X))
    assert fit.pvalues.isna().all()


def test_a_gaussian_prior_with_known_noise_gives_the_conjugate_posterior(correlated):
    X = np.column_stack([np.ones(80), correlated.drop(columns="y")])
    covariance = np.linalg.inv(X.T @ X / 0.1**2 + np.diag([0] + [1 / 0.5**2] * 6))
    fit = sr.fit("y ~ .", correlated, family=sr.Gaussian(sigma=0.1), prior=sr.Ridge(sd=0.5))
    assert_close(fit.params, covariance @ X.T @ correlated.y / 0.1**2)
    assert_close(fit.bse, np.sqrt(covariance.diagonal()))


@pytest.mark.parametrize("lam", [0.001, 0.03, 1.0])
def test_a_lasso_on_correlated_columns_reaches_the_optimum(correlated, lam):
    fit = sr.fit("y ~ .", correlated, prior=sr.Lasso(lam))
    X, slopes = correlated.drop(columns="y"), fit.params.iloc[1:]
    residuals = correlated.y - fit.params["Intercept"] - X @ slopes
    subgradient = X.T @ residuals / X.std(ddof=0) / lam
    assert_close(subgradient[slopes != 0], np.sign(slopes[slopes != 0]), rtol=1e-5)
    assert subgradient.abs().max() <= 1 + 1e-5
    assert fit.orthogonality()["gap"].abs().max() < 1e-7


def test_a_lasso_shows_no_standard_errors_or_p_values(correlated):
    fit = sr.fit("y ~ .", correlated, prior=sr.Lasso(1.0))
    assert fit.bse.isna().all()
    assert fit.pvalues.isna().all()
    assert "standard error" in " ".join(fit.notes).lower()


def test_intervals_of_a_median_fit_follow_its_residuals():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=2000)
    data = pd.DataFrame({"x": x, "y": x + rng.exponential(50, 2000)})
    fit = sr.fit("y ~ x", data, family="laplace")
    interval = fit.predict_interval(pd.DataFrame({"x": [0.5]}), alpha=0.2).iloc[0]
    assert_close(
        interval[["lower", "upper"]] - interval["mean"], fit.resid.quantile([0.1, 0.9]), 0.01
    )


def test_intervals_of_a_weighted_fit_use_the_new_rows_weights(T):
    fit = sr.fit("y ~ x", T, weights="w")
    new, weights = pd.DataFrame({"x": [4.0, 4.0]}), np.array([0.25, 9.0])
    X = np.column_stack([np.ones(8), T.x])
    leverage = np.array([1, 4]) @ np.linalg.solve((X.T * T.w.to_numpy()) @ X, [1, 4])
    variance = T.w @ (T.y - 0.23357798165 - 1.94587155963 * T.x) ** 2 / 4
    interval = fit.predict_interval(new, weights=weights)
    expected = stdtrit(4, 0.975) * np.sqrt(variance * (leverage + 1 / weights))
    assert_close(interval["upper"] - interval["mean"], expected)


def test_an_unknown_option_is_a_type_error(T):
    with pytest.raises(TypeError, match="covtype"):
        sr.fit("y ~ x", T, covtype="HC3")


@pytest.mark.parametrize("option", ["family", "prior", "missing"])
def test_an_unknown_choice_is_named(T, option):
    with pytest.raises(sr.InputError, match="nonesuch"):
        sr.fit("y ~ x", T, **{option: "nonesuch"})


@pytest.mark.parametrize(
    "x", [[1, 2, 3, 4, 5, 6, 7, 8], [1, 2, 3, 4, 4, 6, 7, 8]], ids=["complete", "quasi-complete"]
)
def test_separation_is_reported_and_a_prior_cures_it(x):
    data = pd.DataFrame({"x": x, "y": [0, 0, 0, 0, 1, 1, 1, 1]})
    with pytest.warns(sr.StatregWarning, match="(?i)separa"):
        fit = sr.fit("y ~ x", data, family="binomial", prior="flat")
    assert any("separa" in note.lower() and "prior" in note for note in fit.notes)
    assert 0 < sr.fit("y ~ x", data, family="binomial", prior=sr.Ridge(1.0)).params["x"] < 2


@may_warn
def test_a_saturated_fit_interpolates_and_says_what_is_undefined():
    x = np.linspace(0, 1, 10)
    y = np.sin(2 * np.pi * x) + np.random.default_rng(0).normal(0, 0.3, 10)
    fit = sr.fit("y ~ poly(x, 9, raw=True)", pd.DataFrame({"x": x, "y": y}))
    assert_close(fit.params, least_squares(y, *(x**k for k in range(1, 10))), rtol=1e-6)
    assert_close(fit.fittedvalues, y, atol=1e-8)
    assert fit.df_resid == 0
    assert fit.bse.isna().all()
    assert fit.pvalues.isna().all()
    assert "undefined" in str(fit.summary())


@pytest.mark.parametrize(
    ("family", "outcome"),
    [
        ("binomial", [0, 1, 0, 1, 2, 0, 1, 0]),
        ("binomial", [0, 1, 0, 1, -1, 0, 1, 0]),
        ("binomial", list("abcabcab")),
        ("poisson", [0, 1, 3, 1, -2, 0, 1, 0]),
        ("gaussian", list("abcabcab")),
    ],
)
def test_a_response_outside_the_familys_range_is_named(T, family, outcome):
    with pytest.raises(sr.InputError, match="outcome"):
        sr.fit("outcome ~ x", T.assign(outcome=outcome), family=family)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (sr.Gaussian, "sigma", 0),
        (sr.Quantile, "tau", 0),
        (sr.Quantile, "tau", 1.5),
        (sr.Huber, "k", -1),
        (sr.StudentT, "df", 0),
        (sr.Ridge, "lam", -1),
        (sr.Ridge, "lam", np.nan),
        (sr.Ridge, "sd", 0),
        (sr.Lasso, "scale", -1),
        (sr.ElasticNet, "l1_ratio", 2),
    ],
)
def test_a_nonsensical_parameter_is_named(kind, name, value):
    with pytest.raises(sr.InputError, match=rf"\b{name}\b"):
        kind(**{name: value})


def test_a_lassos_edf_counts_a_copied_column_once(T):
    assert sr.fit("y ~ x + z", T.assign(z=2 * T.x), prior=sr.Lasso(1.0)).edf == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda fit, alpha: fit.conf_int(alpha),
        lambda fit, alpha: fit.tidy(alpha),
        lambda fit, alpha: fit.summary(alpha),
        lambda fit, alpha: fit.predict_interval({"x": [2], "g": ["a"]}, alpha=alpha),
        lambda fit, alpha: sr.effects(fit, alpha=alpha),
        lambda fit, alpha: sr.means(fit, "g", alpha=alpha),
        lambda fit, alpha: sr.contrasts(fit, "g", alpha=alpha),
        lambda fit, alpha: sr.estimate(fit, "2 * x", alpha=alpha),
    ],
)
def test_a_confidence_level_given_as_alpha_is_pointed_out(T, call):
    with pytest.warns(sr.StatregWarning, match="gives 5% intervals. For 95%.* alpha=0.05"):
        call(sr.fit("y ~ x + g", T), 0.95)
