"""What every pairing of a family and a prior must satisfy.

The objective is written out here: sum(w * rho) + l1 * |b|_1 + l2 / 2 * |b|^2, where b holds the
slopes of the columns scaled to unit standard deviation.
"""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn
from scipy import optimize, stats
from scipy.special import expit, gammaln, log_ndtr

import statreg as sr

FAMILIES = {
    "gaussian": sr.Gaussian(),
    "laplace": sr.Laplace(),
    "quantile": sr.Quantile(0.3),
    "huber": sr.Huber(),
    "t": sr.StudentT(df=4),
    "binomial": sr.Binomial(),
    "poisson": sr.Poisson(),
    "probit": sr.Binomial("probit"),
    "cloglog": sr.Binomial("cloglog"),
    "gaussian log": sr.Gaussian(link="log"),
    "negbin": sr.NegativeBinomial(),
    "gamma": sr.Gamma(),
    "tweedie": sr.Tweedie(1.3),
    "beta": sr.Beta(),
}
TAUS = {"laplace": 0.5, "quantile": 0.3}
CONTINUOUS = ["gaussian", "laplace", "quantile", "huber", "t"]
PENALTIES = {"flat": (0, 0), "ridge": (0, 6.0), "lasso": (5.0, 0), "elasticnet": (3.0, 2.0)}
PENALISED = ["ridge", "lasso", "elasticnet"]

every_family = pytest.mark.parametrize("family", FAMILIES)
every_prior = pytest.mark.parametrize("prior", PENALTIES)


def make_prior(l1, l2):
    if l1 and l2:
        return sr.ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2))
    return sr.Lasso(l1) if l1 else sr.Ridge(l2) if l2 else "flat"


def simulate(family, n=61, p=4):
    rng = np.random.default_rng(3)
    Z = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    eta = 0.4 + 0.8 * Z[:, 0] - 0.6 * Z[:, 1]
    if family in ("binomial", "probit", "cloglog"):
        y = rng.binomial(1, expit(eta))
    elif family == "poisson":
        y = rng.poisson(np.exp(eta))
    elif family == "gaussian log":
        y = np.exp(eta) + rng.normal(size=n)
    elif family == "negbin":
        y = rng.poisson(rng.gamma(2, 3 * np.exp(eta)))
    elif family == "gamma":
        y = rng.gamma(2, np.exp(eta))
    elif family == "tweedie":
        y = rng.gamma(2 * rng.poisson(np.exp(eta)), 0.5)
    elif family == "beta":
        y = rng.beta(8 * expit(eta), 8 * expit(-eta))
    else:
        y = 2 * eta + rng.standard_t(4, n)
    X = (Z + 1) * np.resize([1, 20, 0.05, 3], p)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def run(family, penalty, data, **options):
    return sr.fit("y ~ .", data, family=FAMILIES[family], prior=make_prior(*penalty), **options)


def rho(family, y, eta, fitted):
    """`fitted` is the family with its learnt parameters."""
    r, sigma = y - eta, getattr(fitted, "sigma", None)
    if family in TAUS:
        return 2 * r * (TAUS[family] - (r < 0))
    if family == "huber":
        clipped = np.minimum(np.abs(r), 1.345 * sigma)
        return clipped * (np.abs(r) - clipped / 2)
    if family == "t":
        return sigma**2 * (4 + 1) / 2 * np.log1p(r**2 / (4 * sigma**2))
    if family == "mm":
        c = 4.685061 * sigma
        return c**2 / 6 * (1 - np.maximum(1 - (r / c) ** 2, 0) ** 3)
    if family == "binomial":
        return np.logaddexp(0, eta) - y * eta
    if family == "poisson":
        return np.exp(eta) - y * eta
    if family == "probit":
        return -log_ndtr((2 * y - 1) * eta)
    if family == "cloglog":
        return np.where(y, -np.log(-np.expm1(-np.exp(eta))), np.exp(eta))
    if family == "gaussian log":
        return (y - np.exp(np.minimum(eta, 50))) ** 2 / 2
    if family == "negbin":
        theta = min(fitted.theta, 1e30)
        return (y + theta) * np.log1p(np.exp(eta) / theta) - y * eta
    if family == "gamma":
        return y * np.exp(-eta) + eta
    if family == "tweedie":
        return y * np.exp(-0.3 * eta) / 0.3 + np.exp(0.7 * eta) / 0.7
    if family == "beta":
        a, b = fitted.precision * expit([eta, -eta])
        return gammaln(a) + gammaln(b) - a * np.log(y) - b * np.log1p(-y)
    return r**2 / 2


class Problem:
    """The objective in an intercept and standardised slopes, and SciPy's minimum of it."""

    def __init__(self, family, penalty, data, fitted, weights=None):
        self.family, (self.l1, self.l2), self.fitted = family, penalty, fitted
        self.y, X = data.y.to_numpy(float), data.drop(columns="y").to_numpy()
        self.w = np.ones(len(X)) if weights is None else weights
        self.mean = np.average(X, axis=0, weights=self.w)
        self.sd = np.sqrt(np.average((X - self.mean) ** 2, axis=0, weights=self.w))
        self.Z = (X - self.mean) / self.sd

    def value(self, params):
        params = np.asarray(params)
        b = params[1:] * self.sd
        eta = params[0] + self.mean @ params[1:] + self.Z @ b
        loss = self.w @ rho(self.family, self.y, eta, self.fitted)
        return loss + self.l1 * np.abs(b).sum() + self.l2 / 2 * b @ b

    def minimiser(self):
        """SLSQP on a smooth form: each slope is split in two parts that are not negative."""
        n, p = self.Z.shape
        columns = np.column_stack([np.ones(n), self.Z, -self.Z])
        kinked = self.family in TAUS
        # Under a kinked loss the residuals are split likewise, and tied by equality constraints.
        slack = np.hstack([np.eye(n), -np.eye(n)]) if kinked else np.empty((n, 0))
        A = np.hstack([columns, slack])

        def objective(v):
            plus, minus, rest = np.split(v[1:], [p, 2 * p])
            b = plus - minus
            if kinked:
                tau = TAUS[self.family]
                d_rest = 2 * np.r_[tau * self.w, (1 - tau) * self.w]
                loss, d_columns = d_rest @ rest, np.zeros(2 * p + 1)
            else:
                eta, h = columns @ v, 1e-6
                low, at, high = (rho(self.family, self.y, eta + d, self.fitted) for d in (-h, 0, h))
                loss, d_columns, d_rest = self.w @ at, (self.w * (high - low) / (2 * h)) @ A, []
            d_columns[1:] += self.l1 + self.l2 * np.r_[b, -b]
            value = loss + self.l1 * (plus + minus).sum() + self.l2 / 2 * b @ b
            return value / n, np.r_[d_columns, d_rest] / n

        v = optimize.minimize(
            objective,
            np.zeros(A.shape[1]),
            jac=True,
            method="SLSQP",
            bounds=[(None, None)] + [(0, None)] * (A.shape[1] - 1),
            constraints=[optimize.LinearConstraint(A, self.y, self.y)] if kinked else [],
            options={"ftol": 1e-13, "maxiter": 1000},
        ).x
        slopes = (v[1 : p + 1] - v[p + 1 : 2 * p + 1]) / self.sd
        return np.r_[v[0] - self.mean @ slopes, slopes]


def assert_optimal(family, penalty, data, weights=None):
    fit = run(family, penalty, data, weights=weights)
    problem = Problem(family, penalty, data, fit.family, weights)
    ours, theirs = problem.value(fit.params), problem.value(problem.minimiser())
    assert ours <= theirs + 1e-8 * abs(theirs)
    assert ours == pytest.approx(theirs, rel=1e-6), "SciPy stopped short, so this shows nothing"
    assert fit.orthogonality()["gap"].abs().max(skipna=False) < 1e-6


@every_prior
@every_family
def test_a_general_optimiser_finds_nothing_lower(family, prior):
    assert_optimal(family, PENALTIES[prior], simulate(family))


# The scales of Huber and t noise collapse when half the rows can be fitted exactly, and Beta's
# when all can.
@pytest.mark.parametrize("prior", PENALISED)
@pytest.mark.parametrize("family", [f for f in FAMILIES if f not in ("huber", "t", "beta")])
def test_more_columns_than_rows(family, prior):
    l1, l2 = PENALTIES[prior]
    assert_optimal(family, (l1 / 2, l2 / 2), simulate(family, n=21, p=30))


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@every_prior
@every_family
def test_rescaling_a_column_rescales_its_coefficient(family, prior, unit):
    data = simulate(family)
    fit = run(family, PENALTIES[prior], data)
    scaled = run(family, PENALTIES[prior], data.assign(x0=data.x0 * unit))
    assert_close(scaled.params * [1, unit, 1, 1, 1], fit.params, rtol=1e-6)
    assert_close(scaled.bse * [1, unit, 1, 1, 1], fit.bse, rtol=1e-5)
    assert_close(scaled.llf, fit.llf, rtol=1e-7)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@every_prior
@pytest.mark.parametrize("family", CONTINUOUS)
def test_rescaling_the_response_rescales_the_fit(family, prior, unit):
    data = simulate(family)
    l1, l2 = PENALTIES[prior]
    fit = run(family, (l1, l2), data)
    # The strengths have units: those of rho, over those of y and of its square.
    degree = 1 if family in TAUS else 2
    penalty = l1 * unit ** (degree - 1), l2 * unit ** (degree - 2)
    scaled = run(family, penalty, data.assign(y=data.y * unit))
    assert_close(scaled.params / unit, fit.params, rtol=1e-6)
    assert_close(scaled.llf + len(data) * np.log(unit), fit.llf, rtol=1e-7)


# Huber and t are left out: a precision moves their scale estimate otherwise than a repeat does.
@every_prior
@pytest.mark.parametrize("family", [f for f in FAMILIES if f not in ("huber", "t")])
def test_integer_weights_give_the_estimates_of_repeated_rows(family, prior):
    data = simulate(family)
    weights = np.random.default_rng(0).integers(0, 4, len(data))
    weighted = run(family, PENALTIES[prior], data, weights=weights)
    repeated = run(family, PENALTIES[prior], data.loc[data.index.repeat(weights)])
    assert_close(weighted.params, repeated.params, rtol=1e-6)
    assert_optimal(family, PENALTIES[prior], data, weights)


@every_prior
def test_hubers_scale_is_the_mad_of_the_residuals(prior):
    fit = run("huber", PENALTIES[prior], simulate("huber"))
    assert_close(fit.family.sigma, fit.resid.abs().median() / stats.norm.ppf(0.75), rtol=1e-6)


@pytest.mark.parametrize("df", [4, None])
def test_student_t_maximises_the_likelihood_in_its_noise_parameters(df):
    fit = sr.fit("y ~ .", simulate("t", n=300), family=sr.StudentT(df=df))
    best_df, _, sigma = stats.t.fit(fit.resid, floc=0, **({"fdf": df} if df else {}))
    assert_close([fit.family.df, fit.family.sigma], [best_df, sigma], rtol=1e-3)
    assert_close(fit.llf, stats.t.logpdf(fit.resid, fit.family.df, 0, fit.family.sigma).sum())
    assert_close(fit.aic, -2 * fit.llf + 2 * (6 if df else 7))


@may_warn
@pytest.mark.parametrize("prior", PENALISED)
@every_family
def test_a_learnt_strength_is_the_one_that_was_used(family, prior):
    data = simulate(family)
    fit = sr.fit("y ~ .", data, family=FAMILIES[family], prior=prior)
    share = {"ridge": 0, "lasso": 1, "elasticnet": 0.5}[prior]
    given = run(family, (fit.prior.lam * share, fit.prior.lam * (1 - share)), data)
    assert_close(fit.params, given.params, rtol=1e-5, atol=1e-8)
    assert fit.params["x0"] > 0


@every_family
def test_a_prior_on_one_term_leaves_the_others_free(family):
    data = simulate(family)
    fit = sr.fit("y ~ .", data, family=FAMILIES[family], prior={"x1": sr.Lasso(1e6)})
    assert fit.params["x1"] == 0
    expected = run(family, (0, 0), data.drop(columns="x1")).params
    assert_close(fit.params.drop("x1"), expected, rtol=1e-6)


def test_mm_keeps_the_contract_with_no_prior_and_refuses_the_others(monkeypatch):
    monkeypatch.setitem(FAMILIES, "mm", sr.MM())
    data = simulate("mm")
    assert_optimal("mm", PENALTIES["flat"], data)
    fit = run("mm", PENALTIES["flat"], data)
    for unit in (1e-8, 1e8):
        test_rescaling_a_column_rescales_its_coefficient("mm", "flat", unit)
        scaled = run("mm", PENALTIES["flat"], data.assign(y=data.y * unit))
        assert_close(scaled.tidy()[["estimate", "se"]] / unit, fit.tidy()[["estimate", "se"]], 1e-6)
    for prior in PENALISED:
        with pytest.raises(sr.InputError, match="takes no prior"):
            run("mm", PENALTIES[prior], data)
