"""A formula gets the caller's names that were meant, as they were when fitting, or refuses."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from formulaic.transforms import scale as formulaic_scale
from formulaic.utils.stateful_transforms import stateful_transform
from helpers import assert_close, least_squares
from scipy.interpolate import interp1d

import statreg as sr

cut = 1.5
FORMULA = "y ~ I(x > cut)"
SETTINGS = {"knot": 3.0}


def doubled(x):
    return 2 * x


def bent(x):
    return np.maximum(x - SETTINGS["knot"], 0)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 8, 40)
    return pd.DataFrame({"x": x, "y": np.log(x) + rng.normal(0, 0.2, 40), "g": [*"abcd"] * 10})


def refitted_errors(data, column, folds):
    """Each fold's squared errors, where `column(train)` gives the predictor in all rows."""
    errors = []
    for train, test in folds:
        x = np.asarray(column(data.iloc[train]), float)
        a, b = least_squares(data.y.iloc[train], x[train])
        errors += list((data.y.iloc[test] - a - b * x[test]) ** 2)
    return np.mean(errors)


FOLDS = [(np.delete(np.arange(40), rows), rows) for rows in np.arange(40).reshape(4, 10)]


# functions=


def test_given_names_come_before_the_callers_and_the_built_in_ones(T):
    fit = sr.fit("y ~ I(x > cut) + log(x) + doubled(w)", T, functions={"cut": 4, "log": np.sqrt})
    assert_close(fit.params, least_squares(T.y, T.x > 4, np.sqrt(T.x), 2 * T.w))


def test_functions_may_be_a_list_or_have_dotted_names(T, tmp_path):
    def halved(x):
        return x / 2

    expected = least_squares(T.y, T.x / 2)
    assert_close((lambda f: sr.fit("y ~ halved(x)", T, functions=[f]))(halved).params, expected)
    fit = sr.fit("y ~ lib.half(x)", T, functions={"lib.half": halved})
    fit.save(tmp_path / "fit")
    assert_close(sr.load(tmp_path / "fit", {"lib.half": halved}).predict(T), fit.fittedvalues)
    assert_close(fit.params, expected)
    with pytest.raises(sr.InputError, match="functions must be"):
        sr.fit("y ~ x", T, functions=3)


def test_a_fit_pickles_with_a_module_among_its_names(T):
    given = {"pd": pd, "sizes": {"a": 1}}
    fit = sr.fit("y ~ pd.to_numeric(x) + g.isin(list(sizes.keys()))", T, functions=given)
    assert_close(pickle.loads(pickle.dumps(fit)).predict(T), fit.fittedvalues)


def test_every_call_that_takes_a_formula_takes_functions(data):
    given = {"f": np.log}
    found = sr.select(["y ~ x", "y ~ f(x)"], data, functions=given)
    assert_close(found.best.params, least_squares(data.y, np.log(data.x)))
    curve = sr.learning_curve("y ~ f(x)", data, [20], repeats=2, functions=given)
    assert_close(curve, sr.learning_curve("y ~ log(x)", data, [20], repeats=2))


def test_further_terms_may_use_the_fits_functions(data):
    fit = sr.fit("y ~ I(x > cut)", data, functions={"cut": 4, "f": np.log})
    found = fit.orthogonality(against="f(x) + I(x * (x > cut))").inner_product[-2:]
    assert_close(found, [fit.resid @ np.log(data.x), fit.resid @ (data.x * (data.x > 4))])


# Nested scopes


def test_a_comprehension_sees_its_functions_variables(T):
    cut = 4
    fits = [sr.fit(FORMULA, T) for _ in "a"]
    fits += {key: [sr.fit(FORMULA, T) for _ in "a"] for key in "a"}["a"]
    for fit in fits:
        assert_close(fit.params, least_squares(T.y, T.x > cut))


def test_a_global_never_stands_in_for_an_enclosing_functions_variable(T):
    cut = 4  # noqa: F841

    def inner():
        return sr.fit(FORMULA, T)

    generator = (sr.fit(FORMULA, T) for _ in "a")
    with ThreadPoolExecutor(1) as pool:
        in_thread = pool.submit(inner).result
    for call in (inner, lambda: sr.fit(FORMULA, T), generator.__next__, in_thread, _later(T, 4)):
        with pytest.raises(sr.InputError, match=r"functions=\{'cut': cut\}"):
            call()
    passed = (lambda: sr.fit(FORMULA, T, functions={"cut": 6}))()
    assert_close(passed.params, least_squares(T.y, T.x > 6))


def _later(data, cut):
    return lambda: [sr.fit(FORMULA, data) for _ in "a"]


def test_globals_and_built_ins_that_nothing_shadows_serve_in_nested_scopes(T):
    C = scale = 1.0  # noqa: F841
    fit = (lambda: sr.fit("y ~ I(x > cut) + doubled(w) + C(g) + scale(x)", T))()
    columns = T.x > cut, 2 * T.w, T.g == "b", (T.x - T.x.mean()) / T.x.std()
    assert_close(fit.params, least_squares(T.y, *columns))
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(lambda: sr.fit("y ~ doubled(x)", T)).result()
    assert_close(fit.params, least_squares(T.y, 2 * T.x))


# Names of built-ins


def test_the_callers_own_choice_of_a_librarys_function_is_meant(T):
    log, scale = np.log10, interp1d([0, 2, 9], [0, 5, 6])
    assert_close(
        sr.fit("y ~ log(x) + scale(w)", T).params, least_squares(T.y, log(T.x), scale(T.w))
    )


def test_a_mere_import_leaves_the_built_in_in_force(T):
    log, scale, poly, C = math.log, formulaic_scale, np.poly, interp1d  # noqa: F841
    X = sr.fit("y ~ log(x) + scale(w) + poly(x, 1, raw=True) + C(g)", T).design_matrix()
    columns = np.log(T.x), (T.w - T.w.mean()) / T.w.std(), T.x, T.g == "b"
    assert_close(X.iloc[:, 1:], np.column_stack(columns))


def test_pandas_cut_stays_pandas(T):
    cut = pd.cut  # noqa: F841
    assert sr.fit("y ~ cut(x, [0, 4, 9])", T).params.index[1].endswith("[T.(4, 9]]")


def test_a_built_in_function_never_stands_in_for_a_number(T):
    with pytest.raises(sr.InputError, match="no column 'center'"):
        sr.fit("y ~ I(x > center)", T)


# What changes after the fit


def test_a_function_may_name_a_variable_that_is_not_yet_assigned(T):
    def shifted(x):
        return x + 1 if len(x) else later

    fit = sr.fit("y ~ shifted(x)", T)
    later = None
    assert_close(fit.params, least_squares(T.y, T.x + 1))


def test_refits_use_the_values_that_the_fit_used(data):
    knot, config = 3, SimpleNamespace(power=2)

    def hinge(x):
        return x.map(lambda value: max(value - knot, 0))

    fit = sr.fit("y ~ scale(hinge(x)^config.power):x", data)
    knot, config.power = 6, 1

    def column(train):
        values = np.maximum(data.x - 3, 0) ** 2
        return (values - values[train.index].mean()) * data.x

    assert_close(fit.predict(data), fit.fittedvalues)
    assert_close(sr.cross_validate(fit, FOLDS).error, refitted_errors(data, column, FOLDS))


@pytest.mark.parametrize(
    "term", ["by_lambda(x)", "by_dict(x)", "by_attribute(x)", "x.map(by_dict)", "model.of(x)"]
)
def test_a_function_whose_values_have_changed_is_refused(data, term):
    knot, table, model = 3, {"knot": 3}, SimpleNamespace(knot=3)
    current = lambda: knot  # noqa: E731
    functions = {
        "by_lambda": lambda x: np.maximum(x, current()),
        "by_dict": lambda x: np.maximum(x, table["knot"]),
        "by_attribute": lambda x: np.maximum(x, model.knot),
        "model": model,
    }
    model.of = functions["by_attribute"]
    fit = sr.fit(f"y ~ scale({term}):x", data, functions=functions)
    knot = table["knot"] = model.knot = 3.01
    for use in (fit.predict, fit.predict_interval, lambda _: sr.cross_validate(fit, FOLDS)):
        with pytest.raises(sr.InputError, match="no longer gives"):
            use(data.tail(2))
    knot = table["knot"] = model.knot = 3
    assert_close(fit.predict(data), fit.fittedvalues)


def test_a_change_for_one_rare_level_among_many_rows_is_noticed():
    g = np.array(["a", "b", "c"] * 5000, object)
    g[7001] = "rare"
    sizes = {"a": 1.0, "b": 2.0, "c": 9.0, "rare": 3.0}
    data = pd.DataFrame({"g": g, "y": np.cos(np.arange(len(g)))})
    fit = sr.fit("y ~ size(g)", data, functions={"size": lambda g: g.map(sizes)})
    sizes["rare"] = 4.0
    with pytest.raises(sr.InputError, match="no longer gives"):
        fit.predict(data[7001:7002])


def test_a_pickled_fit_still_notices_a_change(data, monkeypatch):
    fit = sr.fit("y ~ bent(x)", data)
    pickled = pickle.dumps(fit)
    assert_close(pickle.loads(pickled).predict(data), fit.fittedvalues)
    monkeypatch.setitem(SETTINGS, "knot", 5.0)
    assert_close(pickle.loads(pickled).predict(data), fit.fittedvalues)
    with pytest.raises(sr.InputError, match="no longer gives"):
        fit.predict(data)


# Stateful transforms


@stateful_transform
def above_median(x, by=0.0, _state=None):
    return np.maximum(x - _state.setdefault("median", x.median()) - by, 0)


@stateful_transform
def filled(x, _state=None):
    return {"value": x.fillna(_state.setdefault("mean", x.mean())), "gap": x.isna()}


@stateful_transform
def group_mean(g, x, _state=None):
    return g.map(_state.setdefault("means", x.groupby(g).mean().to_dict()))


STATEFUL = {
    "above_median(x, by=0.5)": lambda d, t: np.maximum(d.x - t.x.median() - 0.5, 0),
    "group_mean(g, x)": lambda d, t: d.g.map(t.x.groupby(t.g).mean()),
    "standardize(x):x": lambda d, t: (d.x - t.x.mean()) / t.x.std(ddof=0) * d.x,
    "formulaic_scale(x):x": lambda d, t: (d.x - t.x.mean()) / t.x.std() * d.x,
}


@pytest.mark.parametrize("term", STATEFUL)
def test_a_transforms_state_is_kept_for_new_rows_and_learnt_again_in_each_fold(
    data, term, tmp_path
):
    column, new = STATEFUL[term], data[:3].assign(x=[2.0, 7.0, 7.5])
    fit = sr.fit(f"y ~ {term}", data)
    a, b = least_squares(data.y, column(data, data))
    fit.save(tmp_path / "fit")
    own = {
        "formulaic_scale": formulaic_scale,
        "above_median": above_median,
        "group_mean": group_mean,
    }
    for model in (fit, sr.load(tmp_path / "fit", own)):
        assert_close(model.predict(new), a + b * column(new, data))
    expected = refitted_errors(data, lambda train: column(data, train), FOLDS)
    assert_close(sr.cross_validate(fit, FOLDS).error, expected)


def test_a_transform_sees_missing_values_and_may_give_several_columns(data):
    data.loc[[3, 9], "x"] = np.nan
    a, b, c = least_squares(data.y, data.x.fillna(data.x.mean()), data.x.isna())
    found = sr.fit("y ~ filled(x)", data).predict({"x": [np.nan, 2.0]})
    assert_close(found, [a + b * data.x.mean() + c, a + 2 * b])


def test_state_that_a_file_cannot_hold_is_refused_when_saving(data, tmp_path):
    @stateful_transform
    def ranked(x, _state=None):
        return _state.setdefault("curve", interp1d(x, x.rank()))(x)

    with pytest.raises(sr.InputError, match="interp1d"):
        sr.fit("y ~ ranked(x)", data).save(tmp_path / "fit")
