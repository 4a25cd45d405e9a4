"""A quantile's tests and intervals with ties, few rows or a thin tail."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, reference
from scipy import optimize, stats

import statreg as sr

DATA, *CASES = reference("robust")
DATA = pd.DataFrame(DATA)


@pytest.mark.parametrize("case", [c for c in CASES if c["kind"] == "rank"], ids=lambda c: c["tau"])
def test_intervals_are_those_of_rq(case):
    fit = sr.fit(case["formula"], DATA, family=sr.Quantile(case["tau"]))
    assert_close(fit.conf_int(), np.column_stack([case["lower"], case["upper"]]), rtol=1e-6)
    assert "rank inversion" in fit.summary().as_text()


def test_a_test_rejects_just_what_is_outside_the_interval():
    fit = sr.fit("y ~ a + g", DATA, family=sr.Quantile(0.7), weights="w")
    lower, upper = fit.conf_int(0.1).loc["a"]
    values = lower - 1e-3, lower + 1e-3, upper - 1e-3, upper + 1e-3
    assert [fit.test(f"a = {v}").pvalue < 0.1 for v in values] == [True, False, False, True]
    assert sr.anova(fit).loc["a", "p"] == fit.pvalues["a"]


def test_many_rows_give_the_slope_of_the_loss():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 6000))
    fit = sr.fit("y ~ x", {"x": x, "y": y}, family="laplace")
    assert fit.cov_type.startswith("nid")

    def score(slope):
        residual = y - slope * x
        return x @ np.sign(residual - np.median(residual)) / np.sqrt(6000 * x.var())

    critical = stats.t.ppf(0.975, 5998)
    ends = [optimize.brentq(lambda b, s=s: score(b) - s * critical, -1, 1) for s in (1, -1)]
    assert_close(fit.conf_int(method="rank").loc["x"], ends, rtol=1e-6)


def test_medians_of_ratings_that_differ_by_chance_are_not_significant():
    # The medians are 3 and 4, but the shares at 3 or below are 52% and 48%.
    y = np.repeat([2, 3, 4, 5, 2, 3, 4, 5], [20, 32, 28, 20, 20, 28, 32, 20])
    data = {"y": y, "g": [0] * 100 + [1] * 100}
    fit = sr.fit("y ~ g", data, family="laplace")
    assert fit.with_cov("classical").pvalues["g"] < 0.05
    # Mood's median test: 52 of 100 against 48 of 100.
    assert_close(fit.tvalues["g"], 2 / np.sqrt(0.25 * 50))
    assert fit.conf_int().loc["g", 0] <= 0 and fit.conf_int(method="wald").loc["g", 0] < 0
    clusters = np.random.default_rng(0).permutation(200) % 50
    assert fit.with_cov(sr.Cluster(clusters)).pvalues["g"] > 0.05
    shifted = sr.fit("I(y + 2 * g) ~ g", data, family="laplace")
    assert shifted.pvalues["g"] < 1e-6


def test_errors_match_the_intervals_where_a_slope_carries_the_fit_across_the_ties():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    fit = sr.fit("y ~ x", {"x": x, "y": rng.poisson(3 * np.exp(x / 3))}, family="laplace")
    assert fit.cov_type == "from rank inversion"
    lower, upper = fit.conf_int().loc["x"]
    assert 1 < 2 * 1.96 * fit.bse["x"] / (upper - lower) < 1.5


def test_an_end_that_the_rows_cannot_bound_is_infinite():
    y = np.random.default_rng(0).normal(size=200)
    # All 200 rows lie below the 0.99 quantile 13% of the time.
    lower, upper = sr.fit("y ~ 1", {"y": y}, family=sr.Quantile(0.99)).conf_int().iloc[0]
    assert upper == np.inf
    # Five or more lie above it 5% of the time.
    assert np.sort(y)[-6] < lower < np.sort(y)[-4]
    past = sr.fit("y ~ 1", {"y": y}, family=sr.Quantile(0.999))
    assert past.tidy().drop(columns="estimate").isna().all(axis=None)


def test_a_thin_tail_holds_its_level():
    rng = np.random.default_rng(0)
    samples = (dict(zip("xy", rng.normal(size=(2, 200)), strict=True)) for _ in range(30))
    fits = (sr.fit("y ~ x", data, family=sr.Quantile(0.99)) for data in samples)
    misses = sum(fit.conf_int().loc["x"].prod() > 0 for fit in fits)
    assert misses <= stats.binom.ppf(0.99, 30, 0.05)


def test_prediction_intervals_follow_the_residuals():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    fit = sr.fit("y ~ x", {"x": x, "y": x + rng.normal(size=3000)}, family=sr.Quantile(0.9))
    ends = fit.predict_interval({"x": [0.0]}).iloc[0]
    assert_close(ends[["lower", "upper"]], stats.norm.ppf([0.025, 0.975]), rtol=0.06)


def test_two_groups_get_a_level_between_the_two_that_their_counts_allow():
    # To reject when 8 of the 10 highest rows are in one group has a level of 9.2%, and from 9 rows
    # of 1.6%. So with just 8, the test should reject about half the time.
    rng, g, rejected = np.random.default_rng(0), np.repeat([0, 1], 50), []
    while len(rejected) < 14:
        y = rng.normal(size=100)
        if g[np.argsort(y)[-10:]].sum() == 8:
            fit = sr.fit("y ~ g", {"y": y, "g": g}, family=sr.Quantile(0.9))
            rejected.append(fit.test("g = 0").pvalue < 0.05)
            assert rejected[-1] == (fit.conf_int().loc["g", 0] > 0)
    assert 3 <= sum(rejected) <= 11


def test_robust_errors_hold_their_level_in_a_thin_tail():
    # With the density alone, a quarter of these would be rejected.
    samples = np.random.default_rng(0).normal(size=(60, 2, 200))
    fits = (
        sr.fit("y ~ x", {"x": x, "y": y}, family=sr.Quantile(0.99), cov="HC1") for x, y in samples
    )
    assert sum(fit.pvalues["x"] < 0.05 for fit in fits) <= 7
