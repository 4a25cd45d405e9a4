"""Jeffreys' prior on the terms that separate, beside other priors on the rest."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import special

import statreg as sr
from statreg.tuning.folds import Splitting


def trial(n, p):
    """No row with `rare` has an event."""
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    rare, y = np.arange(n) < 6, rng.random(n) < special.expit(2 * df.x0)
    return df.assign(rare=1.0 * rare, y=1 * (y & ~rare)), " + ".join(df.columns)


@pytest.mark.parametrize(("p", "share"), [(5, 1.0), (5, 0.5), (210, 1.0), (210, 0.0)])
def test_the_mode_beside_an_l1_prior_or_many_columns(p, share):
    df, terms = trial(60, p)
    prior = {terms: sr.ElasticNet(3.0, l1_ratio=share, standardize=False)}
    fit = sr.fit(f"y ~ rare + {terms}", df, family="binomial", prior=prior)
    X, params = df.assign(Intercept=1.0)[fit.params.index].to_numpy(), fit.params.to_numpy()

    def smooth_part(beta):
        eta = X @ beta
        weights = np.exp(eta) / (1 + np.exp(eta)) ** 2
        jeffreys = np.log(np.linalg.det(X[:, :2].T * weights @ X[:, :2])) / 2
        ridge = 3 * (1 - share) / 2 * beta[2:] @ beta[2:]
        return df.y.to_numpy() @ eta - np.log(1 + np.exp(eta)).sum() + jeffreys - ridge

    # The optimality conditions, with slopes by the complex step.
    slopes = np.array([smooth_part(params + 1e-20j * e).imag * 1e20 for e in np.eye(p + 2)])
    l1, used = 3 * share * (np.arange(p + 2) > 1), params != 0
    assert_close(slopes[used], (l1 * np.sign(params))[used], atol=1e-7)
    assert (np.abs(slopes) <= l1)[~used].all() and used.all() == (share == 0)


@pytest.mark.parametrize("events", [0, 1])
def test_a_path_scores_folds_that_separate_as_their_own_fits_would(events):
    df, terms = trial(60, 2)
    df.loc[0, "y"] = events

    def fitted(rows, lam):
        prior = {terms: sr.Lasso(lam, standardize=False)}
        return sr.fit(f"y ~ rare + {terms}", rows, family="binomial", prior=prior)

    fit, losses = fitted(df, None), []
    folds = Splitting(len(df)).for_tuning()
    for train, test in map(folds.split, range(folds.count)):
        chance = fitted(df.iloc[train], 0.9 * fit.prior.lam).predict(df.iloc[test])
        losses += [*-np.log(np.where(df.y.iloc[test], chance, 1 - chance))]
    assert_close(fit.path.score.min(), np.mean(losses), rtol=0.01)
