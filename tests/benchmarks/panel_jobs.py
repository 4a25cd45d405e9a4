"""Absorbed factors beside fixest and pyfixest. Run alone, it measures ten million rows."""

import sys
import time

import numpy as np
import pandas as pd
from harness import Job, Peer, R

import statreg as sr

FIXEST = "setFixest_nthreads(0); setFixest_notes(FALSE)"
RIGHT = "x1 + x2 | worker + firm + year"
YEARS, MOVING = 10, 0.08


def workers(rng, n, mixing):
    """Ten years of n / 10 workers in n / 100 firms, who mix at "random" or of whom "few" move.

    In a "chain", the few who move go to a neighbouring firm.
    """
    shape, firms = (n // YEARS, YEARS), n // 100
    firm, moves = rng.integers(firms, size=shape), rng.random(shape) < MOVING
    if mixing == "few":
        firm = np.take_along_axis(firm, np.maximum.accumulate(moves * np.arange(YEARS), 1), 1)
    elif mixing == "chain":
        firm = np.clip(firm[:, :1] + (moves * rng.choice([-1, 1], shape)).cumsum(1), 0, firms - 1)
    (worker, year), firm = np.divmod(np.arange(n), YEARS), firm.ravel()
    effect = sum(rng.normal(size=codes.max() + 1)[codes] for codes in (worker, firm, year))
    x1, x2 = rng.normal(size=n) + effect / 2, rng.normal(size=n) + firm / firms
    eta = x1 - x2 / 2 + effect
    columns = {"worker": worker, "firm": firm, "year": year, "x1": x1, "x2": x2}
    return pd.DataFrame(columns | {"y": eta + rng.normal(size=n)}, copy=False), eta


def _job(title, df, family, target):
    import pyfixest

    formula, name = f"y ~ {RIGHT}", "feols" if family == "gaussian" else "fepois"

    def ours():
        fit = sr.fit(formula, df, family=family, cov="HC1")
        return np.concatenate([fit.params, fit.bse])

    def in_python():
        fit = getattr(pyfixest, name)(formula, df, vcov="hetero")
        return np.concatenate([fit.coef(), fit.se()])

    in_r = R("fixest", f'coeftable({name}({formula}, d, vcov = "hetero"))[, 1:2]', FIXEST)
    # Both peers stop iterating early, and count the df of unconnected firms roughly.
    peers = [Peer("fixest", in_r, target, 1e-4), Peer("pyfixest", in_python, None, 1e-4)]
    return Job(title, ours, peers, df)


def panels(rng, n=1_000_000):
    rows = f"{n / 1e6:g}M rows, workers, firms and years"
    yield _job(f"{rows}, mixed at random", workers(rng, n, "random")[0], "gaussian", 2)
    yield _job("the same, with 8% moving a year", workers(rng, n, "few")[0], "gaussian", 5)
    df, eta = workers(rng, n // 2, "random")
    df["y"] = rng.poisson(np.exp(0.3 * eta))
    yield _job(f"Poisson, {n // 2000}k rows, mixed at random", df, "poisson", 2)


def scaling(rng, sizes):
    import resource

    for n in sizes:
        for mixing in ("random", "few", "chain"):
            df = workers(rng, n, mixing)[0]
            wall, cpu = time.perf_counter(), time.process_time()
            assert sr.fit(f"y ~ {RIGHT}", df, cov="HC1").bse.notna().all()
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            unit = 1 if sys.platform == "darwin" else 1024
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
            print(f"{n:,} rows, {mixing}: {wall:.2f} s ({cpu:.2f} s of CPU), peak {peak:.2f} GB")
            del df


if __name__ == "__main__":
    scaling(np.random.default_rng(), [*map(int, sys.argv[1:])] or [1_000_000, 10_000_000])
