"""A new link is one tiny class, and a new GLM family is a variance, a deviance and a density."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import statreg as sr
from statreg.families.glm import GLM, Log, PearsonDispersion

sm = pytest.importorskip("statsmodels.api")


class Probit:
    name = "probit"

    def eta(self, mean):
        return special.ndtri(mean)

    def mean(self, eta):
        return special.ndtr(np.clip(eta, -8, 8))

    def mean_slope(self, eta):
        return stats.norm.pdf(eta)


class Gamma(GLM, PearsonDispersion):
    link = Log()

    def variance_function(self, mean):
        return mean**2

    def unit_deviance(self, y, mean):
        return 2 * (y / mean - 1 - np.log(y / mean))

    def log_density(self, y, eta, w):
        return stats.gamma.logpdf(y, w / self.phi, scale=self.mean(eta) * self.phi / w)


class NegativeBinomial(GLM):
    link = Log()
    noise = shapes = ("theta",)
    theta = None

    def variance_function(self, mean):
        return mean + mean**2 / (self.theta or np.inf)

    def unit_deviance(self, y, mean):
        return 2 * (special.kl_div(y, mean) - special.kl_div(y + self.theta, mean + self.theta))

    def log_density(self, y, eta, w):
        return w * stats.nbinom.logpmf(y, self.theta, self.theta / (self.theta + self.mean(eta)))

    def first_mean(self, y, w):
        return y + 0.5

    def statistics(self, y, eta, w):
        return [y], [self.mean(eta)]

    def updated(self, statistics):
        y, mean = map(np.concatenate, statistics)

        def score(theta):
            terms = special.digamma(y + theta) - special.digamma(theta) - np.log1p(mean / theta)
            return np.sum(terms + (mean - y) / (mean + theta))

        return self.with_values(theta=optimize.brentq(score, 0.01, 1000))


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 400))
    mean = np.exp(1 + 0.5 * x - 0.3 * z)
    responses = {
        "cost": rng.gamma(3, mean / 3),
        "bought": 1.0 * (0.3 + x - z > rng.normal(size=400)),
        "visits": rng.poisson(rng.gamma(2, mean / 2)),
    }
    return pd.DataFrame({"x": x, "z": z, "w": rng.uniform(0.5, 2, 400), **responses})


def assert_same_fit(fit, other):
    assert_allclose(fit.params, other.params, rtol=1e-7)
    assert_allclose(fit.bse, other.bse, rtol=1e-6)
    assert_allclose(fit.conf_int(), other.conf_int(), rtol=1e-6)
    assert_allclose(fit.deviance, other.deviance, rtol=1e-7)


def test_a_probit_matches_statsmodels(data):
    fit = sr.fit("bought ~ x + z", data, family=sr.Binomial().with_values(link=Probit()))
    family = sm.families.Binomial(sm.families.links.Probit())
    other = sm.formula.glm("bought ~ x + z", data, family=family).fit(tol=1e-13)
    assert_same_fit(fit, other)
    assert_allclose(fit.llf, other.llf)
    assert "binomial, probit link" in str(fit.summary())


def test_a_weighted_gamma_matches_statsmodels_with_t_tests(data):
    fit = sr.fit("cost ~ x + z", data, family=Gamma(), weights="w")
    family = sm.families.Gamma(sm.families.links.Log())
    model = sm.formula.glm("cost ~ x + z", data, family=family, var_weights=data["w"])
    other = model.fit(tol=1e-13, use_t=True)
    assert_same_fit(fit, other)
    assert_allclose(fit.llf, model.loglike(other.params, scale=fit.family.phi))
    assert "Gamma, log link" in str(fit.summary())


def test_a_learnt_shape_is_no_dispersion_and_keeps_z_tests(data):
    fit = sr.fit("visits ~ x + z", data, family=NegativeBinomial())
    family = sm.families.NegativeBinomial(alpha=1 / fit.family.theta)
    assert_same_fit(fit, sm.formula.glm("visits ~ x + z", data, family=family).fit(tol=1e-13))
    joint = sm.formula.negativebinomial("visits ~ x + z", data).fit(disp=False, gtol=1e-9)
    assert_allclose([fit.llf, fit.aic], [joint.llf, joint.aic])


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("cost", Gamma()),
        ("bought", sr.Binomial().with_values(link=Probit())),
        ("visits", NegativeBinomial()),
    ],
)
@pytest.mark.parametrize(("terms", "prior"), [("x + z", "lasso"), ("rbf(x) + z", None)])
def test_they_take_priors_and_smooths(data, response, family, terms, prior):
    plain = sr.fit(f"{response} ~ x + z", data, family=family)
    fit = sr.fit(f"{response} ~ {terms}", data, family=family, prior=prior)
    assert np.corrcoef(fit.fittedvalues, plain.fittedvalues)[0, 1] > 0.98


def test_a_wrong_model_converges_under_a_link_that_is_not_canonical():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, omitted = rng.normal(size=(2, 60))
        y = rng.gamma(2, np.exp(0.5 * x + 2.5 * omitted))
        fit = sr.fit("y ~ x", pd.DataFrame({"x": x, "y": y}), family=Gamma())
        score = y / np.exp(fit.params["Intercept"] + fit.params["x"] * x) - 1
        assert not fit.warnings
        assert_allclose([score.mean(), (score * x).mean()], 0, atol=1e-6)
