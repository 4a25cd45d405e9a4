"""The prediction grid: the rows at which effects and plots evaluate a fit.

A reference grid, as in emmeans, is `crossed` values of some covariates with the `reference_values`
of the rest. A counterfactual grid is the observed rows, `setting` some covariates in all of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from statreg.analysis.covariates import Covariate
from statreg.data.frame import Frame
from statreg.design.layout import Design
from statreg.design.rows import Rows
from statreg.design.variables import Variable, screen
from statreg.linalg import Array
from statreg.linalg.matrix import Matrix


def reference_values(covariates: Iterable[Covariate], at: Mapping[str, Any]) -> dict[str, Any]:
    """One value for each covariate: that in `at`, or else a typical one."""
    held, together = {}, None
    for covariate in covariates:
        name = covariate.name
        value = covariate.checked([at[name]])[0] if name in at else covariate.typical()
        if covariate.levels is not None and covariate.rows is not None:
            # Factors may be nested, so their levels must be ones that occur together.
            if name not in at and together is not None and together.any():
                seen = (covariate.nearest([value]) == 0)[together].any()
                value = value if seen else covariate.typical(together)
            here = covariate.nearest([value]) == 0
            together = here if together is None else together & here
        held[name] = value
    return held


def crossed(values: Mapping[str, Any], held: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each combination of some columns' `values`, with the others `held` at one."""
    frame = pd.MultiIndex.from_product([*values.values()], names=[*values]).to_frame(index=False)
    return frame.join(pd.DataFrame({name: [value] * len(frame) for name, value in held.items()}))


@dataclass(frozen=True, eq=False)
class PredictionGrid:
    """Complete rows of data, with the `inputs` or codes of each variable and then each offset."""

    design: Design
    frame: Frame
    inputs: list[tuple[Any, ...]]

    @classmethod
    def of(cls, design: Design, table: pd.DataFrame) -> PredictionGrid:
        frame = Frame(table)
        return cls(design, frame, [_read(v, frame) for v in (*design.variables, *design.offsets)])

    @classmethod
    def observed(cls, rows: Rows) -> PredictionGrid:
        variables, frame = (*rows.design.variables, *rows.design.offsets), rows.frame
        inputs = [_read(variable, frame, rows.row_mask.rows) for variable in variables]
        if rows.positions is not None:
            frame = frame.take(rows.positions, {name for v in variables for name in v.columns})
        return cls(rows.design, frame, inputs)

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
                one = _read(variable, frame.take(first[:1], variable.columns))
                inputs[place] = tuple(part[first] for part in one)
            else:
                inputs[place] = _read(variable, frame)
        return PredictionGrid(self.design, frame, inputs)

    def with_input(self, place: int, value: Any) -> PredictionGrid:
        """These rows with one value, or one code, for all of a variable."""
        inputs = [*self.inputs]
        inputs[place] = (np.full(len(self), value),)
        return replace(self, inputs=inputs)

    def block(self, rows: slice = slice(None)) -> tuple[Matrix, Any]:
        """Some rows of the model matrix, and their offset."""
        offset = sum((part[0][rows] for part in self.inputs[len(self.design.variables) :]), 0.0)
        return self.design.matrix(self.inputs, rows, len(range(len(self))[rows])), offset


def _read(variable: Variable, frame: Frame, complete: Array | None = None) -> tuple[Any, ...]:
    """A variable's inputs in the rows known to be `complete`, or else in all, which are checked."""
    values = variable.read(frame)
    if complete is None:
        screen(frame, [variable], [values])
    else:
        values = tuple(part[complete] for part in values)
    return values if variable.levels is None else (variable.recoded(values[0], slice(None)),)
