"""Adjusted means and their contrasts, against emmeans and against averaged predictions."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn, reference
from scipy import stats

import statreg as sr

BIRDS = sr.datasets.load("penguins").dropna()
BIRDS = BIRDS.assign(
    male=(BIRDS.sex == "male") * 1,
    colony=BIRDS.species.astype(str) + " " + BIRDS.island.astype(str),
    count=BIRDS.flipper_length_mm - 170,
)
FIT = sr.fit("body_mass_g ~ species * sex + bill_depth_mm", BIRDS)
COLUMNS = ["estimate", "se", "df", "lower", "upper"]


def from_r(rows):
    table = np.array(rows, float)
    table[:, 2] = np.where(np.isnan(table[:, 2]) & ~np.isnan(table[:, 0]), np.inf, table[:, 2])
    return table


@may_warn
@pytest.mark.parametrize("case", reference("means"), ids=lambda case: case["formula"])
def test_emmeans(case):
    fit = sr.fit(case["formula"], BIRDS, **dict(case["options"]))
    given, rtol = (fit, case["factor"], case["by"], dict(case["at"])), 1e-6
    if fit.design.random:
        rtol = 1e-3  # lmerTest's df come from finite differences
    assert_close(sr.means(*given)[COLUMNS], from_r(case["means"]), rtol)
    for adjust in ("tukey", "holm", "none"):
        table, expected = sr.contrasts(*given, adjust=adjust), from_r(case[adjust])
        assert_close(table[["se", "df"]], expected[:, 1:3], rtol)
        # R's qtukey is good to four digits.
        ends = -table[["estimate", "upper", "lower"]].to_numpy() - expected[:, [0, 3, 4]]
        assert np.nanmax(np.abs(ends) / expected[:, 1:2]) < max(rtol, 2e-4)
        assert_close(table.p, expected[:, 5], 10 * rtol, 1e-8)


@pytest.mark.parametrize("case", reference("answers")[0]["dunnett"], ids=["one-way", "covariates"])
def test_dunnett_against_the_multivariate_t(case):
    table = sr.contrasts(sr.fit(case["formula"], BIRDS), case["factor"], kind="reference")
    # With covariates, part of the integral is by sampling.
    assert_close(table.p, case["p"], atol=2e-3 if "+" in case["formula"] else 1e-5)


def test_labels_order_and_notes():
    table = sr.contrasts(FIT, "species", by="sex")
    pairs = ["Chinstrap - Adelie", "Gentoo - Adelie", "Gentoo - Chinstrap"]
    assert list(table.index) == pairs * 2 and list(table.sex) == ["female"] * 3 + ["male"] * 3
    assert "bill_depth_mm = 17.1649" in table.attrs["notes"][0]
    both = sr.means(FIT, ["species", "sex"])
    assert_close(both.estimate, sr.means(FIT, "species", by="sex").estimate)
    assert both.index[1] == ("Chinstrap", "female")


def test_bonferroni():
    plain, table = (
        sr.contrasts(FIT, "species", adjust="none", alpha=0.05 / 3),
        sr.contrasts(FIT, "species", adjust="bonferroni"),
    )
    assert_close(table, plain.assign(p=np.minimum(3 * plain.p, 1)))


def test_the_reference_level():
    fit = sr.fit("body_mass_g ~ C(species, ref='Gentoo')", BIRDS)
    table = sr.contrasts(fit, "species", kind="reference", adjust="none")
    assert list(table.index) == ["Adelie - Gentoo", "Chinstrap - Gentoo"]
    assert_close(table.iloc[:, :6], fit.tidy().iloc[1:])
    other = sr.contrasts(FIT, "species", kind="reference", reference="Chinstrap")
    assert list(other.index) == ["Adelie - Chinstrap", "Gentoo - Chinstrap"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("body_mass_g ~ species * sex + C(year, Sum) + rbf(bill_depth_mm)", {}),
        ("body_mass_g ~ species * sex * C(year) + bill_depth_mm", {"prior": "ridge"}),
        ("body_mass_g ~ 0 + species:sex + ns(bill_depth_mm, 3):C(year)", {"family": "huber"}),
        ("count ~ species + sex + C(year) + bill_depth_mm", {"family": "negbin"}),
        ("body_mass_g ~ species + sex + C(year) + [bill_depth_mm ~ bill_length_mm + count]", {}),
    ],
)
@may_warn
def test_a_mean_is_the_average_of_predictions_over_the_whole_grid(formula, options):
    fit, names = sr.fit(formula, BIRDS, **options), ["species", "sex", "year"]
    grid = pd.DataFrame(product(*(BIRDS[name].unique() for name in names)), columns=names)
    eta = fit.predict(grid.assign(bill_depth_mm=BIRDS.bill_depth_mm.mean()), scale="link")
    table = sr.means(fit, "species", scale="link")
    assert_close(table.estimate, eta.groupby(grid.species).mean())
    cells = sr.means(fit, names, at={"bill_depth_mm": 16}).reset_index()
    band = fit.predict_interval(cells.assign(bill_depth_mm=16), kind="mean")
    assert_close(cells[["estimate", "se", "lower", "upper"]], band)


def test_many_factors_and_levels_are_not_crossed():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.choice(list("abcdef"), (3000, 14))).add_prefix("f")
    data = data.assign(id=rng.integers(200, size=3000), y=rng.normal(size=3000))
    fit = sr.fit("y ~ . - id + C(id)", data)
    weights = pd.Series(
        np.where(fit.params.index.str.startswith("f"), 1 / 6, 1 / 200), fit.params.index
    )
    weights["Intercept"], weights[weights.index.str.startswith("f0")] = 1.0, 0.0
    expected = [weights @ fit.params, np.sqrt(weights @ fit.cov_params() @ weights)]
    assert_close(sr.means(fit, "f0").iloc[0, :2], expected)
    table = sr.contrasts(fit, "id", kind="reference", adjust="none")
    assert_close(table.iloc[:, :6], fit.tidy().filter(like="C(id)", axis=0))


def test_a_nested_factor_comes_with_its_parent():
    fit = sr.fit("body_mass_g ~ species + colony", BIRDS)
    observed = BIRDS.groupby("colony").body_mass_g.mean()
    table = sr.means(fit, "colony")
    assert table.index.names == ["colony", "species"]
    assert_close(table.estimate, observed)
    assert list(sr.contrasts(fit, "colony", by="species").species) == ["Adelie"] * 3
    some = sr.means(fit, "species", at={"colony": ["Adelie Dream", "Gentoo Biscoe"]})
    assert_close(some.estimate, observed[["Adelie Dream", "Gentoo Biscoe"]])


def test_what_the_data_cannot_determine_is_nan_and_is_warned_of():
    with pytest.warns(sr.StatregWarning, match="'Chinstrap' and 'Gentoo' are NaN"):
        table = sr.means(sr.fit("body_mass_g ~ species * island", BIRDS), "species")
    assert list(table.estimate.isna()) == [False, True, True]


def test_computed_factors_lags_and_constants():
    fit = sr.fit("body_mass_g ~ cut(bill_depth_mm, 3)", BIRDS)
    observed = BIRDS.body_mass_g.groupby(pd.cut(BIRDS.bill_depth_mm, 3), observed=True).mean()
    assert_close(sr.means(fit, "bill_depth_mm").estimate, observed)
    assert_close(sr.means(fit, "cut(bill_depth_mm,3)").estimate, observed)
    data = BIRDS.assign(before=BIRDS["count"].shift(), same=0.1)
    lagged, plain = (sr.fit(f"count ~ sex + {x}", data) for x in ("lag(count) + same", "before"))
    assert_close(sr.means(lagged, "sex"), sr.means(plain, "sex"))


def test_booleans_dates_odd_names_and_polars():
    pl = pytest.importorskip("polars")
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(BIRDS["count"], "D")
    data = BIRDS.assign(is_male=BIRDS.male == 1, day=days, se=BIRDS.species.astype(str))
    expected = sr.means(sr.fit("body_mass_g ~ male * species + count", data), "male", "species")
    for frame in (
        data,
        pl.DataFrame({n: data[n].to_numpy() for n in data if n not in BIRDS or "mass" in n}),
    ):
        table = sr.means(sr.fit("body_mass_g ~ is_male * se + day", frame), "is_male", "se")
        assert list(table.index[:2]) == [False, True] and "`se`" in table
        assert_close(table[COLUMNS], expected[COLUMNS])


def test_saved_and_partitioned_fits(tmp_path):
    formula = "log(body_mass_g) ~ species * male + log(bill_depth_mm)"
    fit = sr.fit(formula, BIRDS)
    fit.save(tmp_path / "fit")
    parts = pytest.importorskip("dask.dataframe").from_pandas(BIRDS, 3)
    for other in (sr.load(tmp_path / "fit"), sr.fit(formula, parts)):
        expected = sr.means(fit, "species", scale="original")
        assert_close(sr.means(other, "species", scale="original"), expected)
        assert_close(sr.contrasts(other, "male"), sr.contrasts(fit, "male"))


def test_frequency_and_sampling_weights_set_the_mean_of_a_number():
    formula, data = "body_mass_g ~ sex + bill_depth_mm", BIRDS.assign(n=BIRDS["count"] // 20 + 1)
    repeated = sr.fit(formula, data.loc[data.index.repeat(data.n)])
    counted, sampled = (sr.fit(formula, data, weights=w("n")) for w in (sr.Frequency, sr.Sampling))
    assert_close(sr.means(counted, "sex"), sr.means(repeated, "sex"))
    assert_close(sr.means(sampled, "sex").estimate, sr.means(repeated, "sex").estimate)
    curved = "body_mass_g ~ log(count)"
    slope = sr.fit(curved, data, weights=sr.Sampling("n"))
    expected = slope.params.iloc[1] * np.average(1 / data["count"], weights=data.n)
    assert_close(sr.effects(slope).estimate, [expected], 1e-7)


def test_each_contrast_has_its_own_df():
    fit = sr.fit("body_mass_g ~ species", BIRDS.assign(g=np.arange(333) // 12), cov=sr.Cluster("g"))
    table = sr.contrasts(fit, "species")
    assert_close(table.df[:2], fit.df_tests[1:])
    expected = stats.studentized_range.sf(
        abs(table.statistic.iloc[0]) * 2**0.5, 3, table.df.iloc[0]
    )
    assert_close(table.p.iloc[0], expected, 1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_absorbed_factors_give_what_their_dummies_give(family):
    response, options = "male" if family == "binomial" else "count", {"family": family}
    right = "C(year) * bill_depth_mm"
    absorbed = sr.fit(f"{response} ~ {right} | colony", BIRDS, cov="classical", **options)
    dummies = sr.fit(f"{response} ~ {right} + colony", BIRDS, cov="classical", **options)
    for call in (sr.means, sr.contrasts):
        assert_close(call(absorbed, "year"), call(dummies, "year"), 1e-6, 1e-12)
    effects = (sr.effects(fit, ["year", "bill_depth_mm"], "sex") for fit in (absorbed, dummies))
    assert_close(*(table[["estimate", "se"]] for table in effects), 1e-6)


@pytest.mark.parametrize("cov", ["HC1", sr.Cluster("batch", kind="CR1")])
def test_robust_errors_of_means_beside_absorbed_factors_are_those_of_dummies(cov):
    data = BIRDS.assign(batch=np.arange(len(BIRDS)) % 30)
    absorbed, dummies = (
        sr.fit(f"count ~ sex + bill_depth_mm {levels}", data, weights="body_mass_g", cov=cov)
        for levels in ("| colony + year", "+ colony + C(year)")
    )
    assert_close(sr.means(absorbed, "sex"), sr.means(dummies, "sex"), 1e-6)


def test_absorbed_clusters_are_a_sample_for_a_mean():
    # Each level has both arms, so an arm's mean is that of a sample of 12 numbers.
    y = np.random.default_rng(0).normal(size=(12, 2)) + np.arange(12)[:, None]
    data = {"y": y.ravel(), "arm": ["a", "b"] * 12, "g": np.arange(24) // 2}
    table = sr.means(sr.fit("y ~ arm | g", data, cov=sr.Cluster("g")), "arm")
    assert_close(table[["se", "df"]], np.column_stack([stats.sem(y), [11, 11]]))
    assert any("for a sample" in note for note in table.attrs["notes"])


def test_effects_beside_a_factor_with_uncorrelated_slopes():
    data = BIRDS.assign(x=BIRDS.bill_depth_mm - 17)
    fit = sr.fit("count ~ x + (sex * x || colony)", data, family="gamma")
    above, below = (fit.predict(data.assign(x=data.x + h)).mean() for h in (1e-5, -1e-5))
    assert_close(sr.effects(fit, "x").estimate, [(above - below) / 2e-5], 1e-6)


@may_warn
@pytest.mark.parametrize("prior", [None, sr.Ridge(1.0)])
@pytest.mark.parametrize("right", ["species * colony + sex", "colony + gentoo"])
def test_a_saved_fit_remembers_what_is_nested(prior, right, tmp_path):
    data = BIRDS.assign(gentoo=(BIRDS.species == "Gentoo") * 1.0)
    loaded = fit = sr.fit(f"count ~ {right}", data, prior=prior)
    for _ in range(2):
        loaded.save(tmp_path / "fit")
        loaded = sr.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(sr.means(loaded, "colony"), sr.means(fit, "colony"))
    if "sex" in right:
        pd.testing.assert_frame_equal(sr.means(loaded, "species"), sr.means(fit, "species"))


def test_nested_absorbed_factors_and_clusters():
    fit = sr.fit("count ~ sex | colony + species", BIRDS)
    assert_close(sr.means(fit, "sex"), sr.means(sr.fit("count ~ sex | colony", BIRDS), "sex"))
    ridge = sr.fit("count ~ sex | colony", BIRDS, prior=sr.Ridge(1.0), cov="HC1")
    with pytest.warns(sr.StatregWarning, match="errors of the absorbed effects"):
        assert sr.means(ridge, "sex").se.isna().all()
    assert sr.contrasts(ridge, "sex").se.notna().all()
    with pytest.raises(sr.InputError, match="group_effects"):
        sr.means(fit, "colony")


def test_effects_beside_random_slopes():
    data = BIRDS.assign(x=BIRDS.bill_depth_mm - 17)
    linear = sr.fit("count ~ x + (1 + x | colony)", data)
    assert_close(sr.effects(linear).iloc[0, 1:], linear.tidy().loc["x"])
    fit = sr.fit("male ~ x + (1 + x || colony)", data, family="binomial")
    above, below = (fit.predict(data.assign(x=data.x + h)).mean() for h in (1e-5, -1e-5))
    assert_close(sr.effects(fit).estimate, [(above - below) / 2e-5], 1e-7)
    with pytest.raises(sr.InputError, match="single group"):
        sr.effects(fit, by="colony")


TRIAL = pd.DataFrame({"arm": np.repeat(list("abc"), 20), "k": np.tile(np.arange(20), 3)})
TRIAL["died"] = TRIAL.k < TRIAL.arm.map({"a": 8, "b": 0, "c": 12})
TRIAL["score"] = (TRIAL.k + TRIAL.arm.map({"a": 0, "b": 5, "c": 12})) // 4


@may_warn
@pytest.mark.parametrize(("response", "family"), [("died", "binomial"), ("score", "laplace")])
def test_a_contrast_gets_the_test_that_it_would_have_as_a_coefficient(response, family):
    fit, other = (
        sr.fit(f"{response} ~ C(arm, ref='{level}')", TRIAL, family=family) for level in "ab"
    )
    assert fit.uncertainty.inversion is not None
    table, columns = sr.contrasts(fit, "arm", adjust="none"), ["p", "lower", "upper"]
    assert_close(table[columns][:2], fit.tidy()[columns][1:])
    assert_close(table[columns].iloc[2], other.tidy()[columns].iloc[2], 1e-3)
    mean = sr.means(fit, "arm", scale="link").loc["b", columns[1:]]
    assert_close(mean, other.conf_int().iloc[0], 1e-3)
    assert_close(sr.contrasts(fit, "arm", adjust="holm").p.min(), 3 * table.p.min())
    wider = sr.contrasts(fit, "arm", adjust="holm")[columns[1:]][:2]
    assert_close(wider, fit.conf_int(0.05 / 3)[1:], 1e-6)


@may_warn
def test_a_risk_difference_under_separation_has_the_profile_test():
    fit = sr.fit("died ~ arm", TRIAL, family="binomial")
    table = sr.effects(fit)
    assert_close(table.p, fit.pvalues[1:])
    assert ((table.lower > 0) | (table.upper < 0)).tolist() == (table.p < 0.05).tolist()
    # Newcombe's score interval for 0 of 20 less 8 of 20.
    assert np.abs(table[["lower", "upper"]].iloc[0] - [-0.613, -0.157]).max() < 0.04


def test_contrasts_name_their_scale():
    assert_close(sr.contrasts(FIT, "sex", scale="response"), sr.contrasts(FIT, "sex"))
    with pytest.raises(sr.InputError, match="exponentiate"):
        sr.contrasts(
            sr.fit("male ~ species", BIRDS, family="binomial"), "species", scale="response"
        )


@may_warn
def test_separation_under_a_flat_prior():
    fit = sr.fit("died ~ arm", TRIAL, family="binomial", prior="flat")
    assert_close(sr.means(fit, "arm").estimate, [0.4, 0, 0.6], 1e-6)
    assert_close(sr.contrasts(fit, "arm").estimate, [-np.inf, np.log(2.25), np.inf], 1e-6)


def test_ratios():
    fit = sr.fit("male ~ species + body_mass_g", BIRDS, family="binomial")
    plain, ratios = (sr.contrasts(fit, "species", exponentiate=flag) for flag in (False, True))
    ends = ["estimate", "lower", "upper"]
    assert ratios.index[0] == "Chinstrap / Adelie"
    assert_close(ratios[ends], np.exp(plain[ends]))
    assert_close(ratios[["se", "p"]], np.column_stack([plain.se * np.exp(plain.estimate), plain.p]))


def test_a_penalised_fit_has_no_p_values():
    ridge, lasso = (
        sr.fit("count ~ species", BIRDS, prior=p) for p in (sr.Ridge(1.0), sr.Lasso(1.0))
    )
    table = sr.contrasts(ridge, "species")
    assert table.p.isna().all() and (table.lower < table.estimate).all()
    table = sr.contrasts(lasso, "species", kind="reference")
    assert table.se.isna().all() and table.estimate.notna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor": "island"}, "does not use"),
        ({"factor": "bill_depth_mm"}, "is a number"),
        ({"factor": None}, "needs a factor"),
        ({"factor": "species:sex"}, "pass .'species', 'sex'."),
        ({"factor": 3}, "column's name"),
        ({"by": "species"}, "both"),
        ({"at": {"sex": "other"}}, "no level 'other'"),
        ({"at": {"species": "Adelie"}}, "only one level"),
        ({"at": {"bill_depth_mm": "deep"}}, "needs a number"),
        ({"at": {"bill_depth_mm": np.nan}}, "missing"),
        ({"at": [1]}, "dict"),
        ({"kind": "all"}, "kind must be"),
        ({"adjust": "dunnett"}, "adjust must be 'tukey'"),
        ({"reference": "Adelie"}, "kind='reference'"),
        ({"kind": "reference", "reference": "Emperor"}, "reference= must be"),
        ({"exponentiate": True}, "not a ratio"),
        ({"alpha": 5}, "alpha"),
    ],
)
def test_a_refusal_gives_the_cause(options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.contrasts(FIT, **{"factor": "species"} | options)


def test_extrapolation_is_warned_of():
    with pytest.warns(sr.StatregWarning, match="Extrapolating"):
        sr.means(FIT, "sex", at={"bill_depth_mm": 170})


KINDS = reference("answers")[3]["kinds"]
COLONIES = sr.fit("bill_depth_mm ~ colony * sex + body_mass_g", BIRDS)
OWN = {"a": np.array([1, 1, 1, -3, 0]) / 3, "b": {"Adelie Dream": 1, "Adelie Torgersen": -1}}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("poly", {"kind": "poly"}),
        ("fdr", {"kind": "consecutive", "adjust": "fdr"}),
        ("own", {"kind": OWN}),
    ],
)
def test_other_kinds_of_contrast_match_emmeans(name, options):
    order = {"colony": sorted(set(BIRDS.colony))}
    table = sr.contrasts(COLONIES, "colony", by="sex", at=order, **options)
    assert_close(table[[*COLUMNS, "p"]], KINDS[name], 1e-6)
    assert list(table.sex) == ["female"] * (len(table) // 2) + ["male"] * (len(table) // 2)


def test_consecutive_levels_match_the_multivariate_t():
    table = sr.contrasts(COLONIES, "colony", by="sex", kind="consecutive")
    assert table.index[0] == "Adelie Dream - Adelie Biscoe"
    # Both programs sample part of the integral.
    assert_close(table[[*COLUMNS, "p"]], KINDS["consecutive"], atol=3e-3)


def test_trends_follow_the_values_of_uneven_levels():
    fit = sr.fit("body_mass_g ~ poly(bill_depth_mm, 3)", BIRDS)
    table = sr.contrasts(fit, "bill_depth_mm", at={"bill_depth_mm": [19, 14, 15]}, kind="poly")
    assert list(table.index) == ["linear", "quadratic"]
    assert_close(table[[*COLUMNS, "p"]], KINDS["uneven"], 1e-6)


@may_warn
def test_own_contrasts_of_several_factors_and_beside_an_empty_cell():
    fit = sr.fit("body_mass_g ~ species * island", BIRDS)
    own = {"on Dream": {("Chinstrap", "Dream"): 1, ("Adelie", "Dream"): -1}}
    table = sr.contrasts(fit, ["species", "island"], kind=own)
    means = BIRDS[BIRDS.island == "Dream"].groupby("species", observed=True).body_mass_g.mean()
    assert_close(table.estimate, [means["Chinstrap"] - means["Adelie"]])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -0.33, -0.33], "add to 0"),
        ([1, -1], "2 weights for 3 levels"),
        ({"Emperor": 1, "Adelie": -1}, "not 'Emperor'"),
        ("Adelie", "needs weights"),
    ],
)
def test_wrong_weights_are_refused(weights, message):
    with pytest.raises(sr.InputError, match=message):
        sr.contrasts(FIT, "species", kind={"mine": weights})


def test_a_refused_scale_offers_ratios_only_where_there_are_some():
    probit = sr.fit("male ~ species", BIRDS, family="probit")
    with pytest.raises(sr.InputError, match=r"sr.effects\(fit, scale='response'\).$"):
        sr.contrasts(probit, "species", scale="response")


@pytest.mark.parametrize("formula", ["body_mass_g ~ {x} + sex", "body_mass_g ~ poly({x}, 2) * sex"])
def test_a_trend_that_the_model_rules_out_is_zero_and_has_no_test(formula):
    fit = sr.fit(formula.format(x="bill_depth_mm"), BIRDS)
    at = {"bill_depth_mm": [15.1, 15.2, 15.3, 15.4]}
    table = sr.contrasts(fit, "bill_depth_mm", at=at, kind="poly")
    assert table.estimate["cubic"] == 0 and np.isnan(table.p["cubic"])
    assert table.estimate["linear"] != 0


def test_a_trend_over_text_levels_needs_their_order():
    data = pd.DataFrame({"dose": ["low", "mid", "high"] * 2, "y": [0.9, 2.1, 2.9, 1.1, 1.9, 3.1]})
    with pytest.warns(sr.StatregWarning, match="alphabetical order: 'high', 'low' and 'mid'"):
        sr.contrasts(sr.fit("y ~ dose", data), "dose", kind="poly")
    order = ["low", "mid", "high"]
    given = sr.contrasts(sr.fit("y ~ dose", data), "dose", at={"dose": order}, kind="poly")
    declared = sr.fit("y ~ dose", data.assign(dose=pd.Categorical(data.dose, order)))
    for table in (given, sr.contrasts(declared, "dose", kind="poly")):
        assert table.estimate["linear"] == pytest.approx(2.0)
