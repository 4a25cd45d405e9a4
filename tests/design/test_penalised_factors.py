"""A prior on a factor treats all its levels alike, however they are spelt."""

import time

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn

import statreg as sr

pytestmark = may_warn


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    n = 160
    g, h, b = rng.choice(4, n, p=[0.1, 0.2, 0.3, 0.4]), rng.choice(3, n), rng.choice(2, n)
    x = rng.normal(1, 1, n)
    eta = np.array([1.0, -0.5, 0.2, 0])[g] + 0.3 * h + 0.6 * x * b
    columns = {"g": g, "h": h, "b": b}
    frame = pd.DataFrame({k: np.array([*"abcd"])[v] for k, v in columns.items()})
    y = eta + rng.normal(size=n)
    return frame.assign(x=x, y=y, count=rng.poisson(np.exp(eta / 2)), won=1.0 * (y > 0.7))


def respelt(data):
    """The same data, with each factor's levels sorting in reverse."""
    names = dict(zip("abcd", "zyxw", strict=True))
    return data.assign(**{name: data[name].map(names) for name in "ghb"})


def assert_invariant(formula, data, **settings):
    first, second = (sr.fit(formula, d, **settings) for d in (data, respelt(data)))
    assert_close(first.fittedvalues, second.fittedvalues, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("prior", [sr.Ridge, sr.Lasso, sr.ElasticNet])
@pytest.mark.parametrize(
    "terms", ["g + b", "g * h", "g:h", "x * g", "x * b", "g * b", "0 + g + b", "0 + x + b + h"]
)
def test_the_fit_does_not_depend_on_the_spelling(terms, prior, standardize, data):
    assert_invariant(f"y ~ {terms}", data, prior=prior(3.0, standardize=standardize))


@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        ("y ~ x * g", {"prior": "ridge"}),
        ("y ~ x * g", {"prior": "lasso"}),
        ("y ~ x + g", {"prior": sr.Ridge(by="evidence")}),
        ("y ~ x + g", {"prior": sr.Ridge(sd=0.3)}),
        ("y ~ x + g", {"prior": sr.Ridge(3.0), "family": "huber"}),
        ("y ~ x + g", {"prior": sr.Ridge(3.0), "family": "laplace"}),
        ("won ~ x + g", {"prior": sr.Lasso(1.0), "family": "binomial"}),
        ("count ~ g * h", {"prior": sr.Ridge(3.0), "family": "poisson"}),
        ("y ~ g * h", {"prior": {"g:h": sr.Ridge(3.0)}}),
        ("y ~ x * g", {"prior": {"x": sr.Ridge(30.0)}}),
        ("y ~ 0 + g + h", {"prior": {"g": sr.Ridge(3.0)}}),
        ("y ~ rbf(x) + g", {"prior": {"g": sr.Ridge(3.0)}}),
        ("y ~ rbf(x, centers=5, bandwidth=1) * h", {}),
    ],
)
def test_nor_does_it_under_any_family_or_way_to_give_the_prior(formula, settings, data):
    assert_invariant(formula, data, **settings)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_ridge_is_the_closed_form_on_all_the_dummies(standardize, data):
    fit = sr.fit("y ~ g + b", data, prior=sr.Ridge(5.0, standardize=standardize))
    X = np.column_stack([np.ones(len(data)), pd.get_dummies(data.g), data.b == "b"])
    penalty = 5.0 * (X.var(axis=0) if standardize else np.array([0, 1, 1, 1, 1, 1]))
    assert list(fit.params.index) == ["Intercept", "g[a]", "g[b]", "g[c]", "g[d]", "b[T.b]"]
    assert_close(fit.params, np.linalg.solve(X.T @ X + np.diag(penalty), X.T @ data.y))


def test_a_lasso_is_scikit_learns_on_all_the_dummies(data):
    linear_model = pytest.importorskip("sklearn.linear_model")
    X = pd.get_dummies(data[["x", "g", "h"]]).to_numpy(float)
    theirs = linear_model.Lasso(4.0 / len(X), tol=1e-14, max_iter=100_000).fit(X, data.y)
    fit = sr.fit("y ~ x + g + h", data, prior=sr.Lasso(4.0, standardize=False))
    assert_close(fit.fittedvalues, theirs.predict(X), atol=1e-8)


def test_a_reference_level_or_no_penalty_keeps_the_contrasts(data):
    fit = sr.fit("y ~ C(g, ref='a')", data, prior=sr.Ridge(5.0, standardize=False))
    X = np.column_stack([np.ones(len(data)), pd.get_dummies(data.g, drop_first=True)])
    assert_close(fit.params, np.linalg.solve(X.T @ X + np.diag([0, 5, 5, 5]), X.T @ data.y))
    flat = sr.fit("y ~ g * b", data).params
    for prior in (sr.Ridge(0.0), "flat", {"g": sr.Lasso(0.0)}):
        pd.testing.assert_series_equal(sr.fit("y ~ g * b", data, prior=prior).params, flat)


def test_what_is_computed_from_a_fit_does_not_depend_on_the_spelling(data):
    def numbers(frame):
        prior = sr.Ridge(5.0)
        fit = sr.fit("y ~ x * g", frame, prior=prior)
        chosen = sr.select(["y ~ g", "y ~ x * g"], frame, prior=[None, prior])
        curve = sr.learning_curve("y ~ x * g", frame, [80], prior=prior, repeats=2)
        assert "g[" in str(sr.table([fit, sr.fit("y ~ x * g", frame)]))
        tables = chosen.table[["cv_error", "edf"]], curve, sr.effects(fit).iloc[:1]
        found = [table.select_dtypes("number").to_numpy(float).ravel() for table in tables]
        return np.concatenate([*found, [sr.cross_validate(fit, folds=5).error]])

    assert_close(numbers(data), numbers(respelt(data)), rtol=1e-6)


def test_dask_the_estimator_and_a_saved_file_have_the_same_columns(data, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    pytest.importorskip("sklearn")
    from statreg.sklearn import FormulaRegressor

    formula, prior = "y ~ x * g", sr.Ridge(5.0)
    fit = sr.fit(formula, data, prior=prior)
    fit.save(tmp_path / "fit")
    others = [
        sr.fit(formula, dd.from_pandas(data, 3), prior=prior),
        FormulaRegressor(formula, prior=prior).fit(data).fit_,
        sr.load(tmp_path / "fit"),
    ]
    for other in others:
        pd.testing.assert_series_equal(other.params, fit.params)
        assert_close(other.predict(data), fit.fittedvalues)


@pytest.mark.parametrize("prior", [sr.Ridge(2.0), sr.Lasso(2.0)])
def test_a_factor_large_enough_to_be_eliminated(prior):
    rng = np.random.default_rng(1)
    g = rng.integers(150, size=1500)
    data = pd.DataFrame({"g": g, "y": np.sin(g) + rng.normal(size=len(g))})
    first, second = (sr.fit("y ~ C(g)", d, prior=prior) for d in (data, data.assign(g=-g)))
    assert len(first.params) == 151
    assert_close(first.fittedvalues, second.fittedvalues, rtol=1e-6, atol=1e-6)


def test_crossed_centres_are_refused_before_their_columns_are_made(data):
    start = time.process_time()
    with pytest.raises(sr.InputError, match="crosses its centres to 500,000 columns"):
        sr.fit("y ~ rbf(x, centers=5000):rbf(count, centers=100)", data)
    assert time.process_time() - start < 2
