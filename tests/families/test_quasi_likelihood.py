"""Counts and successes whose law does not hold: units must not matter, and intervals must cover."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import statreg as sr

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, 2300)
MEAN, CHANCE, EXPOSURE = np.exp(X / 2), special.expit(X / 2), RNG.uniform(0.2, 3, 2300)
DATA = pd.DataFrame(
    {
        "x": X,
        "z": RNG.normal(size=2300),
        "exposure": EXPOSURE,
        "amount": RNG.gamma(4 * MEAN, 0.25) / 1000,
        "paid": RNG.gamma(RNG.poisson(MEAN), 1e-3),
        "rate": RNG.poisson(MEAN * EXPOSURE / 5) / EXPOSURE,
        "share": RNG.beta(30 * CHANCE, 30 * (1 - CHANCE)),
        "wave": RNG.gamma(4 * np.exp(np.sin(3 * X) / 2), 0.25),
        "event": RNG.random(2300) < 0.25 * MEAN,
    }
)
TRAIN, NEW = DATA[:300], DATA[300:]
TRIAL = pd.DataFrame({"treated": [0] * 20 + [1] * 20, "died": [1] * 8 + [0] * 32})


@pytest.mark.parametrize(
    ("response", "family", "weights"),
    [
        ("amount", "poisson", None),
        ("paid", "poisson", None),
        ("rate", "poisson", "exposure"),
        ("share", "binomial", None),
    ],
)
def test_responses_that_are_not_whole_get_intervals_in_their_units(
    response, family, weights, tmp_path
):
    fit = sr.fit(f"{response} ~ x", TRAIN, family=family, weights=weights)
    bounds = fit.predict_interval(NEW)
    assert 0.93 < NEW[response].between(bounds.lower, bounds.upper).mean() < 0.995
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(sr.load(tmp_path / "fit").predict_interval(NEW), bounds)


@pytest.mark.parametrize(("x", "prior"), [("rbf(x)", None), ("x", sr.Ridge(by="evidence"))])
def test_a_learnt_prior_does_not_depend_on_the_unit_of_amounts(x, prior):
    small, large = (
        sr.fit(
            f"wave ~ {x} + z", TRAIN.assign(wave=TRAIN.wave * unit), family="poisson", prior=prior
        )
        for unit in (1e-3, 1e3)
    )
    assert small.bse["z"] == pytest.approx(large.bse["z"], rel=0.01)
    assert small.edf == pytest.approx(large.edf, rel=0.03)


def test_firths_estimate_does_not_depend_on_the_unit_of_amounts_or_weights(tmp_path):
    small, large = (
        sr.fit("died ~ treated", TRIAL.assign(died=TRIAL.died * unit), family="poisson")
        for unit in (1e-3, 1000.5)
    )
    # Each group gains half an event, whose size is Pearson's χ²/n = 12/40 of the unit.
    for fit in (small, large):
        assert fit.params["treated"] == pytest.approx(np.log(0.15 / 8.15), rel=1e-4)
    small.save(tmp_path / "fit")
    assert sr.load(tmp_path / "fit").bse.equals(small.bse)
    weighted = sr.fit("died ~ treated", TRIAL, family="binomial", weights=np.full(40, 700.5))
    assert weighted.params["treated"] == pytest.approx(-3.3279, abs=1e-4)  # logistf's


def test_two_fits_that_separate_are_compared_as_their_term_is_tested():
    small, large = (sr.fit(f"died ~ {x}", TRIAL, family="binomial") for x in ("1", "treated"))
    assert sr.anova(small, large)["p"].iloc[-1] == pytest.approx(0.00115, abs=5e-6)  # logistf's


def test_risk_ratios_get_robust_errors():
    fit = sr.fit("event ~ I(x > 0)", TRAIN, family="poisson")
    groups = TRAIN.groupby(TRAIN.x > 0).event.agg(["sum", "size"])
    # Katz's standard error of a log risk ratio, with HC1's factor.
    variance = (1 / groups["sum"] - 1 / groups["size"]).sum() * 300 / 298
    assert (fit.cov_type, fit.bse.iloc[1]) == ("HC1", pytest.approx(variance**0.5))
    assert sr.fit("event ~ x + offset(log(exposure))", TRAIN, family="poisson").cov_type != "HC1"


def test_influence_and_effects_follow_the_dispersion():
    data = TRAIN.assign(count=np.round(TRAIN.wave * 100))
    fit = sr.fit("count ~ x", data, family="poisson")
    own, plain = fit.influence(), fit.with_cov("classical").influence()
    np.testing.assert_allclose(own.cooks_distance * fit.scale, plain.cooks_distance)
    np.testing.assert_allclose(own.standardized * fit.scale**0.5, plain.standardized)
    for table in (sr.effects(fit), sr.anova(fit)):
        assert table.attrs["covariance"] == "quasi-likelihood"


def test_a_far_row_that_the_starting_sample_lacks_does_not_stop_the_fit():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=40_000), 999)
    y = np.append(rng.poisson(np.exp(x[:-1] / 2)), 1)
    fit = sr.fit("y ~ x", {"x": x, "y": y}, family="poisson")
    slope = optimize.brentq(lambda b: x @ (y - y.sum() * special.softmax(b * x)), 0, 0.5)
    assert fit.params["x"] == pytest.approx(slope)


def test_other_packages_names_point_to_ours():
    with pytest.raises(sr.InputError, match="family='poisson' with cov='quasi'"):
        sr.fit("died ~ treated", TRIAL, family="quasipoisson")
    with pytest.raises(sr.InputError, match="risk ratios"):
        sr.Binomial(link="log")
