"""The syntax and the columns of random and absorbed terms."""

import datetime as dt
import re

import numpy as np
import pandas as pd
import pytest

import statreg as sr
from statreg.data.partitions import as_table
from statreg.design.build import build
from statreg.design.rows import Rows
from statreg.storage.designs import read_design, write_design
from statreg.storage.values import Reader, Writer


@pytest.fixture
def d():
    rng = np.random.default_rng(0)
    numbers = {"y": rng.normal(size=60), "x": rng.normal(size=60), "a": rng.integers(3, 9, 60) * 2}
    return pd.DataFrame(numbers).assign(b=rng.choice([*"uvw"], 60), f=rng.choice([*"pq"], 60))


def rows_of(formula, data):
    return build(formula, as_table(data), {}, lambda *_: None)[0]


def reloaded(design):
    writer = Writer()
    stored = write_design(design, writer)
    return read_design(stored, Reader(writer.arrays, {}))


ONE = "Intercept"


@pytest.mark.parametrize(
    ("right", "names", "grouped"),
    [
        ("x + (1 | a)", [ONE, "x"], [("a", [ONE])]),
        ("(x | a) - 1 + x", ["x"], [("a", [ONE, "x"])]),
        ("(0 + x | a)", [ONE], [("a", ["x"])]),
        ("(-1+x|a)", [ONE], [("a", ["x"])]),
        ("(x || a)", [ONE], [("a", [ONE]), ("a", ["x"])]),
        ("(1 | a/b) + (1 | b:a)", [ONE], [("a", [ONE]), ("a:b", [ONE])]),
        ("(f | a)", [ONE], [("a", [ONE, "f[T.q]"])]),
        ("(0 + f | a)", [ONE], [("a", ["f[p]", "f[q]"])]),
        ("x + f | a + b:f", ["x", "f[T.q]"], [("a", [ONE]), ("b:f", [ONE])]),
        ("(x + f)^2 | a^b", ["x", "f[T.q]", "x:f[T.q]"], [("a:b", [ONE])]),
        (". | a + C(b)", ["x", "f[T.q]"], [("a", [ONE]), ("C(b)", [ONE])]),
        ("1 | I(a // 4)", [ONE], [("I(a // 4)", [ONE])]),
    ],
)
def test_terms_and_names(d, right, names, grouped):
    design = rows_of(f"y ~ {right}", d).design
    for found in (design, reloaded(design)):
        assert found.names == names
        assert [(term.label, term.names) for term in found.grouped] == grouped
        assert bool(found.absorbed_terms) == ("|" in re.sub(r"\(.*?\)", "", right))


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x:(1 | a)", "only be added"),
        ("x - (1 | a)", "only be added"),
        ("((1 | b) | a)", "only be added"),
        ("x | (1 | a)", "only be added"),
        ("x | a | b", "one too many"),
        ("x || a", "in brackets"),
        ("(0 | a)", "intercept or a slope"),
        ("x | 0", "not numbers"),
        ("x | ", "term is needed"),
        ("x | aa", "aa"),
        ("(xx | a)", "xx"),
        ("f | a[x]", "absorbed slopes"),
        ("f | a + offset(x)", "before the"),
        ("(rbf(x) | a)", "random slope"),
        ("x | y", "response"),
    ],
)
def test_refusals(d, right, message):
    with pytest.raises(sr.InputError, match=message):
        rows_of(f"y ~ {right}", d)


KINDS = {
    "small": lambda a: a.astype("int8") * 7 - 120,
    "far apart": lambda a: a * 10**12,
    "float": lambda a: a / 10,
    "float32": lambda a: (a / 10).astype("float32"),
    "nullable": lambda a: a.astype("Int64"),
    "text": lambda a: a.astype(str),
    "objects": lambda a: a.astype(str).astype(object),
    "categorical": lambda a: pd.Categorical(a, categories=range(20, 0, -1)),
    "times": lambda a: pd.to_datetime(a, unit="D"),
    "zoned": lambda a: pd.to_datetime(a, unit="D", utc=True),
    "dates": lambda a: a.map(lambda day: dt.date(2020, 1, day)),
    "booleans": lambda a: a > 10,
    "mixed": lambda a: a.map(lambda v: v if v > 10 else str(v)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_type_names_groups(d, kind):
    d = d.assign(a=KINDS[kind](d.a))
    rows = rows_of("y ~ x | C(a) + a:b", d)
    loaded = reloaded(rows.design)
    new = Rows.of(loaded, as_table(d.iloc[::-7]))
    for at, count in enumerate([d.a.nunique(), len(d[["a", "b"]].drop_duplicates())]):
        columns = rows.grouped(rows.design.grouped[at])
        assert columns.levels == count
        assert np.array_equal(new.grouped(loaded.grouped[at]).codes, columns.codes[::-7])
    term = rows.design.grouped[1]
    assert term.levels[rows.grouped(term).codes].get_level_values(1).tolist() == d.b.tolist()


def test_missing_labels_subsets_and_new_levels(d):
    d.loc[:2, "b"], d.loc[d.a == 6, "y"] = [None, " ", ""], np.nan
    used = d.iloc[3:].dropna()
    rows = rows_of("y ~ (x | a:b)", d)
    (term,) = rows.design.grouped
    pairs = list(zip(used.a, used.b, strict=True))
    assert rows.row_mask.counts.missing["a:b"] == 3
    assert term.levels.tolist() == sorted(set(pairs))
    few = rows.subset(np.array([5, 1, 9]))
    for some in (few, few.without_empty_levels()):
        (found,) = some.design.grouped
        columns = some.grouped(found)
        assert found.levels[columns.codes].tolist() == [pairs[5], pairs[1], pairs[9]]
        assert np.array_equal(columns.values, [np.ones(3), used.x.iloc[[5, 1, 9]]])
    assert columns.levels <= 3
    new = as_table({"x": [0, 0], "a": [6.0, pairs[0][0]], "b": ["u", pairs[0][1]]})
    codes = Rows.of(rows.design, new).grouped(term).codes
    assert codes.tolist() == [-1, term.levels.get_loc(pairs[0])]
    assert Rows.of(rows.design, as_table({"x": [0]})).grouped(term).codes.tolist() == [-1]
    with pytest.raises(sr.InputError, match="holds text where it held numbers"):
        Rows.of(rows.design, as_table(used.assign(a=used.a.astype(str))))


def test_partitions_agree_on_codes(d):
    dd = pytest.importorskip("dask.dataframe")
    found = []
    for data in (d, dd.from_pandas(d, npartitions=4)):
        rows = rows_of("y ~ x | a:b", data)
        (term,) = rows.design.grouped
        found.append(rows.sum_parts(lambda part, term=term: part.grouped(term).codes.tolist()))
    assert found[0] == found[1]
