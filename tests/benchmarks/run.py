"""Prints the table of docs/performance.md: `python tests/benchmarks/run.py [job ...]`.

R's peers need `Rscript` on the path (or in RSCRIPT), with fixest, quantreg, MASS, mgcv, glmnet,
doParallel, robustbase, logistf, lme4, glmmTMB, emmeans, car, boot, qgam, data.table and jsonlite.
"""

import sys
import warnings

import numpy as np
from answer_jobs import JOBS as ANSWERS
from covariance_jobs import cr2
from family_jobs import correlated_logistic, negative_binomial, tweedie
from growth_jobs import JOBS as GROWTH
from harness import compare
from instrument_jobs import instruments
from jobs import JOBS
from mixed_jobs import JOBS as MIXED
from panel_jobs import panels
from robust_jobs import JOBS as ROBUST
from tabulate import tabulate
from weight_jobs import frequencies

EVERY_JOB = [*JOBS, cr2, negative_binomial, tweedie, correlated_logistic, frequencies, *ROBUST]
EVERY_JOB += [*MIXED, panels, instruments, *ANSWERS, *GROWTH]
HEADER = ["Job", "statreg", "Peer", "Peer's time", "Ratio", "Target", "Difference"]


def main(names):
    warnings.simplefilter("ignore")
    rng, table, agreed = np.random.default_rng(), [], True
    for make in EVERY_JOB:
        for job in make(rng) if make.__name__ in names or not names else ():
            rows, same = compare(job)
            print(*(" | ".join(row) for row in rows), sep="\n", file=sys.stderr)
            table, agreed = table + rows, agreed and same
    print(tabulate(table, HEADER, "github", disable_numparse=True))
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
