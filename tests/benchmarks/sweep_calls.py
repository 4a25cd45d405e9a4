"""Fits one case of the sweep, calls what a user would, and records what goes wrong."""

import signal
import tempfile
import traceback
import warnings
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sweep_cases import FOLDS, PLAIN, Case

import statreg as sr

SLOW_SECONDS = 2.0
# A call that takes this much CPU time is stopped, as a hang.
HANG_SECONDS = 30
# Held-out RMSE, over that of the intercept alone.
FAR_ABOVE = 3.0
# Refusals that the docs state, by a part of their message.
LIMITS = {
    "needs the errors of the absorbed effects": "a robust covariance has none for a level",
    "the mean of lag(": "a saved fit lacks the mean of a lag",
}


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
            signal.signal(signal.SIGPROF, _stop)
            signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
            try:
                call(self)
            except sr.StatregError as error:
                if self.fit is None:
                    self.refusal = str(error)
                else:
                    limit = next((why for text, why in LIMITS.items() if text in str(error)), "")
                    self.add("refused call", f"{call.__name__}: {error}", limit)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                where = f"{Path(place.filename).name}:{place.lineno}"
                self.add("raw exception", f"{call.__name__}: {error!r} ({where})")
            seconds = HANG_SECONDS - signal.setitimer(signal.ITIMER_PROF, 0)[0]
        if seconds > SLOW_SECONDS:
            self.add("slow call", f"{call.__name__}: {seconds:.1f} s")
        for one in caught:
            if not issubclass(one.category, sr.StatregWarning):
                self.add("raw warning", f"{one.message} ({Path(one.filename).name}:{one.lineno})")

    def check_numbers(self, what, values):
        if np.isnan(np.asarray(values, float)).any():
            self.add("NaN", what, _why_undefined(self.fit))

    @property
    def rows(self):
        return self.case.data.loc[self.fit.fittedvalues.index]

    def on_rows(self, predict, **options):
        """Predictions for the rows that were used. A lag needs the rows before them too."""
        data = self.case.data if "lag(" in self.case.template else self.rows
        return predict(data, **options).loc[self.rows.index]


def _stop(*_):
    raise TimeoutError(f"no answer in {HANG_SECONDS} s")


def _why_undefined(fit):
    """The causes of a NaN that are no fault, where the fit itself reports them."""
    if fit.estimate.is_exact or not fit.df_resid or not fit.estimate.null_deviance:
        return "the fit is exact, and its notes say so"
    if fit.estimate.separates:
        return "the data separate, and the fit warns"
    if any("density there is unknown" in note for note in fit.notes):
        return "too few rows lie beyond the quantile, and the notes say so"
    if any("rests on a single cluster" in note for note in fit.notes):
        return "a coefficient rests on one cluster or row, and the notes say so"
    if any("Anderson and Rubin's" in note for note in fit.notes):
        return "Anderson and Rubin's interval is empty or infinite"
    if np.isinf(fit.conf_int()).any(axis=None):
        return "the rows cannot bound a coefficient"
    if len(fit.cov.columns) > 1 and np.linalg.eigvalsh(fit.cov_params().fillna(0))[0] < 0:
        return "the two-way covariance is indefinite"
    return ""


def why_refused(outcome):
    """A scale of zero is believed only if ties or a median fit show it too."""
    case = outcome.case
    if "HAC is for a single series" in outcome.refusal:
        return "HAC is not done beside absorbed factors"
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
    outcome.fit = outcome.case.fit()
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
    outcome.check_numbers("fit statistics", [fit.rsquared, fit.edf])
    if outcome.case.has_likelihood:
        outcome.check_numbers("likelihood", [fit.llf, fit.aic])
    if not fit.estimate.has_l1:
        outcome.check_numbers("standard errors", fit.conf_int()[estimated])


def intervals(outcome):
    if not outcome.fit.estimate.has_l1:
        for kind in ("mean", "prediction"):
            bounds = outcome.on_rows(outcome.fit.predict_interval, kind=kind)
            outcome.check_numbers(f"{kind} intervals", bounds)


def anova(outcome):
    if outcome.fit.has_tests:
        table = sr.anova(outcome.fit).drop(index="Residuals", errors="ignore")
        if table.p.isna().any() and outcome.case.option in ("Cluster", "two-way", "HAC"):
            outcome.add("NaN", "ANOVA", "too few clusters or rows for a joint test, which warns")
        else:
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
    if case.option or "|" in case.template:  # Let the fit's own dependence set the folds.
        sr.cross_validate(outcome.fit, FOLDS)
        return
    errors = sr.cross_validate(outcome.fit, folds).predictions - y
    alone = sr.fit("y ~ 1", y.to_frame("y"), family=_baseline_family(case))
    baseline = (sr.cross_validate(alone, folds[rows.index]).predictions - y)[errors.notna()]
    if y.nunique() > 1:  # The errors on a constant are rounding.
        outcome.held_out, outcome.baseline = (np.sqrt((e**2).mean()) for e in (errors, baseline))


def _baseline_family(case):
    """The mean, but for a quantile, which does not aim at it."""
    return case.noise.family if case.noise.in_r == "quantile" else "gaussian"


def saving(outcome):
    fit = outcome.fit
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "fit"))
        loaded = sr.load(Path(folder, "fit"))
    predictions, again = outcome.on_rows(fit.predict), outcome.on_rows(loaded.predict)
    if not predictions.equals(again) or str(fit.summary()) != str(loaded.summary()):
        outcome.add("difference", "the loaded fit is not the saved one")
    ours, theirs = (_answers(one, outcome.case) for one in (fit, loaded))
    if not ours.equals(theirs):
        lacks_errors = ours.equals(theirs.assign(se=theirs.se.fillna(ours.se)))
        is_limit = lacks_errors and " | " in outcome.case.template and fit.cov_type != "classical"
        why = "robust errors of means over absorbed levels need the rows, and it warns"
        outcome.add("difference", "the loaded fit gives other answers", why if is_limit else "")
    gap = np.abs(predictions - fit.fittedvalues).max(skipna=False)
    if not gap <= 1e-7 * outcome.case.response.abs().max():
        outcome.add("difference", f"predictions are {gap:.2g} from the fitted values")


def _answers(fit, case):
    """What a saved fit must give again, without its data."""
    frames = [fit.tidy()]
    if case.has_factor:  # Profile and rank intervals need the data, so the ends may differ.
        frames.append(sr.means(fit, case.roles["g"])[["estimate", "se"]])
    answers = pd.concat([frame.reset_index(drop=True) for frame in frames])
    # Nine decimals of a large value are past float64's digits.
    return answers.round(9).map(lambda value: float(f"{value:.14g}"))


def comparisons(outcome):
    fit, roles = outcome.fit, outcome.case.roles
    if outcome.case.has_factor:
        means = sr.means(fit, roles["g"])
        pairs = sr.contrasts(fit, roles["g"], by=roles.get("h"))
        sr.contrasts(fit, roles["g"], kind="reference")
        sr.contrasts(fit, roles["g"], kind="consecutive", adjust="fdr")
        sr.table({"means": means, "pairs": pairs}).as_latex()
        if not fit.estimate.aliased.any():
            outcome.check_numbers("means", means.estimate)


def functions(outcome):
    """The delta method must give a coefficient's own standard error back."""
    fit = outcome.fit
    name = fit.params.index[-1]
    if fit.has_tests and "rbf" not in name and np.isfinite(fit.bse[name]):
        se = sr.estimate(fit, f"2 * {name}").se.iloc[0]
        if not np.isclose(se, 2 * fit.bse[name], rtol=1e-5):
            outcome.add("difference", f"sr.estimate has an error of {se} for {2 * fit.bse[name]}")


def inversion(outcome):
    if "x" in outcome.case.roles and "lag(" not in outcome.case.template:
        sr.invert(outcome.fit, outcome.fit.fittedvalues.median(), over=outcome.case.roles["x"])


def resampling(outcome):
    sr.bootstrap(outcome.fit, lambda fit: fit.rsquared, repeats=3).tidy()


def profiles(outcome):
    case = outcome.case
    is_plain = case.template.partition(" ~ ")[2] in PLAIN and not (case.prior or case.option)
    if is_plain and case.noise.response != "number":
        outcome.fit.conf_int(method="profile")


def scales(outcome):
    outcome.on_rows(outcome.fit.predict, scale="link")
    if outcome.case.noise.response != "number" and outcome.case.family != "probit":
        outcome.fit.tidy(exponentiate=True)
        sr.table(outcome.fit, exponentiate=True).as_html()
    str(sr.table(outcome.fit))


def checks(outcome):
    outcome.fit.diagnostics(), outcome.fit.orthogonality(), outcome.fit.collinearity()
    outcome.fit.influence()


def groups(outcome):
    fit, template = outcome.fit, outcome.case.template
    if "[" in template:
        stages = fit.first_stage()
        for stage in stages.values() if isinstance(stages, dict) else [stages]:
            stage.summary()
    if "(1 " in template or "||" in template:
        outcome.check_numbers("variance components", fit.variance_components().sd)
    if "|" in template:
        sr.plot.group_effects(fit)


def fit_plot(outcome):
    sr.plot.fit(outcome.fit)


def other_plots(outcome):
    fit, case = outcome.fit, outcome.case
    if "i(" in case.template:
        sr.plot.event_study(fit)
    elif "rbf({x}, {z})" in case.template or "{x} * {z}" in case.template:
        sr.plot.contour(fit)
    elif case.folds[0] == 0:
        sr.plot.residuals(fit, "qq")
    elif case.folds[0] == 1 and "x" in case.roles and "lag(" not in case.template:
        sr.plot.partial(fit, case.roles["x"])
    elif case.has_factor:
        sr.plot.means(fit, case.roles["g"])
    elif "rbf" not in case.template:
        sr.plot.coefficients(fit)


EVERY_CASE = [summary, intervals, anova, effects, saving, comparisons, functions, scales, checks]
# These refit or draw, and would take most of the time. Each case makes two of them.
COSTLY = [cross_validation, inversion, resampling, profiles, groups, fit_plot, other_plots]


def run(case, every_call=False):
    outcome = Outcome(case)
    outcome.attempt(fitting)
    if outcome.fit is not None:
        drawn = np.random.default_rng(zlib.crc32(case.name.encode())).permutation(COSTLY)
        for call in [*EVERY_CASE, *(COSTLY if every_call else drawn[:2])]:
            outcome.attempt(call)
    plt.close("all")
    return outcome
