"""Each law's density, cdf and quantiles, against SciPy, quadrature and one another."""

import numpy as np
import pytest
from helpers import assert_close
from scipy import integrate, special, stats

import statreg as sr
from statreg.families import gamma_functions

MEANS = np.geomspace(0.02, 3000, 12)
CHANCES = np.linspace(0.01, 0.97, 12)
# Each family with its weight, its means, and the same law in SciPy, which counts the successes.
LAWS = {
    "poisson": (sr.Poisson(), 1.0, MEANS, stats.poisson(MEANS)),
    "quasi-poisson": (sr.Poisson().with_dispersion(4), 1.0, MEANS, stats.nbinom(MEANS / 3, 0.25)),
    "negbin": (sr.NegativeBinomial(0.7), 1.0, MEANS, stats.nbinom(0.7, 0.7 / (0.7 + MEANS))),
    "negbin at infinity": (sr.NegativeBinomial(np.inf), 1.0, MEANS, stats.poisson(MEANS)),
    "probit": (sr.Binomial("probit"), 31.0, CHANCES, stats.binom(31, CHANCES)),
    "cloglog": (sr.Binomial("cloglog"), 31.0, CHANCES, stats.binom(31, CHANCES)),
    "quasi-binomial": (
        sr.Binomial().with_dispersion(4),
        31.0,
        CHANCES,
        stats.betabinom(31, 9 * CHANCES, 9 * (1 - CHANCES)),
    ),
    "gamma": (sr.Gamma(phi=0.8), 2.0, MEANS, stats.gamma(2.5, scale=MEANS / 2.5)),
    "beta": (sr.Beta(40), 1.0, CHANCES, stats.beta(40 * CHANCES, 40 * (1 - CHANCES))),
    "gaussian log": (sr.Gaussian(3, link="log"), 4.0, MEANS, stats.norm(MEANS, 1.5)),
}


@pytest.mark.parametrize("share", [0.02, 0.6, 0.995])
@pytest.mark.parametrize("name", LAWS)
def test_a_law_is_scipys(name, share):
    family, w, means, law = LAWS[name]
    trials, eta = w if isinstance(family, sr.Binomial) else 1, family.link.eta(means)
    values, is_discrete = law.ppf(share), family.measure == "probability"
    y, w = values / trials, np.full(len(means), w)
    assert_close(family.quantile(share, eta, w), y)
    below, up_to = family.cumulative(y, eta, w)
    assert_close([below, up_to], [law.cdf(values - is_discrete), law.cdf(values)], atol=1e-10)
    if not name.startswith("quasi"):
        density = law.logpmf if is_discrete else law.logpdf
        assert_close(family.log_density(y, eta, w), density(values), atol=1e-10)


def test_the_beta_binomial_of_many_trials_is_near_its_sum():
    trials, family = np.full(3, 4001.0), sr.Binomial().with_dispersion(41)
    chances = np.array([0.05, 0.4, 0.9])
    expected = stats.betabinom(4001, 99 * chances, 99 * (1 - chances)).ppf(0.975)
    assert_close(4001 * family.quantile(0.975, special.logit(chances), trials), expected, atol=1)


@pytest.mark.parametrize("power", [1.1, 1.5, 1.8])
@pytest.mark.parametrize("phi", [3e-6, 4e-4, 0.02, 0.7])
def test_tweedies_density_has_its_mass_moments_and_quantiles(power, phi):
    family, mean = sr.Tweedie(power, phi), 2.0
    sd, eta = (phi * mean**power) ** 0.5, np.log([mean])
    zero = np.exp(family.log_density(np.zeros(1), eta, 1.0))[0]

    def moment(order, top):
        # In the fourth root of y, which smooths the density's rise from zero.
        roots = np.linspace(max(mean - 9 * sd, 1e-60) ** 0.25, top**0.25, 1501)
        y = roots**4
        density = 4 * roots**3 * np.exp(family.log_density(y, np.full(len(y), eta), 1.0))
        positive = integrate.simpson(density * ((y - mean) / sd) ** order, x=roots)
        return positive + zero * (-mean / sd) ** order

    assert_close([moment(order, mean + 25 * sd) for order in range(3)], [1, 0, 1], atol=1e-6)
    quantile = family.quantile(0.9, eta, 1.0)
    assert moment(0, quantile[0]) == pytest.approx(0.9, abs=2e-5)
    assert_close(family.cumulative(quantile, eta, 1.0), [[0.9], [0.9]])


def test_tweedies_quantiles_of_many_rows_are_those_of_each():
    family, eta = sr.Tweedie(1.5, 2.0), np.linspace(-9, 4, 2000)
    together, apart = family.quantile(0.975, eta, 1.0), family.quantile(0.975, eta[::97], 1.0)
    assert apart[0] == 0
    assert_close(together[::97], apart, rtol=1e-3)


def test_counts_have_quantiles_at_any_mean():
    eta = np.array([-700.0, -30, 20, 30, 700])
    for family in (sr.NegativeBinomial(2), sr.Poisson().with_dispersion(3), sr.Poisson()):
        low, high = (family.quantile(share, eta, 1.0) for share in (0.025, 0.975))
        assert not high[:2].any()
        assert np.all(low[2:4] <= np.exp(eta[2:4]) * (1 + 1e-9)) and np.all(low <= high)
    expected = stats.gamma(2, scale=np.exp(30) / 2).ppf(0.975)
    assert_close(sr.NegativeBinomial(2).quantile(0.975, eta[3:4], 1.0), [expected])


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_a_links_terms_hold_in_the_far_tails(link):
    family, eta = sr.Binomial(link), np.array([-900, -40, -9, -0.3, 0, 2, 3.5, 40.0])
    if link == "probit":
        losses = -special.log_ndtr([-eta, eta])
    else:
        with np.errstate(divide="ignore"):
            losses = np.exp(eta), np.where(eta < -35, -eta, -np.log(-np.expm1(-np.exp(eta))))
    for outcome, expected in enumerate(losses):
        y = np.full(len(eta), float(outcome))
        assert_close(family.loss(y, eta, 1.0), expected, rtol=1e-12, atol=1e-15)
        _, score, curvature = family.newton_terms(y, eta, 1.0)
        below, above = eta - 1e-5, eta + 1e-5
        fall = family.loss(y, below, 1.0) - family.loss(y, above, 1.0)
        bend = family.derivatives(y, below, 1.0)[0] - family.derivatives(y, above, 1.0)[0]
        assert_close([score, curvature], np.array([fall, bend]) / 2e-5, rtol=1e-6, atol=1e-9)


def test_the_remainders_of_the_gamma_functions():
    x = np.array([1e-8, 0.3, 7, 19.99, 20, 45, 300])
    leading = (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2
    assert_close(gamma_functions.stirling_error(x), special.gammaln(x) - leading)
    assert_close(gamma_functions.digamma_excess(x), special.digamma(x) - np.log(x), rtol=1e-11)
    assert_close(gamma_functions.trigamma_excess(x), special.polygamma(1, x) - 1 / x, rtol=1e-11)


def test_counts_quantiles_of_many_rows_are_those_of_each():
    rng = np.random.default_rng(0)
    eta, trials = rng.normal(size=3000), rng.choice([5.0, 6.0, 40.0], 3000)
    assert_close(sr.Poisson().quantile(0.9, eta, 1.0), stats.poisson.ppf(0.9, np.exp(eta)))
    expected = stats.binom.ppf(0.9, trials, special.expit(eta))
    assert_close(trials * sr.Binomial().quantile(0.9, eta, trials), expected)
