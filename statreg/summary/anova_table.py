"""A result of `anova` as a table for a paper."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import pandas as pd

from statreg.notation import joined, notation
from statreg.report import Table, format_number, format_p

_TITLES = {
    "df_resid": "Residual df",
    "deviance": "Deviance",
    "parameters": "Parameters",
    "llf": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "sum_sq": "Sum of squares",
    "df_den": "Denominator df",
    "lr_chi2": notation("χ²"),
    "wald_chi2": notation("χ²"),
}
_COUNTS = ("df", "df_resid", "df_den", "parameters")
_LIKELIHOODS = ("llf", "aic", "bic")


def is_anova(value: Any) -> bool:
    return isinstance(value, pd.DataFrame) and value.attrs.get("kind") == "anova"


def grid(frame: pd.DataFrame, labels: Mapping[str, str], digits: int) -> Table:
    shown = [name for name in frame.columns if name not in frame.attrs.get("hidden", ())]
    rows = [
        [_label(str(term), labels), *(_cell(name, row[name], digits) for name in shown)]
        for term, row in frame.iterrows()
    ]
    response = labels.get(frame.attrs["response"], frame.attrs["response"])
    header = ["", *(_TITLES.get(name, str(name)) for name in shown)]
    return Table(header, rows, wide=[("Response:", response)])


def legend(frame: pd.DataFrame) -> str:
    attrs = frame.attrs
    subject = "Each model is tested against the one above"
    if "type" in attrs:
        subject = f"Type {'I' * attrs['type']} tests"
    return " ".join([f"{subject}: {attrs['test']}.", *attrs.get("notes", ())])


def _label(term: str, labels: Mapping[str, str]) -> str:
    parts = term.split(":")
    if term in labels or labels.keys().isdisjoint(parts):
        return labels.get(term, term)
    return joined(notation(" × "), (labels.get(part, part) for part in parts))


def _cell(column: str, value: Any, digits: int) -> str:
    if pd.isna(value):
        return ""
    if not isinstance(value, Real):  # in a column of the user's own
        return str(value)
    value = float(value)
    if column == "p":
        return format_p(value)
    if column in (*_COUNTS, *_LIKELIHOODS):
        return f"{value:z,.{0 if column in _COUNTS and value.is_integer() else 1}f}"
    return format_number(value, digits)
