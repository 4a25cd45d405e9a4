"""The columns of the data that a model reads, as a plot needs them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from statreg.analysis.effects.at_values import TIMES, as_values, is_binary, is_plain_factor, readers
from statreg.data import columns
from statreg.data.column_types import NUMBER, ColumnType, places_among
from statreg.data.frame import Frame, as_table
from statreg.design.rows import Rows
from statreg.design.variables import Variable
from statreg.errors import InputError, listing
from statreg.linalg import Array
from statreg.result import Fit

_STEPS = 200
_GROUP_QUANTILES = (0.1, 0.5, 0.9)


@dataclass(eq=False)
class Input:
    """A column's values in the rows shown, and their `places` on an axis: codes, or numbers."""

    name: str
    series: pd.Series
    places: Array
    levels: list[Any] | None = None
    is_text: bool = False
    is_offset: bool = False
    # A factor is computed from it, so values between the observed ones may have no level.
    is_stepped: bool = False

    @property
    def is_time(self) -> bool:
        return self.levels is None and isinstance(self.series.iloc[0], TIMES)

    def _at_shares(self, shares: Any, among: Any = slice(None)) -> pd.Series:
        """Quantiles that are values of the column, and so keep its type."""
        known = np.arange(len(self.places))[among]
        known = known[np.isfinite(self.places[known])]
        ranks = np.unique((np.asarray(shares) * (len(known) - 1)).astype(int))
        return self.series.iloc[known[np.argsort(self.places[known])[ranks]]].drop_duplicates()

    def typical(self, among: Any = slice(None)) -> Any:
        """The median, the most common level, or a text with no words."""
        if self.is_text:
            return ""
        if self.levels is None:
            return self._at_shares([0.5], among).iloc[0]
        codes = self.places[among]
        return self.levels[np.bincount(codes[codes >= 0].astype(int), minlength=1).argmax()]

    def representatives(self) -> list[Any]:
        """Every level; or a low, a middle and a high value."""
        return self._at_shares(_GROUP_QUANTILES).tolist() if self.levels is None else self.levels

    def sweep(self, among: Array | None) -> pd.Series:
        """Values that cover some rows' range, closer together where the rows are."""
        if self.levels is not None:
            return pd.Series(self.levels)
        varied = among is not None and among.any() and np.ptp(self.places[among]) > 0
        rows = among if varied else slice(None)
        seen = self._at_shares(np.linspace(0, 1, _STEPS), rows)
        low, high = seen.iloc[0], seen.iloc[-1]
        if self.is_stepped or not (seen.dtype.kind in "iuf" or isinstance(low, pd.Timestamp)):
            return seen
        if isinstance(low, pd.Timestamp):
            return pd.Series(
                pd.date_range(low, high, _STEPS, unit="ns" if low.unit == "ns" else "us")
            )
        return pd.Series(np.union1d(np.linspace(low, high, _STEPS), seen.to_numpy(float)))

    def cast(self, values: Any) -> list[Any]:
        """The user's value or values, checked, and with dates read from text."""
        values = as_values(self.name, values, self.series.iloc[0])
        places = [] if self.levels is None else places_among(self.levels, values)
        if stray := [values[at] for at, place in enumerate(places) if place < 0]:
            raise InputError(
                f"at= has {listing(stray)} for {self.name!r}, whose levels are "
                f"{listing(self.levels or [], 8)}."
            )
        try:
            if not self.is_text:
                self.place(pd.Series(values))
        except (TypeError, ValueError):
            raise InputError(
                f"at= needs a number for {self.name!r}, not {listing(values)}."
            ) from None
        return values

    def place(self, values: pd.Series) -> Array:
        if self.levels is None:
            return np.asarray(columns.read(values, self.name), float)
        labels = columns.as_labels(values, self.name)
        return np.array([*places_among(self.levels, labels.levels), -1], float)[labels.codes]

    def nearest(self, values: list[Any]) -> Array:
        """For each row, which of these values it has (-1 for none), or is closest to."""
        wanted = self.place(pd.Series(values))
        if self.levels is None:
            return np.abs(self.places[:, None] - wanted).argmin(axis=1)
        table = np.full(len(self.levels) + 1, -1)
        table[wanted.astype(int)] = np.arange(len(wanted))
        return table[self.places.astype(int)]


def spelt(value: Any) -> str:
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return str(value.date())
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e3 <= abs(float(value)) < 1e9 else f"{value:.4g}"
    return str(value) or "(no words)"


def shown_rows(fit: Fit, data: Any) -> Rows | None:
    """The rows to draw: the complete ones of `data`, or else the fit's own, if it has them."""
    if data is None:
        estimate = fit.estimate
        return estimate.rows if estimate.has_rows and estimate.rows.in_memory else None
    frame, name = as_table(data), fit.spec.weights
    if not isinstance(frame, Frame):
        raise InputError("data= must be in memory. Pass a sample: frame.sample(...).compute().")
    weights = Variable.of_column(name) if name and name in frame.names else None
    rows = Rows.of(fit.design, frame, response=True, weights=weights)
    if not rows.n:
        raise InputError("data= has no complete rows.")
    return rows


def read_inputs(fit: Fit, rows: Rows | None) -> dict[str, Input]:
    """Each column that the predictors or offsets read, in the formula's order."""
    inputs = {}
    for name, found in readers(fit.design).items():
        inputs[name] = _read(fit, rows, name, list(found.values()))
        inputs[name].is_offset = min(found) >= len(fit.design.variables)
        inputs[name].is_stepped = any(variable.levels for variable in found.values())
    return inputs


def _read(fit: Fit, rows: Rows | None, name: str, users: list[Variable]) -> Input:
    if all(variable.basis and variable.basis.reads_text for variable in users):
        return Input(name, pd.Series([""]), np.zeros(1), is_text=True)
    levels = next((v.levels for v in users if is_plain_factor(v)), None)
    fitted = users[0].types.get(name, NUMBER)
    if rows is not None:
        frame = max(users, key=lambda user: user.is_computed).as_fitted(rows.frame)
        series = frame.series(name).iloc[rows.row_mask.rows]
        values = frame.values(name) if levels is None else None
    else:
        levels = levels or _possible_values(fitted)
        series = pd.Series(levels) if levels else fitted.from_numbers(_remembered(fit, name))
        values = None if levels else columns.read(series, name)
    if isinstance(values, np.ndarray):
        places = values if rows is None else values[rows.row_mask.rows]
        if not is_binary(places):
            return Input(name, series, places)
    if levels is None:
        levels = columns.as_labels(series, name).present()
    found = Input(name, series, np.zeros(0), levels)
    found.places = found.place(series)
    return found


def _possible_values(fitted: ColumnType) -> list[Any] | None:
    if fitted.kind == "boolean":
        return [False, True]
    return [value for value in fitted.categories or () if not columns.is_blank(value)] or None


def _remembered(fit: Fit, name: str) -> Array:
    """A stand-in for a column's values, from the range that a fit keeps for `predict`."""
    if name not in fit.predictor.ranges:
        raise InputError(
            f"this fit has no rows in memory, so the range of {name!r} is unknown. "
            "Pass some rows as data=."
        )
    return np.linspace(*fit.predictor.ranges[name], 11)
