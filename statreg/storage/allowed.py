"""All that a saved formula may call. These lists may grow, but must never shrink."""

from __future__ import annotations

import builtins
import math
import operator
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import ContrastsRegistry
from scipy import special

from statreg.formula.contrasts import Contr, Maker, RecurrencePolyContrasts
from statreg.formula.functions import BUILT_IN, ROW_WISE

_METHODS_OF_NUMBERS = """
    abs add sub mul div truediv floordiv mod pow round clip between eq ne lt le gt ge
    astype fillna isin isna isnull notna notnull map mask where replace combine_first
    to_numpy values shift diff pct_change rank cumsum cumprod cummin cummax ffill bfill
    rolling expanding ewm groupby cumcount mean median sum min max std var cat codes
"""
_METHODS_OF_TEXT = """
    str lower upper casefold title capitalize strip lstrip rstrip removeprefix removesuffix len
    count contains startswith endswith match fullmatch find extract split rsplit get slice
    isalpha isalnum isdigit isnumeric islower isupper isspace istitle
"""
_METHODS_OF_TIMES = """
    dt year quarter month week day hour minute second microsecond date time weekday dayofweek
    day_of_week dayofyear day_of_year days_in_month daysinmonth day_name month_name isocalendar
    is_month_start is_month_end is_quarter_start is_quarter_end is_year_start is_year_end
    is_leap_year days seconds total_seconds floor ceil normalize strftime to_period tz_convert
    tz_localize
"""
# Methods and attributes of a column. Not `agg`, `transform` or `pipe`: given a text such as
# "to_csv", pandas calls the method of that name.
METHODS = frozenset((_METHODS_OF_NUMBERS + _METHODS_OF_TEXT + _METHODS_OF_TIMES).split())

# Keywords that make a harmless function write into its input.
WRITING_KEYWORDS = frozenset(["out", "inplace"])

_NUMPY = """
    where select clip round around interp digitize searchsorted isin isclose nan_to_num sinc
    polyval column_stack asarray array cumsum cumprod float32 float64 int32 int64
"""
_PANDAS = "cut qcut isna notna isnull notnull to_datetime to_timedelta to_numeric"


def _named(prefix: str, module: Any, names: str) -> dict[str, Any]:
    return {f"{prefix}.{name}": getattr(module, name) for name in names.split()}


def _ufuncs(prefix: str, module: Any) -> dict[str, Any]:
    # Each under its own name and not an alias, which only some versions have.
    found = vars(module).items()
    return {f"{prefix}.{n}": f for n, f in found if isinstance(f, np.ufunc) and f.__name__ == n}


# The functions that a file can name. A name is looked up here, and never imported.
FUNCTIONS: dict[str, Any] = {
    **_ufuncs("numpy", np),
    **_named("numpy", np, _NUMPY),
    **_ufuncs("scipy.special", special),
    **_named("pandas", pd, _PANDAS),
    **_named("math", math, "sqrt exp log log2 log10 log1p sin cos tan floor ceil"),
    **_named("builtins", builtins, "abs bool float int len round str"),
    **_named("contr", ContrastsRegistry, "treatment SAS sum helmert diff"),
    "contr.poly": RecurrencePolyContrasts,
    **_named("statreg.contr", Contr, "treatment SAS sum helmert diff poly"),
    **{f"statreg.{name}": BUILT_IN[name] for name in [*ROW_WISE, "Treatment", "Poly"]},
}


def function_name(function: Any) -> str | None:
    """A function's name in `FUNCTIONS`, if it is there."""
    same = operator.eq if isinstance(function, Maker) else operator.is_  # a pickle makes new ones
    return next((name for name, known in FUNCTIONS.items() if same(function, known)), None)
