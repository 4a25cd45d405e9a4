"""The columns of the data that a model reads: their levels, typical values, and those of at=."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from statreg.data.column_types import NUMBER, ColumnType, places_among
from statreg.data.columns import Labels, as_labels, is_blank, read
from statreg.design.rows import Rows
from statreg.design.variables import Variable
from statreg.errors import InputError, listing
from statreg.fitted import FittedModel
from statreg.formula.nodes import descendants
from statreg.inference.scales import Logarithm
from statreg.linalg import Array
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects

_TIMES = date | pd.Period
# Values that stand in for a column of which only the range is kept. Odd, to include the middle.
_STAND_INS = 11


@dataclass(frozen=True, eq=False)
class Covariate:
    """A column of the data, in some `rows`; with none, as far as the fit remembers it.

    `readers` are the variables that read it, by their place in the design, where offsets come last.
    """

    name: str
    readers: dict[int, Variable]
    fit: FittedModel
    rows: Rows | None

    @property
    def is_text(self) -> bool:
        return all(v.basis and v.basis.reads_text for v in self.readers.values())

    @property
    def is_time(self) -> bool:
        return self.levels is None and isinstance(self.series.iloc[0], _TIMES)

    @property
    def is_logged(self) -> bool:
        """Whether the model reads it only through its logarithm."""
        nodes = [node for variable in self.readers.values() for node in descendants(variable.node)]
        uses = [at for at, node in enumerate(nodes) if node.text == self.name]
        # A function comes just before its first argument.
        logs = (Logarithm.of(nodes[at - 1]) if at else None for at in uses)
        return bool(uses) and all(logs)

    @property
    def is_spanned(self) -> bool:
        """Whether absorbed factors span all its columns, as they do a trait of their levels."""
        design, effects = self.fit.design, self.fit.estimate.effects
        if not isinstance(effects, AbsorbedEffects) or max(self.readers) >= len(design.variables):
            return False
        terms = [at for at, term in enumerate(design.terms) if self.readers.keys() & term.variables]
        return bool(terms) and bool((effects.floors[design.columns_of(terms)] > 0).all())

    @property
    def factor(self) -> int | None:
        """The place of a factor whose levels are this column's values, not computed from them."""
        plain = (at for at, v in self.readers.items() if v.levels is not None and not v.is_computed)
        return next(plain, None)

    @cached_property
    def levels(self) -> list[Any] | None:
        """Its categories, of which a 0/1 column has two; None for numbers, times and text."""
        if self.is_text:
            return None
        if self.factor is not None:
            return self.readers[self.factor].levels
        if self.rows is None and (declared := self._declared_levels()):
            return declared
        if isinstance(self.values, Labels):
            return self.values.present()
        if not is_binary(self.values):
            return None
        return self.series.iloc[[self.values.argmin(), self.values.argmax()]].tolist()

    @property
    def type(self) -> ColumnType:
        return self._reader.types.get(self.name, NUMBER)

    def _declared_levels(self) -> list[Any]:
        if self.type.kind == "boolean":
            return [False, True]
        return [value for value in self.type.categories or () if not is_blank(value)]

    @property
    def _reader(self) -> Variable:
        """The variable to restore its fitted type: an expression, if any, which needs it most."""
        return max(self.readers.values(), key=lambda variable: variable.is_computed)

    @cached_property
    def series(self) -> pd.Series:
        """Its value in each row; with no rows, its levels or a spread over its fitted range."""
        if self.is_text:
            return pd.Series([""])
        if self.rows is not None:
            frame = self._reader.as_fitted(self.rows.frame)
            return frame.series(self.name).iloc[self.rows.row_mask.rows]
        if self.factor is not None or self._declared_levels():
            return pd.Series(self.levels)
        extent = self.fit.predictor.extents.get(self.name)
        ends = (extent.low, extent.high) if extent else self.fit.predictor.ranges.get(self.name)
        if ends is None:
            raise InputError(
                f"this fit has no rows in memory, so the range of {self.name!r} is unknown. "
                "Pass some rows as data=."
            )
        return self.type.from_numbers(np.linspace(*ends, _STAND_INS))

    @cached_property
    def values(self) -> Array | Labels:
        """The series as the design reads it."""
        if self.rows is None:
            return read(self.series, self.name)
        return self._reader.as_fitted(self.rows.frame).values(self.name)[self.rows.row_mask.rows]

    @cached_property
    def places(self) -> Array:
        return np.asarray(self.values) if self.levels is None else self.place(self.series)

    def place(self, values: pd.Series) -> Array:
        """Values as numbers on an axis: times in days, and levels by their place or −1."""
        if self.levels is None:
            return np.asarray(read(values, self.name), float)
        labels = as_labels(values, self.name)
        return np.array([*places_among(self.levels, labels.levels), -1], float)[labels.codes]

    def nearest(self, values: list[Any]) -> Array:
        """For each row, which of these values it has (-1 for none), or is closest to."""
        wanted = self.place(pd.Series(values))
        if self.levels is None:
            return np.abs(self.places[:, None] - wanted).argmin(axis=1)
        table = np.full(len(self.levels) + 1, -1)
        table[wanted.astype(int)] = np.arange(len(wanted))
        return table[self.places.astype(int)]

    def quantiles(self, shares: Any, among: Any = slice(None)) -> pd.Series:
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
            return self.quantiles([0.5], among).iloc[0]
        codes = self.places[among]
        return self.levels[np.bincount(codes[codes >= 0].astype(int), minlength=1).argmax()]

    def parsed(self, given: Any) -> list[Any]:
        """The value or values that `at=` gives it, with times read from text."""
        values = list(given) if pd.api.types.is_list_like(given) else [given]
        if not values or any(np.ndim(value) or pd.isna(value) for value in values):
            raise InputError(
                f"at= needs one or more values for {self.name!r}, none of them missing."
            )
        if self.rows is None and self.factor is None and not self.type.is_time:
            return values
        if isinstance(example := self.series.iloc[0], _TIMES):
            return [_time(self.name, value, example) for value in values]
        return values

    def checked(self, given: Any) -> list[Any]:
        """The same, refusing any that has no place on its axis."""
        if self.levels is None:
            return self.parsed(given) if self.is_text else self.numbers(given)
        values = self.parsed(given)
        places = places_among(self.levels, values)
        if stray := [values[at] for at, place in enumerate(places) if place < 0]:
            raise InputError(
                f"at= has {listing(stray)} for {self.name!r}, whose levels are "
                f"{listing(self.levels, 8)}."
            )
        return values

    def numbers(self, given: Any) -> list[Any]:
        """The same, refusing any that is not a number or a time."""
        values = self.parsed(given)
        if isinstance(read(pd.Series(values), self.name), Labels):
            raise InputError(f"at= needs a number for {self.name!r}, not {listing(values)}.")
        return values


def covariates_of(fit: FittedModel, rows: Rows | None) -> dict[str, Covariate]:
    """Each column that the predictors or offsets read, in the formula's order."""
    readers: dict[str, dict[int, Variable]] = {}
    for place, variable in enumerate((*fit.design.variables, *fit.design.offsets)):
        for name in variable.columns:
            readers.setdefault(name, {})[place] = variable
    return {name: Covariate(name, found, fit, rows) for name, found in readers.items()}


def refuse_groupings(fit: FittedModel, names: Iterable[str]) -> None:
    """Refuse a column that only names the groups of a random or an absorbed term."""
    for term in fit.design.grouped:
        for name in (name for name in names if name in (term.label, *term.columns)):
            raise InputError(
                f"{name!r} names the groups of {'a random' if term.is_random else 'an absorbed'} "
                "term. fit.group_effects() gives their effects; to compare them, make it an "
                f"ordinary term: + C({name})."
            )


def is_binary(values: Array) -> bool:
    return values.min() == 0 and values.max() == 1 and not np.any(values * (1 - values))


def as_names(option: str, value: Any) -> list[str]:
    names = [] if value is None else [value] if isinstance(value, str) else value
    is_list = isinstance(names, list | tuple | pd.Index)
    if not is_list or not all(isinstance(name, str) for name in names):
        raise InputError(f"{option} must be a column's name or a list of names.")
    return list(dict.fromkeys(names))


def as_settings(at: Any) -> Mapping[str, Any]:
    if at is not None and not isinstance(at, Mapping):
        raise InputError(f"at= must be a dict such as {{'x': [1, 2]}}, not {type(at).__name__}.")
    return at or {}


def _time(name: str, value: Any, example: Any) -> Any:
    """A time on the column's own clock."""
    try:
        if isinstance(example, pd.Period):
            return pd.Period(value, example.freq)
        time = pd.Timestamp("not a time" if isinstance(value, Real) else value)
    except (ValueError, TypeError):
        raise InputError(f"{name!r} holds times, so at= cannot set it to {value!r}.") from None
    if type(example) is date:
        return time.date()
    zone = getattr(example, "tzinfo", None)
    return time.tz_convert(zone) if time.tzinfo else time.tz_localize(zone)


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
