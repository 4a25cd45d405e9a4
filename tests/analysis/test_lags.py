"""A lag in the formula gives what the same lag, made a column beforehand, gives."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close

import statreg as sr


def before(column):
    return f"lag({column}, by=firm, time=year)"


@pytest.fixture(scope="module")
def panel():
    """Shuffled rows with a gap, and each lag as a column too."""
    data = sr.datasets.load("grunfeld").drop(index=[7, 50]).sample(frac=1, random_state=0)
    data["rich"] = data.capital > data.capital.median()
    data["size"] = np.where(data.value > 500, "large", "small")
    data["rank"] = data.value.rank().astype(int) % 3
    earlier = data.assign(year=data.year + 1)
    return data.merge(earlier, "left", ["firm", "year"], suffixes=("", "_1"))


def pair(panel, formula, **options):
    columns = ["invest", "value", "rich", "size", "rank"]
    lagged = formula.format(**{name: before(name) for name in columns})
    plain = formula.format(**{name: f"{name}_1" for name in columns})
    return sr.fit(lagged, panel, **options), sr.fit(plain, panel, **options)


CASES = [
    ("invest ~ {invest} + value + {value}", {}),
    ("I(invest - {invest}) ~ bs(log({value}), df=4) + I(value - {value})", {}),
    ("invest ~ {size} * value + {rich} + C({rank}) | firm", {"cov": sr.Cluster("firm")}),
    ("invest ~ {invest} + C({rich}) + value", {"prior": sr.Ridge(3.0)}),
    ("invest ~ capital + [value ~ {value}]", {}),
]


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_folds_and_samples_keep_each_rows_lags(panel, formula, options):
    lagged, plain = pair(panel, formula, **options)
    assert_close(*(sr.cross_validate(fit, 3).predictions for fit in (lagged, plain)), 1e-8)
    assert_close(*(sr.bootstrap(fit, repeats=2).draws for fit in (lagged, plain)), 1e-8)


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_a_lag_has_an_effect_of_its_own(panel, formula, options):
    found, expected = map(sr.effects, pair(panel, formula, **options))
    assert_close(found[["estimate", "se"]], expected[["estimate", "se"]], 1e-7)
    for name, column in zip(found.index, expected.index, strict=True):
        assert before(column[:-2]) in name if column.endswith("_1") else name == column


def test_a_lag_can_be_set(panel):
    lagged, plain = pair(panel, "invest ~ poly({value}, 2) * capital | firm")
    found = sr.effects(lagged, "capital", at={before("value"): 900})
    assert_close(found.estimate, sr.effects(plain, "capital", at={"value_1": 900}).estimate)


def test_selection_among_lags(panel):
    early, late = panel[panel.year < 1948], panel[panel.year >= 1948]
    formulas = [["invest ~ value", f"invest ~ {x}"] for x in (before("invest"), "invest_1")]
    for options in ({"criterion": "aic"}, {"folds": 3}):
        with pytest.warns(sr.StatregWarning, match="Left out of every"):
            found, expected = (sr.select(each, panel, **options) for each in formulas)
        assert_close(found.error, expected.error)
    # As in `predict`, new rows find their lags among themselves.
    found = sr.select(formulas[0][1], early, validation=late)
    expected = sr.select(formulas[1][1], early, validation=late[late.year > 1948])
    assert_close(found.error, expected.error)


def test_what_has_no_one_answer_is_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
    for formula in ("y ~ lag(x.rank())", "y ~ lag(poly(x, 2))"):
        for call in (sr.cross_validate, sr.effects):
            with pytest.raises(sr.InputError, match="depends on the other rows"):
                call(sr.fit(formula, data))
    with pytest.raises(sr.InputError, match="depends on the other rows"):
        sr.select("y ~ lag(x)", data[:20], validation=data[20:])


def test_means_and_contrasts_hold_a_lag_as_they_would_a_column(panel, tmp_path):
    lagged, plain = pair(panel, "invest ~ size + {rich} + {size} + {value} + I({value}^2)")
    numbers = ["estimate", "se"]
    assert_close(sr.means(lagged, "size")[numbers], sr.means(plain, "size")[numbers])
    for name in ("rich", "size"):
        expected = sr.contrasts(plain, f"{name}_1")
        assert_close(sr.contrasts(lagged, before(name))[numbers], expected[numbers])
    lagged.save(tmp_path / "fit")
    assert_close(sr.load(tmp_path / "fit").params, lagged.params)


def test_frequency_weights_are_named_as_what_a_lag_cannot_have(panel):
    with pytest.raises(sr.InputError, match="no meaning under Frequency"):
        sr.fit(f"invest ~ {before('value')}", panel.assign(n=2), weights=sr.Frequency("n"))


@pytest.mark.parametrize(
    ("units", "bias"), [("| firm", "too low"), ("+ firm", "too low"), ("+ (1 | firm)", "too high")]
)
def test_a_lagged_response_beside_the_units_effects_has_a_note(panel, units, bias):
    dynamic = sr.fit(f"log(invest) ~ log({before('invest')}) {units}", panel)
    assert any(bias in note for note in dynamic.notes)
    static = sr.fit(f"log(invest) ~ log({before('value')}) {units}", panel)
    by_year = sr.fit(f"invest ~ {before('invest')} {units.replace('firm', 'year')}", panel)
    assert not any(bias in note for note in (*static.notes, *by_year.notes))
