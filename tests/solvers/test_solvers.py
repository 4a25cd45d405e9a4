"""The paths that only large or wide problems take give the answers of the plain textbook ones."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import optimize, sparse, stats

import statreg as sr
from statreg import limits
from statreg.solvers import likelihood, newton


def panel(levels=150, n=3000, seed=0):
    rng = np.random.default_rng(seed)
    g = np.append(np.arange(levels), rng.integers(levels, size=n - levels))
    df = pd.DataFrame({"x": rng.normal(size=n), "g": [f"g{k:03}" for k in g]})
    df["size"], df["h"] = rng.normal(size=levels)[g], rng.choice(list("abcdefghijkl"), n)
    df["w"] = rng.uniform(0.5, 2, n)
    return df.assign(y=df.x + df["size"] + rng.normal(size=n), count=rng.poisson(3, n) + 1)


def dense_twin(fit, df, response, **options):
    """The same model, from plain numeric columns."""
    X = fit.design_matrix().iloc[:, 1:].loc[:, fit.params.notna()]
    X.columns = [f"c{k}" for k in range(X.shape[1])]
    return sr.fit("y ~ .", X.assign(y=df[response]), weights=df.w, **options)


@pytest.mark.parametrize("prior", [None, sr.Ridge(2.0)], ids=repr)
@pytest.mark.parametrize("family", ["gaussian", "poisson", "huber"])
@pytest.mark.parametrize("terms", ["x + g + h", "size + x + g", "g + size + x", "h + x:g"])
def test_a_large_factor_gives_the_fit_of_its_dummies(terms, family, prior):
    df, response = panel(), "count" if family == "poisson" else "y"
    fit = sr.fit(f"{response} ~ {terms}", df, weights="w", family=family, prior=prior)
    twin = dense_twin(fit, df, response, family=family, prior=prior)
    assert fit.design.largest_factor is not None
    assert list(fit.params.index[fit.params.isna()]) == (
        ["size"] if "size" in terms and not prior else []
    )
    assert_close(fit.params.dropna(), twin.params, 1e-7, 1e-9)
    assert_close(fit.bse.dropna(), twin.bse, 1e-7)
    assert fit.edf == pytest.approx(twin.edf)


def test_weighted_dummies_match_numpy():
    df = panel()
    fit = sr.fit("y ~ x + g + h", df, weights="w")
    X = fit.design_matrix().to_numpy() * np.sqrt(df.w.to_numpy())[:, None]
    assert_close(fit.params, np.linalg.lstsq(X, df.y * np.sqrt(df.w), rcond=None)[0], 1e-8, 1e-10)
    assert_close(fit.cov_params(), fit.scale * np.linalg.inv(X.T @ X), 1e-7, 1e-12)


@pytest.mark.parametrize("tau", [0.5, 0.95])
def test_thinning_the_rows_keeps_the_exact_quantile(tau):
    rng, n = np.random.default_rng(1), 12_000
    df = pd.DataFrame({"x": rng.lognormal(size=n), "rare": (np.arange(n) % 4000 == 7) * 1.0})
    df["y"] = df.x + 5 * df.rare + (1 + df.x) * rng.standard_t(2, n)
    fit = sr.fit("y ~ x + rare", df, family=sr.Quantile(tau))
    X = sparse.csr_array(fit.design_matrix().to_numpy().T)
    dual = optimize.linprog(-df.y, A_eq=X, b_eq=[0] * 3, bounds=(tau - 1, tau), method="highs-ipm")
    assert_close(fit.params, -dual.eqlin.marginals, 1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson", "huber", "t"])
def test_starting_from_a_sample_changes_nothing(family, monkeypatch):
    rng, n = np.random.default_rng(2), 70_000
    df = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    df["y"] = df.a + rng.standard_t(3, n)
    df["y"] = {"binomial": df.y > 1, "poisson": df.y.abs().round()}.get(family, df.y)
    fit = sr.fit("y ~ .", df, family=family)
    monkeypatch.setattr(likelihood, "_SAMPLE_SHARE", n)
    for module in (newton, likelihood):
        monkeypatch.setattr(module, "COSTLY_CELLS", np.inf)
    assert_close(fit.params, sr.fit("y ~ .", df, family=family).params, 1e-9, 1e-10)
    assert fit.orthogonality().gap.max() < 1e-10


@pytest.mark.parametrize("lam", [1e-4, 1.0, 1e3])
def test_a_wide_ridge_is_the_textbook_formula(lam):
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(40, 300)) + 3, rng.normal(size=40)
    fit = sr.fit("y ~ .", pd.DataFrame(X).assign(y=y), prior=sr.Ridge(lam, standardize=False))
    X = np.column_stack([np.ones(40), X])
    inverse = np.linalg.inv(X.T @ X + np.diag([0] + [lam] * 300))
    assert_close(fit.params, inverse @ X.T @ y, 1e-5, 1e-8)
    assert fit.edf == pytest.approx(np.trace(X @ inverse @ X.T), abs=1e-6)
    assert_close(fit.bse, np.sqrt(fit.scale * inverse.diagonal()), 1e-5)


@pytest.mark.parametrize("prior", [sr.Ridge(5.0), sr.Lasso(0.3)], ids=repr)
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_too_many_words_to_factorise_give_the_same_fit(family, prior, monkeypatch):
    rng = np.random.default_rng(4)
    words = rng.integers(1700, size=(1600, 12))
    df = pd.DataFrame({"text": [" ".join(f"w{k}" for k in row) for row in words]})
    df["y"] = 1.0 * (rng.normal(size=1700)[words].sum(axis=1) + rng.normal(size=1600) > 0)
    exact = sr.fit("y ~ words(text)", df, family=family, prior=prior)
    edf = exact.edf
    monkeypatch.setattr(limits, "FACTORISED", 50)
    fit = sr.fit("y ~ words(text)", df, family=family, prior=prior)
    assert_close(fit.fittedvalues, exact.fittedvalues, 1e-6, 1e-7)
    assert fit.orthogonality().gap.max() < 1e-8
    assert fit.edf == pytest.approx(edf, rel=0.03)
    assert fit.bse.isna().all()


@pytest.mark.parametrize("family", ["gaussian", "poisson", "laplace"])
def test_raw_powers_of_years_give_the_fit_of_orthogonal_ones(family):
    rng = np.random.default_rng(5)
    df = pd.DataFrame({"year": rng.uniform(1950, 2020, 200), "y": rng.poisson(20, 200)})
    raw, orthogonal = (
        sr.fit(f"y ~ poly(year, 4, raw={flag})", df, family=family) for flag in (True, False)
    )
    assert_close(raw.fittedvalues, orthogonal.fittedvalues, 1e-7)
    assert raw.tvalues.abs().iloc[-1] == pytest.approx(orthogonal.tvalues.abs().iloc[-1], rel=1e-4)


@pytest.mark.parametrize("noise", [1.0, 1e-7])
def test_large_nearly_collinear_data_keeps_the_digits_of_qr(noise):
    rng, n = np.random.default_rng(6), 90_000
    a, b = rng.normal(size=(2, n))
    df = pd.DataFrame({"a": a, "b": a + 1e-4 * b, "y": a + noise * rng.normal(size=n)})
    fit = sr.fit("y ~ a + b", df)
    Q, R = np.linalg.qr(fit.design_matrix().to_numpy())
    rss = np.square(df.y - Q @ (Q.T @ df.y)).sum()
    assert_close(fit.params, np.linalg.solve(R, Q.T @ df.y), 1e-9, 1e-11)
    assert_close(fit.bse, np.linalg.norm(np.linalg.inv(R), axis=1) * np.sqrt(rss / (n - 3)), 1e-8)


def test_a_fit_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(newton, "_MOST_STEPS", 1)
    with pytest.warns(sr.StatregWarning, match="did not converge"):
        fit = sr.fit("count ~ x", panel(), family="poisson")
    assert "did not converge" in fit.summary().as_text()


def test_a_large_glms_null_deviance_is_that_of_its_mean():
    rng = np.random.default_rng(7)
    df = pd.DataFrame({"x": rng.normal(size=40_000), "y": rng.binomial(1, 0.3, 40_000)})
    fit, share = sr.fit("y ~ x", df, family="binomial"), df.y.mean()
    null = -2 * len(df) * (share * np.log(share) + (1 - share) * np.log(1 - share))
    assert fit.deviance / (1 - fit.rsquared) == pytest.approx(null)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "huber"])
def test_an_offset_of_a_billion_in_a_three_way_interaction_changes_no_interval(family):
    df = panel().query("h < 'd'").assign(c=lambda d: d.w > 1).query("~(h == 'b' and c)")
    near, far = (
        sr.fit("count ~ x * h * C(c)", data, family=family).predict_interval(data, kind="mean")
        for data in (df, df.assign(x=df.x + 1e9))
    )
    assert_close(far, near, 1e-5)


def test_a_wide_quantile_lasso_is_the_linear_programmes_optimum():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 250))
    y = X[:, :3].sum(axis=1) + rng.normal(size=30)
    prior = sr.Lasso(8.0, standardize=False)
    fit = sr.fit(
        "y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=y), family="laplace", prior=prior
    )
    # The positive and negative parts of the intercept, the slopes and the residuals.
    parts, costs = np.c_[np.ones(30), X, np.eye(30)], np.r_[0, [8.0] * 250, [1.0] * 30]
    best = optimize.linprog(np.tile(costs, 2), A_eq=np.c_[parts, -parts], b_eq=y)
    assert fit.resid.abs().sum() + 8 * fit.params[1:].abs().sum() == pytest.approx(best.fun, 1e-9)


def test_columns_are_standardised_with_no_intercept_too():
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(3, [1, 9], (40, 2)), rng.normal(size=40), rng.uniform(1, 2, 40)
    data = {"a": X[:, 0], "b": X[:, 1], "y": y}
    fit = sr.fit("y ~ 0 + a + b", data, prior=sr.Ridge(5.0), weights=w)
    variances = np.cov(X.T, aweights=w, ddof=0).diagonal()
    assert_close(fit.params, np.linalg.solve(X.T * w @ X + 5 * np.diag(variances), X.T @ (w * y)))


def test_a_line_search_that_finds_no_descent_says_so():
    class Backwards(sr.Family):
        def log_density(self, y, eta, w):
            return -w * (y - eta) ** 2 / 2

        def derivatives(self, y, eta, w):
            return 1e6 * w * (eta - y), w * np.ones(len(y))

    with pytest.warns(sr.StatregWarning, match="did not converge"):
        sr.fit("y ~ x", sr.datasets.load("sine"), family=Backwards())


def test_a_large_df_of_students_noise_settles(monkeypatch):
    monkeypatch.setattr(newton, "_MOST_STEPS", 25)
    y = stats.t.ppf((np.arange(5000) + 0.5) / 5000, 250)
    fit = sr.fit("y ~ 1", {"y": y}, family="t")
    assert 300 < fit.family.df < 1000 and fit.estimate.optimality_gap < 1e-11
