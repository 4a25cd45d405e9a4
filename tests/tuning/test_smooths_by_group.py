"""Smooths of many groups are eliminated a group at a time, with the dense factor's results."""

import numpy as np
import pandas as pd
import pytest

import statreg as sr
from statreg.tuning.evidence import problem


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ g + rbf(x):g", "gaussian"),
        ("y ~ z + rbf(z) + (poly(x, 3) + rbf(x)) * g", "gaussian"),
        ("exact ~ g + rbf(x):g", "gaussian"),
        ("count ~ g + rbf(x):g", "poisson"),
    ],
)
def test_elimination_by_group_equals_one_factorisation(formula, family, monkeypatch):
    rng = np.random.default_rng(1)
    d = pd.DataFrame({"x": rng.random(300), "z": rng.normal(size=300)})
    group = rng.integers(6, size=300)
    d["g"], curve = pd.Categorical(group), np.sin(4 * d.x + group)
    d["y"], d["count"] = curve + rng.normal(0, 0.3, 300), rng.poisson(np.exp(1 + curve))
    d["exact"] = curve + rng.normal(0, 1e-3, 300)
    by_group = sr.fit(formula, d, family=family).predict_interval(d, kind="mean")
    monkeypatch.setattr(problem, "_LEAST_BLOCKS", 100)
    at_once = sr.fit(formula, d, family=family).predict_interval(d, kind="mean")
    assert (by_group["mean"] - at_once["mean"]).abs().div(at_once.se).max() < 0.01
    np.testing.assert_allclose(by_group.se, at_once.se, rtol=0.01)
