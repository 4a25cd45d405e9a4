"""Predictions on the link and the original scale, and exponentiated coefficients."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close

import statreg as sr

ENGEL, BIRDS = sr.datasets.load("engel"), sr.datasets.load("penguins").dropna()


def test_the_link_scale():
    fit = sr.fit("sex ~ body_mass_g + offset(bill_depth_mm / 10)", BIRDS, family="binomial")
    eta = fit.design_matrix() @ fit.params + BIRDS.bill_depth_mm / 10
    assert_close(fit.predict(scale="link"), eta)
    link, mean = (fit.predict_interval(BIRDS, kind="mean", scale=s) for s in ("link", "response"))
    assert_close(1 / (1 + np.exp(-link.drop(columns="se"))), mean.drop(columns="se"))
    with pytest.raises(sr.InputError, match="kind='mean'"):
        fit.predict_interval(BIRDS, scale="link")


@pytest.mark.parametrize(
    ("left", "added"),
    [("log(foodexp)", 0), ("np.log10(foodexp)", 0), ("log(foodexp, 3)", 0), ("log1p(foodexp)", 1),
     ("log2(foodexp - 100)", -100), ("log(50 + foodexp)", 50)],
)  # fmt: skip
def test_duans_smearing_under_any_spelling_of_the_log(left, added, tmp_path):
    plain = sr.fit("z ~ log(income)", ENGEL.assign(z=np.log(ENGEL.foodexp + added)))
    expected = np.exp(plain.fittedvalues) * np.exp(plain.resid).mean() - added
    fit = sr.fit(f"{left} ~ log(income)", ENGEL)
    fit.save(tmp_path / "fit")
    assert_close(fit.predict(scale="original"), expected)
    assert_close(sr.load(tmp_path / "fit").predict(ENGEL, scale="original"), expected)
    bounds = fit.predict_interval(ENGEL, scale="original")[["lower", "upper"]]
    assert_close(bounds, np.exp(plain.predict_interval(ENGEL)[["lower", "upper"]]) - added)
    assert_close(fit.tidy(exponentiate=True), plain_ratios(plain.tidy()))


def plain_ratios(table):
    ends = np.exp(table[["estimate", "lower", "upper"]])
    return table.assign(se=table.se * ends.estimate, **ends)


def test_the_interval_of_the_mean_allows_for_the_factors_error():
    rng, x, covered = np.random.default_rng(0), np.linspace(0, 1, 400), 0
    for _ in range(200):
        fit = sr.fit("log(y) ~ x", {"x": x, "y": np.exp(x + rng.normal(size=400))})
        band = fit.predict_interval({"x": [0.5]}, kind="mean", scale="original")
        covered += band.lower[0] < np.e < band.upper[0]
    assert 183 <= covered <= 197


def test_a_quantile_needs_no_factor():
    fit = sr.fit("log(foodexp) ~ log(income)", ENGEL, family=sr.Quantile(0.75))
    assert_close(fit.predict(scale="original"), np.exp(fit.predict()))


def test_the_mean_of_a_new_group_averages_over_the_random_effects():
    rng, g = np.random.default_rng(0), np.arange(2000) // 4
    data = pd.DataFrame(
        {"g": g, "a": g % 2, "y": np.exp(rng.normal(size=500)[g] + rng.normal(size=2000) / 2)}
    )
    fit = sr.fit("log(y) ~ a + (1 | g)", data)
    lognormal = np.exp(fit.params.cumsum() + (fit.variance_components().sd ** 2).sum() / 2)
    means = fit.predict({"a": [0, 1]}, scale="original")
    assert_close(means, lognormal, 0.04)
    assert_close(sr.means(fit, "a", scale="original").estimate, means)
    assert_close(fit.predict_interval({"a": [0, 1]}, scale="original")["mean"], means)
    assert_close(fit.predict(scale="original").mean(), data.y.mean(), 0.03)


@pytest.mark.parametrize("family", ["binomial", "poisson", sr.Binomial("cloglog")])
def test_exponentiated_coefficients(family):
    fit = sr.fit("I(sex == 'male') ~ bill_depth_mm", BIRDS, family=family)
    assert_close(fit.tidy(0.1, exponentiate=True), plain_ratios(fit.tidy(0.1)))


@pytest.mark.parametrize("family", ["gaussian", "probit"])
def test_what_does_not_apply_is_refused(family):
    fit = sr.fit("I(sex == 'male') ~ bill_depth_mm", BIRDS, family=family)
    with pytest.raises(sr.InputError, match="not a ratio"):
        fit.tidy(exponentiate=True)
    with pytest.raises(sr.InputError, match="undoes a log"):
        fit.predict(scale="original")
    with pytest.raises(sr.InputError, match="scale must be"):
        fit.predict(scale="log")
