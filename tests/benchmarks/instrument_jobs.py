"""Two-stage least squares beside fixest. Run alone, it measures the size of the default test."""

import sys
import warnings

import numpy as np
import pandas as pd
from harness import Job, Peer, R
from panel_jobs import FIXEST, workers
from tabulate import tabulate

import statreg as sr

# The rows, the instruments, the noise, and the covariance that allows for it.
DESIGNS = [
    (200, 1, "equal", None),
    (200, 3, "equal", None),
    (200, 10, "equal", None),
    (200, 1, "unequal", "HC1"),
    (200, 3, "unequal", "HC3"),
    (400, 1, "clustered", sr.Cluster("g")),
    (400, 3, "clustered", sr.Cluster("g")),
]
# The first stage's F, less 1, in expectation under equal noise.
STRENGTHS = [0, 2, 10, 30, 100]
CLUSTERS, ENDOGENEITY = 40, 0.9


def instruments(rng, n=1_000_000):
    df = workers(rng, n, "random")[0]
    df["z1"], df["z2"] = (df.x1 + rng.normal(size=n) for _ in range(2))
    for title, absorbed in [("", ""), (", workers, firms and years", "| worker + firm + year")]:

        def ours(absorbed=absorbed):
            fit = sr.fit(f"y ~ [x1 ~ z1 + z2] + x2 {absorbed}", df, cov="HC1")
            return np.concatenate([fit.params, fit.bse])

        call = f'feols(y ~ x2 {absorbed} | x1 ~ z1 + z2, d, vcov = "hetero")'
        peer = Peer("fixest", R("fixest", f"coeftable({call})[, 1:2]", FIXEST), None, 1e-4)
        yield Job(f"two stages, {n / 1e6:g}M rows{title}", ours, [peer], df)


def no_effect(rng, n, count, noise, strength):
    """y does not depend on x, but their noises have a correlation of 0.9."""
    g, values = np.arange(n) % CLUSTERS, rng.normal(size=(count + 2, n))
    if noise == "clustered":
        values = (values + rng.normal(size=(count + 2, CLUSTERS))[:, g]) / 2**0.5
    *z, u, v = values
    v = ENDOGENEITY * u + (1 - ENDOGENEITY**2) ** 0.5 * v
    spread = np.sqrt((1 + z[0] ** 2) / 2) if noise == "unequal" else 1.0
    x = (strength / n) ** 0.5 * sum(z) + spread * v
    return pd.DataFrame({f"z{j}": each for j, each in enumerate(z)}).assign(y=spread * u, x=x, g=g)


def sizes(rng, design, strength, repeats):
    """The shares of true nulls that the default test and the t test reject at 5%."""
    n, count, noise, cov = design
    formula, rejected = f"y ~ [x ~ {' + '.join(f'z{j}' for j in range(count))}]", []
    for _ in range(repeats):
        fit = sr.fit(formula, no_effect(rng, n, count, noise, strength), cov=cov)
        rejected.append([fit.pvalues.x < 0.05, fit.conf_int(method="wald").loc["x"].prod() > 0])
    return "{:.1%} ({:.0%})".format(*np.mean(rejected, axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rng, repeats = np.random.default_rng(0), int(sys.argv[1]) if sys.argv[1:] else 2000
    table = [[*d[1:], *(sizes(rng, d, each, repeats) for each in STRENGTHS)] for d in DESIGNS]
    print(tabulate(table, ["Instruments", "Noise", "cov", *STRENGTHS], "github"))
