"""Family-wise error of `contrasts`, and coverage of `invert`, `bootstrap` and `select`.

`python tests/benchmarks/answer_coverage.py [contrasts | invert | bootstrap | select] [repeats]`
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import signal, special
from tabulate import tabulate

import statreg as sr


def groups(sizes):
    return np.repeat(list("abcdefghij"[: len(sizes)]), sizes)


def one_way(sizes):
    return lambda rng: sr.fit("y ~ g", {"g": groups(sizes), "y": rng.normal(size=sum(sizes))})


def with_covariate(rng):
    g = groups([12, 5, 8, 20, 6])
    x = rng.normal(size=len(g)) + 2 * (g > "b")
    return sr.fit("y ~ g + x", {"g": g, "x": x, "y": x + rng.normal(size=len(g))})


def counts(rng):
    data = {"g": groups([20] * 4), "y": rng.negative_binomial(3, 0.25, 80)}
    return sr.fit("y ~ g", data, family="poisson")


def grouped(formula, **options):
    def fit(rng):
        unit = np.arange(120) // 5
        y = rng.normal(size=24)[unit] + rng.normal(size=120)
        return sr.fit(formula, {"g": groups([30] * 4), "unit": unit, "y": y}, **options)

    return fit


def contrasts(rng, repeats):
    designs = {
        "6 groups of 5": one_way([5] * 6),
        "5 groups of 3 to 30": one_way([30, 3, 5, 10, 4]),
        "5 groups and a covariate that differs among them": with_covariate,
        "overdispersed counts, 4 groups of 20": counts,
        "4 groups of 6 clusters, CR2": grouped("y ~ g", cov=sr.Cluster("unit")),
        "the same, with a random intercept": grouped("y ~ g + (1 | unit)"),
    }
    calls = [{}, {"kind": "reference"}, {"adjust": "holm"}, {"adjust": "none"}]
    for name, make in designs.items():
        fits = (make(rng) for _ in range(repeats))
        errors = [[sr.contrasts(fit, "g", **call).p.min() < 0.05 for call in calls] for fit in fits]
        yield name, *np.mean(errors, axis=0)


def dose(animals, share):
    x = np.tile([1.0, 2, 4, 8, 16], animals)

    def run(rng):
        died = rng.uniform(size=len(x)) < special.expit(1.5 * np.log(x / 4))
        fit = sr.fit("died ~ log(x)", {"x": x, "died": died}, family="binomial")
        return sr.invert(fit, share), 4 * np.exp(special.logit(share) / 1.5)

    return run


def standards(formula, curve, n, kind):
    x = np.linspace(1, 10, n)

    def run(rng):
        fit = sr.fit(formula, {"x": x, "y": curve(x) + rng.normal(size=n)})
        return sr.invert(fit, curve(4) + rng.normal() * (kind == "prediction"), kind=kind), 4

    return run


def covers(table, truth):
    return ((table.lower <= truth) & (truth <= table.upper)).any()


def invert(rng, repeats):
    designs = {
        "ED50, 5 doses of 10": dose(10, 0.5),
        "ED90, 5 doses of 20": dose(20, 0.9),
        "a new reading, line of 8 standards": standards("y ~ x", lambda x: 2 * x, 8, "prediction"),
        "the same, with a weak slope": standards("y ~ x", lambda x: x / 2, 8, "prediction"),
        "a new reading, parabola of 15": standards(
            "y ~ poly(x, 2)", lambda x: 4 * x - x * x / 8, 15, "prediction"
        ),
        "a level of a smooth, 100 rows": standards(
            "y ~ rbf(x)", lambda x: 5 * np.log(x), 100, "mean"
        ),
    }
    for name, run in designs.items():
        yield name, np.mean([covers(*run(rng)) for _ in range(repeats)])


def rows(n, noise, formula="y ~ x", **options):
    def fit(rng):
        x = rng.normal(size=n)
        return sr.fit(formula, {"x": x, "y": noise(rng, x)}, **options)

    return fit


def clusters(count, formula, **options):
    def fit(rng):
        unit = np.arange(count * 6) // 6
        x, noise = (rng.normal(size=count)[unit] + rng.normal(size=len(unit)) for _ in range(2))
        return sr.fit(formula, pd.DataFrame({"unit": unit, "x": x, "y": x + noise}), **options)

    return fit


def series(rng):
    x, noise = signal.lfilter([1], [1, -0.6], rng.normal(size=(2, 200)))
    return sr.fit("y ~ x", {"x": x, "y": x + noise}, cov=sr.HAC())


def bootstrap(rng, repeats):
    def normal(rng, x):
        return 2 + x + rng.normal(size=len(x))

    by_unit = sr.Cluster("unit")
    designs = {
        "a slope, 25 rows": (rows(25, normal), "x"),
        "a slope, 200 rows of unequal variance": (
            rows(200, lambda r, x: x + x * r.normal(size=200)),
            "x",
        ),
        "a ratio, 50 rows": (rows(50, normal), "Intercept / (2 * x)"),
        "a logistic slope, 200 rows": (
            rows(200, lambda r, x: x > r.logistic(size=200), family="binomial"),
            "x",
        ),
        "a slope, 12 clusters": (clusters(12, "y ~ x", cov=by_unit), "x"),
        "a slope, 50 clusters": (clusters(50, "y ~ x", cov=by_unit), "x"),
        "a slope, 40 absorbed groups": (clusters(40, "y ~ x | unit"), "x"),
        "a slope, a series of 200 with correlation 0.6": (series, "x"),
    }
    for name, (make, statistic) in designs.items():
        found = (sr.bootstrap(make(rng), statistic, 199, seed) for seed in range(repeats))
        hits = [[covers(b.tidy(method=m), 1) for m in ("expanded", "percentile")] for b in found]
        yield name, *np.mean(hits, axis=0)


def select(rng, repeats):
    """How often error ± 1.96 se holds the chosen model's true mean squared error."""
    grid = np.linspace(0, 1, 500)
    noises = {
        "normal": lambda n: rng.normal(size=n),
        "t(5)": lambda n: rng.standard_t(5, n) * 0.6**0.5,
    }
    for n in (30, 100, 1000):
        hits = np.zeros((repeats, len(noises)))
        for k in range(repeats):
            for at, noise in enumerate(noises.values()):
                x = rng.random(n)
                data = {"x": x, "y": 2 * np.sin(6 * x) + noise(n)}
                found = sr.select("y ~ poly(x, {m})", data, m=range(1, 8))
                truth = 1 + np.mean((found.best.predict({"x": grid}) - 2 * np.sin(6 * grid)) ** 2)
                hits[k, at] = abs(found.error - truth) < 1.96 * found.se
        yield f"{n:,} rows", *hits.mean(axis=0)


TABLES = {
    contrasts: ["Family-wise error", "Tukey", "Dunnett", "Holm", "none"],
    invert: ["invert", "Coverage"],
    bootstrap: ["bootstrap", "Coverage", "Plain percentiles"],
    select: ["select", "Normal noise", "t(5) noise"],
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", sr.StatregWarning)
    repeats = next((int(word) for word in sys.argv[1:] if word.isdigit()), 1000)
    names = [word for word in sys.argv[1:] if not word.isdigit()]
    for simulate, header in TABLES.items():
        if simulate.__name__ in names or not names:
            found = [*simulate(np.random.default_rng(0), repeats)]
            print(tabulate(found, header, "github", floatfmt=".1%"), end="\n\n", flush=True)
