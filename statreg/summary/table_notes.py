"""The notes under a regression table: its legend, and what differs between its columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from statreg.errors import counted
from statreg.fitted import FittedModel
from statreg.inference.wald import LikelihoodRatio
from statreg.notation import joined, notation
from statreg.summary import alignment
from statreg.summary.alignment import Estimates, Line
from statreg.summary.table_foot import WIDEST_WORDS

# A sentence such as "cov='classical' gives the textbook ones." is for the analyst, not for a paper.
_ADVICE = re.compile(r" \w+='\w+' gives [^.]*\.")
_KINDS = {
    "effects": "Average effects on the prediction.",
    "means": "Adjusted means.",
    "contrasts": "Contrasts of adjusted means.",
    "bootstrap": "By the bootstrap.",
}


def legend(
    numbers: list[Estimates],
    levels: list[float],
    rows: list[list[str]],
    intervals: bool,
) -> list[str]:
    cells = [cell for row in rows for cell in row[1:]]
    fits = [each.fit for each in numbers if each.fit]
    sentences, has_brackets = [], any(cell.startswith("[") for cell in cells)
    if intervals and has_brackets:
        coverages = dict.fromkeys(f"{100 * (1 - each.alpha):g}%" for each in numbers)
        sentences.append(f"{' or '.join(coverages)} intervals in brackets.")
    if any(cell.startswith("(") for cell in cells):
        sentences.append("Standard errors in parentheses.")
    if sentences and levels and any(each.table["p"].notna().any() for each in numbers):
        keys = (f"{'*' * count} p < {level:g}" for count, level in enumerate(levels, 1))
        sentences.append(", ".join(keys) + ".")
    if has_brackets and not intervals:
        sentences.append("Posterior SDs in brackets; a fit with a prior has no p-values.")
    elif has_brackets and not all(fit.has_tests for fit in fits):
        sentences.append("A fit with a prior has credible intervals, and no p-values.")
    if any(fit.estimate.has_l1 for fit in fits):
        removed = "1" if all(each.ratio for each in numbers) else "0"
        sentences.append(
            f"An L1 prior has no standard errors, and {removed} marks a column it removed."
        )
    if any(cell.startswith("edf") for cell in cells):
        sentences.append("edf is a term's effective number of coefficients.")
    if "aliased" in cells:
        sentences.append(
            "An aliased column is spanned by others, such as a factor's, and not estimated."
        )
    return [" ".join(sentences)] if sentences else []


def remarks(
    numbers: list[Estimates],
    titles: list[str],
    labels: Mapping[str, str],
    lines: list[Line],
    statistics: Any,
) -> list[str]:
    """What differs between columns that look alike. Each is said once, for all its fits."""
    listed = [
        c.name for line in lines if not line.is_bulky for c in line.columns.values() or [line]
    ]
    fits = [each.fit for each in numbers if each.fit]
    mixed = len({fit.family.is_quadratic for fit in fits}) > 1
    shows_f = "fvalue" in alignment.as_names(statistics)
    said: dict[str, list[int]] = {}
    for at, each in enumerate(numbers):
        if each.fit is None:
            own = [*_on_result(each.table.attrs)]
        else:
            own = [f"Estimates are {each.ratio}s."] if each.ratio else []
            own += _on_fit(each.fit, labels, listed, mixed)
            own += _on_f(each.fit) if shows_f else ()
        for remark in dict.fromkeys(filter(None, own)):
            said.setdefault(remark, []).append(at)
    grouped: dict[str, list[str]] = {"": []}
    for remark, places in said.items():
        is_common = len(places) == len(numbers)
        whose = "" if is_common else f"In {', '.join(titles[at] for at in places)}: "
        grouped.setdefault(whose, []).append(remark)
    return [whose + joined(" ", texts) for whose, texts in grouped.items() if texts]


def _on_result(attrs: Mapping[Any, Any]) -> Iterator[str]:
    yield _KINDS.get(attrs.get("kind", ""), "")
    yield from attrs.get("notes", ())
    if (covariance := attrs.get("covariance", "classical")) != "classical":
        yield f"Standard errors: {covariance}."


def _on_f(fit: FittedModel) -> Iterator[str]:
    if np.isinf(fit.overall_test.df_den) and not fit.estimate.is_map:
        kind = "likelihood-ratio" if isinstance(fit.overall_test, LikelihoodRatio) else "Wald"
        yield f"F is the {kind} chi-squared over its df."


def _on_fit(
    fit: FittedModel, labels: Mapping[str, str], listed: list[str], mixed: bool
) -> Iterator[str]:
    """`listed` names the table's rows; `mixed` says that only some of its fits are Gaussian."""
    notes = () if fit.estimate.has_l1 else fit.uncertainty.notes  # The legend speaks for L1.
    if len(fit.cov_type) > WIDEST_WORDS and not any(fit.cov_type in note for note in notes):
        yield f"Standard errors: {fit.cov_type}."
    yield from (_ADVICE.sub("", note) for note in notes)
    if fit.estimate.penalty.jeffreys:
        because = "" if fit.estimate.separation_direction is None else ", since the data separate"
        yield f"Estimates are Firth's{because}."
    if inversion := fit.uncertainty.inversion:
        yield f"Tests and intervals: {inversion.label}."
    if dropped := fit.row_counts.singletons + fit.row_counts.separated:
        yield f"{counted(dropped, 'row')} that the absorbed factors fit perfectly left out."
    if weights := fit.spec.describe_weights():
        yield f"Weights: {weights}."
    for offset in fit.design.offsets:
        yield f"Offset: {offset.label.removeprefix('offset(').removesuffix(')')}."
    if mixed and not fit.family.is_quadratic:
        yield notation("R² is a pseudo-R², from the deviance.")
    if fit.estimate.is_exact:
        yield "The fit is exact, so its errors mean nothing."
    references = fit.design.references()
    for v in fit.design.variables:
        if v.name in references and any(f"{v.label}[" in name for name in listed):
            yield f"Reference: {alignment.label_of(v, labels) or v.name} = {references[v.name]}."
    if fit.spec.search:
        yield "Chosen by sr.select: the tests and intervals do not allow for that search."
    yield from fit.warnings
