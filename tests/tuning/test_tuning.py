"""Learnt strengths, priors given by their scale, and the evidence, against brute force."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import integrate, stats

import statreg as sr
from statreg.tuning import spectrum
from statreg.tuning.fold_paths import FoldPaths
from statreg.tuning.folds import Splitting
from statreg.tuning.given_folds import as_folds


def data(n=40, p=6, seed=0, used=3):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(n, p)) * rng.uniform(0.5, 3, p)).add_prefix("x")
    return df.assign(y=df.iloc[:, :used].sum(axis=1) + 2 * rng.normal(size=n))


def refitted_error(df, w, lam):
    X, y = np.column_stack([np.ones(len(df)), df.drop(columns="y")]), df.y.to_numpy()
    penalty, errors = np.diag([0] + [lam] * (X.shape[1] - 1)), []
    for row in range(len(y)):
        weighted = X.T * w * (np.arange(len(y)) != row)
        errors.append(y[row] - X[row] @ np.linalg.solve(weighted @ X + penalty, weighted @ y))
    return np.average(np.square(errors), weights=w)


@pytest.mark.parametrize("spectral", [True, False])
@pytest.mark.parametrize("p", [6, 220])
def test_leave_one_out_scores_are_those_of_refits(p, spectral, monkeypatch):
    monkeypatch.setattr(spectrum, "MOST_SPECTRAL", 1500 * spectral)
    df, w = data(30, p, used=p), np.random.default_rng(1).uniform(0.5, 2, 30)
    fit = sr.fit("y ~ .", df, weights=w, prior=sr.Ridge(standardize=False))
    best = fit.path.loc[fit.path.score.idxmin()]
    assert best.lam == fit.prior.lam
    assert best.score == pytest.approx(refitted_error(df, w, best.lam), rel=1e-6)
    assert best.score <= min(refitted_error(df, w, best.lam * k) for k in (0.5, 2)) * (1 + 1e-4)
    assert_close(best[fit.params.index], fit.params, 1e-5, 1e-8)


def test_the_evidence_is_the_marginal_density_of_the_response():
    df = data()
    X = df.drop(columns="y").to_numpy()
    fit = sr.fit("y ~ . - 1", df, family=sr.Gaussian(2.0), prior=sr.Ridge(sd=0.7))
    marginal = stats.multivariate_normal(cov=4 * np.eye(len(df)) + 0.49 * X @ X.T)
    assert fit.prior.lam == pytest.approx(4 / 0.49)
    assert fit.log_evidence == pytest.approx(marginal.logpdf(df.y))
    assert fit.log_posterior == pytest.approx(fit.llf + stats.norm.logpdf(fit.params, 0, 0.7).sum())


@pytest.mark.parametrize("spectral", [True, False])
def test_the_evidences_choice_maximises_it(spectral, monkeypatch):
    monkeypatch.setattr(spectrum, "MOST_SPECTRAL", 1500 * spectral)
    fit = sr.fit("y ~ .", data(), prior=sr.Ridge(by="evidence"))
    others = [sr.fit("y ~ .", data(), prior=sr.Ridge(fit.prior.lam * k)) for k in (0.6, 1.6)]
    assert fit.log_evidence > max(other.log_evidence for other in others)
    assert fit.log_evidence == pytest.approx(fit.path.score.max())


def test_a_priors_scale_and_the_noise_are_estimated_together():
    gaussian = sr.fit("y ~ .", data(), prior=sr.Ridge(sd=0.5))
    assert gaussian.prior.lam == pytest.approx(gaussian.sigma2 / 0.25, rel=1e-9)
    laplace = sr.fit("y ~ .", data(), prior=sr.Lasso(scale=0.3))
    assert laplace.prior.lam == pytest.approx(laplace.sigma2 / 0.3, rel=1e-9)
    log_prior = stats.laplace.logpdf(laplace.params[1:], 0, 0.3).sum()
    assert laplace.log_posterior == pytest.approx(laplace.llf + log_prior)


def test_the_elastic_nets_prior_is_normalised():
    fit = sr.fit("y ~ x0", data(), prior=sr.ElasticNet(6.0, l1_ratio=0.3, standardize=False))

    def height(b):
        return np.exp(-6 * (0.3 * abs(b) + 0.35 * b**2) / fit.sigma2)

    density = height(fit.params["x0"]) / (2 * integrate.quad(height, 0, np.inf)[0])
    assert fit.log_posterior == pytest.approx(fit.llf + np.log(density))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_cross_validation_scores_are_those_of_refits(family):
    df = data(30, 4)
    df["y"] = df.y.abs().round() if family == "poisson" else df.y
    path = sr.fit("y ~ .", df, family=family, prior=sr.Lasso(by="loo", standardize=False)).path
    for lam, score in path[["lam", "score"]].to_numpy()[[2, 8]]:
        prior = sr.Lasso(lam * 29 / 30, standardize=False)
        fits = (sr.fit("y ~ .", df.drop(row), family=family, prior=prior) for row in df.index)
        mean = np.array([fit.predict(df).iloc[row] for row, fit in enumerate(fits)])
        errors = -stats.poisson.logpmf(df.y, mean) if family == "poisson" else (df.y - mean) ** 2
        assert score == pytest.approx(errors.mean(), rel=2e-3)


def test_a_path_follows_the_small_difference_of_two_collinear_columns():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 40))
    df = pd.DataFrame({"u": a, "v": a + b / 1000, "y": a + b + noise / 10})
    fit = sr.fit("y ~ u + v", df, prior=sr.Lasso(standardize=False))
    prior, folds = sr.Lasso(0.9 * fit.prior.lam, standardize=False), Splitting(40).for_tuning()
    errors = [
        df.y.iloc[test] - sr.fit("y ~ u + v", df.iloc[train], prior=prior).predict(df.iloc[test])
        for train, test in map(folds.split, range(10))
    ]
    assert fit.path.score.min() == pytest.approx(np.mean(np.square(errors)), rel=1e-3)
    assert fit.path.score.min() < 0.05


def test_the_lassos_path_starts_where_the_first_column_enters():
    df = data(200)
    fit, sparser = (sr.fit("y ~ .", df, prior=sr.Lasso(by=by)) for by in ("cv", "1se"))
    path, X = fit.path, df.drop(columns="y")
    assert path.lam[0] == pytest.approx(
        (df.y @ (X - X.mean()) / X.std(ddof=0)).abs().max(), rel=1e-5
    )
    assert not path[X.columns].iloc[0].any() and path[X.columns].iloc[1].any()
    best = path.loc[path.score.idxmin()]
    assert fit.prior.lam == best.lam
    assert sparser.prior.lam == path.lam[path.score <= best.score + best.se].max()


@pytest.mark.parametrize("prior", ["ridge", "lasso"])
def test_the_grid_widens_for_data_with_almost_no_noise(prior):
    df = data(200).assign(y=lambda d: d.x0 + 1e-4 * d.x1 + 1e-6 * d.y.to_numpy()[::-1])
    assert sr.fit("y ~ .", df, prior=prior).params["x1"] == pytest.approx(1e-4, rel=0.02)


@pytest.mark.parametrize("prior", ["ridge", "lasso", "elasticnet"])
@pytest.mark.parametrize("family", ["gaussian", "laplace", "huber", "t", "binomial", "poisson"])
def test_a_learnt_strength_predicts_far_better_than_the_mean_on_wide_data(family, prior):
    rng = np.random.default_rng(2)
    hidden = rng.normal(size=400)
    df = pd.DataFrame(0.3 * hidden[:, None] + rng.normal(size=(400, 110)))
    df["y"] = {
        "binomial": rng.binomial(1, stats.logistic.cdf(3 * hidden)),
        "poisson": rng.poisson(np.exp(1 + hidden / 2)),
    }.get(family, hidden + 0.3 * rng.standard_t(3, 400))
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    fit = sr.fit("y ~ .", df[:100], family=family, prior=prior)
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002
    assert np.mean((fit.predict(df[100:]) - df.y[100:]) ** 2) < 0.8 * df.y[100:].var()


def test_each_term_can_have_its_own_prior():
    df = data(300).assign(g=list("abcdef") * 50)
    fit = sr.fit("y ~ x0 + x1 + x4 + x5 + g", df, prior={"x4+x5": "lasso", "g": sr.Ridge(7.0)})
    table = fit.orthogonality()
    assert set(fit.prior) == {"x4 + x5", "g"} and fit.prior["g"].lam == 7.0
    assert not table.expected[["Intercept", "x0", "x1"]].any()
    assert_close(table.expected[-5:], 7 * fit.params[-5:] * 5 / 36)
    with pytest.raises(sr.InputError, match="'x9'"):
        sr.fit("y ~ x0", df, prior={"x9": "ridge"})


def test_a_lassos_prediction_intervals_cover():
    df = data(4400, 30)
    bounds = sr.fit("y ~ .", df[:400], prior="lasso").predict_interval(df[400:])
    assert df.y[400:].between(bounds.lower, bounds.upper).mean() == pytest.approx(0.95, abs=0.025)


def test_each_row_of_a_path_is_the_fit_at_that_strength():
    df = data(300, used=6)
    for _, row in sr.fit("y ~ .", df, prior="lasso").path.tail(4).iterrows():
        params = sr.fit("y ~ .", df, prior=sr.Lasso(row.lam)).params
        assert_close(row[params.index], params, 1e-6)


@pytest.mark.parametrize("prior", ["ridge", sr.Ridge(by="evidence")], ids=repr)
@pytest.mark.parametrize("family", ["gaussian", "huber", "t"])
def test_a_ridge_that_could_fit_every_row_has_honest_intervals(family, prior):
    rng, covered = np.random.default_rng(3), []
    for _ in range(3):
        X = rng.normal(size=(460, 5)) @ rng.normal(size=(5, 300)) + rng.normal(size=(460, 300))
        df = pd.DataFrame(X).assign(y=X @ rng.normal(0, 0.2, 300) + rng.normal(size=460))
        bounds = sr.fit("y ~ .", df[:60], family=family, prior=prior).predict_interval(df[60:])
        error = np.sqrt(np.mean((bounds["mean"] - df.y[60:]) ** 2))
        assert (bounds.upper - bounds.lower).mean() < 2 * 4 * error
        covered.append(df.y[60:].between(bounds.lower, bounds.upper).mean())
    assert np.mean(covered) > 0.85


@pytest.mark.parametrize("outlier", [1.0, 1e8])
def test_a_path_takes_grouped_folds_and_loses_no_digits_to_one(outlier):
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"x": rng.normal(size=60), "firm": np.arange(60) // 5})
    df["y"] = df.x + rng.normal(size=60)
    df.loc[0, "x"] *= outlier
    fit = sr.fit("y ~ 0 + x", df)
    rows = fit.estimate.rows
    folds = as_folds([(rows, fit.dependence)], 4, "firm", 0)
    paths = FoldPaths(rows, fit.family, folds, fit.estimate.penalty.free, rows.origin)
    found = sr.cross_validate(fit, 4, groups="firm")
    expected = found.losses.groupby(found.folds).mean()
    np.testing.assert_allclose(paths.advance(fit.estimate.penalty), expected, rtol=1e-6)
