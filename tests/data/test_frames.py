"""Every kind of frame gives one fit, and files as people save them are never silently misread."""

import io
import pickle
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close

import statreg as sr

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

KINDS = {
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "chunks": lambda columns: pa.concat_tables([(t := pa.table(columns))[:9], t[9:]]),
    "dict": dict,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow in pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
}
every_kind = pytest.mark.parametrize("convert", KINDS.values(), ids=KINDS)


def make_columns(n=60):
    rng = np.random.default_rng(0)
    columns = {
        "y": rng.normal(size=n).tolist(),
        "x": [np.nan, *rng.normal(size=n - 1).tolist()],
        "k": [*rng.integers(1, 5, n - 1).tolist(), None],
        "g": ["é", None, " ", *rng.choice(["b", "a", "é"], n - 3).tolist()],
        "flag": [*(rng.random(n - 2) < 0.5).tolist(), None, True],
        "day": [date(2020, 1 + at % 12, 1 + at % 28) for at in range(n)],
        "price": [Decimal(int(cents)) / 4 for cents in rng.integers(0, 99, n)],
        "text": ["", None, *(" ".join(rng.choice(list("pqrstu"), 2)) for _ in range(n - 2))],
    }
    return columns | {"unread": [[at] for at in range(n)]}


COLUMNS = make_columns()


def assert_same_fit(ours, theirs):
    pd.testing.assert_series_equal(ours.params, theirs.params, rtol=1e-10)
    assert ours.nobs == theirs.nobs


@every_kind
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g + k + flag + day + price", {}),
        ("y ~ x + g.str.upper() + I(g == 'a'):x", {"weights": "k"}),
        ("y ~ words(text)", {"prior": sr.Ridge(1)}),
        ("y ~ x", {"cov": sr.Cluster("g")}),
    ],
)
def test_every_kind_of_frame_gives_the_same_fit(convert, formula, options):
    data, usual = convert(COLUMNS), pd.DataFrame(COLUMNS)
    ours, theirs = sr.fit(formula, data, **options), sr.fit(formula, usual, **options)
    assert_same_fit(ours, theirs)
    assert_close(ours.bse, theirs.bse)
    assert_close(theirs.predict(data), ours.predict(usual))


@every_kind
def test_a_column_of_lists_is_refused_by_name(convert):
    with pytest.raises(sr.InputError, match="'unread' holds lists"):
        sr.fit("y ~ unread", convert(COLUMNS))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_categories_that_look_like_numbers_are_categories(T, convert):
    T["g"] = pd.Categorical(["20", "3"] * 4)
    assert_same_fit(sr.fit("y ~ x + g", convert(T)), sr.fit("y ~ x + g", T))


def test_categories_keep_a_declared_order_and_are_otherwise_sorted(T):
    def name(data):
        return sr.fit("y ~ g", data).params.index[1]

    y, texts = T.y.tolist(), ["b", "a"] * 4
    assert (
        name(pl.DataFrame({"y": y, "g": pl.Series(texts, dtype=pl.Enum(["b", "a"]))})) == "g[T.a]"
    )
    assert name(pa.table(T.assign(g=pd.Categorical(texts, ["b", "a"], ordered=True)))) == "g[T.a]"
    assert name(pl.DataFrame({"y": y, "g": pl.Series(texts, dtype=pl.Categorical)})) == "g[T.b]"
    assert name(pa.table({"y": y, "g": pa.array([10, 2] * 4).dictionary_encode()})) == "g[T.10]"


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_times_keep_their_zone(T, convert):
    T["at"] = pd.date_range("2024-01-01 05:00", periods=8, freq="77min", tz="Asia/Tokyo")
    assert_same_fit(sr.fit("y ~ at.dt.hour", convert(T)), sr.fit("y ~ at.dt.hour", T))


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table])
def test_text_with_no_values_predicts_nothing(T, convert):
    new = convert({"g": [None, None, "a"]})[:2]
    assert sr.fit("y ~ g", T).predict(new).isna().tolist() == [True, True]


def test_a_lazy_frame_runs_once_and_only_for_the_named_columns(T):
    runs = []

    def noted(column):
        runs.append(column.name)
        return column

    watched = (pl.col(name).map_batches(noted, pl.Float64) for name in ("x", "y", "w"))
    lazy = pl.from_pandas(T.astype({"x": float, "w": float})).lazy().with_columns(watched)
    sr.fit("y ~ poly(x, 2) + g", lazy).summary()
    assert sorted(runs) == ["x", "y"]


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_refilling_the_arrays_under_a_frame_does_not_change_the_fit(T, convert):
    T["firm"] = np.arange(8) // 2
    arrays = {name: T[name].to_numpy(float, copy=True) for name in ("y", "x", "w", "firm")}
    fit, expected = (sr.fit("y ~ x", data, weights="w") for data in (convert(arrays), T))
    for values in arrays.values():
        values[:] = values[::-1] + 1
    assert_close(fit.with_cov("HC1").bse, expected.with_cov("HC1").bse)
    assert_close(fit.resid, expected.resid)
    with pytest.raises(sr.InputError, match="'firm' has been changed|other rows each time"):
        fit.with_cov(sr.Cluster("firm"))


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table])
def test_a_column_that_is_read_after_the_fit_is_held_from_then_on(T, convert):
    arrays = {"y": T.y.to_numpy(), "x": T.x.to_numpy(), "firm": np.arange(8) // 2}
    expected = sr.fit("y ~ x", arrays, cov=sr.Cluster("firm")).bse
    fit = pickle.loads(pickle.dumps(sr.fit("y ~ x", convert(arrays))))
    assert_close(fit.with_cov(sr.Cluster("firm")).bse, expected)
    fit = sr.fit("y ~ x", convert(arrays)).with_cov(sr.Cluster("firm"))
    arrays["firm"][:4] = 0
    assert_close(fit.with_cov(sr.Cluster("firm")).bse, expected)


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="this polars has no Int128")
def test_integers_of_128_bits_are_numbers_and_keep_large_ids_apart(T):
    data = pl.DataFrame({"y": T.y.tolist()}).with_columns(
        x=pl.Series([*T.x[:-1], None], dtype=pl.Int128),
        firm=pl.Series([2**100 + (g == "b") for g in T.g], dtype=pl.Int128),
    )
    assert_same_fit(sr.fit("y ~ x", data), sr.fit("y ~ x", T[:-1]))
    assert_close(sr.fit("y ~ C(firm)", data).params, sr.fit("y ~ g", T).params)


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_an_array_of_weights_needs_no_other_column(T, convert):
    data = convert({"tags": [[1, 2]] * 8, "y": T.y.tolist(), "x": T.x.tolist()})
    fit = sr.fit("y ~ x", data, weights=T.w.to_numpy())
    assert_close(fit.params, np.polyfit(T.x, T.y, 1, w=np.sqrt(T.w))[::-1])
    assert_close(sr.fit("y ~ 1", data).predict(data), np.full(8, T.y.mean()))


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_a_column_of_lists_can_be_removed_from_a_dot(T, convert, tmp_path):
    data = convert({"tags": [[1, 2]] * 8, "y": T.y.tolist(), "x": T.x.tolist()})
    ours = sr.fit("y ~ . - tags", data, prior=sr.Ridge(1.0))
    theirs = sr.fit("y ~ x", T, prior=sr.Ridge(1.0))
    assert_same_fit(ours, theirs)
    assert_close(*(sr.cross_validate(fit, 4).predictions for fit in (ours, theirs)))
    ours.save(tmp_path / "fit.statreg")
    assert_close(sr.load(tmp_path / "fit.statreg").predict(data), theirs.fittedvalues)


def test_polars_needs_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import polars as pl, statreg as sr
g = pl.Series(["b", "a", None, "b", "a", "b"])
data = pl.LazyFrame({"y": [3, 1, 9, 3, 1, None], "g": g, "c": g.cast(pl.Categorical)})
data = data.with_columns(e=g.cast(pl.Enum(["a", "b"])))
print(*(round(sr.fit(f"y ~ {name}", data).params.iloc[1], 9) for name in "gce"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["2.0"] * 3, done.stderr


def penguins(change):
    """The bundled file, with its lines changed, as pandas reads it."""
    lines = sr.datasets.load("penguins").to_csv(index=False).splitlines()
    return pd.read_csv(io.StringIO("\n".join(change(lines))))


@pytest.mark.parametrize(
    "spelling", ["Adelie.", "**Adelie**", "<b>Adelie</b>&nbsp;", "\x1b[32mAdelie\x1b[0m"]
)
def test_a_level_in_fancy_dress_warns(spelling):
    data = penguins(lambda lines: [*lines, lines[1].replace("Adelie", spelling)])
    with pytest.warns(sr.StatregWarning, match="'species' has levels that differ only"):
        sr.fit("body_mass_g ~ species", data)


def test_marks_that_mean_something_do_not_warn(T):
    fit = sr.fit("y ~ g", T.assign(g=["A", "A*", "A+", "A-"] * 2))
    assert (len(fit.params), fit.warnings) == (4, ())


def test_a_row_of_units_is_named_although_it_is_dropped():
    data = penguins(lambda lines: [lines[0], ",,mm,mm,mm,g,,", *lines[1:]])
    with pytest.raises(sr.InputError, match="'body_mass_g' is text.*holds 'g'"):
        sr.fit("body_mass_g ~ species", data)


def test_a_row_of_totals_warns_if_it_is_fitted():
    data = penguins(lambda lines: [*lines, "Total,,15021.3,5865.7,68713,1437000,,", ",,,,,,,"])
    with pytest.warns(sr.StatregWarning, match=r"index 344.*row of totals"):
        sr.fit("log(body_mass_g) ~ flipper_length_mm", data)
    assert sr.fit("body_mass_g ~ flipper_length_mm + sex", data).nobs == 333


@pytest.mark.parametrize("term", ["g", "x | g"])
def test_rows_that_share_their_text_objects_are_read_as_others_are(term):
    rng = np.random.default_rng(0)
    # Two objects spell "bb", as when a file is read in chunks.
    objects = np.array(["cc", "bb", "bb.".rstrip("."), "aa", " ", None, np.nan], object)
    g = pd.Series(objects[rng.integers(len(objects), size=5000)], dtype=object)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=5000), "y": rng.normal(size=5000)})
    plain = data[g.isin(["aa", "bb", "cc"])].astype({"g": "category"})
    found, expected = (sr.fit(f"y ~ {term}", each) for each in (data, plain))
    assert found.nobs == len(plain)
    pd.testing.assert_series_equal(found.params, expected.params, rtol=1e-12)
