"""Tests and biases beside absorbed factors: `python tests/benchmarks/panel_calibration.py`."""

import sys
import warnings

import numpy as np
import pandas as pd

import statreg as sr

# Clusters, units in each, periods, and how many clusters are treated from the middle on.
DESIGNS = [(50, 1, 2, 25), (50, 1, 10, 25), (20, 5, 4, 10), (50, 2, 6, 5), (10, 3, 6, 5)]


def staggered(rng, clusters, units, periods, treated):
    """No effect, with noise that wanders within each cluster."""
    cluster, unit, year = np.indices((clusters, units, periods)).reshape(3, -1)
    shocks = rng.normal(size=(clusters, periods)).cumsum(axis=1)
    y = shocks[cluster, year] + rng.normal(size=len(year))
    columns = {"cluster": cluster, "unit": cluster * units + unit, "year": year, "y": y}
    return pd.DataFrame(columns | {"x": 1.0 * ((cluster < treated) & (year >= periods // 2))})


def size(rng, design, repeats, kind=None):
    """The share of true nulls that are rejected at 5%."""
    cov = sr.Cluster("cluster", kind=kind)
    fits = (sr.fit("y ~ x | unit + year", staggered(rng, *design), cov=cov) for _ in range(repeats))
    return np.mean([fit.pvalues["x"] < 0.05 for fit in fits])


def bias(rng, family, periods, n=200_000):
    """The estimate of a coefficient of 0.5, over that, less 1; and the learnt shape, which is 2."""
    unit = np.arange(n) // periods
    effect = rng.normal(size=unit.max() + 1)[unit] / 2
    x = rng.normal(size=n) + effect
    eta = x / 2 + effect
    y = {
        "binomial": rng.logistic(size=n) < eta,
        "probit": rng.normal(size=n) < eta,
        "poisson": rng.poisson(np.exp(eta)),
        "negbin": rng.poisson(np.exp(eta + 1) * rng.gamma(2, 1 / 2, n)),
    }[family]
    fit = sr.fit("y ~ x | unit", {"y": y, "x": x, "unit": unit}, family=family)
    shape = f" (theta {fit.family.theta:.2f})" if family == "negbin" else ""
    return f"{2 * fit.params['x'] - 1:+.0%}{shape}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rng, repeats = np.random.default_rng(0), int(sys.argv[1]) if sys.argv[1:] else 1000
    for design in DESIGNS:
        print(design, {kind: f"{size(rng, design, repeats, kind):.1%}" for kind in (None, "CR1")})
    for family in ("binomial", "probit", "poisson", "negbin"):
        print(family, {periods: bias(rng, family, periods) for periods in (2, 5, 10, 20, 50)})
