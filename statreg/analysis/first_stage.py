"""The first stages of a fit with instruments, as fits of their own."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.frame import Dataset, Frame
from statreg.data.partitions import refuse_dask
from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.errors import InputError
from statreg.fitted import FittedModel
from statreg.formula.clauses import Term
from statreg.formula.text import backticked, quote
from statreg.inference.two_stage import picks_of
from statreg.pipeline import fitted_as

# The column that marks the model's rows, in a frame that has others too.
_USED = "used="


def first_stages(fit: FittedModel) -> dict[str, Any]:
    """By its name, each instrumented column's regression on the instruments and other terms."""
    design, rows, found = fit.design, fit.estimate.rows, {}
    for term, written in zip(design.terms, design.formula.terms, strict=True):
        if written not in design.formula.endogenous:
            continue
        variable = design.variables[term.variables[0]]
        is_plain = len(written) == 1 and variable.levels is None and variable.fields is None
        for at in range(term.columns.start, term.columns.stop):
            table, response = rows.frame, _text(written)
            if not is_plain:
                table, response = _with_model_column(fit, at)
            formula = f"{response} ~ {_right_side(design)}"
            spec = replace(fit.spec, formula=formula, prior=None, missing="drop")
            stage = fitted_as(type(fit), spec, *_on_the_same_rows(fit, table))
            found[design.names[at]] = replace(
                stage, row_counts=replace(fit.row_counts, warnings=[])
            )
    return found


def _text(term: Term) -> str:
    return ":".join(code.label if code.bare is None else quote(code.bare) for code in term)


def _right_side(design: Design) -> str:
    formula = design.formula
    terms = [_text(term) for term in (*formula.instruments, *formula.exogenous) if term]
    if formula.absorbs:
        return f"{' + '.join(terms)} | {' + '.join(map(_text, formula.groupings))}"
    return " + ".join(terms if design.has_intercept else ["0", *terms])


def _on_the_same_rows(fit: FittedModel, table: Dataset) -> tuple[Dataset, list[str]]:
    """The data, and the columns that a row must have so that the fit's rows alone are used."""
    rows = fit.estimate.rows
    if not fit.row_counts.incomplete:
        return table, []
    if not isinstance(rows, Rows):
        return table, [*fit.design.formula.columns]
    return table.with_column(_USED, _by_data_row(rows.distinct, 1.0)), [_USED]


def _with_model_column(fit: FittedModel, at: int) -> tuple[Dataset, str]:
    """The data with one column of an instrumented factor, basis or interaction; and its name."""
    design, rows, name = fit.design, fit.estimate.rows, fit.design.names[at].replace("`", "")
    if not isinstance(rows, Rows):
        refuse_dask(f"the first stage of {name}, which is no column of the data,")
    if name in design.formula.columns:
        raise InputError(f"the data has a column with the name of the model's {name}. Rename it.")
    (pick,), rows = picks_of(np.arange(rows.p) == at), rows.distinct
    plain = rows.with_design(design.with_effects(None).with_shift(np.zeros(rows.p)))
    spec = fit.spec
    read = *design.formula.columns, *spec.cov.columns, *filter(None, [spec.weights, spec.frequency])
    data = {column: rows.frame.series(column).array for column in read}
    data[name] = _by_data_row(rows, plain.each(lambda block: block.X.times(pick)))
    frame = Frame(pd.DataFrame(data, rows.frame.index))
    return spec.weighted(frame) if spec.frequency else frame, backticked(name)


def _by_data_row(rows: Rows, values: Any) -> Any:
    spread = np.full(len(rows.frame), np.nan)
    spread[rows.row_mask.rows] = values
    return spread
