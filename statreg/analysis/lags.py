"""Lags as columns of the data, so that a row keeps its lags wherever it goes.

A fold or a bootstrap sample lacks the rows that the lags came from, and an effect changes one
column at a time. `Lag` reads the column that has its own text as a name, if a frame has one.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import TypeVar

import numpy as np

from statreg.data.frame import Frame
from statreg.design.layout import Design
from statreg.design.variables import Variable
from statreg.fitted import FittedModel
from statreg.formula.lags import Lag
from statreg.formula.nodes import Column, descendants

Model = TypeVar("Model", bound=FittedModel)


def with_lag_columns(design: Design, frame: Frame) -> Frame:
    """The frame with a column for each lag. That of a basis is several columns, and gets none."""
    for node in design.nodes:
        if isinstance(node, Lag) and np.ndim(values := node.native(frame)) == 1:
            is_boolean = node.args[0].native(frame).dtype.kind == "b"
            frame = frame.with_column(node.text, values.astype("boolean") if is_boolean else values)
    return frame


def whole_columns(design: Design, frame: Frame) -> list[str]:
    """The expressions that depend on other rows, but for the lags that the frame holds."""
    return [text for text in design.learnt.whole_column if not frame.has_read(text)]


def with_lags_as_predictors(fit: Model) -> Model:
    """The same fit, as if each lag had been made a column of the data before fitting."""
    if not (fit.design.learnt.whole_column and fit.estimate.has_rows):
        return fit
    rows, design = fit.estimate.local_rows, copy(fit.design)
    frame = with_lag_columns(design, rows.frame)
    others = whole_columns(design, frame)

    def reading_lags(variable: Variable) -> Variable:
        if not variable.may_make_gaps or any(text in variable.label for text in others):
            return variable
        columns = _columns_read(variable)
        types = {name: frame.type_of(name) for name in columns}
        node = Column(variable.node.text) if isinstance(variable.node, Lag) else variable.node
        return replace(variable, node=node, columns=columns, types=types, may_make_gaps=False)

    design.variables = [*map(reading_lags, design.variables)]
    design.offsets = [*map(reading_lags, design.offsets)]
    design.learnt = replace(design.learnt, whole_column=others)
    rows = rows.with_design(design).paired(rows.pairing).with_frame(frame)
    return replace(fit, design=design, estimate=fit.estimate.with_rows(rows))


def _columns_read(variable: Variable) -> tuple[str, ...]:
    """Its lags, and the columns that it reads outside them."""
    nodes, names = [*descendants(variable.node)], []
    while nodes:
        node = nodes.pop(0)
        if isinstance(node, Lag | Column):
            names.append(node.text)
            # Whatever a lag is computed from comes straight after it.
            del nodes[: len([*descendants(node)]) - 1]
    return tuple(dict.fromkeys(names))
