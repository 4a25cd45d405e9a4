"""The names that a formula can use, and the caller's own."""

from __future__ import annotations

import ast
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import reduce
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from scipy import special

from statreg.bases.polynomial import Center, Polynomial, Scale
from statreg.bases.radial import Radial
from statreg.bases.splines import BSpline, CubicSpline, CyclicSpline, NaturalSpline
from statreg.bases.words import Words
from statreg.errors import InputError
from statreg.formula import caller
from statreg.formula.contrasts import Contr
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


class Form(Enum):
    """The functions that the binder carries out, each by the name of its method."""

    CATEGORIES = "categories"
    RELEVEL = "relevel"
    CUT = "cut"
    AS_NUMERIC = "as_numeric"
    AS_INTEGER = "as_integer"

    def __call__(self, *_: Any, **__: Any) -> None:
        raise InputError("this function must be called on a column, by its name.")


class Fold:
    """Applies binary functions from left to right, as in a long sum."""

    def __init__(self, steps: list[Callable[..., Any]]) -> None:
        self.steps = steps

    def __call__(self, result: Any, *operands: Any) -> Any:
        for step, operand in zip(self.steps, operands, strict=True):
            result = step(result, operand)
        return result


class Standardize(Scale):
    """patsy's and formulaic's `standardize`: `scale`, with n as the variance's divisor."""

    def __init__(self, center: bool = True, rescale: bool = True, ddof: int = 0) -> None:
        super().__init__(center, rescale, ddof)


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
BASES |= {"standardize": Standardize}

CONSTANTS = {"TRUE": True, "FALSE": False, "T": True, "F": False, "NULL": None, "NA": np.nan}
CONSTANTS |= {"pi": np.pi, "Inf": np.inf}

CONTRASTS = {name: TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert", "Poly", "Diff")}
CONTRASTS |= {"contr": Contr}

BUILT_IN: dict[str, Any] = {**ROW_WISE, **BASES, **CONSTANTS, **CONTRASTS, "np": np}
BUILT_IN |= {"I": identity, "offset": identity, "C": Form.CATEGORIES, "factor": Form.CATEGORIES}
BUILT_IN |= {form.value: form for form in Form if form is not Form.CATEGORIES}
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


def is_row_wise(function: Any) -> bool:
    known = (*ROW_WISE.values(), all_of, any_of)
    return isinstance(function, np.ufunc | Fold) or any(function is other for other in known)


def overrides(name: str, value: Any, called: bool) -> bool:
    """Whether the caller's `name` is meant, and not a built-in of that name."""
    if isinstance(value, caller.Hidden):
        value = value.likely
    if callable(value):
        return True
    return not called and (name not in BUILT_IN or name in CONSTANTS or callable(BUILT_IN[name]))


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this."""
    return _CallerScope(ChainMap(*caller.variables(sys._getframe(2))))


class _CallerScope(Mapping[str, Any]):
    """The caller's variables, but for a library's functions that have a built-in's name.

    `math.log` takes no arrays and scikit-learn's `scale` learns nothing, so an import of one
    leaves ours in force. `pd.cut` works as it is.
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = variables

    def __getitem__(self, name: str) -> Any:
        found = self._variables[name]
        value = found.likely if isinstance(found, caller.Hidden) else found
        if name in BUILT_IN and value is not pd.cut and caller.is_from_library(value, name):
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._variables if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Scope(dict[str, Any]):
    """The caller's names that a formula used, as they were then. Modules pickle by name."""

    def __init__(self, *names: Any) -> None:
        super().__init__(*names)
        # By their text, for refits: the values of parts such as `config.cut`, which read no
        # column, and what the caller's functions gave.
        self.settings: dict[str, Any] = {}
        self.witnesses: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        modules = {key: v.__name__ for key, v in self.items() if isinstance(v, ModuleType)}
        values = {key: value for key, value in self.items() if key not in modules}
        return _restored_scope, (values, modules), vars(self)


def _restored_scope(values: dict[str, Any], modules: dict[str, str]) -> Scope:
    return Scope(values | {key: import_module(name) for key, name in modules.items()})
