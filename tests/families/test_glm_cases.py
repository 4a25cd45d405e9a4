"""The links and the families with a dispersion or a shape, in hard cases and in every role."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import optimize, special, stats

import statreg as sr

LOG_GAUSSIAN = sr.Gaussian(link="log")


def simulated(n, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    eta, trials = 0.2 + 0.8 * np.sin(1.5 * x) + 0.4 * z, rng.integers(1, 9, n)
    mean, chance = np.exp(eta), special.expit(eta - 1)
    columns = {
        "g": rng.choice(list("abc"), n),
        "bought": rng.binomial(1, special.ndtr(eta)),
        "won": (won := rng.binomial(trials, chance)),
        "lost": trials - won,
        "visits": rng.poisson(rng.gamma(2, 2 * mean)),
        "cost": rng.gamma(3, 10 * mean),
        "paid": rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5),
        "share": rng.beta(9 * chance, 9 * (1 - chance)),
        "signal": mean + rng.normal(size=n),
    }
    return pd.DataFrame({"x": x, "z": z, "eta": eta, **columns})


DATA = simulated(300)
MODELS = {
    "bought": sr.Binomial("probit"),
    "cbind(won, lost)": sr.Binomial("cloglog"),
    "visits": sr.NegativeBinomial(),
    "cost": sr.Gamma(),
    "paid": sr.Tweedie(),
    "share": sr.Beta(),
    "signal": LOG_GAUSSIAN,
}
every_model = pytest.mark.parametrize("y", MODELS)


def fit(y, terms="x + z + g", data=DATA, **options):
    return sr.fit(f"{y} ~ {terms}", data, **{"family": MODELS.get(y), **options})


def assert_same(first, second):
    assert_close(first.tidy()[["estimate", "se"]], second.tidy()[["estimate", "se"]], rtol=1e-7)
    assert_close([first.llf, first.deviance], [second.llf, second.deviance], rtol=1e-7)


@every_model
def test_a_smooth_finds_the_curve_and_is_saved_whole(y, tmp_path):
    curved, straight = fit(y, "rbf(x) + z"), fit(y, "x + z")
    misses = [np.std(f.predict(DATA, scale="link") - DATA.eta) for f in (curved, straight)]
    assert misses[0] < 0.7 * misses[1]
    curved.save(tmp_path / "fit")
    loaded, new = sr.load(tmp_path / "fit"), DATA.head(5)
    assert str(loaded.summary()) == str(curved.summary())
    assert repr(loaded.spec.family) == repr(MODELS[y])
    assert_close(loaded.predict_interval(new), curved.predict_interval(new))


@pytest.mark.parametrize("y", ["cbind(won, lost)", "visits", "paid"])
def test_a_dask_frame_gives_the_same_fit(y):
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA, 2)
    assert_same(fit(y, "x + z", frame), fit(y, "x + z"))


@pytest.mark.parametrize("y", ["cost", "paid", "share", "signal"])
def test_prediction_intervals_cover_new_rows(y):
    new = simulated(4000, seed=1)
    bounds = fit(y, "sin(1.5 * x) + z", simulated(1500)).predict_interval(new, alpha=0.2)
    assert (new[y] > bounds["upper"]).mean() == pytest.approx(0.1, abs=0.025)
    assert (new[y] < bounds["lower"]).mean() < 0.125


@pytest.mark.parametrize("y", ["cost", "paid", "share"])
def test_the_diagnostics_judge_the_variance_function_and_not_its_size(y):
    checks = fit(y, "sin(1.5 * x) + z").diagnostics()
    assert "dispersion" not in checks.index and checks["p"]["heteroscedasticity"] > 0.05
    assert fit("cost", family=LOG_GAUSSIAN).diagnostics()["p"]["heteroscedasticity"] < 0.01


@pytest.mark.parametrize("unit", [1e-40, 1e40])
@pytest.mark.parametrize("y", ["cost", "paid", "signal"])
def test_the_responses_unit_moves_only_the_intercept(y, unit):
    plain, scaled = fit(y), fit(y, data=DATA.assign(**{y: DATA[y] * unit}))
    assert_close(scaled.params - np.log(unit) * np.eye(5)[0], plain.params, rtol=1e-7)
    assert_close(scaled.bse, plain.bse, rtol=1e-7)
    assert_close(scaled.llf + (DATA[y] != 0).sum() * np.log(unit), plain.llf, rtol=1e-7)


@pytest.mark.parametrize("values", [DATA.won.clip(0, 2), 0 * DATA.won + 3], ids=["few", "constant"])
def test_counts_with_no_overdispersion_get_poissons_fit(values):
    data = DATA.assign(visits=values)
    found, poisson = fit("visits", data=data), fit("visits", data=data, family="poisson")
    assert found.family.theta == np.inf and not found.warnings
    assert_close([found.params, found.bse], [poisson.params, poisson.bse], atol=1e-9)
    assert_close(found.aic, poisson.aic + 2)
    assert any("theta is infinite" in note for note in found.notes)


@pytest.mark.parametrize(("theta", "mean"), [(0.01, 3), (5, 1e5), (3000, 900)])
def test_theta_is_at_its_maximum_however_large_or_small(theta, mean):
    rng = np.random.default_rng(0)
    y = rng.poisson(rng.gamma(theta, mean / theta, 500))

    def loss(log_theta):
        return -stats.nbinom.logpmf(y, t := np.exp(log_theta), t / (t + y.mean())).sum()

    best = optimize.minimize_scalar(loss, bounds=(-9, 12), options={"xatol": 1e-6})
    found = sr.fit("y ~ 1", {"y": y}, family="negbin")
    assert_close(found.family.theta, np.exp(best.x), rtol=1e-3)
    assert_close(found.llf, -best.fun, rtol=1e-6)


def test_vast_counts_have_the_gamma_laws_fit_and_likelihood():
    data = DATA.assign(visits=np.round(1e12 * DATA.cost))
    found = fit("visits", data=data)
    gamma = fit("visits", data=data, family=sr.Gamma(phi=1 / found.family.theta))
    assert_close([found.params, found.bse], [gamma.params, gamma.bse])
    assert_close(found.llf, gamma.llf)
    assert_close(found.family.theta, stats.gamma.fit(data.visits / gamma.fittedvalues, floc=0)[0])


def test_a_large_count_that_is_fitted_exactly_does_not_hide_overdispersion():
    data = DATA.assign(own=DATA.index == 0, visits=np.append(10**6, DATA.visits[1:]))
    assert_close(fit("visits", "own", data).family.theta, fit("visits", "1").family.theta, 0.05)


def test_a_lone_count_among_zeros_has_a_finite_fit():
    found = fit("visits", "x", DATA.assign(visits=1e6 * (DATA.index == 3)))
    assert not found.warnings and found.orthogonality()["gap"].max() < 1e-8


def test_betas_precision_converges_where_it_is_tied_to_the_intercept():
    chance = special.expit(DATA.x - 6)
    y = np.random.default_rng(0).beta(30 * chance, 30 * (1 - chance)).clip(1e-300)
    found = fit("share", "x", DATA.assign(share=y))

    def loss(v):
        return -stats.beta.logpdf(y, *np.exp(v[2]) * special.expit([e := v[0] + v[1] * DATA.x, -e]))

    at = np.append(found.params, np.log(found.family.precision))
    slopes = [(loss(at + h) - loss(at - h)).sum() / 2e-5 for h in 1e-5 * np.eye(3)]
    assert_close(slopes, np.zeros(3), atol=1e-5)


@pytest.mark.parametrize("link", ["log", "inverse", "identity"])
def test_a_wrong_gamma_model_converges_from_a_poor_start(link):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, omitted = rng.normal(size=(2, 60))
        data = {"x": x, "y": rng.gamma(2, np.exp(x + 2 * omitted))}
        found = sr.fit("y ~ x", data, family=sr.Gamma(link))
        assert not found.warnings and found.orthogonality()["gap"].max() < 1e-7


def test_a_level_that_averages_below_zero_has_no_log():
    with pytest.warns(sr.StatregWarning, match=r"no finite estimate of 'g\[T.c\]'\."):
        found = fit("signal", data=DATA.assign(signal=DATA.signal - 4 * (DATA.g == "c")))
    assert found.params["g[T.c]"] == -np.inf
    assert_close(found.params[:4], fit("signal", data=DATA[DATA.g != "c"]).params, rtol=1e-6)
    decay = DATA.assign(signal=np.exp(-9 * DATA.x - 20) + DATA.signal / 100)
    assert not fit("signal", "x", decay).warnings


def test_cbind_is_the_proportion_with_its_trials():
    data = DATA.assign(trials=DATA.won + DATA.lost)
    counted = fit("cbind(won, trials - won)", data=data, family="binomial")
    shares = fit("I(won / trials)", data=data, family="binomial", weights="trials")
    assert_same(counted, shares)
    assert_close(counted.predict_interval(data), shares.predict_interval(data))
    assert_close(*(sr.cross_validate(found).error for found in (counted, shares)))
    with pytest.raises(sr.InputError, match="numbers of trials"):
        counted.predict_interval(data[["x", "z", "g"]])


def test_cbind_drops_rows_with_a_missing_count_or_no_trials():
    data = DATA.astype({"won": "Int64"})
    data.loc[0, "won"], data.loc[1, ["won", "lost"]] = pd.NA, 0
    found = fit("cbind(won, lost)", data=data)
    assert_same(found, fit("cbind(won, lost)", data=DATA[2:]))
    assert any("1 row dropped for no trials" in note for note in found.notes)


def test_cbind_takes_frequency_weights():
    data = DATA.assign(copies=DATA.visits % 3)
    table = fit("cbind(won, lost)", data=data, weights=sr.Frequency("copies"))
    assert_same(table, fit("cbind(won, lost)", data=data.loc[data.index.repeat(data.copies)]))


@pytest.mark.parametrize(
    ("y", "family", "weights"),
    [
        ("paid", "poisson", None),
        ("share", "binomial", None),
        ("I(share / 1e5)", "binomial", None),
        ("bought", "probit", "cost"),
    ],
)
def test_a_response_that_is_not_whole_has_no_likelihood(y, family, weights):
    found = fit(y, "g", family=family, weights=weights)
    values, w = found.resid + found.fittedvalues, DATA[weights] if weights else 1 + 0 * DATA.x
    total, weight = (column.groupby(DATA.g).transform("sum") for column in (values * w, w))
    assert_close(found.fittedvalues, total / weight)
    assert np.isnan([found.llf, found.aic, found.bic]).all() and found.cov_type == "HC1"
    assert found.deviance > 0 and "AIC" not in str(found.summary())


def test_poissons_deviance_holds_below_one():
    found = fit("share", family="poisson")
    assert_close(found.deviance, 2 * special.kl_div(DATA.share, found.fittedvalues).sum())


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        ([1, 2.5, 3], "negbin", "holds 2.5.*'gamma' or 'poisson'"),
        ([0, 2.5, 3], "gamma", "holds 0.0.*Tweedie"),
        ([0, 2, 3], "gamma", "holds 0.0.*'negbin'"),
        ([-1.5, 2, 3], "tweedie", "holds -1.5.*'gaussian'"),
        ([-1, 2, 3], "poisson", "holds -1.0.*'gaussian'"),
        ([0.2, 0.5, 1], "beta", "holds 1.0.*'binomial'"),
        ([20.5, 50, 70], "beta", "holds 20.5.*by 100"),
        ([0, 1, 4], "probit", "holds 4.0.*cbind.*'poisson'"),
        ([0, 0, 0], "tweedie", "0 in every row"),
        ([0.3, 0.3, 0.3], "beta", "no finite precision"),
    ],
)
def test_a_response_out_of_range_is_named_with_a_family_that_fits(y, family, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit("y ~ 1", {"y": y}, family=family)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("cbind(won, lost) ~ x", "gaussian", "need family='binomial'"),
        ("cbind(won, lost) ~ x", "gamma", "family='binomial'"),
        ("cbind(won, lost, x) ~ z", "binomial", "must be cbind.successes, failures"),
        ("cbind(won, 3 - won) ~ x", "binomial", "3 - won holds -"),
        ("cbind(won, g) ~ x", "binomial", "'g' holds categories"),
        ("bought ~ cbind(won, lost)", "binomial", "only be the whole response"),
    ],
)
def test_a_misused_cbind_is_refused(formula, family, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit(formula, DATA, family=family)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (sr.Binomial, {"link": "log"}, "'logit', 'probit' or 'cloglog'"),
        (sr.Gaussian, {"link": "logit"}, "'identity' or 'log'"),
        (sr.Gaussian, {"link": "log", "sigma": 0}, "sigma"),
        (sr.Gamma, {"phi": -1}, "phi"),
        (sr.Tweedie, {"power": 2}, "for 2 'gamma'"),
        (sr.NegativeBinomial, {"theta": 0}, "theta"),
        (sr.Beta, {"precision": "a"}, "precision"),
    ],
)
def test_a_bad_setting_is_refused(kind, settings, message):
    with pytest.raises(sr.InputError, match=message):
        kind(**settings)


@pytest.mark.parametrize(("y", "family"), [("bought", "binomial"), ("paid", "tweedie")])
def test_the_short_cuts_for_many_rows_keep_the_optimum_and_its_errors(y, family):
    data = simulated(33_000).assign(g=np.arange(33_000) % 11)
    found = fit(y, "x + z + C(g)", data, family=family)
    X, mean = found.design_matrix().to_numpy(), found.fittedvalues.to_numpy()
    information = mean * (1 - mean) if y == "bought" else mean**0.5
    expected = np.sqrt(found.scale * np.linalg.inv(X.T * information @ X).diagonal())
    assert_close(found.bse, expected, rtol=1e-6)
    assert found.orthogonality()["gap"].max() < 1e-10


@pytest.mark.parametrize("family", ["poisson", "negbin", "gamma"])
def test_an_exposure_that_lacks_its_logarithm_is_named(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=40), "days at risk": rng.uniform(45, 55, 40)})
    data["y"] = 1 + rng.poisson(data["days at risk"] / 10)
    with pytest.warns(sr.StatregWarning, match=r"offset\(log\(`days at risk`\)\)"):
        sr.fit("y ~ x + offset(`days at risk`)", data, family=family)
    logged = data.assign(log_days=np.log(data["days at risk"]))
    assert not sr.fit("y ~ x + offset(log_days)", logged, family=family).warnings
