"""Prints the calibration table of docs/accuracy.md: how often a 5% test rejects a true null.

`python tests/benchmarks/calibration.py [--samples N] [--ours] [word of a title ...]`

It fails if one of statreg's sizes is outside its design's bounds. R's column needs `Rscript` on
the path (or in RSCRIPT), with the packages that calibration.R loads.
"""

import os

# The fits are small, and BLAS's idle threads would only burn time.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from calibration_designs import DESIGNS
from harness import RSCRIPT
from tabulate import tabulate

import statreg as sr

LEVEL = 0.05
LOG = sm.families.links.Log()
FAMILIES = {
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, 1.5),
}
# Each takes the sample, its model matrix and the design's own arguments.
STATSMODELS = {
    "ols": lambda d, X, cov="nonrobust": sm.OLS(d["y"], X).fit(cov_type=cov),
    "wls": lambda d, X: sm.WLS(d["y"], X, d["w"]).fit(),
    "glm": lambda d, X, name: sm.GLM(d["y"], X, FAMILIES[name], var_weights=d.get("w")).fit(),
    "negbin": lambda d, X: sm.NegativeBinomial(d["y"], X).fit(disp=False),
    "huber": lambda d, X: sm.RLM(d["y"], X).fit(),
    "quantile": lambda d, X, tau: sm.QuantReg(d["y"], X).fit(tau),
    "cluster": lambda d, X: sm.OLS(d["y"], X).fit(cov_type="cluster", cov_kwds={"groups": d["g"]}),
    "hac": lambda d, X: sm.OLS(d["y"], X).fit(cov_type="HAC", cov_kwds={"maxlags": 4}),
}


def samples_of(design, count):
    rng = np.random.default_rng(zlib.crc32(design.title.encode()))
    return [design.simulate(rng) for _ in range(round(count * design.share))]


def ours(design, sample):
    return sr.fit(design.formula, sample, **design.options).pvalues["x"]


def in_statsmodels(design, sample):
    columns = [np.ones(len(sample["y"]))]
    for term in design.formula.split(" ~ ")[1].split(" + "):
        columns += (
            [*np.eye(sample["g"].max() + 1)[1:, sample["g"]]] if "(" in term else [sample[term]]
        )
    name, *arguments = design.statsmodels
    return STATSMODELS[name](sample, np.column_stack(columns), *arguments).pvalues[1]


def in_r(samples):
    """The p-values of each design's samples, from one run of R."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = {}
        for place, (design, some) in enumerate(samples):
            columns = {name: np.concatenate([each[name] for each in some]) for name in some[0]}
            columns["sample"] = np.repeat(range(len(some)), [len(each["y"]) for each in some])
            pd.DataFrame(columns).to_csv(path := Path(folder, f"{place}.csv"), index=False)
            jobs[design.title] = {"code": design.r, "data": path.as_posix()}
        (path := Path(folder, "jobs.json")).write_text(json.dumps([*jobs.values()]))
        command = [RSCRIPT, Path(__file__).with_suffix(".R"), path]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return dict(zip(jobs, json.loads(printed), strict=True))


def size(pvalues):
    """Among the samples that have a test."""
    pvalues = np.array(pvalues, float)
    return np.mean(pvalues[~np.isnan(pvalues)] < LEVEL)


def cell(pvalues):
    if pvalues is None:
        return ""
    untested = np.isnan(np.array(pvalues, float)).mean()
    if untested == 1:
        return "no test"
    return f"{100 * size(pvalues):.1f}" + f" ({untested:.0%} untested)" * bool(untested >= 0.005)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the designs whose titles have one")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    results, for_r = [], []
    for design in DESIGNS:
        if asked.words and not any(word in design.title for word in asked.words):
            continue
        samples = samples_of(design, asked.samples)
        shared = [] if asked.ours else samples[: round(asked.samples * design.peers_share)]
        theirs = [in_statsmodels(design, s) for s in shared] if design.statsmodels else []
        results.append((design, [ours(design, s) for s in samples], theirs or None, len(shared)))
        for_r += [(design, shared)] * bool(RSCRIPT and design.r and shared)
        print(design.title, cell(results[-1][1]), file=sys.stderr)
    from_r = in_r(for_r) if for_r else {}
    rows = [
        [d.title, cell(own), cell(from_r.get(d.title)), cell(theirs), f"{len(own):,}; {count:,}"]
        for d, own, theirs, count in results
    ]
    header = ["Design", "statreg", "R", "statsmodels", "Samples: ours; peers'"]
    print(tabulate(rows, header, "github", disable_numparse=True))
    missed = [d.title for d, own, *_ in results if not d.bounds[0] <= size(own) <= d.bounds[1]]
    return f"Outside the bounds: {'; '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
