"""Inverse prediction, against MASS's dose.p, Fieller's formula and the bands themselves."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, may_warn, reference
from scipy import stats

import statreg as sr

BIRDS = sr.datasets.load("penguins").dropna()
ENGEL = sr.datasets.load("engel")
ENDS = ["lower", "upper"]


def line(slope, seed=0, n=12):
    x = np.linspace(1, 10, n)
    return pd.DataFrame({"x": x, "y": 2 + slope * x + np.random.default_rng(seed).normal(size=n)})


def fieller(fit, y, noise=0.0):
    """The roots in x of (a + bx − y)² = t² var(a + bx), in order."""
    (a, b), V = fit.params, fit.cov_params().to_numpy()
    t2 = stats.t.ppf(0.975, fit.df_resid) ** 2
    terms = [b * b, 2 * b * (a - y), (a - y) ** 2] - t2 * np.array(
        [V[1, 1], 2 * V[0, 1], V[0, 0] + noise]
    )
    return np.sort(np.roots(terms))


@pytest.mark.parametrize("case", reference("answers")[2]["dose"], ids=lambda case: case["link"])
def test_dose_p(case):
    fit = sr.fit("sex ~ body_mass_g", BIRDS, family=sr.Binomial(case["link"]))
    table = sr.invert(fit, [0.25, 0.5, 0.75], over="body_mass_g")
    assert_close(table[["estimate", "se"]].T, [case["estimate"], case["se"]], 1e-6)


def test_fiellers_interval_for_a_mean_and_for_new_readings():
    fit = sr.fit("y ~ x", line(1.0))
    assert_close(sr.invert(fit, 7)[ENDS], [fieller(fit, 7)])
    assert_close(sr.invert(fit, 7, kind="prediction")[ENDS], [fieller(fit, 7, fit.scale)])
    three = sr.invert(fit, 7, kind="prediction", weights=3)
    assert_close(three[ENDS], [fieller(fit, 7, fit.scale / 3)])
    assert_close(three.estimate, [(7 - fit.params.iloc[0]) / fit.params.iloc[1]], 1e-10)


@pytest.mark.parametrize(
    ("formula", "options", "call"),
    [
        ("foodexp ~ rbf(log(income))", {}, {}),
        ("foodexp ~ bs(income, df=4)", {"cov": sr.Cluster(ENGEL.index % 12)}, {}),
        ("foodexp ~ log(income)", {"family": "gamma"}, {"kind": "prediction"}),
        ("foodexp ~ I(1 / income)", {"family": sr.Gamma("inverse")}, {}),
        ("log10(foodexp) ~ sqrt(income)", {}, {"scale": "original"}),
        ("log(foodexp) ~ log(income)", {}, {"scale": "original", "kind": "prediction"}),
    ],
)
@may_warn
def test_the_band_meets_y_at_each_end(formula, options, call):
    fit, call = sr.fit(formula, ENGEL, **options), {"kind": "mean"} | call
    table = sr.invert(fit, 600, **call)
    band = fit.predict_interval({"income": table[["estimate", *ENDS]].iloc[0].to_numpy()}, **call)
    assert_close([band.upper[1], band.lower[2]], [600, 600], 1e-7)
    assert_close(band["mean"][0], 600, 1e-7 if call["kind"] == "mean" else 0.02)


def test_groups_and_held_columns(tmp_path):
    fit = sr.fit("sex ~ body_mass_g * species + bill_depth_mm", BIRDS, family="binomial")
    table = sr.invert(fit, 0.5, "body_mass_g", {"bill_depth_mm": [16, 17]}, by="species")
    assert_close(fit.predict(table.assign(body_mass_g=table.estimate)), np.full(6, 0.5))
    fit.save(tmp_path / "fit")
    again = sr.invert(
        sr.load(tmp_path / "fit"), 0.5, "body_mass_g", {"bill_depth_mm": [16, 17]}, by="species"
    )
    pd.testing.assert_frame_equal(again, table)


def test_no_solution_and_several():
    fit = sr.fit("y ~ poly(x, 2)", line(0).assign(y=lambda d: d.y - (d.x - 5) ** 2))
    with pytest.warns(sr.StatregWarning, match="never reaches"):
        table = sr.invert(fit, 50)
    assert table.note.item() == "no solution" and table[["estimate", *ENDS]].isna().all(axis=None)
    with pytest.warns(sr.StatregWarning, match="more than once"):
        table = sr.invert(fit, -6)
    assert (
        list(table.note) == ["several solutions"] * 2 and table.upper.iloc[0] < table.lower.iloc[1]
    )
    assert_close(fit.predict({"x": table.estimate.to_numpy()}), [-6, -6])


@may_warn
def test_a_flat_line_gives_an_unbounded_interval():
    fit = sr.fit("y ~ x", line(0, seed=1))
    for y in (2.2, 10):  # the whole line, and then two rays
        with pytest.warns(sr.StatregWarning, match="interval is open"):
            table = sr.invert(fit, y)
        assert list(table[ENDS].iloc[0]) == [-np.inf, np.inf] and "unbounded" in table.note.item()
    assert "has a gap" in table.note.item()
    assert list(sr.invert(sr.fit("y ~ log(x)", line(0, seed=1)), 2.2)[ENDS].iloc[0]) == [0, np.inf]


def test_extrapolation_and_the_ends_of_the_data():
    exact = sr.fit("y ~ x", pd.DataFrame({"x": [0.0, 1, 2, 3], "y": [1.0, 3, 5, 7]}))
    assert_close(sr.invert(exact, [1, 3, 7]).estimate, [0, 1, 3], atol=1e-9)
    with pytest.warns(sr.StatregWarning, match="outside the range"):
        assert_close(sr.invert(exact, -201).estimate, [-101])


def test_a_date_is_solved_for_as_a_date():
    start = pd.Timestamp("2020-01-01")
    data = line(1.0).assign(day=lambda d: start + pd.to_timedelta(d.x, "D"))
    days, plain = (
        sr.invert(sr.fit(f"y ~ {x}", data), 7)[["estimate", *ENDS]] for x in ("day", "x")
    )
    assert_close((days - start) / pd.Timedelta(days=1), plain, 1e-6)


def test_coverage_of_calibration():
    rng, x = np.random.default_rng(0), np.linspace(1, 10, 8)
    covered = []
    for _ in range(25):
        fit = sr.fit("y ~ log(x)", {"x": x, "y": 10 * np.log(x) + rng.normal(size=8) / 2})
        table = sr.invert(fit, 10 * np.log(4) + rng.normal(size=25) / 2, kind="prediction")
        covered.append(((table.lower < 4) & (table.upper > 4)).mean())
    assert 0.91 < np.mean(covered) < 0.98


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": 50}, "between 0 and 1"),
        ({"y": "half"}, "number"),
        ({"y": [0.5, np.nan]}, "missing"),
        ({"over": "species"}, "numeric column"),
        ({"over": None}, "numeric column"),
        ({"at": {"body_mass_g": 4000}}, "solved for"),
        ({"kind": "prediction"}, "continuous"),
        ({"weights": 2}, "kind='prediction'"),
        ({"scale": "original"}, "undoes a log"),
    ],
)
def test_a_refusal_gives_the_cause(options, message):
    fit = sr.fit("sex ~ body_mass_g + bill_depth_mm + species", BIRDS, family="binomial")
    with pytest.raises(sr.InputError, match=message):
        sr.invert(fit, **{"y": 0.5, "over": "body_mass_g"} | options)


def test_a_reading_beside_a_random_intercept_is_from_a_new_group():
    data = line(2.0, n=40).assign(plate=np.arange(40) % 8)
    fit = sr.fit("y ~ x + (1 | plate)", data.assign(y=data.y + data.plate / 2))
    ends = sr.invert(fit, 14, kind="prediction")[ENDS].iloc[0].to_numpy()
    band = fit.predict_interval({"x": ends})
    assert_close([band.upper[0], band.lower[1]], [14, 14], 1e-6)


DOSES = pd.DataFrame({"x": np.repeat([1.0, 2, 3, 4, 5], 4), "y": [0] * 9 + [1] * 11})


@pytest.mark.parametrize(
    ("data", "family", "y", "eta"), [(DOSES, "binomial", 0.5, 0), (line(1), "laplace", 9, 9)]
)
def test_a_fit_s_own_test_is_at_its_level_at_each_end(data, family, y, eta):
    fit = sr.fit("y ~ x", data, family=family)
    table = sr.invert(fit, y)
    assert fit.uncertainty.inversion.label in table.attrs["notes"][-1]
    assert_close(sr.estimate(fit, f"({eta} - Intercept) / x")[ENDS], table[ENDS], 1e-4)
    for end, outwards in zip(table[ENDS].iloc[0], (-1e-3, 1e-3), strict=True):
        # With the input measured from a point, the intercept is the curve there.
        inside, outside = (
            sr.fit("y ~ x", data.assign(x=data.x - end - step), family=family).test(
                f"Intercept = {eta}"
            )
            for step in (-outwards, outwards)
        )
        assert outside.pvalue < 0.05 < inside.pvalue


def test_a_slope_that_its_own_test_cannot_tell_from_zero_leaves_no_bound():
    fit = sr.fit("y ~ x", DOSES.assign(y=[0, 1] * 9 + [1, 1]), family="binomial", prior="jeffreys")
    with pytest.warns(sr.StatregWarning, match="interval is open|gap"):
        assert sr.invert(fit, 0.55)[ENDS].iloc[0].tolist() == [-np.inf, np.inf]
    assert sr.estimate(fit, "-Intercept / x")[ENDS].iloc[0].tolist() == [-np.inf, np.inf]


def test_a_monotone_function_keeps_the_fit_s_own_interval():
    random = np.random.default_rng(1)
    z, u, e = random.normal(size=(3, 200))
    weak = sr.fit("y ~ [x ~ z]", {"z": z, "x": 0.3 * z + u, "y": 2 * (0.3 * z + u) + u + e / 2})
    for fit in (sr.fit("y ~ x", DOSES, family="binomial"), weak):
        own = fit.tidy().loc["x"]
        table = sr.estimate(fit, ["100 * (exp(x) - 1)", "1 / x", "log(x)"])
        ends = own[ENDS].to_numpy(float)
        assert_close(table[ENDS], [100 * np.expm1(ends), 1 / ends[::-1], np.log(ends)], 1e-4)
        assert_close(table.p.iloc[[0, 2]], [own.p, fit.test("x = 1").pvalue], 1e-4)
    with pytest.warns(sr.StatregWarning, match="Wald's"):
        sr.estimate(weak, "x * Intercept")
