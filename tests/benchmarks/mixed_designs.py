"""Fits mixed models to awkward random designs, beside lme4 and lmerTest.

    python tests/benchmarks/mixed_designs.py [--designs 200] [--first 0] [--draws 5] [--family F]

The designs have small and uneven groups, variances of zero, correlations of 1 and badly scaled
slopes. It needs `Rscript` with lmerTest and jsonlite. It fails if a search does not converge, if
lme4 finds a lower deviance, or if lmerTest's intervals cover more often by more than chance.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from harness import RSCRIPT
from scipy.special import expit
from tabulate import tabulate

import statreg as sr

RANDOM_PARTS = [
    "(1 | g)",
    "(1 + x | g)",
    "(x || g)",
    "(1 + x + z | g)",
    "(1 | g / h)",
    "(1 + x | g) + (1 | g:h)",
    "(1 | g) + (1 | item)",
    "(1 + x | g) + (1 + z | item)",
]
# A smaller difference of deviance is rounding.
SAME = 1e-5

IN_R = """
suppressMessages(library(lmerTest))
folder <- commandArgs(TRUE)[1]; family <- commandArgs(TRUE)[2]
formulas <- readLines(file.path(folder, "formulas")); all <- read.csv(file.path(folder, "data"))
fitted <- function(formula, d) {
  if (family == "gaussian") return(lmer(formula, d))
  # By default glmer's modes stop short, and its deviance is then not quite Laplace's.
  glmer(formula, d, family, control = glmerControl(tolPwrss = 1e-12))
}
one <- function(at) tryCatch({
  doubted <- FALSE
  setTimeLimit(cpu = 4, transient = TRUE); on.exit(setTimeLimit())
  fit <- withCallingHandlers(
    suppressMessages(fitted(as.formula(formulas[at]), all[all$case == at - 1, ])),
    warning = function(w) {
      doubted <<- doubted || grepl("converge", conditionMessage(w))
      invokeRestart("muffleWarning")
    })
  table <- suppressWarnings(coef(summary(fit)))
  half <- table[, 2] * qt(0.975, if (family == "gaussian") table[, "df"] else Inf)
  list(deviance = -2 * c(logLik(fit)), lower = table[, 1] - half, upper = table[, 1] + half,
       doubted = doubted)
}, error = function(e) NULL)
cat(jsonlite::toJSON(lapply(seq_along(formulas), one), digits = NA, auto_unbox = TRUE, na = "null"))
"""


def draws(seed, count, family="gaussian"):
    """Data sets of one design, each with its formula and true coefficients."""
    rng = np.random.default_rng(seed)
    part, groups = RANDOM_PARTS[seed % len(RANDOM_PARTS)], rng.choice([5, 8, 15, 40])
    typical = rng.choice([4, 8, 20]) * (1 if family == "gaussian" else 2)
    sizes = np.ceil(typical * rng.lognormal(0, rng.choice([0, 0.5, 1]), groups)).astype(int)
    g = np.repeat(np.arange(groups), sizes)
    h, item = rng.integers(3, size=len(g)), rng.integers(rng.choice([4, 10]), size=len(g))
    x, z, treated = *rng.normal(size=(2, len(g))), rng.permutation(groups)[g] % 2
    unit, origin = (
        10.0 ** rng.choice([-3, 0, 0, 3]),
        rng.choice([0, 0, 5, 100]) * ("||" not in part),
    )
    design = pd.DataFrame({"g": g, "h": h, "item": item, "treated": treated, "z": z})
    design["x"] = (x + origin) * unit
    largest = [10.0] if family == "gaussian" else []
    sds = rng.choice([0, 0.1, 0.5, 1, *largest], 6)
    correlation = rng.choice([0, 0.5, -1, 1]) * ("||" not in part)
    truth = np.array([0.3 - 0.5 * origin, 0.5 / unit, 0, 0.5])
    for _ in range(count):
        level, other, third = rng.normal(size=(3, groups))[:, g]
        slope = correlation * level + (1 - correlation**2) ** 0.5 * other
        by_item = rng.normal(size=(2, item.max() + 1))[:, item]
        effects = [
            level,
            slope * x * ("x" in part),
            third * z * ("z | g" in part),
            rng.normal(size=(groups, 3))[g, h] * ("h" in part),
            by_item[0] * ("item" in part),
            by_item[1] * z * ("z | item" in part),
        ]
        eta = 0.3 + 0.5 * x + 0.5 * treated + sds @ effects
        if family == "gaussian":
            y = eta + rng.normal(size=len(g))
        else:
            y = rng.binomial(1, expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
        yield f"y ~ x + z + treated + {part}", design.assign(y=y), truth


def in_r(cases, family):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "formulas").write_text("".join(f"{formula}\n" for formula, _, _ in cases))
        data = pd.concat([frame.assign(case=at) for at, (_, frame, _) in enumerate(cases)])
        data.to_csv(Path(folder, "data"), index=False)
        Path(folder, "fit.R").write_text(IN_R)
        command = [RSCRIPT, Path(folder, "fit.R"), folder, family]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def outcomes(formula, data, truth, theirs, family):
    """Counts of what happened to one data set."""
    found = Counter({"data sets": 1, "lme4: no fit in 4 s": not theirs})
    try:
        fit = sr.fit(formula, data, family=family, cov="classical")
    except sr.InputError as error:
        print(f"refused{'' if theirs else ', as by lme4'}: {error}", file=sys.stderr)
        return found + Counter(["refused"])
    found["not converged"] = any("converge" in warning for warning in fit.warnings)
    if theirs:
        gain = theirs["deviance"] + 2 * (fit.log_evidence if family == "gaussian" else fit.llf)
        found["lme4: warned of convergence"] = theirs["doubted"]
        found["lme4's deviance is lower"] = gain < -SAME
        found["our deviance is lower by over 0.01"] = gain > 0.01
        ends = fit.conf_int().to_numpy().T, np.array([theirs["lower"], theirs["upper"]], float)
        ours, others = ((lower <= truth) & (truth <= upper) for lower, upper in ends)
        found["intervals"], found["ours cover"] = len(truth), ours.sum()
        found["lme4's cover"], found["only one covers"] = others.sum(), (ours != others).sum()
    return found


def main():
    parser = argparse.ArgumentParser()
    for name, default in {"designs": 200, "first": 0, "draws": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--family", choices=["gaussian", "binomial", "poisson"], default="gaussian")
    options, total = parser.parse_args(), Counter()
    warnings.simplefilter("ignore", sr.StatregWarning)
    seeds = range(options.first, options.first + options.designs)
    cases = [case for seed in seeds for case in draws(seed, options.draws, options.family)]
    for at, (case, theirs) in enumerate(zip(cases, in_r(cases, options.family), strict=True)):
        total.update(found := outcomes(*case, theirs, options.family))
        if found["not converged"] or found["lme4's deviance is lower"]:
            print("failed: design and draw", divmod(at, options.draws), file=sys.stderr)
    print(tabulate(total.items()))
    covers_less = total["lme4's cover"] - total["ours cover"] > 2 * total["only one covers"] ** 0.5
    return int(bool(total["not converged"] or total["lme4's deviance is lower"] or covers_less))


if __name__ == "__main__":
    sys.exit(main())
