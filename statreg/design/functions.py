"""The names that a formula can use, and the caller's own."""

from __future__ import annotations

import ast
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import reduce
from importlib import import_module
from numbers import Number
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from scipy import special

from statreg.design.bases.polynomial import Center, Polynomial, Scale
from statreg.design.bases.radial import Radial
from statreg.design.bases.splines import BSpline, CubicSpline, CyclicSpline, NaturalSpline
from statreg.design.bases.words import Words
from statreg.errors import InputError
from statreg.linalg import Array


def log(x: Array, base: float | None = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def exp10(x: Array) -> Array:
    return np.power(10.0, x)


def ifelse(condition: Array, yes: Array, no: Array) -> Array:
    return np.where(np.isnan(condition), np.nan, np.where(condition, yes, no))


def pmin(*values: Array) -> Array:
    return reduce(np.minimum, values)


def pmax(*values: Array) -> Array:
    return reduce(np.maximum, values)


def identity(x: Any) -> Any:
    return x


def categorical(*_: Any, **__: Any) -> None:
    """Stands for `C`, which the binder carries out."""


def combine(*values: Any) -> list[Any]:
    return list(values)


def is_in(x: Any, values: Any) -> Any:
    return x.isin(values if np.ndim(values) else [values])


def all_of(*conditions: Array) -> Array:
    return reduce(np.logical_and, conditions)


def any_of(*conditions: Array) -> Array:
    return reduce(np.logical_or, conditions)


def lag(x: Any, offset: int = 1) -> Any:
    return x.shift(offset)


def is_missing(x: Any) -> Any:
    return x.isna()


class Method:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, owner: Any, *args: Any, **keywords: Any) -> Any:
        return getattr(owner, self.__name__)(*args, **keywords)


def public(name: str, getter: Callable[[str], Any]) -> Any:
    if name.startswith("_"):
        raise InputError(f"a formula cannot use the private attribute {name!r}.")
    return getter(name)


def as_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def as_dict(*items: Any) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


def choose_labels(condition: pd.Series, yes: Any, no: Any) -> pd.Series:
    chosen = np.where(condition.fillna(False), np.asarray(yes, object), np.asarray(no, object))
    return pd.Series(chosen, condition.index).mask(condition.isna())


_FROM_NUMPY = (
    "sqrt cbrt square exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos "
    "arctan arctan2 arcsinh arccosh arctanh abs sign floor ceil trunc round clip hypot minimum "
    "maximum isnan"
)
ROW_WISE: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _FROM_NUMPY.split()}
ROW_WISE |= {f"a{name[3:]}": function for name, function in ROW_WISE.items() if name[:3] == "arc"}
ROW_WISE |= {"log": log, "exp10": exp10, "ifelse": ifelse, "pmin": pmin, "pmax": pmax}
ROW_WISE |= {"ceiling": np.ceil, "logit": special.logit, "expit": special.expit}

BASES = {"poly": Polynomial, "scale": Scale, "center": Center, "rbf": Radial, "words": Words}
BASES |= {"bs": BSpline, "ns": NaturalSpline, "cr": CubicSpline, "cc": CyclicSpline}

CONSTANTS = {"TRUE": True, "FALSE": False, "T": True, "F": False, "NULL": None, "NA": np.nan}
CONSTANTS |= {"pi": np.pi, "Inf": np.inf}

CONTRASTS = {n: TRANSFORMS[n] for n in ("contr", "Treatment", "Sum", "Helmert", "Poly", "Diff")}

BUILT_IN: dict[str, Any] = {**ROW_WISE, **BASES, **CONSTANTS, **CONTRASTS, "np": np}
BUILT_IN |= {"I": identity, "offset": identity, "C": categorical, "factor": categorical}
BUILT_IN |= {"c": combine, "lag": lag, "isna": is_missing, "range": range, "len": len}
BUILT_IN |= {"float": float, "int": int, "str": str, "bool": bool, "list": list, "dict": dict}

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
    ast.And: all_of,
    ast.Or: any_of,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.In: is_in,
}
COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
LOGICAL = {*COMPARISONS, all_of, any_of, np.logical_not, is_in}
# Their true or false is an answer even where the input is missing.
ASK_IF_MISSING = {"isnan", "isfinite", "isna", "isnull", "notna", "notnull", "is_missing"}

# Their `log` takes no arrays and their `scale` learns nothing, so ours are what is meant.
_LIBRARIES = {"math", "cmath", "builtins", "statistics", "numpy", "scipy", "pandas", "sklearn"}
_LIBRARIES |= {"patsy", "formulaic", "statsmodels", "sympy", "statreg"}

_DATA = (Number, str, tuple, list, dict, np.ndarray)


def is_row_wise(function: Any) -> bool:
    known = (*ROW_WISE.values(), all_of, any_of)
    return isinstance(function, np.ufunc) or any(function is other for other in known)


def overrides(name: str, value: Any, called: bool) -> bool:
    """Whether the caller's `name` is meant, and not a built-in of that name."""
    if called and not callable(value):
        return False
    if name not in BUILT_IN or name in CONSTANTS:
        return True
    if not callable(value):
        return not called and callable(BUILT_IN[name])
    module = getattr(value, "__module__", None) or "numpy"
    return module.partition(".")[0] not in _LIBRARIES


def caller_scope(depth: int = 1) -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this."""
    frame = sys._getframe(depth + 1)
    return ChainMap(frame.f_locals, frame.f_globals)


class Fixed:
    """A caller's function, with the outer variables that it reads held at today's values."""

    def __init__(self, function: FunctionType) -> None:
        self.function, self.__name__ = function, function.__name__
        seen = inspect.getclosurevars(function)
        outer = {**seen.globals, **seen.nonlocals}
        self.values = {name: value for name, value in outer.items() if isinstance(value, _DATA)}

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        old, values = self.function, self.values
        cells = zip(old.__code__.co_freevars, old.__closure__ or (), strict=True)
        closure = tuple(CellType(values[name]) if name in values else cell for name, cell in cells)
        new = FunctionType(old.__code__, old.__globals__ | values, None, old.__defaults__, closure)
        new.__kwdefaults__ = old.__kwdefaults__
        return new(*args, **keywords)


def fixed(function: Any) -> Any:
    """The function as it behaves now, whatever its outer variables become."""
    held = Fixed(function) if isinstance(function, FunctionType) else None
    return held if held and held.values else function


class Scope(dict[str, Any]):
    """The caller's names that a formula used. Modules pickle by name."""

    def __reduce__(self) -> tuple[Any, ...]:
        modules = {key: v.__name__ for key, v in self.items() if isinstance(v, ModuleType)}
        return _restored_scope, ({k: v for k, v in self.items() if k not in modules}, modules)


def _restored_scope(values: dict[str, Any], modules: dict[str, str]) -> Scope:
    return Scope(values, **{key: import_module(name) for key, name in modules.items()})
