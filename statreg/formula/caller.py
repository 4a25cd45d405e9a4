"""The variables of the code that wrote a formula, and a snapshot of those that it uses."""

from __future__ import annotations

import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from datetime import date, timedelta
from importlib import import_module
from numbers import Number
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from statreg.errors import InputError
from statreg.formula.functions import BUILT_IN, CONSTANTS

Functions = Mapping[str, Any] | Iterable[Callable[..., Any]] | None

_LIBRARIES = {"math", "cmath", "builtins", "statistics", "numpy", "scipy", "pandas", "sklearn"}
_LIBRARIES |= {"patsy", "formulaic", "statsmodels", "sympy", "statreg"}
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>"}
_DATA = (Number, str, tuple, list, dict, np.ndarray)
_MUTABLE = (list, dict, set, np.ndarray, pd.Series)
_SETTINGS = (*_MUTABLE, tuple, date, timedelta, pd.Index)


class Names:
    """Reads the caller's names from `scope`, and keeps in `used` a snapshot of each."""

    def __init__(self, scope: Mapping[str, Any], used: Scope) -> None:
        self.scope, self.used = scope, used
        # A refit's scope is that of the fit before it.
        self.earlier = scope if isinstance(scope, Scope) else Scope()

    def is_own(self, name: str, called: bool) -> bool:
        """Whether the caller's `name` is meant, and not a built-in of that name."""
        if name not in self.scope:
            return False
        may_be_value = name not in BUILT_IN or name in CONSTANTS or callable(BUILT_IN[name])
        return callable(_likely(self.scope[name])) or (may_be_value and not called)

    def own(self, name: str) -> Any:
        value = self.scope[name]
        if isinstance(value, Hidden):
            raise value.error(name)
        self.used[name] = _snapshot(value)
        return self.used[name]

    def setting(self, text: str, value: Any) -> Any:
        """Keep the value of a part that reads no column, so that refits get the same."""
        if np.isscalar(value) or isinstance(value, _SETTINGS):
            value = self.used.settings[text] = _snapshot(value)
        return value


def _snapshot(value: Any) -> Any:
    """The value as it is now, whatever is done later to it or to the variables that it reads."""
    if isinstance(value, FunctionType) and not is_from_library(value):
        held = FrozenFunction(value)
        return held if held._values else value
    return deepcopy(value) if isinstance(value, _MUTABLE) else value


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this."""
    return _CallerScope(*_namespaces(sys._getframe(2)))


class _CallerScope(ChainMap[str, Any]):
    """The caller's variables, but for a library's functions that have a built-in's name.

    `math.log` takes no arrays and scikit-learn's `scale` learns nothing, so an import of one
    leaves ours in force. `pd.cut` works as it is.
    """

    def __getitem__(self, name: str) -> Any:
        found = super().__getitem__(name)
        value = _likely(found)
        if name in BUILT_IN and value is not pd.cut and is_from_library(value, name):
            raise KeyError(name)
        return found

    __contains__ = Mapping.__contains__  # which, unlike ChainMap's, asks `__getitem__`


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


def _likely(value: Any) -> Any:
    return value.likely if isinstance(value, Hidden) else value


def _namespaces(frame: FrameType) -> list[Any]:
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


class FrozenFunction:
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
