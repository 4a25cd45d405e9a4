"""Jobs for the families beyond least squares, each timed as far as its standard errors."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor, TweedieDistribution
from harness import Job, Peer, R
from jobs import FIXEST, linear, with_errors
from scipy.special import expit

import statreg as sr


def by_glum(family, X, y):
    model = GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-6, drop_first=True)
    model.fit(X, y)
    return np.append(model.intercept_, model.coef_)


def negative_binomial(rng, n=200_000):
    df, _, eta, formula = linear(rng, n, 10, strength=0.15)
    df["y"] = rng.poisson(rng.gamma(2, np.exp(1 + eta) / 2))

    def by_statsmodels():
        return with_errors(smf.negativebinomial(formula, df).fit(disp=False, method="newton"))[:11]

    fixest = R("fixest", f"coeftable(fenegbin({formula}, d, vcov = 'iid'))[1:11, 1]", FIXEST)
    # The peers' standard errors are from the observed information, so only estimates are compared.
    peers = [
        Peer("statsmodels", by_statsmodels, 3, 1e-5, slice(11)),
        Peer("fixest", fixest, 3, 1e-4, slice(11)),
    ]
    title = "negative binomial, 200k × 10"
    yield Job(title, lambda: with_errors(sr.fit(formula, df, family="negbin")), peers, df)


def tweedie(rng, n=500_000):
    df, _, eta, formula = linear(rng, n, 5, strength=0.2)
    codes = rng.integers(50, size=n)
    df["g"] = pd.Categorical.from_codes(codes, [f"g{k:02}" for k in range(50)])
    root = np.exp((eta + rng.normal(0, 0.3, 50)[codes]) / 2)
    X, y = df.copy(), rng.gamma(rng.poisson(0.2 * root), 5 * root)
    df["y"] = y
    peer = Peer("glum, no SEs", lambda: by_glum(TweedieDistribution(1.5), X, y), 2, 1e-4, slice(55))
    yield Job(
        "Tweedie, 500k × 5 and a factor of 50 levels",
        lambda: with_errors(sr.fit(f"{formula} + g", df, family=sr.Tweedie(1.5))),
        [peer],
    )


def correlated_logistic(rng, n=1_000_000):
    """Neighbouring columns have a correlation of 0.9."""
    correlations = 0.9 ** np.abs(np.subtract.outer(range(20), range(20)))
    X = np.asfortranarray(rng.normal(size=(n, 20)) @ np.linalg.cholesky(correlations).T)
    y = rng.binomial(1, expit(X @ rng.normal(0, 0.3, 20))).astype(float)
    df = pd.DataFrame(X).add_prefix("x").assign(y=y)
    yield Job(
        "binomial, 1M × 20 correlated, to standard errors",
        lambda: with_errors(sr.fit("y ~ .", df, family="binomial")),
        [Peer("glum, no SEs", lambda: by_glum("binomial", X, y), 3, 1e-4, slice(21))],
    )
