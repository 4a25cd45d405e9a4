"""The evidence engine and its parts, against dense matrices and differences."""

import numpy as np
import pytest
from helpers import assert_close
from scipy import interpolate, linalg, optimize, stats
from scipy import sparse as sp

from statreg.bases.axis import Axis
from statreg.bases.curve import Curve
from statreg.linalg.hessian import CrossProducts, ExplicitHessian
from statreg.linalg.matrix import Matrix
from statreg.linalg.sparse_gram import banded_gram
from statreg.tuning.evidence.correlation import Autoregressive, Exchangeable
from statreg.tuning.reml import Dispersion, Evidence, VarianceModel


def problem(seed, dispersion):
    """Two free columns, and ten whose log variances depend on three parameters."""
    rng = np.random.default_rng(seed)
    X, features = rng.normal(size=(40, 12)), np.c_[np.ones(10), rng.normal(size=(10, 2))]
    y, zeros = X @ rng.normal(size=12) + rng.normal(size=40), np.zeros(10)
    prior = np.zeros(3), np.full(3, 2.0), np.zeros(3), np.zeros(3)
    model = VarianceModel(np.arange(2, 12), zeros, features, *prior, zeros + 1e-3, zeros)
    sums = CrossProducts(ExplicitHessian(X.T @ X), X.T @ y, y @ y)
    return X, y, Evidence(sums, 40, model, np.zeros(12), dispersion), rng.normal(size=3) / 2


@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_is_the_density_of_the_error_contrasts(seed):
    X, y, evidence, theta = problem(seed, Dispersion(1.7, 1.7))
    point, contrasts = evidence.at(theta), linalg.null_space(X[:, :2].T)
    marginal = 1.7 * (np.eye(40) + X[:, 2:] / point.l2[2:] @ X[:, 2:].T)
    density = stats.multivariate_normal(cov=contrasts.T @ marginal @ contrasts).logpdf(
        y @ contrasts
    )
    flat = np.linalg.slogdet(X[:, :2].T @ X[:, :2])[1] / 2
    assert point.log_evidence == pytest.approx(density - flat, rel=1e-10)


@pytest.mark.parametrize("dispersion", [Dispersion(), Dispersion(1.7, 1.7)])
@pytest.mark.parametrize("seed", range(3))
def test_the_derivatives_are_exact_and_lead_to_the_maximum(seed, dispersion):
    _, _, evidence, theta = problem(seed, dispersion)
    gradient, curvature = evidence.derivatives(evidence.at(theta))
    pairs = [(evidence.at(theta + h), evidence.at(theta - h)) for h in 1e-5 * np.eye(3)]
    assert_close(gradient, [(a.objective - b.objective) / 2e-5 for a, b in pairs], 1e-6, 1e-7)
    slopes = [(evidence.derivatives(b)[0] - evidence.derivatives(a)[0]) / 2e-5 for a, b in pairs]
    assert_close(curvature, slopes, 1e-6, 1e-7)
    best = optimize.minimize(lambda t: -evidence.at(t).objective, theta, method="Nelder-Mead")
    assert evidence.maximum(theta, 1e-9).objective >= -best.fun - 1e-8


@pytest.mark.parametrize("kind", ["clusters", "series"])
def test_whitened_sums_are_those_of_the_dense_correlation(kind):
    rng = np.random.default_rng(0)
    A, codes = Matrix(rng.normal(size=(4, 30))), rng.permutation(30) % 7
    if kind == "clusters":
        found = Exchangeable(A.gram(), A.grouped(codes, 7, np.ones(30)), np.bincount(codes))
        R = 0.4 * np.eye(30) + 0.6 * (codes[:, None] == codes)
    else:
        ends = A.rows(np.array([0, 29])).gram()
        found = Autoregressive(A.gram(), A.moving_sums(2).gram(), ends, 30)
        R = linalg.toeplitz(0.6 ** np.arange(30))
    gram, log_determinant = found.whitened(0.6)
    assert_close(gram, A.dense @ np.linalg.solve(R, A.dense.T))
    assert log_determinant == pytest.approx(np.linalg.slogdet(R)[1])


@pytest.mark.parametrize("unit", [0.0, 0.05])
def test_a_curves_columns_are_scipys_b_splines(unit):
    curve = Curve(Axis(2.0, 9.0, 500, False, 2.0, unit), 500, 600)
    x = np.random.default_rng(0).uniform(-3, 14, 300)
    expected = interpolate.BSpline.design_matrix(x - 2, curve.knots, 2, extrapolate=True)
    assert_close(curve.apply(x).toarray(), expected.toarray(), 1e-9, 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_cross_tabulation_gives_the_cross_products(seed):
    rng = np.random.default_rng(seed)
    parts = []
    for width in rng.integers(1, 4, 3):
        part, first = np.zeros((50, 9)), rng.integers(0, 10 - width, 50)
        part[np.arange(50)[:, None], first[:, None] + np.arange(width)] = rng.normal(
            size=(50, width)
        )
        parts.append(part)
    X = np.hstack(parts)
    assert_close(banded_gram(sp.csr_array(X)), X.T @ X, atol=1e-12)
