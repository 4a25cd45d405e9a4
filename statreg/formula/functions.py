"""The built-in names and operators of a formula."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Collection
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from scipy import special

from statreg.bases.polynomial import Center, Polynomial, Scale
from statreg.bases.radial import Radial
from statreg.bases.splines import BSpline, CubicSpline, CyclicSpline, NaturalSpline
from statreg.bases.words import Words
from statreg.errors import InputError, listing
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
    INDICATORS = "i"
    LAG = "lag"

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


def cbind(*_: Any, **__: Any) -> None:
    raise InputError("it can only be the whole response, as cbind(successes, failures).")


def is_in(x: Any, values: Any) -> Any:
    return x.isin(values if np.ndim(values) else [values])


def all_of(*conditions: Array) -> Array:
    return reduce(np.logical_and, conditions)


def any_of(*conditions: Array) -> Array:
    return reduce(np.logical_or, conditions)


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
BUILT_IN |= {"c": combine, "isna": is_missing, "range": range, "len": len, "cbind": cbind}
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

# By identity, since a user's callable may not be hashable.
_ROW_WISE_IDS = {*map(id, (*ROW_WISE.values(), all_of, any_of))}

_SMOOTH = "For a smooth curve or surface, use rbf(x) or rbf(x, z)."
_ADVICE = dict.fromkeys(["s", "te", "ti", "t2", "lo"], _SMOOTH)
_ADVICE["Error"] = "For repeated measures or a split plot, add a random effect: (1 | subject)."


def is_row_wise(function: Any) -> bool:
    return isinstance(function, (np.ufunc, Fold)) or id(function) in _ROW_WISE_IDS


def no_such_function(name: str) -> InputError:
    advice = _ADVICE.get(name, "If it is yours, pass it in functions=.")
    return InputError(
        f"there is no function {name!r}, in statreg or where the formula was written. {advice}"
    )


def check_settings(
    text: str, target: Callable[..., Any], count: int, keywords: Collection[str]
) -> None:
    """Refuse `count` arguments and these keywords if a basis or a built-in cannot take them."""
    # A basis may hand the keywords that it does not know to its parent.
    owners: Any = target.__mro__[:-1] if isinstance(target, type) else [target]
    valid: list[str] = []
    for owner in owners:
        parameters = inspect.signature(owner).parameters.values()
        valid += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            break
    settings = f"Its settings are {listing(dict.fromkeys(valid), 12)}." if valid else "It has none."
    if unknown := [key for key in keywords if key not in valid]:
        raise InputError(f"{text} has no setting {listing(unknown, last='or')}. {settings}")
    try:
        inspect.signature(target).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        raise InputError(f"cannot read the settings of {text}: {error}. {settings}") from None
