"""Robust covariances and Wald tests, against R's sandwich and car, and against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, shared_csv
from inference_cases import COVARIANCES, PANEL, dense_twin, fitted, many_levels, stored
from scipy import stats

import statreg as sr


def assert_same_matrix(actual, expected):
    scale = np.sqrt(np.abs(np.outer(np.diag(expected), np.diag(expected))))
    assert_close(actual / scale, expected / scale, rtol=0, atol=1e-8)


@stored("covariance")
def test_sandwiches_and_wald_tests_match_r(case):
    fit = fitted(case)
    assert_same_matrix(fit.cov_params(), np.reshape(case["matrix"], (5, 5)))
    assert_close(2 * fit.test("x = z, a[T.q] + 2 * a[T.r] = 1").fvalue, case["chisq"])
    later = fitted(case, cov="classical").with_cov(COVARIANCES.get(case["cov"], case["cov"]))
    assert_close(later.bse, fit.bse, 1e-12)


def test_petersen():
    fit = sr.fit("y ~ x", shared_csv("petersen"), cov=sr.Cluster("firm", kind="CR1"))
    assert_close(fit.bse, [0.0670127037, 0.05059572588])
    two_way = fit.with_cov(sr.Cluster("firm", "year", kind="CR1"))
    assert_close(two_way.bse, [0.0650639182, 0.05355802294])


@pytest.mark.parametrize(
    ("cov", "options"),
    [
        ("HC3", {"weights": "w"}),
        (sr.Cluster("t"), {}),
        (sr.Cluster("g", "few"), {"weights": "w"}),
        (sr.Cluster("g"), {"weights": "w"}),
        (sr.Cluster("g", "t"), {}),
        (sr.HAC(2), {}),
        ("HC2", {"family": "poisson"}),
        ("HC1", {"family": sr.Huber(k=3)}),
        (sr.Cluster("t"), {"prior": sr.Ridge(2.0, standardize=False)}),
    ],
)
def test_an_absorbed_factor_changes_nothing(cov, options):
    data = many_levels(150, 6).assign(few=lambda data: data.t % 8)
    response = "count" if options.get("family") == "poisson" else "y"
    fit = sr.fit(f"{response} ~ x + C(g) + z", data, cov=cov, **options)
    twin = dense_twin(fit, data, cov=cov, **options)
    assert fit.design.largest_factor is not None
    assert twin.design.largest_factor is None
    expected = twin.cov_params().to_numpy()
    assert_close(fit.cov_params(), expected, 1e-7, 1e-9 * np.nanmax(np.abs(expected)))
    assert_close(fit.fvalue, twin.fvalue, 1e-7)
    if "g" in getattr(cov, "columns", ()):
        assert_close(fit.test("x = 20 * z")[:2], twin.test("c0 = 20 * c150")[:2], 1e-7)
    elif "prior" not in options:
        assert_close(
            fit.test("x = 1, C(g)[T.2] = 20 * z")[:2], twin.test("c0 = 1, c2 = 20 * c150")[:2], 1e-7
        )


@pytest.mark.parametrize(
    ("levels", "size", "cov", "lam"),
    [(150, 12, "HC3", 0), (300, 4, "HC3", 0), (300, 4, "HC0", 0), (300, 4, "HC2", 0.5)],
)
def test_two_large_factors_have_the_sandwich_of_the_textbook(levels, size, cov, lam):
    data = many_levels(levels, size)
    data["h"] = np.random.default_rng(0).permutation(len(data)) % 210
    prior = sr.Ridge(lam, standardize=False) if lam else None
    fit = sr.fit("y ~ z + C(g) + C(h)", data, cov=cov, prior=prior)
    X, l2 = fit.design_matrix().to_numpy(), fit.estimate.penalty.l2
    bread = np.linalg.inv(X.T @ X + np.diag(l2))
    remaining = 1 - (X @ bread * X).sum(axis=1)
    terms = X.T * fit.resid.to_numpy() / remaining ** {"HC0": 0, "HC2": 0.5, "HC3": 1}[cov]
    meat = terms @ terms.T + fit.scale * np.diag(l2)
    assert_same_matrix(fit.cov_params(), bread @ meat @ bread)


@pytest.mark.parametrize("lags", [0, 3, 70])
@pytest.mark.parametrize("terms", ["x + z", "x + C(g)"])
def test_hac_runs_across_blocks(terms, lags):
    fit = sr.fit(f"y ~ {terms}", many_levels(150, 6))
    whole = fit.with_cov(sr.HAC(lags))
    fit.estimate.rows._block_rows = 50
    assert_close(fit.with_cov(sr.HAC(lags)).bse, whole.bse)


def test_hac_refuses_what_is_not_one_series_in_order():
    data = sr.datasets.load("grunfeld")
    lagged = "invest ~ lag(value, by=firm, time=year)"
    with pytest.raises(sr.InputError, match=r"are a panel.*Cluster\('firm'\)"):
        sr.fit(lagged, data, cov=sr.HAC())
    with pytest.raises(sr.InputError, match="absorbs 'firm' may be of a panel"):
        sr.fit("invest ~ value | firm", data).with_cov(sr.HAC(2))
    one = data[data.firm == data.firm[0]]
    plain = sr.fit("invest ~ before", one.assign(before=one.value.shift()), cov=sr.HAC(2))
    for rows in (one, one[::-1]):
        assert_close(sr.fit(lagged, rows, cov=sr.HAC(2)).bse, plain.bse)
    with pytest.raises(sr.InputError, match="not that of year"):
        sr.fit(lagged, one.sample(frac=1, random_state=0), cov=sr.HAC(2))


def test_clusters_follow_the_index_and_the_row_mask():
    data = PANEL.assign(x=PANEL.x.mask(PANEL.index % 7 == 0), w=PANEL.w.mask(PANEL.firm == 3, 0))
    used = data.dropna().query("w > 0")
    expected = sr.fit("y ~ x", used, weights="w", cov=sr.Cluster("firm"))
    for firm in (data.firm.sample(frac=1, random_state=0), data.firm.to_numpy(), "firm"):
        at_once = sr.fit("y ~ x", data, weights="w", cov=sr.Cluster(firm))
        later = sr.fit("y ~ x", data, weights="w").with_cov(sr.Cluster(firm))
        for fit in (at_once, later):
            assert_close(fit.tidy(), expected.tidy())
            assert fit.uncertainty.df == 13


def test_six_clusters_use_t5_and_say_so():
    fit = sr.fit("y ~ x + z", PANEL.assign(six=PANEL.firm % 6), cov=sr.Cluster("six", kind="CR1"))
    assert_close(fit.pvalues, 2 * stats.t.sf(np.abs(fit.tvalues), 5))
    assert_close(fit.conf_int()[1], fit.params + stats.t.ppf(0.975, 5) * fit.bse)
    assert any("Only 6 clusters" in note for note in fit.notes)


def test_more_constraints_than_clusters_are_refused():
    fit = sr.fit(
        "y ~ x + z + w + a", PANEL.assign(few=PANEL.firm % 3), cov=sr.Cluster("few", kind="CR1")
    )
    assert np.isnan(fit.fvalue)
    assert fit.test("x = 0, z = 0").df_den == 2
    with pytest.raises(sr.InputError, match="singular"):
        fit.test("x = 0, z = 0, w = 0")


def test_hc3_with_a_leverage_of_one_names_the_row(T):
    data = T.assign(g=list("aaaaaaab")).set_axis(list("stuvwxyz"))
    with pytest.warns(sr.StatregWarning, match="index 'z'"):
        fit = sr.fit("y ~ x + g", data, cov="HC3")
    assert fit.bse.isna().all()
    assert np.isnan(fit.fvalue)


@pytest.mark.parametrize("cov", ["classical", "HC3", sr.Cluster("firm")])
def test_joint_tests_survive_an_ill_conditioned_design(cov):
    data = PANEL.assign(when=PANEL.z * 10 + 2000)
    raw = sr.fit("y ~ poly(when, 4, raw=True)", data, cov=cov)
    assert_close(raw.fvalue, sr.fit("y ~ poly(when, 4)", data, cov=cov).fvalue, 1e-5)


def test_aliased_columns_leave_the_others_alone():
    fit = sr.fit("y ~ x + twice + z", PANEL, cov="HC1")
    assert_close(fit.bse.drop("twice"), sr.fit("y ~ x + z", PANEL, cov="HC1").bse)
    with pytest.raises(sr.InputError, match="aliased"):
        fit.test("twice = 0")


def test_a_hypothesis_may_be_text_a_list_or_a_matrix():
    fit = sr.fit("y ~ x * b + I(z^2)", PANEL)
    text = fit.test("x:b[T.v] = 0, I(z^2) = 0")
    assert fit.test(["x:b[T.v] = 0", "`I(z^2)` = 0"]) == text
    assert_close(fit.test(np.eye(5)[3:]), text)
    assert_close(fit.test("Intercept").pvalue, fit.pvalues["Intercept"])


@pytest.mark.parametrize(
    "hypothesis", ["q = 0", "x * z = 1", "x = 0, x = 1", "", 3, [[np.nan] * 3]]
)
def test_bad_hypotheses_are_refused(hypothesis):
    with pytest.raises(sr.InputError):
        sr.fit("y ~ x + z", PANEL).test(hypothesis)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "HC3", "family": "huber"}, "not defined"),
        ({"cov": "HC0", "prior": sr.Lasso(1.0)}, "L1"),
        ({"cov": sr.HAC(120)}, "lags"),
        ({"cov": sr.Cluster(pd.Series(1, PANEL.index))}, "one cluster"),
        ({"cov": "robust"}, "HC3"),
    ],
)
def test_undefined_covariances_are_refused(options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit("y ~ x", PANEL, **options)


@pytest.mark.parametrize(
    ("family", "reason"), [("gaussian", "too many rows and columns"), ("laplace", "passes through")]
)
def test_a_fit_with_no_inverse_says_why(family, reason, monkeypatch):
    if family == "gaussian":
        monkeypatch.setattr("statreg.limits.FACTORISED", 10)
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 251))).add_prefix("x")
    fit = sr.fit("x0 ~ .", data, family=family, prior=sr.Ridge(0.01))
    assert fit.bse.isna().all()
    for notes in (fit.notes, sr.table(fit).notes):
        assert reason in " ".join(notes)
    for job in (fit.influence, lambda: fit.with_cov("HC0")):
        with pytest.raises(sr.InputError, match=reason):
            job()


def test_a_quantile_past_the_data_has_no_standard_errors():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["y", "x", "z"])
    central, thin, past = (
        sr.fit("y ~ x + z", data, family=sr.Quantile(tau), cov="classical")
        for tau in (0.75, 0.92, 0.999)
    )
    assert "beyond" not in " ".join(central.notes)
    assert (thin.bse > 0).all() and "Few rows lie beyond" in " ".join(thin.notes)
    assert past.tidy().drop(columns="estimate").isna().all(axis=None)
    assert "fewer rows lie beyond" in " ".join(past.notes)
    with pytest.raises(sr.InputError, match="fewer rows lie beyond"):
        past.with_cov("HC1")
