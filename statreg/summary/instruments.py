"""What a summary says of instruments."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from statreg.fitted import FittedModel
from statreg.notation import notation
from statreg.report import Table, format_number, format_p

_ALPHA = 0.05


def described(fit: FittedModel) -> str:
    formula = fit.design.formula
    left, right = (
        ", ".join(":".join(code.label for code in term) for term in side)
        for side in (formula.endogenous, formula.instruments)
    )
    return f"{right}, for {left}" if left else ""


def tables(fit: FittedModel) -> list[Table]:
    rows = []
    for test in (test for test in fit.instrument_tests if test.df_num):
        df = f"{test.df_num}" if np.isnan(test.df_den) else f"{test.df_num}, {test.df_den:.6g}"
        cells = ["undefined", df, ""]
        if not np.isnan(test.statistic):
            cells = [format_number(test.statistic, 4), df, format_p(test.p)]
        rows.append([test.label, test.name, *cells])
    return [Table(["Instruments", "test", "statistic", "df", "p"], rows)] if rows else []


def notes(fit: FittedModel) -> Iterator[str]:
    if not fit.estimate.is_instrumented:
        return
    yield notation(
        "Two stages maximise no likelihood, so llf, AIC and BIC are undefined. R² can be negative, "
        "and says nothing of whether the model is right."
    )
    for test in fit.instrument_tests:
        if test.kind == "over-identification" and test.p < _ALPHA:
            yield test.reading
