"""Gaussian radial bases: the formula, and the smoother that needs no settings."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares, may_warn, reference
from scipy.special import expit, ndtr, ndtri

import statreg as sr

NOISE = 0.3

# The curves and the generator have twins in reference/gam.R.
CURVES = {
    "line": lambda x: 2 * x,
    "sine": lambda x: np.sin(2 * np.pi * x),
    "waves": lambda x: np.sin(8 * np.pi * x),
    "growth": lambda x: np.exp(4 * x) / 20,
    "runge": lambda x: 2 / (1 + 25 * (2 * x - 1) ** 2),
    "bump": lambda x: 2 * x + 2 * np.exp(-(((x - 0.5) / 0.06) ** 2)),
    "step": lambda x: np.tanh(30 * (x - 0.4)),
    "kink": lambda x: 4 * np.abs(x - 0.6),
    "chirp": lambda x: np.sin(5 * np.pi * x**2),
}


def uniforms(count, state):
    return np.array([state := 48271 * state % 2147483647 for _ in range(count)]) / 2147483647


def bumps(points, centers, bandwidth):
    points, centers = np.c_[points], np.c_[centers]
    return np.exp(-((points[:, None] - centers) ** 2).sum(axis=2) / (2 * bandwidth**2))


def rmse(fitted, truth):
    return np.sqrt(np.mean((np.asarray(fitted) - np.asarray(truth)) ** 2))


def strengths(fit, term):
    """Each column's x'r / beta, which under a Gaussian prior is its penalty."""
    columns = fit.design_matrix().filter(like=term)
    params = fit.params[columns.columns]
    return (columns.T @ fit.resid / params)[params.abs() > 1e-2 * params.abs().max()].to_numpy()


@pytest.fixture
def sine():
    return sr.datasets.load("sine")


@pytest.fixture
def plane():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(size=(2, 500))
    return pd.DataFrame(
        {"x": x, "z": z, "g": rng.choice(["a", "b"], 500), "noise": rng.normal(0, NOISE, 500)}
    )


def test_given_centres_and_bandwidth(sine):
    fit = sr.fit("y ~ rbf(x, centers=[0.2, 0.5, 0.9], bandwidth=0.15)", sine, prior="flat")
    basis = bumps(sine.x, [0.2, 0.5, 0.9], 0.15)
    assert_close(fit.design_matrix().iloc[:, 1:], basis, atol=1e-14)
    assert_close(fit.params, least_squares(sine.y, basis))


def test_given_centres_in_two_columns_are_in_the_datas_units(plane):
    plane["z"] *= 10
    centers = [[0.2, 1.0], [0.5, 5.0], [0.9, 7.0]]
    fit = sr.fit("noise ~ rbf(x, z, centers=centers, bandwidth=2)", plane, prior="flat")
    assert_close(fit.design_matrix().iloc[:, 1:], bumps(plane[["x", "z"]], centers, 2), atol=1e-14)


@pytest.mark.parametrize("columns", ["x", "x, z"])
def test_a_count_of_centres(plane, columns):
    assert len(sr.fit(f"noise ~ rbf({columns}, centers=7)", plane).params) == 8


def test_every_training_row_as_a_prototype(sine):
    train, new = sine.iloc[::5], sine.iloc[2:190:20]
    prior = sr.Ridge(0.5, standardize=False)
    fit = sr.fit('y ~ rbf(x, centers="all", bandwidth=0.1) - 1', train, prior=prior)
    basis = bumps(train.x, train.x, 0.1)
    params = np.linalg.solve(basis.T @ basis + 0.5 * np.eye(len(train)), basis.T @ train.y)
    assert_close(fit.params, params, atol=1e-10)
    assert_close(fit.predict(new), bumps(new.x, train.x, 0.1) @ params)


@pytest.mark.parametrize("setting", ["bandwidth=0", "bandwidth=-1", "centers=0", 'centers="some"'])
def test_bad_settings_are_named(sine, setting):
    with pytest.raises(sr.InputError, match=setting.split("=")[0]):
        sr.fit(f"y ~ rbf(x, {setting})", sine)


def test_beside_textbook_bumps_only_they_are_penalised_and_all_alike(plane):
    plane["y"] = CURVES["waves"](plane.x) + plane.noise
    fit = sr.fit("y ~ poly(x, 5) + rbf(x, centers=25)", plane)
    assert np.abs(np.vander(plane.x, 6).T @ fit.resid.to_numpy()).max() < 1e-7
    lam = strengths(fit, "rbf")
    assert lam.min() > 0
    assert_close(lam, np.full(len(lam), lam[0]), rtol=1e-4)
    assert 6 < fit.edf < len(fit.params)


def test_the_summary_shows_the_basis_as_one_row(sine):
    text = str(sr.fit("y ~ poly(x, 5) + rbf(x, centers=9)", sine).summary())
    assert "poly(x, 5)[5]" in text
    assert "centers=9)[" not in text
    assert "bandwidth" in text


@pytest.mark.parametrize(
    ("x_unit", "x_origin", "y_unit"), [(1e-8, 0, 1), (1e8, 0, 1e-8), (3600, 1.7e9, 1), (1, 0, 1e8)]
)
def test_units_do_not_change_the_curve(sine, x_unit, x_origin, y_unit):
    other = pd.DataFrame({"x": x_origin + x_unit * sine.x, "y": y_unit * sine.y})
    expected = sr.fit("y ~ rbf(x)", sine).fittedvalues
    assert_close(sr.fit("y ~ rbf(x)", other).fittedvalues / y_unit, expected, atol=1e-4)


def test_a_surface_whose_columns_have_different_units(plane):
    truth = np.sin(4 * plane.x) * np.cos(5 * plane.z)
    plane["y"] = truth + plane.noise
    fit = sr.fit("y ~ rbf(x, z)", plane)
    assert rmse(fit.fittedvalues, truth) < NOISE / 3
    other = sr.fit("y ~ rbf(x, z)", plane.assign(z=plane.z * 1e6))
    assert_close(other.fittedvalues, fit.fittedvalues, atol=1e-4)


def test_additive_terms_each_have_their_own_strength(plane):
    truth = 3 * CURVES["waves"](plane.x) + 0.3 * CURVES["sine"](plane.z)
    fit = sr.fit("y ~ rbf(x) + rbf(z)", plane.assign(y=truth + plane.noise))
    assert rmse(fit.fittedvalues, truth) < NOISE / 3
    assert np.median(strengths(fit, "rbf(z)")) > 2 * np.median(strengths(fit, "rbf(x)"))


@pytest.mark.parametrize("formula", ["y ~ rbf(x):g", "y ~ g + rbf(x):g"])
def test_a_curve_for_each_group(plane, formula):
    truth = np.where(plane.g == "a", CURVES["sine"](plane.x), np.cos(9 * plane.x))
    fit = sr.fit(formula, plane.assign(y=truth + plane.noise))
    assert rmse(fit.predict(plane), truth) < NOISE / 3


def test_the_basis_stays_small_on_many_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=20_000)
    truth = CURVES["sine"](x)
    fit = sr.fit("y ~ rbf(x)", pd.DataFrame({"x": x, "y": rng.normal(truth, NOISE)}))
    assert len(fit.params) < 500
    assert rmse(fit.fittedvalues, truth) < NOISE / 25


@pytest.mark.parametrize("family", ["laplace", sr.Quantile(0.75), "huber", "t"], ids=str)
def test_no_settings_under_robust_noise(plane, family):
    truth = CURVES["sine"](plane.x)
    outliers = 20.0 * (plane.index % 50 == 0)
    fit = sr.fit("y ~ rbf(x)", plane.assign(y=truth + plane.noise + outliers), family=family)
    shift = 0 if isinstance(family, str) else NOISE * ndtri(0.75)
    assert rmse(fit.fittedvalues, truth + shift) < NOISE / 3


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_no_settings_for_counts(plane, family):
    rng = np.random.default_rng(1)
    eta = 1.5 * CURVES["sine"](plane.x)
    truth = expit(eta) if family == "binomial" else np.exp(eta)
    plane["y"] = rng.binomial(1, truth) if family == "binomial" else rng.poisson(truth)
    fit = sr.fit("y ~ rbf(x)", plane, family=family)
    assert rmse(fit.predict(plane), truth) < truth.std() / 3


@pytest.fixture(scope="module")
def contest():
    return against_mgcv()


def against_mgcv():
    """For each data set that mgcv fitted: our RMSE over its own, and our intervals' coverage."""
    rows = []
    for case in reference("gam"):
        x, u = uniforms(2 * case["n"], case["seed"]).reshape(2, -1)
        truth = CURVES[case["curve"]](x)
        data = pd.DataFrame({"x": x, "y": truth + NOISE * ndtri(u)})
        assert data.y.mean() == pytest.approx(case["mean_y"], abs=1e-12)
        interval = sr.fit("y ~ poly(x, 5) + rbf(x)", data).predict_interval(data)
        below = ndtr(interval[["lower", "upper"]].sub(truth, axis=0) / NOISE).mean()
        ratio = rmse(interval["mean"], truth) / case["rmse"]
        rows.append(case | {"ratio": ratio, "coverage": below["upper"] - below["lower"]})
    return pd.DataFrame(rows)


@may_warn
def test_rmse_is_well_below_mgcvs(contest):
    by_curve = np.exp(np.log(contest.ratio).groupby(contest.curve).mean())
    assert np.exp(np.log(contest.ratio).mean(skipna=False)) <= 0.92, by_curve


@may_warn
def test_prediction_intervals_cover_95_percent(contest):
    by_size = contest.groupby("n").coverage.mean()
    assert 0.94 <= contest.coverage.mean(skipna=False) <= 0.96, by_size


@pytest.mark.parametrize("unit", [1.0, -1e6])
def test_a_long_tail_is_followed_between_its_few_points(unit):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1.5, 600)
    fit = sr.fit("y ~ rbf(x)", {"x": unit * x, "y": np.log(x) + NOISE * rng.normal(size=600)})
    grid = np.geomspace(np.median(x), x.max(), 100)
    assert rmse(fit.predict({"x": unit * grid}), np.log(grid)) < NOISE / 2


def test_one_far_value_does_not_blur_the_curve(plane):
    truth = CURVES["sine"](plane.x)
    data = plane.assign(y=truth + plane.noise, x=plane.x.mask(plane.index == 0, 1e6))
    assert rmse(sr.fit("y ~ rbf(x)", data).fittedvalues[1:], truth[1:]) < NOISE / 3


@pytest.mark.parametrize("family", ["gaussian", "huber"])
def test_a_bandwidth_is_chosen_under_a_given_strength(sine, family):
    fit = sr.fit("y ~ rbf(x)", sine, family=family, prior=sr.Ridge(1.0))
    assert fit.prior.lam == 1
    assert rmse(fit.fittedvalues, CURVES["sine"](sine.x)) < NOISE / 3


@pytest.mark.parametrize("settings", ["", ", centers=20"])
def test_only_an_input_that_is_not_cyclic_can_be_extrapolated(settings):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(0, 12, 200), "z": rng.uniform(0, 1, 200)})
    data["y"] = np.sin(data.x * np.pi / 6) + data.z + rng.normal(0, NOISE, 200)
    fit = sr.fit(f"y ~ rbf(x, z, period=[12, None]{settings})", data)
    assert_close(fit.predict({"x": [63.0], "z": [0.5]}), fit.predict({"x": [3.0], "z": [0.5]}))
    with pytest.warns(sr.StatregWarning, match="z was fitted on") as caught:
        fit.predict({"x": [63.0], "z": [5.0]})
    assert "x was fitted on" not in str(caught[0].message)


def test_mgcvs_by_is_answered_with_the_crossing():
    with pytest.raises(sr.InputError, match=r"write g \+ rbf\(x\):g"):
        sr.fit("y ~ rbf(x, by=g)", {"y": [1.0, 2, 3], "x": [1.0, 2, 4], "g": [*"aab"]})
