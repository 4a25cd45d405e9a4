"""The frame that `anova` returns, with each statistic under its right name."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.errors import listing, warn
from statreg.fitted import FittedModel
from statreg.inference.covariance import UNSEEN
from statreg.inference.wald import WaldTest


class Row(NamedTuple):
    """One test, by the names of the frame's columns."""

    df: float = np.nan
    sum_sq: float = np.nan
    F: float = np.nan
    df_den: float = np.nan
    p: float = np.nan

    @classmethod
    def of(cls, test: WaldTest, sum_sq: float = np.nan) -> Row:
        return cls(test.df_num, sum_sq, test.fvalue, test.df_den, test.pvalue)


class AnovaTable(pd.DataFrame):
    """A frame that prints without its `attrs["hidden"]` columns, and with its `attrs["notes"]`.

    Every fit's table has `sum_sq` and `F`, for programs. A reader of a χ² test is misled by them.
    """

    @property
    def _constructor(self) -> type[AnovaTable]:  # pandas' hook, so that round() keeps the class
        return AnovaTable

    def _as_printed(self) -> tuple[pd.DataFrame, str]:
        frame, hidden = pd.DataFrame(self), self.attrs.get("hidden", [])
        # Columns that were picked by name are all wanted.
        if not {"df", "sum_sq", "F", "p"} <= {*self.columns}:
            return frame, ""
        left_out = [f"Not shown: {listing(hidden)}."] if hidden else []
        notes = [*self.attrs.get("notes", ()), *left_out]
        return frame.drop(columns=hidden, errors="ignore"), " ".join(notes)

    def __repr__(self) -> str:
        frame, note = self._as_printed()
        return f"{frame!r}\n{note}" if note else repr(frame)

    def _repr_html_(self) -> Any:
        frame, note = self._as_printed()
        html = frame._repr_html_()
        return f"{html}<p>{note}</p>" if html and note else html


def described(table: pd.DataFrame, fit: FittedModel, test: str, **more: Any) -> AnovaTable:
    """The frame, with the `attrs` that tell a reader and `sr.table` what it holds."""
    table = AnovaTable(table)
    table.attrs = {"kind": "anova", "response": fit.design.response.label, "test": test, **more}
    return table


def labelled(table: pd.DataFrame, fit: FittedModel, by_deviance: bool) -> AnovaTable:
    """A table of `Row`s, whose tests are `by_deviance` or else Wald's, under this fit's errors."""
    uncertainty, hidden, notes = fit.uncertainty, [], []
    test = f"Wald, {uncertainty.label}"
    if by_deviance:
        test = "F" if uncertainty.dispersion is None else f"F, {uncertainty.label}"
    if uncertainty.satterthwaite is None:
        del table["df_den"]
    if uncertainty.satterthwaite is None and np.isinf(uncertainty.df):
        name = "lr_chi2" if by_deviance else "wald_chi2"
        table.insert(table.columns.get_loc("p"), name, table["F"] * table["df"])
        test, hidden = "likelihood ratio" if by_deviance else test, ["sum_sq", "F"]
    elif not (fit.family.is_quadratic or by_deviance):
        hidden = ["sum_sq"]
    elif not fit.family.is_quadratic:
        notes = ["The sums of squares are deviances."]
    return described(table, fit, test, covariance=uncertainty.label, hidden=hidden, notes=notes)


def warn_if_untestable(fit: FittedModel, names: list[str], rows: list[Row]) -> None:
    untested = [name for name, row in zip(names, rows, strict=True) if row.df and np.isnan(row.F)]
    matrix = fit.uncertainty.matrix
    if untested and matrix is not None and matrix.scale > 0:
        warning = (
            f"No test for {listing(untested)}: the covariance ({fit.cov_type}) is singular, "
            "indefinite, too noisy or too large for those coefficients together. F and p are "
            "NaN there."
        )
        if fit.uncertainty.unseen is not None:
            warning += f" Nothing is tested that rests on {UNSEEN}"
        warn(warning)
