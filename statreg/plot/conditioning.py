"""A conditional plot's reference grid: one covariate runs, one makes groups, the rest are held."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.grid import Covariate, as_settings, covariates_of, crossed, reference_values
from statreg.analysis.lags import with_lags_as_predictors
from statreg.arguments import check_fit
from statreg.data.frame import Frame
from statreg.data.partitions import as_table
from statreg.design.rows import Rows
from statreg.design.runs import Term
from statreg.design.variables import Variable
from statreg.errors import InputError, listing
from statreg.linalg import Array, PerRow
from statreg.plot.canvas import value_text
from statreg.result import Fit
from statreg.tuning.dependence import Units

# Enough points for a curve to look smooth.
_STEPS = 200
# A numeric `by` is drawn at a low, a middle and a high value.
_GROUP_QUANTILES = (0.1, 0.5, 0.9)
# Past these counts, a legend or a caption is too long to read.
_MOST_GROUPS_UNASKED = 6
_MOST_GROUPS = 20
_MOST_HELD_NAMED = 8


class GroupGrid(NamedTuple):
    """One group: its label, the new rows along it, and their places on the x axis."""

    label: str
    frame: pd.DataFrame
    places: Array


class Conditioning:
    """The curves of one plot. `among` names the covariates that can change what is drawn."""

    def __init__(
        self, fit: Fit, x: Any, by: Any, at: Any, data: Any, among: Sequence[str] | None = None
    ) -> None:
        self.fit, (self.rows, self._covariates) = fit, shown_covariates(fit, data)
        for variable in fit.design.variables:
            if variable.may_make_gaps:
                raise InputError(
                    f"{variable.label} depends on the other rows of its column, so the fit cannot "
                    "be drawn at other values. Make it a column of the data before fitting."
                )
        self._among = list(self._covariates if among is None else among)
        # How many of the fit's rows each shown one stands for.
        self.copies: PerRow = fit.estimate.rows.copies if data is None and self.rows else 1.0
        grouped = {t.label: t.columns for t in fit.design.grouped if among is None}
        grouped = {name: each for name, each in grouped.items() if name not in self._covariates}
        at = dict(as_settings(at))
        # The columns whose groups each get a thin line, and those groups if not all do.
        self.lined: tuple[str, ...] | None = None
        self.chosen_groups: list[Any] | None = None
        for name in [name for name in at if grouped.get(name) == (name,)][:1]:
            given, self.lined = at.pop(name), (name,)
            self.chosen_groups = list(given) if pd.api.types.is_list_like(given) else [given]
        self._at = {self._named("at", name).name: value for name, value in at.items()}
        self.x = self._obvious_x(by) if x is None else self._named("x", x)
        many = {} if among is not None else {c.name: (c.name,) for c in self._large_factors(by)}
        if isinstance(by, str) and by in grouped | many:
            self.lined, by = (grouped | many)[by], None
        elif by is not False:
            # A group that is named by x has a single value of it, and so no line.
            along = [each for each in (grouped | many).values() if self.x.name not in each]
            self.lined = self.lined or _finest(self.rows, along)
        if self.chosen_groups and self.rows is None:
            raise InputError("a group's line needs its rows. Pass some as data=.")
        # The factors over whose levels a curve is the mean. Random effects have the mean 0.
        self.averaged = [*many, *(t.label for t in fit.design.absorbed_terms if among is None)]
        self.by: Covariate | None = None
        if by is not False:
            self.by = self._obvious_by() if by is None else self._named("by", by)
        if self.by is self.x or self.x.is_text or (self.by and self.by.is_text):
            raise InputError("x= and by= must be two different columns, and neither free text.")
        held = [c for c in self._covariates.values() if c not in (self.x, self.by)]
        if name := next((c.name for c in held if np.ndim(self._at.get(c.name, 0))), None):
            raise InputError(f"at= has several values of {name!r}. Give one, or by={name!r}.")
        self.held = reference_values(held, self._at)
        self.curves, self.membership = self._curves()

    @property
    def others(self) -> list[Covariate]:
        return [covariate for covariate in self._covariates.values() if covariate is not self.x]

    @property
    def weights(self) -> PerRow:
        return self.copies * (1.0 if self.rows is None else self.rows.w)

    def given(self, covariate: Covariate) -> list[Any]:
        """Its values in `at`, if any."""
        return covariate.checked(self._at[covariate.name]) if covariate.name in self._at else []

    def is_only_an_offset(self, name: str) -> bool:
        return min(self._covariates[name].readers) >= len(self.fit.design.variables)

    def _large_factors(self, by: Any) -> list[Covariate]:
        """Those with too many levels for a legend. To hold one would draw one group for all."""
        return [
            c
            for c in self._free()
            if c is not self.x and c.name not in self._at
            if len(c.levels or ()) > (_MOST_GROUPS if c.name == by else _MOST_GROUPS_UNASKED)
        ]

    def _named(self, option: str, name: Any) -> Covariate:
        if str(name) not in self._among:
            valid = listing(self._among, 12, "or")
            raise InputError(f"{option}= names {name!r}, but must be a column among {valid}.")
        return self._covariates[str(name)]

    def _free(self) -> list[Covariate]:
        """The predictors that are not held at one value by `at`."""
        free = [self._covariates[name] for name in self._among if np.ndim(self._at.get(name, []))]
        return [c for c in free if not c.is_text and not self.is_only_an_offset(c.name)]

    def _obvious_x(self, by: Any) -> Covariate:
        free = [c for c in self._free() if c.name != by]
        if not free:
            raise InputError(
                "the model has no number or factor left for the x axis. "
                "sr.plot.coefficients and sr.plot.residuals work for any model."
            )
        return min(free, key=lambda c: (c.name in self._at, c.levels is not None))

    def _obvious_by(self) -> Covariate | None:
        others = [c for c in self._free() if c is not self.x]
        if listed := [c for c in others if c.name in self._at]:
            return listed[0]
        terms = [columns_read(self.fit, term) for term in self.fit.design.terms]
        interacting = {name for columns in terms if self.x.name in columns for name in columns}
        few = [c for c in others if c.levels is None or len(c.levels) <= _MOST_GROUPS_UNASKED]
        candidates = [c for c in few if c.name in interacting]
        # With aliased columns, a group may have no estimate at the others' typical values.
        if not candidates and not self.fit.estimate.aliased.any():
            candidates = [c for c in few if c.levels is not None]
        return candidates[0] if len(candidates) == 1 else None

    def _curves(self) -> tuple[list[GroupGrid], Array]:
        """The curves, and the curve of each row: -1 for none."""
        if (by := self.by) is None:
            return [self._curve("", {}, None)], np.zeros(len(self.x.places), int)
        if by.name in self._at:
            values = by.checked(self._at[by.name])
        else:
            values = by.levels or by.quantiles(_GROUP_QUANTILES).tolist()
        if len(values) > _MOST_GROUPS:
            raise InputError(
                f"by={by.name!r} makes {len(values):,} curves, and {_MOST_GROUPS} is the most. "
                f"Choose some with at={{{by.name!r}: [...]}}, from {listing(values, 3)}."
            )
        membership, curves = by.nearest(values), []
        for group, value in enumerate(values):
            own = membership == group if self.rows is not None and by.levels is not None else None
            curves.append(self._curve(f"{by.name} = {value_text(value)}", {by.name: value}, own))
        return curves, membership

    def _curve(self, label: str, group: dict[str, Any], own: Array | None) -> GroupGrid:
        x = self.x
        values = pd.Series(x.checked(self._at[x.name])) if x.name in self._at else _sweep(x, own)
        frame = crossed({x.name: values}, self.held | group)
        places = x.place(frame[x.name])
        order = np.argsort(places, kind="stable")
        return GroupGrid(label, frame.iloc[order], places[order])

    def held_note(self, unsaid: Sequence[str] = ()) -> str:
        said = {*self._among} - {*unsaid, *self.averaged}
        held = [f"{k} = {value_text(v)}" for k, v in self.held.items() if k in said]
        averaged = f"Averaged over {' and '.join(self.averaged)}. " * bool(self.averaged)
        more = len(held) - _MOST_HELD_NAMED
        rest = f", and {more:,} more at typical values" if more > 0 else ""
        held_at = f"Held at {', '.join(held[:_MOST_HELD_NAMED])}{rest}." * bool(held)
        return (averaged + held_at).strip()


def _finest(rows: Rows | None, groupings: list[tuple[str, ...]]) -> tuple[str, ...] | None:
    """The grouping that lies within all the others. Crossed ones leave no group a smooth line."""
    if rows is None or not groupings:
        return None
    units = [Units.of(rows, columns) for columns in groupings]
    finest = int(np.argmax([each.count for each in units]))
    return groupings[finest] if all(each.nest(units[finest].codes) for each in units) else None


def as_drawn(fit: Fit, data: Any) -> Fit:
    """The fit, with its lags as columns if its own rows are the ones to draw."""
    check_fit(fit)
    return with_lags_as_predictors(fit) if data is None else fit


def columns_read(fit: Fit, term: Term) -> list[str]:
    return [name for place in term.variables for name in fit.design.variables[place].columns]


def _sweep(x: Covariate, among: Array | None) -> pd.Series:
    """Values that cover some rows' range, closer together where the rows are."""
    if x.levels is not None:
        return pd.Series(x.levels)
    varied = among is not None and among.any() and np.ptp(x.places[among]) > 0
    rows = among if varied else slice(None)
    seen = x.quantiles(np.linspace(0, 1, _STEPS), rows)
    low, high = seen.iloc[0], seen.iloc[-1]
    # Where a factor is computed from x, values between the observed ones may have no level.
    is_stepped = any(variable.levels for variable in x.readers.values())
    if is_stepped or not (seen.dtype.kind in "iuf" or isinstance(low, pd.Timestamp)):
        return seen
    if isinstance(low, pd.Timestamp):
        return pd.Series(pd.date_range(low, high, _STEPS, unit="ns" if low.unit == "ns" else "us"))
    return pd.Series(np.union1d(np.linspace(low, high, _STEPS), seen.to_numpy(float)))


def shown_covariates(fit: Fit, data: Any) -> tuple[Rows | None, dict[str, Covariate]]:
    rows = _shown_rows(fit, data)
    return rows, covariates_of(fit, rows)


def _shown_rows(fit: Fit, data: Any) -> Rows | None:
    """The rows to draw: the complete ones of `data`, or else the fit's own, if it has them."""
    if data is None:
        estimate = fit.estimate
        return estimate.rows.distinct if estimate.has_rows and estimate.rows.in_memory else None
    frame, name = as_table(data), fit.spec.sampling or fit.spec.weights
    if not isinstance(frame, Frame):
        raise InputError("data= must be in memory. Pass a sample: frame.sample(...).compute().")
    weights = Variable.of_column(name) if name and name in frame.names else None
    rows = Rows.of(fit.design, frame, response=True, weights=weights)
    if not rows.n:
        raise InputError("data= has no complete rows.")
    return rows
