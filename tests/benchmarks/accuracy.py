"""Prints the figures of docs/accuracy.md, on the tests' own cases, with more repeats."""

import sys
import warnings
from pathlib import Path

import numpy as np
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from inference import test_coverage as coverage  # noqa: E402
from solvers import test_accuracy as exact  # noqa: E402

import statreg as sr  # noqa: E402


def nist():
    for name, formula in exact.REGRESSIONS.items():
        fit, truth = sr.fit(formula, exact.nist_data(name)), exact.nist("certified", name)
        peers = exact.nist("attainable", name)
        found = [exact.digits(getattr(fit, part), truth[part]) for part in ("params", "bse")]
        others = [peers[who]["params"] for who in ("exact_float64", "r_lm", "statsmodels")]
        yield name, *np.minimum(found, 15), *others


def anova():
    for name in exact.ANOVAS:
        f = sr.fit("y ~ C(group)", exact.nist_data(name)).fvalue
        found = exact.digits([f], [exact.nist("certified", name)["f_statistic"]])
        yield name, min(found, 15), exact.nist("attainable", name)["exact_float64"]["f_statistic"]


def intervals():
    for name in coverage.MODELS:
        yield name, *(100 * share for share in coverage.covered(name, repeats=1000))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for rows in (nist(), anova(), intervals()):
        print(tabulate(rows, tablefmt="github", floatfmt=".1f"), end="\n\n")
    worst = min(
        exact.random_design_digits(k, noise, one)
        for k in range(1, 10)
        for noise in (1e-6, 1)
        for one in (0, 1)
    )
    print(f"random designs: {worst:.1f} digits")
