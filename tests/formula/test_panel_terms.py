"""`i()` and `lag()`, against columns that are made by hand."""

import numpy as np
import pandas as pd
import pytest

import statreg as sr
from statreg.design.indicators import by_level


@pytest.fixture
def d():
    """Twelve firms over six years, shuffled, with gaps."""
    rng = np.random.default_rng(1)
    firm, period = np.divmod(np.arange(72), 6)
    d = pd.DataFrame({"firm": firm, "period": period - 3, "treated": firm % 2})
    d = d.assign(x=rng.normal(size=72), y=rng.normal(size=72), arm=np.array([*"abc"])[firm % 3])
    return d.sample(64, random_state=0)


def saved(fit, tmp_path):
    fit.save(tmp_path / "fit")
    return sr.load(tmp_path / "fit")


@pytest.mark.parametrize(
    ("term", "kept"),
    [
        ("i(period, treated, ref=-1)", [-3, -2, 0, 1, 2]),
        ("i(period, treated, -1)", [-3, -2, 0, 1, 2]),
        ("i(period, treated > 0, ref='-1')", [-3, -2, 0, 1, 2]),
        ("i(period, ref=-1):treated", [-3, -2, 0, 1, 2]),
        ("i(period, treated, ref=c(-1, -3))", [-2, 0, 1, 2]),
        ("i(period, treated, ref=[-1, 2])", [-3, -2, 0, 1]),
        ("i(period, treated)", [-3, -2, -1, 0, 1, 2]),
    ],
)
def test_a_slope_for_each_level_but_the_reference(d, term, kept, tmp_path):
    fit = sr.fit(f"y ~ C(period) + {term}", d)
    X = fit.design_matrix().iloc[:, 6:]
    assert [name.split(":")[0] for name in X] == [f"i(period)[{level}]" for level in kept]
    assert np.array_equal(X.T, [(d.period == level) * d.treated for level in kept])
    loaded = saved(fit, tmp_path)
    np.testing.assert_allclose(loaded.predict(d), fit.fittedvalues)
    (series,) = by_level(loaded.design)
    places = dict(zip(kept, range(6, 12), strict=False))
    assert (series.factor, series.levels) == ("period", [*range(-3, 3)])
    assert series.columns == [places.get(level) for level in series.levels]


def test_i_alone_and_by_a_factor(d):
    for ours, plain in [("i(period)", "C(period)"), ("i(period, ref=0)", "C(period, ref=0)")]:
        np.testing.assert_allclose(
            sr.fit(f"y ~ {ours}", d).params, sr.fit(f"y ~ {plain}", d).params
        )
    fit = sr.fit("y ~ arm + i(period, arm, ref=0)", d)
    for series in by_level(fit.design):
        assert fit.params.index[series.columns[-1]] == f"i(period)[2]:{series.times}"
    assert "Reference levels: arm = a, period = 0." in fit.notes


def test_the_users_own_i_comes_first(d, tmp_path):
    def i(a, b):
        return a * b

    fit = sr.fit("y ~ i(period, x)", d)
    np.testing.assert_allclose(fit.params, sr.fit("y ~ period:x", d).params)
    fit.save(tmp_path / "fit")
    np.testing.assert_allclose(sr.load(tmp_path / "fit", [i]).predict(d), fit.fittedvalues)


def lagged(d, k=1):
    earlier = d[["firm", "period", "x"]].assign(period=d.period + k)
    return d[["firm", "period"]].merge(earlier, how="left").x.set_axis(d.index).dropna()


def dates(frequency, zone=None):
    return lambda t: pd.date_range("2020-03-26", periods=6, freq=frequency, tz=zone)[t]


CLOCKS = {
    "years": lambda t: t + 2000,
    "every fifth year": lambda t: 5 * t + 2000,
    "twelfths": lambda t: (2000 + t / 12).round(3),
    "days into summer time": dates("D", "Europe/London"),
    "hours": dates("h"),
    "weeks": dates("W"),
    "months' ends": dates("ME"),
    "quarters": dates("QS"),
    "new years": dates("YS"),
    "periods": lambda t: pd.period_range("2020Q3", periods=6, freq="Q")[t],
    "categories": lambda t: pd.Categorical.from_codes(t, [*"zyxabc"]),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_lag_stays_in_its_unit_and_is_missing_across_a_gap(d, clock, tmp_path):
    d["t"] = CLOCKS[clock]((d.period + 3).to_numpy())
    fit = sr.fit("y ~ lag(x, by=firm, time=t)", d, cov=sr.Cluster("firm"))
    pd.testing.assert_series_equal(fit.design_matrix().iloc[:, 1], lagged(d), check_names=False)
    assert fit.notes[0].startswith(f"{64 - len(lagged(d))} rows dropped for missing values: lag(")
    predicted = saved(fit, tmp_path).predict(d.iloc[::-1]).dropna()
    np.testing.assert_allclose(predicted.iloc[::-1], fit.fittedvalues)


def test_leads_row_order_and_factors(d):
    for k in (2, -1):
        X = sr.fit("y ~ I(x - lag(x, k, firm, period))", d).design_matrix()
        np.testing.assert_allclose(X.iloc[:, 1], (d.x - lagged(d, k)).dropna().loc[X.index])
    X = sr.fit("y ~ lag(x, by=firm)", d).design_matrix()
    assert np.array_equal(X.iloc[:, 1], d.groupby("firm").x.shift().dropna())
    X = sr.fit("y ~ lag(arm) + C(lag(treated)) + lag(x, 1)", d).design_matrix()
    assert np.array_equal(X["lag(arm)[T.b]"], d.arm.iloc[:-1] == "b")
    assert np.array_equal(X["C(lag(treated))[T.1]"], d.treated.iloc[:-1])


@pytest.mark.parametrize("term", ["lag(x)", "I(x - lag(x, 2))", "x.shift(1)", "I(x.diff())"])
def test_a_bare_lag_is_refused_where_there_are_groups(d, term):
    for attempt in (
        lambda: sr.fit(f"y ~ {term}", d, cov=sr.Cluster("firm")),
        lambda: sr.fit(f"y ~ {term} | firm", d),
        lambda: sr.fit(f"y ~ {term} + (1 | firm)", d),
        lambda: sr.fit(f"y ~ {term}", d).with_cov(sr.Cluster("firm")),
    ):
        with pytest.raises(sr.InputError, match="another firm.*by=firm"):
            attempt()


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("i(period, treated, ref=7)", "reference level 7 is not among"),
        ("i(period, -1)", "named by ref="),
        ("i(period, treated, keep=1)", r"Write i\(factor"),
        ("i(treated, x, ref=[0, 1])", "no column is left"),
        ("I(2 * i(period, treated))", "term of its own"),
        ("lag(x, time=period)", "same time. Name the units"),
        ("lag(x, by=arm, time=period)", "same unit and time"),
        ("lag(x, by='firm')", "without quotes"),
        ("lag(x, by=firm, time=arm)", "no order in time"),
        ("lag(x, by=firm, time=x)", "whole number of periods apart"),
        ("lag(x, 0.5)", "whole number"),
    ],
)
def test_refusals(d, term, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit(f"y ~ {term}", d)
