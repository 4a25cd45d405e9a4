"""A conditional plot's reference grid: one covariate runs, one makes groups, the rest are held."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from statreg.analysis.covariates import Covariate, as_settings, covariates_of, reference_values
from statreg.analysis.grid import crossed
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
# A column that the model has only in logs gets a log axis if it spans more than this ratio.
_WIDEST_LINEAR_SPAN = 10


class GroupGrid(NamedTuple):
    """One group: its label, the new rows along it, and their places on the x axis."""

    label: str
    frame: pd.DataFrame
    places: Array


class Conditioning:
    """The curves of one plot. `among` names the covariates that can change what is drawn.

    Without `among` the whole fit is drawn, and many groups make one `averaged` curve. `lined` then
    has the columns whose groups each get a thin line, and `chosen_groups` those that `at` names.
    """

    def __init__(
        self, fit: Fit, x: Any, by: Any, at: Any, data: Any, among: Sequence[str] | None = None
    ) -> None:
        _refuse_whole_columns(fit)
        self.fit, self.rows = fit, shown_rows(fit, data)
        self._covariates = covariates_of(fit, self.rows)
        self._among = list(self._covariates if among is None else among)
        # How many of the fit's rows each shown one stands for.
        self.copies: PerRow = fit.estimate.rows.copies if data is None and self.rows else 1.0
        terms = fit.design.grouped if among is None else ()
        groupings = {t.label: t.columns for t in terms if t.label not in self._covariates}

        at = dict(as_settings(at))
        named = next((name for name in at if groupings.get(name) == (name,)), None)
        self.chosen_groups = None if named is None else self._listed_groups(at.pop(named))
        self._at = {self._named("at", name).name: value for name, value in at.items()}
        # A trait of the absorbed levels cannot be held at a value of its own, so it goes with them.
        self._traits = [n for n in self._among if terms and self._covariates[n].is_spanned]
        self.x = self._obvious_x(by) if x is None else self._named("x", x)

        large = [c.name for c in self._large_factors(by)] if among is None else []
        groupings |= {name: (name,) for name in large}
        # Random effects are not among these, as their mean is 0.
        self.averaged = [*large, *(term.label for term in terms if not term.is_random)]
        self.lined: tuple[str, ...] | None = None if named is None else (named,)
        if isinstance(by, str) and by in groupings:
            self.lined, by = groupings[by], None
        elif by is not False and named is None:
            # A group that is named by x has a single value of it, and so no line.
            along = [columns for columns in groupings.values() if self.x.name not in columns]
            self.lined = _finest(self.rows, along)

        self.by = self._chosen_by(by)
        self.held = self._held()
        self.curves, self.membership = self._curves()

    @cached_property
    def has_log_axis(self) -> bool:
        x = self.x
        if x.levels is not None or not x.is_logged:
            return False
        places = x.place(pd.Series(self.given(x))) if self.given(x) else x.places
        return bool(0 < _WIDEST_LINEAR_SPAN * places.min() < places.max())

    @property
    def spacing(self) -> Array:
        """The rows' places, as far apart as they are drawn."""
        return np.log(self.x.places) if self.has_log_axis else self.x.places

    @property
    def not_held(self) -> set[str]:
        """The columns and groupings that the curves are averaged over."""
        drawn = {self.x.name, *self._at, *([self.by.name] if self.by else [])}
        return {*self.averaged, *(name for name in self._traits if name not in drawn)}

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

    def _listed_groups(self, given: Any) -> list[Any]:
        if self.rows is None:
            raise InputError("a group's line needs its rows. Pass some as data=.")
        return list(given) if pd.api.types.is_list_like(given) else [given]

    def _chosen_by(self, by: Any) -> Covariate | None:
        chosen = None
        if by is not False:
            chosen = self._obvious_by() if by is None else self._named("by", by)
        if chosen is self.x or self.x.is_text or (chosen and chosen.is_text):
            raise InputError("x= and by= must be two different columns, and neither free text.")
        return chosen

    def _held(self) -> dict[str, Any]:
        held = [c for c in self._covariates.values() if c not in (self.x, self.by)]
        for name in (c.name for c in held if np.ndim(self._at.get(c.name, 0))):
            raise InputError(f"at= has several values of {name!r}. Give one, or by={name!r}.")
        return reference_values(held, self._at)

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
        names = (name for name in self._among if name in self._at or name not in self._traits)
        free = [self._covariates[name] for name in names if np.ndim(self._at.get(name, []))]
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
        values = self.given(by) or by.levels or by.quantiles(_GROUP_QUANTILES).tolist()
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
        values = pd.Series(self.given(x)) if self.given(x) else _sweep(x, own, self.has_log_axis)
        frame = crossed({x.name: values}, self.held | group)
        places = x.place(frame[x.name])
        order = np.argsort(places, kind="stable")
        return GroupGrid(label, frame.iloc[order], places[order])

    def held_note(self, unsaid: Sequence[str] = ()) -> str:
        said = {*self._among} - {*unsaid, *self.not_held}
        held = [f"{k} = {value_text(v)}" for k, v in self.held.items() if k in said]
        sentences = [f"Averaged over {' and '.join(self.averaged)}."] if self.averaged else []
        if held:
            more = len(held) - _MOST_HELD_NAMED
            rest = f", and {more:,} more at typical values" if more > 0 else ""
            sentences.append(f"Held at {', '.join(held[:_MOST_HELD_NAMED])}{rest}.")
        return " ".join(sentences)


def _refuse_whole_columns(fit: Fit) -> None:
    for variable in fit.design.variables:
        if variable.may_make_gaps:
            raise InputError(
                f"{variable.label} depends on the other rows of its column, so the fit cannot "
                "be drawn at other values. Make it a column of the data before fitting."
            )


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


def _sweep(x: Covariate, among: Array | None, in_logs: bool) -> pd.Series:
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
    even = (np.geomspace if in_logs else np.linspace)(low, high, _STEPS)
    return pd.Series(np.union1d(even, seen.to_numpy(float)))


def shown_rows(fit: Fit, data: Any) -> Rows | None:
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
