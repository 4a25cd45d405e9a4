"""Jobs whose time must grow no faster than they do. Some peers are statreg on a smaller job."""

import numpy as np
import pandas as pd
from harness import Job, Peer, R

import statreg as sr


def own(name, run, target):
    """A yardstick of statreg's own, whose answer is not compared."""
    return Peer(name, lambda: run() and [1.0], target, np.inf, slice(1))


def quantile_smooth(rng, n=5_000):
    x = rng.random(10 * n)
    df = pd.DataFrame({"x": x, "y": np.sin(6 * x) + rng.normal(size=len(x))})
    small, new = df[:n], {"x": np.linspace(0.1, 0.9, 9)}

    def ours(data):
        return sr.fit("y ~ rbf(x)", data, family=sr.Quantile(0.8)).predict(new).tolist()

    code = "predict(qgam(y ~ s(x), d, 0.8), data.frame(x = 1:9 / 10))"
    peer = Peer("qgam", R("qgam", f"capture.output(p <- {code}); p"), 2, 0.1)
    yield Job(f"a quantile smooth, {n:,} rows", lambda: ours(small), [peer], small)
    tenth = own("itself on a tenth of the rows", lambda: ours(small), 0.1)
    yield Job(f"the same, {len(df):,} rows", lambda: ours(df), [tenth])


def smooth_by_group(rng, rows=200):
    def fit(groups):
        g, x = np.arange(groups).repeat(rows), rng.random(groups * rows)
        y = np.sin(6 * x + g) + rng.normal(0, 0.3, len(g))
        df = pd.DataFrame({"x": x, "y": y, "g": pd.Categorical(g)})
        return lambda: sr.fit("y ~ g + rbf(x):g", df).bse.tolist()

    yield Job("`rbf(x):g`, 30 groups", fit(30), [own("itself on 3 groups", fit(3), 0.1)])


def leverages(rng, n=100_000, levels=2_000):
    df = pd.DataFrame({name: pd.Categorical(rng.integers(levels, size=n)) for name in "ab"})
    df["x"], df["y"] = rng.normal(size=(2, n))

    def fit(cov):
        return sr.fit("y ~ x + a + b", df, cov=cov).bse.tolist()

    title = f"HC3, two factors of {levels:,} levels"
    yield Job(title, lambda: fit("HC3"), [own("its classical fit", lambda: fit(None), 0.5)])


JOBS = [quantile_smooth, smooth_by_group, leverages]
