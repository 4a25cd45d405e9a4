"""Average effects, against derivatives worked by hand and against predictions."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from inference_cases import PANEL, many_levels
from scipy import special, stats

import statreg as sr

NUMBERS = ["estimate", "se", "statistic", "p", "lower", "upper"]


def combination(fit, gradient):
    """The estimate and standard error of a linear combination of the coefficients."""
    gradient = np.asarray(gradient, float)
    return [gradient @ fit.params, np.sqrt(gradient @ fit.cov_params() @ gradient)]


def first(table):
    return table[["estimate", "se"]].iloc[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov": sr.Cluster("firm")},
        {"family": "laplace"},
        {"prior": "ridge"},
        {"prior": "lasso"},
    ],
)
def test_a_linear_model_gives_its_coefficients(options):
    fit = sr.fit("y ~ x + a + z", PANEL, weights="w", **options)
    table = sr.effects(fit)
    assert list(table.index) == ["x", "a", "a", "z"]
    assert list(table.contrast) == ["slope", "q - p", "r - p", "slope"]
    if "prior" in options:  # every level has a coefficient
        x, p, q, r, z = fit.params.iloc[1:]
        assert_close(table.estimate, [x, q - p, r - p, z], atol=1e-12)
        fit = sr.fit("y ~ x + C(a, ref='p') + z", PANEL, weights="w", **options)
    assert_close(sr.effects(fit)[NUMBERS], fit.tidy().iloc[1:], atol=1e-12)


def test_transforms_and_interactions():
    fit = sr.fit("y ~ x + I(x^2) + log(z) + x:log(z)", PANEL, cov="HC3")
    x, z, table = PANEL.x, PANEL.z, sr.effects(fit)
    assert_close(first(table), combination(fit, [0, 1, 2 * x.mean(), 0, np.log(z).mean()]))
    assert_close(first(table[1:]), combination(fit, [0, 0, 0, (1 / z).mean(), (x / z).mean()]))


@pytest.mark.parametrize("terms", ["poly(x, 3)", "poly(x, 3, raw=True)", "bs(x, df=3)"])
def test_the_basis_does_not_matter(terms):
    plain = sr.fit("y ~ (x + I(x^2) + I(x^3)) * b", PANEL)
    table = sr.effects(sr.fit(f"y ~ {terms} * b", PANEL))
    assert_close(table[NUMBERS], sr.effects(plain)[NUMBERS], 1e-7)


def test_a_penalised_curve_has_the_slope_of_its_predictions():
    data = sr.datasets.load("sine")
    fit = sr.fit("y ~ poly(x, 2) + rbf(x)", data)
    table = sr.effects(fit, at={"x": [0.3, 0.5]})
    ahead, behind = (fit.predict({"x": np.array([0.3, 0.5]) + h}) for h in (1e-6, -1e-6))
    assert_close(table.estimate, (ahead - behind) / 2e-6, 1e-6)
    assert_close(table.p, 2 * stats.t.sf(np.abs(table.estimate / table.se), fit.df_resid))
    assert (table.se > 0).all()


def test_logistic_effects_follow_the_delta_method():
    fit = sr.fit("share ~ x + b", PANEL, family="binomial", weights="w")
    X, beta, w = fit.design_matrix().to_numpy(), fit.params.to_numpy(), PANEL.w / PANEL.w.sum()
    V, mu = fit.cov_params().to_numpy(), special.expit(X @ beta)
    rate = w * mu * (1 - mu)
    gradient = X.T @ (rate * (1 - 2 * mu)) * beta[1] + [0, rate.sum(), 0]
    table = sr.effects(fit)
    assert_close(first(table), [rate.sum() * beta[1], np.sqrt(gradient @ V @ gradient)])
    on, off = X.copy(), X.copy()
    on[:, 2], off[:, 2] = 1, 0
    high, low = special.expit(on @ beta), special.expit(off @ beta)
    gradient = on.T @ (w * high * (1 - high)) - off.T @ (w * low * (1 - low))
    assert_close(first(table[1:]), [w @ (high - low), np.sqrt(gradient @ V @ gradient)])


def test_a_column_in_the_offset_counts():
    fit = sr.fit("count ~ z + offset(log(z))", PANEL, family="poisson")
    expected = (fit.fittedvalues * (fit.params["z"] + 1 / PANEL.z)).mean()
    assert_close(sr.effects(fit).estimate, [expected])


@pytest.mark.parametrize(("scale", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
@pytest.mark.parametrize("terms", ["poly(x, 3)", "sin((x - {origin}) / {scale})"])
def test_units_do_not_matter(terms, scale, origin):
    data = PANEL.assign(x=(PANEL.x * 64).round() / 64)
    plain = sr.effects(sr.fit(f"y ~ {terms.format(scale=1, origin=0)}", data))
    formula = f"y ~ {terms.format(scale=scale, origin=origin)}"
    table = sr.effects(sr.fit(formula, data.assign(x=data.x * scale + origin)))
    assert_close(first(table) * scale, first(plain), 1e-6)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("log(v)", lambda v: 1 / v),
        ("I(1 / v)", lambda v: -1 / v**2),
        ("sqrt(v)", lambda v: 0.5 / v**0.5),
        ("log(v + 1)", lambda v: 1 / (v + 1)),
        ("scale(log(v))", lambda v: 1 / v / np.log(v).std()),
    ],
)
def test_values_near_a_singularity(term, slope):
    data = PANEL.assign(v=np.geomspace(1e-12, 100, 120), row=PANEL.index)
    fit = sr.fit(f"y ~ {term}", data)
    assert_close(sr.effects(fit, by="row").estimate, fit.params.iloc[1] * slope(data.v), 1e-7)


def test_an_infinite_slope_is_nan():
    with pytest.warns(sr.StatregWarning, match="infinite"):
        assert sr.effects(sr.fit("y ~ sqrt(count)", PANEL)).estimate.isna().all()


def test_steps_get_an_effect_of_their_own():
    fit = sr.fit("y ~ year + I(year >= 5) + C(z > 2)", PANEL)
    table = sr.effects(fit)
    assert list(table.index) == ["year", "I(year >= 5)", "C(z > 2)"]
    assert_close(table.estimate, fit.params[1:])


def test_times_have_slopes_by_the_day():
    days = np.arange(120) * 3
    data = PANEL.assign(when=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), day=days)
    plain = sr.fit("y ~ poly(day, 2) + C(when.dt.quarter)", data)
    fit = sr.fit("y ~ poly(when, 2) + C(when.dt.quarter)", data)
    assert_close(sr.effects(fit).estimate, sr.effects(plain).estimate, 1e-7)
    at = sr.effects(fit, "when", at={"when": "2020-01-31"})
    assert_close(first(at), first(sr.effects(plain, "day", at={"day": 30})), 1e-7)
    months = sr.fit("y ~ I(when.dt.month)", data)
    assert_close(sr.effects(months).estimate, months.params[1:])


@pytest.mark.parametrize(
    ("terms", "name", "values", "contrast"),
    [
        ("x * flag", "flag", [False, True], "True - False"),
        ("x * dummy", "dummy", [0, 1], "1 - 0"),
        ("x * C(w)", "w", [1, 2], "2 - 1"),
        ("C(w) + x:w", "w", [1, 2], "2 - 1"),
        ("x * C(a, ref='r')", "a", ["r", "p"], "p - r"),
        ("x * C(a, Sum)", "a", ["p", "q"], "q - p"),
        ("I(x * (a == 'q'))", "a", ["p", "q"], "q - p"),
    ],
)
def test_contrasts_are_differences_of_predictions(terms, name, values, contrast):
    data = PANEL.assign(flag=PANEL.b == "v", dummy=(PANEL.b == "v") * 1)
    data.loc[3, "x"] = np.nan
    fit = sr.fit(f"count ~ {terms}", data.set_axis(data.index // 2), family="poisson")
    low, high = (fit.predict(data.assign(**{name: value})).mean() for value in values)
    row = sr.effects(fit, name).iloc[0]
    assert row.contrast == contrast
    assert_close(row.estimate, high - low)


def test_by_and_at():
    fit = sr.fit("y ~ x * b + x:z", PANEL)
    table = sr.effects(fit, "x", by="b", at={"z": [2, 3]})
    assert table[["z", "b"]].to_numpy().tolist() == [[2, "u"], [2, "v"], [3, "u"], [3, "v"]]
    for row in table.itertuples():
        assert_close([row.estimate, row.se], combination(fit, [0, 1, 0, row.b == "v", row.z]))
    by_other = sr.effects(fit, "b", by="a")
    means = PANEL.groupby("a").x.mean()
    assert_close(by_other.estimate, fit.params["b[T.v]"] + fit.params["x:b[T.v]"] * means)
    with pytest.warns(sr.StatregWarning, match="Extrapolating"):
        sr.effects(fit, at={"z": 100})


def test_what_the_data_cannot_determine_is_nan():
    with pytest.warns(sr.StatregWarning, match="aliased"):
        table = sr.effects(sr.fit("y ~ a * c + x + twice + z", PANEL))
    assert table.estimate.isna().tolist() == [False, True, True, True, True, False]


def test_a_large_factor_is_left_out_unless_it_is_named():
    fit = sr.fit("y ~ x + C(g)", many_levels(), cov="HC1")
    assert list(sr.effects(fit).index) == ["x"]
    assert_close(sr.effects(fit, "g")[NUMBERS], fit.tidy().iloc[2:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "typo"}, "does not use"),
        ({"variables": 3}, "name"),
        ({"variables": "text"}, "is text"),
        ({"by": "typo"}, "typo"),
        ({"at": {"a": "new"}}, "'new'"),
        ({"at": {"x": "big"}}, "numbers"),
        ({"at": {"x": []}}, "one or more"),
        ({"at": {"z": 0.0}}, "infinite"),
        ({"at": [1]}, "dict"),
        ({"at": {"a": "p"}, "by": "a"}, "both"),
    ],
)
@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_bad_arguments(options, message):
    data = PANEL.assign(text=PANEL.b + "word " + PANEL.c + "term")
    fit = sr.fit("y ~ x + a + log(z) + words(text)", data, prior=sr.Ridge(1.0))
    with pytest.raises(sr.InputError, match=message):
        sr.effects(fit, **options)


def test_a_time_in_at_is_on_the_clock_of_its_column():
    times = pd.date_range("2024-01-01", periods=len(PANEL), freq="5h", tz="Asia/Tokyo")
    fit = sr.fit("y ~ x * t", PANEL.assign(t=times))
    found = sr.effects(fit, "x", at={"t": "2024-01-10 09:00"})
    new = pd.DataFrame({"x": [0, 1], "t": pd.Timestamp("2024-01-10 09:00", tz="Asia/Tokyo")})
    assert found["estimate"].item() == pytest.approx(np.diff(fit.predict(new)).item(), rel=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_what_rests_on_a_single_cluster_has_no_standard_error(family):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(240) // 6, "x": random.normal(size=240)})
    data = data.assign(y=random.poisson(np.exp(1 + data.x / 3)), first=data.id == 0)
    fit = sr.fit("y ~ x + first", data, family=family, cov=sr.Cluster("id"))
    with pytest.warns(sr.StatregWarning, match="'first'.*single cluster"):
        table = sr.effects(fit)
    assert table.estimate.notna().all() and table.se.isna().tolist() == [False, True]
    new = data.iloc[[0, -1]]
    assert fit.predict_interval(new, kind="mean").lower.isna().tolist() == [True, False]
    assert fit.predict_interval(new).lower.notna().all()


@pytest.mark.parametrize(("beyond", "warns"), [(0.5, False), (1.5, True)])
def test_effects_warn_of_extrapolation_where_predict_does(beyond, warns, recwarn):
    fit, x = sr.fit("y ~ x + z", PANEL), PANEL.x.max() + beyond * np.ptp(PANEL.x)
    fit.predict(PANEL.assign(x=x))
    sr.effects(fit, at={"x": [x, x + 1e-3]})
    assert sum("Extrapolating" in str(warning.message) for warning in recwarn) == 2 * warns


@pytest.mark.parametrize("groups", ["", " + (1 | firm)", " | firm"])
def test_effects_on_the_original_scale_are_those_of_predictions(groups):
    data = PANEL.assign(y=np.exp(PANEL.y / 4))
    fit = sr.fit("log10(y) ~ x * a" + groups, data)

    def mean(**values):
        return fit.predict(data.assign(**values), scale="original").mean()

    slope = (mean(x=data.x + 1e-5) - mean(x=data.x - 1e-5)) / 2e-5
    expected = [slope, mean(a="q") - mean(a="p"), mean(a="r") - mean(a="p")]
    assert_close(sr.effects(fit, scale="original").estimate, expected, 1e-6)
    assert sr.effects(fit).attrs["notes"] == ("Effects are changes in log10(y).",)


def test_an_effect_on_the_original_scale_has_the_right_error():
    rng, found = np.random.default_rng(0), []
    for _ in range(80):
        x = rng.normal(size=300)
        fit = sr.fit("log(y) ~ x", {"x": x, "y": np.exp(x / 2 + rng.normal(size=300))})
        effect = sr.effects(fit, scale="original").iloc[0]
        found.append((effect.estimate - np.exp(x / 2 + 1 / 2).mean() / 2) / effect.se)
    assert 0.8 < np.std(found) < 1.2


def test_effects_on_the_link_scale():
    fit = sr.fit("b ~ x + z", PANEL.assign(b=PANEL.y > PANEL.y.median()), family="binomial")
    assert_close(sr.effects(fit, scale="link")[NUMBERS], fit.tidy()[1:])
    with pytest.raises(sr.InputError, match="scale must be"):
        sr.effects(fit, scale="log")


def test_the_slope_along_an_expression_goes_through_every_term():
    data = PANEL.assign(v=10**PANEL.x)
    for terms in ("a * {0}", "poly({0}, 3)", "{0} + I({0}^2) + z"):
        fit, plain = (sr.fit("y ~ " + terms.format(x), data) for x in ("log10(v)", "x"))
        found = sr.effects(fit, "log10(v)", by="a")
        assert set(found.index) == {"log10(v)"}
        assert_close(found[NUMBERS[:2]], sr.effects(plain, "x", by="a")[NUMBERS[:2]], 1e-6)
    with pytest.raises(sr.InputError, match="cannot change while"):
        sr.effects(sr.fit("y ~ I(x / v) + v", data), "I(x / v)")
