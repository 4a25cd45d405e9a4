"""The axes of a reference grid: the values that each column takes in it, and which are nested."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from statreg.analysis.covariates import Covariate, covariates_of, refuse_groupings
from statreg.analysis.lags import with_lags_as_predictors
from statreg.data.column_types import LABELS, places_among
from statreg.design.extents import Extent
from statreg.design.rows import Rows
from statreg.design.variables import Variable
from statreg.errors import InputError, listing
from statreg.fitted import FittedModel
from statreg.linalg import Array


@dataclass(frozen=True, eq=False)
class Axis:
    """A column of the data, or one variable of the design that is set directly, and its values.

    `places` are those of the variables that it sets.
    """

    name: str
    values: Sequence[Any]
    places: frozenset[int]
    # Of a factor: all its levels, and each row's place among them if the fit has rows.
    levels: Sequence[Any] | None = None
    codes: Array | None = None
    # Of a variable that is set directly: its inputs at each value.
    inputs: tuple[Array, ...] | None = None
    # The axes within whose values it is nested.
    parents: tuple[str, ...] = ()

    def at(self, values: Sequence[Any]) -> Axis:
        """The axis of a factor, with only some of its levels."""
        places = places_among(self.levels or [], [*values])
        if stray := [value for value, place in zip(values, places, strict=True) if place < 0]:
            known = listing(self.levels or [], 8)
            raise InputError(f"{self.name!r} has no level {listing(stray)}, only {known}.")
        places = list(dict.fromkeys(places))
        chosen = [self.levels[place] for place in places]  # type: ignore[index]
        return replace(self, values=chosen, inputs=self.inputs and (np.array(places),))

    def picks(self) -> Array:
        """Each row's place among the `values`, or −1."""
        assert self.levels is not None and self.codes is not None
        if self.values is self.levels:
            return self.codes
        table = np.full(len(self.levels), -1)
        table[places_among(self.levels, [*self.values])] = np.arange(len(self.values))
        return table[self.codes]


class Axes:
    """Finds a fit's axes: every level of each factor, and the mean of each number."""

    def __init__(self, fit: FittedModel) -> None:
        fit = with_lags_as_predictors(fit)
        estimate, design = fit.estimate, fit.design
        self.fit, self.variables = fit, [*design.variables, *design.offsets]
        in_memory = estimate.has_rows and estimate.rows.in_memory
        self.rows: Rows | None = estimate.rows.distinct if in_memory else None
        self.covariates = covariates_of(fit, self.rows)
        self._saved_codes = fit.saved.nested_levels if fit.saved else {}

    def name_of(self, name: str, has_values: bool = False) -> str:
        """The axis that the user means by a column's name, or by a factor as the formula has it."""
        if (covariate := self.covariates.get(name)) is not None:
            readers = [*covariate.readers.values()]
            # x stands for cut(x, 3), if the model has no more of it than that.
            is_binned = len(readers) == 1 and readers[0].levels and readers[0].is_computed
            stands_in = is_binned and not has_values and not self._is_labels(covariate)
            return readers[0].label if stands_in else name
        for variable in self.variables:
            if variable.levels and "".join(variable.label.split()) == "".join(name.split()):
                return variable.label if variable.is_computed else variable.columns[0]
        refuse_groupings(self.fit, [name])
        parts = [part.strip() for part in re.split("[:*]", name)]
        advice = f" For their combinations, pass {parts}." if {*parts} <= {*self.covariates} else ""
        raise InputError(
            f"the model does not use a column {name!r}, only {listing(self.covariates, 12)}."
            + advice
        )

    def _is_labels(self, covariate: Covariate) -> bool:
        return covariate.factor is not None or covariate.type.kind in LABELS

    def found(self, shown: Sequence[str], at: Mapping[str, Any]) -> dict[str, Axis]:
        """Every axis by its name."""
        axes, named = {}, {*shown, *at}
        for place, variable in enumerate(self.variables):
            if self._is_set_directly(variable, named):
                axes[variable.label] = self._of_variable(place, variable)
        direct = {place for axis in axes.values() for place in axis.places}
        for name, covariate in self.covariates.items():
            if places := frozenset(covariate.readers.keys() - direct):
                axes[name] = self._of_column(covariate, places, at.get(name), name in at)
            elif name in named:
                label = next(iter(covariate.readers.values())).label
                raise InputError(f"{name!r} cannot be set, as the model has it only in {label}.")
        for name, given in at.items():
            if axes[name].inputs:
                axes[name] = axes[name].at(given if pd.api.types.is_list_like(given) else [given])
            elif axes[name].levels is not None:
                axes[name] = axes[name].at(self.covariates[name].parsed(given))
        return axes

    def _is_set_directly(self, variable: Variable, named: set[str]) -> bool:
        """A factor such as cut(x, 3), whose own levels weigh equally; or x.shift(), not x."""
        if variable.may_make_gaps or (variable.is_computed and variable.label in named):
            return True
        if variable.levels is None or not variable.is_computed:
            return False
        columns = [self.covariates[name] for name in variable.columns]
        return not any(
            c.name in named or (len(c.readers) > 1 and self._is_labels(c)) for c in columns
        )

    def _of_variable(self, place: int, variable: Variable) -> Axis:
        rows, places, levels = self.rows, frozenset([place]), variable.levels
        if levels is not None:
            codes = rows.inputs_of(place)[0] if rows else self._saved_codes.get(variable.label)
            return Axis(variable.label, levels, places, levels, codes, (np.arange(len(levels)),))
        if rows is None:
            raise InputError(f"the mean of {variable.label} needs the fit's rows in memory.")
        observed = (values[rows.row_mask.rows] for values in variable.read(rows.frame))
        weights = rows.w if self.fit.predictor.is_sampled else None
        means = tuple(np.average(values, 0, weights, keepdims=True) for values in observed)
        return Axis(variable.label, [float(means[0].flat[0])], places, inputs=means)

    def _of_column(
        self, covariate: Covariate, places: frozenset[int], given: Any, is_given: bool
    ) -> Axis:
        name = covariate.name
        if covariate.is_text:
            return Axis(name, covariate.parsed(given) if is_given else [""], places)
        if self._is_labels(covariate):
            if (levels := self._levels(covariate)) is not None:
                return Axis(name, levels, places, levels, self._codes(covariate))
        elif (extent := self.fit.predictor.extents.get(name)) is not None:
            return self._of_number(covariate, extent, places, given, is_given)
        if not is_given:
            raise InputError(
                f"this fit has no rows in memory, so the values of {name!r} are unknown. "
                f"Give one, as in at={{{name!r}: ...}}."
            )
        return Axis(name, covariate.parsed(given), places)

    def _levels(self, covariate: Covariate) -> list[Any] | None:
        is_known = self.rows or covariate.factor is not None or covariate.type.categories
        return covariate.levels if is_known else None

    def _codes(self, covariate: Covariate) -> Array | None:
        if self.rows is None:
            return self._saved_codes.get(covariate.name)
        if covariate.factor is not None:
            return self.rows.inputs_of(covariate.factor)[0]
        if isinstance(values := covariate.values, np.ndarray):  # two of them
            return (values > values.min()).view(np.int8)
        return covariate.places.astype(np.intp)

    def _of_number(
        self,
        covariate: Covariate,
        extent: Extent,
        places: frozenset[int],
        given: Any,
        is_given: bool,
    ) -> Axis:
        name, kind = covariate.name, covariate.type
        values = covariate.numbers(given) if is_given else []
        # As in emmeans, a number with two values counts as a factor, unless at= gives it another.
        if extent.low < extent.high and not extent.has_middle:
            ends = kind.from_numbers(np.array([extent.low, extent.high]))
            if not kind.is_time and (ends % 1 == 0).all() and ends.abs().max() < 2**53:
                ends = ends.astype(bool if kind.kind == "boolean" else int)
            if -1 not in places_among(levels := ends.tolist(), values):
                return Axis(name, levels, places, levels, self._codes(covariate))
        if kind.kind == "boolean" and extent.low < extent.high:
            raise InputError(
                f"{name!r} is true or false, so at= cannot set it to {listing(values)}."
            )
        return Axis(name, values or kind.from_numbers(np.array([extent.mean])).tolist(), places)
