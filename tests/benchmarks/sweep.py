"""Fits automatic formulas to real data sets, and counts what goes wrong.

    python tests/benchmarks/sweep.py [--data-sets 250] [--seed 0] [--case MASS/quine:2]

It needs the `bench` extra. The comparison with R needs `Rscript` on the path (or in RSCRIPT), with
MASS, quantreg, glmnet and jsonlite. It fails on a raw exception or an unexplained difference.
"""

import argparse
import sys
from collections import Counter

import matplotlib
import sweep_r
from harness import RSCRIPT
from sweep_calls import run, why_refused
from sweep_cases import cases, data_sets
from tabulate import tabulate
from tqdm import tqdm

FAILURES = ["raw exception", "difference"]
KINDS = [
    *FAILURES, "raw warning", "refused fit", "refused call", "NaN", "not converged", "slow call",
    "held-out error", "refusal by R",
]  # fmt: skip


def judge(outcomes):
    """Add the findings that need R's answers, and count the fits that R made too."""
    jobs = {o.case.name: job for o in outcomes if RSCRIPT and (job := sweep_r.request(o))}
    answers = dict(zip(jobs, sweep_r.answers([*jobs.values()]) if jobs else (), strict=True))
    for outcome in outcomes:
        answer = answers.get(outcome.case.name, {})
        if outcome.refusal:
            why = "R refuses it too" if "error" in answer else why_refused(outcome)
            outcome.add("refused fit", outcome.refusal, why)
        elif "error" in answer:
            outcome.add("refusal by R", answer["error"])
        elif answer and outcome.fit is not None:
            sweep_r.compare(outcome, jobs[outcome.case.name], answer)
        if sweep_r.is_far_above(outcome):
            shared = float(answer.get("held_out", 0)) > outcome.held_out / 2
            detail = f"RMSE {outcome.held_out:.3g}, and {outcome.baseline:.3g} with no predictors"
            outcome.add("held-out error", detail, "R's is as large" if shared else "")
    return sum("fitted" in answer for answer in answers.values())


def report(outcomes, everything):
    """Print the findings and their counts, and return the kinds that are left unexplained."""
    counts = Counter()
    for outcome in outcomes:
        counts.update({(finding.kind, finding.explanation) for finding in outcome.findings})
        shown = [finding for finding in outcome.findings if everything or not finding.explanation]
        if shown or everything:
            print(outcome.case)
        for kind, detail, explanation in dict.fromkeys(shown):
            print(f"    {kind}: {detail}", f"[{explanation}]" if explanation else "")
    table = []
    for kind in KINDS:
        reasons = [f"{n}: {why}" for (found, why), n in counts.items() if found == kind and why]
        table.append([kind, counts[kind, ""], "; ".join(reasons)])
    print("", tabulate(table, ["Cases with a", "Unexplained", "Explained"], "github"), sep="\n")
    return {kind for kind in KINDS if counts[kind, ""]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-sets", type=int, default=250, help="how many to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", nargs="+", help="only these, with every call")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many of the first")
    options = parser.parse_args()
    matplotlib.use("Agg")
    if options.case:
        names = dict.fromkeys(name.partition(":")[0] for name in options.case)
    else:
        names = data_sets(options.data_sets, options.seed)[options.skip :]
    outcomes = [
        run(case, every_call=bool(options.case))
        for name in tqdm(names, disable=None, leave=False)
        for case in cases(name, options.seed)
        if not options.case or case.name in options.case or name in options.case
    ]
    compared = judge(outcomes)
    unexplained = report(outcomes, everything=bool(options.case))
    used = {outcome.case.name.partition(":")[0] for outcome in outcomes}
    print(f"\n{len(outcomes)} cases on {len(used)} data sets; R fitted {compared} of them.")
    return 1 if unexplained & set(FAILURES) else 0


if __name__ == "__main__":
    sys.exit(main())
