"""The summary's middle part: coefficients, penalised bases and the strongest words."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import zip_longest

import numpy as np

from statreg.bases.smooth import Smooth
from statreg.design.curves import curves_by_level
from statreg.design.runs import Term
from statreg.errors import counted
from statreg.fitted import FittedModel
from statreg.linalg import Array
from statreg.notation import notation
from statreg.report import Table, format_number, format_p

# A term with more coefficients than fit on a page shows only a few, as do the strongest words.
_MOST_ROWS_OF_A_TERM, _FEW = 60, 10
_FORMATS: dict[str, Callable[[float], str]] = {
    "statistic": partial(format_number, digits=4),
    "df": "{:,.1f}".format,
    "p": format_p,
}


def tables(fit: FittedModel, alpha: float) -> list[Table]:
    summed_up = (term for term in fit.design.terms if is_summed_up(fit, term))
    bases = [term for term in summed_up if term.basis and not isinstance(term.basis, Smooth)]
    words = [_words(fit, term) for term in bases if term.basis and term.basis.reads_text]
    found = _columns(fit, alpha), _smooths(fit), _bases(fit, bases), *words
    return [table for table in found if table.rows]


def is_summed_up(fit: FittedModel, term: Term) -> bool:
    """A penalised basis gets one row, as its coefficients mean nothing one by one."""
    in_smooth = any(fit.design.terms[at] is term for group in fit.smooths for at in group.terms)
    is_penalised = not fit.estimate.penalty.free[term.columns].all()
    return in_smooth or (term.basis is not None and is_penalised)


def listed(fit: FittedModel) -> tuple[list[int], list[str]]:
    """The columns that get a row, and notes on those that do not."""
    estimate, columns, notes = fit.estimate, [], []
    zero = estimate.zeroed
    for term in fit.design.terms:
        shown = [at for at in range(term.columns.start, term.columns.stop) if not zero[at]]
        if is_summed_up(fit, term):
            continue
        if len(shown) > _MOST_ROWS_OF_A_TERM:
            notes.append(
                f"The first {_FEW} of the {len(shown):,} coefficients of {term.name} are shown; "
                "tidy() has them all."
            )
            shown = shown[:_FEW]
        columns += shown
    if estimate.has_l1:
        count, dropped = int(np.count_nonzero(estimate.penalty.l1)), int(zero.sum())
        rest = f", and set {dropped:,} to exactly zero (not listed)" if dropped else ""
        notes.append(f"The L1 prior kept {count - dropped:,} of {counted(count, 'column')}{rest}.")
    return columns, notes


def _columns(fit: FittedModel, alpha: float) -> Table:
    has_own_df = fit.uncertainty.satterthwaite is not None
    law = "z" if np.isinf(fit.uncertainty.df) and not has_own_df else "t"
    headers = {"estimate": "coef"}
    if fit.uncertainty.matrix is not None:
        errors = {"se": "std err", "df": "df"} if has_own_df else {"se": "std err"}
        tests = errors | {"statistic": law, "p": f"P>|{law}|"}
        headers |= tests if fit.has_tests else {"se": "post. SD"}
        headers |= {"lower": f"[{alpha / 2:g}", "upper": f"{1 - alpha / 2:g}]"}
    tidy, rows = fit.tidy(alpha), []
    values = dict(zip(tidy.columns, tidy.to_numpy().T, strict=True), df=fit.df_tests.to_numpy())
    for at in listed(fit)[0]:
        cells = [_cell(key, values[key][at]) for key in headers]
        first = "aliased" if fit.estimate.aliased[at] else cells[0]
        rows.append([fit.design.names[at], first, *cells[1:]])
    return Table(["", *headers.values()], rows)


def _cell(column: str, value: float) -> str:
    return "" if math.isnan(value) else _FORMATS.get(column, format_number)(value)


def _smooths(fit: FittedModel) -> Table:
    """A row for each smooth; and under one that has a curve for each group, a row for each."""
    design, rows = fit.design, []
    is_chi_squared = fit.uncertainty.satterthwaite is None and np.isinf(fit.uncertainty.df)

    def cells(name: str, columns: Array) -> list[str]:
        edf = f"{fit.estimate.column_edf[columns].sum():.2f}"
        if (test := fit.smooth_tests.get(name)) is None or not test.df_num:
            return [edf, "", "", ""] if fit.has_tests else [edf]
        statistic = test.fvalue * test.df_num if is_chi_squared else test.fvalue
        return [edf, str(test.df_num), format_number(statistic, 4), format_p(test.pvalue)]

    for group in fit.smooths:
        basis = design.terms[group.terms[-1]].basis
        whole = cells(group.name, design.columns_of(group.terms))
        rows.append([group.label(design), *whole, basis.describe() if basis else ""])
        for name, columns in curves_by_level(design, group.terms[-1]).items():
            rows.append([name, *cells(name, columns), ""])
    law = notation("χ²") if is_chi_squared else "F"
    tests = ["test df", law, "p" if is_chi_squared else "P>F"] if fit.has_tests else []
    return Table(["Smooth", "edf", *tests, "scale"], rows)


def _bases(fit: FittedModel, terms: list[Term]) -> Table:
    strengths = {fit.design.terms[at].name: g.prior.lam for g in fit.groups for at in g.terms}
    rows = []
    for term in terms:
        edf = fit.estimate.column_edf[term.columns]
        numbers = len(edf), round(edf.sum(), 2), strengths[term.name] or 0
        settings = term.basis.describe() if term.basis else ""
        rows.append([term.name, *(format_number(number, 4) for number in numbers), settings])
    header = ["Penalised basis", "columns", "edf", notation("λ"), "settings"]
    width = None if any(row[-1] for row in rows) else -1
    return Table(header[:width], [row[:width] for row in rows])


def _words(fit: FittedModel, term: Term) -> Table:
    coef, names = fit.estimate.params[term.columns], fit.design.names[term.columns]

    def strongest(sign: int) -> list[list[str]]:
        order = np.argsort(-sign * coef, kind="stable")[:_FEW]
        order = order[sign * coef[order] > 0]
        return [[_word(names[at], term), format_number(coef[at], 4)] for at in order]

    rows = [up + down for up, down in zip_longest(strongest(1), strongest(-1), fillvalue=["", ""])]
    return Table([f"Most positive in {term.name}", "coef", "Most negative", "coef"], rows)


def _word(name: str, term: Term) -> str:
    return name[len(term.name) + 1 : -1] if name.startswith(f"{term.name}[") else name
