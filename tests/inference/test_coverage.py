"""On data simulated from each family's own law, 95% intervals cover about 95% of the time."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, huber

import statreg as sr

ROWS, REPEATS = 600, 60
PARAMS = np.array([0.5, 0.4, -0.3, 0.2, 0.0, 0.1, -0.2, 0.0])


def huber_law(sigma):
    edges = np.linspace(-20, 20, 4001)
    density = np.exp(-huber(1.345, (edges[1:] + edges[:-1]) / 2))
    return stats.rv_histogram((density, sigma * edges), density=True)


# Each family, and the law of its noise.
MODELS = {
    "gaussian": ("gaussian", stats.norm(scale=3)),
    "laplace": ("laplace", stats.laplace(scale=3)),
    "quantile": (sr.Quantile(0.3), stats.laplace_asymmetric(np.sqrt(0.3 / 0.7), scale=3)),
    "huber": ("huber", huber_law(3)),
    "t": ("t", stats.t(4, scale=3)),
    "binomial": ("binomial", None),
    "poisson": ("poisson", None),
}


def samples(name, repeats):
    rng = np.random.default_rng(0)
    for _ in range(repeats):
        X = rng.uniform(-1.5, 1.5, (ROWS, len(PARAMS) - 1))
        eta = PARAMS[0] + X @ PARAMS[1:]
        if name == "binomial":
            y = rng.binomial(1, expit(eta))
        elif name == "poisson":
            y = rng.poisson(np.exp(eta))
        else:
            y = eta + MODELS[name][1].ppf(rng.uniform(size=ROWS))
        yield pd.DataFrame(X).add_prefix("x").assign(y=y), eta


def covered(name, repeats=REPEATS):
    """The coverage of the coefficients' intervals, and of the prediction intervals."""
    family, noise = MODELS[name]
    coefficients, predictions = [], []
    for data, eta in samples(name, repeats):
        fit = sr.fit("y ~ .", data, family=family)
        lower, upper = fit.conf_int().to_numpy().T
        coefficients.append((lower <= PARAMS) & (upper >= PARAMS))
        if noise is not None:
            # The exact chance that a new response falls inside, which needs no further draws.
            lower, upper = fit.predict_interval(data.head(20))[["lower", "upper"]].to_numpy().T
            predictions.append(noise.cdf(upper - eta[:20]) - noise.cdf(lower - eta[:20]))
    return np.mean(coefficients), np.mean(predictions or np.nan)


@pytest.mark.parametrize("name", MODELS)
def test_intervals_cover(name):
    coefficients, predictions = covered(name)
    # Three standard errors of a share of 480 intervals.
    assert coefficients == pytest.approx(0.95, abs=0.03)
    if MODELS[name][1] is not None:
        assert predictions == pytest.approx(0.95, abs=0.01)
