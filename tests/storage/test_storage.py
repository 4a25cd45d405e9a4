"""Saved fits: the same answers after loading, in every release, and no code run."""

import datetime as dt
import io
import json
import os
import pickle
import zipfile
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn
from saved import make
from saved.grammar_1 import make_old
from scipy import special

import statreg as sr
from statreg.formula import parse as syntax
from statreg.storage import allowed


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.statreg"


@pytest.fixture
def saved(path, T):
    sr.fit("y ~ x + g", T).save(path)
    return path


def reloaded(fit, path, functions=None):
    fit.save(path)
    return sr.load(path, functions)


def assert_same(loaded, fit, new):
    np.testing.assert_equal(make.observed(loaded, new), make.observed(fit, new))
    assert loaded.summary().as_text() == fit.summary().as_text()
    assert loaded.summary(0.2).as_html() == fit.summary(0.2).as_html()
    assert (loaded.prior, repr(loaded.family)) == (fit.prior, repr(fit.family))
    assert (repr(loaded), loaded.warnings) == (repr(fit), fit.warnings)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, changes, method=zipfile.ZIP_STORED):
    contents = members(path) | changes
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def edit(path, section=None, **changes):
    document = json.loads(members(path)["statreg.json"])
    (document[section] if section else document).update(changes)
    rewrite(path, {"statreg.json": json.dumps(document)})


# The same answers


@may_warn
@pytest.mark.parametrize("case", make.FILES)
def test_a_file_of_any_format_gives_the_numbers_stored_beside_it(case):
    fit = sr.load(make.FILES[case].with_suffix(".statreg"), make.OWN)
    expected = json.loads(make.FILES[case].with_suffix(".json").read_text())
    found = make.observed(fit, make.new_rows())
    assert found["names"] == expected["names"]
    for name, numbers in expected["numbers"].items():
        # Versions of SciPy differ in where a p-value underflows to zero.
        assert_close(found["numbers"][name], numbers, rtol=1e-9, atol=1e-300)
    assert f"{fit.nobs:,}" in fit.summary().as_text()


@pytest.mark.parametrize("case", make_old.CASES)
def test_a_file_keeps_the_meaning_that_its_formula_had_also_when_saved_again(case, path):
    fit = sr.load(make_old.HERE / f"{case}.statreg")
    expected = json.loads((make_old.HERE / f"{case}.json").read_text())
    for found in map(make_old.observed, (fit, reloaded(fit, path))):
        assert found["names"] == expected["names"]
        assert_close(found["predictions"], expected["predictions"], rtol=1e-9)


@may_warn
@pytest.mark.parametrize("case", make.FILES)
def test_a_loaded_fit_is_the_same_to_the_last_digit_and_saves_again(case, path):
    fit, new = make.fitted(case)
    loaded = reloaded(fit, path, make.OWN)
    assert_same(loaded, fit, new)
    again = reloaded(pickle.loads(pickle.dumps(loaded)), path, make.OWN)
    np.testing.assert_equal(make.observed(again, new), make.observed(fit, new))


@may_warn
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ . - g",
        "y ~ w + .^2",
        "y ~ x * g - x:g + w %in% g",
        "y ~ log(x + 1) + w - log(x + 1)",
        "y / 2 ~ {x ** -1} + log (w + 1, 10)",
        "y ~ I(2 < x <= 2 * 3) + ifelse(g == 'a' & x > 1, 'one~(', 'two')",
        "y ~ I(x %in% c(1, 2, 5)) + g.isin(['a'])",
        "y ~ bs(x, knots=np.linspace(3, 6, 2), degree=1)",
        "y ~ ns(x, knots=x.quantile([0.5]) + 0.25)",
        "y ~ I(x * I(2) - np.mean(x) / sd(x))",
        "y ~ np.where(x > 3, x, 0) + np.clip(w, 0, 2)",
        "y ~ x.apply(np.log) + C(w.astype(int), levels=range(4))",
        "y ~ I(g.str.upper().str[0:1]) + x.map(sqrt)",
        "y ~ g.map(x.groupby(g).mean())",
        "y ~ C(w, contr.SAS) + C(g, [[1], [-2]])",
        "y ~ C(w, contr.custom({'up': [0, 1, 2, 4]})) + C(g, Diff(backward=False))",
        "y ~ log(scale(x) + 5) + poly(center(w), 2)",
        pytest.param(f"y ~ I({' + '.join(['x'] * 100)})", id="a long sum"),
    ],
)
def test_formulas_survive(formula, T, path):
    fit = sr.fit(formula, T)
    assert_same(reloaded(fit, path), fit, T)


@may_warn
def test_columns_named_like_modules_functions_and_terms(T, path):
    data = T.assign(pd=T.x**2, log=T.w + 1, Intercept=T.x**0.5, **{"a b": T.x**3})
    fit = sr.fit("y ~ pd.cut(pd, [0, 9, 99]) + log(log) + Intercept + scale(`a b`)", data)
    assert_same(reloaded(fit, path), fit, data)


@pytest.mark.parametrize(
    "levels",
    [
        ["é\n", "\u2028'\"\\"],
        [2**70, -1],
        [np.inf, 0.1],
        [b"a", b"\xff"],
        [(1, "a"), (2, "b")],
        [dt.time(1), dt.time(2, 30)],
        [dt.datetime(2000, 1, 1), dt.datetime(2001, 1, 1, 0, 0, 0, 1)],
        [pd.Timestamp(1, tz="UTC"), pd.Timestamp(2, tz="UTC")],
        [pd.Timestamp("2020-01-01 00:00+05:30"), pd.Timestamp("2021-01-01 00:00+05:30")],
        list(pd.interval_range(pd.Timestamp("2020"), periods=2, closed="left")),
        list(pd.period_range("2020", periods=2, freq="Q-MAR")),
    ],
    ids=ascii,
)
def test_levels_keep_their_type(levels, T, path):
    data = T.assign(g=pd.Series(levels * 4, dtype=object))
    fit = sr.fit("y ~ x + C(g)", data)
    assert_same(reloaded(fit, path), fit, data)


@pytest.mark.parametrize("settings", [{"cov": "HC3"}, {"prior": "lasso"}, {"family": "t"}])
def test_a_dask_fit_is_saved_whole(settings, path):
    dd = pytest.importorskip("dask.dataframe")
    data = sr.datasets.load("penguins").dropna()
    fit = sr.fit("body_mass_g ~ bill_depth_mm + species", dd.from_pandas(data, 2), **settings)
    assert_same(reloaded(fit, path), fit, data[:5])


def test_polars_with_weights_and_clusters_from_outside(T, path):
    data = pytest.importorskip("polars").DataFrame(T.to_dict("list"))
    fit = sr.fit("y ~ x + g", data, weights=T.w + 1, cov=sr.Cluster(np.arange(8) // 2))
    loaded = reloaded(fit, path)
    assert loaded.summary().as_text() == fit.summary().as_text()
    assert loaded.predict_interval(data, weights=2).equals(fit.predict_interval(data, weights=2))


def test_a_loaded_fit_warns_and_refuses_as_before(saved, T, path):
    loaded = sr.load(saved)
    with pytest.warns(sr.StatregWarning, match="1 to 8"):
        loaded.predict({"x": [100], "g": ["a"]})
    with pytest.raises(sr.InputError, match="'c'"):
        loaded.predict({"x": [1], "g": ["c"]})
    with pytest.raises(sr.InputError, match="other rows"):
        reloaded(sr.fit("y ~ x.rank()", T), path).predict(T)


# What a file holds


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit.resid,
        lambda fit: fit.predict(),
        lambda fit: fit.design_matrix(),
        lambda fit: fit.with_cov("HC1"),
        lambda fit: fit.influence(),
        lambda fit: fit.diagnostics(),
        lambda fit: sr.cross_validate(fit),
    ],
)
def test_what_needs_the_rows_says_so(saved, use):
    with pytest.raises(sr.InputError, match="training rows"):
        use(sr.load(saved))


@pytest.mark.parametrize("family", ["gaussian", "laplace"])
def test_a_file_holds_no_rows(family, path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(size=(15_000, 3)), columns=["x", "y", "unused"])
    sr.fit("y ~ I(x - data.x.mean()) + I(x^2 - x.dropna().max())", data, family=family).save(path)
    assert path.stat().st_size < 2 * len(data)
    assert b"unused" not in path.read_bytes()


def test_constants_are_saved_as_the_fit_used_them(T, path):
    class Options:
        power = 2

    fit = sr.fit("y ~ I(x^Options.power)", T)
    Options.power = 3
    assert reloaded(fit, path).predict(T).equals(fit.predict(T))


def test_a_large_factor_and_a_triangular_root_take_no_more_room_than_they_need(path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(30_000, 2)), columns=["x", "y"])
    data["g"] = np.arange(30_000) % 10_000
    fit = sr.fit("y ~ x + C(g)", data)
    assert reloaded(fit, path).predict_interval(data[:5]).equals(fit.predict_interval(data[:5]))
    assert path.stat().st_size < 200 * 10_000
    sr.fit("y ~ .", pd.DataFrame(rng.normal(size=(400, 300))).assign(y=data.y)).save(path)
    assert path.stat().st_size < 8 * 300**2 / 2 + 340 * 300  # and 340 bytes a column


def test_a_file_is_strict_json_and_plain_arrays(path):
    make.fitted("lasso")[0].save(path)
    contents = members(path)
    assert json.loads(contents.pop("statreg.json"), parse_constant=pytest.fail)["format"] == 2
    kinds = {np.load(io.BytesIO(npy), allow_pickle=False).dtype.kind for npy in contents.values()}
    assert kinds <= set("biuf")


# The user's own code


def test_missing_functions_are_all_named():
    with pytest.raises(sr.InputError, match="'tenth', 'Hinge' and 'Exponential'.*functions="):
        sr.load(make.HERE / "own.statreg")
    with pytest.raises(sr.InputError, match="own 'Hinge', and"):
        sr.load(make.HERE / "own.statreg", [make.tenth, make.Exponential])


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"tenth": 3, "Hinge": make.Hinge, "Exponential": make.Exponential}, "must be a function"),
        ({"tenth": abs, "Hinge": make.Hinge, "Exponential": dict}, "subclass of Family"),
        ("tenth", "list of functions"),
    ],
)
def test_wrong_functions_are_refused(functions, message):
    with pytest.raises(sr.InputError, match=message):
        sr.load(make.HERE / "own.statreg", functions)


def test_functions_go_by_the_names_in_the_formula(T, path):
    log, Bend, tenth = (lambda x: x**2), make.Hinge, make.tenth
    fit = sr.fit("y ~ log(x) + Bend(x) + make.tenth(w) + I((w^2).apply(tenth))", T)
    functions = {"log": log, "Bend": Bend, "make.tenth": tenth}
    assert_same(reloaded(fit, path, functions), fit, T)
    with pytest.raises(sr.InputError, match="'make.tenth'"):
        sr.load(path, {"log": log, "Bend": Bend, "make": make})


def test_state_that_cannot_be_saved_is_refused_at_once(T, path):
    class Private(sr.Basis):
        def learn(self, sample):
            self._top = sample.range()[1]

        def apply(self, x):
            return x / self._top

    class Odd(make.Hinge):
        def __init__(self):
            self.lock = object()

    data = T.assign(e=list(Enum("Colour", "red green")) * 4)
    for term, message in [("Private(x)", "_top"), ("Odd(x)", "Odd.lock"), ("e", "levels of 'e'")]:
        with pytest.raises(sr.InputError, match=f"cannot save.*{message}"):
            sr.fit(f"y ~ {term}", data).save(path)
    assert not path.exists()


# No code from the file


@pytest.mark.parametrize(
    "term",
    [
        "I(x + np.save({marker}, 1))",
        "np.save({marker}, x)",
        "x.to_csv({marker})",
        "x.apply('to_csv', args=({marker},))",
        "x.agg('to_csv', 0, {marker})",
        "c(x.to_csv)[0]({marker})",
        "poly(x, np.save({marker}, 1))",
        "offset(x + open({marker}, 'w'))",
        "x - np.save({marker}, x)",
        "{{x if open({marker}, 'w') else x}}",
        "I(x + 2**3)",
        "I(I(2, k=x)**3)",
        "sqrt(x, x)",
        "sqrt(x, out=x)",
        "x.__class__(x)",
    ],
)
def test_a_formula_off_the_list_is_refused_before_it_is_parsed(term, saved, monkeypatch):
    marker = repr(str(saved.with_name("marker.npy")))
    edit(saved, "design", formula=f"y ~ g + {term.format(marker=marker)}")
    monkeypatch.setattr(syntax, "tokenize", pytest.fail)
    with pytest.raises(sr.InputError, match="allow-list"):
        sr.load(saved)
    assert os.listdir(saved.parent) == [saved.name]


def test_a_file_cannot_name_a_function_off_the_list(saved):
    edit(saved, "design", formula="y ~ f(x) + g", functions={"f": {"function": ["numpy.save"]}})
    with pytest.raises(sr.InputError, match="'numpy.save' is not on the allow-list"):
        sr.load(saved)


@pytest.mark.parametrize("term", ["np.unwrap(x)", "x.transform('sqrt')", "x.apply('sqrt')"])
def test_save_refuses_what_load_would(term, T, path):
    with pytest.raises(sr.InputError, match="cannot save.*allow-list"):
        sr.fit(f"y ~ {term}", T).save(path)
    assert not os.listdir(path.parent)


def test_a_constant_call_is_stored_and_not_made_again(T, path):
    source = path.with_name("shift.npy")
    np.save(source, [2.0])
    fit = sr.fit(f"y ~ log(x + np.load({str(source)!r})[0])", T)
    source.unlink()
    assert reloaded(fit, path).predict(T).equals(fit.predict(T))


# Damage


def test_a_file_cut_off_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    for length in [0, 2, *range(4, len(whole), 97), len(whole) - 1]:
        saved.write_bytes(whole[:length])
        with pytest.raises(sr.InputError, match="fit.statreg.*cut off"):
            sr.load(saved)


def test_a_changed_byte_is_refused_or_changes_nothing(saved, T):
    whole, expected, refused = saved.read_bytes(), make.observed(sr.load(saved), T), 0
    for at in range(0, len(whole), 53):
        saved.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            loaded = sr.load(saved)
        except sr.InputError:
            refused += 1
        else:
            np.testing.assert_equal(make.observed(loaded, T), expected)
    assert refused > len(whole) / 53 / 2


def test_foreign_newer_and_absent_files(saved, tmp_path):
    (tmp_path / "a.pickle").write_bytes(pickle.dumps([1]))
    np.savez(tmp_path / "a.npz", x=[1])
    for name in ("a.pickle", "a.npz"):
        with pytest.raises(sr.InputError, match="not a saved fit"):
            sr.load(tmp_path / name)
    edit(saved, format=3, written_by="7.0")
    with pytest.raises(sr.InputError, match=r"format 3.*7\.0.*Upgrade"):
        sr.load(saved)
    with pytest.raises(FileNotFoundError):
        sr.load(tmp_path / "absent")


@pytest.mark.parametrize(
    ("descr", "shape"), [("<f8", (10**12,)), ("<f8", (10**12, 0)), ("|O", (0,)), ("<f8", (0,))]
)
def test_an_array_is_held_against_its_header_and_the_design(descr, shape, saved):
    header = io.BytesIO()
    fields = {"descr": descr, "shape": shape, "fortran_order": False}
    np.lib.format.write_array_header_1_0(header, fields)
    rewrite(saved, {"0.npy": header.getvalue()})
    with pytest.raises(sr.InputError, match="damaged.*an array"):
        sr.load(saved)


def test_a_small_file_cannot_ask_for_much_memory(saved):
    rewrite(saved, {}, zipfile.ZIP_DEFLATED)
    assert sr.load(saved).nobs == 8
    levels = {"levels": list(range(999)), "fields": None}
    edit(saved, "design", formula=f"y ~ C(x, ref='{'a' * 99}'):g", variables=[levels] * 3)
    with pytest.raises(sr.InputError, match="far more levels"):
        sr.load(saved)
    rewrite(saved, {"0.npy": bytes(5_000_000)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(sr.InputError, match="far larger"):
        sr.load(saved)


# Writing


@pytest.mark.parametrize("failure", [OSError("no space"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_no_other(failure, saved, T, monkeypatch):
    def fail(*_):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        sr.fit("y ~ w", T).save(saved)
    assert (os.listdir(saved.parent), saved.read_bytes()) == ([saved.name], before)


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_permissions_and_links_are_as_for_any_file(saved, T):
    plain, link = saved.with_name("plain"), saved.with_name("link")
    plain.touch()
    assert saved.stat().st_mode == plain.stat().st_mode
    saved.chmod(0o600)
    link.symlink_to(saved)
    sr.fit("y ~ w", T).save(str(link))
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o600
    assert sr.load(saved).formula == "y ~ w"


def test_a_bad_destination_is_named(T, tmp_path):
    fit = sr.fit("y ~ x", T)
    with pytest.raises(FileNotFoundError, match="absent.fit"):
        fit.save(tmp_path / "absent" / "fit")
    with pytest.raises(sr.InputError, match="not a file"):
        fit.save(tmp_path)


def test_a_ufunc_that_scipy_has_wrapped_still_cannot_write_into_an_argument(monkeypatch):
    def expit(*args):
        return special.expit(*args)

    monkeypatch.setitem(allowed.FUNCTIONS, "scipy.special.expit", expit)
    assert allowed.ufunc_inputs(expit) == 1
    assert allowed.ufunc_inputs(np.clip) is None
