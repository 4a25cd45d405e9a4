"""A regression table for a paper: one column for each fit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from statreg.errors import check_choice, check_count, check_number
from statreg.fitted import FittedModel
from statreg.inference.wald import LikelihoodRatio
from statreg.notation import joined, notation
from statreg.report import Report, Table, format_number
from statreg.summary import alignment
from statreg.summary.alignment import Line

# Each statistic's title and decimals; None for significant digits.
_STATISTICS: dict[str, tuple[str, int | None]] = {
    "nobs": ("N", 0),
    "rsquared": (notation("R²"), 3),
    "rsquared_adj": (notation("Adjusted R²"), 3),
    "aic": ("AIC", 1),
    "bic": ("BIC", 1),
    "llf": ("Log-likelihood", 1),
    "log_evidence": ("Log evidence", 1),
    "edf": ("Effective df", 1),
    "df_resid": ("Residual df", 1),
    "fvalue": ("F", 2),
    "sigma2": (notation("σ̂²"), None),
    "deviance": ("Deviance", None),
}
# Longer descriptions go in a note, so that words do not set the columns' widths.
_WIDEST_WORDS = 12
# Past these, an estimate or a statistic reads better with an exponent.
_MOST_DECIMALS, _LARGEST_ESTIMATE, _LARGEST_STATISTIC = 7, 1e9, 1e12
_STARS = (0.05, 0.01, 0.001)


def table(
    fits: FittedModel | Sequence[FittedModel] | Mapping[str, FittedModel],
    *,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    collapse: str | Sequence[str] | None = None,
    digits: int = 3,
    stars: Sequence[float] | bool = _STARS,
    statistics: Sequence[str] = ("nobs", "rsquared", "rsquared_adj", "aic"),
    title: str = "",
    notes: str | Sequence[str] = (),
) -> Report:
    """Set fits side by side, each estimate above its standard error.

    The result prints as text and shows as HTML in a notebook. It also has `as_text()`,
    `as_markdown()`, `as_html()` and `as_latex()`. Each column uses its own fit's covariance.
    A fit with a prior has no stars, and one with an L1 prior has no standard errors.

    Parameters
    ----------
    fits
        One fit, a list, or a dict from name to fit.
    names
        The columns' titles; (1), (2), ... by default.
    labels
        What to print for a response, variable, term or coefficient. A variable's label carries
        over to its levels and interactions. One dict can serve many tables: keys may go unused.
        A label of None leaves the name as it is.
    keep, drop
        Terms or coefficients to show, in this order, or to leave out.
    collapse
        The terms that get one row. By default: penalised bases, and factors of over 20 columns.
    digits
        Significant digits of each standard error; its estimate gets the same decimals.
    stars
        The p-values below which a star is added; False for none.
    statistics
        Attributes of a fit: `nobs rsquared rsquared_adj aic bic llf log_evidence edf df_resid
        fvalue sigma2 deviance`.
    title, notes
        Plain text for above and below the table.

    Examples
    --------
    >>> import statreg as sr
    >>> engel = sr.datasets.load("engel")
    >>> fit = sr.fit("foodexp ~ income", engel)
    >>> print(sr.table([fit, fit.with_cov("HC3")], keep="income", statistics=["nobs"]))
    ====...
    income         0.4852***    0.4852***
                   (0.0144)     (0.0664)
    ----...
    N                 235          235
    Std. errors    classical       HC3
    ====...
    """
    models, titles = alignment.named_fits(fits, names)
    labels, digits = alignment.as_labels(labels), check_count("digits", digits, 1, 15)
    levels, terms = _star_levels(stars), alignment.line_up(models, labels)
    if collapse is not None:
        named = set(alignment.known_names("collapse", collapse, terms, columns=False))
        for term in terms:
            term.is_bulky = bool(term.spellings & named)
    lines = alignment.chosen(terms, keep, drop)
    lines, omitted = alignment.without_zeros(models, lines) if keep is None else (lines, [])
    rows = _estimates(models, lines, digits, levels)
    foot = [_statistic(models, name, digits) for name in alignment.as_names(statistics)]
    foot += _methods(models)
    responses = [_response(fit, labels) for fit in models]
    shared = len(set(responses)) == 1
    grid = Table(
        ["", *titles],
        rows + foot,
        rules=[len(rows)] if rows else [],
        subheaders=[] if shared else [["", *responses]],
        wide=[("Response:", responses[0])] if shared else [],
        centred=True,
    )
    remarks = _legend(models, levels, rows) + omitted + _remarks(models, titles, labels, lines)
    if "fvalue" in alignment.as_names(statistics):
        remarks += _on_likelihood_ratios(models, titles)
    return Report(str(title or ""), [grid], remarks + alignment.as_names(notes))


def _star_levels(stars: Any) -> list[float]:
    if stars is True or stars is False or stars is None:
        return list(_STARS) if stars else []
    levels = list(stars) if isinstance(stars, Iterable) else [stars]
    for level in levels:
        check_number("each of stars", level, 0, 1)
    return sorted(set(levels), reverse=True)


def _response(fit: FittedModel, labels: Mapping[str, str]) -> str:
    response = fit.design.response
    label = labels.get(response.label, response.name)
    return f"{label} = {response.levels[1]}" if response.levels else label


def _estimates(
    fits: list[FittedModel], lines: list[Line], digits: int, levels: list[float]
) -> list[list[str]]:
    numbers = [fit.tidy()[["estimate", "se", "p"]].to_numpy() for fit in fits]

    def cells(line: Line, model: int) -> tuple[str, str]:
        if model not in line.places:
            return "", ""
        estimate, se, p = numbers[model][line.places[model]]
        if np.isnan(estimate):
            return "aliased", ""
        if fits[model].uncertainty.matrix is None:
            return format_number(estimate, digits), ""
        shown, spread = _with_common_decimals(estimate, se, digits)
        brackets = "({})" if fits[model].has_tests else "[{}]"
        count = 0 if fits[model].estimate.is_exact else sum(p < level for level in levels)
        return shown + "*" * count, brackets.format(spread)

    rows = []
    for line in lines:
        if line.is_bulky:
            sizes = (_size(fit, line.places.get(model)) for model, fit in enumerate(fits))
            rows.append([line.label, *sizes])
            continue
        for column in line.columns.values() or [line]:
            above, below = zip(*(cells(column, model) for model in range(len(fits))), strict=True)
            rows.append([column.label, *above])
            if any(below):
                rows.append(["", *below])
    return rows


def _with_common_decimals(estimate: float, se: float, digits: int) -> tuple[str, str]:
    if not 0 < se < np.inf:
        return format_number(estimate, digits), "undefined" if np.isnan(se) else format_number(se)
    decimals = max(digits - 1 - int(f"{se:.{digits - 1}e}".partition("e")[2]), 0)
    if decimals > max(_MOST_DECIMALS, digits + 4) or max(abs(estimate), se) >= _LARGEST_ESTIMATE:
        return format_number(estimate, digits), format_number(se, digits)
    return f"{estimate:z.{decimals}f}", f"{se:.{decimals}f}"


def _size(fit: FittedModel, term: Any) -> str:
    """What stands for a whole term: how much of it the prior left, or just that it is there."""
    if term is None:
        return ""
    estimate, columns = fit.estimate, term.columns
    for group in fit.smooths:
        if group.name == term.name:
            columns = fit.design.columns_of(group.terms)
    if estimate.aliased[columns].all():
        return "aliased"
    if estimate.penalty.l1[columns].any():
        return f"{estimate.active[columns].sum():,} of {columns.stop - columns.start:,}"
    if estimate.penalty.l2[columns].any():
        return f"edf {estimate.column_edf[columns].sum():z,.1f}"
    return "yes"


def _statistic(fits: list[FittedModel], name: str, digits: int) -> list[str]:
    check_choice("each of statistics", name, _STATISTICS)
    title, decimals = _STATISTICS[name]
    if name.startswith("rsquared") and not any(fit.family.is_quadratic for fit in fits):
        title = notation("Adjusted pseudo-R²" if name.endswith("adj") else "Pseudo-R²")

    def cell(value: float) -> str:
        if np.isnan(value):
            return ""
        if decimals is None or abs(value) >= _LARGEST_STATISTIC:
            return format_number(value, digits)
        return f"{value:z,.{0 if 'df' in name and value == round(value) else decimals}f}"

    return [title, *(cell(getattr(fit, name)) for fit in fits)]


def _noise(fit: FittedModel) -> str:
    tau = fit.family.target_quantile or 0.5
    return fit.family.name if tau == 0.5 else notation(f"τ = {tau:g}")


def _prior(fit: FittedModel) -> str:
    names = {group.prior.name for group in fit.groups if group.prior.lam}
    return " + ".join(sorted(names)) or "flat"


def _methods(fits: list[FittedModel]) -> list[list[str]]:
    """How each fit was made. Noise and prior are left unsaid if all are least squares."""
    rows = []
    if not all(fit.family.is_quadratic for fit in fits):
        rows.append(["Noise", *map(_noise, fits)])
    if any(fit.estimate.is_map for fit in fits):
        rows.append(["Prior", *map(_prior, fits)])
    kinds = [fit.cov_type for fit in fits]
    short = [kind if len(kind) <= _WIDEST_WORDS else kind.split()[0].rstrip(",") for kind in kinds]
    return [*rows, ["Std. errors", *short]]


def _legend(fits: list[FittedModel], levels: list[float], rows: list[list[str]]) -> list[str]:
    cells = [cell for row in rows for cell in row[1:]]
    sentences = []
    if any(cell.startswith("(") for cell in cells):
        sentences.append("Standard errors in parentheses.")
        if levels:
            keys = (f"{'*' * count} p < {level:g}" for count, level in enumerate(levels, 1))
            sentences.append(", ".join(keys) + ".")
    if any(cell.startswith("[") for cell in cells):
        sentences.append("Posterior SDs in brackets; a fit with a prior has no p-values.")
    if any(fit.estimate.has_l1 for fit in fits):
        sentences.append("An L1 prior has no standard errors, and 0 marks a column it removed.")
    if any(cell.startswith("edf") for cell in cells):
        sentences.append("edf is a term's effective number of coefficients.")
    if "aliased" in cells:
        sentences.append(
            "An aliased column is spanned by others, such as a factor's, and not estimated."
        )
    return [" ".join(sentences)] if sentences else []


def _on_likelihood_ratios(fits: list[FittedModel], titles: list[str]) -> list[str]:
    pairs = zip(fits, titles, strict=True)
    whose = [title for fit, title in pairs if isinstance(fit.overall_test, LikelihoodRatio)]
    remark = f"In {', '.join(whose)}: F is the likelihood-ratio chi-squared over its df."
    return [remark] if whose else []


def _remarks(
    fits: list[FittedModel], titles: list[str], labels: Mapping[str, str], lines: list[Line]
) -> list[str]:
    """What differs between columns that look alike. Each is said once, for all its fits."""
    listed = [
        c.name for line in lines if not line.is_bulky for c in line.columns.values() or [line]
    ]
    mixed = len({fit.family.is_quadratic for fit in fits}) > 1

    said: dict[str, list[int]] = {}
    for model, fit in enumerate(fits):
        for remark in dict.fromkeys(_remarks_on(fit, labels, listed, mixed)):
            said.setdefault(remark, []).append(model)
    grouped: dict[str, list[str]] = {"": []}
    for remark, models in said.items():
        whose = f"In {', '.join(titles[m] for m in models)}: " if len(models) < len(fits) else ""
        grouped.setdefault(whose, []).append(remark)
    return [whose + joined(" ", remarks) for whose, remarks in grouped.items() if remarks]


def _remarks_on(
    fit: FittedModel, labels: Mapping[str, str], listed: list[str], mixed: bool
) -> Iterator[str]:
    """`listed` names the table's rows; `mixed` says that only some of its fits are Gaussian."""
    if len(fit.cov_type) > _WIDEST_WORDS:
        yield f"Standard errors: {fit.cov_type}."
    if not fit.estimate.has_l1:  # The legend speaks for those.
        yield from fit.uncertainty.notes
    if weights := fit.spec.describe_weights():
        yield f"Weights: {weights}."
    yield from (f"Offset: {offset.label}." for offset in fit.design.offsets)
    if mixed and not fit.family.is_quadratic:
        yield notation("R² is a pseudo-R², from the deviance.")
    if fit.estimate.is_exact:
        yield "The fit is exact, so its errors mean nothing."
    references = fit.design.references()
    for v in fit.design.variables:
        if v.name in references and any(f"{v.label}[" in name for name in listed):
            yield f"Reference: {alignment.label_of(v, labels) or v.name} = {references[v.name]}."
    yield from fit.warnings
