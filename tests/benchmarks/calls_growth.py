"""Every call on every kind of fit, in CPU time, at one size and at ten times that.

    python tests/benchmarks/calls_growth.py [--rows 5000] [--kinds negbin instruments]

It prints each fit's time, and the calls that grow faster than their rows or cost many fits.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from calls import data
from harness import seconds
from scipy.special import expit
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import statreg as sr

# Ten times the rows may take this many times as long, which allows for sorting and the cache.
MOST_GROWTH = 18
MOST_FITS = 20
# A call that is quicker than this is never listed.
NOTICEABLE_SECONDS = 0.25

TERMS = "a + b + g"
KINDS = {
    "least squares": (f"y ~ {TERMS}", {}),
    "probit": (f"yes ~ {TERMS}", {"family": "probit"}),
    "quasi-Poisson": (f"visits ~ {TERMS}", {"family": "poisson"}),
    "negbin": (f"visits ~ {TERMS}", {"family": "negbin"}),
    "gamma": (f"cost ~ {TERMS}", {"family": "gamma"}),
    "tweedie": (f"claim ~ {TERMS}", {"family": "tweedie"}),
    "beta": (f"share ~ {TERMS}", {"family": "beta"}),
    "Firth": (f"separated ~ {TERMS}", {"family": "binomial"}),
    "MM": (f"y ~ {TERMS}", {"family": "mm"}),
    "quantile, tied": (f"visits ~ {TERMS}", {"family": "laplace"}),
    "random slopes": (f"y ~ {TERMS} + (1 + a | unit)", {}),
    "crossed random": (f"y ~ {TERMS} + (1 | unit) + (1 | firm)", {}),
    "random, binomial": (f"yes ~ {TERMS} + (1 | unit)", {"family": "binomial"}),
    "random and smooth": ("y ~ a + rbf(b) + g + (1 | unit)", {}),
    "absorbed": (f"y ~ {TERMS} | unit + firm", {}),
    "absorbed, clustered": (f"y ~ {TERMS} | unit + year", {"cov": sr.Cluster("unit")}),
    "absorbed, Poisson": (f"visits ~ {TERMS} | unit + year", {"family": "poisson"}),
    "event study": (f"y ~ {TERMS} + i(year, treated, ref=4) | unit + year", {}),
    "instruments": ("y ~ a + b + g + [c ~ instrument]", {}),
    "CR2": (f"y ~ {TERMS}", {"cov": sr.Cluster("firm")}),
    "HAC": (f"y ~ {TERMS}", {"cov": sr.HAC()}),
    "Frequency": (f"y ~ {TERMS}", {"weights": sr.Frequency("copies")}),
    "Sampling": (f"yes ~ {TERMS}", {"family": "binomial", "weights": sr.Sampling("w")}),
}


def panel(n):
    """Units of ten years each, with a response for every family."""
    rng, df = np.random.default_rng(0), data(n)
    unit, mean = df.index // 10, np.exp(df.a / 3)
    visits = rng.negative_binomial(2, 2 / (2 + 3 * mean))
    y = df.y + rng.normal(size=n)[unit] + df.a * rng.normal(0, 0.5, n)[unit]
    return df.assign(
        y=y, yes=1.0 * (y > 0), unit=unit, year=df.index % 10, treated=unit % 2, visits=visits,
        cost=rng.gamma(2, mean), claim=rng.gamma(visits, 1), share=expit(df.y / 2),
        separated=df.yes * (df.g != "west"), instrument=df.c + rng.normal(size=n),
        copies=rng.integers(1, 5, n),
    )  # fmt: skip


def save_and_load(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "fit"))
        return sr.load(Path(folder, "fit"))


def calls(fit, df):
    """Each call, and the number of fits that it is meant to make."""
    return {
        "summary": (lambda: str(fit.summary()), 0),
        "table": (lambda: str(sr.table(fit)), 0),
        "intervals": (lambda: fit.predict_interval(df), 0),
        "anova": (lambda: sr.anova(fit), 3),
        "effects": (lambda: sr.effects(fit), 0),
        "means": (lambda: sr.means(fit, "g"), 0),
        "contrasts": (lambda: sr.contrasts(fit, "g"), 0),
        "estimate": (lambda: sr.estimate(fit, "a / exp(b)"), 0),
        "invert": (lambda: sr.invert(fit, fit.fittedvalues.mean(), over="a"), 0),
        "profile intervals": (lambda: fit.conf_int(method="profile"), 12),
        "bootstrap": (lambda: sr.bootstrap(fit, "a", repeats=2), 2),
        "cross-validation": (lambda: sr.cross_validate(fit, 3), 3),
        "diagnostics": (fit.diagnostics, 0),
        "influence": (fit.influence, 0),
        "group effects": (fit.group_effects, 0),
        "save and load": (lambda: save_and_load(fit), 0),
        "plot of the fit": (lambda: sr.plot.fit(fit, "a"), 0),
        "plot of residuals": (lambda: sr.plot.residuals(fit, "fitted"), 0),
    }


def cpu_time(call):
    start = time.process_time()
    answer = call()
    return time.process_time() - start, answer


def measure(kind, df):
    """The time of the fit and of each call that it accepts, with the fits that each stands for."""
    formula, options = KINDS[kind]
    took, fit = cpu_time(lambda: sr.fit(formula, df, **options))
    times = {"fit": (took, 1)}
    for name, (call, refits) in calls(fit, df).items():
        try:
            times[name] = cpu_time(call)[0], max(refits, 1)
        except sr.InputError:
            continue
    plt.close("all")
    return times


def remarks(small, large):
    for name, (took, refits) in large.items():
        growth = took / max(small.get(name, (took,))[0], 1e-4)
        fits = took / large["fit"][0]
        if took > NOTICEABLE_SECONDS and (growth > MOST_GROWTH or fits > MOST_FITS * refits):
            yield f"{name}: {seconds(took)}, {fits:.0f} fits, grew {growth:.0f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5000, help="the smaller size")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, metavar="KIND")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    sizes, rows = (options.rows, 10 * options.rows), []
    frames = [panel(n) for n in sizes]
    measure("least squares", frames[0])  # The first calls import what they need.
    for kind in options.kinds:
        print(kind, file=sys.stderr)
        with threadpool_limits(1):  # Idle threads spin, and that counts as CPU time.
            small, large = (measure(kind, df) for df in frames)
        fits = [seconds(times["fit"][0]) for times in (small, large)]
        rows.append([kind, *fits, "; ".join(remarks(small, large))])
    header = ["Fit", *(f"{n:,} rows" for n in sizes), "Slow calls, at the larger size"]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
