"""Every public call at a usual size and at ten times that, on awkward data, beside statsmodels.

`python tests/benchmarks/calls.py [calls | shapes | pairings]`

calls_growth.py does the same for the other kinds of fit, with no peer.
"""

import copy
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import seconds, timed
from statsmodels.stats.outliers_influence import variance_inflation_factor
from tabulate import tabulate

import statreg as sr

FORMULA = "y ~ a + b + c + d + g + a:g"


def data(n):
    rng = np.random.default_rng()
    df = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    df["g"], df["firm"] = (
        rng.choice(["north", "south", "east", "west"], n),
        rng.integers(300, size=n),
    )
    df["w"], df["y"] = rng.uniform(0.5, 2, n), df.a + np.sin(2 * df.b) + rng.normal(size=n)
    return df.assign(yes=1.0 * (df.y > 0), count=rng.poisson(np.exp(df.a / 3)))


def calls(n):
    """Calls on `ours()` and `theirs()` include the fit; those on `fit` and `peer` do not."""
    df = data(n)
    one, polars, path = df[:1], pl.from_pandas(df), Path(tempfile.mkdtemp(), "fit")
    fit, peer = sr.fit(FORMULA, df), smf.ols(FORMULA, df).fit()
    fit.save(path)

    def ours(**options):
        return sr.fit(FORMULA, df, **options)

    def theirs(**options):
        return smf.ols(FORMULA, df).fit(**options)

    def inflation(X):
        return [variance_inflation_factor(X, column) for column in range(1, X.shape[1])]

    by_firm = {"cov_type": "cluster", "cov_kwds": {"groups": df.firm}}
    lagged = {"cov_type": "HAC", "cov_kwds": {"maxlags": 10}}
    return {
        "summary": (lambda: str(ours().summary()), lambda: str(theirs().summary())),
        "predict, one row": (lambda: fit.predict(one), lambda: peer.predict(one)),
        "predict, all rows": (lambda: fit.predict(df), lambda: peer.predict(df)),
        "intervals": (
            lambda: fit.predict_interval(df),
            lambda: peer.get_prediction(df).summary_frame(),
        ),
        "HC3": (lambda: ours(cov="HC3").bse, lambda: theirs(cov_type="HC3").bse),
        "clusters, CR1": (
            lambda: ours(cov=sr.Cluster("firm", kind="CR1")).bse,
            lambda: theirs(**by_firm).bse,
        ),
        "clusters, CR2": (lambda: ours(cov=sr.Cluster("firm")).pvalues, None),
        "HAC": (lambda: ours(cov=sr.HAC(10)).bse, lambda: theirs(**lagged).bse),
        "influence": (fit.influence, lambda: copy.copy(peer).get_influence().cooks_distance),
        "diagnostics": (
            fit.diagnostics,
            lambda: (
                sm.stats.het_breuschpagan(peer.resid, peer.model.exog),
                sm.stats.linear_reset(peer),
            ),
        ),
        "collinearity": (fit.collinearity, lambda: inflation(peer.model.exog)),
        "ANOVA": (lambda: sr.anova(ours()), lambda: sm.stats.anova_lm(theirs(), typ=2)),
        "HAC, automatic": (lambda: ours(cov=sr.HAC()).pvalues, None),
        "effects": (lambda: sr.effects(fit), None),
        "means": (lambda: sr.means(fit, "g"), None),
        "contrasts": (lambda: sr.contrasts(fit, "g"), None),
        "estimate": (lambda: sr.estimate(fit, "a / b"), None),
        "invert": (lambda: sr.invert(fit, 0.5, over="a"), None),
        "10-fold CV": (lambda: sr.cross_validate(fit), None),
        "leave-one-out": (
            lambda: sr.cross_validate(fit, folds="loo"),
            lambda: peer.get_influence().ess_press,
        ),
        "fit and leave-one-out": (
            lambda: sr.cross_validate(ours(), folds="loo"),
            lambda: theirs().get_influence().ess_press,
        ),
        "fit to polars": (lambda: sr.fit(FORMULA, polars).bse, lambda: theirs().bse),
        "save": (lambda: ours().save(path), lambda: theirs().save(str(path) + "2")),
        "load": (lambda: sr.load(path), lambda: sm.load(str(path) + "2")),
    }


def shapes(n):
    df = data(n)
    frames = {
        "plain": df,
        "missing values": df.assign(
            a=df.a.mask(df.index % 50 == 0), g=df.g.mask(df.index % 77 == 0)
        ),
        "offsets of 1e9": df.assign(b=df.b + 1e9, y=df.y + 1e9),
        "nearly collinear": df.assign(d=df.c + 1e-6 * df.d),
        "aliased": df.assign(d=df.b + df.c),
        "R² near 1": df.assign(y=df.a + 1e-8 * df.y),
    }
    jobs = {
        name: (lambda d=d: sr.fit(FORMULA, d).bse, lambda d=d: smf.ols(FORMULA, d).fit().bse)
        for name, d in frames.items()
    }
    weighted = (
        lambda: sr.fit(FORMULA, df, weights="w").bse,
        lambda: smf.wls(FORMULA, df, weights=df.w).fit().bse,
    )
    splines = "y ~ bs(a, df=8) + cr(b, df=6) + np.log(w)"
    return jobs | {
        "weights": weighted,
        "splines": (lambda: sr.fit(splines, df).bse, lambda: smf.ols(splines, df).fit().bse),
    }


def pairings(n):
    df, jobs = data(n // 10), {}
    for family in ("gaussian", "laplace", "huber", "t", "binomial", "poisson"):
        response = {"binomial": "yes", "poisson": "count"}.get(family, "y")
        for prior in ("flat", "ridge", "lasso", "elasticnet", None):
            formula = response + FORMULA[1:] + " + rbf(b)" * (prior is None)
            settings = {"family": family, "prior": prior}
            run = lambda formula=formula, settings=settings: sr.fit(formula, df, **settings).bse  # noqa: E731
            jobs[f"{family}, {prior or 'rbf'} (a tenth of the rows)"] = run, None
    return jobs


def main(names, sizes=(100_000, 1_000_000)):
    warnings.simplefilter("ignore")
    rows = {}
    for group in (calls, shapes, pairings):
        for n in sizes if group.__name__ in names or not names else ():
            for name, (ours, theirs) in group(n).items():
                time = timed(ours, 0.3)[0]
                ratio = f"{timed(theirs, 0.3)[0] / time:.1f}×" if theirs else ""
                rows.setdefault(name, [name]).extend([seconds(time), ratio])
                print(n, name, seconds(time), ratio, sep=" | ", file=sys.stderr)
    header = ["Call", *(text for n in sizes for text in (f"{n:,} rows", "statsmodels / ours"))]
    print(tabulate(rows.values(), header, "github", disable_numparse=True))


if __name__ == "__main__":
    main(sys.argv[1:])
