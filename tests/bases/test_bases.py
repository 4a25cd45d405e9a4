"""Polynomials, splines and scaling: what they learn, and from which rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares, may_warn
from scipy.interpolate import BSpline, CubicSpline

import statreg as sr


@pytest.fixture
def curve():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, 60))
    return pd.DataFrame({"x": x, "y": 3 + np.sin(x) + rng.normal(0, 0.2, 60)})


def orthogonal_polynomials(x, degree):
    """R's poly: orthonormal, with positive leading coefficients."""
    x = np.asarray(x, float)
    q, r = np.linalg.qr(np.vander((x - x.mean()) / x.std(), degree + 1, increasing=True))
    return (q * np.sign(r.diagonal()))[:, 1:]


def cubic_b_splines(x, training, knots):
    """R's bs, with its outermost polynomials extended."""
    knots = np.r_[[training.min()] * 4, knots, [training.max()] * 4]
    return BSpline(knots, np.eye(len(knots) - 4), 3)(x)[:, 1:]


def natural_spline_fit(data, knots):
    basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(data.x)
    return basis @ least_squares(data.y, basis, intercept=False)


def test_scale_with_a_missing_value(T):
    fit = sr.fit("y ~ scale(x)", T.assign(x=T.x.mask(T.x == 3)))
    assert fit.nobs == 7
    assert_close(fit.params, [9.4, 5.084234893])


@pytest.mark.parametrize(
    "term", ["center(x)", "poly(x, 2)", "bs(x, df=4)", "ns(x, df=3)", "cr(x, df=3)", "cc(x, df=3)"]
)
def test_a_missing_value_costs_only_its_row(T, term):
    fit = sr.fit(f"y ~ {term}", T.assign(x=T.x.mask(T.x == 3)))
    assert fit.nobs == 7
    assert_close(fit.params, sr.fit(f"y ~ {term}", T[T.x != 3]).params)


@pytest.mark.parametrize(
    ("term", "basis"),
    [
        ("center(x)", lambda x: x - x.mean()),
        ("scale(x)", lambda x: (x - x.mean()) / x.std(ddof=1)),
        ("poly(x, 3)", lambda x: orthogonal_polynomials(x, 3)),
        ("bs(x, df=4)", lambda x: cubic_b_splines(x, x, [np.median(x)])),
    ],
)
def test_a_basis_learns_from_rows_that_are_dropped_later(curve, term, basis):
    expected = least_squares(curve.y[5:], basis(curve.x.to_numpy())[5:])
    curve.loc[:4, "y"] = np.nan
    assert_close(sr.fit(f"y ~ {term}", curve).params, expected)


@pytest.mark.parametrize("degree", [3, 4])
def test_poly_needs_more_distinct_values_than_its_degree(T, degree):
    with pytest.raises(sr.InputError, match=r"distinct|unique"):
        sr.fit(f"y ~ poly(x, {degree})", T.assign(x=T.x % 3))


@pytest.mark.parametrize("term", ["poly(x, 0)", "poly(x, 0, raw=True)"])
def test_poly_of_degree_zero_has_no_columns(T, term):
    assert_close(sr.fit(f"y ~ {term}", T).params, [T.y.mean()])


@may_warn
def test_raw_powers_of_integers_do_not_overflow(curve):
    curve["year"] = np.arange(1960, 2020)
    design = sr.fit("y ~ poly(year, 6, raw=True)", curve).design_matrix()
    assert [name[-3:] for name in design.columns[1:]] == [f"[{k}]" for k in range(1, 7)]
    assert_close(design, np.vander(curve.year.astype(float), 7, increasing=True), rtol=1e-14)


@pytest.mark.parametrize(
    ("term", "dtype", "unit", "column"),
    [
        ("a:b", "int8", 15, lambda a, b: a * b),
        ("a:b", "int64", 10**10, lambda a, b: a * b),
        ("I(a * b)", "int32", 10**5, lambda a, b: a * b),
        ("I(b - a)", "uint8", 1, lambda a, b: b - a),
        ("I(a - b)", "uint64", 1, lambda a, b: a - b),
        ("log(a)", "int8", 1, lambda a, b: np.log(a)),
    ],
)
def test_integers_get_float64_arithmetic(T, term, dtype, unit, column):
    a, b = T.x * unit, T.w * unit
    fit = sr.fit(f"y ~ {term}", T.assign(a=a.astype(dtype), b=b.astype(dtype)))
    assert_close(fit.params, least_squares(T.y, column(a.astype(float), b.astype(float))))


@pytest.mark.parametrize("form", ["epoch", "s", "ms", "us", "ns"])
def test_poly_of_times(curve, form):
    times = pd.date_range("2024-01-01", periods=len(curve), freq="D")
    curve["t"] = times.as_unit("ns").astype("int64") if form == "epoch" else times.as_unit(form)
    expected = least_squares(curve.y, orthogonal_polynomials(np.arange(len(curve)), 3))
    assert_close(sr.fit("y ~ poly(t, 3)", curve).params, expected)


def test_bs_extends_beyond_the_training_range_with_a_warning(curve):
    fit = sr.fit("y ~ bs(x, knots=[3, 6])", curve)
    params = least_squares(curve.y, cubic_b_splines(curve.x, curve.x, [3, 6]))
    new = pd.DataFrame({"x": [-1.0, 5.0, 11.0]})
    with pytest.warns(sr.StatregWarning, match=r"range|outside|beyond"):
        predicted = fit.predict(new)
    assert_close(predicted, params[0] + cubic_b_splines(new.x, curve.x, [3, 6]) @ params[1:])


def test_bs_sorts_its_knots(curve):
    expected = least_squares(curve.y, cubic_b_splines(curve.x, curve.x, [2, 5, 7]))
    assert_close(sr.fit("y ~ bs(x, knots=[7, 2, 5])", curve).params, expected)


@pytest.mark.parametrize("knots", [[5, 5, 5, 5, 5], [5, 40]], ids=["tied", "outside"])
def test_bs_checks_its_knots(curve, knots):
    with pytest.raises(sr.InputError, match="knot"):
        sr.fit(f"y ~ bs(x, knots={knots})", curve)


@pytest.mark.parametrize("basis", ["cr", "cc"])
def test_cubic_splines_are_centred(curve, basis):
    fit = sr.fit(f"y ~ {basis}(x, df=4)", curve)
    assert fit.params.notna().sum() == 5
    assert_close(fit.design_matrix().mean(), [1, 0, 0, 0, 0], atol=1e-12)


def test_ns_has_knots_at_quantiles_of_all_values(curve):
    curve["x"] = np.round(curve.x**2 / 10)
    expected = natural_spline_fit(curve, np.quantile(curve.x, [0, 1 / 3, 2 / 3, 1]))
    assert_close(sr.fit("y ~ ns(x, df=3)", curve).fittedvalues, expected)


@pytest.mark.parametrize("value", [1.0, 0.1])
@pytest.mark.parametrize("rows", [3, 8])
def test_scale_of_a_constant_is_refused(T, value, rows):
    with pytest.raises(sr.InputError, match="dose"):
        sr.fit("y ~ scale(dose)", T.head(rows).assign(dose=value))


@pytest.mark.parametrize(("basis", "df"), [("cr", 2), ("cr", 9), ("cc", 1), ("cc", 6)])
def test_cubic_splines_span_scipys_natural_and_periodic_ones(curve, basis, df):
    is_cyclic = basis == "cc"
    knots = np.quantile(curve.x, np.linspace(0, 1, df + 1 + is_cyclic))
    values = np.eye(df + 1)[[*range(df + 1), 0] if is_cyclic else slice(None)]
    columns = CubicSpline(knots, values, bc_type="periodic" if is_cyclic else "natural")
    params = least_squares(curve.y, columns(curve.x), intercept=False)
    fit = sr.fit(f"y ~ {basis}(x, {df})", curve)
    assert_close(fit.fittedvalues, columns(curve.x) @ params)
    if is_cyclic:
        assert_close(fit.predict({"x": [-31.0, 47.0]}), columns([-31.0, 47.0]) @ params)


@pytest.mark.parametrize(
    ("term", "message"), [("cr(x, 1)", "df must be .* from 2"), ("cc(x, knots=[])", "needs a knot")]
)
def test_a_cubic_spline_needs_an_inner_knot(curve, term, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit(f"y ~ {term}", curve)
