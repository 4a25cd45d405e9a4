"""Noise that is learnt beside many penalised columns, and the prediction intervals from it."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import statreg as sr

DRAWS = {
    "beta": lambda rng, eta: rng.beta(30 * special.expit(eta), 30 * special.expit(-eta)),
    "negbin": lambda rng, eta: rng.poisson(rng.gamma(5, 4 * np.exp(eta))),
    "gamma": lambda rng, eta: rng.gamma(8, np.exp(eta) / 8),
    "poisson": lambda rng, eta: rng.poisson(20 * np.exp(eta)),
}


def simulated(family, columns, rows=1060):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    data = pd.DataFrame(X).add_prefix("x")
    return data.assign(y=DRAWS[family](rng, X[:, :10] @ rng.normal(0, 0.2, 10)))


@pytest.mark.filterwarnings("ignore:.*outside")
@pytest.mark.parametrize(
    ("family", "columns", "prior"),
    [
        ("beta", 45, sr.Ridge(by="evidence")),
        ("beta", 90, sr.Ridge(30)),
        ("beta", 90, sr.Lasso(5)),
        ("negbin", 45, sr.Ridge(by="evidence")),
        ("negbin", 90, sr.Lasso(8)),
        ("gamma", 90, sr.Lasso(1)),
        ("poisson", 90, sr.Lasso(5)),
    ],
)
def test_prediction_intervals_cover_new_rows(family, columns, prior, tmp_path):
    data = simulated(family, columns)
    fit, new = sr.fit("y ~ .", data[:60], family=family, prior=prior), data[60:]
    bounds = fit.predict_interval(new)
    assert 0.9 < new.y.between(bounds.lower, bounds.upper).mean() < 0.999
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(sr.load(tmp_path / "fit").predict_interval(new), bounds)


@pytest.mark.parametrize("family", ["beta", "negbin"])
def test_the_shape_maximises_the_adjusted_likelihood(family):
    data, lam = simulated(family, 20, rows=60).assign(one=1.0), 3.0
    fit = sr.fit("y ~ 0 + .", data, family=family, prior=sr.Ridge(lam, standardize=False))
    X, mean = data.drop(columns="y").to_numpy(), fit.fittedvalues.to_numpy()

    def loss(shape):
        if family == "beta":
            a, b = shape * mean, shape * (1 - mean)
            weights = (a * b / shape) ** 2 * (special.polygamma(1, a) + special.polygamma(1, b))
            llf = stats.beta.logpdf(data.y, a, b).sum()
        else:
            weights = mean / (1 + mean / shape)
            llf = stats.nbinom.logpmf(data.y, shape, shape / (shape + mean)).sum()
        return np.linalg.slogdet((X.T * weights) @ X + lam * np.eye(21))[1] / 2 - llf

    best = optimize.minimize_scalar(loss, bounds=(1, 200)).x
    assert getattr(fit.family, fit.family.shapes[0]) == pytest.approx(best, rel=1e-4)
    assert "(REML)" in str(fit.summary())


def test_the_precision_has_the_standard_error_of_the_joint_information():
    data = simulated("beta", 10, rows=80)
    fit = sr.fit("y ~ x0", data, family="beta")
    phi, mean = fit.family.precision, fit.fittedvalues.to_numpy()
    information = np.zeros((3, 3))
    for m, x in zip(mean, data.x0, strict=True):
        # The information about the law's two shapes, and their slopes in β and φ.
        own = np.diag(special.polygamma(1, [phi * m, phi * (1 - m)])) - special.polygamma(1, phi)
        slope = phi * m * (1 - m)
        jacobian = np.array([[slope, slope * x, m], [-slope, -slope * x, 1 - m]])
        information += jacobian.T @ own @ jacobian
    assert fit.family.precision_se == pytest.approx(np.linalg.inv(information)[2, 2] ** 0.5)
    assert "SE of precision" in str(fit.summary())


def test_rows_that_separate_leave_theta_to_the_others():
    data = simulated("negbin", 10, rows=60).assign(none=np.arange(60) < 10)
    data["y"] *= ~data.none
    with pytest.warns(sr.StatregWarning, match="separate"):
        fit = sr.fit("y ~ none", data, family="negbin", prior="flat")
    assert fit.family.theta == pytest.approx(
        sr.fit("y ~ 1", data[10:], family="negbin").family.theta, rel=1e-4
    )
