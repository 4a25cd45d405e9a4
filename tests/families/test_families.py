"""Each family's density, derivatives and quantiles agree with one another and with SciPy."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import integrate, optimize, stats

import statreg as sr

CONTINUOUS = ["gaussian", "laplace", sr.Quantile(0.8), "huber", "t", sr.StudentT(df=3)]
SMOOTH = ["gaussian", "huber", "t", "binomial", "poisson"]
PRIORS = [None, sr.Ridge(3.0), sr.Lasso(3.0), sr.ElasticNet(3.0)]


def data(family, n=150, seed=0):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.normal(size=n), "w": rng.integers(1, 4, n)})
    if family == "binomial":
        return df.assign(y=rng.binomial(1, stats.logistic.cdf(df.x)))
    if family == "poisson":
        return df.assign(y=rng.poisson(np.exp(1 + df.x / 2)))
    return df.assign(y=1 + df.x + 2 * rng.standard_t(4, n))


def fitted(family, **options):
    return sr.fit("y ~ x", data(family), family=family, **options).family


def density(family, w):
    return lambda y: float(np.exp(family.log_density(np.array([y]), np.array([0.7]), w))[0])


def integral(function, upper=np.inf):
    corners = [-np.inf, *(corner for corner in (-4, 0.7, 5) if corner < upper), upper]
    return sum(
        integrate.quad(function, a, b)[0] for a, b in zip(corners, corners[1:], strict=False)
    )


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
@pytest.mark.parametrize("family", CONTINUOUS, ids=str)
def test_a_continuous_density_integrates_to_one(family, prior):
    assert integral(density(fitted(family, prior=prior), 2.5)) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_the_chances_of_counts_sum_to_one(prior):
    counts, eta = np.arange(60.0), np.full(60, 0.7)
    poisson, binomial = fitted("poisson", prior=prior), fitted("binomial", prior=prior)
    assert np.exp(poisson.log_density(counts, eta, 1.0)).sum() == pytest.approx(1)
    assert np.exp(binomial.log_density(counts / 59, eta, 59.0)).sum() == pytest.approx(1)


@pytest.mark.parametrize("family", CONTINUOUS, ids=str)
def test_quantiles_and_variance_are_the_densitys(family):
    family = fitted(family)
    for share in (0.01, 0.3, 0.975):
        bound = family.quantile(share, np.array([0.7]), 2.5)[0]
        assert integral(density(family, 2.5), bound) == pytest.approx(share, abs=1e-6)
    f = density(family, 1.0)
    mean = integral(lambda y: y * f(y))
    assert integral(lambda y: (y - mean) ** 2 * f(y)) == pytest.approx(family.variance, rel=1e-5)


@pytest.mark.parametrize("share", [0.025, 0.5, 0.975])
def test_quantiles_of_counts_are_scipys(share):
    eta, trials = np.linspace(-6, 9, 200), np.arange(1.0, 201)
    assert_close(sr.Poisson().quantile(share, eta, 1.0), stats.poisson.ppf(share, np.exp(eta)))
    expected = stats.binom.ppf(share, trials, stats.logistic.cdf(eta)) / trials
    assert_close(sr.Binomial().quantile(share, eta, trials), expected)


@pytest.mark.parametrize("name", [*SMOOTH, "laplace"])
def test_derivatives_match_finite_differences(name):
    family, df, step = fitted(name), data(name, seed=1), 1e-6
    y, eta, w = df.y.to_numpy(float), df.x.to_numpy(), df.w.to_numpy(float)

    def slope(function):
        return (function(y, eta + step, w) - function(y, eta - step, w)) / (2 * step)

    score, curvature = family.derivatives(y, eta, w)
    assert_close(score, -slope(family.loss), 1e-6, 1e-6)
    assert_close(score, family.loss_scale * slope(family.log_density), 1e-6, 1e-6)
    assert_close(curvature + 0 * y, -slope(lambda *at: family.derivatives(*at)[0]), 1e-6, 1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_student_t_is_the_joint_maximum_likelihood_fit(weighted):
    df = data("t", n=400)
    w = df.w.to_numpy() if weighted else np.ones(len(df))
    fit = sr.fit("y ~ x", df, family="t", weights=w)

    def llf(theta):
        a, b, sigma, nu = *theta[:2], *np.exp(theta[2:])
        return stats.t.logpdf(df.y, nu, a + b * df.x, sigma / np.sqrt(w)).sum()

    ours = np.array([*fit.params, np.log(fit.family.sigma), np.log(fit.family.df)])
    assert fit.llf == pytest.approx(llf(ours), abs=1e-9)
    assert -optimize.minimize(lambda theta: -llf(theta), [0, 0, 0, 1]).fun <= fit.llf + 1e-8
    assert fit.aic == pytest.approx(-2 * fit.llf + 8)


def test_hubers_spread_maximises_the_likelihood():
    df = data("huber")
    fit = sr.fit("y ~ x", df, family="huber")
    y, eta = df.y.to_numpy(), fit.fittedvalues.to_numpy()
    for factor in (0.999, 1.001):
        other = fit.family.with_values(spread=fit.family.spread * factor)
        assert other.log_density(y, eta, 1.0).sum() < fit.llf


@pytest.mark.parametrize("family", ["huber", "t", "laplace"])
def test_gross_outliers_do_not_move_a_robust_fit(family):
    df = data(family, n=300)
    wild = df.assign(y=df.y.mask(df.index < 10, 1e9))
    slope = sr.fit("y ~ x", df[10:], family=family).params["x"]
    assert sr.fit("y ~ x", wild, family=family).params["x"] == pytest.approx(slope, abs=0.15)


def test_a_level_with_no_successes_is_named_and_leaves_the_other_estimates_right():
    df = data("binomial").assign(g=list("abc") * 50)
    df.loc[df.g == "c", "y"] = 0
    with pytest.warns(sr.StatregWarning, match=r"g\[T.c\].*prior"):
        fit = sr.fit("y ~ x + g", df, family="binomial", prior="flat")
    rest = sr.fit("y ~ x + g", df[df.g != "c"], family="binomial")
    assert_close(fit.params[:3], rest.params, 1e-6)
    assert_close(fit.bse[:3], rest.bse, 1e-6)


@pytest.mark.parametrize("family", ["huber", "t"])
def test_a_response_that_is_mostly_one_value_has_no_robust_scale(family):
    df = data(family).assign(y=lambda d: d.y.where(d.index % 5 == 0, 0.0))
    with pytest.raises(sr.InputError, match="scale of zero"):
        sr.fit("y ~ x", df, family=family)


def test_student_t_does_not_collapse_on_a_short_panel():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"x": rng.normal(size=300), "g": np.arange(300) // 3})
    df["y"] = df.x + rng.normal(size=300)
    robust, plain = (sr.fit("y ~ x + C(g)", df, family=family) for family in ("t", "gaussian"))
    assert robust.bse["x"] == pytest.approx(plain.bse["x"], rel=0.1)


@pytest.mark.parametrize("step", [1.0, 0.5])
@pytest.mark.parametrize("family", ["huber", "t"])
def test_a_smooth_that_would_only_trace_tied_ratings_is_refused(family, step):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=2000)
    tied, spread = (step * np.round(np.sin(6 * x) + rng.normal(0, s, 2000)) for s in (0.3, 1.0))
    with pytest.raises(sr.InputError, match="tied"):
        sr.fit("y ~ rbf(x)", {"x": x, "y": tied}, family=family)
    fitted = sr.fit("y ~ rbf(x)", {"x": x, "y": spread}, family=family).fittedvalues
    assert np.std(fitted / step - np.sin(6 * x)) < 0.12
