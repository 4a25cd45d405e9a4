"""The results stored by reference/inference.R, and data that the inference tests share."""

import numpy as np
import pandas as pd
import pytest
from helpers import reference

import statreg as sr

_STORED = reference("inference")
PANEL = pd.DataFrame(_STORED[0]["columns"])
COVARIANCES = {
    "firm": sr.Cluster("firm", kind="CR1"),
    "firm year": sr.Cluster("firm", "year", kind="CR1"),
    "HAC": sr.HAC(3),
}


def stored(kind):
    """Run a test on each stored case of one kind."""
    cases = [case for case in _STORED if case["kind"] == kind]
    keys = ("family", "weights", "cov", "type")
    ids = ["-".join(str(case[key]) for key in keys if case.get(key)) for case in cases]
    return pytest.mark.parametrize("case", cases, ids=ids)


def fitted(case, formula=None, cov=None):
    cov = cov or case.get("cov", "classical")
    options = {"family": case["family"], "weights": case["weights"]}
    return sr.fit(formula or case["formula"], PANEL, cov=COVARIANCES.get(cov, cov), **options)


def many_levels(levels=320, each=5):
    """Enough levels of `g` for it to be eliminated; `level_x` is constant within them."""
    random, n = np.random.default_rng(1), levels * each
    g = random.permutation(np.arange(n) % levels)
    x, z = random.normal(size=(2, n))
    data = pd.DataFrame({"g": g, "x": x + 50, "z": z, "t": random.integers(0, 40, n)})
    data["level_x"], data["w"] = np.cos(g), random.uniform(0.5, 2, n)
    data["y"] = x + np.sin(g) / 3 + random.normal(size=n) * (1 + np.abs(z))
    data["count"] = 1 + random.poisson(np.exp(1 + x / 3))
    return data


def dense_twin(fit, data, **options):
    """The same model with each column as a plain number, so that nothing is eliminated."""
    X = fit.design_matrix().iloc[:, 1:]
    X.columns = [f"c{at}" for at in range(X.shape[1])]
    formula = f"{fit.design.response.label} ~ {' + '.join(X.columns)}"
    return sr.fit(formula, pd.concat([data, X], axis=1), **options)
