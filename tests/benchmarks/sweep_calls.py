"""Fits one case of the sweep, calls what a user would, and records what goes wrong."""

import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sweep_cases import Case

import statreg as sr

SLOW_SECONDS = 1.0
# Held-out RMSE, over that of the intercept alone.
FAR_ABOVE = 3.0


class Finding(NamedTuple):
    kind: str
    detail: str
    # Why it is no fault of statreg's; empty if nothing explains it.
    explanation: str = ""


@dataclass
class Outcome:
    case: Case
    fit: sr.Fit | None = None
    refusal: str = ""
    held_out: float = np.nan
    baseline: float = np.nan
    findings: list[Finding] = field(default_factory=list)

    def add(self, *finding):
        self.findings.append(Finding(*finding))

    def attempt(self, call):
        """Run `call(self)`. Anything raised or warned of that is not statreg's own is a fault."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                call(self)
            except sr.StatregError as error:
                if self.fit is None:
                    self.refusal = str(error)
                else:
                    self.add("refused call", f"{call.__name__}: {error}")
            except Exception:
                self.add("raw exception", f"{call.__name__}: {traceback.format_exc(-2)}")
        for one in caught:
            if not issubclass(one.category, sr.StatregWarning):
                self.add("raw warning", f"{one.message} ({Path(one.filename).name}:{one.lineno})")

    def check_numbers(self, what, values):
        if np.isnan(np.asarray(values, float)).any():
            self.add("NaN", what, _why_undefined(self.fit))

    @property
    def rows(self):
        return self.case.data.loc[self.fit.fittedvalues.index]


def _why_undefined(fit):
    """The causes of a NaN that are no fault, where the fit itself reports them."""
    if fit.estimate.is_exact or not fit.df_resid or not fit.estimate.null_deviance:
        return "the fit is exact, and its notes say so"
    if fit.estimate.separates:
        return "the data separate, and the fit warns"
    if any("density there is unknown" in note for note in fit.notes):
        return "too few rows lie beyond the quantile, and the notes say so"
    return ""


def why_refused(outcome):
    """A scale of zero is believed only if ties or a median fit show it too."""
    case = outcome.case
    if "scale of zero" not in outcome.refusal:
        return ""
    y = case.response.dropna()
    share = y.value_counts(normalize=True).max()
    if share < 0.5 and "rbf" not in case.template:
        with warnings.catch_warnings(action="ignore", category=sr.StatregWarning):
            residuals = sr.fit(case.formula, case.data, family="laplace").resid
        share = np.mean(residuals.abs() <= 1e-7 * y.std())
    return "most rows can be fitted exactly, so the scale is zero" if share >= 0.5 else ""


def fitting(outcome):
    case, start = outcome.case, time.process_time()
    outcome.fit = sr.fit(case.formula, case.data, family=case.noise.family, prior=case.prior)
    if (seconds := time.process_time() - start) > SLOW_SECONDS:
        outcome.add("slow fit", f"{seconds:.1f} s")
    estimate = outcome.fit.estimate
    if estimate.separates:
        outcome.add("not converged", "no finite optimum", "the data separate, and the fit warns")
    elif not estimate.converged or any("converge" in text for text in outcome.fit.warnings):
        outcome.add("not converged", " ".join(outcome.fit.warnings))


def summary(outcome):
    fit = outcome.fit
    report = fit.summary()
    report.as_text(), report.as_html(), report.as_latex(), report.as_markdown()
    estimated = ~fit.estimate.aliased
    outcome.check_numbers("coefficients", fit.params[estimated])
    outcome.check_numbers("fit statistics", [fit.llf, fit.aic, fit.rsquared, fit.edf])
    if not fit.estimate.has_l1:
        outcome.check_numbers("standard errors", fit.conf_int()[estimated])


def intervals(outcome):
    if not outcome.fit.estimate.has_l1:
        for kind in ("mean", "prediction"):
            bounds = outcome.fit.predict_interval(outcome.rows, kind=kind)
            outcome.check_numbers(f"{kind} intervals", bounds)


def anova(outcome):
    if outcome.fit.has_tests:
        table = sr.anova(outcome.fit).drop(index="Residuals", errors="ignore")
        outcome.check_numbers("ANOVA", table.p[table.df > 0])


def effects(outcome):
    fit = outcome.fit
    table = sr.effects(fit)[["estimate"] if fit.estimate.has_l1 else ["estimate", "se"]]
    if fit.estimate.aliased.any() and table.estimate.isna().any():
        outcome.add("NaN", "effects", "an effect needs a coefficient that is aliased")
        table = table[table.estimate.notna()]
    outcome.check_numbers("effects", table)


def cross_validation(outcome):
    case, rows = outcome.case, outcome.rows
    folds = pd.Series(case.folds, case.data.index)
    y = case.response[rows.index]
    errors = sr.cross_validate(outcome.fit, folds).predictions - y
    alone = sr.fit("y ~ 1", y.to_frame("y"), family=_baseline_family(case))
    baseline = (sr.cross_validate(alone, folds[rows.index]).predictions - y)[errors.notna()]
    if y.nunique() > 1:  # The errors on a constant are rounding.
        outcome.held_out, outcome.baseline = (np.sqrt((e**2).mean()) for e in (errors, baseline))


def _baseline_family(case):
    """The mean, but for a quantile, which does not aim at it."""
    return case.noise.family if case.noise.in_r == "quantile" else "gaussian"


def saving(outcome):
    fit, rows = outcome.fit, outcome.rows
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "fit"))
        loaded = sr.load(Path(folder, "fit"))
    predictions = fit.predict(rows)
    if not predictions.equals(loaded.predict(rows)) or str(fit.summary()) != str(loaded.summary()):
        outcome.add("difference", "the loaded fit is not the saved one")
    gap = np.abs(predictions - fit.fittedvalues).max(skipna=False)
    if not gap <= 1e-7 * outcome.case.response.abs().max():
        outcome.add("difference", f"predictions are {gap:.2g} from the fitted values")


def run(case):
    outcome = Outcome(case)
    outcome.attempt(fitting)
    if outcome.fit is not None:
        for call in (summary, intervals, anova, effects, cross_validation, saving):
            outcome.attempt(call)
    return outcome
