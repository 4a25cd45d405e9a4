"""What `cov=None`, `Cluster` and `HAC()` choose, against R's glm, estimatr and sandwich."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, reference
from inference_cases import PANEL, dense_twin, many_levels
from matplotlib.figure import Figure
from scipy import linalg, signal, stats

import statreg as sr
from statreg.inference.covariance import clusters
from statreg.inference.covariance.clusters import df as cluster_df

STORED = reference("defaults")
DATA = PANEL.assign(**pd.DataFrame(STORED[0]["columns"]))


def stored(kind):
    cases = [case for case in STORED if case["kind"] == kind]
    return pytest.mark.parametrize("case", cases, ids=lambda c: f"{c['formula']}, {c['weights']}")


def fitted(case, formula=None, **options):
    family = case.get("family", "gaussian")
    return sr.fit(
        formula or case["formula"], DATA, family=family, weights=case["weights"], **options
    )


def reloaded(fit, folder):
    fit.save(folder / "fit.statreg")
    return sr.load(folder / "fit.statreg")


# Quasi-likelihood


@stored("quasi")
def test_overdispersed_responses_get_quasi_likelihood(case, tmp_path):
    fit = fitted(case)
    for model in (fit, reloaded(fit, tmp_path), fitted(case, cov="quasi")):
        assert model.cov_type == "quasi-likelihood"
        assert_close([model.scale, model.f_pvalue], [case["scale"], case["overall"]])
        assert_close([model.bse, model.pvalues], [case["se"], case["p"]])
        assert_close(model.predict_interval(DATA[:3], kind="mean")["se"], case["mean_se"])
        pd.testing.assert_frame_equal(model.predict_interval(DATA), fit.predict_interval(DATA))
    assert any("cov='classical'" in note for note in fit.notes)
    assert "quasi-likelihood" in str(sr.table([fit]))
    assert_close(fit.with_cov("classical").bse, fit.bse / case["scale"] ** 0.5)


@stored("quasi")
def test_every_test_of_a_quasi_fit_uses_its_dispersion(case):
    fit, response = fitted(case), case["formula"].split()[0]
    assert_close(sr.anova(fit, type=1)["p"][:3], case["type_1"], 1e-6)
    assert_close(sr.anova(fit)["p"][:3], case["type_2"], 1e-6)
    assert sr.anova(fit).attrs["test"] == "F, quasi-likelihood"
    smaller = [fitted(case, f"{response} ~ {terms}") for terms in ("1", "x")]
    assert_close(sr.anova(*smaller, fit)["p"][1:], case["nested"], 1e-6)
    statistic = fitted(case, f"{response} ~ x + a").orthogonality(against="z")["statistic"]["z"]
    assert_close(stats.chi2.sf(statistic**2, 1), case["score"], 1e-6)
    ratio = sr.effects(fit)["se"] / sr.effects(fit.with_cov("classical"))["se"]
    assert_close(ratio, [case["scale"] ** 0.5] * 4)


@pytest.mark.parametrize(
    "options", [{}, {"cov": "HC3"}, {"cov": sr.Cluster("g")}, {"prior": sr.Lasso(1.0)}]
)
def test_predictions_of_overdispersed_counts_cover(options):
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    y = random.negative_binomial(3 * np.exp(x / 3), 1 / 7)
    data = pd.DataFrame({"x": x, "y": y, "g": np.arange(3000) % 40})
    bounds = sr.fit("y ~ x", data[:1000], family="poisson", **options).predict_interval(data[1000:])
    assert 0.94 < data.y[1000:].between(bounds["lower"], bounds["upper"]).mean() < 0.975


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"weights": "z"}),
        ("count ~ x + a + offset(log(z))", {"family": "poisson"}),
        ("share ~ x + b", {"family": "binomial", "weights": "w"}),
        ("b ~ x", {"family": "binomial", "weights": "w"}),
        ("visits ~ x", {"family": "negbin"}),
    ],
)
def test_a_fit_whose_assumptions_stand_stays_classical(formula, options):
    assert sr.fit(formula, DATA, **options).cov_type == "classical"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("z ~ x", {"family": "poisson"}),
        ("rate ~ x", {"family": "binomial"}),
        ("b ~ x", {"family": "binomial", "weights": "z"}),
    ],
)
def test_a_response_outside_the_law_gets_hc1(formula, options, tmp_path):
    fit, robust = (sr.fit(formula, DATA, cov=cov, **options) for cov in (None, "HC1"))
    for model in (fit, reloaded(fit, tmp_path)):
        assert model.cov_type == "HC1"
        assert_close([*model.bse, model.f_pvalue], [*robust.bse, robust.f_pvalue])
        assert sr.anova(model).attrs["test"] == "Wald, HC1"


def test_quasi_is_refused_where_the_family_has_a_dispersion():
    with pytest.raises(sr.InputError, match="dispersion of its own"):
        sr.fit("y ~ x", DATA, cov="quasi")


# CR2


@stored("CR2")
def test_cr2_matches_estimatr(case, tmp_path):
    fit = fitted(case, cov=sr.Cluster("firm"))
    # estimatr gives numbers for the dummies that are nested in the clusters, too.
    seen = fit.bse.notna().to_numpy()
    assert seen.sum() == (2 if "firm" in case["formula"] else len(seen))
    for model in (fit, reloaded(fit, tmp_path)):
        found = np.array([model.bse, model.df_tests, model.pvalues])
        assert_close(found[:, seen], np.array([case["se"], case["df"], case["p"]])[:, seen], 1e-6)


def hotelling(fit, constraints, w):
    """Tipton and Pustejovsky's test by its definition, with every n × n matrix formed."""
    X, count = fit.design_matrix().to_numpy(), len(constraints)
    solver = np.linalg.solve(X.T * w @ X, X.T * w)
    maker, terms = np.eye(len(X)) - X @ solver, []
    for rows in DATA.groupby("firm").indices.values():
        adjust = linalg.fractional_matrix_power(maker[rows] @ maker[rows].T, -0.5).real
        terms.append(constraints @ solver[:, rows] @ adjust @ maker[rows])
    scores, estimate = np.array(terms) @ DATA.y.to_numpy(), constraints @ fit.params
    terms = linalg.inv(linalg.sqrtm(sum(term @ term.T for term in terms))) @ np.array(terms)
    P = np.einsum("gsn,htn->ghst", terms, terms)
    eta = count * (count + 1) / (np.einsum("ghss,ghtt->", P, P) + np.einsum("ghst,ghts->", P, P))
    statistic, df = estimate @ np.linalg.solve(scores.T @ scores, estimate), eta - count + 1
    return statistic / count * df / eta, df


@pytest.mark.parametrize("most_columns", [0, 16])
@pytest.mark.parametrize("terms", ["x + treated + a", "x + treated + a + C(year)"])
@pytest.mark.parametrize("weights", [None, "z"])
def test_joint_tests_are_hotellings(weights, terms, most_columns, monkeypatch):
    monkeypatch.setattr(cluster_df, "_MOST_COLUMNS", most_columns)
    fit = sr.fit(f"y ~ {terms}", DATA, weights=weights, cov=sr.Cluster("firm"))
    constraints = np.random.default_rng(0).normal(size=(3, len(fit.params)))
    test = fit.test(constraints)
    w = DATA[weights].to_numpy() if weights else 1.0
    assert_close([test.fvalue, test.df_den], hotelling(fit, constraints, w))


def test_a_large_joint_test_errs_towards_fewer_df(monkeypatch):
    monkeypatch.setattr(cluster_df, "_MOST_COLUMNS", 0)
    fit = sr.fit("y ~ x + z + a", DATA, cov=sr.Cluster("firm"))
    exact = fit.test("x = 0, z = 0").df_den
    monkeypatch.setattr(cluster_df, "_MOST_WORK", 0)
    assert 0.95 * exact < fit.test("x = 0, z = 0").df_den <= exact


def test_every_analysis_takes_its_own_df():
    fit, small = (sr.fit(f"y ~ x + treated{a}", DATA, cov=sr.Cluster("firm")) for a in (" + a", ""))
    joint, table = fit.test("a[T.q] = 0, a[T.r] = 0").pvalue, fit.tidy()
    assert fit.df_tests["treated"] < 4 < 8 < fit.df_tests["x"]
    assert_close(sr.anova(fit)["p"][:3], [*table["p"][1:3], joint])
    assert_close(sr.anova(fit, type=1)["p"]["a"], joint)
    assert_close(sr.anova(small, fit)["p"].iloc[1], joint)
    assert_close(sr.effects(fit)[["p", "lower"]], table[["p", "lower"]][1:], 1e-6)
    origin = fit.predict_interval({"x": [0], "treated": [0], "a": ["p"]}, kind="mean")
    assert_close(origin[["lower", "upper"]], table[["lower", "upper"]][:1])
    assert f"{fit.df_tests['treated']:.1f}" in str(fit.summary())


def test_anova_under_cr2_does_not_depend_on_the_coding():
    tables = [
        sr.anova(sr.fit(f"y ~ C(a, {coding}) * b + x", DATA, cov=sr.Cluster("firm")))
        for coding in ("contr.treatment", "contr.helmert")
    ]
    assert_close(*tables)


def test_cr2_does_not_depend_on_how_the_rows_are_cut():
    data = many_levels(150, 20).assign(few=lambda data: data.t % 8)
    fit = sr.fit("y ~ x + z + I(few == 1 or few == 2)", data, weights="w")
    whole = fit.with_cov(sr.Cluster("few"))
    fit.estimate.rows._block_rows = 100
    assert_close(fit.with_cov(sr.Cluster("few")).tidy(), whole.tidy())


@pytest.mark.parametrize("options", [{}, {"family": "poisson"}])
def test_nested_dummies_need_not_be_formed(options):
    data = many_levels(150, 6).assign(pair=lambda data: data.g // 2)
    fit = sr.fit("count ~ x + C(g)", data, cov=sr.Cluster("pair"), **options)
    twin = dense_twin(fit, data, cov=sr.Cluster("pair"), **options)
    assert fit.uncertainty.satterthwaite.basis.shape[1] == 2
    assert_close(fit.tidy().iloc[1], twin.tidy().iloc[1], 1e-6)


def test_cr1_stands_in_only_where_every_coefficient_has_many_clusters():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(8000, 2)), columns=["x", "y"])
    data["g"] = np.arange(8000) // 4
    fit = sr.fit("y ~ x", data, cov=sr.Cluster("g"))
    assert fit.cov_type == "clustered by g (2,000), CR1"
    assert_close(fit.bse, fit.with_cov(sr.Cluster("g", kind="CR2")).bse, 1e-3)
    rare = sr.fit("y ~ x + I(g < 3)", data, cov=sr.Cluster("g"))
    assert rare.cov_type.endswith("CR2")
    assert rare.df_tests.iloc[2] == pytest.approx(2, abs=0.02)
    # The stand-in does not count the nested dummies, which would make the error 15% larger.
    nested = sr.fit("y ~ x + C(g)", data, cov=sr.Cluster("g"))
    assert nested.cov_type.endswith("CR1")
    assert_close(nested.bse["x"], nested.with_cov(sr.Cluster("g", kind="CR2")).bse["x"], 2e-3)


def test_cr2_that_is_too_large_is_replaced_or_refused(monkeypatch):
    monkeypatch.setattr(clusters, "_AFFORDABLE", clusters.Budget(10, 10))
    monkeypatch.setattr(clusters, "_POSSIBLE", clusters.Budget(10, 10))
    fit = sr.fit("y ~ x", DATA, cov=sr.Cluster("firm"))
    assert_close(fit.bse, fit.with_cov(sr.Cluster("firm", kind="CR1")).bse)
    assert any("CR1 stands in" in note for note in fit.notes)
    with pytest.raises(sr.InputError, match="too large"):
        fit.with_cov(sr.Cluster("firm", kind="CR2"))
    with pytest.raises(sr.InputError, match="too large"):
        fit.with_cov(sr.Cluster("firm", "year", kind="CR2"))


def test_cr1_standing_in_gives_fewer_df_to_what_rests_on_few_clusters(monkeypatch, tmp_path):
    data = many_levels(150, 20).assign(treated=lambda data: data.t < 3)
    exact = sr.fit("y ~ z + treated + C(g)", data, cov=sr.Cluster("t"))
    monkeypatch.setattr(clusters, "_AFFORDABLE", clusters.Budget(1000, np.inf))
    for columns in (["t"], ["t", "level_x"]):
        fit = reloaded(exact.with_cov(sr.Cluster(*columns)), tmp_path)
        textbook = exact.with_cov(sr.Cluster(*columns, kind="CR1"))
        assert_close(fit.df_tests[1:3], exact.df_tests[1:3], rtol=0, atol=0.5)
        assert_close(fit.bse[1:3], textbook.bse[1:3], 0.03)


def test_two_way_clusters_add_each_ways_cr2_and_have_welchs_df(tmp_path):
    fit = sr.fit("y ~ x + z", DATA, cov=sr.Cluster("firm", "year"))
    ways = [fit.with_cov(sr.Cluster(way)) for way in ("firm", "year")]
    cells = fit.with_cov(sr.Cluster(DATA.groupby(["firm", "year"]).ngroup(), kind="CR1"))
    assert_close(fit.cov_params(), sum(way.cov_params() for way in ways) - cells.cov_params())
    welch = fit.bse**4 / sum(way.bse**4 / way.df_tests for way in ways)
    most = np.minimum(*(way.df_tests for way in ways))
    assert_close(fit.df_tests, np.clip(welch, 1, most))
    assert (fit.df_tests < 0.9 * most).any()
    assert_close(reloaded(fit, tmp_path).test("x = z = 0"), fit.test("x = z = 0"))


def test_a_saved_cr2_does_not_grow_with_the_clusters(tmp_path):
    sizes = []
    for count in (20, 120):
        cov = sr.Cluster(np.arange(120) % count)
        reloaded(sr.fit("y ~ x + z", DATA, cov=cov), tmp_path)
        sizes.append((tmp_path / "fit.statreg").stat().st_size)
    assert abs(sizes[0] - sizes[1]) < 200


# HAC


@stored("HAC")
def test_automatic_hac_matches_newey_west(case, tmp_path):
    fit = fitted(case, cov=sr.HAC())
    assert fit.cov == reloaded(fit, tmp_path).cov == sr.HAC(case["lags"], prewhiten=True)
    assert_close(fit.bse, case["se"])
    assert_close(reloaded(fit, tmp_path).tidy(), fit.tidy())
    assert_close(fit.with_cov(sr.HAC(2, prewhiten=True)).bse, case["given_lags"])
    assert_close(fit.with_cov(sr.HAC(prewhiten=False)).bse, case["not_prewhitened"])


def test_automatic_hac_passes_over_aliased_columns_and_lone_rows():
    data = DATA.assign(lone=np.arange(120) == 50)
    fit = sr.fit("output ~ input + I(2 * input) + lone", data, cov=sr.HAC())
    assert fit.bse.isna().tolist() == [False, False, True, True]
    assert_close(fit.bse[:2], sr.fit("output ~ input", data, cov=sr.HAC()).bse, 0.1)


def test_hac_with_too_few_rows_to_prewhiten_says_so():
    fit = sr.fit("output ~ poly(input, 5)", DATA[:12], cov=sr.HAC())
    assert any("not prewhitened" in note for note in fit.notes)
    with pytest.raises(sr.InputError, match="cannot prewhiten"):
        fit.with_cov(sr.HAC(prewhiten=True))


# Other kinds of fit


@pytest.mark.parametrize("cov", [sr.Cluster("firm"), sr.HAC()])
def test_random_effects_refuse_a_sandwich_and_a_lasso_goes_without(cov):
    with pytest.raises(sr.InputError, match="random effects"):
        sr.fit("y ~ x + (1 | firm)", DATA, cov=cov)
    assert sr.fit("y ~ x", DATA, prior=sr.Lasso(1.0), cov=cov).bse.isna().all()


def test_a_robust_loss_that_downweights_nothing_has_the_cr2_of_least_squares():
    fits = (
        sr.fit("y ~ x + treated", DATA, family=f, cov=sr.Cluster("firm"))
        for f in ("gaussian", sr.Huber(k=50))
    )
    assert_close(*(fit.tidy() for fit in fits), 1e-6)


@pytest.mark.parametrize("cov", [None, "HC1", "HC3", sr.Cluster("firm")])
@pytest.mark.parametrize(
    ("response", "options"), [("y", {}), ("y", {"weights": "z"}), ("visits", {"family": "poisson"})]
)
def test_absorbed_factors_give_the_tests_of_dummies(response, options, cov):
    fit, dummies = (
        sr.fit(f"{response} ~ x + input {rest}", DATA, cov=cov, **options)
        for rest in ("| firm + year", "+ C(firm) + C(year)")
    )
    assert fit.cov_type == dummies.cov_type
    assert_close(fit.tidy(), dummies.tidy()[1:3], 1e-5)


def test_a_lone_treated_cluster_has_no_error_beside_absorbed_periods():
    data = DATA.assign(after=(DATA.firm == 1) & (DATA.year > 5))
    fit = sr.fit("y ~ x + after | firm + year", data, cov=sr.Cluster("firm"))
    assert fit.bse.isna().tolist() == [False, True]


# Unequal variances


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_summary_shows_the_test_of_unequal_variances(weights, tmp_path):
    fit = sr.fit("y ~ x + z", DATA, weights=weights)
    squares = DATA.assign(y=fit.resid**2 * (DATA.w if weights else 1))
    statistic = 120 * sr.fit("y ~ x + z", squares).rsquared
    assert_close(fit.diagnostics()["statistic"]["heteroscedasticity"], statistic)
    for model in (fit, reloaded(fit, tmp_path)):
        assert re.search(rf"Breusch-Pagan: +{statistic:#.4g}", str(model.summary()))


def test_unequal_variances_are_sought_along_a_smooths_own_columns():
    fit = sr.fit("acceleration ~ poly(time, 5) + rbf(time)", sr.datasets.load("motorcycle"))
    assert fit.diagnostics()["p"]["heteroscedasticity"] < 0.05


def test_a_wiggly_smooth_keeps_its_power_under_hac():
    t, noise = np.linspace(0, 1, 300), wandering(np.random.default_rng(0), 300)["y"]
    fit = sr.fit(
        "y ~ rbf(t)", {"t": t, "y": 20 * np.sin(9 * t) + 9 * np.sin(70 * t) + noise}, cov=sr.HAC()
    )
    assert fit.edf > 30
    assert sr.anova(fit)["p"].iloc[0] < 0.01  # it is near 1 on all 71 directions


# The size of tests. benchmarks/calibration.py has many more designs and samples.


def overdispersed(random):
    return {"x": random.normal(size=60), "y": random.negative_binomial(1, 0.1, 60)}


def three_treated(random):
    g = np.arange(200) // 4
    return {"x": (g < 3) * 1.0, "g": g, "y": random.normal(size=50)[g] + random.normal(size=200)}


def wandering(random, rows=100):
    x, y = signal.lfilter([1], [1, -0.7], random.normal(size=(2, rows)))
    return {"x": x, "y": y}


@pytest.mark.parametrize(
    ("simulate", "options", "textbook"),
    [
        (overdispersed, {"family": "poisson"}, "classical"),
        (three_treated, {"cov": sr.Cluster("g")}, sr.Cluster("g", kind="CR1")),
        (wandering, {"cov": sr.HAC()}, sr.HAC(2)),
    ],
)
def test_defaults_hold_their_level_where_the_textbook_does_not(simulate, options, textbook):
    random = np.random.default_rng(0)
    fits = [sr.fit("y ~ x", simulate(random), **options) for _ in range(300)]
    rejected = np.mean(
        [[f.pvalues["x"] < 0.05 for f in (fit, fit.with_cov(textbook))] for fit in fits], 0
    )
    assert rejected[0] < 0.09 < 0.13 < rejected[1]


def test_a_negative_two_way_variance_is_named_and_gets_no_band():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({name: rng.integers(4, size=60) for name in "ab"})
    data["x"], data["y"] = rng.normal(size=(2, 60))
    fit = sr.fit("y ~ x", data, cov=sr.Cluster("a", "b"))
    assert fit.cov_params().loc["x", "x"] < 0
    with pytest.warns(sr.StatregWarning, match="negative variance"):
        assert np.isnan(sr.effects(fit).se["x"])
    (band,) = sr.plot.partial(fit, "x", points=False, ax=Figure().subplots()).collections
    assert not band.get_paths()
