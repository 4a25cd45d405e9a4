"""The rows at the foot of a regression table: groups, the user's own, statistics and methods."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from statreg.errors import InputError, check_choice, counted
from statreg.fitted import FittedModel
from statreg.notation import notation
from statreg.report import format_number
from statreg.summary import alignment

Row = list[str]

# Each statistic's title and decimals; None for significant digits.
_STATISTICS: dict[str, tuple[str, int | None]] = {
    "nobs": ("N", 0),
    "rsquared": (notation("R²"), 3),
    "rsquared_adj": (notation("Adjusted R²"), 3),
    "rsquared_within": (notation("Within R²"), 3),
    "aic": ("AIC", 1),
    "bic": ("BIC", 1),
    "llf": ("Log-likelihood", 1),
    "log_evidence": ("Marginal log-likelihood", 1),
    "edf": ("Effective df", 1),
    "df_resid": ("Residual df", 1),
    "fvalue": ("F", 2),
    "sigma2": (notation("σ̂²"), None),
    "deviance": ("Deviance", None),
}
_PSEUDO = {
    "rsquared": notation("Pseudo-R²"),
    "rsquared_adj": notation("Adjusted pseudo-R²"),
    "rsquared_within": notation("Within pseudo-R²"),
}
# The rows of noise and prior say all that these kinds of estimate would.
_PLAIN_KINDS = ("MLE", "MAP", "Firth", "robust")
_USUAL = ("nobs", "rsquared", "rsquared_adj", "rsquared_within", "aic")
# Longer descriptions go in a note, so that words do not set the columns' widths.
WIDEST_WORDS = 12
# Past this, a statistic reads better with an exponent.
_LARGEST_STATISTIC = 1e12


def parts(
    fits: list[FittedModel | None],
    labels: Mapping[str, str],
    statistics: Any,
    own: Any,
    digits: int,
) -> list[list[Row]]:
    """What the fits hold besides coefficients; then how well and how they were fitted.

    A column that holds a result, such as contrasts, has None for its fit.
    """
    names = _USUAL if statistics is None else alignment.as_names(statistics)
    figures = [_statistic(fits, name, digits) for name in names]
    figures = [row for row in figures if statistics is not None or any(row[1:])]
    contents = _matched(fits, lambda fit: _groups(fit, labels))
    deviations = _matched(fits, lambda fit: _deviations(fit, labels, digits))
    residual = f"SD: {labels.get('Residual', 'Residual')}"
    contents += sorted(deviations, key=lambda row: row[0] == residual)
    contents += _own(fits, own, digits)
    return [contents, figures + _matched(fits, lambda f: _instruments(f, labels)) + _methods(fits)]


def _matched(
    fits: Sequence[FittedModel | None], cells: Callable[[FittedModel], Iterable[tuple[str, str]]]
) -> list[Row]:
    """A row for each title that any fit has a cell for."""
    found = [dict(cells(fit)) if fit else {} for fit in fits]
    titles = dict.fromkeys(title for each in found for title in each)
    return [[title, *(each.get(title, "") for each in found)] for title in titles]


def _groups(fit: FittedModel, labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for term in fit.design.grouped:
        kind = "random" if term.is_random else "absorbed"
        yield f"{labels.get(term.label, term.label)} ({kind})", counted(len(term.levels), "level")


def _deviations(fit: Any, labels: Mapping[str, str], digits: int) -> Iterator[tuple[str, str]]:
    if fit.design.random:
        for group, name, sd in fit.variance_components()[["group", "term", "sd"]].to_numpy():
            parts = [
                labels.get(part, part) for part in (group, name) if part not in ("", "Intercept")
            ]
            yield f"SD: {', '.join(parts)}", format_number(sd, digits)


def _instruments(fit: FittedModel, labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for test in fit.instrument_tests:
        if test.kind == "weak instruments":
            title = f"First-stage F: {labels.get(test.column, test.column)}"
            yield title, "" if np.isnan(test.statistic) else f"{test.statistic:,.1f}"


def _own(fits: list[FittedModel | None], rows: Any, digits: int) -> list[Row]:
    if rows is not None and not isinstance(rows, Mapping):
        raise InputError(f"rows= must be a dict from title to values, not {type(rows).__name__}.")

    def text(value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, Integral):
            return f"{int(value):,}"
        if isinstance(value, Real):
            return "" if np.isnan(float(value)) else format_number(float(value), digits)
        return "" if value is None else str(value)

    found = []
    for title, given in (rows or {}).items():
        if callable(given):
            values = [given(fit) if fit else None for fit in fits]
        else:
            several = isinstance(given, Iterable) and not isinstance(given, str)
            values = list(given) if several else [given] * len(fits)
        if len(values) != len(fits):
            raise InputError(
                f"the row {str(title)!r} has {counted(len(values), 'value')} for "
                f"{counted(len(fits), 'column')}. Use None for an empty cell."
            )
        found.append([str(title), *map(text, values)])
    return found


def _statistic(fits: list[FittedModel | None], name: str, digits: int) -> Row:
    check_choice("each of statistics", name, _STATISTICS)
    title, decimals = _STATISTICS[name]
    if name in _PSEUDO and not any(fit and fit.family.is_quadratic for fit in fits):
        title = _PSEUDO[name]

    def cell(value: float) -> str:
        if np.isnan(value):
            return ""
        if decimals is None or abs(value) >= _LARGEST_STATISTIC:
            return format_number(value, digits)
        return f"{value:z,.{0 if 'df' in name and value == round(value) else decimals}f}"

    return [title, *(cell(getattr(fit, name)) if fit else "" for fit in fits)]


def _noise(fit: FittedModel) -> str:
    family, tau = fit.family, fit.family.target_quantile or 0.5
    if tau != 0.5:
        return notation(f"τ = {tau:g}")
    link = family.link.name if family.link else "identity"
    usual = link in ("identity", "logit") or (link == "log" and "Gaussian" not in family.name)
    name = family.name.replace("NegativeBinomial", "Neg. binomial")
    return name if usual else f"{name}, {link}"


def _prior(fit: FittedModel) -> str:
    names = {group.prior.name for group in fit.groups if group.prior.lam}
    return " + ".join(sorted(names)) or ("Jeffreys" if fit.estimate.penalty.jeffreys else "flat")


def _method(fit: FittedModel) -> str:
    return "OLS" if fit.kind == "MLE" and fit.family.is_quadratic else fit.kind


def _errors(fit: FittedModel) -> str:
    kind = fit.cov_type
    return kind if len(kind) <= WIDEST_WORDS else kind.split()[0].split("-")[0].rstrip(",")


def _methods(fits: list[FittedModel | None]) -> list[Row]:
    """How each fit was made. Noise and prior are left unsaid if all are least squares."""
    present = [*filter(None, fits)]
    methods = (
        ("Family", _noise, not all(fit.family.is_quadratic for fit in present)),
        ("Prior", _prior, any(_prior(fit) != "flat" for fit in present)),
        ("Method", _method, any(fit.kind not in _PLAIN_KINDS for fit in present)),
        ("Std. errors", _errors, bool(present)),
    )
    return [
        [title, *(cell(fit) if fit else "" for fit in fits)]
        for title, cell, is_shown in methods
        if is_shown
    ]
