"""Jobs for the MM-estimator and Firth's estimate."""

import numpy as np
from harness import Job, Peer, R
from jobs import linear, with_errors
from scipy.special import expit

import statreg as sr


def mm(rng, n=20_000):
    df, _, eta, formula = linear(rng, n, 10)
    df["y"] = eta + rng.standard_t(3, n)
    df.loc[: n // 20, "x0"] += 10
    lmrob = R("robustbase", f"coef(summary(lmrob({formula}, d)))[, 1:2]")
    yield Job(
        f"MM, {n:,} × 10, with bad leverage",
        lambda: with_errors(sr.fit(formula, df, family="mm")),
        [Peer("R `lmrob`", lmrob, 2, 1e-4)],
        df,
    )


def firth(rng, n=5_000):
    df, _, eta, formula = linear(rng, n, 10, strength=0.3)
    df["x9"] = 1.0 * (np.arange(n) < n // 100)
    df["y"] = rng.binomial(1, expit(eta)) * (1 - df.x9)
    logistf = R("logistf", f"m <- logistf({formula}, d); c(m$ci.lower, m$ci.upper, m$prob)")
    yield Job(
        f"separated logit, {n:,} × 10, to profile intervals",
        lambda: sr.fit(formula, df, family="binomial").tidy()[["lower", "upper", "p"]].T,
        [Peer("R logistf", logistf, None, 1e-4)],
        df,
    )


JOBS = [mm, firth]
