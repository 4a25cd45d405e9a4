"""Times statreg beside its peers, and checks that their answers agree."""

import gc
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
# Each contender runs for about this long, and its best time counts.
BUDGET = float(os.environ.get("BUDGET", 3))

R_TEMPLATE = """
suppressMessages({{library(data.table); library({library})}})
setDTthreads(0)
d <- as.data.frame(fread("{data}", stringsAsFactors = FALSE))
{setup}
run <- function() {{ {code} }}
best <- Inf; spent <- 0; runs <- 0
while (runs < 2 || spent < {budget}) {{
  start <- Sys.time(); answer <- run(); took <- as.numeric(Sys.time() - start, units = "secs")
  best <- min(best, took); spent <- spent + took; runs <- runs + 1
  if (took > 2 * {budget}) break
}}
cat(jsonlite::toJSON(list(seconds = best, answer = unname(c(answer))), digits = NA))
"""


@dataclass
class R:
    """A peer in R. `code` reads the frame `d` and returns the answer; `setup` is not timed."""

    library: str
    code: str
    setup: str = ""


@dataclass
class Peer:
    name: str
    run: Callable | R
    target: float | None = None
    # The largest difference from statreg's answer, over the answer's largest value.
    tolerance: float = 1e-6
    # The part of statreg's answer that this peer gives.
    part: slice = field(default_factory=lambda: slice(None))


@dataclass
class Job:
    title: str
    ours: Callable
    peers: list[Peer]
    data: object = None


def timed(run, budget):
    """The best time of several runs, and the answer."""
    best, spent, runs = np.inf, 0.0, 0
    gc.collect()
    # Idle BLAS threads spin for a while after their last call, on cores that the next needs.
    time.sleep(0.3)
    while runs < 2 or spent < budget:
        start = time.perf_counter()
        answer = run()
        took = time.perf_counter() - start
        best, spent, runs = min(best, took), spent + took, runs + 1
        if took > 2 * budget:
            break
    return best, answer


def in_turns(first, second, turns=3):
    """Both best times, and the second's answer. Taking turns evens out the machine's moods."""
    times = []
    for _ in range(turns):
        ours = timed(first, BUDGET / turns)[0]
        theirs, answer = second(BUDGET / turns)
        times.append((ours, theirs))
        if theirs > 2 * BUDGET:
            break
    return *np.min(times, axis=0), answer


def timed_in_r(peer, csv, budget):
    script = csv.with_suffix(".R")
    script.write_text(R_TEMPLATE.format(data=csv.as_posix(), budget=budget, **vars(peer)))
    printed = subprocess.run([RSCRIPT, script], capture_output=True, text=True, check=True)
    result = json.loads(printed.stdout)
    return result["seconds"][0], result["answer"]


def seconds(value):
    return f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"


def compare(job):
    """One row of the table for each peer, and whether all the answers agreed."""
    answer, rows, agreed = job.ours(), [], True
    for peer in job.peers:
        in_r = isinstance(peer.run, R)
        if in_r and not RSCRIPT:
            rows.append([job.title, "", peer.name, "needs R", "", "", ""])
            continue
        with tempfile.TemporaryDirectory() as folder:
            csv = Path(folder, "data.csv")
            if in_r:
                job.data.to_csv(csv, index=False)
            run = partial(timed_in_r, peer.run, csv) if in_r else partial(timed, peer.run)
            ours, theirs, other = in_turns(job.ours, run)
        expected = np.ravel(np.asarray(answer, float))[peer.part]
        difference = np.abs(expected - np.ravel(other)).max() / np.abs(expected).max()
        agreed &= bool(difference <= peer.tolerance)
        ratio = float(theirs / ours)
        target = f"{peer.target:g}×" + ", missed" * (ratio < peer.target) if peer.target else ""
        check = f"{difference:.0e}" + " DISAGREES" * (not difference <= peer.tolerance)
        check = "" if np.isinf(peer.tolerance) else check
        rows.append(
            [
                job.title,
                seconds(ours),
                peer.name,
                seconds(theirs),
                f"{ratio:.{1 + (ratio < 1)}f}×",
                target,
                check,
            ]
        )
    return rows, agreed
