"""Formulas mean what they mean in R, or are refused with a reason."""

import itertools
import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares, may_warn

import statreg as sr

LINE = [0.1071428571, 1.9761904762]


def test_a_straight_line(T):
    fit = sr.fit("y ~ x", T)
    assert list(fit.params.index) == ["Intercept", "x"]
    assert_close(fit.params, LINE)


def test_caret_inside_I_is_a_power(T):
    assert_close(sr.fit("y ~ I(x^2)", T).params, [3.6785714286, 0.2086834734])


@pytest.mark.parametrize(
    ("expression", "column"),
    [
        ("I(3 * x^2)", lambda x: 3 * x**2),
        ("I(x^2 + 1)", lambda x: x**2 + 1),
        ("I(-x^2)", lambda x: -(x**2)),
        ("I(x^-1)", lambda x: 1 / x),
        ("I(2^x^0.5)", lambda x: 2 ** np.sqrt(x)),
        ("log(1 + x^2)", lambda x: np.log(1 + x**2)),
        ("sqrt(x)", np.sqrt),
        ("sin(x)", np.sin),
        ("log(x, 10)", np.log10),
    ],
)
def test_arithmetic_and_functions(T, expression, column):
    expected = least_squares(T.y, column(T.x.astype(float)))
    assert_close(sr.fit(f"y ~ {expression}", T).params, expected)


@pytest.mark.parametrize("formula", ["y ~ x + x^2", "y ~ x + x**2", "y ~ x^2", "y ~ x**2"])
def test_a_bare_power_of_one_variable_is_refused(T, formula):
    with pytest.raises(sr.InputError, match=r"I\(x|poly"):
        sr.fit(formula, T)


@pytest.mark.parametrize("power", ["^", "**"])
def test_a_power_of_a_sum_is_term_algebra(T, power):
    fit = sr.fit(f"y ~ (x + w){power}2", T)
    assert list(fit.params.index) == ["Intercept", "x", "w", "x:w"]
    assert_close(fit.params, least_squares(T.y, T.x, T.w, T.x * T.w))


@pytest.mark.parametrize("left", ["y - w", "y + w", "y / w", "y * w", "y^2"])
def test_the_left_side_is_arithmetic(T, left):
    T["w"] += 1
    expected = least_squares(T.eval(left.replace("^", "**")), T.x)
    assert_close(sr.fit(f"{left} ~ x", T).params, expected)


def test_dot_leaves_out_a_transformed_response(T):
    fit = sr.fit("scale(y) ~ .", T)
    assert list(fit.params.index) == ["Intercept", "x", "g[T.b]", "w"]
    assert_close(fit.params, least_squares((T.y - T.y.mean()) / T.y.std(), T.x, T.g == "b", T.w))


def test_the_response_cannot_be_a_predictor(T):
    with pytest.raises(sr.InputError, match="response"):
        sr.fit("y ~ x + y", T)


def test_removing_an_unknown_column_is_refused(T):
    with pytest.raises(sr.InputError, match="typo"):
        sr.fit("y ~ . - typo", T)


def test_minus_one_in_brackets_removes_the_intercept(T):
    result = sr.fit("y ~ x + (w - 1)", T)
    assert_close(result.params, least_squares(T.y, T.x, T.w, intercept=False))


def test_in_operator_is_nesting(T):
    result = sr.fit("y ~ x %in% g", T)
    assert_close(result.params, least_squares(T.y, T.x * (T.g == "a"), T.x * (T.g == "b")))


@pytest.mark.parametrize(
    ("formula", "named"), [("y ~ 2:x", "2"), ("y ~ x | g | w", r"\|"), ("y ~ x ~ w", "square")]
)
def test_unsupported_syntax_is_refused(T, formula, named):
    with pytest.raises(sr.InputError, match=named):
        sr.fit(formula, T)


def test_factor_makes_categories_of_numbers(T):
    expected = least_squares(T.y, T.w == 1, T.w == 2, T.w == 3)
    assert_close(sr.fit("y ~ factor(w)", T).params, expected)


def test_reference_level(T):
    assert_close(sr.fit('y ~ C(g, ref="b")', T).params, least_squares(T.y, T.g == "a"))


def test_an_unknown_reference_level_is_refused(T):
    with pytest.raises(sr.InputError, match="north"):
        sr.fit('y ~ C(g, ref="north")', T)


def test_offset_has_the_coefficient_one(T):
    fit = sr.fit("y ~ x + offset(w)", T)
    a, b = least_squares(T.y - T.w, T.x)
    assert_close(fit.params, [a, b])
    assert_close(fit.fittedvalues, a + b * T.x + T.w)


def test_TRUE_is_true(T):
    assert_close(sr.fit("y ~ poly(x, 2, raw=TRUE)", T).params, least_squares(T.y, T.x, T.x**2))


def test_exp10_is_ten_to_the_x(T):
    result = sr.fit("y ~ exp10(w)", T)
    assert_close(result.params, least_squares(T.y, 10.0**T.w))


@pytest.mark.parametrize(
    ("name", "term", "column"),
    [
        ("a.b", "log(a.b)", np.log),
        ("x", "exp(`x`)", np.exp),
        ("a b", "log(`a b`)", np.log),
        ("\N{MICRO SIGN}g", "log(\N{MICRO SIGN}g)", np.log),
        ("C", "C", np.asarray),
        ("log", "log", np.asarray),
        ("log", "log(log)", np.log),
        ("scale", "scale", np.asarray),
        ("scale", "scale(scale)", lambda x: (x - x.mean()) / x.std()),
        ("yield", "yield", np.asarray),
        ("yield", "log(yield)", np.log),
    ],
)
def test_awkwardly_named_numbers_are_found(T, name, term, column):
    fit = sr.fit(f"y ~ {term}", T.rename(columns={"x": name}))
    assert_close(fit.params, least_squares(T.y, column(T.x)))


@pytest.mark.parametrize(("name", "term"), [("class", "C(`class`)"), ("C", "C(C)")])
def test_awkwardly_named_factors_are_found(T, name, term):
    fit = sr.fit(f"y ~ {term}", T.rename(columns={"g": name}))
    assert_close(fit.params, least_squares(T.y, T.g == "b"))


def test_similarly_named_columns_keep_their_own_state(T):
    data = T.rename(columns={"x": "a b", "w": "a.b"})
    fit = sr.fit("y ~ center(`a b`) + center(`a.b`)", data)
    assert_close(fit.params, least_squares(T.y, T.x - T.x.mean(), T.w - T.w.mean()))


@pytest.mark.parametrize(("name", "formula"), [("Intercept", "Intercept"), ("x:z", "`x:z`")])
def test_a_column_named_like_a_term_is_kept_apart(T, name, formula):
    T["z"], T[name] = np.cos(T.x), T.w
    result = sr.fit(f"y ~ {formula} + x:z", T)
    assert result.params.index.is_unique
    assert_close(result.params, least_squares(T.y, T.w, T.x * T.z))


def test_two_columns_of_one_name_are_refused(T):
    with pytest.raises(sr.InputError, match="dose"):
        sr.fit("y ~ dose", T.rename(columns={"x": "dose", "w": "dose"}))


@pytest.mark.parametrize("term", ["heigth", "log(heigth)"])
def test_a_callers_array_never_stands_in_for_a_column(T, term):
    heigth = np.arange(1.0, 9.0)  # noqa: F841
    with pytest.raises(sr.InputError, match="height"):
        sr.fit(f"y ~ {term}", T.rename(columns={"x": "height"}))


@pytest.mark.parametrize("value", [np.arange(1.0, 9.0), 3.0], ids=["array", "scalar"])
def test_a_callers_variable_never_stands_in_for_a_column_in_predict(T, value):
    height = value  # noqa: F841
    fit = sr.fit("y ~ I(height * w)", T.rename(columns={"x": "height"}))
    with pytest.raises(sr.InputError, match="height"):
        fit.predict(T)


def test_scalars_and_functions_come_from_the_caller_and_are_fixed_when_fitting(T):
    power, bend = 2, np.log1p
    fit = sr.fit("y ~ I(x**power) + bend(w)", T)
    a, b, c = least_squares(T.y, T.x**power, bend(T.w))
    expected = a + b * T.x**power + c * bend(T.w)
    power, bend = 3, np.sqrt
    assert_close(fit.params, [a, b, c])
    assert_close(fit.predict(T), expected)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(x - x.mean())", lambda x: x - 4.5),
        ("I((x - np.mean(x)) / x.max())", lambda x: (x - 4.5) / 8),
        ("I(center(x) * center(x))", lambda x: (x - 4.5) ** 2),
        ("I(scale(x) + scale(x)**2)", lambda x: (x - 4.5) / 6**0.5 + (x - 4.5) ** 2 / 6),
    ],
)
def test_summaries_of_a_column_are_frozen_when_fitting(T, term, column):
    a, b = least_squares(T.y, column(T.x))
    new = T.head(3)
    assert_close(sr.fit(f"y ~ {term}", T).predict(new), a + b * column(new.x))


def test_what_cannot_be_frozen_fits_but_refuses_to_predict(T):
    T["x"] = T.x**2
    fit = sr.fit("y ~ I(x.rank())", T)
    assert_close(fit.params, LINE)
    with pytest.raises(sr.StatregError, match="rank"):
        fit.predict(T.tail(3))


@may_warn
def test_all_interactions_of_ten_variables_are_fitted():
    data = pd.DataFrame(itertools.product([-1.0, 1.0], repeat=10), columns=list("abcdefghij"))
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    result = sr.fit("y ~ (a + b + c + d + e + f + g + h + i + j)**10", data)
    assert len(result.params) == 1024
    assert_close(result.params["a:b"], np.mean(data.a * data.b * data.y))


@pytest.mark.parametrize("formula", ["y ~ (x + w", "y ~ x + w)", "y ~ x *", "y ~ x w"])
def test_syntax_errors_are_plain_text_with_a_caret(T, formula):
    with pytest.raises(sr.InputError, match=r"\^") as error:
        sr.fit(formula, T)
    assert "\x1b" not in str(error.value)


NUMBERS = ["a", "b", "log(c)", "I(a * c)", "poly(d, 2)", "bs(e, df=4)", "scale(u)", "center(v)"]
FACTORS = ["f", "g", "C(h)", "C(k, contr.sum)", "C(m, contr.helmert)", "C(q, contr.poly)"]


@may_warn
@pytest.mark.parametrize("seed", range(30))
def test_design_matrix_equals_formulaics_on_clean_data(seed):
    rng = np.random.default_rng(seed)
    n = 200
    data = pd.DataFrame({name: rng.uniform(1, 3, n) for name in "yabcdeuv"})
    for name in "fgkmq":
        data[name] = pd.Series(rng.choice(list("rst")[: rng.integers(2, 4)], n), dtype=object)
    data["h"] = rng.integers(1, 4, n)

    def term():
        variables = rng.choice(NUMBERS + FACTORS, rng.integers(1, 4), replace=False)
        return str(rng.choice([":", "*", "/"])).join(variables)

    formula = "y ~ " + " + ".join(term() for _ in range(rng.integers(1, 4)))
    formula += " - 1" * (seed % 3 == 0)
    expected = formulaic.model_matrix(formula, data).rhs
    actual = sr.fit(formula, data).design_matrix()
    assert list(actual.columns) == list(expected.columns), formula
    assert_close(actual, expected, atol=1e-10)


def test_arithmetic_on_several_columns_goes_row_by_row(T):
    product = sr.fit("y ~ I(poly(x, 2, raw=True) * w)", T).design_matrix()
    assert_close(product.iloc[:, 1:], np.column_stack([T.x * T.w, T.x**2 * T.w]))
    with pytest.raises(sr.InputError, match="own term"):
        sr.fit("y ~ I(rbf(x) * w)", T)


def test_rs_dotted_function_names_work(T):
    T["z"] = T.x.mask(T.x > 6)
    fit = sr.fit("y ~ as.factor(g) + as.numeric(x > 2) + is.na(z)", T)
    assert fit.params.index[1] == "as.factor(g)[T.b]"
    assert_close(fit.params, least_squares(T.y, T.g == "b", T.x > 2, T.x > 6))


def test_pmax_takes_every_argument_and_other_functions_refuse_extra_ones(T):
    column = sr.fit("y ~ pmax(x - 5, 0, w)", T).design_matrix().iloc[:, 1]
    assert_close(column, [1, 2, 1, 0, 3, 1, 2, 3])
    with pytest.raises(sr.InputError, match="1 argument"):
        sr.fit("y ~ exp(x / 9, 2 * w)", T)


def test_a_responses_reference_level_is_the_failure(T):
    plain, flipped = (sr.fit(f"{y} ~ x", T, family="binomial") for y in ("g", "C(g, ref='b')"))
    assert_close(flipped.params, -plain.params)
    with pytest.raises(sr.InputError, match="'z'"):
        sr.fit("C(g, ref='z') ~ x", T, family="binomial")


def test_a_functions_series_is_aligned_by_its_index(T):
    def within(x, g):
        return x.groupby(g).apply(lambda part: part - part.mean()).droplevel(0)

    def renumbered(x):
        return pd.Series(x.to_numpy() ** 2)

    T.index = list("qwertyui")
    X = sr.fit("y ~ within(x, g) + renumbered(x)", T).design_matrix()
    assert_close(X.iloc[:, 1:], np.column_stack([T.x - T.x.groupby(T.g).transform("mean"), T.x**2]))
    with pytest.raises(sr.InputError, match="order is unclear"):
        sr.fit("y ~ renumbered(x)", T.set_axis(range(7, -1, -1)))


def test_date_objects_work_in_expressions_as_datetimes_do(T):
    T["day"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(T.x, "D")).dt.date
    X = sr.fit("y ~ I(day - day.min()) + I(day > '2020-01-04')", T).design_matrix()
    assert_close(X.iloc[:, 1:], np.column_stack([T.x - 1, T.x > 3]))


def test_filling_a_rare_gap_from_other_rows_refuses_to_predict():
    df = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 2)), columns=["x", "y"])
    df.loc[501, "x"] = np.nan
    with pytest.raises(sr.InputError, match="other rows"):
        sr.fit("y ~ x.ffill()", df).predict(df[500:502])
    assert sr.fit("y ~ x.fillna(0)", df).predict(df[501:502]).notna().all()


def test_a_functions_outer_variables_are_fixed_when_fitting(T):
    knot = 3

    def hinge(x):
        return np.maximum(x - knot, 0)

    fit = sr.fit("y ~ hinge(x)", T)
    knot = 6
    assert_close(fit.predict(T), fit.fittedvalues)


def test_nesting_binds_tighter_than_crossing(T):
    fit = sr.fit("y ~ w * x %in% g", T)
    assert [term.name for term in fit.design.terms] == ["Intercept", "w", "x:g", "w:x:g"]


def test_a_power_of_the_dot_may_have_one_column(T):
    assert_close(sr.fit("y ~ .^2", T[["y", "x"]]).params, LINE)


@pytest.mark.parametrize("gap", [[1.0, np.nan], ["a", None], [[1], None]], ids=str)
def test_a_removed_column_decides_the_rows_but_is_not_needed_to_predict(T, gap):
    data = T[["y", "x"]].assign(v=[gap[0]] * 7 + [gap[1]])
    a, b = least_squares(T.y[:7], T.x[:7])
    for formula in ("y ~ x - v", "y ~ . - v"):
        fit = sr.fit(formula, data)
        assert_close(fit.predict(T[["x"]]), a + b * T.x)
    penalised = sr.fit("y ~ x - v", data, prior=sr.Ridge(1.0))
    complete = sr.fit("y ~ x", data[:7], prior=sr.Ridge(1.0))
    assert_close(sr.cross_validate(penalised, 3).error, sr.cross_validate(complete, 3).error)
    with pytest.raises(sr.InputError, match="'v' in 1 row"):
        sr.fit("y ~ x - v", data, missing="raise")


@pytest.mark.parametrize("wrap", ["I({})", "sqrt(abs(({}) / 3))", "poly({}, 1, raw=True)"])
def test_a_sum_of_hundreds_of_columns(wrap, tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 900))
    data = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0])
    signs = np.where(np.arange(900) % 3 == 2, -1, 1)
    text = "x0" + "".join(f" {'+' if s > 0 else '-'} x{k}" for k, s in enumerate(signs) if k)
    column = np.sqrt(abs(X @ signs / 3)) if "sqrt" in wrap else X @ signs
    fit = sr.fit(f"y ~ {wrap.format(text)}", data)
    assert fit.params.index[1].startswith(wrap.format(text))
    assert_close(fit.params, least_squares(data.y, column))
    fit.save(tmp_path / "fit")
    for again in (sr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert_close(again.predict(data), fit.fittedvalues)


def test_long_products_and_joined_texts(T):
    X = sr.fit(f"y ~ I((x + 1){' * x / 2' * 20}) + I(g{' + g' * 40} + '!')", T).design_matrix()
    assert_close(X.iloc[:, 1:], np.column_stack([(T.x + 1) * (T.x / 2) ** 20, T.g == "b"]))


@pytest.mark.parametrize(
    "text", ["y ~ x * g", "np.log(y) ~ {x + 1} + `a b`:C(g) - 1", "y ~ 1", "y ~ {abs(x) + abs(w)}"]
)
def test_a_formulaic_formula_has_formulaics_columns(T, text):
    T["a b"] = T.w
    formula = formulaic.Formula(text)
    y, X = formula.get_model_matrix(T, context={"abs": abs})
    expected = least_squares(y.iloc[:, 0], *X.to_numpy().T, intercept=False)
    assert_close(sr.fit(formula, T).params, expected)
    assert_close(sr.select(formula, T).best.params, expected)


@pytest.mark.parametrize("text", ["x + w", "y ~ x | g", "y + w ~ x"])
def test_a_formulaic_formula_needs_one_response_and_one_right_side(T, text):
    with pytest.raises(sr.InputError, match="one response"):
        sr.fit(formulaic.Formula(text), T)


@pytest.mark.parametrize(
    ("levels", "printed"),
    [
        (pd.cut([1, 4, 8], [0, 3, 6, 9]), "(3, 6]"),
        (pd.to_datetime(["2020-01-01", "2020-02-01", "2020-03-01"]), "2020-02-01"),
        (np.array([1.0, 5.0, 9.0]), "5"),
    ],
    ids=["bins", "dates", "numbers"],
)
def test_a_reference_level_may_be_given_as_it_is_printed(T, levels, printed):
    codes = T.x.to_numpy() % 3
    fit = sr.fit(f"y ~ C(v, ref='{printed}')", T.assign(v=levels[codes]))
    assert_close(fit.params, least_squares(T.y, codes == 0, codes == 2))
    assert fit.design.references() == {"v": levels[1]}


def test_formulaics_way_to_name_a_base_still_names_a_level(T):
    expected = least_squares(T.y, T.w == 0, T.w == 1, T.w == 3)
    for contrasts in ("contr.treatment(base=2)", "Treatment(2)"):
        assert_close(sr.fit(f"y ~ C(w, {contrasts})", T).params, expected)


def test_the_numbers_of_a_factor_are_those_of_its_training_levels(T):
    T["o"] = pd.Categorical(T.g, ["b", "a"])
    a, b = least_squares(T.y, np.where(T.g == "b", 1, 2))
    fit = sr.fit("y ~ as.numeric(o)", T)
    assert_close(fit.predict({"o": ["a", None]}), [a + 2 * b, np.nan])
    with pytest.raises(sr.InputError, match="'z'"):
        fit.predict({"o": ["z"]})


@pytest.mark.parametrize(
    "term", ["cut(x, 3)", "relevel(g, 'b')", "as.numeric(factor(g)):x", "standardize(x)", "x - v"]
)
def test_what_is_learnt_from_partitions_is_what_is_learnt_in_memory(T, term):
    dd = pytest.importorskip("dask.dataframe")
    data = T.assign(v=T.w.where(T.x != 3)).sort_values("g", ascending=False, ignore_index=True)
    parts = dd.from_pandas(data, npartitions=4)
    assert_close(sr.fit(f"y ~ {term}", parts).params, sr.fit(f"y ~ {term}", data).params)


def test_too_many_interactions_are_refused_before_any_column_is_made(monkeypatch):
    names = [f"x{k}" for k in range(15)]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 16)), columns=["y", *names])
    monkeypatch.setattr("statreg.spec.build", pytest.fail)
    with pytest.raises(sr.InputError, match=r"32,768 terms.*10,000"):
        sr.fit(f"y ~ ({' + '.join(names)})^15", data)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ pre-test", "backticks: `pre-test`"),
        ("y ~ log(pre-test)", "backticks: `pre-test`"),
        ("pre-test ~ x", "backticks: `pre-test`"),
        ("y ~ x + dose (mg)", r"backticks: `dose \(mg\)`"),
        ("y ~ (x > 3)", r"I\(x > 3\)"),
        ("y ~ w + x == 3", r"inside I\(\)"),
        ("y ~ x %% 2", r"inside I\(\)"),
        ("y ~ -x * w", "no term on the left"),
        ("y ~ s(x)", r"rbf\(x\)"),
        ("y ~ te(x, w)", r"rbf\(x, z\)"),
        ("y ~ rbf(x, k=5)", "no setting 'k'.*'centers'"),
        ("y ~ bs(x, dof=5)", "no setting 'dof'.*'df'.*'lower_bound'"),
        ("y ~ center(x, 2)", "too many"),
        ("y ~ C(g, base='a')", "no setting 'base'.*'ref'"),
        ("y ~ cut(x)", "missing.*'breaks'"),
        ("cbind(y, w) ~ x", "one response"),
        ("y ~ as.numeric(g)", r"as.numeric\(factor"),
        ("y ~ relevel(factor(w), 0)", "position.*ref='0'"),
        ("y ~ relevel(g, 'z')", "'z' is not among"),
        ("y ~ cut(x, c(1, 1, 9))", "distinct"),
        ("y ~ C(w, contr.treatment(3))", "for 3 levels, but there are 4"),
        ("y ~ C(w, contr.poly([1, 2]))", "score for each of 4 levels"),
        pytest.param("y ~ x" + " " * 10**6, "1,000,005 characters", id="length"),
        ("y ~ " + ":".join(f"C(x > {k / 2 + 1})" for k in range(9)), "9 factors.*limit is 8"),
    ],
)
def test_a_refusal_names_its_cause(T, formula, message):
    with pytest.raises(sr.InputError, match=message) as error:
        sr.fit(formula, T.assign(**{"pre-test": T.w + 1, "dose (mg)": T.w}))
    assert "__init__" not in str(error.value) and str(error.value).isascii()
