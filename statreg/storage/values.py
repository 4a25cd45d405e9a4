"""Python values as JSON. What JSON lacks is an object with one key, which names the type."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Mapping
from decimal import Decimal
from math import isfinite, prod
from types import ModuleType
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts

from statreg.errors import InputError, listing
from statreg.families.links import LINKS
from statreg.formula.contrasts import RecurrencePolyContrasts, Sized
from statreg.linalg import Array
from statreg.storage.allowed import FUNCTIONS, function_name

# Zeros are left out of arrays of this size, unless more than this share of entries is not zero.
_LEAST_PACKED, _DENSEST_PACKED = 1_000, 0.9


class Unstorable(InputError):
    """A value of a type that the format does not have."""


class _Type(NamedTuple):
    """A type, as the list of simpler values that it is taken apart into and made from."""

    kind: type
    parts: Callable[[Any], Any]
    made: Callable[..., Any]


def _timestamp_parts(time: pd.Timestamp) -> list[Any]:
    zone = getattr(time.tz, "key", None) or getattr(time.tz, "zone", None)
    return [time.asm8, zone or time.utcoffset()]


def _timestamp(utc: np.datetime64, zone: str | dt.timedelta | None) -> pd.Timestamp:
    if zone is None:
        return pd.Timestamp(utc)
    info = ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone)
    return pd.Timestamp(utc).tz_localize("UTC").tz_convert(info)


def _iso(kind: Any) -> _Type:
    return _Type(kind, lambda value: [value.isoformat()], kind.fromisoformat)


def _numpy_time(kind: Any) -> _Type:
    return _Type(kind, lambda t: [int(t.astype(np.int64)), np.datetime_data(t.dtype)[0]], kind)


def _by_attributes(kind: type, names: str = "") -> _Type:
    return _Type(kind, lambda value: [getattr(value, name) for name in names.split()], kind)


def _treatment(kind: type) -> _Type:
    return _Type(kind, lambda coding: [] if coding == kind() else [coding.base], kind)


_TYPES = {
    "float": _Type(float, lambda value: [repr(value)], float),
    "tuple": _Type(tuple, list, lambda *items: items),
    "set": _Type(set, lambda items: sorted(items, key=repr), lambda *items: set(items)),
    "dict": _Type(dict, lambda items: map(list, items.items()), lambda *items: dict(items)),
    "slice": _by_attributes(slice, "start stop step"),
    "bytes": _Type(bytes, lambda value: [value.hex()], bytes.fromhex),
    "decimal": _Type(Decimal, lambda value: [str(value)], Decimal),
    "date": _iso(dt.date),
    "time": _iso(dt.time),
    "datetime": _iso(dt.datetime),
    "timedelta": _by_attributes(dt.timedelta, "days seconds microseconds"),
    "datetime64": _numpy_time(np.datetime64),
    "timedelta64": _numpy_time(np.timedelta64),
    "timestamp": _Type(pd.Timestamp, _timestamp_parts, _timestamp),
    "duration": _by_attributes(pd.Timedelta, "asm8"),
    "interval": _by_attributes(pd.Interval, "left right closed"),
    "period": _Type(
        pd.Period, lambda p: [p.ordinal, p.freqstr], lambda n, freq: pd.Period(ordinal=n, freq=freq)
    ),
    "series": _Type(pd.Series, lambda s: [s.tolist(), s.index.tolist()], pd.Series),
    **{f"link.{name}": _by_attributes(type(link)) for name, link in LINKS.items()},
    "contr.treatment": _treatment(contrasts.TreatmentContrasts),
    "contr.SAS": _treatment(contrasts.SASContrasts),
    "contr.sum": _by_attributes(contrasts.SumContrasts),
    "contr.helmert": _by_attributes(contrasts.HelmertContrasts, "reverse scale"),
    "contr.diff": _by_attributes(contrasts.DiffContrasts, "backward"),
    "contr.poly": _by_attributes(RecurrencePolyContrasts, "scores"),
    "contr.orthogonal": _by_attributes(contrasts.PolyContrasts, "scores"),
    "contr.sized": _by_attributes(Sized, "contrasts count base"),
    "contr.custom": _by_attributes(contrasts.CustomContrasts, "contrasts contrast_names"),
}
_TAGS = {entry.kind: tag for tag, entry in _TYPES.items()}
_NUMPY_NUMBERS = {np.dtype(code).name: np.dtype(code).type for code in "?bhiqBHIQefd"}


class Writer:
    """Turns values into JSON. It gathers their `arrays`, and the user's `own` objects by name."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.own: dict[str, Any] = {}

    def value(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
            return value
        if kind in (list, range) or isinstance(value, pd.Index):
            return [self.value(item) for item in value]
        if kind in _TAGS:
            return {_TAGS[kind]: self.value(list(_TYPES[_TAGS[kind]].parts(value)))}
        if kind in (np.ndarray, np.memmap):
            return self._array(np.asarray(value))
        if kind is np.str_:
            return str(value)
        if isinstance(value, np.generic) and value.dtype.name in _NUMPY_NUMBERS:
            return {value.dtype.name: [self.value(value.item())]}
        if callable(value) and (name := function_name(value)):
            return {"function": [name]}
        raise Unstorable(f"{value!r:.60} is a {kind.__name__}, which a file cannot hold.")

    def value_or_own(self, value: Any, name: str) -> Any:
        """A value; or, if a file cannot hold it, the name under which `load` must be given it."""
        try:
            return self.value(value)
        except Unstorable:
            return {"own": [self.own_name(value, name)]}

    def own_name(self, value: Any, wanted: str) -> str:
        name = next((name for name, known in self.own.items() if known is value), wanted)
        if self.own.setdefault(name, value) is not value:
            raise InputError(f"two of your functions or classes are named {name!r}. Rename one.")
        return name

    def _array(self, array: Array) -> Any:
        if array.dtype.kind not in "biufMm":
            return {"objects": [self.value(array.tolist())]}
        # The order in memory decides the order of BLAS's sums, and so the last digit.
        by_column = array.ndim == 2 and array.strides[0] < array.strides[1]
        order: Any = "F" if by_column else "C"
        if array.dtype == float and array.size >= _LEAST_PACKED:
            # A triangular root is half zeros. Leaving them out is far quicker than compressing.
            flat = array.ravel(order)
            present = flat.view(np.int64) != 0
            if np.count_nonzero(present) < _DENSEST_PACKED * array.size:
                mask, values = self._member(np.packbits(present)), self._member(flat[present])
                return {"packed": [mask, values, list(array.shape), order]}
        return {"array": [self._member(np.asarray(array, order=order))]}

    def _member(self, array: Array) -> str:
        name = f"{len(self.arrays)}.npy"
        self.arrays[name] = array
        return name


class Reader:
    """Turns JSON back into values."""

    def __init__(self, arrays: Mapping[str, Array], own: Mapping[str, Any]) -> None:
        # Each array is handed out once, so that a small file cannot stand for many large copies.
        self._take, self._own = dict(arrays).pop, own
        # The named lengths that hold throughout the file.
        self.sizes: dict[str, int] = {}

    def value(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.value(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((tag, parts),) = stored.items()
        if tag in _TYPES:
            return _TYPES[tag].made(*self.value(parts))
        if tag in _NUMPY_NUMBERS:
            return _NUMPY_NUMBERS[tag](*self.value(parts))
        makers: dict[str, Callable[..., Any]] = {
            "array": self._take,
            "packed": self._unpacked,
            "objects": lambda items: np.array(self.value(items), object),
            "function": _function,
            "own": self.own,
        }
        return makers[tag](*parts)

    def require(self, names: list[str]) -> None:
        """Name all of the user's objects that are missing, and not just the first."""
        if missing := [name for name in names if name not in self._own]:
            example = ", ".join(f"{name!r}: {name}" for name in names)
            raise InputError(
                f"the fit uses your own {listing(missing, 20)}, and a file holds no code. "
                f"Pass functions={{{example}}}."
            )

    def own(self, name: str) -> Any:
        self.require([name])
        if isinstance(self._own[name], ModuleType):
            raise InputError(f"{name!r} is a module, and only single functions can be passed.")
        return self._own[name]

    def _unpacked(self, mask: str, values: str, shape: list[int], order: Any) -> Array:
        present = np.unpackbits(self._take(mask)).view(bool)
        if min(shape) < 1 or not 0 <= len(present) - prod(shape) < 8:
            raise ValueError(f"an array does not have its shape, {shape}")
        flat = np.zeros(prod(shape))
        flat[present[: len(flat)]] = self._take(values)
        return flat.reshape(shape, order=order)


def _function(name: str) -> Any:
    if name not in FUNCTIONS:
        raise InputError(f"the function {name!r} is not on the allow-list of saved fits.")
    return FUNCTIONS[name]
