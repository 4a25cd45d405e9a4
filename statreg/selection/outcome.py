"""`Selection`: what `select` returns, and how it prints."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from statreg.report import Report, Table, format_number
from statreg.result import Fit
from statreg.selection.candidates import Figures

FIGURES = Figures._fields
COLUMNS = ("formula", "family", "prior", *FIGURES, "chosen", "reason")


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The chosen model, and every candidate's figures.

    Attributes
    ----------
    best
        The chosen candidate, fitted to all the rows that the candidates share.
    criterion
        `"loo"`, `"kfold"`, `"validation"`, `"aic"`, `"bic"` or `"evidence"`.
    table
        A row for each candidate: the grid's keys, `formula`, `family`, `prior`, `train_error`,
        `cv_error`, `cv_se`, `edf`, `norm` (of the coefficients but the intercept), `score` (the
        criterion's value), `chosen`, and the `reason` why it could not be fitted or scored.
    grid
        The template's keys.
    loss, method
        The name of the loss that the errors are in, and the criterion in words.
    notes
        What was warned of.
    """

    best: Fit
    criterion: str
    table: pd.DataFrame
    grid: tuple[str, ...]
    loss: str
    method: str
    notes: tuple[str, ...]

    def summary(self) -> Report:
        """The table as a report, with `as_text()`, `as_html()`, `as_latex()`, `as_markdown()`."""
        table = self.table
        keys = table[list(self.grid)].dropna().astype(str)
        named_by_keys = self.grid and len(keys.drop_duplicates()) == table["formula"].nunique()
        labels = [*self.grid] if named_by_keys else ["formula"]
        labels += [name for name in ("family", "prior") if table[name].nunique() > 1]
        is_error = self.criterion in ("loo", "kfold", "validation")
        figures = [n for n in FIGURES if table[n].notna().any() and not (is_error and n == "score")]
        notes = [f"The star marks the choice, {self.best.formula}. The loss is {self.loss!r}."]
        rows = []
        for row in table.to_dict("records"):
            names = [str(row[name]) for name in labels]
            cells = ["" if pd.isna(row[n]) else format_number(row[n]) for n in figures]
            rows.append([*names, *cells, "*" if row["chosen"] else ""])
            if pd.notna(row["reason"]):
                model = ", ".join(map(" = ".join, zip(labels, names, strict=True)))
                notes.append(f"{model}: {row['reason']}")
        grid = Table([*labels, *figures, ""], rows)
        return Report(f"Selection by {self.method}", [grid], [*notes, *self.notes])

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
