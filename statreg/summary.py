"""What a fit's summary says. Each part supplies its own rows, and `report` lays them out."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from statreg.design.layout import Term
from statreg.errors import counted, listing
from statreg.families.base import Goodness
from statreg.inference import residuals
from statreg.report import Report, Table, facts, format_number, format_p
from statreg.tuning.groups import Group

if TYPE_CHECKING:
    from statreg.result import Fit

_METHODS = {
    "loo": "leave-one-out",
    "cv": "10-fold cross-validation",
    "1se": "the one-standard-error rule",
    "evidence": "the evidence",
}
_MOST_ROWS_OF_A_TERM = 60
_STRONGEST = 10
_WORST_ACCEPTABLE_GAP = 1e-6


def summarise(fit: Fit, alpha: float) -> Report:
    kind = "MAP" if fit.estimate.is_map else "MLE"
    tables = [_model(fit), _coefficients(fit, alpha), _bases(fit), *_words(fit), _residuals(fit)]
    return Report(f"Regression results ({kind})", [t for t in tables if t is not None], notes(fit))


def _goodness(fit: Fit) -> Goodness:
    totals = fit.estimate.totals
    binary = fit.family.takes_two_levels and totals.binary_rows == fit.nobs
    pearson = None if binary else float(totals.powers[1])
    return Goodness(fit.nobs, fit.df_resid, fit.deviance, fit.estimate.null_deviance, pearson)


def _shown(value: float, digits: int = 5) -> str:
    return "undefined" if np.isnan(value) else format_number(value, digits)


def _prior(fit: Fit, group: Group) -> str:
    prior = group.prior
    if prior.lam == 0:
        return f"flat on {group.name}"
    mix = f", L1 share {prior.l1_ratio:g}" if 0 < prior.l1_ratio < 1 else ""
    how = f"by {_METHODS[prior.by or '']}" if group.name in fit.paths else "given"
    how = "from the prior's scale" if prior.spread else how
    return f"{prior.name} on {group.name}{mix}, λ = {format_number(prior.lam or 0, 4)} {how}"


def _model(fit: Fit) -> Table:
    estimate, census = fit.estimate, fit.census
    priors = "; ".join(_prior(fit, group) for group in fit.groups) if estimate.is_map else "flat"
    wide = [("Formula", " ".join(fit.formula.split())), ("Noise", fit.family.describe())]
    wide += [("Prior", priors), ("Covariance", fit.cov_type)]
    if fit.recipe.weights:
        wide.append(("Weights", fit.recipe.weights.replace("weights=", "given")))
    pairs = [("Rows used", f"{fit.nobs:,}"), ("Rows dropped", f"{census.given - census.used:,}")]
    pairs.append(
        (
            "Effective df" if estimate.is_map else "Df model",
            _shown(fit.edf if estimate.is_map else fit.df_model),
        )
    )
    pairs.append(("Df residuals", _shown(fit.df_resid)))
    pairs += [(label, _shown(value)) for label, value in fit.family.facts(_goodness(fit))]
    name = "R²" if fit.family.is_quadratic else "Pseudo-R²"
    pairs += [(name, _shown(fit.rsquared, 4)), (f"Adjusted {name}", _shown(fit.rsquared_adj, 4))]
    if not estimate.is_map:
        p = fit.f_pvalue
        pairs += [("F", _shown(fit.fvalue)), ("p (F)", "undefined" if np.isnan(p) else format_p(p))]
    pairs.append(("Log-likelihood", _shown(fit.llf, 6)))
    if estimate.is_map:
        pairs.append(("Log posterior", _shown(fit.log_posterior, 6)))
        if not np.isnan(fit.log_evidence):
            pairs.append(("Log evidence", _shown(fit.log_evidence, 6)))
    pairs += [("AIC", _shown(fit.aic, 6)), ("BIC", _shown(fit.bic, 6))]
    return facts(pairs, wide)


def _is_summed_up(fit: Fit, term: Term) -> bool:
    """A penalised basis gets one row, as its coefficients mean nothing one by one."""
    return term.basis is not None and not fit.estimate.penalty.free[term.columns].all()


def _listed(fit: Fit) -> tuple[list[int], list[str]]:
    """The columns that get a row, and notes on those that do not."""
    estimate, columns, hidden = fit.estimate, [], []
    zero = ~estimate.active & ~estimate.aliased
    for term in fit.design.terms:
        if _is_summed_up(fit, term):
            continue
        shown = [at for at in range(term.columns.start, term.columns.stop) if not zero[at]]
        if len(shown) > _MOST_ROWS_OF_A_TERM:
            hidden.append(
                f"The first {_STRONGEST} of the {len(shown):,} coefficients of {term.name} are "
                "shown; tidy() has them all."
            )
            shown = shown[:_STRONGEST]
        columns += shown
    if estimate.has_l1:
        candidates = estimate.penalty.l1 > 0
        kept = int((candidates & ~zero).sum())
        hidden.append(
            f"The L1 prior kept {kept:,} of {counted(int(candidates.sum()), 'column')}; the other "
            f"{int(zero.sum()):,} are exactly zero and are not listed."
        )
    return columns, hidden


def _coefficients(fit: Fit, alpha: float) -> Table | None:
    ends = [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    statistic = "z" if np.isinf(fit.uncertainty.df) else "t"
    header, places = ["coef", "std err", statistic, f"P>|{statistic}|", *ends], [0, 1, 2, 3, 4, 5]
    if fit.uncertainty.matrix is None:
        header, places = ["coef"], [0]
    elif fit.estimate.is_map:
        header, places = ["coef", "post. SD", *ends], [0, 1, 4, 5]
    values, rows = fit.tidy(alpha).to_numpy(), []
    for column in _listed(fit)[0]:
        cells = [
            ""
            if np.isnan(value)
            else format_p(value)
            if at == 3
            else format_number(value, 4 + (at != 2))
            for at in places
            for value in [values[column, at]]
        ]
        cells[0] = "aliased" if fit.estimate.aliased[column] else cells[0]
        rows.append([fit.design.names[column], *cells])
    return Table(["", *header], rows) if rows else None


def _bases(fit: Fit) -> Table | None:
    rows = []
    for group in fit.groups:
        for term in (fit.design.terms[at] for at in group.terms):
            if term.basis is not None and _is_summed_up(fit, term):
                width, edf = (
                    term.columns.stop - term.columns.start,
                    fit.estimate.column_edf[term.columns].sum(),
                )
                numbers = [
                    f"{width:,}",
                    format_number(round(edf, 2), 4),
                    format_number(group.prior.lam or 0, 4),
                ]
                rows.append([term.name, *numbers, term.basis.describe().removeprefix("bandwidth ")])
    if not rows:
        return None
    width = 5 if any(row[-1] for row in rows) else 4
    return Table(
        ["Penalised basis", "columns", "edf", "λ", "bandwidth"][:width], [r[:width] for r in rows]
    )


def _words(fit: Fit) -> list[Table]:
    tables = []
    for term in fit.design.terms:
        if term.basis is None or not term.basis.sparse or not _is_summed_up(fit, term):
            continue
        coef, names = fit.estimate.params[term.columns], fit.design.names[term.columns]
        sides = []
        for sign in (1, -1):
            order = [
                at
                for at in np.argsort(-sign * coef, kind="stable")[:_STRONGEST]
                if sign * coef[at] > 0
            ]
            cells = [[_word(names[at], term), format_number(coef[at], 4)] for at in order]
            sides.append(cells + [["", ""]] * (_STRONGEST - len(cells)))
        rows = [up + down for up, down in zip(*sides, strict=True) if up[0] or down[0]]
        if rows:
            tables.append(
                Table([f"Most positive in {term.name}", "coef", "Most negative", "coef"], rows)
            )
    return tables


def _word(name: str, term: Term) -> str:
    return name[len(term.name) + 1 : -1] if name.startswith(f"{term.name}[") else name


def _worst_gap(fit: Fit) -> float:
    estimate = fit.estimate
    return float(
        residuals.orthogonality(estimate.totals, estimate.solution, estimate.shift)[2].max()
    )


def _is_exact(fit: Fit) -> bool:
    return not fit.df_resid or fit.deviance <= 1e-24 * fit.estimate.null_deviance


def _residuals(fit: Fit) -> Table:
    totals, condition = fit.estimate.totals, fit.estimate.condition_number
    pairs = [("Orthogonality gap", format_number(_worst_gap(fit), 2))]
    pairs.append(("Mean residual", format_number(totals.residual / totals.weight, 3)))
    shape = residuals.shape(totals, fit.nobs)
    if _is_exact(fit):
        shape = residuals.Shape(*[np.nan] * 5)
    pairs.append(("Durbin–Watson", _shown(shape.durbin_watson, 4)))
    pairs.append(
        ("Condition number", "not computed" if np.isnan(condition) else format_number(condition, 3))
    )
    if fit.family.weights_set_noise:
        p = "undefined" if np.isnan(shape.jarque_bera_p) else format_p(shape.jarque_bera_p)
        pairs += [("Jarque–Bera", _shown(shape.jarque_bera, 4)), ("p (JB)", p)]
        pairs += [("Skew", _shown(shape.skew, 4)), ("Kurtosis", _shown(shape.kurtosis, 4))]
    return facts(pairs)


def notes(fit: Fit) -> tuple[str, ...]:
    found = [*fit.warnings, *_row_notes(fit), *_column_notes(fit), *_listed(fit)[1]]
    found += [*fit.uncertainty.notes, *fit.family.notes(_goodness(fit))]
    if fit.estimate.is_map and fit.uncertainty.matrix is not None:
        found.append(
            "Under a Gaussian prior, the spreads are posterior SDs and the intervals are credible "
            "intervals, at the λ shown. There are no p-values."
        )
    if (gap := _worst_gap(fit)) > _WORST_ACCEPTABLE_GAP and fit.estimate.solution.drift is None:
        found.append(
            f"The residuals are not orthogonal as the optimum requires: the gap is {gap:.1e}."
        )
    return tuple(found)


def _row_notes(fit: Fit) -> list[str]:
    census, estimate, found = fit.census, fit.estimate, []
    if census.incomplete:
        worst = sorted(census.missing.items(), key=lambda item: -item[1])
        where = ", ".join(f"{name} ({count:,})" for name, count in worst[:6]) + ", ..." * (
            len(worst) > 6
        )
        found.append(f"{counted(census.incomplete, 'row')} dropped for missing values: {where}.")
    if census.weightless:
        found.append(f"{counted(census.weightless, 'row')} dropped for a weight of zero.")
    if not fit.df_resid:
        found.append(
            "The fit is saturated: it has as many coefficients as rows, and passes through them "
            "all. The noise, standard errors, tests and intervals are undefined."
        )
    elif not estimate.null_deviance:
        found.append("The response is constant, so R² and the tests are undefined.")
    elif _is_exact(fit):
        found.append("The fit is exact to rounding, so standard errors and tests mean nothing.")
    elif fit.nobs < 10 * fit.edf:
        found.append(
            f"Fewer than ten rows a parameter ({fit.nobs / fit.edf:.2g}): the fit may be "
            "overfitted. sr.cross_validate shows how well it predicts."
        )
    if far := estimate.high_leverage:
        found.append(
            f"High leverage in {counted(len(far), 'row')} (index {', '.join(far[:5])}"
            f"{', ...' * (len(far) > 5)}): a robust loss resists outliers in the response, not in "
            "the predictors."
        )
    return found


def _column_notes(fit: Fit) -> list[str]:
    design, found = fit.design, []
    aliased = [design.names[at] for at in np.flatnonzero(fit.estimate.aliased)]
    if aliased:
        found.append(f"Aliased with earlier columns, and so not estimated: {listing(aliased, 10)}.")
    if references := design.references():
        found.append(f"Reference levels: {', '.join(f'{k} = {v}' for k, v in references.items())}.")
    if design.response.levels:
        failure, success = design.response.levels
        found.append(
            f"The model is for the chance that {design.response.name} is {success}, not {failure}."
        )
    if not design.has_intercept:
        found.append(
            "There is no intercept, so R² and F are measured from zero, not from the mean."
        )
    if not fit.estimate.is_map and fit.estimate.condition_number > 1e7:
        found.append(
            "The condition number is large: columns are nearly collinear or far from zero, so "
            "single coefficients are sensitive to small changes in the data."
        )
    return found
