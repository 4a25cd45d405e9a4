"""Where a model is evaluated for a plot: one input runs, one makes groups, the rest are held."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from statreg.analysis.effects.at_values import as_settings
from statreg.errors import InputError, listing
from statreg.linalg import Array
from statreg.plot.inputs import Input, read_inputs, shown_rows, spelt
from statreg.result import Fit

_MOST_GROUPS_UNASKED = 6
_MOST_GROUPS = 20
_MOST_HELD_NAMED = 8


@dataclass
class Curve:
    """One group: its label, the new rows along it, and their places on the x axis."""

    label: str
    frame: pd.DataFrame
    places: Array


class Scene:
    """The curves of one plot. `among` names the inputs that can change what is drawn."""

    def __init__(
        self, fit: Fit, x: Any, by: Any, at: Any, data: Any, among: Sequence[str] | None = None
    ) -> None:
        self.fit, self.rows = fit, shown_rows(fit, data)
        self._inputs = read_inputs(fit, self.rows)
        self._among = list(self._inputs if among is None else among)
        self._at = {self._named("at", name).name: value for name, value in as_settings(at).items()}
        self.x = self._obvious_x(by) if x is None else self._named("x", x)
        self.by: Input | None = None
        if by is not False:
            self.by = self._obvious_by() if by is None else self._named("by", by)
        if self.by is self.x or self.x.is_text or (self.by and self.by.is_text):
            raise InputError("x= and by= must be two different columns, and neither free text.")
        self._held = self._held_values()
        self.curves, self.membership = self._curves()

    def _named(self, option: str, name: Any) -> Input:
        if str(name) not in self._among:
            valid = listing(self._among, 12, "or")
            raise InputError(f"{option}= names {name!r}, but must be a column among {valid}.")
        return self._inputs[str(name)]

    def _free(self) -> list[Input]:
        """The predictors that are not held at one value by `at`."""
        inputs = (self._inputs[name] for name in self._among if np.ndim(self._at.get(name, [])))
        return [i for i in inputs if not i.is_text and not i.is_offset]

    def _obvious_x(self, by: Any) -> Input:
        free = [i for i in self._free() if i.name != by]
        if not free:
            raise InputError(
                "the model has no number or factor left for the x axis. "
                "sr.plot.coefficients and sr.plot.residuals work for any model."
            )
        return min(free, key=lambda i: (i.name in self._at, i.levels is not None))

    def _obvious_by(self) -> Input | None:
        others = [i for i in self._free() if i is not self.x]
        if listed := [i for i in others if i.name in self._at]:
            return listed[0]
        design, crossed = self.fit.design, set()
        for term in design.terms:
            columns = {name for v in term.variables for name in design.variables[v].columns}
            crossed |= columns if self.x.name in columns else set()
        few = [i for i in others if i.levels is None or len(i.levels) <= _MOST_GROUPS_UNASKED]
        candidates = [i for i in few if i.name in crossed]
        # With aliased columns, a group may have no estimate at the others' typical values.
        if not candidates and not self.fit.estimate.aliased.any():
            candidates = [i for i in few if i.levels is not None]
        return candidates[0] if len(candidates) == 1 else None

    def _held_values(self) -> dict[str, Any]:
        held, together = {}, None
        for name, column in self._inputs.items():
            if column is self.x or column is self.by:
                continue
            if name in self._at and np.ndim(self._at[name]):
                raise InputError(f"at= has several values of {name!r}. Give one, or by={name!r}.")
            value = column.cast([self._at[name]])[0] if name in self._at else column.typical()
            if column.levels is not None and self.rows is not None:
                # Factors may be nested, so their levels must be ones that occur together.
                if name not in self._at and together is not None and together.any():
                    seen = (column.nearest([value]) == 0)[together].any()
                    value = value if seen else column.typical(together)
                here = column.nearest([value]) == 0
                together = here if together is None else together & here
            held[name] = value
        return held

    def _curves(self) -> tuple[list[Curve], Array]:
        """The curves, and the curve of each row: -1 for none."""
        x, by = self.x, self.by
        if by is None:
            return [self._curve("", {}, None)], np.zeros(len(x.places), int)
        values = by.cast(self._at[by.name]) if by.name in self._at else by.representatives()
        if len(values) > _MOST_GROUPS:
            raise InputError(
                f"by={by.name!r} makes {len(values):,} curves, and {_MOST_GROUPS} is the most. "
                f"Choose some with at={{{by.name!r}: [...]}}, from {listing(values, 3)}."
            )
        membership, curves = by.nearest(values), []
        for group, value in enumerate(values):
            own = membership == group if self.rows is not None and by.levels is not None else None
            curves.append(self._curve(f"{by.name} = {spelt(value)}", {by.name: value}, own))
        return curves, membership

    def _curve(self, label: str, group: dict[str, Any], own: Array | None) -> Curve:
        x = self.x
        values = x.sweep(own) if x.name not in self._at else pd.Series(x.cast(self._at[x.name]))
        others = {name: [value] * len(values) for name, value in (self._held | group).items()}
        frame = pd.DataFrame({x.name: values.reset_index(drop=True), **others})
        places = x.place(frame[x.name])
        order = np.argsort(places, kind="stable")
        return Curve(label, frame.iloc[order], places[order])

    def held_note(self) -> str:
        held = [f"{k} = {spelt(v)}" for k, v in self._held.items() if k in self._among]
        more = len(held) - _MOST_HELD_NAMED
        rest = f", and {more:,} more at typical values" if more > 0 else ""
        return f"Held at {', '.join(held[:_MOST_HELD_NAMED])}{rest}." if held else ""
