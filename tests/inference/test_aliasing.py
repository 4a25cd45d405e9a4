"""Which columns are aliased: each fit must equal that of the formula without them."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares

import statreg as sr


def panel(units, periods=8):
    random, n = np.random.default_rng(0), units * periods
    data = pd.DataFrame({"id": np.arange(n) // periods, "period": np.arange(n) % periods + 1})
    data["educ"] = random.integers(8, 18, units)[data.id]
    data["treat"] = (np.arange(units) % 2)[data.id]
    data["region"] = np.array(list("nsw"))[data.id % 3]
    data["age"] = data.period + random.integers(18, 30, units)[data.id]
    data["x"] = random.normal(size=n)
    data["y"] = data.x + data.educ / 10 + data.treat * (data.period > 5) + random.normal(size=n)
    data["count"] = 1 + random.poisson(np.exp(data.x / 3))
    data["share"] = random.integers(1, 10, n) / 10
    return data.assign(ten=10, treated=data.treat == 1)


def aliased(fit):
    return list(fit.params.index[fit.params.isna()])


@pytest.mark.parametrize("units", [12, 150])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {}),
        ("y", {"cov": "HC1"}),
        ("y", {"family": "huber"}),
        ("y", {"family": sr.StudentT(5)}),
        ("y", {"prior": {"x": sr.Ridge(3.0)}}),
        ("y", {"prior": {"x": sr.Lasso(3.0)}}),
        ("count", {"family": "poisson"}),
        ("share", {"family": "binomial", "weights": "ten"}),
    ],
)
def test_what_a_factor_spans_is_aliased(units, response, options):
    data = panel(units)
    fit = sr.fit(f"{response} ~ educ + region + age + x + C(period) + C(id)", data, **options)
    plain = sr.fit(f"{response} ~ x + C(period) + C(id)", data, **options)
    assert (fit.design.largest_factor is not None) == (units > 100)
    assert aliased(fit) == ["educ", "region[T.s]", "region[T.w]", "age"]
    assert_close(fit.tidy().loc[plain.params.index], plain.tidy(), 1e-6, 1e-9)
    assert_close(fit.predict(data), plain.fittedvalues, 1e-6, 1e-9)


@pytest.mark.parametrize("units", [12, 150])
def test_a_median_fit_aliases_the_same_columns(units):
    fit, plain = (
        sr.fit(f"y ~ {terms} + C(id)", panel(units, 7), family="laplace")
        for terms in ("educ + x", "x")
    )
    assert aliased(fit) == ["educ"]
    assert_close(fit.params.dropna(), plain.params, 1e-6, 1e-8)


@pytest.mark.parametrize("units", [4, 150])
@pytest.mark.parametrize("treat", ["treat", "treated"])
@pytest.mark.parametrize("base", [1, 5])
def test_an_event_study_is_measured_from_the_reference_period(units, treat, base):
    data = panel(units)
    fit = sr.fit(f"y ~ C(period, ref={base}):{treat} + C(id) + C(period, ref={base})", data)
    slopes = fit.params[[":" in name for name in fit.params.index]]
    means = data.groupby(["treat", "period"]).y.mean()
    gaps = means[1] - means[0]
    assert_close(slopes, (gaps - gaps[base]).mask(gaps.index == base))
    assert len(aliased(fit)) == 1


def test_the_reference_period_holds_beside_another_coding_of_the_same_factor():
    fit = sr.fit("y ~ C(period, ref=5):treat + C(id) + C(period)", panel(20))
    assert aliased(fit) == ["C(period, ref=5)[5]:treat"]


def test_crossed_factors_span_what_varies_by_their_cells():
    data = panel(12).assign(policy=lambda d: (d.region == "s") & (d.period > 4))
    for policy in ("policy", "I(1.0 * policy)"):
        fit = sr.fit(f"y ~ {policy} + x + region * C(period)", data)
        assert fit.params.isna().tolist() == [at == 1 for at in range(len(fit.params))]


def test_a_sequential_anova_still_follows_the_formula():
    data = panel(12)
    table = sr.anova(sr.fit("y ~ period + C(period)", data), type=1)
    line = np.polyval(least_squares(data.y, data.period)[::-1], data.period)
    means = data.groupby("period").y.transform("mean")
    assert table.df.tolist()[:2] == [1, 6]
    assert_close(table.sum_sq[:2], [((line - line.mean()) ** 2).sum(), ((means - line) ** 2).sum()])


def test_tables_effects_and_saved_fits_say_so(tmp_path):
    fit = sr.fit("y ~ educ + x + C(id)", panel(30))
    fit.save(tmp_path / "fit.statreg")
    for model in (fit, sr.load(tmp_path / "fit.statreg")):
        assert ["educ", "aliased"] in map(str.split, sr.table(model).as_text().splitlines())
        assert any("not estimated: 'educ'." in note for note in model.notes)
    with pytest.warns(sr.StatregWarning, match="aliased"):
        assert sr.effects(fit, ["educ", "x"]).estimate.isna().tolist() == [True, False]


def test_a_dask_fit_aliases_the_same_columns():
    dd, data = pytest.importorskip("dask.dataframe"), panel(12)
    fit = sr.fit("y ~ educ + x + C(id)", dd.from_pandas(data, npartitions=3))
    assert_close(fit.tidy().drop("educ"), sr.fit("y ~ x + C(id)", data).tidy())
