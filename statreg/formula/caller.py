"""The variables of the code that wrote a formula, and its functions as they were when fitting."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from statreg.errors import InputError

Functions = Mapping[str, Any] | Iterable[Callable[..., Any]] | None

_LIBRARIES = {"math", "cmath", "builtins", "statistics", "numpy", "scipy", "pandas", "sklearn"}
_LIBRARIES |= {"patsy", "formulaic", "statsmodels", "sympy", "statreg"}
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>"}
_DATA = (Number, str, tuple, list, dict, np.ndarray)


def by_name(functions: Any) -> dict[str, Any]:
    """A `functions=` argument as a dict."""
    if functions is None or isinstance(functions, Mapping):
        return dict(functions or {})
    listed = functions if isinstance(functions, Iterable) else [functions]
    named = {getattr(function, "__name__", ""): function for function in listed}
    if "" in named:
        raise InputError(
            f"functions must be a list of functions and classes, or a dict by name, not "
            f"{functions!r}."
        )
    return named


def is_from_library(value: Any, name: str | None = None) -> bool:
    """Whether this is a well-known library's class, or what it exports under this name.

    The name is by default the value's own.
    """
    own_name = getattr(value, "__name__", "")
    if isinstance(value, np.ufunc):
        return name in (None, own_name)
    module = getattr(value, "__module__", None) or ""
    if module.partition(".")[0] not in _LIBRARIES:
        return False
    exported = vars(sys.modules[module]) if module in sys.modules else {}
    return isinstance(value, type) or exported.get(name or own_name) is value


@dataclass(frozen=True)
class Hidden:
    """Stands for a variable of an enclosing function, whose value Python does not pass on."""

    # Its value in a running call of that function, which need not be the call that is meant.
    likely: Any

    def error(self, name: str) -> InputError:
        return InputError(
            f"{name!r} may be a variable of an enclosing function, which a formula cannot see from "
            "inside a lambda, a generator or an inner function. "
            f"Pass functions={{{name!r}: {name}}}, or rename that variable if it is not meant."
        )


def variables(frame: FrameType) -> list[Any]:
    """The namespaces in which Python would look a name up, innermost first."""
    found = [frame.f_locals]
    # Before Python 3.12 a comprehension has a frame of its own, which its owner calls at once.
    while frame.f_code.co_name in _COMPREHENSIONS and frame.f_back:
        frame = frame.f_back
        found.append(frame.f_locals)
    code = frame.f_code
    while code.co_flags & inspect.CO_NESTED:
        outer, values = _enclosing(code, frame)
        if outer is None:
            # Any global may be shadowed by a variable that there is no way to know of.
            shadowed = {k: v for k, v in frame.f_globals.items() if not isinstance(v, ModuleType)}
            found.append({name: Hidden(value) for name, value in shadowed.items()})
            break
        names = (*outer.co_varnames, *outer.co_cellvars)
        if values is None:
            found.append(dict.fromkeys(names, Hidden(_anything)))
        else:
            found.append({name: Hidden(values[name]) for name in names if name in values})
        code = outer
    return [*found, frame.f_globals]


def _anything() -> None:
    """Stands for a value that is not known, and so may be a function."""


def _enclosing(code: CodeType, frame: FrameType) -> tuple[CodeType | None, Any]:
    """The code that `code` is written in, and its variables if it is running in this thread."""
    owner: Any = None
    for part in code.co_qualname.partition(".<locals>")[0].split("."):
        owner = frame.f_globals.get(part) if owner is None else getattr(owner, part, None)
    roots = [getattr(inspect.unwrap(getattr(owner, "fget", owner)), "__code__", None)]
    running: FrameType | None = frame.f_back
    while running is not None:
        if running.f_globals is frame.f_globals:
            if _holds(running.f_code, code):
                return running.f_code, running.f_locals
            roots.append(running.f_code)
        running = running.f_back
    candidates = (inner for root in roots if root for inner in _codes(root))
    return next((outer for outer in candidates if _holds(outer, code)), None), None


def _holds(outer: CodeType, code: CodeType) -> bool:
    return any(constant is code for constant in outer.co_consts)


def _codes(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of the functions, lambdas and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


class Fixed:
    """A caller's function, with the outer variables that it reads held at today's values."""

    def __init__(self, function: FunctionType) -> None:
        vars(self).update(vars(function))
        self._function, self.__name__ = function, function.__name__
        read = {name for code in _codes(function.__code__) for name in code.co_names}
        outer = {name: function.__globals__[name] for name in function.__globals__.keys() & read}
        for name, cell in _cells(function):
            outer.pop(name, None)
            with suppress(ValueError):  # it has not been assigned yet
                outer[name] = cell.cell_contents
        self._values = {name: value for name, value in outer.items() if isinstance(value, _DATA)}

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        old, values = self._function, self._values
        closure = tuple(CellType(values[name]) if name in values else c for name, c in _cells(old))
        new = FunctionType(old.__code__, old.__globals__ | values, None, old.__defaults__, closure)
        new.__kwdefaults__ = old.__kwdefaults__
        return new(*args, **keywords)


def _cells(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def fixed(function: Any) -> Any:
    """The function as it behaves now, whatever its outer variables are rebound to."""
    if not isinstance(function, FunctionType) or is_from_library(function):
        return function
    held = Fixed(function)
    return held if held._values else function
