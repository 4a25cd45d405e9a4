"""The prediction grid: the rows at which effects and plots evaluate a fit.

A reference grid, as in emmeans, is `crossed` values of some covariates with the rest held at one
value. A counterfactual grid is the observed rows, `setting` some covariates in all of them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.frame import Frame
from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.design.variables import Variable, numeric_inputs, usable_rows
from statreg.errors import InputError, warn
from statreg.fitted import FittedModel
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix
from statreg.prediction import far_inputs


def warn_if_far(fit: FittedModel, name: str, inputs: Mapping[int, tuple[Any, ...]]) -> bool:
    """Warn where `predict` would, of the `inputs` that at= gives some variables, and say if so."""
    variables = fit.design.variables
    places = [place for place in inputs if place < len(variables)]
    found = numeric_inputs([variables[p] for p in places], [inputs[p] for p in places], slice(None))
    if far := far_inputs(found, fit.predictor.ranges):
        warn(f"Extrapolating: at= sets {name!r} far outside the range that it was fitted on.")
    return bool(far)


def mean_name(design: Design) -> str | None:
    """What to call the mean of a response that is not a number: a share, or a probability."""
    response = design.response
    if response.has_trials:
        return f"Share of {response.columns[0]}"
    return f"P({response.name} = {response.levels[1]})" if response.levels else None


def crossed(values: Mapping[str, Any], held: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each combination of some columns' `values`, with the others `held` at one."""
    picks = np.indices([len(each) for each in values.values()]).reshape(len(values), -1)
    varied = zip(values.items(), picks, strict=True)
    columns = {name: pd.Series(each).array[pick] for (name, each), pick in varied}
    return pd.DataFrame(columns | {name: [value] * picks.shape[1] for name, value in held.items()})


@dataclass(frozen=True, eq=False)
class PredictionGrid:
    """Complete rows of data, with the `inputs` or codes of each variable and then each offset.

    Observed rows have the `levels` of each random or absorbed term. Other rows are in no group.
    """

    design: Design
    frame: Frame
    inputs: list[tuple[Any, ...]]
    levels: tuple[Array, ...] = ()

    @classmethod
    def of(cls, design: Design, table: pd.DataFrame) -> PredictionGrid:
        frame, variables = Frame(table), (*design.variables, *design.offsets)
        return cls(design, frame, [inputs_in(frame, variable) for variable in variables])

    @classmethod
    def observed(cls, rows: Rows) -> PredictionGrid:
        variables, frame = (*rows.design.variables, *rows.design.offsets), rows.frame
        inputs = [inputs_in(frame, variable, rows.row_mask.rows) for variable in variables]
        if rows.positions is not None:
            frame = frame.take(rows.positions, {name for v in variables for name in v.columns})
        return cls(rows.design, frame, inputs, tuple(Z.codes for Z in rows.groups))

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def variables(self) -> list[Variable]:
        return [*self.design.variables, *self.design.offsets]

    def setting(self, values: Mapping[str, Any]) -> PredictionGrid:
        """These rows with one value in all of each named column."""
        frame, inputs, first = self.frame, [*self.inputs], np.zeros(len(self), np.intp)
        for name, value in values.items():
            column = pd.Series([value], dtype="category" if isinstance(value, str) else None)
            frame = frame.with_column(name, column.take(first).set_axis(frame.index))
        for place, variable in enumerate(self.variables):
            if values.keys().isdisjoint(variable.columns):
                continue
            if values.keys() >= set(variable.columns):
                one = inputs_in(frame.take(first[:1], variable.columns), variable)
                inputs[place] = tuple(part[first] for part in one)
            else:
                inputs[place] = inputs_in(frame, variable)
        return replace(self, frame=frame, inputs=inputs)

    def with_input(self, place: int, value: Any) -> PredictionGrid:
        """These rows with one value, or one code, for all of a variable."""
        inputs = [*self.inputs]
        inputs[place] = (np.full(len(self), value),)
        return replace(self, inputs=inputs)

    def block(self, rows: slice = slice(None)) -> tuple[Matrix, Any]:
        """Some rows of the model matrix, and their offset."""
        offset = sum((part[0][rows] for part in self.inputs[len(self.design.variables) :]), 0.0)
        X = self.design.matrix(self.inputs, rows, len(range(len(self))[rows]))
        if (effects := self.design.effects) is None or not self.levels:
            return X, offset
        pairs = zip(self.design.grouped, self.levels, strict=True)
        groups = [term.on(codes[rows], self.inputs, rows) for term, codes in pairs]
        return effects.partialled(X, groups), offset + effects.predictor(groups)


def inputs_in(frame: Frame, variable: Variable, complete: Any = None) -> tuple[Any, ...]:
    """A variable's inputs in the rows known to be `complete`, or else in all, which are checked."""
    if complete is None and variable.may_make_gaps:
        raise InputError(
            f"{variable.label} depends on the other rows of its column, so it has no meaning for "
            "new rows. Make it a column of the data before fitting."
        )
    values = variable.read(frame)
    if complete is not None:
        values = tuple(part[complete] for part in values)
    else:
        usable_rows(frame, [variable], [values])
    return values if variable.levels is None else (variable.recoded(values[0], slice(None)),)
