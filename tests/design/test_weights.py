"""Frequency weights against the repeated rows themselves, and sampling weights."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn
from scipy import stats

import statreg as sr
from statreg.design import repeated

pytestmark = may_warn

RESPONSES = {
    "gaussian": "y", "huber": "y", "t": "y", "laplace": "y", "binomial": "ill", "probit": "ill",
    "poisson": "visits", "negbin": "visits", "gamma": "cost", "beta": "share",
}  # fmt: skip
FIGURES = "nobs df_resid edf llf aic bic deviance rsquared rsquared_adj scale fvalue log_evidence"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 60))
    data = pd.DataFrame({"x": x, "g": rng.choice([*"abc"], 60), "site": np.arange(60) // 5})
    return data.assign(
        y=np.sin(2 * x) + noise / 2,
        ill=1 * (x + noise > 0),
        visits=rng.poisson(np.exp(1 + x / 3 + noise / 2)),
        cost=np.exp(x / 3 + noise / 2),
        share=1 / (1 + np.exp(x / 3 + noise / 2)),
        n=rng.integers(0, 12, 60),
    ).set_axis([f"r{k}" for k in range(60)])


@pytest.fixture(params=["in one block", "by doubling"])
def either_way(request, monkeypatch):
    if request.param == "by doubling":
        monkeypatch.setattr(repeated, "_FEW_ROWS", 0)
        monkeypatch.setattr(repeated, "_LEAST_SAVING", 0)


def both(formula, table, **options):
    return (
        sr.fit(formula, table, weights=sr.Frequency("n"), **options),
        sr.fit(formula, table.loc[table.index.repeat(table.n)], **options),
    )


def assert_same(ours, truth, rtol=1e-7):
    assert_close(ours.tidy(), truth.tidy(), rtol, 1e-10)
    for name in FIGURES.split():
        assert_close(getattr(ours, name), getattr(truth, name), rtol)
    assert ours.cov_type == truth.cov_type


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("family", RESPONSES)
def test_every_family_gives_the_fit_of_the_repeated_rows(table, family):
    ours, truth = both(f"{RESPONSES[family]} ~ x + g", table, family=family)
    assert_same(ours, truth)
    assert_close(ours.predict_interval(table[:3]), truth.predict_interval(table[:3]), 1e-7)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3", sr.Cluster("site"), sr.HAC(3)])
def test_every_covariance_is_that_of_the_repeated_rows(table, cov):
    assert_same(*both("y ~ x + g", table, cov=cov))
    assert_same(*(fit.with_cov(cov) for fit in both("ill ~ x", table, family="binomial")))


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("formula", "prior"),
    [("y ~ bs(x, df=5) + scale(site)", None), ("y ~ rbf(x)", None), ("y ~ poly(x, 6)", "ridge"),
     ("y ~ x * g", "lasso")],
)  # fmt: skip
def test_bases_and_priors_are_learnt_from_the_repeated_rows(table, formula, prior):
    assert_same(*both(formula, table, prior=prior), rtol=1e-6)


@pytest.mark.usefixtures("either_way")
def test_analyses_are_those_of_the_repeated_rows(table):
    table = table.assign(x=table.x.mask(table.site == 2))
    ours, truth = both("y ~ x * g", table)
    for analysis in (
        sr.anova,
        sr.effects,
        partial(sr.means, factor="g"),
        sr.Fit.diagnostics,
        sr.Fit.collinearity,
    ):
        assert_close(*(analysis(fit).select_dtypes("number") for fit in (ours, truth)), 1e-7, 1e-10)
    for folds in (5, "loo", "site"):
        found, expected = (sr.cross_validate(fit, folds) for fit in (ours, truth))
        assert_close([found.error, found.se], [expected.error, expected.se])
        assert_close(found.losses, expected.losses.groupby(level=0, sort=False).mean())
    assert ours.notes == truth.notes
    watson = [next(x for x in str(f.summary()).split("\n") if "Durbin" in x) for f in (ours, truth)]
    assert watson[0].split()[1] == watson[1].split()[1]


def test_results_by_row_follow_the_table(table):
    ours, truth = both("y ~ x + g", table)
    for name in ("resid", "fittedvalues", "influence", "design_matrix"):
        found, expected = (v() if callable(v := getattr(f, name)) else v for f in (ours, truth))
        assert found.index.equals(table.index[table.n > 0])
        assert_close(found, expected[~expected.index.duplicated()])


def test_select_compares_the_repeated_rows(table):
    rows = table.loc[table.index.repeat(table.n)]
    options = {"formula": "y ~ poly(x, {m})", "m": [1, 3]}
    for ours, theirs in ((None, None), (table[table.site < 5], rows[rows.site < 5])):
        found = sr.select(data=table, weights=sr.Frequency("n"), validation=ours, **options)
        truth = sr.select(data=rows, validation=theirs, **options)
        assert_close(found.table[["cv_error", "cv_se"]], truth.table[["cv_error", "cv_se"]])


def test_a_table_of_billions_costs_no_more_than_its_rows(tmp_path):
    table = {"dose": [0, 0, 1, 1], "ill": [0, 1, 0, 1], "n": np.array([70, 30, 85, 15]) * 10**8}
    tracemalloc.start()
    fit = sr.fit("ill ~ dose", table, family="binomial", weights=sr.Frequency("n"))
    assert "20,000,000,000" in str(fit.summary())
    robust = fit.with_cov("HC1").bse
    fit.save(tmp_path / "fit")
    assert_close(sr.means(fit, "dose").estimate, [0.3, 0.15])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    # The log odds ratio of a 2 × 2 table, and Woolf's standard error.
    assert fit.params["dose"] == pytest.approx(np.log(70 * 15 / (30 * 85)), rel=1e-10)
    assert_close([fit.bse["dose"], robust["dose"]], [np.sqrt((1 / table["n"]).sum())] * 2)
    with pytest.raises(sr.InputError, match=r"cross_validate needs each .* limit of 20,000,000"):
        sr.cross_validate(fit)


@pytest.mark.parametrize("bad", [0.5, -1, np.inf])
def test_frequencies_must_be_counts(table, bad):
    with pytest.raises(sr.InputError, match="counts of rows"):
        sr.fit("y ~ x", table, weights=sr.Frequency(np.append(bad, table.n[1:])))


def test_a_missing_count_drops_its_row(table):
    fit = sr.fit("y ~ x", table, weights=sr.Frequency(table.n.mask(table.site == 0)))
    assert fit.nobs == table.n[5:].sum()
    assert "5 rows dropped for missing values" in fit.notes[0]


@pytest.mark.parametrize("weights", [sr.Frequency("n"), sr.Sampling("n")])
def test_the_kind_of_weights_is_saved(table, weights, tmp_path):
    fit = sr.fit("y ~ x", table, weights=weights)
    fit.save(tmp_path / "fit")
    loaded = sr.load(tmp_path / "fit")
    assert f"n ({type(weights).__name__.lower()})" in str(loaded.summary())
    assert str(loaded.summary()) == str(fit.summary())
    assert_close(loaded.predict_interval({"x": [0.0]}), fit.predict_interval({"x": [0.0]}))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negbin", "gamma", "beta"])
def test_only_the_ratios_of_sampling_weights_matter(table, family):
    formula, table = f"{RESPONSES[family]} ~ x", table.assign(x=table.x.mask(table.n > 9))
    ours, other = (
        sr.fit(formula, table, family=family, weights=sr.Sampling(table.n * k)) for k in (1, 1e4)
    )
    assert_same(ours, other)
    assert np.isnan([ours.llf, ours.aic]).all()
    assert ours.nobs == table.n.between(1, 9).sum()
    counted = sr.fit(formula, table, family=family, weights=sr.Frequency("n"))
    assert_close(ours.params, counted.params, 1e-6)


def test_sampling_weights_get_the_sandwich_of_a_survey(table):
    table = table[table.n > 0]
    fit = sr.fit("ill ~ x", table, family="binomial", weights=sr.Sampling("n"))
    X, w, p = np.c_[np.ones(len(table)), table.x], table.n.to_numpy(), fit.fittedvalues.to_numpy()
    scores = X * (w * (table.ill.to_numpy() - p))[:, None]
    bread = np.linalg.inv(X.T @ (X * (w * p * (1 - p))[:, None]))
    assert_close(scores.sum(axis=0), [0, 0], atol=1e-6)
    assert_close(fit.cov_params(), bread @ scores.T @ scores @ bread * len(w) / (len(w) - 2), 1e-6)


def test_sampling_weights_on_dask(table):
    dd = pytest.importorskip("dask.dataframe")
    parts = dd.from_pandas(table[["x", "y", "n"]].reset_index(drop=True), npartitions=2)
    assert_same(*(sr.fit("y ~ x", data, weights=sr.Sampling("n")) for data in (parts, table)))
    with pytest.raises(sr.InputError, match="Frequency weights are not done on a Dask frame"):
        sr.fit("y ~ x", parts, weights=sr.Frequency("n"))


@pytest.mark.parametrize("formula", ["y ~ x | site", "y ~ x + (1 | site)", "y ~ [x ~ visits]"])
def test_groups_and_instruments_count_the_repeated_rows(table, formula):
    assert_same(*both(formula, table.assign(site=np.append([98, 99], table.site[2:]))), rtol=1e-6)


def test_sampling_weights_are_refused_where_they_would_act_as_precisions(table):
    with pytest.raises(sr.InputError, match="Sampling weights are not done under Huber"):
        sr.fit("y ~ x", table, family="huber", weights=sr.Sampling("n"))


@pytest.mark.parametrize("kind", [sr.Frequency, sr.Sampling])
def test_a_dot_leaves_out_the_counts_or_chances(table, kind, tmp_path):
    data = table[["y", "x", "n"]]
    fit = sr.fit("y ~ .", data, weights=kind("n"))
    assert_close(fit.params, sr.fit("y ~ x", data, weights=kind("n")).params)
    fit.save(tmp_path / "fit")
    assert_close(sr.load(tmp_path / "fit").predict(data[["x"]]), fit.predict(data))
    assert "n" in sr.fit("y ~ . + n", data, weights=kind("n")).params


def test_a_surveys_weights_do_not_make_its_noise_look_abnormal(table):
    fit = sr.fit("y ~ x", table, weights=sr.Sampling("cost"))
    found = fit.diagnostics().loc["normality", "statistic"]
    assert_close(found, stats.jarque_bera(fit.resid).statistic)


def test_pooled_copies_give_the_errors_and_diagnostics_of_the_repeated_rows(table, either_way):
    options = {"family": "poisson", "cov": "classical"}
    ours = sr.fit("visits ~ x + g", table, weights=sr.Frequency("n"), **options)
    theirs = sr.fit("visits ~ x + g", table.loc[table.index.repeat(table.n)], **options)
    assert_close(ours.bse, theirs.bse)
    assert_close(ours.diagnostics()["statistic"], theirs.diagnostics()["statistic"], 1e-6)
