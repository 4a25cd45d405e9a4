"""Absorbed factors give what their dummies give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import statreg as sr

RESPONSES = {"gaussian": "y", "poisson": "count", "binomial": "hit", "negbin": "spread"}
SLOPES = ["x", "z"]


def panel(seed=0, units=40, periods=6, firms=8):
    random = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * periods), periods)
    n, firm = len(unit), random.integers(firms, size=len(unit))
    effect = (random.normal(size=units)[unit] + random.normal(size=firms)[firm] + year / 5) / 2
    x, z = random.normal(size=n) + effect, random.normal(size=n)
    eta = 0.4 * x - 0.3 * z + effect
    data = {"unit": unit, "year": year, "firm": firm, "x": x, "z": z}
    data |= {"y": eta + random.normal(size=n), "count": random.poisson(np.exp(eta))}
    data["hit"] = (random.logistic(size=n) < eta - 0.5) * 1
    data["spread"] = random.poisson(np.exp(eta + 1) * random.gamma(1.0, size=n))
    data["w"] = random.integers(1, 4, n) * 1.0
    return pd.DataFrame(data).sample(frac=0.85, random_state=seed)


def both(left, factors, data, **options):
    """The absorbed fit, and that of dummies to the rows that it kept."""
    absorbed = sr.fit(f"{left} | {' + '.join(factors)}", data, **options)
    dummies = " + ".join(f"C({factor})" for factor in factors)
    return absorbed, sr.fit(f"{left} + {dummies}", data.loc[absorbed.resid.index], **options)


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("factors", [["unit"], ["year", "unit"], ["unit", "firm", "year"]])
def test_everything_equals_that_of_dummies(family, factors):
    data, weights = panel(len(factors)), "w" if len(factors) == 2 else None
    left = f"{RESPONSES[family]} ~ x + z + offset(w / 9)"
    ours, theirs = both(left, factors, data, family=family, weights=weights, cov="classical")
    assert list(ours.params.index) == SLOPES
    assert_allclose(ours.tidy(), theirs.tidy().loc[SLOPES], rtol=1e-7)
    for name in ["df_resid", "df_model", "llf", "aic", "deviance", "rsquared", "rsquared_adj"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, err_msg=name)
    new = data.loc[ours.resid.index].assign(x=0.5)
    assert_allclose(ours.resid, theirs.resid, atol=1e-7)
    assert_allclose(ours.influence(), theirs.influence(), atol=1e-6)
    intervals = (fit.predict_interval(new, kind="mean") for fit in (ours, theirs))
    assert_allclose(*intervals, rtol=1e-6, atol=1e-9)
    assert ours.orthogonality()["gap"].max() < 1e-9


def test_group_effects_are_the_dummies_coefficients():
    data = panel()
    effects = sr.fit("y ~ x | firm + unit + year", data).group_effects()
    dummies = sr.fit("y ~ 0 + C(firm) + C(unit) + C(year) + x", data).tidy().drop("x")
    is_reference = (effects["group"] != "firm") & (effects["level"] == 0)
    assert not effects.loc[is_reference, ["estimate", "se"]].to_numpy().any()
    columns = ["estimate", "se"]
    assert_allclose(effects.loc[~is_reference, columns], dummies[columns], rtol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_saved_fit_is_whole(family, tmp_path):
    data = panel().assign(born=lambda d: d["unit"] / 7)
    fit = sr.fit(f"{RESPONSES[family]} ~ x + born | unit + firm:year", data, family=family)
    fit.save(tmp_path / "fit")
    loaded, new = sr.load(tmp_path / "fit"), data.loc[fit.resid.index]
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.group_effects(), fit.group_effects())
    pd.testing.assert_frame_equal(loaded.orthogonality(), fit.orthogonality())
    pd.testing.assert_frame_equal(loaded.predict_interval(new), fit.predict_interval(new))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_analyses_equal_those_of_dummies(family):
    data = panel(1, units=60).assign(g=lambda d: np.array(list("abc"))[d.index % 7 % 3])
    ours, theirs = both(f"{RESPONSES[family]} ~ x * g + z", ["unit", "year"], data, family=family)
    for kind in (2, 3):
        table = sr.anova(ours, type=kind)
        assert_allclose(table, sr.anova(theirs, type=kind).loc[table.index], rtol=1e-6)
    checks = (fit.diagnostics().loc[["autocorrelation", "form"], "p"] for fit in (ours, theirs))
    assert_allclose(*checks, rtol=1e-6)
    added = (fit.orthogonality("I(x^2) + firm + I(unit / 3)")["p"][-3:] for fit in (ours, theirs))
    assert_allclose(*added, rtol=1e-6)


@pytest.mark.parametrize("cov", ["HC1", "HC3", sr.Cluster("unit"), sr.Cluster("firm")])
def test_sandwiches_equal_those_of_dummies(cov):
    ours, theirs = both("y ~ x + z", ["unit", "year"], panel(), cov=cov, weights="w")
    assert_allclose(ours.tidy(), theirs.tidy().loc[SLOPES], rtol=1e-7)


@pytest.mark.parametrize("family", ["gamma", "beta", "probit", sr.Tweedie()])
def test_other_families(family):
    data = panel().assign(share=lambda d: 1 / (1 + np.exp(-d["y"])))
    response = {"gamma": "share", "beta": "share", "probit": "hit"}.get(family, "count")
    ours, theirs = both(
        f"{response} ~ x + z", ["unit", "year"], data, family=family, cov="classical"
    )
    assert_allclose(ours.tidy(), theirs.tidy().loc[SLOPES], rtol=1e-6)


@pytest.mark.parametrize("prior", [sr.Ridge(5), sr.Lasso(8)])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_given_prior_equals_that_beside_dummies(prior, family):
    left, prior = f"{RESPONSES[family]} ~ x + z + C(firm)", {"x + z + C(firm)": prior}
    ours, theirs = both(left, ["unit", "year"], panel(), family=family, prior=prior)
    assert_allclose(ours.params, theirs.params[ours.params.index], atol=1e-7)


def test_a_lasso_learns_its_strength_on_whole_units():
    data, random = panel(units=100), np.random.default_rng(0)
    data = data.assign(**{f"n{k}": random.normal(size=len(data)) for k in range(10)})
    formula = f"y ~ x + z + {' + '.join(f'n{k}' for k in range(10))} | unit + year"
    fit = sr.fit(formula, data, prior=sr.Lasso(by="1se"))
    assert list(fit.params.index[fit.params != 0]) == SLOPES
    assert "by unit" in str(fit.summary())
    assert_allclose(sr.fit(formula, data, prior=sr.Lasso(fit.prior.lam)).params, fit.params)


def test_nested_fits_test_columns_and_factors():
    data = panel()
    small, dummies = both("y ~ x + offset(z)", ["unit"], data)
    large, more_dummies = both("y ~ x + z", ["unit", "year"], data)
    plain = sr.fit("y ~ x + offset(z)", data)
    assert_allclose(sr.anova(plain, small, large), sr.anova(plain, dummies, more_dummies))
    with pytest.raises(sr.InputError, match="not nested"):
        sr.anova(sr.fit("y ~ x | firm", data), large)
    with pytest.raises(sr.InputError, match="absorb different factors"):
        sr.anova(small.with_cov("HC1"), large.with_cov("HC1"))
    small, large = (
        sr.fit(f"count ~ {x} | unit", data, family="poisson", cov="HC1") for x in ("x", "x + z")
    )
    assert_allclose(sr.anova(small, large)["p"].iloc[-1], large.pvalues["z"])


def test_held_out_rows_have_no_part_in_the_effects():
    data = panel(units=20, periods=12)
    ours, theirs = both("y ~ x", ["unit", "year"], data)
    for folds in ("loo", 10):
        errors = (sr.cross_validate(fit, folds=folds).error for fit in (ours, theirs))
        assert_allclose(*errors)
    tables = (sr.select(["y ~ x + z", f], data).table for f in (ours.formula, theirs.formula))
    assert_allclose(*(table["cv_error"] for table in tables))


def test_rows_that_say_nothing_are_dropped_and_counted():
    data = panel().sort_index()
    data.loc[data["unit"] < 3, "count"] = 0
    data.loc[data.index[-1], "unit"] = 99
    data["kind"] = np.where(data["unit"] == 0, "a", np.where(data["z"] > 0, "b", "c"))
    fit = sr.fit("count ~ x + kind | unit + year", data, family="poisson")
    zeros = (data.groupby("unit")["count"].transform("sum") == 0) & (data["unit"] < 99)
    assert fit.nobs == len(data) - 1 - zeros.sum()
    notes = " ".join(fit.notes)
    assert "1 row dropped as singletons" in notes
    assert f"{zeros.sum()} rows dropped for having no finite effect" in notes
    clean = sr.fit(fit.formula, data.loc[fit.resid.index], family="poisson")
    assert_allclose(fit.params[clean.params.index], clean.params)
    with pytest.warns(sr.StatregWarning, match="level that was not fitted"):
        predictions = fit.predict(data)
    assert_allclose(predictions.dropna(), fit.fittedvalues)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_rows_that_a_column_separates_are_dropped(family):
    data, y = panel(), RESPONSES[family]
    data["ban"] = (data[y] == 0) & (data["z"] > 1)
    with pytest.warns(sr.StatregWarning, match="separate.*'ban"):
        fit = sr.fit(f"{y} ~ x + ban | unit + year", data, family=family)
    rest = sr.fit(f"{y} ~ x | unit + year", data[~data["ban"]], family=family)
    assert fit.nobs == rest.nobs
    assert_allclose(fit.params, [rest.params["x"], np.nan])


@pytest.mark.parametrize("firms", [8, 600])
def test_what_the_factors_span_is_nan_and_named(firms):
    data = panel(units=3 * firms, firms=firms)
    data["age"] = (data["year"] + np.sqrt(data["unit"]) + np.log1p(data["firm"])).astype("float32")
    data["copy"] = data["x"] - data["z"] + np.sin(data["firm"])
    data["far"] = 1e9 + data["z"]
    exact = data.assign(age=data["year"] + np.sqrt(data["unit"]) + np.log1p(data["firm"]))
    expected = sr.fit("y ~ x + z | unit + firm + year", data).params
    fit = sr.fit("y ~ x + age + z + copy | unit + firm + year", exact)
    assert_allclose(fit.params, [expected["x"], np.nan, expected["z"], np.nan])
    assert "Spanned by the absorbed factors, and so not estimated: 'age'." in fit.notes
    assert np.isnan(sr.fit("y ~ x + age | unit + firm + year", data).params["age"])
    assert_allclose(sr.fit("y ~ x + far | unit + firm + year", data).params, expected, 1e-6)


def test_sets_that_no_row_connects():
    data = panel().assign(firm=lambda d: d["firm"] + 100 * (d["unit"] % 3))
    ours, theirs = both("y ~ x", ["unit", "firm"], data)
    assert ours.df_resid == theirs.df_resid
    assert ours.group_effects()["set"].nunique() == 3
    assert any("3 connected sets" in note for note in ours.notes)
    with pytest.warns(sr.StatregWarning, match="no rows connect"):
        predicted = ours.predict({"x": [0, 0], "unit": [0, 0], "firm": [1, 101]})
    assert predicted.isna().tolist() == [False, True]


def test_the_certificate_sees_a_wrong_level():
    fit = sr.fit("y ~ x | unit + year", panel())
    fit.estimate.effects.values[1][2] += 1e-3
    estimate = fit.estimate.with_rows(fit.estimate.rows.with_design(fit.design))
    assert estimate.orthogonality().gap.max() < 1e-9 < 1e-4 < estimate.worst_gap


def test_one_treated_cluster_gets_no_standard_error():
    data = panel().assign(treated=lambda d: (d["unit"] == 5) * (d["year"] > 2) * 1.0)
    fit = sr.fit("y ~ treated | unit + year", data, cov=sr.Cluster("unit"))
    assert np.isnan(fit.bse["treated"])


def test_tests_hold_their_level_with_effects_nested_in_the_clusters():
    random, (unit, year) = np.random.default_rng(0), np.divmod(np.arange(80), 2)
    data = {"unit": unit, "year": year, "x": 1.0 * (unit % 2) * year}
    draws = random.normal(size=(100, 80))
    fits = [sr.fit("y ~ x | unit + year", data | {"y": y}, cov=sr.Cluster("unit")) for y in draws]
    assert np.mean([fit.pvalues["x"] < 0.05 for fit in fits]) <= 0.08
    assert_allclose(np.mean([fit.bse["x"] ** 2 for fit in fits]), 4 / 20, rtol=0.07)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_one_factor_on_dask(family):
    dd = pytest.importorskip("dask.dataframe")
    data, formula = panel().iloc[:120], f"{RESPONSES[family]} ~ x | unit"
    options = {"family": family, "cov": sr.Cluster("unit", kind="CR1")}
    frame = dd.from_pandas(data, 2)
    parts, whole = (sr.fit(formula, each, **options) for each in (frame, data))
    assert parts.nobs == whole.nobs < len(data)
    assert_allclose(parts.tidy(), whole.tidy())
    with pytest.raises(sr.InputError, match="only one factor"):
        sr.fit(formula + " + year", frame, **options)
    with pytest.raises(sr.InputError, match="beside absorbed factors on a Dask frame"):
        sr.fit(formula.replace("x", "rbf(x)"), frame, **options)


def test_large_factors_refuse_what_needs_their_errors(monkeypatch, tmp_path):
    data = panel(units=300).sort_index()
    exact = sr.fit("y ~ x | unit + firm", data).diagnostics().loc["autocorrelation", "statistic"]
    monkeypatch.setattr("statreg.limits.INVERTED_LEVELS", 5)
    fit = sr.fit("y ~ x | unit + firm", data)
    assert abs(fit.diagnostics().loc["autocorrelation", "statistic"] ** 0.5 - exact**0.5) < 0.3
    assert fit.group_effects()["se"].isna().all()
    fit.save(tmp_path / "fit")
    assert_allclose(sr.load(tmp_path / "fit").predict(data[:5]), fit.fittedvalues[:5])
    for call in (fit.influence, lambda: fit.with_cov("HC3"), lambda: fit.predict_interval(data)):
        with pytest.raises(sr.InputError, match="errors of the absorbed effects"):
            call()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | unit", {"family": "huber"}, "cannot be absorbed under Huber"),
        ("y ~ words(text) | unit", {}, r"words\(text\) cannot be fitted beside"),
        ("count ~ x | unit", {"family": "poisson", "prior": "lasso"}, "cannot be tuned"),
        ("y ~ x | unit:year", {}, "no rows are left.*alone in a level"),
        ("I(x > 0) ~ x | unit", {"family": "binomial"}, "no rows are left.*predicted perfectly"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit(formula, panel().assign(text="a few words"), **options)


def test_short_panels_have_their_bias_named():
    data = panel()
    assert any(
        "too far from zero" in n for n in sr.fit("hit ~ x | unit", data, family="binomial").notes
    )
    assert not any("too far" in n for n in sr.fit("count ~ x | unit", data, family="poisson").notes)


def test_a_response_that_the_factors_span():
    fit = sr.fit("I(unit / 7 + year) ~ x | unit + year", panel())
    assert np.isnan(fit.rsquared_within)
    assert fit.notes == (
        "The fit is exact to rounding, so standard errors and tests mean nothing.",
    )


def separable(seed, slope):
    """A small 0/1 panel, and the rows that a linear programme on the dummies cannot separate."""
    random = np.random.default_rng(seed)
    n = random.integers(30, 120)
    a, b = random.integers(n // 5, size=n), random.integers(random.integers(2, 12), size=n)
    x, u = random.normal(size=n), 1.0 * (random.random(n) < 0.07)
    y = 1.0 * (random.logistic(size=n) < slope * x - 0.5)
    Z = np.c_[x, u, pd.get_dummies(a), pd.get_dummies(b)] * (2 * y - 1)[:, None]
    p = Z.shape[1]
    cost, bounds = np.repeat([0, -1], [p, n]), [(None, None)] * p + [(0, 1)] * n
    kept = optimize.linprog(cost, np.c_[-Z, np.eye(n)], np.zeros(n), bounds=bounds).x[p:] < 0.5
    return pd.DataFrame({"a": a, "b": b, "x": x, "u": u, "y": y}), np.flatnonzero(kept)


@pytest.mark.filterwarnings("ignore:The data separate")
@pytest.mark.parametrize(
    ("link", "seed", "slope"), [("cloglog", 330, 1.5), ("cloglog", 462, 1.5), ("probit", 1069, 3)]
)
def test_rows_whose_weight_vanishes_are_dropped_just_if_they_separate(link, seed, slope):
    data, kept = separable(seed, slope)
    fit = sr.fit("y ~ x + u | a + b", data, family=sr.Binomial(link))
    assert fit.resid.index.tolist() == kept.tolist()
    assert fit.estimate.converged


def test_a_first_guess_outside_the_links_range_is_drawn_back():
    data = panel().assign(cost=lambda d: np.exp(d.y))
    ours, theirs = both("cost ~ x", ["unit", "year"], data, family=sr.Gamma("inverse"))
    assert_allclose(ours.params["x"], theirs.params["x"], rtol=1e-7)


def test_newtons_steps_iterate_on_a_second_factor_of_many_levels():
    data = panel(units=130, periods=8, firms=110)
    ours, theirs = both("count ~ x", ["unit", "firm", "year"], data, family="poisson", cov="HC1")
    assert_allclose(ours.tidy(), theirs.tidy().loc[["x"]], rtol=1e-6)
    assert ours.df_resid == theirs.df_resid


def test_ivregs_spelling_is_not_taken_for_absorbed_factors():
    data = panel().assign(quarter=lambda d: 2000 + d.year / 4)
    with pytest.raises(sr.InputError, match=r"write y ~ w \+ \[x ~ year\]\."):
        sr.fit("y ~ x + w | year + w", data)
    with pytest.raises(sr.InputError, match=r"write y ~ \[x ~ z\]\."):
        sr.fit("y ~ x | z", data)
    assert_allclose(sr.fit("y ~ x | C(quarter)", data).bse, sr.fit("y ~ x | year", data).bse)
    assert "ivreg" in str(sr.fit("y ~ x + w | w", data).summary())


def test_a_penalised_column_separates_no_rows():
    data = panel()
    far = (data.hit == 1) & (data.z < -1) & (data.groupby("year").hit.transform("min") == 0)
    data = data.assign(x=data.x + 60 * far, marked=1 * far)
    fit = sr.fit("hit ~ x + marked | year", data, family="probit", prior={"marked": sr.Ridge(1)})
    assert fit.nobs == len(data)
