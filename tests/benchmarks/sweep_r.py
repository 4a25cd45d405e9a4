"""Sets the sweep's fits beside R's: lm, glm, rq, rlm and glmnet."""

import json
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from harness import RSCRIPT
from sweep_calls import FAR_ABOVE

import statreg as sr

TOLERANCE = 1e-6
# Coordinate descent stops further from the optimum than the other solvers do.
GLMNET_TOLERANCE = 1e-4


def request(outcome):
    """What sweep.R needs, or None if R has no such model."""
    case, fit = outcome.case, outcome.fit
    if (
        not case.noise.in_r
        or case.option
        or any(sign in case.template for sign in ("rbf", "lag(", "|", "["))
    ):
        return None
    data = case.data[list(case.roles.values())].set_axis(list(case.roles), axis=1)
    data = data.assign(y=case.response, fold=case.folds)
    if data.isin([np.inf, -np.inf]).any(axis=None):
        return None  # JSON has no infinity
    # Both place knots before they drop incomplete rows, but R's poly refuses a missing value.
    if "ns(" not in case.template:
        data = data.dropna()
    for role in {"g", "h"} & set(data):
        data[role] = data[role].map(str, na_action="ignore")
    job = {
        "formula": case.template.format(**{role: role for role in case.roles}),
        "data": data.astype(object).where(data.notna(), None).to_dict("list"),
        "fitter": case.noise.in_r,
        "tau": getattr(case.noise.family, "tau", 0.5),
        "held_out": is_far_above(outcome),
    }
    if not case.prior:
        return job
    # A penalty depends on the columns' coding, which only plain numbers share with R.
    is_plain = set(case.roles) <= set("yxz") and "(" not in case.template
    if fit is not None and is_plain and case.noise.in_r in ("gaussian", "binomial", "poisson"):
        return job | {"lam": fit.prior.lam, "l1_ratio": fit.prior.l1_ratio}
    return None


def is_far_above(outcome):
    return bool(outcome.held_out > FAR_ABOVE * outcome.baseline)


def answers(jobs):
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "requests.json"), Path(folder, "answers.json")
        asked.write_text(json.dumps(jobs))
        subprocess.run([RSCRIPT, Path(__file__).with_name("sweep.R"), asked, answered], check=True)
        return json.loads(answered.read_text(encoding="utf-8"))


def compare(outcome, job, answer):
    """Add a finding for each way in which statreg's fit is not R's."""
    case = outcome.case
    # R has neither Firth's estimate nor quasi-likelihood by default.
    with warnings.catch_warnings(action="ignore", category=sr.StatregWarning):
        fit = outcome.fit if case.prior else case.fit(prior="flat", cov="classical")
    tolerance = GLMNET_TOLERANCE if case.prior else TOLERANCE
    for what, gap in _gaps(outcome, fit, job, answer):
        if not gap <= tolerance:
            outcome.add("difference", f"{what}: {gap:.2g}", _why_different(what, gap, fit, answer))


def _gaps(outcome, fit, job, answer):
    y = outcome.case.response[outcome.rows.index].to_numpy()
    theirs = np.array(answer["fitted"], float)
    if len(theirs) != fit.nobs:
        yield "rows used", abs(len(theirs) - fit.nobs)
        return
    if "rank" in answer:
        yield "rank", abs(fit.params.notna().sum() - answer["rank"])
    ours = fit.fittedvalues.to_numpy()
    if job["fitter"] == "quantile":
        # The optimum need not be unique, but its loss is.
        losses = [np.mean(r * (job["tau"] - (r < 0))) for r in (y - ours, y - theirs)]
        yield "quantile loss", _gap(*losses, y.std())
        return
    yield "fitted values", _gap(ours, theirs, y.std())
    if "se" not in answer or fit.estimate.is_exact:
        return
    yield "log-likelihood", _gap(fit.llf, answer["llf"], 1 + abs(fit.llf))
    with warnings.catch_warnings(action="ignore", category=sr.StatregWarning):
        se = fit.predict_interval(outcome.rows, kind="mean").se
        table = sr.anova(fit, type=1).drop(index="Residuals", errors="ignore")
    yield "standard errors", _gap(se, answer["se"], se.max())
    # R leaves out a term that is wholly aliased, or gives it 0.
    falls = table.sum_sq.fillna(0) if job["fitter"] != "gaussian" else table.sum_sq[table.df > 0]
    yield "ANOVA", _gap(falls, answer["sequential"], fit.estimate.null_deviance)


def _gap(ours, theirs, scale):
    ours, theirs = (np.atleast_1d(np.asarray(values, float)) for values in (ours, theirs))
    return np.abs(ours - theirs).max() / (scale or 1) if ours.shape == theirs.shape else np.inf


def _why_different(what, gap, fit, answer):
    """Where either solver has no optimum, statreg's likelihood must still be as high as R's."""
    is_worse = fit.llf < float(answer.get("llf", -np.inf)) - TOLERANCE * (1 + abs(fit.llf))
    if is_worse or what == "rows used":
        return ""
    if fit.estimate.separates:
        return "the data separate, so there is no optimum"
    is_extreme = isinstance(fit.family, sr.Binomial) and fit.fittedvalues.min() < 1e-15
    if what == "standard errors" and is_extreme and gap < 10 * TOLERANCE:
        return "the data all but separate, which leaves the errors five digits"
    return "" if answer["converged"] else "R did not converge"
