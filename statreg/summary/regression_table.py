"""A regression table for a paper: one column for each fit, or for each result of one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from statreg.errors import InputError, check_choice, check_count, check_number
from statreg.report import Report, Table, format_number
from statreg.summary import alignment, anova_table, table_foot, table_notes
from statreg.summary.alignment import Estimates, Line

# Past these, an estimate reads better with an exponent.
_MOST_DECIMALS, _LARGEST_ESTIMATE = 7, 1e9
_SMALLEST_PLAIN = 1e-5
_STARS = (0.05, 0.01, 0.001)


def table(
    fits: Any,
    *,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: Any = None,
    drop: Any = None,
    collapse: Any = None,
    digits: int = 3,
    exponentiate: bool | Sequence[bool] = False,
    below: str | None = None,
    alpha: float = 0.05,
    stars: Sequence[float] | bool = _STARS,
    statistics: Sequence[str] | None = None,
    rows: Mapping[str, Any] | None = None,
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
        One fit, a list, or a dict from name to fit. A result of `sr.effects`, `sr.means`,
        `sr.contrasts` or `sr.estimate` can stand in place of a fit. One of `sr.anova` makes a
        table by itself.
    names
        The columns' titles; (1), (2), ... by default.
    labels
        What to print for a response, variable, term or coefficient. A variable's label carries
        over to its levels and interactions. One dict can serve many tables: keys may go unused.
        A label of None leaves the name as it is.
    keep, drop
        Terms or coefficients to show, in this order, or to leave out. `*` stands for any text, as
        in `"year*"`, and a compiled regular expression is searched for.
    collapse
        The terms that get one row. By default: penalised bases, and factors of over 20 columns.
    digits
        Significant digits of each standard error; its estimate gets the same decimals.
    exponentiate
        Show odds ratios or rate ratios, as `tidy` does. A list says which fits to show so.
    below
        What stands below an estimate: `"se"` or `"interval"`. By default ratios have intervals.
    alpha
        One minus the intervals' coverage.
    stars
        The p-values below which a star is added; False for none.
    statistics
        Attributes of a fit: `nobs rsquared rsquared_adj rsquared_within aic bic llf log_evidence
        edf df_resid fvalue sigma2 deviance`. By default, those of the first five that apply.
    rows
        Your own rows for the foot: a dict from title to a list with a value for each column, or
        to a function of the fit.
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
    labels, digits = alignment.as_labels(labels), check_count("digits", digits, 1, 15)
    title, notes = str(title or ""), alignment.as_names(notes)
    if anova_table.is_anova(fits):
        unused = names, keep, drop, collapse, exponentiate or None, below, statistics, rows
        if any(option is not None for option in unused):
            raise InputError("a table of sr.anova takes only labels=, digits=, title= and notes=.")
        grid = anova_table.grid(fits, labels, digits)
        return Report(title, [grid], [anova_table.legend(fits), *notes])
    models, titles = alignment.named_fits(fits, names)
    check_choice("below", below, ["se", "interval", None])
    levels, terms = _star_levels(stars), alignment.line_up(models, labels)
    if collapse is not None:
        named = set(alignment.known_names("collapse", collapse, terms, columns=False))
        for term in terms:
            term.is_bulky = bool(term.spellings & named)
    lines = alignment.chosen(terms, keep, drop)
    lines, omitted = alignment.without_zeros(models, lines) if keep is None else (lines, [])
    numbers = alignment.estimates(models, alpha, exponentiate)
    intervals = below == "interval" or (below is None and any(each.ratio for each in numbers))
    body = _body([_Column(each, digits, levels, intervals) for each in numbers], lines)
    parts = table_foot.parts([each.fit for each in numbers], labels, statistics, rows, digits)
    parts = [part for part in (body, *parts) if part]
    responses = [_response(each, labels) for each in numbers]
    shared = len(set(responses)) == 1
    grid = Table(
        ["", *titles],
        [row for part in parts for row in part],
        rules=np.cumsum([len(part) for part in parts[:-1]], dtype=int).tolist(),
        subheaders=[] if shared else [["", *responses]],
        wide=[("Response:", responses[0])] if shared and responses[0] else [],
        centred=True,
    )
    remarks = table_notes.legend(numbers, levels, body, intervals) + omitted
    remarks += table_notes.remarks(numbers, titles, labels, lines, statistics)
    return Report(title, [grid], remarks + notes)


def _star_levels(stars: Any) -> list[float]:
    if stars is True or stars is False or stars is None:
        return list(_STARS) if stars else []
    levels = list(stars) if isinstance(stars, Iterable) else [stars]
    for level in levels:
        check_number("each of stars", level, 0, 1)
    return sorted(set(levels), reverse=True)


def _response(numbers: Estimates, labels: Mapping[str, str]) -> str:
    if numbers.fit is None:
        attrs = numbers.table.attrs
        name = alignment.on_its_scale(attrs.get("response", ""), attrs.get("scale"))
        return labels.get(name, name)
    response = numbers.fit.design.response
    label = labels.get(response.label, response.name)
    return f"{label} = {response.levels[1]}" if response.levels else label


class _Column:
    """The cells of one fit or result."""

    def __init__(
        self, numbers: Estimates, digits: int, levels: list[float], intervals: bool
    ) -> None:
        self.fit = numbers.fit
        self.numbers = numbers.table[["estimate", "se", "p", "lower", "upper"]].to_numpy(float)
        self.digits, self.intervals = digits, intervals
        self.levels = [] if self.fit and self.fit.estimate.is_exact else levels
        self.has_errors = not np.isnan(self.numbers[:, 1]).all()
        if self.fit:  # whose errors may all be undefined, and are then shown so
            self.has_errors = self.fit.uncertainty.matrix is not None

    def cells(self, place: int | None) -> tuple[str, str]:
        """An estimate with its stars, and what stands below it."""
        if place is None:
            return "", ""
        fit, (estimate, se, p, *ends) = self.fit, self.numbers[place]
        if np.isnan(estimate):
            return "aliased" if fit else "undefined", ""
        if not self.has_errors:
            return format_number(estimate, self.digits), ""
        digits = self.digits
        if self.intervals:
            # The estimate's own digits matter here, and an error's first two.
            size = np.fmin(10 * se, abs(estimate) or np.inf) if se > 0 else se
            shown, *ends = _with_common_decimals([estimate, *ends], size, digits)
            below = "[undefined]" if "undefined" in ends else f"[{', '.join(ends)}]"
        else:
            shown, spread = _with_common_decimals([estimate, se], se, digits)
            below = f"[{spread}]" if fit and not fit.has_tests else f"({spread})"
        return shown + "*" * sum(p < level for level in self.levels), below

    def size(self, term: Any) -> str:
        """What stands for a whole term: how much of it the prior left, or just that it is there."""
        if term is None or self.fit is None:
            return "" if term is None else "yes"
        estimate, columns = self.fit.estimate, term.columns
        for group in self.fit.smooths:
            if group.name == term.name:
                columns = self.fit.design.columns_of(group.terms)
        if estimate.aliased[columns].all():
            return "aliased"
        if estimate.penalty.l1[columns].any():
            return f"{estimate.active[columns].sum():,} of {columns.stop - columns.start:,}"
        if estimate.penalty.l2[columns].any():
            return f"edf {estimate.column_edf[columns].sum():z,.1f}"
        return "yes"


def _body(columns: list[_Column], lines: list[Line]) -> list[list[str]]:
    rows = []
    for line in lines:
        if line.is_bulky:
            rows.append([line.label, *(c.size(line.places.get(k)) for k, c in enumerate(columns))])
            continue
        for each in line.columns.values() or [line]:
            cells = (column.cells(each.places.get(k)) for k, column in enumerate(columns))
            above, below = zip(*cells, strict=True)
            rows.append([each.label, *above])
            if any(below):
                rows.append(["", *below])
    return rows


def _with_common_decimals(values: list[float], size: float, digits: int) -> list[str]:
    """The values, with the decimals that show `digits` significant digits of `size`."""
    decimals = _MOST_DECIMALS + digits
    if 0 < size < np.inf:
        decimals = max(digits - 1 - int(f"{size:.{digits - 1}e}".partition("e")[2]), 0)
    largest = max((abs(value) for value in values if np.isfinite(value)), default=0.0)
    # Two more decimals for a value that shows in fewer, so that its error does not decide its form.
    most = max(_MOST_DECIMALS, digits + 4) + 2 * (
        _SMALLEST_PLAIN <= largest < 100 * _SMALLEST_PLAIN
    )
    plain = decimals <= most and largest < _LARGEST_ESTIMATE

    def text(value: float) -> str:
        if np.isnan(value):
            return "undefined"
        return f"{value:z.{decimals}f}" if plain else format_number(value, digits)

    return [*map(text, values)]
