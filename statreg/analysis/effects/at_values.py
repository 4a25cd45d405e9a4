"""The data's columns behind a design, and the values that `at=` gives them in effects and plots."""

from collections.abc import Mapping
from datetime import date
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from statreg.design.layout import Design
from statreg.design.variables import Variable
from statreg.errors import InputError
from statreg.linalg import Array

TIMES = date | pd.Period


def readers(design: Design) -> dict[str, dict[int, Variable]]:
    """For each column, the variables that read it, by their place. Offsets come last."""
    found: dict[str, dict[int, Variable]] = {}
    for place, variable in enumerate((*design.variables, *design.offsets)):
        for name in variable.columns:
            found.setdefault(name, {})[place] = variable
    return found


def is_plain_factor(variable: Variable) -> bool:
    """Whether its levels are the values of a column, and not computed from them."""
    return variable.levels is not None and not variable.is_computed


def is_binary(values: Array) -> bool:
    return values.min() == 0 and values.max() == 1 and not np.any(values * (1 - values))


def as_settings(at: Any) -> Mapping[str, Any]:
    if at is not None and not isinstance(at, Mapping):
        raise InputError(f"at= must be a dict such as {{'x': [1, 2]}}, not {type(at).__name__}.")
    return at or {}


def as_values(name: str, given: Any, example: Any) -> list[Any]:
    """One value or several for a column. If its `example` value is a time, so are they."""
    values = list(given) if pd.api.types.is_list_like(given) else [given]
    if not values or any(np.ndim(value) or pd.isna(value) for value in values):
        raise InputError(f"at= needs one or more values for {name!r}, none of them missing.")
    return [_time(name, v, example) for v in values] if isinstance(example, TIMES) else values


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
