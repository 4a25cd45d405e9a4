"""Robust covariances that cost more than a pass."""

from harness import Job, Peer, R
from jobs import linear

import statreg as sr


def cr2(rng, clusters=50, size=2000):
    df, _, eta, formula = linear(rng, clusters * size, 10)
    df["firm"] = df.index % clusters
    df["y"] = eta + rng.normal(size=clusters)[df.firm] + rng.normal(size=len(df))
    # estimatr forms a matrix of each cluster's size squared, so the peer is CR1, which is close.
    fixest = R("fixest", f"se(feols({formula}, d, cluster = ~firm))", "setFixest_nthreads(0)")
    yield Job(
        f"CR2 with its df, {clusters} clusters of {size:,} rows",
        lambda: sr.fit(formula, df, cov=sr.Cluster("firm")).tidy()["se"],
        [Peer("fixest's CR1", fixest, tolerance=0.02)],
        df,
    )
