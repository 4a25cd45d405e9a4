"""Errors and warnings, and the phrases that their messages share."""

import os
import sys
import warnings
from collections.abc import Collection, Iterable
from importlib import import_module
from itertools import islice
from math import inf
from numbers import Integral, Real
from types import FrameType, ModuleType
from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep


class StatregError(Exception):
    """The root of every error that statreg raises."""


class InputError(StatregError, ValueError):
    """A formula, data or setting that cannot be used. The message says why, and the way out."""


class TooFewRowsError(InputError):
    """A model has more unpenalised columns than the data has rows."""


class MissingExtraError(StatregError, ImportError):
    """A feature needs an optional package that is not installed."""


class StatregWarning(UserWarning):
    """The root of every warning that statreg gives."""


def warn(message: str) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StatregWarning, stacklevel=level)


def import_extra(module: str, package: str) -> ModuleType:
    """Import an optional dependency, or say what to install."""
    try:
        return import_module(module)
    except ImportError as error:
        message = f'this feature needs an optional package: pip install "{package}"'
        raise MissingExtraError(message) from error


def listing(values: Collection[Any], most: int = 5, last: str = "and") -> str:
    """Write values as `'a', 'b' and 'c'`, counting those past `most`."""
    shown = [_quoted(value) for value in islice(values, most)]
    if len(values) > most:
        shown.append(f"{len(values) - most:,} more")
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def _quoted(value: Any) -> str:
    if not isinstance(value, str):
        return str(value)
    return repr(value[:57] + "..." if len(value) > 60 else str(value))


def counted(count: int, noun: str) -> str:
    """Write `1 row` or `3 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse a setting that is not one of the choices, and list them."""
    valid = list(choices)
    if not any(type(value) is type(choice) and value == choice for choice in valid):
        raise InputError(f"{name} must be {listing(valid, 20, 'or')}, not {value!r}.")


def check_number(
    name: str, value: Any, low: float = 0, high: float = inf, *, closed: bool = False
) -> None:
    """Refuse a setting that is not a finite number between the bounds."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if low < number < high or (closed and number in (low, high) and abs(number) < inf):
            return
    above = f"{'at least' if closed else 'above'} {low:g}"
    below = f" and {'at most' if closed else 'below'} {high:g}" if high < inf else ""
    raise InputError(f"{name} must be a finite number {above}{below}, not {value!r}.")


def check_alpha(alpha: Any) -> None:
    """Refuse what is no error rate, and warn of what looks like R's `level`."""
    check_number("alpha", alpha, 0, 1)
    if alpha > 0.5:
        warn(
            f"alpha is one minus the coverage, so alpha={alpha:g} gives {1 - alpha:.0%} intervals. "
            f"For {alpha:.0%} intervals, pass alpha={1 - alpha:g}."
        )


def check_count(name: str, value: Any, low: int = 1, high: float = inf) -> int:
    """Return a whole-number setting, or refuse it."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not low <= value <= high:
        bounds = f"from {low:,} to {high:,}" if high < inf else f"of at least {low:,}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)
