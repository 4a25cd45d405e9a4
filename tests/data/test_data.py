"""Untidy frames give the right fit, or an error that names the trouble."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares, may_warn

import statreg as sr

LINE = [0.1071428571, 1.9761904762]
LINE_AND_GROUP = [0.25, 2.0, -0.5]
WEIGHTED_LINE = [0.23357798165, 1.94587155963]


def polars(frame, **columns):
    """The frame in polars, with NaN left as NaN and not turned into null."""
    pl = pytest.importorskip("polars")
    times = frame.select_dtypes("datetime").items()
    exact = {name: column.to_numpy("datetime64[ns]") for name, column in times}
    return pl.DataFrame(frame.to_dict("list") | exact | columns)


def arrow(frame, **columns):
    pa = pytest.importorskip("pyarrow")
    return pa.table(frame.to_dict("list") | columns)


def arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


STORAGE = {
    "nullable": lambda T: T.convert_dtypes(),
    "object": lambda T: T.astype(object),
    "category": lambda T: T.astype({"g": "category"}),
    "arrow strings": lambda T: arrow_backed(arrow(T)),
    "arrow dictionary": lambda T: arrow_backed(arrow(T, g=arrow(T)["g"].dictionary_encode())),
    "arrow table": arrow,
    "polars": polars,
}


@pytest.mark.parametrize("storage", STORAGE)
def test_storage_does_not_change_the_fit(T, storage):
    fit = sr.fit("y ~ x + g", STORAGE[storage](T))
    assert list(fit.params.index) == ["Intercept", "x", "g[T.b]"]
    assert_close(fit.params, LINE_AND_GROUP)


def test_an_object_column_of_floats_is_numeric(T):
    assert_close(sr.fit("y ~ x", T.assign(x=T.x.astype(float).astype(object))).params, LINE)


@pytest.mark.parametrize("library", [pd.DataFrame, polars], ids=["pandas", "polars"])
class TestOneRuleForPandasAndPolars:
    def test_decimals_are_numbers(self, T, library):
        T["x"] = [Decimal(f"{x}.0") for x in T.x]
        assert_close(sr.fit("y ~ x", library(T)).params, LINE)

    def test_booleans_are_numbers(self, T, library):
        T["flag"] = T.g == "b"
        assert_close(sr.fit("y ~ x + flag", library(T)).params, LINE_AND_GROUP)
        expected = least_squares(T.y, T.flag, intercept=False)
        assert_close(sr.fit("y ~ flag - 1", library(T)).params, expected)

    @pytest.mark.parametrize("unit", ["s", "ns"])
    def test_datetimes_count_days(self, T, library, unit):
        T["t"] = pd.date_range("2024-01-01", periods=8, freq="D", unit=unit)
        fit = sr.fit("y ~ t", library(T))
        assert_close(fit.params["t"], LINE[1])
        assert_close(fit.fittedvalues, LINE[0] + LINE[1] * T.x)


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([f"{k},5" for k in range(8)], ",5"),
        ([f"1{k}%" for k in range(8)], "%"),
        (["1", "2", "3", "n/a", "5", "6", "7", "8"], "n/a"),
        ([1.0, 2.0, 3.0, "n/a", 5.0, 6.0, 7.0, 8.0], "n/a"),
        ([f" {k}.1" for k in range(8)], r"\.1"),
    ],
)
def test_text_that_is_mostly_numbers_is_refused(T, values, shown):
    with pytest.raises(sr.InputError, match=shown) as error:
        sr.fit("y ~ dose", T.assign(dose=values))
    assert "dose" in str(error.value)


@pytest.mark.parametrize(
    "levels",
    [["<40", ">=40"], ["<1", "1-2", ">2"], ["0", "1", "2", "3+"], ["≤ 5%", "> 5%"], ["0", ">0"]],
)
def test_bands_with_open_ends_are_a_factor(T, levels):
    T["band"] = np.resize(levels, len(T))
    assert_close(sr.fit("y ~ band", T).fittedvalues, T.y.groupby(T.band).transform("mean"))


@pytest.mark.parametrize("levels", [["1935-", "1940-", "1945-"], ["<25", "25-", "35-", "45+"]])
def test_bands_named_by_their_starts_are_a_factor(T, levels):
    T["band"] = np.resize(levels, len(T))
    assert_close(sr.fit("y ~ band", T).fittedvalues, T.y.groupby(T.band).transform("mean"))


def test_trailing_minus_signs_among_numbers_are_refused(T):
    with pytest.raises(sr.InputError, match="mostly numbers; it holds '12-'"):
        sr.fit("y ~ owed", T.assign(owed=np.resize(["12-", "30-", "7", "45"], len(T))))


@pytest.mark.parametrize(
    "values", [["<0.05", "0.3", "0.71", "1.2"], ["<5", "7", "12", "30"], ["<0.05", "0.3"]]
)
def test_a_limit_of_detection_among_numbers_is_refused(T, values):
    with pytest.raises(sr.InputError, match="mostly numbers; it holds '<"):
        sr.fit("y ~ dose", T.assign(dose=np.resize(values, len(T))))


def test_sparse_columns_are_read_as_dense_ones(T):
    sparse = T.astype({"x": "Sparse[float]", "y": "Sparse[float]", "w": "Sparse[int]"})
    sparse["g"] = (T.g == "b").astype("Sparse[bool]")
    fit = sr.fit("y ~ x + g", sparse)
    assert_close(fit.params, LINE_AND_GROUP)
    assert_close(fit.predict(sparse), 0.25 + 2 * T.x - 0.5 * (T.g == "b"))
    assert_close(sr.fit("y ~ x.abs()", sparse, weights=sparse.w).params, WEIGHTED_LINE)


def test_levels_of_the_index_are_read_as_columns(T):
    panel = T.set_index(["g", "x", "w"])
    fit = sr.fit("y ~ x + g", panel)
    assert_close(fit.params, LINE_AND_GROUP)
    assert_close(fit.predict(T), fit.predict(panel))
    assert_close(sr.effects(fit).estimate, LINE_AND_GROUP[1:])
    assert_close(sr.fit("y ~ x", panel, weights="w").params, WEIGHTED_LINE)
    flat, stacked = (sr.fit("y ~ scale(x)", data) for data in (T, panel))
    assert_close(*(fit.with_cov(sr.Cluster("w")).bse for fit in (flat, stacked)))
    assert_close(*(sr.cross_validate(fit, folds=4).predictions for fit in (flat, stacked)))


def test_a_dot_leaves_out_the_index_levels_that_are_not_named(T):
    panel = T.set_index(["g", "w"])
    assert_close(sr.fit("y ~ .", panel).params, LINE)
    assert_close(sr.fit("y ~ . + g", panel).params, LINE_AND_GROUP)


def test_a_column_goes_before_an_index_level_of_its_name(T):
    assert_close(sr.fit("y ~ x", T.set_axis(pd.Index(T.w, name="x"))).params, LINE)


def test_statas_missing_values_are_named(T, tmp_path):
    T.assign(x=T.x.mask(T.x == 3)).to_stata(tmp_path / "data.dta")
    data = pd.read_stata(tmp_path / "data.dta", convert_missing=True)
    with pytest.raises(sr.InputError, match="'x' holds Stata's missing.*convert_missing"):
        sr.fit("y ~ x", data)


def test_an_expression_given_for_a_column_is_called_one(T):
    with pytest.raises(sr.InputError, match=r"'1/conc\^2'.*is an expression"):
        sr.fit("y ~ conc", T.rename(columns={"x": "conc"}), weights="1/conc^2")


@pytest.mark.parametrize("dtype", [int, float, object, "category", "Int64"])
def test_a_cluster_column_that_is_edited_after_the_fit_is_never_read(T, dtype):
    T["firm"] = pd.Series([1, 1, 2, 2, 3, 3, 4, 4], dtype=dtype)
    expected = sr.fit("y ~ x", T.copy(), cov=sr.Cluster("firm")).bse
    used, unused = sr.fit("y ~ x", T, cov=sr.Cluster("firm")), sr.fit("y ~ x", T)
    T.loc[0, "firm"] = 4
    assert_close(used.with_cov(sr.Cluster("firm")).bse, expected)
    try:
        assert_close(unused.with_cov(sr.Cluster("firm")).bse, expected)
    except sr.InputError as error:
        assert "'firm' has been changed" in str(error) and pd.__version__ < "3"


def test_C_makes_categories_of_numeric_text(T):
    T["dose"] = T.g.map({"a": "1,5", "b": "2,5"})
    assert_close(sr.fit("y ~ x + C(dose)", T).params, LINE_AND_GROUP)


@pytest.mark.parametrize("spelling", ["Male", "male "])
def test_levels_that_differ_in_case_or_spaces_warn(T, spelling):
    T["sex"] = ["male", "female", spelling, "female"] * 2
    with pytest.warns(sr.StatregWarning, match=spelling):
        fit = sr.fit("y ~ sex", T)
    assert any(spelling in note for note in fit.notes)


@may_warn
@pytest.mark.parametrize("blank", ["", "  "])
def test_a_blank_string_is_missing(T, blank):
    T.loc[2, "g"] = blank
    kept = T.drop(2)
    assert_close(sr.fit("y ~ x + g", T).params, least_squares(kept.y, kept.x, kept.g == "b"))


@pytest.mark.parametrize(
    ("header", "cause"),
    [("Dose", "case|capital"), (" dose", "space"), ("dose ", "space"), ("\ufeffdose", "BOM|byte")],
)
def test_a_nearly_right_header_is_diagnosed(T, header, cause):
    with pytest.raises(sr.InputError, match=cause):
        sr.fit("y ~ dose", T.rename(columns={"x": header}))


def test_a_file_read_with_the_wrong_separator_is_diagnosed():
    with pytest.raises(sr.InputError, match=r"sep|delimit"):
        sr.fit("a ~ b", pd.DataFrame({"a;b;c": ["1;2;3", "4;5;7", "2;1;0"]}))


def test_rows_are_handled_by_position(T):
    kept = T.drop(2)
    T["x"] = T.x.mask(T.x == 3)
    T.index = [0, 0, 1, 1, 2, 2, 3, 3]
    fit = sr.fit("y ~ x", T)
    assert list(fit.resid.index) == [0, 0, 1, 2, 2, 3, 3]
    assert_close(fit.params, least_squares(kept.y, kept.x))


@pytest.mark.parametrize(
    "convert",
    [polars, arrow, lambda T: arrow_backed(arrow(T))],
    ids=["polars", "arrow table", "arrow-backed"],
)
def test_nan_is_missing_where_it_is_not_null(T, convert):
    kept = T.drop(2)
    fit = sr.fit("y ~ x", convert(T.assign(x=T.x.mask(T.x == 3))))
    assert fit.nobs == 7
    assert_close(fit.params, least_squares(kept.y, kept.x))


def test_nan_stays_missing_under_a_comparison(T):
    kept = T.drop(2)
    fit = sr.fit("y ~ I(x > 1)", T.assign(x=T.x.mask(T.x == 3)))
    assert fit.nobs == 7
    assert_close(fit.params, least_squares(kept.y, kept.x > 1))


def test_missing_values_can_be_refused(T):
    with pytest.raises(sr.InputError, match="dose"):
        sr.fit("y ~ dose", T.assign(dose=T.x.mask(T.x == 3)), missing="raise")


@pytest.mark.parametrize(
    ("formula", "value", "term"),
    [
        ("y ~ dose", np.inf, "dose"),
        ("y ~ dose", -np.inf, "dose"),
        ("dose ~ y", np.inf, "dose"),
        ("y ~ log(dose)", 0.0, "log(dose)"),
        ("y ~ log(dose)", -1.0, "log(dose)"),
        ("log(dose) ~ y", -1.0, "log(dose)"),
    ],
)
def test_values_that_are_not_finite_are_refused_with_term_and_row(T, formula, value, term):
    T["dose"] = T.x.astype(float).mask(T.x == 7, value)
    with pytest.raises(sr.InputError, match=r"\b6\b") as error:
        sr.fit(formula, T)
    assert term in str(error.value)


def test_an_unused_level_is_dropped(T):
    T["g"] = pd.Categorical(T.g, categories=["unused", "a", "b"])
    assert_close(sr.fit("y ~ x + g", T).params, LINE_AND_GROUP)


def test_a_level_seen_only_in_dropped_rows_is_dropped(T):
    data = pd.concat([T, pd.DataFrame({"x": [9], "y": [np.nan], "g": ["A0"], "w": [1]})])
    assert_close(sr.fit("y ~ x + g", data).params, LINE_AND_GROUP)


def test_a_factor_of_one_level_is_refused(T):
    with pytest.raises(sr.InputError, match="region"):
        sr.fit("y ~ x + region", T.assign(region="east"))


def test_a_level_may_start_with_underscores(T):
    T["g"] = T.g.map({"a": "A", "b": "__b"})
    fit = sr.fit("y ~ x + g", T)
    assert fit.params.index[-1] == "g[T.__b]"
    assert_close(fit.params, LINE_AND_GROUP)


def test_an_id_column_is_refused_by_name():
    n = 100_000
    data = pd.DataFrame({"y": np.sin(np.arange(n)), "customer": [f"id{i}" for i in range(n)]})
    with pytest.raises(sr.InputError, match="customer"):
        sr.fit("y ~ customer", data)


def test_a_factor_of_ten_thousand_levels_fits():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(30_000) // 3, "x": rng.normal(size=30_000)})
    data["y"] = np.sin(data.g) + 2 * data.x + rng.normal(size=30_000)
    within = data[["x", "y"]] - data.groupby("g").transform("mean")
    fit = sr.fit("y ~ x + C(g)", data)
    assert fit.df_resid == 19_999
    assert_close(fit.params["x"], within.x @ within.y / (within.x @ within.x))


def test_a_weights_series_is_aligned_by_index(T):
    assert_close(sr.fit("y ~ x", T, weights=T.w.iloc[::-1]).params, WEIGHTED_LINE)


@pytest.mark.parametrize("form", [lambda w: "w", lambda w: w.iloc[::-1], np.asarray])
def test_weights_follow_the_row_mask(T, form):
    kept = T.drop(2)
    expected = np.polyfit(kept.x, kept.y, 1, w=np.sqrt(kept.w))[::-1]
    fit = sr.fit("y ~ x", T.assign(x=T.x.mask(T.x == 3)), weights=form(T.w))
    assert_close(fit.params, expected)


@pytest.mark.parametrize("weights", [[1, 2, 3], [-1] + [1] * 7, [np.inf] + [1] * 7, [0] * 8])
def test_bad_weights_are_refused(T, weights):
    with pytest.raises(sr.InputError, match="weight"):
        sr.fit("y ~ x", T, weights=np.array(weights))


def test_editing_the_frame_does_not_change_the_fit(T):
    T["x"] = T.x.astype(float)
    original = T.copy()
    fit = sr.fit("y ~ x + g", T)
    T.loc[:, ["x", "y"]] = 0.0
    T.loc[0, "g"] = "b"
    fitted = 0.25 + 2 * original.x - 0.5 * (original.g == "b")
    assert_close(fit.params, LINE_AND_GROUP)
    assert_close(fit.design_matrix()["x"], original.x)
    assert_close(fit.resid, original.y - fitted, atol=1e-12)
    assert_close(fit.predict(original), fitted)


def test_fitting_does_not_change_the_frame(T):
    T["x"] = T.x.mask(T.x == 3)
    original = T.copy()
    sr.fit("log(y) ~ scale(x) + g", T, weights="w").predict(T)
    pd.testing.assert_frame_equal(T, original)


@pytest.mark.parametrize(("level", "shown"), [("north", "north"), (7, "7"), (7.5, "7.5")])
def test_predict_refuses_unseen_levels_and_numbers_for_a_factor(T, level, shown):
    fit = sr.fit("y ~ x + region", T.rename(columns={"g": "region"}))
    with pytest.raises(sr.InputError, match="region") as error:
        fit.predict(pd.DataFrame({"x": [2], "region": [level]}))
    assert shown in str(error.value)


def test_predict_keeps_a_row_with_a_missing_value(T):
    new = pd.DataFrame({"x": [2, np.nan, 4, 5], "g": ["a", "a", None, "b"]}, index=list("pqrs"))
    predicted = sr.fit("y ~ x + g", T).predict(new)
    assert predicted.index.equals(new.index)
    assert_close(predicted, [4.25, np.nan, np.nan, 9.75])


def test_fit_on_pandas_and_predict_on_polars(T):
    expected = 0.25 + 2 * T.x - 0.5 * (T.g == "b")
    assert_close(sr.fit("y ~ x + g", T).predict(polars(T)), expected)


def test_predicting_far_outside_the_training_range_warns(T):
    fit = sr.fit("y ~ dose", T.rename(columns={"x": "dose"}))
    with pytest.warns(sr.StatregWarning, match="dose"):
        predicted = fit.predict(pd.DataFrame({"dose": [1000]}))
    assert_close(predicted, [LINE[0] + 1000 * LINE[1]])


def test_an_empty_frame_is_refused(T):
    with pytest.raises(sr.InputError, match=r"rows|empty"):
        sr.fit("y ~ x", T.head(0))


@pytest.mark.parametrize("column", ["x", "y"])
def test_all_rows_missing_is_refused(T, column):
    with pytest.raises(sr.InputError, match="missing"):
        sr.fit("y ~ x", T.assign(**{column: np.nan}))


@may_warn
def test_a_constant_response_has_no_r_squared(T):
    result = sr.fit("y ~ x", T.assign(y=0.1))
    assert_close(result.params, [0.1, 0], atol=1e-14)
    assert np.isnan(result.rsquared)
    assert "constant" in str(result.summary())


def test_more_columns_than_rows_are_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 7)), columns=list("yabcdef"))
    with pytest.raises(sr.InputError, match="7 unpenalised columns.*4 usable rows.*prior"):
        sr.fit("y ~ .", data)


def test_a_sum_of_float32_columns_is_aliased_as_in_r():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(5, 1, (200, 3)), columns=list("aby"), dtype="float32")
    fit = sr.fit("y ~ a + b + total", df.assign(total=df.a + df.b))
    assert_close(fit.params, [*least_squares(df.y, df.a, df.b), np.nan])


def test_float32_values_are_compared_and_named_as_they_were_typed(T):
    T["f"] = (T.w / 10).astype("float32")
    X = sr.fit("y ~ I(f == 0.1) + I(f > 0.2)", T).design_matrix()
    assert_close(X.iloc[:, 1:], np.column_stack([T.w == 1, T.w > 2]))
    fit = sr.fit("y ~ C(f)", T)
    assert fit.params.index[1] == "C(f)[T.0.1]"
    assert_close(fit.predict({"f": [0.1]}), [T.y[T.w == 1].mean()])
