"""How often a quantile fit's default 5% tests reject a true null, and its intervals cover.

python tests/benchmarks/quantile_levels.py [repeats] [part of a design's name]
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import statreg as sr


def plain(n, tau, draw=lambda rng, n: rng.normal(size=n), columns=1):
    def make(rng):
        others = {f"z{k}": rng.normal(size=n) for k in range(columns - 1)}
        return {"x": draw(rng, n), **others, "y": rng.normal(size=n)}, tau

    return make


def group(share):
    return lambda rng, n: 1.0 * (np.arange(n) < share * n)


def ratings(n, chances, draw=None):
    draw = draw or group(0.5)
    return lambda rng: ({"x": draw(rng, n), "y": 1 + rng.choice(5, n, p=chances)}, 0.5)


def unequal(n, tau, draw, spread):
    """The noise's spread grows with x, about a quantile that does not move."""

    def make(rng):
        x = draw(rng, n)
        return {"x": x, "y": (rng.normal(size=n) - stats.norm.ppf(tau)) * spread(x)}, tau

    return make


def counts(n, mean):
    return lambda rng: ({"x": group(0.5)(rng, n), "y": rng.poisson(mean, n)}, 0.5)


EVEN, HALVED = [0.1, 0.2, 0.4, 0.2, 0.1], [0.1, 0.15, 0.25, 0.3, 0.2]
DESIGNS = {
    "ratings, two groups of 50": ratings(100, EVEN),
    "ratings, median between two, 100 rows": ratings(100, HALVED),
    "ratings, median between two, 1,000 rows": ratings(1000, HALVED),
    "ratings, continuous x, 300 rows": ratings(300, HALVED, lambda rng, n: rng.normal(size=n)),
    "counts of mean 20, 400 rows": counts(400, 19.67),
    "median, 20 rows": plain(20, 0.5),
    "median, 50 rows, 5 columns": plain(50, 0.5, columns=5),
    "median, 220 rows": plain(220, 0.5),
    "0.9, 50 rows": plain(50, 0.9),
    "0.9, 50 rows, lognormal x": plain(50, 0.9, lambda rng, n: rng.lognormal(size=n)),
    "0.9, 100 rows, two groups": plain(100, 0.9, group(0.5)),
    "0.9, 1,100 rows": plain(1100, 0.9),
    "0.95, 200 rows, a group of 20": plain(200, 0.95, group(0.1)),
    "0.99, 200 rows": plain(200, 0.99),
    "0.95, 60 rows, 5 columns": plain(60, 0.95, columns=5),
    "median, 1,000 rows, a group of 10": plain(1000, 0.5, group(0.01)),
    "median, 100 rows, spreads 1 and 5": unequal(100, 0.5, group(0.25), lambda x: 5 - 4 * x),
    "0.9, 150 rows, spread grows with x": unequal(
        150, 0.9, lambda rng, n: rng.lognormal(0, 0.7, n), lambda x: x
    ),
}


def rates(make, repeats):
    """The size of the default test, of Wald's under the same covariance, and of the classical."""
    rng, found = np.random.default_rng(0), []
    for _ in range(repeats):
        data, tau = make(rng)
        fit = sr.fit("y ~ .", data, family=sr.Quantile(tau))
        lower, upper = fit.conf_int(method="wald").loc["x"]
        classical = fit.with_cov("classical").pvalues["x"]
        found.append([fit.test("x = 0").pvalue < 0.05, lower > 0 or upper < 0, classical < 0.05])
    return 100 * np.mean(found, axis=0)


def prediction_misses(n, tau, repeats):
    """The chances that a new response falls below and above its interval, and the width."""
    rng, found = np.random.default_rng(0), []
    for _ in range(repeats):
        fit = sr.fit("y ~ x", plain(n, tau)(rng)[0], family=sr.Quantile(tau))
        ends = fit.predict_interval({"x": rng.uniform(-1.5, 1.5, 20)})
        width = (ends.upper - ends.lower) / (2 * stats.norm.ppf(0.975))
        found.append([100 * stats.norm.cdf(ends.lower), 100 * stats.norm.sf(ends.upper), width])
    return np.mean(found, axis=(0, 2))


if __name__ == "__main__":
    repeats, part = int((sys.argv[1:] or [2000])[0]), "".join(sys.argv[2:])
    print("| Design | default | Wald | classical |\n|---|---|---|---|")
    for name in (name for name in DESIGNS if part in name):
        sizes = " | ".join(f"{rate:.1f}" for rate in rates(DESIGNS[name], repeats))
        print(f"| {name} | {sizes} |", flush=True)
    if part in "predictions":
        cases = [(20, 0.5), (50, 0.9), (500, 0.9)]
        misses = {f"{tau}, {n} rows": prediction_misses(n, tau, repeats // 5) for n, tau in cases}
        print(pd.DataFrame(misses, ["% below", "% above", "width"]).T.round(2).to_markdown())
