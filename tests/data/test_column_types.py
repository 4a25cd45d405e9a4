"""New rows are read by the kinds, categories and zones that the columns had in the fit."""

import json
import zipfile
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares, may_warn

import statreg as sr

LEVELS = ["lo", "mid", "hi"]
RANKS = np.array([0, 1, 2] * 2)
DAYS = np.array([0, 3, 4, 9, 11, 20])


@pytest.fixture
def d():
    data = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "k": [1, 2, 1, 2, 2, 1]})
    data["y"] = [2.1, 1.9, 5.2, 4.8, 9.1, 8.0]
    data["o"] = pd.Categorical(LEVELS * 2, LEVELS, ordered=True)
    data["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D")
    data["span"] = pd.to_timedelta(DAYS, "D")
    data["flag"], data["g"] = data.k == 1, list("abcabc")
    return data


def on_dask(columns):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(pd.DataFrame(columns), npartitions=2)


FRAMES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "categorical": lambda columns: pd.DataFrame(columns).astype("category"),
    "polars": lambda columns: pytest.importorskip("polars").DataFrame(columns),
    "arrow": lambda columns: pytest.importorskip("pyarrow").table(columns),
    "arrow in pandas": lambda columns: FRAMES["arrow"](columns).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "dask": on_dask,
}
every_frame = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)


@pytest.fixture(params=["fresh", "loaded"])
def fitted(request, tmp_path):
    def fit(formula, data):
        result = sr.fit(formula, data)
        if request.param == "fresh":
            return result
        result.save(tmp_path / "fit.statreg")
        return sr.load(tmp_path / "fit.statreg")

    return fit


def line(y, x, at):
    return np.polyval(np.polyfit(np.asarray(x, float), y, 1), np.asarray(at, float))


@every_frame
@pytest.mark.parametrize(
    ("term", "of_rank"), [("o.cat.codes", np.asarray), ("I(o >= 'mid')", lambda r: r >= 1)]
)
def test_new_rows_take_the_fitted_categories_and_order(d, fitted, frame, term, of_rank):
    predicted = fitted(f"y ~ {term}", d).predict(frame({"o": ["hi", None, "lo"]}))
    high, low = line(d.y, of_rank(RANKS), of_rank(np.array([2, 0])))
    assert_close(predicted, [high, np.nan, low])


def test_another_declared_order_in_new_rows_changes_nothing(d, fitted):
    fit = fitted("y ~ o.cat.codes + I(o > 'lo'):x", d)
    new = d.assign(o=d.o.cat.reorder_categories(LEVELS[::-1]))
    pd.testing.assert_frame_equal(fit.predict_interval(new), fit.predict_interval(d))


def test_an_unordered_categorical_keeps_its_codes(d, fitted):
    d["o"] = d.o.cat.as_unordered()
    new = {"o": pd.Categorical(["hi"], sorted(LEVELS))}
    assert_close(fitted("y ~ o.cat.codes", d).predict(new), line(d.y, RANKS, [2]))


def test_fitted_text_is_compared_as_text_whatever_new_rows_declare(d, fitted):
    new = {"g": pd.Categorical(["c", "a"], list("cba"), ordered=True)}
    assert_close(fitted("y ~ I(g >= 'b')", d).predict(new), line(d.y, d.g >= "b", [1, 0]))


@pytest.mark.parametrize("term", ["o.cat.codes", "I(o >= 'mid')", "I(o < 'mid')"])
def test_a_new_category_is_refused_where_its_place_matters(d, fitted, term):
    with pytest.raises(sr.InputError, match="'o' holds 'top'.*order"):
        fitted(f"y ~ {term}", d).predict({"o": ["lo", "top"]})


@pytest.mark.parametrize("term", ["I(o == 'mid')", "o.str.startswith('m')", "o.isin(['mid'])"])
def test_a_new_category_is_read_where_its_place_does_not_matter(d, fitted, term):
    predicted = fitted(f"y ~ {term}", d).predict({"o": ["mid", "top"]})
    assert_close(predicted, line(d.y, RANKS == 1, [1, 0]))


@pytest.mark.parametrize(
    ("term", "of_rank"), [("o.cat.codes", np.asarray), ("I(o >= 'mid')", lambda r: r >= 1)]
)
def test_effects_of_an_expression_follow_the_fitted_order(d, term, of_rank):
    table = sr.effects(sr.fit(f"y ~ {term}", d))
    means = line(d.y, of_rank(RANKS), of_rank(np.arange(3)))
    assert table.contrast.tolist() == ["mid - lo", "hi - lo"]
    assert_close(table.estimate, means[1:] - means[0])


def test_a_slope_at_a_category_uses_its_fitted_code(d):
    table = sr.effects(sr.fit("y ~ I(x * o.cat.codes)", d), "x", at={"o": LEVELS})
    assert_close(table.estimate, least_squares(d.y, d.x * RANKS)[1] * np.arange(3), atol=1e-12)


@every_frame
@pytest.mark.parametrize(
    ("term", "column", "value", "kinds"),
    [
        ("I(k == 1)", "k", "1", "text.*numbers"),
        ("k", "k", "1", "text.*numbers"),
        ("C(k)", "k", "1", "text.*numbers"),
        ("x", "x", date(2024, 1, 1), "dates.*numbers"),
        ("offset(x)", "x", timedelta(3), "durations.*numbers"),
        ("t", "t", 19_730, "numbers.*dates"),
        ("poly(t, 2)", "t", timedelta(3), "durations.*dates"),
        ("span", "span", datetime(2024, 1, 1), "dates.*durations"),
        ("I(flag == 1)", "flag", "True", "text.*booleans"),
        ("I(g != 'a')", "g", 1, "numbers.*text"),
        ("g", "g", 1, "(?s)numbers.*text"),
    ],
)
def test_another_kind_of_column_is_refused_with_both_kinds(d, frame, term, column, value, kinds):
    with pytest.raises(sr.InputError, match=kinds) as error:
        np.asarray(sr.fit(f"y ~ {term}", d).predict(frame({column: [value, value]})))
    assert repr(column) in str(error.value)


def test_text_among_numbers_is_refused(d, fitted):
    with pytest.raises(sr.InputError, match="mixed.*numbers"):
        fitted("y ~ I(k == 1)", d).predict({"k": [1, "1"]})


def test_numbers_and_booleans_stand_for_each_other(d, fitted):
    expected = line(d.y, d.flag, [1, 0.5, 0])
    assert_close(fitted("y ~ flag", d).predict({"flag": [1, 0.5, 0]}), expected)
    fit = fitted("y ~ flag.astype('str')", d)
    assert_close(fit.predict({"flag": [1, 0]}), expected[::2])
    fit = fitted("y ~ C(flag.astype('str'))", d.astype({"flag": int}))
    assert_close(fit.predict({"flag": [True, False]}), expected[::2])


@every_frame
@pytest.mark.parametrize("term", ["x", "t.dt.day", "span", "g.str.upper()", "o.cat.codes", "flag"])
def test_a_column_with_no_values_has_no_kind(d, frame, term):
    new = frame({term.partition(".")[0]: [None, None]})
    assert_close(sr.fit(f"y ~ {term}", d).predict(new), [np.nan, np.nan])


@every_frame
@pytest.mark.parametrize("as_dates", [True, False])
def test_a_date_is_the_same_level_as_its_midnight(d, fitted, frame, as_dates):
    d["day"] = d.t[RANKS].dt.date.to_numpy() if as_dates else d.t[RANKS].to_numpy()
    fit, means = fitted("y ~ C(day)", d), d.y.groupby(RANKS).mean()
    for kind in (date, datetime):
        assert_close(
            fit.predict(frame({"day": [kind(2024, 1, 5), kind(2024, 1, 1)]})), means[[2, 0]]
        )


def test_new_times_are_read_in_the_fitted_zone(d, fitted):
    d["t"] = pd.Timestamp("2024-07-01", tz="Europe/Paris") + pd.to_timedelta(DAYS, "h")
    fit, expected = fitted("y ~ t.dt.hour", d), line(d.y, DAYS, DAYS)
    assert_close(fit.predict({"t": d.t.dt.tz_convert("Asia/Tokyo")}), expected)
    assert_close(fit.predict({"t": d.t.dt.tz_localize(None)}), expected)
    with pytest.raises(sr.InputError, match="change of the clocks"):
        fit.predict({"t": [datetime(2024, 10, 27, 2, 30)]})


@pytest.mark.parametrize("zone", [None, "Europe/Paris", "dateutil/UTC"])
def test_times_that_are_held_as_objects_may_have_gaps(d, fitted, zone):
    times = d.t.dt.tz_localize(zone).astype(object).where(DAYS != 4)
    spans = d.span.astype(object).where(DAYS != 4)
    expected = np.where(DAYS == 4, np.nan, line(d.y[DAYS != 4], DAYS[DAYS != 4], DAYS))
    for term in ("t.dt.day", "span.dt.days"):
        data = d.assign(t=times, span=spans)
        assert_close(fitted(f"y ~ {term}", data).predict(data), expected)


def test_a_zone_is_refused_where_the_fit_had_none(d, fitted):
    with pytest.raises(sr.InputError, match="Asia/Tokyo.*no zone"):
        fitted("y ~ t", d).predict({"t": d.t.dt.tz_localize("Asia/Tokyo")})


def test_a_date_is_read_as_the_period_that_holds_it(d, fitted):
    d["month"] = pd.PeriodIndex(["2024-01", "2024-02", "2024-03"] * 2, freq="M")
    predicted = fitted("y ~ C(month)", d).predict({"month": [date(2024, 2, 17)]})
    assert_close(predicted, [d.y[RANKS == 1].mean()])
    predicted = fitted("y ~ month.dt.month", d).predict(d.astype({"month": object}))
    assert_close(predicted, line(d.y, RANKS, RANKS))


@pytest.mark.parametrize("frame", ["pandas", "polars", "arrow", "arrow in pandas"])
def test_arithmetic_on_times_has_the_dt_accessor(d, fitted, frame):
    data = FRAMES[frame]({"y": d.y.tolist(), "t": d.t.dt.date.tolist()})
    fit = fitted("y ~ I((t - t.min()).dt.days)", data)
    assert_close(fit.params, least_squares(d.y, DAYS))
    assert_close(fit.predict({"t": [datetime(2024, 1, 8, 23), None]}), line(d.y, DAYS, [7, np.nan]))


def test_a_difference_of_times_is_days_to_other_methods(d):
    fit = sr.fit("y ~ I((t - t.min()).clip(0, 10))", d)
    assert_close(fit.params, least_squares(d.y, DAYS.clip(0, 10)))


@may_warn
@pytest.mark.parametrize("frame", ["pandas", "polars", "arrow", "arrow in pandas"])
@pytest.mark.parametrize("kind", [date, datetime])
def test_times_reach_the_year_9999(d, frame, kind):
    years = [1500, 2000, 2020, 2300, 5000, 9999]
    times = [kind(year, 12, 31) for year in years]
    data = FRAMES[frame]({"y": d.y.tolist(), "t": times})
    days = [(time - kind(1970, 1, 1)).days for time in times]
    assert_close(sr.fit("y ~ t", data).params, least_squares(d.y, days))
    assert_close(sr.fit("y ~ t.dt.year", data).params, least_squares(d.y, years))
    slope = sr.effects(sr.fit("y ~ I(t / 365)", data)).estimate
    assert_close(slope, least_squares(d.y, days)[1:], rtol=1e-6)


@pytest.mark.parametrize("term", ["o.cat.codes", "I(o >= 'mid')"])
def test_held_out_rows_keep_the_fitted_order(d, term):
    x = RANKS if "codes" in term else RANKS >= 1
    result = sr.cross_validate(sr.fit(f"y ~ scale({term})", d), folds=[0, 0, 0, 1, 1, 1])
    expected = [*line(d.y[3:], x[3:], x[:3]), *line(d.y[:3], x[:3], x[3:])]
    assert_close(result.predictions, expected)


@pytest.mark.parametrize(
    "record",
    [
        {"kind": "colour"},
        {"kind": "categorical", "categories": {"tuple": ["lo", "lo"]}},
        {"kind": "categorical", "categories": 3},
        {"kind": "categorical", "categories": {"tuple": ["lo"]}, "ordered": "yes"},
        {"kind": "time", "zone": "Mars"},
        {"kind": "time", "frequency": "fortnight"},
        {"kind": "number", "unit": "m"},
        "number",
    ],
)
def test_a_damaged_column_type_is_refused_by_load(d, tmp_path, record):
    sr.fit("y ~ o.cat.codes", d).save(tmp_path / "good")
    with zipfile.ZipFile(tmp_path / "good") as good, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        document = json.loads(good.read("statreg.json"))
        document["design"]["types"]["o"] = record
        for name in good.namelist():
            bad.writestr(name, json.dumps(document) if name == "statreg.json" else good.read(name))
    with pytest.raises(sr.InputError):
        sr.load(tmp_path / "bad")
