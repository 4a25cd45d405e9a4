"""Influence, assumption tests, collinearity and omitted terms, against R and brute force."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from inference_cases import PANEL, dense_twin, fitted, many_levels, stored
from scipy import stats

import statreg as sr


@stored("influence")
def test_influence_matches_r(case):
    table = fitted(case).influence()
    assert_close(table.iloc[:25, :5], case["table"])
    assert (table.robust_weight == 1).all()


def test_influence_keeps_the_labels_of_the_rows_used(T):
    data = T.assign(g=list("aaaaaaab")).set_axis(list("ssttuuvv"))
    table = sr.fit("y ~ x + g", data, weights="w").influence()
    assert list(table.index) == list("sstuuv")
    assert_close(table.leverage.iloc[-1], 1)
    assert table.iloc[-1, 1:5].isna().all()
    assert table.iloc[:-1].notna().all(axis=None)


@pytest.mark.parametrize("family", ["huber", "t", "laplace"])
def test_robust_fits_show_an_outlier_but_do_not_follow_it(family):
    data = PANEL.assign(y=PANEL.y.mask(PANEL.index == 9, 200))
    table = sr.fit("y ~ x + z", data, family=family).influence()
    assert table.studentized[9] > 50
    assert table.robust_weight[9] < 0.02
    assert table.cooks_distance[9] < 0.2


def test_ridge_leverage_is_the_hat_diagonal():
    fit = sr.fit("y ~ x + z", PANEL, prior=sr.Ridge(30.0, standardize=False))
    X = fit.design_matrix().to_numpy()
    hat = X @ np.linalg.solve(X.T @ X + np.diag([0, 30, 30]), X.T)
    assert_close(fit.influence().leverage, np.diag(hat))


@stored("diagnostics")
def test_diagnostics_match_lmtest(case):
    fit = fitted(case)
    table = fit.diagnostics()
    assert list(table.index) == ["normality", "heteroscedasticity", "autocorrelation", "form"]
    assert_close(table.statistic.iloc[1:], case["statistic"])
    assert_close(table.p.iloc[1:], case["p"])
    assert_close(table.loc["normality", ["statistic", "p"]], stats.jarque_bera(fit.resid))


def test_each_fault_gets_its_own_reading():
    random = np.random.default_rng(2)
    x, e = random.uniform(1, 3, 2000), random.normal(size=2000)
    faults = {
        "normality": random.standard_t(3, 2000),
        "heteroscedasticity": e * x,
        "autocorrelation": e + np.roll(e, 1) / 2,
        "form": e + x**2,
    }
    for assumption, noise in faults.items():
        row = sr.fit("y ~ x", {"x": x, "y": x + noise}).diagnostics().loc[assumption]
        assert row.p < 1e-6
        assert not row.reading.startswith("No sign")
    robust = sr.fit("y ~ x", {"x": x, "y": e * x}, cov="HC3").diagnostics()
    assert "(HC3) allow for it" in robust.reading["heteroscedasticity"]
    counts = {"x": x, "y": random.negative_binomial(2, 0.3, 2000)}
    assert sr.fit("y ~ x", counts, family="poisson").diagnostics().p["dispersion"] < 1e-6


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + C(g)", {}),
        ("y ~ x + z", {"prior": sr.Ridge(300.0)}),
        ("y ~ x + z", {"prior": sr.Lasso(30.0)}),
        ("y ~ 0 + x", {"cov": sr.Cluster("g")}),
        ("y ~ x", {"family": "huber"}),
        ("y ~ x", {"family": sr.Quantile(0.7)}),
        ("I(y > 0) ~ x", {"family": "binomial"}),
    ],
)
def test_sound_models_raise_few_false_alarms(formula, options):
    random, found = np.random.default_rng(3), []
    for _ in range(20):
        x, z, e = random.normal(size=(3, 300))
        data = {"x": x, "z": z, "g": np.arange(300) // 4, "y": x + e}
        found.append(sr.fit(formula, data, **options).diagnostics().p)
    assert np.isfinite(found).all()
    assert (np.less(found, 0.05).sum(axis=0) <= 4).all()


def test_tests_that_have_nothing_to_see(T):
    assert np.isnan(sr.fit("y ~ a", PANEL).diagnostics().p["form"])
    assert sr.fit("y ~ 1", PANEL).diagnostics().p.isna().tolist() == [False, True, False, True]
    assert sr.fit("I(2 * x) ~ w + I(x - w)", T).diagnostics().p.isna().all()


@stored("vif")
def test_vif_matches_car(case):
    table = fitted(case).collinearity().drop_duplicates("term")
    assert_close(table[["gvif", "df", "se_inflation"]], case["table"])


def test_marginal_slopes():
    table = sr.fit("y ~ x + z + twice", PANEL, weights="w").collinearity()
    for name in ("x", "z", "twice"):
        assert_close(
            table.marginal_slope[name], sr.fit(f"y ~ {name}", PANEL, weights="w").params[name]
        )
    assert table.vif["twice"] == np.inf
    uncorrelated = sr.fit("y ~ poly(x, 3)", PANEL).collinearity()
    assert_close(uncorrelated.marginal_slope, uncorrelated.coefficient)
    assert_close(uncorrelated[["vif", "gvif"]], np.ones((3, 2)))


def test_a_large_factor_changes_nothing():
    data = many_levels(150, 6)
    fit = sr.fit("y ~ x + C(g)", data, weights="w")
    twin = dense_twin(fit, data, weights="w")
    assert_close(fit.influence(), twin.influence())
    assert_close(fit.diagnostics().p, twin.diagnostics().p)
    table, expected = fit.collinearity(), twin.collinearity()
    assert_close(table[["marginal_slope", "vif"]], expected[["marginal_slope", "vif"]])
    assert_close(table.gvif, np.full(150, expected.vif.iloc[0]))


@pytest.mark.parametrize("weights", [None, "w"])
def test_an_omitted_column_gets_the_t_that_it_would_have(weights):
    def bend(values):
        return values**2

    data = PANEL.assign(x=PANEL.x.mask(PANEL.index == 4)).set_axis(PANEL.index // 2)
    fit = sr.fit("y ~ x", data, weights=weights)
    table = fit.orthogonality(against="bend(z) + b + twice").iloc[2:]
    assert list(table.index) == ["bend(z)", "b[T.v]", "twice"]
    for name, term in (("bend(z)", "bend(z)"), ("b[T.v]", "b")):
        larger = sr.fit(f"y ~ x + {term}", data, weights=weights)
        assert_close(
            table.loc[name, ["statistic", "p"]], larger.tidy().loc[name, ["statistic", "p"]]
        )
    used = data.dropna()
    inner = (used.z**2 * (used.w if weights else 1)).to_numpy() @ fit.resid.to_numpy()
    assert_close(table.inner_product["bend(z)"], inner)
    assert np.isnan(table.p["twice"])


@stored("score")
def test_an_omitted_column_gets_raos_test(case):
    statistic = fitted(case).orthogonality(against=case["against"]).statistic.iloc[-1]
    assert_close(statistic**2, case["chisq"])


def test_omitted_columns_use_the_clusters():
    fit = sr.fit("y ~ x", PANEL, cov=sr.Cluster("firm"))
    sums = (sr.fit("z ~ x", PANEL).resid * fit.resid).groupby(PANEL.firm).sum()
    t = sums.sum() / np.sqrt(15 / 14 * (sums**2).sum())
    expected = [t, 2 * stats.t.sf(abs(t), 14)]
    assert_close(fit.orthogonality(against="z").loc["z", ["statistic", "p"]], expected)


def test_many_omitted_levels():
    data = many_levels()
    table = sr.fit("y ~ x + C(t)", data).orthogonality(against="C(g)")
    larger = sr.fit("y ~ x + C(t) + I(g == 7)", data)
    assert_close(table.statistic["C(g)[T.7]"], larger.tvalues.iloc[-1])


def test_omitted_terms_with_gaps_or_mistakes():
    fit = sr.fit("y ~ x", PANEL.assign(z=PANEL.z.mask(PANEL.index < 3)))
    with pytest.warns(sr.StatregWarning, match="'z' is missing in 3 rows"):
        assert_close(fit.orthogonality(against="z").inner_product["z"], PANEL.z[3:] @ fit.resid[3:])
    for against in ("typo", "", "1", 3):
        with pytest.raises(sr.InputError):
            fit.orthogonality(against=against)


def test_polars_gives_the_same_tables():
    polars = pytest.importorskip("polars")
    fit, other = (sr.fit("y ~ x + a", d) for d in (PANEL, polars.DataFrame(PANEL.to_dict("list"))))
    pd.testing.assert_frame_equal(other.influence(), fit.influence())
    pd.testing.assert_frame_equal(other.orthogonality("z + b"), fit.orthogonality("z + b"))
    pd.testing.assert_frame_equal(sr.effects(other, by="b"), sr.effects(fit, by="b"))


def test_dask_does_what_sums_allow_and_refuses_the_rest():
    dask = pytest.importorskip("dask.dataframe")
    fit, local = (sr.fit("y ~ x + a * b", data) for data in (dask.from_pandas(PANEL, 2), PANEL))
    assert_close(sr.anova(fit, type=3), sr.anova(local, type=3))
    assert_close(fit.collinearity().iloc[:, 1:], local.collinearity().iloc[:, 1:])
    for job in (
        fit.influence,
        fit.diagnostics,
        lambda: sr.effects(fit),
        lambda: sr.anova(fit, fit),
    ):
        with pytest.raises(sr.InputError, match="Dask"):
            job()


def faulty_rows():
    """Rows on which a straight line fails every test of its assumptions."""
    random = np.random.default_rng(0)
    z, w, e = random.normal(size=400), random.uniform(-2, 2, 400), random.standard_t(5, 400)
    noise = (e + 0.7 * np.roll(e, 1)) * np.exp(w / 3)
    data = pd.DataFrame({"z": z, "w": w, "x": z + random.normal(size=400)})
    data["y"] = data.x + 2 * w + 0.4 * w**2 + noise
    data["count"] = random.poisson(np.exp(data.y / 5))
    return data.assign(
        g=data.index % 8, c=data.index // 20, t=data.index % 20, f=data.index % 2 + 1
    )


@pytest.mark.filterwarnings("ignore::statreg.StatregWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + w", {}),
        ("y ~ x + w | g", {}),
        ("y ~ x + w + (1 | g)", {}),
        ("y ~ w + [x ~ z]", {}),
        ("y ~ w + lag(x, by=c, time=t)", {}),
        ("y ~ x + w", {"weights": sr.Sampling("f")}),
        ("y ~ x + w", {"weights": sr.Frequency("f")}),
        ("y ~ x + w", {"prior": sr.Lasso(1.0)}),
        ("y ~ x + w", {"family": "huber"}),
        ("y ~ x + w", {"family": "mm"}),
        ("count ~ x + w | g", {"family": "poisson", "cov": "classical"}),
    ],
)
def test_all_advice_can_be_followed(formula, options, monkeypatch):
    monkeypatch.setattr("statreg.analysis.diagnostics._ALPHA", 1.1)  # so that every test advises
    data = faulty_rows()
    fit = sr.fit(formula, data, **options)
    remedies = {
        "family='t'": lambda: sr.fit(formula, data, **options | {"family": "t"}).params,
        "sr.HAC()": lambda: fit.with_cov(sr.HAC()).bse,
        "sr.Cluster(": lambda: fit.with_cov(sr.Cluster("c")).bse,
        "against=": lambda: fit.orthogonality(against="I(w^2)").p[-1:],
    }
    for cov in ("HC1", "HC3", "quasi"):
        remedies[f"cov='{cov}'"] = lambda cov=cov: fit.with_cov(cov).bse
    for basis, term in (("poly()", "poly(w, 2)"), ("rbf()", "rbf(w)"), ("ns()", "ns(w, 3)")):
        remedies[basis] = lambda term=term: sr.fit(formula.replace("w", term), data, **options).edf
    readings = " ".join(fit.diagnostics().reading)
    followed = [follow() for advice, follow in remedies.items() if advice in readings]
    assert followed and all(np.isfinite(result).any() for result in followed)


def test_omitted_terms_under_frequencies_are_those_of_the_repeated_rows():
    data = faulty_rows()
    table = sr.fit("y ~ x", data, weights=sr.Frequency("f")).orthogonality(against="w + C(g)")
    repeated = sr.fit("y ~ x", data.loc[data.index.repeat(data.f)])
    assert_close(table.p[2:], repeated.orthogonality(against="w + C(g)").p[2:])
